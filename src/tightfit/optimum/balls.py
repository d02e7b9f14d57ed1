"""Arithmetic on arrays that keeps a proven bound on its own rounding.

A float64 operation is off by at most EPS/2 of its result, or by less than FLOOR if it underflows.
Each rule below charges EPS for it, and the factor _UP pays for rounding the radius itself. NumPy's
exp and log are taken to be right to within 8 units in the last place; they are tested to 4.
A NaN anywhere ends as the interval from −∞ to ∞.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.row_blocks import dense
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR

# Far above the smallest float, so that a product of two radii is no slow subnormal number.
FLOOR = 1e-140
_UP = 1 + 8 * EPS


class Ball:
    """Real numbers, each known to lie within `radius` of `mid`. A plain array counts as exact."""

    # Leaves `array * ball` to the reflected methods.
    __array_ufunc__ = None

    def __init__(self, mid: Any, radius: Any = 0.0) -> None:
        self.mid, self.radius = mid, radius

    @classmethod
    def rounded(cls, values: Any, n_operations: int = 1) -> Self:
        """Numbers that were made from exact ones by so many products, or by one sum."""
        return cls(values, n_operations * EPS * np.abs(values) + FLOOR)

    @classmethod
    def between(cls, low: Array, high: Array) -> Self:
        mid = low / 2 + high / 2
        return cls(mid, np.maximum(high - mid, mid - low) * _UP)

    @property
    def low(self) -> Array:
        """Strictly below every value."""
        return np.asarray(np.fmax(np.nextafter(self.mid - self.radius, -np.inf), -np.inf))

    @property
    def high(self) -> Array:
        """Strictly above every value."""
        return np.asarray(np.fmin(np.nextafter(self.mid + self.radius, np.inf), np.inf))

    @property
    def size(self) -> Array:
        """At least the absolute value."""
        return np.asarray(np.fmin((np.abs(self.mid) + self.radius) * _UP, np.inf))

    @property
    def T(self) -> "Ball":
        return Ball(self.mid.T, np.transpose(self.radius))

    def rearranged(self, move: Callable[[Array], Array]) -> "Ball":
        """After a function that only moves, copies or zeroes entries."""
        return Ball(move(self.mid), move(np.broadcast_to(self.radius, self.mid.shape)))

    def __getitem__(self, key: Any) -> "Ball":
        return self.rearranged(lambda values: values[key])

    def reshape(self, *shape: int) -> "Ball":
        return self.rearranged(lambda values: values.reshape(shape))

    def __neg__(self) -> "Ball":
        return Ball(-self.mid, self.radius)

    def __add__(self, other: Any) -> "Ball":
        other = as_ball(other)
        mid = self.mid + other.mid
        return Ball(mid, (self.radius + other.radius + EPS * np.abs(mid)) * _UP)

    def __sub__(self, other: Any) -> "Ball":
        return self + -as_ball(other)

    def __mul__(self, other: Any) -> "Ball":
        """|ab − âb̂| ≤ |â|·r(b) + r(a)·(|b̂| + r(b))."""
        other = as_ball(other)
        size = np.abs(other.mid)
        radius = np.abs(self.mid) * (other.radius + EPS * size)
        radius = radius + self.radius * (size + other.radius)
        return Ball(self.mid * other.mid, radius * _UP + FLOOR)

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: Any) -> "Ball":
        """As for a product, with k·EPS of Σ|term| for sums of k terms in any order.

        Four more EPS cover one earlier rounding of each entry of either factor, so a centred
        matrix needs no radius. A factor with no radius may be sparse.
        """
        other = as_ball(other)
        by_rows = getattr(self.mid, "format", None) == "csr"
        terms = np.diff(self.mid.indptr).max(initial=0) if by_rows else self.mid.shape[-1]
        share, size = (terms + 4) * EPS, abs(other.mid)
        radius = dense(abs(self.mid) @ (share * size + other.radius))
        if np.any(self.radius):
            radius = radius + np.broadcast_to(self.radius, self.mid.shape) @ (size + other.radius)
        return Ball(dense(self.mid @ other.mid), radius * (_UP + share) + FLOOR)

    def __rmatmul__(self, other: Any) -> "Ball":
        return Ball(other) @ self

    def sum(self, axis: int = 0) -> "Ball":
        """NumPy sums pairwise along a contiguous axis."""
        mid, radius = (
            np.ascontiguousarray(np.moveaxis(part, axis, -1)).sum(axis=-1)
            for part in (self.mid, self.radius + PAIRWISE_ERROR * np.abs(self.mid))
        )
        return Ball(mid, radius * (_UP + PAIRWISE_ERROR))

    def monotone(self, function: Callable[[Array], Array]) -> "Ball":
        """A function that only rises or only falls, and is computed to 16 EPS of its value."""
        one, other = Ball.rounded(function(self.low), 16), Ball.rounded(function(self.high), 16)
        return Ball.between(np.minimum(one.low, other.low), np.maximum(one.high, other.high))

    def exp(self) -> "Ball":
        return self.monotone(np.exp)

    def inverse(self) -> "Ball":
        """1/x, for x above zero."""
        return self.monotone(lambda x: 1 / np.where(x > 0, x, np.nan))

    def norm(self, axis: int = -1) -> Array:
        """At least the Euclidean length along this axis."""
        size = Ball(self.size)
        return root((size * size).sum(axis))


def as_ball(value: Any) -> Ball:
    return value if isinstance(value, Ball) else Ball(value)


def root(square: Ball) -> Array:
    """At least the square root."""
    return np.asarray(np.sqrt(np.maximum(square.high, 0)) * _UP)
