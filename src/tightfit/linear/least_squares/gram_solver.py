"""The first attempt at a penalised problem of few columns: one compiled solve on the Gram matrix.

It does not refine its result from the rows, so it declines what would need that.
"""

import math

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
    if start is not None or not _leaves_nothing(slope, l1, design.scale):
        theta[0, : design.n_features] = 0.0 if start is None else start * design.scale
        settings = problem.variation[0] / 2, tol, min(limit, PATIENCE), problem.positive
        _follow(_rough_gram(design), slope, l1, l2, design.scale, settings, theta, sweeps)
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


@jit(allocates=False)
def _leaves_nothing(slope: Array, l1: Array, scale: Array) -> bool:
    compile_small()
    outside = 0
    for k in range(len(l1)):
        for j in range(len(scale)):
            outside += not abs(slope[j]) * scale[j] <= l1[k, j]
    return not outside


@jit(fast=True)
def _follow(
    gram: Array,
    slope: Array,
    l1: Array,
    l2: Array,
    scale: Array,
    settings: Settings,
    thetas: Array,
    sweeps: Array,
) -> None:
    """Fill in θ, starting from its first row. The columns are centred, so b drops out."""
    compile_small()
    d, H, work = len(scale), np.zeros((len(scale), len(scale))), np.zeros((6, len(scale)))
    means, first, x, threshold, ridge, bare = work[0], work[1], work[2], work[3], work[4], work[5]
    for i in range(d):
        means[i] = gram[d, i] / gram[d, d] if len(gram) > d else 0.0
        first[i] = slope[i] - means[i] * slope[-1]
        x[i] = thetas[0, i] if gram[i, i] and not (settings[3] and thetas[0, i] < 0) else 0.0
        for j in range(d):
            H[i, j] = gram[i, j] - means[i] * gram[-1, j]
        bare[i] = H[i, i]
    for k in range(len(l1)):
        for j in range(d):
            threshold[j], ridge[j] = l1[k, j] / scale[j], l2[k, j] / scale[j] / scale[j]
            H[j, j] = bare[j] + ridge[j]
        sweeps[k] = _descend(H, first, threshold, ridge, settings, x)
        thetas[k, -1] = slope[-1] / gram[-1, -1] if len(gram) > d else 0.0
        for j in range(d):
            thetas[k, j] = x[j]
            thetas[k, -1] -= means[j] * x[j]


@jit(fast=True, internal=True)
def _descend(H: Array, first: Array, l1: Array, l2: Array, settings: Settings, x: Array) -> int:
    """Sweeps find the signs, and Newton's method finishes. `first` is the slope at zero."""
    compile_small()
    (first_loss, tol, limit, positive), d, sweeps = settings, len(x), 0
    work, iterates, kinked = np.zeros((3, d)), np.zeros((SWEEPS + 1, d)), positive
    g, slope, diagonal = work[0], work[1], work[2]
    while True:
        loss = first_loss
        for i in range(d):
            total = first[i]
            for j in range(d):
                total -= H[i, j] * x[j]
            g[i], slope[i], diagonal[i], iterates[0, i] = total, total + l2[i] * x[i], H[i, i], x[i]
            loss, kinked = loss - (first[i] + slope[i]) * x[i] / 2, kinked or l1[i] > 0
        if kinked:
            gap, objective, _ = estimate_gap(x, slope, loss, l1, l2, positive, 0.0, 1.0)
            if not gap > tol * objective or sweeps + SWEEPS > limit:
                return sweeps
            sweep_matrix(H, g, iterates, diagonal, l1, positive)
            sweeps += SWEEPS
            for j in range(d):
                x[j] = iterates[SWEEPS, j]
        pivot = _newton_step(H, g, x, l1, positive, 1e-14 * kinked)
        if not kinked:
            x[0] = x[0] if pivot > _LEAST_PIVOT else np.nan
            return sweeps


@jit(fast=True, internal=True)
def _newton_step(H: Array, g: Array, x: Array, l1: Array, positive: bool, damping: float) -> float:
    """Move x to the minimum for its present signs. Returns the least pivot, as a share."""
    compile_small()
    face, size = np.zeros(len(x), np.intp), 0
    for j in range(len(x)):
        face[size] = j
        size += H[j, j] > 0 and (x[j] != 0 or not (positive or l1[j] > 0))
    R, work = np.zeros((size, size)), np.zeros((3, size))
    for a in range(size):
        j = face[a]
        work[0, a], work[1, a] = x[j], g[j] - (l1[j] if x[j] > 0 else -l1[j])
        work[2, a] = positive or l1[j] > 0
        for b in range(a, size):
            R[a, b] = H[j, face[b]]
    pivot = small_cholesky(R, damping)
    face_step(R, work[0], work[1], work[2])
    for a in range(size):
        x[face[a]] = work[0, a]
    return pivot


@jit(fast=True)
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
