"""One node's rows: their value and impurity, and their sums by the bins of one column.

A bin's sums are its weight, its count of rows, and one sum for each class or target. Only the
occupied bins are ever visited.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small, lowest_bit
from tightfit.core.types import Array

WEIGHT, COUNT, FIRST_SUM, DIRECTION = 0, 1, 2, -1
_ONE, _SIX, _LOW_SIX = np.uint64(1), np.uint64(6), np.uint64(63)


class NodeRows(NamedTuple):
    """The node being split. Its i-th row adds amount[0, i] to the sum at slot[i].

    With several targets it adds amount[t, i] to the sum after that by t. `total` is one bin
    with all the rows, and ends with the way in which the first sum's mean may go with the column in
    hand: 1 for up, −1 for down, or 0 for either.
    """

    code: Array
    weight: Array
    slot: Array
    amount: Array
    total: Array
    slot_of_class: Array


class BinSums(NamedTuple):
    """`marks` has a bit for each occupied bin, and `marked_words` one for each word of `marks`."""

    sums: Array
    marks: Array
    marked_words: Array
    occupied: Array


def empty_node(n_rows: int, n_targets: int, n_sums: int) -> NodeRows:
    return NodeRows(
        code=np.empty(n_rows, np.uint32),
        weight=np.empty(n_rows),
        slot=np.full(n_rows, FIRST_SUM, np.uint32),
        amount=np.empty((n_targets, n_rows)),
        total=np.zeros(FIRST_SUM + n_sums + 1),
        slot_of_class=np.zeros(n_sums, np.uint32),
    )


def empty_histogram(n_codes: int, n_sums: int, n_marks: int) -> BinSums:
    """Room for a column with this many codes, the missing bin included."""
    return BinSums(
        sums=np.zeros(n_codes * (FIRST_SUM + n_sums)),
        marks=np.zeros(n_marks // 64 + 1, np.uint64),
        marked_words=np.zeros(n_marks // 4096 + 1, np.uint64),
        occupied=np.empty(n_codes + 1, np.uint32),
    )


@jit(internal=True, allocates=False, inline=True)
def fill(
    histogram: BinSums, node: NodeRows, n_rows: int, n_codes: int, width: Any, counting: bool
) -> int:
    """Sum the fetched rows into bins of `width` numbers. Lists and counts the occupied bins."""
    sums, code = histogram.sums, node.code[:n_rows]
    _add_rows(sums, code, width, node.weight, node.slot, node.amount[0])
    if counting:
        for i in range(n_rows):
            sums[code[i] * width + np.uint64(COUNT)] += 1
    for t in range(1, len(node.amount)):
        for i in range(n_rows):
            sums[code[i] * width + np.uint64(FIRST_SUM + t)] += node.amount[t, i]
    if n_rows < n_codes:
        return list_codes(histogram, code, n_codes)
    found = 0
    for b in range(n_codes):
        histogram.occupied[np.uint64(found)] = b
        found += sums[np.uint64(b) * width] > 0
    return found


@jit(internal=True, allocates=False, inline=True)
def _add_rows(
    sums: Array, code: Array, width: Any, weight: Array, slot: Array, amount: Array
) -> None:
    """Four rows' places are read before any is written: a load may wait for earlier addresses."""
    for quartet in range(len(code) >> 2):
        i = np.uint64(4 * quartet)
        j, k, m = i + _ONE, i + np.uint64(2), i + np.uint64(3)
        a, b, c, d = code[i] * width, code[j] * width, code[k] * width, code[m] * width
        e, f, g, h = a + slot[i], b + slot[j], c + slot[k], d + slot[m]
        sums[a] += weight[i]
        sums[e] += amount[i]
        sums[b] += weight[j]
        sums[f] += amount[j]
        sums[c] += weight[k]
        sums[g] += amount[k]
        sums[d] += weight[m]
        sums[h] += amount[m]
    for rest in range(len(code) & 3):
        i = np.uint64((len(code) & ~3) + rest)
        a, e = code[i] * width, code[i] * width + slot[i]
        sums[a] += weight[i]
        sums[e] += amount[i]


@jit(internal=True, allocates=False, inline=True)
def list_codes(histogram: BinSums, code: Array, n_codes: int) -> int:
    """List the distinct codes in order, and count them."""
    mark(histogram, code)
    return list_marks(histogram, n_codes, histogram.occupied)


