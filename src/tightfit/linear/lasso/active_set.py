"""An exact active-set method, for columns too nearly dependent for coordinate descent.

It minimises −slope·δ + ½‖Mδ‖² + Σ λⱼ|θⱼ + δⱼ|. It solves for the step δ and keeps a QR
factorisation of M's active columns, so that a precise slope gives a precise answer.
"""

import numpy as np
from scipy import linalg

from tightfit.core.types import Array
from tightfit.numerics.whitening import rounding_level
from tightfit.proof.rounding import EPS


class ActiveSetMethod:
    """Active columns are independent, and each keeps its sign until it reaches zero and leaves."""

    def __init__(self, M: Array, theta: Array, slope: Array, l1: Array, positive: bool) -> None:
        lengths = np.linalg.norm(M, axis=0)
        self._lengths = np.where(lengths > 0, lengths, 1.0)
        self._M, self._theta = M / self._lengths, theta * self._lengths
        self._slope, self._l1, self._positive = slope / self._lengths, l1 / self._lengths, positive
        self._level = 4 * rounding_level(len(theta))
        self._signs = np.sign(theta)
        self._barred = lengths == 0
        used = np.flatnonzero(theta)
        Q, R, order = linalg.qr(self._M[:, used], pivoting=True, check_finite=False)
        rank = np.count_nonzero(np.abs(R.diagonal()) > self._level)
        self._Q, self._R, self._active = Q, R[:, :rank], used[order[:rank]]
        self._step = -self._theta
        self._step[self._active] = 0.0

    def solve(self, max_steps: int) -> tuple[Array, Array, int]:
        """The step, which coefficients it leaves active, and the number of moves made."""
        steps = 0
        while steps < max_steps:
            steps += 1
            if not self._advance(self._newton_step(), 1.0) and not self._admit_worst():
                break
        active = np.zeros(len(self._step), dtype=bool)
        active[self._active] = True
        return self._step / self._lengths, active, steps

    def _current_slope(self) -> Array:
        return np.asarray(self._slope - self._M.T @ (self._M @ self._step))

    def _back_substitute(self, values: Array, trans: str = "N") -> Array:
        R = self._R[: len(values)]
        return np.asarray(linalg.solve_triangular(R, values, trans=trans, check_finite=False))

    def _newton_step(self) -> Array:
        descent = (self._current_slope() - self._l1 * self._signs)[self._active]
        return self._back_substitute(self._back_substitute(descent, "T"))

    def _reach(self, direction: Array) -> Array:
        """How far along `direction` each active coefficient meets its kink or bound."""
        active = self._active
        closing = (direction * self._signs[active] < 0) & ((self._l1[active] > 0) | self._positive)
        value = (self._theta + self._step)[active]
        return np.where(closing, np.maximum(-value / direction, 0.0), np.inf)

    def _advance(self, direction: Array, length: float) -> bool:
        """Move up to `length`. Returns whether a coefficient reached zero and left."""
        reach = self._reach(direction)
        nearest = reach.min(initial=np.inf)
        self._step[self._active] += min(nearest, length) * direction
        if not nearest <= length:
            return False
        place = int(reach.argmin())
        leaving = self._active[place]
        self._step[leaving] = -self._theta[leaving]
        # One that leaves without having moved was let in by rounding, and would cycle.
        self._barred[leaving] = nearest == 0
        self._Q, self._R = linalg.qr_delete(self._Q, self._R, place, 1, "col", check_finite=False)
        self._active = np.delete(self._active, place)
        return True

    def _admit_worst(self) -> bool:
        """Make the column that most breaks the optimality conditions active, if any does."""
        slope = self._current_slope()
        noise = 8 * EPS * (np.abs(self._slope) + np.linalg.norm(self._M @ self._step))
        excess = (slope if self._positive else np.abs(slope)) - self._l1 * (1 + 1e-13) - noise
        excess[self._active] = excess[self._barred] = 0.0
        for j in np.argsort(-excess)[: np.count_nonzero(excess > 0)]:
            self._signs[j] = np.sign(slope[j])
            if self._make_room(j):
                self._Q, self._R = linalg.qr_insert(
                    self._Q, self._R, self._M[:, j], len(self._active), "col", check_finite=False
                )
                self._active = np.append(self._active, j)
                return True
            self._barred[j] = True
        return False

    def _make_room(self, j: int) -> bool:
        """If active columns can stand in for column j, trade one for it where that is cheaper."""
        rank, rotated = len(self._active), self._Q.T @ self._M[:, j]
        mix = self._back_substitute(rotated[:rank])
        if np.linalg.norm(rotated[rank:]) > self._level * max(1.0, float(np.linalg.norm(mix))):
            return True
        mix[np.abs(mix) < 1e-10 * np.abs(mix).max()] = 0.0
        direction = -self._signs[j] * mix
        costs = (self._l1 * self._signs)[self._active] * direction
        length = self._reach(direction).min()
        if not (costs.sum() + self._l1[j] < -1e-11 * np.abs(costs).sum() and length < np.inf):
            return False
        self._step[j] += self._signs[j] * length
        return self._advance(direction, length)
