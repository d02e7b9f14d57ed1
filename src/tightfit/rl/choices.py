"""Random choices in compiled code. A stream is one 64-bit word, in an array so that it advances."""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.rl.agents.rules import q_learning


def random_stream(random_state: Any) -> Array:
    """A stream seeded from None, an integer, a RandomState or a Generator."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1, size=4)
    try:
        return np.random.default_rng(random_state).integers(2**64, size=1, dtype=np.uint64)
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, an integer of at least 0, a RandomState or a Generator; "
            f"got {random_state!r}."
        ) from None


@jit
def uniform(stream: Array) -> float:
    """A number in [0, 1), by SplitMix64."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (stream[0] ^ (stream[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@jit
def epsilon_greedy(q: Array, state: int, ε: float, stream: Array) -> int:
    """With probability ε any available action, and otherwise any of the best."""
    floor = -1e308 if uniform(stream) < ε else q_learning(q, state)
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
