"""Newton's method for logistic regression, in coordinates free of column units and offsets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tightfit.core.certificate import Certificate
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.linear.logistic_problem import TIE, LogisticProblem
from tightfit.linear.logistic_step_solver import ExactSteps, Iterate, Steps, TruncatedSteps
from tightfit.linear.ridge_problem import Model
from tightfit.numerics.design import EPS

# Up to this many unknowns, forming the whole Hessian is the quickest way to a step.
_MOST_EXACT_UNKNOWNS = 150
# On separable data, stop once every row's class leads by this much: odds of about 150 to 1.
_CLEAR_MARGIN = 5.0
# A class that a row gives less probability than this may be on its way to zero.
_VANISHING = 1e-7
_MOST_HALVINGS = 60


@dataclass(frozen=True)
class Solution:
    """A model, what the checker made of it, and a direction that separates classes, if found."""

    model: Model
    certificate: Certificate
    iterations: int
    ray: Array | None


def solve_logistic(
    problem: LogisticProblem,
    tol: float,
    max_iter: int,
    progress: Progress,
    start: Model | None = None,
) -> Solution:
    """Try the kinds of step, cheapest first, until the checker reaches a verdict."""
    iterations = 0
    with np.errstate(all="ignore"):
        at = _first_iterate(problem, start)
        for steps in _kinds_of_step(problem, tol):
            at, taken = _newton(problem, steps, at, max_iter - iterations, progress)
            iterations += taken
            model, ray = _to_model(problem, at.theta), None
            certificate = problem.check(model, tol)
            if certificate.status == "undecided" and not problem.penalised:
                ray = _separating_ray(problem, at)
                certificate = problem.check(model, tol, ray=ray) if ray is not None else certificate
            if certificate.ok or "separation" in certificate.details or iterations >= max_iter:
                break
    return Solution(model, certificate, iterations, ray)


def _kinds_of_step(problem: LogisticProblem, tol: float) -> Iterator[Steps]:
    large = problem.n_unknowns > _MOST_EXACT_UNKNOWNS
    if large and problem.penalised and not problem.design.is_sparse:
        yield TruncatedSteps(problem, tol, np.float32)
    if not problem.can_factorise or (large and problem.penalised and problem.design.is_sparse):
        yield TruncatedSteps(problem, tol, np.float64)
    if problem.can_factorise:
        yield ExactSteps(problem, tol)


def _iterate(problem: LogisticProblem, theta: Array, scores: Array | None = None) -> Iterate:
    scores = problem.design.times(theta) if scores is None else scores
    return Iterate(theta, scores, *problem.objective(theta, problem.per_class(scores)))


def _first_iterate(problem: LogisticProblem, start: Model | None) -> Iterate:
    """The class frequencies, or the caller's model if it is better."""
    theta = np.zeros((problem.design.width, problem.n_outputs))
    totals = np.bincount(problem.codes, problem.cost, problem.n_classes)
    if problem.free_intercept and totals.all():
        logs = np.log(totals)
        theta[-1] = logs[1] - logs[0] if problem.n_classes == 2 else logs - logs.mean()
    cold = _iterate(problem, theta, np.tile(theta[-1], (problem.design.n_rows, 1)))
    if start is None:
        return cold
    theta = problem.design.from_model(*start) * problem.design.varies[:, None]
    warm = _iterate(problem, theta @ problem.contrasts @ problem.contrasts.T)
    return warm if warm.objective < cold.objective else cold


def _newton(
    problem: LogisticProblem, steps: Steps, at: Iterate, max_iter: int, progress: Progress
) -> tuple[Iterate, int]:
    stalls = 0
    for iteration in range(max_iter):
        progress.update(f"Newton step {iteration}: objective {at.objective:.10g}")
        if not problem.penalised and _separates_clearly(problem, at):
            return at, iteration
        descent = problem.design.transposed_times(problem.multipliers(at.probabilities))
        descent -= problem.penalty_gradient(at.theta)
        if steps.is_close(at, descent):
            return at, iteration
        step = steps.step(at, descent)
        gain, score_step = float(np.vdot(step, descent)), problem.design.times(step)
        moved = _line_search(problem, at, step, score_step, gain)
        if moved is None:
            return at, iteration
        at = moved
        # The gradient can still shrink for a few steps after the objective stops showing it.
        stalls += gain <= 100 * EPS * at.objective
        if stalls > 3 or steps.was_last(at, gain, score_step):
            return at, iteration + 1
    return at, max_iter


def _separates_clearly(problem: LogisticProblem, at: Iterate) -> bool:
    return problem.least_margin(problem.margins(at.scores)) >= _CLEAR_MARGIN


def _line_search(
    problem: LogisticProblem, at: Iterate, step: Array, score_step: Array, gain: float
) -> Iterate | None:
    """Halve the step until it gains enough; double it while Newton's model falls short."""

    def moved(length: float) -> Iterate:
        return _iterate(problem, at.theta + length * step, at.scores + length * score_step)

    if not 0 < gain < math.inf:
        return None
    for halvings in range(_MOST_HALVINGS):
        length = 0.5**halvings
        best = moved(length)
        if best.objective <= at.objective * (1 + 16 * EPS) - 0.1 * length * gain:
            break
    else:
        return None
    if length == 1 and at.objective - best.objective > 0.55 * gain > 1e-3 * at.objective:
        return min(best, moved(2.0), key=lambda one: one.objective)
    return best


def _to_model(problem: LogisticProblem, theta: Array) -> Model:
    design = problem.design
    if not problem.penalised and problem.can_factorise:
        theta = problem.whitening.least_norm(theta, design.extend(1 / design.scale, 0.0))
    return design.to_model(theta)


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
