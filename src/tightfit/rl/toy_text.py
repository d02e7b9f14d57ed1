"""Reading the model out of one of Gymnasium's toy-text environments."""

from typing import Any

import numpy as np

from tightfit.core.extras import require_extra
from tightfit.rl.builders import tables
from tightfit.rl.problem.graph import can_reach, mixture


def describe(env: Any) -> dict[str, Any]:
    """The arguments of `MDP`, but for the discount."""
    require_extra("rl", "MDP.from_gymnasium")
    from tightfit.rl.environment import MDPEnv, step_limit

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
    from gymnasium import Env, Wrapper, wrappers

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
    from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv

    if isinstance(env, FrozenLakeEnv):
        return {
            "grid": ["".join(row) for row in np.asarray(env.desc).astype(str)],
            "arrows": "←↓→↑",
        }
    if isinstance(env, CliffWalkingEnv):
        return {"grid": [*["." * 12] * 3, "S" + "C" * 10 + "G"], "arrows": "↑→↓←"}
    return {}
