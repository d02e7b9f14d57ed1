"""The update rules, against their textbook forms on the episodes that an environment recorded."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tightfit import rl
from tightfit.rl.agents import rules

γ, α, ε, INITIAL = 0.9, 0.3, 0.4, 0.5
SETTINGS = {"learning_rate": α, "initial_value": INITIAL, "random_state": 0}


class Recorder(gym.Wrapper):
    """Episodes as lists of (state, action, reward, next state, terminated)."""

    def __init__(self):
        super().__init__(rl.gridworld("S.\n.G", γ, slip=0.2, rewards={"G": 3}).as_env(6))
        self.episodes = []

    def reset(self, **options):
        self.state, info = super().reset(**options)
        self.episodes.append([])
        return self.state, info

    def step(self, action):
        state, reward, terminated, *rest = super().step(action)
        self.episodes[-1].append((self.state, action, reward, state, terminated))
        self.state = state
        return state, reward, terminated, *rest


def recorded(agent):
    env = Recorder()
    agent.fit(env, episodes=25)
    assert {episode[-1][-1] for episode in env.episodes} == {True, False}
    assert_allclose(agent.returns_, [sum(step[2] for step in one) for one in env.episodes])
    return env.episodes


def n_step_return(steps, values):
    *_, last, terminated = steps[-1]
    tail = 0 if terminated else γ ** len(steps) * values[last]
    return sum(γ**k * step[2] for k, step in enumerate(steps)) + tail


@given(st.integers(0, 999), st.integers(1, 30), st.floats(0, 1))
def test_the_monte_carlo_error_is_a_sum_of_td_errors(seed, length, discount):
    rng = np.random.default_rng(seed)
    V, R = rng.normal(size=5)[rng.integers(5, size=length + 1)], rng.normal(size=length)
    V[-1] *= seed % 2
    G = rules.discounted_returns(R, discount, V[-1])
    δ = np.array([rules.td_error(R[t], discount, V[t + 1], V[t]) for t in range(length)])
    for t in range(length):
        assert G[t] - V[t] == pytest.approx(discount ** np.arange(length - t) @ δ[t:], abs=1e-12)


@pytest.mark.parametrize(
    ("kind", "target"),
    [(rl.QLearning, np.max), (rl.ExpectedSARSA, lambda q: (1 - ε) * q.max() + ε * q.mean())],
)
def test_one_step_control(kind, target):
    agent, q = kind(epsilon=ε, **SETTINGS), np.full((4, 4), INITIAL)
    for episode in recorded(agent):
        for s, a, r, s2, terminated in episode:
            q[s, a] += α * (r + γ * (not terminated) * target(q[s2]) - q[s, a])
    assert_allclose(agent.q_[:3], q[:3])


def test_sarsa_learns_from_the_action_that_it_then_takes():
    agent, env, q = rl.SARSA(epsilon=ε, **SETTINGS), Recorder(), np.full((4, 4), INITIAL)
    env.unwrapped.max_steps = None
    agent.fit(env, 25)
    for episode in env.episodes:
        for (s, a, r, s2, terminated), after in zip(episode, [*episode[1:], None], strict=True):
            q[s, a] += α * (r + (0 if terminated else γ * q[s2, after[1]]) - q[s, a])
    assert_allclose(agent.q_[:3], q[:3])


@pytest.mark.parametrize("first_visit", [True, False])
@pytest.mark.parametrize("rate", [α, "average"])
@pytest.mark.parametrize("control", [True, False])
def test_monte_carlo(control, rate, first_visit):
    kind = rl.MonteCarloControl if control else rl.MonteCarloPrediction
    agent = kind(first_visit=first_visit, **SETTINGS | {"learning_rate": rate})
    agent.set_params(**{"epsilon": ε} if control else {})
    table, targets = np.full((4, 4 if control else 1), INITIAL), {}
    for episode in recorded(agent):
        values = (1 - ε) * table.max(axis=1) + ε * table.mean(axis=1)
        keys = [(s, a * control) for s, a, *_ in episode]
        for t, key in enumerate(keys):
            if not (first_visit and key in keys[:t]):
                G = n_step_return(episode[t:], values)
                targets.setdefault(key, []).append(G)
                table[key] = (
                    table[key] + α * (G - table[key]) if rate == α else np.mean(targets[key])
                )
    assert_allclose((agent.q_ if control else agent.values_[:, None])[:3], table[:3])


@pytest.mark.parametrize("n", [1, 3, 100])
def test_n_step_td(n):
    agent, v = rl.TDPrediction(n_steps=n, **SETTINGS), np.full(4, INITIAL)
    for episode in recorded(agent):
        for t, (s, *_) in enumerate(episode):
            v[s] += α * (n_step_return(episode[t : t + n], v) - v[s])
    assert_allclose(agent.values_[:3], v[:3])


@pytest.mark.parametrize("λ", [1e-10, 0.7, 1])
def test_td_lambda(λ):
    agent, v = rl.TDPrediction(trace_decay=λ, **SETTINGS), np.full(4, INITIAL)
    for episode in recorded(agent):
        z = np.zeros(4)
        for s, _, r, s2, terminated in episode:
            z = γ * λ * z + (np.arange(4) == s)
            v += α * (r + γ * (not terminated) * v[s2] - v[s]) * z
    assert_allclose(agent.values_[:3], v[:3])
