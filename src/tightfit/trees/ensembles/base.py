"""What bagging and AdaBoost share: fitted copies of one estimator, each with its columns.

Our own trees share one binned table. Any other estimator gets the caller's columns as they are.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from tightfit.core.data import TrainingData, check_columns, class_multipliers, encode_labels
from tightfit.core.fingerprint import row_keys
from tightfit.core.parameters import refuse
from tightfit.core.sparse import canonical, check_sparse
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.trees.base import MemberSequence, TreeModel
from tightfit.trees.binning import BinnedColumns, canonical_order
from tightfit.trees.cart.estimator import DecisionTreeClassifier, DecisionTreeRegressor
from tightfit.trees.cart.grower import CartGrower, bin_table, row_codes, tree_seed
from tightfit.trees.inputs import as_hashable_numbers, columns_of, is_frame
from tightfit.trees.nodes import Trees, join

_PROTOCOL = ("fit", "predict", "get_params", "__sklearn_tags__")
# Joining this many nodes takes as long as one more call, and as one more row's walk down a tree.
_NODES_PER_CALL, _NODES_PER_WALK = 2000, 4

# A member's columns, or None for all of them in order.
Columns = Array | None


class Ensemble(MemberSequence, MetaEstimatorMixin, TreeModel):
    """A sequence of members.

    Attributes
    ----------
    estimators_ : list of estimators
        The fitted members.
    estimator_ : estimator
        The unfitted estimator that the members were copied from.
    estimators_features_ : list of ndarray
        For each member the columns that it reads.
    """

    _default_estimator: ClassVar[Any]
    estimator: Any
    estimator_: Any
    _columns_: list[Columns]

    @property
    def estimators_features_(self) -> list[Array]:
        """For each member the columns that it reads."""
        check_is_fitted(self)
        everything = np.arange(self.n_features_in_)
        return [everything if columns is None else columns for columns in self._columns_]

    def __sklearn_tags__(self) -> Any:
        tags, member = super().__sklearn_tags__(), self._member_kind()
        if _is_estimator(member):
            inner = get_tags(member)
            tags.input_tags = inner.input_tags
            several = inner.target_tags.multi_output and inner.estimator_type == "regressor"
            tags.target_tags.multi_output = several
            if tags.classifier_tags and inner.classifier_tags:
                tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        return tags

    def _template(self) -> Any:
        return self._default_estimator if self.estimator is None else self.estimator

    def _member_kind(self) -> Any:
        """The estimator that the members were copied from, or before a fit will be."""
        return vars(self).get("estimator_", self._template())

    def _has_our_trees(self) -> bool:
        return is_our_tree(self.estimator_)

    def _training_data(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> TrainingData:
        if reset:
            template, task = self._template(), get_tags(self).estimator_type
            if not _is_estimator(template) or get_tags(template).estimator_type not in (task, None):
                refuse("estimator", f"None or a scikit-learn {task}", template)
            for name in ("categories_", "is_categorical_"):
                self.__dict__.pop(name, None)
            self.estimator_, self.estimators_, self._columns_ = clone(template), [], []
        data = super()._training_data(X, y, sample_weight, reset=reset)
        return data if self._has_our_trees() else UnencodedData(**vars(data))

    def _checked_table(self, X: Data, *, reset: bool) -> Data:
        if self._has_our_trees():
            return super()._checked_table(X, reset=reset)
        if not is_frame(X) or 0 in X.shape:
            check_sparse(X)
            X = check_array(X, ["csr", "csc"], dtype=None, ensure_all_finite=False, allow_nd=True)
        check_columns(self, X, reset=reset)
        return X

    def _encoded(self, X: Data, weight: Array | None) -> Data:
        return super()._encoded(X, weight) if self._has_our_trees() else X

    def _categorical_features(self) -> Any:
        return self.estimator_.categorical_features

    def _trainer(self, data: TrainingData, workers: Workers, params: Any = ()) -> "Trainer":
        if self._has_our_trees():
            return TreeTrainer(self, data, workers)
        return CloneTrainer(self.estimator_, data, self._as_given(data.y), dict(params))

    def _members(self) -> Iterator[tuple[Any, Columns]]:
        return zip(self.estimators_, self._columns_, strict=True)

    def _values_of(self, member: Any, features: Columns, X: Data) -> Array:
        """A member's targets or class probabilities."""
        if self._has_our_trees():
            return np.asarray(member._mean_values(take_columns(X, features)))
        return member_values(member, take_columns(X, features), getattr(self, "classes_", None))

    def _trees(self) -> Trees:
        """The members' trees, with their splits naming the ensemble's columns."""
        parts = ((member._trees(), columns) for member, columns in self._members())
        return join([t if own is None else t._replace(feature=own[t.feature]) for t, own in parts])

    def _joining_pays(self, X: Data) -> bool:
        """Whether to walk all the members as one. A few rows do not repay the copy."""
        most = len(self) * (_NODES_PER_CALL + _NODES_PER_WALK * X.shape[0])
        return self._has_our_trees() and sum(len(one.nodes_["left"]) for one in self) < most

    def _check_state(self) -> None:
        members, features = self.estimators_, self._columns_
        if not (type(members) is type(features) is list and 0 < len(members) == len(features)):
            raise ValueError("estimators_features_ does not have one entry for each member")
        if not _is_estimator(self.estimator_):
            raise ValueError("estimator_ is no estimator")
        super()._check_state()
        if self._has_our_trees():
            self._check_categories()
        for member, columns in self._members():
            self._check_member(member, columns)

    def _check_member(self, member: Any, columns: Any) -> None:
        """A member has checked its own state; here it must fit the ensemble's."""
        if columns is not None and not (
            isinstance(columns, np.ndarray)
            and (columns.ndim, columns.dtype.kind) == (1, "i")
            and columns.size
            and 0 <= columns.min() <= columns.max() < getattr(self, "n_features_in_", 0)
        ):
            raise ValueError("estimators_features_ names columns that do not exist")
        if type(member) is not type(self.estimator_):
            raise ValueError("a member is not of the kind of estimator_")
        width = self.n_features_in_ if columns is None else len(columns)
        if self._has_our_trees() and not (
            hasattr(member, "nodes_")
            and (member.n_features_in_, member._n_values()) == (width, self._n_values())
        ):
            raise ValueError("a member does not fit the ensemble's columns, classes or targets")


