"""Sequential minimal optimisation on a block whose kernel matrix fits in memory."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import RANK_MASK, compile_small, ranked
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.problem.loops import HingeArrays
from tightfit.kernel.svm.solver.box import BoxProgram
from tightfit.numerics.kernels.features import GaussianFeatures
from tightfit.numerics.kernels.gram import Features, full_gram
from tightfit.numerics.kernels.tiles import products_to_gaussian

_LOWEST_RANK = -(2**31)
# A machine on a held matrix is given up after so many steps for each variable.
_HELD_PATIENCE = 50
# The entries of the array in which SMO keeps its state: the steps taken, the violation at which
# it next looks at the gap, and the dual.
_DONE, _NEXT_LOOK, _DUAL = range(3)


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
    bars, state = np.empty((2, len(beta)), real), np.array([0.0, 0.25, stop.dual])
    problem = box.lower, box.upper, beta, g, bars, scalars, state
    with workers.aside():
        _solve(tuple(rows), problem, unit, stop.fraction, stop.gap, max_steps)
    return beta, int(state[_DONE])


@jit(fast=True)
def _solve(
    rows: tuple[Array, ...],
    problem: tuple[Array, ...],
    unit: float,
    fraction: float,
    relative_gap: float,
    max_steps: int,
) -> None:
    compile_small()
    K, slot, diagonal, Z, halves = rows
    while True:
        held = K, slot, diagonal, K, slot[:0]
        needed = _steps(held, problem, unit, fraction, relative_gap, max_steps)
        if needed < 0:
            return
        _form_rows(K, slot, Z, halves, needed, problem[3], problem[4])


def solve_held(K: Array, hinges: Hinges, aim: float, max_steps: int) -> tuple[Array, Array, Array]:
    """β, and each machine's b and steps, where K is the matrix of all the machines' points."""
    beta, count = np.zeros(len(hinges)), hinges.n_machines
    order: Array | slice = slice(None)
    most = np.diff(hinges.stretches).max()
    *arrays, edges = hinges.arrays
    scratch = np.empty((0, 0)), np.empty((6, most)), np.empty(most, np.int64)
    if count == 1 and most == len(K) and np.bincount(hinges.row).max() == 1:
        order = np.argsort(hinges.row)  # so that K is the machine's own matrix
    else:
        scratch = np.empty((most, most)), *scratch[1:]
    intercepts, steps = np.empty(count), np.empty(count, np.int64)
    scalars = np.array([0.0, 1 / (np.abs(K.diagonal()).max() or 1.0), 8 * np.finfo(float).eps])
    ordered: Any = *(values[order] for values in arrays), edges
    results = beta, intercepts, steps
    _solve_each(K, ordered, *scratch, scalars, np.empty(3), aim, max_steps, *results)
    beta[order] = beta.copy()
    return results


@jit(fast=True, allocates=False)
def _solve_each(
    whole: Array,
    hinges: HingeArrays,
    room: Array,
    lines: Array,
    slots: Array,
    scalars: Array,
    state: Array,
    aim: float,
    max_steps: int,
    all_beta: Array,
    intercepts: Array,
    steps: Array,
) -> None:
    """`room` is for one machine's matrix. Without any, `whole` is that matrix."""
    compile_small()
    row, sign, all_targets, cost, _, edges = hinges
    for m in range(len(steps)):
        first, n = edges[m], edges[m + 1] - edges[m]
        own, slot = slice(first, first + n), slots[:n]
        places, beta, target = row[own], all_beta[own], all_targets[own]
        lower, upper, g, diagonal = lines[0][:n], lines[1][:n], lines[2][:n], lines[3][:n]
        K, bars = room if len(room) else whole, lines[4:]
        for t in range(n):
            lower[t] = min(sign[first + t], 0.0) * cost[first + t]
            upper[t] = max(sign[first + t], 0.0) * cost[first + t]
            g[t], diagonal[t] = -target[t], whole[places[t], places[t]]
            slot[t] = -1 if len(room) else t
        unit, scalars[0] = _level_out(g, beta, lower, upper), 0.0
        state[_DONE], state[_NEXT_LOOK], state[_DUAL] = 0.0, 0.25, 0.0
        if unit > 0:
            for t in range(n):
                g[t] = min(max(g[t] / unit, -1e15), 1e15)
            problem = lower, upper, beta, g, bars, scalars, state
            limit = min(_HELD_PATIENCE * (n + 10), max_steps)
            _steps((K, slot, diagonal, whole, places), problem, unit, 1e-14, aim, limit)
            _level_out(g, beta, lower, upper)
        # g is now the residuals f − t, in the unit. The least of them gives b to the most digits.
        nearest, intercepts[m], steps[m] = 0, 0.0, state[_DONE]
        for t in range(n):
            nearest = t if abs(g[t]) < abs(g[nearest]) else nearest
        for t in range(n):
            intercepts[m] -= beta[t] * whole[places[t], places[nearest]]
        if n:
            intercepts[m] += target[nearest] + g[nearest] * (unit if unit > 0 else 1.0)


