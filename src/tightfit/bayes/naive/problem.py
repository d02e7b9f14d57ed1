"""The estimating equations of naive Bayes, and how far given parameters are from them.

With Nₖ the weight of class k, and sums over its rows:

    Gaussian    Σ wᵢ(xᵢⱼ − θₖⱼ) = 0        varₖⱼ = Σ wᵢ(xᵢⱼ − θₖⱼ)²/Nₖ + εⱼ
    discrete    pₖⱼ · Σₗ(Nₖₗ + αₗ) = Nₖⱼ + αⱼ    over the outcomes l of one distribution

A mean is measured in its class's standard deviations, and everything else against its own size.
"""

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.moments import Moments, merged
from tightfit.proof.residual import Residual, relative_misfit
from tightfit.proof.rounding import EPS

# Generous for the blocked sums of non-negative terms that these equations are made of.
SUM_ERROR = 1e-12


def mean_misfit(stated: Array, rows: Moments) -> Array:
    """stated − mean, less the half step between floats that even the best value is off by."""
    misfit = (stated - rows.mean) - rows.remainder
    excess = np.maximum(np.abs(misfit) - np.spacing(np.abs(rows.mean)) / 2, 0.0)
    return np.asarray(np.copysign(excess, misfit))


def prior_residual(stated: Array, wanted: Array) -> Residual:
    """Each prior against its own size, so that a rare class counts as much as a common one."""
    return Residual(relative_misfit(stated - wanted, wanted), SUM_ERROR)


class GaussianProblem:
    """Each class's moments, column by column. A class with no rows yet takes those of all rows."""

    def __init__(self, classes: list[Moments], var_smoothing: float) -> None:
        total = merged(classes)
        total.require_in_range()
        self.counts = np.array([rows.weight for rows in classes])
        self.classes = [rows if rows.weight else total for rows in classes]
        # Each column's own variance sets its ε, or one in large units would drown the others.
        self.epsilon = max(var_smoothing, EPS**2) * total.variance
        self.variances = np.array([rows.variance for rows in self.classes]) + self.epsilon

    def residuals(self, theta: Array, var: Array) -> dict[str, Residual]:
        misfits = np.array([mean_misfit(*pair) for pair in zip(theta, self.classes, strict=True)])
        return {
            "means": Residual(relative_misfit(misfits, np.sqrt(self.variances)), SUM_ERROR),
            "variances": Residual(relative_misfit(var - self.variances, self.variances), SUM_ERROR),
        }


def frequency_residual(probabilities: Array, smoothed: Array, totals: Array) -> Residual:
    """The misfit of p·total = smoothed count, relative to that count."""
    return Residual(relative_misfit(probabilities * totals - smoothed, smoothed), SUM_ERROR)


def smoothed_counts(counts: Array, alpha: Array | float) -> tuple[Array, Array]:
    """Counts plus α, and their totals along the last axis. No counts and no α mean uniform."""
    smoothed = counts + alpha
    totals = smoothed.sum(axis=-1, keepdims=True)
    if not totals.all():
        return smoothed_counts(smoothed, 1.0 * (totals == 0))
    if not np.isfinite(totals).all():
        raise ValueError("The counts add up to more than float64 can hold. Scale X down.")
    return smoothed, totals


def rest_of(total: Array, part: Array) -> Array:
    """total − part for two sums of weights, and exactly zero where only rounding parts them."""
    rest = total - part
    return np.where(rest > SUM_ERROR * total, rest, 0.0)
