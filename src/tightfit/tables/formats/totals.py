"""A spreadsheet's closing row of sums, which is no observation."""

import polars as pl

from tightfit.core.types import Array
from tightfit.tables.numbers import DECIMAL_MARKS, Numerals

_TOTAL = "(?i)^((grand )?totals?|sum):?$"
# With fewer, a value could be the sum of those above it by chance, as 6 is of 1, 2 and 3.
_FEWEST_TERMS = 5
# A file may hold the values as they were shown, rounded.
_ROUNDING = 1e-3


def ends_with_totals(frame: pl.DataFrame) -> bool:
    """Whether the last row is called "Total", or holds only sums and at most one label."""
    if frame.height < 3:
        return False
    if frame.to_series(0).str.contains(_TOTAL).arg_true().to_list() == [frame.height - 1]:
        return True
    sums = labels = 0
    for column in frame:
        if column[-1] is None:
            continue
        if Numerals(column[-1:]).values(None).has_nulls():
            labels += 1
            # A label that other rows have is a category.
            if labels > 1 or (column == column[-1]).sum() > 1:
                return False
        elif _ends_with_sum(column):
            sums += 1
        else:
            return False
    return sums > 0


def _ends_with_sum(column: pl.Series) -> bool:
    numerals = Numerals(column)
    for mark in DECIMAL_MARKS:
        values = numerals.values(mark).drop_nulls().to_numpy()
        terms, last = values[:-1][values[:-1] != 0], values[-1]
        if len(terms) >= _FEWEST_TERMS and _is_sum(last, terms):
            return True
    return False


def _is_sum(last: float, terms: Array) -> bool:
    # Centred values add up to about nothing, and one huge value is about its column's sum.
    stands_out = abs(last) / 1.1 > abs(terms).max()
    return bool(stands_out and abs((terms / last).sum() - 1) <= _ROUNDING)
