"""Principal component pursuit: minimise ‖L‖_* + λ‖X − L‖₁.

For any Y with ‖Y‖₂ ≤ 1 and max|Y| ≤ λ, ‖L‖_* ≥ ⟨Y, L⟩ and λ‖X − L‖₁ ≥ ⟨Y, X − L⟩. So ⟨Y, X⟩ is a
lower bound on the optimum. A Y that is offered is clipped and scaled until it qualifies.
"""

import math

import numpy as np

from tightfit.core.gap import Bounds
from tightfit.core.types import Array
from tightfit.numerics.symmetric import frobenius, rounding


def objective(X: Array, L: Array, penalty: float, axes: Array) -> float:
    """The objective at L, never understated. The rows of `axes` are a guess at L's row space."""
    if not np.isfinite(L).all():
        return math.inf
    return _nuclear_norm(L, axes) + penalty * float(np.abs(X - L).sum())


def _nuclear_norm(L: Array, axes: Array) -> float:
    if len(axes) < min(L.shape) / 2 and np.isfinite(axes).all():
        Q = np.linalg.qr(axes.T)[0]
        inside = L @ Q
        main = float(np.linalg.svd(inside, compute_uv=False).sum())
        rest = math.sqrt(min(L.shape)) * frobenius(L - inside @ Q.T)
        if rest <= 1e-13 * main:
            return main + rest
    return float(np.linalg.svd(L, compute_uv=False).sum())


def spectral_norm(Y: Array) -> float:
    """‖Y‖₂, rounded up. An iteration would approach it from below, which proves nothing."""
    gram = Y @ Y.T if len(Y) < Y.shape[1] else Y.T @ Y
    top = np.linalg.eigvalsh(gram)[-1]
    return math.sqrt(max(top, 0.0) + rounding(max(Y.shape)) * frobenius(gram))


def lower_bound(X: Array, Y: Array, penalty: float) -> float:
    """A bound on the optimum from an untrusted Y."""
    Y = np.nan_to_num(Y).clip(-penalty, penalty)
    products = Y * X
    total = float(products.sum()) - rounding(1) * float(np.abs(products).sum())
    return max(total, 0.0) / max(spectral_norm(Y), 1.0)


def bounds(X: Array, L: Array, Y: Array, penalty: float, axes: Array) -> Bounds:
    """What is proven of L, given the hints Y and `axes`."""
    return Bounds(objective(X, L, penalty, axes), lower_bound(X, Y, penalty))
