"""The distance between two rows, in float64 and from their differences, so that nothing cancels.

Searches rank by a key that grows with the distance, such as its square. A metric is one number:
Minkowski's power, or one of the codes below.
"""

import math
from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.types import Array

COSINE = -1.0
INNER_PRODUCT = -2.0
# The angle between rows of length 1. It grows with the chord, whose square is its key.
ARC = -3.0
POWERS = {
    "euclidean": 2.0,
    "manhattan": 1.0,
    "chebyshev": math.inf,
    "cosine": COSINE,
    "inner_product": INNER_PRODUCT,
    "haversine": ARC,
}
# Below this width sums run in order, so that a tree's box bounds round as its distances do.
NARROW = 16


class Points(NamedTuple):
    """Rows, and the factor of each: the inverse of its length for the cosine, and 1 otherwise."""

    values: Array
    factors: Array


def as_points(values: Array, power: float) -> Points:
    """A read-only view, so that read-only input needs no kernels of its own."""
    values, factors = read_only(values), np.ones(len(values))
    if power == COSINE:
        _inverse_lengths(values, factors)
    return Points(values, factors)


def to_distances(keys: Array, power: float) -> Array:
    """The distances that `keys` stand for."""
    if power == 2:
        return np.sqrt(keys)
    if power == COSINE:
        return keys / 2
    if power == ARC:
        return np.asarray(2 * np.arcsin(np.minimum(np.sqrt(keys) / 2, 1)))
    return 1 + keys / 2 if power == INNER_PRODUCT else keys


def key_above(distance: Array, power: float) -> Array:
    """Keys that no pair within `distance` exceeds."""
    if power == ARC:
        distance, power = 2 * np.sin(np.minimum(distance, np.pi) / 2) * (1 + 1e-12), 2
    key = distance * distance if power == 2 else 2 * distance if power < 0 else distance
    return np.asarray(key * (1 + 1e-15))


@jit
def pair_keys(A: Points, i: Array, B: Points, j: Array, power: float) -> Array:
    """The key of each pair of rows A[i] and B[j]."""
    out = np.empty(len(i))
    for at in range(len(out)):
        a, b = i[at], j[at]
        out[at] = pair_key(A.values, a, A.factors[a], B.values, b, B.factors[b], power)
    return out


@jit(internal=True, allocates=False)
def pair_key(A: Array, i: int, a: float, B: Array, j: int, b: float, power: float) -> float:
    """The key of A[i] and B[j], whose factors are `a` and `b`."""
    if power == COSINE:
        # A row of zeros is at right angles to everything.
        return _squared_chord(A, i, a, B, j, b) if a != 0 and b != 0 else 2.0
    if power == INNER_PRODUCT:
        return -2 * dot(A, i, B, j)
    if A.shape[1] >= NARROW and power == 2:
        return _squared_distance(A, i, B, j)
    if A.shape[1] >= NARROW and power == 1:
        return _absolute_distance(A, i, B, j)
    return ordered_key(A, i, B, j, power)


@jit(internal=True, allocates=False)
def ordered_key(A: Array, i: int, B: Array, j: int, power: float) -> float:
    """Minkowski's key, summed column by column."""
    total = 0.0
    if power == 2:
        for c in range(A.shape[1]):
            difference = np.float64(A[i, c]) - np.float64(B[j, c])
            total += difference * difference
        return total
    largest = 0.0
    for c in range(A.shape[1]):
        difference = abs(np.float64(A[i, c]) - np.float64(B[j, c]))
        total += difference
        largest = max(largest, difference)
    if power == 1:
        return total
    if power == math.inf or largest == 0:
        return largest
    total = 0.0
    for c in range(A.shape[1]):
        total += (abs(np.float64(A[i, c]) - np.float64(B[j, c])) / largest) ** power
    return float(largest * total ** (1 / power))


@jit(internal=True, allocates=False)
def _difference(x: float, a: float, y: float, b: float) -> float:
    """Kept strict: a fused multiply-add would leave a row at some distance from itself."""
    return float(np.float64(x) * a - np.float64(y) * b)


@jit(fast=True, internal=True, allocates=False)
def _squared_chord(A: Array, i: int, a: float, B: Array, j: int, b: float) -> float:
    total = 0.0
    for c in range(A.shape[1]):
        difference = _difference(A[i, c], a, B[j, c], b)
        total += difference * difference
    return total


@jit(fast=True, internal=True, allocates=False)
def _squared_distance(A: Array, i: int, B: Array, j: int) -> float:
    total = 0.0
    for c in range(A.shape[1]):
        difference = np.float64(A[i, c]) - np.float64(B[j, c])
        total += difference * difference
    return total


@jit(fast=True, internal=True, allocates=False)
def _absolute_distance(A: Array, i: int, B: Array, j: int) -> float:
    total = 0.0
    for c in range(A.shape[1]):
        total += abs(np.float64(A[i, c]) - np.float64(B[j, c]))
    return total


@jit(fast=True, internal=True, allocates=False)
def dot(A: Array, i: int, B: Array, j: int) -> float:
    """A[i] · B[j], in float64."""
    total = 0.0
    for c in range(A.shape[1]):
        total += np.float64(A[i, c]) * np.float64(B[j, c])
    return total


@jit
def _inverse_lengths(values: Array, factors: Array) -> None:
    for i in range(len(values)):
        # Powers of two keep the squares in range and round nothing.
        for unit in (1.0, 2.0**600, 2.0**-600):
            total = 0.0
            for c in range(values.shape[1]):
                total += (values[i, c] * unit) * (values[i, c] * unit)
            if 1e-290 < total < math.inf:
                break
        factor = unit / math.sqrt(total)
        factors[i] = factor if factor < math.inf else 0.0