def _is_estimator(candidate: Any) -> bool:
    return not isinstance(candidate, type) and all(hasattr(candidate, name) for name in _PROTOCOL)


def is_our_tree(estimator: Any) -> bool:
    """A subclass is not, since it may fit in a way of its own."""
    return type(estimator) in (DecisionTreeClassifier, DecisionTreeRegressor)


class TreeTrainer:
    """Grows members on one table, each with its own weights and columns."""

    def __init__(self, ensemble: Any, data: TrainingData, workers: Workers) -> None:
        self._blank = ensemble.estimator_._as_member_of(ensemble)
        self._blank._check_rules()
        self._data, self._workers = data, workers
        self._bins = bin_table(self._blank, data, self._blank.max_bins, workers)
        self._on_every_column = CartGrower(self._blank, self._bins, data, workers)

    def row_order(self) -> Array:
        return canonical_order(row_codes(self._bins), self._data.y, self._data.weight)

    def train(self, weight: Array, features: Columns, seed: int) -> tuple[Any, Columns]:
        tree, grower, data = object.__new__(type(self._blank)), self._on_every_column, self._data
        vars(tree).update(vars(self._blank))
        if features is not None:
            tree.n_features_in_, bins = len(features), self._bins
            if tree.monotonic_cst is not None:
                tree.monotonic_cst = grower.direction[features]
            if tree.is_categorical_ is not None:
                tree._set_categories([tree.categories_[j] for j in features])
            if not isinstance(tree.categorical_features, str | None):
                tree.categorical_features = tree._category_counts() >= 0
            if isinstance(bins, BinnedColumns):
                per_column = ("codes", "n_bins", "is_categorical", "start")
                bins = bins._replace(**{name: getattr(bins, name)[features] for name in per_column})
            else:
                own = replace(data, X=data.X[:, features])
                bins = bin_table(tree, own, tree.max_bins, self._workers)
            grower = CartGrower(tree, bins, data, self._workers)
            if hasattr(tree, "feature_names_in_"):
                tree.feature_names_in_ = tree.feature_names_in_[features]
        if (class_weight := getattr(tree, "class_weight", None)) is not None:
            weight = weight * class_multipliers(class_weight, data.classes, data.y, weight)[data.y]
            if not weight.any():
                raise ValueError("class_weight is zero for every class, which leaves no rows.")
        # Seeded as a lone tree is, so that a clone of the member grows the same.
        tree.nodes_ = grower.grow(weight, tree_seed(seed)).to_state()
        tree.random_state, tree.max_features_ = seed, grower.limits.max_features
        return tree, features


@dataclass
class CloneTrainer:
    """Fits clones of any estimator. `params` are further arguments of its `fit`."""

    template: Any
    data: TrainingData
    y: Array
    params: dict[str, Any]

    def row_order(self) -> Array:
        return canonical_order([self.data.keys], self.data.y, self.data.weight)

    def train(self, weight: Array, features: Columns, seed: int) -> tuple[Any, Columns]:
        """A member, and the columns that it reads. An array of integers counts a sample's draws.

        It never sees a row of weight zero, which some estimators would still learn from.
        """
        member, chosen, options = clone(self.template), np.flatnonzero(weight), {}
        X, y = self.data.X, self.y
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
        for name, value in self.params.items():
            if isinstance(value, list | tuple) and len(value) == len(y):
                value = np.asarray(value)
            by_row = getattr(value, "shape", ())[:1] == (len(y),)
            options[name] = take_rows(value, chosen) if by_row else value
        if get_tags(member).input_tags.pairwise:
            if X.shape[0] != X.shape[1] or features is not None:
                raise ValueError(
                    "A precomputed X must be square, and its columns cannot be sampled."
                )
            features = chosen
        member.fit(take_columns(take_rows(X, chosen), features), y[chosen], **options)
        return member, features


Trainer = TreeTrainer | CloneTrainer


class UnencodedData(TrainingData):
    """Rows whose X is the caller's own, and so may hold text, dates or other objects."""

    @cached_property
    def keys(self) -> Array:
        X = canonical(self.X) if self.X.shape[2:] == () else self.X.reshape(len(self.y), -1)
        if is_frame(X) or X.dtype.kind not in "biuf":
            X = np.column_stack([as_hashable_numbers(column) for column in columns_of(X)])
        return row_keys(X, self.y)


def take_rows(X: Data, rows: Array | slice) -> Data:
    """These rows, by position."""
    return (X.iloc if hasattr(X, "iloc") else X)[rows]


def take_columns(X: Data, features: Columns) -> Data:
    """These columns, by position. A frame cannot repeat a name, so then it becomes an array."""
    if features is None:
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
