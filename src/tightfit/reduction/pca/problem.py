"""PCA: the leading eigenvectors of the covariance matrix C.

For orthonormal A and centred Z, ‖Z − ZAAᵀ‖_F² = (n − 1)(tr C − tr AᵀCA). So the directions of most
variance are those of least reconstruction error, and both are C's leading eigenvectors.

C comes in three forms. `Moments` and `ScatterRoot` are sums over blocks of rows, so rows that never
meet can be fitted and certified from either. `CentredRows` multiplies by the rows themselves.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen.problem import certify_eigenpairs
from tightfit.numerics.eigen.symmetric import DenseSymmetric, RootSymmetric, Symmetric, usual_error
from tightfit.numerics.moments import Moments, block_moments, gram_matrix, row_pieces
from tightfit.numerics.row_blocks import RowBlocks, dense, merge_each, row_products, row_span
from tightfit.numerics.sparse_columns import without_offsets
from tightfit.numerics.whitening import shortened
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import RESIDUAL_TOL, Residual, relative_misfit
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR, sum_error

# The largest Gram matrix that is formed only to prove a result, and the most work spent on it.
_LARGEST_GRAM = 6000
_MOST_WORK = 5e11
# Before that, so many columns of a sparse matrix are tried in its place.
_HEAVY_COLUMNS = (128, 384, 1024)


@dataclass(frozen=True)
class ScatterRoot:
    """Column moments, and F with FᵀF = Σ(x − mean)(x − mean)ᵀ. F is never taller than wide.

    It merges across blocks, as a tall-skinny QR. Squaring the data loses every variance below ε
    times the largest, and this keeps them down to ε².
    """

    moments: Moments
    factor: Array

    def __add__(self, other: "ScatterRoot") -> "ScatterRoot":
        mine, theirs = self.moments, other.moments
        if not (mine.weight and theirs.weight):
            return self if mine.weight else other
        balance = mine.weight * theirs.weight / (mine.weight + theirs.weight)
        stacked = np.vstack([self.factor, other.factor, np.sqrt(balance) * theirs.beyond(mine)])
        return ScatterRoot(mine + theirs, shortened(stacked))

    def about_zero(self) -> "ScatterRoot":
        """The same for Σxxᵀ."""
        stacked = np.vstack([np.sqrt(self.moments.weight) * self.moments.mean, self.factor])
        return ScatterRoot(self.moments.about_zero(), shortened(stacked))


def block_root(block: Matrix) -> ScatterRoot:
    """The root of one block of rows."""
    moments = block_moments(block, np.ones(block.shape[0]), full=False)
    centred = dense(block) - moments.mean
    centred -= moments.remainder
    return ScatterRoot(moments, shortened(centred))


def scatter_root(X: Matrix, workers: Workers) -> ScatterRoot:
    """The root of all rows. Only blocks of X are copied."""
    # Each merge costs as much as a block of about twice as many rows as columns.
    pieces = spans(X.shape[0], max(8 * X.shape[1], 2**17 // X.shape[1]))
    return RowBlocks(X, workers).sum(lambda rows: block_root(X[rows]), pieces=pieces)


@dataclass(frozen=True)
class Covariance:
    """The columns' moments, and the covariance matrix, divided by n − 1.

    Both may leave out columns that hold only zeros. `kept` then marks the others.
    """

    columns: Moments
    matrix: Symmetric
    kept: Array | None = None

    @classmethod
    def of(cls, summary: Moments | ScatterRoot) -> "Covariance":
        """From merged moments with a full covariance, or from a merged root."""
        columns = summary.moments if isinstance(summary, ScatterRoot) else summary.diagonal()
        columns.require_in_range()
        freedom = max(columns.weight - 1, 1)
        if isinstance(summary, ScatterRoot):
            return cls(columns, RootSymmetric(summary.factor / math.sqrt(freedom)))
        C = summary.covariance * (columns.weight / freedom)
        return cls(columns, DenseSymmetric(C, 8 * EPS * float(C.trace())))

    def narrowed(self, values: Array) -> Array:
        """The inverse of `widened`."""
        if self.kept is None:
            return values
        inside = values[self.kept]
        if np.count_nonzero(inside) < np.count_nonzero(values):
            raise ValueError("The components use columns that the covariance leaves out.")
        return np.asarray(inside)

    @property
    def n_rows(self) -> int:
        return round(self.columns.weight)

    @property
    def rank(self) -> int:
        """The most components that can be asked for."""
        return min(self.n_rows, self.matrix.order if self.kept is None else len(self.kept))

    @cached_property
    def total(self) -> float:
        """The trace: the variance of all columns together."""
        return _total(self.columns)

    def widened(self, values: Array) -> Array:
        """A copy of `values`, which has a row for each column, with zeros for those left out."""
        if self.kept is None:
            return values.copy()
        whole = np.zeros((len(self.kept), *values.shape[1:]))
        whole[self.kept] = values
        return whole


def _total(columns: Moments) -> float:
    return float(columns.variance.sum() * (columns.weight / max(columns.weight - 1, 1)))


def row_moments(X: Matrix, workers: Workers, *, full: bool) -> Moments:
    """The moments of all rows of X."""
    return RowBlocks(X, workers).sum(
        lambda rows: block_moments(row_span(X, rows), np.ones(rows.stop - rows.start), full=full),
        pieces=row_pieces(X, X.shape[0], full=full),
    )


class CentredRows(Symmetric):
    """ZᵀZ/(n − 1) for the centred rows Z, which are formed a block at a time, or never.

    It can be used only while the workers last.
    """

    def __init__(self, X: Matrix, columns: Moments, workers: Workers) -> None:
        columns.require_in_range()
        n, self.order = X.shape
        self.freedom, self.size = max(n - 1, 1), _total(columns)
        self.error = 2 * usual_error(max(X.shape)) * self.size
        # Z = (X − near) − 1·restᵀ. Offsets cancel first, and sparse columns stay sparse.
        self._near, self._rest = columns.mean, columns.remainder
        work = float(n) * self.order * min(X.shape)
        if sparse.issparse(X):
            X, left = without_offsets(X.astype(float, copy=False), columns.mean, columns.variance)
            self._rest = left + columns.remainder
            counts = np.bincount(X.indices) if n < self.order else np.diff(X.indptr)
            work = 50 * float(np.sum(counts**2.0))
        self.X, self._blocks = X, RowBlocks(X, workers)
        self.provable = min(X.shape) <= _LARGEST_GRAM and work <= _MOST_WORK
        parts = (row_span(X, rows) for rows in self._blocks.spans if sparse.issparse(X))
        self._sparse = {at.start: (A, A.T) for at, A in zip(self._blocks.spans, parts)}  # noqa: B905
        self._mapped: tuple[Array, Array] | None = None

    def _part(self, rows: slice) -> tuple[Matrix, Matrix]:
        """A block of X − near, and its transpose."""
        if self._sparse:
            return self._sparse[rows.start]
        block = np.asarray(self.X[rows] - self._near if self._near.any() else self.X[rows], float)
        return block, block.T

    def times(self, V: Array) -> Array:
        V, shift = np.ascontiguousarray(V), self._rest @ V

        def product(rows: slice) -> tuple[Array, Array]:
            block, transposed = self._part(rows)
            scores = (block @ V - shift) / self.freedom
            return transposed @ scores, scores.sum(axis=0)

        total, sums = self._blocks.sum(product, merge_each(np.add, np.add))
        return np.asarray(total - self._rest[:, None] * sums)

    def projected(self, V: Array) -> Array:
        scores = self.scores(V)
        return np.asarray(scores.T @ scores / self.freedom)

    def scores(self, V: Array) -> Array:
        """ZV."""
        V = np.ascontiguousarray(V)
        return np.asarray(self._blocks.stack(lambda rows: self._part(rows)[0] @ V) - self._rest @ V)

    def loadings(self, U: Array) -> Array:
        """ZᵀU."""
        total = self._blocks.sum(lambda rows: self._part(rows)[1] @ U[rows])
        return np.asarray(total - self._rest[:, None] * U.sum(axis=0))

    @property
    def wide(self) -> bool:
        return bool(self.X.shape[0] < self.order)

    @cached_property
    def gram(self) -> DenseSymmetric:
        """The smaller of ZᵀZ and ZZᵀ, over n − 1. Their eigenvalues above zero are the same."""
        X, near, rest = self.X, self._near, self._rest
        if self._sparse:
            G = dense(X @ X.T if self.wide else X.T @ X)
        else:
            G = gram_matrix(
                *((X, near) if self.wide else (X.T, near[:, None])), self._blocks.workers
            )
        if not self.wide:
            G -= np.outer(X.shape[0] * rest, rest)
        elif rest.any():
            along = self.scores(rest[:, None])[:, 0] + rest @ rest / 2
            G -= along
            G -= along[:, None]
        G /= self.freedom
        return DenseSymmetric(G)

    def quick_ceiling(self, lows: Array) -> float:
        """No eigenvalue is negative, and all add up to the trace."""
        return float(self.size - lows.clip(min=0).sum() + self.error)

    @cached_property
    def twin(self) -> Symmetric | None:
        """A quicker form to search, if any. For dense rows the proof will need `gram` anyway."""
        if not self._sparse:
            return self.gram if self.provable else None
        return (
            _RowProducts(self, bool(self._rest.any()), self._blocks.workers) if self.wide else None
        )

    def quicker_twin(self, V: Array) -> tuple[Symmetric, Array, Callable[[Array], Array]]:
        if V.shape[1] >= min(self.X.shape) or self.twin is None:
            return super().quicker_twin(V)
        return self.twin, self._in_gram(V), self.loadings if self.wide else np.asarray

    def _in_gram(self, V: Array) -> Array:
        if not self.wide:
            return V
        if self._mapped is None or not np.array_equal(self._mapped[0], V):
            # Scores that are mere rounding could point anywhere, as at a missed eigenvector.
            scores = self.scores(V)
            seen = np.square(scores).sum(axis=0) / self.freedom > self.error
            self._mapped = V.copy(), np.linalg.qr(scores[:, seen])[0]
        return self._mapped[1]

    def prove_ceiling(self, V: Array, level: float, room: float) -> float:
        # The heavy columns are made dense, and must stay well below the Gram matrix's size.
        most = min(self.X.shape) ** 2 / self.X.shape[0] / 3
        for count in _HEAVY_COLUMNS if self._sparse else ():
            if 4 * V.shape[1] < count < most and self._is_ceiling(V, level, count):
                return level + self.error / 8
        return self.gram.prove_ceiling(self._in_gram(V), level, room) + self.error / 8

    def _is_ceiling(self, V: Array, level: float, count: int) -> bool:
        """Whether `count` heavy columns F of Z, and a bound on the rest R, prove the ceiling.

        With ℓ = (n − 1)·level, let E = RRᵀ/ℓ have a norm of at most δ < 1. Then ZZᵀ has as many
        eigenvalues from ℓ up as Fᵀ(I − E)⁻¹F has, and (I − E)⁻¹ ⪯ I + E + E²/(1 − δ).
        """
        X, (n, d), scale = self.X, self.X.shape, level * self.freedom
        heavy = np.zeros(d, bool)
        heavy[np.argpartition(np.bincount(X.indices, X.data**2, d), -count)[-count:]] = True
        R, rest = X[:, ~heavy], self._rest[~heavy]
        # `rest` is either zero or the mean, and taking that away lengthens no vector.
        slack = 16 * usual_error(max(n, d)) * (1 + self.size / level) if level > 0 else math.inf
        δ = _squared_norm_bound(R) / scale + slack
        if not δ < 0.9:
            return False
        F = X[:, heavy].toarray(order="C") - self._rest[heavy]
        M = F.T @ F
        # EF, in strips that stay in the cache. Fᵀ1 and Rᵀ1 are zero where `rest` is not.
        T = np.empty_like(F)
        for strip in spans(count, 32):
            # Dividing first keeps cubes of the unit, which could underflow, out of it.
            loadings = R.T @ np.divide(F[:, strip], scale, order="C")
            T[:, strip] = R @ loadings - rest @ loadings
        coupling = F.T @ T
        M += (coupling + coupling.T) / 2 + T.T @ T / (1 - δ)
        values = np.linalg.eigvalsh(M / scale)
        return bool(
            values[-1 - self.count_above(V, level)] + slack * (1 + values[-1]) / (1 - δ) < 1
        )


class _RowProducts(Symmetric):
    """ZZᵀ/(n − 1) for sparse rows, whose vectors are the shorter ones if Z is wide."""

    def __init__(self, rows: CentredRows, centred: bool, workers: Workers) -> None:
        self.order, self.size, self.error = rows.X.shape[0], rows.size, rows.error
        self._centred, self._freedom, T = centred, rows.freedom, rows.X.T.tocsr()
        self._blocks, self._parts = RowBlocks(T, workers), {}
        for at in self._blocks.spans:
            # In order of length, the ends of the columns' loops are easier to predict.
            A = T[at.start + np.argsort(np.diff(T.indptr)[at], kind="stable")]
            self._parts[at.start] = A, A.T

    def times(self, V: Array) -> Array:
        V = V - self._centred * V.mean(axis=0)
        V = self._blocks.sum(lambda at: self._parts[at.start][1] @ (self._parts[at.start][0] @ V))
        return np.asarray((V - self._centred * V.mean(axis=0)) / self._freedom)


def _squared_norm_bound(A: Matrix) -> float:
    """‖A‖₂² is at most the largest (|A||A|ᵀu)ᵢ/uᵢ, for any u > 0 (Collatz and Wielandt)."""
    A, u = abs(A), np.ones(A.shape[0])
    for _ in range(8):
        image = A @ (A.T @ u)
        bound = float((image / u).max())
        u = image / (image.max() or 1.0) + 1e-9
    return bound * (1 + float(sum_error(sum(A.shape))))


@dataclass(frozen=True)
class Components:
    """What a fitted PCA says of its rows. `axes` has a column for each component."""

    mean: Array
    axes: Array
    variances: Array
    shares: Array
    singular_values: Array
    noise_variance: float

    @classmethod
    def of(cls, cov: Covariance, variances: Array, axes: Array, left: float) -> "Components":
        """From eigenpairs, and the variance that they leave."""
        spare = cov.rank - len(variances)
        return cls(
            cov.columns.mean,
            axes,
            variances,
            variances / (cov.total or 1.0),
            np.sqrt(variances) * math.sqrt(max(cov.n_rows - 1, 1)),
            max(left, 0.0) / spare if spare > 0 else 0.0,
        )


def certify_components(cov: Covariance, claimed: Components, tol: float | None) -> Certificate:
    """Whether these are the principal components of the rows that `cov` describes."""
    tol, variances, axes = tol or RESIDUAL_TOL, claimed.variances, cov.narrowed(claimed.axes)
    with np.errstate(all="ignore"):
        scales = np.maximum(variances, cov.matrix.noise(variances, tol) / tol)
        misplaced = _mean_misfit(cov, cov.narrowed(claimed.mean), axes, scales)
        implied = Components.of(cov, variances, axes, cov.total - variances.sum())
        spare = max(cov.rank - len(variances), 0)
        lengths = claimed.singular_values / math.sqrt(max(cov.n_rows - 1, 1))
        summaries = max(
            relative_misfit(claimed.shares - implied.shares),
            relative_misfit(lengths * abs(lengths) - variances, scales),
            relative_misfit((claimed.noise_variance - implied.noise_variance) * spare, cov.total),
        )
    parts = {"mean": Residual(misplaced), "summaries": Residual(summaries)}
    subject = "the directions of most variance"
    return certify_eigenpairs(cov.matrix, variances, axes, tol, subject=subject, parts=parts)


def _mean_misfit(cov: Covariance, mean: Array, axes: Array, scales: Array) -> float:
    """The mean's own rounding is excused, and the rest must be small beside the spread."""
    shift, sizes = mean - cov.columns.mean, np.abs(cov.columns.mean)
    if not shift.any():
        return 0.0
    deviations = np.sqrt(np.maximum(cov.columns.variance, scales.min(initial=cov.total)))
    # Columns that nearly cancel leave a component far narrower than any of them.
    along = np.abs(shift @ axes) - (PAIRWISE_ERROR * (sizes + deviations)) @ np.abs(axes)
    return max(
        relative_misfit((np.abs(shift) - PAIRWISE_ERROR * sizes).clip(min=0), deviations),
        relative_misfit(along.clip(min=0), np.sqrt(scales)),
    )


