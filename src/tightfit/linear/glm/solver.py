"""Proximal Newton for any loss, penalty and source of rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import linalg

from tightfit.core.types import Array
from tightfit.linear.glm.iterate import GLMIterate, first_iterate, to_model
from tightfit.linear.glm.problem.check import TIE, CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import Model, whitened_gram
from tightfit.linear.glm.steps import TruncatedSteps, exact_step, proximal_step
from tightfit.numerics.design import Design
from tightfit.numerics.newton import History, newton_points

Proposer = Callable[[GLMIterate], tuple[Array, float]]

MAX_ITER = 1000
# Up to this many unknowns, forming the whole Hessian is the quickest way to a step.
_MOST_EXACT_UNKNOWNS = 150
# A part of a row's loss that is smaller than this may be on its way to zero.
_VANISHING = 1e-7
# Ordinary data needs fewer steps than this. Each further round is about twice as long.
_ROUND = 40


def solve_glm(
    problem: GLMProblem, tol: float, max_iter: int, history: History, start: Model | None = None
) -> CheckedModel:
    """Run Newton's method in rounds, and between them try to do without the confident rows."""
    with np.errstate(all="ignore"):
        at = first_iterate(problem, start)
        history.add(at.objective)
        while True:
            limit, before = min(max_iter, 2 * history.iterations + _ROUND), history.primal[-1]
            found, at = _solve_round(at, tol, limit, history)
            if found.is_final or history.iterations >= max_iter:
                break
            unfinished = history.iterations >= limit and at.objective < (1 - tol) * before
            if rest := problem.without_confident_rows(problem.evaluate(found.model)):
                attempt, first = History(), first_iterate(rest, found.model)
                attempt.add(first.objective)
                model = _solve_round(first, tol, _ROUND, attempt)[0].model
                history.passes += attempt.passes
                if (rival := problem.check(model, tol)).bounds.primal < found.bounds.primal:
                    found, at = rival, first_iterate(problem, model)
                    history.add(found.bounds.primal)
                    history.dual[-1] = found.bounds.dual
            if found.is_final or not unfinished:
                break
        # Coefficients that cancel may lose everything when they are rounded to the units of X.
        if not found.is_final and not found.bounds.primal <= history.primal[0]:
            return problem.check(to_model(problem, first_iterate(problem, None).theta), tol)
        return found


def examine(problem: GLMProblem, model: Model, tol: float) -> tuple[CheckedModel, Model]:
    """The verdict on a given model, with the solver's help if need be; and the best model seen."""
    found = problem.check(model, tol)
    if found.is_final:
        return found, model
    best = solve_glm(problem, tol / 100, MAX_ITER, History(), model)
    return problem.check(model, tol, best.model, best.ray), best.model


def _solve_round(
    start: GLMIterate, tol: float, max_iter: int, history: History
) -> tuple[CheckedModel, GLMIterate]:
    """Try the kinds of step, cheapest first, until the checker reaches a verdict."""
    problem = start.problem
    for propose, goal in _kinds_of_step(problem, tol, history):
        for at, step in newton_points(start, propose, goal, max_iter, history):
            model = to_model(problem, at.theta if step is None else at.theta + step)
            found = problem.check(model, tol)
            if not (found.is_final or problem.penalised) and (ray := _ray(at)) is not None:
                found = problem.check(model, tol, ray=ray)
            if found.is_final and step is not None:
                history.add(found.bounds.primal)
            history.dual[-1] = found.bounds.dual
            if found.is_final:
                return found, at
        if history.iterations >= max_iter:
            break
        start = at
    return found, at


def _kinds_of_step(
    problem: GLMProblem, tol: float, history: History
) -> Iterator[tuple[Proposer, float]]:
    """Each with the relative gain below which its points are checked."""
    design = problem.design
    # Where a pass is cheap, one more step buys the coefficients many digits.
    goal = 1e-3 * tol if design.in_one_place else tol
    if problem.has_l1:
        yield partial(proximal_step, history), goal
        return
    if design.in_one_place:
        large = problem.n_unknowns > _MOST_EXACT_UNKNOWNS and problem.penalised
        if large and not design.is_sparse:
            yield TruncatedSteps(problem, tol, np.float32, history), 0.0
        if not problem.can_factorise or (large and design.is_sparse):
            yield TruncatedSteps(problem, tol, np.float64, history), 0.0
    if problem.can_factorise:
        yield partial(exact_step, history), goal
    elif problem.penalised:
        yield TruncatedSteps(problem, 1e-4 * tol, np.float64, history), 0.0


def _ray(at: GLMIterate) -> Array | None:
    """A direction that harms no row: the part of θ that moves only the margins that vanish.

    Any margin that the resulting direction would harm is held as well, and the search repeated.
    """
    problem, losses, design = at.problem, at.losses, at.problem.design
    if not problem.can_factorise:
        return None
    loss, white, contrasts = problem.loss, problem.whitening, problem.contrasts
    position = (white.factor @ at.theta @ contrasts).T.ravel()
    rejected: list[tuple[Array, float]] = []

    def held_gram(part: Design) -> Array:
        held = ~losses(part).vanishing(_VANISHING * problem.unit)
        for ray, tie in rejected:
            held |= loss.margins(part.y, part.times(ray)) < -tie

        def squares(rows: slice) -> Array:
            ones = np.ones((rows.stop - rows.start, 1))
            M = np.stack([loss.margins(part.y[rows], ones * unit) for unit in contrasts.T], axis=2)
            return np.asarray((M * held[rows, :, None]).transpose(0, 2, 1) @ M / held.shape[1])

        return whitened_gram(part, white.basis, contrasts, squares)

    for _ in position:
        values, vectors = linalg.eigh(design.over_parts(held_gram))
        flat = vectors[:, values <= 1e-13]
        if not flat.size:
            break
        ray = problem.from_whitened(flat @ (flat.T @ position))
        least, greatest = problem.margin_range(ray)
        if not least < -TIE * greatest:
            return ray
        if rejected and np.array_equal(ray, rejected[-1][0]):
            break
        rejected.append((ray, TIE * greatest))
    return None
