"""The estimating equations of naive Bayes, and how far given parameters are from them.

With Nₖ the weight of class k, and sums over its rows:

    Gaussian    Σ wᵢ(xᵢⱼ − θₖⱼ) = 0        varₖⱼ = max(Σ wᵢ(xᵢⱼ − θₖⱼ)²/Nₖ, floorⱼ) + εⱼ
    discrete    pₖⱼ · Σₗ(Nₖₗ + αₗ) = Nₖⱼ + αⱼ    over the outcomes l of one distribution

A mean is measured in its class's standard deviations, and everything else against its own size.
So each misfit is a ratio of sums over the rows, and `rounding_error` bounds what they lose.
"""

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.moments import Moments, merged
from tightfit.proof.residual import relative_misfit
from tightfit.proof.rounding import EPS, sum_error


def rounding_error(n_rows: int, width: int) -> float:
    """A term goes through a sum over the rows, one over the columns, and a few more operations."""
    return float(sum_error(n_rows + width + 16))


def mean_misfit(stated: Array, rows: Moments) -> Array:
    """stated − mean, less the half step between floats that even the best value is off by."""
    misfit = (stated - rows.mean) - rows.remainder
    excess = np.maximum(np.abs(misfit) - np.spacing(np.abs(rows.mean)) / 2, 0.0)
    return np.asarray(np.copysign(excess, misfit))


def prior_misfit(stated: Array, wanted: Array) -> float:
    """Each prior against its own size, so that a rare class counts as much as a common one."""
    return relative_misfit(stated - wanted, wanted)


class GaussianProblem:
    """Each class's moments, column by column. A class with no rows yet takes those of all rows."""

    def __init__(self, classes: list[Moments], var_smoothing: float, var_floor: float) -> None:
        total = merged(classes)
        total.require_in_range()
        self.counts = np.array([rows.weight for rows in classes])
        self.classes = [rows if rows.weight else total for rows in classes]
        self.means = np.array([rows.mean for rows in self.classes])
        variances = np.array([rows.variance for rows in self.classes])
        # Where a class is constant the likelihood has no maximum, and one stray value would rule
        # the class out. The tightest class that does vary shows what spread the column can have.
        varies = (variances > 0) & (self.counts > 0)[:, None]
        least = variances.min(axis=0, where=varies, initial=np.inf)
        # But a wide class must not blur two others that are constant at different values.
        gaps = np.diff(np.sort(np.where(variances > 0, np.nan, self.means), axis=0), axis=0)
        closest = gaps.min(axis=0, where=gaps > 0, initial=np.inf)
        floor = var_floor * np.where(least < np.inf, np.minimum(least, closest**2), 0.0)
        # Each column's own variance sets its ε, or one in large units would drown the others.
        self.epsilon = max(var_smoothing, EPS**2) * total.variance
        self.variances = np.maximum(variances, floor) + self.epsilon

    def misfits(self, theta: Array, var: Array, epsilon: Array) -> dict[str, float]:
        means = np.array([mean_misfit(*pair) for pair in zip(theta, self.classes, strict=True)])
        return {
            "means": relative_misfit(means, np.sqrt(self.variances)),
            "variances": relative_misfit(var - self.variances, self.variances),
            "smoothing": relative_misfit(epsilon - self.epsilon, self.epsilon),
        }


def frequency_misfit(probabilities: Array, smoothed: Array, totals: Array) -> float:
    """The misfit of p·total = smoothed count, relative to that count."""
    return relative_misfit(probabilities * totals - smoothed, smoothed)


def smoothed_counts(counts: Array, alpha: Array | float) -> tuple[Array, Array]:
    """Counts plus α, and their totals along the last axis. No counts and no α mean uniform."""
    smoothed = counts + alpha
    totals = smoothed.sum(axis=-1, keepdims=True)
    if not totals.all():
        return smoothed_counts(smoothed, 1.0 * (totals == 0))
    if not np.isfinite(totals).all():
        raise ValueError("The counts add up to more than float64 can hold. Scale X down.")
    return smoothed, totals
