"""What the tabular agents share: their view of an environment, their record, and their checks."""

import math
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_integer, check_number
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate
from tightfit.rl.agents import rules, schedules
from tightfit.rl.agents.episodes import World
from tightfit.rl.agents.learner import NO_LEARNING, Memory, Method
from tightfit.rl.agents.observations import Bins, Observations
from tightfit.rl.choices import random_stream
from tightfit.rl.mdp import MDP
from tightfit.rl.planning import DEFAULT_TOL
from tightfit.rl.problem.inputs import policy_table
from tightfit.rl.returns import return_estimate

_DEFAULT_DISCOUNT = 0.99
_BYTES_PER_ENTRY = 56
_BYTES_PER_EPISODE = 64
_LAST_SHARE = 0.1


class Agent(CertifiedEstimator):
    """A learner whose knowledge is a table with a row for each state."""

    discount: float | None
    learning_rate: Any
    bins: Bins | None
    random_state: Any
    verbose: bool
    policy_: Array

    _default_learning_rate: Any = schedules.ExponentialDecay(0.5, 0.01)

    def evaluate(
        self,
        env: Any,
        episodes: int = 1000,
        *,
        max_steps: int | None = None,
        random_state: Any = 0,
    ) -> Certificate:
        """An estimate of the return of `policy_` over fresh episodes, with its 95% interval."""
        check_is_fitted(self)
        episodes, world = _check_episodes(episodes), World(env, max_steps)
        table = np.cumsum(self._policy_in(world), axis=1)
        # Other episodes than those of a fit with the same seed.
        memory = world.memory(table, np.zeros(1), ~random_stream(random_state))
        method, progress = Method(NO_LEARNING, self.discount_), Progress("evaluate", self.verbose)
        rates = np.zeros(episodes), np.zeros(episodes)
        record = world.run(method, memory, self._observations(), rates, progress)
        return return_estimate(record, episodes, "fresh", "")

    def _certify_on(self, env: Any, tol: float | None) -> Certificate:
        check_is_fitted(self)
        if not isinstance(env, MDP):
            return self.evaluate(env)
        return self._certify_model(env, self._policy_in(World(env, None)), tol or DEFAULT_TOL)

    def _certify_model(self, mdp: MDP, policy: Array, tol: float) -> Certificate:
        raise NotImplementedError

    def _discount_note(self, mdp: MDP) -> str:
        note = f"The agent learned at discount {self.discount_}, and the MDP's is {mdp.discount}."
        return note if mdp.discount != self.discount_ else ""

    def _enter(self, env: Any, max_steps: int | None) -> tuple[World, Array]:
        """Take note of the environment's spaces. Also returns which actions are available."""
        world = World(env, max_steps)
        seen = _observations_of(world, self.bins)
        require_memory(
            _BYTES_PER_ENTRY * min(seen.n_states, 10**30) * world.n_actions,
            f"A table over {len(seen.shape)} dimensions of up to {max(seen.shape):,} values",
            "Use fewer bins, or fewer of the observations.",
        )
        inherited = _DEFAULT_DISCOUNT if world.mdp is None else world.mdp.discount
        discount = inherited if self.discount is None else self.discount
        self.discount_ = check_number("discount", discount, at_least=0, at_most=1)
        self.observation_shape_, self.first_action_ = seen.shape, world.first_action
        self._cells_ = np.array([seen.low, seen.width])
        return world, _available(world, seen.n_states)

    def _train(self, world: World, method: Method, memory: Memory, episodes: int, ε: Any) -> None:
        episodes = _check_episodes(episodes)
        rates = self._learning_rates(episodes), schedules.rates("epsilon", ε, episodes)
        progress = Progress(type(self).__name__, self.verbose)
        record = world.run(method, memory, self._observations(), rates, progress)
        if not np.isfinite(memory.values[memory.visits > 0]).all():
            raise ValueError("The values diverged. Lower learning_rate.")
        self.returns_, self.lengths_ = record.returns, record.lengths
        note = "The agent was still exploring." if rates[1][-1] > 0 else ""
        self._record(
            return_estimate(record, math.ceil(_LAST_SHARE * episodes), "training", note), ""
        )

    def _learning_rates(self, episodes: int) -> Array:
        rate = self._default_learning_rate if self.learning_rate is None else self.learning_rate
        if isinstance(rate, str) and rate == "average":
            return np.full(episodes, rules.AVERAGE)
        return schedules.rates("learning_rate", rate, episodes)

    def _observations(self) -> Observations:
        return Observations(self.observation_shape_, *self._cells_)

    def _policy_in(self, world: World) -> Array:
        """`policy_` as probabilities, if `world` has the spaces that it was learned in."""
        own, n_actions = self._observations(), self._n_actions()
        seen = own if isinstance(world.env, MDP) else _observations_of(world, self.bins)
        n_states = world.env.n_states if isinstance(world.env, MDP) else seen.n_states
        if (n_states, world.n_actions) != (own.n_states, n_actions):
            raise ValueError(
                f"The agent knows {own.n_states:,} states and {n_actions} actions, but was given "
                f"{n_states:,} states and {world.n_actions} actions."
            )
        return table_of(self.policy_, world, _available(world, n_states))

    def _n_actions(self) -> int:
        raise NotImplementedError

    def _check_state(self) -> None:
        shape = self.observation_shape_
        if not (isinstance(shape, tuple) and all(type(n) is int and n > 0 for n in shape)):
            raise ValueError("observation_shape_ is not a shape")
        if not np.isfinite(self._require_array("_cells_", (2, len(shape)))).all():
            raise ValueError("the bins are not finite")
        if type(self.first_action_) is not int or type(self.discount_) is not float:
            raise ValueError("first_action_ or discount_ is of the wrong type")
        self._require_array("lengths_", self._require_array("returns_", (None,)).shape, "i")


def table_of(policy: Any, world: World, available: Array) -> Array:
    """A policy for this world, as checked probabilities."""
    terminal = np.zeros(len(available), bool) if world.mdp is None else world.mdp.terminal
    return policy_table(policy, available, terminal)


def _observations_of(world: World, bins: Bins | None) -> Observations:
    if world.mdp is not None:
        return Observations.numbered(world.mdp.n_states)
    return Observations.of_space(world.env.observation_space, bins)


def _available(world: World, n_states: int) -> Array:
    return np.ones((n_states, world.n_actions), bool) if world.mdp is None else world.mdp.available


def _check_episodes(episodes: Any) -> int:
    count = check_integer("episodes", episodes, at_least=1)
    require_memory(_BYTES_PER_EPISODE * count, f"A record of {count:,} episodes", "Run fewer.")
    return count