@jit(internal=True, allocates=False, inline=True)
def mark(histogram: BinSums, numbers: Array) -> None:
    for i in range(len(numbers)):
        word = np.uint64(numbers[i]) >> _SIX
        histogram.marks[word] |= _ONE << (numbers[i] & _LOW_SIX)
        histogram.marked_words[word >> _SIX] |= _ONE << (word & _LOW_SIX)


@jit(internal=True, allocates=False)
def list_marks(histogram: BinSums, limit: int, out: Array) -> int:
    """Move the marked numbers, which are below `limit`, to `out` in order, and count them."""
    found = 0
    for group in range((limit + 4095) >> 12):
        words, histogram.marked_words[group] = histogram.marked_words[group], 0
        while words:
            word = (np.uint64(group) << _SIX) + lowest_bit(words)
            bits, histogram.marks[word] = histogram.marks[word], 0
            while bits:
                out[np.uint64(found)] = (word << _SIX) + lowest_bit(bits)
                found, bits = found + 1, bits & (bits - _ONE)
            words &= words - _ONE
    return found


@jit(internal=True, allocates=False, inline=True)
def clear(histogram: BinSums, n_occupied: int, width: Any) -> None:
    """Leave the sums at zero again."""
    sums = histogram.sums
    for i in range(n_occupied):
        first = histogram.occupied[i] * width
        sums[first] = sums[first + _ONE] = sums[first + np.uint64(2)] = 0
        sums[first + width - _ONE] = 0
    for k in range(3, np.int64(width) - 1):
        for i in range(n_occupied):
            sums[histogram.occupied[i] * width + np.uint64(k)] = 0


@jit(internal=True, allocates=False, inline=True)
def gather_labels(
    weights: Array, label: Array, rows: Array, node: NodeRows, value: Array, logarithmic: bool
) -> tuple[int, float]:
    """The number of classes present, and the impurity. `value` gets the classes' shares."""
    for k in range(len(value)):
        value[k] = 0
    for i in range(len(rows)):
        weight, own = weights[rows[i]], label[rows[i]]
        node.weight[i], node.amount[0, i], node.slot[i] = weight, weight, FIRST_SUM + own
        value[own] += weight
    whole, present, impurity = 0.0, 0, 0.0
    for k in range(len(value)):
        if value[k] > 0:
            node.total[FIRST_SUM + present], node.slot_of_class[k] = value[k], FIRST_SUM + present
            node.code[present], present, whole = k, present + 1, whole + value[k]
    for k in node.code[:present]:
        value[k] /= whole
        if not logarithmic:
            impurity += value[k] * (1 - value[k])
        elif value[k] > 0:
            impurity -= value[k] * math.log(value[k])
    node.total[WEIGHT] = whole
    if 1 < present < len(value):
        # Absent classes get no slot, which keeps deep nodes cheap when there are many.
        for i in range(len(rows)):
            node.slot[i] = node.slot_of_class[node.slot[i] - np.uint64(FIRST_SUM)]
    return present, impurity


@jit(internal=True, allocates=False, inline=True)
def gather_targets(
    weights: Array, targets: Array, rows: Array, node: NodeRows, value: Array, logarithmic: bool
) -> tuple[int, float]:
    """The number of targets, and their summed impurity. `value` gets their means."""
    impurity = 0.0
    for t in range(len(value)):
        target, amount = targets[t], node.amount[t]
        # Sums are taken about one of the node's own values, so that an offset costs no digits.
        origin = target[rows[0]]
        whole = moved = squares = 0.0
        for i in range(len(rows)):
            weight, deviation = weights[rows[i]], target[rows[i]] - origin
            node.weight[i], amount[i] = weight, weight * deviation
            whole += weight
            moved += weight * deviation
            squares += weight * deviation * deviation
        value[t] = origin + moved / whole
        node.total[WEIGHT], node.total[FIRST_SUM + t] = whole, moved
        if logarithmic:
            impurity += _gather_poisson(target, rows, node, t, value[t]) / whole
        else:
            impurity += max(squares / whole - (moved / whole) ** 2, 0.0)
    return len(value), impurity


@jit(internal=True, allocates=False)
def _gather_poisson(target: Array, rows: Array, node: NodeRows, t: int, mean: float) -> float:
    """Half the deviance. Its sums are taken about zero."""
    compile_small()
    total = deviance = 0.0
    for i in range(len(rows)):
        node.amount[t, i] = node.weight[i] * target[rows[i]]
        total += node.amount[t, i]
        if target[rows[i]] > 0:
            deviance += node.amount[t, i] * math.log(target[rows[i]] / mean)
    node.total[FIRST_SUM + t] = total
    return max(deviance, 0.0)
