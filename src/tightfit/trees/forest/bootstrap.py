"""Drawing each member's rows, and remembering which they were."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.trees.nodes import check_arrays

# Past this many draws for each row, it is faster to draw each row's count.
_MOST_DRAWS = 16


class Bootstrap:
    """Draws from the rows in `order` with replacement, with chances in proportion to `weight`."""

    def __init__(self, order: Array, weight: Array, max_samples: float | None) -> None:
        self._order, self._n_rows = order, len(weight)
        self._n_draws = sample_size(max_samples, len(order))
        relative = weight[order] / weight.max()
        one_by_one = relative.min() == 1 and self._n_draws <= _MOST_DRAWS * len(order)
        self._chance = None if one_by_one else relative / relative.sum()

    def draw(self, seed: int) -> Array:
        """How often each row is drawn, as integers."""
        random, times = np.random.default_rng(seed), np.zeros(self._n_rows, np.int64)
        if self._chance is None:
            _count(self._order, random.integers(len(self._order), size=self._n_draws), times)
        else:
            times[self._order] = random.multinomial(self._n_draws, self._chance)
        return times


@jit(allocates=False)
def _count(order: Array, drawn: Array, times: Array) -> None:
    """Two loops, so that the cache misses of each overlap. It overwrites `drawn`."""
    for i in range(len(drawn)):
        drawn[i] = order[drawn[i]]
    for row in drawn:
        times[row] += 1


def sample_size(wanted: float | None, available: int) -> int:
    """A number of rows or columns, given as a count, as a share, or as None for all."""
    return int(wanted if isinstance(wanted, Integral) else max(1, (wanted or 1) * available))


class Bags(NamedTuple):
    """The training rows' keys and weights, and for each tree a bit for each row that it drew.

    `forgot` marks the trees that, before a warm start, drew rows which are no longer among these.
    """

    keys: Array
    weight: Array
    bits: Array
    forgot: Array

    @classmethod
    def empty(cls, keys: Array, weight: Array) -> "Bags":
        """These rows, before any tree."""
        return cls(keys, weight, np.empty((0, -(-len(keys) // 8)), np.uint8), np.empty(0, bool))

    def extended(self, bits: list[Array]) -> "Bags":
        """With more trees, which drew these rows."""
        forgot = np.pad(self.forgot, (0, len(bits)))
        return self._replace(bits=np.vstack([self.bits, *bits]), forgot=forgot)

    def reordered(self, keys: Array, weight: Array) -> Array:
        """`bits` for the same rows in another order. Copies of a row are matched one to one."""
        stored, given = _in_key_order(self.keys, self.weight), _in_key_order(keys, weight)
        wanted, known = keys[given], self.keys[stored]
        copy = np.arange(len(given)) - np.searchsorted(wanted, wanted)
        last = np.searchsorted(known, wanted, "right") - 1
        source = np.zeros(len(keys), np.int64)
        source[given] = stored[np.minimum(np.searchsorted(known, wanted) + copy, last)]
        return np.array([pack(self._unpacked(bits)[source]) for bits in self.bits])

    def carried_over(self, keys: Array, weight: Array) -> "Bags":
        """For any rows. One that equals a row that a tree may have drawn counts as drawn."""
        if np.array_equal(keys, self.keys):
            return self._replace(weight=weight)
        new, dropped = ~np.isin(keys, self.keys), ~np.isin(self.keys, keys)
        bits, forgot = [], self.forgot.copy()
        for t, drawn in enumerate(map(self._unpacked, self.bits)):
            bits.append(pack(np.isin(keys, self.keys[drawn]) | (new & forgot[t])))
            forgot[t] |= (drawn & dropped).any()
        return Bags(keys, weight, np.array(bits), forgot)

    def _unpacked(self, bits: Array) -> Array:
        return np.unpackbits(bits, count=len(self.keys), bitorder="little").view(bool)


def pack(drawn: Array) -> Array:
    """One bit for each row."""
    return np.packbits(drawn, bitorder="little")


def check_bags(stored: Any, n_trees: int) -> None:
    """Raise ValueError unless a loaded `Bags._asdict()` has a bit for each tree and row."""
    layout = {
        "keys": (np.uint64, "rows"),
        "weight": (np.float64, "rows"),
        "bits": (np.uint8, "trees", "bytes"),
        "forgot": (np.bool_, "trees"),
    }
    check_arrays(stored, "bags_", layout, trees=n_trees)
    if stored["bits"].shape[1] != -(-len(stored["keys"]) // 8) or not (stored["weight"] > 0).any():
        raise ValueError("bags_ does not have a bit for each training row")


def _in_key_order(keys: Array, weight: Array) -> Array:
    order = np.lexsort((weight, keys))
    return np.asarray(order[weight[order] > 0])
