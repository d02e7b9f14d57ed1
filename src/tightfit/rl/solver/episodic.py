"""Discount 1: improve a policy that ends, and look for a ceiling that proves it optimal.

Where actions without reward can be repeated for ever, stopping there counts as one more action.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.proof.rounding import EPS
from tightfit.rl.mdp import MDP
from tightfit.rl.problem.bellman import advantages
from tightfit.rl.problem.episodic import endings, is_ceiling
from tightfit.rl.problem.graph import can_reach, end_components, mixture, steps_to
from tightfit.rl.problem.policy import DivergenceError, Evaluation, as_probabilities, evaluate
from tightfit.rl.solver.plateaus import merge, plateaus

# In units of the noise in the values.
_BONUSES = 4, 100, 10_000
# As shares of the tolerance.
_PLATEAU_STEPS = 1e-4, 1e-2, 1e-6
# Beyond so many steps the bonuses add up to more than the values.
_LINGERING = 1e14
_MERGED_SWEEPS = 30
_CEILING_ITERATIONS = 10_000


class EpisodicSolver:
    """Policy iteration with up to `sweeps` of value iteration between exact evaluations."""

    def __init__(self, mdp: MDP, sweeps: int, progress: Progress) -> None:
        self._mdp, self._sweeps, self._progress = mdp, sweeps, progress
        self._idle, self._component = end_components(mdp.P, mdp.available & (mdp.R == 0))
        self._may_stop, self._stop = self._idle.any(axis=1), mdp.n_actions
        self._states = np.arange(mdp.n_states)

    def solve(self, tol: float, max_iter: int) -> tuple[Array, Array, int]:
        """A policy, a candidate for the ceiling, and the number of iterations."""
        policy, found, n_iter = self._improve(self._first_policy(), self._mdp.R, max_iter)
        ceiling = self._ceiling(policy, found, tol) if n_iter < max_iter else found.values
        return np.where(policy == self._stop, self._idle.argmax(axis=1), policy), ceiling, n_iter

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
    ) -> tuple[Array, Evaluation, int]:
        n_iter, seen = 0, set()
        while True:
            seen.add(hash(policy.tobytes()))
            found = evaluate(self._mdp, as_probabilities(policy, self._stop), rewards)
            if n_iter >= max_iter or _lingers(found, max_steps):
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
        self, policy: Array, found: Evaluation, rewards: Array, noise: float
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

    def _ceiling(self, policy: Array, found: Evaluation, tol: float) -> Array:
        """The lowest of the offers, which are made until one is low enough."""
        ceiling, excess = found.values, np.inf
        for offer in self._offers(policy, found, tol):
            rise = (offer - found.values).max()
            if rise < excess and is_ceiling(self._mdp, offer):
                ceiling, excess = offer, rise
            if excess <= tol / 2:
                break
        return ceiling

    def _offers(self, policy: Array, found: Evaluation, tol: float) -> Iterator[Array]:
        mdp = self._mdp
        yield from self._with_bonus(policy, found, ~self._idle, tol)
        tried = {plateaus(mdp, self._idle, found.values, 0).max()}
        for share in _PLATEAU_STEPS:
            labels = plateaus(mdp, self._idle, found.values, share * tol)
            if labels.max() in tried:
                continue
            tried.add(labels.max())
            merged = merge(mdp, self._idle, labels)
            solver = EpisodicSolver(merged.mdp, _MERGED_SWEEPS, self._progress)
            # Free moves can close a loop that gains.
            with suppress(DivergenceError):
                best = solver._improve(solver._first_policy(), merged.mdp.R, _CEILING_ITERATIONS)
                for offer in solver._with_bonus(*best[:2], merged.leaves & ~solver._idle, tol):
                    yield offer[merged.root]

    def _with_bonus(
        self, policy: Array, found: Evaluation, paid: Array, tol: float
    ) -> Iterator[Array]:
        """The optimal values when each `paid` action earns just enough more to outweigh noise."""
        for factor in _BONUSES:
            rewards = self._mdp.R + factor * max(_noise(found), EPS * tol) * paid
            try:
                _, raised, _ = self._improve(policy, rewards, _CEILING_ITERATIONS, _LINGERING)
            except DivergenceError:
                # Some loop costs less than its bonus.
                return
            if _lingers(raised, _LINGERING):
                return
            yield self._levelled(raised.values)

    def _levelled(self, values: Array) -> Array:
        """States that reach each other for nothing get exactly the same value."""
        tops = np.zeros(self._component.max() + 1)
        np.maximum.at(tops, self._component, values)
        return np.where(self._may_stop, tops[self._component], values)


def _noise(found: Evaluation) -> float:
    return float(2 * found.residual + 4 * EPS * abs(found.values).max())


def _lingers(found: Evaluation, max_steps: float) -> bool:
    return bool(abs(found.steps).max() > max_steps)
