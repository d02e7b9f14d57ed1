"""The best split of one column, from its histogram.

A node with sums G and H and value v lowers twice the loss by −2Gv − (H + λ)v², to second order.
A split's gain is its children's loss reduction less its own.
"""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.boosting.state import CODES, NONE

# In a node, bins with fewer rows have too noisy a mean to be ranked, and move as one.
CATEGORY_SUPPORT = 10
# A gain below this share of the node's loss reduction is rounding.
_NOISE = 1e-11
_DROP_LOW_BITS = 2.0**24 + 1
# A scratch row holds a histogram of one column, and then the code at each of its places.
SCRATCH_WORDS = 3 * CODES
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
    sums: Array,
    column: int,
    direction: int,
    ranked: bool,
    candidate: Any,
    plan: Any,
    scratch: Array | None,
) -> None:
    """Write the column's best split into `candidate`, if it beats the one that is there.

    Bins are cut in their order, or for categories in that of their mean. Missing values and rare
    categories try both sides; if there are none, they get the side with more rows.
    """
    compile_small()
    n_codes, mask = len(sums) // 2, (1 << plan.count_bits) - 1
    ordered, n_ordered = sums, n_codes - 1
    rest_gradient, rest_packed = sums[-2], sums[-1]
    if scratch is not None and ranked:
        ordered, n_ordered = scratch, _rank(sums, plan, scratch)
        rest_gradient, rest_packed = candidate.gradient, candidate.packed
        for b in range(n_ordered):
            rest_gradient -= ordered[2 * b]
            rest_packed -= ordered[2 * b + 1]
    for rest_left in range(1 + (rest_packed != 0)):
        gradient, packed = rest_gradient * rest_left, rest_packed * rest_left
        if _scan(ordered, n_ordered, gradient, packed, direction, candidate, plan):
            candidate.column, goes_right = column, candidate.goes_right
            fewer_left = 2 * (candidate.left_packed & mask) <= candidate.packed & mask
            for code in range(n_codes):
                goes_right[code] = rest_left == 0 if rest_packed else fewer_left
            for b in range(n_ordered):
                code = scratch[2 * CODES + b] if scratch is not None and ranked else b
                goes_right[_U(code)] = b > candidate.last_bin


@jit(internal=True, allocates=False)
def _scan(
    sums: Array, n_bins: int, gradient: int, packed: int, direction: int, candidate: Any, plan: Any
) -> bool:
    """Try each cut, with `gradient` and `packed` on the left to begin with."""
    bits, l2, all_gradient, all_packed = (
        plan.count_bits,
        plan.l2,
        candidate.gradient,
        candidate.packed,
    )
    mask = (1 << bits) - 1
    fewest, most = plan.min_count, (all_packed & mask) - plan.min_count
    loss_reduction = value_and_loss_reduction(all_gradient, all_packed, candidate, plan)[1]
    bar, found = (loss_reduction + candidate.gain) * (1 - 1e-13), NONE
    for b in range(n_bins):
        gradient += sums[_U(2 * b)]
        packed += sums[_U(2 * b + 1)]
        if packed & mask < fewest:
            continue
        if packed & mask > most:
            break
        gl, gr = np.float64(gradient), np.float64(all_gradient - gradient)
        hl, hr = (packed >> bits) + l2, ((all_packed - packed) >> bits) + l2
        # Bounds only lower a gain, so most cuts are ruled out here, with no division.
        if gl * gl * hr + gr * gr * hl <= bar * hl * hr or sums[_U(2 * b + 1)] == 0:
            continue
        left, left_reduction = value_and_loss_reduction(gradient, packed, candidate, plan)
        right, right_reduction = value_and_loss_reduction(
            all_gradient - gradient, all_packed - packed, candidate, plan
        )
        # Gains keep 29 bits, so that a tie goes to the first split and not to rounding.
        gain = left_reduction + right_reduction - loss_reduction
        gain = gain * _DROP_LOW_BITS - (gain * _DROP_LOW_BITS - gain)
        enough_hessian = (hl - l2 >= plan.min_hessian) & (hr - l2 >= plan.min_hessian)
        better = (gain > candidate.gain) & (gain > _NOISE * abs(loss_reduction))
        if enough_hessian & better & (direction * (right - left) >= 0):
            candidate.gain, candidate.last_bin = gain, b
            candidate.left_gradient, candidate.left_packed = gradient, packed
            bar, found = (loss_reduction + gain) * (1 - 1e-13), b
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
