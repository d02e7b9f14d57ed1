"""`KNeighborsClassifier` and `KNeighborsRegressor`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from tightfit.core.data import canonical
from tightfit.core.parameters import check_choice
from tightfit.core.types import Array, Data, Matrix
from tightfit.neighbors.exact.base import NeighborsBase
from tightfit.numerics.row_blocks import dense


class _Voters(MultiOutputMixin, NeighborsBase):
    """Predicts from the neighbours' targets, which are kept in `targets_`."""

    targets_: Array

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        hnsw_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.hnsw_params = hnsw_params
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data) -> Self:
        """Keep the rows of X and their targets. y may have several columns."""
        if not callable(self.weights):
            check_choice("weights", self.weights, ("uniform", "distance", None))
        X, y = self._validated(X, y, reset=True, multi_output=True)
        self.targets_ = self._encoded(self._learn_targets(dense(y)))
        self._fit_rows(X)
        return self

    def _learn_targets(self, y: Array) -> Array:
        return y

    def _encoded(self, y: Array) -> Array:
        raise NotImplementedError

    def _votes(self, X: Data) -> tuple[Array, Array]:
        """The neighbours' weights and targets."""
        distances, indices = self.kneighbors(X)
        return _weights(distances, self.weights), self.targets_[indices]

    def _tables(self, X: Data, y: Data) -> tuple[list[Matrix], list[Matrix]]:
        X, y = self._validated(X, y, reset=False, multi_output=True)
        held, given = _columns(self.targets_), _columns(dense(y))
        if held.shape[1] != given.shape[1]:
            raise ValueError(f"y has {given.shape[1]} columns; the model has {held.shape[1]}.")
        return [self.rows_, held], [canonical(X), self._encoded(given)]


class KNeighborsClassifier(ClassifierMixin, _Voters):
    """Predicts the class with the most weight among a row's neighbours.

    A tied vote goes to the class that is first in `classes_`. `weights` is "uniform", "distance"
    (1/d; rows at distance zero take all the weight) or a function of the array of distances. The
    other parameters are those of `NearestNeighbors`.
    """

    classes_: Any

    def predict(self, X: Data) -> Array:
        """The likeliest class of each row. X=None leaves each fitted row out of its own vote."""
        shares = self._shares(X)
        labels = [
            classes[share.argmax(axis=1)]
            for classes, share in zip(self._class_lists(), shares, strict=True)
        ]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def predict_proba(self, X: Data) -> Any:
        """Each class's share of the vote; a list of such arrays for several targets."""
        shares = self._shares(X)
        return shares if self.outputs_2d_ else shares[0]

    def _shares(self, X: Data) -> list[Array]:
        weights, codes = self._votes(X)
        shares = []
        for column, classes in enumerate(self._class_lists()):
            cells = np.arange(len(codes))[:, None] * len(classes) + codes[:, :, column]
            sums = np.bincount(cells.ravel(), weights.ravel(), len(codes) * len(classes))
            shares.append(sums.reshape(len(codes), -1) / weights.sum(axis=1, keepdims=True))
        return shares

    def _class_lists(self) -> list[Array]:
        return list(self.classes_) if self.outputs_2d_ else [self.classes_]

    def _learn_targets(self, y: Array) -> Array:
        self.outputs_2d_ = y.ndim == 2 and y.shape[1] > 1
        y = y if self.outputs_2d_ else column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_ = [np.unique(column) for column in y.T] if self.outputs_2d_ else np.unique(y)
        return y

    def _encoded(self, y: Array) -> Array:
        """Positions in `classes_`, a column for each target; −1 for an unknown label."""
        columns = []
        for column, classes in zip(_columns(y).T, self._class_lists(), strict=True):
            position = {label: code for code, label in enumerate(classes.tolist())}
            labels, inverse = np.unique(column, return_inverse=True)
            columns.append(np.array([position.get(one, -1) for one in labels.tolist()])[inverse])
        return np.column_stack(columns)

    def _check_state(self) -> None:
        super()._check_state()
        lists = self._class_lists()
        codes = self._require_array("targets_", (self.n_samples_fit_, len(lists)), "i")
        if not all(isinstance(classes, np.ndarray) and classes.ndim == 1 for classes in lists):
            raise ValueError("classes_ does not hold lists of labels")
        if codes.min() < 0 or (codes >= [len(classes) for classes in lists]).any():
            raise ValueError("targets_ points outside classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _Voters):
    """Predicts the weighted mean of the targets of a row's neighbours.

    The parameters are those of `KNeighborsClassifier`.
    """

    def predict(self, X: Data) -> Array:
        """The mean for each row. X=None leaves each fitted row out of its own mean."""
        weights, targets = self._votes(X)
        shares = weights / weights.sum(axis=1, keepdims=True)
        nearest = targets[:, 0]
        # About the nearest target, so that equal targets give exactly that value.
        return np.asarray(nearest + np.einsum("ik,ik...->i...", shares, targets - nearest[:, None]))

    def _encoded(self, y: Array) -> Array:
        return np.array(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))

    def _check_state(self) -> None:
        super()._check_state()
        several = np.ndim(getattr(self, "targets_", ())) == 2
        self._require_array("targets_", (self.n_samples_fit_, None)[: 1 + several])


def _columns(y: Array) -> Array:
    return y.reshape(len(y), -1)


def _weights(distances: Array, rule: Any) -> Array:
    if callable(rule):
        weights = np.asarray(rule(distances), np.float64)
        if weights.shape != distances.shape or not np.isfinite(weights).all():
            raise ValueError("The weights function must return one finite weight per distance.")
        if not (weights.sum(axis=1) > 0).all():
            raise ValueError("The weights function gave no weight to any neighbour of some row.")
        return weights
    if rule != "distance":
        return np.ones_like(distances)
    # Relative to the nearest, so that nothing overflows.
    return np.divide(distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0)
