"""The design matrix of a linear model, free of column offsets and units.

    A = [(X − shift) / scale, 1]        Xw + b = Aθ        θ = (scale·w, b + shift·w)

The column of ones is there only with an intercept. A is formed a block of rows at a time. Checkers
multiply with X itself: by plain matrix products, or `precise` ones in twice the working precision.
"""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from tightfit.core.compile.arrays import read_only
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics import passes
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.flat_rows import FlatRows, flat_rows
from tightfit.numerics.row_blocks import (
    RowBlocks,
    dense,
    entrywise,
    merge_each,
    row_span,
    scale_rows,
    standardised,
)
from tightfit.proof.compensated import Pair, add_pairs, affine, weighted_row_sums
from tightfit.proof.rounding import EPS, TINY, column_sums, sum_error

T = TypeVar("T")

# Plain products with the raw columns may cancel this many times over: in a checker, which bounds
# their error, and in a solver, which does not.
_LARGEST_OFFSET, _QUICK_OFFSET = 1e4, 100.0
_ZERO = np.zeros(())


class Design:
    """X, positive row weights and perhaps y. Scales are powers of two, so they round nothing.

    `centre=False` keeps an intercept apart from the coefficients, as a penalty on it needs.
    `extent` is that of a larger table which these rows are part of, and whose coordinates they use.
    """

    # Whether X and the weights are at hand. If not, they are reached only through `over_parts`.
    in_one_place = True
    # The most entries that a row stores.
    _longest_row = 2**62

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
        self.is_sparse = not isinstance(X, np.ndarray)
        self.total_weight = float(weight.sum())
        self.blocks = RowBlocks(X, workers)
        self.depth = self.blocks.depth
        if self.is_sparse:
            self._longest_row = int(np.diff(X.indptr).max())
        # What solvers have worked out from these rows, and would otherwise do again.
        self.derived: dict[str, Array] = {}
        self._kept_blocks: dict[tuple[int, int], Matrix] = {}
        self._kept_product = _ZERO, _ZERO

        if extent is None:
            extent = self.blocks.sum(self._summarise, _merge_summaries)
            extent[3] /= self.n_rows
        self._set_coordinates(extent, intercept, centre)

    def _set_coordinates(self, extent: Array, intercept: bool, centre: bool) -> None:
        self.intercept, self.centre, self.n_features = intercept, centre, extent.shape[1]
        self.width = self.n_features + intercept
        # Each column's least, greatest and mean value, and the share of its entries that is stored.
        self.extent: Array = extent
        d, found = self.n_features, np.ones((5, self.width))
        offset = passes.coordinates(np.ascontiguousarray(extent), bool(intercept and centre), found)
        self.shift, self.largest, self.scale = found[0, :d], found[1, :d], found[2, :d]
        # The scale of each column of A, the ones included.
        self.scales, self.inverse_scale = found[2], 1 / self.scale
        # A bound on |A| in each column: at most 1, unless the scale was too large to represent.
        self.reach = found[3]
        # The same for X / scale, and whether the column of A is other than all zeros.
        self._raw_reach, self.varies = found[4], self.reach > 0
        self._offset, self.has_large_offsets = offset, offset > _LARGEST_OFFSET

    @property
    def plain_tolerance(self) -> float:
        """The share of an objective that plain products may get wrong, by their worst case.

        The less data there is, the less it costs to turn to precise ones.
        """
        return min(1e-15 * max(self.n_rows * self.n_features, 300), 1e-8)

    @cached_property
    def is_weighted(self) -> bool:
        return bool(np.count_nonzero(self.weight != 1))

    @cached_property
    def weight_range(self) -> tuple[float, float]:
        """The least and the greatest weight."""
        ends = self.over_parts(
            lambda part: (-part.weight.min(), part.weight.max()), merge_each(max, max)
        )
        return -float(ends[0]), float(ends[1])

    @property
    def weights_vary(self) -> bool:
        least, greatest = self.weight_range
        return greatest - least > 4 * EPS * greatest

    @cached_property
    def first_copy(self) -> Array:
        """For each row, the first one that equals it."""
        first, group = distinct_rows(self.X)
        return np.asarray(first[group])

    def merged(self, values: Array) -> Array:
        """The rows' values, with those of repeated rows added up at the first copy."""
        np.add.at(totals := np.zeros_like(values), self.first_copy, values)
        return totals

    @cached_property
    def Y(self) -> Array:
        """y, with a column for each target."""
        return read_only(self.y.reshape(self.n_rows, -1))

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
        if not self.intercept:
            return per_feature
        extended = np.empty(len(per_feature) + 1, per_feature.dtype)
        extended[:-1], extended[-1] = per_feature, for_intercept
        return extended

    def block(self, rows: slice) -> Matrix:
        """These rows of A. Sparse blocks and a sole one are kept, and must not be written to."""
        if not self.is_sparse and self.blocks.spans != [rows]:
            return self.dense_block(rows)
        if (key := (rows.start, rows.stop)) not in self._kept_blocks:
            build = self.sparse_block if self.is_sparse else self.dense_block
            self._kept_blocks[key] = build(rows)
        return self._kept_blocks[key]

    def weighted_block(self, rows: slice, weight: Array | None = None) -> Matrix:
        """These rows of √weight·A, not to be written to. By default the weights are the rows'."""
        if weight is None and not self.is_weighted:
            return self.block(rows)
        roots = np.sqrt((self.weight if weight is None else weight)[rows])
        if self.is_sparse:
            return scale_rows(self.block(rows), roots)
        return self.dense_block(rows, roots)

    def dense_block(
        self, rows: slice | Array, factors: Array = passes.NO_FACTORS, dtype: Any = float
    ) -> Array:
        """Any rows of a dense A, each times its factor."""
        X = read_only(self.X[rows])
        A = np.empty((len(X), self.width), dtype)
        passes.fill_dense(X, self.shift, self.inverse_scale, factors, A)
        return A

    def sparse_block(self, rows: slice) -> Matrix:
        """A fresh copy of these rows of a sparse A."""
        A = standardised(row_span(self.X, rows), self.shift, self.scale)
        ones = sparse.csr_array(np.ones((A.shape[0], 1)))
        return sparse.hstack([A, ones], "csr") if self.intercept else A

    def times(self, theta: Array) -> Array:
        """Aθ."""
        return self.blocks.stack(lambda rows: self.block(rows) @ theta)

    def block_times(self, rows: slice, basis: Array) -> Array:
        """These rows of A·basis. For wide data it is small and costly, so the last one is kept."""
        if self.n_rows > self.width or rows != slice(0, self.n_rows):
            return np.asarray(self.block(rows) @ basis)
        if (kept := self._kept_product)[0] is not basis:
            kept = self._kept_product = basis, self.block(rows) @ basis
        return kept[1]

    def transposed_times(self, u: Array) -> Array:
        """Aᵀu."""
        return self.blocks.sum(lambda rows: np.asarray(self.block(rows).T @ u[rows]))

    def quick_times(self, theta: Array) -> Array:
        """Aθ for a solver: from X itself, if few digits cancel in that."""
        if not self._is_quick_raw(theta):
            return self.times(theta)
        coef = theta[: self.n_features].T * self.inverse_scale
        scores = self.plain_scores(coef)
        if self.intercept:
            scores += theta[-1] - coef @ self.shift
        return scores

    def quick_transposed_times(self, u: Array) -> Array:
        """Aᵀu, likewise."""
        if not self._is_quick_raw(u):
            return self.transposed_times(u)
        return (self.plain_sums(u)[0][:, : self.width] * self._per_scale).T

    def curvature_times(self, c: Array, theta: Array) -> Array:
        """Aᵀ·diag(c)·Aθ for one θ, likewise."""
        if not (self.is_sparse and self._offset <= _QUICK_OFFSET):
            product = self.blocks.sum(lambda at: (A := self.block(at)).T @ (c[at] * (A @ theta)))
            return np.asarray(product)
        d, coef = self.n_features, theta[: self.n_features] * self.inverse_scale
        shifted = self._shifted_columns
        level = float(theta[d:].sum() - coef[shifted] @ self.shift[shifted])

        def block_product(rows: slice) -> Array:
            X, u = self._flat(rows), np.full(rows.stop - rows.start, level)
            sums = passes.through_rows(X, coef, u, X, d + 1, c[rows])
            sums[d] = u.sum()
            return sums

        sums = self.blocks.sum(block_product)
        sums[shifted] -= sums[d] * self.shift[shifted]
        return np.asarray(sums[: self.width] * self._per_scale)

    @cached_property
    def _shifted_columns(self) -> Array:
        return self.shift.nonzero()[0]

    def _is_quick_raw(self, factors: Array) -> bool:
        """A kept block is quicker if it is dense, or for many columns of `factors`."""
        by_block = factors.shape[1] > 2 if self.is_sparse else len(self.blocks.spans) == 1
        return not by_block and self._offset <= _QUICK_OFFSET

    @cached_property
    def _per_scale(self) -> Array:
        return np.asarray(self.varies / self.scales)

    def squares(self, weight: Array) -> Array:
        """The diagonal of Aᵀ·diag(weight)·A for a solver, for each column of `weight`."""
        if not (self.is_sparse and self._offset <= _QUICK_OFFSET):
            return self.blocks.sum(
                lambda at: dense(entrywise(np.square, self.block(at)).T @ weight[at])
            )
        factors = weight.reshape(self.n_rows, -1)
        found, totals = self.plain_products(factors, 2), factors.sum(axis=0)[:, None]
        if self.shift.any():
            found += self.shift * (self.shift * totals - 2 * self.plain_products(factors))
        found = np.hstack([np.maximum(found, 0.0), totals])[:, : self.width] * self._per_scale**2
        return np.asarray(found.T.reshape(self.width, *weight.shape[1:]))

    @cached_property
    def quick_means(self) -> Array:
        """What a solver takes from each column of X in A to centre it; 0 with no intercept."""
        if self.intercept and self._offset > _QUICK_OFFSET:
            return self.means[:-1]
        per_scale = self._per_scale[: self.n_features] * self.intercept
        return np.asarray((self.extent[2] - self.shift) * per_scale)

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
        return self.weighted_gram(None)

    def weighted_gram(self, weight: Array | None) -> Array:
        """The same for other weights, of which none is negative."""
        return self.blocks.sum(lambda rows: dense((A := self.weighted_block(rows, weight)).T @ A))

    def to_model(self, theta: Array) -> tuple[Array, Array]:
        """(coef, intercept) in the units of X, with a row of coef for each column of θ."""
        coef = np.ascontiguousarray(theta[: self.n_features].T / self.scale)
        if not self.intercept:
            return coef, np.zeros(len(coef))
        return coef, passes.shifted(theta[-1].copy(), -self.shift, coef)

    def from_model(self, coef: Array, intercept: Array) -> Array:
        """θ for a model in the units of X."""
        theta: Array = (coef * self.scale).T
        if not self.intercept:
            return theta
        level = passes.shifted(intercept.astype(np.float64), self.shift, np.ascontiguousarray(coef))
        return np.vstack([theta, level])

    def plain_scores(self, coef: Array) -> Array:
        """X·coefᵀ."""
        X, scores = self.X, np.zeros((self.n_rows, len(coef)))
        if not np.count_nonzero(coef):
            return scores
        if self.is_sparse:
            coef = read_only(coef)
            self.blocks.map(
                lambda rows: passes.sparse_row_products(self._flat(rows), coef, scores[rows])
            )
            return scores
        weights = coef[:, columns := self._columns_in_use(coef)].T
        self.blocks.map(lambda rows: np.matmul(X[rows][:, columns], weights, out=scores[rows]))
        return scores

    def _columns_in_use(self, coef: Array) -> Any:
        """Only a few of many dense columns are worth picking out."""
        if self.is_sparse or self.n_features <= 64:
            return slice(None)
        picked, cost = np.flatnonzero(coef.any(axis=0)), 8 if self.X.flags.c_contiguous else 2
        return picked if cost * len(picked) < self.n_features else slice(None)

    def plain_products(self, u: Array, power: int = 1) -> Array:
        """uᵀX. The entries of sparse X can be squared first."""
        X, (n, d) = self.X, self.X.shape
        if self.is_sparse:
            return self.blocks.sum(
                lambda rows: passes.sparse_products(self._flat(rows), read_only(u[rows]), power, d)
            )
        if n < d and X.flags.f_contiguous:
            # Whole columns lie together in memory, and are read twice as fast as blocks of rows.
            pieces = spans(d, 2**19 // n)
            return np.hstack(self.blocks.map(lambda columns: u.T @ X[:, columns], pieces))
        return self.blocks.sum(lambda rows: np.asarray(u[rows].T @ X[rows]))

    def plain_sums(self, u: Array, total: Array | None = None) -> Pair:
        """uᵀ[X − shift, 1], in the form of `precise_sums`. `total` is Σu, if that is at hand."""
        total = (column_sums(u) if total is None else total)[:, None]
        return np.concatenate((self.plain_products(u) - total * self.shift, total), axis=1), _ZERO

    def precise_scores(self, coef: Array, intercept: Array) -> Pair:
        """X·coefᵀ + intercept from the raw data, in twice the working precision."""
        X, coef = self.X, coef[:, columns := self._columns_in_use(coef)]
        both = self.blocks.stack(lambda at: np.hstack(affine(X[at, columns], coef, intercept)))
        return both[:, : len(coef)], both[:, len(coef) :]

    def score_sizes(
        self, coef: Array, intercept: Array, precise: bool = True
    ) -> tuple[Array, Array]:
        """For each row of `coef`, bounds on the error of any one score, and on Σ|wⱼxⱼ| + |b|."""
        found = np.empty((2, len(coef)))
        model = read_only(coef), read_only(intercept)
        passes.score_sizes(*model, self.largest, self._longest_row, precise, found)
        return found[0], found[1]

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
        """Aᵀu, from the sums of u over all rows."""
        return np.asarray(np.add(*sums)[:, : self.width] / self.scales).T

    def transposed_error(self, mass: Array, precise: bool = True) -> Array:
        """A bound on the error of Aᵀu before its last rounding, from Σ|u| in each column of u."""
        # A part with fewer rows than columns may be summed in one piece, and Σu goes through up to
        # 64 additions. Both X and its shift enter, and neither exceeds the largest value.
        depth = self.depth + (0 if self.is_sparse else min(self.n_rows, self.n_features)) + 68
        share = (self.depth * EPS) ** 2 if precise else 2 * sum_error(depth)
        return np.asarray((share * mass)[:, None] * self._raw_reach + self._underflow).T

    @cached_property
    def _underflow(self) -> Array:
        """A row's few products may each lose TINY·EPS. Scales are capped to keep this normal."""
        return np.asarray(TINY * (8 * self.n_rows * EPS / self.scales.clip(max=EPS)) * self.varies)

    def _flat(self, rows: slice) -> FlatRows:
        values, columns, starts = self._flat_rows
        return values, columns, starts[rows.start : rows.stop + 1]

    @cached_property
    def _flat_rows(self) -> FlatRows:
        return flat_rows(self.X)

    def _summarise(self, rows: slice) -> Array:
        """Each column's least and greatest value, share of the mean and count of stored values."""
        weight = np.ascontiguousarray(self.weight[rows]), self.total_weight
        if self.is_sparse:
            found = np.zeros((self.n_features, 4))
            passes.summarise_sparse(self._flat(rows), *weight, found)
            return found.T
        if (X := self.X[rows]).strides[0] < X.strides[1] and len(X) > 64:
            # NumPy reads whole columns faster than they could be turned into rows.
            mean = weight[0] / self.total_weight @ X
            return np.array([X.min(axis=0), X.max(axis=0), mean, np.full(len(mean), len(X))], float)
        passes.summarise_dense(read_only(X), *weight, found := np.zeros((4, self.n_features)))
        return found


def _merge_summaries(first: Array, second: Array) -> Array:
    merged: Array = first + second
    merged[0], merged[1] = np.minimum(first[0], second[0]), np.maximum(first[1], second[1])
    return merged
