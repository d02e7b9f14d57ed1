"""Our own trees as members of an ensemble: the table is read and binned once for them all."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from tightfit.core.parameters import check_choice
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.trees import predictor
from tightfit.trees.binning import BinnedColumns
from tightfit.trees.cart.base import Rows, draw_seeds
from tightfit.trees.cart.estimator import DecisionTreeClassifier, DecisionTreeRegressor
from tightfit.trees.cart.grower import CartGrower
from tightfit.trees.cart.settings import CartSettings, optional_count, read_settings
from tightfit.trees.cart.structure import from_state
from tightfit.trees.forest.members import DATA_ATTRIBUTES, UNMEASURED
from tightfit.trees.nodes import Trees, join


def is_our_tree(estimator: Any) -> bool:
    """A subclass is not, since it may fit in a way of its own."""
    return type(estimator) in (DecisionTreeClassifier, DecisionTreeRegressor)


def blank_tree(model: Any) -> Any:
    """The ensemble's `estimator_`, knowing the ensemble's columns and classes but with no nodes."""
    tree = copy.copy(model.estimator_)
    vars(tree).update(
        {name: value for name, value in vars(model).items() if name in DATA_ATTRIBUTES}
    )
    return tree


def is_everything(features: Array, width: int) -> bool:
    """Whether these are all the columns, in order."""
    return np.array_equal(features, np.arange(width))


class TreeTrainer:
    """Grows members on one table, each with its own weights and columns."""

    def __init__(self, model: Any, rows: Rows, workers: Workers) -> None:
        self._blank, self._rows, self._workers = blank_tree(model), rows, workers
        check_choice("splitter", self._blank.splitter, ("best",))
        max_bins = optional_count("max_bins", self._blank.max_bins, 2)
        self.bins = self._blank._bins(rows, max_bins, workers)
        self._targets, self._n_rows = self._blank._targets(rows), rows.counts().sum()
        self._on_every_column = CartGrower(
            self.bins, self._targets, self._settings(self.bins), workers
        )

    def train(self, weight: Array, features: Array, seed: int, repeats: Array | None = None) -> Any:
        """A fitted tree. For its limits on size, row i counts as repeats[i] rows, or as one."""
        tree, bins, grower = copy.copy(self._blank), self.bins, self._on_every_column
        if not is_everything(features, tree.n_features_in_):
            per_column = ("codes", "n_bins", "is_categorical", "start")
            bins = bins._replace(**{name: getattr(bins, name)[features] for name in per_column})
            grower = CartGrower(bins, self._targets, self._settings(bins), self._workers)
            _narrow(tree, features)
        if getattr(tree, "class_weight", None) is not None:
            weight = tree._class_weighted(self._rows._replace(weight=weight))
        # Seeded as a lone tree is, so that a clone of the member grows the same.
        tree.nodes_ = grower.grow(weight, repeats, *draw_seeds(seed, 1)).to_state()
        tree.max_features_ = self._settings(bins).max_features
        tree.random_state, tree.certificate_, tree.fingerprint_ = seed, UNMEASURED, ""
        return tree

    def _settings(self, bins: BinnedColumns) -> CartSettings:
        return read_settings(self._blank, is_classifier(self._blank), self._n_rows, len(bins.codes))


def _narrow(tree: Any, features: Array) -> None:
    tree.n_features_in_ = len(features)
    tree.categories_ = [tree.categories_[j] for j in features]
    chosen = np.array([known is not None for known in tree.categories_])
    tree.is_categorical_ = chosen if chosen.any() else None
    if hasattr(tree, "feature_names_in_"):
        tree.feature_names_in_ = tree.feature_names_in_[features]


def trees_of(members: Sequence[Any], features: Sequence[Array]) -> Trees:
    """The members' trees, with their splits naming the ensemble's columns."""
    parts = [from_state(member.nodes_).trees for member in members]
    return join(
        [
            part._replace(feature=columns[part.feature])
            for part, columns in zip(parts, features, strict=True)
        ]
    )


def leaf_values(member: Any, features: Array, X: Matrix, workers: Workers) -> tuple[Array, Array]:
    """One tree's value at each node, and each row's leaf. Only the columns in use are read."""
    trees = trees_of([member], [features])
    used = np.unique(trees.feature[trees.left > 0])
    if not len(used):
        return trees.value, np.zeros(X.shape[0], np.int64)
    places = np.searchsorted(used, trees.feature).clip(max=len(used) - 1).astype(np.uint32)
    leaves = predictor.leaves(trees._replace(feature=places), X[:, used], workers)
    return trees.value, leaves[:, 0]
