"""The folds in which models are fitted, and the rows that each fold holds out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tightfit.auto.dataset import Dataset
from tightfit.core.types import Array

FOLDS = 5
# More rows than this would slow the search far more than they would sharpen it.
MOST_ROWS = 80_000
# Nor are more folds worth their time, once so many rows have been held out.
_ENOUGH_HELD_OUT = 20_000
_MOST_PROBABILITIES = 2_000_000
# In time order, the first periods are only learnt from: a model of so few rows would mislead.
_PERIODS_SCORED = 3
_STRETCHES = 15


class Split(NamedTuple):
    """Row numbers to fit on, and to score on."""

    train: Array
    test: Array


@dataclass(frozen=True)
class FoldPlan:
    """`rows` are those that take part. No row is held out twice.

    Rows with one code in `together` share a fold, and those with one in `units` are taken to depend
    on each other. If it `covers` the table, every row is held out once and learnt in all other
    folds.
    """

    folds: list[Split]
    rows: Array
    style: str
    together: Array | None = None
    units: Array | None = None
    covers: bool = False


def sample(data: Dataset, seed: int, most: int | None = None) -> Array:
    """Every row, or as many as are worth comparing models on."""
    most = most or min(MOST_ROWS, _MOST_PROBABILITIES // max(1, len(data.classes)))
    if len(data.y) <= most:
        return np.arange(len(data.y))
    return np.sort(np.random.default_rng(seed).choice(len(data.y), most, replace=False))


def plan(data: Dataset, seed: int, most: int | None = None) -> FoldPlan:
    """Stratified folds; or folds that keep each group together, that follow time, or both."""
    random, rows = np.random.default_rng(seed), sample(data, seed, most)
    together, units = _joined(data.groups, data.copies), None
    keys = [key for key in (data.times, data.groups) if key is not None]
    styles = ["in time order"] * (data.times is not None) + ["by group"] * (data.groups is not None)
    style = " and ".join(styles) or "stratified"
    if any(np.ptp(key[rows]) == 0 for key in keys):
        raise ValueError(f"Folds {style} need at least two different values in that column.")
    if data.times is not None:
        folds = _by_time(data, data.times, rows)
        units = np.searchsorted(_starts(data.times[rows], _STRETCHES), data.times, side="right")
        if together is not None and data.groups is not None:
            folds = _crossed(folds, _by_group(data, together, rows, _PERIODS_SCORED, random))
    elif together is not None and np.ptp(together[rows]):
        folds, units = _by_group(data, together, rows, FOLDS, random), together
    else:
        folds = _stratified(data, rows, min(FOLDS, len(rows) // 2), random)
    if not any(varies(data, fold.train) for fold in folds):
        raise ValueError(
            f"In folds {style}, the rows to learn from always have one and the same target, so "
            "no model can be compared with another."
        )
    held = np.cumsum([len(fold.test) for fold in folds])
    if data.times is None:
        folds = folds[: max(2, 1 + int(np.searchsorted(held, _ENOUGH_HELD_OUT)))]
    covers = data.times is None and held[len(folds) - 1] == len(data.y)
    return FoldPlan(folds, rows, style, together, units, covers)


def _joined(groups: Array | None, copies: Array | None) -> Array | None:
    """Groups, merged where they hold copies of one row. A few merges must not join them all."""
    if groups is None or copies is None:
        return copies if groups is None else groups
    groups = np.unique(groups, return_inverse=True)[1]
    size = groups.max() + 1
    first = np.unique(copies, return_index=True)[1][copies]
    links = sparse.coo_array((np.ones(len(groups)), (groups, groups[first])), (size, size))
    merged = connected_components(links, directed=False)[1][groups]
    largest = max(np.bincount(groups).max(), len(groups) / FOLDS)
    return np.asarray(merged if np.bincount(merged).max() <= largest else groups)


def varies(data: Dataset, rows: Array) -> bool:
    """Whether these rows have more than one value of the target."""
    return bool((data.places[rows] != data.places[rows[0]]).any())


def _stratified(data: Dataset, rows: Array, count: int, random: np.random.Generator) -> list[Split]:
    """Rows are dealt out in the order of the target, so a class of any size is spread."""
    rows = random.permutation(rows)
    rows = rows[np.argsort(data.places[rows], kind="stable")]
    rounds = np.tile(np.arange(count), (-(-len(rows) // count), 1))
    # Quantities have no ties to shuffle, and one fold would get the largest of every round.
    dealt = rounds if len(data.classes) else random.permuted(rounds, axis=1)
    return _splits(rows, dealt.ravel()[: len(rows)], count)


def _by_group(
    data: Dataset, groups: Array, rows: Array, count: int, random: np.random.Generator
) -> list[Split]:
    """Each group joins the fold that has the fewest rows: the largest first, and then by target."""
    _, group_of, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    means: Array = np.bincount(group_of, data.places[rows]) / sizes
    count = min(count, len(sizes))
    if not len(data.classes):
        means = means.argsort().argsort() // count
    fold_of, filled = np.empty(len(sizes), dtype=np.intp), [0] * count
    for group in np.lexsort([random.permutation(len(sizes)), means, -sizes]).tolist():
        fold_of[group] = fold = filled.index(min(filled))
        filled[fold] += sizes[group]
    return _splits(rows, fold_of[group_of], count)


def _by_time(data: Dataset, times: Array, rows: Array) -> list[Split]:
    """Each of the last periods is predicted from earlier ones. Equal times stay together.

    A model is used for a good while, and errors grow all that time. So the last two periods are
    predicted from the same rows, unless those all have one target.
    """
    starts = _starts(times[rows], FOLDS)[-_PERIODS_SCORED:]
    period = np.searchsorted(starts, times[rows], side="right")
    last = max(1, len(starts) - 1)
    last += not varies(data, rows[period < last])
    return [
        Split(rows[period < min(p, last)], rows[period == p]) for p in range(1, len(starts) + 1)
    ]


def _starts(times: Array, count: int) -> Array:
    """Where each of up to `count` periods of about equal rows begins, but for the first."""
    even = np.sort(times)[np.arange(1, count) * len(times) // count]
    return np.unique(np.maximum(even, np.unique(times)[1]))


def _crossed(by_time: list[Split], by_group: list[Split]) -> list[Split]:
    """Later rows of some groups, from the earlier rows of the others."""
    folds = [Split(*map(np.intersect1d, first, other)) for first in by_time for other in by_group]
    return [fold for fold in folds if len(fold.train) and len(fold.test)]


def _splits(rows: Array, fold_of: Array, count: int) -> list[Split]:
    return [Split(np.sort(rows[fold_of != f]), np.sort(rows[fold_of == f])) for f in range(count)]
