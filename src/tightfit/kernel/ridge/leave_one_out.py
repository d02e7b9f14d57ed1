"""Exact leave-one-out errors of kernel ridge, for any α, from one decomposition.

The fit is ŷ = Hy. Without row i, its error would be (yᵢ − ŷᵢ) / (1 − Hᵢᵢ). Along an eigenvector of
the kernel matrix with eigenvalue λ, I − H is α / (λ + α).
"""

import numpy as np
from scipy import linalg

from tightfit.core.blas import blas_threads
from tightfit.core.types import Array, Matrix
from tightfit.kernel.data import KernelSettings
from tightfit.kernel.ridge.problem import RidgeTargets
from tightfit.kernel.ridge.solver import KernelSystem
from tightfit.linear.least_squares.leave_one_out import leave_one_out_errors
from tightfit.linear.least_squares.spectrum import decompose
from tightfit.numerics.design import Design
from tightfit.numerics.kernels.formulas import LinearKernel

# Up to this size the decomposition takes seconds, and not many minutes.
LARGEST_EXACT = 5000


def left_out_errors(
    points: Matrix, targets: RidgeTargets, alphas: Array, settings: KernelSettings
) -> Array | None:
    """By α, row and target, the error when that row is left out whole. None if it is too large."""
    linear, workers = isinstance(settings.kernel, LinearKernel), settings.workers
    if (min(points.shape) if linear else points.shape[0]) > LARGEST_EXACT:
        return None
    settings.progress.update(f"leaving out each row, for {len(alphas)} alphas")
    if linear:
        design = Design(points, targets.weight, workers, intercept=targets.intercept, y=targets.Y)
        spectrum = decompose(design, "cv=5 scores on folds instead.")
        return leave_one_out_errors(spectrum, alphas, settings.progress).transpose(2, 0, 1)
    system, at = KernelSystem(points, targets, settings), targets.point_of
    with blas_threads(workers.count):
        values, V = linalg.eigh(system.matrix(), overwrite_a=True, check_finite=False, driver="evd")
    values, V = values.clip(min=0) if settings.definite else values, system.project(V)
    Y = targets.Y - targets.centre() * targets.intercept
    means, sqrt_weight = targets.means(Y), system.sqrt_weight[:, None]
    along, squares = V.T @ (sqrt_weight * means), V * V
    # A row holds this share of its point's weight, and so of the point's leverage.
    share, errors = targets.weight / targets.totals[at], []
    for alpha in alphas:
        with np.errstate(all="ignore"):
            damping = alpha / (values + alpha)
            residual = V @ (damping[:, None] * along) / sqrt_weight
            remainder = 1 - share + share * (squares @ damping)[at]
            errors.append((Y - means[at] + residual[at]) / remainder[:, None])
    return np.array(errors)
