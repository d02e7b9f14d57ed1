"""`KNeighborsClassifier` and `KNeighborsRegressor`.

Rows tied at the k-th distance share the places left, so that the order of the rows decides nothing.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from tightfit.core.compile import jit
from tightfit.core.data import TrainingData, encode_labels, read_training_data
from tightfit.core.fingerprint import row_keys
from tightfit.core.parameters import FLAG, Rule, choice
from tightfit.core.types import Array, Data, Matrix
from tightfit.neighbors.exact import metrics
from tightfit.neighbors.exact.estimator import NeighborsBase, rows_of
from tightfit.neighbors.exact.searches import stored_counts
from tightfit.numerics.flat_rows import FlatRows, flat_rows
from tightfit.numerics.row_blocks import dense


class _Vote(NamedTuple):
    """The weight and the row of each query's k places, and the ties of the queries in `tied`.

    `shared` marks their places at the k-th distance. `counts` rows lie at that distance, and
    `sums` adds up those rows' `_summands`.
    """

    weights: Array
    rows: Array
    tied: Array
    shared: Array
    counts: Array
    sums: Array


@dataclass(eq=False, repr=False)
class _NeighborsPredictor(MultiOutputMixin, NeighborsBase):
    """Predicts from the neighbours' targets, which are kept in `targets_`.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours take part.
    weights : "uniform", "distance" or callable, default="uniform"
        "distance" weighs a neighbour by 1/d, and rows at distance zero take all the weight. A
        function turns an array of distances into one of weights.
    """

    _: KW_ONLY
    weights: str | Callable[[Array], Array] | None = "uniform"

    _parameter_rules: ClassVar = {
        "weights": choice("uniform", "distance", None) | Rule("a function", callable)
    }

    def fit(self, X: Data, y: Data) -> Self:  # type: ignore[override]
        """Keep the rows of X and their targets. y may have several columns."""
        data = self._read(rows_of(X, self.metric), y, reset=True)
        self.targets_, self.shares_ties_ = data.y.copy(), self.algorithm != "hnsw"
        self._fit_rows(data)
        return self

    def _summands(self) -> tuple[Array, Array, int]:
        """What each fitted row adds to a vote, in which of its columns, and how many it has."""
        raise NotImplementedError

    def _is_constant(self) -> bool:
        """Whether every vote is the same, as all rows take part in it or all are alike."""
        everyone = self.n_neighbors == self.n_samples_fit_ and self.weights in ("uniform", None)
        # The first and the last row nearly always settle it.
        alike = not any(np.ptp(row_keys(rows)) for rows in (self.rows_[[0, -1]], self.rows_))
        return (everyone or alike) and bool((self.targets_ != self.targets_[0]).any())

    def _vote(self, X: Data) -> _Vote:
        queries, k = self._queries(X), self._check_k(None, X)
        available = self.n_samples_fit_
        if self.effective_metric_ == metrics.PRECOMPUTED:
            available = stored_counts(self.rows_ if X is None else queries).min()
        # One neighbour more shows whether the last place is tied. Without it, any may be.
        more = self.shares_ties_ and available > k + (X is None)
        distances, rows = self._nearest(queries, k + more)
        low, high = metrics.tie_range(distances[:, k - 1], self.effective_metric_)
        tied = np.flatnonzero((distances[:, -1] <= high) & self.shares_ties_)
        weights, shared = self._weights(distances[:, :k]), distances[tied, :k] >= low[tied, None]
        sums = np.empty((0, 1))
        if len(tied):
            asking = self._embedded(self.rows_[tied]) if queries is None else queries[tied]
            sums = self._sums_between(asking, low[tied], high[tied], tied if X is None else None)
        return _Vote(weights, rows[:, :k], tied, shared, sums[:, :1], sums[:, 1:])

    def _sums_between(self, queries: Matrix, low: Array, high: Array, own: Array | None) -> Array:
        """For each query, the count and the summands of the rows in its range, but for its own.

        Copies of a row are searched as one, and the pairs are never all held at once.
        """
        search, group = self._search().without_copies
        each, pooled = self._pooled(group)
        sums, holds_own = np.zeros((len(low), each.shape[1])), np.zeros(len(low), bool)
        for asking, rows, distances in search.within(queries, high, self.n_jobs):
            inside = distances >= low[asking]
            tied, partners = asking[inside], rows[inside]
            _add_rows(pooled, partners, sums, tied)
            if own is not None:
                holds_own[tied[group[own[tied]] == partners]] = True
        if own is not None:
            sums[holds_own] -= each[own[holds_own]].toarray()
        return sums

    def _pooled(self, group: Array) -> Any:
        """A sparse matrix with a 1 and the summands of each row, and its sums over each group."""
        cache, n = vars(self)["_cache"], len(group)
        if "pooled" not in cache:
            values, columns, width = self._summands()
            values = np.column_stack([np.ones(n), values])
            columns = np.column_stack([np.zeros(n, np.int32), 1 + columns])
            starts = np.arange(0, values.size + 1, values.shape[1])
            pooled = each = sparse.csr_array(
                (values.ravel(), columns.ravel(), starts), (n, 1 + width)
            )
            if group.max() + 1 < n:
                pooled = sparse.csr_array((np.ones(n), (group, np.arange(n)))) @ each
            cache["pooled"] = each, flat_rows(pooled)
        return cache["pooled"]

    def _weights(self, distances: Array) -> Array:
        rule = self._rules()["weights"].check("weights", self.weights)
        if not callable(rule):
            weights, by_distance = np.ones(distances.shape), rule == "distance"
            # Relative to the nearest, so that nothing overflows.
            np.divide(distances[:, :1], distances, weights, where=by_distance & (distances > 0))
            return weights
        weights = np.asarray(rule(distances.copy()), np.float64)
        if weights.shape != distances.shape or not np.isfinite(weights).all():
            raise ValueError("The weights function must return one finite weight per distance.")
        if not (weights.sum(axis=1) > 0).all():
            raise ValueError("The weights function gave no weight to any neighbour of some row.")
        # A function may go by rank, so places at one distance get their mean weight.
        nearer = np.c_[np.full(len(weights), -np.inf), distances[:, :-1]]
        starts = nearer < metrics.tie_range(distances, self.effective_metric_)[0]
        runs = np.cumsum(starts | (not self.shares_ties_)) - 1
        means = np.bincount(runs, weights.ravel()) / np.bincount(runs)
        return np.asarray(means[runs].reshape(weights.shape))

    def _check_state(self) -> None:
        super()._check_state()
        if FLAG.check("shares_ties_", self.shares_ties_) and hasattr(self, "index_"):
            raise ValueError("shares_ties_ needs an exact search")


class KNeighborsClassifier(ClassifierMixin, _NeighborsPredictor):
    """Predicts the class with the most weight among a row's neighbours.

    Rows tied at the k-th distance share the places left. A tied vote goes to the class that is
    first in `classes_`.

    Attributes
    ----------
    targets_ : ndarray of shape (n_samples_fit_, n_outputs)
        Each fitted row's positions in `classes_`.
    outputs_2d_ : bool
        Whether y had several columns. `classes_` is then a list of arrays.
    shares_ties_ : bool
        Whether tied rows share the last places. They do unless the search is "hnsw".

    Examples
    --------
    >>> from tightfit import KNeighborsClassifier
    >>> X, y = [[0], [1], [2], [8], [9]], ["low", "low", "low", "high", "high"]
    >>> model = KNeighborsClassifier(n_neighbors=3).fit(X, y)
    >>> model.predict([[1.5], [7]]).tolist()
    ['low', 'high']
    """

    classes_: Any

    def predict(self, X: Data) -> Array:
        """The likeliest class of each row. X=None leaves each fitted row out of its own vote."""
        shares = zip(self._shares(X), self._class_lists(), strict=True)
        labels = [classes[share.argmax(axis=1)] for share, classes in shares]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def predict_proba(self, X: Data) -> Any:
        """Each class's share of the vote; a list of such arrays for several targets."""
        shares = self._shares(X)
        return shares if self.outputs_2d_ else shares[0]

    def _shares(self, X: Data) -> list[Array]:
        weights, rows, tied, shared, counts, sums = self._vote(X)
        pooled = (weights[tied] * shared).sum(axis=1, keepdims=True)
        # Multiplying the other places by the count keeps a uniform vote in whole numbers.
        weights[tied] *= ~shared * counts
        starts = self._class_starts()
        cells = self.targets_[rows] + starts[:-1] + starts[-1] * np.arange(len(rows))[:, None, None]
        repeated = weights.repeat(len(starts) - 1)
        votes = np.bincount(cells.ravel(), repeated, len(rows) * starts[-1]).reshape(len(rows), -1)
        if len(tied):
            votes[tied] += pooled * sums
        parts = (votes[:, start:stop] for start, stop in pairwise(starts))
        return [part / part.sum(axis=1, keepdims=True) for part in parts]

    def _summands(self) -> tuple[Array, Array, int]:
        starts = self._class_starts()
        return np.ones(self.targets_.shape), self.targets_ + starts[:-1], int(starts[-1])

    def _class_lists(self) -> list[Array]:
        return list(self.classes_) if self.outputs_2d_ else [self.classes_]

    def _class_starts(self) -> Array:
        """Where each target's classes start, when those of all targets stand in one row."""
        return np.array([0, *accumulate(map(len, self._class_lists()))])

    def _read(self, X: Data, y: Data, *, reset: bool) -> TrainingData:
        """y becomes positions in `classes_`, a column for each target."""
        y = dense(y) if sparse.issparse(y) else y
        if reset and getattr(y, "ndim", None) == 1:
            data = read_training_data(self, X, y, reset=True, fewest_classes=1, accept_sparse=True)
            self.outputs_2d_, self.classes_ = False, data.classes
            return replace(data, y=data.y[:, None])
        data = read_training_data(self, X, y, reset=reset, target="raw", accept_sparse=True)
        columns = data.y.reshape(len(data.y), -1).T
        if reset:
            self.outputs_2d_ = len(columns) > 1
            check_classification_targets(data.y if self.outputs_2d_ else column_or_1d(y, warn=True))
            self.classes_ = [*map(np.unique, columns)] if self.outputs_2d_ else np.unique(columns)
        if len(columns) != (held := len(self._class_lists())):
            raise ValueError(f"y has {len(columns)} columns; the model has {held}.")
        targets = zip(columns, self._class_lists(), strict=True)
        codes = [encode_labels(column, classes, data.weight) for column, classes in targets]
        return replace(data, y=np.column_stack(codes))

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


