"""The first attempt at a penalised problem of few columns: one compiled solve on the Gram matrix.

It does not refine its result from the rows, so it declines what would need that.
"""

import math
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem, Model
from tightfit.numerics.design import Design
from tightfit.numerics.l1_quadratic import SWEEPS, face_step, small_cholesky, sweep_matrix

# The widest matrix that plain loops factorise about as fast as LAPACK.
_WIDEST = 128
# Sweeps for one penalty, after which other methods are likely to be quicker.
PATIENCE = 500
# A column of which the others leave less than this share would cost too many digits.
_LEAST_PIVOT = 1e-7

# (P/2 with no coefficients, the gap to reach, the most sweeps, whether w ≥ 0)
Settings = tuple[float, float, int, bool]


def suits_gram(problem: LeastSquaresProblem) -> bool:
    design, y, targets = problem.design, problem.y_moments, problem.targets
    if design.n_features > min(_WIDEST, design.n_rows) or design.has_large_offsets:
        return False
    return len(targets) == 1 and not y.mean[targets[0]] ** 2 > 1e8 * y.variance[targets[0]]


def solve_on_gram(
    problem: LeastSquaresProblem, l1: Array, l2: Array, tol: float, limit: int, start: Array | None
) -> tuple[Model, Array]:
    """A model for each row of λ and μ, and its sweeps. Each starts from the one before."""
    design, k = problem.design, int(problem.targets[0])
    level = problem.y_moments.mean[k] * design.intercept

    def slope_at_zero(part: Design) -> Array:
        residuals = part.Y[:, k : k + 1] - level
        return part.quick_transposed_times(residuals * part.weight[:, None])[:, 0]

    slope, sweeps = design.over_parts(slope_at_zero), np.zeros(len(l1), np.int32)
    theta = np.zeros((len(l1), design.width))
    # A penalty that leaves no coefficient needs no Gram matrix.
    if start is not None or np.count_nonzero(abs(slope[: design.n_features]) * design.scale > l1):
        theta[0, : design.n_features] = 0.0 if start is None else start * design.scale
        settings = problem.variation[0] / 2, tol, min(limit, PATIENCE), problem.positive
        penalties = l1 / design.scale, l2 / design.scale / design.scale
        sweeps[:] = _follow(_rough_gram(design), slope, *penalties, settings, theta)
    coef, intercept = design.to_model(theta.T)
    return (coef, intercept + level), sweeps


def _rough_gram(design: Design) -> Array:
    """The Gram matrix; from XᵀX, which needs no copy of the rows, if the means are small."""
    if "gram" in vars(design) or not design.in_one_place or len(design.blocks.spans) == 1:
        return design.gram
    X, n, d = design.X, design.n_rows, design.n_features
    if design.is_sparse or X.dtype != np.float64 or design.is_weighted:
        return design.gram
    first = X[:256]
    if not (design.shift**2 <= 100 * np.square(first - design.shift).mean(axis=0)).all():
        return design.gram
    gram = np.diag(np.full(design.width, float(n)))
    gram[:d, :d] = design.blocks.sum(lambda rows: (B := X[rows]).T @ B)
    gram[:d, :d] -= n * design.shift[:, None] * design.shift
    return np.asarray(gram / design.scales / design.scales[:, None])


def _follow(
    gram: Array, slope: Array, l1: Array, l2: Array, settings: Settings, thetas: Array
) -> list[int]:
    """Fill in θ, starting from its first row. The columns are centred, so b drops out."""
    d, H, first = l1.shape[1], gram, slope
    if centred := len(gram) > d:
        means = gram[d, :d] / gram[d, d]
        H, first = gram[:d, :d] - means[:, None] * gram[d, :d], slope[:d] - means * slope[d]
    x, sweeps = thetas[0, :d] * (gram.diagonal()[:d] > 0), []
    H = np.array(H, order="C")
    work = np.empty((d, d)), np.empty((5, d)), np.empty((SWEEPS + 1, d))
    x, bare = np.maximum(x, 0.0) if settings[3] else x, H.diagonal().copy()
    for k in range(len(l1)):
        sweeps.append(_descend(H, bare, first, l1[k], l2[k], settings, work, x))
        thetas[k, :d] = x
    if centred:
        thetas[:, d] = slope[d] / gram[d, d] - thetas[:, :d] @ means
    return sweeps


