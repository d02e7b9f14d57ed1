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
from dataclasses import dataclass, replace

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.numerics.eigen.symmetric import frobenius
from tightfit.proof.gap import Bounds
from tightfit.reduction.robust.problem import bounds, typical_size
from tightfit.reduction.robust.shrinkage import Factors, PartialShrinkage

_MEMORY = 6
_IMBALANCE = 2.0
# After this many changes of t, each waits longer than the last, so that the iteration converges.
_FREE_CHANGES = 8


@dataclass(frozen=True)
class Pursuit:
    """A solution, its multipliers, and what the checker made of them."""

    L: Array
    Y: Array
    factors: Factors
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


class _Iteration:
    """The state between steps. `move` is the length of the last plain step of Z."""

    def __init__(self, X: Array, penalty: float, shrink: Callable[[Array, float], Factors]) -> None:
        self.X, self.penalty, self.shrink = X, penalty, shrink
        self.t, self.move = 4 * math.sqrt(len(X)), math.inf
        self.Z = self.L = self.Y = np.zeros(X.shape)
        self.factors = Factors(self.L[:, :0], np.zeros(0), self.L[:0])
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
    X: Array,
    penalty: float,
    tol: float,
    max_iter: int,
    progress: Progress,
    shrink: Callable[[Array, float], Factors] | None = None,
) -> Pursuit:
    """Iterate until L has settled and the duality gap is within `tol`."""
    if len(X) < X.shape[1]:
        found = pursue(X.T, penalty, tol, max_iter, progress, shrink)
        factors = Factors(found.factors.axes.T, found.factors.singular, found.factors.U.T)
        return Pursuit(found.L.T, found.Y.T, factors, found.bounds, found.steps)
    unit = typical_size(X)
    state = _Iteration(
        np.divide(X, unit, order="C"), penalty, shrink or PartialShrinkage(X.shape[1])
    )
    steps, due, wanted = 0, 0, math.inf
    while True:
        if steps < max_iter:
            state.step()
            steps += 1
        progress.update(f"step {steps}, rank {len(state.factors.singular)}, move {state.move:.2g}")
        settled = state.move <= _small_move(state.factors, tol)
        if steps < max_iter and not (settled and (state.move <= wanted or steps >= due)):
            continue
        L, factors = state.L * unit, replace(state.factors, singular=state.factors.singular * unit)
        proven = bounds(X, L, state.Y, penalty, factors.axes)
        gap = proven.relative_gap(tol)
        if gap <= tol or steps >= max_iter:
            return Pursuit(L, state.Y, factors, proven, steps)
        # The gap shrinks with the steps, which says when the next check is worth its cost.
        due, wanted = steps + 5 + steps // 8, state.move * tol / gap / 2


def _small_move(L: Factors, tol: float) -> float:
    """A move that is small beside L's variation from row to row, or that is rounding.

    Huge errors or an offset swell the objective, so a small gap alone would leave L inexact.
    """
    if not len(L.singular):
        return tol
    variation = frobenius((L.U - L.U.mean(axis=0)) * L.singular)
    return max(tol * variation, 1e-13 * frobenius(L.singular))
