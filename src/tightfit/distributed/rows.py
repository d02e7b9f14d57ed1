"""The `RowSource` of a Dask table, and its design matrix."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from tightfit.core.data import read_training_data
from tightfit.core.fingerprint import fingerprint
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block, BlockedTable, Target
from tightfit.numerics.design import Design
from tightfit.numerics.moments import Moments, block_moments
from tightfit.numerics.row_blocks import merge_each
from tightfit.numerics.row_source import KeptColumns, require_narrow

T = TypeVar("T")
Step = Callable[[Block], Block]


@dataclass(frozen=True)
class Survey:
    """What a first pass finds. `extent` and `depth` are as in `Design`."""

    n_rows: int
    weight: float
    extent: Array
    depth: int
    y_moments: Moments
    y_shape: tuple[int, ...]

    @classmethod
    def of(cls, target: Target, block: Block) -> Self:
        design = Design(block.X, block.weight, Workers(), intercept=False)
        Y = block.y.reshape(design.n_rows, -1)
        Y = Y if target == "numbers" else np.empty((design.n_rows, 0))
        y = block_moments(Y, block.weight, full=False), block.y.shape[1:]
        return cls(design.n_rows, design.total_weight, design.extent, design.depth, *y)

    def __add__(self, other: Self) -> Self:
        n_rows, weight = self.n_rows + other.n_rows, self.weight + other.weight
        mine, theirs = self.extent, other.extent
        extent = [
            np.minimum(mine[0], theirs[0]),
            np.maximum(mine[1], theirs[1]),
            self.weight / weight * mine[2] + other.weight / weight * theirs[2],
            (self.n_rows * mine[3] + other.n_rows * theirs[3]) / n_rows,
        ]
        depth, y_moments = max(self.depth, other.depth) + 1, self.y_moments + other.y_moments
        return type(self)(n_rows, weight, np.array(extent), depth, y_moments, self.y_shape)


@dataclass(eq=False)
class DaskRows:
    """Rows that are read block by block in each pass, and changed by `steps` as they are."""

    table: BlockedTable
    steps: tuple[Step, ...] = ()
    classes: Any = None
    class_factors: Any = None
    class_totals: Any = None
    hashes: Any = None
    in_one_place, columns = False, KeptColumns()

    def sum(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = operator.add) -> T:
        """One pass: `function` of each block that has rows, merged in the blocks' order."""
        # The first pass also hashes the rows, once labels have become class codes.
        if self.hashes is not None or (self.table.target == "labels" and self.classes is None):
            return self._run(function, merge)
        total: T
        total, self.hashes = self._run(
            lambda block: (function(block), _hashes(block)), merge_each(merge, operator.add)
        )
        return total

    def lazily(self, function: Callable[[Block], Any]) -> list[Any]:
        """As `BlockedTable.lazily`."""
        return self.table.lazily(partial(_after_steps, self.steps, function))

    def then(self, step: Step) -> Self:
        """These rows, with each block changed by `step` whenever it is read."""
        return replace(self, steps=(*self.steps, step), hashes=None)

    def design(self, *, intercept: bool, centre: bool = True, weight_factor: float = 1) -> Design:
        """The design matrix of these rows, with each weight multiplied by `weight_factor`."""
        return DaskDesign(self, self.survey, intercept, centre, weight_factor)

    def with_classes(self, model: Any, *, reset: bool, **options: Any) -> Self:
        """One pass, after which y holds class codes and the weights include the classes'.

        The arguments are those of `read_training_data`, which reads a table of the labels alone.
        """
        survey, (labels, totals) = self.sum(
            lambda block: (Survey.of("labels", block), _label_totals(block.y, block.weight)),
            merge_each(operator.add, lambda a, b: _label_totals(*map(np.append, a, b))),
        )
        # Twice over, or scikit-learn would warn that so many different labels look like numbers.
        y, weight = labels.repeat(2), totals.repeat(2) / 2
        read = read_training_data(model, y, y, weight, reset=reset, X_is_read=True, **options)
        factors = np.where(read.weight > 0, read.class_factors[read.y], 0.0)[::2]
        rows = self.then(partial(_encode, labels, read.y[::2], factors, read.classes))
        rows.classes, rows.class_factors = read.classes, read.class_factors
        rows.class_totals = np.bincount(read.y, read.weight, len(read.classes))
        if factors.all():
            rows.survey = replace(survey, weight=float(read.weight.sum()))
        return rows

    @cached_property
    def survey(self) -> Survey:
        return self.sum(partial(Survey.of, self.table.target))

    @cached_property
    def total_weight(self) -> float:
        return self.survey.weight

    @property
    def y_moments(self) -> Moments:
        return self.survey.y_moments

    @cached_property
    def y_shape(self) -> tuple[int, ...]:
        return self.survey.y_shape

    @property
    def n_rows(self) -> int:
        return self.survey.n_rows if self.hashes is None else int(self.hashes[0])

    @property
    def fingerprint(self) -> str:
        """That of the same rows in memory."""
        if self.hashes is None:
            self.sum(lambda _: 0)
        _, fractional, as_counts, as_numbers = self.hashes
        return f"{(as_numbers if fractional else as_counts) % 2**64:016x}"

    def _run(self, function: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        total: T | None = self.table.total(self.lazily(function), merge)
        if total is None:
            raise ValueError("X has no rows with a weight above zero.")
        return total


class DaskDesign(Design):
    """It has a design's coordinates and sums, and no X. Each block becomes an ordinary design."""

    in_one_place = is_sparse = False

    def __init__(
        self, rows: DaskRows, survey: Survey, intercept: bool, centre: bool, weight_factor: float
    ) -> None:
        self._set_coordinates(survey.extent, intercept, centre)
        require_narrow(self.width)
        self.rows, self._survey, self._factor = rows, survey, weight_factor
        self.n_rows, self.depth = survey.n_rows, survey.depth
        self.total_weight = survey.weight * weight_factor

    def over_parts(
        self, function: Callable[[Design], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        def of_block(block: Block) -> T:
            return function(self.like(block.X, block.y, block.weight * self._factor, Workers()))

        return self.rows.sum(of_block, merge)

    def per_part(self, function: Callable[[Design], T]) -> Callable[[Design], T]:
        return function

    def columns(self, chosen: Array) -> Design:
        rows = self.rows.then(lambda block: replace(block, X=block.X[:, chosen]))
        survey = replace(self._survey, extent=self.extent[:, chosen])
        return DaskDesign(rows, survey, self.intercept, self.centre, self._factor)

    @cached_property
    def gram(self) -> Array:
        return self.over_parts(lambda part: part.gram)

    def __getstate__(self) -> dict[str, Any]:
        """A task that refers to the design is sent its coordinates alone."""
        return {name: value for name, value in vars(self).items() if name not in ("rows", "gram")}


def _after_steps(steps: tuple[Step, ...], function: Callable[[Block], T], block: Block) -> T | None:
    for step in steps:
        block = step(block)
        if not len(block.places):
            return None
    return function(block)


def _hashes(block: Block) -> Array:
    """The rows, whether a weight is fractional, and the terms of both kinds of fingerprint.

    Which kind applies depends on all blocks. A row of weight one half forces the second.
    """
    keys, weight = np.append(block.keys, np.uint64(0)), np.append(block.sample_weight, 0.5)
    own, forced = int(block.fingerprint, 16), int(fingerprint(keys, weight), 16)
    as_numbers = (forced - int(fingerprint(keys[-1:], weight[-1:]), 16)) % 2**64
    return np.array([len(block.y), int(own == as_numbers), own, as_numbers], dtype=object)


def _label_totals(y: Array, weight: Array) -> tuple[Array, Array]:
    labels, codes = np.unique(y, return_inverse=True)
    check_classification_targets(labels.repeat(2))
    return labels, np.bincount(codes, weight)


def _encode(labels: Array, codes: Array, factors: Array, classes: Array, block: Block) -> Block:
    places = np.searchsorted(labels, block.y)
    weight = block.weight * factors[places]
    return replace(block, y=codes[places], weight=weight, classes=classes).present()
