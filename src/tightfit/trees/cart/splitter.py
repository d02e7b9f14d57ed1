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
from tightfit.trees.cart.histogram import COUNT, FIRST_SUM, WEIGHT
from tightfit.trees.nodes import SUBSET_WORDS

# Categories are ordered by the share of each of at most this many classes or targets.
_MOST_ORDERINGS = 8
_LOST_IN_ROUNDING = 1e-13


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
    """Scratch space, and the set of categories that the best cut so far sends left."""

    left: Array
    order: Array
    keys: Array
    subset: Array


def empty_split_buffers(n_codes: int, n_sums: int) -> SplitBuffers:
    """Room for a column with this many codes, the gap's included."""
    return SplitBuffers(
        np.empty(FIRST_SUM + n_sums),
        np.empty(n_codes, np.uint32),
        np.empty(64 * SUBSET_WORDS),
        np.zeros(SUBSET_WORDS, np.uint64),
    )


@jit(internal=True, allocates=False)
def cut_numbers(
    sums: Array,
    occupied: Array,
    missing_bin: int,
    total: Array,
    criterion: SplitCriterion,
    best: float,
    search: SplitBuffers,
) -> tuple[float, int, int, bool]:
    """(gain, last bin on the left, first on the right, gaps go left). Bins are −1 unless better."""
    best, place, left_weight = _scan(sums, occupied, total, criterion, best, search.left)
    below = above = -1
    has_missing = occupied[-1] == missing_bin
    if place >= 0:
        below, above = int(occupied[place]), int(occupied[place + 1])
    missing_left = not has_missing and 2 * left_weight > total[WEIGHT] * (1 + 1e-9)
    if has_missing:
        order = search.order[: len(occupied)]
        for i in range(len(order)):
            order[i] = occupied[i - 1]
        best, place, _ = _scan(sums, order, total, criterion, best, search.left)
        # The gaps alone were already tried, on the right.
        if place > 0:
            below, above, missing_left = int(order[place]), int(order[place + 1]), True
    return best, below, above, missing_left


@jit(internal=True, allocates=False)
def cut_categories(
    sums: Array,
    occupied: Array,
    missing_bin: int,
    total: Array,
    criterion: SplitCriterion,
    best: float,
    search: SplitBuffers,
) -> tuple[float, bool]:
    """(gain, whether it is better). If so, `search.subset` has the codes that go left.

    For two classes or one target, the best subset is a cut of the categories sorted by their mean.
    """
    compile_small()
    order, improved = search.order[: len(occupied)], False
    n_sums = int(np.int64(criterion.width)) - FIRST_SUM
    for k in range(1 if criterion.two_classes else min(n_sums, _MOST_ORDERINGS)):
        _sort_by_mean(sums, occupied, criterion.width, np.uint64(FIRST_SUM + k), search.keys, order)
        best, place, left_weight = _scan(sums, order, total, criterion, best, search.left)
        if place >= 0:
            improved = True
            # Categories that are absent here follow the gaps, or else the heavier side.
            others_left = 2 * left_weight > total[WEIGHT] * (1 + 1e-9)
            for i in range(len(order)):
                if order[i] == missing_bin:
                    others_left = i <= place
            _write_subset(order, place, others_left, search.subset)
    return best, improved


@jit(internal=True, allocates=False)
def _sort_by_mean(
    sums: Array, occupied: Array, width: Any, slot: Any, keys: Array, order: Array
) -> None:
    compile_small()
    for i in range(len(occupied)):
        key = sums[occupied[i] * width + slot] / sums[occupied[i] * width]
        place = i
        while place > 0 and keys[place - 1] - key > _LOST_IN_ROUNDING * abs(key):
            keys[place], order[place] = keys[place - 1], order[place - 1]
            place -= 1
        keys[place], order[place] = key, occupied[i]


@jit(internal=True, allocates=False)
def _write_subset(order: Array, place: int, others_left: bool, subset: Array) -> None:
    compile_small()
    for word in range(SUBSET_WORDS):
        subset[word] = ~np.uint64(0) if others_left else np.uint64(0)
    for i in range(len(order)):
        if (i <= place) != others_left:
            subset[order[i] >> 6] ^= np.uint64(1) << np.uint64(order[i] & 63)


@jit(internal=True, allocates=False)
def _scan(
    sums: Array, order: Array, total: Array, criterion: SplitCriterion, best: float, left: Array
) -> tuple[float, int, float]:
    """The gain, the last place on the left (−1 if `best` stands) and the left side's weight."""
    if not criterion.logarithmic and (criterion.two_classes or criterion.width == FIRST_SUM + 1):
        return _scan_one_sum(sums, order, total, criterion, best)
    chosen, chosen_weight = -1, 0.0
    for k in range(criterion.width):
        left[k] = 0
    for place in range(len(order) - 1):
        first = order[place] * criterion.width
        for k in range(criterion.width):
            left[k] += sums[first + np.uint64(k)]
        if _is_allowed(left[WEIGHT], left[COUNT], total, criterion):
            gain = _gain(left, total, criterion)
            if gain > best + criterion.tie:
                best, chosen, chosen_weight = gain, place, left[WEIGHT]
    return best, chosen, chosen_weight


@jit(internal=True, allocates=False)
def _scan_one_sum(
    sums: Array, order: Array, total: Array, criterion: SplitCriterion, best: float
) -> tuple[float, int, float]:
    """The common case, in registers. A second class gains as much as the first."""
    whole, mean = total[WEIGHT], total[FIRST_SUM] / total[WEIGHT]
    factor = 2 * whole if criterion.two_classes else whole
    weight = count = amount = chosen_weight = 0.0
    chosen = -1
    for place in range(len(order) - 1):
        first = order[place] * criterion.width
        weight += sums[first]
        count += sums[first + np.uint64(COUNT)]
        amount += sums[first + np.uint64(FIRST_SUM)]
        excess = amount - weight * mean
        gain = factor * (excess / weight) * (excess / (whole - weight))
        if gain > best + criterion.tie and _is_allowed(weight, count, total, criterion):
            best, chosen, chosen_weight = gain, place, weight
    return best, chosen, chosen_weight


@jit(internal=True, allocates=False)
def _is_allowed(weight: float, count: float, total: Array, criterion: SplitCriterion) -> bool:
    lighter = min(weight, total[WEIGHT] - weight)
    fewer = min(count, total[COUNT] - count)
    return bool(
        (lighter > 0) & (lighter >= criterion.least_weight) & (fewer >= criterion.least_count)
    )


@jit(internal=True, allocates=False)
def _gain(left: Array, total: Array, criterion: SplitCriterion) -> float:
    whole, weight, gain = total[WEIGHT], left[WEIGHT], 0.0
    share = weight / whole
    if not criterion.logarithmic:
        for k in range(FIRST_SUM, np.int64(criterion.width)):
            gain += (left[np.uint64(k)] - share * total[np.uint64(k)]) ** 2
        return float(gain / share / (whole - weight))
    for k in range(FIRST_SUM, np.int64(criterion.width)):
        for amount, part in ((left[k], share), (total[k] - left[k], (whole - weight) / whole)):
            if amount > _LOST_IN_ROUNDING * total[k]:
                gain += amount * math.log(amount / total[k] / part)
            elif criterion.needs_positive_sums:
                return -math.inf
    return gain
