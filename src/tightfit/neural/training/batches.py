"""Cutting the training rows into batches, padded so that similar tables share compiled steps.

The folds of a cross-validation differ by a row, a rare category or a rare class. A padded input is
0 and a padded output is not counted in the loss, so their weights get no gradient and stay 0.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.neural.problem import Batch
from tightfit.neural.scaling import Scaler

_COLUMN_STEP, _FEWEST_ROWS = 16, 256
_INSPECTED_ROWS = 256
_CACHED_ENTRIES = 2**16
# A chunk is one call of compiled code, and Ctrl-C is answered between two.
_CHUNK_BATCHES, _CHUNK_ENTRIES, _CHUNK_PRODUCTS = 32, 2**21, 2**31


class TrainingRows:
    """The rows of positive weight, scaled to float32. Sparse ones are scaled chunk by chunk."""

    def __init__(
        self, X: Matrix, scaling: Scaler, y: Array | None, weight: Array, counted: Array
    ) -> None:
        present = np.flatnonzero(weight)
        self.count, self.width = len(present), X.shape[1]
        self.mean_weight = float(weight[present].mean())
        self.weight = weight[present] / self.mean_weight
        self._y = None if y is None else y[present].astype(np.float32)
        self._counted = resized(counted.astype(np.float32), (padded_width(len(counted)),))
        self._scaling = scaling
        self._X = X[present] if sparse.issparse(X) else self._scaled(X, present)

    def take(self, rows: Array) -> Array:
        """These rows of scaled X."""
        if sparse.issparse(self._X):
            return self._scaled(self._X, rows)
        return np.asarray(self._X.take(rows, axis=0))

    def largest(self) -> float:
        """The size of the largest value among the targets and the first rows."""
        X = self.take(np.arange(min(self.count, _INSPECTED_ROWS)))
        return max(float(np.abs(part).max()) for part in (X, self._y) if part is not None)

    def chunks(
        self, order: Array, batch_size: int, n_weights: int, noise: Callable[[int], Array] | None
    ) -> Iterator[tuple[Batch, int]]:
        """Stacks of batches, each with the number that it really holds.

        A full batch's shares add up to 1 on average. Padding has no share, so a short last batch
        takes a short step and every row counts the same.
        """
        # A batch of all the rows is padded to at least 256, and otherwise by at most a quarter.
        height = _rounded_up(self.count, max(_FEWEST_ROWS, 2 ** self.count.bit_length() // 8))
        size, width = min(batch_size, height), padded_width(self.width)
        fitting = _CHUNK_ENTRIES // (size * width), _CHUNK_PRODUCTS // (size * n_weights)
        capacity = max(1, min(_CHUNK_BATCHES, *fitting))

        def stacked(part: Array, *columns: int) -> Array:
            padded = resized(part.astype(np.float32, copy=False), (capacity * size, *columns))
            return padded.reshape(capacity, size, *columns)

        for start in range(0, self.count, capacity * size):
            rows = order[start : start + capacity * size]
            chunk = Batch(
                stacked(self.take(rows), width),
                None if self._y is None else stacked(self._y[rows], padded_width(self._y.shape[1])),
                stacked(self.weight[rows] / min(size, self.count)),
                None if noise is None else stacked(drawn := noise(len(rows)), drawn.shape[1]),
                np.tile(self._counted, (capacity, 1)),
            )
            yield chunk, -(-len(rows) // size)

    def _scaled(self, X: Matrix, rows: Array) -> Array:
        scaled = np.empty((len(rows), self.width), np.float32)
        with np.errstate(over="ignore"):
            for part in spans(len(rows), max(8, _CACHED_ENTRIES // self.width)):
                scaled[part] = self._scaling.apply(X[rows[part]])
        return scaled


def padded_width(n_columns: int) -> int:
    """The next multiple of 16."""
    return _rounded_up(n_columns, _COLUMN_STEP)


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
