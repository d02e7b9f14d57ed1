"""Newton's loop, its points in the design's coordinates, and the record of an iterative fit."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import add, attrgetter
from typing import Any

import numpy as np
from scipy import optimize

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.linear.glm.problem.check import GLMProblem
from tightfit.linear.glm.problem.objective import Model
from tightfit.numerics.design import Design
from tightfit.numerics.losses import Loss, SquaredHinge
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.rounding import EPS

_MOST_RETREATS = 60
_SUFFICIENT_DECREASE = 0.1
# The gradient can still shrink for a few steps after the objective stops showing it.
_MOST_STALLS = 4
# A step that had to be cut short stalls too, if it gains less than this share.
_LEAST_PROGRESS = 1e-6
# Between two points that are offered, the gain of a step has to fall by this factor.
_TIGHTENING = 1e-3
# On separable data, stop once every row's class leads by this much: odds of about 150 to 1.
_CLEAR_MARGIN = 5.0


class History:
    """The start and each iteration: its objective, a proven bound if known, and the work so far.

    Work is counted in `passes`: the arithmetic of one gradient over all rows.
    """

    def __init__(self, progress: Progress | None = None) -> None:
        self.primal: list[float] = []
        self.dual: list[float] = []
        self._passes_at: list[float] = []
        self.passes, self._progress = 0.0, progress or Progress()

    @property
    def iterations(self) -> int:
        return len(self.primal) - 1

    def add(self, objective: float) -> None:
        """Record the start, or the end of an iteration."""
        self.primal.append(objective)
        self.dual.append(math.nan)
        self._passes_at.append(self.passes)
        self._progress.update(f"iteration {self.iterations}: objective {objective:.10g}")

    def columns(self) -> dict[str, Array]:
        """The record as arrays of one length."""
        columns = {"passes": self._passes_at, "primal": self.primal, "dual": self.dual}
        arrays = {name: np.array(values, float) for name, values in columns.items()}
        return {"iteration": np.arange(len(self.primal)), **arrays}


class GLMIterate:
    """θ with its objective, whose rounding is `noise`. `scores` is Aθ, if that is at hand.

    In memory the derivatives wait until they are needed. On Dask reading the rows is the cost, so
    they come from the same pass.
    """

    def __init__(self, problem: GLMProblem, theta: Array, scores: Array | None = None) -> None:
        design, loss = problem.design, problem.loss
        self.problem, self.is_cheap = problem, design.in_one_place
        self.theta = theta = least_penalty(problem, theta) if problem.has_l1 else theta
        self.losses = losses = design.per_part(
            lambda part: loss.at(part.y, part.quick_times(theta) if scores is None else scores)
        )
        with_gradient = not self.is_cheap
        basis = problem.whitening.basis if with_gradient and not problem.has_l1 else None

        def of_part(part: Design) -> tuple[float, bool, Any, Any]:
            at = losses(part)
            return (
                float((part.weight * at.value).sum()),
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

    def along(self, step: Array) -> Callable[[float], "GLMIterate"]:
        """The points at each length of a step from here."""
        problem, theta = self.problem, self.theta
        if not self.is_cheap:
            return lambda length: GLMIterate(problem, theta + length * step)
        scores, change = self.losses(problem.design).scores, problem.design.quick_times(step)
        return lambda length: GLMIterate(
            problem, theta + length * step, scores + (change if length == 1 else length * change)
        )


def first_iterate(problem: GLMProblem, start: Model | None) -> GLMIterate:
    """The best θ that ignores the columns, or the caller's model if it is better."""
    design = problem.design
    theta = np.zeros((design.width, problem.n_outputs))
    theta[-1] = problem.constant if problem.free_intercept else 0.0
    scores = np.full((design.n_rows, problem.n_outputs), theta[-1]) if design.in_one_place else None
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


