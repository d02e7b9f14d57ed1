"""The first pass: the extent of the columns, and the classes or the moments of y."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from tightfit.core.data import class_multipliers, encode_labels, find_classes
from tightfit.core.parameters import refuse
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.rows import Rows
from tightfit.numerics.design import Design
from tightfit.numerics.moments import Moments, block_moments


@dataclass(frozen=True)
class Labels:
    """Sorted labels, and the weight of each."""

    values: Array
    totals: Array

    @classmethod
    def of(cls, y: Array, weight: Array) -> Self:
        values, codes = np.unique(y, return_inverse=True)
        return cls(values, np.bincount(codes, weight))

    def __add__(self, other: Self) -> Self:
        return self.of(np.append(self.values, other.values), np.append(self.totals, other.totals))

    def classes(self) -> Array:
        """The labels, if there are enough to tell apart."""
        # Twice over, or scikit-learn would warn that so many different labels look like numbers.
        return find_classes(self.values.repeat(2), self.totals.repeat(2))

    def weights_of(self, classes: Array) -> Array:
        """The weight of each of a model's classes, which must include every label."""
        codes = encode_labels(self.values, classes, self.totals)
        return np.bincount(codes, self.totals, len(classes))

    def factors(self, class_weight: Any, classes: Array) -> Array:
        """What `class_weight` multiplies each class's rows by."""
        if not (class_weight in (None, "balanced") or isinstance(class_weight, dict)):
            refuse("class_weight", "None, 'balanced' or a dict", class_weight)
        codes = np.arange(len(classes))
        factors = class_multipliers(class_weight, classes, codes, self.weights_of(classes))
        if not factors.any():
            raise ValueError("class_weight is zero for every class, which leaves no rows.")
        return factors


@dataclass(frozen=True)
class Numbers:
    """The moments of each target, and the shape of one row of y."""

    moments: Moments
    shape: tuple[int, ...]

    def __add__(self, other: Self) -> Self:
        return replace(self, moments=self.moments + other.moments)


Y = TypeVar("Y", Labels, Numbers)


@dataclass(frozen=True)
class Survey(Generic[Y]):
    """The rows that count. `extent` and `depth` are as in `Design`."""

    n_rows: int
    weight: float
    extent: Array
    depth: int
    y: Y

    def __add__(self, other: Self) -> Self:
        n_rows, weight = self.n_rows + other.n_rows, self.weight + other.weight
        mine, theirs = self.extent, other.extent
        extent = [
            np.minimum(mine[0], theirs[0]),
            np.maximum(mine[1], theirs[1]),
            self.weight / weight * mine[2] + other.weight / weight * theirs[2],
            (self.n_rows * mine[3] + other.n_rows * theirs[3]) / n_rows,
        ]
        depth = max(self.depth, other.depth) + 1
        return type(self)(n_rows, weight, np.array(extent), depth, self.y + other.y)


def find_labels(rows: Rows) -> Labels:
    """One pass, for a classifier that needs nothing of the columns yet."""
    return rows.sum(_labels)


def survey_labels(rows: Rows) -> Survey[Labels]:
    """One pass, for a classifier."""
    return rows.sum(lambda block: _survey(block, _labels(block)))


def survey_numbers(rows: Rows) -> Survey[Numbers]:
    """One pass, for a regressor."""
    return rows.sum(_survey_numbers)


def encoded(rows: Rows, classes: Array) -> Rows:
    """The rows with each label replaced by its position in `classes`."""
    return rows.then(partial(_encode, classes))


def _labels(block: Block) -> Labels:
    labels = Labels.of(block.y, block.weight)
    check_classification_targets(labels.values.repeat(2))
    return labels


def _survey_numbers(block: Block) -> Survey[Numbers]:
    Y = block.y.reshape(len(block.y), -1)
    return _survey(block, Numbers(block_moments(Y, block.weight, full=False), block.y.shape[1:]))


def _survey(block: Block, y: Y) -> Survey[Y]:
    design = Design(block.X, block.weight, Workers(), intercept=False)
    return Survey(design.n_rows, design.total_weight, design.extent, design.depth, y)


def _encode(classes: Array, block: Block) -> Block:
    return replace(block, y=encode_labels(block.y, classes, block.weight))
