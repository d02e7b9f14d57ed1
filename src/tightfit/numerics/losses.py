"""Losses of a row's scores, with their gradients and curvatures.

`loss.at(y, scores)` evaluates one. Scores have a row for each row of y, and a column for each
output. No loss is negative, and each stays accurate where it is nearly zero.
"""

import math
from typing import Any, Self

import numpy as np
from scipy import special

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.compile.intrinsics import exp_nonpositive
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
    # The probabilities of three classes or more.
    probabilities: Array

    def at(self, y: Array, scores: Array, low: Any = 0.0) -> Self:
        """The loss at `scores + low`, where `low` may hold digits beyond float64's."""
        found = object.__new__(type(self))
        vars(found).update(vars(self), y=y, scores=scores)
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

    def largest_fall(self, change: Array, slack: float = 0.0) -> float:
        """A bound on every row's `fall`. One row of `change` may stand for all."""
        return float(self.fall(np.broadcast_to(change, self.scores.shape), slack).max())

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
        found = np.empty((4, len(y), 1))
        family = float(self.power), bool(self.log_link), bool(self.convex)
        _tweedie(read_only(y.astype(np.float64, copy=False)), _summed(scores, low), family, found)
        self.value, self.gradient, self.curvature = found[0, :, 0], found[1], found[2]
        self.score_rounding = self.precision = found[3]

    def constant(self, mean: Array) -> Array:
        return np.log(mean) if self.log_link else mean

    def fall(self, change: Array, slack: Any = 0.0) -> Array:
        rise = (self.power - 1) * (change[:, 0] + slack) * (self.y > 0)
        return np.asarray(np.maximum((2 - self.power) * (slack - change[:, 0]), rise))

    def margins(self, y: Array, change: Array) -> Array:
        return np.hstack([-change, change * (y > 0)[:, None]])

    def vanishing(self, level: float) -> Array:
        return np.outer((self.y == 0) & (self.curvature[:, 0] < level), [True, False])


@jit(allocates=False)
def _tweedie(targets: Array, scores: Array, family: tuple[float, bool, bool], found: Array) -> None:
    """Each row's value, gradient, curvature and rounding."""
    power, log_link, convex = family
    a, b = 2 - power, 1 - power
    for i in range(len(targets)):
        y, score = targets[i], scores[i]
        log_mean = score if log_link else np.log(score)
        log_y = np.log(y) if y > 0 else -np.inf
        ratio = log_mean - log_y
        # The terms μ^a, y·μ^b and y^a.
        first = np.exp(a * log_mean) if a else 1.0
        cross = np.exp(b * log_mean + log_y) if b else y
        own = np.exp(a * log_y) if a and b else y if a else 1.0
        gradient = _power_difference(first, cross, 1.0, ratio)
        rise = _power_difference(first, own, a, ratio) if b else gradient
        drop = _power_difference(cross, own, b, ratio) if a else gradient
        value = rise - drop
        value = (0.0 if value < 0 else value) if y > 0 else first / a
        if y < 0 and power <= 0:
            value += y * y / 2 * (power == 0) - y * np.exp(b * log_mean) / b
            gradient -= y * np.exp(b * log_mean)
        slope = 1.0 if log_link else 1 / score
        found[0, i, 0] = np.inf if np.isnan(value) or np.isnan(log_mean) or slope <= 0 else value
        found[1, i, 0] = gradient * slope
        found[2, i, 0] = a * first - b * cross if convex else first * slope * slope
        found[3, i, 0] = EPS * (8 + 4 * (abs(log_mean) + (abs(log_y) if y > 0 else 0.0)))


@jit(internal=True, allocates=False)
def _power_difference(new: float, old: float, power: float, log_ratio: float) -> float:
    """(new − old)/power with no cancelling, where new = old·exp(power·log_ratio)."""
    if not power:
        return old * log_ratio
    share = -math.expm1(-abs(power * log_ratio)) / abs(power)
    return max(new, old) * math.copysign(share, log_ratio)


def _summed(scores: Array, low: Any) -> Array:
    """One output's scores, as a plain vector."""
    total = scores + low if isinstance(low, np.ndarray) else scores
    return read_only(total[:, 0].astype(np.float64, copy=False))


@jit(internal=True, allocates=False, inline=True)
def _exponentials(least: float, values: Array, found: Array) -> None:
    """exp(least − values)."""
    lost = 0
    for k in range(len(values)):
        found[k] = result = exp_nonpositive(least - values[k])
        lost += not result > 0
    # The vectorised exp gives up before float64 does.
    for k in range(len(values) if lost else 0):
        if not found[k] > 0:
            found[k] = math.exp(least - values[k])


@jit(allocates=False)
def _logistic(y: Array, scores: Array, value: Array, gradient: Array, curvature: Array) -> None:
    """With the odds e = exp(−|score|), the loss is log(1 + e) plus any shortfall of the score."""
    for i in range(len(y)):
        curvature[i] = abs(scores[i])
    _exponentials(0.0, curvature, value)
    for i in range(len(y)):
        odds, sign = value[i], 1.0 if y[i] else -1.0
        lead, likelier = sign * scores[i], 1 / (1 + odds)
        gradient[i] = -sign * likelier * (odds if lead > 0 else 1.0)
        curvature[i] = odds * likelier * likelier
        # log(1 + e) = 2·artanh z, whose series has only positive terms. As z ≤ 1/3, 18 are enough.
        z, series = odds / (2 + odds), 0.0
        square = z * z if z > 1e-100 else 0.0
        for k in range(17, -1, -1):
            series = series * square + 2 / (2 * k + 1)
        value[i] = z * series - (0.0 if lead > 0 else lead)


