"""Running episodes: in compiled code on an MDP, and step by step on a Gymnasium environment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.random import uniform
from tightfit.core.data import draw_seed
from tightfit.core.memory import require_memory
from tightfit.core.names import require_extra
from tightfit.core.parameters import check_integer
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.rl.agents.learner import LearnerState, UpdateRule, act, draw, finish, observe
from tightfit.rl.agents.observations import Bins, Observations
from tightfit.rl.problem.process import DecisionProcess

_DEFAULT_MAX_STEPS = 10_000
_STEPS_PER_CALL = 200_000
_STEPS_BETWEEN_REPORTS = 1024
_RECENT = 100
_BYTES_PER_ENTRY = 56
# Numba would compile each function again for a literal 0, and again for an int32.
_int64: Callable[[Any], Any] = np.int64


class EpisodeLog(NamedTuple):
    """For each episode: the rates that it is run with, and how it went."""

    α: Array
    ε: Array
    returns: Array
    discounted: Array
    lengths: Array
    terminated: Array


class TabularEnv:
    """An MDP or an environment, as the tables of an agent see it."""

    def __init__(self, env: Any, max_steps: int | None, bins: Bins | None) -> None:
        self.env, self.first_action = env, 0
        self.mdp = env if isinstance(env, DecisionProcess) else None
        limit = self.mdp.max_steps if self.mdp else self._read_environment()
        if self.mdp:
            self.observations = Observations((self.mdp.n_states,), np.zeros(1), np.zeros(1))
            self.available, self.terminal = self.mdp.available, self.mdp.terminal
        else:
            self.observations = seen = Observations.of_space(env.observation_space, bins)
            require_memory(
                _BYTES_PER_ENTRY * min(seen.n_states, 10**30) * int(env.action_space.n),
                f"A table over {len(seen.shape)} dimensions of up to {max(seen.shape):,} values",
                "Use fewer bins, or fewer of the observations.",
            )
            self.available = np.ones((seen.n_states, env.action_space.n), bool)
            self.terminal = np.zeros(seen.n_states, bool)
        if max_steps is not None:
            limit = min(check_integer("max_steps", max_steps, at_least=1), limit or max_steps)
        self.max_steps = int(limit or _DEFAULT_MAX_STEPS)

    def _read_environment(self) -> int | None:
        require_extra("rl", "Learning in an environment")
        import gymnasium

        from tightfit.rl.environment import MDPEnv, step_limit

        env = self.env
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"Expected an MDP, or one environment of Gymnasium; got {env!r:.60}.")
        if not isinstance(env.action_space, gymnasium.spaces.Discrete):
            raise ValueError(f"The actions must be Discrete; got {env.action_space}.")
        self.first_action = int(env.action_space.start)
        inner = env.unwrapped
        if isinstance(inner, MDPEnv) and env.observation_space is inner.observation_space:
            self.mdp = inner.mdp if env.action_space is inner.action_space else None
        return step_limit(env)

    def memory(self, table: Array, values: Array, random_state: Any) -> LearnerState:
        """Room to learn `values`, which is changed in place, while acting by `table`."""
        steps = self.max_steps
        require_memory(24 * steps, f"An episode of {steps:,} steps", "Lower max_steps.")
        counts = np.zeros(values.size, np.int64), np.zeros(values.size), np.zeros(values.size)
        episode = np.empty(steps + 1, np.int64), np.empty(steps)
        stream = np.random.SeedSequence(draw_seed(random_state)).generate_state(1, np.uint64)
        return LearnerState(table, values.reshape(-1), *counts, *episode, stream)

    def run(
        self,
        method: UpdateRule,
        memory: LearnerState,
        observations: Observations,
        rates: tuple[Array, Array],
        progress: Progress,
    ) -> EpisodeLog:
        """One episode for each pair of `rates`."""
        count = len(rates[0])
        returns, discounted = np.zeros((2, count))
        log = EpisodeLog(*rates, returns, discounted, np.zeros(count, int), np.zeros(count, bool))

        def report(done: int) -> None:
            recent = returns[max(0, done - _RECENT) : done]
            mean = f", mean return of the last {len(recent)}: {recent.mean():.4g}" if done else ""
            progress.update(f"episode {done:,} of {count:,}{mean}")

        if isinstance(self.env, DecisionProcess):
            model, done = _model(self.env), 0
            while done < count:
                done = _simulate(model, method, memory, log, done)
                report(done)
        else:
            self._interact(method, memory, observations.state, log, report)
        progress.say(f"{count:,} episodes, {log.lengths.sum():,} steps")
        return log

    def _interact(
        self,
        method: UpdateRule,
        memory: LearnerState,
        state_of: Callable[[Any], int],
        log: EpisodeLog,
        report: Callable[[int], None],
    ) -> None:
        table, values, visits, _, _, entries, rewards, stream = memory
        n_actions = table.shape[1]
        rule, γ, steps, seed = method.rule, method.discount, 0, int(uniform(stream) * 2**53)
        for episode, (α, ε) in enumerate(zip(log.α.tolist(), log.ε.tolist(), strict=True)):
            state = state_of(self.env.reset(seed=None if episode else seed)[0])
            action = act(rule, table, state, ε, stream)
            for t in range(self.max_steps):
                if (steps := steps + 1) % _STEPS_BETWEEN_REPORTS == 0:
                    report(episode)
                entries[t] = entry = state * n_actions + action
                seen, reward, ended, truncated, _ = self.env.step(self.first_action + action)
                rewards[t] = reward = float(reward)
                ended = bool(ended)
                # A final observation is never looked up, and need not lie in the space.
                state = state if ended else state_of(seen)
                action = observe(
                    rule, γ, α, ε, table, values, visits, stream, entry, reward, state, ended
                )
                if ended or truncated:
                    break
            total, log.discounted[episode] = finish(method, memory, α, ε, t + 1, state, ended)
            if not np.isfinite(total):
                raise ValueError(f"In episode {episode}, the environment's rewards sum to {total}.")
            log.returns[episode], log.lengths[episode] = total, t + 1
            log.terminated[episode] = ended


def _model(mdp: DecisionProcess) -> tuple[Array, ...]:
    """The arrays that `_simulate` reads. Each entry of P has its reward and a running total."""
    P, rewards = mdp.P, mdp._transition_rewards
    if len(rewards) == 0:
        rewards = mdp.R.ravel().repeat(np.diff(P.indptr))
        rewards.flags.writeable = False
    cumulative = P.data.copy()
    _add_up_rows(P.indptr, cumulative)
    return P.indptr, P.indices, cumulative, rewards, mdp.terminal, np.cumsum(mdp.start)


@jit
def _add_up_rows(indptr: Array, data: Array) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row] + 1, indptr[row + 1]):
            data[entry] += data[entry - 1]


@jit
def _simulate(
    model: Any, method: UpdateRule, memory: LearnerState, log: EpisodeLog, episode: int
) -> int:
    """Run episodes from this one on, for a moment. Returns the number of the next."""
    indptr, targets, cumulative, payments, terminal, start = model
    table, values, visits, _, _, entries, rewards, stream = memory
    rule, γ, steps = method.rule, method.discount, 0
    while episode < len(log.α) and steps < _STEPS_PER_CALL:
        α, ε = log.α[episode], log.ε[episode]
        state, t = draw(start, _int64(0), len(start), stream), _int64(0)
        action, ended = act(rule, table, state, ε, stream), terminal[state]
        while not ended and t < len(rewards):
            entries[t] = entry = state * table.shape[1] + action
            outcome = draw(cumulative, _int64(indptr[entry]), _int64(indptr[entry + 1]), stream)
            rewards[t] = reward = payments[outcome]
            state, t = _int64(targets[outcome]), t + 1
            ended = terminal[state]
            action = observe(
                rule, γ, α, ε, table, values, visits, stream, entry, reward, state, ended
            )
        earned = finish(method, memory, α, ε, t, state, ended)
        log.returns[episode], log.discounted[episode] = earned
        log.lengths[episode], log.terminated[episode] = t, ended
        episode, steps = episode + 1, steps + t + 1
    return episode
