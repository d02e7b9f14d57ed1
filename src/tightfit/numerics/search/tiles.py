"""Exact search in many dimensions. Products of sketches rule pairs out; the rest are measured."""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import lowest_bit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.search.heaps import Heaps, empty_heaps, precedes, replace_worst
from tightfit.numerics.search.keys import COSINE, Points, pair_key
from tightfit.numerics.search.sketch import Sketcher
from tightfit.numerics.search.tree import k_d_tree

_TILE, _SORTED_COLUMNS = 512, 24
# Finding directions pays only from this many rows and columns.
_MANY_ROWS, _MANY_COLUMNS = 2000, 96
# Multiply-adds in one call of compiled code. Ctrl-C is answered between two.
_CALL_WORK = 2**25
# Thin products are formed for so many queries at a time, and are then still in the cache.
_FEWEST_ROWS = 128


class _Side(NamedTuple):
    """The queries or the rows of a search. A pair matters to one unless its bound passes `limits`.

    Sketches, floors and limits are in `order`. Heaps with no columns collect nothing.
    """

    values: Array
    factors: Array
    order: Array
    sketches: Array
    floors: Array
    limits: Array
    keys: Array
    indices: Array


class TileSearch:
    """The rows' sketch is made by the first search, and kept."""

    def __init__(self, rows: Points, power: float) -> None:
        self._rows, self._power = rows, power
        self._kept: tuple[Sketcher, _Side] | None = None
        # A power of two of them, so that they match the nodes of a k-d tree.
        count = 1 << (-(-len(rows.values) // _TILE) - 1).bit_length()
        edges = np.arange(count + 1) * len(rows.values) // count
        self._tiles = np.column_stack([edges[:-1], edges[1:]])

    def fill(self, heaps: Heaps, queries: Points, workers: Workers) -> None:
        """Offer each query's heap every row that may enter it."""
        sketcher, rows = self._sketched(heaps[0].shape[1], workers)
        n, count, scale = len(queries.values), len(self._tiles), sketcher.unit**2
        if mutual := queries is self._rows and count > 2:
            # With close rows in one tile, the limits are tight before most rows are seen.
            order = k_d_tree(rows.sketches[:, :_SORTED_COLUMNS]).order
            sketch = rows.sketches[order], rows.floors[order]
        else:
            order, sketch = np.arange(n), sketcher.sketch(queries, workers)
        with np.errstate(over="ignore"):
            limits = (heaps[0][order, 0] * scale).astype(np.float32)
        asking = _Side(*queries, order, *sketch, limits, *heaps)

        def compare(start: int, stop: int, right: _Side, tiles: Array) -> None:
            height = min(stop - start, max(_FEWEST_ROWS, 2 * rows.sketches.shape[1]))
            # The last row is for `_near_kth`.
            products = np.empty((height + 1) * _TILE, np.float32)
            words = np.empty(_TILE // 8, np.uint64)
            scratch, width = (products, words, words.view(np.uint8)), max(rows.values.shape[1], 64)
            for part in spans(len(tiles), _CALL_WORK // ((stop - start) * _TILE * width)):
                workers.checkpoint()
                _compare(asking, start, stop, right, tiles[part], self._power, scale, *scratch)

        def compare_tiles(pair: tuple[int, int]) -> None:
            passive = asking._replace(limits=rows.limits, keys=rows.keys, indices=rows.indices)
            (start, stop), other = self._tiles[pair[0]], self._tiles[pair[1], None]
            compare(start, stop, passive if pair[0] == pair[1] else asking, other)

        if mutual:
            # Each pair of tiles meets once: in a round, i with i XOR step, so that none is shared.
            for step in range(count):
                workers.map(compare_tiles, [(i, i ^ step) for i in range(count) if i <= i ^ step])
        else:
            # In the order of sorted rows, each tile would displace the last one from the heaps.
            scattered = self._tiles[np.argsort(np.arange(count) * 0.618034 % 1)]
            pieces = spans(n, min(max(32, -(-n // workers.count)), _TILE))
            workers.map(lambda at: compare(at.start, at.stop, rows, scattered), pieces)

    def _sketched(self, k: int, workers: Workers) -> tuple[Sketcher, _Side]:
        if self._kept is None:
            n, width = self._rows.values.shape
            sketcher = Sketcher(self._rows, self._power)
            if self._power in (2, COSINE) and n >= _MANY_ROWS and width >= _MANY_COLUMNS:
                sketcher.learn_directions(self._rows, k)
            sketch, limits = sketcher.sketch(self._rows, workers), np.full(n, -np.inf, np.float32)
            self._kept = (
                sketcher,
                _Side(*self._rows, np.arange(n), *sketch, limits, *empty_heaps(n, 0)),
            )
        return self._kept


@jit
def _compare(  # noqa: C901
    left: _Side,
    start: int,
    stop: int,
    right: _Side,
    tiles: Array,
    power: float,
    scale: float,
    room: Array,
    words: Array,
    marks: Array,
) -> None:
    """Offer each pair that may matter to both its rows. `words` reads `marks` eight at a time."""
    A, a_factors, a_order, a_sketches, a_floors, a_limits, a_keys, a_indices = left
    B, b_factors, b_order, b_sketches, _, _, b_keys, b_indices = right
    k, two, mutual = a_keys.shape[1], np.float32(2), b_keys.shape[1] > 0
    height = len(room) // _TILE - 1
    for step in range(len(tiles) * ((stop - start + height - 1) // height)):
        top, tile = start + step // len(tiles) * height, step % len(tiles)
        bottom, first, last = min(top + height, stop), tiles[tile, 0], tiles[tile, 1]
        count, floors, limits = last - first, right.floors[first:last], right.limits[first:last]
        products = room[: (bottom - top) * count].reshape(bottom - top, count)
        np.dot(a_sketches[top:bottom], b_sketches[first:last].T, products)
        words[(count - 1) // 8] = 0
        for i in range(top, bottom):
            row, floor, a = i - top, a_floors[i], a_order[i]
            # An empty heap takes the likeliest rows first, so that few others need measuring.
            done = cut = np.float32(np.nan)
            if a_limits[i] == np.inf and 4 * k < count and not mutual:
                cut = _near_kth(floor, floors, products[row], k, room[-32 * (k // 16 + 1) :])
            while True:
                limit = cut if cut == cut else a_limits[i]
                for j in range(count):
                    bound = floor + floors[j] - two * products[row, j]
                    marks[j] = not (((bound > limit) & (bound > limits[j])) | (bound <= done))
                for word in range((count + 7) // 8):
                    bits = words[word]
                    while bits:
                        j = 8 * word + int(np.int64(lowest_bit(bits))) // 8
                        bits &= bits - np.uint64(1)
                        bound = floor + floors[j] - two * products[row, j]
                        if (bound > a_limits[i]) & (bound > limits[j]):
                            continue
                        b = b_order[first + j]
                        key = pair_key(A, a, a_factors[a], B, b, b_factors[b], power)
                        if precedes(key, b, a_keys[a, 0], a_indices[a, 0]):
                            replace_worst(a_keys, a_indices, a, k, key, b)
                            a_limits[i] = a_keys[a, 0] * scale
                        if mutual and precedes(key, a, b_keys[b, 0], b_indices[b, 0]):
                            replace_worst(b_keys, b_indices, b, k, key, a)
                            limits[j] = b_keys[b, 0] * scale
                if cut != cut:
                    break
                done, cut = cut, np.float32(np.nan)


@jit(internal=True, allocates=False)
def _near_kth(
    floor: np.float32, floors: Array, products: Array, k: int, least: Array
) -> np.float32:
    """A value that at least k of a query's bounds do not exceed, and few more.

    The bounds are dealt into groups, and it is the k-th smallest of the groups' least ones.
    """
    two, found = np.float32(2), np.float32(np.inf)
    for j in range(len(least)):
        least[j] = np.inf
    for start in range(0, len(floors), len(least)):
        own, product = floors[start : start + len(least)], products[start : start + len(least)]
        for j in range(len(own)):
            bound = floor + own[j] - two * product[j]
            least[j] = bound if bound < least[j] else least[j]
    for pivot in least:
        below = np.int32(0)
        for j in range(len(least) if pivot < found else 0):
            below = np.int32(below + (least[j] <= pivot))
        found = pivot if below >= k else found
    return found
