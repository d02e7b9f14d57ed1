"""Training rows, wherever they lie, behind one operation: `sum(function, merge)`.

A solver or checker that reaches its rows only in this way runs in memory and on Dask alike.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.numerics.design import Design
from tightfit.numerics.moments import Moments, block_moments
from tightfit.numerics.sparse_columns import used_columns
from tightfit.numerics.whitening import WIDEST_DIRECT
from tightfit.proof.subject import Rows

T = TypeVar("T")


class KeptColumns(NamedTuple):
    """Which of X's `width` columns the rows have kept; by default all. The others are empty."""

    places: Array | None = None
    width: int = 0

    def narrow(self, values: Array) -> Array:
        """Of values for every column along the last axis, those of the kept ones."""
        return values if self.places is None else values.take(self.places, axis=-1)

    def widen(self, values: Array, fill: float = 0.0) -> Array:
        """The reverse, with `fill` for the others."""
        if self.places is None:
            return values
        shape = *values.shape[:-1], self.width
        wide = np.full(shape, fill) if fill else np.zeros(shape)
        wide[..., self.places] = values
        return wide


class RowSource(Rows, Protocol):
    """The rows with a weight above zero, in one or more parts that are each `TrainingData`."""

    in_one_place: bool
    columns: KeptColumns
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

    in_one_place, columns = True, KeptColumns()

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
        X, y, weight = self.data.X, self.data.y, self.data.weight
        weight = weight if weight_factor == 1 else weight * weight_factor
        return Design(X, weight, self.workers, intercept=intercept, centre=centre, y=y)


class GivenRows(MemoryRows):
    """The rows of one call to a linear model. `given` also has those of weight zero, for splitters.

    A very wide sparse X loses its empty columns, where the best coefficients are zero, unless
    `coef` uses them. It stays too wide to factorise, so what is said of its rank does not change.
    `subject` is what the certificate names, where `data` was derived from it.
    """

    def __init__(
        self,
        data: TrainingData,
        workers: Workers,
        coef: Any = None,
        narrow: bool = True,
        subject: TrainingData | None = None,
    ) -> None:
        self._whole, width = subject or data, data.X.shape[1]
        if (
            narrow
            and not isinstance(data.X, np.ndarray)
            and width > max(data.X.nnz // 4, 2 * WIDEST_DIRECT)
        ):
            also = np.arange(WIDEST_DIRECT + 1)
            if np.shape(coef)[-1:] == (width,):
                also = np.append(also, coef.nonzero()[-1])
            places, X = used_columns(data.X, also)
            data, self.columns = replace(data, X=X), KeptColumns(places, width)
        super().__init__(data, workers)
        self.given = data

    @property
    def fingerprint(self) -> str:
        return self._whole.fingerprint


def require_narrow(unknowns: int) -> None:
    """Refuse a problem whose square matrix is too large to send from every block."""
    if unknowns > WIDEST_DIRECT:
        raise ValueError(
            f"On Dask, this model works with a square matrix of at most {WIDEST_DIRECT:,} "
            f"unknowns, and this problem has {unknowns:,}. Use fewer columns."
        )