def to_model(problem: GLMProblem, theta: Array, shorten: bool = True) -> Model:
    """θ in the units of X; without a penalty, the shortest coefficients with its scores."""
    design, theta = problem.design, least_penalty(problem, theta)
    shorten = shorten and not problem.penalised and problem.can_factorise
    if shorten and not problem.whitening.doubtful:
        theta = problem.whitening.least_norm(theta, design.extend(1 / design.scale, 0.0))
    return design.to_model(theta)


def _loss_gradient(part: Design, at: Loss) -> Array:
    u = part.weight[:, None] * at.gradient if part.is_weighted else at.gradient
    return part.quick_transposed_times(u)


# Gives a step, proximal or plain, and its gain to first order.
Proposer = Callable[[GLMIterate], tuple[Array, float]]


def newton_points(
    at: GLMIterate, propose: Proposer, goal: float, max_iter: int, history: History
) -> Iterator[tuple[GLMIterate, Array | None]]:
    """Run Newton's method, and yield each point that is close enough for the checker to try.

    That is when the next step should lower the objective by less than the share `goal`. The step
    is yielded too, untried, since the checker evaluates it anyway. The final point comes with None.
    """
    stalls = 0
    while history.iterations < max_iter and stalls < _MOST_STALLS:
        step, gain = propose(at)
        if not 0 < gain < math.inf:
            break
        if gain <= goal * at.objective:
            yield at, step
            goal = _TIGHTENING * gain / at.objective
        stalls += gain <= 6 * at.noise
        if (moved := _line_search(at, step, gain)) is None:
            break
        if 6 * at.noise < gain > 1e3 * (at.objective - moved.objective):
            moved = min(moved, _past_corner(at, step, propose), key=attrgetter("objective"))
            stalls += moved.objective > (1 - _LEAST_PROGRESS) * at.objective
        at = moved
        history.add(at.objective)
    yield at, None


def _past_corner(at: GLMIterate, step: Array, propose: Proposer) -> GLMIterate:
    """Two full steps, for a hinge whose kink makes the line search take ever shorter ones."""
    beyond = at.along(step)(1.0)
    return beyond.along(propose(beyond)[0])(1.0) if math.isfinite(beyond.objective) else at


def _least_along(at: GLMIterate, step: Array) -> float:
    """The best length up to 1. It passes a hinge's kink, so that the next step sees that row."""
    problem, design = at.problem, at.problem.design
    scores, change = at.losses(design).scores, design.quick_times(step)
    moving = step.nonzero()
    theta, rates = at.theta[moving], problem.threshold[moving[0]] * step[moving]
    smooth = [np.vdot(problem.penalty_gradient(part), step) for part in (at.theta, step)]

    def slope(length: float) -> float:
        gradient = problem.loss.at(design.y, scores + length * change).gradient
        penalty = np.sign(theta + length * step[moving]) @ rates + smooth[0] + length * smooth[1]
        return float(design.weight @ (gradient * change)[:, 0] + penalty)

    return optimize.brentq(slope, 0, 1, xtol=EPS, disp=False) if slope(0) < 0 < slope(1) else 1.0


def _line_search(at: GLMIterate, step: Array, gain: float) -> GLMIterate | None:
    """Retreat to the minimum of a parabola, or double the step where Newton's model falls short."""
    point_at, length = at.along(step), 1.0
    for _ in range(_MOST_RETREATS):
        moved, expected = point_at(length), length * gain
        achieved = at.objective - moved.objective
        if length == 1 and at.is_cheap and achieved > 0.55 * gain > 1e-3 * at.objective:
            return min(moved, point_at(2.0), key=attrgetter("objective"))
        if achieved + at.noise >= _SUFFICIENT_DECREASE * expected:
            return moved
        kinked = length == 1 and at.is_cheap and isinstance(at.problem.loss, SquaredHinge)
        if kinked and (best := point_at(_least_along(at, step))).objective < at.objective:
            return best
        share = expected / (2 * (expected - achieved))
        length *= min(share, 0.5) if share > 0.05 else 0.05
    return None
