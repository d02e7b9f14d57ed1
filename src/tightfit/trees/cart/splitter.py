"""The best way to cut one column's histogram in two.

With weight w and sums sₖ, a group's impurity times its weight is a constant less its score. The
score is Σsₖ²/w for squared error, and for Gini, which is squared error on class indicators. It is
Σsₖ·ln(sₖ/w) for Poisson deviance, and likewise for entropy. A cut gains its sides' scores less the
node's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.cart.histogram import COUNT, DIRECTION, FIRST_SUM, WEIGHT

_LOST_IN_ROUNDING = 1e-13
_LIGHTEST = 1e-300


class SplitCriterion(NamedTuple):
    """What a cut is judged by. It must beat the best so far by `tie`, so rounding decides nothing.

    `least_count` is zero where counts are not kept.
    """

    width: Any
    two_classes: bool
    logarithmic: bool
    needs_positive_sums: bool
    least_count: float
    least_weight: float
    tie: float


class SplitBuffers(NamedTuple):
    """Room for one side's sums, for two numbers per code, and for one per row."""

    left: Array
    order: Array
    keys: Array
    amount: Array


@jit(internal=True, allocates=False, inline=True)
def cut_numbers(
    sums: Array,
    occupied: Array,
    missing_bin: int,
    total: Array,
    criterion: SplitCriterion,
    best: float,
    search: SplitBuffers,
) -> tuple[float, int, int, bool]:
    """(gain, last bin on the left, first on the right, missing left). Bins are −1 unless better."""
    below = above = -1
    has_missing, missing_left, order = occupied[-1] == missing_bin, False, occupied
    # Missing values come last, and then, if there are any, first. Alone they are tried only once.
    for shift in range(1 + has_missing):
        gain, place, left_weight = scan(sums, order, total, criterion, best, search.left)
        if place >= shift:
            best, below, above = gain, int(order[place]), int(order[place + 1])
            missing_left = shift > 0 if has_missing else is_heavier(left_weight, total)
        order = search.order[: len(occupied) * has_missing]
        for i in range(len(order)):
            order[i] = occupied[i - 1]
    return best, below, above, missing_left


@jit(internal=True, allocates=False)
def sort_by_mean(
    occupied: Array, weights: Array, amounts: Array, means: Array, order: Array
) -> None:
    """Shell sort. Means that differ by rounding alone go by their codes."""
    compile_small()
    for i in range(len(occupied)):
        order[i], means[occupied[i]] = occupied[i], amounts[occupied[i]] / weights[occupied[i]]
    stride = len(order)
    while stride > 1:
        stride = max(1, stride * 5 // 11)
        for i in range(stride, len(order)):
            code, place, slack = order[i], i, _LOST_IN_ROUNDING * abs(means[order[i]])
            while place >= stride:
                other = order[place - stride]
                excess = means[other] - means[code]
                if excess < -slack or (excess <= slack and other < code):
                    break
                order[place], place = other, place - stride
            order[place] = code


@jit(internal=True, allocates=False)
def scan(
    sums: Array, order: Array, total: Array, criterion: SplitCriterion, best: float, left: Array
) -> tuple[float, int, float]:
    """The gain, the last place on the left (−1 if `best` stands) and the left side's weight."""
    # With a constant `stop` the compiler makes a copy that keeps all in registers.
    if not criterion.logarithmic and (criterion.two_classes or criterion.width == FIRST_SUM + 1):
        return _scan(sums, order, total, criterion, best, left, np.uint64(FIRST_SUM))
    return _scan(sums, order, total, criterion, best, left, criterion.width)


@jit(internal=True, allocates=False, inline=True)
def _scan(
    sums: Array, order: Array, total: Array, criterion: Any, best: float, left: Array, stop: Any
) -> tuple[float, int, float]:
    """It adds up the first sum, and others before `stop`. A second class mirrors the first."""
    mirrored, whole = criterion.two_classes and not criterion.logarithmic, total[WEIGHT]
    chosen, scale, mean = -1, 1 / whole, total[FIRST_SUM] / whole
    per_gain = 0.0 if criterion.logarithmic else scale / (1 + mirrored)
    weight = count = amount = chosen_weight = 0.0
    bar = max(best, 0.0) * per_gain
    for k in range(stop):
        left[k] = 0
    for place in range(len(order) - 1):
        first = order[place] * criterion.width
        weight, count = weight + sums[first], count + sums[first + np.uint64(COUNT)]
        amount, share = amount + sums[first + np.uint64(FIRST_SUM)], weight * scale
        squares = ((amount - weight * mean) * scale) ** 2
        for k in range(np.uint64(FIRST_SUM + 1), stop):
            left[k] += sums[first + k]
            squares += ((left[k] - share * total[k]) * scale) ** 2
        # Most cuts are turned down with no division.
        if squares >= bar * share * ((whole - weight) * scale):
            left[WEIGHT], left[FIRST_SUM] = weight, amount
            if mirrored:
                left[FIRST_SUM + 1] = weight - amount
            gain = gain_of(left, total, criterion)
            if gain > best + criterion.tie and is_allowed(weight, count, amount, total, criterion):
                best, bar, chosen, chosen_weight = gain, gain * per_gain, place, weight
    return best, chosen, chosen_weight


@jit(internal=True, allocates=False, inline=True)
def is_allowed(weight: float, count: float, amount: float, total: Array, criterion: Any) -> bool:
    """Whether the left side may have this weight, count and first sum."""
    lighter, fewer = min(weight, total[WEIGHT] - weight), min(count, total[COUNT] - count)
    wrong_way = total[DIRECTION] * (amount * total[WEIGHT] - weight * total[FIRST_SUM]) > 0
    large = (lighter > 0) & (lighter >= criterion.least_weight) & (fewer >= criterion.least_count)
    return bool(large & (not wrong_way))


@jit(internal=True, allocates=False, inline=True)
def is_heavier(weight: float, total: Array) -> bool:
    """Whether a side has over half the weight, and so gets missing values if training had none."""
    return bool(2 * weight > total[WEIGHT] * (1 + 1e-9))


@jit(internal=True, allocates=False, inline=True)
def gain_of(left: Array, total: Array, criterion: SplitCriterion) -> float:
    whole, weight, gain = total[WEIGHT], left[WEIGHT], 0.0
    share = weight / whole
    if not criterion.logarithmic:
        # Not as a square, which would vanish in a node of very light rows.
        per_weight = 1 / max(weight, _LIGHTEST)
        for k in range(FIRST_SUM, np.int64(criterion.width)):
            excess = left[np.uint64(k)] - share * total[np.uint64(k)]
            gain += excess * per_weight * excess
        return float(gain * (whole / (whole - weight)))
    for k in range(FIRST_SUM, np.int64(criterion.width)):
        for amount, part in ((left[k], share), (total[k] - left[k], (whole - weight) / whole)):
            if amount > _LOST_IN_ROUNDING * total[k]:
                gain += amount * math.log(amount / total[k] / part)
            elif criterion.needs_positive_sums:
                return -math.inf
    return gain
