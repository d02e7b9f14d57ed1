"""`HNSWIndex`: approximate nearest neighbours in a layered graph."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from numbers import Integral
from typing import Any

import numpy as np

from tightfit.core.data import check_matrix, draw_seed
from tightfit.core.parameters import COUNT, N_JOBS, SEED, check_number, choice, integer
from tightfit.core.state import Storable
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data
from tightfit.neighbors.columns import frame_names, require_columns
from tightfit.neighbors.hnsw import solver
from tightfit.neighbors.hnsw.ids import Labels, labels_of
from tightfit.neighbors.hnsw.problem import ExactAnswers, recall_certificate, smallest_ef
from tightfit.neighbors.hnsw.queries import search
from tightfit.neighbors.hnsw.space import COSINE, EUCLIDEAN, INVERTED
from tightfit.neighbors.hnsw.store import (
    LARGEST_ID,
    LARGEST_VALUE,
    SEEDS,
    IndexArrays,
    export,
    new_store,
    restore,
    with_room,
    within_range,
)
from tightfit.proof.certificate import Certificate

_MEASURES = {"euclidean": EUCLIDEAN, "cosine": COSINE, "inner_product": INVERTED}
_PARAMETERS = ("dim", "metric", "M", "ef_construction", "random_state", "n_jobs")


class HNSWIndex(Storable):
    """An index of vectors that finds nearly all of a query's nearest neighbours, quickly.

    Many threads can search at once. Adds and removals wait for them, and run one at a time.

    Parameters
    ----------
    dim : int
        The length of a vector.
    metric : "euclidean", "cosine" or "inner_product", default="euclidean"
        The distance is ‖q − x‖, 1 − cos(q, x), or 1 − ⟨q, x⟩.
    M : int, default=16
        How many links a new vector gets. It may come to have twice as many.
    ef_construction : int, default=200
        The number of candidates from which those links are chosen.
    random_state : int, RandomState or Generator, optional
        Decides which vectors reach the upper layers.
    n_jobs : int, optional
        The number of threads for one call. Results do not depend on it.

    Attributes
    ----------
    ef : int
        How many candidates `search` keeps unless told otherwise: 64, until `tune` or you set it.
    columns_ : list of str or None
        The column names of the first frame added. Later frames must have them, in that order.
    certificate_ : Certificate or None
        The recall that `tune` measured, until the next add or removal.

    Examples
    --------
    >>> from tightfit import HNSWIndex
    >>> index = HNSWIndex(dim=2).add([[0, 0], [3, 4], [9, 9]], ids=[10, 20, 30])
    >>> distances, ids = index.search([[3, 0]], k=2)
    >>> distances.tolist(), ids.tolist()
    ([[3.0, 4.0]], [[10, 20]])
    """

    def __init__(
        self,
        dim: int,
        metric: str = "euclidean",
        M: int = 16,
        ef_construction: int = 200,
        random_state: Any = None,
        *,
        n_jobs: int | None = None,
    ) -> None:
        # The dot product of longer codes could overflow 32 bits.
        self.dim = int(integer(at_least=1, at_most=100_000).check("dim", dim))
        self.metric = choice(*_MEASURES).check("metric", metric)
        self.M = int(integer(at_least=2, at_most=1024).check("M", M))
        self.ef_construction = int(COUNT.check("ef_construction", ef_construction))
        self.random_state = SEED.check("random_state", random_state)
        self.n_jobs, self.ef = N_JOBS.check("n_jobs", n_jobs), 64
        self.columns_: list[str] | None = None
        self.certificate_: Certificate | None = None
        nothing = np.empty((0, self.dim))
        self._store = new_store(nothing, np.zeros(self.dim), _MEASURES[self.metric], self.M, 0)
        self._lock, self._needs_repair = _ReadWriteLock(), False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments.

        Parameters
        ----------
        deep : bool, default=True
            Accepted as in scikit-learn, with no effect.
        """
        return {name: getattr(self, name) for name in _PARAMETERS}

    def __len__(self) -> int:
        return self._store.labels.size

    def __repr__(self) -> str:
        return f"<HNSWIndex of {len(self):,} vectors, dim={self.dim}, metric={self.metric!r}>"

    def add(self, X: Data, ids: Data = None) -> "HNSWIndex":
        """Add the rows of X.

        Parameters
        ----------
        ids : integers, optional
            A new id for each row. By default they count on from the largest id ever used.
        """
        names, X = frame_names(X), self._vectors(X, "X")
        _refuse_tiny(X, self.metric, "X")
        with self._writing(), self._workers(len(X)) as workers:
            labels = self._store.labels
            ids = _check_new_ids(ids, len(X), labels.ids[: labels.size], self._store.next_id)
            if not len(X):
                return self
            if not self._store.capacity:
                self._store.seed = draw_seed(self.random_state) % SEEDS
            self._store = store = with_room(self._store, X)
            self.columns_ = self.columns_ or names
            self._needs_repair, self.certificate_ = True, None
            solver.insert(store, X, ids, self.ef_construction, workers)
            self._needs_repair = False
        return self

    def remove(self, ids: Data) -> "HNSWIndex":
        """Erase vectors, and repair the graph. Later adds reuse the space.

        Parameters
        ----------
        ids : int or integers
            The ids to erase. Each must be in the index.
        """
        ids = _check_ids(ids, "ids")
        with self._writing():
            labels = self._store.labels
            known = labels.ids[: labels.size]
            leaving = np.isin(known, ids)
            _refuse_any(ids[~np.isin(ids, known[leaving])], "unknown to the index")
            if len(ids):
                self._needs_repair, self.certificate_ = True, None
                self._store.labels = _part_of(labels, ~leaving, len(labels.ids))
                self._repair(len(ids))
        return self

    def search(
        self, Q: Data, k: int, ef: int | None = None, allowed: Data = None
    ) -> tuple[Array, Array]:
        """(distances, ids) of each query's neighbours, nearest first, with exact distances.

        Parameters
        ----------
        Q : array of shape (n_queries, dim)
            The queries.
        k : int
            How many neighbours each query gets.
        ef : int, optional
            How many candidates to keep, by default `self.ef`. More miss fewer and take longer.
        allowed : integers, optional
            The only ids that may be returned. Those that the index does not hold are passed over.
        """
        Q = self._vectors(Q, "Q")
        if self.metric == "cosine":
            _refuse_tiny(Q, self.metric, "Q")
        allowed = None if allowed is None else _check_ids(allowed, "allowed", distinct=False)
        with self._reading() as store:
            labels = store.labels
            if allowed is not None:
                labels = _part_of(labels, np.isin(labels.ids[: labels.size], allowed))
            k, ef = self._check_k(k, labels), self._check_ef(ef)
            distances, entries = self._search(labels, Q, k, ef)
            return distances, labels.ids[entries]

    def certify(self, Q: Data, k: int, ef: int | None = None) -> Certificate:
        """Measure the recall of `search` against exact search.

        The certificate's `value` is the recall, and `details["interval"]` its 95% interval.

        Parameters
        ----------
        Q : array of shape (n_queries, dim)
            The queries.
        k : int
            How many neighbours each query gets.
        ef : int, optional
            How many candidates to keep, by default `self.ef`. More miss fewer and take longer.
        """
        ef = self._check_ef(ef)
        with self._reading():
            return self._recall_at(Q, k)(ef)

    def tune(self, Q: Data, k: int, recall: float = 0.99) -> int:
        """Find the smallest `ef` that reaches a recall on these queries, keep it, and return it.

        Parameters
        ----------
        Q : array of shape (n_queries, dim)
            The queries.
        k : int
            How many neighbours each query gets.
        recall : float, default=0.99
            The share of the true neighbours that must be found.
        """
        recall = check_number("recall", recall, above=0, at_most=1)
        with self._reading():
            # At twice the size of the index, every vector is measured exactly.
            measure, most = self._recall_at(Q, k), 2 * len(self)
            self.ef, self.certificate_ = smallest_ef(measure, k, most, recall)
            return self.ef

    def _ids(self) -> Array:
        """In the order in which they were added."""
        with self._reading() as store:
            return store.labels.ids[: store.labels.size].copy()

    def _recall_at(self, Q: Data, k: int) -> Callable[[int], Certificate]:
        """A function that measures the recall at a given `ef`."""
        store, labels = self._store, self._store.labels
        Q, k = self._vectors(Q, "Q"), self._check_k(k, labels)
        if not len(Q):
            raise ValueError("Q has no rows, and recall cannot be measured without queries.")
        owners, vectors = labels.owners[: labels.size], store.space.vectors
        in_order = np.array_equal(owners, np.arange(labels.size))
        rows = vectors[: labels.size] if in_order else vectors[owners]
        truth = ExactAnswers(Q, rows, k, self.metric, self.n_jobs)
        return lambda ef: recall_certificate(
            truth.recalls(self._search(labels, Q, k, ef)[1]), k, max(ef, k)
        )

    def _search(self, labels: Labels, Q: Array, k: int, ef: int) -> tuple[Array, Array]:
        with self._workers(len(Q)) as workers:
            return search(self._store, labels, Q, k, ef, workers)

    def _check_k(self, k: int, labels: Labels) -> int:
        if COUNT.check("k", k) > labels.size:
            which = "vectors" if labels is self._store.labels else "of the allowed ids"
            raise ValueError(f"k is {k}, but the index holds only {labels.size} {which}.")
        return int(k)

    def _check_ef(self, ef: int | None) -> int:
        return int(COUNT.check("ef", self.ef if ef is None else ef))

    def _vectors(self, X: Data, name: str) -> Array:
        require_columns(X, self.columns_, name)
        return _check_vectors(X, self._store.dim, name)

    def _workers(self, n_rows: int) -> Any:
        """A few rows are done before threads could start."""
        return nullcontext(Workers()) if n_rows <= 8 else thread_pool(self.n_jobs)

    def _repair(self, n_rows: int) -> None:
        with self._workers(n_rows) as workers:
            solver.repair(self._store, self.ef_construction, workers)
        self._needs_repair = False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Sole access, once the work of an interrupted call is finished."""
        with self._lock.writing():
            if self._needs_repair:
                self._repair(len(self))
            yield

    @contextmanager
    def _reading(self) -> Iterator[IndexArrays]:
        while True:
            with self._lock.reading():
                if not self._needs_repair:
                    yield self._store
                    return
            with self._writing():
                pass

    def _export_state(self) -> dict[str, Any]:
        with self._reading() as store:
            kept = {name: getattr(self, name) for name in ("ef", "columns_", "certificate_")}
            return {**kept, "graph": export(store)}

    def _check_state(self) -> None:
        """Also turns the arrays that a file or a pickle left in `graph` into a working store."""
        self._check_ef(None)
        for name, kind in (("certificate_", Certificate), ("columns_", list)):
            if not isinstance(getattr(self, name), kind | None):
                raise ValueError(f"{name} has the wrong type")
        measure = HNSWIndex(**self.get_params())._store.space.measure
        if "graph" in vars(self):
            self._store = restore(self.__dict__.pop("graph"), self.dim, measure, self.M)
        with self._reading() as store:
            if not isinstance(store, IndexArrays):
                raise ValueError("the graph is missing")
            if (store.dim, store.space.measure, store.degree) != (self.dim, measure, self.M):
                raise ValueError("dim, metric and M cannot be changed")

    def __getstate__(self) -> dict[str, Any]:
        return {"parameters": self.get_params(), "state": self._export_state()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        HNSWIndex.__init__(self, **pickled["parameters"])
        vars(self).update(pickled["state"])
        self._check_state()


def _part_of(labels: Labels, wanted: Array, room: int = 0) -> Labels:
    ids, owners = labels.ids[: labels.size][wanted], labels.owners[: labels.size][wanted]
    return labels_of(ids, owners, max(room, len(ids)), len(labels.lasts))


class _ReadWriteLock:
    """Many readers or one writer. A waiting writer keeps new readers out. Not re-entrant."""

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._readers: set[object] = set()
        self._reader_left = threading.Condition()

    @contextmanager
    def reading(self) -> Iterator[None]:
        reader = object()
        try:
            with self._gate, self._reader_left:
                self._readers.add(reader)
            yield
        finally:
            with self._reader_left:
                self._readers.discard(reader)
                self._reader_left.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._gate:
            with self._reader_left:
                self._reader_left.wait_for(lambda: not self._readers)
            yield


def _check_vectors(X: Data, dim: int, name: str) -> Array:
    """Finite rows of `dim` numbers, copied only if they are no array. One vector is one row."""
    if not (type(X) is np.ndarray and X.dtype.kind in "fiub" and X.dtype.itemsize <= 8):
        lenient = {"ensure_2d": False, "ensure_all_finite": False, "ensure_min_samples": 0}
        X = check_matrix(X, name, accept_sparse=False, **lenient)
    rows: Array = X[None] if X.shape == (dim,) else X
    if rows.ndim != 2 or rows.shape[1] != dim:
        raise ValueError(
            f"{name} has shape {X.shape}, but the index holds rows of dimension {dim}."
        )
    if not within_range(rows):
        row = next(i for i in range(len(rows)) if not within_range(rows[i]))
        what = "NaN" if np.isnan(rows[row]).any() else f"infinity or a value over {LARGEST_VALUE:g}"
        raise ValueError(f"{name} contains {what}, in row {row}.")
    return rows


def _refuse_tiny(rows: Array, metric: str, name: str) -> None:
    """Squares of such values vanish. A cosine needs each row's length; a distance, some scale."""
    if rows.dtype != np.float64 or metric == "inner_product":
        return
    axis = 1 if metric == "cosine" else None
    sizes = np.maximum(rows.max(axis, initial=0), -rows.min(axis, initial=0))
    if ((sizes > 0) & (sizes < 1 / LARGEST_VALUE)).any():
        raise ValueError(f"{name} has rows with no value above {1 / LARGEST_VALUE:g}. Rescale it.")


