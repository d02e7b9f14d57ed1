"""Cholesky factorisations: damped for a solver's steps, or in panels that Ctrl-C can stop."""

import math

import numpy as np
from scipy import linalg

from tightfit.core.threads import spans
from tightfit.core.types import Array

_PANEL = 512


def damped_cholesky(H: Array) -> Array | None:
    """Upper-triangular R, stored by rows, with RᵀR = H and as little more diagonal as it needs."""
    diagonal, factorise = H.diagonal(), linalg.get_lapack_funcs("potrf", (H,))
    diagonal, damping = np.where(diagonal > 0, diagonal, 1.0), float(np.finfo(H.dtype).eps)
    for _ in range(7):
        damped, damping = np.array(H, order="C"), 30 * damping
        damped.ravel()[:: len(H) + 1] = diagonal * (1 + damping)
        L, failed = factorise(damped.T, lower=True, overwrite_a=True)
        if not failed and math.isfinite(L.trace()):
            return np.ascontiguousarray(L.T)
    return None


def damped_solve(H: Array, right_side: Array) -> Array:
    """H⁻¹·right_side by `damped_cholesky`, or zeros if that fails."""
    R = damped_cholesky(H) if H.size else None
    if R is None:
        return np.zeros_like(right_side)
    solve = linalg.get_lapack_funcs("potrs", (R, right_side))
    return np.asarray(solve(R.T, right_side, lower=True)[0])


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
