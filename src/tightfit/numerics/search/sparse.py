"""Exact search among sparse rows.

A query's products with all rows come from its columns' lists. They rule rows out, and the rest are
measured on the columns where either row has a value.
"""

import math

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.search.heaps import Heaps, precedes, replace_worst
from tightfit.numerics.search.keys import COSINE, Points, ordered_key
from tightfit.numerics.sparse_columns import used_columns
from tightfit.proof.rounding import EPS

_Lists = tuple[Array, Array, Array]
# Rows are ruled out this many at a time.
_RUN = 64


def sparse_points(values: Matrix, power: float) -> Points:
    """A float64 copy. For the cosine its rows have length 1, and a row of zeros has factor 0."""
    lists = values.data.astype(np.float64), values.indices.copy(), values.indptr.copy()
    values, factors = sparse.csr_array(lists, values.shape), np.ones(values.shape[0])
    values.eliminate_zeros()
    if power == COSINE:
        counts = np.diff(values.indptr)
        values.data /= np.repeat(abs(values).max(axis=1).toarray().ravel(), counts)
        values.data /= np.repeat(np.sqrt(_squared_lengths(values)), counts)
        factors[counts == 0] = 0
    return Points(values, factors)


class SparseSearch:
    """For Minkowski's powers and the cosine."""

    def __init__(self, rows: Points, power: float) -> None:
        matrix: Matrix = rows.values
        self._used, narrow = used_columns(matrix)
        self._rows, self._columns, self._power = _lists(matrix), _lists(narrow.tocsc()), power
        self._lengths = _squared_lengths(matrix)
        self._longest = int(np.diff(matrix.indptr).max())
        self._piece = min(256, max(1, 2**25 // (matrix.nnz + matrix.shape[0])))

    def fill(self, heaps: Heaps, queries: Points, workers: Workers) -> None:
        """Offer each query's heap every row that may enter it."""
        matrix: Matrix = queries.values
        lists, room = _lists(matrix), self._longest + int(np.diff(matrix.indptr).max())
        # Where each entry's column is among those that the rows use, or −1.
        places = np.searchsorted(self._used, matrix.indices)
        places[np.append(self._used, -1)[places] != matrix.indices] = -1
        data = lists, places, self._rows, self._columns, self._lengths, self._power, heaps

        def search(part: slice) -> None:
            _scan(*data, part.start, part.stop, np.zeros(len(self._lengths)), np.empty((2, room)))

        workers.map(search, spans(len(queries.factors), self._piece))


def _lists(matrix: Matrix) -> _Lists:
    """Unsigned indices spare compiled code the test for negative ones."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint64), matrix.data


def _squared_lengths(matrix: Matrix) -> Array:
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    with np.errstate(over="ignore"):
        return np.bincount(rows, matrix.data**2, matrix.shape[0]).astype(np.float64)


@jit(allocates=False)
def _scan(  # noqa: C901
    queries: _Lists,
    places: Array,
    rows: _Lists,
    columns: _Lists,
    lengths: Array,
    power: float,
    heaps: Heaps,
    first: int,
    last: int,
    products: Array,
    scratch: Array,
) -> None:
    (starts, _, values), (keys, indices) = queries, heaps
    column_starts, members, entries = columns
    bounded = power in (2.0, COSINE)
    # Both lengths, the product and the key are sums of at most as many terms as `scratch` has
    # columns, and neither twice the product nor half the key exceeds the two lengths together.
    kept = 1 - 4 * (scratch.shape[1] + 4) * EPS
    for q in range(first, last):
        length = 0.0
        for at in range(starts[q], starts[q + 1]):
            value = values[at]
            length += value * value
            if bounded and places[at] >= 0:
                for entry in range(column_starts[places[at]], column_starts[places[at] + 1]):
                    products[members[entry]] += value * entries[entry]
        for start in range(0, len(products), _RUN):
            run, own = products[start : start + _RUN], lengths[start : start + _RUN]
            limit, open_rows = keys[q, 0] if bounded else math.inf, 0
            for j in range(len(run)):
                open_rows += _may_be_within(limit, (length + own[j]) * kept, run[j])
            for j in range(len(run) if open_rows else 0):
                if not _may_be_within(limit, (length + own[j]) * kept, run[j]):
                    continue
                if bounded and run[j] == 0:
                    # At right angles, as a row of zeros is to everything.
                    key = 2.0 if power == COSINE else length + own[j]
                else:
                    key = _key(queries, q, rows, start + j, 2.0 if bounded else power, scratch)
                if precedes(key, start + j, keys[q, 0], indices[q, 0]):
                    replace_worst(keys, indices, q, keys.shape[1], key, start + j)
                    limit = keys[q, 0] if bounded else math.inf
            for j in range(len(run)):
                run[j] = 0


@jit(internal=True, allocates=False, inline=True)
def _may_be_within(limit: float, lengths: float, product: float) -> bool:
    bound = lengths - 2 * product - 1e-300
    return not ((limit < bound) & (bound < math.inf))


@jit(internal=True, allocates=False)
def _key(left: _Lists, i: int, right: _Lists, j: int, power: float, scratch: Array) -> float:
    """Lay the two rows side by side on the columns that either uses, and measure them there."""
    a, a_stop, b, b_stop, count = left[0][i], left[0][i + 1], right[0][j], right[0][j + 1], 0
    while a < a_stop or b < b_stop:
        in_a = a < a_stop and (b == b_stop or left[1][a] <= right[1][b])
        in_b = b < b_stop and (a == a_stop or right[1][b] <= left[1][a])
        scratch[0, count] = left[2][a] if in_a else 0.0
        scratch[1, count] = right[2][b] if in_b else 0.0
        a, b, count = a + np.uint64(in_a), b + np.uint64(in_b), count + 1
    pair = scratch[:, :count]
    return ordered_key(pair, 0, pair, 1, power)
