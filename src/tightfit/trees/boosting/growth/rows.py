"""The passes over a node's rows: partitioning them, and summing them into a histogram."""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.histograms import MOST_COLUMNS, add_two_rows
from tightfit.core.compile.intrinsics import add_pair, compile_small, prefetch
from tightfit.core.types import Array
from tightfit.trees.boosting.growth.state import SparseTable

# A block of rows stays in the second cache while the sums of a few columns stay in the first.
_BLOCK_ROWS = 4096
_AHEAD = 24
_U = np.uint64


@jit(internal=True, allocates=False)
def partition(members: Array, out: Array, codes: Array, goes_right: Array) -> int:
    """Fill `out` from the front with the rows that go left, and from the back with the others.

    Returns the number that go left.
    """
    n_left: Any = 0
    for i in range(len(members)):
        row = members[i]
        left = np.int64(goes_right[codes[row]]) - 1
        # With no branch, which would be mispredicted: `left` is −1 or 0.
        out[_U(n_left + (~left & (len(members) - 1 - i)))] = row
        n_left -= left
    return int(n_left)


@jit(internal=True, allocates=False)
def split_rows(order: Array, bounds: Array, index: int, node: Any, codes: Array) -> None:
    """Hand one share's rows in a node, the passive ones too, to its children."""
    own, out = order[node.depth & 1], order[1 - (node.depth & 1)]
    for side in range(0, 4, 2):
        first, stop = bounds[index, side], bounds[index, side + 1]
        middle = first + partition(own[first:stop], out[first:], codes, node.goes_right)
        bounds[node.left, side], bounds[node.left, side + 1] = first, middle
        bounds[node.left + 1, side], bounds[node.left + 1, side + 1] = middle, stop


@jit(internal=True, allocates=False)
def accumulate(
    members: Array, pairs: Array, by_row: Array, field_word: Array, span: Array, sums: Array
) -> None:
    """Add these rows to `sums`, the part of a histogram for the fields span[0] … span[-1] − 1."""
    base, stride, n_rows = field_word[span[0]], len(field_word) - 1, len(members)
    for top in range(0, n_rows - 1, _BLOCK_ROWS):
        for first in range(span[0], span[-1], MOST_COLUMNS):
            words, codes = field_word[first:], by_row[0][first:]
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
        word = field_word[_U(j)] - base + 2 * by_row[_U(row), _U(j)]
        add_pair(sums, word, pairs[_U(2 * row)], pairs[_U(2 * row + 1)])


@jit(internal=True, allocates=False)
def accumulate_entries(members: Array, pairs: Array, entries: SparseTable, sums: Array) -> None:
    """Add these rows to a whole histogram, but for the bins of zero."""
    for i in range(len(members)):
        row = np.int64(members[i])
        gradient, packed = pairs[_U(2 * row)], pairs[_U(2 * row + 1)]
        for entry in range(entries.row_start[row], entries.row_start[row + 1]):
            add_pair(sums, entries.word[_U(entry)], gradient, packed)


@jit(internal=True, allocates=False)
def write_column(entries: SparseTable, column: Any, codes: Array) -> None:
    """Every row's code in one column."""
    compile_small()
    zero = column.zero
    for row in range(len(codes)):
        codes[row] = zero
    for entry in range(entries.column_start[column.index], entries.column_start[column.index + 1]):
        codes[entries.row[entry]] = entries.code[entry]


@jit(internal=True, allocates=False)
def fill_zero_bins(columns: Array, base: int, node: Any, sums: Array) -> None:
    """A column's bin of zero gets the part of the node's sums that its other bins lack."""
    compile_small()
    for k in range(len(columns)):
        first, gradient, packed = columns[k].first_word - base, node.gradient, node.packed
        for word in range(first, first + 2 * columns[k].n_bins + 2, 2):
            gradient, packed = gradient - sums[_U(word)], packed - sums[_U(word + 1)]
        add_pair(sums, first + 2 * columns[k].zero, gradient, packed)


@jit(internal=True, allocates=False)
def split_fields(columns: Array, field_word: Array, base: int, sums: Array) -> None:
    """Give the columns of shared fields their own sums. Each in turn is summed out of its field."""
    compile_small()
    for k in range(len(columns)):
        column = columns[k]
        joint, own = field_word[column.field] - base, column.first_word - base
        for code in range(column.n_codes):
            gradient, packed, first = 0, 0, joint + 2 * code * column.stride
            for rest in range(column.stride):
                one, other = sums[_U(first + 2 * rest)], sums[_U(first + 2 * rest + 1)]
                gradient, packed = gradient + one, packed + other
                if code:
                    add_pair(sums, joint + 2 * rest, one, other)
            add_pair(sums, own + 2 * code, gradient, packed)
