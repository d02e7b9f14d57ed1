"""First-order methods for f(x) + Σ threshold·|x|, where f is smooth and convex.

Both divide the gradient by a fixed estimate of the Hessian's diagonal, handle the L1 term by soft
thresholding, and never let the objective rise beyond rounding. They yield after each iteration and
leave the decision to stop to the caller.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tightfit.core.types import Array
from tightfit.proof.rounding import EPS

_MOST_HALVINGS = 60
_SUFFICIENT_DECREASE = 1e-4
_GROWTH = 1.2


@dataclass(frozen=True)
class Composite:
    """`evaluate` gives the whole objective, and a function that gives ∇f at the same point."""

    evaluate: Callable[[Array], tuple[float, Callable[[], Array]]]
    threshold: Array
    diagonal: Array

    def step(self, x: Array, gradient: Array, length: float) -> Array:
        """The proximal gradient step."""
        rate = length / self.diagonal
        moved = x - rate * gradient
        return np.asarray(moved - np.clip(moved, -rate * self.threshold, rate * self.threshold))


@dataclass(frozen=True)
class Step:
    """Where an iteration ended, and its work in gradients over all rows."""

    x: Array
    objective: float
    passes: float


def gradient_descent(problem: Composite, x: Array) -> Iterator[Step]:
    """Backtracking from the length that the last two gradients suggest (Barzilai and Borwein)."""
    objective, find_gradient = problem.evaluate(x)
    gradient, length = find_gradient(), 1.0
    while True:
        passes = 0.5
        for _ in range(_MOST_HALVINGS):
            moved = problem.step(x, gradient, length)
            reached, find_gradient = problem.evaluate(moved)
            passes += 0.5
            distance = float(np.sum(problem.diagonal * (moved - x) ** 2))
            if reached <= objective * (1 + 4 * EPS) - _SUFFICIENT_DECREASE * distance / length:
                break
            length /= 2
        else:
            return
        if not distance:
            return
        turn = find_gradient() - gradient
        suggested = float(np.vdot(moved - x, turn) / np.sum(turn**2 / problem.diagonal))
        length = suggested if 0 < suggested < math.inf else 2 * length
        x, objective, gradient = moved, reached, gradient + turn
        yield Step(x, objective, passes)


def stochastic_descent(
    problem: Composite, x: Array, batch_change: Callable[[Array, Array], Array], batches: int
) -> Iterator[Step]:
    """Epochs of mini-batch steps with reduced variance (SVRG).

    `batch_change(x, anchor)` estimates ∇f(x) − ∇f(anchor) from a fresh batch. Its noise vanishes at
    the optimum, so the step length need not. An epoch that does harm is undone and halves it.
    """
    objective, find_gradient = problem.evaluate(x)
    gradient, length = find_gradient(), 1 / len(x)
    while length > EPS / len(x):
        moved = x
        for _ in range(batches):
            moved = problem.step(moved, gradient + batch_change(moved, x), length)
        reached, find_gradient = problem.evaluate(moved)
        if reached < objective:
            x, objective, gradient, length = moved, reached, find_gradient(), length * _GROWTH
        else:
            length /= 2
        yield Step(x, objective, 2.5)
