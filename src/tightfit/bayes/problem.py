"""What the checkers know of the rows: each class's moments, and the scatter within classes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.moments import Moments, add_exactly, moments, row_pieces
from tightfit.numerics.row_blocks import RowBlocks

_ENTRIES_PER_PIECE = 2**20


@dataclass(frozen=True)
class ClassMoments:
    """As `Moments` by column, with a row for each class. `+` merges those of two sets of rows."""

    weight: Array
    mean: Array
    remainder: Array
    variance: Array
    varies: Array

    @classmethod
    def of(cls, data: TrainingData, workers: Workers) -> Self:
        """Of rows that all have a weight above zero."""
        X, shape = data.X, (len(data.classes), data.X.shape[1])
        if sparse.issparse(X):
            each = class_rows(data)
            return cls.stack(moments(X, data.weight, rows, workers, full=False) for rows in each)

        def of_piece(rows: slice) -> Any:
            codes, weight = read_only(data.y[rows]), read_only(data.weight[rows])
            totals, heaviest = np.bincount(codes, weight, shape[0]), np.zeros(shape[0])
            parts = np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(shape, bool)
            _class_moments(read_only(X[rows]), codes, weight, totals, heaviest, *parts)
            return cls(totals, *parts)

        # Merging two pieces costs each class as much as reading a hundred of its rows.
        size = max(_ENTRIES_PER_PIECE // shape[1], 200 * shape[0])
        found: Self = RowBlocks(X, workers).sum(of_piece, pieces=spans(len(X), size))
        return found

    @classmethod
    def stack(cls, classes: Iterable[Moments]) -> Self:
        """From those of each class."""
        parts = [(it.weight, it.mean, it.remainder, it.variance, it.varies) for it in classes]
        return cls(*map(np.array, zip(*parts, strict=True)))

    def each(self) -> list[Moments]:
        """Those of each class."""
        parts = self.mean, self.remainder, self.variance, self.varies
        return list(map(Moments, self.weight.tolist(), *parts))

    def __add__(self, other: Self) -> Self:
        return self.stack(map(Moments.__add__, self.each(), other.each()))

    def beyond(self, other: Moments) -> Array:
        """Each mean less the other's, to full precision even where they share a large offset."""
        return np.asarray((self.mean - other.mean) + (self.remainder - other.remainder))

    def merged(self, weight: Array) -> Moments:
        """The moments of all the rows, were the classes to have these weights."""
        top, used, total = int(weight.argmax()), weight > 0, float(weight.sum())
        origin, share = self.mean[top], weight[used] / total
        steps = (self.mean[used] - origin) + (self.remainder[used] - self.remainder[top])
        shift = share @ steps
        variance = share @ (self.variance[used] + (steps - shift) ** 2)
        varies = (self.varies[used] | (steps != 0)).any(axis=0)
        mean = origin.astype(np.float64), shift + self.remainder[top]
        add_exactly(*mean)
        return Moments(total, *mean, variance, varies)

    def deviations(self, data: TrainingData, factors: Array, rows: slice) -> Array:
        """Rows less their class's mean, times the root of their weight and their class's factor."""
        block, codes = read_only(data.X[rows]), read_only(data.y[rows])
        roots, out = np.sqrt(data.weight[rows] * factors[codes]), np.empty(block.shape)
        _deviations(block, codes, roots, self.mean, self.remainder, out)
        return out

    def scatter(self, data: TrainingData, factors: Array, workers: Workers) -> Array:
        """The sums of squares and products of all the `deviations`."""

        def of_piece(rows: slice) -> Array:
            block = self.deviations(data, factors, rows)
            return np.asarray(block.T @ block)

        pieces = row_pieces(data.X, len(data.y), full=True)
        return RowBlocks(data.X, workers).sum(of_piece, pieces=pieces)


def class_rows(data: TrainingData) -> list[Array]:
    """The positions of each class's rows, none of which may have a weight of zero."""
    # NumPy sorts narrow integers by radix.
    order = np.argsort(data.y.astype(np.min_scalar_type(len(data.classes))), kind="stable")
    return np.split(order, np.cumsum(np.bincount(data.y, minlength=len(data.classes)))[:-1])


@jit(allocates=False)
def _class_moments(
    X: Array,
    codes: Array,
    weight: Array,
    totals: Array,
    heaviest: Array,
    origin: Array,
    shift: Array,
    variance: Array,
    varies: Array,
) -> None:
    """Sums are taken about each class's heaviest row. The mean ends up in `origin` and `shift`."""
    for i in range(len(X)):
        if weight[i] > heaviest[codes[i]]:
            heaviest[codes[i]] = weight[i]
            for j in range(X.shape[1]):
                origin[codes[i], j] = X[i, j]
    for i in range(len(X)):
        k = np.uint64(codes[i])
        share = weight[i] / totals[k]
        for j in range(X.shape[1]):
            shift[k, j] += share * (X[i, j] - origin[k, j])
            # A spread can be so small that its square is zero, so the values are compared.
            varies[k, j] |= X[i, j] != origin[k, j]
    for i in range(len(X)):
        k = np.uint64(codes[i])
        share = weight[i] / totals[k]
        for j in range(X.shape[1]):
            deviation = X[i, j] - origin[k, j] - shift[k, j]
            variance[k, j] += share * (deviation * deviation)
    for c in range(len(origin)):
        add_exactly(origin[c], shift[c])


@jit(allocates=False)
def _deviations(
    X: Array, codes: Array, roots: Array, mean: Array, remainder: Array, out: Array
) -> None:
    for i in range(len(X)):
        k, root = np.uint64(codes[i]), roots[i]
        for j in range(X.shape[1]):
            out[i, j] = (X[i, j] - mean[k, j] - remainder[k, j]) * root
