"""Symmetric matrices as eigen-solvers and their checker see them: dense, sparse or a product.

Each can multiply, knows its own rounding, and has its way to prove that no more than k of its
eigenvalues lie above a level.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.cholesky import cholesky_in_place
from tightfit.numerics.definiteness import LARGEST_CHECKED
from tightfit.proof.rounding import EPS, sum_error

# A larger factorisation would keep Ctrl-C waiting.
_LARGEST_IN_ONE_CALL = 6000
# Squares that underflow are nothing beside a norm above this.
_LEAST_SQUARED = 1e-140
SYMMETRIC_LU = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0.0,
    "options": {"SymmetricMode": True},
}


def usual_error(terms: float) -> float:
    """The relative error of a product whose sums have so many terms, if their errors are random.

    It is the scale below which a figure counts as rounding. It is no bound: the worst case is up
    to √terms / 4 times as large, and `eigen.problem` says so in its claim wherever that matters.
    """
    return (64 + 4 * math.sqrt(terms)) * EPS


def frobenius(A: Array) -> float:
    """‖A‖_F, whose square may be beyond float64."""
    if A.size > 4096 and A.dtype == np.float64:
        # Much quicker, and by rows so that no sum is long.
        rows = A.T if A.flags.f_contiguous else A
        with np.errstate(all="ignore"):
            norm = math.sqrt(np.vecdot(rows, rows).sum())
        if _LEAST_SQUARED < norm < math.inf:
            return norm
    return float(linalg.blas.dnrm2(A.ravel(order="K"))) if A.size else 0.0


def column_norms(A: Array) -> Array:
    """`frobenius` of each column."""
    norms: Array = np.sqrt(np.einsum("ij,ij->j", A, A))
    for column in ((norms <= _LEAST_SQUARED) | (norms == math.inf)).nonzero()[0]:
        norms[column] = frobenius(A[:, column])
    return norms


class Symmetric(ABC):
    """A matrix of this `order`, with ‖A‖₂ ≤ `size`, known to within `error` in that norm."""

    order: int
    size: float
    error: float
    # No more eigenvalues than this are other than zero.
    rank: float = math.inf
    # No eigenvalue of the exact matrix is above this, by the way in which it is made.
    top: float = math.inf
    # Whether `prove_ceiling` is affordable.
    provable = False
    # Whether the last `prove_ceiling` had to estimate its own rounding.
    ceiling_is_estimated = False

    @abstractmethod
    def times(self, V: Array) -> Array:
        """A @ V, for a matrix V."""

    def times_and_projected(self, V: Array) -> tuple[Array, Array]:
        """AV and VᵀAV."""
        product = self.times(V)
        return product, V.T @ product

    def projected(self, V: Array) -> Array:
        """VᵀAV."""
        return self.times_and_projected(V)[1]

    def noise(self, values: Array, tol: float) -> Array:
        """How far rounding may move each of these eigenvalues, or its residual."""
        return np.full(len(values), self.error)

    def quick_ceiling(self, lows: Array) -> float:
        """A cheap upper bound on λₖ₊₁, given lower bounds on λ₁ … λₖ."""
        return self.size

    def prove_ceiling(self, V: Array, level: float, room: float) -> float:
        """About `level` if no eigenvalue but those of V's columns lies above it, else ∞.

        `room` is a harmless excess.
        """
        return math.inf

    def quicker_twin(self, V: Array) -> tuple["Symmetric", Array, Callable[[Array], Array]]:
        """A matrix to search in place of this one, V in its terms, and the way back for vectors."""
        return self, V, np.asarray

    def count_above(self, V: Array, level: float) -> int:
        """How many eigenvalues above `level` V accounts for. In a tie, that is fewer than all."""
        return int(np.sum(np.linalg.eigvalsh(self.projected(V)) > level + self.error))


class DenseSymmetric(Symmetric):
    """A float64 array, which is not changed. `error` is what forming it has cost; `size`, ‖A‖_F."""

    def __init__(self, A: Array, error: float = 0.0, size: float | None = None) -> None:
        self.A, self.order, self.size = A, len(A), frobenius(A) if size is None else size
        self.error = error + usual_error(len(A)) * self.size
        self.provable = len(A) <= LARGEST_CHECKED

    def times(self, V: Array) -> Array:
        # A thin factor on the left is the quicker way round for BLAS.
        return np.asarray((V.T @ self.A).T)

    def quick_ceiling(self, lows: Array) -> float:
        """The squares of the eigenvalues add up to the trace of A², which is ‖A‖_F²."""
        if not self.size:
            return 0.0
        left = 1 - np.sum((lows.clip(min=0) / self.size) ** 2) + 4 * self.error / self.size
        return self.size * math.sqrt(max(left, 0.0))

    def prove_ceiling(self, V: Array, level: float, room: float) -> float:
        """If level·I − A + cVVᵀ is positive definite, at most k eigenvalues reach the level."""
        M = np.zeros(self.A.shape)
        lift = 2 * self.size * V
        for rows in spans(self.order, 512):
            left = slice(rows.stop)
            np.subtract(lift[rows] @ V[left].T, self.A[rows, left], out=M[rows, left])
        M[np.diag_indices(self.order)] += level
        return level + self.error / 4 if _is_definite(M) else math.inf


def _is_definite(M: Array) -> bool:
    """From the lower triangle, which is overwritten."""
    if len(M) > _LARGEST_IN_ONE_CALL:
        return cholesky_in_place(M)
    factor, failed = linalg.lapack.dpotrf(M.T, overwrite_a=True, clean=False)
    return not failed and bool(np.isfinite(factor.diagonal()).all())


class SparseSymmetric(Symmetric):
    """A sparse matrix. `provable` says whether factorising it is affordable."""

    def __init__(self, A: Matrix, error: float = 0.0, *, provable: bool = True) -> None:
        self.A, self.order, self.provable = sparse.csr_array(A), A.shape[0], provable
        self.size = float(abs(self.A).sum(axis=1).max())
        self.error = error + usual_error(np.diff(self.A.indptr).max()) * self.size

    def times(self, V: Array) -> Array:
        return np.asarray(self.A @ V)

    def factorise(self, level: float) -> Matrix:
        """SuperLU's factors of level·I − A, with pivots taken from the diagonal."""
        return splu(sparse.csc_array(level * sparse.eye_array(self.order) - self.A), **SYMMETRIC_LU)

    def prove_ceiling(self, V: Array, level: float, room: float) -> float:
        """By Sylvester's law, level·I − A = LDLᵀ has a negative pivot per eigenvalue above it."""
        try:
            factors = self.factorise(level)
        except RuntimeError:
            return math.inf
        L, U = factors.L, factors.U
        pivots = U.diagonal()
        above = np.sum(~(pivots > 0))
        if (factors.perm_r != factors.perm_c).any() or above > self.count_above(V, level):
            return math.inf
        bound = factor_error(L, U) + self.error
        self.ceiling_is_estimated = not bound <= room
        if bound <= room:
            return level + bound
        # Eigenvalues near rounding, as LLE's are, leave no room for the worst case.
        place, probe = factors.perm_c, np.random.default_rng(0).normal(size=(self.order, 8))
        for _ in range(4):
            probe /= frobenius(probe) or 1.0
            rebuilt = L @ (pivots[:, None] * (L.T @ probe))
            rebuilt[place] -= level * probe[place] - self.A @ probe[place]
            probe = rebuilt
        distance = frobenius(probe)
        return level + 4 * distance if math.isfinite(distance) else math.inf


