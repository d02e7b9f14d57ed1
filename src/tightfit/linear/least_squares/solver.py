"""Solvers for ridge regression and least squares.

All are iterative refinement: evaluate the model, solve for a correction, and repeat. They differ in
how they find the correction. Where plain products cannot certify the result, evaluation goes on in
twice the working precision.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import linalg, sparse

from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.least_squares.gram_solver import solve_on_gram
from tightfit.linear.least_squares.problem.check import (
    LeastSquaresProblem,
    Model,
    ResidualBounds,
    ResidualSums,
    residuals_of,
)
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.whitening import WIDEST_DIRECT, can_whiten, inverse_cholesky, is_wide, whiten
from tightfit.proof.rounding import EPS
from tightfit.proof.subject import LEAST_GAIN

ITERATION_LIMIT = 100_000
_MOST_REFINEMENTS = 40
# Refinement ends when the next step should gain less than this share of what the first one did.
_LAST_GAIN = 1e-38
# With plain products it ends at this share or more, or once it gains little on the last step.
_LAST_PLAIN_GAIN, _SLOWEST_PLAIN = 1e-24, 1e-6
# Beyond this size, iteration on sparse data is cheaper than a dense factorisation.
_WIDEST_SPARSE_DIRECT = 1000

# The correction to θ, from a point, −∇P/2 there, and whether they are precise.
Step = Callable[[ResidualSums, Array, bool], Array]


@dataclass(frozen=True)
class LeastSquaresFit:
    """A model, what the checker made of it, and how it was found. `correction` is the checker's."""

    model: Model
    bounds: list[ResidualBounds]
    method: str
    iterations: Array
    correction: Array | None = None

    def is_certified(self, tol: float) -> bool:
        return all(part.status(tol) == "certified" for part in self.bounds)

    @property
    def is_no_better_than_constant(self) -> bool:
        """Whether that holds for every target that varies."""
        shares = [part.unexplained for part in self.bounds if not math.isnan(part.unexplained)]
        return bool(min(shares, default=0) >= 1 - LEAST_GAIN)

    def or_better(self, other: "LeastSquaresFit") -> "LeastSquaresFit":
        """For each target, the other fit's model if that is lower. Either's lower bound holds."""
        pairs = list(zip(self.bounds, other.bounds, strict=True))
        wins = np.array([theirs.primal < mine.primal for mine, theirs in pairs])
        coef = np.where(wins[:, None], other.model[0], self.model[0])
        bounds = [
            replace(pair[won], dual=max(pair[won].dual, pair[1 - won].dual))
            for pair, won in zip(pairs, wins.tolist(), strict=True)
        ]
        model = coef, np.where(wins, other.model[1], self.model[1])
        return replace(other if wins.all() else self, model=model, bounds=bounds)


def solve_ridge(
    problem: LeastSquaresProblem, tol: float, progress: Progress, max_iter: int = ITERATION_LIMIT
) -> LeastSquaresFit:
    """For one μ and no λ or signs. Try the methods, cheapest first, until one is certified."""
    spent, best = np.zeros(len(problem.targets), np.int32), None
    iteration = _ConjugateGradients(problem, tol, max_iter, spent, progress)
    for method, step in _methods(problem, iteration):
        model, bounds = _refine(problem, step, tol, method, progress)
        fit = LeastSquaresFit(model, bounds, method, np.maximum(spent, 1))
        if fit.is_certified(tol):
            return fit
        best = fit if best is None else best.or_better(fit)
        if best.is_certified(tol):
            break
    assert best is not None
    return best


def quick_fits(
    problem: LeastSquaresProblem, l1: Array, l2: Array, tol: float, limit: int, start: Array | None
) -> list[LeastSquaresFit | None]:
    """For each row of λ and μ, the fit from the Gram matrix alone, if that is certified."""
    has_l1 = np.count_nonzero(l1) > 0
    goal = tol / 30 if has_l1 else 1e-13
    (coef, intercept), sweeps = solve_on_gram(problem, l1, l2, goal, limit, start)
    point = problem.evaluate((coef, intercept), precise=False)
    method, sweeps = "cd" if has_l1 or problem.positive else "primal", np.maximum(sweeps, 1)
    return [
        None
        if found is None
        else LeastSquaresFit(
            (coef[k : k + 1], intercept[k : k + 1]), [found], method, sweeps[k : k + 1]
        )
        for k, found in enumerate(problem.usual_bounds(point, l1, l2, tol))
    ]


