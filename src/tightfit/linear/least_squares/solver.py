"""Solvers for ridge regression and least squares.

All are iterative refinement: evaluate the model in twice the working precision, solve for a
correction in ordinary precision, and repeat. They differ in how they find the correction.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse

from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.least_squares.problem import Model, Point, RidgeProblem
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.whitening import WIDEST_DIRECT, inverse_cholesky
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS

_MOST_REFINEMENTS = 12
# Beyond this size, iteration on sparse data is cheaper than a dense factorisation.
_WIDEST_SPARSE_DIRECT = 1000


@dataclass(frozen=True)
class Solution:
    """A model, what the checker made of it, and how it was found."""

    model: Model
    bounds: list[Bounds]
    method: str
    iterations: int


def solve_ridge(problem: RidgeProblem, tol: float, max_iter: int, progress: Progress) -> Solution:
    """Try the methods, cheapest first, until the checker accepts one; else keep the best."""
    attempts = []
    with np.errstate(all="ignore"):
        for kind in _methods(problem):
            method = kind(problem, tol, max_iter, progress)
            model = _refine(problem, method, progress)
            attempts.append(
                Solution(model, problem.check(model, tol), method.name, method.iterations)
            )
            if all(part.status(tol) == "certified" for part in attempts[-1].bounds):
                return attempts[-1]
    return min(attempts, key=lambda one: np.fmin(sum(part.primal for part in one.bounds), np.inf))


class _Method:
    name: str
    # Refinement ends when a step gains less than this share of what the first one did.
    finish = 1e-20

    def __init__(
        self, problem: RidgeProblem, tol: float, max_iter: int, progress: Progress
    ) -> None:
        self.problem, self.design = problem, problem.design
        self.tol, self.max_iter, self.progress = tol, max_iter, progress
        self.iterations = 1

    def step(self, point: Point) -> Array:
        """The correction to θ."""
        raise NotImplementedError


def _methods(problem: RidgeProblem) -> Iterator[type[_Method]]:
    design = problem.design
    direct = _PositivePrimalForm if problem.positive else _PrimalForm
    if not design.in_one_place:
        yield direct
        return
    limit = _WIDEST_SPARSE_DIRECT if design.is_sparse and problem.alpha > 0 else WIDEST_DIRECT
    few_rows = design.n_rows < design.n_features and design.n_rows <= limit
    # Only the primal form decides the rank on scaled columns.
    needs_rank = problem.alpha == 0 and design.width <= WIDEST_DIRECT
    if few_rows and not (needs_rank or problem.positive):
        yield _DualForm
    iterative = _BoundedDescent if problem.positive else _ConjugateGradients
    if problem.positive and problem.alpha > 0:
        limit = _WIDEST_SPARSE_DIRECT
    if not problem.can_whiten:
        yield iterative
        return
    if design.width > limit and problem.alpha > 0:
        yield iterative
    yield direct


def _refine(problem: RidgeProblem, method: _Method, progress: Progress) -> Model:
    design = problem.design
    coef = np.zeros((problem.Y.shape[1], design.n_features))
    intercept = problem.y_mean.copy()
    gains: list[Array] = []
    active = np.ones(len(coef), dtype=bool)
    for _ in range(_MOST_REFINEMENTS):
        point = problem.evaluate(coef, intercept)
        progress.update(f"{method.name}: objective {point.objective.sum():.10g}")
        step = method.step(point)
        gain = np.abs(np.sum(step * point.descent, axis=0))
        active &= np.isfinite(gain)
        coef_step, intercept_step = design.to_model(np.where(active, step, 0.0))
        coef, intercept = coef + coef_step, intercept + intercept_step
        if problem.positive:
            coef = np.maximum(coef, 0.0)
        if gains:
            active &= (gain > method.finish * gains[0]) & (gain < gains[-1])
        gains.append(gain)
        if not active.any():
            break
    return coef, intercept


class _PrimalForm(_Method):
    """Newton's step from the factorised Hessian; of least norm where columns are dependent."""

    name = "primal"

    def step(self, point: Point) -> Array:
        white = self.problem.whitening
        step = white.basis @ (white.basis.T @ point.descent)
        return white.least_norm(step, self.design.extend(1 / self.design.scale, 0.0))


class _PositivePrimalForm(_Method):
    """Lawson and Hanson's active sets find the support; later steps refine on it."""

    name = "primal"

    def step(self, point: Point) -> Array:
        white, d = self.problem.whitening, self.design.n_features
        R = white.factor / white.lengths
        steps = np.zeros_like(point.descent)
        for k, descent in enumerate(point.descent.T if white.rank else ()):
            if point.coef[k].any():
                free = self.design.extend(point.coef[k] > 0, True)
                inverse = linalg.pinv(R[:, free])
                steps[free, k] = inverse @ (inverse.T @ (descent / white.lengths)[free])
            else:
                # The intercept is the difference of two positive parts.
                both = np.hstack([R, -R[:, d:]])
                parts = optimize.nnls(both, white.basis.T @ descent, maxiter=30 * len(descent))[0]
                steps[:, k] = parts[: len(descent)]
                steps[d:, k] -= parts[len(descent) :]
        return np.asarray(steps / white.lengths[:, None])


