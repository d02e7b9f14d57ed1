"""Our trees inside scikit-learn's estimators.

The peer is first fitted on a few made-up rows, which sets whatever private state its version has.
Then its trees are replaced.
"""

import copy
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, softmax
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tightfit.convert.parts import cannot
from tightfit.core.types import Array
from tightfit.trees.cart.structure import FittedTrees
from tightfit.trees.categories import codes_against_missing
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees, levels

_MOST_CATEGORIES = 255
# Rounding to float32 may move a value by this share of the distance between thresholds.
_HARMLESS_ROUNDING = 1e-3
# The distance assumed beside a column's only threshold.
_USUAL_DISTANCE = 16.0


def with_trees(peer: Any, model: Any) -> Any:
    """The unfitted `peer` with the model's trees, in a pipeline if its columns need an offset."""
    trees = model._trees()
    if isinstance(peer, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        return _named(_histogram_boosting(peer, model, trees), model)
    if (trees.rule & BY_CATEGORY).any() or model.is_categorical_ is not None:
        cannot(model, "It splits on sets of categories. Encode those columns as numbers first")
    offsets = _offsets(model, trees)
    trees = trees._replace(threshold=_for_float32(trees.threshold, offsets[trees.feature]))
    (_gradient_boosting if hasattr(model, "baseline_") else _tree_or_forest)(peer, model, trees)
    if not offsets.any():
        return _named(peer, model)
    shift = StandardScaler(with_std=False).fit(offsets[None])
    return make_pipeline(_named(shift, model), peer)


def _named(peer: Any, model: Any) -> Any:
    if hasattr(model, "feature_names_in_"):
        peer.feature_names_in_ = np.array(model.feature_names_in_, object)
    return peer


def _for_float32(thresholds: Array, offsets: Array) -> Array:
    """Thresholds that keep a value which lies on one on its side, once it is rounded to float32.

    That is common: 0.2 lies on the threshold between 0.1 and 0.3, and rounds up.
    """
    distinct, place = np.unique(thresholds, return_inverse=True)
    decimal = np.array([float(f"{value:.12g}") for value in distinct.tolist()])[place]
    with np.errstate(all="ignore"):
        goes_right = (decimal > thresholds) & (decimal - thresholds < 1e-13 * np.abs(thresholds))
        shifted = thresholds - offsets
        rounded = shifted.astype(np.float32).astype(float)
    below = np.minimum(shifted, np.nextafter(rounded, -np.inf))
    moved = np.where(goes_right, below, np.maximum(shifted, rounded))
    # A midpoint of float32 values ends in zero bits, and is right as it is.
    return np.where(thresholds.view(np.uint64) % 2**20 == 0, shifted, moved)


def _offsets(model: Any, trees: Trees) -> Array:
    """What to subtract from each column, so that float32 tells its thresholds apart."""
    offsets = np.zeros(model.n_features_in_)
    splits = np.flatnonzero((trees.left > 0) & np.isfinite(trees.threshold))
    splits = splits[np.argsort(trees.feature[splits])]
    columns, firsts = np.unique(trees.feature[splits], return_index=True)
    for column, nodes in zip(columns, np.split(splits, firsts[1:]), strict=False):
        thresholds = np.unique(trees.threshold[nodes])
        if _float32_is_too_coarse(thresholds):
            offsets[column] = thresholds[len(thresholds) // 2]
            if _float32_is_too_coarse(thresholds - offsets[column]):
                reason = "scikit-learn rounds X to float32, which is too coarse for column"
                cannot(model, f"{reason} {column}. Rescale that column, or use to_onnx")
    return offsets


def _float32_is_too_coarse(thresholds: Array) -> bool:
    """Whether rounding may move more than a sliver of a column's rows across its thresholds.

    No rule is exact. Some float64 value crosses almost any threshold when it is rounded, and a
    model does not keep the values that it was fitted on. So their spread is judged by the
    thresholds' own.
    """
    # Midpoints of decimals often differ in their last bit alone.
    apart = np.diff(thresholds, prepend=-np.inf) > 1e-15 * np.abs(thresholds)
    values, reach = thresholds[apart], max(1, int(apart.sum()) // 8)
    places = np.arange(len(values))
    distance = values.take(places + reach, mode="clip") - values.take(places - reach, mode="clip")
    with np.errstate(all="ignore"):
        rounded = values.astype(np.float32)
        # Such a threshold lies between values that have few digits themselves.
        exact = (rounded == values) & (np.abs(values) < 2**22)
        step = np.spacing(np.abs(rounded))
    return not (
        exact | (step <= _HARMLESS_ROUNDING * np.where(distance, distance, _USUAL_DISTANCE))
    ).all()


def _fit_dummy(peer: Any, model: Any, X: Any = None, **overrides: Any) -> None:
    """Fit on rows that have the model's columns and classes, with few of its own parameters."""
    own = peer.get_params(deep=False)
    kept = {name: own[name] for name in ("loss", "quantile", "alpha") if name in own}
    peer.set_params(**type(peer)().get_params(deep=False) | kept | overrides)
    if is_classifier(peer):
        labels = model.classes_ if isinstance(model.classes_, list) else [model.classes_]
    else:
        labels = [np.array([1.0, 2.0])] * getattr(model, "n_outputs_", 1)
    n_rows = max(3 * max(map(len, labels)), _MOST_CATEGORIES * (X is not None))
    y = np.column_stack([np.resize(column, n_rows) for column in labels])
    rows = np.zeros((n_rows, model.n_features_in_)) if X is None else X(n_rows)
    peer.fit(rows, y[:, 0] if len(labels) == 1 else y).set_params(**own)


def _tree_or_forest(peer: Any, model: Any, trees: Trees) -> None:
    grown = FittedTrees.from_state(model.nodes_)._replace(trees=trees)
    if not hasattr(peer, "n_estimators"):
        _fit_dummy(peer, model)
        peer.tree_ = _tree(peer.tree_, grown)
        return
    _fit_dummy(peer, model, n_estimators=1)
    peer.estimators_ = _members(peer.estimators_[0], grown)
    peer.n_estimators = trees.n_trees
    # Without it, the made-up rows cannot pass for the trees' samples.
    del peer._n_samples


def _members(template: Any, grown: FittedTrees) -> list[Any]:
    members = [copy.copy(template) for _ in range(grown.trees.n_trees)]
    for t, member in enumerate(members):
        member.tree_ = _tree(template.tree_, grown.part(t, t + 1))
    return members


def _tree(template: Any, grown: FittedTrees) -> Any:
    tree_class, arguments, state = template.__reduce__()
    trees = grown.trees
    splits, left = trees.left > 0, trees.left.astype(np.int64)
    nodes = np.zeros(len(left), state["nodes"].dtype)
    nodes["left_child"], nodes["right_child"] = np.where(splits, [left, left + 1], -1)
    nodes["feature"] = np.where(splits, trees.feature.astype(np.int64), -2)
    nodes["threshold"] = np.where(splits, trees.threshold, -2)
    nodes["missing_go_to_left"] = trees.rule & MISSING_LEFT
    nodes["impurity"], nodes["n_node_samples"] = grown.impurity, grown.count
    nodes["weighted_n_node_samples"] = grown.weight
    # Ours holds the outputs' classes side by side, and theirs pads each output to one length.
    values = np.zeros((len(left), template.n_outputs, template.max_n_classes))
    values[:, np.arange(template.max_n_classes) < template.n_classes[:, None]] = trees.value
    tree, depth = tree_class(*arguments), len(levels(left)) - 1
    tree.__setstate__(
        state | {"max_depth": depth, "node_count": len(left), "nodes": nodes, "values": values}
    )
    return tree


def _counts(model: Any, trees: Trees) -> Array:
    """The rows that reached each boosted node. A file that lacks them gets one for each leaf."""
    if (counts := getattr(model, "node_counts_", None)) is not None:
        return np.asarray(counts)
    counts = np.ones(len(trees.left))
    for t in range(trees.n_trees):
        left, own = trees.part(t, t + 1).left, counts[trees.start[t] :]
        for nodes in reversed(levels(left)):
            splits = nodes[left[nodes] > 0]
            own[splits] = own[left[splits]] + own[left[splits] + 1]
    return counts


def _gradient_boosting(peer: Any, model: Any, trees: Trees) -> None:
    _fit_dummy(peer, model, n_estimators=1)
    # Its members leave the rate out of their leaves, as theirs do.
    parts, start = [member.nodes_ for member in model.estimators_.flat], model.baseline_
    value, *figures = (
        np.concatenate([part[name] for part in parts])
        for name in ("value", *FittedTrees._fields[1:])
    )
    grown = FittedTrees(trees._replace(value=value), *figures)
    members = np.fromiter(_members(peer.estimators_[0, 0], grown), object)
    peer.estimators_ = members.reshape(-1, len(start))
    peer.n_estimators_, peer.train_score_ = len(peer.estimators_), model.train_score_.copy()
    if not is_classifier(peer):
        peer.init_.constant_ = start[None].copy()
    elif len(start) > 1:
        peer.init_.class_prior_ = softmax(start)
    else:
        log_odds = start[0] * (1 + (peer.loss == "exponential"))
        peer.init_.class_prior_ = expit([-log_odds, log_odds])


def _histogram_boosting(peer: Any, model: Any, trees: Trees) -> Any:
    mask, order, codes = model.is_categorical_, np.arange(model.n_features_in_), {}
    if mask is None:
        _fit_dummy(peer, model, max_iter=1, early_stopping=False)
    else:
        rows = _rows_with_every_category(model)
        _fit_dummy(peer, model, rows, max_iter=1, early_stopping=False, categorical_features=mask)
        # Their encoder puts the categorical columns first, and numbers each one's categories anew.
        order = np.argsort(np.argsort(~mask, kind="stable"))
        found = peer._preprocessor.named_transformers_["encoder"].categories_
        for j, theirs in zip(np.flatnonzero(mask), found, strict=True):
            codes[j] = np.array([list(theirs).index(known) for known in model.categories_[j]])
    template, counts = peer._predictors[0][0], _counts(model, trees)
    predictors = [
        _predictor(template, trees.part(t, t + 1), counts[trees.start[t] :], order, codes)
        for t in range(trees.n_trees)
    ]
    width = len(model.baseline_)
    peer._predictors = [predictors[t : t + width] for t in range(0, len(predictors), width)]
    peer._baseline_prediction = model.baseline_[None].copy()
    peer.train_score_, peer.validation_score_ = model.train_score_, model.validation_score_
    return peer


def _rows_with_every_category(model: Any) -> Any:
    columns = [[0.0] if known is None else known or [np.nan] for known in model.categories_]
    if max(map(len, columns)) > _MOST_CATEGORIES:
        cannot(model, f"scikit-learn takes at most {_MOST_CATEGORIES} categories in a column")

    def rows(count: int) -> Any:
        filled = [(column * count)[:count] for column in columns]
        if not hasattr(model, "feature_names_in_"):
            has_text = any(isinstance(column[0], str) for column in columns)
            return np.array(filled, object if has_text else float).T
        return pl.DataFrame(dict(zip(model.feature_names_in_, filled, strict=True)), strict=False)

    return rows


def _predictor(
    template: Any, tree: Trees, counts: Array, order: Array, codes: dict[Any, Array]
) -> Any:
    nodes, splits = np.zeros(len(tree.left), template.nodes.dtype), tree.left > 0
    nodes["value"], nodes["count"] = tree.value[:, 0], counts[: len(nodes)]
    nodes["is_leaf"], nodes["feature_idx"] = ~splits, order[tree.feature]
    nodes["left"], nodes["right"] = tree.left, (tree.left + 1) * splits
    nodes["num_threshold"], nodes["missing_go_to_left"] = tree.threshold, tree.rule & MISSING_LEFT
    for depth, level in enumerate(levels(tree.left)):
        nodes["depth"][level] = depth
    by_category = np.flatnonzero(splits & (tree.rule & BY_CATEGORY > 0))
    nodes["is_categorical"][by_category] = 1
    nodes["bitset_idx"][by_category] = np.arange(len(by_category))
    goes_left = np.zeros((len(by_category), 256), bool)
    for row, node in zip(goes_left, by_category.tolist(), strict=True):
        theirs = codes[tree.feature[node]]
        row[theirs[codes_against_missing(tree, node, len(theirs))]] = True
        row ^= bool(tree.rule[node] & MISSING_LEFT)
    bitsets = np.packbits(goes_left, axis=1, bitorder="little").view("<u4")
    return type(template)(nodes, bitsets, bitsets)