def centred_squares(design: Design) -> Array:
    """Each column's weighted sum of squares; about its mean if there is an intercept."""
    if "gram" in vars(design):
        squares = design.gram.diagonal()
    else:
        squares = design.over_parts(lambda part: part.squares(part.weight))
    if design.intercept:
        squares = np.maximum(squares - design.total_weight * design.means**2, 0.0)
    return np.asarray(squares[: design.n_features])


def shifted_columns(design: Design) -> Callable[[slice], Matrix]:
    """X less any large offsets, which centring makes up for, a block of columns at a time."""
    if not design.is_sparse:
        if design.X.dtype == np.float64 and (np.abs(design.shift) <= 2 * design.scale).all():
            return lambda columns: design.X[:, columns]
        return lambda columns: design.X[:, columns] - design.shift[columns]
    A = sparse.vstack(design.blocks.map(design.block), format="csc")
    shifted = A[:, : design.n_features] @ sparse.diags_array(design.scale)
    return lambda columns: shifted[:, columns]


def row_gram(design: Design) -> Array:
    """BBᵀ, for B = √s·`shifted_columns`."""
    if "row_gram" not in design.derived:
        block, sqrt_weight = shifted_columns(design), np.sqrt(design.weight)
        pieces = spans(design.n_features, 2**16 if design.is_sparse else 1024)
        total = design.blocks.sum(lambda part: dense((B := block(part)) @ B.T), pieces=pieces)
        design.derived["row_gram"] = sqrt_weight[:, None] * total * sqrt_weight
    return design.derived["row_gram"].copy()


def _methods(problem: LeastSquaresProblem, iteration: Step) -> Iterator[tuple[str, Step]]:
    design, penalised = problem.design, bool(np.count_nonzero(problem.l2))
    limit = _WIDEST_SPARSE_DIRECT if design.is_sparse and penalised else WIDEST_DIRECT
    few_rows = design.in_one_place and design.n_rows < design.n_features and design.n_rows <= limit
    # Only the primal form decides the rank on scaled columns.
    if few_rows and (penalised or design.width > WIDEST_DIRECT or _interpolates(problem)):
        yield "dual", _DualForm(problem)
    if not can_whiten(design, penalised) or (penalised and design.width > limit):
        yield "cg", iteration
    if can_whiten(design, penalised):
        white, to_coef = problem.whitening, design.extend(design.inverse_scale, 0.0)
        if not (penalised or white.null.size) and is_wide(design) and design.width <= WIDEST_DIRECT:
            white = whiten(design, problem.sqrt_penalty)
        yield "primal", lambda _, g, __: white.least_norm(white.solve(g), to_coef)
        if white.null.size:
            # Where columns are only nearly dependent, seeking the least norm can ruin the fit.
            yield "primal", lambda _, g, __: white.solve(g)
            untruncated = whiten(design, problem.sqrt_penalty, truncate=False)
            yield "primal", lambda _, g, __: untruncated.solve(g)


def _interpolates(problem: LeastSquaresProblem) -> bool:
    return is_wide(problem.design) and problem.whitening.rank == problem.design.n_rows


def _refine(
    problem: LeastSquaresProblem, find_step: Step, tol: float, name: str, progress: Progress
) -> tuple[Model, list[ResidualBounds]]:
    design, (coef, intercept) = problem.design, problem.constant
    gains: list[Array] = []
    active, precise = np.ones(len(coef), dtype=bool), design.has_large_offsets
    for _ in range(_MOST_REFINEMENTS):
        point = problem.evaluate((coef, intercept), precise=precise)
        progress.update(f"{name}: objective {(point.squares + coef**2 @ problem.l2).sum():.10g}")
        g = problem.negative_gradient(point)
        step = find_step(point, g, precise)
        gain = np.abs((step * g).sum(axis=0))
        active &= np.isfinite(gain)
        step = np.where(active, step, 0.0)
        if gains and not precise:
            unsettled = gain > max(_LAST_PLAIN_GAIN, design.plain_tolerance**2 / 100) * gains[0]
            if len(gains) > 1:
                unsettled &= gain < _SLOWEST_PLAIN * gains[-1]
            precise = not np.count_nonzero(unsettled)
            accurate = (
                precise and abs(step).max() <= design.plain_tolerance * abs(point.theta).max()
            )
            if accurate and (bounds := problem.plain_bounds(point, tol)):
                return (coef, intercept), bounds
            # Gains that the rounding of plain products decided say nothing of convergence.
            gain = gains[0] if precise else gain
        elif gains:
            active &= (gain / gains[-1] * gain > _LAST_GAIN * gains[0]) & (gain < 0.9 * gains[-1])
        coef_step, intercept_step = design.to_model(step)
        coef, intercept = coef + coef_step, intercept + intercept_step
        gains.append(gain)
        if not np.count_nonzero(active):
            break
    return (coef, intercept), problem.check((coef, intercept), tol)


