"""Columns that all but give the target away, as a copy of it or one of its effects does."""

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.text import category_keys

_FEWEST_ROWS, _MOST_ROWS = 20, 20_000
# With fewer changes of class to explain, a column of noise could sort the classes by luck.
_FEWEST_CHANGES = 8
# The share of the target's variation that a column may leave unexplained and still be named.
_LEFT_OF_CLASSES, _LEFT_OF_QUANTITIES = 0.05, 0.02


def find_giveaways(values: pl.DataFrame, y: Array, *, classes: bool) -> list[str]:
    """The columns by which the rows can be sorted so that neighbours have nearly the same y.

    That finds any function of one column, monotone or not, and a telltale gap too.
    """
    if len(y) < _FEWEST_ROWS:
        return []
    # Shuffled, so that ties do not inherit the order of a file that is sorted by its target.
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    ranks = pl.Series(y[rows]).rank("dense" if classes else "average").to_numpy()
    settled = _sorts_classes if classes else _sorts_quantities
    return [column.name for column in values[rows] if settled(ranks[_order(column)])]


def _order(column: pl.Series) -> Array:
    keys = category_keys(column) if column.dtype == pl.String else column
    return np.argsort(keys.rank("dense").fill_null(0).to_numpy(), kind="stable")


def _sorts_classes(codes: Array) -> bool:
    counts = np.unique(codes, return_counts=True)[1]
    unavoidable = len(counts) - 1
    by_chance = len(codes) - (counts**2).sum() / len(codes) - unavoidable
    changes = np.count_nonzero(codes[1:] != codes[:-1]) - unavoidable
    return bool(by_chance >= _FEWEST_CHANGES and changes <= _LEFT_OF_CLASSES * by_chance)


def _sorts_quantities(ranks: Array) -> bool:
    return bool(np.mean(np.diff(ranks) ** 2) < _LEFT_OF_QUANTITIES * 2 * ranks.var())
