"""Whether a given matrix is symmetric and positive semidefinite, as far as rounding can tell."""

import numpy as np
from scipy import linalg

from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.numerics.cholesky import failing_panel
from tightfit.proof.rounding import EPS

# Beyond this many rows the n³/3 steps of the check would take longer than a fit.
LARGEST_CHECKED = 10_000


def is_positive_semidefinite(K: Array) -> bool:
    """True if K, scaled to a unit diagonal, is symmetric and has no eigenvalue below −8nε."""
    if len(K) > LARGEST_CHECKED or K[K.diagonal() <= 0].any():
        return False
    scaled, _ = unit_diagonal(K)
    slack = 8 * len(K) * EPS
    return asymmetry(scaled)[0] <= slack and negative_direction(scaled, slack) is None


def unit_diagonal(K: Array) -> tuple[Array, Array]:
    """(DKD, the diagonal of D), so that rows on a large scale cannot hide a fault in the others."""
    size = np.abs(K.diagonal(), dtype=np.float64)
    if not size.all():
        size[size == 0] = np.abs(K[size == 0]).max() or 1.0
    scale = 1 / np.sqrt(size)
    scaled = K * scale
    scaled *= scale[:, None]
    return scaled, scale


def asymmetry(K: Array) -> tuple[float, int, int]:
    """The largest |K[i, j] − K[j, i]|, with its i and j."""
    worst = (0.0, 0, 0)
    for rows in spans(len(K), 256):
        difference = np.abs(K[rows] - K[:, rows].T)
        i, j = divmod(int(difference.argmax()), len(K))
        worst = max(worst, (float(difference[i, j]), rows.start + i, j))
    return worst


def negative_direction(K: Array, slack: float) -> Array | None:
    """A v with vᵀKv below about −slack·‖v‖², or None if there is none. K is overwritten."""
    K[np.diag_indices(len(K))] += slack
    panel = failing_panel(K)
    if panel is None:
        return None
    # The panel's worst direction, with the earlier rows cancelling all that they can of it.
    v, done = np.zeros(len(K)), slice(panel.start)
    v[panel] = linalg.eigh(np.nan_to_num(K[panel, panel]), subset_by_index=(0, 0))[1][:, 0]
    if panel.start:
        cancelled = K[panel, done].T @ v[panel]
        v[done] = -linalg.solve_triangular(K[done, done], cancelled, lower=True, trans="T")
    return v
