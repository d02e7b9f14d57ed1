"""Compiled steps on single rows, for the solvers that visit them in a shuffled order."""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import prefetch
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.types import Array
from tightfit.numerics.flat_rows import FlatRows


@jit(internal=True, allocates=False)
def shuffle(order: Array, random: Array) -> None:
    for i in range(len(order) - 1, 0, -1):
        random[0] += STRIDE
        j = below(mix(random[0]), i + 1)
        order[i], order[j] = order[j], order[i]


@jit(internal=True, allocates=False, inline=True)
def prefetch_rows(rows: FlatRows, order: Array, place: int) -> None:
    """Ask for the rows that come soon. Shuffled ones would each wait for memory."""
    if place + 12 < len(order):
        first = rows[2][order[place + 6]]
        prefetch(rows[2], order[place + 12])
        prefetch(rows[1], first)
        prefetch(rows[1], first + 16)
        for ahead in range(first, first + 32, 8):
            prefetch(rows[0], ahead)


@jit(internal=True, allocates=False, inline=True)
def row_product(rows: FlatRows, i: int, theta: Array) -> tuple[float, float, float]:
    """x·θ without the intercept, the sum of its terms' sizes, and ‖x‖²."""
    (values, columns, starts), product, size, length = rows, 0.0, 0.0, 0.0
    first, last = np.uint64(starts[i]), np.uint64(starts[i + 1])
    if not len(columns):
        return _dense_product(values, first, last - first, theta)
    # In order, since sparse rows are too short to gain from vectors.
    for at in range(first, last):
        x = np.float64(values[at])
        term = x * theta[columns[at]]
        product, size, length = product + term, size + abs(term), length + x * x
    return product, size, length


@jit(fast=True, internal=True, allocates=False, inline=True)
def _dense_product(
    values: Array, first: Any, count: Any, theta: Array
) -> tuple[float, float, float]:
    product, size, length = 0.0, 0.0, 0.0
    for j in range(count):
        x = np.float64(values[first + j])
        product, size, length = product + x * theta[j], size + abs(x * theta[j]), length + x * x
    return product, size, length


@jit(internal=True, allocates=False, inline=True)
def add_row(rows: FlatRows, i: int, step: float, theta: Array) -> None:
    values, columns, starts = rows
    first, count = np.uint64(starts[i]), np.uint64(starts[i + 1] - starts[i])
    if len(columns):
        for at in range(first, first + count):
            theta[columns[at]] += step * values[at]
    else:
        for j in range(count):
            theta[j] += step * values[first + j]
