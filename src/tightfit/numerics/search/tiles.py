"""Exact search in many dimensions. Products of sketches rule pairs out; the rest are measured.

Near tiles are visited first, so that each query's limit is tight before most rows are seen.
"""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import lowest_bit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.search.heaps import Pairs, empty_heaps, empty_pairs, precedes, replace_worst
from tightfit.numerics.search.keys import COSINE, Points, Visit, pair_key
from tightfit.numerics.search.sketch import TILE, Sketch, Sketcher

# Finding directions pays only from this many rows and columns.
_MANY_ROWS, _MANY_COLUMNS = 2000, 96
# Multiply-adds in one call of compiled code. Ctrl-C is answered between two.
_CALL_WORK = 2**25
# Thin products are formed for so many queries at a time, and are then still in the cache.
_FEWEST_ROWS = 128
_NO_PAIRS = empty_pairs(0)


class _Side(NamedTuple):
    """The queries or the rows of a search. A pair matters to one unless its bound passes `limits`.

    All after `order` are in that order. Heaps with no columns collect nothing.
    """

    values: Array
    factors: Array
    order: Array
    sketches: Array
    floors: Array
    limits: Array
    keys: Array
    indices: Array

    @classmethod
    def of(cls, points: Points, sketch: Sketch, k: int) -> "_Side":
        limits = np.full(len(sketch.order), np.inf if k else -np.inf, np.float32)
        heaps = empty_heaps(len(limits), k)
        return cls(*points, sketch.order, sketch.values, sketch.floors, limits, *heaps)

    def heaps(self) -> tuple[Array, Array]:
        keys, indices = np.empty_like(self.keys), np.empty_like(self.indices)
        keys[self.order], indices[self.order] = self.keys, self.indices
        return keys, indices


