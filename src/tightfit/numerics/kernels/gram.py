"""Points as a kernel sees them: the vectors φ(x), known only through their inner products."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy import sparse

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import row_span
from tightfit.proof.compensated import add_pairs, weighted_row_sums
from tightfit.proof.rounding import EPS

_TILE = 512
_SYMMETRIC_TILE = 384
_MOST_PIECES = 8
_PIECE_ROWS = 4096
# In multiply-adds: what repays handing a piece to a thread, and what runs between two chances
# to stop (about a tenth of a second).
_LEAST_PIECE_WORK = 3e7
_STRIP_WORK = 4e9


class Features(ABC):
    """A set of points, prepared once so that blocks of the kernel matrix are quick to form."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Array | slice) -> Self:
        """Some of these points."""

    @abstractmethod
    def alike(self, X: Matrix) -> Self:
        """Other points, prepared so that they can meet these."""

    @abstractmethod
    def gram(self, other: Self) -> Array:
        """A fresh array of k(self[i], other[j])."""

    def transposed_gram(self, other: Self) -> Array:
        """The transpose of `gram`, in rows."""
        return other.gram(self)

    @property
    def rounding(self) -> float:
        """The float64 error of k(a, b), as a fraction of ‖φ(a)‖·‖φ(b)‖."""
        return 4 * EPS

    @property
    @abstractmethod
    def work(self) -> float:
        """The cost of an entry, in multiply-adds of a dense matrix product."""

    def cut(self, size: int) -> list[tuple[slice, Self]]:
        """These points in pieces of at most `size`, each with its place."""
        parts = spans(len(self), size)
        return [(part, self.take(part) if len(parts) > 1 else self) for part in parts]

    def dot(self, other: Self, coef: Array) -> Array:
        """gram(other) @ coef in float64, without holding the matrix."""
        out = np.zeros((len(self), *coef.shape[1:]))
        blocks = self.cut(_TILE)
        for columns, partners in other.cut(_TILE):
            for rows, points in blocks:
                tile = points.gram(partners)
                out[rows] += tile @ coef[columns].astype(tile.dtype, copy=False)
        return out


def kernel_dot(points: Features | Matrix, basis: Features, coef: Array, workers: Workers) -> Array:
    """k(points, basis) @ coef on all threads. Raw rows are prepared a piece at a time."""
    n_rows = len(points) if isinstance(points, Features) else points.shape[0]
    out = np.zeros((n_rows, *coef.shape[1:]))
    if not (len(basis) and n_rows):
        return out
    width = max(_TILE, int(_STRIP_WORK / (_PIECE_ROWS * basis.work)))
    strips = [(strip, coef[columns]) for columns, strip in basis.cut(width)]

    def fill(rows: slice) -> None:
        prepared = isinstance(points, Features)
        piece = points.take(rows) if prepared else basis.alike(row_span(points, rows))
        for strip, strip_coef in strips:
            workers.checkpoint()
            out[rows] += piece.dot(strip, strip_coef)

    worthwhile = int(_LEAST_PIECE_WORK / (len(basis) * basis.work))
    workers.map(fill, spans(n_rows, min(_PIECE_ROWS, max(worthwhile, -(-n_rows // 8), _TILE))))
    return out


def accurate_kernel_dot(X: Matrix, basis: Features, coef: Array, workers: Workers) -> Array:
    """k(X, basis) @ coef, summed in twice the working precision, for checkers.

    Beyond the kernel values' own error, it is within EPS of Σ|term| for up to 4e7 terms.
    """
    out = np.zeros((X.shape[0], *coef.shape[1:]))
    if not (len(basis) and len(out)):
        return out
    factors = coef.reshape(len(coef), -1)
    strips = [(strip, (factors[part], 0 * factors[part])) for part, strip in basis.cut(_TILE)]

    def fill(rows: slice) -> None:
        piece, total = basis.alike(row_span(X, rows)), (np.zeros(1), np.zeros(1))
        for strip, pair in strips:
            workers.checkpoint()
            total = add_pairs(total, weighted_row_sums(piece.transposed_gram(strip), pair))
        out[rows] = (total[0] + total[1]).T.reshape(out[rows].shape)

    workers.map(fill, spans(len(out), _TILE))
    return out


def full_gram(points: Features, workers: Workers) -> Array:
    """The whole kernel matrix of `points`, from the tiles on and below its diagonal."""
    blocks = points.cut(_TILE)
    corner = blocks[0][1].gram(blocks[0][1])
    if len(blocks) == 1:
        return corner
    K = np.empty((len(points), len(points)), corner.dtype)
    K[blocks[0][0], blocks[0][0]] = corner

    def fill(pair: tuple[int, int]) -> None:
        (rows, a), (columns, b) = blocks[pair[0]], blocks[pair[1]]
        K[rows, columns] = tile = a.gram(b)
        K[columns, rows] = tile.T

    workers.map(fill, [(i, j) for i in range(1, len(blocks)) for j in range(i + 1)])
    return K


def column_spans(X: Array) -> list[slice]:
    """A cut of wide rows' columns into blocks that are small to copy."""
    return spans(X.shape[1], max(2**20 // len(X), len(X)))


def as_float64(X: Matrix) -> Matrix:
    """X in float64, contiguous if dense. It may be X itself."""
    if sparse.issparse(X):
        return X.astype(np.float64, copy=False)
    return np.ascontiguousarray(X, dtype=np.float64)


def symmetric_dot(points: Features, coef: Array, workers: Workers) -> Array:
    """k(points, points) @ coef in float64. Each tile below the diagonal also serves its mirror."""
    blocks = points.cut(_SYMMETRIC_TILE)
    corner = points.take(slice(1))
    coef = np.ascontiguousarray(coef, corner.gram(corner).dtype)

    def part(first: int) -> Array:
        out = np.zeros(coef.shape)
        for i in range(first, len(blocks), _MOST_PIECES):
            rows, a = blocks[i]
            for columns, b in blocks[: i + 1]:
                workers.checkpoint()
                tile = a.gram(b)
                out[rows] += tile @ coef[columns]
                if columns != rows:
                    out[columns] += tile.T @ coef[rows]
        return out

    return np.asarray(sum(workers.map(part, range(min(len(blocks), _MOST_PIECES)))))
