"""Bringing columns in any unit to the range in which networks learn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Matrix
from tightfit.numerics.moments import Moments, moments
from tightfit.numerics.row_blocks import dense

# A spread this small beside the column's mean is only rounding.
_ROUNDING = 1e-13


class Scaler(NamedTuple):
    """z = (x − offset) / scale. A constant column has a scale of 0, and its z is 0."""

    offset: Array
    scale: Array

    @classmethod
    def identity(cls, width: int) -> "Scaler":
        return cls(np.zeros(width), np.ones(width))

    @classmethod
    def standard(cls, seen: Moments) -> "Scaler":
        """To a mean of 0 and a variance of 1."""
        spread = np.sqrt(seen.variance)
        return cls(seen.mean, np.where(spread > _ROUNDING * np.abs(seen.mean), spread, 0.0))

    @property
    def factor(self) -> Array:
        return np.asarray(1 / np.where(self.scale > 0, self.scale, np.inf))

    def apply(self, X: Matrix) -> Array:
        """Some rows, scaled in float64."""
        scaled: Array = dense(X) - self.offset
        scaled *= self.factor
        return scaled


def column_moments(X: Matrix, weight: Array, name: str = "X") -> Moments:
    """The weighted mean and variance of each column."""
    with thread_pool(None) as workers, np.errstate(over="ignore", invalid="ignore"):
        found = moments(X, weight, np.flatnonzero(weight), workers, full=False)
    try:
        found.require_in_range()
    except ValueError as error:
        raise ValueError(f"{name} cannot be standardised. {error}") from None
    return found


def unit_range(X: Matrix, weight: Array, *, each_column: bool) -> Scaler:
    """To values between 0 and 1. A table that is there already stays, unless `each_column`."""
    X = X if weight.all() else X[np.flatnonzero(weight)]
    low, high = (dense(end).astype(np.float64) for end in (X.min(axis=0), X.max(axis=0)))
    if each_column:
        return Scaler(low, high - low)
    if low.min() >= 0 and high.max() <= 1:
        return Scaler.identity(len(low))
    return Scaler(np.full(len(low), low.min()), np.full(len(low), high.max() - low.min()))


def to_raw_units(weights: Sequence[Array], inputs: Scaler, outputs: Scaler) -> list[Array]:
    """The same network with both scalings folded into its outer layers, in float64."""
    raw = [np.array(array, np.float64) for array in weights]
    raw[0] *= inputs.factor[:, None]
    raw[1] -= inputs.offset @ raw[0]
    raw[-2] *= outputs.scale
    raw[-1] = raw[-1] * outputs.scale + outputs.offset
    return raw


def to_scaled_units(raw: Sequence[Array], inputs: Scaler, outputs: Scaler) -> list[Array]:
    """The inverse of `to_raw_units`, but for the weights of constant columns."""
    weights = [np.array(array, np.float64) for array in raw]
    weights[-1] = (weights[-1] - outputs.offset) * outputs.factor
    weights[-2] *= outputs.factor
    weights[1] += inputs.offset @ weights[0]
    weights[0] *= inputs.scale[:, None]
    return weights
