"""Minimising a quadratic plus a weighted L1 norm, for the lasso and for proximal Newton steps.

    Q(x) = (x − x₀)ᵀH(x − x₀)/2 − g·(x − x₀) + Σ λⱼ|xⱼ|,    with x ≥ 0 if asked

Coordinate descent finds the signs. Newton's method then finishes on the face with those signs, so
that correlated columns cost little more than independent ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse import diags_array, issparse

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array, Matrix
from tightfit.numerics.cholesky import damped_cholesky
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.row_blocks import dense

# The sweeps that one Anderson extrapolation looks back on.
SWEEPS = 5
CG_STEPS = 100
_MOST_ROUNDS = 30


class ColumnHessian(NamedTuple):
    """At·diag(weight)·Atᵀ + diag(ridge), too large to form. Single weights may be negative."""

    At: Matrix
    weight: Array
    ridge: Array

    def __matmul__(self, v: Array) -> Array:
        return np.asarray(self.At @ (self.weight * (self.At.T @ v)) + self.ridge * v)

    def diagonal(self) -> Array:
        return np.asarray(self.At**2 @ self.weight + self.ridge)

    def formed(self) -> Array:
        H = dense(self.At @ diags_array(self.weight) @ self.At.T)
        H[np.diag_indices_from(H)] += self.ridge
        return H


def minimise_l1_quadratic(
    H: Array | ColumnHessian, g: Array, start: Array, threshold: Array, precision: float = 1e-4
) -> Array:
    """The minimiser of Q, but for about `precision` of the gain. Its zeros are exact."""
    descent, gain = L1Quadratic(H, g, start, threshold), 0.0
    for _ in range(_MOST_ROUNDS):
        descent.sweep()
        descent.newton_step(precision**0.25)
        before, gain = gain, descent.fall + threshold @ (np.abs(start) - np.abs(descent.x))
        # A factorisation solves the face exactly, so only the zeros have anything left to give.
        zeros = (descent.x == 0) & (descent.diagonal > 0)
        excess = np.maximum(np.abs(descent.g) - threshold, 0.0)[zeros]
        left = np.sum(excess**2 / descent.diagonal[zeros])
        if not (gain - before if isinstance(H, ColumnHessian) else left) > precision * gain:
            break
    return descent.x


class L1Quadratic:
    """A point `x` that only moves downhill, and `g`, the quadratic's negative gradient there."""

    def __init__(
        self, H: Array | ColumnHessian, g: Array, start: Array, l1: Array, positive: bool = False
    ) -> None:
        self._H = H if isinstance(H, ColumnHessian) else np.ascontiguousarray(H)
        self._l1, self._positive, self.diagonal = l1, positive, H.diagonal().copy()
        self._start, self._first_g, self.x, self.g = start, g, start.copy(), g.copy()

    @property
    def fall(self) -> float:
        """How far the quadratic has fallen since the start."""
        return float((self._first_g + self.g) @ (self.x - self._start) / 2)

    def sweep(self, count: int = SWEEPS) -> None:
        """Coordinate descent, then Anderson's step: the mix of iterates whose moves cancel best."""
        H, iterates = self._H, np.tile(self.x, (count + 1, 1))
        state = self.g, iterates, self.diagonal, self._l1, self._positive
        if isinstance(H, ColumnHessian):
            At, none = H.At, np.empty(0, np.int32)
            csr = (At.data, At.indices, At.indptr) if issparse(At) else (At.ravel(), none, none)
            scores = _sweep_columns((*csr, H.weight, H.ridge), *state)
            self.g -= At @ scores + H.ridge * (iterates[-1] - self.x)
        else:
            sweep_matrix(H, *state)
        self.x, moves = iterates[-1], iterates[1:] - iterates[:-1]
        *_, mix, failed = linalg.lapack.dgesv(moves @ moves.T, np.ones(count))
        if not failed and mix.sum():
            self._move_if_better(mix / mix.sum() @ iterates[1:])

    def newton_step(self, reduction: float | None) -> None:
        """Solve for the present signs. A `reduction` of the gradient allows iteration."""
        H, x, kinked = self._H, self.x.copy(), (self._l1 > 0) | self._positive
        face = np.flatnonzero(((x != 0) | ~kinked) & (self.diagonal > 0))
        # Small entries are the likeliest to be dropped, which is cheapest at the factor's end.
        face = face[np.argsort(-np.abs(x[face]) * np.sqrt(self.diagonal[face]))]
        z, g, diagonal = x[face], (self.g - self._l1 * np.sign(x))[face], self.diagonal[face]
        if isinstance(H, ColumnHessian):
            H = ColumnHessian(H.At[face], H.weight, H.ridge[face] + 1e-13 * diagonal)
            H = H if reduction else H.formed()
        else:
            H = H.take(face, 0).take(face, 1)
        if isinstance(H, ColumnHessian):
            limits = reduction or 0.0, CG_STEPS
            step = conjugate_gradients(H.__matmul__, g, lambda r: r / diagonal, *limits)[0]
            reach = _reach(z, step, kinked[face])
            # Entries that would change sign stop at zero. Up to the first of them, Q surely falls.
            for length in (1.0, 1 / 4, 1 / 16, 1 / 64, reach.min(initial=1.0)):
                x[face] = np.where(reach <= length, 0.0, z + length * step)
                if self._move_if_better(x):
                    break
        elif len(face) and (R := damped_cholesky(H)) is not None:
            face_step(R, z, g, kinked[face] * 1.0, np.empty(len(z)))
            x[face] = z
            self._move_if_better(x)

    def _move_if_better(self, x: Array) -> bool:
        x = np.maximum(x, 0.0 if self._positive else -np.inf)
        change = self._H @ (step := x - self.x)
        better = step @ (self.g - change / 2) > self._l1 @ (np.abs(x) - np.abs(self.x))
        if better:
            self.x, self.g = x, self.g - change
        return bool(better)


