"""The linear system of one semismooth Newton step, solved in whichever space is smaller."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.kernels.gram import as_float64
from tightfit.numerics.row_blocks import column_products

_ALWAYS_FACTOR = 256
_LARGEST_FACTOR = 2048
_MAX_CG_STEPS = 300


def newton_direction(
    A: Matrix, slope: Array, w_gradient: Array, b_gradient: float | None, typical_slope: float
) -> tuple[Array, float, bool]:
    """(Δw, Δb, solved in full) for the Hessian diag(I, 0) + [A 1]ᵀ diag(slope) [A 1].

    `b_gradient` is None where there is no intercept. Eliminating Δb centres the rows of A.
    """
    if not len(slope):
        # With no row on a corner nothing curves along b, so b moves alone until one gets there.
        if b_gradient:
            return np.zeros(len(w_gradient)), -b_gradient / typical_slope, False
        return -w_gradient, 0.0, True
    total = float(slope.sum())
    mean = np.zeros(A.shape[1]) if b_gradient is None else column_products(A, slope / total)
    right_side = (b_gradient or 0.0) * mean - w_gradient
    n_rows, n_columns = A.shape
    if n_columns <= _ALWAYS_FACTOR or n_columns <= min(n_rows, _LARGEST_FACTOR):
        hessian = _scatter(A, slope, mean)
        hessian[np.diag_indices(n_columns)] += 1
        dw, solved = _inverse(hessian)(right_side), True
    else:
        dw, solved = _iterate(as_float64(A), slope, mean, right_side)
    return dw, 0.0 if b_gradient is None else -b_gradient / total - float(mean @ dw), solved


def _scatter(A: Matrix, slope: Array, mean: Array) -> Array:
    """Σ slopeᵢ·(aᵢ − mean)(aᵢ − mean)ᵀ."""
    root = np.sqrt(slope)[:, None]
    if sparse.issparse(A):
        scaled = sparse.csr_array(A * root)
        return np.asarray((scaled.T @ scaled).toarray() - slope.sum() * np.outer(mean, mean))
    scatter = np.zeros((A.shape[1], A.shape[1]))
    for rows in spans(len(A), 4096):
        block = (A[rows] - mean) * root[rows]
        scatter += block.T @ block
    return scatter


def _inverse(matrix: Array) -> Callable[[Array], Array]:
    """Solves with a positive definite matrix, damped as far as rounding has made it singular."""
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()))
    scaled = matrix * scale * scale[:, None]
    for damping in 10.0 ** np.arange(-15, 5, 2):
        scaled[np.diag_indices(len(scale))] = 1 + damping
        factor, failed = linalg.lapack.dpotrf(scaled, lower=True, clean=False)
        if not failed:
            break
    return lambda v: scale * linalg.lapack.dpotrs(factor, scale * v, lower=True)[0]


def _iterate(A: Matrix, slope: Array, mean: Array, right_side: Array) -> tuple[Array, bool]:
    def forward(v: Array) -> Array:
        return np.asarray(A @ v - mean @ v)

    def backward(u: Array) -> Array:
        return np.asarray(A.T @ u - mean * u.sum())

    squares = np.abs((A * A).T @ slope - slope.sum() * mean * mean)
    n_entries = A.nnz if sparse.issparse(A) else A.size
    # Factoring in the space of the rows must cost less than the CG steps that it saves.
    if A.shape[0] <= _LARGEST_FACTOR and A.shape[0] ** 3 <= 3e4 * n_entries:
        # Woodbury's identity, with columns on a huge scale held back so that they swamp no others.
        metric = 1 / (1 + 1e-10 * squares)
        gram = (A * metric) @ A.T
        gram = gram.toarray() if sparse.issparse(gram) else gram
        shift = A @ (metric * mean)
        gram += mean @ (metric * mean) - shift - shift[:, None]
        gram[np.diag_indices(len(slope))] += 1 / slope
        solve_rows = _inverse(gram)

        def precondition(v: Array) -> Array:
            return np.asarray(metric * (v - backward(solve_rows(forward(metric * v)))))
    else:

        def precondition(v: Array) -> Array:
            return np.asarray(v / (1 + squares))

    def hessian_times(v: Array) -> Array:
        return v + backward(slope * forward(v))

    dw, steps = conjugate_gradients(hessian_times, right_side, precondition, 1e-3, _MAX_CG_STEPS)
    return dw, steps < _MAX_CG_STEPS
