"""Lower bounds on the optimum of a generalised linear model.

One comes from the penalty's conjugate, and one from the whole Hessian.
Let uᵢ be minus cᵢ times row i's moved gradient, V = AᵀU, χ² = Σ cᵢ·δᵢᵀHᵢδᵢ, L the model's loss and
R the penalty. Fenchel's inequality gives, for any share s from 0 to 1,

    optimum ≥ s·(L − χ² + V·θ) − R*(sV),    R*(V) = Σ (|V| − threshold)₊² / 2·sqrt_penalty²

where V must be zero in the entries that have no penalty. If δ is a full Newton step for a smooth
objective, this is at least P − gᵀH⁻¹g, which no change of units affects.
"""

import math
from collections.abc import Iterator
from operator import add
from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.linear.glm.problem.objective import EvaluatedModel, GLMObjective, entries_of
from tightfit.linear.least_squares.problem.dependence import is_inexact
from tightfit.numerics.cholesky import damped_solve
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import merge_each
from tightfit.numerics.whitening import WIDEST_DIRECT, inverse_cholesky, is_wide, norm
from tightfit.proof.compensated import Pair, add_pairs
from tightfit.proof.rounding import (
    EPS,
    PAIRWISE_ERROR,
    sum_error,
)

# exp magnifies the rounding of its argument, which is at most 745 where the result is a float.
_LOSS_ERROR = 745 * EPS + PAIRWISE_ERROR
# Staying clear of a fall of 1 proves that an optimum exists: a separating direction has exactly 1.
_LARGEST_FALL = 0.75
# A step in a few entries is tried before one in all that can be factorised.
_ENTRY_LIMITS = (300, WIDEST_DIRECT)
_STEPS_PER_LIMIT = 4
# The wider margin by which V keeps clear of its limits, in multiples of the usual one.
_WIDENING = 1e4
# The arithmetic of a factorisation of wide data that takes under a second.
_MOST_ROW_SPACE_WORK = 2e9


class _DualSums(NamedTuple):
    """`error` bounds V's rounding, and `fall_rate` is the largest fall per unit of δ."""

    V: Array
    error: Array
    chi_squared: float
    fall: float
    fall_rate: float


def penalty_bounds(problem: GLMObjective, point: EvaluatedModel) -> Iterator[float]:
    """Bounds that need no factorisation of all columns. The first moves only the intercepts."""
    if not problem.penalised:
        return
    free = problem.design.extend(np.zeros(problem.design.n_features, bool), problem.free_intercept)
    step, (gradient, H) = np.zeros_like(point.theta), _intercept_derivatives(problem, point)
    if problem.free_intercept:
        kept = _independent(point, free[-1:])[0]
        step[-1, kept] = -damped_solve(H[kept][:, kept], gradient[kept])
    dual = _dual_sums(problem, point, step)
    if not problem.has_l1:
        yield _dual_objective(problem, point, dual, free)
        return
    margin = 4 * float(dual.error.max())
    yield from _l1_bounds(problem, point, step, dual, margin)
    if ((problem.threshold > 0) & (problem.threshold <= _WIDENING**2 * margin)).any():
        yield from _l1_bounds(problem, point, step, dual, _WIDENING * margin)


