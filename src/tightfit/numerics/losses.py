"""Losses of a row's scores, with their gradients and curvatures.

`loss.at(y, scores)` evaluates one. Scores have a row for each row of y, and a column for each
output. No loss is negative, and each stays accurate where it is nearly zero.
"""

import copy
import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from tightfit.core.types import Array
from tightfit.proof.rounding import EPS

# A hinge this close to its corner counts as flat, so that no step can push its multiplier below 0.
_CORNER = 1e-12


class Loss:
    """A loss. Its copy from `at` also holds each row's `value`, `gradient` and `curvature`.

    The curvature is the diagonal of the row's Hessian H. A classifier's y holds class codes.
    `value` is exact, but for a few roundings, at scores within `score_rounding` of those given.
    `gradient` is then off by at most the share `precision`.
    """

    n_classes, n_outputs, convex = 0, 1, True
    score_rounding: Any = 0.0
    precision: Any = 4 * EPS
    y: Array
    scores: Array
    value: Array
    gradient: Array
    curvature: Array
    # The classes' probabilities, in a loss that has them.
    probabilities: Array

    def at(self, y: Array, scores: Array, low: Any = 0.0) -> Self:
        """The loss at `scores + low`, where `low` may hold digits beyond float64's."""
        found = copy.copy(self)
        found.y, found.scores = y, scores
        with np.errstate(all="ignore"):
            found._evaluate(y, scores, low)
        return found

    def _evaluate(self, y: Array, scores: Array, low: Any) -> None:
        raise NotImplementedError

    def constant(self, mean: Array) -> Array:
        """The best scores that ignore X, for this mean of y or these shares of the classes."""
        return mean

    def moved(self, change: Array) -> tuple[Array, Array]:
        """The gradient after the scores change by δ, to first order; and each row's δᵀHδ."""
        return self.gradient + self.curvature * change, row_sums(self.curvature * change**2)

    def fall(self, change: Array, slack: Any = 0.0) -> Array:
        """The share of its way to the edge of the conjugate's domain that `moved` takes a gradient.

        It covers every change within `slack` of this one. Up to a share of 1, the gap in Fenchel's
        inequality between the moved gradient and the present scores is at most δᵀHδ.
        """
        return np.zeros(len(change))

    def hessians(self, contrasts: Array, rows: slice) -> Array:
        """BᵀHB for each of these rows, with B = `contrasts`."""
        return self.curvature[rows, :, None]

    def margins(self, y: Array, change: Array) -> Array:
        """Figures of a change of the scores, of which none is negative if it harms no row."""
        return np.hstack([-change, change])

    def vanishing(self, level: float) -> Array:
        """The margins that could grow for ever, and whose part of the loss is below `level`."""
        return np.zeros((len(self.y), 2), bool)

    def least_margin(self) -> float:
        """The least lead of a row's own class over another, where the scores are log-odds."""
        return -math.inf


class SquaredError(Loss):
    """(score − y)²/2."""

    def _evaluate(self, y: Array, scores: Array, low: Any) -> None:
        self.gradient = (scores - y[:, None]) + low
        self.value, self.curvature = self.gradient[:, 0] ** 2 / 2, np.ones_like(scores)


class SquaredHinge(Loss):
    """max(0, 1 − s·score)², where s is 1 for class 1 and −1 for class 0."""

    n_classes = 2

    def _evaluate(self, y: Array, scores: Array, low: Any) -> None:
        self._sign = np.where(y > 0, 1.0, -1.0)[:, None]
        self._slack = np.maximum((1 - self._sign * scores) - self._sign * low, 0.0)
        self.value, self.gradient = self._slack[:, 0] ** 2, -2 * self._sign * self._slack
        self.curvature = 2.0 * (self._slack > _CORNER)

    def constant(self, mean: Array) -> Array:
        return np.asarray(mean[1:] - mean[0])

    def margins(self, y: Array, change: Array) -> Array:
        return np.where(y[:, None] > 0, change, -change)

    def fall(self, change: Array, slack: Any = 0.0) -> Array:
        closer = (self._sign * change)[:, 0] + slack
        return np.asarray(closer / np.where(self.curvature > 0, self._slack, np.inf)[:, 0])


class TweedieDeviance(Loss):
    """Half the deviance of y about μ = exp(score), or μ = score, for a variance of μ^power.

    Power 1 is Poisson's and 2 the gamma distribution's. With the log link and a power between
    them, the loss is a sum of two exponentials of the score, and so is convex. Elsewhere
    `curvature` is its expected value, as in Fisher's scoring.
    """

    def __init__(self, power: float, log_link: bool = True) -> None:
        self.power, self.log_link = power, log_link
        self.convex = log_link and 1 <= power <= 2

    def _evaluate(self, y: Array, scores: Array, low: Any) -> None:
        a, b, y, scores = 2 - self.power, 1 - self.power, y[:, None], scores + low
        log_mean, log_y = scores if self.log_link else np.log(scores), np.log(np.maximum(y, 0))
        ratio, positive = log_mean - log_y, y > 0
        # The terms μ^a, y·μ^b and y^a.
        first, cross, own = np.exp(a * log_mean), np.exp(b * log_mean + log_y), np.exp(a * log_y)
        value = _power_difference(first, own, a, ratio) - _power_difference(cross, own, b, ratio)
        value = np.where(positive, np.maximum(value, 0.0), first / a)
        gradient = _power_difference(first, cross, 1, ratio)
        if self.power <= 0:
            negative = np.minimum(y, 0.0)
            value += negative**2 / 2 * (self.power == 0) - negative * np.exp(b * log_mean) / b
            gradient -= negative * np.exp(b * log_mean)
        slope = 1.0 if self.log_link else 1 / scores
        self.value = np.where(np.isnan(value) | (slope <= 0), np.inf, value)[:, 0]
        self.gradient = gradient * slope
        self.curvature = a * first - b * cross if self.convex else first * slope**2
        logs = np.abs(log_mean) + np.abs(np.where(positive, log_y, 0.0))
        self.score_rounding = self.precision = EPS * (8 + 4 * logs)

    def constant(self, mean: Array) -> Array:
        return np.log(mean) if self.log_link else mean

    def fall(self, change: Array, slack: Any = 0.0) -> Array:
        rise = (self.power - 1) * (change[:, 0] + slack) * (self.y > 0)
        return np.asarray(np.maximum((2 - self.power) * (slack - change[:, 0]), rise))

    def margins(self, y: Array, change: Array) -> Array:
        return np.hstack([-change, change * (y > 0)[:, None]])

    def vanishing(self, level: float) -> Array:
        return np.outer((self.y == 0) & (self.curvature[:, 0] < level), [True, False])


