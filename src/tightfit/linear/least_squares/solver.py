"""Solvers for ridge regression and least squares.

All are iterative refinement: evaluate the model in twice the working precision, solve for a
correction in ordinary precision, and repeat. They differ in how they find the correction.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.least_squares.problem import (
    LeastSquaresProblem,
    Model,
    ResidualBounds,
    ResidualSums,
    precise_residuals,
)
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.whitening import WIDEST_DIRECT, can_whiten, inverse_cholesky, whiten
from tightfit.proof.rounding import EPS
from tightfit.proof.subject import LEAST_GAIN

ITERATION_LIMIT = 100_000
_MOST_REFINEMENTS = 40
# Refinement ends when the next step should gain less than this share of what the first one did.
_LAST_GAIN = 1e-38
# Beyond this size, iteration on sparse data is cheaper than a dense factorisation.
_WIDEST_SPARSE_DIRECT = 1000

# The correction to θ, from a point and −∇P/2 there.
Step = Callable[[ResidualSums, Array], Array]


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
        model = _refine(problem, step, method, progress)
        fit = LeastSquaresFit(model, problem.check(model, tol), method, np.maximum(spent, 1))
        best = fit if best is None or fit.is_certified(tol) else best.or_better(fit)
        if best.is_certified(tol):
            break
    assert best is not None
    return best


def has_large_offsets(design: Design) -> bool:
    """Whether plain products with the raw columns would cancel over four digits."""
    return bool((design.largest > 1e4 * design.scale)[design.varies[: design.n_features]].any())


def centred_squares(design: Design) -> Array:
    """Each column's weighted sum of squares; about its mean if there is an intercept."""
    squares = design.over_parts(lambda part: part.squares(part.weight))
    if design.intercept:
        squares = np.maximum(squares - design.total_weight * design.means**2, 0.0)
    return np.asarray(squares[: design.n_features])


def shifted_columns(design: Design) -> Callable[[slice], Matrix]:
    """X − shift, a block of columns at a time."""
    if not design.is_sparse:
        return lambda columns: design.X[:, columns] - design.shift[columns]
    A = sparse.vstack(design.blocks.map(design.block), format="csc")
    shifted = A[:, : design.n_features] @ sparse.diags_array(design.scale)
    return lambda columns: shifted[:, columns]


def row_gram(design: Design) -> Array:
    """BBᵀ, for B = √s·(X − shift)."""
    block, sqrt_weight = shifted_columns(design), np.sqrt(design.weight)
    pieces = spans(design.n_features, 2**16 if design.is_sparse else 1024)
    total = design.blocks.sum(lambda part: dense((B := block(part)) @ B.T), pieces=pieces)
    return np.asarray(sqrt_weight[:, None] * total * sqrt_weight)


def _methods(problem: LeastSquaresProblem, iteration: Step) -> Iterator[tuple[str, Step]]:
    design, penalised = problem.design, bool(problem.l2.any())
    limit = _WIDEST_SPARSE_DIRECT if design.is_sparse and penalised else WIDEST_DIRECT
    few_rows = design.in_one_place and design.n_rows < design.n_features and design.n_rows <= limit
    # Only the primal form decides the rank on scaled columns.
    if few_rows and (penalised or design.width > WIDEST_DIRECT):
        yield "dual", _DualForm(problem)
    if not can_whiten(design, penalised) or (penalised and design.width > limit):
        yield "cg", iteration
    if can_whiten(design, penalised):
        white, to_coef = problem.whitening, design.extend(1 / design.scale, 0.0)
        yield "primal", lambda _, g: white.least_norm(white.solve(g), to_coef)
        if white.null.size:
            # Where columns are only nearly dependent, seeking the least norm can ruin the fit.
            yield "primal", lambda _, g: white.solve(g)
            untruncated = whiten(design, problem.sqrt_penalty, truncate=False)
            yield "primal", lambda _, g: untruncated.solve(g)


