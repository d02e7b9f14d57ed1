"""One node's rows, summed by the bins of one column. Only the occupied bins are ever visited.

A bin's sums are its weight, its count of rows, and one sum for each class or target.
"""

from typing import Any, NamedTuple

import numpy as np

from tightfit.core.types import Array
from tightfit.trees.compiled import lean_jit, lowest_bit

WEIGHT, COUNT, FIRST_SUM = 0, 1, 2
_ONE, _SIX, _LOW_SIX = np.uint64(1), np.uint64(6), np.uint64(63)


class Node(NamedTuple):
    """The node being split. Its i-th row adds amount[0, i] to the sum at slot[i].

    With several targets it adds amount[t, i] to the sum after that by t. `total` is one bin
    with all the rows.
    """

    weight: Array
    count: Array
    slot: Array
    amount: Array
    total: Array
    slot_of_class: Array


class Histogram(NamedTuple):
    """`marks` has a bit for each occupied bin, and `marked_words` one for each word of `marks`."""

    sums: Array
    marks: Array
    marked_words: Array
    occupied: Array


def empty_node(n_rows: int, n_targets: int, n_sums: int) -> Node:
    """Room for a node of up to `n_rows` rows."""
    return Node(
        weight=np.empty(n_rows),
        count=np.empty(n_rows),
        slot=np.full(n_rows, FIRST_SUM, np.uint32),
        amount=np.empty((n_targets, n_rows)),
        total=np.zeros(FIRST_SUM + n_sums),
        slot_of_class=np.zeros(n_sums, np.uint32),
    )


def empty_histogram(n_codes: int, n_sums: int) -> Histogram:
    """Room for a column with this many codes, the gap's included."""
    return Histogram(
        sums=np.zeros(n_codes * (FIRST_SUM + n_sums)),
        marks=np.zeros(n_codes // 64 + 1, np.uint64),
        marked_words=np.zeros(n_codes // 4096 + 1, np.uint64),
        occupied=np.empty(n_codes + 1, np.uint32),
    )


@lean_jit
def fill(
    histogram: Histogram,
    node: Node,
    codes: Array,
    rows: Array,
    n_codes: int,
    width: Any,
    counting: bool,
) -> int:
    """Sum the rows into bins of `width` numbers. Lists the occupied bins and returns how many."""
    sums, marks = histogram.sums, histogram.marks
    weight, slot, amount = node.weight, node.slot, node.amount[0]
    if counting:
        for i in range(len(rows)):
            sums[codes[rows[i]] * width + np.uint64(COUNT)] += node.count[i]
    for t in range(1, len(node.amount)):
        for i in range(len(rows)):
            sums[codes[rows[i]] * width + np.uint64(FIRST_SUM + t)] += node.amount[t, i]
    if len(rows) >= n_codes:
        for i in range(len(rows)):
            place = codes[rows[i]] * width
            sums[place] += weight[i]
            sums[place + slot[i]] += amount[i]
        return _list_by_weight(histogram, n_codes, width)
    touched = np.uint64(0)
    for i in range(len(rows)):
        code = np.uint64(codes[rows[i]])
        sums[code * width] += weight[i]
        sums[code * width + slot[i]] += amount[i]
        marks[code >> _SIX] |= _ONE << (code & _LOW_SIX)
        touched |= _ONE << ((code >> _SIX) & _LOW_SIX)
    if n_codes <= 4096:
        histogram.marked_words[0] = touched
    else:
        for i in range(len(rows)):
            word = np.uint64(codes[rows[i]]) >> _SIX
            histogram.marked_words[word >> _SIX] |= _ONE << (word & _LOW_SIX)
    return _list_by_marks(histogram, n_codes)


@lean_jit
def _list_by_weight(histogram: Histogram, n_codes: int, width: Any) -> int:
    found = 0
    for code in range(n_codes):
        histogram.occupied[np.uint64(found)] = code
        found += histogram.sums[np.uint64(code) * width] > 0
    return found


@lean_jit
def _list_by_marks(histogram: Histogram, n_codes: int) -> int:
    found = 0
    for group in range((n_codes + 4095) >> 12):
        words, histogram.marked_words[group] = histogram.marked_words[group], 0
        while words:
            word = (np.uint64(group) << _SIX) + lowest_bit(words)
            bits, histogram.marks[word] = histogram.marks[word], 0
            while bits:
                histogram.occupied[np.uint64(found)] = (word << _SIX) + lowest_bit(bits)
                found += 1
                bits &= bits - _ONE
            words &= words - _ONE
    return found


@lean_jit
def clear(histogram: Histogram, n_occupied: int, width: Any) -> None:
    """Leave the sums at zero again."""
    for k in range(width):
        for i in range(n_occupied):
            histogram.sums[histogram.occupied[i] * width + np.uint64(k)] = 0
