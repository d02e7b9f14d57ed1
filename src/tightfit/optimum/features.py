"""The rows as a model's coefficients see them: centred columns, or a kernel's feature vectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.optimum.balls import Ball, root

_ENTRIES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class LinearRows:
    """The rows (x − centre, scaling), as `matrix` less `shift` in every row.

    Dense rows are centred at once, with one rounding that `Ball` allows for. Sparse rows stay so.
    Each method returns a Ball if it is given one.
    """

    matrix: Matrix
    shift: Array

    @classmethod
    def of(cls, X: Matrix, centre: Array, scaling: float | None) -> Self:
        """Without an intercept `scaling` is None, and there is no last column."""
        last = np.full((X.shape[0], int(scaling is not None)), scaling or 0.0)
        if sparse.issparse(X):
            shift = np.append(centre, np.zeros(last.shape[1]))
            return cls(sparse.hstack([sparse.csr_array(X), last], "csr", np.float64), shift)
        return cls(np.hstack([X - centre, last]), np.zeros(len(centre) + last.shape[1]))

    def _like(self, other: Any) -> Any:
        return Ball(self.matrix) if isinstance(other, Ball) else self.matrix

    def times(self, theta: Any) -> Any:
        return self._like(theta) @ theta - self.shift[None] @ theta

    def transposed_times(self, u: Any) -> Any:
        return self._like(u).T @ u - self.shift[:, None] * u.sum(0)[None]

    def squares(self) -> tuple[Matrix, Array]:
        """Two terms whose sum is at least each entry's square, but for a few roundings."""
        if not self.shift.any():
            return self.matrix * self.matrix, self.shift
        return 2 * self.matrix * self.matrix, 2 * self.shift**2

    def lengths(self, weights: Array) -> Array:
        """At least √(Σⱼ weightⱼ·aⱼ²) for each row a, as a column."""
        entries, shift = self.squares()
        # The radii are for the roundings in the squares, and for their underflow.
        factors = Ball.rounded(weights[:, None], 4)
        return root(Ball(entries) @ factors + Ball.rounded(shift[None]) @ factors)

    def blocks(self, columns: Array, width: int) -> Iterator[tuple[slice, Matrix]]:
        """These columns, some rows at a time. An entry has been rounded at most once."""
        shift = self.shift[columns]
        for rows in spans(self.matrix.shape[0], max(_ENTRIES_AT_ONCE // max(width, 1), 256)):
            block = self.matrix[rows][:, columns]
            yield rows, dense(block) - shift if shift.any() else block

    def hessian(self, columns: Array, cost: Any, d: Any, q: Any, basis: Any = None) -> Any:
        """Σᵢ costᵢ·aᵢaᵢᵀ ⊗ (diag(dᵢ) − qᵢqᵢᵀ), where a is these columns, times any `basis`."""
        bounded, total = isinstance(d, Ball), 0
        outputs = (d.mid if bounded else d).shape[1]
        for rows, block in self.blocks(columns, len(columns) * outputs):
            A: Any = Ball.rounded(dense(block)) if bounded else dense(block)
            left = Ball(block) if bounded else block
            A, left = (A, left) if basis is None else (left @ basis,) * 2
            weighted = A[:, :, None] * (cost[rows] * d[rows])[:, None, :]
            term = (left.T @ weighted.reshape(block.shape[0], -1)).T
            if q is not None:
                diagonal = np.eye(outputs, dtype=int)[:, None]
                own = term.reshape(-1, outputs, len(columns), 1) * diagonal
                mixed = (A[:, :, None] * q[rows][:, None, :]).reshape(block.shape[0], -1)
                term = own.reshape(-1, len(columns) * outputs) - (mixed * cost[rows]).T @ mixed
            total = term + total
        return total


def kernel_times(kernel: dict[str, Any], X: Matrix, basis: Matrix, coef: Ball) -> Ball:
    """K(X, basis)·coef."""
    size = max(_ENTRIES_AT_ONCE // max(basis.shape[0], 1), 64)
    found = [_kernel_values(kernel, X[rows], basis) @ coef for rows in spans(X.shape[0], size)]
    return Ball(np.vstack([one.mid for one in found]), np.vstack([one.radius for one in found]))


def kernel_lengths(kernel: dict[str, Any], X: Matrix) -> Array:
    """At least √k(x, x) for each row, as a column."""
    if kernel["name"] == "rbf":
        return np.ones((X.shape[0], 1))
    return root(_polynomial(kernel, _squared_lengths(X)))


def _kernel_values(kernel: dict[str, Any], A: Matrix, B: Matrix) -> Ball:
    if kernel["name"] == "polynomial":
        return _polynomial(kernel, Ball(A) @ B.T)
    if sparse.issparse(A) or sparse.issparse(B):
        distance: Ball = _squared_lengths(A) + _squared_lengths(B).T - (Ball(A) @ B.T) * 2.0
        return (distance * Ball(-kernel["gamma"])).exp()
    # SciPy sums the squared differences, so nothing cancels: t is off by at most δ = share·t, and
    # exp(−t) by δ·exp(δ) of itself. That is under 2δ, or else exp(−t) is far below FLOOR.
    t = kernel["gamma"] * cdist(A, B, "sqeuclidean")
    return Ball.rounded(np.exp(-t), 16 + 2 * (A.shape[1] + 4) * np.minimum(t, 1000))


def _squared_lengths(X: Matrix) -> Ball:
    return Ball(X * X) @ np.ones((X.shape[1], 1))


def _polynomial(kernel: dict[str, Any], products: Ball) -> Ball:
    base = products * kernel["gamma"] + kernel["coef0"]
    value = Ball(np.ones_like(base.mid))
    for _ in range(kernel["degree"]):
        value = value * base
    return value
