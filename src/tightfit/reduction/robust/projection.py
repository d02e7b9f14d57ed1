"""Coordinates of rows with gross errors, along fixed axes V with singular values σ.

Each row minimises λ‖x − cV‖₁ + ½Σcⱼ²/σⱼ. These are the conditions that a row of L meets at the
optimum of principal component pursuit, so training rows land where the fit put them.

With B = √σ·V and c = √σ·a, an interior-point method solves a = By, x − aB = p − q,
p(λ − y) = q(λ + y) = 0. Each row takes its own steps, so the batch does not matter.
"""

import numpy as np

from tightfit.core.types import Array

_MOST_STEPS = 100
_PRECISION = 1e-10
# An error of more typical entries than this acts as one of this size, and stays in range.
_LARGEST = 1e30


def robust_coordinates(X: Array, V: Array, singular: Array, penalty: float, unit: float) -> Array:
    """c for each row of X. `unit` is the size of a typical entry of L."""
    roots = np.sqrt(singular / unit)
    B, X = roots[:, None] * V, (X.astype(np.float64) / unit).clip(-_LARGEST, _LARGEST)
    a = np.zeros((len(X), len(B)))
    # The positive and negative parts of the error, and y's distances from λ and from −λ.
    parts = np.stack([X.clip(min=0), (-X).clip(min=0)]) + np.abs(X).mean(axis=1)[:, None] + 1
    slacks = np.full(parts.shape, penalty)
    centring, live = np.full((len(X), 1), 0.3), np.arange(len(X))
    for _ in range(_MOST_STEPS):
        p, s = parts[:, live], slacks[:, live]
        level = (p * s).mean(axis=(0, 2))[:, None]
        da, dp, ds = _newton(X[live], B, a[live], p, s, centring[live] * level)
        steepest = np.maximum(-dp / p, -ds / s).max(axis=(0, 2))[:, None]
        length = 1 / np.maximum(steepest / 0.99, 1)
        a[live] += length * da
        parts[:, live], slacks[:, live] = p + length * dp, s + length * ds
        centring[live] = ((1 - length) ** 2).clip(0.03, 0.5)
        live = live[level[:, 0] > _PRECISION * penalty]
        if not len(live):
            break
    return np.asarray(a * roots * unit)


def _newton(
    X: Array, B: Array, a: Array, parts: Array, slacks: Array, target: Array
) -> tuple[Array, Array, Array]:
    """The steps of a, the parts and the slacks towards products that all equal `target`."""
    weight = 1 / (parts / slacks).sum(axis=0)
    misfit = X - a @ B - (target / slacks[0] - target / slacks[1])
    y = (slacks[1] - slacks[0]) / 2
    system = (B * weight[:, None, :]) @ B.T + np.eye(len(B))
    da = np.linalg.solve(system, ((y + weight * misfit) @ B.T - a)[:, :, None])[:, :, 0]
    dy = weight * (misfit - da @ B)
    ds = np.stack([-dy, dy])
    return da, (target - parts * ds) / slacks - parts, ds
