"""Principal component pursuit: minimise ‖L‖_* + λ‖X − L‖₁.

For any Y with ‖Y‖₂ ≤ 1 and max|Y| ≤ λ, ‖L‖_* ≥ ⟨Y, L⟩ and λ‖X − L‖₁ ≥ ⟨Y, X − L⟩. So ⟨Y, X⟩ is a
lower bound on the optimum. A Y that is offered is clipped and scaled until it qualifies.

Both terms grow linearly, so a huge error, row or offset swells the objective until any L comes
within a small share of it. But whether L is optimal depends only on the errors' signs and on L's
singular vectors. So the gap is also taken with errors and singular values cut back to an ordinary
size, and the worse of the two counts.
"""

import math

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.eigen.symmetric import frobenius
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import PAIRWISE_ERROR, sum_error

# Entries beyond this many typical ones are cut back for the second gap.
_GROSS = 100.0
# The share of L's size below which its entries are the rounding of an SVD.
PRECISION = 1e-13
# However large L is, a second gap above this is never put down to its rounding.
_LARGEST_FLOOR = 1e-5


def _singular_values(L: Array, axes: Array) -> Array:
    """Their sum is never understated. The rows of `axes` are a guess at L's row space."""
    if len(axes) < min(L.shape) / 2 and np.isfinite(axes).all():
        Q = np.linalg.qr(axes.T)[0]
        inside = L @ Q
        main = np.linalg.svd(inside, compute_uv=False)
        rest = math.sqrt(min(L.shape)) * frobenius(L - inside @ Q.T)
        if rest <= PRECISION * main.sum():
            return np.append(main, rest)
    return np.asarray(np.linalg.svd(L, compute_uv=False))


def typical_size(X: Array) -> float:
    """The median size of the entries that are not zero, which gross errors cannot move."""
    sizes = np.abs(X[X != 0])
    return float(max(np.median(sizes), 1e-100 * sizes.max())) if len(sizes) else 1.0


def gross_size(X: Array) -> float:
    """Where the second gap cuts. Neither the columns' offsets nor the model can raise it."""
    deviations = X - np.median(X, axis=0)
    if usual := float(np.median(np.abs(deviations))):
        return _GROSS * usual
    # Most entries equal their column's median. That may be an offset, or the others all errors.
    return _GROSS * min(typical_size(X), typical_size(deviations) if deviations.any() else math.inf)


def feasible(Y: Array, penalty: float) -> Array:
    """An untrusted Y, made to qualify. An iteration would understate its spectral norm."""
    Y = np.nan_to_num(Y).clip(-penalty, penalty)
    gram = Y @ Y.T if len(Y) < Y.shape[1] else Y.T @ Y
    # The product is off by `sum_error` of |Y|ᵀ|Y|, whose norm is at most the trace.
    top = np.linalg.eigvalsh(gram)[-1] + sum_error(sum(Y.shape)) * gram.trace()
    return Y / math.sqrt(max(top, 1.0))


def lower_bound(X: Array, Y: Array) -> float:
    """A bound on the optimum from a Y that qualifies."""
    products = Y * X
    return max(float(products.sum()) - PAIRWISE_ERROR * float(np.abs(products).sum()), 0.0)


def bounds(X: Array, L: Array, Y: Array, penalty: float, axes: Array, gross: float) -> Bounds:
    """What is proven of L, given the hints Y and `axes`, and X's `gross_size`."""
    if not np.isfinite(L).all():
        return Bounds(math.inf, 0.0)
    Y, singular, errors = feasible(Y, penalty), _singular_values(L, axes), X - L
    primal, dual = float(singular.sum() + penalty * np.abs(errors).sum()), lower_bound(X, Y)
    widest, floor = gross * math.sqrt(L.size), 0.0
    if singular[0] <= widest and np.abs(errors).max() <= gross:
        return Bounds(primal, dual)
    if singular[0] > widest:
        # What the rounding of so large an L adds to its nuclear norm and to the errors.
        floor = PRECISION * frobenius(L) * (1 + min(penalty, 1.0) * math.sqrt(L.size))
        U, singular, V = np.linalg.svd(L, full_matrices=False)
        L = (U * singular.clip(max=widest)) @ V
    errors = errors.clip(-gross, gross)
    cut = float(singular.clip(max=widest).sum() + penalty * np.abs(errors).sum())
    share = lower_bound(L + errors, Y) / cut + min(floor / cut, _LARGEST_FLOOR)
    return Bounds(primal, min(dual, primal * share))
