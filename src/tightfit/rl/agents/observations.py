"""From an environment's observations to the rows of a table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightfit.core.types import Array, Data
from tightfit.rl.agents.schedules import Setting

# Some environments write "no bound" as the largest float32.
_UNBOUNDED = 1e30


class NeedsBinsError(ValueError):
    """Continuous observations lack bins, or limits for them."""

    def __str__(self) -> str:
        return f"{self.args[0]} Pass bins=Bins(count, low, high)."


@dataclass(frozen=True, eq=False)
class Bins(Setting):
    """Cuts each continuous observation into `count` equal intervals from `low` to `high`.

    Parameters
    ----------
    count : int, or one for each continuous dimension
        The number of intervals.
    low, high : float, or one for each continuous dimension, optional
        The limits, which default to those of the observation space. Values beyond them fall into
        the outer intervals.
    """

    count: Data
    low: Data = None
    high: Data = None

    def _resolve(self, low: Array, high: Array) -> tuple[Array, Array, Array]:
        """Counts and limits for dimensions with these bounds."""
        lower = low if self.low is None else self.low
        given = self.count, lower, high if self.high is None else self.high
        if any(np.size(part) not in (1, len(low)) for part in given):
            raise ValueError(f"Bins needs one number, or {len(low)}, for count, low and high.")
        count, low, high = (np.broadcast_to(np.ravel(part), len(low)) for part in given)
        if count.dtype.kind not in "iu" or count.min() < 1:
            raise ValueError(f"Bins needs whole counts of at least 1; got {self.count!r}.")
        for axis in np.flatnonzero(~((low > -_UNBOUNDED) & (low < high) & (high < _UNBOUNDED)))[:1]:
            raise NeedsBinsError(
                f"Continuous dimension {axis} runs from {low[axis]:g} to {high[axis]:g}, and bins "
                "need a finite low limit and a higher one."
            )
        return count, low, high


class Observations:
    """Numbers the observations, in row-major order over `shape`.

    Dimension i is cut into cells of `width[i]` from `low[i]`. A width of 0 marks whole numbers.
    """

    def __init__(self, shape: tuple[int, ...], low: Array, width: Array) -> None:
        self.shape, self.low, self.width = shape, low, width
        self.n_states = math.prod(shape)
        self._axes = list(zip(shape, low.tolist(), width.tolist(), strict=True))

    @classmethod
    def of_space(cls, space: Any, bins: Bins | None) -> "Observations":
        """Those of a Gymnasium space."""
        low, high, continuous = (np.array(part) for part in zip(*_dimensions(space), strict=True))
        count, width = np.where(continuous, 1, high - low + 1), np.zeros(len(low))
        if continuous.any():
            if not isinstance(bins, Bins):
                raise NeedsBinsError("The observations are continuous, and a table needs bins.")
            cut = bins._resolve(low[continuous], high[continuous])
            count[continuous], low[continuous], high[continuous] = cut
            width[continuous] = ((high - low) / count)[continuous]
        return cls(tuple(map(int, count)), low, width)

    def state(self, observation: Any) -> int:
        """The row of one observation."""
        numbers, state = _flat(observation), 0
        if len(numbers) != len(self._axes):
            raise ValueError(f"An observation has {len(self._axes)} numbers; got {observation!r}.")
        for number, (count, low, width) in zip(numbers, self._axes, strict=True):
            cell = min(max((number - low) / width, 0), count - 1) // 1 if width else number - low
            if not (0 <= cell < count and cell == int(cell)):
                raise ValueError(f"The observation {observation!r} is outside the agent's space.")
            state = state * count + int(cell)
        return state

    def states(self, observations: Data) -> Any:
        """The row of one observation, or those of a list or array of them."""
        listed = isinstance(observations, list | range) or getattr(observations, "ndim", 0) > 0
        if listed and all(len(_flat(first)) == len(self._axes) for first in observations[:1]):
            return np.array([self.state(each) for each in observations], int)
        return self.state(observations)

    def __iter__(self) -> Iterator[Any]:
        """An observation for each row: a number or a flat tuple, with the centres of bins."""
        for cells in np.ndindex(self.shape):
            numbers = tuple(
                low + (cell + 0.5) * width if width else int(low) + cell
                for cell, (_, low, width) in zip(cells, self._axes, strict=True)
            )
            yield numbers if len(numbers) > 1 else numbers[0]


def _flat(observation: Any) -> list[Any]:
    if isinstance(observation, int | float):
        return [observation]
    if isinstance(observation, dict):
        observation = [observation[key] for key in sorted(observation)]
    if isinstance(observation, tuple | list):
        return [number for part in observation for number in _flat(part)]
    numbers = np.ravel(observation)
    if numbers.dtype.kind not in "biuf":
        raise ValueError(f"An observation is made of numbers; got {observation!r}.")
    return list(numbers.tolist())


def _dimensions(space: Any) -> Iterator[tuple[float, float, bool]]:
    """For each number in an observation: its least and greatest value, and if it is continuous."""
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = [space[key] for key in sorted(space)] if isinstance(space, spaces.Dict) else space
        for part in parts:
            yield from _dimensions(part)
        return
    if isinstance(space, spaces.Discrete):
        low, high = space.start, space.start + space.n - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
    elif isinstance(space, spaces.Box):
        low, high = space.low, space.high
    else:
        raise ValueError(f"A table cannot hold observations from {space}.")
    for least, greatest in zip(np.ravel(low), np.ravel(high), strict=True):
        yield float(least), float(greatest), np.asarray(low).dtype.kind == "f"
