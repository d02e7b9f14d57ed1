"""What logistic regression's solvers share: points on the way, and the result."""

import math
from dataclasses import dataclass

import numpy as np

from tightfit.core.types import Array
from tightfit.linear.least_squares.problem import Model
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS

_MOST_HALVINGS = 60


@dataclass(frozen=True)
class Iterate:
    """A point on the way, in the design's coordinates."""

    theta: Array
    scores: Array
    objective: float
    probabilities: Array


@dataclass(frozen=True)
class Solution:
    """A model, what the checker made of it, and a direction that separates classes, if found."""

    model: Model
    certificate: Certificate
    ray: Array | None = None


def iterate(problem: LogisticProblem, theta: Array, scores: Array | None = None) -> Iterate:
    """θ with its objective. `scores` is Aθ, if that is known."""
    scores = problem.design.times(theta) if scores is None else scores
    return Iterate(theta, scores, *problem.objective(theta, problem.per_class(scores)))


def class_frequencies(problem: LogisticProblem) -> Array:
    """The best θ that ignores the columns."""
    theta, totals = np.zeros((problem.design.width, problem.n_outputs)), problem.class_totals()
    if problem.free_intercept and totals.all():
        logs = np.log(totals)
        theta[-1] = logs[1] - logs[0] if problem.n_classes == 2 else logs - logs.mean()
    return theta


def first_iterate(problem: LogisticProblem, start: Model | None) -> Iterate:
    """The class frequencies, or the caller's model if it is better."""
    theta = class_frequencies(problem)
    cold = iterate(problem, theta, np.tile(theta[-1], (problem.design.n_rows, 1)))
    if start is None:
        return cold
    theta = problem.design.from_model(*start) * problem.design.varies[:, None]
    warm = iterate(problem, problem.least_penalty(theta))
    return warm if warm.objective < cold.objective else cold


def smooth_descent(problem: LogisticProblem, at: Iterate) -> Array:
    """Minus the gradient of the objective without its L1 term."""
    descent = problem.design.transposed_times(problem.multipliers(at.probabilities))
    return np.asarray(descent - problem.penalty_gradient(at.theta))


def line_search(
    problem: LogisticProblem, at: Iterate, step: Array, score_step: Array, gain: float
) -> tuple[Iterate, float] | None:
    """Halve the step until it achieves enough of `gain`: the point reached, and the length."""
    if not 0 < gain < math.inf:
        return None
    for halvings in range(_MOST_HALVINGS):
        length = 0.5**halvings
        moved = iterate(problem, at.theta + length * step, at.scores + length * score_step)
        if moved.objective <= at.objective * (1 + 16 * EPS) - 0.1 * length * gain:
            return moved, length
    return None


def to_model(problem: LogisticProblem, theta: Array) -> Model:
    """θ in the units of X; without a penalty, the shortest coefficients with its scores."""
    design = problem.design
    if not problem.penalised and problem.can_factorise:
        theta = problem.whitening.least_norm(theta, design.extend(1 / design.scale, 0.0))
    return design.to_model(theta)
