"""Neighbours from given distances: a dense matrix, or a sparse graph whose gaps are far away."""

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix


class PrecomputedSearch:
    """Answers as `ExactSearch` does. A query is its distances to the fitted rows."""

    def __init__(self, distances: Matrix) -> None:
        self._distances = distances

    def nearest(self, queries: Matrix | None, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        """Distances and indices, each of shape (queries, k)."""
        queries = self._distances if queries is None else queries
        if (fewest := stored_counts(queries).min()) < k:
            raise ValueError(
                f"{k} neighbours of each row are needed, but the graph holds only "
                f"{fewest} for some. Build it with more."
            )
        found = []
        for part in spans(queries.shape[0], 2**20 * queries.shape[0] // max(queries.size, 1)):
            asking, distances, indices = _sorted_pairs(queries[part], np.inf)
            starts = np.searchsorted(asking, np.arange(part.stop - part.start))
            picks = starts[:, None] + np.arange(k)
            found.append((distances[picks], indices[picks]))
        distances, indices = (np.concatenate(column) for column in zip(*found, strict=True))
        return distances, indices

    def within(
        self, queries: Matrix | None, radius: float, n_jobs: int | None
    ) -> tuple[Array, Array, Array]:
        """(query, distance, index) of each pair at most `radius` apart, sorted in that order."""
        return _sorted_pairs(self._distances if queries is None else queries, radius)


def stored_counts(distances: Matrix) -> Array:
    """How many neighbours each row can be asked for."""
    if sparse.issparse(distances):
        return np.asarray(np.diff(distances.indptr))
    return np.full(len(distances), distances.shape[1])


def _sorted_pairs(matrix: Matrix, radius: float) -> tuple[Array, Array, Array]:
    if sparse.issparse(matrix):
        entries = matrix.tocoo()
        near = entries.data <= radius
        asking, indices, distances = entries.row[near], entries.col[near], entries.data[near]
    else:
        asking, indices = np.nonzero(matrix <= radius)
        distances = matrix[asking, indices]
    order = np.lexsort((indices, distances, asking))
    return asking[order], distances[order].astype(np.float64), indices[order].astype(np.int64)
