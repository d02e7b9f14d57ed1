"""Exact search in many dimensions. Products of sketches rule pairs out; the rest are measured.

Near tiles are visited first, so that each query's limit is tight before most rows are seen.
"""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.search.heaps import empty_heaps, precedes, replace_worst
from tightfit.numerics.search.keys import COSINE, Points, Visit, pair_key, pair_keys
from tightfit.numerics.search.sketch import TILE, Sketch, Sketcher

# Finding directions pays only from this many rows and columns.
_MANY_ROWS, _MANY_COLUMNS = 2000, 96


class _Tile(NamedTuple):
    """One tile's rows and heaps. A pair matters to a row unless its bound passes `limits`."""

    values: Array
    factors: Array
    order: Array
    floors: Array
    limits: Array
    keys: Array
    indices: Array


class _Operand:
    """The queries or the rows of one search. With k = 0 they collect nothing."""

    def __init__(self, points: Points, sketch: Sketch, k: int) -> None:
        self.points, self.sketch = points, sketch
        self.keys, self.indices = empty_heaps(len(sketch.order), k)
        self.limits = np.full(len(sketch.order), np.inf if k else -np.inf, np.float32)

    def view(self, tile: slice) -> _Tile:
        parts = self.sketch.order, self.sketch.floors, self.limits, self.keys, self.indices
        return _Tile(*self.points, *(part[tile] for part in parts))

    def heaps(self) -> tuple[Array, Array]:
        places = np.argsort(self.sketch.order)
        return self.keys[places], self.indices[places]


class TileSearch:
    """The rows' sketch is made by the first search that needs it, and kept."""

    def __init__(self, rows: Points, power: float) -> None:
        self._rows, self._power = rows, power
        self._kept: tuple[Sketcher, Sketch] | None = None

    def nearest(self, queries: Points, k: int, workers: Workers) -> tuple[Array, Array]:
        """Each query's heap of keys and indices."""
        if queries is self._rows:
            return self._nearest_among_rows(k, workers)
        sketcher, sketch = self._sketched(k, workers)
        asking = _Operand(queries, sketcher.sketch(queries, workers), k)
        rows = _Operand(self._rows, sketch, 0)

        def search(tile: slice) -> None:
            centre = asking.sketch.values[tile].mean(axis=0, dtype=float)
            for at in np.argsort(((sketch.centres - centre) ** 2).sum(axis=1)):
                workers.checkpoint()
                self._compare(asking, tile, rows, sketch.tiles[at], sketcher.unit, False)

        share = max(32, -(-len(queries.values) // workers.count))
        workers.map(search, asking.sketch.tiles if share > TILE else spans(len(asking.keys), share))
        return asking.heaps()

    def within(self, queries: Points, limits: Array, visit: Visit, workers: Workers) -> None:
        """Visit the pairs whose key may be at most their query's limit."""
        sketcher, rows = self._sketched(1, workers)
        asking = sketcher.sketch(queries, workers)
        with np.errstate(over="ignore"):
            scaled = (limits[asking.order, None] * sketcher.unit**2).astype(np.float32)

        def search(tile: slice) -> None:
            for other in rows.tiles:
                workers.checkpoint()
                products = asking.values[tile] @ rows.values[other].T
                bounds = asking.floors[tile, None] + rows.floors[other] - 2 * products
                i, j = np.divmod(np.flatnonzero(bounds <= scaled[tile]), bounds.shape[1])
                i, j, keys = asking.order[tile][i], rows.order[other][j], np.empty(len(i))
                pair_keys(queries, i, self._rows, j, self._power, keys)
                visit(i, j, keys)

        workers.map(search, asking.tiles)

    def _nearest_among_rows(self, k: int, workers: Workers) -> tuple[Array, Array]:
        """Each pair of tiles is compared once: in a round, i with i XOR step, so none is shared."""
        sketcher, sketch = self._sketched(k, workers)
        rows, tiles = _Operand(self._rows, sketch, k), sketch.tiles

        def compare(pairs: list[tuple[int, int]]) -> None:
            for i, j in pairs:
                workers.checkpoint()
                self._compare(rows, tiles[i], rows, tiles[j], sketcher.unit, i == j)

        for step in range(len(tiles)):
            pairs = [(i, i ^ step) for i in range(len(tiles)) if i <= i ^ step]
            size = max(1, len(pairs) // (4 * workers.count))
            workers.map(compare, [pairs[part] for part in spans(len(pairs), size)])
        return rows.heaps()

    def _compare(
        self, left: _Operand, tile: slice, right: _Operand, other: slice, unit: float, same: bool
    ) -> None:
        products = left.sketch.values[tile] @ right.sketch.values[other].T
        marks = np.zeros(TILE // 8, np.uint64)
        tiles = left.view(tile), right.view(other)
        _update(*tiles, products, self._power, unit * unit, same, marks, marks.view(np.uint8))

    def _sketched(self, k: int, workers: Workers) -> tuple[Sketcher, Sketch]:
        if self._kept is None:
            n_rows, width = self._rows.values.shape
            sketcher = Sketcher(self._rows, self._power)
            if self._power in (2, COSINE) and n_rows >= _MANY_ROWS and width >= _MANY_COLUMNS:
                sketcher.learn_directions(self._rows, k)
            self._kept = sketcher, sketcher.sketch(self._rows, workers)
        return self._kept


@jit
def _update(
    left: _Tile,
    right: _Tile,
    products: Array,
    power: float,
    scale: float,
    same: bool,
    words: Array,
    marks: Array,
) -> None:
    """Offer each pair that may matter to both its rows. `words` reads `marks` eight at a time."""
    A, a_factors, a_order, a_floors, a_limits, a_keys, a_indices = left
    B, b_factors, b_order, b_floors, b_limits, b_keys, b_indices = right
    k, two = a_keys.shape[1], np.float32(2)
    for i in range(len(products)):
        floor, limit, a = a_floors[i], a_limits[i], a_order[i]
        count = i + 1 if same else products.shape[1]
        for j in range(count):
            bound = floor + b_floors[j] - two * products[i, j]
            marks[j] = not ((bound > limit) & (bound > b_limits[j]))
        for word in range((count + 7) // 8):
            if words[word] == 0:
                continue
            for j in range(8 * word, min(8 * word + 8, count)):
                bound = floor + b_floors[j] - two * products[i, j]
                if (bound > a_limits[i]) & (bound > b_limits[j]):
                    continue
                b = b_order[j]
                key = pair_key(A, a, a_factors[a], B, b, b_factors[b], power)
                if precedes(key, b, a_keys[i, 0], a_indices[i, 0]):
                    replace_worst(a_keys, a_indices, i, k, key, b)
                    a_limits[i] = a_keys[i, 0] * scale
                if b_keys.shape[1] and a != b and precedes(key, a, b_keys[j, 0], b_indices[j, 0]):
                    replace_worst(b_keys, b_indices, j, k, key, a)
                    b_limits[j] = b_keys[j, 0] * scale
