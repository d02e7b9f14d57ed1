"""Rates that change from episode to episode."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tightfit.core.parameters import check_number
from tightfit.core.state import Storable
from tightfit.core.types import Array


@dataclass(frozen=True)
class Schedule(Storable):
    """From `start` to `end` over this `fraction` of a fit's episodes, and `end` from then on."""

    start: float
    end: float
    fraction: float = 1.0

    def __post_init__(self) -> None:
        for name in ("start", "end"):
            check_number(name, getattr(self, name), at_least=0, at_most=1)
        check_number("fraction", self.fraction, above=0, at_most=1)

    def rates(self, episodes: int) -> Array:
        """The rate in each of so many episodes."""
        return self._at(np.minimum(np.linspace(0, 1, episodes) / self.fraction, 1))

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """The arguments that build this schedule again."""
        return asdict(self)

    def __sklearn_clone__(self) -> "Schedule":
        return self

    def _at(self, progress: Array) -> Array:
        raise NotImplementedError


class LinearDecay(Schedule):
    """A rate that goes from `start` to `end` in equal steps, over `fraction` of the episodes."""

    def _at(self, progress: Array) -> Array:
        return np.asarray((1 - progress) * self.start + progress * self.end)


class ExponentialDecay(Schedule):
    """A rate that goes from `start` to `end` by equal factors, over `fraction` of the episodes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("start", "end"):
            check_number(name, getattr(self, name), above=0)

    def _at(self, progress: Array) -> Array:
        return np.asarray(self.start ** (1 - progress) * self.end**progress)


def episode_rates(name: str, rate: Any, episodes: int) -> Array:
    """A rate for each episode, from a number, a schedule or a function of its number."""
    if isinstance(rate, Schedule):
        return rate.rates(episodes)
    if callable(rate):
        each = (
            check_number(f"{name}({episode})", rate(episode), at_least=0, at_most=1)
            for episode in range(episodes)
        )
        return np.fromiter(each, np.float64, episodes)
    return np.full(episodes, check_number(name, rate, at_least=0, at_most=1))
