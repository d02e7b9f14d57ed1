"""`HNSWIndex`: approximate nearest neighbours in a layered graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from tightfit.core.parameters import check_choice, check_integer, check_number, refuse
from tightfit.core.state import Storable
from tightfit.core.threads import thread_count
from tightfit.core.types import Array, Data
from tightfit.neighbors.hnsw import solver, state
from tightfit.neighbors.hnsw.ids import Roll, roll_of
from tightfit.neighbors.hnsw.inputs import (
    check_ids,
    check_new_ids,
    check_vectors,
    refuse_any,
    refuse_repeats,
    refuse_tiny,
)
from tightfit.neighbors.hnsw.lock import SharedLock
from tightfit.neighbors.hnsw.problem import ExactAnswers, recall_certificate, smallest_ef
from tightfit.neighbors.hnsw.queries import search
from tightfit.neighbors.hnsw.space import COSINE, EUCLIDEAN, INVERTED
from tightfit.neighbors.hnsw.store import Store, new_store, with_room
from tightfit.proof.certificate import Certificate

_MEASURES = {"euclidean": EUCLIDEAN, "cosine": COSINE, "inner_product": INVERTED}
_PARAMETERS = ("dim", "metric", "M", "ef_construction", "random_state", "n_jobs")
# The dot product of longer codes could overflow 32 bits.
_MAX_DIM = 100_000
_MAX_M = 1024


class HNSWIndex(Storable):
    """An index of vectors that finds nearly all of a query's nearest neighbours, quickly.

    Many threads can search at once. Adds and removals wait for them, and run one at a time.

    Parameters
    ----------
    dim : int
        The length of a vector.
    metric : "euclidean", "cosine" or "inner_product"
        The distance is ‖q − x‖, 1 − cos(q, x), or 1 − ⟨q, x⟩.
    M : int
        Links that a new vector gets. It may come to have 2M.
    ef_construction : int
        Candidates from which those links are chosen.
    random_state : int, RandomState, Generator or None
        Decides which vectors reach the upper layers.
    n_jobs : int or None
        Threads for one call. Results do not depend on it.

    Attributes
    ----------
    ef : int
        Candidates that `search` keeps unless told otherwise: 64, until `tune` or you set it.
    certificate_ : Certificate or None
        The recall that `tune` measured, until the next add or removal.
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
        self.dim = check_integer("dim", dim, at_least=1)
        self.metric = check_choice("metric", metric, _MEASURES)
        self.M = check_integer("M", M, at_least=2)
        for name, value, most in (("dim", self.dim, _MAX_DIM), ("M", self.M, _MAX_M)):
            if value > most:
                refuse(name, f"at most {most:,}", value)
        self.ef_construction = check_integer("ef_construction", ef_construction, at_least=1)
        thread_count(n_jobs)
        self.random_state, self.n_jobs = random_state, n_jobs
        self.ef = 64
        self.certificate_: Certificate | None = None
        nothing = np.empty((0, self.dim))
        self._store = new_store(nothing, np.zeros(self.dim), _MEASURES[self.metric], self.M, 0)
        self._lock, self._unsettled = SharedLock(), False
        if not isinstance(random_state, np.random.Generator):
            check_random_state(random_state)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in _PARAMETERS}

    def __len__(self) -> int:
        return self._store.roll.size

    def __repr__(self) -> str:
        return f"<HNSWIndex of {len(self):,} vectors, dim={self.dim}, metric={self.metric!r}>"

    def add(self, X: Data, ids: Data = None) -> "HNSWIndex":
        """Add the rows of X. Without `ids`, they count on from the largest id ever used."""
        X = check_vectors(X, self._store.dim, "X")
        refuse_tiny(X, self.metric, "X")
        with self._writing(), solver.workers_for(len(X), self.n_jobs) as workers:
            roll = self._store.roll
            ids = check_new_ids(ids, len(X), roll.ids[: roll.size], self._store.next_id)
            if not len(X):
                return self
            if not self._store.capacity:
                self._store.seed = self._draw_seed()
            self._store = store = with_room(self._store, X)
            self._unsettled, self.certificate_ = True, None
            solver.insert(store, X, ids, self.ef_construction, workers)
            self._unsettled = False
        return self

    def remove(self, ids: Data) -> "HNSWIndex":
        """Erase these ids and their vectors, and repair the graph. Later adds reuse the space."""
        ids = check_ids(ids, "ids")
        refuse_repeats(ids)
        with self._writing():
            roll = self._store.roll
            known = roll.ids[: roll.size]
            leaving = np.isin(known, ids)
            refuse_any(ids[~np.isin(ids, known[leaving])], "unknown to the index")
            if len(ids):
                self._unsettled, self.certificate_ = True, None
                self._store.roll = _part_of(roll, ~leaving, len(roll.ids))
                self._settle(len(ids))
        return self

    def search(
        self, Q: Data, k: int, ef: int | None = None, allowed: Data = None
    ) -> tuple[Array, Array]:
        """(distances, ids) of each query's `k` neighbours, nearest first, with exact distances.

        A larger `ef` misses fewer and takes longer. `allowed` lists the only ids that may be
        returned; those that the index does not hold are passed over.
        """
        Q = check_vectors(Q, self._store.dim, "Q")
        if self.metric == "cosine":
            refuse_tiny(Q, self.metric, "Q")
        allowed = None if allowed is None else check_ids(allowed, "allowed")
        with self._reading() as store:
            roll = store.roll
            if allowed is not None:
                roll = _part_of(roll, np.isin(roll.ids[: roll.size], allowed))
            distances, entries = self._search(roll, Q, self._check_k(k, roll), self._check_ef(ef))
            return distances, roll.ids[entries]

    def certify(self, Q: Data, k: int, ef: int | None = None) -> Certificate:
        """Measure the recall of `search` on the queries Q against exact search.

        `value` is the recall and `details["interval"]` its 95% interval.
        """
        ef = self._check_ef(ef)
        with self._reading():
            return self._examiner(Q, k)(ef)

    def tune(self, Q: Data, k: int, recall: float = 0.99) -> int:
        """Find the smallest `ef` that reaches `recall` on the queries Q, keep it, and return it."""
        recall = check_number("recall", recall, above=0, at_most=1)
        with self._reading():
            # At twice the size of the index, every vector is measured exactly.
            measure, most = self._examiner(Q, k), 2 * len(self)
            self.ef, self.certificate_ = smallest_ef(measure, k, most, recall)
            return self.ef

    def _ids(self) -> Array:
        """In the order in which they were added."""
        with self._reading() as store:
            return store.roll.ids[: store.roll.size].copy()

    def _examiner(self, Q: Data, k: int) -> Callable[[int], Certificate]:
        """A function that measures the recall at a given `ef`."""
        store, roll = self._store, self._store.roll
        Q, k = check_vectors(Q, store.dim, "Q"), self._check_k(k, roll)
        if not len(Q):
            raise ValueError("Q has no rows, and recall cannot be measured without queries.")
        owners, vectors = roll.owners[: roll.size], store.space.vectors
        in_order = np.array_equal(owners, np.arange(roll.size))
        rows = vectors[: roll.size] if in_order else vectors[owners]
        truth = ExactAnswers(Q, rows, k, self.metric, self.n_jobs)
        return lambda ef: recall_certificate(
            truth.recalls(self._search(roll, Q, k, ef)[1]), k, max(ef, k)
        )

    def _search(self, roll: Roll, Q: Array, k: int, ef: int) -> tuple[Array, Array]:
        with solver.workers_for(len(Q), self.n_jobs) as workers:
            return search(self._store, roll, Q, k, ef, workers)

    def _check_k(self, k: int, roll: Roll) -> int:
        if check_integer("k", k, at_least=1) > roll.size:
            which = "vectors" if roll is self._store.roll else "of the allowed ids"
            raise ValueError(f"k is {k}, but the index holds only {roll.size} {which}.")
        return int(k)

    def _check_ef(self, ef: int | None) -> int:
        return check_integer("ef", self.ef if ef is None else ef, at_least=1)

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(state.SEEDS))
        return int(check_random_state(self.random_state).randint(state.SEEDS))

    def _settle(self, n_rows: int) -> None:
        with solver.workers_for(n_rows, self.n_jobs) as workers:
            solver.settle(self._store, self.ef_construction, workers)
        self._unsettled = False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Sole access, once the work of an interrupted call is finished."""
        with self._lock.writing():
            if self._unsettled:
                self._settle(len(self))
            yield

    @contextmanager
    def _reading(self) -> Iterator[Store]:
        while True:
            with self._lock.reading():
                if not self._unsettled:
                    yield self._store
                    return
            with self._writing():
                pass

    def _export_state(self) -> dict[str, Any]:
        with self._reading() as store:
            return {"ef": self.ef, "certificate_": self.certificate_, "graph": state.export(store)}

    def _check_state(self) -> None:
        """Also turns the arrays that a file or a pickle left in `graph` into a working store."""
        self._check_ef(None)
        if not isinstance(self.certificate_, Certificate | None):
            raise ValueError("certificate_ is not a certificate")
        measure = HNSWIndex(**self.get_params())._store.space.measure
        if "graph" in vars(self):
            self._store = state.restore(vars(self).pop("graph"), self.dim, measure, self.M)
            self._lock, self._unsettled = SharedLock(), False
        with self._reading() as store:
            if not isinstance(store, Store):
                raise ValueError("the graph is missing")
            if (store.dim, store.space.measure, store.degree) != (self.dim, measure, self.M):
                raise ValueError("dim, metric and M cannot be changed")

    def __getstate__(self) -> dict[str, Any]:
        return {"parameters": self.get_params(), "state": self._export_state()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        HNSWIndex.__init__(self, **pickled["parameters"])
        vars(self).update(pickled["state"])
        self._check_state()


def _part_of(roll: Roll, wanted: Array, room: int = 0) -> Roll:
    ids, owners = roll.ids[: roll.size][wanted], roll.owners[: roll.size][wanted]
    return roll_of(ids, owners, max(room, len(ids)), len(roll.lasts))
