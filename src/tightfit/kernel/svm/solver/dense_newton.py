"""The method of `newton.py` in one compiled loop, for a machine on dense rows of modest size.

The Hessian is kept from step to step, and only rows that reach or leave a corner change it. Squared
hinges are round already, and get no proximal term. Nothing here guards against extreme units: a
machine that fails its check goes to the general solver.
"""

from functools import reduce

import numpy as np
from scipy import linalg

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.types import Array
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.problem.loops import HingeArrays
from tightfit.kernel.svm.solver.box import LinearSolution
from tightfit.kernel.svm.solver.newton import line_minimum
from tightfit.numerics.kernels.gram import column_spans
from tightfit.numerics.row_blocks import column_products

_MOST_STEPS = 200
_BLOCK = 256
# Past these sizes of X and of XᵀX's work, Ctrl-C would wait too long for the loop.
_MOST_ENTRIES, _MOST_WORK = 2e7, 4e9
# On a larger square, few rows lie on a corner, and the general solver factorises only those.
_LARGEST_SQUARE = 450
# The lines of the work space, which has a column for each hinge.
_RESIDUAL, _LOWER, _UPPER, _CENTRE, _UNCLIPPED, _SLOPE, _HELD, _EFFECT = range(8)


def suits(shape: tuple[int, ...]) -> bool:
    """Whether a dense matrix of this shape is for `DenseNewton`."""
    entries, side = shape[0] * shape[1], min(shape)
    if side > _LARGEST_SQUARE and max(shape) < 3 * side:
        return False
    return entries <= _MOST_ENTRIES and shape[0] * side**2 <= _MOST_WORK


class DenseNewton:
    """Solves machines on the points X. Wide rows are first given coordinates in their own span."""

    def __init__(self, X: Array, intercept: bool) -> None:
        self.origin = central_row(X) if intercept else np.zeros(X.shape[1])
        self.rows, self.shift, self.span = X, self.origin, None
        if X.shape[1] > len(X):
            blocks = (X[:, columns] - self.origin[columns] for columns in column_spans(X))
            K = reduce(np.add, (Z @ Z.T for Z in blocks))
            L, pivots, rank, _ = linalg.lapack.dpstrf(K, lower=True, tol=1e-13 * K.max())
            if rank:
                L = np.tril(L[:, :rank])
                self.rows, self.shift = L[np.argsort(pivots)], np.zeros(rank)
                self.span = X, L[:rank], pivots[:rank] - 1
        self.rows = read_only(self.rows)

    def solve(self, hinges: Hinges, aim: float, max_steps: int) -> LinearSolution:
        """One machine, to a relative gap of `aim`."""
        beta, model = np.empty(len(hinges)), np.zeros(len(self.shift) + 1)
        model[-1], limit = hinges.middle, min(max_steps, _MOST_STEPS)
        problem = self.rows, self.shift, hinges.arrays, bool(hinges.intercept)
        steps, w = _solve(*problem, aim, limit, beta, model), model[:-1]
        if self.span is not None:
            X, corner, pivots = self.span
            by_row = np.zeros(len(X))
            by_row[pivots] = linalg.solve_triangular(corner, w, 1, True, check_finite=False)
            w = column_products(X, by_row) - by_row.sum() * self.origin
        return LinearSolution(beta, model[-1] - w @ self.origin, w, steps)


