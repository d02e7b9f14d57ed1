"""Newton's method where reading the rows is the cost: each point tried is one pass."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.newton import History
from tightfit.proof.rounding import EPS

_MOST_RETREATS = 12
_MOST_STALLS = 3
# Between two calls on the checker, the gain of a step has to fall by this factor.
_TIGHTENING = 1e-3


class Quadratic(NamedTuple):
    """Newton's model at θ: the objective, minus its gradient, and the step to the minimum."""

    theta: Array
    objective: float
    descent: Array
    step: Array

    @property
    def gain(self) -> float:
        return float(np.vdot(self.step, self.descent))


def newton_points(
    measure: Callable[[Array], Quadratic],
    at: Quadratic,
    tol: float,
    max_iter: int,
    history: History,
) -> Iterator[Array]:
    """Ever better points that are worth checking. There is at least one."""
    goal, stalls = tol, 0
    if not history.primal:
        history.add(at.objective)
    while history.iterations < max_iter and 0 < at.gain < math.inf and stalls < _MOST_STALLS:
        if at.gain <= goal * at.objective:
            # So short a step needs no pass to test it: the checker is about to.
            yield at.theta + at.step
            goal = _TIGHTENING * at.gain / at.objective
        moved = _search(measure, at, history)
        if moved is None:
            break
        stalls += at.objective - moved.objective <= 100 * EPS * at.objective
        at = moved
        history.add(at.objective)
    yield at.theta


def _search(
    measure: Callable[[Array], Quadratic], at: Quadratic, history: History
) -> Quadratic | None:
    """Retreat from the full step, to the minimum of a parabola through what is known."""
    length = 1.0
    for _ in range(_MOST_RETREATS):
        moved = measure(at.theta + length * at.step)
        history.passes += 1
        expected = length * at.gain
        if moved.objective <= at.objective * (1 + 16 * EPS) - 0.01 * expected:
            return moved
        share = expected / (2 * (moved.objective - at.objective + expected))
        length *= min(share, 0.5) if share > 0.05 else 0.05
    return None
