"""Fitting an ensemble's members, and asking them for their answers.

Our own trees share one binned table. Any other estimator gets the caller's columns as they are.
"""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from tightfit.core.data import TrainingData, class_multipliers, draw_seed, encode_labels
from tightfit.core.fingerprint import row_keys
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.trees.cart.estimator import DecisionTreeClassifier, DecisionTreeRegressor, as_member
from tightfit.trees.cart.grower import CartGrower
from tightfit.trees.inputs import as_hashable_numbers, columns_of, is_frame


def is_our_tree(estimator: Any) -> bool:
    """A subclass is not, since it may fit in a way of its own."""
    return type(estimator) in (DecisionTreeClassifier, DecisionTreeRegressor)


class TreeTrainer:
    """Grows members on one table, each with its own weights and columns."""

    def __init__(self, ensemble: Any, data: TrainingData, workers: Workers) -> None:
        self._blank = as_member(ensemble.estimator_, ensemble)
        self._blank._check_rules()
        self._data, self._workers = data, workers
        self.bins = self._blank._bins(data, self._blank.max_bins, workers)
        self._on_every_column = CartGrower(self._blank, self.bins, data, workers)

    def train(self, weight: Array, features: Array, seed: int) -> Any:
        """A fitted tree."""
        tree, grower, data = copy.copy(self._blank), self._on_every_column, self._data
        if not is_everything(features, tree.n_features_in_):
            per_column = ("codes", "n_bins", "is_categorical", "start")
            chosen = {name: getattr(self.bins, name)[features] for name in per_column}
            grower = CartGrower(tree, self.bins._replace(**chosen), data, self._workers)
            tree.n_features_in_ = len(features)
            tree._set_categories([tree.categories_[j] for j in features])
            if hasattr(tree, "feature_names_in_"):
                tree.feature_names_in_ = tree.feature_names_in_[features]
        if (class_weight := getattr(tree, "class_weight", None)) is not None:
            weight = weight * class_multipliers(class_weight, data.classes, data.y, weight)[data.y]
            if not weight.any():
                raise ValueError("class_weight is zero for every class, which leaves no rows.")
        # Seeded as a lone tree is, so that a clone of the member grows the same.
        tree.nodes_ = grower.grow(weight, draw_seed(seed)).to_state()
        tree.random_state, tree.max_features_ = seed, grower.limits.max_features
        return tree


class UnencodedData(TrainingData):
    """Rows whose X is the caller's own, and so may hold text, dates or other objects."""

    @cached_property
    def keys(self) -> Array:
        X = self.X
        if is_frame(X) or X.dtype.kind not in "biuf":
            X = np.column_stack([as_hashable_numbers(column) for column in columns_of(X)])
        return row_keys(X, self.y)


def train_other(
    template: Any, X: Data, y: Array, weight: Array, features: Array, seed: int
) -> tuple[Any, Array]:
    """A fitted clone, and the columns that it reads. An array of integers counts a sample's draws.

    It never sees a row of weight zero, which some estimators would still learn from.
    """
    member, chosen, options = clone(template), np.flatnonzero(weight), {}
    seeded = (name for name in member.get_params() if name.split("__")[-1] == "random_state")
    member.set_params(**dict.fromkeys(seeded, seed))
    if has_fit_parameter(member, "sample_weight"):
        options["sample_weight"] = weight[chosen].astype(np.float64)
    elif weight.dtype.kind == "i":
        chosen = chosen.repeat(weight[chosen])
    elif np.ptp(weight[chosen]):
        raise ValueError(
            f"{type(member).__name__} takes no sample_weight, so weights need bootstrap=True."
        )
    if get_tags(member).input_tags.pairwise:
        if X.shape[0] != X.shape[1] or not is_everything(features, X.shape[1]):
            raise ValueError("A precomputed X must be square, and its columns cannot be sampled.")
        features = chosen
    member.fit(take_columns(take_rows(X, chosen), features), y[chosen], **options)
    return member, features


def is_everything(features: Array, width: int) -> bool:
    """Whether these are all the columns, in order."""
    return np.array_equal(features, np.arange(width))


def take_rows(X: Data, rows: Array) -> Data:
    """These rows, by position."""
    return (X.iloc if hasattr(X, "iloc") else X)[rows]


def take_columns(X: Data, features: Array) -> Data:
    """These columns, by position. A frame cannot repeat a name, so then it becomes an array."""
    if is_everything(features, X.shape[1]):
        return X
    if is_frame(X) and len(np.unique(features)) < len(features):
        X = X.to_numpy()
    return (X.iloc if hasattr(X, "iloc") else X)[:, features]


def class_codes(labels: Array, classes: Array) -> Array:
    """The positions in `classes` of the labels that a member gave."""
    labels = np.ravel(labels)
    return encode_labels(labels, classes, np.ones(len(labels)))


def member_values(member: Any, X: Data, classes: Array | None) -> Array:
    """A row of targets or class probabilities for each row of X. A bare label is one vote."""
    if classes is None:
        return np.asarray(member.predict(X), np.float64).reshape(X.shape[0], -1)
    values = np.zeros((X.shape[0], len(classes)))
    if hasattr(member, "predict_proba"):
        values[:, class_codes(member.classes_, classes)] = member.predict_proba(X)
    else:
        values[np.arange(len(values)), class_codes(member.predict(X), classes)] = 1
    return values
