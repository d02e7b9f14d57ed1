"""Exact nearest rows. Results are sorted, and of two rows equally far the lower index is first."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_choice
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Matrix
from tightfit.numerics.search.heaps import sort_heaps
from tightfit.numerics.search.keys import POWERS, Points, as_points, key_above, to_distances
from tightfit.numerics.search.sparse import SparseSearch, sparse_points
from tightfit.numerics.search.tiles import TileSearch
from tightfit.numerics.search.tree import TreeSearch


def nearest_rows(
    queries: Array, rows: Array, k: int, *, metric: str = "euclidean", n_jobs: int | None = None
) -> tuple[Array, Array]:
    """Float64 distances and int64 indices of each query's k nearest rows.

    Both arrays must be finite. Passing one array as both halves the work. The distance of
    "inner_product" is 1 − ⟨q, x⟩.
    """
    search = ExactSearch(rows, POWERS[check_choice("metric", metric, POWERS)])
    return search.nearest(None if queries is rows else queries, k, n_jobs)


class ExactSearch:
    """Rows prepared for many searches. Queries of None are the rows themselves."""

    def __init__(self, rows: Matrix, power: float) -> None:
        """Sparse rows and their queries must be CSR, with sorted indices and no repeats."""
        self._shape, self._sparse = rows.shape, sparse.issparse(rows)
        rows = _floats(rows)
        self._power, self._unit = power, _safe_unit(rows) if power == 2 else 1.0
        self._rows = self._prepared(rows)
        n_rows, width = rows.shape
        # A tree has to open about 2^width leaves, so it needs many more rows than that.
        narrow = power in (1, 2, math.inf) and width <= max(3, min(12, math.log2(n_rows + 1) - 7))
        engine = SparseSearch if self._sparse else TreeSearch if narrow else TileSearch
        self._engine: Any = engine(self._rows, power)

    def nearest(self, queries: Matrix | None, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        """Distances and indices, each of shape (queries, k)."""
        points = self._points(queries)
        n_queries, n_rows = len(points.factors), self._shape[0]
        if not 1 <= k <= n_rows:
            raise ValueError(f"k must be between 1 and the {n_rows} rows; got {k}.")
        if n_queries == 0:
            return np.empty((0, k)), np.empty((0, k), np.int64)
        if n_queries * k > 2**24:
            what = f"Finding {k:,} neighbours for each of {n_queries:,} rows"
            require_memory(32 * n_queries * k, what, "Ask for fewer, or in batches.")
        with thread_pool(n_jobs) as workers:
            keys, indices = self._engine.nearest(points, k, workers)
        sort_heaps(keys, indices)
        if not np.isfinite(keys).all():
            raise ValueError("Some distances are too large for float64. Rescale the data.")
        return to_distances(keys, self._power) / self._unit, indices

    def within(
        self, queries: Matrix | None, radius: float, n_jobs: int | None
    ) -> tuple[Array, Array, Array]:
        """(query, distance, index) of each pair at most `radius` apart, sorted in that order."""
        limit = key_above(radius * self._unit, self._power)
        with thread_pool(n_jobs) as workers:
            batches = self._engine.within(self._points(queries), limit, workers)
        asking, indices, keys = (np.concatenate(column) for column in zip(*batches, strict=True))
        distances = to_distances(keys, self._power) / self._unit
        order = np.lexsort((indices, keys, asking))
        order = order[distances[order] <= radius]
        return asking[order], distances[order], indices[order]

    def _points(self, queries: Matrix | None) -> Points:
        if queries is None:
            return self._rows
        queries, rows = _floats(queries), self._rows.values
        if queries.shape[1:] != self._shape[1:]:
            raise ValueError(f"Queries of shape {queries.shape} do not fit rows of {rows.shape}.")
        queries = queries.astype(np.result_type(queries.dtype, rows.dtype), copy=False)
        return self._prepared(queries)

    def _prepared(self, values: Matrix) -> Points:
        values = values if self._unit == 1 else values * self._unit
        return (sparse_points if self._sparse else as_points)(values, self._power)


def _floats(values: Matrix) -> Matrix:
    return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


def _safe_unit(rows: Matrix) -> float:
    """A power of two that keeps squared differences within float64's range."""
    if rows.dtype == np.float32:
        return 1.0
    exponent = math.frexp(max(rows.max(), -rows.min()))[1]
    return 1.0 if abs(exponent) < 400 else 2.0 ** min(400 - exponent, 1000)