class _DualForm:
    """For fewer rows than columns: w = Bᵀa with (BBᵀ + μI)a = √s·y, B being √s·X centred."""

    def __init__(self, problem: LeastSquaresProblem) -> None:
        self.problem, self.design, self.mu = problem, problem.design, problem.l2[0]
        self.sqrt_weight = np.sqrt(self.design.weight)[:, None]
        self.a = np.zeros((self.design.n_rows, len(problem.targets)))
        self.totals = self.design.quick_transposed_times(self.design.weight[:, None])
        K = self._centre(self._centre(row_gram(self.design)).T)
        K[np.diag_indices_from(K)] += self.mu
        # Centring leaves √s flat. It is never asked about, so any curvature will do for it.
        level = np.trace(K) / len(K)
        K += (
            self.design.intercept
            * level
            / self.design.total_weight
            * self.sqrt_weight
            * self.sqrt_weight.T
        )
        factors = inverse_cholesky(K)
        if factors is not None and not len(K) * EPS * level * np.sum(factors[1] ** 2) < 1:
            factors = None
        if factors is None:
            values, vectors = linalg.eigh(np.nan_to_num(K, posinf=0.0, neginf=0.0))
            kept = values > len(K) * EPS * values[-1]
            self.basis = vectors[:, kept] / np.sqrt(values[kept])
        else:
            self.basis = factors[1]

    def __call__(self, point: ResidualSums, g: Array, precise: bool) -> Array:
        design, d, model = self.design, self.design.n_features, (point.coef.T, point.intercept)
        residual = residuals_of(self.problem.targets, model, design, precise)
        misfit = self._centre(self.sqrt_weight * residual) - self.mu * self.a
        change = self.basis @ (self.basis.T @ misfit)
        self.a += change
        step = design.quick_transposed_times(self.sqrt_weight * self._centre(change))
        step[:d] *= design.scale[:, None] ** 2
        if design.intercept:
            step[d] = (g[d] - self.totals[:d, 0] @ step[:d]) / design.total_weight
        return step

    def _centre(self, values: Array) -> Array:
        """Take out of each column its part along √s."""
        mean = self.sqrt_weight.T @ values / self.design.total_weight
        return np.asarray(values - self.sqrt_weight * (mean * self.design.intercept))


@dataclass(frozen=True)
class _ConjugateGradients:
    """For data too large to factorise. The intercept is eliminated, so X stays sparse."""

    problem: LeastSquaresProblem
    tol: float
    max_iter: int
    spent: Array
    progress: Progress

    def __call__(self, point: ResidualSums, g: Array, _precise: bool) -> Array:
        design, d = self.problem.design, self.problem.design.n_features
        means, l2 = design.means[:d] * design.intercept, self.problem.sqrt_penalty[:d] ** 2

        @cache
        def metric() -> Array:
            # Without a penalty, only steps in the units of X lead to the solution of least norm.
            squares = centred_squares(design) + l2 if l2.any() else design.scale**-2.0
            return np.where(squares == 0, 1.0, squares)

        def hessian_times(v: Array) -> Array:
            self.progress.update("cg: iterating")
            image = design.curvature_times(design.weight, design.extend(v, -(means @ v)))[:d]
            image += l2 * v
            return image

        steps = np.zeros_like(g)
        for k, total in enumerate(g[-1] * design.intercept):
            slope = g[:d, k] - means * total
            # The factor by which the slope must still shrink for the gap to be well within tol.
            wanted = 0.01 * self.tol * (point.squares[k] + l2 @ point.theta[:, k] ** 2)
            factor = math.sqrt(wanted / np.sum(slope**2 / l2)) if l2.any() else 2e-7
            if factor < 1:
                limits = max(0.5 * factor, 1e-10), self.max_iter - self.spent[k]
                steps[:d, k], count = conjugate_gradients(
                    hessian_times, slope, lambda r: r / metric(), *limits
                )
                self.spent[k] += count
                steps[d:, k] = total / design.total_weight - means @ steps[:d, k]
            elif total**2 > wanted * design.total_weight:
                steps[d:, k] = total / design.total_weight
        return steps
