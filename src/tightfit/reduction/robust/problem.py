"""Principal component pursuit: minimise ‖L‖_* + λ‖X − L‖₁.

For any Y with ‖Y‖₂ ≤ 1 and max|Y| ≤ λ, ‖L‖_* ≥ ⟨Y, L⟩ and λ‖X − L‖₁ ≥ ⟨Y, X − L⟩. So ⟨Y, X⟩ is a
lower bound on the optimum. A Y that is offered is clipped and scaled until it qualifies.

Huge errors swell the objective, so that any L comes within a small share of it. But only their
signs decide whether L is optimal. So the gap is also taken with them cut back; the worse counts.
"""

import math

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.eigen.symmetric import frobenius, rounding
from tightfit.proof.gap import Bounds

# Errors beyond this many typical entries are cut back for the second gap.
_GROSS = 100.0


def _nuclear_norm(L: Array, axes: Array) -> float:
    """‖L‖_*, never understated. The rows of `axes` are a guess at L's row space."""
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


def typical_size(X: Array) -> float:
    """The median size of the entries that are not zero, which gross errors cannot move."""
    sizes = np.abs(X[X != 0])
    return float(max(np.median(sizes), 1e-100 * sizes.max())) if len(sizes) else 1.0


def feasible(Y: Array, penalty: float) -> Array:
    """An untrusted Y, made to qualify."""
    Y = np.nan_to_num(Y).clip(-penalty, penalty)
    return Y / max(spectral_norm(Y), 1.0)


def lower_bound(X: Array, Y: Array) -> float:
    """A bound on the optimum from a Y that qualifies."""
    products = Y * X
    return max(float(products.sum()) - rounding(1) * float(np.abs(products).sum()), 0.0)


def bounds(X: Array, L: Array, Y: Array, penalty: float, axes: Array) -> Bounds:
    """What is proven of L, given the hints Y and `axes`."""
    if not np.isfinite(L).all():
        return Bounds(math.inf, 0.0)
    Y, nuclear, errors = feasible(Y, penalty), _nuclear_norm(L, axes), X - L
    primal, dual = nuclear + penalty * float(np.abs(errors).sum()), lower_bound(X, Y)
    cap = _GROSS * max(typical_size(X), frobenius(L) / math.sqrt(L.size))
    if np.abs(errors).max() > cap:
        errors = errors.clip(-cap, cap)
        capped = nuclear + penalty * float(np.abs(errors).sum())
        dual = min(dual, primal * (lower_bound(L + errors, Y) / capped))
    return Bounds(primal, dual)
