"""Numbers as people write them: decimal commas, thousands marks, money, percent, durations."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.text import Strings, category_key, is_gap, without_placeholders
from tightfit.tables.wording import quoted, unreadable

DECIMAL_MARKS = (".", ",")
# With this many different numbers a column is a measurement, whatever words are mixed in.
MANY_NUMBERS = 11
DAY_SECONDS = 86_400

_POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
# As programs write numbers in much of Europe. A pattern of its own halves the time.
_PLAIN_COMMA = re.compile(r"-?[0-9]{1,300},(?![0-9]{3}$)[0-9]+")
_CURRENCY = r"(?:[ACRS]|US|AU|CA|HK|NZ|NT)\$|[$¢-¥֏؋৲৳૱௹฿៛\u20a0-\u20cf元円]"
_UNIT = f"{_CURRENCY}|%|USD|EUR|GBP|CHF|JPY|CNY|RMB|kr|zł|Kč"
_AMOUNT = re.compile(
    rf"([-−–+(]?) ?(?:({_UNIT}) *([-+(]?))?"
    r"((?:[0-9.,'’]++| (?=[0-9]))++(?:[eE][-+]?[0-9]+)?)"
    rf"(?(2)|(?: ?({_UNIT}))?)([-)]?)"
)
_SIGNS = {"": 1, "+": 1, "-": -1, "−": -1, "–": -1, "()": -1}
_DURATION = re.compile(r"([-+]?)([0-9]{1,6}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?")
_HOURS_MINUTES, _HOURS_MINUTES_SECONDS = "h:mm", "h:mm:ss"
# The options that were ticked in a survey: 1,2 or 2,4,11.
_ANSWERS = re.compile(r"(?:1[0-9]|[1-9])(?:, ?(?:1[0-9]|[1-9]))*")
_ACCOUNTING_ZERO = re.compile(rf"({_UNIT}) *-|- +({_UNIT})")
# Digits may be grouped in threes, or as in India: 12,34,567.
_THREES = "[1-9][0-9]{0,2}(?:[%s '’][0-9]{3})+"
_INDIAN = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
_WITH_POINT = re.compile(rf"(?=\.?\d)(?:\d*|{_THREES % ','}|{_INDIAN})(?:\.\d*)?(?:[eE].*)?")
_WITH_COMMA = re.compile(rf"(?=,?\d)(?:\d*|{_THREES % '.'})(?:,\d*)?(?:[eE].*)?")
_BARE_POINT, _BARE_COMMA = str.maketrans("", "", ", '’"), str.maketrans(",", ".", ". '’")


class Numerals:
    """A column, read once with a decimal point and once with a decimal comma.

    Plain cells, which are typed or spelled as a program spells them, are cast all at once. The
    others are parsed, once for each spelling. With `percent_points`, 5% is 5 and not 0.05.
    """

    def __init__(self, column: pl.Series, *, percent_points: bool = False) -> None:
        self.name, self.typed = column.name, column.dtype.is_numeric()
        self.cells = column if self.typed else column.cast(pl.String)
        self._percent_points = percent_points
        self.units: set[str] = set()
        if self.typed:
            if np.inf in map(abs, self._extremes):
                raise ValueError(f"The column {quoted(self.name)} holds an infinite value.")
            return
        cast = self.cells.cast(pl.Float64, strict=False)
        any_plain = cast.null_count() < len(cast)
        self._plain = np.isfinite(cast.to_numpy()) if any_plain else np.zeros(len(cast), bool)
        self._cast = cast.to_numpy()[self._plain] if any_plain else np.empty(0)
        others = self.cells[np.flatnonzero(~self._plain)] if len(self._cast) else self.cells
        self._others = Strings.of(others)
        parsed = [_parse(cell, percent_points) for cell in self._others.spellings]
        self._point, self._comma = (np.array([each[i] for each in parsed]) for i in (0, 1))
        self.units = {unit for _, _, unit in parsed if unit}

    @cached_property
    def words(self) -> Counter[str]:
        """The cells that are no number and no gap."""
        if self.typed:
            return Counter()
        unread = self._others.expand(np.isnan(self._point) & np.isnan(self._comma), False)
        return without_placeholders(self._others[unread.astype(bool)].counts())

    def text(self) -> Strings:
        """The cells as they are spelled."""
        return Strings.of(self.cells) if self.typed or len(self._cast) else self._others

    def values(self, mark: str | None) -> Array:
        """The numbers, NaN where a cell has none. `mark` decides those with two readings."""
        if self.typed:
            return self.cells.cast(pl.Float64).to_numpy()
        first, second = (self._comma, self._point) if mark == "," else (self._point, self._comma)
        numbers = np.empty(len(self.cells))
        numbers[self._plain] = self._cast
        parsed = np.where(np.isnan(first), second, first)
        numbers[~self._plain] = self._others.expand(parsed, np.nan)
        if mark == ",":
            # With a decimal comma, the plain cell 1.234 is a thousand and more.
            rows = self._plain_fractions
            rows = rows[[bool(_POINT_OR_THOUSANDS.fullmatch(cell)) for cell in self.cells[rows]]]
            numbers[rows] = np.round(1000 * numbers[rows])
        return numbers

    def read(self, mark: str | None) -> tuple[Array, list[str]]:
        """The `values`, and notes on words, which count as missing, and on lost percent signs."""
        values, notes = self.values(mark), unreadable(self.name, self.words, "a number")
        if "%" in self.units and not self._percent_points and (abs(self._cast) > 1).any():
            notes.append(
                f"In {quoted(self.name)}, some cells lack the % of the others: 5% is 0.05, but "
                "5 is 5."
            )
        return values, notes

    def present(self, mark: str | None = None) -> Array:
        """The `values` without their gaps."""
        numbers = self.values(mark)
        return numbers[~np.isnan(numbers)]

    def extremes(self, mark: str | None = None) -> tuple[float, float]:
        """The least and the greatest of the `values`, or NaN if there are none."""
        if self.typed:
            return self._extremes
        numbers = self.values(mark)
        return float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        ends: list[Any] = [self.cells.min(), self.cells.max()]
        return (np.nan, np.nan) if ends[0] is None else (float(ends[0]), float(ends[1]))

    def are_numbers(self, *, lists_are_likely: bool = False) -> bool:
        """Whether this is a column of quantities, perhaps with a few stray words.

        `lists_are_likely` where nothing else suggests that the comma of 1,2 is a decimal mark.
        """
        if self.typed:
            return not np.isnan(self._extremes[0])
        if not len(self._cast) and np.isnan(np.fmin(self._point, self._comma)).all():
            return False
        numbers = self.present()
        if len(self.units) > 1 or self._are_codes(numbers) or self._are_lists(lists_are_likely):
            return False
        if self.units & {_HOURS_MINUTES, _HOURS_MINUTES_SECONDS} and not self._are_durations():
            return False
        stray = self.words.total() / (self.words.total() + len(numbers))
        if stray <= 0.02:
            return True
        distinct = np.unique(numbers)
        measured = len(distinct) >= MANY_NUMBERS or bool((distinct % 1).any())
        return measured and (stray <= 0.1 or len(self.words) <= min(3, len(distinct) // 2))

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell cannot be read without."""
        if self.typed:
            return set()
        point, comma = ~np.isnan(self._point), ~np.isnan(self._comma)
        fractions = self.cells[self._plain_fractions]
        needs_point = any("." in c and not _POINT_OR_THOUSANDS.fullmatch(c) for c in fractions)
        needs = {".": needs_point or (point & ~comma).any(), ",": (comma & ~point).any()}
        return {mark for mark, needed in needs.items() if needed}

    def settle_mark(
        self, given: str | None, fallback: str | None, wary: bool = False
    ) -> str | None:
        """The decimal mark: the `given` one, else what the cells show, else `fallback`.

        Failing those 1.234 has a point, unless one is `wary` of it or the cells speak against it.
        None means that nothing shows it and no cell depends on it.
        """
        mark = given or only(self.marks) or (None if self.marks else fallback)
        if mark or self.typed:
            return mark
        two_ways = self.cells[np.flatnonzero(abs(self.values(".") - self.values(",")) > 0)]
        if not len(two_ways):
            return fallback
        if not self.marks and not any("," in cell for cell in two_ways):
            # A program that writes 12.300 for 12.3 would write 850.000 for 850.
            bare = (self.values(".") == self.values(",")) & (abs(self.values(".")) > 0)
            if not (wary or (bare.any() and any(cell.endswith("0") for cell in two_ways))):
                return "."
        raise ValueError(
            f"In the column {quoted(self.name)}, {quoted(two_ways[0].strip())} could have a "
            "decimal mark or a thousands mark. Name the decimal mark: --decimal . or --decimal ,"
        )

    def matching(self, markers: Sequence[str], given: str | None, fallback: str | None) -> Array:
        """Which rows hold one of the markers. Numbers match by value: -200 is also -200,0."""
        mark = given or only(self.marks) or fallback
        read = Numerals(pl.Series(markers, dtype=pl.String))
        numbers = np.r_[read.present(given), read.present(given if self.typed else mark)]
        # A marker such as -999.9 has been rounded along with a Float32 column.
        numbers = numbers.astype(np.float32 if self.cells.dtype == pl.Float32 else np.float64)
        matches = np.isin(self.values(mark), numbers)
        if self.typed:
            return matches
        keys = set(map(category_key, markers))
        alike = np.array([category_key(cell) in keys for cell in self._others.spellings], bool)
        matches[~self._plain] |= self._others.expand(alike, False)
        return matches

    @cached_property
    def _plain_fractions(self) -> Array:
        """The rows of plain text that is more than digits, and so may hold a point."""
        whole = self.cells.cast(pl.Int64, strict=False).to_numpy()
        return np.flatnonzero(self._plain & np.isnan(whole))

    def _are_lists(self, likely: bool) -> bool:
        """Several answers in one cell. Three show it; two may be a number with a decimal comma."""
        cells = (cell for cell in self._others.spellings if not is_gap(cell))
        if not all(map(_ANSWERS.fullmatch, cells)) or not np.isin(self._cast, range(20)).all():
            return False
        lists = [list(map(int, c.split(","))) for c in self._others.spellings if "," in c]
        if not lists or any(len(set(answers)) < len(answers) for answers in lists):
            return False
        usual = 2 * len(lists) <= len(self._others) or all(each == sorted(each) for each in lists)
        return max(map(len, lists)) > 2 or (likely and usual)

    def _are_durations(self) -> bool:
        """Times of day have no sign and end at 24:00, and a few cells like 60:40 are ratios."""
        signed = any(cell[0] in "+-" and ":" in cell for cell in self._others.spellings)
        many = _HOURS_MINUTES_SECONDS in self.units or len(self._point) >= MANY_NUMBERS
        return signed or (many and bool((self._point > DAY_SECONDS).any()))

    def _are_codes(self, numbers: Array) -> bool:
        """Digits of one width that start with a zero or are too long for a float: 007, 012."""
        rows = np.flatnonzero(~np.isnan(self.values(None)))
        width = len(self.cells[int(rows[0])].strip())
        if not (width >= 17 or (width > 1 and numbers.min() < 10 ** (width - 1))):
            return False
        cells = map(str.strip, self.cells[rows])
        return all(len(cell) == width and cell.isdigit() for cell in cells)


