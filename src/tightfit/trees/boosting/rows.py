"""The passes over a node's rows: partitioning them, and summing them into a histogram."""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.histograms import MOST_COLUMNS, add_two_rows
from tightfit.core.compile.intrinsics import add_pair, prefetch
from tightfit.core.types import Array

# A block of rows stays in the second cache while the sums of a few columns stay in the first.
_BLOCK_ROWS = 4096
_AHEAD = 24
_U = np.uint64


@jit(internal=True, allocates=False)
def partition(members: Array, spare: Array, codes: Array, goes_right: Array) -> int:
    """Move the rows that go left to the front, keeping their order. Returns their number."""
    n_left = n_right = _U(0)
    for i in range(len(members)):
        row = members[i]
        right = _U(goes_right[codes[row]])
        members[n_left] = spare[n_right] = row
        n_left, n_right = n_left + _U(1) - right, n_right + right
    for i in range(np.int64(n_right)):
        members[n_left + _U(i)] = spare[i]
    return np.int64(n_left)  # type: ignore[return-value]


@jit(internal=True, allocates=False)
def accumulate(
    members: Array, pairs: Array, by_row: Array, first_word: Array, span: Array, sums: Array
) -> None:
    """Add these rows to `sums`, the part of a histogram for the columns span[0] … span[-1] − 1."""
    base, stride, n_rows = first_word[span[0]], len(first_word) - 1, len(members)
    for top in range(0, n_rows - 1, _BLOCK_ROWS):
        for first in range(span[0], span[-1], MOST_COLUMNS):
            words, codes = first_word[first:], by_row[first:]
            places = base, span[-1] - first, stride
            for i in range(top, min(top + _BLOCK_ROWS, n_rows - 1), 2):
                for ahead in range(2):
                    coming = np.int64(members[_U(min(i + _AHEAD, n_rows - 2) + ahead)])
                    prefetch(codes, coming * stride)
                    prefetch(pairs, 2 * coming)
                two = np.int64(members[_U(i)]), np.int64(members[_U(i + 1)])
                add_two_rows(sums, words, codes, pairs, places, two)
    for j in range(span[0], span[-1] * (n_rows & 1)):
        row = np.int64(members[_U(n_rows - 1)])
        word = first_word[_U(j)] - base + 2 * by_row[_U(row * stride + j)]
        add_pair(sums, word, pairs[_U(2 * row)], pairs[_U(2 * row + 1)])
