"""An MDP as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from tightfit.rl.mdp import MDP


class MDPEnv(gymnasium.Env[int, int]):
    """Observations are states. `info["action_mask"]` marks the actions that can be taken."""

    def __init__(self, mdp: MDP, max_steps: int | None) -> None:
        self.mdp, self.max_steps = mdp, max_steps
        spaces: Any = gymnasium.spaces
        self.observation_space = spaces.Discrete(mdp.n_states)
        self.action_space = spaces.Discrete(mdp.n_actions)
        self._cumulative_start = np.cumsum(mdp.start)
        self._state: int | None = None
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Begin an episode."""
        super().reset(seed=seed)
        self._state, self._steps = self._draw(self._cumulative_start), 0
        return self._state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take an action."""
        mdp, state = self.mdp, self._state
        if state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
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
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            # `spec` is None for an environment that was not registered.
            limits.append(env._max_episode_steps)
        env = env.env
    if isinstance(env, MDPEnv) and env.max_steps is not None:
        limits.append(env.max_steps)
    return min(limits, default=None)