def only(shown: Iterable[str]) -> str | None:
    """The convention that some cells show, unless they show none or several."""
    distinct = set(shown)
    return distinct.pop() if len(distinct) == 1 else None


def fixed_mark(given: str | None, shown: Iterable[str | None]) -> dict[str, str]:
    """The entry of a record that keeps a `given` mark in force, if the table showed the other.

    Without it the very same table would be read differently the next time.
    """
    return {"fixed_decimal": given} if given and set(shown) - {given, None} else {}


def _parse(cell: str, percent_points: bool) -> tuple[float, float, str | None]:
    """The number with a decimal point and with a decimal comma, NaN for none; and its unit."""
    if _PLAIN_COMMA.fullmatch(cell):
        return np.nan, float(cell.replace(",", ".")), None
    if ":" in cell and (seconds := duration(cell)) is not None:
        return seconds, seconds, _HOURS_MINUTES if cell.count(":") == 1 else _HOURS_MINUTES_SECONDS
    # Normalising widens what counts as a digit, but would turn 10² into 102.
    if not (cell.isascii() or "No" in map(unicodedata.category, cell)):
        cell = unicodedata.normalize("NFKC", cell)
    if not (amount := _AMOUNT.fullmatch(cell)):
        zero = _ACCOUNTING_ZERO.fullmatch(cell)
        return (0.0, 0.0, zero[1] or zero[2]) if zero else (np.nan, np.nan, None)
    opening, unit, inner, digits, unit_after, closing = amount.groups("")
    sign = _SIGNS.get(opening + inner + closing)
    point = float(digits.translate(_BARE_POINT)) if _WITH_POINT.fullmatch(digits) else np.nan
    comma = float(digits.translate(_BARE_COMMA)) if _WITH_COMMA.fullmatch(digits) else np.nan
    if np.inf in (point, comma) or sign is None:
        return np.nan, np.nan, None
    if "%" in (unit, unit_after) and not percent_points:
        # Moving the point gives the very number that a workbook holds; dividing may not.
        point, comma = (float(Decimal(repr(number)).scaleb(-2)) for number in (point, comma))
    return sign * point, sign * comma, unit or unit_after


def duration(cell: str) -> float | None:
    """The seconds of hours and minutes such as 36:30 or -1:05:30, or None for other text."""
    if not (found := _DURATION.fullmatch(cell)):
        return None
    sign, hours, minutes, seconds = found.groups("0")
    return _SIGNS[sign] * (3600 * int(hours) + 60 * int(minutes) + float(seconds))
