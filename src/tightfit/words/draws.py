"""Random bits inside compiled code, and Walker's alias table for drawing noise words."""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array

# SplitMix64: a counter that goes up by STRIDE, put through `mix`.
STRIDE = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(0xFFFFFFFF)


@jit
def mix(bits: Any) -> Any:
    """A one-to-one scramble of 64 bits."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit
def below(bits: Any, limit: int) -> Any:
    """An integer in `range(limit)`, from the upper half of `bits`."""
    return np.int64(((bits >> _HALF) * np.uint64(limit)) >> _HALF)


@jit
def draw(table: Array, bits: Any) -> Any:
    """An index with the probability that `alias_table` was given."""
    slot = below(bits, len(table))
    return slot if bits & _LOW_HALF < table[slot, 0] else np.int64(table[slot, 1])


def alias_table(probabilities: Array) -> Array:
    """For each slot, the share of 2³² that it keeps, and the index that gets the rest."""
    shares = (probabilities * len(probabilities)).tolist()
    aliases = list(range(len(shares)))
    poor = [slot for slot in aliases if shares[slot] < 1]
    rich = [slot for slot in aliases if shares[slot] >= 1]
    while poor and rich:
        slot, giver = poor.pop(), rich[-1]
        aliases[slot] = giver
        shares[giver] -= 1 - shares[slot]
        if shares[giver] < 1:
            poor.append(rich.pop())
    kept = np.clip(np.multiply(shares, 2.0**32), 0, 2.0**32 - 1)
    return np.column_stack([kept, aliases]).astype(np.uint32)
