"""The best split of one column, from its histogram.

A node with sums G and H and value v lowers twice the loss by −2Gv − (H + λ)v², to second order.
A split's gain is its children's loss reduction less its own.
"""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.boosting.state import CODES, NONE, ROUNDER, ROUNDER_BITS, BinnedTable

# In a node, bins with fewer rows have too noisy a mean to be ranked, and move as one.
CATEGORY_SUPPORT = 10
# A gain below this share of the node's loss reduction is rounding.
_NOISE = 1e-11
_DROP_LOW_BITS = 2.0**24 + 1
# A scan keeps three numbers for each cut. The gaps keep them from competing for places in cache.
_GRADIENTS, _PACKED, _SPREADS, SCAN_WORDS = (k * (CODES + 8) for k in range(4))
# Ranking keeps a histogram of one column, and then the code at each of its places.
RANKING_WORDS = 3 * CODES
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
def search(
    table: BinnedTable,
    histogram: Array,
    span: Array,
    allowed: Array,
    candidate: Any,
    plan: Any,
    scratch: Array,
    ranking: Array | None,
) -> None:
    """Write into `candidate` any better split on the columns span[0] … span[-1] − 1.

    `histogram` begins at the first of them. Bins are cut in their order, or for categories in that
    of their mean. Missing values and rare categories try both sides; if there are none, they get
    the side with more rows.
    """
    mask, base = (1 << plan.count_bits) - 1, table.first_word[span[0]]
    for j in range(span[0], span[-1]):
        if not allowed[_U(j)]:
            continue
        sums = histogram[table.first_word[_U(j)] - base : table.first_word[_U(j + 1)] - base]
        ordered, n_ordered = sums, len(sums) // 2 - 1
        rest_gradient, rest_packed = sums[-2], sums[-1]
        if ranking is not None and table.is_categorical[j]:
            ordered, n_ordered = ranking, _rank(sums, plan, ranking)
            rest_gradient, rest_packed = candidate.gradient, candidate.packed
            for b in range(n_ordered):
                rest_gradient -= ordered[2 * b]
                rest_packed -= ordered[2 * b + 1]
        for rest_left in range(1 + (rest_packed != 0)):
            gradient, packed = rest_gradient * rest_left, rest_packed * rest_left
            top = _spreads(ordered, n_ordered, gradient, packed, candidate, plan, scratch)
            if top > candidate.bar and _best_cut(
                ordered, n_ordered, top, table.direction[j], candidate, plan, scratch
            ):
                fewer_left = 2 * (candidate.left_packed & mask) <= candidate.packed & mask
                candidate.column = j
                _set_sides(candidate, n_ordered, rest_left == 0 if rest_packed else fewer_left)
                if ranking is not None and table.is_categorical[j]:
                    _unrank(candidate.goes_right, ranking, n_ordered, candidate.last_bin)


@jit(internal=True, allocates=False)
def _set_sides(candidate: Any, n_bins: int, rest_right: bool) -> None:
    compile_small()
    goes_right, n_left = candidate.goes_right, candidate.last_bin + 1
    for code in range(n_left):
        goes_right[code] = 0
    for code in range(CODES - n_left):
        goes_right[_U(n_left + code)] = 1
    goes_right[n_bins] = rest_right


@jit(internal=True, allocates=False)
def _unrank(goes_right: Array, ranking: Array, n_ranked: int, last_left: int) -> None:
    compile_small()
    rest_right = goes_right[n_ranked]
    for code in range(CODES):
        goes_right[code] = rest_right
    for b in range(n_ranked):
        goes_right[ranking[2 * CODES + b]] = b > last_left


