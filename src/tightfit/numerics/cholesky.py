"""A Cholesky factorisation in steps short enough for Ctrl-C to answer."""

import numpy as np
from scipy import linalg

from tightfit.core.threads import spans
from tightfit.core.types import Array

_PANEL = 512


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
