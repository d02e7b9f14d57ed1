"""The compiled sums of the check, whose formula `check.py` states."""

import math

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.proof.compensated import _add_product
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR


@jit(allocates=False)
def weigh_residuals(
    scores: Array, intercept: Array, Y: Array, targets: Array, weight: Array, totals: Array
) -> None:
    """Turn the scores into s·r, and total sr², s|r|, r ≠ 0 and sr in the first rows of `totals`.

    Runs of 32 rows are added plainly, and the runs with compensation, within PAIRWISE_ERROR.
    """
    for first in range(0, len(scores), 32):
        for k in range(len(intercept)):
            target, squares, mass, total = np.uint64(targets[k % len(targets)]), 0.0, 0.0, 0.0
            inexact = 0
            for i in range(np.uint64(first), np.uint64(min(first + 32, len(scores)))):
                residual = Y[i, target] - (scores[i, k] + intercept[k])
                scores[i, k] = u = weight[i] * residual
                squares, mass, total = squares + u * residual, mass + abs(u), total + u
                inexact += residual != 0
            totals[0, k], totals[4, k] = _add_product(totals[0, k], totals[4, k], squares, 1.0)
            totals[3, k], totals[5, k] = _add_product(totals[3, k], totals[5, k], total, 1.0)
            totals[1, k] += mass
            totals[2, k] += inexact
    for k in range(len(intercept)):
        totals[0, k] += totals[4, k]
        totals[3, k] += totals[5, k]


@jit(allocates=False)
def penalty_value(coef: Array, l1: Array, l2: Array) -> float:
    compile_small()
    high, low = 0.0, 0.0
    for j in range(len(coef)):
        high, low = _add_product(high, low, 2 * l1[j] + l2[j] * abs(coef[j]), abs(coef[j]))
    return high + low if high < np.inf else high


@jit(allocates=False)
def dual_value(
    theta: Array,
    c: Array,
    error: Array,
    face: Array,
    l1: Array,
    root: Array,
    root_in_face: Array,
    positive: bool,
    squares: float,
    distance: float,
) -> float:
    """The lower bound at the better of two t, or else 0. `root` is √μ.

    Sums that could cancel are compensated, so PAIRWISE_ERROR covers them and their terms.
    """
    compile_small()
    R, overlap, allowance = (squares, 0.0), (0.0, 0.0), 0.0
    # Shrink just enough for the columns with no L2 term, or also for all with an L1 term.
    largest, least = 1.0, 1.0
    for j in range(len(theta)):
        if face[j]:
            term = root_in_face[j] * theta[j]
            R = _add_product(R[0], R[1], term, term)
            continue
        # Σθⱼcⱼ is taken at its least, given each product's error and the rounding of the sum.
        overlap = _add_product(overlap[0], overlap[1], theta[j], c[j])
        allowance += abs(theta[j]) * (error[j] + PAIRWISE_ERROR * abs(c[j]))
        # From here on `error` holds a bound on |cⱼ|. The factor covers the roundings of λ, of t
        # and of t·|cⱼ|.
        error[j] = size = ((c[j] if positive else abs(c[j])) + error[j]) * (1 + 4 * EPS)
        if size > l1[j]:
            largest = min(largest, l1[j] / size) if root[j] == 0 else largest
            least = min(least, l1[j] / size) if l1[j] > 0 else least
    whole, best = R[0] + R[1], 0.0
    for t in (largest, min(least, largest)):
        lost = ((1 - t) * math.sqrt(whole) + t * distance) ** 2, 0.0
        for j in range(len(theta)):
            if not face[j] and root[j] > 0 and t * error[j] > l1[j]:
                term = (t * error[j] - l1[j]) / root[j]
                lost = _add_product(lost[0], lost[1], term, term)
        value = whole * (1 - PAIRWISE_ERROR) - (lost[0] + lost[1]) * (1 + PAIRWISE_ERROR)
        value += 2 * t * (overlap[0] + overlap[1] - allowance)
        best = value if best < value < np.inf else best
    return best


@jit(allocates=False)
def usual_bounds(
    point: tuple[Array, ...],
    l1: Array,
    l2: Array,
    scale: Array,
    reach: Array,
    total_weight: float,
    positive: bool,
    work: Array,
    face: Array,
    found: Array,
) -> None:
    """Fill in each model's P, a bound on the error in that, and the bound for the intercept alone.

    Each array of `point` has a row or entry for each model, as `l1` and `l2` may. `face` is empty.
    """
    compile_small()
    coef, squares, residual_error, slope, slope_error = point
    d, theta, error, threshold, root = len(scale), work[0], work[1], work[2], work[3]
    for k in range(len(coef)):
        # Centring the residuals moves a product by their sum times the column's mean.
        moved = abs(slope[k, d]) + slope_error[k, d] if slope.shape[1] > d else 0.0
        row, feasible = k % len(l1), True
        for j in range(d):
            theta[j], error[j] = coef[k, j] * scale[j], slope_error[k, j] + moved * reach[j]
            threshold[j] = min(l1[row, j] / scale[j], 1e300)
            root[j] = math.sqrt(l2[row, j]) / scale[j]
            feasible &= not (positive and coef[k, j] < 0)
        distance, off = moved / math.sqrt(total_weight), residual_error[k]
        value = dual_value(
            theta, slope[k], error, face, threshold, root, root, positive, squares[k], distance
        )
        found[k, 0] = squares[k] + penalty_value(coef[k], l1[row], l2[row]) if feasible else np.nan
        found[k, 1] = off * (2 * math.sqrt(squares[k]) + off)
        found[k, 2] = max(math.sqrt(value) - off, 0.0) ** 2 - found[k, 1]
