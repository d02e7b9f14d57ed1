"""How each kind of kernel prepares its points and fills a tile."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from tightfit.core.compile.arrays import read_only
from tightfit.core.sparse import canonical
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.flat_rows import flat_rows
from tightfit.numerics.kernels import tiles
from tightfit.numerics.kernels.gram import Features, as_float64
from tightfit.numerics.row_blocks import dense
from tightfit.proof.rounding import EPS, sum_error


def _block_width(width: int) -> int:
    return max(128, math.isqrt(width))


def _sum_in_blocks(product: Callable[[Array, Array], Array], A: Array, B: Array) -> Array:
    """Adds up blocks of columns in float64, which keeps the bound on its error small."""
    width = A.shape[1]
    first, *others = spans(width, _block_width(width) if A.dtype == np.float64 else width)
    total = product(A[:, first], B[:, first])
    for part in others:
        total += product(A[:, part], B[:, part])
    return total


def _products(A: Matrix, B: Matrix) -> Array:
    if sparse.issparse(A) and sparse.issparse(B):
        if A.nnz < B.nnz / 4:
            return np.ascontiguousarray(_products(B, A).T)
        out = np.zeros((A.shape[0], B.shape[0]), np.result_type(A.dtype, B.dtype))
        slots = 1 << int(min(4 * B.nnz + 1024, 2 * B.shape[1])).bit_length()
        index = np.full(slots, -1), np.zeros(slots + 2, np.uint32), np.empty((2, B.nnz), np.uint32)
        tiles.sparse_products(flat_rows(A), flat_rows(B), *index, np.empty(B.nnz, B.dtype), out)
        return out
    if sparse.issparse(A) or sparse.issparse(B):
        return np.ascontiguousarray(A @ B.T)
    return np.ascontiguousarray(_sum_in_blocks(lambda a, b: a @ b.T, A, B))


def _product_error(X: Matrix) -> float:
    """Of a·b for a row b of X, as a share of ‖a‖·‖b‖: EPS/2 for each addition in turn."""
    if sparse.issparse(X):
        return float(sum_error(np.diff(X.indptr).max(initial=0)) / 2)
    width, block = X.shape[1], _block_width(X.shape[1])
    return float(sum_error(min(width, block) + width // block) / 2)


def _product_work(X: Matrix) -> float:
    # Of two sparse rows' entries only a few meet, but each such product is slow.
    return float(100 + 5 * X.nnz / max(1, X.shape[0]) if sparse.issparse(X) else 30 + X.shape[1])


@dataclass(frozen=True)
class _RawFeatures(Features):
    """Points that need no preparation."""

    X: Matrix

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def take(self, rows: Array | slice) -> Self:
        return replace(self, X=self.X[rows])

    def alike(self, X: Matrix) -> Self:
        return replace(self, X=X)


@dataclass(frozen=True)
class ProductFeatures(_RawFeatures):
    """For k(a, b) = (γ a·b + c)^degree, or tanh(γ a·b + c) where `degree` is None."""

    gamma: float
    coef0: float
    degree: int | None

    def gram(self, other: Self) -> Array:
        base = _products(as_float64(self.X), as_float64(other.X))
        base *= self.gamma
        base += self.coef0
        if self.degree is None:
            return np.tanh(base, out=base)
        # NumPy's power is slow for every whole exponent but 2.
        power = np.ones_like(base) if self.degree % 2 == 0 else base.copy()
        for bit in range(1, self.degree.bit_length()):
            base *= base
            if self.degree >> bit & 1:
                power *= base
        return power

    @property
    def rounding(self) -> float:
        # Each factor of the power carries the base's error, and one rounding of its own.
        return 2 * EPS + (self.degree or 1) * (_product_error(self.X) + 2 * EPS)

    @property
    def work(self) -> float:
        return 100 + _product_work(self.X)


@dataclass(frozen=True)
class GaussianFeatures(Features):
    """For k(a, b) = exp(−γ‖a − b‖²), by matrix products of Z = √(2γ)·(X − origin).

    The exponent a·b − ‖a‖²/2 − ‖b‖²/2 cancels, and loses digits in proportion to the largest
    ‖z‖²/2 among the points that set the origin. Points that lie much further out have a kernel of
    zero with all of those, so they do no harm.
    """

    Z: Matrix
    halves: Array
    scale: float
    origin: Array | None
    largest_half: float

    @classmethod
    def around(cls, X: Matrix, gamma: float, dtype: type = np.float64) -> Self:
        """The features of X, about the mean of some of its rows if it is dense."""
        origin = None
        if not sparse.issparse(X) and len(X):
            origin = X[:: 1 + len(X) // 128].mean(axis=0, dtype=np.float64)
        frame = cls(np.empty((0, 0), dtype), np.empty(0), float(np.sqrt(2 * gamma)), origin, 0.0)
        with np.errstate(over="ignore"):
            points = frame.alike(X)
        return replace(points, largest_half=float(points.halves.max(initial=0.0)))

    def __len__(self) -> int:
        return len(self.halves)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, Z=self.Z[rows], halves=self.halves[rows])

    def alike(self, X: Matrix) -> Self:
        if self.origin is None and sparse.issparse(X):
            Z, halves = copy(X), np.empty(X.shape[0], self.Z.dtype)
            Z.data = np.empty(X.nnz, self.Z.dtype)
            tiles.scale_rows(flat_rows(X), self.scale, Z.data, halves)
        else:
            Z = np.empty(X.shape, self.Z.dtype)
            origin = np.zeros(X.shape[1]) if self.origin is None else self.origin
            tiles.centre_rows(read_only(dense(X)), origin, self.scale, Z)
            with np.errstate(over="ignore"):
                halves = _sum_in_blocks(np.vecdot, Z, Z) / 2
        return replace(self, Z=Z, halves=halves)

    def gram(self, other: Self) -> Array:
        tile = _products(self.Z, other.Z)
        tiles.products_to_gaussian(tile, self.halves, other.halves)
        return tile

    @property
    def rounding(self) -> float:
        # Let H be the largest half, and k(a, b) = exp(−t²). The terms of the exponent's sums add
        # up to (‖a‖ + ‖b‖)²/2 ≤ (2√H + t)² ≤ (4H + 1)·exp(t²), wherever a lies. The halves of
        # sparse rows are as good as sums of three terms. Forming Z, subtracting the halves and
        # exp itself cost at most (2.7 + 1.8√H + H/2)·EPS.
        sums = _product_error(self.Z) + 1.5 * EPS * sparse.issparse(self.Z)
        return float((4 + 1.5 * self.largest_half) * EPS + sums * (4 * self.largest_half + 1))

    @property
    def work(self) -> float:
        return _product_work(self.Z)


@dataclass(frozen=True)
class DistanceFeatures(_RawFeatures):
    """For k(a, b) = exp(−γ Σ|a − b|), or with squares, from the differences: nothing cancels."""

    gamma: float
    squared: bool

    def gram(self, other: Self) -> Array:
        out = np.empty((len(self), len(other)))
        if sparse.issparse(self.X) or sparse.issparse(other.X):
            A, B = (canonical(sparse.csr_array(as_float64(it.X))) for it in (self, other))
            tiles.sparse_distance_kernel(flat_rows(A), flat_rows(B), self.gamma, self.squared, out)
        else:
            rows, columns = np.array(self.X, np.float64, order="C"), other.X.T
            columns = np.array(columns, np.float64, order="C")
            tiles.dense_distance_kernel(rows, columns, self.gamma, self.squared, out)
        return out

    @property
    def rounding(self) -> float:
        # A relative error in the exponent t moves the kernel by t·exp(−t) < 0.4 times as much.
        return float(4 * EPS + 0.4 * sum_error(self.X.shape[1] + 3) / 2)

    @property
    def work(self) -> float:
        return (100 if sparse.issparse(self.X) else 8) * _product_work(self.X)


@dataclass(frozen=True)
class MatrixFeatures(_RawFeatures):
    """For a kernel matrix that is already there. A point is its row number, in a column X."""

    K: Array
    work = 300.0

    def gram(self, other: Self) -> Array:
        return np.asarray(self.K[self.X.astype(np.intp), other.X.T.astype(np.intp)], np.float64)

    def transposed_gram(self, other: Self) -> Array:
        return np.ascontiguousarray(self.gram(other).T)


@dataclass(frozen=True)
class CombinedFeatures(Features):
    """For `factor` times the sum, or the product, of other kernels on the same points."""

    parts: tuple[Features, ...]
    combine: np.ufunc = np.add
    factor: float = 1.0

    def __len__(self) -> int:
        return len(self.parts[0])

    def take(self, rows: Array | slice) -> Self:
        return replace(self, parts=tuple(part.take(rows) for part in self.parts))

    def alike(self, X: Matrix) -> Self:
        return replace(self, parts=tuple(part.alike(X) for part in self.parts))

    def gram(self, other: Self) -> Array:
        total, *rest = (a.gram(b) for a, b in zip(self.parts, other.parts, strict=True))
        for tile in rest:
            self.combine(total, tile, out=total)
        total *= self.factor
        return total

    @property
    def rounding(self) -> float:
        return EPS + sum(part.rounding for part in self.parts)

    @property
    def work(self) -> float:
        return sum(part.work for part in self.parts)