@jit(fast=True, allocates=False)
def _descend(
    H: Array,
    bare: Array,
    first: Array,
    l1: Array,
    l2: Array,
    settings: Settings,
    work: Any,
    x: Array,
) -> int:
    """Sweeps find the signs, and Newton's method finishes. `first` is the slope at zero."""
    compile_small()
    (first_loss, tol, limit, positive), (R, vectors, iterates) = settings, work
    d, sweeps = len(x), 0
    g, slope, diagonal, kinked, spare = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    while True:
        loss, smooth = first_loss, not positive
        for i in range(d):
            diagonal[i] = H[i, i] = bare[i] + l2[i]
            g[i] = first[i]
            for j in range(d):
                g[i] -= H[i, j] * x[j]
            slope[i], iterates[0, i] = g[i] + l2[i] * x[i], x[i]
            loss, smooth = loss - (first[i] + slope[i]) * x[i] / 2, smooth and l1[i] == 0
        if not smooth:
            gap, objective, _ = estimate_gap(x, slope, loss, l1, l2, positive, 0.0, 1.0)
            if not gap > tol * objective or sweeps + SWEEPS > limit:
                return sweeps
            sweep_matrix(H, g, iterates, diagonal, l1, positive)
            sweeps += SWEEPS
        _to_face(H, iterates[0 if smooth else SWEEPS], l1, positive, R, x, g, kinked)
        pivot = small_cholesky(R, 0.0 if smooth else 1e-14)
        face_step(R, x, g, kinked, spare)
        if smooth:
            x[0] = x[0] if pivot > _LEAST_PIVOT else np.nan
            return sweeps


@jit(internal=True, allocates=False)
def _to_face(
    H: Array, point: Array, l1: Array, positive: bool, R: Array, x: Array, g: Array, kinked: Array
) -> None:
    """Set Newton's system for the point's signs. An entry held at zero gets the identity's row."""
    compile_small()
    for i in range(len(x)):
        x[i], has_kink = point[i], positive or l1[i] > 0
        held = not H[i, i] > 0 or (has_kink and x[i] == 0)
        g[i] = 0.0 if held else g[i] - math.copysign(l1[i], x[i])
        kinked[i] = -1.0 if held else has_kink
        for j in range(i + 1):
            R[j, i] = (i == j) if held or kinked[j] < 0 else H[j, i]
    for i in range(len(x)):
        kinked[i] = max(kinked[i], 0.0)


@jit(fast=True, allocates=False)
def estimate_gap(
    theta: Array,
    slope: Array,
    loss: float,
    l1: Array,
    l2: Array,
    positive: bool,
    noise: float,
    n: float,
) -> tuple[float, float, float]:
    """The duality gap, the objective, and the factor that made the residual a dual point.

    A column whose L1 term is below `noise` counts by its slope alone, so then this is a guess.
    n is the rows' total weight.
    """
    compile_small()
    t, penalty, overlap, weak, conjugates = 1.0, 0.0, 0.0, 0.0, 0.0
    for j in range(len(theta)):
        term = (l1[j] + l2[j] * abs(theta[j]) / 2) * abs(theta[j])
        penalty += term
        over = (slope[j] if positive else abs(slope[j])) - l1[j]
        if l1[j] <= noise:
            if theta[j] != 0:
                over = abs(slope[j] - l2[j] * theta[j] - math.copysign(l1[j], theta[j]))
            weak += (over * over / (2 * l2[j] + 1e-8 * n) if over > 0 else 0.0) - term
            continue
        overlap += theta[j] * slope[j]
        if over > 0:
            t = min(t, l1[j] / (l1[j] + over))
            conjugates += over * over / (2 * l2[j])
    shrunk, whole = (1 - t) * (1 - t) * loss - t * overlap, conjugates - overlap
    return min(shrunk, whole) + penalty + weak, loss + penalty, t if shrunk <= whole else 1.0
