"""Discount 1: improve a policy that ends, and look for an upper bound that proves it optimal.

Where actions without reward can be repeated for ever, stopping there counts as one more action.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.proof.rounding import EPS
from tightfit.rl.problem.bellman import advantages
from tightfit.rl.problem.graph import can_reach, changes, end_components, mixture, steps_to
from tightfit.rl.problem.policy import (
    DivergenceError,
    PolicyEvaluation,
    as_probabilities,
    endings,
    evaluate,
    is_upper_bound,
)
from tightfit.rl.problem.process import DecisionProcess, entry_rows

# In units of the noise in the values.
_BONUSES = 4, 100, 10_000
# As shares of the tolerance.
_PLATEAU_STEPS = 1e-4, 1e-2, 1e-6
# Beyond so many steps the bonuses add up to more than the values.
_MOST_STEPS = 1e14
_MERGED_SWEEPS = 30
_BOUND_ITERATIONS = 10_000


class EpisodicSolver:
    """Policy iteration with up to `sweeps` of value iteration between exact evaluations."""

    def __init__(self, mdp: DecisionProcess, sweeps: int, progress: Progress) -> None:
        self._mdp, self._sweeps, self._progress = mdp, sweeps, progress
        self._idle, self._component = end_components(mdp.P, mdp.available & (mdp.R == 0))
        self._may_stop, self._stop = self._idle.any(axis=1), mdp.n_actions
        self._states = np.arange(mdp.n_states)

    def solve(self, tol: float, max_iter: int, guess: Array | None) -> tuple[Array, Array, int]:
        """A policy, a candidate for the upper bound, and the number of iterations."""
        policy = self._first_policy()
        if guess is not None:
            # Follow the guessed values wherever that can end. The mixture then ends too.
            greedy, _ = self._greedy(policy, guess, self._mdp.R, tol)
            policy = np.where(self._trapped(greedy), policy, greedy)
        policy, found, n_iter = self._improve(policy, self._mdp.R, max_iter)
        bound = self._upper_bound(policy, found, tol) if n_iter < max_iter else found.values
        return np.where(policy == self._stop, self._idle.argmax(axis=1), policy), bound, n_iter

    def _first_policy(self) -> Array:
        """Head for a terminal state, or else for the next best place to stop."""
        mdp, P = self._mdp, self._mdp.P
        policy, links = np.full(mdp.n_states, -1), mixture(P, mdp.available)
        for targets in (mdp.terminal, endings(mdp) & self._may_stop, self._may_stop):
            policy[targets & (policy < 0)] = self._stop
            distance = steps_to(policy >= 0, links)
            ahead = np.minimum(distance, mdp.n_states)
            nearest = np.minimum.reduceat(ahead[P.indices], P.indptr[:-1]).reshape(mdp.R.shape)
            nears = mdp.available & (nearest < distance[:, None])
            choice = np.where(nears, (P @ ahead).reshape(mdp.R.shape), np.inf).argmin(axis=1)
            policy = np.where((policy < 0) & np.isfinite(distance), choice, policy)
            if policy.min() >= 0:
                return policy
        raise DivergenceError(
            f"The values diverge: from state {policy.argmin()} no policy ends, and rewards never "
            "stop. Give the MDP terminal states that can be reached, or a discount below 1."
        )

    def _improve(
        self, policy: Array, rewards: Array, max_iter: int, max_steps: float = np.inf
    ) -> tuple[Array, PolicyEvaluation, int]:
        n_iter, seen = 0, set()
        while True:
            seen.add(hash(policy.tobytes()))
            found = evaluate(self._mdp, as_probabilities(policy, self._stop), rewards)
            if n_iter >= max_iter or abs(found.steps).max() > max_steps:
                return policy, found, n_iter
            better, values, noise = policy, found.values, _noise(found)
            for _ in range(min(self._sweeps, max_iter - n_iter)):
                better, rise = self._greedy(better, values, rewards, noise)
                values, n_iter = values + rise, n_iter + 1
                self._progress.update(f"iteration {n_iter}, values rose by {rise.max():.2g}")
                if rise.max() <= noise:
                    break
            if self._trapped(better).any():
                better = self._surely_better(policy, found, rewards, noise)
            if hash(better.tobytes()) in seen:
                return policy, found, n_iter
            policy = better

    def _surely_better(
        self, policy: Array, found: PolicyEvaluation, rewards: Array, noise: float
    ) -> Array:
        """Change only what rounding cannot explain. A loop that this closes gains on each round."""
        margin = 2 * (found.bounds.high - found.bounds.low).max() + 4 * noise
        better, _ = self._greedy(policy, found.values, rewards, margin)
        trapped = self._trapped(better)
        if trapped.any():
            raise DivergenceError(
                f"The values diverge: from state {trapped.argmax()} a policy can collect rewards "
                "for ever. Use a discount below 1."
            )
        return better

    def _greedy(
        self, policy: Array, values: Array, rewards: Array, margin: float
    ) -> tuple[Array, Array]:
        """The policy with the actions replaced that lose by over `margin`, and its advantages."""
        stopping = np.where(self._may_stop, -values, -np.inf)
        advantage = np.column_stack([advantages(self._mdp, values, rewards).value, stopping])
        best = advantage.argmax(axis=1)
        beaten = advantage[self._states, best] > advantage[self._states, policy] + margin
        policy = np.where(beaten, best, policy)
        return policy, advantage[self._states, policy]

    def _trapped(self, policy: Array) -> Array:
        chain = mixture(self._mdp.P, as_probabilities(policy, self._stop))
        return ~can_reach(policy == self._stop, chain)

    def _upper_bound(self, policy: Array, found: PolicyEvaluation, tol: float) -> Array:
        """The lowest of the candidates, which are tried until one is low enough."""
        bound, excess = found.values, np.inf
        for candidate in self._candidates(policy, found, tol):
            rise = (candidate - found.values).max()
            if rise < excess and is_upper_bound(self._mdp, candidate):
                bound, excess = candidate, rise
            if excess <= tol / 2:
                break
        return bound

    def _candidates(self, policy: Array, found: PolicyEvaluation, tol: float) -> Iterator[Array]:
        mdp = self._mdp
        yield from self._with_bonus(policy, found, ~self._idle, tol)
        tried = {plateaus(mdp, self._idle, found.values, 0).max()}
        for share in _PLATEAU_STEPS:
            labels = plateaus(mdp, self._idle, found.values, share * tol)
            if labels.max() in tried:
                continue
            tried.add(labels.max())
            merged, root, leaves = merge(mdp, self._idle, labels)
            solver = EpisodicSolver(merged, _MERGED_SWEEPS, self._progress)
            # Free moves can close a loop that gains.
            with suppress(DivergenceError):
                best = solver._improve(solver._first_policy(), merged.R, _BOUND_ITERATIONS)
                for candidate in solver._with_bonus(*best[:2], leaves & ~solver._idle, tol):
                    yield candidate[root]

    def _with_bonus(
        self, policy: Array, found: PolicyEvaluation, paid: Array, tol: float
    ) -> Iterator[Array]:
        """The optimal values when each `paid` action earns just enough more to outweigh noise."""
        for factor in _BONUSES:
            rewards = self._mdp.R + factor * max(_noise(found), EPS * tol) * paid
            try:
                _, raised, _ = self._improve(policy, rewards, _BOUND_ITERATIONS, _MOST_STEPS)
            except DivergenceError:
                # Some loop costs less than its bonus.
                return
            if abs(raised.steps).max() > _MOST_STEPS:
                return
            yield self._equalised(raised.values)

    def _equalised(self, values: Array) -> Array:
        """States that reach each other for nothing get exactly the same value."""
        tops = np.zeros(self._component.max() + 1)
        np.maximum.at(tops, self._component, values)
        return np.where(self._may_stop, tops[self._component], values)


def _noise(found: PolicyEvaluation) -> float:
    return float(2 * found.residual + 4 * EPS * abs(found.values).max())


def plateaus(mdp: DecisionProcess, idle: Array, values: Array, step: float) -> Array:
    """A label for each state. `idle` actions join states, as do free ones across a small `step`."""
    rows, targets = entry_rows(mdp.P), mdp.P.indices
    sources = rows // mdp.n_actions
    free = (mdp.available & (mdp.R == 0)).ravel()[rows] & ~mdp.terminal[targets]
    joins = idle.ravel()[rows] | (free & (abs(values[sources] - values[targets]) < step))
    entries = np.ones(joins.sum()), (sources[joins], targets[joins])
    links = sparse.csr_array(entries, shape=(mdp.n_states, mdp.n_states))
    return np.asarray(csgraph.connected_components(links, directed=False)[1])


def merge(mdp: DecisionProcess, idle: Array, labels: Array) -> tuple[DecisionProcess, Array, Array]:
    """Every transition leads to its plateau's root, and `idle` actions stay put.

    On a plateau a policy can go on for 1e20 steps at no loss, and no bonus on each step is small
    enough for that. Once the plateau is one state, steps within it need none. Merging only adds
    free moves, so no value falls.

    Two more actions lead from the root down a binary tree, to the member that is to act. Returns
    the new process, each state's root, and the actions that need a bonus.
    """
    (n, n_actions), rows = mdp.R.shape, entry_rows(mdp.P)
    sources = rows // n_actions
    leaves = mdp.available & ((mdp.R != 0) | changes(mdp.P, labels))
    root, children = _trees(labels, (leaves | idle).any(axis=1))

    targets = np.where(idle.ravel()[rows], sources, root[mdp.P.indices])
    descents = np.arange(n)[:, None] * (n_actions + 2) + n_actions + np.arange(2)
    places = np.r_[rows + 2 * sources, descents.ravel()], np.r_[targets, abs(children).ravel()]
    P = sparse.csr_array((np.r_[mdp.P.data, np.ones(2 * n)], places), (n * (n_actions + 2), n))
    available = np.column_stack([leaves | idle, children >= 0])
    R, leaves = (np.pad(table, ((0, 0), (0, 2))) for table in (mdp.R, leaves))
    return DecisionProcess(P, R, 1, terminal=mdp.terminal, available=available), root, leaves


def _trees(labels: Array, acts: Array) -> tuple[Array, Array]:
    """Each state's root, and its two children or −1. A state that never acts leads to its root."""
    order = np.flatnonzero(acts)[np.argsort(labels[acts], kind="stable")]
    first, last = (np.searchsorted(labels[order], labels, side) for side in ("left", "right"))
    root, children = order[first], np.full((len(labels), 2), -1)
    places = (2 * np.arange(len(order)) - first[order])[:, None] + np.array([1, 2])
    children[order] = np.where(places < last[order, None], order.take(places, mode="clip"), -1)
    children[~acts, 0] = root[~acts]
    return root, children
