"""Gradient boosting on Dask. Each block keeps a byte for each cell, and a score for each row."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.distributed.blocks import Block, lazy_blocks, no_rows
from tightfit.distributed.rows import DaskRows
from tightfit.numerics.moments import block_moments
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, estimate
from tightfit.proof.subject import LEAST_GAIN, describe
from tightfit.trees.binning import BYTE_BINS, BinnedColumns, bin_columns
from tightfit.trees.boosting.base import share_among
from tightfit.trees.boosting.growth.blocks import CodedBlock, PlannedTree, add_round, sum_nodes
from tightfit.trees.boosting.growth.grower import OVERFLOW, as_trees
from tightfit.trees.boosting.growth.rounds import set_scales
from tightfit.trees.boosting.growth.table import codes_of, lay_out
from tightfit.trees.boosting.problem import BoostingLoss
from tightfit.trees.boosting.solver import patience_left
from tightfit.trees.inputs import categorical_mask, encode, is_frame, is_numeric_frame
from tightfit.trees.monotonic import read_directions

# A column's sketch has at most this many values, each with the weight since the one before.
_SKETCH_SIZE = 2048
Sketch = tuple[Array, Array]


def reader(model: Any, X: Data, reset: bool) -> Any:
    """The function that turns a block of X into numbers. A fit first finds the categories."""
    import dask

    if reset:
        model._begin_rounds(warm=False)
        refused: dict[str, Any] = {"warm_start": [True], "loss": ["absolute_error", "quantile"]}
        for name, values in refused.items():
            if getattr(model, name) in values:
                raise ValueError(f"On Dask, boosting cannot take {name}={getattr(model, name)!r}.")
        if model.scoring != "loss":
            raise ValueError(f"On Dask, scoring must be 'loss'; got {model.scoring!r}.")
        names = list(getattr(model, "feature_names_in_", ()))
        mask = categorical_mask(model.categorical_features, no_rows(X), names)
        categories: list[Any] = []
        if mask is not None and mask.any():
            found = dask.compute(*(dask.delayed(_levels)(one, mask) for one in lazy_blocks(X)))
            unions = (set().union(*own) for own in zip(*found, strict=True))
            order = partial(sorted, key=lambda level: (isinstance(level, str), level))
            categories = [order(own) if mask[j] else None for j, own in enumerate(unions)]
        model._set_categories(categories)
        if (sizes := model._category_counts()).max() > BYTE_BINS:
            label = names[sizes.argmax()] if names else int(sizes.argmax())
            raise ValueError(
                f"On Dask, a column may have at most {BYTE_BINS} categories, and {label!r} has "
                "more. Merge the rare ones, or leave it out."
            )
    return partial(_as_numbers, None if model.is_categorical_ is None else model.categories_)


def _as_numbers(categories: Any, X: Data) -> Data:
    if sparse.issparse(X):
        raise TypeError("Sparse blocks were passed, but boosting on Dask needs dense rows.")
    if categories or (is_frame(X) and not is_numeric_frame(X)):
        return encode(X, categories or [None] * X.shape[1])
    return X


def _levels(X: Data, mask: Array) -> list[list[Any]]:
    """Each column's categories, or enough of them to show that they are too many."""
    categories: list[Any] = [[] if is_chosen else None for is_chosen in mask]
    if X.shape[0]:
        encode(X, categories, np.ones(X.shape[0]))
    return [(known or [])[: BYTE_BINS + 1] for known in categories]


def fit(model: Any, rows: DaskRows) -> None:
    """Sketch the columns, keep each block's codes where it is, and add the rounds."""
    if model._classifies:
        model.classes_ = rows.classes
    model.n_trees_per_iteration_ = model._loss().n_outputs
    sketches = rows.sum(_sketch_block, lambda a, b: list(map(_merged, a, b)))
    targets = sketches.pop()[0]
    if not model._classifies:
        model._check_targets(targets, True)
    bins, share = _bins(model, sketches), model._plan_early_stopping(rows.n_rows, False)
    draw = partial(_training_first, share, model.seed_)
    blocks = rows.table.kept(rows.lazily(partial(_coded, bins, draw)))
    _add_rounds(model, model._loss().in_range_for(targets), bins, rows.table, blocks)
    model.holdout_, model.fingerprints_ = None, {"in-sample": rows.fingerprint, "validation": None}
    source: Source = "validation" if share else "in-sample"
    model.overlap_ = 0.0
    model._record(_measure(model, rows, source, draw if share else None, targets))


