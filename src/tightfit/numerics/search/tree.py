"""Exact search in few dimensions, by a k-d tree. Node i has the children 2i + 1 and 2i + 2."""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.search.heaps import Heaps, precedes, replace_worst
from tightfit.numerics.search.keys import Points, ordered_key

_LEAF, _PIECE = 24, 256


class _KDTree(NamedTuple):
    """Rows in tree order, and each node's span of them, its box and its lowest index."""

    values: Array
    order: Array
    starts: Array
    stops: Array
    low: Array
    high: Array
    first: Array


def k_d_tree(rows: Array) -> _KDTree:
    """Each node halves its rows along their widest column."""
    n, width = rows.shape
    nodes = 2 ** ((-(-n // _LEAF) - 1).bit_length() + 1) - 1
    starts, stops, first = np.zeros((3, nodes), np.int64)
    low, high = np.empty((2, nodes, width), rows.dtype)
    tree = _KDTree(rows.copy(), np.arange(n), starts, stops, low, high, first)
    stops[0] = n
    # The top nodes one at a time, so that Ctrl-C answers.
    node = 0
    while node < nodes:
        stop = min(nodes, node + 1 + 2**18 // int(stops[node] - starts[node]), 2 * node + 1)
        _build(tree, node, stop)
        node = stop
    return tree


class TreeSearch:
    """For Minkowski's powers 1, 2 and ∞, whose rounded keys grow with each difference."""

    def __init__(self, rows: Points, power: float) -> None:
        self._rows, self._power, self._tree = rows, power, k_d_tree(rows.values)

    def fill(self, heaps: Heaps, queries: Points, workers: Workers) -> None:
        """Offer each query's heap every row that may enter it."""
        values = read_only(np.asarray(queries.values, np.float64))
        # In tree order, one query finds the last one's rows in the cache.
        order = self._tree.order if queries is self._rows else np.arange(len(values))

        def search(part: slice) -> None:
            stack, corner = (np.empty(128, np.int64), np.empty(128)), np.empty((1, values.shape[1]))
            _walk(self._tree, values, order[part], self._power, heaps, stack, corner)

        workers.map(search, spans(len(values), _PIECE))


@jit(allocates=False)
def _build(tree: _KDTree, first_node: int, stop_node: int) -> None:
    values, order, starts, stops, low, high, first = tree
    for node in range(first_node, stop_node):
        start, stop = starts[node], stops[node]
        first[node], widest = order[start], 0
        for i in range(start, stop):
            first[node] = min(first[node], order[i])
            for c in range(values.shape[1]):
                low[node, c] = min(low[node, c], values[i, c]) if i > start else values[i, c]
                high[node, c] = max(high[node, c], values[i, c]) if i > start else values[i, c]
        for c in range(values.shape[1]):
            if high[node, c] - low[node, c] > high[node, widest] - low[node, widest]:
                widest = c
        if 2 * node + 1 < len(starts):
            middle = (start + stop) // 2
            _select(values, order, widest, start, stop - 1, middle)
            starts[2 * node + 1], stops[2 * node + 1] = start, middle
            starts[2 * node + 2], stops[2 * node + 2] = middle, stop


@jit(internal=True, allocates=False)
def _select(values: Array, order: Array, column: int, left: int, right: int, middle: int) -> None:
    """Hoare's selection by (value, index), which also sorts copies of a row into nodes by index."""
    state = 1
    while left < right:
        state = state * 48271 % 2147483647
        at = left + state % (right - left + 1)
        pivot, pivot_index, i, j = values[at, column], order[at], left, right
        while i <= j:
            while precedes(values[i, column], order[i], pivot, pivot_index):
                i += 1
            while precedes(pivot, pivot_index, values[j, column], order[j]):
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for c in range(values.shape[1]):
                    values[i, c], values[j, c] = values[j, c], values[i, c]
                i, j = i + 1, j - 1
        left, right = (i if j < middle else left), (j if middle < i else right)


@jit(allocates=False)
def _walk(
    tree: _KDTree,
    queries: Array,
    picks: Array,
    power: float,
    heaps: Heaps,
    stack: tuple[Array, Array],
    corner: Array,
) -> None:
    values, order, starts, stops, low, high, first = tree
    (keys, indices), (nodes, bounds) = heaps, stack
    for q in picks:
        nodes[0], bounds[0], top = 0, 0.0, 1
        while top:
            top -= 1
            node = nodes[top]
            if not precedes(bounds[top], first[node], keys[q, 0], indices[q, 0]):
                continue
            if 2 * node + 1 < len(starts):
                for child in range(2 * node + 1, 2 * node + 3):
                    for c in range(queries.shape[1]):
                        corner[0, c] = min(max(queries[q, c], low[child, c]), high[child, c])
                    nodes[top], bounds[top] = child, ordered_key(queries, q, corner, 0, power)
                    top += 1
                if bounds[top - 2] <= bounds[top - 1]:
                    nodes[top - 2], nodes[top - 1] = nodes[top - 1], nodes[top - 2]
                    bounds[top - 2], bounds[top - 1] = bounds[top - 1], bounds[top - 2]
                continue
            for i in range(starts[node], stops[node]):
                key = ordered_key(queries, q, values, i, power)
                if precedes(key, order[i], keys[q, 0], indices[q, 0]):
                    replace_worst(keys, indices, q, keys.shape[1], key, order[i])
