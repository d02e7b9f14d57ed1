"""Principal component pursuit by the inexact augmented Lagrangian method, with partial SVDs.

With t = 1/μ, one step maps Z = L − tY to the next:

    Y = clip((X − Z)/t, ±λ)
    L = Z + 2tY, with its singular values lowered by t
    Z = L − tY

Only clipped differences enter, so a gross error counts the same however large it is. t is moved
either way to keep L and Y changing alike; driving it to zero would freeze a suboptimal point.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.numerics.eigen.symmetric import frobenius
from tightfit.proof.gap import Bounds
from tightfit.reduction.robust.problem import PRECISION, bounds, gross_size, typical_size

_MEMORY = 6
_IMBALANCE = 2.0
# After this many changes of t, each waits longer than the last, so that the iteration converges.
_FREE_CHANGES = 8
# Steps allowed for halving the gap, once one has been of the size of rounding.
_PATIENCE = 300
_SPARE = 10
_INTERIOR_STEPS, _COMPLEMENTARITY = 100, 1e-10
# An error of more typical entries than this acts as one of this size, and stays in range.
_LARGEST = 1e30


class SVDFactors(NamedTuple):
    """The matrix U·diag(singular)·axes."""

    U: Array
    singular: Array
    axes: Array

    def product(self) -> Array:
        return np.asarray((self.U * self.singular) @ self.axes)

    def shrunk(self, threshold: float) -> "SVDFactors":
        k = np.count_nonzero(self.singular > threshold)
        return SVDFactors(self.U[:, :k], self.singular[:k] - threshold, self.axes[:k])


Shrinkage = Callable[[Array, float], SVDFactors]


class PartialShrinkage:
    """Lowers the singular values of each matrix of a sequence by a threshold.

    Subspace iteration starts from the last matrix's axes, and converges along with the sequence.
    M should be no wider than it is tall.
    """

    def __init__(self, width: int) -> None:
        self._rng = np.random.default_rng(0)
        self._axes = self._rng.normal(size=(2 * _SPARE, width))

    def __call__(self, M: Array, threshold: float) -> SVDFactors:
        found = None
        while 4 * len(self._axes) <= M.shape[1]:
            found = self._iterate(M)
            if found.singular[-_SPARE // 2] <= threshold:
                break
            self._keep(found.axes, 2 * len(found.axes))
            found = None
        found = found or _by_gram(M, threshold)
        shrunk = found.shrunk(threshold)
        self._keep(found.axes, len(shrunk.singular) + _SPARE + len(shrunk.singular) // 8)
        return shrunk

    def _keep(self, axes: Array, count: int) -> None:
        extra = self._rng.normal(size=(max(count - len(axes), 0), axes.shape[1]))
        self._axes = np.vstack([axes[:count], extra])

    def _iterate(self, M: Array) -> SVDFactors:
        Q = np.linalg.qr(M @ self._axes.T)[0]
        V, singular, turn = np.linalg.svd((Q.T @ M).T, full_matrices=False)
        return SVDFactors(Q @ turn.T, singular, V.T)


def _by_gram(M: Array, threshold: float) -> SVDFactors:
    """From the eigenvectors of MᵀM, unless squaring would lose those near the threshold."""
    if frobenius(M) > 1e3 * threshold:
        return SVDFactors(*np.linalg.svd(M, full_matrices=False))
    squares, V = np.linalg.eigh(M.T @ M)
    singular, V = np.sqrt(squares[::-1].clip(min=0)), V[:, ::-1]
    k = np.count_nonzero(singular > threshold)
    return SVDFactors(M @ (V[:, :k] / singular[:k]), singular, V.T)


class Pursuit(NamedTuple):
    """A solution, its multipliers, and what the checker made of them."""

    L: Array
    Y: Array
    factors: SVDFactors
    bounds: Bounds
    steps: int


class _Anderson:
    """Extrapolates a fixed-point iteration from its last few steps."""

    def __init__(self, size: int) -> None:
        self._points, self._moves = np.empty((2, _MEMORY, size))
        self._products, self._count = np.zeros((_MEMORY, _MEMORY)), 0

    def forget(self) -> None:
        self._count = 0

    def propose(self, point: Array, move: Array) -> Array | None:
        """The mix of recent points whose moves cancel best, once there are enough of them."""
        slot, self._count = self._count % _MEMORY, self._count + 1
        held = min(self._count, _MEMORY)
        self._points[slot], self._moves[slot] = point.ravel(), move.ravel()
        products = self._products[:held, :held]
        products[slot] = products[:, slot] = self._moves[:held] @ self._moves[slot]
        if held < 3 or not 0 < products.trace() < math.inf:
            return None
        weights = np.linalg.solve(products / products.trace() + 1e-10 * np.eye(held), np.ones(held))
        return np.asarray((weights / weights.sum()) @ self._points[:held]).reshape(point.shape)


class _PursuitIteration:
    """The state between steps. `move` is the length of the last plain step of Z."""

    def __init__(self, X: Array, penalty: float, shrink: Shrinkage) -> None:
        self.X, self.penalty, self.shrink = X, penalty, shrink
        self.t, self.move = 4 * math.sqrt(len(X)), math.inf
        self.Z = self.L = self.Y = np.zeros(X.shape)
        self.factors = SVDFactors(self.L[:, :0], np.zeros(0), self.L[:0])
        self._anderson = _Anderson(X.size)
        self._plain: Array | None = None
        self._changes, self._wait = 0, 1

    def step(self) -> None:
        clipped = self.X - self.Z
        clipped.clip(-self.penalty * self.t, self.penalty * self.t, out=clipped)
        factors = self.shrink(self.Z + 2 * clipped, self.t)
        L = factors.product()
        Z = L - clipped
        move = Z - self.Z
        length, plain, self._plain = frobenius(move), self._plain, None
        if plain is not None and length > self.move:
            self.Z = plain
            self._anderson.forget()
            return
        Y = np.divide(clipped, self.t, out=clipped)
        change = self._change(L, Y)
        self.L, self.Y, self.Z, self.factors, self.move = L, Y, Z, factors, length
        if change != 1:
            self.t *= change
            self.Z = L - self.t * Y
            self._anderson.forget()
        elif (proposal := self._anderson.propose(Z, move)) is not None:
            self.Z, self._plain = proposal, Z

    def _change(self, L: Array, Y: Array) -> float:
        """The factor for t."""
        self._wait -= 1
        if self._wait >= 0:
            return 1.0
        primal, dual = frobenius(L - self.L), self.t * frobenius(Y - self.Y)
        if max(primal, dual) <= _IMBALANCE * min(primal, dual):
            return 1.0
        self._changes += 1
        self._wait = self._changes - _FREE_CHANGES - 1
        return 2.0 if primal > dual else 0.5


def pursue(
    X: Array, penalty: float, tol: float, max_iter: int, progress: Progress, shrink: Any = None
) -> Pursuit:
    """Iterate until L has settled and the gap is within `tol`. `shrink` replaces partial SVDs."""
    wide, unit, gross = len(X) < X.shape[1], typical_size(X), gross_size(X)
    tall = np.divide(X.T if wide else X, unit, order="C")
    state = _PursuitIteration(tall, penalty, shrink or PartialShrinkage(tall.shape[1]))
    steps, idle, due, wanted, best = 0, 0, 0, math.inf, math.inf
    while True:
        if steps < max_iter:
            state.step()
            steps += 1
        U, singular, axes = state.factors
        progress.update(f"step {steps}, rank {len(singular)}, move {state.move:.2g}")
        idle += idle > 0 or state.move <= PRECISION * (frobenius(singular) + math.sqrt(X.size))
        last = steps >= max_iter or idle > _PATIENCE
        settled = state.move <= _small_move(state.factors, tol)
        if not last and not (settled and (state.move <= wanted or steps >= due)):
            continue
        L, Y, U, axes = (state.L.T, state.Y.T, axes.T, U.T) if wide else (state.L, state.Y, U, axes)
        L = L * unit
        proven = bounds(X, L, Y, penalty, axes, gross)
        gap = proven.relative_gap(tol)
        if gap < best / 2:
            best, idle = gap, 0
        if gap <= tol or steps >= max_iter or idle > _PATIENCE:
            return Pursuit(L, Y, SVDFactors(U, singular * unit, axes), proven, steps)
        # The gap shrinks with the steps, which says when the next check is worth its cost.
        due, wanted = steps + 5 + steps // 8, state.move * tol / gap / 2


def _small_move(L: SVDFactors, tol: float) -> float:
    """A move that is small beside L's variation from row to row, or that is rounding.

    Huge errors or an offset swell the objective, so a small gap alone would leave L inexact.
    """
    if not len(L.singular):
        return tol
    variation = frobenius((L.U - L.U.mean(axis=0)) * L.singular)
    return max(tol * variation, PRECISION * frobenius(L.singular))


def robust_coordinates(X: Array, V: Array, singular: Array, penalty: float, unit: float) -> Array:
    """Coordinates c of rows with gross errors, along fixed axes V with singular values σ.

    Each row minimises λ‖x − cV‖₁ + ½Σcⱼ²/σⱼ. A row of the optimal L meets the same conditions, so
    training rows land where the fit put them. `unit` is the size of a typical entry of L.

    With B = √σ·V and c = √σ·a, an interior-point method solves a = By, x − aB = p − q,
    p(λ − y) = q(λ + y) = 0. Each row takes its own steps, so the batch does not matter.
    """
    roots = np.sqrt(singular / unit)
    B, X = roots[:, None] * V, (X.astype(np.float64) / unit).clip(-_LARGEST, _LARGEST)
    a = np.zeros((len(X), len(B)))
    # The positive and negative parts of the error, and y's distances from λ and from −λ.
    parts = np.stack([X.clip(min=0), (-X).clip(min=0)]) + np.abs(X).mean(axis=1)[:, None] + 1
    slacks = np.full(parts.shape, penalty)
    centring, live = np.full((len(X), 1), 0.3), np.arange(len(X))
    for _ in range(_INTERIOR_STEPS):
        p, s = parts[:, live], slacks[:, live]
        level = (p * s).mean(axis=(0, 2))[:, None]
        da, dp, ds = _newton(X[live], B, a[live], p, s, centring[live] * level)
        steepest = np.maximum(-dp / p, -ds / s).max(axis=(0, 2))[:, None]
        length = 1 / np.maximum(steepest / 0.99, 1)
        a[live] += length * da
        parts[:, live], slacks[:, live] = p + length * dp, s + length * ds
        centring[live] = ((1 - length) ** 2).clip(0.03, 0.5)
        live = live[level[:, 0] > _COMPLEMENTARITY * penalty]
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
