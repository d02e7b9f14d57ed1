"""Exact nearest rows. Results are sorted, and of two rows equally far the lower index is first."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.memory import require_memory
from tightfit.core.threads import spans, thread_pool
from tightfit.core.types import Array, Matrix
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.search.heaps import NO_ROW, Heaps, empty_heaps, sort_heaps
from tightfit.numerics.search.keys import (
    ARC,
    Points,
    as_points,
    key_above,
    pair_keys,
    to_distances,
)
from tightfit.numerics.search.sparse import SparseSearch, sparse_points
from tightfit.numerics.search.tiles import TileSearch
from tightfit.numerics.search.tree import TreeSearch

# The queries, the rows and the distances of some pairs.
Pairs = tuple[Array, Array, Array]
_FIRST_ROOM, _PAIRS_AT_ONCE = 128, 2**20


class ExactSearch:
    """Rows prepared for many searches. Queries of None, the rows themselves, take half the work."""

    def __init__(self, rows: Matrix, metric: float) -> None:
        """Rows and queries must be finite. Sparse ones are CSR, sorted and without repeats."""
        self._given = rows = _floats(rows)
        self._sparse = sparse.issparse(rows)
        self._metric, self._unit = metric, _safe_unit(rows) if metric == 2 else 1.0
        self._power = power = 2.0 if metric == ARC else metric
        self._rows = self._prepared(rows)
        n_rows, width = rows.shape
        # A tree has to open about 2^width leaves, so it needs many more rows than that.
        narrow = power in (1, 2, math.inf) and width <= max(3, min(12, math.log2(n_rows + 1) - 7))
        engine = SparseSearch if self._sparse else TreeSearch if narrow else TileSearch
        self._engine: Any = engine(self._rows, power)

    def nearest(self, queries: Matrix | None, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        """Distances and indices, each of shape (queries, k).

        The order is that of the keys, which may differ where two distances round to one number.
        """
        points = self._points(queries)
        n_queries, n_rows = len(points.factors), self._given.shape[0]
        if not 1 <= k <= n_rows:
            raise ValueError(f"k must be between 1 and the {n_rows} rows; got {k}.")
        if n_queries * k > 2**24:
            what = f"Finding {k:,} neighbours for each of {n_queries:,} rows"
            require_memory(32 * n_queries * k, what, "Ask for fewer, or in batches.")
        keys, indices = self._search(empty_heaps(n_queries, k), points, n_jobs)
        if not np.isfinite(keys).all():
            raise ValueError("Some distances are too large for float64. Rescale the data.")
        return to_distances(keys, self._metric) / self._unit, indices

    def within(self, queries: Matrix | None, radii: Array, n_jobs: int | None) -> Iterator[Pairs]:
        """Batches of the pairs that are within their query's radius, by query, distance and row.

        A query whose heap fills up is searched again, with more room.
        """
        queries, n_rows = self._given if queries is None else queries, self._given.shape[0]
        with np.errstate(over="ignore"):
            limits = key_above(radii * self._unit, self._metric)[:, None]
        crowded, room = np.ones(len(radii), bool), _FIRST_ROOM
        while len(waiting := np.flatnonzero(crowded)):
            for part in spans(len(waiting), _PAIRS_AT_ONCE // room):
                asking = waiting[part]
                heaps = empty_heaps(len(asking), min(room, n_rows + 1), limits[asking])
                keys, rows = self._search(heaps, self._points(queries[asking]), n_jobs)
                crowded[asking] = full = rows[:, -1] != NO_ROW
                found = (rows != NO_ROW) & ~full[:, None]
                asking = asking.repeat(found.sum(axis=1))
                distances = to_distances(keys[found], self._metric) / self._unit
                near = distances <= radii[asking]
                asking, distances = asking[near], distances[near]
                # Keys that differ can round to one distance, whose rows must then be sorted.
                runs = np.zeros(len(asking), np.int64)
                runs[1:] = (asking[1:] != asking[:-1]) | (distances[1:] != distances[:-1])
                places = np.sort(runs.cumsum() * n_rows + rows[found][near], kind="stable")
                yield asking, places % n_rows, distances
            room *= 16

    def keys_to(self, queries: Array, indices: Array) -> Array:
        """The key of each dense query with each of the rows that `indices` lists for it."""
        asking = np.arange(len(queries)).repeat(indices.shape[1])
        keys = pair_keys(self._points(queries), asking, self._rows, indices.ravel(), self._power)
        return keys.reshape(indices.shape)

    def keys_among(self, indices: Array) -> Array:
        """For each list of dense rows in `indices`, the matrix of their keys with each other."""
        (n, k), (a, b) = indices.shape, np.triu_indices(indices.shape[1], 1)
        keys = np.zeros((n, k, k))
        ends = indices[:, a].ravel(), self._rows, indices[:, b].ravel()
        keys[:, a, b] = keys[:, b, a] = pair_keys(self._rows, *ends, self._power).reshape(n, len(a))
        return keys

    @cached_property
    def without_copies(self) -> tuple["ExactSearch", Array]:
        """A search of the distinct rows, and each row's index in it."""
        # A few rows, or a few copies of each, cost less than a second search.
        if (n_rows := self._given.shape[0]) > 1024:
            first, group = distinct_rows(self._given)
            if np.bincount(group).max() > 32:
                return ExactSearch(self._given[first], self._metric), group
        return copy.copy(self), np.arange(n_rows)

    def _search(self, heaps: Heaps, queries: Points, n_jobs: int | None) -> Heaps:
        # A pair costs some multiply-adds beside those of its columns.
        work = len(queries.factors) * float(self._given.size / 4 + 8 * self._given.shape[0])
        with thread_pool(n_jobs, work) as workers:
            self._engine.fill(heaps, queries, workers)
        sort_heaps(*heaps)
        return heaps

    def _points(self, queries: Matrix | None) -> Points:
        if queries is None:
            return self._rows
        queries, rows = _floats(queries), self._rows.values
        if queries.shape[1:] != rows.shape[1:]:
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
    values = (rows.data if sparse.issparse(rows) else rows).ravel(order="K")
    # One quick pass settles it for all but extreme rows.
    with np.errstate(all="ignore"):
        if 1e-200 < values @ values < 1e200:
            return 1.0
    exponent = math.frexp(np.abs(values).max(initial=0.0))[1]
    return 1.0 if abs(exponent) < 400 else 2.0 ** min(400 - exponent, 1000)
