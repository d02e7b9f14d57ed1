"""Value iteration, policy iteration and their mixture. Only the first takes a discount of 1."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.proof.rounding import EPS
from tightfit.rl.problem.bellman import advantages
from tightfit.rl.problem.policy import as_probabilities, evaluate
from tightfit.rl.problem.process import DecisionProcess

# The rest of the tolerance is left for the checker's allowance for rounding.
_SHARE_OF_TOL = 0.5
_SWEEPS = 10
_FIRST_GAIN = 0.1
_SWEEPS_IN_PLACE = 50
# Where this many sweeps are done and as many are to come, solving the linear systems is quicker.
_SWEEPS_WORTH_A_FACTORISATION = 10_000
_PATIENCE = 100


class _Iterate:
    """Values, with the greedy policy and the range of Tv − v from their latest backup."""

    def __init__(self, mdp: DecisionProcess, tol: float, progress: Progress) -> None:
        self.mdp, self._progress = mdp, progress
        self.rewards = np.where(mdp.available, mdp.R, -np.inf).ravel()
        self.values, self.backed_up = np.zeros((2, mdp.n_states))
        self.policy = np.zeros(mdp.n_states, np.int64)
        # At discount 1 a small span proves nothing, and only says when to stop sweeping.
        self.goal = _SHARE_OF_TOL * tol * (1 - mdp.discount or 1)
        self.n_iter = self._stalled = 0
        self._least_span = math.inf
        self.back_up()

    def back_up(self) -> None:
        P, arrays = self.mdp.P, (self.values, self.backed_up, self.policy)
        self.low, self.high, size = _back_up(
            P.indptr, P.indices, P.data, self.rewards, self.mdp.discount, *arrays
        )
        self.span = self.high - self.low
        stalled = self._least_span <= self.span <= 1000 * EPS * size
        self._stalled = self._stalled + 1 if stalled else 0
        self._least_span = min(self._least_span, self.span)
        self._progress.update(f"iteration {self.n_iter}, the changes span {self.span:.2g}")

    def goes_on(self, max_iter: int) -> bool:
        if self.span <= self.goal or self._stalled >= _PATIENCE or self.n_iter >= max_iter:
            return False
        self.n_iter += 1
        return True

    def advance(self) -> None:
        self.values, self.backed_up = self.backed_up, self.values

    def result(self) -> tuple[Array, int]:
        """A small span fixes the values only up to a constant, which is added here."""
        if self.mdp.terminal.any() or self.mdp.discount == 1:
            return self.values, self.n_iter
        return self.values + (self.low + self.high) / 2 / (1 - self.mdp.discount), self.n_iter


def value_iteration(
    mdp: DecisionProcess, tol: float, max_iter: int, progress: Progress
) -> tuple[Array, int]:
    """v ← Tv. Returns the values and the number of iterations, as the others do."""
    state = _Iterate(mdp, tol, progress)
    while state.goes_on(max_iter):
        state.advance()
        state.back_up()
    return (state.values, max_iter) if state.n_iter == max_iter else state.result()


def sweeps(mdp: DecisionProcess) -> Iterator[tuple[Array, Array]]:
    """The values after each sweep of value iteration, and the actions that gave them."""
    state = _Iterate(mdp, 0, Progress())
    while True:
        yield state.backed_up.copy(), state.policy.copy()
        state.advance()
        state.back_up()


def policy_iteration(
    mdp: DecisionProcess, tol: float, max_iter: int, progress: Progress
) -> tuple[Array, int]:
    """Evaluate exactly, and change only the actions that are beaten by more than rounding."""
    return _improve(_Iterate(mdp, tol, progress), max_iter)


def modified_policy_iteration(
    mdp: DecisionProcess, tol: float, max_iter: int, progress: Progress
) -> tuple[Array, int]:
    """After each backup, some cheap sweeps under the greedy policy."""
    state, P, γ = _Iterate(mdp, tol, progress), mdp.P, mdp.discount
    chain, in_place, first_span = _empty_chain(mdp), False, state.span
    while state.goes_on(max_iter):
        span = state.span
        _gather(P.indptr, P.indices, P.data, state.rewards, γ, state.policy, in_place, chain)
        state.advance()
        if in_place:
            # Turning round after every sweep would take two sweeps to go once round a short loop.
            sweep = _sweep_forwards if state.n_iter % 2 else _sweep_backwards
            for _ in range(_SWEEPS_IN_PLACE):
                sweep(*chain, state.values)
        else:
            # Sweeps gain nothing past the goal, or while the policy is far from settled.
            enough = max(state.goal / 2, span * min(span / first_span, _FIRST_GAIN) / 2)
            for _ in range(_SWEEPS):
                change = _sweep(*chain, state.values, state.backed_up)
                state.advance()
                if change <= enough:
                    break
        state.back_up()
        if in_place:
            # The forecast alone is not enough: once news of a goal has spread, the span collapses.
            to_come = math.log(max(state.span / state.goal, 1)) / (1 - γ)
            if min(state.n_iter * _SWEEPS_IN_PLACE, to_come) > _SWEEPS_WORTH_A_FACTORISATION:
                return _improve(state, max_iter)
        elif state.n_iter >= 3 and state.span > max(span / 2 * γ**_SWEEPS, state.goal):
            # The chain mixes slowly. Sweeps in place converge from below, where v ≤ Tv.
            state.values[~mdp.terminal] += min(state.low, 0) / (1 - γ)
            state.back_up()
            in_place = True
    return state.result()


def _improve(state: _Iterate, max_iter: int) -> tuple[Array, int]:
    mdp, policy = state.mdp, state.policy.copy()
    states, seen = np.arange(mdp.n_states), set()
    while (key := hash(policy.tobytes())) not in seen and state.goes_on(max_iter):
        seen.add(key)
        found = evaluate(mdp, as_probabilities(policy, mdp.n_actions))
        state.values = found.values.copy()
        state.back_up()
        advantage = advantages(mdp, found.values).value
        beaten = advantage.max(axis=1) > advantage[states, policy] + 2 * found.residual
        policy = np.where(beaten, advantage.argmax(axis=1), policy)
    return state.result()


def _empty_chain(mdp: DecisionProcess) -> tuple[Array, Array, Array, Array]:
    """Room for any policy's rows side by side, with the discount multiplied in, and its rewards."""
    room = int(np.diff(mdp.P.indptr).reshape(mdp.R.shape).max(axis=1).sum())
    # Unsigned indices spare compiled code the test for negative ones.
    offsets, targets = np.zeros(mdp.n_states + 1, np.uint32), np.empty(room, np.uint32)
    return offsets, targets, np.empty(room), np.empty(mdp.n_states)


