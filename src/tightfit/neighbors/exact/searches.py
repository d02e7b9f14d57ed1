"""The searches that stand in for `ExactSearch`: in a graph, or of all pairs."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.blas import blas_threads
from tightfit.core.parameters import COUNT
from tightfit.core.threads import spans, thread_count
from tightfit.core.types import Array, Matrix
from tightfit.neighbors.exact.problem import sampled_queries
from tightfit.neighbors.hnsw.index import HNSWIndex
from tightfit.neighbors.hnsw.problem import ExactAnswers, recall_certificate
from tightfit.numerics.search.exact import ExactSearch, Pairs
from tightfit.numerics.search.keys import COSINE
from tightfit.proof.certificate import Certificate

_RECALL_QUERIES = 200


def without_self(distances: Array, indices: Array, own: Array) -> tuple[Array, Array]:
    """Drop each query's own row or, where copies of it crowded that out, its last neighbour."""
    dropped = indices == own[:, None]
    dropped[~dropped.any(axis=1), -1] = True
    shape = len(indices), indices.shape[1] - 1
    return distances[~dropped].reshape(shape), indices[~dropped].reshape(shape)


def sorted_pairs(search: Any, queries: Matrix | None, radii: Array, n_jobs: int | None) -> Pairs:
    """(query, row, distance) of the pairs within the radii, by query, distance and row."""
    batches = search.within(queries, radii, n_jobs)
    asking, rows, distances = (np.concatenate(column) for column in zip(*batches, strict=True))
    order = np.argsort(asking, kind="stable")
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
    def exact(self) -> ExactSearch:
        return ExactSearch(self._rows, self._power)

    def _ef(self, k: int) -> int:
        """Recall falls as k comes close to the number of candidates, so there are at least 2k."""
        return max(self._index.ef, 2 * k)

    def nearest(self, queries: Array | None, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        self._index.n_jobs = n_jobs
        return self._index.search(self._rows if queries is None else queries, k, self._ef(k))

    def within(self, queries: Array | None, radii: Array, n_jobs: int | None) -> Iterator[Pairs]:
        return self.exact.within(queries, radii, n_jobs)

    def certify(self, k: int, n_jobs: int | None) -> Certificate:
        """Recall on sampled rows. A row finds itself too easily, so that find is left out."""
        picks = sampled_queries(self._rows, _RECALL_QUERIES)
        distances, found = self.nearest(self._rows[picks], k, n_jobs)
        if k > 1:
            found = without_self(distances, found, picks)[1]
        truth = ExactAnswers(self._rows[picks], self._rows, k, self._index.metric, n_jobs)
        recall = recall_certificate(truth.recalls(found), found.shape[1], self._ef(k))
        return recall._with(note="The queries are fitted rows.")


class ScanSearch:
    """Looks at every distance, which `measure` gives for some queries and all the rows.

    Without it, a query is its distances. Those that a sparse one lacks are infinite.
    """

    def __init__(self, rows: Matrix, measure: Callable[..., Array] | None = None) -> None:
        self._rows, self._measure = rows, measure

    @property
    def without_copies(self) -> tuple["ScanSearch", Array]:
        return self, np.arange(self._rows.shape[0])

    def nearest(self, queries: Matrix | None, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        queries = self._rows if queries is None else queries
        if self._measure is None and (fewest := stored_counts(queries).min()) < k:
            raise ValueError(
                f"{k} neighbours of each row are needed, but the graph holds only "
                f"{fewest} for some. Build it with more."
            )
        distances, indices = (np.empty((queries.shape[0], k), kind) for kind in (float, np.int64))
        for part, block in self._blocks(queries, n_jobs):
            radii = np.full(block.shape[0], np.inf)
            radii = radii if sparse.issparse(block) else np.partition(block, k - 1)[:, k - 1]
            asking, rows, lengths = _pairs_within(block, radii)
            starts = np.searchsorted(asking, np.arange(len(radii)))
            picks = starts[:, None] + np.arange(k)
            distances[part], indices[part] = lengths[picks], rows[picks]
        return distances, indices

    def within(self, queries: Matrix | None, radii: Array, n_jobs: int | None) -> Iterator[Pairs]:
        for part, block in self._blocks(self._rows if queries is None else queries, n_jobs):
            asking, rows, distances = _pairs_within(block, radii[part])
            yield part.start + asking, rows, distances

    def _blocks(self, queries: Matrix, n_jobs: int | None) -> Iterator[tuple[slice, Matrix]]:
        n, measure = queries.shape[0], self._measure
        pairs = queries.size if measure is None else n * self._rows.shape[0]
        for part in spans(n, 2**20 * n // max(pairs, 1)):
            with blas_threads(thread_count(n_jobs)):
                block = queries[part] if measure is None else measure(queries[part], self._rows)
            yield part, block


def _pairs_within(distances: Matrix, radii: Array) -> Pairs:
    """By query, distance and row."""
    if sparse.issparse(distances):
        entries = distances.tocoo()
        near = entries.data <= radii[entries.row]
        asking, rows, lengths = entries.row[near], entries.col[near], entries.data[near]
    else:
        asking, rows = np.nonzero(distances <= radii[:, None])
        lengths = distances[asking, rows]
    order = np.lexsort((rows, lengths, asking))
    return asking[order].astype(int), rows[order].astype(int), lengths[order].astype(float)


def stored_counts(distances: Matrix) -> Array:
    """How many neighbours each row of a precomputed matrix can be asked for."""
    if sparse.issparse(distances):
        return np.asarray(np.diff(distances.indptr))
    return np.full(len(distances), distances.shape[1])
