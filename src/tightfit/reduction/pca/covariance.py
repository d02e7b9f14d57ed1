"""The covariance matrix of some rows, in the three forms that PCA works with.

`Moments` and `ScatterRoot` are sums over blocks of rows, so rows that never meet in one place can
be fitted and certified from either. `CentredRows` multiplies by the rows themselves.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen.scatter_root import ScatterRoot
from tightfit.numerics.eigen.symmetric import DenseSymmetric, RootSymmetric, Symmetric, rounding
from tightfit.numerics.moments import Moments, moments
from tightfit.numerics.row_blocks import RowBlocks, dense
from tightfit.proof.rounding import EPS

Summary: TypeAlias = Moments | ScatterRoot

# The largest Gram matrix that is formed only to prove a result, and the most work spent on it.
_LARGEST_GRAM = 6000
_MOST_WORK = 5e11


@dataclass(frozen=True)
class Spread:
    """The columns' moments, and the covariance matrix, divided by n − 1."""

    columns: Moments
    matrix: Symmetric

    @classmethod
    def of(cls, summary: Summary) -> "Spread":
        """From merged moments with a full covariance, or from a merged root."""
        columns = summary.moments if isinstance(summary, ScatterRoot) else summary.diagonal()
        columns.require_in_range()
        freedom = max(columns.weight - 1, 1)
        if isinstance(summary, ScatterRoot):
            return cls(columns, RootSymmetric(summary.factor / math.sqrt(freedom)))
        C = summary.covariance * (columns.weight / freedom)
        return cls(columns, DenseSymmetric(C, 8 * EPS * float(C.trace())))

    @classmethod
    def of_rows(cls, X: Matrix, workers: Workers) -> "Spread":
        """Without forming the matrix. It can be used only while the workers last."""
        columns = row_moments(X, workers, full=False)
        columns.require_in_range()
        return cls(columns, CentredRows(X, columns, workers))

    @property
    def n_rows(self) -> int:
        return round(self.columns.weight)

    @property
    def rank(self) -> int:
        """The most components that can be asked for."""
        return min(self.n_rows, self.matrix.order)

    @property
    def total(self) -> float:
        """The trace: the variance of all columns together."""
        return _total(self.columns)


def _total(columns: Moments) -> float:
    return float(columns.variance.sum() * (columns.weight / max(columns.weight - 1, 1)))


def row_moments(X: Matrix, workers: Workers, *, full: bool) -> Moments:
    """The moments of all rows of X."""
    return moments(X, np.ones(X.shape[0]), np.arange(X.shape[0]), workers, full=full)


class CentredRows(Symmetric):
    """ZᵀZ/(n − 1) for the centred rows Z, which are formed a block at a time, or never."""

    def __init__(self, X: Matrix, columns: Moments, workers: Workers) -> None:
        n, self.order = X.shape
        self._freedom, self.size = max(n - 1, 1), _total(columns)
        self.error = 2 * rounding(max(X.shape)) * self.size
        # Z = (X − near) − 1·restᵀ. Offsets cancel first, and sparse columns stay sparse.
        self._near, self._rest = columns.mean, columns.remainder
        work = float(n) * self.order * min(X.shape)
        if sparse.issparse(X):
            counts = np.bincount(X.indices, minlength=self.order)
            near = columns.mean * (counts > n / 2)
            self._rest = (columns.mean - near) + columns.remainder
            X = X - sparse.csr_array(np.ones((n, 1))) @ sparse.csr_array(near[None])
            work = 50 * float(np.sum((counts if n < self.order else np.diff(X.indptr)) ** 2.0))
        self.X, self._blocks = X, RowBlocks(X, workers)
        self.provable = min(X.shape) <= _LARGEST_GRAM and work <= _MOST_WORK

    def _part(self, rows: slice, columns: slice = slice(None)) -> Matrix:
        block = self.X[rows, columns]
        return block if sparse.issparse(block) else block - self._near[columns]

    def times(self, V: Array) -> Array:
        V, shift = np.ascontiguousarray(V), self._rest @ V

        def product(rows: slice) -> Array:
            block = self._part(rows)
            scores = (block @ V - shift) / self._freedom
            return np.asarray(np.vstack([block.T @ scores, scores.sum(axis=0)]))

        total = self._blocks.sum(product)
        return np.asarray(total[:-1] - np.outer(self._rest, total[-1]))

    def scores(self, V: Array) -> Array:
        """ZV."""
        return np.asarray(self._blocks.stack(lambda rows: self._part(rows) @ V) - self._rest @ V)

    def loadings(self, U: Array) -> Array:
        """ZᵀU."""
        total = self._blocks.sum(lambda rows: self._part(rows).T @ U[rows])
        return np.asarray(total - np.outer(self._rest, U.sum(axis=0)))

    @property
    def wide(self) -> bool:
        return bool(self.X.shape[0] < self.order)

    @cached_property
    def gram(self) -> DenseSymmetric:
        """The smaller of ZᵀZ and ZZᵀ, over n − 1. Their eigenvalues above zero are the same."""
        n, everything = self.X.shape[0], slice(None)
        step = max(self.X.shape) if sparse.issparse(self.X) else 2048

        def square(part: slice) -> Array:
            block = self._part(everything, part).T if self.wide else self._part(part)
            return dense(block.T @ block)

        G = self._blocks.sum(square, pieces=spans(max(self.X.shape), step))
        if self.wide:
            G -= G.mean(axis=0)
            G -= G.mean(axis=1)[:, None]
        else:
            G -= np.outer(n * self._rest, self._rest)
        return DenseSymmetric(G / self._freedom)

    def quick_ceiling(self, lows: Array) -> float:
        """No eigenvalue is negative, and all add up to the trace."""
        return float(self.size - lows.clip(min=0).sum() + self.error)

    def prove_ceiling(self, V: Array, level: float) -> float:
        hint = np.linalg.qr(self.scores(V))[0] if self.wide else V
        return self.gram.prove_ceiling(hint, level) + self.error / 8
