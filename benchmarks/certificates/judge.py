"""Convex objectives and their optima in 120 decimal digits. Nothing here comes from tightfit.

Every objective has the form

    loss(A·θ) + Σ l2·θ²/2 + Σ cost·max(0, slope·θ + offset),

where θ has a column for each output. Newton's method minimises it, with the hinges smoothed by a
logarithmic barrier of weight μ, which leaves the result within 2μ per hinge of the optimum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any

import numpy as np

PRECISION = Context(prec=120, Emax=10**9, Emin=-(10**9))
# exp and ln are slow, and nothing cancels in their results.
_SHORT = Context(prec=45, Emax=10**9, Emin=-(10**9))
ZERO, ONE = Decimal(0), Decimal(1)
_ACCURACY = Decimal("1e-13")
_DAMPING = Decimal("1e-90")
_MOST_STEPS = 400

# An array of Decimals.
Exact = Any
# Takes a row of scores for each row of data. Gives the value, the gradient and each row's Hessian.
Loss = Callable[[Exact], tuple[Decimal, Exact, Exact]]


def exact(values: Any) -> Exact:
    """Floats as Decimals, with no rounding."""
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(values, dtype=np.float64))


def exp(values: Exact) -> Exact:
    """Beyond the cut an objective is hopeless anyway, and Decimal would overflow."""
    return np.frompyfunc(lambda x: _SHORT.exp(min(x, Decimal(10**7))), 1, 1)(values)


def _log1p(x: Decimal) -> Decimal:
    return x - x * x / 2 if abs(x) < Decimal("1e-15") else _SHORT.ln(1 + x)


def squared_loss(y: Exact, weight: Exact, one_sided: Exact = None) -> Loss:
    """Σ weight·(score − y)². With signs in `one_sided`, a score beyond y on that side is free."""

    def loss(scores: Exact) -> tuple[Decimal, Exact, Exact]:
        error = scores[:, 0] - y
        cost = weight if one_sided is None else np.where(error * one_sided < 0, weight, ZERO)
        return (cost * error**2).sum(), (2 * cost * error)[:, None], (2 * cost)[:, None, None]

    return loss


def no_loss(scores: Exact) -> tuple[Decimal, Exact, Exact]:
    """For objectives that are all hinges."""
    return ZERO, scores * 0, scores[:, :, None] * 0


def log_loss(codes: Any, weight: Exact) -> Loss:
    """The multinomial loss. A single output is the second class's, against a score of zero."""

    def loss(scores: Exact) -> tuple[Decimal, Exact, Exact]:
        outputs, rows = scores.shape[1], np.arange(len(codes))
        scores = np.hstack([scores * 0, scores]) if outputs == 1 else scores
        scores = scores - scores.max(axis=1, keepdims=True)
        odds = exp(scores)
        # The largest odds are 1. Summed apart from them, the rest keep their digits however small.
        total, rest = odds.sum(axis=1), np.sort(odds, axis=1)[:, :-1].sum(axis=1)
        value = weight @ (np.array([_log1p(x) for x in rest]) - scores[rows, codes])
        p, identity = odds / total[:, None], np.eye(scores.shape[1], dtype=int)
        # 1 − p is summed from the other classes. Subtracting would leave a confident row's Hessian
        # indefinite by more than the damping, and Newton's step would then be nonsense.
        deviations = np.where(identity, (p @ (1 - identity))[:, None, :], -p[:, None, :])
        gradient = -weight[:, None] * deviations[rows, codes]
        hessian = weight[:, None, None] * p[:, :, None] * deviations
        return value, gradient[:, -outputs:], hessian[:, -outputs:, -outputs:]

    return loss


def tweedie_loss(y: Exact, weight: Exact, power: float) -> Loss:
    """Half the deviance under the log link, for a power from 1 to 2."""
    low, high = 1 - Decimal(power), 2 - Decimal(power)

    def integral(rate: Decimal, scores: Exact) -> Exact:
        return exp(rate * scores) / rate if rate else scores

    def unit_loss(scores: Exact, y: Exact) -> Exact:
        return integral(high, scores) - y * integral(low, scores)

    logs = np.array([_SHORT.ln(value) for value in y[y > 0]], dtype=object)
    saturated = (weight[y > 0] * unit_loss(logs, y[y > 0])).sum()

    def loss(scores: Exact) -> tuple[Decimal, Exact, Exact]:
        rising, falling = exp(high * scores[:, 0]), y * exp(low * scores[:, 0])
        value = weight @ unit_loss(scores[:, 0], y) - saturated
        hessian = weight * (high * rising - low * falling)
        return value, (weight * (rising - falling))[:, None], hessian[:, None, None]

    return loss


