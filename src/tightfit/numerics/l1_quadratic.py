"""Minimising a quadratic plus a weighted L1 norm, given its dense Hessian.

    Q(x) = (x − x₀)ᵀH(x − x₀)/2 − g·(x − x₀) + Σ thresholdⱼ·|xⱼ|

Coordinate descent finds the signs. Newton's method then finishes on the face with those signs, so
that correlated columns cost no more than independent ones.
"""

import math

import numpy as np
from scipy import linalg

from tightfit.core.compile import jit
from tightfit.core.types import Array

_SWEEPS = 10
_MOST_ROUNDS = 30


def minimise_l1_quadratic(H: Array, g: Array, start: Array, threshold: Array) -> Array:
    """The minimiser of Q, nearly; its zeros are exact."""
    x, descent = start.copy(), g.copy()
    for _ in range(_MOST_ROUNDS):
        _sweep(H, threshold, x, descent, _SWEEPS)
        _descend_face(H, threshold, x, descent)
        descent = g - H @ (x - start)
        gained = (g + descent) @ (x - start) / 2 - threshold @ (np.abs(x) - np.abs(start))
        left = np.maximum(np.abs(descent) - threshold, 0.0) ** 2 / np.diag(H)
        if not np.sum(left, where=(x == 0) & (np.diag(H) > 0)) > 1e-4 * abs(gained):
            break
    return x


def damped_cholesky(H: Array) -> Array | None:
    """Upper-triangular R, stored by rows, with RᵀR = H and as little more diagonal as it needs."""
    diagonal = np.where(np.diag(H) > 0, np.diag(H), 1.0)
    for damping in (1e-14, 1e-12, 1e-9, 1e-6):
        damped = np.array(H, order="C")
        np.fill_diagonal(damped, diagonal * (1 + damping))
        L, failed = linalg.lapack.dpotrf(damped.T, lower=True, overwrite_a=True)
        if not failed and np.isfinite(np.diag(L)).all():
            return np.ascontiguousarray(L.T)
    return None


def _descend_face(H: Array, threshold: Array, x: Array, descent: Array) -> None:
    """Walk towards the face's minimum, dropping each entry that reaches zero on the way."""
    face = np.flatnonzero((x != 0) | (threshold == 0))
    # Small entries are the likeliest to be dropped, which is cheapest at the factor's end.
    face = face[np.argsort(-np.abs(x[face]) * np.sqrt(np.diag(H)[face]))]
    R = damped_cholesky(H[np.ix_(face, face)]) if len(face) else None
    if R is None:
        return
    z, kinked = x[face], threshold[face] > 0
    slope = descent[face] - threshold[face] * np.sign(z)
    for _ in range(len(face) + 1):
        step = linalg.cho_solve((R.T, True), slope, check_finite=False)
        crossing = np.flatnonzero(kinked & (z * step < 0) & (np.abs(step) > np.abs(z)))
        if not len(crossing):
            z += step
            break
        lengths = -z[crossing] / step[crossing]
        first, length = crossing[lengths.argmin()], lengths.min()
        z, signs = z + length * step, np.sign(z)
        slope *= 1 - length
        z[first] = 0.0
        for dropped in np.flatnonzero(kinked & (signs != 0) & (z * signs <= 0)):
            z[dropped] = slope[dropped] = 0.0
            _drop(R, int(dropped))
    if np.isfinite(z).all():
        x[face] = z


@jit(fast=True)
def _drop(R: Array, k: int) -> None:
    """Make R the factor of the matrix whose row and column k are the identity's."""
    spare = R[k].copy()
    for i in range(len(R)):
        R[k, i] = R[i, k] = 0.0
    R[k, k] = 1.0
    for i in range(k + 1, len(R)):
        row, rest = R[i, i:], spare[i:]
        length = math.hypot(row[0], rest[0])
        cos, sin = row[0] / length, rest[0] / length
        for j in range(len(row)):
            row[j], rest[j] = cos * row[j] + sin * rest[j], cos * rest[j] - sin * row[j]


@jit(fast=True)
def coordinate_minimum(x: float, descent: float, curvature: float, threshold: float) -> float:
    """Where Q is least along one coordinate that is now at x."""
    pull = curvature * x + descent
    if abs(pull) <= threshold:
        return 0.0
    return x + (descent - math.copysign(threshold, pull)) / curvature if curvature > 0 else x


@jit(fast=True)
def _sweep(H: Array, threshold: Array, x: Array, descent: Array, sweeps: int) -> None:
    for _ in range(sweeps):
        for j in range(len(x)):
            best = coordinate_minimum(x[j], descent[j], H[j, j], threshold[j])
            move, x[j] = best - x[j], best
            if move != 0:
                for i in range(len(x)):
                    descent[i] -= move * H[j, i]
