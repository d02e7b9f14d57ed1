"""Training rows, wherever they lie, behind one operation: `sum(function, merge)`.

A solver or checker that reaches its rows only in this way runs in memory and on Dask alike.
"""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol, TypeVar

from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.numerics.design import Design
from tightfit.numerics.moments import Moments, block_moments
from tightfit.numerics.whitening import WIDEST_DIRECT
from tightfit.proof.subject import Rows

T = TypeVar("T")


class RowSource(Rows, Protocol):
    """The rows with a weight above zero, in one or more parts that are each `TrainingData`."""

    in_one_place: bool
    classes: Any
    class_factors: Any
    total_weight: float
    y_shape: tuple[int, ...]

    @property
    def y_moments(self) -> Moments: ...

    def sum(self, function: Callable[[Any], T], merge: Callable[[T, T], T] = operator.add) -> T:
        """One pass: `function` of each part, merged in order."""

    def then(self, step: Callable[[Any], Any]) -> "RowSource":
        """These rows, with each part changed by `step`, which may also drop rows."""

    def design(self, *, intercept: bool, centre: bool = True, weight_factor: float = 1) -> Design:
        """The design matrix of these rows, with each weight multiplied by `weight_factor`."""


class MemoryRows:
    """The `RowSource` of rows that are at hand. They are its only part."""

    in_one_place = True

    def __init__(self, data: TrainingData, workers: Workers) -> None:
        self.data, self.workers = data.present(), workers
        self.classes, self.class_factors = data.classes, data.class_factors
        self.n_rows, self.y_shape = len(self.data.y), data.y.shape[1:]
        self.total_weight = float(data.weight.sum())

    @property
    def fingerprint(self) -> str:
        return self.data.fingerprint

    @cached_property
    def y_moments(self) -> Moments:
        return block_moments(self.data.y.reshape(self.n_rows, -1), self.data.weight, full=False)

    def sum(self, function: Callable[[Any], T], merge: Callable[[T, T], T] = operator.add) -> T:
        return function(self.data)

    def then(self, step: Callable[[Any], Any]) -> RowSource:
        return MemoryRows(step(self.data), self.workers)

    def design(self, *, intercept: bool, centre: bool = True, weight_factor: float = 1) -> Design:
        X, y, weight = self.data.X, self.data.y, self.data.weight * weight_factor
        return Design(X, weight, self.workers, intercept=intercept, centre=centre, y=y)


def require_narrow(unknowns: int) -> None:
    """Refuse a problem whose square matrix is too large to send from every block."""
    if unknowns > WIDEST_DIRECT:
        raise ValueError(
            f"On Dask, this model works with a square matrix of at most {WIDEST_DIRECT:,} "
            f"unknowns, and this problem has {unknowns:,}. Use fewer columns."
        )