@jit(allocates=False)
def _softmax(
    y: Array, scores: Array, low: Array, value: Array, p: Array, gradient: Array, curvature: Array
) -> None:
    """The largest p's 1 − p is a sum of others."""
    count = scores.shape[1]
    for i in range(len(y)):
        own, top, leads, odds, behind, rest = y[i], y[i], gradient[i], p[i], 0.0, 0.0
        own_score = scores[i, own]
        for k in range(count):
            leads[k] = own_score - scores[i, k]
        for k in range(count if len(low) else 0):
            leads[k] += low[i, own] - low[i, k]
        for k in range(count):
            if leads[k] < behind:
                top, behind = k, leads[k]
        _exponentials(behind, leads, odds)
        odds[top] -= 1.0
        for k in range(count):
            rest += odds[k]
        odds[top] += 1.0
        value[i], share = math.log1p(rest) - behind, 1 / (1 + rest)
        for k in range(count):
            leads[k] = odds[k] = odds[k] * share
            curvature[i, k] = odds[k] * (1 - odds[k])
        curvature[i, top] = share * (rest * share)
        gradient[i, own] = -rest * share if own == top else odds[own] - 1


class LogLoss(Loss):
    """−log of the softmax of a row's own class. Two classes have one score, the second's lead."""

    def __init__(self, n_classes: int = 2) -> None:
        self.n_classes, self.n_outputs = n_classes, 1 if n_classes == 2 else n_classes
        self.precision = (n_classes + 6) * EPS

    def _evaluate(self, y: Array, scores: Array, low: Any) -> None:
        if self.n_classes == 2:
            value, gradient, curvature = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
            codes = read_only(y.astype(np.intp, copy=False))
            _logistic(codes, score := _summed(scores, low), value, gradient, curvature)
            self._score, self.value = score, value
            self.gradient, self.curvature = gradient[:, None], curvature[:, None]
            return
        self.value, found = np.empty(len(y)), [np.empty(scores.shape) for _ in range(3)]
        self._low = low = read_only(low if np.ndim(low) else np.empty((0, 0)))
        codes, scores = y.astype(np.intp, copy=False), scores.astype(np.float64, copy=False)
        _softmax(read_only(codes), read_only(scores), low, self.value, *found)
        self.probabilities, self.gradient, self.curvature = found

    def constant(self, mean: Array) -> Array:
        logs = np.log(mean if mean.all() else np.ones_like(mean))
        return np.asarray(logs[1:] - logs[0] if self.n_classes == 2 else logs - logs.mean())

    def moved(self, change: Array) -> tuple[Array, Array]:
        if self.n_classes == 2:
            return super().moved(change)
        p = self.probabilities
        shares = relative_change(p, change)
        return self._less_labels(p * (1 + shares)), row_sums(p * shares**2)

    def fall(self, change: Array, slack: Any = 0.0) -> Array:
        if self.n_classes == 2:
            # One class's probability falls by the change times the other's probability.
            rising = np.where(change[:, 0] < 0, -1, 1) * self._score
            return np.asarray(2 * slack + np.abs(change[:, 0]) * special.expit(rising))
        return np.asarray(2 * slack - relative_change(self.probabilities, change).min(axis=1))

    def largest_fall(self, change: Array, slack: float = 0.0) -> float:
        # No probability is above 1, which settles it for a small change.
        quick = 2 * slack + 2 * float(np.abs(change).max())
        return quick if quick < 0.01 or not change.any() else super().largest_fall(change, slack)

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
        p = np.abs(self.gradient) if self.n_classes == 2 else self.probabilities
        return np.asarray((p < level) & (self.y[:, None] != range(self.n_classes)))

    def least_margin(self) -> float:
        if self.n_classes == 2:
            return float(((2 * self.y - 1) * self._score).min())
        leads = self.margins(self.y, self.scores)
        leads += self.margins(self.y, self._low) if self._low.size else 0.0
        leads[np.arange(len(leads)), self.y] = np.inf
        return float(leads.min())

    def _less_labels(self, p: Array) -> Array:
        """p − the indicator of the row's class, in place, with 1 − p summed from the others."""
        own = np.arange(len(p)), self.y
        p[own] = 0.0
        p[own] = -row_sums(p)
        return p


def class_scores(scores: Array) -> Array:
    """Scores with a column for every class: of two classes, the first has a score of 0."""
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores


def relative_change(probabilities: Array, change: Array) -> Array:
    """The first-order change of each probability with the scores, as a share of itself."""
    return np.asarray(change - row_sums(probabilities * change)[:, None])


def row_sums(values: Array) -> Array:
    """Sums along short rows, which a product does many times faster than `sum`."""
    if values.shape[1] == 1:
        return values[:, 0]
    return np.asarray(values @ np.ones(values.shape[1], dtype=values.dtype))
