"""The smoothest functions on a connected graph: what LLE and Laplacian eigenmaps minimise.

Both want the lowest eigenvectors of a positive semidefinite matrix M, after one that is known
and has eigenvalue 0, because it stands for putting every node in the same place.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from tightfit.core.types import Array, Matrix
from tightfit.numerics.definiteness import LARGEST_CHECKED
from tightfit.numerics.eigen.problem import certify_eigenpairs
from tightfit.numerics.eigen.symmetric import DenseSymmetric, SparseSymmetric, rounding
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit
from tightfit.reduction.base import must_be_zero

# Of the bound n·band² on the steps of a factorisation. Neighbour graphs need about a twentieth.
_AFFORDABLE_STEPS = 4e11
_SMALL, _DENSE_SHARE = 400, 0.1
# A node with a smaller entry in the known eigenvector has its rounding stretched into view.
FAINT = 1e-4


@dataclass(frozen=True)
class Smoothness:
    """−M, whose leading eigenvectors are wanted, and the known one.

    `band` is the typical width of M's rows when the nodes are taken breadth first. A node lies at
    its entries of the eigenvectors times its `stretch`.
    """

    matrix: DenseSymmetric | SparseSymmetric
    trivial: Array
    stretch: Array
    band: float

    @classmethod
    def of(cls, M: Matrix, trivial: Array, stretch: Array) -> "Smoothness":
        n = M.shape[0]
        trivial = trivial / np.linalg.norm(trivial)
        if n <= _SMALL or (n <= LARGEST_CHECKED and M.nnz > _DENSE_SHARE * n * n):
            return cls(DenseSymmetric(-M.toarray()), trivial, stretch, n)
        band = _band(sparse.csr_array(M))
        matrix = SparseSymmetric(-M, provable=n * band**2 <= _AFFORDABLE_STEPS)
        return cls(matrix, trivial, stretch, band)

    def certify(
        self, values: Array, V: Array, rivals: Array, tol: float | None, subject: str
    ) -> Certificate:
        """`values` rise. Columns beyond the graph's n − 1 dimensions have to be zero.

        `rivals` are untrusted columns, in whose span the best eigenvector left out may lie.
        """
        k = min(len(values), self.matrix.order - 1)
        parts = {
            "spare_components": must_be_zero(np.append(V[:, k:], values[k:])),
            "outliers": self._faint_residual(values[:k], V[:, :k]),
        }
        pairs = -np.append(0.0, values[:k]), np.column_stack([self.trivial, V[:, :k]])
        outside = rivals - pairs[1] @ (pairs[1].T @ rivals)
        far = np.flatnonzero(np.linalg.norm(outside, axis=0) > 0.1)
        hint = outside[:, far[0]] if len(far) else None
        return certify_eigenpairs(self.matrix, *pairs, tol, subject=subject, hint=hint, parts=parts)

    def walk(self, nodes: Array) -> Matrix:
        """These rows of −M, rescaled to act on places and not on the entries of eigenvectors."""
        rows = sparse.csr_array(self.matrix.A[nodes]) @ sparse.diags_array(self.trivial)
        return sparse.csr_array(sparse.diags_array(1 / self.trivial[nodes]) @ rows)

    def _faint_residual(self, values: Array, V: Array) -> Residual:
        """A node of little weight hardly counts in a norm, so its equation is checked by itself."""
        faint = np.flatnonzero(self.trivial < FAINT)
        # The weighted mean square of each column of places is 1.
        walk, places = self.walk(faint), V / self.trivial[:, None]
        with np.errstate(all="ignore"):
            misfit = walk @ places + places[faint] * values
            return Residual(relative_misfit(misfit, 1 + abs(walk) @ abs(places)))


def reconstruction(W: Matrix, share: float) -> Smoothness:
    """LLE's Σ‖yᵢ − Σⱼ Wᵢⱼyⱼ‖², for a part that has this share of the nodes."""
    n = W.shape[0]
    misses = sparse.eye_array(n) - W if W.nnz else sparse.csr_array((n, n))
    return Smoothness.of(misses.T @ misses, np.ones(n), np.full(n, np.sqrt(share)))


def laplacian(W: Matrix, share: float) -> Smoothness:
    """Σ Wᵢⱼ‖yᵢ − yⱼ‖²/2 in terms of v = D^½y, for a part that has this share of the weight."""
    n = W.shape[0]
    if not W.nnz:
        return Smoothness.of(sparse.csr_array((n, n)), np.ones(n), np.ones(n))
    roots = np.sqrt(W.sum(axis=1))
    scale = sparse.diags_array(1 / roots)
    return Smoothness.of(sparse.eye_array(n) - scale @ W @ scale, roots, np.sqrt(share) / roots)


def _band(M: Matrix) -> float:
    place = np.argsort(reverse_cuthill_mckee(M, symmetric_mode=True))
    widths = place - np.minimum.reduceat(place[M.indices], M.indptr[:-1])
    return float(np.sqrt(np.mean(np.square(widths, dtype=np.float64))))


def barycentric_weights(queries: Array, rows: Array, neighbours: Array, reg: float) -> Array:
    """The w that sum to 1 and minimise ‖x − Σwⱼxⱼ‖² + reg·Σ‖x − xⱼ‖²·‖w‖², for each query x."""
    k = neighbours.shape[1]
    steps = np.subtract(rows[neighbours], queries[:, None], dtype=np.float64)
    sizes = np.maximum(steps.max(axis=(1, 2)), -steps.min(axis=(1, 2)))
    steps /= np.where(sizes > 0, sizes, 1.0)[:, None, None]
    grams = steps @ steps.mT
    traces = np.maximum(np.trace(grams, axis1=1, axis2=2), 1.0)
    grams += max(reg, rounding(k)) * traces[:, None, None] * np.eye(k)
    weights = np.linalg.solve(grams, np.ones(k))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
