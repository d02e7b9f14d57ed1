"""What a tree and a forest have in common, and how classes differ from numeric targets."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import class_multipliers, encode_labels
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, accuracy_estimate, are_counts, r2_estimate
from tightfit.trees import predictor
from tightfit.trees.binning import BinnedColumns, bin_columns
from tightfit.trees.cart.grower import CartTargets, require_room
from tightfit.trees.cart.settings import CartSettings, read_settings
from tightfit.trees.cart.structure import FittedTrees, check_state, from_state
from tightfit.trees.inputs import category_counts, check_categories, read_labelled, read_rows


class Rows(NamedTuple):
    """Checked data. y holds class codes, or a column for each target."""

    X: Matrix
    y: Array
    weight: Array

    def counts(self) -> Array:
        """How many rows each stands for: its weight if all are whole, or else one."""
        return self.weight if are_counts(self.weight) else np.sign(self.weight)


class TreeModel(CertifiedEstimator):
    """A model that predicts the mean of its trees' leaves."""

    nodes_: dict[str, Array]
    categories_: list[Any]
    n_outputs_: int
    fingerprint_: str

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the impurity that the splits remove."""
        return self._fitted_trees().importances(self.n_features_in_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fitted_trees(self) -> FittedTrees:
        check_is_fitted(self)
        return from_state(self.nodes_)

    def _pool(self) -> Any:
        return thread_pool(getattr(self, "n_jobs", None))

    def _settings(self, rows: Rows) -> CartSettings:
        return read_settings(self, is_classifier(self), rows.counts().sum(), rows.X.shape[1])

    def _bins(self, rows: Rows, max_bins: int | None, workers: Workers) -> BinnedColumns:
        bins = bin_columns(rows.X, rows.weight, category_counts(self), max_bins, workers)
        require_room(bins, self._n_values(), workers.count)
        return bins

    def _mean_value(self, X: Matrix) -> Array:
        trees = self._fitted_trees().trees
        total = np.zeros((X.shape[0], trees.value.shape[1]))
        with self._pool() as workers:
            predictor.add_values(trees, X, total, workers)
        return total / trees.n_trees

    def _leaves(self, X: Data) -> Array:
        with self._pool() as workers:
            return predictor.leaves(self._fitted_trees().trees, read_rows(self, X), workers)

    def _check_state(self) -> None:
        check_categories(self)
        if not isinstance(getattr(self, "fingerprint_", None), str):
            raise ValueError("fingerprint_ is missing")
        if not isinstance(getattr(self, "n_outputs_", None), int) or self.n_outputs_ < 1:
            raise ValueError("n_outputs_ is not a count")
        if is_classifier(self):
            self._require_array("classes_", (None,), "biufOUS")
        check_state(getattr(self, "nodes_", None), self.n_features_in_, self._n_values())

    def _read(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> Rows:
        raise NotImplementedError

    def _n_values(self) -> int:
        """How many numbers a node holds."""
        raise NotImplementedError

    def _targets(self, rows: Rows) -> CartTargets:
        raise NotImplementedError

    def _class_weighted(self, rows: Rows) -> Array:
        """The weights that the trees learn by."""
        return rows.weight

    def _decide(self, values: Array) -> Array:
        """Predictions, from the trees' mean values."""
        raise NotImplementedError

    def _measure(
        self, y: Array, values: Array, weight: Array, source: Source, **details: Any
    ) -> Certificate:
        raise NotImplementedError


class TreeClassifier(ClassifierMixin, TreeModel):
    """Leaves hold the shares of the classes."""

    class_weight: Any
    classes_: Array

    def predict_proba(self, X: Data) -> Array:
        """Each class's share of the weight in the row's leaf, averaged over the trees."""
        return self._mean_value(read_rows(self, X))

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def predict(self, X: Data) -> Array:
        """The class with the largest `predict_proba`."""
        return self._decide(self.predict_proba(X))

    def _read(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> Rows:
        X, y, weight = read_labelled(self, X, y, sample_weight, reset=reset, numeric=False)
        if reset:
            check_classification_targets(y)
            self.classes_ = np.unique(y[weight > 0])
            self.n_classes_, self.n_outputs_ = len(self.classes_), 1
        return Rows(X, encode_labels(y, self.classes_, weight), weight)

    def _n_values(self) -> int:
        return len(self.classes_)

    def _targets(self, rows: Rows) -> CartTargets:
        return CartTargets.of_classes(rows.y, len(self.classes_))

    def _class_weighted(self, rows: Rows) -> Array:
        factors = class_multipliers(self.class_weight, self.classes_, rows.y, rows.weight)
        weight: Array = rows.weight * factors[rows.y]
        if not weight.any():
            raise ValueError("class_weight is zero for every class, which leaves no rows.")
        return weight

    def _decide(self, values: Array) -> Array:
        return np.asarray(self.classes_[values.argmax(axis=1)])

    def _measure(
        self, y: Array, values: Array, weight: Array, source: Source, **details: Any
    ) -> Certificate:
        return accuracy_estimate(values.argmax(axis=1) == y, weight, source, **details)


class TreeRegressor(MultiOutputMixin, RegressorMixin, TreeModel):
    """Leaves hold the means of the targets."""

    criterion: str

    def predict(self, X: Data) -> Array:
        """The weighted mean of y in the row's leaf, averaged over the trees."""
        return self._decide(self._mean_value(read_rows(self, X)))

    def _read(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> Rows:
        X, y, weight = read_labelled(
            self, X, y, sample_weight, reset=reset, numeric=True, multi_output=True
        )
        y = y.reshape(len(y), -1)
        if reset:
            self.n_outputs_ = y.shape[1]
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} targets, but the model has {self.n_outputs_}.")
        return Rows(X, y, weight)

    def _n_values(self) -> int:
        return self.n_outputs_

    def _targets(self, rows: Rows) -> CartTargets:
        y = rows.y[rows.weight > 0]
        if self.criterion == "poisson" and (y.min() < 0 or not y.any(axis=0).all()):
            raise ValueError(
                "criterion='poisson' needs y that is never negative, and not all zero."
            )
        return CartTargets.of_numbers(rows.y, rows.weight)

    def _decide(self, values: Array) -> Array:
        return values[:, 0] if self.n_outputs_ == 1 else values

    def _measure(
        self, y: Array, values: Array, weight: Array, source: Source, **details: Any
    ) -> Certificate:
        return r2_estimate(y, values, weight, source, **details)


def draw_seeds(random_state: Any, count: int) -> list[int]:
    """One seed for each tree. Asking for more trees leaves the first seeds as they are."""
    if isinstance(random_state, np.random.Generator):
        return list(random_state.integers(2**31 - 1, size=count).tolist())
    return list(check_random_state(random_state).randint(2**31 - 1, size=count).tolist())