@dataclass(frozen=True)
class Hinges:
    """The terms cost·max(0, slope·θ + offset). `slope` has a row for each, over θ flattened."""

    slope: Exact
    offset: Exact
    cost: Exact


@dataclass(frozen=True)
class Objective:
    """`l2` has an entry for each column of A."""

    A: Exact
    loss: Loss
    l2: Exact
    hinges: Hinges | None = None

    def value(self, theta: Exact) -> Decimal:
        smooth = self.loss(self.A @ theta)[0] + (self.l2[:, None] * theta**2).sum() / 2
        if self.hinges is None:
            return smooth
        z = self.hinges.slope @ theta.ravel() + self.hinges.offset
        return smooth + self.hinges.cost @ np.maximum(z, ZERO)

    def minimum(self, start: Exact) -> Decimal:
        """The least value that is found. It is reached at a point, so the optimum is no higher."""
        theta = min(start, start * 0, key=self.value)
        best = first = self.value(theta)
        count = 0 if self.hinges is None else len(self.hinges.cost)
        mu = best / (10 * count) if count else ZERO
        if best <= 0:
            return best
        state = self._smoothed(theta, mu)
        for _ in range(_MOST_STEPS):
            value, gradient, hessian = state
            step = _solve(hessian, -gradient).reshape(theta.shape)
            decrement = -gradient @ step.ravel()
            if decrement <= (mu or _ACCURACY * value):
                best = min(best, self.value(theta), self.value(theta + step))
                if count * mu <= _ACCURACY * best or best < first * _ACCURACY**4:
                    return best
                # The old Hessian leads along the central path; the new one would overshoot.
                mu /= 30
                value, gradient, _ = state = self._smoothed(theta, mu)
                step = _solve(hessian, -gradient).reshape(theta.shape)
                decrement = -gradient @ step.ravel()
            elif not mu and value < first * _ACCURACY**4:
                break
            for _ in range(200):
                state = self._smoothed(theta + step, mu)
                if state[0] <= value - decrement / 100:
                    break
                step, decrement = step / 3, decrement / 3
            theta = theta + step
            best = best if mu else min(best, state[0])
        return min(best, self.value(theta))

    def _smoothed(self, theta: Exact, mu: Decimal) -> tuple[Decimal, Exact, Exact]:
        A, (width, outputs) = self.A, theta.shape
        value, slopes, curvatures = self.loss(A @ theta)
        value += (self.l2[:, None] * theta**2).sum() / 2
        gradient = (A.T @ slopes + self.l2[:, None] * theta).ravel()
        hessian = np.diag(self.l2.repeat(outputs))
        blocks = hessian.reshape(width, outputs, width, outputs)
        for k, m in np.ndindex(outputs, outputs) if curvatures.any() else ():
            blocks[:, k, :, m] += (A.T * curvatures[:, k, m]) @ A
        if self.hinges is None:
            return value, gradient, hessian
        slope, cost = self.hinges.slope, self.hinges.cost
        z, t = slope @ theta.ravel() + self.hinges.offset, mu / cost
        # ξ minimises cost·ξ − μ·log ξ − μ·log(ξ − z). In this form nothing cancels.
        margin = t + t * t / (np.sqrt(z * z / 4 + t * t) + abs(z) / 2)
        xi, slack = margin + np.maximum(z, ZERO), margin + np.maximum(-z, ZERO)
        value += cost @ xi - mu * _SHORT.ln((xi * slack).prod())
        gradient = gradient + (mu / slack) @ slope
        return value, gradient, hessian + (slope.T * (mu / (xi**2 + slack**2))) @ slope


def cholesky(matrix: Exact) -> Exact:
    """The lower factor of a semidefinite matrix, made definite far beyond float64's last digit."""
    n = len(matrix)
    factor = np.full((n, n), ZERO)
    for j in range(n):
        column = matrix[j:, j] - factor[j:, :j] @ factor[j, :j]
        column[0] = max(column[0], ZERO) + (_DAMPING * matrix[j, j] or _DAMPING**3)
        factor[j:, j] = column / column[0].sqrt()
    return factor


def _solve(matrix: Exact, right: Exact) -> Exact:
    factor, x = cholesky(matrix), right.copy()
    for j in range(len(x)):
        x[j] = (x[j] - factor[j, :j] @ x[:j]) / factor[j, j]
    for j in reversed(range(len(x))):
        x[j] = (x[j] - factor[j + 1 :, j] @ x[j + 1 :]) / factor[j, j]
    return x
