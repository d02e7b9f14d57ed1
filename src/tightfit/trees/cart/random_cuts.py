"""One cut of a column, drawn at random, as extremely randomised trees take it."""

import math
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.types import Array
from tightfit.trees.cart.histogram import COUNT, FIRST_SUM, WEIGHT, BinSums, NodeRows, list_codes
from tightfit.trees.cart.sorted_rows import MedianBuffers, cut_sorted
from tightfit.trees.cart.splitter import (
    SplitBuffers,
    SplitCriterion,
    gain_of,
    is_allowed,
    is_heavier,
)
from tightfit.trees.categories import write_subset

# Past this many rows, it pays to turn a threshold into a code.
_FEW_ROWS = 48


@jit(internal=True, allocates=False, inline=True)
def _draw_bits(random: Array) -> Any:
    random[0] += STRIDE
    return np.int64(mix(random[0]) >> np.uint64(11))


@jit(internal=True, allocates=False, inline=True)
def _draw_cut(bins: Any, j: int, codes: Array, random: Array) -> tuple[float, int]:
    """A threshold, uniform between the least and the greatest value among these codes.

    It is NaN if there is but one code. Also whether missing values go left, or −1 if none is.
    """
    missing = np.uint32(bins.n_bins[j])
    least, top = missing, np.uint32(0)
    for i in range(len(codes)):
        least, top = min(least, codes[i]), max(top, codes[i])
    greatest = top
    if top == missing:
        greatest = least
        for code in codes:
            greatest = max(greatest, code if code < missing else least)
    if least == greatest:
        return math.inf if least < top else math.nan, 0
    low, high = bins.low[bins.start[j] + least], bins.low[bins.start[j] + greatest]
    bits = _draw_bits(random)
    threshold = (1 - bits * 2.0**-53) * low + bits * 2.0**-53 * high
    return threshold if low <= threshold < high else low, bits & 1 if top == missing else -1


@jit(internal=True, allocates=False, inline=True)
def between_bins(bins: Any, j: int, threshold: float) -> tuple[int, float]:
    """The last bin that begins at or below a threshold, and the threshold moved out of that bin."""
    place, remaining = bins.start[j], bins.n_bins[j]
    while remaining > 1:
        half = remaining >> 1
        place, remaining = place + half * (bins.low[place + half] <= threshold), remaining - half
    return place - bins.start[j], max(threshold, bins.high[place])


@jit(internal=True, allocates=False, inline=True)
def cut_rows_at_random(
    bins: Any,
    j: int,
    node: NodeRows,
    criterion: SplitCriterion,
    medians: MedianBuffers | None,
    search: SplitBuffers,
    random: Array,
) -> tuple[float, float, bool]:
    """(gain, threshold or NaN, missing left) for the codes in `node`, which become sides."""
    code, low = node.code[: int(node.total[COUNT])], bins.low[bins.start[j] :]
    threshold, gaps_left = _draw_cut(bins, j, code, random)
    if math.isnan(threshold):
        return -math.inf, threshold, False
    missing = np.uint32(bins.n_bins[j])
    if len(code) <= _FEW_ROWS:
        for i in range(len(code)):
            code[i] = gaps_left > 0 if code[i] == missing else low[code[i]] <= threshold
    else:
        last_left = np.uint32(between_bins(bins, j, threshold)[0])
        for i in range(len(code)):
            code[i] = gaps_left > 0 if code[i] == missing else code[i] <= last_left
    gain, heavier = _gain_of_sides(node, criterion, medians, search.left)
    return gain, threshold, heavier if gaps_left < 0 else gaps_left > 0


