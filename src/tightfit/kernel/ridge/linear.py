"""Kernel ridge with the linear kernel, which is ridge regression.

K = XXᵀ squares the columns' units and offsets, and the sum Σ aᵢ·xᵢ·x then cancels to nothing. So
the model is kept as w = Xᵀa, which `Ridge` fits and checks.
"""

import math

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.kernel.problem import is_row_sum
from tightfit.kernel.ridge.problem import RidgeTargets
from tightfit.linear.least_squares.ridge import Ridge
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import row_products
from tightfit.numerics.whitening import can_whiten, whiten
from tightfit.proof.certificate import Certificate


class InnerRidge(Ridge):
    """It leaves the warning to the model that it works for."""

    def _record(self, certificate: Certificate, advice: str = "") -> None:
        self.certificate_, self.advice = certificate, advice


def row_coefficients(
    X: Matrix, targets: RidgeTargets, k: int, w: Array, b: float, workers: Workers
) -> Array | None:
    """Target k's a, with α·a = weight·residual and Xᵀa = w. None if X is too wide to find it."""
    alpha, weight = targets.alphas[k], targets.weight
    a = weight * (targets.Y[:, k] - b - row_products(X, w)) / (alpha or np.inf)
    if is_row_sum(w, X, a, 0.0, centre=targets.intercept):
        return np.asarray(a)
    # A small α magnifies the last bits of w. A Newton step gives the exact optimum's residuals.
    design = Design(X, weight, workers, intercept=targets.intercept)
    if not can_whiten(design, alpha > 0):
        return a if alpha else None
    basis = whiten(design, design.extend(math.sqrt(alpha) / design.scale, 0.0)).basis
    missing = design.extend(w / design.scale, 0.0) - design.transposed_times(a)
    return np.asarray(a + weight * design.times(basis @ (basis.T @ missing)))
