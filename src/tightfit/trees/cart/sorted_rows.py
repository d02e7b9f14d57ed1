"""The best cut of a column from its rows in order, where a histogram is too wide or no use.

One more row changes one class's sum, so a side's score follows at a cost that does not grow with
the number of classes. Each side is summed from its own end, so that nothing cancels. Medians do not
follow from sums at all.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.cart.histogram import COUNT, FIRST_SUM, WEIGHT, NodeRows
from tightfit.trees.cart.splitter import SplitCriterion, is_allowed, is_heavier, sort_by_mean

# Sorting a row costs about as much as this many of a histogram's sums.
SUMS_PER_ROW = 10
# Halves of the weight that differ by less than this share are equal.
_EVEN = 1e-12


class SortBuffers(NamedTuple):
    """`ends` has a number for each code, and is zero between uses. `order` holds the rows twice.

    scores[0, i] is the score of the first i + 1 rows in order, and scores[1, i] that of the last.
    """

    ends: Array
    order: Array
    scores: Array
    sums: Array


def empty_sort_buffers(n_rows: int, n_codes: int, n_sums: int) -> SortBuffers:
    ends, order = np.zeros(n_codes + 2, np.uint32), np.empty(2 * n_rows, np.uint32)
    return SortBuffers(ends, order, np.empty((2, n_rows)), np.empty((2, FIRST_SUM + n_sums)))


class MedianBuffers(NamedTuple):
    """For each target: each row's `rank` in the node, and by rank the `values` and `weights`.

    The values are taken about the node's median. `places` and `links` are scratch.
    """

    rank: Array
    values: Array
    weights: Array
    places: Array
    links: Array
    sorting: SortBuffers


def empty_median_buffers(n_rows: int, n_targets: int, sorting: SortBuffers) -> MedianBuffers:
    rank, places = np.empty((n_targets, n_rows), np.uint32), np.empty((2, n_rows), np.uint32)
    links = np.empty((2, n_rows + 1), np.int64)
    values, weights = np.empty((2, n_targets, n_rows))
    return MedianBuffers(rank, values, weights, places, links, sorting)


@jit(internal=True, allocates=False, inline=True)
def sorting_pays(node: NodeRows, n_bins: int, criterion: SplitCriterion) -> bool:
    count = node.total[COUNT]
    return bool(criterion.width * min(count, n_bins) > SUMS_PER_ROW * count)


@jit(internal=True, allocates=False)
def cut_sorted(
    occupied: Array,
    missing_bin: int,
    node: NodeRows,
    criterion: SplitCriterion,
    best: float,
    buffers: SortBuffers,
    medians: MedianBuffers | None,
) -> tuple[float, int, int, bool]:
    """As `cut_numbers`, for the codes in `node`, of which `occupied` lists the distinct ones."""
    code, below, above, missing_left = node.code[: int(node.total[COUNT])], -1, -1, False
    if len(occupied) < 2:
        return best, below, above, missing_left
    n_rows, n_missing = len(code), _sort(code, occupied, missing_bin, buffers)
    # Missing values come last, and then, if there are any, first.
    for shift in range(0, n_missing + 1, max(n_missing, 1)):
        rows, weight, amount = buffers.order[n_rows - shift : 2 * n_rows - shift], 0.0, 0.0
        for side in range(2):
            if medians is None:
                _score_classes(rows, side, node, criterion, buffers)
            else:
                _score_medians(rows, side, medians, buffers.scores[side])
        left, right = buffers.scores[0], buffers.scores[1]
        for i in range(n_rows - 1):
            weight, amount = weight + node.weight[rows[i]], amount + node.amount[0, rows[i]]
            gain = left[i] + right[np.uint64(n_rows - 2 - i)] - left[n_rows - 1]
            low, high = code[rows[i]], code[rows[np.uint64(i + 1)]]
            better = (gain > best + criterion.tie) & (low != high) & (i >= shift)
            if better and is_allowed(weight, i + 1.0, amount, node.total, criterion):
                best, below, above = gain, int(np.int64(low)), int(np.int64(high))
                missing_left = shift > 0 if n_missing else is_heavier(weight, node.total)
    return best, below, above, missing_left


@jit(internal=True, allocates=False, inline=True)
def _sort(code: Array, occupied: Array, missing_bin: int, buffers: SortBuffers) -> int:
    """A counting sort into the second half of `order`, after a copy of the missing rows."""
    ends, order, place = buffers.ends, buffers.order, len(code)
    for i in range(len(code)):
        ends[code[i]] += 1
    n_missing = np.int64(ends[missing_bin])
    for i in range(len(occupied)):
        ends[occupied[i]], place = place, place + int(np.int64(ends[occupied[i]]))
    for i in range(len(code)):
        order[ends[code[i]]] = i
        ends[code[i]] += 1
    for i in range(len(occupied)):
        ends[occupied[i]] = 0
    for i in range(len(code) - n_missing, len(code)):
        order[i] = order[len(code) + i]
    return int(n_missing)


@jit(internal=True, allocates=False, inline=True)
def _score_classes(
    rows: Array, side: int, node: NodeRows, criterion: SplitCriterion, buffers: SortBuffers
) -> None:
    sums, terms, scores = buffers.sums[0], buffers.sums[1], buffers.scores[side]
    for k in range(criterion.width):
        sums[k] = terms[k] = 0
    whole = total = 0.0
    for place in range(len(rows)):
        i = rows[np.uint64(len(rows) - 1 - place if side else place)]
        weight, slot = node.weight[i], node.slot[i]
        before = sums[slot]
        sums[slot] = after = before + weight
        whole += weight
        if criterion.logarithmic:
            term = after * math.log(after)
            total, terms[slot] = total + (term - terms[slot]), term
            scores[place] = total - whole * math.log(whole)
        else:
            total += weight * (before + after)
            scores[place] = total / whole


@jit(internal=True, allocates=False)
def gather_medians(
    targets: Any, rows: Array, node: NodeRows, value: Array, medians: MedianBuffers
) -> float:
    """After `gather_targets`: the summed mean absolute errors. `value` gets the medians."""
    compile_small()
    each, order = medians.places[0, : len(rows)], medians.places[1, : len(rows)]
    whole, error = node.total[WEIGHT], 0.0
    for i in range(len(rows)):
        each[i] = i
    for t in range(len(value)):
        values, weights, running = medians.values[t], medians.weights[t], 0.0
        sort_by_mean(each, node.weight, node.amount[t], values, order)
        lower = upper = 0
        for r in range(len(rows)):
            i = order[r]
            medians.rank[t, i], values[r], weights[r] = r, targets[t, rows[i]], node.weight[i]
            running += weights[r]
            lower += 2 * running < whole * (1 - _EVEN)
            upper += 2 * running <= whole * (1 + _EVEN)
        value[t] = (values[lower] + values[upper]) / 2
        for r in range(len(rows)):
            values[r] -= value[t]
            error += weights[r] * abs(values[r])
    return float(error / whole)


@jit(internal=True, allocates=False)
def _score_medians(rows: Array, side: int, medians: MedianBuffers, scores: Array) -> None:
    """Minus the absolute error of the first 1, 2, … `rows`, or for `side` 1 of the last."""
    ranks, found = medians.places[0, : len(rows)], medians.places[1]
    for place in range(len(rows)):
        scores[place] = 0
    for t in range(len(medians.rank)):
        for place in range(len(rows)):
            ranks[place] = medians.rank[t, rows[len(rows) - 1 - place if side else place]]
        running_medians(ranks, medians.values[t], medians.weights[t], medians.links, found, scores)


@jit(internal=True, allocates=False)
def running_medians(
    ranks: Array, values: Array, weights: Array, links: Array, found: Array, scores: Array
) -> None:
    """For each start of a sequence: its lower median's rank, and a score less its absolute error.

    The sequence is given by its `ranks` among the sorted `values`. They are taken out of a linked
    list from the last to the first, so that the median moves by about a step for each.
    """
    end, before, after = len(ranks), links[0], links[1]
    # The weight above the median less that below it, and likewise the weighted values.
    m, balance, moment = 0, 0.0, 0.0
    for r in range(end):
        before[r], after[r] = r - 1 if r else end, r + 1
        balance, moment = balance + (r > 0) * weights[r], moment + (r > 0) * weights[r] * values[r]
    for place in range(end - 1, -1, -1):
        while balance > weights[m] and after[m] != end:
            m, balance, moment = _move(m, after[m], balance, moment, values, weights)
        while balance <= -weights[m] and before[m] != end:
            m, balance, moment = _move(m, before[m], balance, moment, values, weights)
        found[place] = m
        scores[place] -= moment - balance * values[m]
        r = int(np.int64(ranks[place]))
        if r == m and place > 0:
            other = before[m] if after[m] == end else after[m]
            m, balance, moment = _move(m, other, balance, moment, values, weights)
        signed = weights[r] if r > m else -weights[r]
        balance, moment = balance - signed, moment - signed * values[r]
        after[before[r]], before[after[r]] = after[r], before[r]


@jit(internal=True, allocates=False, inline=True)
def _move(
    m: int, to: int, balance: float, moment: float, values: Array, weights: Array
) -> tuple[int, float, float]:
    sign, passed = 1.0 if to > m else -1.0, weights[m] * values[m] + weights[to] * values[to]
    return to, balance - sign * (weights[m] + weights[to]), moment - sign * passed
