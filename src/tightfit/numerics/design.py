"""The design matrix of a linear model, free of column offsets and units.

    A = [(X − shift) / scale, 1]        Xw + b = Aθ        θ = (scale·w, b + shift·w)

The column of ones is there only with an intercept. A is formed a block of rows at a time.
"""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import RowBlocks, dense, scale_rows
from tightfit.proof.compensated import Pair, add_pairs, affine, weighted_row_sums
from tightfit.proof.rounding import EPS

T = TypeVar("T")


class Design:
    """X, positive row weights and perhaps y. Scales are powers of two, so they round nothing.

    `centre=False` keeps an intercept apart from the coefficients, as a penalty on it needs.
    `extent` is that of a larger table which these rows are part of, and whose coordinates they use.
    """

    # Whether X and the weights are at hand. If not, they are reached only through `over_parts`.
    in_one_place = True

    def __init__(
        self,
        X: Matrix,
        weight: Array,
        workers: Workers,
        *,
        intercept: bool,
        centre: bool = True,
        extent: Array | None = None,
        y: Any = None,
    ) -> None:
        self.X, self.y, self.weight = X, y, weight
        self.n_rows, self.n_features = X.shape
        self.is_sparse = sparse.issparse(X)
        self.total_weight = float(weight.sum())
        self.blocks = RowBlocks(X, workers)
        self.depth = self.blocks.depth
        self._sparse_blocks: dict[tuple[int, int], Matrix] = {}

        if extent is None:
            extent = self.blocks.sum(self._summarise, _merge_summaries)
            extent[3] /= self.n_rows
        self._set_coordinates(extent, intercept, centre)

    def _set_coordinates(self, extent: Array, intercept: bool, centre: bool) -> None:
        self.intercept, self.centre, self.n_features = intercept, centre, extent.shape[1]
        self.width = self.n_features + intercept
        # Each column's least, greatest and mean value, and the share of its entries that is stored.
        self.extent: Array = extent
        low, high, mean, filled = extent
        # Shifting a column that is mostly zeros would fill it, and its mean is small anyway.
        shifted = (filled > 0.5) & intercept & centre
        self.shift = np.where(shifted, np.clip(mean, low, high), 0.0)
        self.largest = np.maximum(-low, high)
        reach = np.maximum(high - self.shift, self.shift - low)
        self.scale = np.ldexp(1.0, np.clip(np.frexp(reach)[1], -1000, 1000))
        # Columns of A that are not all zero.
        self.varies = self.extend(reach > 0, True)
        # A bound on |A| in each column: at most 1, unless the scale was too large to represent.
        self.reach = self.extend(reach / self.scale * (1 + EPS), 1.0)

    def over_parts(
        self, function: Callable[["Design"], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        """`function` of each part of the rows that lies in one place, merged. Here all rows do."""
        return function(self)

    def per_part(self, function: Callable[["Design"], T]) -> Callable[["Design"], T]:
        """`function`, for values of each row that several sums use.

        Rows in one place keep its result. Others cannot, and work it out in each pass.
        """
        result = function(self)
        return lambda _: result

    def like(self, X: Matrix, y: Any, weight: Array, workers: Workers) -> "Design":
        """The design of other rows in these coordinates."""
        options = {"intercept": self.intercept, "centre": self.centre}
        return Design(X, weight, workers, extent=self.extent, y=y, **options)

    def columns(self, chosen: Array) -> "Design":
        """The design of some columns, given in rising order, in the same coordinates."""
        if len(chosen) == self.n_features:
            return self
        X, workers, extent = self.X[:, chosen], self.blocks.workers, self.extent[:, chosen]
        options = {"intercept": self.intercept, "centre": self.centre}
        return Design(X, self.weight, workers, extent=extent, y=self.y, **options)

    def extend(self, per_feature: Array, for_intercept: float) -> Array:
        """One value for each column of A."""
        return np.append(per_feature, for_intercept) if self.intercept else per_feature

    def block(self, rows: slice) -> Matrix:
        """These rows of A. Sparse blocks are kept, and must not be written to."""
        if not self.is_sparse:
            return self.dense_block(rows)
        if (key := (rows.start, rows.stop)) not in self._sparse_blocks:
            self._sparse_blocks[key] = self.sparse_block(rows)
        return self._sparse_blocks[key]

    def dense_block(self, rows: slice | Array) -> Array:
        """Any rows of a dense A."""
        X = self.X[rows]
        A = np.empty((len(X), self.width))
        A[:, self.n_features :] = 1.0
        np.subtract(X, self.shift, out=A[:, : self.n_features])
        A *= self.extend(1 / self.scale, 1.0)
        return A

    def sparse_block(self, rows: slice) -> Matrix:
        """A fresh copy of these rows of a sparse A."""
        ones = sparse.csr_array(np.ones((rows.stop - rows.start, 1)))
        A = self.X[rows].astype(np.float64) - ones @ sparse.csr_array(self.shift[None])
        A.data /= self.scale[A.indices]
        return sparse.hstack([A, ones], format="csr") if self.intercept else A

    def times(self, theta: Array) -> Array:
        """Aθ."""
        return self.blocks.stack(lambda rows: self.block(rows) @ theta)

    def transposed_times(self, u: Array) -> Array:
        """Aᵀu."""
        return self.blocks.sum(lambda rows: np.asarray(self.block(rows).T @ u[rows]))

    def squares(self, weight: Array) -> Array:
        """The diagonal of Aᵀ·diag(weight)·A, for each column of `weight` if it has several."""
        return self.blocks.sum(lambda rows: np.asarray((self.block(rows) ** 2).T @ weight[rows]))

    @cached_property
    def means(self) -> Array:
        """The weighted means of A's columns: what the shift left over."""
        # On Dask a fit needs the Gram matrix anyway.
        if self.intercept and ("gram" in vars(self) or not self.in_one_place):
            return np.asarray(self.gram[-1] / self.total_weight)
        sums: Array = self.over_parts(lambda part: part.transposed_times(part.weight))
        return sums / self.total_weight

    @cached_property
    def gram(self) -> Array:
        """Aᵀ·diag(weight)·A."""

        def block_gram(rows: slice) -> Array:
            A, weight = self.block(rows), self.weight[rows]
            if (weight != 1).any():
                A = scale_rows(A, np.sqrt(weight))
            return dense(A.T @ A)

        return self.blocks.sum(block_gram)

    def to_model(self, theta: Array) -> tuple[Array, Array]:
        """(coef, intercept) in the units of X, with a row of coef for each column of θ."""
        coef = np.ascontiguousarray(theta[: self.n_features].T / self.scale)
        if not self.intercept:
            return coef, np.zeros(len(coef))
        high, low = affine(-self.shift[None], coef, theta[-1])
        return coef, (high + low)[0]

    def from_model(self, coef: Array, intercept: Array) -> Array:
        """θ for a model in the units of X."""
        theta: Array = (coef * self.scale).T
        if not self.intercept:
            return theta
        high, low = affine(self.shift[None], coef, intercept)
        return np.vstack([theta, high + low])

    def precise_scores(self, coef: Array, intercept: Array) -> Pair:
        """X·coefᵀ + intercept from the raw data, in twice the working precision."""
        both = self.blocks.stack(lambda rows: np.hstack(affine(self.X[rows], coef, intercept)))
        return both[:, : len(coef)], both[:, len(coef) :]

    def score_error(self, coef: Array, intercept: Array) -> Array:
        """A bound on the error of any one precise score, for each row of `coef`."""
        terms = np.count_nonzero(coef, axis=1) + 2
        return np.asarray((terms * EPS) ** 2 * (np.abs(coef) @ self.largest + np.abs(intercept)))

    def precise_sums(self, u: Pair) -> Pair:
        """uᵀ[X − shift, 1]. Those of different rows are added by `add_pairs`."""

        def sums_over(X: Matrix | None) -> Pair:
            def block_sums(rows: slice) -> Pair:
                block = np.ones((rows.stop - rows.start, 1)) if X is None else X[rows]
                return weighted_row_sums(block, (u[0][rows], u[1][rows]))

            return self.blocks.sum(block_sums, add_pairs)

        total = sums_over(None)
        correction = weighted_row_sums(-self.shift[None], (total[0].T, total[1].T))
        high, low = add_pairs(sums_over(self.X), correction)
        return np.hstack([high, total[0]]), np.hstack([low, total[1]])

    def rounded(self, sums: Pair) -> Array:
        """Aᵀu, from the precise sums of u over all rows."""
        return np.ascontiguousarray((np.add(*sums)[:, : self.width] / self.extend(self.scale, 1)).T)

    def transposed_error(self, u: Array) -> Array:
        """A bound on the error of a precise Aᵀu, before its last rounding. Only Σ|u| matters."""
        size = self.extend(self.largest / self.scale, 1.0) * self.varies
        return np.outer((self.depth * EPS) ** 2 * size, np.abs(u).sum(axis=0))

    def _summarise(self, rows: slice) -> Array:
        """Each column's least and greatest value, share of the mean and count of stored values."""
        X, share = self.X[rows], self.weight[rows] / self.total_weight
        if self.is_sparse:
            filled = np.bincount(X.indices, minlength=self.n_features)
        else:
            filled = np.full(self.n_features, len(X))
        low, high = dense(X.min(axis=0)).ravel(), dense(X.max(axis=0)).ravel()
        return np.array([low, high, share @ X, filled], dtype=np.float64)


def _merge_summaries(first: Array, second: Array) -> Array:
    merged: Array = first + second
    merged[0], merged[1] = np.minimum(first[0], second[0]), np.maximum(first[1], second[1])
    return merged
