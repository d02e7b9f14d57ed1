"""The k smallest (key, index) pairs of each query, kept as a heap with the worst in column 0."""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array

# The keys and the indices, with a row for each query.
Heaps = tuple[Array, Array]
NO_ROW = 2**63 - 1


def empty_heaps(n_queries: int, k: int, limits: Array | float = np.inf) -> Heaps:
    """Entries that a real pair displaces, unless its key is above the limit."""
    return np.full((n_queries, k), limits), np.full((n_queries, k), NO_ROW)


@jit(internal=True, allocates=False, inline=True)
def precedes(key: float, index: int, other_key: float, other_index: int) -> bool:
    """The rule for ties: the lower index comes first."""
    return key < other_key or (key == other_key and index < other_index)


@jit(internal=True, allocates=False)
def replace_worst(keys: Array, indices: Array, row: int, size: int, key: float, index: int) -> None:
    """Put the pair in place of the worst of the row's first `size` entries."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and precedes(
            keys[row, child], indices[row, child], keys[row, child + 1], indices[row, child + 1]
        ):
            child += 1
        if not precedes(key, index, keys[row, child], indices[row, child]):
            break
        keys[row, at], indices[row, at] = keys[row, child], indices[row, child]
        at = child
    keys[row, at], indices[row, at] = key, index


@jit(allocates=False)
def sort_heaps(keys: Array, indices: Array) -> None:
    """Turn each heap into a list, nearest first."""
    for row in range(len(keys)):
        for last in range(keys.shape[1] - 1, 0, -1):
            key, index = keys[row, last], indices[row, last]
            keys[row, last], indices[row, last] = keys[row, 0], indices[row, 0]
            replace_worst(keys, indices, row, last, key, index)