class TileSearch:
    """The rows' sketch is made by the first search that needs it, and kept."""

    def __init__(self, rows: Points, power: float) -> None:
        self._rows, self._power = rows, power
        self._kept: tuple[Sketcher, Sketch, _Side] | None = None

    def nearest(self, queries: Points, k: int, workers: Workers) -> tuple[Array, Array]:
        """Each query's heap of keys and indices."""
        sketcher, sketch, rows = self._sketched(k, workers)
        if queries is self._rows and len(sketch.tiles) > 2:
            return self._nearest_among_rows(k, workers)
        own = sketch if queries is self._rows else sketcher.sketch(queries, workers)
        asking = _Side.of(queries, own, k)

        def search(tile: slice) -> None:
            others = sketch.tiles
            if sketch.centres is not None:
                centre = own.values[tile].mean(axis=0, dtype=float)
                others = others[np.argsort(((sketch.centres - centre) ** 2).sum(axis=1))]
            for part in self._calls(tile, others):
                workers.checkpoint()
                self._compare(asking, tile, rows, others[part])

        workers.map(search, _pieces(own, workers))
        return asking.heaps()

    def within(self, queries: Points, limits: Array, visit: Visit, workers: Workers) -> None:
        """Visit the pairs whose key is at most their query's limit."""
        sketcher, sketch, rows = self._sketched(1, workers)
        own = sketcher.sketch(queries, workers)
        asking = _Side.of(queries, own, 1)
        asking.keys[:, 0] = limits[own.order]
        with np.errstate(over="ignore"):
            asking.limits[:] = asking.keys[:, 0] * self._scale

        def search(tile: slice) -> None:
            calls = self._calls(tile, sketch.tiles)
            found = empty_pairs((tile.stop - tile.start) * TILE * (calls[0].stop + 1))
            for part in calls:
                workers.checkpoint()
                count = self._compare(asking, tile, rows, sketch.tiles[part], found)
                visit(*(column[:count] for column in found))

        workers.map(search, _pieces(own, workers))

    def _nearest_among_rows(self, k: int, workers: Workers) -> tuple[Array, Array]:
        """Each pair of tiles is compared once: in a round, i with i XOR step, so none is shared."""
        _, sketch, passive = self._sketched(k, workers)
        rows, tiles = _Side.of(self._rows, sketch, k), sketch.tiles

        def compare(pairs: list[tuple[int, int]]) -> None:
            for i, j in pairs:
                workers.checkpoint()
                other = passive if i == j else rows
                self._compare(rows, slice(*tiles[i]), other, tiles[j : j + 1])

        for step in range(len(tiles)):
            pairs = [(i, i ^ step) for i in range(len(tiles)) if i <= i ^ step]
            size = max(1, len(pairs) // (4 * workers.count))
            workers.map(compare, [pairs[part] for part in spans(len(pairs), size)])
        return rows.heaps()

    def _calls(self, tile: slice, others: Array) -> list[slice]:
        width = max(self._rows.values.shape[1], 64)
        return spans(len(others), _CALL_WORK // ((tile.stop - tile.start) * TILE * width))

    def _compare(
        self, left: _Side, tile: slice, right: _Side, others: Array, found: Pairs = _NO_PAIRS
    ) -> int:
        height = min(tile.stop - tile.start, max(_FEWEST_ROWS, 2 * left.sketches.shape[1]))
        # The last row is for `_near_kth`.
        products = np.empty((height + 1) * TILE, np.float32)
        marks = np.empty(TILE // 8, np.uint64)
        scratch, metric = (products, marks, marks.view(np.uint8)), (self._power, self._scale)
        return _compare(left, tile.start, tile.stop, right, others, *metric, found, *scratch)

    def _sketched(self, k: int, workers: Workers) -> tuple[Sketcher, Sketch, _Side]:
        if self._kept is None:
            n_rows, width = self._rows.values.shape
            sketcher = Sketcher(self._rows, self._power)
            if self._power in (2, COSINE) and n_rows >= _MANY_ROWS and width >= _MANY_COLUMNS:
                sketcher.learn_directions(self._rows, k)
            sketch = sketcher.sketch(self._rows, workers)
            self._scale = sketcher.unit**2
            self._kept = sketcher, sketch, _Side.of(self._rows, sketch, 0)
        return self._kept


def _pieces(queries: Sketch, workers: Workers) -> list[slice]:
    """The queries' own tiles, or smaller pieces if there are too few for the threads."""
    share = max(32, -(-len(queries.order) // workers.count))
    if share > TILE:
        return [slice(*ends) for ends in queries.tiles.tolist()]
    return spans(len(queries.order), share)


@jit
def _compare(  # noqa: C901
    left: _Side,
    start: int,
    stop: int,
    right: _Side,
    tiles: Array,
    power: float,
    scale: float,
    found: Pairs,
    room: Array,
    words: Array,
    marks: Array,
) -> int:
    """Offer each pair that may matter to both its rows. `words` reads `marks` eight at a time.

    Given room in `found`, it lists there the pairs that would enter a heap, and counts them.
    """
    A, a_factors, a_order, a_sketches, a_floors, a_limits, a_keys, a_indices = left
    B, b_factors, b_order, b_sketches, _, _, b_keys, b_indices = right
    k, two, total = a_keys.shape[1], np.float32(2), 0
    listing, mutual = len(found[0]) > 0, b_keys.shape[1] > 0
    height = len(room) // TILE - 1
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
            if a_limits[i] == np.inf and 4 * k < count and not (listing or mutual):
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
                        at, b = first + j, b_order[first + j]
                        key = pair_key(A, a, a_factors[a], B, b, b_factors[b], power)
                        enters = precedes(key, b, a_keys[i, 0], a_indices[i, 0])
                        if enters and listing:
                            found[0][total], found[1][total], found[2][total] = a, b, key
                            total += 1
                        elif enters:
                            replace_worst(a_keys, a_indices, i, k, key, b)
                            a_limits[i] = a_keys[i, 0] * scale
                        if mutual and precedes(key, a, b_keys[at, 0], b_indices[at, 0]):
                            replace_worst(b_keys, b_indices, at, k, key, a)
                            limits[j] = b_keys[at, 0] * scale
                if cut != cut:
                    break
                done, cut = cut, np.float32(np.nan)
    return total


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
