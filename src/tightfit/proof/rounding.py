"""The one rounding policy: every allowance that a checker makes is stated in these terms.

A float64 operation is off by at most u = EPS/2 of its result. Counting EPS for each one leaves a
factor of two for the terms of second order, and for the rounding of the allowance itself.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tightfit.core.types import Array

EPS = float(np.finfo(np.float64).eps)
# The smallest number that has all its digits. Underflow costs an operation less than this.
TINY = float(np.finfo(np.float64).smallest_normal)

# NumPy's pairwise sum takes a term through at most 26 additions in its block of 128, and one more
# for each doubling of the length: under 64 for any array that fits in memory. At u each, that
# leaves as many again for the operations that made the term.
PAIRWISE_ERROR = 64 * EPS

# However large the parameters, a gap above this share of y's variation is never put down to them.
_LARGEST_FLOOR = 1e-12
# Nor is a gap above this share of a typical row's squared y, in every row.
_TYPICAL_FLOOR = 1e-11


@dataclass(frozen=True)
class Rounded:
    """A computed number or array, and a bound on its distance from the exact one."""

    value: Any
    error: Any = 0.0

    @property
    def low(self) -> Any:
        return self.value - self.error

    @property
    def high(self) -> Any:
        return self.value + self.error


def sum_error(n_terms: Any) -> Any:
    """The error of a sum or inner product of so many terms, as a share of Σ|term|.

    In any order of addition it is at most n·u/(1 − n·u), which is below n·EPS.
    """
    return n_terms * EPS


def column_sums(values: Array) -> Array:
    """Sums within PAIRWISE_ERROR of Σ|term|. NumPy sums pairwise only along a contiguous axis."""
    return np.asarray(np.ascontiguousarray(values.T).sum(axis=-1))


def perfect_fit_floor(largest_score: Any, total_weight: float, spread: Any, offset: Any) -> Any:
    """The weighted sum of squares that rounding the optimal parameters to float64 can leave.

    `largest_score` bounds Σ|wⱼxⱼ| + |b| on every row, so rounding moves a prediction by at most
    EPS times it. A model could claim any floor by holding huge parameters that cancel, so the
    floor is capped by `spread`, y's squares about its mean. `offset` is y's squares about zero in
    a model with no intercept, whose columns have to make up y's offset; otherwise it is 0.
    """
    added = total_weight * (EPS * largest_score) ** 2
    return np.fmin(added, _LARGEST_FLOOR * spread + (2 * EPS) ** 2 * offset)


def log_sizes(y: Array, weight: Array, exponent: float = 2) -> Array:
    """Σ log(weight·|y|^exponent) down each column of y where y ≠ 0, and the number of terms."""
    counts = (y != 0) & (weight[:, None] > 0)
    with np.errstate(all="ignore"):
        logs = np.log(weight[:, None]) + exponent * np.log(np.abs(y))
    return np.array([logs.sum(axis=0, where=counts), counts.sum(axis=0)])


def floor_limit(sizes: Array) -> Array:
    """The highest `perfect_fit_floor`, from the `log_sizes` of all rows.

    The rounding of one huge row or weight would otherwise excuse any errors in all the others. It
    hardly moves a geometric mean.
    """
    logs, count = sizes
    return np.asarray(_TYPICAL_FLOOR * count * np.exp(logs / np.maximum(count, 1)))
