"""Random bits inside compiled code: SplitMix64, a counter that is put through `mix`."""

from typing import Any

import numpy as np

from tightfit.core.compile.decorator import jit
from tightfit.core.types import Array

# What the counter goes up by: 2⁶⁴ over the golden ratio, which is odd.
STRIDE = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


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
def uniform(stream: Array) -> float:
    """A number in [0, 1). The stream is one uint64, in an array so that it advances."""
    stream[0] += STRIDE
    return float(np.int64(mix(stream[0]) >> np.uint64(11)) / 2.0**53)
