"""The quadratic program that the solvers take.

    minimise  ½βᵀKβ − tᵀβ   subject to   lower ≤ β ≤ upper,  Σβ = 0

Its gradient is g = Kβ − t. With b the multiplier of Σβ = 0, g + b is a row's residual f − t.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tightfit.core.types import Array


@dataclass(frozen=True)
class BoxProgram:
    """Finite bounds with lower ≤ 0 ≤ upper, and the targets t."""

    lower: Array
    upper: Array
    target: Array

    def __len__(self) -> int:
        return len(self.target)

    def take(self, which: Array | slice) -> Self:
        """The bounds and targets of some variables."""
        return type(self)(self.lower[which], self.upper[which], self.target[which])

    def gap(self, beta: Array, gradient: Array) -> float:
        """The duality gap: each residual times the room that β has to move against it."""
        residual = gradient + self.best_intercept(beta, gradient)
        return float(residual @ (beta - np.where(residual > 0, self.lower, self.upper)))

    def best_intercept(self, beta: Array, gradient: Array) -> float:
        """The b with the least gap, which is a weighted quantile of −g. A tie is split."""
        order = gradient.argsort()
        width = (self.upper - self.lower)[order].cumsum()
        level, slack = (beta - self.lower).sum(), 1e-13 * width[-1]
        first, last = order[width[:-1].searchsorted((level - slack, level + slack))]
        return -float(gradient[first] + gradient[last]) / 2

    def violation(self, beta: Array, gradient: Array) -> tuple[float, float]:
        """The least g that can still rise and the greatest that can still fall."""
        lowest = np.where(beta < self.upper, gradient, np.inf).min()
        return float(lowest), float(np.where(beta > self.lower, gradient, -np.inf).max())


@dataclass(frozen=True)
class DualIterate:
    """A solver's state: the multipliers, g at each of them, and the steps taken so far."""

    beta: Array
    gradient: Array
    steps: int
    # The Newton solver keeps w and b by themselves, and what w ≠ Xᵀβ can add to the gap.
    weights: Array | None = None
    intercept: float | None = None
    mismatch: float = 0.0


class LinearSolution(NamedTuple):
    """A linear machine, with its β on each hinge."""

    beta: Array
    intercept: float
    weights: Array
    steps: int
