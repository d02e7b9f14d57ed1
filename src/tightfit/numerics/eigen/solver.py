"""The leading eigenpairs of a symmetric matrix, to rounding, in falling order.

For the smallest, pass −A. Starting vectors have a fixed seed, so results are repeatable.
The loops keep to NumPy's LAPACK: SciPy's has its own threads, and the two would compete.
"""

import itertools
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, spilu

from tightfit.core.compile import jit
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen.symmetric import (
    SYMMETRIC_LU,
    DenseSymmetric,
    SparseSymmetric,
    Symmetric,
)

_MOST_STEPS = 300
_SPARE_COLUMNS = 6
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
    if is_few(k, matrix.order):
        # Past this many steps the dense method would have been quicker.
        steps = max(20, matrix.order // (k + _SPARE_COLUMNS) // 2)
        values, V, converged = block_eigenpairs(matrix, k, steps=steps, progress=progress)
        if converged:
            return values, V
    return dense_eigenpairs(matrix.A, k)


def dense_eigenpairs(A: Array, k: int) -> tuple[Array, Array]:
    """By LAPACK. Its drivers for a subset lose orthogonality, or pairs, in large ties."""
    values, V = np.linalg.eigh(A)
    return values[::-1][:k].copy(), V[:, ::-1][:, :k].copy()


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
    matrix: SparseSymmetric, k: int, above: float | None = None, progress: Progress | None = None
) -> tuple[Array, Array]:
    """By ARPACK. Given a level just `above` every eigenvalue, it iterates with the inverse.

    That costs a factorisation, and separates eigenvalues that crowd at the end of the spectrum.
    """
    # The shift keeps the eigenvalues away from zero, where ARPACK's test cannot be met.
    apply: Callable[[Array], Array] = (
        (lambda v: matrix.A @ v / matrix.size + 2 * v)
        if above is None
        else matrix.factorise(above).solve
    )
    steps = itertools.count(1)

    def step(v: Array) -> Array:
        if progress:
            progress.update(f"Lanczos step {next(steps)}")
        return apply(v)

    operator = LinearOperator(matrix.A.shape, matvec=step, dtype=np.float64)
    columns = min(matrix.order, max(2 * k + 1, 20 if above is not None else 48))
    start = np.random.default_rng(0).uniform(-1, 1, matrix.order)
    try:
        V = eigsh(operator, k, which="LA", ncv=columns, tol=1e-15, maxiter=500, v0=start)[1]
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
