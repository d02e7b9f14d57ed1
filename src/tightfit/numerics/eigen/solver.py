"""The leading eigenpairs of a symmetric matrix, to rounding, in falling order.

For the smallest, pass −A. Starting vectors have a fixed seed, so results are repeatable.
Loops keep to NumPy's LAPACK: SciPy's has its own threads, and the two would compete.
"""

import contextlib
import itertools
from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, spilu

from tightfit.core.compile import jit
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen.symmetric import (
    SYMMETRIC_LU,
    DenseSymmetric,
    SparseSymmetric,
    Symmetric,
    column_norms,
    usual_error,
)
from tightfit.proof.rounding import EPS

_MOST_STEPS = 300
_SPARE_COLUMNS = 6
_QUICKER_BY_LAPACK = 640
# Of sparse factors: a value and an index in each of L and U, and SuperLU's room to grow.
BYTES_PER_ENTRY = 32.0


def is_few(k: int, order: int) -> bool:
    """Whether iterating for k eigenpairs is likely to beat a dense factorisation."""
    return order > 400 and 40 * (k + _SPARE_COLUMNS) < order


def fix_signs(V: Array) -> Array:
    """V with each column's entry of largest size made positive.

    Of entries equal in size but for rounding the first counts, as symmetric data has such pairs.
    """
    if not V.size:
        return V
    sizes = np.abs(V)
    first = (sizes >= (1 - 1e-9) * sizes.max(axis=0)).argmax(axis=0)
    return np.asarray(V * np.where(V[first, np.arange(V.shape[1])] < 0, -1.0, 1.0))