def _power_difference(new: Array, old: Array, power: float, log_ratio: Array) -> Array:
    """(new − old)/power with no cancelling, where new = old·exp(power·log_ratio)."""
    if not power:
        return np.asarray(old * log_ratio)
    share = -np.expm1(-np.abs(power * log_ratio)) / abs(power)
    return np.asarray(np.maximum(new, old) * np.copysign(share, log_ratio))


class LogLoss(Loss):
    """−log of the softmax of a row's own class. Two classes have one score, the second's lead."""

    def __init__(self, n_classes: int = 2) -> None:
        self.n_classes, self.n_outputs = n_classes, 1 if n_classes == 2 else n_classes
        self.precision = (n_classes + 6) * EPS

    def _evaluate(self, y: Array, scores: Array, low: Any) -> None:
        self._own = np.arange(len(y)), y
        if self.n_classes == 2:
            # The same sums as below, in a third of the time.
            score = (scores + low)[:, 0]
            self._leads = (2.0 * y - 1) * score
            odds = np.exp(np.minimum([-score, score], 0.0)).T
            rest, behind = odds[:, 0] * odds[:, 1], np.minimum(self._leads, 0.0)
        else:
            leads = self.margins(y, scores) + (self.margins(y, low) if np.ndim(low) else 0.0)
            top = self._own[0], leads.argmin(axis=1)
            behind = leads[top]
            odds = np.exp(behind[:, None] - leads)
            odds[top] = 0.0
            rest = row_sums(odds)
            odds[top], leads[self._own], self._leads = 1.0, np.inf, leads
        self.value, self.probabilities = np.log1p(rest) - behind, odds / (1 + rest)[:, None]

    @cached_property
    def gradient(self) -> Array:  # type: ignore[override]
        return self._less_labels(self.probabilities.copy())

    @cached_property
    def curvature(self) -> Array:  # type: ignore[override]
        """p(1 − p), with 1 − p summed from the other classes where p is nearly 1."""
        p = self.probabilities
        if self.n_classes == 2:
            return np.asarray(p[:, :1] * p[:, 1:])
        top = p > 0.75
        return np.asarray(p * np.where(top, row_sums(np.where(top, 0.0, p))[:, None], 1 - p))

    def constant(self, mean: Array) -> Array:
        logs = np.log(mean if mean.all() else np.ones_like(mean))
        return np.asarray(logs[1:] - logs[0] if self.n_classes == 2 else logs - logs.mean())

    def moved(self, change: Array) -> tuple[Array, Array]:
        p = self.probabilities
        shares = relative_change(p, class_scores(change))
        return self._less_labels(p * (1 + shares)), row_sums(p * shares**2)

    def fall(self, change: Array, slack: Any = 0.0) -> Array:
        shares = relative_change(self.probabilities, class_scores(change))
        return np.asarray(2 * slack - shares.min(axis=1))

    def hessians(self, contrasts: Array, rows: slice) -> Array:
        if self.n_classes == 2:
            return super().hessians(contrasts, rows)
        # As a covariance under p, which is a sum with no cancelling.
        p = self.probabilities[rows]
        deviations = contrasts - (p @ contrasts)[:, None, :]
        return np.asarray((deviations * p[:, :, None]).transpose(0, 2, 1) @ deviations)

    def margins(self, y: Array, change: Array) -> Array:
        every = class_scores(change)
        return np.asarray(every[np.arange(len(y)), y][:, None] - every)

    def vanishing(self, level: float) -> Array:
        return np.asarray((self.probabilities < level) & (self.y[:, None] != range(self.n_classes)))

    def least_margin(self) -> float:
        return float(self._leads.min())

    def _less_labels(self, p: Array) -> Array:
        """p − the indicator of the row's class, in place, with 1 − p summed from the others."""
        p[self._own] = 0.0
        p[self._own] = -row_sums(p)
        return p[:, -self.n_outputs :]


def class_scores(scores: Array) -> Array:
    """Scores with a column for every class: of two classes, the first has a score of 0."""
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores


def relative_change(probabilities: Array, change: Array) -> Array:
    """The first-order change of each probability with the scores, as a share of itself."""
    return np.asarray(change - row_sums(probabilities * change)[:, None])


def row_sums(values: Array) -> Array:
    """Sums along short rows, which a product does many times faster than `sum`."""
    return np.asarray(values @ np.ones(values.shape[1], dtype=values.dtype))
