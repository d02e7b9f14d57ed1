"""The best split of one column, from its histogram.

A node with sums G and H and value v lowers twice the loss by −2Gv − (H + λ)v², to second order.
A split's gain is its children's loss reduction less its own.

With T = H + 2λ, the children's loss reduction is at most G²/T + T·s, and equal to it unless a
monotonic bound holds them back. Here s = (G_left − H_left·G/T)² / (H_left·H_right) is the cut's
spread, with λ in each H. That bound needs no division, and rules most cuts out.
"""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.types import Array
from tightfit.trees.boosting.growth.state import CODES, NONE

# In a node, bins with fewer rows have too noisy a mean to be ranked, and move as one.
CATEGORY_SUPPORT = 10
# A gain below this share of the node's loss reduction is rounding.
_NOISE = 1e-11
_DROP_LOW_BITS = 2.0**24 + 1
# Ranking keeps a histogram of one column, and then the code at each of its places.
_PLACES = 2 * (CODES + 1)
RANKING_WORDS = _PLACES + CODES
_U = np.uint64


@jit(internal=True, allocates=False)
def value_and_loss_reduction(
    gradient: int, packed: int, node: Any, plan: Any
) -> tuple[float, float]:
    """Of rows with these sums, whose value must keep to the bounds of `node`."""
    curvature = (packed >> plan.count_bits) + plan.l2
    value = -gradient / curvature
    value = node.low if value < node.low else node.high if value > node.high else value
    return value, -value * (2.0 * gradient + curvature * value)


