"""Sequential minimal optimisation on a block whose kernel matrix fits in memory."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import RANK_MASK, ranked
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.kernel.svm.solver.box import BoxProgram
from tightfit.numerics.kernels.features import GaussianFeatures
from tightfit.numerics.kernels.gram import Features, full_gram
from tightfit.numerics.kernels.tiles import products_to_gaussian

_LOWEST_RANK = -(2**31)


class KernelRows(NamedTuple):
    """Row i of the block's matrix is K[slot[i]], or has yet to be formed if slot[i] is −1.

    SMO reads only the rows of variables that move. So the Gaussian kernel's rows are formed when
    they are first needed, from the points Z; any other kernel's are all there from the start.
    """

    K: Array
    slot: Array
    diagonal: Array
    Z: Array
    halves: Array

    @classmethod
    def of(cls, features: Features, workers: Workers) -> "KernelRows":
        """The rows for a block of at most RANK_MASK + 1 points."""
        n = len(features)
        if isinstance(features, GaussianFeatures) and not sparse.issparse(features.Z):
            K, ones = np.empty((n, n), features.Z.dtype), np.ones(n, features.Z.dtype)
            return cls(K, np.full(n, -1), ones, features.Z, features.halves)
        K = full_gram(features, workers)
        return cls(K, np.arange(n), K.diagonal().copy(), K[:0], K[0, :0])

    def times(self, change: Array) -> Array:
        """The matrix times a change that SMO made."""
        moved = np.flatnonzero(change)
        by_slot = np.zeros(self.slot.max() + 1, self.K.dtype)
        by_slot[self.slot[moved]] = change[moved]
        return np.asarray(by_slot @ self.K[: len(by_slot)])


class StoppingRule(NamedTuple):
    """Stop when the KKT violation has shrunk by `fraction`, or the gap is `gap` times the dual."""

    fraction: float
    gap: float = 0.0
    dual: float = 0.0  # at the start


def smo(
    rows: KernelRows,
    box: BoxProgram,
    beta: Array,
    gradient: Array,
    stop: StoppingRule,
    max_steps: int,
    workers: Workers,
) -> tuple[Array, int]:
    """A better β with the same sum, and the steps taken. `gradient` is Kβ − t at `beta`."""
    lowest, highest = box.violation(beta, gradient)
    if not highest > lowest:
        return beta, 0
    # Working about the level that the gradients converge to, in units of the violation, gives
    # float32's few digits to the differences that matter.
    unit, real = highest - lowest, rows.K.dtype
    g = ((gradient - (highest + lowest) / 2) / unit).clip(-1e15, 1e15).astype(real)
    curvature_unit = float(np.abs(rows.diagonal).max()) or 1.0
    scalars = np.array([0.0, 1 / curvature_unit, 8 * np.finfo(real).eps], real)
    beta = beta.copy()
    bars = np.empty((2, len(beta)), real)
    with workers.aside():
        steps = _steps(
            tuple(rows), box.lower, box.upper, beta, g, bars, scalars, unit, *stop, max_steps
        )
    return beta, steps


@jit(fast=True)
def _steps(
    rows: tuple[Array, ...],
    lower: Array,
    upper: Array,
    beta: Array,
    g: Array,
    bars: Array,
    scalars: Array,  # an array, to keep arithmetic in the precision of K
    unit: float,
    fraction: float,
    relative_gap: float,
    dual: float,
    max_steps: int,
) -> int:
    """Each step raises one βᵢ and lowers one βⱼ. A bar is ∞ where a variable is at that bound."""
    K, slot, diagonal, Z, halves = rows
    rise_bar, fall_bar, per_curvature, flat = bars[0], bars[1], scalars[1], scalars[2]
    for t in range(len(g)):
        _set_bars(bars, t, beta, lower, upper)
    row_i = row_j = diagonal  # with a step of zero, to begin with
    next_look = 0.25
    for done in range(max_steps):
        i, worst = _update(g, scalars[0], row_i, row_j, rise_bar, fall_bar)
        violation = (g[worst] - fall_bar[worst]) - (g[i] + rise_bar[i])
        if not violation > fraction:
            return done
        if violation < next_look:
            next_look = violation / 1.5
            gap = unit * _centre(g, (g[worst] + g[i]) / 2, beta, lower, upper)
            if gap < relative_gap * dual:
                return done
        if slot[i] < 0:
            _form_rows(K, slot, Z, halves, i, g, bars)
        row_i = K[slot[i]]
        j = _partner(g, i, row_i, diagonal, fall_bar, per_curvature, flat)
        if slot[j] < 0:
            _form_rows(K, slot, Z, halves, j, g, bars)
        row_j = K[slot[j]]

        slope = unit * (g[j] - g[i])
        curvature = max(
            float(diagonal[i]) + diagonal[j] - 2.0 * row_i[j], float(flat) / per_curvature
        )
        rise_room, fall_room = upper[i] - beta[i], beta[j] - lower[j]
        move = min(slope / curvature, rise_room, fall_room)
        beta[i] = upper[i] if move == rise_room else min(beta[i] + move, upper[i])
        beta[j] = lower[j] if move == fall_room else max(beta[j] - move, lower[j])
        _set_bars(bars, i, beta, lower, upper)
        _set_bars(bars, j, beta, lower, upper)
        dual += move * (slope - move * curvature / 2)
        scalars[0] = move / unit
    return max_steps


@jit(fast=True, internal=True, allocates=False)
def _set_bars(bars: Array, t: int, beta: Array, lower: Array, upper: Array) -> None:
    bars[0, t] = 0.0 if beta[t] < upper[t] else np.inf
    bars[1, t] = 0.0 if beta[t] > lower[t] else np.inf


@jit(fast=True, internal=True, allocates=False)
def _update(
    g: Array, step: float, row_i: Array, row_j: Array, rise_bar: Array, fall_bar: Array
) -> tuple[int, int]:
    """Apply the last step to g. Returns the variables that most want to rise and to fall."""
    rising = falling = np.int32(_LOWEST_RANK)
    for t in range(len(g)):
        g[t] = value = g[t] + step * (row_i[t] - row_j[t])
        rising = max(rising, ranked(-value - rise_bar[t], t))
        falling = max(falling, ranked(value - fall_bar[t], t))
    return int(rising) & RANK_MASK, int(falling) & RANK_MASK


@jit(fast=True, internal=True, allocates=False)
def _partner(
    g: Array, i: int, row_i: Array, diagonal: Array, fall_bar: Array, scale: float, flat: float
) -> int:
    """The second-order choice: the j whose fall, with i's rise, lowers the objective most."""
    g_i, k_ii, best = g[i], diagonal[i], np.int32(_LOWEST_RANK)
    for t in range(len(g)):
        slope = g[t] - fall_bar[t] - g_i
        curvature = (k_ii + diagonal[t] - row_i[t] - row_i[t]) * scale
        curvature = curvature if curvature > flat else flat
        best = max(best, ranked(np.float32(slope * abs(slope)) / np.float32(curvature), t))
    return int(best) & RANK_MASK