def _l1_bounds(
    problem: GLMObjective, point: EvaluatedModel, step: Array, dual: _DualSums, margin: float
) -> Iterator[float]:
    """Newton steps in the nonzero entries put V a `margin` inside its limits.

    A penalty that is lost in V's rounding, as for a column in huge units, is taken to be none.
    """
    threshold, root, varies = problem.threshold, problem.sqrt_penalty, problem.design.varies
    free = varies & (threshold <= 2 * margin) & (root <= 1e6 * margin / np.sqrt(point.objective))
    yield _dual_objective(problem, point, dual, free)
    held, step, signs = (varies & ~free)[:, None], step.copy(), np.sign(point.theta)
    inner, ridge = held * np.maximum(threshold - margin, 0.0)[:, None], held * root[:, None] ** 2
    for limit in _ENTRY_LIMITS:
        for _ in range(_STEPS_PER_LIMIT):
            tight = held & (signs != 0)
            # The least penalised entries need the most care.
            places = np.flatnonzero(tight)
            order = np.argsort(threshold[places // problem.n_outputs], kind="stable")
            chosen = _independent(point, free)
            chosen.flat[places[order[:limit]]] = True
            entries = entries_of(chosen)
            if not 0 < len(entries[0]) <= 2 * WIDEST_DIRECT:
                return
            H = problem.entry_hessian(point.losses, entries) + np.diag(ridge[entries[0], 0])
            excess = dual.V - inner * signs - ridge * (point.theta + step)
            step[entries] += damped_solve(H, excess[entries])
            dual = _dual_sums(problem, point, step)
            yield _dual_objective(problem, point, dual, free)
            # Zero entries are held only if the step leaves them outside their limits.
            signs = np.where((signs == 0) & (np.abs(dual.V) > inner), np.sign(dual.V), signs)
        if tight.sum() <= limit:
            return


def _dual_sums(problem: GLMObjective, point: EvaluatedModel, step: Array) -> _DualSums:
    """One pass, for the δ that `step` makes. The origin counts as one more row."""
    design, origin = problem.design, problem.origin_row

    def of_part(part: Design) -> tuple[Pair, Array, Array, float, float, float]:
        at, weight = point.losses(part), part.weight
        change = part.times(step) if np.count_nonzero(step[: part.n_features]) else step[-1:]
        gradient, quadratic = at.moved(change)
        u = gradient * -weight[:, None]
        # The dual point is the exact moved gradient, which u misses by a share of these terms.
        terms = np.abs(gradient, out=gradient)
        mass = weight @ terms
        terms += np.abs(at.gradient) * (1 + 4 * np.abs(change).max())
        terms *= at.precision
        return (
            part.precise_sums((u, np.zeros_like(u))) if point.precise else part.plain_sums(u),
            mass,
            weight @ terms,
            (weight * quadratic).sum(),
            at.largest_fall(change),
            at.largest_fall(np.zeros_like(step[-1:]), 1.0),
        )

    merge = merge_each(add_pairs, add, add, add, np.maximum, np.maximum)
    sums, mass, noise, chi_squared, *falls = design.over_parts(of_part, merge)
    # V's error is that of the precise sums, of u (times |A| ≤ reach), and of the last roundings.
    moved, V = point.theta + step, (products := design.rounded(sums))
    error = design.transposed_error(mass, point.precise) + design.reach[:, None] * noise
    if problem.origin.size:
        V = products - np.outer(origin, origin @ moved)
        error += np.outer(abs(origin), problem.origin_error(moved))
        chi_squared += np.sum((origin @ step) ** 2)
    error += EPS * (abs(products) + abs(V))
    varies = design.varies[:, None]
    return _DualSums(V * varies, error * varies, chi_squared, *falls)


def _dual_objective(
    problem: GLMObjective, point: EvaluatedModel, dual: _DualSums, free: Array
) -> float:
    """The bound of this module's docstring, once the rows of V that are `free` are made zero."""
    length, largest_change = _correction(problem, point, np.abs(dual.V) + dual.error, free)
    if not dual.fall + dual.fall_rate * largest_change <= _LARGEST_FALL:
        return 0.0
    # By Cauchy and Schwarz, the correction moves an entry of V by at most its length times √Hⱼⱼ.
    curvature = point.sums.intercept_hessian.diagonal()
    diagonal = problem.design.reach[:, None] ** 2 * curvature + problem.origin_row[:, None] ** 2
    loss = point.sums.loss + ((problem.origin_row @ point.theta) ** 2).sum() / 2
    base = _lowered(problem, point, loss, math.sqrt(dual.chi_squared) + length)
    error, shares, best = dual.error + length * np.sqrt(diagonal), [1.0], 0.0
    if problem.has_l1:
        ends = (np.abs(dual.V) + error)[~free]
        least = np.min(problem.threshold[~free, None] / ends, initial=1.0, where=ends != 0)
        shares.append((1 - 4 * EPS) * least)
    V, error, theta = map(np.ascontiguousarray, (dual.V, error, point.theta))
    for share in shares:
        terms = _least_terms(share, V, error, theta, problem.threshold, problem.sqrt_penalty, free)
        best = np.fmax(best, share * base + terms.sum())
    return float(best)


@jit
def _least_terms(
    share: float, V: Array, error: Array, theta: Array, threshold: Array, root: Array, free: Array
) -> Array:
    """Each entry's sV·θ − R*(sV). It is concave, and so is least at one end of V's interval."""
    terms = np.zeros(V.shape)
    for j in range(len(V)):
        for k in range(0 if free[j] else V.shape[1]):
            least = np.inf
            for end in (V[j, k] - error[j, k], V[j, k] + error[j, k]):
                beyond = share * abs(end) * (1 + EPS) - threshold[j]
                linear = share * end * theta[j, k]
                conjugate = 0.0 if beyond <= 0 else (beyond / root[j]) ** 2 / 2
                term = linear - conjugate - PAIRWISE_ERROR * (abs(linear) + conjugate)
                least = term if term < least or np.isnan(term) else least
            terms[j, k] = least
    return terms


def _correction(
    problem: GLMObjective, point: EvaluatedModel, size: Array, free: Array
) -> tuple[float, float]:
    """Bounds on √(δᵀHδ) and on |δ|, for the exact step that zeroes rows of V of this size."""
    design, entries = problem.design, entries_of(_independent(point, free))
    if not size[entries].any():
        return 0.0, 0.0
    if len(entries[0]) > WIDEST_DIRECT:
        return math.inf, math.inf
    if free[: design.n_features].any():
        H = problem.entry_hessian(point.losses, entries)
    else:
        H = _intercept_derivatives(problem, point)[1][entries[1]][:, entries[1]]
    lengths = np.sqrt(H.diagonal())
    factors = inverse_cholesky(H / (lengths[:, None] * lengths))
    stretch = math.inf if factors is None else norm(factors[1])
    # While H's rounding changes its inverse by under a quarter, a factor of 2 covers it.
    h_error = (sum_error(design.n_rows + len(H)) + 8 * _LOSS_ERROR) * len(H) * stretch * stretch
    if factors is None or not h_error < 0.25:
        return math.inf, math.inf
    length = 2 * norm(np.abs(factors[1]).T @ (size[entries] / lengths))
    return length, length * stretch * norm(design.reach[entries[0]] / lengths)


def _intercept_derivatives(problem: GLMObjective, point: EvaluatedModel) -> tuple[Array, Array]:
    origin, sums = problem.origin_row, point.sums
    gradient = sums.intercept_gradient + origin[-1] * (origin @ point.theta)
    return gradient, sums.intercept_hessian + origin[-1] ** 2


def _independent(point: EvaluatedModel, rows: Array) -> Array:
    """These rows' entries. A row of V sums to zero, so of several classes one is left out."""
    curvature = point.sums.intercept_hessian.diagonal()
    kept = np.arange(len(curvature)) != curvature.argmax()
    return np.asarray(rows[:, None] & (kept | (len(kept) == 1)))


def newton_bounds(problem: GLMObjective, point: EvaluatedModel, wanted: float) -> Iterator[float]:
    """Bounds from a Newton step in all entries. Wide data is spared the whole Hessian if it can be.

    The penalty's bound holds for every δ, and `_dual_sums` measures V and χ² for the δ it is given,
    so nothing rests on the step's accuracy. An exact step makes V the penalty's gradient at
    θ + step, which takes the gap from ‖g/sqrt_penalty‖²/2 down to at most gᵀH⁻¹g.
    """
    design, step = problem.design, np.zeros_like(point.theta)
    cheap = problem.can_factorise or design.n_rows**2 * design.width <= _MOST_ROW_SPACE_WORK
    if problem.can_solve and problem.n_outputs == 1 and is_wide(design) and cheap:
        free = design.extend(np.zeros(design.n_features, bool), problem.free_intercept)
        solve = problem.hessian_solver(design.weight * point.losses(design).curvature[:, 0])
        dual, ridge = _dual_sums(problem, point, step), problem.sqrt_penalty[:, None] ** 2
        g = dual.V - ridge * point.theta
        for _ in range(_STEPS_PER_LIMIT):
            step[:, 0] += solve((dual.V - ridge * (point.theta + step))[:, 0])
            dual = _dual_sums(problem, point, step)
            yield _dual_objective(problem, point, dual, free)
        # gᵀH⁻¹g ≥ (gᵀs)²/sᵀHs for any s. Above the `wanted` gap, the whole Hessian would fail too.
        if np.vdot(g, step) ** 2 > 2 * wanted * (dual.chi_squared + np.sum(ridge * step**2)):
            return
    yield hessian_bound(problem, point)


def hessian_bound(problem: GLMObjective, point: EvaluatedModel) -> float:
    """P − gᵀH⁻¹g for a smooth objective, allowing for the rounding of g and H."""
    if problem.has_l1 or not problem.can_factorise or problem.whitening.doubtful:
        return 0.0
    design, white, theta = problem.design, problem.whitening, point.theta
    basis = white.basis
    # No step removes the penalty on the part of θ that changes no prediction.
    useful = (theta @ problem.contrasts @ problem.contrasts.T) * design.varies[:, None]
    objective = point.objective - problem.penalty(theta - useful) * (1 + _LOSS_ERROR)
    if not white.rank:
        return _lowered(problem, point, objective, 0.0)

    def of_part(part: Design) -> tuple[Array, Pair, Array, float, Array]:
        at = point.losses(part)
        largest = np.array([at.curvature.max(), np.max(at.precision)])
        u = -part.weight[:, None] * at.gradient
        noise = np.linalg.norm(np.sqrt(part.weight)[:, None] * at.precision * at.gradient)
        H, sums = problem.loss_hessian(basis, part, at), part.precise_sums((u, np.zeros_like(u)))
        return H, sums, np.abs(u).sum(axis=0), float(noise), largest

    merge = merge_each(add, add_pairs, add, np.hypot, np.maximum)
    H, sums, mass, noise, (steepest, precision) = design.over_parts(of_part, merge)
    H = H + problem.penalty_hessian()
    if (factors := inverse_cholesky(H)) is None:
        return 0.0
    inverse_root, stretch = factors[1], float(np.linalg.norm(factors[1]))
    shrinkage = problem.penalty_gradient(theta)
    negative_gradient = design.rounded(sums) - shrinkage
    whitened = inverse_root.T @ problem.to_whitened(negative_gradient)
    decrement = float(np.linalg.norm(whitened))

    # Rounding moves the whitened rows by 4ε·√width·condition, and H by its sums' error times its
    # trace. `stretch` ≥ ‖H⁻¹‖^½ makes these shares of H, and a share h < 1/4 moves the decrement by
    # under 2h of itself. An error in g is whitened and stretched likewise.
    basis_error = 4 * EPS * math.sqrt(design.width * max(steepest, problem.unit)) * white.condition
    terms = min(design.n_rows, 4096) + design.n_rows // 256 + len(H)
    h_error = basis_error * stretch + (sum_error(terms) + precision) * np.trace(H) * stretch**2
    error = design.transposed_error(mass)
    error += 2 * EPS * (abs(shrinkage) + abs(negative_gradient))
    error += np.outer(np.abs(problem.origin_row), problem.origin_error(theta))
    unit_error = norm(error / white.lengths[:, None])
    if white.assumed:
        columns, squares = np.arange(design.n_features), 2 * problem.unit * point.objective
        for g in negative_gradient.T:
            if is_inexact(design, white, columns, g, unit_error, squares):
                return 0.0
    g_error = white.condition * unit_error + 2 * noise
    error_bound = 2 * (h_error * decrement + g_error * stretch)

    step = problem.from_whitened(inverse_root @ whitened)
    longest = float(np.linalg.norm(design.reach @ np.abs(basis)))

    def largest_fall(part: Design) -> float:
        # The whitened rows, times √c, are those of a nearly orthonormal matrix.
        slack = np.minimum(2 / np.sqrt(part.weight), longest) * stretch * error_bound
        return float(point.losses(part).fall(part.times(step), slack).max())

    fall = design.over_parts(largest_fall, np.maximum)
    if not (h_error < 0.25 and fall <= _LARGEST_FALL):
        return 0.0
    return _lowered(problem, point, objective, decrement + error_bound)


def _lowered(problem: GLMObjective, point: EvaluatedModel, value: float, chi: float) -> float:
    """value − χ², less what rounding could have added to it or taken from the model's objective.

    An error e in the scores costs each of the two Σ|gradient|·e, and adds √(2·ΣHe²) to χ.
    """
    sums, first_order = point.sums, point.sums.first_order_error
    if problem.origin.size:
        first_order += np.abs(problem.origin_row @ point.theta) @ problem.origin_error(point.theta)
    chi += math.sqrt(2 * sums.second_order_error)
    return float(value - _LOSS_ERROR * point.objective - 2 * first_order - chi * chi * (1 + 1e-9))
