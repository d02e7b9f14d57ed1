"""An MDP as a Gymnasium environment, and the model in one of Gymnasium's toy-text ones."""

from typing import Any

import numpy as np
from gymnasium import Env, Wrapper, error, spaces, wrappers
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv

from tightfit.rl.problem.graph import can_reach, mixture
from tightfit.rl.problem.process import DecisionProcess, tables


class MDPEnv(Env[int, int]):
    """Observations are states. `info["action_mask"]` marks the actions that can be taken."""

    def __init__(self, mdp: DecisionProcess, max_steps: int | None) -> None:
        self.mdp, self.max_steps = mdp, max_steps
        self.observation_space: Any = spaces.Discrete(mdp.n_states)
        self.action_space: Any = spaces.Discrete(mdp.n_actions)
        self._cumulative_start = np.cumsum(mdp.start)
        self._state: int | None = None
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = self._draw(self._cumulative_start), 0
        return self._state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        mdp, state = self.mdp, self._state
        if state is None:
            raise error.ResetNeeded("Call reset before step.")
        if not (self.action_space.contains(action) and mdp.available[state, action]):
            raise ValueError(f"Action {action} is not available in state {state}.")
        row = state * mdp.n_actions + int(action)
        first, last = mdp.P.indptr[row : row + 2]
        entry = first + self._draw(np.cumsum(mdp.P.data[first:last]))
        each = mdp._transition_rewards
        reward = float(each[entry] if len(each) else mdp.R[state, action])
        self._state, self._steps = int(mdp.P.indices[entry]), self._steps + 1
        truncated = self.max_steps is not None and self._steps >= self.max_steps
        return self._state, reward, bool(mdp.terminal[self._state]), truncated, self._info()

    def _draw(self, cumulative: Any) -> int:
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], "right"))

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.mdp.available[self._state].astype(np.int8)}


def step_limit(env: Any) -> int | None:
    """The number of steps at which the environment truncates an episode, where it says so."""
    limits = []
    while isinstance(env, Wrapper):
        if isinstance(env, wrappers.TimeLimit):
            # `spec` is None for an environment that was not registered.
            limits.append(env._max_episode_steps)
        env = env.env
    if isinstance(env, MDPEnv) and env.max_steps is not None:
        limits.append(env.max_steps)
    return min(limits, default=None)


def mdp_arguments(env: Any) -> dict[str, Any]:
    """The arguments of `MDP`, but for the discount."""
    inner = _unwrapped(env)
    if isinstance(inner, MDPEnv):
        parameters = inner.mdp.get_params() | {"max_steps": step_limit(env)}
        return {name: value for name, value in parameters.items() if name != "discount"}
    name = type(inner).__name__
    if not hasattr(inner, "P"):
        raise ValueError(f"{name} has no table of transitions, P. An agent can learn without one.")
    if getattr(inner, "fickle_passenger", False):
        raise ValueError(f"{name}'s table of transitions leaves out the fickle passenger.")

    n_states, n_actions = int(inner.observation_space.n), int(inner.action_space.n)
    outcomes = [
        (state * n_actions + action, *outcome)
        for state in range(n_states)
        for action in range(n_actions)
        for outcome in inner.P[state][action]
        if outcome[0] != 0
    ]
    pairs, chances, targets, rewards, ends = map(np.array, zip(*outcomes, strict=True))
    P, R = tables(pairs, targets, chances.astype(float), rewards, n_states, n_actions)
    terminal = np.isin(np.arange(n_states), targets[ends.astype(bool)])
    start = getattr(inner, "initial_state_distrib", None)

    # Gymnasium ends episodes on transitions, and an MDP in states. They must agree where it counts.
    first = ~terminal if start is None else np.asarray(start) > 0
    visited = can_reach(first, mixture(P, np.tile(~terminal[:, None], n_actions)).T) & ~terminal
    passed = targets[visited[pairs // n_actions] & terminal[targets] & ~ends.astype(bool)]
    for state in passed[:1]:
        raise ValueError(f"In {name}, entering state {state} ends only some episodes.")
    described = {"P": P, "R": R, "terminal": terminal, "start": start}
    return described | {"max_steps": step_limit(env)} | _picture(inner)


def _unwrapped(env: Any) -> Any:
    """The innermost environment, if the wrappers leave its observations and rewards alone."""
    if not isinstance(env, Env):
        raise TypeError(f"Expected an environment from gymnasium.make; got {env!r:.60}.")
    harmless = (
        wrappers.TimeLimit,
        wrappers.OrderEnforcing,
        wrappers.PassiveEnvChecker,
        wrappers.RecordEpisodeStatistics,
        wrappers.RecordVideo,
    )
    while isinstance(env, Wrapper):
        if not isinstance(env, harmless):
            raise ValueError(
                f"The wrapper {type(env).__name__} may change what the table of transitions says. "
                "Pass env.unwrapped for the model without it."
            )
        env = env.env
    return env


def _picture(env: Any) -> dict[str, Any]:
    if isinstance(env, FrozenLakeEnv):
        return {"grid": list(map("".join, np.asarray(env.desc, str))), "arrows": "←↓→↑"}
    if isinstance(env, CliffWalkingEnv):
        return {"grid": [*["." * 12] * 3, "S" + "C" * 10 + "G"], "arrows": "↑→↓←"}
    return {}