@jit(internal=True, allocates=False)
def cut_bins_at_random(
    bins: Any,
    j: int,
    sums: Array,
    occupied: Array,
    total: Array,
    criterion: SplitCriterion,
    left: Array,
    random: Array,
) -> tuple[float, int, float, bool]:
    """(gain, last bin on the left or −1, threshold, missing left) for a histogram."""
    compile_small()
    threshold, gaps_left = _draw_cut(bins, j, occupied, random)
    if math.isnan(threshold):
        return -math.inf, -1, threshold, False
    last_left, threshold = between_bins(bins, j, threshold)
    for k in range(criterion.width):
        left[k] = 0
        for code in occupied:
            if code <= last_left or (gaps_left > 0 and code == bins.n_bins[j]):
                left[k] += sums[code * criterion.width + np.uint64(k)]
    gain, heavier = _judge(left, total, criterion)
    return gain, last_left, threshold, heavier if gaps_left < 0 else gaps_left > 0


@jit(internal=True, allocates=False)
def cut_categories_at_random(
    missing_bin: int,
    node: NodeRows,
    criterion: SplitCriterion,
    medians: MedianBuffers | None,
    best: float,
    histogram: BinSums,
    search: SplitBuffers,
    random: Array,
    subset: Array,
) -> tuple[float, int, int, bool]:
    """As `cut_categories`, for a set to which each category belongs by the toss of a coin."""
    compile_small()
    code, goes_left = node.code[: int(node.total[COUNT])], search.keys
    occupied = histogram.occupied[: list_codes(histogram, code, missing_bin + 1)]
    if len(occupied) < 2:
        return best, 0, 0, False
    for category in occupied:
        goes_left[category] = _draw_bits(random) & 1
    goes_left[occupied[0]] = 1 - goes_left[occupied[1 + below(mix(random[0]), len(occupied) - 1)]]
    for i in range(len(code)):
        code[i] = goes_left[code[i]] > 0
    gain, heavier = _gain_of_sides(node, criterion, medians, search.left)
    if not gain > best + criterion.tie:
        return best, 0, 0, True
    missing_left = goes_left[missing_bin] > 0 if occupied[-1] == missing_bin else heavier
    rule, n_words = write_subset(occupied, goes_left, missing_left, missing_bin, subset)
    return gain, rule, n_words, True


@jit(internal=True, allocates=False, inline=True, fast=True)
def _gain_of_sides(
    node: NodeRows, criterion: SplitCriterion, medians: MedianBuffers | None, left: Array
) -> tuple[float, bool]:
    """The gain of sending left the rows of code 1, and whether they are the heavier side."""
    goes_left = node.code[: int(node.total[COUNT])]
    if medians is not None:
        sides = medians.places[1, :2]
        sides[0], sides[1] = 1, 0
        cut = cut_sorted(sides, len(sides), node, criterion, -math.inf, medians.sorting, medians)
        return cut[0], cut[3]
    weight, count, first = 0.0, 0, 0.0
    for i in range(len(goes_left)):
        side, own, amount = goes_left[i] != 0, node.weight[i], node.amount[0, i]
        weight, count = weight + (own if side else 0.0), count + side
        first += amount if side & (node.slot[i] == FIRST_SUM) else 0.0
    left[WEIGHT], left[COUNT], left[FIRST_SUM] = weight, count, first
    if criterion.two_classes:
        left[FIRST_SUM + 1] = weight - first
    elif criterion.width > FIRST_SUM + 1:
        for k in range(FIRST_SUM, np.int64(criterion.width)):
            left[k] = 0
        for t in range(len(node.amount)):
            for i in range(len(goes_left)):
                left[np.uint64(node.slot[i] + t)] += goes_left[i] * node.amount[t, i]
    return _judge(left, node.total, criterion)


@jit(internal=True, allocates=False, inline=True)
def _judge(left: Array, total: Array, criterion: SplitCriterion) -> tuple[float, bool]:
    allowed = is_allowed(left[WEIGHT], left[COUNT], left[FIRST_SUM], total, criterion)
    gain = gain_of(left, total, criterion) if allowed else -math.inf
    return gain, is_heavier(left[WEIGHT], total)