class KNeighborsRegressor(RegressorMixin, _NeighborsPredictor):
    """Predicts the weighted mean of the targets of a row's neighbours.

    Rows tied at the k-th distance share the places left.

    Attributes
    ----------
    targets_ : ndarray
        A copy of y.
    shares_ties_ : bool
        Whether tied rows share the last places. They do unless the search is "hnsw".

    Examples
    --------
    >>> from tightfit import KNeighborsRegressor
    >>> model = KNeighborsRegressor(n_neighbors=2).fit([[0], [1], [5]], [10, 20, 90])
    >>> model.predict([[0.4]]).tolist()
    [15.0]
    """

    def predict(self, X: Data) -> Array:
        """The mean for each row. X=None leaves each fitted row out of its own mean."""
        weights, rows, tied, shared, counts, sums = self._vote(X)
        targets = self.targets_[rows].reshape(*rows.shape, -1)
        if len(tied):
            means = self._origin() + sums / counts
            targets[tied] = np.where(shared[:, :, None], means[:, None], targets[tied])
        shares = weights / weights.sum(axis=1, keepdims=True)
        # About the nearest target, so that equal targets give exactly that value.
        means = targets[:, 0] + np.einsum("ik,ikt->it", shares, targets - targets[:, :1])
        return np.asarray(means.reshape(-1, *self.targets_.shape[1:]))

    def _origin(self) -> Array:
        """The point of the targets' range nearest zero. Sums about it lose nothing to an offset."""
        return np.asarray(np.clip(0, self.targets_.min(axis=0), self.targets_.max(axis=0)))

    def _summands(self) -> tuple[Array, Array, int]:
        values = self.targets_.reshape(len(self.targets_), -1) - self._origin()
        return values, np.broadcast_to(np.arange(values.shape[1]), values.shape), values.shape[1]

    def _read(self, X: Data, y: Data, *, reset: bool) -> TrainingData:
        y = dense(y) if sparse.issparse(y) else y
        return read_training_data(self, X, y, reset=reset, accept_sparse=True)

    def _check_state(self) -> None:
        super()._check_state()
        several = np.ndim(getattr(self, "targets_", ())) == 2
        self._require_array("targets_", (self.n_samples_fit_, None)[: 1 + several])


@jit(allocates=False)
def _add_rows(matrix: FlatRows, rows: Array, sums: Array, places: Array) -> None:
    """sums[places] += these rows of a sparse matrix, where places may repeat."""
    values, columns, starts = matrix
    for i in range(len(rows)):
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            sums[places[i], columns[entry]] += values[entry]
