"""Interval arithmetic, rounded outward, on NumPy arrays of mpmath's intervals."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from mpmath.ctx_iv import MPIntervalContext

from tightfit.core.types import Array
from tightfit.proof.rounding import EPS, TINY, sum_error

Interval: TypeAlias = Any

# A context of our own, so that its precision is nobody else's.
iv = MPIntervalContext()
iv.prec = 200

_HUGE = iv.mpf(2) ** 300


def vector(items: Iterable[Any]) -> Array:
    """Numbers or intervals as an array of intervals."""
    return np.array([iv.convert(item) for item in items], dtype=object)


def around(centre: Array, radius: Array) -> Array:
    """The box centre ± radius."""
    return vector(c + iv.mpf([-r, r]) for c, r in zip(centre, radius.tolist(), strict=True))


def widened_if_huge(item: Interval) -> Interval:
    """Widened to infinity where it is so large that its exponential or sine would take for ever."""
    low = -iv.inf if item.a < -_HUGE else min(item.a, _HUGE)
    return iv.mpf([low, iv.inf if item.b > _HUGE else max(item.b, -_HUGE)])


def sign(item: Interval) -> int | None:
    """The sign of every number in the interval, or None if they differ."""
    item = iv.convert(item)
    return 1 if item.a > 0 else -1 if item.b < 0 else 0 if item.a == item.b else None


def middle(items: Array) -> Array:
    """The midpoints, as floats."""
    flat = [float(item if isinstance(item, int | float) else item.mid) for item in items.flat]
    return np.reshape(np.array(flat, dtype=np.float64), items.shape)


def magnitude(items: Array) -> Array:
    """Floats that no absolute value in each interval exceeds."""
    flat = [
        float(abs(item) if isinstance(item, int | float) else abs(item).b) for item in items.flat
    ]
    # The conversion to a float and this line round once each, and the conversion may underflow.
    return np.asarray(np.reshape(flat, items.shape) * (1 + 4 * EPS) + TINY)


def defect(inverse: Array, matrix: Array) -> Array:
    """An upper bound on |I − inverse·M|, for every M in the interval matrix.

    With M = centre ± spread it is |I − inverse·centre| + |inverse|·spread. The rounding of the
    first product is at most `rounding`·|inverse||centre|, so it is added to the spread.
    """
    centre, rounding = middle(matrix), sum_error(len(matrix) + 4)
    spread = magnitude(matrix - centre.astype(object)) + rounding * np.abs(centre)
    bound = np.abs(np.eye(len(inverse)) - inverse @ centre) + np.abs(inverse) @ spread
    return np.asarray(bound * (1 + rounding))


def tangent(rows: Array, direction: Array) -> Array | None:
    """A box near `direction` that holds, for each A in `rows`, a d with A·d = 0.

    None unless the rows are proven independent.
    """
    d = vector(direction.tolist())
    if not len(rows):
        return d
    if not np.isfinite(sizes := magnitude(rows).max(axis=1)).all():
        return None
    rows = rows / sizes.astype(object)[:, None]
    inverse = np.linalg.pinv(middle(rows))
    if not defect(inverse.T, rows.T).sum(axis=0).max() < 0.5:
        return None
    # d − inverse·(A·inverse)⁻¹·A·d is such a direction. The norm of that inverse is under
    # 1/(1 − 0.5) = 2, and 3 leaves room for the rounding of this line.
    return around(d, 3 * magnitude(rows @ d).max() * np.abs(inverse).sum(axis=1))


def is_definite(matrix: Array) -> bool:
    """Whether every symmetric matrix in the interval matrix is proven positive definite."""
    while len(matrix):
        pivot, edge, matrix = iv.convert(matrix[0, 0]), matrix[0, 1:], matrix[1:, 1:].copy()
        if sign(pivot) != 1:
            return False
        used = np.flatnonzero([sign(entry) != 0 for entry in edge])
        matrix[np.ix_(used, used)] -= np.outer(edge[used], [entry / pivot for entry in edge[used]])
    return True
