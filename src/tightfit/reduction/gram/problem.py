"""Coordinates from inner products: what kernel PCA, classical MDS and Isomap share.

With J = I − 11ᵀ/n, the centred matrix B = JKJ has leading eigenpairs (λ, v), and point i lies at
√λ·vᵢ. Distances D enter as K = −D²/2. A new point with inner products k lies at vᵀJ(k − m)/√λ,
where m holds the column means of K; for a training point that is its own place.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.definiteness import asymmetry
from tightfit.numerics.eigen.problem import certify_eigenpairs
from tightfit.numerics.eigen.symmetric import DenseSymmetric, frobenius
from tightfit.numerics.row_blocks import RowBlocks, dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import RESIDUAL_TOL, Residual, relative_misfit
from tightfit.proof.rounding import EPS

# A dimension of scaled columns with this share of the widest is not rounding, even in float32.
_VISIBLE = 1e-4


@dataclass(frozen=True)
class CentredGram:
    """B = JKJ, and the column means of K."""

    matrix: DenseSymmetric
    means: Array

    @classmethod
    def of_kernel(
        cls, K: Array, rounding: float = EPS, workers: Workers | None = None
    ) -> "CentredGram":
        """From a symmetric float64 K with this relative error. K is overwritten."""
        K = np.ascontiguousarray(K)
        blocks, pieces = RowBlocks(K, workers or Workers()), spans(len(K), 2**18 // len(K))

        def measure(half: Array | None) -> tuple[Array, float]:
            """The means and the norm, once halfᵢ + halfⱼ is taken away, while rows are in cache."""

            def piece(rows: slice) -> tuple[Array, float]:
                if half is not None:
                    _subtract_outer_sum(K[rows], half[rows], half)
                return K[rows].mean(axis=1), frobenius(K[rows])

            means, norms = zip(*blocks.map(piece, pieces), strict=True)
            return np.concatenate(means), frobenius(np.array(norms))

        means, size = measure(None)
        if not (size == 0 or 1e-280 < size < 1e280):
            raise ValueError(
                "The inner products or squared distances are beyond the range of float64. "
                "Rescale the data."
            )
        # The second pass removes what rounding left of the means in the first.
        left = measure(means - means.mean() / 2)[0]
        centred_size = measure(left - left.mean() / 2)[1]
        return cls(DenseSymmetric(K, rounding * size, centred_size), means + left)

    def certify(
        self,
        values: Array,
        V: Array,
        means: Array,
        tol: float | None,
        subject: str,
        parts: Mapping[str, Residual] | None = None,
    ) -> Certificate:
        """The certificate of all that `place` uses."""
        kept = values[values > 0].min(initial=self.matrix.size)
        scale = max(kept, self.matrix.error / (tol or RESIDUAL_TOL))
        shift = np.float64(frobenius(means - self.means))
        parts = {"centring": Residual(relative_misfit(shift, scale)), **(parts or {})}
        return certify_eigenpairs(self.matrix, values, V, tol, subject=subject, parts=parts)


@jit(allocates=False)
def _subtract_outer_sum(block: Array, own: Array, others: Array) -> None:
    for i in range(len(own)):
        value = own[i]
        for j in range(len(others)):
            block[i, j] -= value + others[j]


def unless_lost_to_units(found: Certificate, rows: Matrix, values: Array) -> Certificate:
    """The certificate for B = ZZᵀ, unless squaring lost a dimension to a column in large units."""
    filled, (n, d) = int(np.sum(values > 0)), rows.shape
    if not found.ok or filled >= min(len(values), d) or (sparse.issparse(rows) and d > n):
        return found
    Z = dense(rows).astype(np.float64)
    Z -= Z[0].copy()
    Z -= Z.mean(axis=0)
    sizes = np.linalg.svd(Z / np.where(Z.any(axis=0), abs(Z).max(axis=0), 1.0), compute_uv=False)
    if np.sum(sizes > _VISIBLE * sizes[0]) <= filled:
        return found
    claim = (
        f"only {filled} of the {len(values)} components are above rounding, though the rows have "
        "more dimensions. Put the columns on one scale, or use PCA, which keeps them."
    )
    details = {name: figure for name, figure in found.details.items() if name != "note"}
    return replace(found, status="undecided", value=1.0, details={**details, "claim": claim})


def symmetrised(M: Array, what: str) -> Array:
    """A float64 copy of a square matrix, with the rounding between its triangles averaged out."""
    if M.shape[0] != M.shape[1]:
        raise ValueError(f"The {what} must be square; got shape {M.shape}.")
    size, i, j = asymmetry(M)
    if size > 1e-5 * max(M.max(), -M.min()):
        raise ValueError(
            f"The {what} must be symmetric, but entry [{i}, {j}] is {M[i, j]:.6g} and "
            f"entry [{j}, {i}] is {M[j, i]:.6g}."
        )
    if not size:
        return np.array(M, np.float64, order="C")
    return np.asarray(np.add(M, M.T, dtype=np.float64, order="C") / 2)


def centred_products(X: Matrix, basis: Array) -> Array:
    """Inner products about the mean of `basis`, but for a constant in each row, as `place` allows.

    Centring ignores an offset, which costs digits. The basis is never copied whole.
    """
    mean = basis.mean(axis=0, dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        centred, products = dense(X) - mean, np.empty((X.shape[0], len(basis)))
        if basis.dtype == np.float64 and frobenius(mean) <= 16 * frobenius(basis[0] - mean):
            return np.matmul(centred, basis.T, out=products)
        for rows in spans(len(basis), max(2**15 // len(mean), len(centred))):
            np.matmul(centred, (basis[rows] - mean).T, out=products[:, rows])
        return products


def inner_products(D: Array) -> Array:
    """−D²/2, as a fresh float64 array."""
    with np.errstate(over="ignore"):
        K: Array = np.square(D, dtype=np.float64, order="C")
    K *= -0.5
    return K


def coordinates(values: Array, V: Array) -> Array:
    """Where the training points lie. An eigenvalue that is not positive gives zeros."""
    return np.asarray(V * np.sqrt(values.clip(min=0)))


def place(K: Array, means: Array, values: Array, V: Array) -> Array:
    """Where points lie whose inner products with the training points are the rows of K."""
    centred = K - means
    centred -= centred.mean(axis=1, keepdims=True)
    return np.asarray(centred @ V / np.sqrt(np.where(values > 0, values, np.inf)))
