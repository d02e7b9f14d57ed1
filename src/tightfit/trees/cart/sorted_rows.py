"""The best cut of a column from its rows in order, where a histogram is too wide or no use.

One more row changes one class's sum, so a side's score follows at a cost that does not grow with
the number of classes. Each side is summed from its own end, so that nothing cancels. Medians do not
follow from sums at all.
"""

import math
from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.trees.cart.histogram import COUNT, FIRST_SUM, NodeRows
from tightfit.trees.cart.medians import MedianBuffers, score_medians
from tightfit.trees.cart.splitter import SplitCriterion, is_allowed, is_heavier

# Sorting a row costs about as much as this many of a histogram's sums.
SUMS_PER_ROW = 10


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
                score_medians(rows, side, medians, buffers.scores[side])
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