def _reach(x: Array, step: Array, kinked: Array) -> Array:
    """The share of `step` at which each entry reaches zero, if it does."""
    crosses = kinked & (x * (x + step) < 0)
    return np.where(crosses, -x / np.where(crosses, step, 1.0), np.inf)


@jit(fast=True, internal=True, allocates=False)
def small_cholesky(R: Array, damping: float) -> float:
    """Factorise the upper triangle in place. Returns the least pivot, as a share of its entry.

    Each pivot is raised by the share `damping`, and is at least that.
    """
    compile_small()
    least, n = 1.0, np.uint64(len(R))
    for i in range(n):
        entry = R[i, i]
        for k in range(i):
            if R[k, i] != 0:
                _subtract_row(R[i], R[k, i], R[k], i)
        least = min(least, R[i, i] / entry)
        R[i, i] = max(R[i, i], 0.0) + damping * entry
        inverse = 1 / math.sqrt(R[i, i])
        for j in range(i, n):
            R[i, j] *= inverse
    return least


@jit(fast=True, internal=True, allocates=False)
def _subtract_row(target: Array, factor: float, row: Array, first: Any) -> None:
    """Apart, so that it is vectorised while its callers compile quickly."""
    for j in range(first, np.uint64(len(row))):
        target[j] -= factor * row[j]


@jit(fast=True, internal=True, allocates=False)
def _solve_factored(R: Array, g: Array, step: Array) -> None:
    """step = (RᵀR)⁻¹g."""
    compile_small()
    n = len(g)
    for i in range(n):
        step[i] = g[i]
    for i in range(n):
        step[i] /= R[i, i]
        _subtract_row(step, step[i], R[i], np.uint64(i + 1))
    for i in range(n - 1, -1, -1):
        total = step[i]
        for j in range(np.uint64(i + 1), np.uint64(n)):
            total -= R[i, j] * step[j]
        step[i] = total / R[i, i]