@jit(allocates=False)
def _back_up(
    indptr: Array, indices: Array, p: Array, r: Array, γ: float, v: Array, Tv: Array, policy: Array
) -> tuple[float, float, float]:
    n_actions = len(r) // len(v)
    low, high, size = np.inf, -np.inf, 0.0
    for s in range(len(v)):
        best, choice = -np.inf, 0
        for a in range(n_actions):
            row, expected = np.uint32(s * n_actions + a), 0.0
            for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
                expected += p[entry] * v[np.uint32(indices[entry])]
            q = r[row] + γ * expected
            choice = a if q > best else choice
            best = max(best, q)
        Tv[s], policy[s] = best, choice
        low, high, size = min(low, best - v[s]), max(high, best - v[s]), max(size, abs(best))
    return low, high, size


@jit(allocates=False)
def _gather(
    indptr: Array,
    indices: Array,
    p: Array,
    r: Array,
    γ: float,
    policy: Array,
    solve_loops: bool,
    chain: Any,
) -> None:
    """With `solve_loops`, a state's chance of staying put is solved for and leaves its row."""
    offsets, targets, weights, rewards = chain
    n_actions, filled = len(r) // len(policy), 0
    for s in range(len(policy)):
        row, first, scale = s * n_actions + policy[s], filled, 1.0
        for entry in range(indptr[row], indptr[row + 1]):
            if solve_loops and indices[entry] == s:
                scale = 1 / (1 - γ * p[entry])
            else:
                targets[filled], weights[filled] = indices[entry], γ * p[entry]
                filled += 1
        for entry in range(first, filled):
            weights[entry] *= scale
        offsets[s + 1], rewards[s] = filled, scale * r[row]


@jit(allocates=False)
def _sweep(offsets: Array, targets: Array, weights: Array, r: Array, v: Array, out: Array) -> float:
    """Gives the span of the changes."""
    low, high = np.inf, -np.inf
    for s in range(len(v)):
        out[s] = value = _one_state(offsets, targets, weights, r, v, s)
        low, high = min(low, value - v[s]), max(high, value - v[s])
    return high - low


@jit(allocates=False)
def _sweep_forwards(offsets: Array, targets: Array, weights: Array, r: Array, v: Array) -> None:
    for s in range(len(v)):
        v[s] = _one_state(offsets, targets, weights, r, v, s)


@jit(allocates=False)
def _sweep_backwards(offsets: Array, targets: Array, weights: Array, r: Array, v: Array) -> None:
    for s in range(len(v) - 1, -1, -1):
        v[s] = _one_state(offsets, targets, weights, r, v, s)


@jit(internal=True, allocates=False, inline=True)
def _one_state(offsets: Array, targets: Array, weights: Array, r: Array, v: Array, s: int) -> Any:
    total = r[np.uint32(s)]
    for entry in range(offsets[np.uint32(s)], offsets[np.uint32(s + 1)]):
        total += weights[entry] * v[targets[entry]]
    return total
