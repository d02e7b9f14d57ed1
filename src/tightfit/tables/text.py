"""What text means: which cells are missing, and which spellings are one category."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.wording import first_few, quoted

# Letter case counts: "Na" is sodium. NA may be North America, so `gaps.py` decides on it.
MISSING = {
    *("", "?", "na", "N/A", "n/a", "N/a", "NaN", "nan", "NAN", "NULL", "null", "Null"),
    *("<NA>", "\\N", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
}
# These are gaps among numbers or dates, but often real categories among words.
_PLACEHOLDERS = {"-", "--", "---", "–", "—", ".", "..", "none", "nil", "missing", "n.a.", "na"}
_PADDING = " \t\r\n\0\u00a0\u2007\u202f\u3000\u200b\ufeff"
# From this many rows on, Polars finds the distinct cells faster than a dict does.
_LONG_COLUMN = 2000
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")


@dataclass(frozen=True)
class Strings:
    """A dictionary-encoded column: each row's position among `spellings`, or -1 if missing."""

    spellings: Sequence[str]
    codes: Array

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        """Any column's cells without their padding. The number 7.0 is spelled 7."""
        text, suffix = column.cast(pl.String), ".0" if column.dtype.is_float() else ""
        rows: Any = slice(None)
        if len(text) >= _LONG_COLUMN:
            distinct = pl.Categories.random()
            rows = text.cast(pl.Categorical(distinct))
            text = pl.Series([None], dtype=pl.String).append(distinct.to_series())
            rows = np.fmax(rows.to_physical().to_numpy() + 1, 0).astype(np.int32)
        cells = text.to_list()
        positions: dict[str, int] = {}
        codes = dict.fromkeys(cells, -1)
        for cell in codes:
            if (spelling := (cell or "").strip(_PADDING).removesuffix(suffix)) not in MISSING:
                codes[cell] = positions.setdefault(spelling, len(positions))
        return cls(list(positions), np.fromiter(map(codes.get, cells), np.int32, len(cells))[rows])

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.spellings, self.codes[rows])

    def rows_of(self, spelling: str) -> Array:
        """Which rows are spelled so."""
        return self.expand([cell == spelling for cell in self.spellings], False).astype(bool)

    def counts(self) -> Counter[str]:
        """How many rows have each spelling that occurs."""
        rows = np.bincount(self.codes + 1)[1:].tolist()
        return Counter({text: n for text, n in zip(self.spellings, rows, strict=False) if n})

    def cells(self, missing: Any) -> Array:
        """Each row's spelling, as an array of objects."""
        return np.array([*self.spellings, missing], object)[self.codes]

    def series(self) -> pl.Series:
        """Each row's spelling, with null for a gap."""
        return pl.Series([None, *self.spellings], dtype=pl.String)[self.codes + 1]

    def expand(self, values: Any, missing: Any) -> Array:
        """Each row's value, given one for each spelling and one for the gaps."""
        return np.append(values, missing)[self.codes]


def trimmed(column: pl.Series) -> pl.Series:
    """The cells that `Strings.of` finds, for long columns and where Polars has its threads."""
    if column[:_LONG_COLUMN].n_unique() < _LONG_COLUMN // 10:
        # Categories are mostly clean already, which their few spellings show at less cost.
        distinct = column.unique().drop_nulls()
        if Strings.of(distinct).spellings == distinct.to_list():
            return column
    cells = column.str.strip_chars(_PADDING)
    return cells.set(cells.is_in(list(MISSING)).fill_null(False), None)


def is_missing(values: Array | Strings) -> Array:
    """Which rows of numbers, moments or text are gaps."""
    return values.codes < 0 if isinstance(values, Strings) else np.isnan(values)


def is_gap(cell: str) -> bool:
    """Whether a trimmed cell would be missing among numbers."""
    return cell in MISSING or cell.lower() in _PLACEHOLDERS


def without_placeholders(cells: Counter[str]) -> Counter[str]:
    """The cells other than those, such as a dash, that stand for a missing number."""
    return Counter({cell: n for cell, n in cells.items() if not is_gap(cell)})


def trim(cell: str) -> str:
    """One cell without its padding, and with its accents composed."""
    return unicodedata.normalize("NFC", cell.strip(_PADDING))


def fold(text: str) -> str:
    """The text in one letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def category_key(spelling: str) -> str:
    """Equal for spellings that `fold` alike, or differ only in a whole number's ".0"."""
    key = fold(spelling)
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(key)) else key


def group_spellings(cells: Counter[str]) -> list[list[str]]:
    """The spellings of each category. The commonest category, and spelling, comes first."""
    groups: dict[str, list[str]] = {}
    for spelling in sorted(cells, key=lambda spelling: (-cells[spelling], spelling)):
        groups.setdefault(category_key(spelling), []).append(spelling)
    keys = sorted(groups, key=lambda key: (-sum(map(cells.__getitem__, groups[key])), key))
    return [groups[key] for key in keys]


def usual_spellings(groups: Sequence[list[str]]) -> list[str]:
    """One for each of these categories, in alphabetical order."""
    return sorted((group[0] for group in groups), key=category_key)


def merged_spellings(name: str, groups: Sequence[list[str]]) -> list[str]:
    """A note, if `group_spellings` took several spellings for one category."""
    if not (merged := [group for group in groups if len(group) > 1]):
        return []
    others = ", among others" if len(merged) > 1 else ""
    return [f"In {quoted(name)}, the spellings {first_few(merged[0])} count as one{others}."]


def category_codes(text: Strings, categories: Sequence[str]) -> Array:
    """Each row's position in `categories`; -1 if it is missing or is none of them."""
    position = {category_key(category): code for code, category in enumerate(categories)}
    # Spreadsheets and pandas turn the code 007 into the number 7.
    for key, code in list(position.items()):
        if key.isdecimal():
            position.setdefault(key.lstrip("0") or "0", code)
    codes = [position.get(category_key(spelling), -1) for spelling in text.spellings]
    return text.expand(np.array(codes, int), -1)
