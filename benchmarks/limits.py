"""The machine's own limits, and the share of one that a race reaches."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from tightfit.core.threads import thread_pool

Resource = Literal["float64", "float32", "memory"]

_SIDE = 2048
_BYTES = 1 << 30


@dataclass(frozen=True)
class Work:
    """What the textbook's method cannot avoid: floating-point operations, or bytes read."""

    amount: float
    resource: Resource

    def share(self, seconds: float) -> str:
        """The rate of doing it in this time, beside the machine's best."""
        limit = _limit(self.resource)
        unit = "GB/s" if self.resource == "memory" else f"GFLOP/s in {self.resource}"
        return f"{self.amount / seconds / limit:.0%} of {limit / 1e9:.0f} {unit}"


@cache
def _limit(resource: Resource) -> float:
    """On all cores: reading an array far larger than the caches, or BLAS's matrix product."""
    if resource == "memory":
        pieces = np.ones((16, _BYTES // 128), np.uint64)
        with thread_pool(None) as workers:
            return _BYTES / _fastest(lambda: workers.map(np.max, pieces))
    square = np.ones((_SIDE, _SIDE), resource)
    other = square.copy()
    return 2 * _SIDE**3 / _fastest(lambda: square @ other)


def _fastest(call: Callable[[], Any]) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(seconds() for _ in range(5))
