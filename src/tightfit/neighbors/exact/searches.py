"""The searches that stand in for `ExactSearch`: in an HNSW graph, and among given distances."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.parameters import COUNT
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.neighbors.exact.problem import sampled_queries
from tightfit.neighbors.hnsw.index import HNSWIndex
from tightfit.neighbors.hnsw.problem import ExactAnswers, recall_certificate
from tightfit.numerics.search.exact import ExactSearch
from tightfit.numerics.search.keys import COSINE, Visit
from tightfit.proof.certificate import Certificate

_RECALL_QUERIES = 200


def without_self(distances: Array, indices: Array, own: Array) -> tuple[Array, Array]:
    """Drop each query's own row or, where copies of it crowded that out, its last neighbour."""
    dropped = indices == own[:, None]
    dropped[~dropped.any(axis=1), -1] = True
    shape = len(indices), indices.shape[1] - 1
    return distances[~dropped].reshape(shape), indices[~dropped].reshape(shape)


def sorted_pairs(
    search: Any, queries: Matrix | None, radii: Array, n_jobs: int | None
) -> tuple[Array, Array, Array]:
    """(query, row, distance) of the pairs within the radii, by query, distance and row."""
    batches: list[tuple[Array, ...]] = []
    search.within(queries, radii, lambda *batch: batches.append(batch), n_jobs)
    asking, rows, distances = (np.concatenate(column) for column in zip(*batches, strict=True))
    order = np.lexsort((rows, distances, asking))
    return asking[order], rows[order], distances[order]


def build_index(rows: Array, power: float, options: Any, n_jobs: int | None) -> HNSWIndex:
    """An index whose ids are the rows' positions."""
    options = {"random_state": 0, **(options or {})}
    ef = options.pop("ef", None)
    index = HNSWIndex(rows.shape[1], _index_metric(power), n_jobs=n_jobs, **options)
    index.ef = index.ef if ef is None else int(COUNT.check("ef", ef))
    return index.add(rows)


def check_index(index: Any, shape: tuple[int, ...], power: float) -> None:
    """Raise ValueError unless `index` is one for rows of this shape."""
    if not (
        isinstance(index, HNSWIndex)
        and (index.dim, index.metric) == (shape[1], _index_metric(power))
        and np.array_equal(index._ids(), np.arange(shape[0]))
    ):
        raise ValueError("index_ is not an index of rows_")


def _index_metric(power: float) -> str:
    return "cosine" if power == COSINE else "euclidean"


class GraphSearch:
    """Nearest rows come from the graph. Radius queries stay exact."""

    def __init__(self, index: HNSWIndex, rows: Array, power: float) -> None:
        check_index(index, rows.shape, power)
        self._index, self._rows, self._power = index, rows, power

    @cached_property
    def _exact(self) -> ExactSearch:
        return ExactSearch(self._rows, self._power)

    def _ef(self, k: int) -> int:
        """Recall falls as k comes close to the number of candidates, so there are at least 2k."""
        return max(self._index.ef, 2 * k)

    def nearest(self, queries: Array | None, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        self._index.n_jobs = n_jobs
        return self._index.search(self._rows if queries is None else queries, k, self._ef(k))

    def within(self, queries: Array | None, radii: Array, visit: Visit, n_jobs: int | None) -> None:
        self._exact.within(queries, radii, visit, n_jobs)

    def certify(self, k: int, n_jobs: int | None) -> Certificate:
        """Recall on sampled rows. A row finds itself too easily, so that find is left out."""
        picks = sampled_queries(self._rows, _RECALL_QUERIES)
        distances, found = self.nearest(self._rows[picks], k, n_jobs)
        if k > 1:
            found = without_self(distances, found, picks)[1]
        truth = ExactAnswers(self._rows[picks], self._rows, k, self._index.metric, n_jobs)
        recall = recall_certificate(truth.recalls(found), found.shape[1], self._ef(k))
        return recall._with(note="The queries are fitted rows.")


class PrecomputedSearch:
    """A query is its distances to the fitted rows. Those that a sparse one lacks are infinite."""

    def __init__(self, distances: Matrix) -> None:
        self._distances = distances

    @property
    def without_copies(self) -> tuple["PrecomputedSearch", Array]:
        return self, np.arange(self._distances.shape[0])

    def nearest(self, queries: Matrix | None, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        queries = self._distances if queries is None else queries
        if (fewest := stored_counts(queries).min()) < k:
            raise ValueError(
                f"{k} neighbours of each row are needed, but the graph holds only "
                f"{fewest} for some. Build it with more."
            )
        distances, indices = (np.empty((queries.shape[0], k), kind) for kind in (float, np.int64))

        def keep_nearest(asking: Array, rows: Array, lengths: Array) -> None:
            own, starts = np.unique(asking, return_index=True)
            picks = np.lexsort((rows, lengths, asking))[starts[:, None] + np.arange(k)]
            distances[own], indices[own] = lengths[picks], rows[picks]

        self.within(queries, np.full(len(distances), np.inf), keep_nearest, n_jobs)
        return distances, indices

    def within(
        self, queries: Matrix | None, radii: Array, visit: Visit, n_jobs: int | None
    ) -> None:
        queries = self._distances if queries is None else queries
        for part in spans(len(radii), 2**20 * len(radii) // max(queries.size, 1)):
            if sparse.issparse(queries):
                entries = queries[part].tocoo()
                near = entries.data <= radii[part][entries.row]
                asking, rows, distances = entries.row[near], entries.col[near], entries.data[near]
            else:
                asking, rows = np.nonzero(queries[part] <= radii[part, None])
                distances = queries[part][asking, rows]
            visit(part.start + asking.astype(int), rows.astype(int), distances.astype(float))


def stored_counts(distances: Matrix) -> Array:
    """How many neighbours each row of a precomputed matrix can be asked for."""
    if sparse.issparse(distances):
        return np.asarray(np.diff(distances.indptr))
    return np.full(len(distances), distances.shape[1])
