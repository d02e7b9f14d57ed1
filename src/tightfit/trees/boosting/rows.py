"""The passes over a node's rows: partitioning them, and summing them into a histogram."""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import add_pair, prefetch, read_word
from tightfit.core.types import Array
from tightfit.trees.boosting.state import WORD_CODES

# A block of rows stays in the second cache while the sums of a few columns stay in the first.
_BLOCK_ROWS = 4096
_AHEAD = 40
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


# Not `internal`: this loop runs faster for being optimised on its own first.
@jit(allocates=False)
def accumulate(
    members: Array, pairs: Array, by_row: Array, first_word: Array, span: Array, sums: Array
) -> None:
    """Add these rows to `sums`, the part of a histogram for the columns span[0] … span[-1] − 1."""
    base = first_word[span[0]]
    width, stride, n_rows = span[-1] - span[0], len(first_word) - 1, len(members)
    passes = (width + WORD_CODES - 1) // WORD_CODES
    for top in range(0, n_rows - 3, _BLOCK_ROWS):
        for k in range(passes):
            first, stop = span[0] + width * k // passes, span[0] + width * (k + 1) // passes
            # Four rows at a time share the loop's own cost.
            for i in range(top, min(top + _BLOCK_ROWS, n_rows - 3), 4):
                if i + _AHEAD + 4 <= n_rows:
                    for ahead in range(4):
                        coming = np.int64(members[_U(i + _AHEAD + ahead)])
                        prefetch(by_row, coming * stride + first)
                        prefetch(pairs, 2 * coming)
                a, ga, pa = _row(members, i, pairs, by_row, stride, first)
                b, gb, pb = _row(members, i + 1, pairs, by_row, stride, first)
                c, gc, pc = _row(members, i + 2, pairs, by_row, stride, first)
                d, gd, pd = _row(members, i + 3, pairs, by_row, stride, first)
                for j in range(first, min(stop, first + WORD_CODES)):  # The bound unrolls it.
                    word = first_word[_U(j)] - base
                    add_pair(sums, word + 2 * (a & 255), ga, pa)
                    add_pair(sums, word + 2 * (b & 255), gb, pb)
                    add_pair(sums, word + 2 * (c & 255), gc, pc)
                    add_pair(sums, word + 2 * (d & 255), gd, pd)
                    a, b, c, d = a >> 8, b >> 8, c >> 8, d >> 8
    for i in range(n_rows & -4, n_rows):
        for j in range(span[0], span[-1]):
            a, ga, pa = _row(members, i, pairs, by_row, stride, j)
            add_pair(sums, first_word[_U(j)] - base + 2 * (a & 255), ga, pa)


@jit(internal=True, allocates=False)
def _row(
    members: Array, i: int, pairs: Array, by_row: Array, stride: int, column: int
) -> tuple[int, int, int]:
    """A member's codes from `column` on, and its pair."""
    row = np.int64(members[_U(i)])
    return read_word(by_row, row * stride + column), pairs[_U(2 * row)], pairs[_U(2 * row + 1)]
