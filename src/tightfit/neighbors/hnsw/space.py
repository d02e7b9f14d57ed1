"""Vectors, their 8-bit codes, and the distances that the index works with.

A vector x is coded as round((x − centre) / step), with a step of its own, so no value is ever
clipped and an outlier coarsens no other code. Two vectors that lie too close for their steps are
measured from their raw values.
"""

import math
from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.expansion import expanded
from tightfit.core.compile.intrinsics import prefetch_cell
from tightfit.core.types import Array
from tightfit.neighbors.hnsw.simd import CACHE_LINE, LANES, as_int, code_dot

# What is measured from a vector: |x − y|²; the same between unit vectors; −⟨x, y − centre⟩; and
# |x − y|² after inversion in a sphere about the centre, which links an inner-product index.
EUCLIDEAN, COSINE, PRODUCT, INVERTED = range(4)

# Codes are trusted beyond √(2000 + 8·dim) steps, where rounding moves a distance by about 1%.
_TRUSTED_SQUARE, _TRUSTED_PER_COLUMN = 2000.0, 8.0
# Rounding has a deviation of 0.29 steps in any direction. This is four of them.
_ERROR_IN_STEPS = 1.15
_BYTES_AHEAD = 2048


class Space(NamedTuple):
    single: Array  # the vectors, in one of these two; the other has no rows
    double: Array
    codes: Array
    scales: Array  # each row's step (NaN where it has no code) and its code's squared length
    centre: Array
    measure: int

    @property
    def vectors(self) -> Array:
        return self.single if len(self.single) else self.double


def space_of(vectors: Array, centre: Array, measure: int) -> Space:
    """A space around `vectors`, whose codes are still to be written by `encode`."""
    rows, dim = vectors.shape
    width = -(-dim // LANES) * LANES
    spare = np.zeros(rows * width + CACHE_LINE, np.int8)
    start = -spare.ctypes.data % CACHE_LINE
    codes = spare[start : start + rows * width].reshape(rows, width)
    single, double = (
        vectors if vectors.dtype == kind else np.empty((0, dim), kind)
        for kind in (np.float32, np.float64)
    )
    return Space(single, double, codes, np.zeros((rows, 2), np.float32), centre, measure)


@expanded
def _unit_factor(x: Array) -> float:
    """1 / |x|, or 0 for the zero vector."""
    square = 0.0
    for j in range(len(x)):
        square += np.float64(x[j]) * np.float64(x[j])
    return 1.0 / math.sqrt(square) if square > 0 else 0.0


@jit(fast=True, internal=True, allocates=False)
def row_factor(space: Space, row: int) -> float:
    """What the measure multiplies a stored vector by."""
    if space.measure != COSINE:
        return 1.0
    return _unit_factor(space.single[row]) if len(space.single) else _unit_factor(space.double[row])


@jit(fast=True, allocates=False)
def encode(space: Space, places: Array, rows: Array) -> None:
    """Write the codes of the float64 `rows` at `places`."""
    centre, codes = space.centre, space.codes
    shift = 0.0 if space.measure == PRODUCT else 1.0
    for i in range(len(places)):
        x, place = rows[i], places[i]
        factor = _unit_factor(x) if space.measure == COSINE else 1.0
        largest = 0.0
        for j in range(len(x)):
            size = abs(x[j] * factor - shift * centre[j])
            largest = size if size > largest else largest
        step = np.float64(np.float32(largest / 127))
        if factor == 0 or (largest > 0 and not 1e-36 < step < 1e36):
            step = np.float64(np.nan)
        scale, square = 1 / step if step > 0 else 0.0, 0.0
        for j in range(len(x)):
            code = np.rint((x[j] * factor - shift * centre[j]) * scale)
            codes[place, j] = np.int8(code)
            square += code * code
        space.scales[place, 0], space.scales[place, 1] = step, square


@expanded
def _form(x: Array, y: Array, factors: tuple[float, float, float, float]) -> float:
    """⟨ax − by, cx − dy⟩. One loop serves every measure, as each copy is slow to compile."""
    (a, b, c, d), total = factors, 0.0
    for j in range(len(x)):
        total += (a * x[j] - b * y[j]) * (c * x[j] - d * y[j])
    return total


@jit(fast=True, internal=True, allocates=False)
def exact(source: Space, row: int, space: Space, node: int) -> float:
    """From raw values: the squared distance (of unit vectors, for cosines), or −⟨x, y⟩."""
    a, b = row_factor(source, row), row_factor(space, node)
    if a == 0 or b == 0:
        return 2.0
    factors = (1.0, 0.0, 0.0, 1.0) if source.measure == PRODUCT else (a, b, a, b)
    if len(source.single):
        total = _form(source.single[row], space.single[node], factors)
    elif len(space.single):
        total = _form(source.double[row], space.single[node], factors)
    else:
        total = _form(source.double[row], space.double[node], factors)
    # Multiples of one vector differ by the rounding of their lengths alone.
    return 0.0 if source.measure == COSINE and total < 1e-30 else total


@jit(fast=True, internal=True, allocates=False)
def offset(source: Space, row: int) -> float:
    """What `score` adds to `exact`."""
    total = 0.0
    if source.measure == PRODUCT:
        for j in range(len(source.centre)):
            total += source.double[row, j] * source.centre[j]
    return total


@jit(fast=True, internal=True, allocates=False)
def score(source: Space, row: int, space: Space, nodes: Array, out: Array, use_codes: bool) -> None:
    """How far each of `nodes` is from source[row]: by codes where they are fine enough."""
    codes, scales, count = space.codes, space.scales, len(nodes)
    step = np.float64(source.scales[row, 0]) if use_codes else np.nan
    square = step * step * source.scales[row, 1]
    trusted = _TRUSTED_SQUARE + _TRUSTED_PER_COLUMN * len(space.centre)
    ahead = _BYTES_AHEAD // codes.shape[1] + 1
    for i in range(-ahead, count):
        if i + ahead < count:
            prefetch_cell(scales, nodes[i + ahead], 0)
            for column in range(0, codes.shape[1], CACHE_LINE):
                prefetch_cell(codes, nodes[i + ahead], column)
        if i < 0:
            continue
        node = as_int(nodes[i])
        other_step = np.float64(scales[node, 0])
        other_square = other_step * other_step * scales[node, 1]
        product = step * other_step * code_dot(source.codes, row, codes, node)
        if source.measure == PRODUCT:
            distance, clear = -product, product == product
        else:
            distance = square + other_square - 2 * product
            clear = distance > trusted * (step * step + other_step * other_step)
        if not clear:
            distance = exact(source, row, space, node) + offset(source, row)
        if source.measure == INVERTED and square * other_square >= 0:
            distance /= square * other_square + 1e-200
        out[i] = distance


@jit(fast=True, internal=True, allocates=False)
def score_error(source: Space, row: int, space: Space, node: int, distance: float) -> float:
    """How far from the truth rounding may have put a `score`. NaN where there is no code."""
    a, b = np.float64(source.scales[row, 0]), np.float64(space.scales[node, 0])
    if source.measure == PRODUCT:
        return _ERROR_IN_STEPS * a * b * math.sqrt(source.scales[row, 1] + space.scales[node, 1])
    if source.measure == INVERTED:
        return 0.0
    steps = a * a + b * b
    return 2 * _ERROR_IN_STEPS * math.sqrt(distance * steps) + steps * len(space.centre) / 4