def _refine(problem: LeastSquaresProblem, find_step: Step, name: str, progress: Progress) -> Model:
    design, (coef, intercept) = problem.design, problem.constant
    gains: list[Array] = []
    active = np.ones(len(coef), dtype=bool)
    # Plain products do for the first step, unless offsets would cancel in them.
    precise = has_large_offsets(design)
    for _ in range(_MOST_REFINEMENTS):
        point = problem.evaluate((coef, intercept), precise=precise or bool(gains))
        progress.update(f"{name}: objective {np.sum(point.squares + coef**2 @ problem.l2):.10g}")
        g = problem.negative_gradient(point)
        step = find_step(point, g)
        gain = np.abs(np.sum(step * g, axis=0))
        active &= np.isfinite(gain)
        coef_step, intercept_step = design.to_model(np.where(active, step, 0.0))
        coef, intercept = coef + coef_step, intercept + intercept_step
        if gains:
            active &= (gain / gains[-1] * gain > _LAST_GAIN * gains[0]) & (gain < 0.9 * gains[-1])
        gains.append(gain)
        if not active.any():
            break
    return coef, intercept


class _DualForm:
    """For fewer rows than columns: w = Bᵀa with (BBᵀ + μI)a = √s·y, B being √s·X centred."""

    def __init__(self, problem: LeastSquaresProblem) -> None:
        self.problem, self.design, self.mu = problem, problem.design, problem.l2[0]
        self.sqrt_weight = np.sqrt(self.design.weight)[:, None]
        self.a = np.zeros((self.design.n_rows, len(problem.targets)))
        K = self._centre(self._centre(row_gram(self.design)).T)
        K[np.diag_indices_from(K)] += self.mu
        factors = inverse_cholesky(K) if self.mu > EPS * np.trace(K) else None
        if factors is None:
            values, vectors = linalg.eigh(np.nan_to_num(K, posinf=0.0, neginf=0.0))
            kept = values > len(K) * EPS * values[-1]
            self.basis = vectors[:, kept] / np.sqrt(values[kept])
        else:
            self.basis = factors[1]

    def __call__(self, point: ResidualSums, g: Array) -> Array:
        design, d, model = self.design, self.design.n_features, (point.coef.T, point.intercept)
        residual = precise_residuals(self.problem.targets, model, design)[0]
        misfit = self._centre(self.sqrt_weight * residual) - self.mu * self.a
        change = self.basis @ (self.basis.T @ misfit)
        self.a += change
        step = design.transposed_times(self.sqrt_weight * self._centre(change))
        step[:d] *= design.scale[:, None] ** 2
        if design.intercept:
            step[d] = g[d] / design.total_weight - design.means[:d] @ step[:d]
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

    def __call__(self, point: ResidualSums, g: Array) -> Array:
        design, d = self.problem.design, self.problem.design.n_features
        means, l2 = design.means[:d] * design.intercept, self.problem.sqrt_penalty[:d] ** 2
        # Without a penalty, only steps in the units of X lead to the solution of least norm.
        metric = centred_squares(design) + l2 if l2.any() else design.scale**-2.0
        metric[metric == 0] = 1.0

        def hessian_times(v: Array) -> Array:
            self.progress.update("cg: iterating")
            theta, A = design.extend(v, -means @ v), design.block
            image = design.blocks.sum(
                lambda rows: (B := A(rows)).T @ (design.weight[rows] * (B @ theta))
            )
            return np.asarray(image[:d] + l2 * v)

        steps = np.zeros_like(g)
        for k, total in enumerate(g[-1] * design.intercept):
            slope = g[:d, k] - means * total
            # The factor by which the slope must still shrink for the gap to be well within tol.
            wanted = 0.01 * self.tol * (point.squares[k] + l2 @ point.theta[:, k] ** 2)
            factor = math.sqrt(wanted / np.sum(slope**2 / l2)) if l2.any() else 1e-6
            if factor < 1:
                limits = max(0.1 * factor, 1e-10), self.max_iter - self.spent[k]
                steps[:d, k], count = conjugate_gradients(
                    hessian_times, slope, lambda r: r / metric, *limits
                )
                self.spent[k] += count
            steps[d:, k] = total / design.total_weight - means @ steps[:d, k]
        return steps
