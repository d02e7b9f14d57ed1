"""The blend's weights: a small convex problem, solved by Newton's method, with its gap.

Member m gives each row the output sₘ: a number, or the logarithms of the classes' probabilities.
With b the output of a constant model, the blend gives b + Σ wₘ(sₘ − b). The weights minimise

    Σ loss + λ‖w‖² + μ(Σw − 1)²,  w ≥ 0,

where the loss is the log loss, or the squared error over twice the best member's. Their sum is
free to differ from 1, which calibrates the blend. λ spreads the weight over members that are about
as good as each other, since which of them leads is largely luck.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from tightfit.core.types import Array

# λ, of which μ is a multiple. A few wild rows can sway squared errors, so those are trusted less.
_FOR_CLASSES, _FOR_QUANTITIES, _FOR_THE_SUM = 6.0, 50.0, 3.0
_TOL, _MOST_STEPS = 1e-9, 50


class Weights(NamedTuple):
    """`gap` bounds, up to rounding, how far `objective` is above its least, as a share of it."""

    values: Array
    objective: float
    gap: float


def combine(outputs: Array, weights: Array, constant: Array) -> Array:
    """The blend's outputs, from a stack of the members'."""
    return np.asarray(constant + np.einsum("m,m...->...", weights, outputs - constant))


def fit_weights(outputs: Array, y: Array, constant: Array, penalised: bool = True) -> Weights:
    """`outputs` has the axes member, row and, where y holds the classes' places, class."""
    S, count = outputs - constant, len(outputs)
    if S.ndim == 2:
        y = y - constant
        noise = np.sqrt(np.mean((S - y) ** 2, axis=1)).min()
        unit = max(noise, 1e-6 * np.abs(y).max()) or 1.0
        l2, loss = _FOR_QUANTITIES, partial(_squares, S / unit, y / unit)
    else:
        # With the classes first, each sum over them adds whole rows of memory.
        l2, loss = _FOR_CLASSES, partial(_log_loss, S.transpose(0, 2, 1).copy(), y, constant)
    l2, mu = (l2, _FOR_THE_SUM * l2) if penalised else (1e-2, 0.0)

    def evaluate(w: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = loss(w)
        excess = w.sum() - 1
        return (
            value + l2 * w @ w + mu * excess**2,
            gradient + 2 * l2 * w + 2 * mu * excess,
            hessian + 2 * l2 * np.eye(count) + 2 * mu,
        )

    w = np.full(count, 1 / count)
    value, gradient, hessian = evaluate(w)
    for _ in range(_MOST_STEPS):
        if _gap(w, gradient, l2) <= _TOL * value:
            break
        R = linalg.cholesky(hessian + 1e-13 * np.diag(hessian.diagonal()))
        goal = optimize.nnls(R, R @ w - linalg.solve_triangular(R, gradient, trans="T"))[0]
        for share in 0.5 ** np.arange(20):
            if (found := evaluate(trial := w + share * (goal - w)))[0] < value:
                w, (value, gradient, hessian) = trial, found
                break
        else:
            break
    return Weights(w, float(value), _gap(w, gradient, l2) / value)


def _gap(w: Array, gradient: Array, l2: float) -> float:
    """The objective lies above its tangent plus λ‖v − w‖², whose least over v ≥ 0 is known."""
    step = np.maximum(-w, -gradient / (2 * l2))
    return max(0.0, float(-gradient @ step - l2 * step @ step))


def _squares(S: Array, y: Array, w: Array) -> tuple[float, Array, Array]:
    errors = w @ S - y
    return errors @ errors / 2, S @ errors, S @ S.T


def _log_loss(S: Array, y: Array, constant: Array, w: Array) -> tuple[float, Array, Array]:
    flat, rows = S.reshape(len(S), -1), np.arange(len(y))
    logs = special.log_softmax(constant[:, None] + (w @ flat).reshape(S.shape[1:]), axis=0)
    weighted = S * np.exp(logs)
    means = weighted.sum(axis=1)
    hessian = weighted.reshape(flat.shape) @ flat.T - means @ means.T
    return -logs[y, rows].sum(), (means - S[:, y, rows]).sum(axis=1), hessian
