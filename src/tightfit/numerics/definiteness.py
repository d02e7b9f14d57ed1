"""Whether a given matrix is symmetric and positive semidefinite, as far as rounding can tell."""

import numpy as np
from scipy import linalg

from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.numerics.features import EPS

# Beyond this many rows the n³/3 steps of the check would take longer than the fit.
LARGEST_CHECKED = 10_000


def is_positive_semidefinite(K: Array) -> bool:
    """True if K, scaled to a unit diagonal, is symmetric and has no eigenvalue below −8nε."""
    diagonal = K.diagonal().astype(np.float64)
    if len(K) > LARGEST_CHECKED or diagonal.min() < 0 or K[diagonal == 0].any():
        return False
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    scaled = K * scale
    scaled *= scale[:, None]
    slack = 8 * len(K) * EPS
    if any(np.abs(scaled[rows] - scaled[:, rows].T).max() > slack for rows in spans(len(K), 256)):
        return False
    scaled[np.diag_indices(len(K))] = 1 + slack
    return bool(linalg.lapack.dpotrf(scaled.T, clean=False, overwrite_a=True)[1] == 0)
