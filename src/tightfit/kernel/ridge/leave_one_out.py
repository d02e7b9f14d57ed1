"""Exact leave-one-out errors of kernel ridge, for any α, from one decomposition.

The fit is ŷ = Hy. Without row i, its error would be (yᵢ − ŷᵢ) / (1 − Hᵢᵢ). Along an eigenvector of
the kernel matrix with eigenvalue λ, I − H is α / (λ + α).
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from tightfit.core.threads import blas_threads
from tightfit.core.types import Array, Matrix
from tightfit.kernel.ridge.problem import Targets
from tightfit.kernel.ridge.solver import Settings, System
from tightfit.numerics.kernels.formulas import Kernel, LinearKernel
from tightfit.numerics.row_blocks import dense

LARGEST_EXACT = 5000
_MOST_ENTRIES = 100_000_000


def can_leave_one_out(points: Matrix, kernel: Kernel) -> bool:
    """Whether the decomposition takes seconds, and not many minutes."""
    return points.shape[0] <= LARGEST_EXACT or _by_columns(points, kernel)


def leave_one_out_errors(
    points: Matrix, targets: Targets, alphas: Array, settings: Settings
) -> Iterator[Array]:
    """For each α, every row's error. A weight counts copies of a row, of which one is left out."""
    system, at = System(points, targets, settings), targets.point_of
    root, q = system.root[:, None], system.normal
    Y = targets.Y - targets.centre() * targets.intercept
    means = targets.means(Y)
    T = system.project(root * means)
    values, V = _spectrum(system)
    along, squares = V.T @ T, V * V
    # A thin V leaves directions that the fit does not touch.
    thin = V.shape[1] < len(V) - targets.intercept
    beyond, free = (T - V @ along) * thin, (1 - q * q - squares.sum(axis=1)).clip(min=0) * thin
    share = np.minimum(targets.weight, 1.0) / targets.totals[at]
    for alpha in alphas:
        with np.errstate(all="ignore"):
            damping = alpha / (values + alpha)
            residual = (beyond + V @ (damping[:, None] * along)) / root
            room = 1 - share + share * (free + squares @ damping)[at]
            errors = (Y - means[at] + residual[at]) / room[:, None]
        yield errors


def _by_columns(points: Matrix, kernel: Kernel) -> bool:
    n, d = points.shape
    narrow = d < min(n - 1, LARGEST_EXACT) and n * d <= _MOST_ENTRIES
    return isinstance(kernel, LinearKernel) and narrow and not sparse.issparse(points)


def _spectrum(system: System) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors of M, on the plane that an intercept leaves."""
    q, settings = system.normal, system.settings
    if isinstance(settings.kernel, LinearKernel) and not sparse.issparse(system.points):
        # From the rows themselves, since K would square their condition number.
        X = dense(system.points).astype(np.float64)
        A = _to_plane((X - X[0] * q.any()) * system.root[:, None], q)
        A = A[:, np.argsort(-np.abs(A).max(axis=0, initial=0))]
        with blas_threads(settings.workers.count):
            V, singular, _ = linalg.svd(A, full_matrices=False, check_finite=False)
        return singular**2, _from_plane(V, q)
    M = _to_plane(_to_plane(system.matrix(), q).T, q)
    with blas_threads(settings.workers.count):
        values, V = linalg.eigh(M, overwrite_a=True, check_finite=False, driver="evd")
    return values.clip(min=0) if settings.definite else values, _from_plane(V, q)


def _to_plane(A: Array, q: Array) -> Array:
    """The columns of A in an orthonormal basis of the plane at right angles to q."""
    return _reflect(A, q)[1:] if q.any() else A


def _from_plane(V: Array, q: Array) -> Array:
    return _reflect(np.vstack([np.zeros(V.shape[1]), V]), q) if q.any() else V


def _reflect(A: Array, q: Array) -> Array:
    """Householder's reflection that swaps the positive unit vector q with −e₁."""
    v = q.copy()
    v[0] += 1
    return np.asarray(A - np.outer(v, v @ A / v[0]))
