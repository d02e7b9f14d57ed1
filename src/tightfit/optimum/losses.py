"""Losses of a part's rows, at a cost of 1. Scores have a column for each output.

`derivatives` serves the solver, in floats or Decimals. The other methods are proven bounds.
A row's Hessian is given as (d, q), which stands for diag(d) − qqᵀ, with q = None for one output.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from tightfit.core.types import Array
from tightfit.optimum.balls import Ball


@dataclass(frozen=True)
class RowLoss:
    """A convex loss that is never negative."""

    y: Array

    @property
    def smooth(self) -> bool:
        return True

    @property
    def origin(self) -> Any:
        """`derivatives` takes scores less this, so that a small residual keeps its digits."""
        return 0

    def derivatives(self, z: Array) -> tuple[Array, Array, Any]:
        """The slope, d and q."""
        raise NotImplementedError

    def most(self, z: Ball) -> Array:
        """At least the loss."""
        raise NotImplementedError

    def slopes(self, z: Ball) -> Ball:
        """Every subgradient at these scores."""
        raise NotImplementedError

    def least_curvature(self, z: Ball, reach: Array) -> tuple[Ball, Any]:
        """A Hessian that is below the loss's own at all scores within `reach` of z."""
        raise NotImplementedError


@dataclass(frozen=True)
class DistanceLoss(RowLoss):
    """The distance of z − y from the interval [low, high], to the power 1 or 2.

    The interval is {0} for least squares, [−ε, ε] for a tube, and a half-line for a hinge.
    """

    low: Array
    high: Array
    power: int

    @property
    def smooth(self) -> bool:
        return self.power == 2

    @property
    def origin(self) -> Any:
        return self.y

    def beyond(self, residual: Array) -> Array:
        """The distance, with its sign. That is one subtraction, so it is correctly rounded."""
        return np.asarray(residual - np.minimum(np.maximum(residual, self.low), self.high))

    def derivatives(self, z: Array) -> tuple[Array, Array, Any]:
        if not self.smooth:
            return np.sign(self.beyond(z)), 0 * z, None
        return 2 * self.beyond(z), 2 * ((z <= self.low) | (z >= self.high)), None

    def most(self, z: Ball) -> Array:
        distance = Ball((z - self.y).monotone(self.beyond).size)
        return (distance * distance if self.smooth else distance).high

    def slopes(self, z: Ball) -> Ball:
        # The ends lie strictly outside the ball, so at a corner they take in both slopes.
        return (z - self.y).monotone(lambda residual: self.derivatives(residual)[0])

    def least_curvature(self, z: Ball, reach: Array) -> tuple[Ball, Any]:
        residual = z - self.y + Ball(0.0, reach)
        outside = (residual.high <= self.low) | (residual.low >= self.high)
        return Ball(2.0 * (outside | (self.low == self.high))), None

    def feasible(self, u: Array, cost: Any) -> Array:
        """The nearest multipliers at which the conjugate of cost·loss is finite."""
        cap = np.inf if self.smooth else cost
        return u.clip(np.where(self.low > -np.inf, -cap, 0), np.where(self.high < np.inf, cap, 0))

    def slack(self, z: Ball, u: Array, cost: Ball) -> Array:
        """At least c·loss(z) + (c·loss)*(u) − u·z, for feasible u.

        Let e be the end of the interval on u's side, or any point of it where u = 0, and
        x = z − y − e. For the power 1 this is c·distance − u·x, which is convex in z and so largest
        at an end of the ball. For the power 2 it is c·distance² − u·x + u²/4c ≤ c·(x − u/2c)².
        """
        residual = z - self.y
        edge = np.where(u > 0, self.high, self.low)
        edge = np.where(u == 0, residual.mid.clip(self.low, self.high), edge)
        if self.smooth:
            miss = Ball((residual - edge - cost.inverse() * u * 0.5).size)
            return (cost * miss * miss).high
        low, high = (
            (cost * Ball.rounded(np.abs(self.beyond(end))) - (Ball(end) - edge) * u).high
            for end in (residual.low, residual.high)
        )
        return np.asarray(np.maximum(low, high))


class BinaryLoss(RowLoss):
    """log(1 + exp(−y·z)), for y = ±1."""

    def derivatives(self, z: Array) -> tuple[Array, Array, Any]:
        wrong, right = 1 / (1 + np.exp(self.y * z)), 1 / (1 + np.exp(-self.y * z))
        return -self.y * wrong, wrong * right, None

    def most(self, z: Ball) -> Array:
        return z.monotone(lambda end: np.logaddexp(0, -self.y * end)).high

    def slopes(self, z: Ball) -> Ball:
        return z.monotone(lambda end: -self.y / (1 + np.exp(self.y * end)))

    def least_curvature(self, z: Ball, reach: Array) -> tuple[Ball, Any]:
        """The second derivative falls as |z| grows."""
        odds = np.exp(-(z + Ball(0.0, reach)).size)
        return Ball.rounded(odds / (1 + odds) ** 2, 32), None


class CountLoss(RowLoss):
    """exp(z) − y·z − y + y·log y, half of Poisson's deviance."""

    def derivatives(self, z: Array) -> tuple[Array, Array, Any]:
        mean = np.exp(z)
        return mean - self.y, mean, None

    def most(self, z: Ball) -> Array:
        entropy = Ball.rounded(special.xlogy(self.y, self.y), 16)
        return (z.exp() - z * self.y - self.y + entropy).high

    def slopes(self, z: Ball) -> Ball:
        return z.exp() - self.y

    def least_curvature(self, z: Ball, reach: Array) -> tuple[Ball, Any]:
        return Ball.rounded(np.exp((z - reach).low), 16), None


class SoftmaxLoss(RowLoss):
    """log Σₖ exp(zₖ) − z·y, where y holds 1 for the row's class and 0 for the others."""

    def derivatives(self, z: Array) -> tuple[Array, Array, Any]:
        odds = np.exp(z - z.max(axis=1, keepdims=True))
        p = odds / odds.sum(axis=1, keepdims=True)
        others = p * (1 - self.y)
        return others - self.y * others.sum(axis=1, keepdims=True), p, p

    def most(self, z: Ball) -> Array:
        lead = (z - z[self.y > 0][:, None]).high
        top = lead.max(axis=1, keepdims=True)
        total: Ball = (Ball(lead) - top).exp().sum(1)
        return (total.monotone(np.log)[:, None] + Ball(top)).high

    def probabilities(self, z: Ball) -> Ball:
        odds: Ball = (z - z.mid.max(axis=1, keepdims=True)).exp()
        return odds * odds.sum(1).inverse()[:, None]

    def slopes(self, z: Ball) -> Ball:
        others = self.probabilities(z) * (1 - self.y)
        return others - others.sum(1)[:, None] * self.y

    def least_curvature(self, z: Ball, reach: Array) -> tuple[Ball, Any]:
        """The Hessian's form is a variance under p, and each pₖ keeps exp(−2·reach) of itself."""
        shrink, p = (-Ball(reach)).exp(), self.probabilities(z)
        return p * shrink * shrink, p * shrink