def central_row(X: Array) -> Array:
    """Each column's median over a few rows."""
    sample = np.sort(X[:: 1 + len(X) // 15], axis=0)
    return np.array(sample[len(sample) // 2], np.float64)


@jit(fast=True)
def _solve(
    X: Array,
    origin: Array,
    hinges: HingeArrays,
    intercept: bool,
    aim: float,
    max_steps: int,
    beta: Array,
    model: Array,
) -> int:
    """Improve `model`, which is w and then f(origin), from w = 0. Returns the steps taken."""
    row = hinges[0]
    n, d = len(row), len(origin)
    space, square = np.empty((8, n)), np.empty((3, d + 1, d + 1))
    residual, lower, upper, centre = space[_RESIDUAL], space[_LOWER], space[_UPPER], space[_CENTRE]
    unclipped, slope, held, df = space[_UNCLIPPED], space[_SLOPE], space[_HELD], space[_EFFECT]
    H, factor, product = square[0], square[1], square[2]
    blocks, vectors = np.empty((2, _BLOCK, d + 1)), np.empty((2, d + 1))
    gradient, step = vectors[0], vectors[1]
    unit, sigma = _start(X, origin, hinges, model[d], space)
    effort = 0
    for steps in range(max_steps + 1):
        primal, gap, moved, changed, curved = _refresh(hinges, sigma, space, beta)
        apart, norm = _gradient(X, origin, row, beta, model, gradient)
        imbalance = abs(gradient[d]) if intercept else 0.0
        if not gap + apart / 2 + imbalance * unit > aim * (primal + norm / 2) or steps == max_steps:
            break

        afresh = steps == 0 or changed >= curved
        _update_hessian(X, origin, row, df, held, afresh, blocks, product, H)
        _direction(H, intercept, curved > 0, slope[0], gradient, factor, step)
        decrement = length = 0.0
        for j in range(d + 1):
            decrement -= gradient[j] * step[j]
            length += step[j] * step[j] if j < d else 0.0
        if decrement > 1e-30 * primal:
            _effects(X, origin, row, step, df)
            length = line_minimum(unclipped, slope, lower, upper, df, decrement, length)
            for j in range(d + 1):
                model[j] += length * step[j]
            for k in range(n):
                residual[k] += length * df[k]
        elif not gap > 0:
            break
        effort += 1
        # While the multipliers are far from optimal a rough solve will do.
        if gap > 0 and decrement <= 0.05 * min(moved, 20 * gap):
            for k in range(n):
                centre[k] = min(max(centre[k] - slope[k] * residual[k], lower[k]), upper[k])
            sigma, effort = min(sigma * (10 if effort <= 2 else 4), 1e9 / unit), 0
    return steps


@jit(fast=True, internal=True, allocates=False)
def _start(
    X: Array, origin: Array, hinges: HingeArrays, b: float, space: Array
) -> tuple[float, float]:
    """Set the residuals and the box. Returns a residual's usual size, and the first σ over C."""
    row, sign, target, cost, squared, _ = hinges
    unit = stiffness = 0.0
    for k in range(len(row)):
        cap = np.inf if squared[k] else cost[k]
        space[_RESIDUAL, k], space[_CENTRE, k], space[_HELD, k] = b - target[k], 0.0, 0.0
        space[_LOWER, k], space[_UPPER, k] = (0.0, cap) if sign[k] > 0 else (-cap, 0.0)
        unit += abs(b - target[k]) / len(row)
        for j in range(0 if squared[k] else len(origin)):
            stiffness += cost[k] * (X[row[k], j] - origin[j]) ** 2 / len(row)
    return unit, 1 / (max(unit, stiffness) + 1e-100)


@jit(fast=True, internal=True, allocates=False)
def _refresh(
    hinges: HingeArrays, sigma: float, space: Array, beta: Array
) -> tuple[float, float, float, int, int]:
    """Set β, and each hinge's curvature in place of Δf.

    Returns the loss, the hinges' part of the gap, the proximal term, and how many hinges have a new
    curvature and how many have any.
    """
    _, sign, _, cost, squared, _ = hinges
    loss = gap = moved = 0.0
    changed = curved = 0
    for k in range(len(beta)):
        residual, centre = space[_RESIDUAL, k], 0.0 if squared[k] else space[_CENTRE, k]
        slope = cost[k] * (2.0 if squared[k] else sigma)
        lower, upper = space[_LOWER, k], space[_UPPER, k]
        unclipped, slack = centre - slope * residual, max(-sign[k] * residual, 0.0)
        beta[k] = value = min(max(unclipped, lower), upper)
        loss += cost[k] * slack * (slack if squared[k] else 1.0)
        if not squared[k]:
            gap += cost[k] * slack + value * residual
            moved += (value - centre) ** 2 / slope
        curvature = slope if (lower < unclipped) & (unclipped < upper) else 0.0
        space[_UNCLIPPED, k], space[_SLOPE, k], space[_EFFECT, k] = unclipped, slope, curvature
        changed, curved = changed + (curvature != space[_HELD, k]), curved + (curvature != 0)
    return loss, gap, moved, changed, curved


@jit(fast=True, internal=True, allocates=False)
def _gradient(
    X: Array, origin: Array, row: Array, beta: Array, model: Array, gradient: Array
) -> tuple[float, float]:
    """Set (w − Xᵀβ, −Σβ). Returns the square of the first, and that of w."""
    d, total, apart, norm = len(origin), 0.0, 0.0, 0.0
    for j in range(d):
        gradient[j] = model[j]
    for k in range(len(row)):
        if beta[k] != 0:
            x, factor = X[row[k]], beta[k]
            total += factor
            for j in range(d):
                gradient[j] -= factor * (x[j] - origin[j])
    gradient[d] = -total
    for j in range(d):
        apart, norm = apart + gradient[j] * gradient[j], norm + model[j] * model[j]
    return apart, norm


@jit(fast=True, internal=True, allocates=False)
def _effects(X: Array, origin: Array, row: Array, step: Array, df: Array) -> None:
    for k in range(len(row)):
        x, total = X[row[k]], step[len(origin)]
        for j in range(len(origin)):
            total += step[j] * (x[j] - origin[j])
        df[k] = total


@jit(fast=True, internal=True)
def _update_hessian(
    X: Array,
    origin: Array,
    row: Array,
    wanted: Array,
    held: Array,
    afresh: bool,
    blocks: Array,
    product: Array,
    H: Array,
) -> None:
    """H is Σ heldₖ·aₖaₖᵀ, for a = (x − origin, 1). Bring `held` to `wanted`."""
    d, filled, plain, scaled = len(origin), 0, blocks[0], blocks[1]
    for i in range(d + 1 if afresh else 0):
        for j in range(d + 1):
            H[i, j] = 0.0
    for k in range(len(row)):
        change = wanted[k] - (0.0 if afresh else held[k])
        held[k] = wanted[k]
        if change != 0:
            for j in range(d):
                plain[filled, j] = value = X[row[k], j] - origin[j]
                scaled[filled, j] = change * value
            plain[filled, d], scaled[filled, d] = 1.0, change
            filled += 1
        if filled == _BLOCK or (filled and k == len(row) - 1):
            np.dot(plain[:filled].T, scaled[:filled], product)
            filled = 0
            for i in range(d + 1):
                for j in range(i + 1):
                    H[i, j] += product[i, j]


@jit(fast=True, internal=True, allocates=False)
def _direction(
    H: Array, intercept: bool, curved: bool, slope: float, gradient: Array, L: Array, step: Array
) -> None:
    """Solve (diag(I, 0) + H)·step = −gradient. If no row curves along b, `slope` stands in."""
    d = len(step) - 1
    size, step[d] = d + 1 if intercept else d, 0.0
    for i in range(size):
        line, total = L[i], -gradient[i]
        for j in range(i + 1):
            other, value = L[j], H[i, j]
            for c in range(j):
                value -= line[c] * other[c]
            if j < i:
                line[j] = value * other[j]
                total -= line[j] * step[j]
            else:
                value += 1.0 if i < d else 0.0 if curved else slope
                line[i] = 1 / np.sqrt(max(value, 1e-15 * H[i, i]))  # kept as its inverse
        step[i] = total * line[i]
    for i in range(size - 1, -1, -1):
        step[i] = value = step[i] * L[i, i]
        for j in range(i):
            step[j] -= L[i, j] * value
