"""Values that only the user knows to mean "missing", such as -200 or "unknown"."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import polars as pl

from tightfit.tables.numbers import Numerals
from tightfit.tables.text import category_keys, trim

Markers: TypeAlias = str | float | Iterable[str | float] | None


def check_markers(missing: Markers) -> list[str]:
    """One value or several, as text."""
    if missing is None:
        return []
    several = isinstance(missing, Iterable) and not isinstance(missing, str)
    return [trim(str(value)) for value in (missing if several else [missing])]  # type: ignore[union-attr]


def blank(
    column: pl.Series, markers: Sequence[str], decimal: str | None, fallback: str | None = None
) -> pl.Series:
    """A plain column with null for the markers. Numbers match by value: -200 is also -200,0.

    The decimal mark is `decimal`, else what the cells show, else `fallback`.
    """
    if not markers:
        return column
    spelled = pl.Series(markers, dtype=pl.String)
    numbers = Numerals(spelled).values(decimal).drop_nulls()
    if column.dtype.is_numeric():
        # A marker such as -999.9 has been rounded along with a Float32 column.
        kind = column.dtype if column.dtype.is_float() else pl.Float64
        return _without(column, column.cast(kind).is_in(numbers.cast(kind).to_list()))
    words = spelled.filter(Numerals(spelled).values(decimal).is_null())
    if len(words):
        column = _without(column, category_keys(column).is_in(category_keys(words).to_list()))
    if len(numbers):
        numerals = Numerals(column)
        shown = numerals.marks()
        mark = decimal or (shown.pop() if len(shown) == 1 else fallback)
        matches = numerals.values(mark).is_in(numbers.to_list()) | column.is_in(markers)
        column = _without(column, matches)
    return column


def _without(column: pl.Series, matches: pl.Series) -> pl.Series:
    return column.set(matches.fill_null(False), None)
