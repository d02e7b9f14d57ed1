"""Sequential minimal optimisation on a block whose kernel matrix is in memory."""

import numpy as np

from tightfit.core.jit import fast_jit
from tightfit.core.types import Array
from tightfit.numerics.simd import RANK_MASK, ranked

LARGEST_BLOCK = RANK_MASK + 1

_LOWEST_RANK = -(2**31)


def smo(
    K: Array, gradient: Array, beta: Array, lower: Array, upper: Array, goal: float, max_steps: int
) -> tuple[Array, int]:
    """Lower ½βᵀKβ − tᵀβ inside the box, keeping Σβ, until no pair violates KKT by over `goal`.

    `gradient` is Kβ − t at `beta`. Returns the new β and the number of steps.
    """
    can_rise, can_fall = beta < upper, beta > lower
    highest, lowest = gradient[can_fall].max(), gradient[can_rise].min()
    # Working about the level that the gradients converge to, in units of the violation, gives
    # float32's few digits to the differences that matter.
    unit = highest - lowest
    relative = ((gradient - (highest + lowest) / 2) / unit).clip(-1e15, 1e15).astype(K.dtype)
    diagonal = K.diagonal().copy()
    curvature_unit = float(np.abs(diagonal).max()) or 1.0
    constants = np.array([1 / curvature_unit, 8 * np.finfo(K.dtype).eps], K.dtype)
    rise_bar = np.where(can_rise, 0, np.inf).astype(K.dtype)
    fall_bar = np.where(can_fall, 0, np.inf).astype(K.dtype)
    beta = beta.copy()
    steps = _steps(
        K, diagonal, relative, beta, lower, upper, rise_bar, fall_bar, constants,
        unit, goal / unit, max_steps,
    )  # fmt: skip
    return beta, steps


@fast_jit
def _steps(
    K: Array,
    diagonal: Array,
    g: Array,
    beta: Array,
    lower: Array,
    upper: Array,
    rise_bar: Array,
    fall_bar: Array,
    constants: Array,
    unit: float,
    goal: float,
    max_steps: int,
) -> int:
    """Each step raises one βᵢ and lowers one βⱼ. A bar is ∞ where a variable is at that bound."""
    per_curvature, flat = constants[0], constants[1]
    step = np.zeros(1, K.dtype)  # an array, to keep the update in the precision of K
    i = j = 0
    for done in range(max_steps):
        # Apply the last step, and find the most violating pair.
        row_i, row_j, length = K[i], K[j], step[0]
        rising = falling = np.int32(_LOWEST_RANK)
        for t in range(len(g)):
            g[t] = value = g[t] + length * (row_i[t] - row_j[t])
            rising = max(rising, ranked(-value - rise_bar[t], t))
            falling = max(falling, ranked(value - fall_bar[t], t))
        i, worst = rising & RANK_MASK, falling & RANK_MASK
        if not (g[worst] - fall_bar[worst]) - (g[i] + rise_bar[i]) > goal:
            return done

        # Second-order choice of the partner: the largest fall of the objective.
        row_i, g_i, k_ii = K[i], g[i], diagonal[i]
        best = np.int32(_LOWEST_RANK)
        for t in range(len(g)):
            slope = g[t] - fall_bar[t] - g_i
            curvature = (k_ii + diagonal[t] - row_i[t] - row_i[t]) * per_curvature
            curvature = curvature if curvature > flat else flat
            best = max(best, ranked(np.float32(slope * abs(slope)) / np.float32(curvature), t))
        j = best & RANK_MASK

        bend = max(float(k_ii) + diagonal[j] - 2.0 * row_i[j], float(flat) / per_curvature)
        rise_room, fall_room = upper[i] - beta[i], beta[j] - lower[j]
        move = min(unit * (g[j] - g_i) / bend, rise_room, fall_room)
        beta[i] = upper[i] if move == rise_room else min(beta[i] + move, upper[i])
        beta[j] = lower[j] if move == fall_room else max(beta[j] - move, lower[j])
        rise_bar[i] = 0.0 if beta[i] < upper[i] else np.inf
        fall_bar[i] = 0.0 if beta[i] > lower[i] else np.inf
        rise_bar[j] = 0.0 if beta[j] < upper[j] else np.inf
        fall_bar[j] = 0.0 if beta[j] > lower[j] else np.inf
        step[0] = move / unit
    return max_steps
