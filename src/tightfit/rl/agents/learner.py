"""An agent's side of an episode, in compiled steps that any environment can call."""

from typing import NamedTuple

from tightfit.core.compile import jit
from tightfit.core.compile.random import uniform
from tightfit.core.types import Array
from tightfit.rl.agents import rules

# These learn at each step.
SARSA, EXPECTED_SARSA, Q_LEARNING = range(3)
# This one learns when an episode is over.
MONTE_CARLO_CONTROL = 3
# So do these. They follow a fixed policy, so their updates come out as they would have on the way.
MONTE_CARLO, N_STEP_TD, TD_LAMBDA, NO_LEARNING = range(4, 8)


class UpdateRule(NamedTuple):
    """A rule and its constants."""

    rule: int
    discount: float
    first_visit: bool = False
    n_steps: int = 1
    trace_decay: float = 0.0


class LearnerState(NamedTuple):
    """What an agent keeps while it learns. `values`, `visits` and `weights` are flat.

    `table` is what actions are chosen by: `values` with a row for each state, or else a fixed
    policy's cumulative probabilities. `entries` and `rewards` record the episode in progress.
    `stream` is the random generator's state.
    """

    table: Array
    values: Array
    visits: Array
    weights: Array
    scratch: Array
    entries: Array
    rewards: Array
    stream: Array


@jit
def act(rule: int, table: Array, state: int, ε: float, stream: Array) -> int:
    """The action to take in `state`."""
    if rule <= MONTE_CARLO_CONTROL:
        return epsilon_greedy(table, state, ε, stream)
    return draw(table[state], 0, table.shape[1], stream)


@jit
def observe(
    rule: int,
    γ: float,
    α: float,
    ε: float,
    table: Array,
    values: Array,
    visits: Array,
    stream: Array,
    entry: int,
    reward: float,
    state: int,
    terminated: bool,
) -> int:
    """Learn that the state and action `entry` led to `reward` and `state`, and act there."""
    action, next_value = 0, 0.0
    if rule == SARSA and not terminated:
        action = act(rule, table, state, ε, stream)
        next_value = table[state, action]
    elif rule == EXPECTED_SARSA and not terminated:
        next_value = rules.expected_sarsa(table, state, ε)
    elif rule == Q_LEARNING and not terminated:
        next_value = rules.q_learning(table, state)
    if rule <= Q_LEARNING:
        rules.learn(values, visits, entry, rules.td_error(reward, γ, next_value, values[entry]), α)
    if rule != SARSA and not terminated:
        action = act(rule, table, state, ε, stream)
    return action


@jit
def finish(
    method: UpdateRule,
    memory: LearnerState,
    α: float,
    ε: float,
    length: int,
    last: int,
    terminated: bool,
) -> tuple[float, float]:
    """Learn from the recorded episode, which stopped in `last`. Its return: plain, discounted."""
    rule, γ, rewards = method.rule, method.discount, memory.rewards[:length]
    values, visits, entries = memory.values, memory.visits, memory.entries
    if rule > MONTE_CARLO_CONTROL:
        for t in range(length):
            entries[t] //= memory.table.shape[1]
        entries[length] = last
    if rule in (MONTE_CARLO, MONTE_CARLO_CONTROL):
        tail = values[last] if rule == MONTE_CARLO else rules.expected_sarsa(memory.table, last, ε)
        returns = rules.discounted_returns(rewards, γ, 0.0 if terminated else tail)
        seen, once = memory.scratch, method.first_visit
        rules.monte_carlo(values, visits, memory.weights, entries, returns, α, seen, once)
    elif rule == N_STEP_TD:
        rules.n_step_td(values, visits, entries, rewards, terminated, γ, α, method.n_steps)
    elif rule == TD_LAMBDA:
        λ = method.trace_decay
        rules.td_lambda(values, visits, entries, rewards, terminated, γ, α, λ, memory.scratch)
    total = discounted = 0.0
    for t in range(length - 1, -1, -1):
        total, discounted = total + rewards[t], rewards[t] + γ * discounted
    return total, discounted


@jit
def epsilon_greedy(q: Array, state: int, ε: float, stream: Array) -> int:
    """With probability ε any available action, and otherwise any of the best."""
    floor = -1e308 if uniform(stream) < ε else rules.q_learning(q, state)
    count = 0
    for action in range(q.shape[1]):
        count += q[state, action] >= floor
    skip = int(uniform(stream) * count)
    for action in range(q.shape[1]):
        skip -= q[state, action] >= floor
        if skip < 0:
            return action
    return 0


@jit
def draw(cumulative: Array, first: int, last: int, stream: Array) -> int:
    """An index from `first` to before `last`, whose weights `cumulative` adds up from `first`."""
    point = uniform(stream) * cumulative[last - 1]
    last -= 1
    while first < last:
        middle = (first + last) // 2
        if cumulative[middle] > point:
            last = middle
        else:
            first = middle + 1
    return first