def verify(model: Any, rows: DaskRows, tol: float | None) -> Certificate:
    """The mean loss on these rows."""
    ends = rows.sum(lambda block: [block.y.min(), block.y.max()])
    if not model._classifies:
        model._check_targets(np.array(ends), False)
    return _measure(model, rows, model._source(rows.fingerprint), None, np.array(ends))


def _sketch_block(block: Block) -> list[Sketch]:
    """Of each column, and then of y."""
    return [_sketch(np.array(column, float), block.weight) for column in (*block.X.T, block.y)]


def _sketch(values: Array, weight: Array) -> Sketch:
    """`values` is overwritten."""
    even = not len(weight) or weight.min() == weight.max()
    if even:
        values.sort()
    else:
        order = np.argsort(values)
        values, weight = values[order], weight[order]
    values = values[: np.searchsorted(values, np.nan)]
    is_last = np.append(values[1:] != values[:-1], True)[: len(values)]
    running = None if even else np.cumsum(weight[: len(values)])
    if np.count_nonzero(is_last) <= _SKETCH_SIZE:
        last = np.flatnonzero(is_last)
    else:
        goals = np.linspace(0, len(values) - 1 if running is None else running[-1], _SKETCH_SIZE)
        places = goals.astype(int) if running is None else running.searchsorted(goals)
        last = np.unique(values.searchsorted(values[places], "right")) - 1
    totals = (last + 1) * weight[:1] if running is None else running[last]
    return values[last], np.diff(totals, prepend=0)


def _merged(first: Sketch, second: Sketch) -> Sketch:
    return _sketch(*map(np.append, first, second))


def _bins(model: Any, sketches: list[Sketch]) -> BinnedColumns:
    columns, sizes = [], model._category_counts()
    for j, sketch in enumerate(sketches):
        values, weight = sketch if len(sketch[0]) else (np.full(1, np.nan), np.ones(1))
        columns.append(bin_columns(values[:, None], weight, sizes[[j]], model.max_bins, Workers()))
    n_bins, is_categorical, _, low, high = map(np.concatenate, list(zip(*columns, strict=True))[1:])
    start, no_codes = np.cumsum(n_bins) - n_bins, np.empty((0, 0), np.uint8)
    return BinnedColumns(no_codes, n_bins, is_categorical, start, low, high)


def _training_first(share: float, seed: int, block: Block) -> tuple[Array, int]:
    """An order of the rows, and how many of them are not set aside.

    It goes by their values, since a block that is made again may come in another order.
    """
    order = np.argsort(block.keys ^ block.weight.view(np.uint64))
    held = np.random.default_rng([seed, block.number]).random(len(order)) < share
    return np.append(order[~held], order[held]), int(len(order) - held.sum())


def _coded(bins: BinnedColumns, draw: Any, block: Block) -> CodedBlock:
    (order, n_training), y, weight = draw(block), block.y, block.weight
    y = y if block.classes is None else y.astype(np.min_scalar_type(len(block.classes)))
    weight = weight[:1].copy() if weight.min() == weight.max() else weight[order]
    by_row = np.ascontiguousarray(codes_of(block.X, bins).T).take(order, axis=0)
    return CodedBlock(by_row, y[order], weight, n_training, block.number)


def _survey(n_classes: int, block: CodedBlock) -> tuple[Array, float]:
    """The rows and weight in training and aside, the sums of y in training; the least weight."""
    weight, n = np.broadcast_to(block.weight, len(block.y)), block.n_training
    y = block.y[:n]
    y_sums = np.bincount(y, weight[:n], n_classes) if n_classes else y @ weight[:n]
    return np.hstack([n, len(weight) - n, weight[:n].sum(), weight[n:].sum(), y_sums]), weight.min()


