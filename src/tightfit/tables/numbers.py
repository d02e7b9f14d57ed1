"""Numbers as people write them: decimal commas, thousands marks, currency and percent signs."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.text import Strings, category_key, without_placeholders
from tightfit.tables.wording import quoted, unreadable

DECIMAL_MARKS = (".", ",")
# With this many different numbers a column is a measurement, whatever words are mixed in.
_MANY_NUMBERS = 11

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
    others are parsed, once for each spelling. `words` counts those that are no number.
    """

    def __init__(self, column: pl.Series) -> None:
        self.name, self._typed = column.name, column.dtype.is_numeric()
        self._cells = column if self._typed else column.cast(pl.String)
        self._cast = self._cells.cast(pl.Float64, strict=False).to_numpy()
        if self._typed and np.isinf(self._cast).any():
            raise ValueError(f"The column {quoted(self.name)} holds an infinite value.")
        self._plain = np.isfinite(self._cast)
        self._others = Strings.of(self._cells[np.flatnonzero(~self._plain)])
        parsed = list(map(_parse, self._others.spellings))
        self._point, self._comma = (np.array([each[i] for each in parsed]) for i in (0, 1))
        self._units = {unit for _, _, unit in parsed if unit}
        unread = self._others.expand(np.isnan(self._point) & np.isnan(self._comma), False)
        self.words = without_placeholders(self._others[unread].counts())

    def text(self) -> Strings:
        """The cells as they are spelled."""
        return Strings.of(self._cells) if self._plain.any() else self._others

    def values(self, mark: str | None) -> Array:
        """The numbers, NaN where a cell has none. `mark` decides those with two readings."""
        first, second = (self._comma, self._point) if mark == "," else (self._point, self._comma)
        numbers: Array = self._cast.copy()
        parsed = np.where(np.isnan(first), second, first)
        numbers[~self._plain] = self._others.expand(parsed, np.nan)
        if mark == "," and not self._typed:
            # With a decimal comma, the plain cell 1.234 is a thousand and more.
            rows = self._plain_fractions
            rows = rows[[bool(_POINT_OR_THOUSANDS.fullmatch(cell)) for cell in self._cells[rows]]]
            numbers[rows] = np.round(1000 * numbers[rows])
        return numbers

    def read(self, mark: str | None) -> tuple[Array, list[str]]:
        """The `values`, and a note if some cells are words and so count as missing."""
        return self.values(mark), unreadable(self.name, self.words, "a number")

    def present(self, mark: str | None = None) -> Array:
        """The `values` without their gaps."""
        numbers = self.values(mark)
        return numbers[~np.isnan(numbers)]

    def are_numbers(self) -> bool:
        """Whether this is a column of quantities, perhaps with a few stray words."""
        numbers = self.present()
        if not len(numbers) or len(self._units) > 1 or self._are_codes(numbers):
            return False
        stray = self.words.total() / (self.words.total() + len(numbers))
        if stray <= 0.02:
            return True
        distinct = np.unique(numbers)
        measured = len(distinct) >= _MANY_NUMBERS or bool((distinct % 1).any())
        return measured and (stray <= 0.1 or len(self.words) <= min(3, len(distinct) // 2))

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell cannot be read without."""
        if self._typed:
            return set()
        point, comma = ~np.isnan(self._point), ~np.isnan(self._comma)
        fractions = self._cells[self._plain_fractions]
        needs_point = any("." in c and not _POINT_OR_THOUSANDS.fullmatch(c) for c in fractions)
        needs = {".": needs_point or (point & ~comma).any(), ",": (comma & ~point).any()}
        return {mark for mark, needed in needs.items() if needed}

    def settle_mark(self, given: str | None, fallback: str | None) -> str | None:
        """The decimal mark: the `given` one, else what the cells show, else `fallback`.

        None means that nothing shows it and no cell depends on it.
        """
        mark = given or only(self.marks) or (None if self.marks else fallback)
        if mark or self._typed:
            return mark
        two_ways = self._cells[np.flatnonzero(abs(self.values(".") - self.values(",")) > 0)]
        if not len(two_ways):
            return fallback
        if not self.marks and not any("," in cell for cell in two_ways):
            return "."
        raise ValueError(
            f"In the column {quoted(self.name)}, {quoted(two_ways[0].strip())} could have a "
            "decimal mark or a thousands mark. Name the decimal mark: --decimal . or --decimal ,"
        )

    def matching(self, markers: Sequence[str], given: str | None, fallback: str | None) -> Array:
        """Which rows hold one of the markers. Numbers match by value: -200 is also -200,0."""
        mark = given or only(self.marks) or fallback
        read = Numerals(pl.Series(markers, dtype=pl.String))
        numbers = np.r_[read.present(given), read.present(given if self._typed else mark)]
        # A marker such as -999.9 has been rounded along with a Float32 column.
        numbers = numbers.astype(np.float32 if self._cells.dtype == pl.Float32 else np.float64)
        matches = np.isin(self.values(mark), numbers)
        keys = set(map(category_key, markers))
        alike = np.array([category_key(cell) in keys for cell in self._others.spellings], bool)
        matches[~self._plain] |= self._others.expand(alike, False)
        return matches

    @cached_property
    def _plain_fractions(self) -> Array:
        """The rows of plain text that is more than digits, and so may hold a point."""
        whole = self._cells.cast(pl.Int64, strict=False).to_numpy()
        return np.flatnonzero(self._plain & np.isnan(whole))

    def _are_codes(self, numbers: Array) -> bool:
        """Digits of one width that start with a zero or are too long for a float: 007, 012."""
        if self._typed:
            return False
        cells = self._cells[np.flatnonzero(~np.isnan(self.values(None)))]
        width = len(cells[0].strip())
        if not (width >= 17 or (width > 1 and numbers.min() < 10 ** (width - 1))):
            return False
        return all(len(cell) == width and cell.isdigit() for cell in map(str.strip, cells))


def only(shown: Iterable[str]) -> str | None:
    """The convention that some cells show, unless they show none or several."""
    distinct = set(shown)
    return distinct.pop() if len(distinct) == 1 else None


def fixed_mark(given: str | None, shown: Iterable[str | None]) -> dict[str, str]:
    """The entry of a record that keeps a `given` mark in force, if the table showed the other.

    Without it the very same table would be read differently the next time.
    """
    return {"fixed_decimal": given} if given and set(shown) - {given, None} else {}


def _parse(cell: str) -> tuple[float, float, str | None]:
    """The number with a decimal point and with a decimal comma, NaN for none; and its unit."""
    if _PLAIN_COMMA.fullmatch(cell):
        return np.nan, float(cell.replace(",", ".")), None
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
    return sign * point, sign * comma, unit or unit_after