@jit(fast=True, internal=True, allocates=False)
def _centre(g: Array, level: float, beta: Array, lower: Array, upper: Array) -> float:
    """Take `level` off g, which leaves the residuals for one b, and return the gap at that b."""
    gap = 0.0
    for t in range(len(g)):
        g[t] -= level
        gap += g[t] * (beta[t] - (lower[t] if g[t] > 0 else upper[t]))
    return gap


@jit(fast=True)
def _form_rows(
    K: Array, slot: Array, Z: Array, halves: Array, needed: int, g: Array, bars: Array
) -> None:
    """Form the needed row, with those of the worst violators: a taller product runs faster."""
    filled = 0
    for t in range(len(slot)):
        filled += slot[t] >= 0
    height = min(8 + Z.shape[1] // 12, 64, len(slot) - filled)
    points, own_halves = np.empty((height, Z.shape[1]), Z.dtype), np.empty(height, Z.dtype)
    for row in range(height):
        slot[needed], own_halves[row] = filled + row, halves[needed]
        for k in range(Z.shape[1]):
            points[row, k] = Z[needed, k]
        # The two directions take turns.
        sign, bar, best = np.float32(1 if row % 2 else -1), bars[row % 2], np.int32(_LOWEST_RANK)
        for t in range(len(slot)):
            rank = ranked(sign * g[t] - bar[t], t)
            best = max(best, rank if slot[t] < 0 else np.int32(_LOWEST_RANK))
        needed = int(best) & RANK_MASK
    fresh = K[filled : filled + height]
    np.dot(points, Z.T, fresh)
    products_to_gaussian(fresh, own_halves, halves)
