"""Rates that change from episode to episode."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tightfit.core.docstrings import described_like
from tightfit.core.parameters import check_number
from tightfit.core.state import Storable
from tightfit.core.types import Array


class Setting(Storable):
    """An argument of an agent that cannot change, and is saved with it."""

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """The arguments that build this object again.

        Parameters
        ----------
        deep : bool
            Accepted as in scikit-learn, with no effect.
        """
        return dict(vars(self))

    def __sklearn_clone__(self) -> Self:
        return self


@dataclass(frozen=True)
class Schedule(Setting):
    """A rate for each episode of a fit.

    Parameters
    ----------
    start : float
        The rate in the first episode, at most 1.
    end : float
        The rate that is reached, and then kept.
    fraction : float, default=1
        The share of the episodes after which it is reached.
    """

    start: float
    end: float
    fraction: float = 1.0

    def __post_init__(self) -> None:
        for name in ("start", "end"):
            check_number(name, getattr(self, name), at_least=0, at_most=1)
        check_number("fraction", self.fraction, above=0, at_most=1)

    def rates(self, episodes: int) -> Array:
        """The rate in each episode.

        Parameters
        ----------
        episodes : int
            The number of episodes in the fit.
        """
        return self._at(np.minimum(np.linspace(0, 1, episodes) / self.fraction, 1))

    def _at(self, progress: Array) -> Array:
        raise NotImplementedError


@described_like(Schedule)
class LinearDecay(Schedule):
    """A rate that goes from `start` to `end` in equal steps, over `fraction` of the episodes."""

    def _at(self, progress: Array) -> Array:
        return np.asarray((1 - progress) * self.start + progress * self.end)


@described_like(Schedule)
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
