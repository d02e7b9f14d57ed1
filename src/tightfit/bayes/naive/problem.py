"""The estimating equations of naive Bayes, and how far given parameters are from them.

With Nₖ the weight of class k, and sums over its rows:

    Gaussian    Σ wᵢ(xᵢⱼ − θₖⱼ) = 0        varₖⱼ = max(Σ wᵢ(xᵢⱼ − θₖⱼ)²/Nₖ, floorⱼ) + εⱼ
    discrete    pₖⱼ · Σₗ(Nₖₗ + αₗ) = Nₖⱼ + αⱼ    over the outcomes l of one distribution

A mean is measured in its class's standard deviations, and everything else against its own size.
So each misfit is a ratio of sums over the rows, and `rounding_error` bounds what they lose.
"""

import math
from dataclasses import replace

import numpy as np

from tightfit.bayes.problem import ClassMoments
from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.numerics.moments import Moments
from tightfit.proof.residual import relative_misfit
from tightfit.proof.rounding import EPS, sum_error

_SMOOTHING = 1e-9


def rounding_error(n_rows: int, width: int) -> float:
    """A term goes through a sum over the rows, one over the columns, and a few more operations."""
    return float(sum_error(n_rows + width + 16))


def mean_misfit(stated: Array, rows: Moments | ClassMoments) -> Array:
    """stated − mean, less the half step between floats that even the best value is off by."""
    misfit = (stated - rows.mean) - rows.remainder
    excess = np.maximum(np.abs(misfit) - np.spacing(np.abs(rows.mean)) / 2, 0.0)
    return np.asarray(np.copysign(excess, misfit))


def prior_misfit(stated: Array, wanted: Array) -> float:
    """Each prior against its own size, so that a rare class counts as much as a common one."""
    return relative_misfit(stated - wanted, wanted)


class GaussianProblem:
    """Each class's moments, column by column. A class with no rows yet takes those of all rows."""

    def __init__(self, classes: ClassMoments, var_smoothing: float | str, var_floor: float) -> None:
        total, self.counts = classes.merged(classes.weight), classes.weight
        total.require_in_range()
        if not self.counts.all():
            seen, names = self.counts[:, None] > 0, ("mean", "remainder", "variance")
            parts = {it: np.where(seen, getattr(classes, it), getattr(total, it)) for it in names}
            classes = replace(classes, **parts)
        self.classes, self.means = classes, classes.mean.copy()
        self.epsilon = self._smoothing(var_smoothing, total.variance)
        self.variances = classes.variance + self.epsilon
        if len(flat := np.flatnonzero((classes.variance == 0).any(axis=0))):
            variances = classes.variance[:, flat]
            floor = var_floor * self._least_spread(variances, self.means[:, flat])
            self.variances[:, flat] = np.maximum(variances, floor) + self.epsilon[flat]

    def _smoothing(self, fraction: float | str, total: Array) -> Array:
        if not isinstance(fraction, str):
            return max(fraction, EPS**2) * total
        # The widest column's ε damps rare indicators, which a normal curve takes for proof. The
        # limit keeps it from drowning a column that does separate the classes.
        within = self.counts / self.counts.sum() @ self.classes.variance
        return np.asarray(np.clip(10 * within, _SMOOTHING * total, _SMOOTHING * total.max()))

    def _least_spread(self, variances: Array, means: Array) -> Array:
        # Where a class is constant the likelihood has no maximum, and one stray value would rule
        # the class out. The tightest class that does vary shows what spread the column can have.
        varies = (variances > 0) & (self.counts > 0)[:, None]
        least = variances.min(axis=0, where=varies, initial=np.inf)
        # But a wide class must not blur two others that are constant at different values.
        gaps = np.diff(np.sort(np.where(variances > 0, np.nan, means), axis=0), axis=0)
        closest = gaps.min(axis=0, where=gaps > 0, initial=np.inf)
        return np.where(least < np.inf, np.minimum(least, closest**2), 0.0)

    def misfits(self, theta: Array, var: Array, epsilon: Array) -> dict[str, float]:
        means = mean_misfit(theta, self.classes)
        return {
            "means": relative_misfit(means, np.sqrt(self.variances)),
            "variances": relative_misfit(var - self.variances, self.variances),
            "smoothing": relative_misfit(epsilon - self.epsilon, self.epsilon),
        }


def frequency_misfit(probabilities: Array, smoothed: Array, totals: Array) -> float:
    """The misfit of p·total = smoothed count, relative to that count."""
    return relative_misfit(probabilities * totals - smoothed, smoothed)


@jit(allocates=False)
def multinomial_misfit(log_p: Array, counts: Array, alpha: Array, total: float) -> float:
    """`frequency_misfit` for one class. `alpha` has one entry, or one for each column."""
    worst, last = 0.0, (np.nan, np.nan)
    for j in range(len(counts)):
        smoothed = counts[j] + alpha[min(j, len(alpha) - 1)]
        # A hashed vocabulary leaves long runs of equal columns.
        if log_p[j] != last[0] or smoothed != last[1]:
            worst, last = _worse(worst, math.exp(log_p[j]) * total, smoothed), (log_p[j], smoothed)
    return worst


@jit(allocates=False)
def bernoulli_misfit(log_p: Array, yes: Array, no: Array, weight: float, alpha: Array) -> float:
    """The same for both outcomes. Where `no` is empty, it is the class's weight less `yes`."""
    worst, last = 0.0, (np.nan, np.nan, np.nan)
    for j in range(len(yes)):
        stated, count, rest = log_p[j], yes[j], no[j] if len(no) else weight - yes[j]
        if len(alpha) > 1 or (stated != last[0]) | (count != last[1]) | (rest != last[2]):
            last, added = (stated, count, rest), alpha[min(j, len(alpha) - 1)]
            p, ones, zeros = math.exp(stated), count + added, rest + added
            q = 1 - p if p < 0.5 else -math.expm1(stated)
            worst = _worse(_worse(worst, p * (ones + zeros), ones), q * (ones + zeros), zeros)
    return worst


@jit(internal=True, allocates=False)
def _worse(worst: float, found: float, wanted: float) -> float:
    """As in `relative_misfit`, zero allows no misfit, and NaN counts as ∞."""
    misfit = 0.0 if found - wanted == 0 else abs(found - wanted) / wanted
    return max(worst, misfit) if misfit == misfit else np.inf


def require_finite(totals: Array) -> Array:
    """The totals of smoothed counts, if float64 could hold them."""
    if not np.isfinite(totals).all():
        raise ValueError("The counts add up to more than float64 can hold. Scale X down.")
    return totals