def factor_error(L: Matrix, U: Matrix) -> float:
    """A bound on ‖LDLᵀ − M‖₂, for the computed CSC factors M ≈ LU, where D is U's diagonal.

    LDLᵀ − M = (LU − M) − L(U − DLᵀ). A row of LU − M is within `sum_error` of that row of |L||U|,
    for as many terms as the row of L has, whatever their order (Higham, theorem 9.3). No eigenvalue
    of a symmetric matrix exceeds its largest absolute row sum.
    """
    scaled, ones = L.tocsr().T, np.ones(L.shape[0])
    scaled.data *= U.diagonal()[scaled.indices]
    # `abs` would sort each matrix first.
    lists = ((abs(A.data), A.indices, A.indptr) for A in (L, U, U - scaled))
    L, U, skew = (sparse.csc_array(entries, scaled.shape) for entries in lists)
    elimination = sum_error(np.diff(scaled.indptr) + 4) * (L @ (U @ ones))
    return float(np.max(elimination + L @ (skew @ ones)))


class RootSymmetric(Symmetric):
    """A = FᵀF, never formed, so that eigenvalues down to ε²·‖A‖ keep their meaning."""

    provable = True

    def __init__(self, F: Array) -> None:
        self.F, (self.rank, self.order) = F, F.shape
        length = frobenius(F)
        self._root_error = usual_error(max(F.shape)) * length
        self.size, self.error = length**2, self._root_error * length

    def times(self, V: Array) -> Array:
        return np.asarray(self.F.T @ (self.F @ V))

    def times_and_projected(self, V: Array) -> tuple[Array, Array]:
        scores = self.F @ V
        return (scores.T @ self.F).T, scores.T @ scores

    def noise(self, values: Array, tol: float) -> Array:
        return np.asarray(
            self._root_error * np.maximum(np.sqrt(np.abs(values)), self._root_error / tol)
        )

    def prove_ceiling(self, V: Array, level: float, room: float) -> float:
        """No matrix of rank k is nearer to F than σₖ₊₁."""
        rest = self.F - (self.F @ V) @ V.T
        bound = (frobenius(rest) + self._root_error / 8) ** 2
        if bound <= level and len(rest) <= V.shape[1]:
            return bound
        gram = rest @ rest.T if len(rest) < self.order else rest.T @ rest
        top = linalg.eigvalsh(gram, subset_by_index=(len(gram) - 1,) * 2, check_finite=False)[0]
        return (math.sqrt(max(top, 0.0)) + self._root_error / 8) ** 2
