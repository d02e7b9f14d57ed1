"""Newton's method for logistic regression, in coordinates free of column units and offsets."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from tightfit.core.types import Array
from tightfit.linear.least_squares.problem import Model
from tightfit.linear.logistic_iterate import (
    Iterate,
    Solution,
    first_iterate,
    iterate,
    line_search,
    smooth_descent,
    to_model,
)
from tightfit.linear.logistic_l1_problem import L1LogisticProblem
from tightfit.linear.logistic_l1_solver import solve_l1_logistic
from tightfit.linear.logistic_problem import TIE, LogisticProblem
from tightfit.linear.logistic_step_solver import ExactSteps, Steps, TruncatedSteps
from tightfit.numerics.history import History
from tightfit.proof.rounding import EPS

# Up to this many unknowns, forming the whole Hessian is the quickest way to a step.
_MOST_EXACT_UNKNOWNS = 150
# On separable data, stop once every row's class leads by this much: odds of about 150 to 1.
CLEAR_MARGIN = 5.0
# A class that a row gives less probability than this may be on its way to zero.
_VANISHING = 1e-7
# Ordinary data needs fewer steps than this. Each further round is about twice as long.
_ROUND = 100


def solve_logistic(
    problem: LogisticProblem, tol: float, max_iter: int, history: History, start: Model | None
) -> Solution:
    """Run Newton's method in rounds, and between them try to do without the settled rows."""
    with np.errstate(all="ignore"):
        at = first_iterate(problem, start)
        history.add(at.objective)
        while True:
            limit = min(max_iter, 2 * history.iterations + _ROUND)
            solution, at = _solve_round(problem, at, tol, limit, history)
            if _is_final(solution) or history.iterations >= max_iter:
                return solution
            unfinished = history.iterations >= limit
            if core := problem.unsettled(problem.evaluate(*solution.model).probabilities):
                attempt = History()
                attempt.add(at.objective)
                first = first_iterate(core, solution.model)
                model = _solve_round(core, first, tol, _ROUND, attempt)[0].model
                history.spend(attempt.passes)
                if (reached := problem.evaluate(*model).objective) < at.objective:
                    solution, at = (
                        Solution(model, problem.check(model, tol)),
                        first_iterate(problem, model),
                    )
                    history.add(reached)
                    history.bound(solution.certificate.dual)
            if _is_final(solution) or not unfinished:
                return solution


def _solve_round(
    problem: LogisticProblem, at: Iterate, tol: float, max_iter: int, history: History
) -> tuple[Solution, Iterate]:
    if isinstance(problem, L1LogisticProblem):
        return solve_l1_logistic(problem, at, tol, max_iter, history)
    return _solve_smooth(problem, at, tol, max_iter, history)


def _is_final(solution: Solution) -> bool:
    return solution.certificate.ok or "separation" in solution.certificate.details


def _solve_smooth(
    problem: LogisticProblem, at: Iterate, tol: float, max_iter: int, history: History
) -> tuple[Solution, Iterate]:
    """Try the kinds of step, cheapest first, until the checker reaches a verdict."""
    for steps in _kinds_of_step(problem, tol):
        at = _newton(problem, steps, at, max_iter, history)
        model, ray = to_model(problem, at.theta), None
        certificate = problem.check(model, tol)
        if certificate.status == "undecided" and not problem.penalised:
            ray = _separating_ray(problem, at)
            certificate = problem.check(model, tol, ray=ray) if ray is not None else certificate
        history.bound(certificate.dual)
        solution = Solution(model, certificate, ray)
        if _is_final(solution) or history.iterations >= max_iter:
            break
    return solution, at


def _kinds_of_step(problem: LogisticProblem, tol: float) -> Iterator[Steps]:
    large = problem.n_unknowns > _MOST_EXACT_UNKNOWNS
    if large and problem.penalised and not problem.design.is_sparse:
        yield TruncatedSteps(problem, tol, np.float32)
    if not problem.can_factorise or (large and problem.penalised and problem.design.is_sparse):
        yield TruncatedSteps(problem, tol, np.float64)
    if problem.can_factorise:
        yield ExactSteps(problem, tol)


def _newton(
    problem: LogisticProblem, steps: Steps, at: Iterate, max_iter: int, history: History
) -> Iterate:
    stalls = 0
    while history.iterations < max_iter:
        if not problem.penalised and _separates_clearly(problem, at):
            break
        descent = smooth_descent(problem, at)
        if steps.is_close(at, descent):
            break
        step = steps.step(at, descent)
        history.spend(1 + steps.passes)
        gain, score_step = float(np.vdot(step, descent)), problem.design.times(step)
        moved = _advance(problem, at, step, score_step, gain)
        if moved is None:
            break
        at = moved
        history.add(at.objective)
        # The gradient can still shrink for a few steps after the objective stops showing it.
        stalls += gain <= 100 * EPS * at.objective
        if stalls > 3 or steps.was_last(at, gain, score_step):
            break
    return at


def _separates_clearly(problem: LogisticProblem, at: Iterate) -> bool:
    return problem.least_margin(problem.margins(at.scores)) >= CLEAR_MARGIN


def _advance(
    problem: LogisticProblem, at: Iterate, step: Array, score_step: Array, gain: float
) -> Iterate | None:
    """Search along the step, and double it where Newton's model falls short."""
    found = line_search(problem, at, step, score_step, gain)
    if found is None:
        return None
    best, length = found
    if length == 1 and at.objective - best.objective > 0.55 * gain > 1e-3 * at.objective:
        doubled = iterate(problem, at.theta + 2 * step, at.scores + 2 * score_step)
        return min(best, doubled, key=lambda one: one.objective)
    return best


def _separating_ray(problem: LogisticProblem, at: Iterate) -> Array | None:
    """A direction that harms no row: the part of θ that leaves all unsettled margins alone.

    Margins whose probability has not vanished are held at zero, and any that the resulting
    direction would harm join them.
    """
    if not problem.can_factorise:
        return None
    held = at.probabilities > _VANISHING
    held[np.arange(len(held)), problem.codes] = True
    position = (problem.whitening.factor @ at.theta @ problem.contrasts).T.ravel()
    while not held.all():
        values, vectors = linalg.eigh(problem.hessian(held / held.sum(axis=1, keepdims=True)))
        flat = vectors[:, values <= 1e-13]
        if not flat.size:
            break
        ray = problem.from_whitened(flat @ (flat.T @ position))
        margins = problem.margins(problem.design.times(ray))
        harmed = (margins < -TIE * margins.max()) & ~held
        if not harmed.any():
            return ray
        held |= harmed
    return None
