"""The one Newton loop, and the record of an iterative fit."""

import math
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Protocol, Self, TypeVar

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array

_MOST_RETREATS = 60
_SUFFICIENT_DECREASE = 0.1
# The gradient can still shrink for a few steps after the objective stops showing it.
_MOST_STALLS = 4
# A step that had to be cut short stalls too, if it gains less than this share.
_LEAST_PROGRESS = 1e-6
# Between two points that are offered, the gain of a step has to fall by this factor.
_TIGHTENING = 1e-3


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


class NewtonPoint(Protocol):
    """`noise` is the objective's rounding. `is_cheap` says that trying a point reads no data."""

    objective: float
    noise: float
    is_cheap: bool

    def along(self, step: Array) -> Callable[[float], Self]:
        """The points at each length of a step from here."""


P = TypeVar("P", bound=NewtonPoint)


def newton_points(
    at: P, propose: Callable[[P], tuple[Array, float]], goal: float, max_iter: int, history: History
) -> Iterator[tuple[P, Array | None]]:
    """Ever better points that are worth checking, of which the last is the best that was tried.

    `propose` gives a step, proximal or plain, and its gain to first order; a gain of 0 ends the
    search. A step that gains less than the share `goal` comes with its start and untried, since
    the checker is about to evaluate it.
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


def _past_corner(at: P, step: Array, propose: Callable[[P], tuple[Array, float]]) -> P:
    """Two full steps. The second sees a sharp corner that a line search only creeps towards."""
    beyond = at.along(step)(1.0)
    return beyond.along(propose(beyond)[0])(1.0) if math.isfinite(beyond.objective) else at


def _line_search(at: P, step: Array, gain: float) -> P | None:
    """Retreat to the minimum of a parabola, or double the step where Newton's model falls short."""
    point_at, length = at.along(step), 1.0
    for _ in range(_MOST_RETREATS):
        moved, expected = point_at(length), length * gain
        achieved = at.objective - moved.objective
        if length == 1 and at.is_cheap and achieved > 0.55 * gain > 1e-3 * at.objective:
            return min(moved, point_at(2.0), key=attrgetter("objective"))
        if achieved + at.noise >= _SUFFICIENT_DECREASE * expected:
            return moved
        share = expected / (2 * (expected - achieved))
        length *= min(share, 0.5) if share > 0.05 else 0.05
    return None