class OutputVariances(NamedTuple):
    """The variance along each of some directions, and its share of that of all columns."""

    along: Array
    shares: Array


def output_variances(X: Matrix, cov: Covariance, summary: Any, V: Array) -> OutputVariances:
    """Along the columns of V. `cov` is taken about zero, and its `summary` about the mean."""
    columns = summary.moments if isinstance(summary, ScatterRoot) else summary.diagonal()
    X, V = cov.matrix.X if isinstance(cov.matrix, CentredRows) else X, cov.narrowed(V)
    along = np.ascontiguousarray(row_products(X, V).T).var(axis=1)
    # A product rounds on the scale of whole rows. Past 1,000 deviations of an output, centre first.
    if cov.total > 1e6 * along.max():
        along = np.ascontiguousarray(CentredRows(X, columns, Workers()).scores(V).T).var(axis=1)
    return OutputVariances(along, along / (columns.variance.sum() or 1.0))


def certify_singular_vectors(
    cov: Covariance,
    values: Array,
    V: Array,
    claimed: OutputVariances,
    found: OutputVariances,
    tol: float | None,
) -> Certificate:
    """Whether these are the leading eigenpairs of `cov`, taken about zero, with such variances."""
    # A variance that is rounding beside all the others has no digits of its own.
    least = max(1e6 * EPS * found.along.max(), EPS * cov.matrix.error)
    misfit = max(
        relative_misfit(claimed.along - found.along, np.maximum(found.along, least)),
        relative_misfit(claimed.shares - found.shares),
    )
    parts, subject = {"summaries": Residual(misfit)}, "the leading singular vectors"
    return certify_eigenpairs(
        cov.matrix, values, cov.narrowed(V), tol, subject=subject, parts=parts
    )