def _add_rounds(
    model: Any, loss: BoostingLoss, bins: BinnedColumns, table: Any, blocks: list[Any]
) -> None:
    surveys = table.then(partial(_survey, loss.n_classes), blocks)
    sums, lightest = table.total(surveys, merge_each(operator.add, min))
    n_rows, n_held, weights = int(sums[0]), int(sums[1]), sums[2:4]
    if not n_rows or (n_held < 2 and model.do_early_stopping_ and model.validation_fraction):
        raise ValueError("There are too few rows to set some aside. Set early_stopping=False.")
    baseline = model.baseline_ = loss.constant(sums[4:] / weights[0])
    settings, features = model._settings(n_rows), np.arange(len(bins.n_bins))
    plan = settings.plan(model, loss, n_rows, lightest, weights[0] / n_rows)
    plan["scored"] = model.do_early_stopping_
    layout = lay_out(bins, read_directions(model), 1, len(features))
    groups = settings.interactions(len(features), features)
    states = table.then(lambda block: (baseline[:, None].repeat(len(block.y), 1), 0), blocks)
    trees: list[Array] = []
    history = np.empty((0, 1 + (n_held > 0)))
    progress = Progress(type(model).__name__, model.verbose)
    while model.n_iter_ < model.max_iter or model.do_early_stopping_:
        latest, plan["n_trees"] = trees[len(trees) - loss.n_outputs :], len(trees)
        states = table.kept(table.then(partial(add_round, plan.copy(), latest), blocks, states))
        totals = table.total(table.then(operator.itemgetter(1), states), operator.add)
        if model.do_early_stopping_:
            history = np.vstack([history, -(totals[0, 2:] / weights)[: history.shape[1]]])
            if model.n_iter_ == model.max_iter or not patience_left(model, history[:, -1].tolist()):
                break
        growing = [
            PlannedTree(_scaled(plan, k, own), layout, groups) for k, own in enumerate(totals)
        ]
        while any(tree.wanted for tree in growing):
            job = partial(sum_nodes, layout.field_word, [tree.request() for tree in growing])
            histograms = iter(table.total(table.then(job, blocks, states), operator.add))
            for tree in growing:
                tree.take(histograms)
        trees += [tree.nodes() for tree in growing]
        model.n_iter_ += 1
        progress.update(f"round {model.n_iter_} of {model.max_iter}")
    nodes, start = np.concatenate(trees), np.cumsum([0, *map(len, trees)])
    own_bins = {j: np.arange(bins.n_bins[j] + 1) for j in features[bins.is_categorical].tolist()}
    model.nodes_ = as_trees(nodes, start, bins, features, own_bins)._asdict()
    model.node_counts_ = (nodes["packed"] & (1 << n_rows.bit_length()) - 1).astype(float)
    model.train_score_, model.validation_score_ = [*history.T.copy(), np.empty(0)][:2]


def _scaled(plan: Array, output: int, totals: Array) -> Array:
    own = plan.copy()
    own["n_trees"] += output
    if not set_scales(own[0], totals[0], totals[1]):
        raise ValueError(OVERFLOW)
    return own


def _measure(model: Any, rows: DaskRows, source: Source, draw: Any, targets: Array) -> Certificate:
    """The mean loss with Student's interval, on all rows or on those that `draw` sets aside.

    In that case `overlap_` gets the share of them that equal a training row of their own block.
    """
    loss = model._loss().in_range_for(targets)

    def of_block(block: Block) -> tuple[Any, ...]:
        X, y, weight, seen = block.X, block.y, block.sample_weight, 0.0
        if draw:
            order, n = draw(block)
            X, y, weight, keys = X[order[n:]], y[order[n:]], weight[order[n:]], block.keys[order]
            if n and len(y):
                seen = weight.sum() * share_among(keys[n:], weight, keys[:n])
        both = [model._sum_trees(X, Workers()), model._start(X)] if len(y) else []
        losses = np.array([loss.per_row(y, scores) for scores in both]).reshape(2, -1).T
        moments = (block_moments(losses, own, full=False) for own in (weight, weight**2))
        return *moments, len(y), seen

    plain, squared, n_rows, seen = rows.sum(of_block, merge_each(*[operator.add] * 4))
    (mean, of_constant), n = plain.mean, plain.weight**2 / squared.weight
    variance = squared.variance[0] + squared.beyond(plain)[0] ** 2
    margin = special.stdtrit(n - 1, 0.975) * np.sqrt(variance / (n - 1)) if n > 1 else math.inf
    interval, each = (max(mean - margin, 0.0), mean + margin), np.broadcast_to(True, n_rows)
    if draw:
        model.overlap_ = float(seen / plain.weight)
    found = estimate(float(mean), interval, loss.metric, source, each, note=model._note(source))
    no_better = bool(of_constant and mean > (1 - LEAST_GAIN) * of_constant)
    return describe(found, model._objective(loss), rows, no_better_than_constant=no_better)