class _DualForm(_Method):
    """For fewer rows than columns: w = Bᵀa with (BBᵀ + αI)a = √s·y, B being √s·X centred."""

    name = "dual"

    def __init__(
        self, problem: RidgeProblem, tol: float, max_iter: int, progress: Progress
    ) -> None:
        super().__init__(problem, tol, max_iter, progress)
        self.root_weight = np.sqrt(self.design.weight)[:, None]
        self.a = np.zeros_like(problem.Y)
        K = self._centre(self._centre(self._row_products()).T) * self.root_weight
        K *= self.root_weight.T
        K[np.diag_indices_from(K)] += problem.alpha
        factors = inverse_cholesky(K) if problem.alpha > EPS * np.trace(K) else None
        if factors is None:
            values, vectors = linalg.eigh(np.nan_to_num(K, posinf=0.0, neginf=0.0))
            kept = values > len(K) * EPS * values[-1]
            self.basis = vectors[:, kept] / np.sqrt(values[kept])
        else:
            self.basis = factors[1]

    def step(self, point: Point) -> Array:
        design, d = self.design, self.design.n_features
        misfit = self.root_weight * self._centre(point.residual) - self.problem.alpha * self.a
        change = self.basis @ (self.basis.T @ misfit)
        self.a += change
        u = self.root_weight * change
        if design.intercept:
            u -= np.outer(design.weight / design.total_weight, u.sum(axis=0))
        step = design.transposed_times(u)
        step[:d] *= design.scale[:, None] ** 2
        if design.intercept:
            step[-1] = point.descent[-1] / design.total_weight - design.means[:-1] @ step[:-1]
        return step

    def _centre(self, values: Array) -> Array:
        mean = self.design.weight @ values / self.design.total_weight
        return np.asarray(values - mean * self.design.intercept)

    def _row_products(self) -> Array:
        design = self.design
        if design.is_sparse:
            units = sparse.diags_array(design.extend(design.scale, 0.0))
            shifted = sparse.vstack(design.blocks.map(design.block)) @ units
            return dense(shifted @ shifted.T)

        def products_over(columns: slice) -> Array:
            shifted = design.X[:, columns] - design.shift[columns]
            return np.asarray(shifted @ shifted.T)

        return design.blocks.sum(products_over, pieces=spans(design.n_features, 1024))


class _ConjugateGradients(_Method):
    """For data too large to factorise. The intercept is eliminated, so X stays sparse."""

    name = "cg"

    def __init__(
        self, problem: RidgeProblem, tol: float, max_iter: int, progress: Progress
    ) -> None:
        super().__init__(problem, tol, max_iter, progress)
        design, d = self.design, self.design.n_features
        self.means = design.means[:d] * design.intercept
        self.penalty = problem.root[:d] ** 2
        spread = design.squares(design.weight)[:d] - design.total_weight * self.means**2
        self.diagonal = np.maximum(spread, 0.0) + self.penalty
        self.diagonal[self.diagonal == 0] = 1.0
        self.spent = np.zeros(problem.Y.shape[1], dtype=int)

    def step(self, point: Point) -> Array:
        design, d = self.design, self.design.n_features
        steps = np.zeros_like(point.descent)
        for k, descent in enumerate(point.descent.T):
            pull = descent[-1] * design.intercept
            slope = descent[:d] - self.means * pull
            steps[:d, k] = self._solve(slope, point, k)
            steps[d:, k] = pull / design.total_weight - self.means @ steps[:d, k]
        self.iterations = max(1, int(self.spent.max()))
        return steps

    def _shortfall(self, slope: Array, objective: float) -> float:
        """The factor by which the slope must still shrink for the gap to be well within tol."""
        if self.problem.alpha == 0:
            return 1e-6
        return math.sqrt(0.01 * self.tol * objective / np.sum(slope**2 / self.penalty))

    def _solve(self, slope: Array, point: Point, k: int) -> Array:
        shortfall = self._shortfall(slope, point.objective[k])
        if not shortfall < 1:
            return np.zeros_like(slope)
        # Without a penalty, only steps in the units of X lead to the solution of least norm.
        metric = self.diagonal if self.problem.alpha > 0 else self.design.scale**-2.0
        step, count = conjugate_gradients(
            self._hessian_times,
            slope,
            lambda residual: residual / metric,
            max(0.1 * shortfall, 1e-10),
            self.max_iter - self.spent[k],
        )
        self.spent[k] += count
        return step

    def _hessian_times(self, v: Array) -> Array:
        design = self.design
        theta = design.extend(v, -self.means @ v)

        def block_product(rows: slice) -> Array:
            A = design.block(rows)
            return np.asarray(A.T @ (design.weight[rows] * (A @ theta)))

        self.progress.update(f"{self.name}: iterating")
        return np.asarray(design.blocks.sum(block_product)[: len(v)] + self.penalty * v)


class _BoundedDescent(_ConjugateGradients):
    """For large data with w ≥ 0: L-BFGS-B on the correction, in columns of unit length."""

    name = "lbfgs"

    def _solve(self, slope: Array, point: Point, k: int) -> Array:
        at = point.coef[k] * self.design.scale
        open_slope = np.where(at > 0, slope, np.maximum(slope, 0.0))
        unit = np.linalg.norm(open_slope / np.sqrt(self.diagonal)) / np.sqrt(self.diagonal)
        done = not self._shortfall(open_slope, point.objective[k]) < 1
        if done or not open_slope.any() or self.spent[k] >= self.max_iter:
            return np.zeros_like(slope)
        size = unit[0] ** 2 * self.diagonal[0]

        def change_in_objective(x: Array) -> tuple[float, Array]:
            image = self._hessian_times(x * unit)
            return (x * unit) @ (image / 2 - slope) / size, (image - slope) * unit / size

        found = optimize.minimize(
            change_in_objective,
            np.zeros_like(slope),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(-at / unit, np.inf),
            options={"maxiter": self.max_iter - self.spent[k], "ftol": 1e-13, "gtol": 0},
        )
        self.spent[k] += found.nit
        return np.asarray(np.where(found.x <= -at / unit, -at, found.x * unit))
