"""Which rows choose the winner, in which folds, and which are set aside to score it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tightfit.auto.dataset import Dataset
from tightfit.core.types import Array

FOLDS = 5
# One part in this many is set aside.
_PARTS = 4
# Below this, so few rows would be set aside that their score would say nothing.
FEWEST_TO_SET_ASIDE = 40
# More rows than this would slow the search far more than they would sharpen it.
MOST_ROWS = 80_000


class Split(NamedTuple):
    """Row numbers to fit on, and to score on."""

    train: Array
    test: Array


@dataclass(frozen=True)
class FoldPlan:
    """`folds` divide the training rows of `holdout`, or every row where there is none."""

    folds: list[Split]
    holdout: Split | None
    style: str
    notes: list[str]


def plan(data: Dataset, seed: int) -> FoldPlan:
    """Stratified folds; or folds that keep each group together, or that follow time."""
    random, n_rows = np.random.default_rng(seed), len(data.y)
    rows, notes = np.arange(n_rows), []
    if n_rows > MOST_ROWS:
        rows = np.sort(random.choice(n_rows, MOST_ROWS, replace=False))
        notes.append(f"Models are compared and scored on {MOST_ROWS:,} rows, drawn at random.")
    style, divide = "stratified", _stratified
    if data.times is not None:
        style, divide = "in time order", _by_time
    elif data.groups is not None:
        style, divide = "by group", _by_group
    holdout = None
    if len(rows) >= FEWEST_TO_SET_ASIDE and _units(data, rows) > _PARTS:
        last = divide(data, rows, _PARTS, random)[-1]
        if _units(data, last.train) > 1 and varies(data, last.train):
            holdout, rows = last, last.train
    count = min(FOLDS, len(rows) // 2, _units(data, rows))
    if count < 2:
        raise ValueError(f"Folds {style} need at least two different values in that column.")
    folds = divide(data, rows, count + (data.times is not None), random)
    if not any(varies(data, fold.train) for fold in folds):
        raise ValueError(
            f"In folds {style}, the rows to learn from always have one and the same target, so "
            "no model can be compared with another."
        )
    return FoldPlan(folds, holdout, style, notes)


def varies(data: Dataset, rows: Array) -> bool:
    """Whether these rows have more than one value of the target."""
    return bool((data.y[rows] != data.y[rows[0]]).any())


def _units(data: Dataset, rows: Array) -> int:
    """How many pieces these rows can be cut into."""
    keys = data.groups if data.times is None else data.times
    return len(rows) if keys is None else len(np.unique(keys[rows]))


def _stratified(data: Dataset, rows: Array, count: int, random: np.random.Generator) -> list[Split]:
    """Rows are dealt out in the order of the target, so a class of any size is spread."""
    rows = random.permutation(rows)
    rows = rows[np.argsort(data.y[rows], kind="stable")]
    rounds = np.tile(np.arange(count), (-(-len(rows) // count), 1))
    # Quantities have no ties to shuffle, and one fold would get the largest of every round.
    dealt = random.permuted(rounds, axis=1) if data.y.dtype.kind == "f" else rounds
    return _splits(rows, dealt.ravel()[: len(rows)], count)


def _by_group(data: Dataset, rows: Array, count: int, random: np.random.Generator) -> list[Split]:
    """Each group, largest first, joins the fold that has the fewest rows."""
    assert data.groups is not None
    _, group_of, sizes = np.unique(data.groups[rows], return_inverse=True, return_counts=True)
    order = random.permutation(len(sizes))
    fold_of, filled = np.empty(len(sizes), dtype=np.intp), [0] * count
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        fold_of[group] = fold = filled.index(min(filled))
        filled[fold] += sizes[group]
    return _splits(rows, fold_of[group_of], count)


def _by_time(data: Dataset, rows: Array, count: int, random: np.random.Generator) -> list[Split]:
    """Each period but the first is predicted from all before it. Equal times stay together."""
    assert data.times is not None
    times = data.times[rows]
    moments = np.unique(times)
    even = np.sort(times)[np.arange(1, count) * len(rows) // count]
    starts = np.unique(np.maximum(even, moments[1]))
    period = np.searchsorted(starts, times, side="right")
    return [Split(rows[period < p], rows[period == p]) for p in range(1, len(starts) + 1)]


def _splits(rows: Array, fold_of: Array, count: int) -> list[Split]:
    return [Split(np.sort(rows[fold_of != f]), np.sort(rows[fold_of == f])) for f in range(count)]