@jit(fast=True, allocates=False)
def face_step(R: Array, x: Array, g: Array, kinked: Array, step: Array) -> None:
    """Move x towards the minimum for the Hessian RᵀR, dropping each entry that reaches zero."""
    compile_small()
    n = len(x)
    while True:
        _solve_factored(R, g, step)
        length, first = 1.0, -1
        for i in range(n):
            if kinked[i] and x[i] * (x[i] + length * step[i]) < 0:
                length, first = -x[i] / step[i], i
        for i in range(n):
            moved = x[i] + length * step[i]
            crossed = i == first or (kinked[i] and x[i] != 0 and not moved * x[i] > 0)
            x[i], g[i] = 0.0 if crossed else moved, 0.0 if crossed else g[i] * (1 - length)
        if first < 0:
            return
        for i in range(n):
            if kinked[i] and x[i] == 0:
                kinked[i] = 0.0
                _drop(R, i, step)


@jit(fast=True, internal=True, allocates=False)
def _drop(R: Array, k: int, spare: Array) -> None:
    """Make R the factor of the matrix whose row and column k are the identity's."""
    for i in range(len(R)):
        spare[i], R[k, i], R[i, k] = R[k, i], 0.0, 0.0
    R[k, k] = 1.0
    for i in range(k + 1, len(R)):
        length = math.sqrt(R[i, i] * R[i, i] + spare[i] * spare[i])
        cos, sin = R[i, i] / length, spare[i] / length
        for j in range(np.uint64(i), np.uint64(len(R) if sin else 0)):
            R[i, j], spare[j] = cos * R[i, j] + sin * spare[j], cos * spare[j] - sin * R[i, j]


@jit(fast=True, internal=True, allocates=False)
def _coordinate_minimum(x: float, g: float, curvature: float, l1: float, positive: bool) -> float:
    if not curvature > 0:
        return 0.0 if abs(g) < l1 else x
    above, below = x + (g - l1) / curvature, x + (g + l1) / curvature
    return above if above > 0 else below if below < 0 and not positive else 0.0


@jit(fast=True, allocates=False)
def sweep_matrix(
    H: Array, g: Array, iterates: Array, diagonal: Array, l1: Array, positive: bool
) -> None:
    """Each row of `iterates` becomes one sweep's result from the row before. g is kept current."""
    for sweep in range(1, len(iterates)):
        for j in range(len(g)):
            x = iterates[sweep - 1, j]
            iterates[sweep, j] = _coordinate_minimum(x, g[j], diagonal[j], l1[j], positive)
            move = iterates[sweep, j] - x
            if move != 0:
                for i in range(len(g)):
                    g[i] -= move * H[j, i]


@jit(fast=True)
def _sweep_columns(
    H: tuple[Array, ...], g: Array, iterates: Array, diagonal: Array, l1: Array, positive: bool
) -> Array:
    """The same for a CSR At, or a dense one with no `starts`. Returns weight·Atᵀ(x − x₀)."""
    values, rows, starts, weight, ridge = H
    n, scores = len(weight), np.zeros(len(weight))
    for sweep in range(1, len(iterates)):
        for j in range(len(g)):
            first, last = (starts[j], starts[j + 1]) if len(starts) else (j * n, (j + 1) * n)
            column, places, x = values[first:last], rows[first:last], iterates[sweep - 1, j]
            slope = g[j] - ridge[j] * (x - iterates[0, j])
            for at in range(len(column)):
                i = np.uint32(places[at]) if len(starts) else np.uint64(at)
                slope -= column[at] * scores[i]
            iterates[sweep, j] = _coordinate_minimum(x, slope, diagonal[j], l1[j], positive)
            move = iterates[sweep, j] - x
            if move != 0:
                for at in range(len(column)):
                    i = np.uint32(places[at]) if len(starts) else np.uint64(at)
                    scores[i] += move * column[at] * weight[i]
    return scores
