"""Drawing each tree's rows, and remembering which they were."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.parameters import check_integer, check_number
from tightfit.core.types import Array
from tightfit.proof.estimate import are_counts

# Up to this many tickets or draws per row they are listed one by one.
_MOST_TICKETS = 16
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Bootstrap:
    """Draws rows with replacement, each with a chance in proportion to its weight.

    Rows are lined up by their bins and targets, so that row order and units do not matter.
    """

    def __init__(self, codes: Array, y: Array, weight: Array, n_draws: int) -> None:
        hashes = np.zeros(len(weight), np.uint64)
        for column in codes:
            hashes += column
            hashes *= _ODD
            hashes ^= hashes >> np.uint64(29)
        order = np.lexsort((weight, *y.reshape(len(y), -1).T, hashes))
        self._order = order[weight[order] > 0]
        self._n_rows, self._n_draws = len(weight), n_draws
        weight = weight[self._order]
        self._chance = (weight / weight.max()) / (weight / weight.max()).sum()
        limit, self._tickets = _MOST_TICKETS * len(weight), None
        # A whole weight holds as many tickets as its repeated rows would, and so draws alike.
        if are_counts(weight) and max(weight.sum(), n_draws) <= limit:
            self._tickets = np.repeat(self._order, weight.astype(np.int64))
        elif weight.min() == weight.max() and n_draws <= limit:
            self._tickets = self._order

    def draw(self, seed: int) -> Array:
        """How often each row is drawn."""
        random, times = np.random.default_rng(seed), np.zeros(self._n_rows)
        if self._tickets is None:
            times[self._order] = random.multinomial(self._n_draws, self._chance)
        else:
            _count(self._tickets, random.integers(len(self._tickets), size=self._n_draws), times)
        return times


@jit(allocates=False)
def _count(tickets: Array, drawn: Array, times: Array) -> None:
    """Two loops, so that the cache misses of each overlap. It overwrites `drawn`."""
    for i in range(len(drawn)):
        drawn[i] = tickets[drawn[i]]
    for row in drawn:
        times[row] += 1


def draws_per_tree(max_samples: Any, counts: Array) -> int:
    """The size of a bootstrap sample, where row i stands for counts[i] rows."""
    if max_samples is None:
        return int(np.count_nonzero(counts))
    if isinstance(max_samples, Integral):
        return check_integer("max_samples", max_samples, at_least=1)
    share = check_number("max_samples, unless it is an integer,", max_samples, above=0)
    return max(1, int(share * counts.sum()))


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
    if not isinstance(stored, dict) or set(stored) != set(Bags._fields):
        raise ValueError("bags_ is missing")
    n_rows = np.size(stored["keys"])
    layouts = {
        "keys": ((n_rows,), np.uint64),
        "weight": ((n_rows,), np.float64),
        "bits": ((n_trees, -(-n_rows // 8)), np.uint8),
        "forgot": ((n_trees,), np.bool_),
    }
    for name, layout in layouts.items():
        array = stored[name]
        if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != layout:
            raise ValueError(f"the {name} of bags_ do not fit the trees and the training rows")
    if not (stored["weight"] > 0).any():
        raise ValueError("bags_ has no rows")


def _in_key_order(keys: Array, weight: Array) -> Array:
    order = np.lexsort((weight, keys))
    return np.asarray(order[weight[order] > 0])
