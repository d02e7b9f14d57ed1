"""Zeros that give similar tables one shape, so that they share their compiled steps.

The folds of a cross-validation differ by a row, a rare category or a rare class. A padded input is
0 and a padded output is not counted in the loss, so their weights get no gradient and stay 0.
"""

from collections.abc import Sequence

import numpy as np

from tightfit.core.types import Array

_COLUMN_STEP, _FEWEST_ROWS = 16, 256


def padded_width(n_columns: int) -> int:
    """The next multiple of 16."""
    return _rounded_up(n_columns, _COLUMN_STEP)


def padded_height(n_rows: int) -> int:
    """At least 256, and otherwise at most a quarter more."""
    return _rounded_up(n_rows, max(_FEWEST_ROWS, 2 ** n_rows.bit_length() // 8))


def padded_shapes(weights: Sequence[Array]) -> list[tuple[int, ...]]:
    """The weights' shapes once the first layer's inputs and the last one's outputs are padded."""
    shapes = [list(array.shape) for array in weights]
    last = 2 * (len(weights) // 2 - 1)
    for index, axis in ((0, 0), (last, 1), (last + 1, 0)):
        shapes[index][axis] = padded_width(shapes[index][axis])
    return [tuple(shape) for shape in shapes]


def resized(array: Array, shape: tuple[int, ...]) -> Array:
    """The array with zeros added, or entries cut off, at the end of each axis."""
    if array.shape == shape:
        return array
    result, common = np.zeros(shape, array.dtype), tuple(map(slice, map(min, array.shape, shape)))
    result[common] = array[common]
    return result


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step