@jit(fast=True, internal=True, allocates=False)
def _level_out(g: Array, beta: Array, lower: Array, upper: Array) -> float:
    """Take off g the middle of its KKT violation, and return the size of that."""
    compile_small()
    lowest, highest = np.inf, -np.inf
    for t in range(len(g)):
        lowest = g[t] if beta[t] < upper[t] and g[t] < lowest else lowest
        highest = g[t] if beta[t] > lower[t] and g[t] > highest else highest
    level = (
        lowest if highest == -np.inf else highest if lowest == np.inf else (lowest + highest) / 2
    )
    for t in range(len(g)):
        g[t] -= level
    return highest - lowest


@jit(fast=True, internal=True, allocates=False)
def _steps(
    rows: tuple[Array, ...],
    problem: tuple[Array, ...],
    unit: float,
    fraction: float,
    relative_gap: float,
    max_steps: int,
) -> int:
    """Each step raises one βᵢ and lowers one βⱼ. A bar is ∞ where a variable is at that bound.

    A missing row is gathered from `places` in the matrix `whole`. Where there are no places, the
    row's number is returned, and the steps can go on once it is there. −1 is the end.
    """
    compile_small()
    K, slot, diagonal, whole, places = rows
    # `scalars` is an array, to keep arithmetic in the precision of K.
    lower, upper, beta, g, bars, scalars, state = problem
    rise_bar, fall_bar, per_curvature, flat = bars[0], bars[1], scalars[1], scalars[2]
    for t in range(0 if state[_DONE] else len(g)):
        _set_bars(bars, t, beta, lower, upper)
    row_i = row_j = diagonal  # with a step of zero, to begin with
    scalars[0], filled = 0.0, np.int64(0)  # a plain 0 would compile `_gather` twice
    while state[_DONE] < max_steps:
        i, worst = _update(g, scalars[0], row_i, row_j, rise_bar, fall_bar)
        violation = (g[worst] - fall_bar[worst]) - (g[i] + rise_bar[i])
        if not violation > fraction:
            break
        if violation < state[_NEXT_LOOK]:
            state[_NEXT_LOOK] = violation / 1.5
            gap = unit * _centre(g, (g[worst] + g[i]) / 2, beta, lower, upper)
            if gap < relative_gap * state[_DUAL]:
                break
        if slot[i] < 0:
            if not len(places):
                return i
            slot[i], filled = _gather(K, filled, whole[places[i]], places), filled + 1
        row_i = K[slot[i]]
        j = _partner(g, i, row_i, diagonal, fall_bar, per_curvature, flat)
        if slot[j] < 0:
            if not len(places):
                return j
            slot[j], filled = _gather(K, filled, whole[places[j]], places), filled + 1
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
        state[_DUAL] += move * (slope - move * curvature / 2)
        scalars[0], state[_DONE] = move / unit, state[_DONE] + 1
    return -1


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


@jit(internal=True, allocates=False)
def _gather(K: Array, free: Any, source: Array, places: Array) -> Any:
    for t in range(len(places)):
        K[free, t] = source[np.uint64(places[t])]
    return free


@jit(fast=True, internal=True)
def _form_rows(
    K: Array, slot: Array, Z: Array, halves: Array, needed: int, g: Array, bars: Array
) -> None:
    """Form the needed row, with those of the worst violators: a taller product runs faster."""
    compile_small()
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
        needed = _worst_missing(np.float32(1 if row % 2 else -1), g, bars[row % 2], slot)
    fresh = K[filled : filled + height]
    np.dot(points, Z.T, fresh)
    products_to_gaussian(fresh, own_halves, halves)


@jit(fast=True, internal=True, allocates=False)
def _worst_missing(sign: Any, g: Array, bar: Array, slot: Array) -> int:
    best = np.int32(_LOWEST_RANK)
    for t in range(len(slot)):
        rank = ranked(sign * g[t] - bar[t], t)
        best = max(best, rank if slot[t] < 0 else np.int32(_LOWEST_RANK))
    return int(best) & RANK_MASK
