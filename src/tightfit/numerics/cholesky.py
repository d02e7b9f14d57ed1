"""Cholesky factorisations: damped for a solver's steps, or in panels that Ctrl-C can stop."""

import numpy as np
from scipy import linalg

from tightfit.core.threads import spans
from tightfit.core.types import Array

_PANEL = 512


def damped_cholesky(H: Array) -> Array | None:
    """Upper-triangular R, stored by rows, with RᵀR = H and as little more diagonal as it needs."""
    diagonal = np.where(np.diag(H) > 0, np.diag(H), 1.0)
    factorise = linalg.get_lapack_funcs("potrf", (H,))
    for damping in float(np.finfo(H.dtype).eps) * 30.0 ** np.arange(1, 8):
        damped = np.array(H, order="C")
        np.fill_diagonal(damped, diagonal * (1 + damping))
        L, failed = factorise(damped.T, lower=True, overwrite_a=True)
        if not failed and np.isfinite(np.diag(L)).all():
            return np.ascontiguousarray(L.T)
    return None


def damped_solve(H: Array, right_side: Array) -> Array:
    """H⁻¹·right_side by `damped_cholesky`, or zeros if that fails."""
    R = damped_cholesky(H) if H.size else None
    if R is None:
        return np.zeros_like(right_side)
    return np.asarray(linalg.cho_solve((R.T, True), right_side, check_finite=False))


def cholesky_in_place(A: Array) -> bool:
    """Overwrite the lower triangle of A with L, where A = LLᵀ. False if A is not positive definite.

    Only the lower triangle is read, and what is left above it means nothing.
    """
    return failing_panel(A) is None


def failing_panel(A: Array) -> slice | None:
    """Factor in place until a panel of rows fails. A[panel, panel] is then its Schur complement."""
    for panel in spans(len(A), _PANEL):
        done, below = slice(panel.start), slice(panel.stop, None)
        A[panel.start :, panel] -= A[panel.start :, done] @ A[panel, done].T
        corner, failed = linalg.lapack.dpotrf(A[panel, panel], lower=True)
        if failed or not np.isfinite(corner).all():
            return panel
        A[panel, panel] = corner
        A[below, panel] = linalg.solve_triangular(
            corner, A[below, panel].T, lower=True, check_finite=False
        ).T
    return None