@jit(internal=True, allocates=False, inline=True)
def _spreads(
    sums: Array, n_bins: int, gradient: int, packed: int, node: Any, plan: Any, scratch: Array
) -> float:
    """Each cut's sums and spread, with `gradient` and `packed` on the left to begin with.

    With T = H + 2λ, the two sides lower the loss by at most G²/T + T·spread. This has no branch, so
    it vectorises. A cut that breaks a limit has no spread. Returns the largest.
    """
    bits, l2, least = _U(plan.count_bits), plan.l2, plan.min_hessian + plan.l2
    mask, fewest = (1 << plan.count_bits) - 1, plan.min_count
    most, total = (node.packed & mask) - fewest, (node.packed >> plan.count_bits) + 2 * l2
    mean, top = node.gradient / total, 0
    for b in range(n_bins):
        gradient += sums[_U(2 * b)]
        packed += sums[_U(2 * b + 1)]
        scratch[_U(_GRADIENTS + b)], scratch[_U(_PACKED + b)] = gradient, packed
    for b in range(3):
        scratch[_U(_PACKED + n_bins + b)] = 0
    for b in range((n_bins + 3) & -4):
        packed = scratch[_U(_PACKED + b)]
        left = _as_float(np.int64(_U(packed) >> bits)) + l2
        excess, right = _as_float(scratch[_U(_GRADIENTS + b)]) - mean * left, total - left
        fits = (
            (fewest <= packed & mask) & (packed & mask <= most) & (left >= least) & (right >= least)
        )
        # A positive float sorts as its bits do, and a maximum of integers vectorises.
        spread = np.float64(excess * excess / (left * right)).view(np.int64) if fits else 0
        scratch[_U(_SPREADS + b)] = spread
        top = spread if spread > top else top
    return np.int64(top).view(np.float64)


@jit(internal=True, allocates=False)
def _as_float(whole: Any) -> Any:
    return np.int64(whole + ROUNDER_BITS).view(np.float64) - ROUNDER


@jit(internal=True, allocates=False)
def _best_cut(
    sums: Array, n_bins: int, top: float, direction: int, candidate: Any, plan: Any, scratch: Array
) -> bool:
    """Work out the gain of each cut whose spread could beat the candidate."""
    compile_small()
    all_gradient, all_packed, found = candidate.gradient, candidate.packed, NONE
    loss_reduction = value_and_loss_reduction(all_gradient, all_packed, candidate, plan)[1]
    total = (all_packed >> plan.count_bits) + 2 * plan.l2
    # With no constraint in play, the largest spread is the largest gain.
    free = (direction == 0) & (candidate.low == -np.inf) & (candidate.high == np.inf)
    bar = top * (1 - 1e-7) if free else candidate.bar
    for b in range(n_bins):
        if np.int64(scratch[_U(_SPREADS + b)]).view(np.float64) <= bar or sums[_U(2 * b + 1)] == 0:
            continue
        gradient, packed = scratch[_U(_GRADIENTS + b)], scratch[_U(_PACKED + b)]
        left, left_reduction = value_and_loss_reduction(gradient, packed, candidate, plan)
        right, right_reduction = value_and_loss_reduction(
            all_gradient - gradient, all_packed - packed, candidate, plan
        )
        # Gains keep 29 bits, so that a tie goes to the first split and not to rounding.
        gain = left_reduction + right_reduction - loss_reduction
        gain = gain * _DROP_LOW_BITS - (gain * _DROP_LOW_BITS - gain)
        better = (gain > candidate.gain) & (gain > _NOISE * abs(loss_reduction))
        if better & (direction * (right - left) >= 0):
            candidate.gain, candidate.last_bin, found = gain, b, b
            candidate.left_gradient, candidate.left_packed = gradient, packed
            needed = (loss_reduction + gain) * (1 - 1e-10) / total - (all_gradient / total) ** 2
            candidate.bar = needed if needed > 0 else 0.0
            bar = needed if needed > bar else bar
    return found != NONE


@jit(internal=True, allocates=False)
def _rank(sums: Array, plan: Any, scratch: Array) -> int:
    """Sort the common categories into `scratch` by their smoothed mean, and count them."""
    compile_small()
    bits, n_ranked = plan.count_bits, 0
    support = min(CATEGORY_SUPPORT, plan.min_count)
    for code in range(len(sums) // 2):
        if sums[2 * code + 1] & ((1 << bits) - 1) >= support:
            mean = sums[2 * code] / ((sums[2 * code + 1] >> bits) + plan.smoothing)
            # A positive float sorts as its bits do, so the means can wait in the first words.
            key, place = np.float64(abs(mean)).view(np.int64), n_ranked
            key = -key if mean < 0 else key
            while place > 0 and scratch[_U(place - 1)] > key:
                scratch[_U(place)] = scratch[_U(place - 1)]
                scratch[_U(2 * CODES + place)] = scratch[_U(2 * CODES + place - 1)]
                place -= 1
            scratch[place], scratch[2 * CODES + place] = key, code
            n_ranked += 1
    for b in range(n_ranked):
        code = scratch[2 * CODES + b]
        scratch[2 * b], scratch[2 * b + 1] = sums[2 * code], sums[2 * code + 1]
    return n_ranked
