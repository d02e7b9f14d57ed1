"""What the lasso's solver reads from the data: centred columns, their products and factors."""

from functools import cached_property

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.lasso.descent import GramSubproblem, ResidualSubproblem
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense, scale_rows
from tightfit.numerics.whitening import triangle_of

_LARGEST_GRAM = 3000
_ALWAYS_GRAM = 500
_ENTRIES_PER_PIECE = 2**21
# Past this ratio of offset to spread, products with the raw data cancel too many digits.
_LARGEST_OFFSET = 1e4


class Columns:
    """The columns of A without the ones, centred exactly if there is an intercept."""

    def __init__(self, design: Design) -> None:
        self.design, d = design, design.n_features
        self.varies = design.varies[:d]
        self._root = np.sqrt(design.weight)
        self._offset = (design.largest > _LARGEST_OFFSET * design.scale)[self.varies].any()
        self.means = self._products(design.weight) if design.intercept else np.zeros(d)
        self._triangle: tuple[Array, Array] | None = None

    @cached_property
    def squares(self) -> Array:
        """Each column's weighted variance."""
        squares = self.design.squares(self.design.weight)[: self.design.n_features]
        return np.asarray(np.maximum(squares - self.means**2, 0.0))

    def slope(self, residual: Array) -> Array:
        """Each column's weighted product with `residual`."""
        u = self.design.weight * residual
        return np.asarray(self._products(u) - self.means * u.sum())

    def times(self, theta: Array) -> Array:
        """The centred scores of θ."""
        used = np.flatnonzero(theta)
        if self.design.is_sparse:
            return np.asarray(self._by_column[used].T @ theta[used] - self.means @ theta)
        return self.design.blocks.stack(lambda rows: self._block(rows, used) @ theta[used])

    def subproblem(self, chosen: Array) -> GramSubproblem | ResidualSubproblem:
        """The form of the problem on these columns that has the cheaper epochs."""
        design, size, means = self.design, len(chosen), self.means[chosen]
        if design.is_sparse:
            At = self._by_column[chosen]
            At.data *= self._root[At.indices]
            if size <= _ALWAYS_GRAM or (size <= _LARGEST_GRAM and size**2 <= 10 * At.nnz):
                return GramSubproblem(dense(At @ At.T) - np.outer(means, means))
            return ResidualSubproblem(At, means, self.squares[chosen], self._root)
        if size <= _ALWAYS_GRAM or size <= min(_LARGEST_GRAM, 4 * design.n_rows):
            return GramSubproblem(design.blocks.sum(lambda rows: self._gram(rows, chosen)))
        At = np.empty((size, design.n_rows))
        for rows in design.blocks.spans:
            At[:, rows] = self._weighted(rows, chosen).T
        return ResidualSubproblem(At, np.zeros(size), self.squares[chosen], self._root)

    def triangle(self, chosen: Array) -> Array:
        """R in the QR factorisation of these columns, weighted. The last one is kept."""
        if self._triangle is None or not np.array_equal(self._triangle[0], chosen):
            pieces = spans(self.design.n_rows, max(4096, 2 * len(chosen)))
            R = self.design.blocks.sum(
                lambda rows: triangle_of(self._weighted(rows, chosen)), triangle_of, pieces
            )
            self._triangle = chosen, R
        return self._triangle[1]

    @cached_property
    def _by_column(self) -> Matrix:
        """Sparse A, transposed, and not yet centred."""
        blocks = [self.design.block(rows) for rows in self.design.blocks.spans]
        return sparse.vstack(blocks, format="csr").T.tocsr()

    def _products(self, u: Array) -> Array:
        design = self.design
        if self._offset:
            return design.transposed_times(u)[: design.n_features]
        if design.is_sparse:
            raw = u @ design.X
        elif design.X.flags.f_contiguous and design.X.dtype == np.float64:
            pieces = spans(design.n_features, _ENTRIES_PER_PIECE // design.n_rows)
            raw = np.concatenate(design.blocks.map(lambda part: u @ design.X[:, part], pieces))
        else:
            raw = design.blocks.sum(lambda rows: u[rows] @ design.X[rows])
        return np.where(self.varies, (raw - design.shift * u.sum()) / design.scale, 0.0)

    def _block(self, rows: slice, chosen: Array) -> Array:
        design = self.design
        block = dense(design.X[rows][:, chosen]) - design.shift[chosen]
        block /= design.scale[chosen]
        block -= self.means[chosen]
        return np.asarray(block)

    def _weighted(self, rows: slice, chosen: Array) -> Array:
        return np.asarray(scale_rows(self._block(rows, chosen), self._root[rows]))

    def _gram(self, rows: slice, chosen: Array) -> Array:
        block = self._weighted(rows, chosen)
        return np.asarray(block.T @ block)
