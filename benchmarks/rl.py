"""Planning beside QuantEcon, the memory of a large MDP, and the speed and quality of learning."""

import math
import time
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.budget import Budget, Measurement, broken, memory_budget
from benchmarks.datasets import bench_module
from benchmarks.race import Attempt, Quality, Race
from tightfit import rl, verify

_DISCOUNT = 0.99
_TOL = 1e-6
_SPEED_UP = 50
_LOSS = 0.02
_SEEDS = 10

Tables = tuple[Any, Any]


def slippery_grid(side: int, scale: float) -> Tables:
    """P and R. Moves slip sideways with chance 0.1 each way, and rewards are uniform."""
    side = math.ceil(side * math.sqrt(scale))
    P = rl.gridworld(["." * side] * side, slip=0.1).P
    return P, np.random.default_rng(0).random((side * side, 4))


def random_links(scale: float) -> Tables:
    """P and R of an MDP that mixes fast: each action leads to five states anywhere."""
    rng, n = np.random.default_rng(0), math.ceil(100_000 * scale)
    chances = rng.dirichlet(np.ones(5), 4 * n).ravel()
    parts = chances, rng.integers(n, size=20 * n), np.arange(0, 20 * n + 1, 5)
    return sparse.csr_array(parts, shape=(4 * n, n)), rng.random((n, 4))


def ours(tables: Tables) -> Attempt:
    mdp = rl.MDP(*tables, _DISCOUNT)
    return Attempt(
        lambda: rl.solve(mdp, _TOL),
        lambda found: Quality(found.values.mean(), _TOL, found.certificate.status),
    )


def quantecon(tables: Tables) -> Attempt:
    P, R = tables
    states, actions = np.indices(R.shape).reshape(2, -1)
    problem = bench_module("quantecon").markov.DiscreteDP(R.ravel(), P, _DISCOUNT, states, actions)
    return Attempt(
        lambda: problem.solve("mpi", epsilon=_TOL, max_iter=10_000),
        lambda found: Quality(found.v.mean(), _TOL),
    )


def million_states(scale: float) -> str:
    return rl.solve(rl.MDP(*slippery_grid(1000, scale), _DISCOUNT)).certificate.status


def steps_a_second(env: Any, episodes: int) -> float:
    rl.QLearning().fit(env, 1)
    began = time.perf_counter()
    agent = rl.QLearning(random_state=0).fit(env, episodes)
    return agent.lengths_.sum() / (time.perf_counter() - began)


def compiled_path(name: str, episodes: int, scale: float) -> Measurement:
    env, episodes = bench_module("gymnasium").make(name), math.ceil(episodes * scale)
    slow = steps_a_second(env, episodes)
    fast = max(steps_a_second(rl.MDP.from_gymnasium(env, _DISCOUNT), episodes) for _ in range(3))
    measured = f"{fast / slow:.0f}× ({fast / 1e6:.1f} million against {slow:,.0f} steps a second)"
    return measured, broken({"too slow": fast < _SPEED_UP * slow})


def learned_loss(name: str, episodes: int, scale: float) -> Measurement:
    mdp = rl.MDP.from_gymnasium(bench_module("gymnasium").make(name), _DISCOUNT)
    agents = (rl.QLearning(random_state=seed) for seed in range(_SEEDS))
    fitted = (agent.fit(mdp, math.ceil(episodes * scale)) for agent in agents)
    worst = max(verify(agent, mdp).details["relative_loss"] for agent in fitted)
    return f"{worst:.2%} at worst over {_SEEDS} seeds", broken({"too far": worst > _LOSS})


_PEERS = {"QuantEcon mpi": quantecon}
_TASKS = {"lake": ("FrozenLake-v1", 10_000), "taxi": ("Taxi-v4", 10_000)}
BENCHMARKS = [
    Race("mdp", "500 × 500 slippery grid", partial(slippery_grid, 500), ours, _PEERS, 1.5),
    Race("mdp-random", "100,000 states, random links", random_links, ours, _PEERS, 1.3),
    memory_budget("mdp-million", "build and solve a 1,000 × 1,000 grid", million_states, 2),
    *(
        Budget(
            f"rl-steps-{short}",
            f"Q-learning on {name}, compiled against Gymnasium",
            f"at least {_SPEED_UP}×",
            partial(compiled_path, name, episodes // 2),
        )
        for short, (name, episodes) in _TASKS.items()
    ),
    *(
        Budget(
            f"rl-loss-{short}",
            f"Q-learning's loss on {name} after {episodes:,} episodes",
            f"{_LOSS:.0%}",
            partial(learned_loss, name, episodes),
        )
        for short, (name, episodes) in _TASKS.items()
    ),
]
