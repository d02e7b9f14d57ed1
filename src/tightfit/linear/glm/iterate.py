"""The points that a solver visits, in the design's coordinates and in plain float64."""

import math
from collections.abc import Callable
from functools import cached_property
from operator import add
from typing import Any, Self

import numpy as np

from tightfit.core.types import Array
from tightfit.linear.glm.problem.check import GLMProblem
from tightfit.linear.glm.problem.objective import Model
from tightfit.numerics.design import Design
from tightfit.numerics.losses import Loss
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.rounding import EPS

# On separable data, stop once every row's class leads by this much: odds of about 150 to 1.
_CLEAR_MARGIN = 5.0


class GLMIterate:
    """θ with its objective. `scores` is Aθ, if that is at hand.

    In memory the derivatives wait until they are needed. On Dask reading the rows is the cost, so
    they come from the same pass.
    """

    def __init__(self, problem: GLMProblem, theta: Array, scores: Array | None = None) -> None:
        design, loss = problem.design, problem.loss
        self.problem, self.is_cheap = problem, design.in_one_place
        self.theta = theta = least_penalty(problem, theta) if problem.has_l1 else theta
        self.losses = losses = design.per_part(
            lambda part: loss.at(part.y, part.times(theta) if scores is None else scores)
        )
        with_gradient = not self.is_cheap
        basis = problem.whitening.basis if with_gradient and not problem.has_l1 else None

        def of_part(part: Design) -> tuple[float, bool, Any, Any]:
            at = losses(part)
            return (
                float(np.sum(part.weight * at.value)),
                not problem.penalised and at.least_margin() >= _CLEAR_MARGIN,
                _loss_gradient(part, at) if with_gradient else 0,
                0 if basis is None else problem.loss_hessian(basis, part, at),
            )

        total, self.separates, gradient, H = design.over_parts(
            of_part, merge_each(add, min, add, add)
        )
        self.objective = total + problem.penalty(theta)
        if with_gradient:
            self.gradient = gradient + problem.penalty_gradient(theta)
        if basis is not None:
            self.hessian = H + problem.penalty_hessian()
        self.noise = 16 * EPS * self.objective
        if not loss.n_classes:
            # A regressor's loss is a difference, which keeps the rounding of the scores.
            rounding = math.sqrt(design.total_weight * problem.unit) * EPS * np.abs(theta).sum()
            self.noise += rounding * (rounding + math.sqrt(total / design.n_rows))

    @cached_property
    def gradient(self) -> Array:
        """That of the objective without its L1 term."""
        gradient = _loss_gradient(self.problem.design, self.losses(self.problem.design))
        return gradient + self.problem.penalty_gradient(self.theta)

    @cached_property
    def hessian(self) -> Array:
        return self.problem.hessian(self.losses)

    def along(self, step: Array) -> Callable[[float], Self]:
        """The points at each length of a step from here."""
        kind, problem, design = type(self), self.problem, self.problem.design
        if not self.is_cheap:
            return lambda length: kind(problem, self.theta + length * step)
        scores, change = self.losses(design).scores, design.times(step)
        return lambda length: kind(problem, self.theta + length * step, scores + length * change)


def first_iterate(problem: GLMProblem, start: Model | None) -> GLMIterate:
    """The best θ that ignores the columns, or the caller's model if it is better."""
    design = problem.design
    theta = np.zeros((design.width, problem.n_outputs))
    theta[-1] = problem.constant if problem.free_intercept else 0.0
    scores = np.tile(theta[-1], (design.n_rows, 1)) if design.in_one_place else None
    cold = GLMIterate(problem, theta, scores)
    if start is None:
        return cold
    theta = least_penalty(problem, design.from_model(*start) * design.varies[:, None])
    warm = GLMIterate(problem, theta)
    return warm if warm.objective < cold.objective else cold


def least_penalty(problem: GLMProblem, theta: Array) -> Array:
    """θ with the same probabilities, and no penalty wasted on what all classes share."""
    if problem.n_outputs == 1:
        return theta
    mean = theta.mean(axis=1)
    shift = np.zeros(len(theta)) if problem.has_l1 else mean
    if problem.has_l1 and not problem.sqrt_penalty.any():
        # Any median will do. Of two, take the one nearer the mean, so that fits agree.
        ordered = np.sort(theta, axis=1)
        low, high = ordered[:, (problem.n_outputs - 1) // 2], ordered[:, problem.n_outputs // 2]
        shift = np.where(mean <= (low + high) / 2, low, high)
    if problem.free_intercept:
        shift[-1] = mean[-1]
    return np.asarray(theta - shift[:, None])


def to_model(problem: GLMProblem, theta: Array) -> Model:
    """θ in the units of X; without a penalty, the shortest coefficients with its scores."""
    design, theta = problem.design, least_penalty(problem, theta)
    if not problem.penalised and problem.can_factorise and not problem.whitening.doubtful:
        theta = problem.whitening.least_norm(theta, design.extend(1 / design.scale, 0.0))
    return design.to_model(theta)


def _loss_gradient(part: Design, at: Loss) -> Array:
    return part.transposed_times(part.weight[:, None] * at.gradient)
