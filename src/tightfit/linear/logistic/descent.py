"""Gradient descent and mini-batch descent for logistic regression, on centred, scaled columns.

Both divide the gradient by a fixed estimate of the Hessian's diagonal, handle an L1 term by soft
thresholding, and never let the objective rise beyond rounding.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy import sparse, special

from tightfit.core.types import Array
from tightfit.linear.glm.newton import GLMIterate, History, first_iterate, to_model
from tightfit.linear.glm.problem.check import CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import Model
from tightfit.proof.rounding import EPS

_MOST_HALVINGS = 60
_SUFFICIENT_DECREASE = 1e-4
_GROWTH = 1.2
# The checker is asked once this many iterations together have gained less than tol.
_WINDOW = 5
# After it says no, the iterations must grow by this factor before it is asked again.
_PATIENCE = 1.25


def solve_by_descent(
    method: Callable[[GLMIterate, Array, History], Iterator[GLMIterate]],
    problem: GLMProblem,
    tol: float,
    max_iter: int,
    history: History,
    start: Model | None,
) -> CheckedModel:
    """Follow `method` until the checker reaches a verdict."""

    def checked(at: GLMIterate) -> CheckedModel:
        found = problem.check(to_model(problem, at.theta), tol)
        history.dual[-1] = found.bounds.dual
        return found

    with np.errstate(all="ignore"):
        design, next_check = problem.design, 0.0
        at = first = first_iterate(problem, start)
        history.add(first.objective)
        diagonal = design.squares(design.weight) / 4 + problem.sqrt_penalty**2
        diagonal = np.where(diagonal > 0, diagonal, 1.0)[:, None]
        # Below this loss every row is classified correctly.
        separated = 0.0 if problem.penalised else 0.1 * float(design.weight.min())
        for at in islice(method(first, diagonal, history), max_iter):
            history.add(at.objective)
            slowed = history.primal[-1 - _WINDOW :][0] - at.objective <= tol * at.objective
            if (slowed or at.objective < separated) and history.iterations >= next_check:
                if (found := checked(at)).is_final:
                    return found
                next_check = _PATIENCE * history.iterations + _WINDOW
        return checked(at)


def gradient_descent(at: GLMIterate, diagonal: Array, history: History) -> Iterator[GLMIterate]:
    """Backtracking from the length that the last two gradients suggest (Barzilai and Borwein)."""
    problem, length = at.problem, 1.0
    while True:
        history.passes += 0.5
        for _ in range(_MOST_HALVINGS):
            moved = GLMIterate(problem, _step(problem, at.theta, at.gradient, length / diagonal))
            history.passes += 0.5
            change = moved.theta - at.theta
            distance = float(np.sum(diagonal * change**2))
            required = _SUFFICIENT_DECREASE * distance / length
            if moved.objective <= at.objective + at.noise - required:
                break
            length /= 2
        else:
            return
        if not distance:
            return
        turn = moved.gradient - at.gradient
        suggested = float(np.vdot(change, turn) / np.sum(turn**2 / diagonal))
        at, length = moved, suggested if 0 < suggested < math.inf else 2 * length
        yield at


def stochastic_descent(
    size: int | None, seed: int, at: GLMIterate, diagonal: Array, history: History
) -> Iterator[GLMIterate]:
    """Epochs of mini-batch steps with reduced variance (SVRG).

    A batch estimates the gradient's change since the epoch began. That noise vanishes at the
    optimum, so the step length need not. An epoch that does harm is undone and halves it. Rows are
    drawn in proportion to their curvature, so that none can upset a step.
    """
    problem, design, random = at.problem, at.problem.design, np.random.default_rng(seed)
    size = min(size or math.isqrt(design.n_rows), design.n_rows)
    norms = design.blocks.stack(lambda rows: design.block(rows) ** 2 @ (1 / diagonal[:, 0]))
    shares = design.weight * (norms + (norms.mean() or 1.0))
    running = np.cumsum(shares)
    stacked = sparse.vstack(design.blocks.map(design.block), "csr") if design.is_sparse else None
    weight, length = design.weight * (running[-1] / shares) / size, 1 / design.width
    while length > EPS / design.width:
        theta = at.theta
        for _ in range(-(-design.n_rows // size)):
            rows = np.searchsorted(running, running[-1] * random.random(size))
            A = design.dense_block(rows) if stacked is None else stacked[rows]
            change = weight[rows, None] * (_probabilities(A @ theta) - _probabilities(A @ at.theta))
            gradient = at.gradient + A.T @ change + problem.penalty_gradient(theta - at.theta)
            theta = _step(problem, theta, gradient, length / diagonal)
        moved = GLMIterate(problem, theta)
        improved = moved.objective < at.objective
        at, length = (moved, length * _GROWTH) if improved else (at, length / 2)
        history.passes += 2.5
        yield at


def _step(problem: GLMProblem, theta: Array, gradient: Array, rate: Array) -> Array:
    """The proximal gradient step."""
    moved, shrinkage = theta - rate * gradient, rate * problem.threshold[:, None]
    return np.asarray(moved - np.clip(moved, -shrinkage, shrinkage))


def _probabilities(scores: Array) -> Array:
    several = scores.shape[1] > 1
    return np.asarray(special.softmax(scores, axis=1) if several else special.expit(scores))
