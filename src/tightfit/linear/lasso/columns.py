"""What the lasso's solver reads from the data: centred columns, their products and factors."""

from functools import cached_property

import numpy as np
from scipy import sparse

from tightfit.core.types import Array, Matrix
from tightfit.linear.least_squares.solver import centred_squares
from tightfit.numerics.design import Design
from tightfit.numerics.l1_quadratic import ColumnHessian
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.whitening import triangle

_ALWAYS_GRAM, _LARGEST_GRAM = 500, 3000


class CentredColumns:
    """The columns of A without the ones, centred exactly if there is an intercept."""

    def __init__(self, design: Design) -> None:
        self.design, d = design, design.n_features
        self.varies = design.varies[:d]
        self.means = design.means[:d] if design.intercept else np.zeros(d)
        self._triangle = np.zeros(0), np.zeros(0)

    @cached_property
    def lengths(self) -> Array:
        return np.sqrt(centred_squares(self.design))

    def centre(self, slope: Array) -> tuple[Array, float]:
        """From AᵀSr: the centred columns' products with r, and the mean that r still has."""
        total = slope[-1] * self.design.intercept
        return slope[: len(self.means)] - self.means * total, total / self.design.total_weight

    def hessian(self, chosen: Array, *, from_gram: bool) -> Array | ColumnHessian:
        """The weighted products of these columns, in the form that has the cheaper sweeps."""
        design, size, means = self.design, len(chosen), self.means[chosen]
        if from_gram:
            gram = design.gram[np.ix_(chosen, chosen)]
            return np.asarray(gram - design.total_weight * np.outer(means, means))
        if design.is_sparse:
            # Centring would fill the columns. A last row of negative weight has the same effect.
            At = sparse.hstack([self._by_column[chosen], sparse.csr_array(means[:, None])], "csr")
            weight = np.append(design.weight, -design.total_weight)
            if size <= _ALWAYS_GRAM or (size <= _LARGEST_GRAM and size**2 <= 10 * At.nnz):
                return dense(At @ sparse.diags_array(weight) @ At.T)
            return ColumnHessian(At, weight, np.zeros(size))

        def weighted(rows: slice) -> Array:
            A = (design.X[rows][:, chosen] - design.shift[chosen]) / design.scale[chosen] - means
            return np.asarray(A * np.sqrt(design.weight[rows, None]))

        if size <= _ALWAYS_GRAM or size <= min(_LARGEST_GRAM, 4 * design.n_rows):
            return design.blocks.sum(lambda rows: (B := weighted(rows)).T @ B)
        At = np.empty((size, design.n_rows))
        design.blocks.map(lambda rows: np.copyto(At[:, rows], weighted(rows).T))
        return ColumnHessian(At, np.ones(design.n_rows), np.zeros(size))

    def triangle(self, chosen: Array) -> Array:
        """R in the QR factorisation of these columns, weighted. The last one is kept."""
        if not np.array_equal(self._triangle[0], chosen):
            R = triangle(self.design.columns(chosen), np.arange(len(chosen)), self.means[chosen])
            self._triangle = chosen, R
        return self._triangle[1]

    @cached_property
    def _by_column(self) -> Matrix:
        return sparse.vstack(self.design.blocks.map(self.design.block), format="csr").T.tocsr()
