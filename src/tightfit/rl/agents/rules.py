"""The update rules. Gymnasium's environments and the compiled simulator both learn through them.

A table's row holds a state's action values, with −∞ for the actions that it lacks.
"""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array

# As a learning rate: 1/n at an entry's n-th update, which keeps the average of its targets.
# In Monte Carlo methods any −w does so, and gives the episode's targets the weight w.
AVERAGE = -1.0


@jit
def td_error(reward: float, γ: float, next_value: float, value: float) -> float:
    """δ = R + γV(S′) − V(S)."""
    return reward + γ * next_value - value


@jit
def learn(values: Array, visits: Array, entry: int, error: float, α: float) -> None:
    """V ← V + α·error."""
    visits[entry] += 1
    values[entry] += step_size(α, visits[entry]) * error


@jit
def step_size(α: float, visits: int) -> float:
    """α, or 1/n."""
    return 1 / visits if α == AVERAGE else α


@jit
def q_learning(q: Array, state: int) -> float:
    """maxₐ Q(S′, a)."""
    best = -np.inf
    for action in range(q.shape[1]):
        best = max(best, q[state, action])
    return best


@jit
def expected_sarsa(q: Array, state: int, ε: float) -> float:
    """Σₐ π(a|S′)·Q(S′, a), for the ε-greedy π."""
    total, count = 0.0, 0
    for action in range(q.shape[1]):
        if q[state, action] > -np.inf:
            total, count = total + q[state, action], count + 1
    return (1 - ε) * q_learning(q, state) + ε * total / count


@jit
def discounted_returns(rewards: Array, γ: float, last_value: float) -> Array:
    """Gₜ = Rₜ₊₁ + γGₜ₊₁. `last_value` is 0 if the episode terminated, and V(S_T) if truncated."""
    returns, G = np.empty(len(rewards)), last_value
    for t in range(len(rewards) - 1, -1, -1):
        returns[t] = G = rewards[t] + γ * G
    return returns


@jit
def monte_carlo(
    values: Array,
    visits: Array,
    weights: Array,
    entries: Array,
    returns: Array,
    α: float,
    seen: Array,
    once: bool,
) -> None:
    """V(Sₜ) ← V(Sₜ) + α(Gₜ − V(Sₜ)), at each visit or only the first. `seen` is scratch space."""
    for t in range(len(returns)):
        entry = entries[t]
        if not (once and seen[entry]):
            weights[entry] += max(-α, 0)
            step = -α / weights[entry] if α < 0 else α
            learn(values, visits, entry, returns[t] - values[entry], step)
        seen[entry] = 1
    for t in range(len(returns)):
        seen[entries[t]] = 0


@jit
def n_step_td(
    v: Array, visits: Array, S: Array, rewards: Array, terminated: bool, γ: float, α: float, n: int
) -> None:
    """V(Sₜ) moves towards Rₜ₊₁ + … + γⁿ⁻¹Rₜ₊ₙ + γⁿV(Sₜ₊ₙ). With n = 1 this is TD(0)."""
    T = len(rewards)
    for t in range(T):
        end = min(t + n, T)
        G = 0.0 if terminated and end == T else v[S[end]]
        for k in range(end - 1, t - 1, -1):
            G = rewards[k] + γ * G
        learn(v, visits, S[t], G - v[S[t]], α)


@jit
def td_lambda(
    v: Array,
    visits: Array,
    S: Array,
    rewards: Array,
    terminated: bool,
    γ: float,
    α: float,
    λ: float,
    z: Array,
) -> None:
    """z ← γλz + 1(Sₜ), then V ← V + αδz. Only states whose trace z still counts are touched."""
    T, traced, count = len(rewards), np.empty(len(rewards), np.int64), 0
    for t in range(T):
        next_value = 0.0 if terminated and t + 1 == T else v[S[t + 1]]
        δ = td_error(rewards[t], γ, next_value, v[S[t]])
        if z[S[t]] == 0:
            traced[count], count = S[t], count + 1
        z[S[t]] += 1
        visits[S[t]] += 1
        for place in range(count - 1, -1, -1):
            state = traced[place]
            v[state] += step_size(α, visits[state]) * δ * z[state]
            z[state] *= γ * λ
            if z[state] < 1e-18 or t + 1 == T:
                z[state], count = 0, count - 1
                traced[place] = traced[count]
