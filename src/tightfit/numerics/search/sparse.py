"""Exact search among sparse rows.

A query's products with all rows come from its columns' lists. They rule rows out, and the rest are
measured on the columns where either row has a value.
"""

import math

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.search.heaps import empty_heaps, precedes, replace_worst
from tightfit.numerics.search.keys import COSINE, Points, Visit, ordered_key
from tightfit.proof.rounding import EPS

_Lists = tuple[Array, Array, Array]


def sparse_points(values: Matrix, power: float) -> Points:
    """A float64 copy. For the cosine its rows have length 1, and a row of zeros has factor 0."""
    values, factors = values.astype(np.float64), np.ones(values.shape[0])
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
        self._rows, self._columns, self._power = _lists(matrix), _lists(matrix.tocsc()), power
        self._lengths = _squared_lengths(matrix)
        self._longest = int(np.diff(matrix.indptr).max())
        self._piece = min(256, max(1, 2**25 // (matrix.nnz + matrix.shape[0])))

    def nearest(self, queries: Points, k: int, workers: Workers) -> tuple[Array, Array]:
        """Each query's heap of keys and indices."""
        keys, indices = empty_heaps(len(queries.factors), k)
        workers.map(
            lambda part: self._scan(queries.values[part], keys[part], indices[part], 0),
            spans(len(keys), self._piece),
        )
        return keys, indices

    def within(self, queries: Points, limits: Array, visit: Visit, workers: Workers) -> None:
        """Visit the pairs whose key is at most their query's limit."""

        def search(part: slice) -> None:
            keys, indices = empty_heaps(part.stop - part.start, 1)
            keys[:, 0] = limits[part]
            table = self._scan(queries.values[part], keys, indices, len(keys))
            asking, rows = np.nonzero(table <= keys)
            visit(asking + part.start, rows, table[asking, rows])

        workers.map(search, spans(len(limits), min(self._piece, 2**21 // len(self._lengths))))

    def _scan(self, queries: Matrix, keys: Array, indices: Array, listed: int) -> Array:
        table = np.full((listed, len(self._lengths)), np.nan)
        room = self._longest + int(np.diff(queries.indptr).max())
        scratch = np.empty(len(self._lengths)), np.empty(2 * room)
        data = self._rows, self._columns, self._lengths, self._power
        _scan(_lists(queries), *data, keys, indices, table, *scratch)
        return table


def _lists(matrix: Matrix) -> _Lists:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


def _squared_lengths(matrix: Matrix) -> Array:
    return np.asarray(matrix.power(2).sum(axis=1)).ravel()


@jit
def _scan(
    queries: _Lists,
    rows: _Lists,
    columns: _Lists,
    lengths: Array,
    power: float,
    keys: Array,
    indices: Array,
    table: Array,
    products: Array,
    scratch: Array,
) -> None:
    """Fill the heaps or, given a `table`, write there the keys that would enter them."""
    starts, places, values = queries
    column_starts, members, entries = columns
    bounded = power in (2.0, COSINE)
    # Both lengths, the product and the key are sums of at most len(scratch) / 2 terms, and neither
    # twice the product nor half the key exceeds the two lengths together.
    kept = 1 - 2 * (len(scratch) + 8) * EPS
    for q in range(len(keys)):
        for j in range(len(products)):
            products[j] = 0
        length = 0.0
        for at in range(starts[q], starts[q + 1]):
            length += values[at] * values[at]
            for entry in range(column_starts[places[at]], column_starts[places[at] + bounded]):
                products[members[entry]] += values[at] * entries[entry]
        for j in range(len(products)):
            bound = (length + lengths[j]) * kept - 2 * products[j] - 1e-300
            if bounded and keys[q, 0] < bound < math.inf:
                continue
            if power == COSINE and products[j] == 0:
                # At right angles, as a row of zeros is to everything.
                key = 2.0
            else:
                key = _key(queries, q, rows, j, 2.0 if bounded else power, scratch)
            if not precedes(key, j, keys[q, 0], indices[q, 0]):
                continue
            if len(table):
                table[q, j] = key
            else:
                replace_worst(keys, indices, q, keys.shape[1], key, j)


@jit
def _key(left: _Lists, i: int, right: _Lists, j: int, power: float, scratch: Array) -> float:
    """Lay the two rows side by side on the columns that either uses, and measure them there."""
    a, a_stop, b, b_stop, count = left[0][i], left[0][i + 1], right[0][j], right[0][j + 1], 0
    while a < a_stop or b < b_stop:
        in_a = a < a_stop and (b == b_stop or left[1][a] <= right[1][b])
        in_b = b < b_stop and (a == a_stop or right[1][b] <= left[1][a])
        scratch[2 * count] = left[2][a] if in_a else 0.0
        scratch[2 * count + 1] = right[2][b] if in_b else 0.0
        a, b, count = a + in_a, b + in_b, count + 1
    pair = scratch[: 2 * count].reshape(count, 2).T
    return ordered_key(pair, 0, pair, 1, power)
