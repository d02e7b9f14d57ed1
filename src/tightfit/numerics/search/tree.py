"""Exact search in few dimensions, by a k-d tree. Node i has the children 2i + 1 and 2i + 2."""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.search.heaps import Pairs, empty_heaps, empty_pairs, precedes, replace_worst
from tightfit.numerics.search.keys import Points, Visit, ordered_key

_LEAF = 24
_PIECE, _MOST_PAIRS = 512, 2**15


class _KDTree(NamedTuple):
    """Rows in tree order, and each node's span of them, its box and its lowest index."""

    values: Array
    order: Array
    starts: Array
    stops: Array
    low: Array
    high: Array
    first: Array


class TreeSearch:
    """For Minkowski's powers 1, 2 and ∞, whose rounded keys grow with each difference."""

    def __init__(self, rows: Points, power: float) -> None:
        self._rows, self._power = rows, power
        n, width = rows.values.shape
        nodes = 2 ** ((-(-n // _LEAF) - 1).bit_length() + 1) - 1
        starts, stops, first = np.zeros((3, nodes), np.int64)
        low, high = np.empty((2, nodes, width), rows.values.dtype)
        self._tree = _KDTree(rows.values.copy(), np.arange(n), starts, stops, low, high, first)
        stops[0] = n
        # The top nodes one at a time, so that Ctrl-C answers.
        node = 0
        while node < nodes:
            stop = min(nodes, node + 1 + 2**18 // int(stops[node] - starts[node]), 2 * node + 1)
            _build(self._tree, node, stop)
            node = stop

    def nearest(self, queries: Points, k: int, workers: Workers) -> tuple[Array, Array]:
        """Each query's heap of keys and indices."""
        keys, indices = empty_heaps(len(queries.values), k)
        # In tree order, one query finds the last one's rows in the cache.
        order = self._tree.order if queries is self._rows else np.arange(len(keys))

        def search(part: slice) -> None:
            picks = order[part]
            heaps = empty_heaps(len(picks), k)
            self._walk(queries.values[picks], heaps, empty_pairs(0))
            keys[picks], indices[picks] = heaps

        workers.map(search, spans(len(keys), _PIECE))
        return keys, indices

    def within(self, queries: Points, limits: Array, visit: Visit, workers: Workers) -> None:
        """Visit the pairs whose key is at most their query's limit."""

        def search(part: slice) -> None:
            first, found = part.start, empty_pairs(len(self._tree.order) + _MOST_PAIRS)
            while first < part.stop:
                workers.checkpoint()
                heaps = empty_heaps(part.stop - first, 1)
                heaps[0][:, 0] = limits[first : part.stop]
                done, count = self._walk(queries.values[first : part.stop], heaps, found)
                visit(first + found[0][:count], found[1][:count], found[2][:count])
                first += done

        workers.map(search, spans(len(limits), _PIECE))

    def _walk(self, queries: Array, heaps: tuple[Array, Array], found: Pairs) -> tuple[int, int]:
        queries = queries.astype(np.float64)
        stack, corner = (np.empty(128, np.int64), np.empty(128)), np.empty((1, queries.shape[1]))
        return _walk(self._tree, queries, self._power, heaps, found, stack, corner)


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
def _walk(  # noqa: C901
    tree: _KDTree,
    queries: Array,
    power: float,
    heaps: tuple[Array, Array],
    found: Pairs,
    stack: tuple[Array, Array],
    corner: Array,
) -> tuple[int, int]:
    """Fill the heaps or, while `found` has room, list there the pairs that would enter them.

    Gives the number of queries done, and of pairs listed.
    """
    values, order, starts, stops, low, high, first = tree
    (keys, indices), (found_queries, found_rows, found_keys), (nodes, bounds) = heaps, found, stack
    total = 0
    for q in range(len(queries)):
        if total and total + len(order) > len(found_rows):
            return q, total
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
                if not precedes(key, order[i], keys[q, 0], indices[q, 0]):
                    continue
                if len(found_rows):
                    found_queries[total], found_rows[total], found_keys[total] = q, order[i], key
                    total += 1
                else:
                    replace_worst(keys, indices, q, keys.shape[1], key, order[i])
    return len(queries), total