def _check_ids(ids: Data, name: str, *, distinct: bool = True) -> Array:
    """A fresh int64 array from one integer or any collection of them."""
    if isinstance(ids, Iterable) and not hasattr(ids, "__array__") and not isinstance(ids, str):
        ids = list(ids)
    array = np.atleast_1d(ids)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat list of ids; got shape {array.shape}.")
    if array.dtype.kind == "b" and len(array):
        raise ValueError(f"{name} must list ids, not booleans. For a mask, use np.flatnonzero.")
    whole = array.dtype.kind in "iu" or all(isinstance(one, Integral) for one in array)
    if len(array) and not (whole and -LARGEST_ID <= array.min() <= array.max() <= LARGEST_ID):
        raise ValueError(f"{name} must be integers that fit in int64; got {array.dtype} values.")
    if distinct:
        ordered = np.sort(array)
        _refuse_any(ordered[1:][ordered[1:] == ordered[:-1]], "repeated")
    return array.astype(np.int64)


def _refuse_any(ids: Array, fault: str) -> None:
    """Raise, naming the first few, if there are any."""
    if len(ids):
        ids = np.unique(ids)
        more = f" and {len(ids) - 5:,} more" if len(ids) > 5 else ""
        raise ValueError(f"These ids are {fault}: {', '.join(map(str, ids[:5]))}{more}.")


def _check_new_ids(ids: Data, n_rows: int, known: Array, next_id: int) -> Array | range:
    """The ids for rows that are about to be added. All `known` ones are below `next_id`."""
    if ids is None:
        if next_id + n_rows > LARGEST_ID + 1:
            raise ValueError("The running count of ids would pass the range of int64; pass ids.")
        return range(next_id, next_id + n_rows)
    new = _check_ids(ids, "ids")
    if len(new) != n_rows:
        raise ValueError(f"There are {len(new)} ids for {n_rows} rows.")
    if len(new) and int(new.min()) < next_id:
        _refuse_any(known[np.isin(known, new)], "already in the index")
    return new