def leading_eigenpairs(
    matrix: Symmetric, k: int, progress: Progress | None = None
) -> tuple[Array, Array]:
    """(values, vectors as columns), by the method that suits a matrix of this form and size."""
    if not (k and matrix.size):
        return np.zeros(k), np.eye(matrix.order, k)
    if isinstance(matrix, SparseSymmetric):
        return dense_eigenpairs(matrix.A.toarray(), k)
    if not isinstance(matrix, DenseSymmetric):
        return block_eigenpairs(matrix, k, progress=progress)[:2]
    if is_few(k, matrix.order) and matrix.order > _QUICKER_BY_LAPACK:
        # Past this many steps the dense method would have been quicker.
        steps = max(20, matrix.order // (k + _SPARE_COLUMNS) // 2)
        values, V, converged = block_eigenpairs(matrix, k, steps=steps, progress=progress)
        if converged:
            return values, V
    if 8 * k <= matrix.order and matrix.order >= 32:
        # LAPACK's driver for a subset is quicker, but loses orthogonality, or pairs, in large ties.
        wanted = matrix.order - k, matrix.order - 1
        with contextlib.suppress(linalg.LinAlgError):
            values, V = linalg.eigh(matrix.A, subset_by_index=wanted, check_finite=False)
            if len(values) == k and _are_eigenpairs(matrix, values, V):
                return values[::-1].copy(), V[:, ::-1].copy()
    return dense_eigenpairs(matrix.A, k)


def _are_eigenpairs(matrix: Symmetric, values: Array, V: Array) -> bool:
    orthogonal = np.abs(V.T @ V - np.eye(len(values))).max() <= usual_error(len(V))
    return bool(orthogonal and column_norms(matrix.times(V) - V * values).max() <= matrix.error / 8)


def dense_eigenpairs(A: Array, k: int) -> tuple[Array, Array]:
    """The leading k, out of all that LAPACK finds."""
    values, V = np.linalg.eigh(A)
    return values[::-1][:k].copy(), V[:, ::-1][:, :k].copy()


def right_singular_vectors(F: Array) -> tuple[Array, Array]:
    """(singular values, vectors as columns) of F, which is no taller than wide.

    For a wide F, products are several times quicker than LAPACK's reflections. The eigenvectors of
    FFᵀ make its rows nearly orthogonal, and Cholesky's factor finishes that. Only rows that the
    squaring has lost need reflections.
    """
    n, d = F.shape
    if d > 4 * n > 64:
        values, U = np.linalg.eigh(F @ F.T)
        if 2 * (lost := int(np.sum(~(values > 1e-10 * values[-1])))) < n:
            W = U.T @ F
            weak, strong = W[:lost], W[lost:]
            gram = strong @ strong.T
            lengths = np.sqrt(gram.diagonal())
            L = np.linalg.cholesky(gram / lengths / lengths[:, None])
            # The rows of turn @ strong are orthonormal.
            turn = np.linalg.inv(L) / lengths
            # Rounding alone might not lead out of the strong rows' span.
            rest = weak + np.random.default_rng(0).normal(0, EPS * lengths[-1] / d**0.5, weak.shape)
            for _ in range(2):
                rest = np.linalg.qr((rest - rest @ strong.T @ turn.T @ turn @ strong).T)[0].T
            small = np.zeros((n, n))
            small[:lost] = np.hstack([weak @ rest.T, weak @ strong.T @ turn.T])
            small[lost:, lost:], W[:lost] = lengths[:, None] * L, rest
            _, singular, mixture = np.linalg.svd(small)
            mixture[:, lost:] = mixture[:, lost:] @ turn
            return singular, (mixture @ W).T
    axes, singular, _ = np.linalg.svd(F.T, full_matrices=False)
    return singular, axes


def block_eigenpairs(
    matrix: Symmetric,
    k: int,
    start: Array | None = None,
    steps: int = _MOST_STEPS,
    progress: Progress | None = None,
) -> tuple[Array, Array, bool]:
    """Randomised block Lanczos with thick restarts, and whether it converged.

    A block wider than k finds every wanted copy of a repeated eigenvalue.
    """
    width = min(k + _SPARE_COLUMNS, matrix.order)
    fresh = np.random.default_rng(0).normal(size=(matrix.order, width))
    if start is not None:
        fresh[:, : start.shape[1]] = start
    basis = products = np.empty((matrix.order, 0))
    for step in range(steps):
        fresh = _orthonormal_outside(basis, fresh[:, : matrix.order - basis.shape[1]])
        basis = np.hstack([basis, fresh])
        products = np.hstack([products, matrix.times(fresh) / matrix.size])
        values, turn = dense_eigenpairs(basis.T @ products, 3 * width)
        V = basis @ turn[:, :width]
        fresh = products @ turn[:, :width] - V * values[:width]
        residuals = np.linalg.norm(fresh, axis=0)
        if progress:
            progress.update(f"step {step + 1}, residual {residuals[:k].max():.2g}")
        unsettled = residuals > matrix.error / matrix.size / 8
        converged = not unsettled[:k].any() or basis.shape[1] == matrix.order
        if converged:
            break
        fresh = fresh[:, unsettled] / residuals[unsettled]
        if basis.shape[1] > max(6 * width, 80):
            basis, products = basis @ turn, products @ turn
    return values[:k] * matrix.size, V[:, :k], converged


def _orthonormal_outside(basis: Array, block: Array) -> Array:
    for _ in range(2):
        block = block - basis @ (basis.T @ block)
        block = np.linalg.qr(block)[0]
    return block


def lanczos_eigenpairs(
    matrix: Symmetric, k: int, above: float | None = None, progress: Progress | None = None
) -> tuple[Array, Array]:
    """By ARPACK. Given a level just `above` every eigenvalue, it iterates with the inverse.

    That costs a sparse factorisation, and separates eigenvalues that crowd at the end of the
    spectrum. It works on one vector, so it may miss copies of a repeated eigenvalue.
    """
    # The shift keeps the eigenvalues away from zero, where ARPACK's test cannot be met.
    apply: Callable[[Array], Array] = (
        matrix.factorise(above).solve
        if above is not None and isinstance(matrix, SparseSymmetric)
        else lambda v: matrix.times(v[:, None])[:, 0] / matrix.size + 2 * v
    )
    steps = itertools.count(1)

    def step(v: Array) -> Array:
        if progress:
            progress.update(f"Lanczos step {next(steps)}")
        return apply(v)

    operator = LinearOperator((matrix.order,) * 2, matvec=step, dtype=np.float64)
    # The eigenvalues of a graph crowd together, which calls for a longer basis.
    crowded = above is None and isinstance(matrix, SparseSymmetric)
    columns = min(matrix.order, max(2 * k + 1, k + 16, 48 if crowded else 20))
    start = np.random.default_rng(0).uniform(-1, 1, matrix.order)
    tol = 1e-15 if above is not None else max(matrix.error / matrix.size / 64, 1e-15)
    try:
        V = eigsh(operator, k, which="LA", ncv=columns, tol=tol, maxiter=500, v0=start)[1]
    except ArpackNoConvergence as stopped:
        return block_eigenpairs(matrix, k, stopped.eigenvectors)[:2]
    if above is not None:
        # ARPACK's error is relative to the inverse's largest eigenvalue. One more step damps it.
        V = np.linalg.qr(apply(V[:, ::-1]))[0]
    values, turn = dense_eigenpairs(V.T @ matrix.times(V), k)
    return values, V @ turn


def factor_entries(A: Matrix) -> int:
    """The entries on and below L's diagonal, in the order that `SparseSymmetric` factorises in."""
    # SciPy gives the order only with factors. Those of a nearly diagonal matrix cost nothing.
    pattern = sparse.csc_array(A != 0) * 1e-30 + sparse.eye_array(A.shape[0], format="csc")
    order = np.argsort(spilu(pattern, drop_tol=1.0, fill_factor=1, **SYMMETRIC_LU).perm_c)
    pattern = sparse.csr_array(pattern)[order][:, order]
    parents, seen = np.full((2, len(order)), -1)
    starts, columns = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)
    return sum(_row_entries(starts, columns, row, parents, seen) for row in range(len(order)))


@jit
def _row_entries(starts: Array, columns: Array, row: int, parents: Array, seen: Array) -> int:
    """A row of L holds the paths from that row's entries of A up the elimination tree."""
    count, seen[row] = 1, row
    for entry in range(starts[row], starts[row + 1]):
        node = columns[entry]
        while node < row and seen[node] != row:
            if parents[node] < 0:
                parents[node] = row
            count, seen[node] = count + 1, row
            node = parents[node]
    return count
