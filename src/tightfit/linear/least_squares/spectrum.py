"""One decomposition that answers for every penalty.

With B = √s·X centred = UΣVᵀ and z = Uᵀ√s·y, the ridge fit at α leaves the residuals

    e(α) = e(0) + U·diag(α / (σ² + α))·z

The penalty acts in the units of X, so columns cannot be rescaled. Where their sizes differ widely,
Jacobi's method is used, which finds small singular values as precisely as large ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from tightfit.core.memory import require_memory
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense, scale_rows
from tightfit.numerics.whitening import sharpen, whiten
from tightfit.proof.rounding import EPS

# The eigenvalues of a product FFᵀ are good to nine digits while they span less than this.
_WIDEST_RANGE = 1e7
# If A·directions is further than this from orthonormal, U is stored and made so.
_LARGEST_ERROR = 1e-10


@dataclass(frozen=True)
class Spectrum:
    """σ² in `squares`, and U/√s: `directions` itself if `is_stored`, else A·`directions`.

    `precision` estimates how far U is from orthonormal.
    """

    design: Design
    squares: Array
    directions: Array
    is_stored: bool
    precision: float

    @property
    def interpolates(self) -> bool:
        """Whether the fit without a penalty passes through every row, whatever y is."""
        return bool(len(self.squares) + self.design.intercept >= self.design.n_rows)

    def vectors(self, rows: slice) -> Array:
        """These rows of U/√s."""
        if self.is_stored:
            return self.directions[rows]
        return np.asarray(self.design.block(rows) @ self.directions)

    def times(self, z: Array) -> Array:
        """U·z/√s."""
        return self.directions @ z if self.is_stored else self.design.times(self.directions @ z)

    @cached_property
    def projection(self) -> tuple[Array, Array]:
        """z and the unweighted e(0), with a column for each target."""
        design, weight = self.design, self.design.weight[:, None]
        rest = design.y.reshape(design.n_rows, -1)
        z = np.zeros((len(self.squares), rest.shape[1]))
        # The second round takes out what rounding left in the first.
        for _ in range(2):
            if design.intercept:
                mean = design.weight @ rest / design.total_weight
                rest = rest - np.clip(mean, rest.min(axis=0), rest.max(axis=0))
            u = weight * rest if self.is_stored else design.transposed_times(weight * rest)
            part = self.directions.T @ u
            z, rest = z + part, rest - self.times(part)
        return z, np.zeros_like(rest) if self.interpolates else rest


def decompose(design: Design, remedy: str) -> Spectrum:
    """The spectrum, through the shorter side of X. `remedy` is offered if memory is lacking."""
    side = min(design.n_rows, design.width)
    require_memory(64.0 * side**2, f"Decomposing {design.n_rows:,} × {design.n_features:,}", remedy)
    if design.n_rows < design.width:
        return Spectrum(design, *_by_rows(design), True, EPS * side)
    nothing = np.zeros(design.width)
    white = sharpen(whiten(design, nothing), design, nothing)
    R, T, d = white.factor, white.basis, design.n_features
    if design.intercept:
        R, T = _without(R[:, d], R), _without(R[:, d], T.T).T
    F = R[:, :d] * design.scale
    squares, rotation = _eigen(F @ F.T) or _jacobi(F)
    if white.precision < _LARGEST_ERROR:
        return Spectrum(design, squares, T @ rotation, False, white.precision)
    require_memory(24.0 * design.n_rows * side, "Decomposing nearly dependent columns", remedy)
    # Errors in the weakest directions, which any penalty silences, must not leak into the others.
    order, sqrt_weight = np.argsort(-squares), np.sqrt(design.weight)[:, None]
    ones = np.ones((design.n_rows, int(design.intercept)))
    U = np.linalg.qr(sqrt_weight * np.hstack([ones, design.times(T @ rotation[:, order])]))[0]
    return Spectrum(design, squares[order], U[:, ones.shape[1] :] / sqrt_weight, True, EPS * side)


def _by_rows(design: Design) -> tuple[Array, Array]:
    """For wide data: from BBᵀ, or from a triangle of Bᵀ if that product loses digits."""
    sqrt_weight = np.sqrt(design.weight)

    def centred(values: Array) -> Array:
        return _without(sqrt_weight, values) if design.intercept else values

    columns = WeightedColumns(design)
    products = centred(centred(columns.row_products()).T)
    squares, U = _eigen(products) or _jacobi(columns.triangle(centred))
    if design.intercept:
        U = _reflect(sqrt_weight, np.vstack([np.zeros(U.shape[1]), U]))
    return squares, U / sqrt_weight[:, None]


class WeightedColumns:
    """B = √s·(X − shift), a block of columns at a time."""

    def __init__(self, design: Design) -> None:
        self.design, self.sqrt_weight = design, np.sqrt(design.weight)
        if design.is_sparse:
            A = sparse.vstack(design.blocks.map(design.block), format="csc")
            self.shifted = A[:, : design.n_features] @ sparse.diags_array(design.scale)

    def block(self, columns: slice) -> Matrix:
        if self.design.is_sparse:
            return scale_rows(self.shifted[:, columns], self.sqrt_weight)
        return scale_rows(self.design.X[:, columns] - self.design.shift[columns], self.sqrt_weight)

    def row_products(self) -> Array:
        """BBᵀ."""
        pieces = spans(self.design.n_features, 2**16 if self.design.is_sparse else 1024)
        return self.design.blocks.sum(
            lambda part: dense((B := self.block(part)) @ B.T), pieces=pieces
        )

    def triangle(self, centred: Callable[[Array], Array]) -> Array:
        """F with FFᵀ = BBᵀ. Sorting and pivoting keep each column's error relative to itself."""
        F = centred(np.zeros((self.design.n_rows, 0)))
        for columns in spans(self.design.n_features, max(1024, 2 * len(F))):
            both = np.hstack([F, centred(dense(self.block(columns)))])
            largest_first = np.argsort(-np.abs(both).max(axis=0, initial=0.0))
            R, order = linalg.qr(both[:, largest_first].T, mode="r", pivoting=True)
            F = R[: len(F), np.argsort(order)].T
        return F


def _eigen(products: Array) -> tuple[Array, Array] | None:
    """The eigenvalues and vectors of FFᵀ, if forming it lost none of them."""
    if not len(products):
        return np.zeros(0), products
    if not np.isfinite(products).all():
        return None
    values, vectors = linalg.eigh(products, driver="evd")
    return (values, vectors) if values[-1] < _WIDEST_RANGE * values[0] else None


def _jacobi(F: Array) -> tuple[Array, Array]:
    """The same from F, which has no more rows than columns, and columns of any sizes."""
    # In LAPACK's letters: pivot on rows and columns (F), and no left vectors of Fᵀ (N).
    values, _, vectors, work, _, failed = linalg.lapack.dgejsv(F.T, joba=2, jobu=3, jobp=0)
    squares = (values * (work[0] / work[1])) ** 2
    if failed or not np.isfinite(squares).all():
        raise ValueError("The values of X are too large to square in float64. Use a larger unit.")
    return squares, vectors


def _without(direction: Array, values: Array) -> Array:
    """Each column's coordinates in an orthonormal basis of the complement of `direction`."""
    return _reflect(direction, values)[1:]


def _reflect(direction: Array, values: Array) -> Array:
    """Householder's reflection, which swaps `direction` with the first axis."""
    v = direction / np.linalg.norm(direction)
    v[0] += np.copysign(1.0, v[0])
    return np.asarray(values - np.outer(v, v @ values / abs(v[0])))