@jit(internal=True, allocates=False)
def wins_tie(column: int, other: int, plan: Any) -> bool:
    """The first column wins, but in Friedman's boosting each tree has an order of its own.

    Its tiny leaves tie often, and new rows are predicted better if all tied columns get a turn.
    Every second tree reverses the order before it, so two columns share their turns evenly.
    """
    if not plan.first_order:
        return column < other
    turn, backwards = STRIDE * _U(plan.n_trees // 2 + 1), plan.n_trees % 2 == 1
    return column != other and (mix(turn + _U(column)) < mix(turn + _U(other))) != backwards


@jit(internal=True, allocates=False)
def search(
    columns: Array,
    histogram: Array,
    base: int,
    allowed: Array,
    candidate: Any,
    plan: Any,
    ranking: Array | None,
) -> None:
    """Write into `candidate` any better split on these columns. `histogram` begins at word `base`.

    Bins are cut in their order, or for categories in that of their mean. Missing values and rare
    categories try both sides; if there are none, they get the side with more rows.
    """
    mask, fewest = (1 << plan.count_bits) - 1, plan.min_count
    most = (candidate.packed & mask) - fewest
    reduction = value_and_loss_reduction(candidate.gradient, candidate.packed, candidate, plan)[1]
    inverse = 1 / ((candidate.packed >> plan.count_bits) + 2 * plan.l2)
    for k in range(len(columns)):
        column = columns[k]
        if not allowed[_U(column.index)]:
            continue
        sums, n_bins = histogram[_U(column.first_word - base) :], column.n_bins
        # In a sparse table, most columns have no entry in the node.
        if sums[_U(2 * column.zero + 1)] == candidate.packed:
            continue
        if ranking is not None and column.is_categorical:
            sums, n_bins = ranking, _rank(sums, n_bins, candidate, plan, ranking)
        rest_gradient, rest_packed = sums[_U(2 * n_bins)], sums[_U(2 * n_bins + 1)]
        for rest_left in range(1 + (rest_packed != 0)):
            gradient, packed = rest_gradient * rest_left, rest_packed * rest_left
            low, high = fewest, most
            if ranking is not None and plan.random_cuts:
                drawn = mix(_U(candidate.seed) - STRIDE * _U(column.index + 1))
                high = _left_count(sums, n_bins, packed, mask, fewest, most, drawn)
                low = max(fewest, high)
            wholes = n_bins, gradient, packed, low, high
            if _scan(sums, wholes, reduction, inverse, column, candidate, plan):
                fewer_left = 2 * (candidate.left_packed & mask) <= candidate.packed & mask
                _set_sides(candidate, n_bins, rest_left == 0 if rest_packed else fewer_left)
                if ranking is not None and column.is_categorical:
                    _unrank(candidate.goes_right, ranking, n_bins, candidate.last_bin)


@jit(internal=True, allocates=False)
def _left_count(
    sums: Array, n_bins: int, packed: int, mask: int, fewest: int, most: int, drawn: Any
) -> int:
    """The rows on the left of the cut that is nearest above a random one of the node's rows."""
    goal, count = fewest + below(drawn, most - fewest + 1), 0
    for b in range(n_bins):
        packed += sums[_U(2 * b + 1)]
        if packed & mask > most or count >= goal:
            break
        count = packed & mask
    return count


@jit(internal=True, allocates=False, inline=True)
def _scan(
    sums: Array,
    wholes: Any,
    reduction: float,
    inverse: float,
    column: Any,
    candidate: Any,
    plan: Any,
) -> bool:
    """Try each cut that has between `fewest` and `most` rows on the left.

    `reduction` is the node's own, and `inverse` is its 1/T.
    """
    n_bins, gradient, packed, fewest, most = wholes
    all_gradient, all_packed, bits = candidate.gradient, candidate.packed, plan.count_bits
    mask, l2, total = (1 << bits) - 1, plan.l2, (all_packed >> bits) + 2 * plan.l2
    mean, found = all_gradient * inverse, NONE
    # A cut needs a spread above `bar` to gain as much as the candidate.
    no_gain, per_gain = reduction * (1 - 1e-10) * inverse - mean * mean, (1 - 1e-8) * inverse
    bar = no_gain + candidate.gain * per_gain
    for b in range(n_bins):
        gradient += sums[_U(2 * b)]
        packed += sums[_U(2 * b + 1)]
        if packed & mask < fewest:
            continue
        if packed & mask > most:
            break
        hessian = (packed >> bits) + l2
        excess = gradient - mean * hessian
        if excess * excess <= bar * hessian * (total - hessian) or sums[_U(2 * b + 1)] == 0:
            continue
        left, left_reduction = value_and_loss_reduction(gradient, packed, candidate, plan)
        right, right_reduction = value_and_loss_reduction(
            all_gradient - gradient, all_packed - packed, candidate, plan
        )
        # Gains keep 29 bits, so that rounding does not settle a tie.
        gain = left_reduction + right_reduction - reduction
        gain = gain * _DROP_LOW_BITS - (gain * _DROP_LOW_BITS - gain)
        enough_hessian = min(packed, all_packed - packed) >> bits >= plan.min_hessian
        tie = gain == candidate.gain and wins_tie(column.index, candidate.column, plan)
        better = ((gain > candidate.gain) | tie) & (gain > _NOISE * abs(reduction))
        if enough_hessian & better & (column.direction * (right - left) >= 0):
            candidate.gain, candidate.last_bin, found = gain, b, b
            candidate.column, candidate.direction = column.index, column.direction
            candidate.left_gradient, candidate.left_packed = gradient, packed
            bar = no_gain + gain * per_gain
    if found != NONE and plan.first_order and not column.is_categorical:
        # The cut goes halfway across any bins that are empty in this node.
        above = found + 1
        while above < n_bins and sums[_U(2 * above + 1)] == 0:
            above += 1
        candidate.last_bin = (found + above - 1) // 2 if above < n_bins else found
    return found != NONE


@jit(internal=True, allocates=False)
def _set_sides(candidate: Any, n_bins: int, rest_right: bool) -> None:
    compile_small()
    goes_right, n_left = candidate.goes_right, candidate.last_bin + 1
    for code in range(n_left):
        goes_right[code] = 0
    for code in range(CODES - n_left):
        goes_right[_U(n_left + code)] = 1
    goes_right[min(n_bins, CODES - 1)] = rest_right


@jit(internal=True, allocates=False)
def _unrank(goes_right: Array, ranking: Array, n_ranked: int, last_left: int) -> None:
    compile_small()
    rest_right = goes_right[n_ranked]
    for code in range(CODES):
        goes_right[code] = rest_right
    for b in range(n_ranked):
        goes_right[ranking[_PLACES + b]] = b > last_left


@jit(internal=True, allocates=False)
def _rank(sums: Array, n_bins: int, node: Any, plan: Any, scratch: Array) -> int:
    """Sort the common categories into `scratch` by their smoothed mean, and count them.

    The others follow as one bin.
    """
    compile_small()
    bits, n_ranked = plan.count_bits, 0
    support = min(CATEGORY_SUPPORT, plan.min_count)
    for code in range(n_bins + 1):
        if sums[2 * code + 1] & ((1 << bits) - 1) >= support:
            mean = sums[2 * code] / ((sums[2 * code + 1] >> bits) + plan.smoothing)
            # A positive float sorts as its bits do, so the means can wait in the first words.
            key, place = np.float64(abs(mean)).view(np.int64), n_ranked
            key = -key if mean < 0 else key
            while place > 0 and scratch[_U(place - 1)] > key:
                scratch[_U(place)] = scratch[_U(place - 1)]
                scratch[_U(_PLACES + place)] = scratch[_U(_PLACES + place - 1)]
                place -= 1
            scratch[place], scratch[_PLACES + place] = key, code
            n_ranked += 1
    gradient, packed = node.gradient, node.packed
    for b in range(n_ranked):
        code = scratch[_PLACES + b]
        gradient, packed = gradient - sums[2 * code], packed - sums[2 * code + 1]
        scratch[2 * b], scratch[2 * b + 1] = sums[2 * code], sums[2 * code + 1]
    scratch[2 * n_ranked], scratch[2 * n_ranked + 1] = gradient, packed
    return n_ranked
