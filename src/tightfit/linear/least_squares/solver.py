"""Solvers for ridge regression and least squares.

All are iterative refinement: evaluate the model, solve for a correction, and repeat. They differ in
how they find the correction. Where plain products cannot certify the result, evaluation goes on in
twice the working precision.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.linear.least_squares.gram_solver import solve_on_gram
from tightfit.linear.least_squares.problem.check import (
    LeastSquaresProblem,
    Model,
    ResidualBounds,
    ResidualSums,
)
from tightfit.linear.least_squares.steps import DualForm, IterativeSteps
from tightfit.numerics.whitening import WIDEST_DIRECT, can_whiten, is_wide, spans_rows, whiten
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


class _RidgeMethod(NamedTuple):
    """`shorten` takes from a correction whatever changes no score."""

    name: str
    step: Step
    shorten: Callable[[Array], Array] = np.asarray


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
    iteration = IterativeSteps(problem, tol, max_iter, spent, progress)
    for method in _methods(problem, iteration):
        model, bounds = _refine(problem, method, tol, progress)
        fit = LeastSquaresFit(model, bounds, method.name, np.maximum(spent, 1))
        if method.name == "dual" and problem.l2[0] and not fit.is_certified(tol):
            # Rounding w leaves a slope that a tiny μ magnifies. One more step has the lost digits.
            point = problem.evaluate(model)
            step = method.step(point, problem.negative_gradient(point), True)
            fit = replace(fit, bounds=problem.check(model, tol, correction=step), correction=step)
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
    method = "cd" if has_l1 or problem.positive else "primal"
    fits: list[LeastSquaresFit | None] = [None] * len(coef)
    for k, found in enumerate(problem.usual_bounds(point, l1, l2, tol)):
        if found:
            at = slice(k, k + 1)
            fits[k] = LeastSquaresFit((coef[at], intercept[at]), [found], method, sweeps[at])
    return fits


def _methods(problem: LeastSquaresProblem, iteration: Step) -> Iterator[_RidgeMethod]:
    design, penalised = problem.design, bool(np.count_nonzero(problem.l2))
    limit = _WIDEST_SPARSE_DIRECT if design.is_sparse and penalised else WIDEST_DIRECT
    few_rows = design.in_one_place and design.n_rows < design.n_features and design.n_rows <= limit
    # Only the primal form decides the rank on scaled columns.
    if few_rows and (penalised or design.width > WIDEST_DIRECT or _interpolates(problem)):
        yield _RidgeMethod("dual", DualForm(problem))
    if not can_whiten(design, penalised) or (penalised and design.width > limit):
        yield _RidgeMethod("cg", iteration)
    if can_whiten(design, penalised):
        white, to_coef = problem.whitening, design.extend(design.inverse_scale, 0.0)
        exact = _RidgeMethod("primal", lambda _, g, __: white.solve(g))
        yield exact._replace(shorten=partial(white.least_norm, to_coef=to_coef))
        if white.dependent.any():
            # Where columns are only nearly dependent, seeking the least norm can ruin the fit.
            yield exact
            untruncated = whiten(design, problem.sqrt_penalty, truncate=False)
            yield _RidgeMethod("primal", lambda _, g, __: untruncated.solve(g))


def _interpolates(problem: LeastSquaresProblem) -> bool:
    return is_wide(problem.design) and spans_rows(problem.design, problem.whitening)


def _refine(
    problem: LeastSquaresProblem, method: _RidgeMethod, tol: float, progress: Progress
) -> tuple[Model, list[ResidualBounds]]:
    design, (coef, intercept) = problem.design, problem.constant
    gains: list[Array] = []
    active, precise = np.ones(len(coef), dtype=bool), design.has_large_offsets
    for round_ in range(_MOST_REFINEMENTS):
        progress.update(f"{method.name}: refinement {round_ + 1}")
        point = problem.evaluate((coef, intercept), precise=precise)
        g = problem.negative_gradient(point)
        settled = gains and not precise and _is_held_by_penalty(problem, point, g)
        step = 0 * g if settled else method.step(point, g, precise)
        gain = np.abs(np.vecdot(step.T, g.T))
        active &= np.isfinite(gain)
        step = np.where(active, step, 0.0)
        if gains and not precise:
            unsettled = gain > max(_LAST_PLAIN_GAIN, design.plain_tolerance**2 / 100) * gains[0]
            if len(gains) > 1:
                unsettled &= gain < _SLOWEST_PLAIN * gains[-1]
            if precise := not np.count_nonzero(unsettled):
                accurate = abs(step).max() <= design.plain_tolerance * abs(point.theta).max()
                if accurate and (bounds := problem.plain_bounds(point, tol)):
                    return (coef, intercept), bounds
                # Gains that the rounding of plain products decided say nothing of convergence.
                gain = gains[0]
        elif gains:
            active &= (gain / gains[-1] * gain > _LAST_GAIN * gains[0]) & (gain < 0.9 * gains[-1])
        coef_step, intercept_step = design.to_model(method.shorten(step))
        coef, intercept = coef + coef_step, intercept + intercept_step
        gains.append(gain)
        if not np.count_nonzero(active):
            break
    return (coef, intercept), problem.check((coef, intercept), tol)


def _is_held_by_penalty(problem: LeastSquaresProblem, point: ResidualSums, g: Array) -> bool:
    """Whether the next step of w is negligible, as it is at most ‖∇P/2‖/μ long."""
    design, mu = problem.design, problem.l2[0]
    if not mu:
        return False
    slopes = np.linalg.norm(g * design.scales[:, None], axis=0)
    return bool((slopes < mu * design.plain_tolerance * np.linalg.norm(point.coef, axis=0)).all())
