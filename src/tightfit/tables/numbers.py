"""Numbers as people write them: decimal commas, thousands marks, currency and percent signs."""

from collections.abc import Iterable

import polars as pl

from tightfit.tables.wording import quoted, unreadable

DECIMAL_MARKS = (".", ",")

_MISSING_AMONG_NUMBERS = ["-", "--", "---", "–", "—", ".", "..", "none", "nil", "missing", "n.a."]
_UNIT = r"[\p{Sc}%]"
# With this many different numbers a column is a measurement, whatever words are mixed in.
_MANY_NUMBERS = 11
_ROWS_THAT_SHOW_A_MARK = 1000


class Numerals:
    """A column of tidy text, read once with a decimal point and once with a decimal comma."""

    def __init__(self, text: pl.Series) -> None:
        self.name = text.name
        self._text = text
        point = text.cast(pl.Float64, strict=False)
        comma = point.set(text.str.contains(".", literal=True).fill_null(False), None)
        # The cast settles plain numbers; only the rest go through the slower patterns.
        unsettled = point.is_null() | text.str.contains(r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$")
        rows = (unsettled & text.is_not_null()).arg_true()
        if len(rows):
            bare = _without_signs(text.gather(rows))
            point = point.scatter(rows, _read(bare, ".", thousands=","))
            comma = comma.scatter(rows, _read(bare, ",", thousands="."))
        self._point, self._comma = _finite(point), _finite(comma)
        self._either = self._point.fill_null(self._comma)
        self._units = text.gather(rows).filter(self._either.gather(rows).is_not_null())
        others = text.filter(self._either.is_null()).drop_nulls()
        self.words = without_placeholders(others)

    def are_numbers(self) -> bool:
        """Whether this is a column of quantities, perhaps with a few stray words."""
        numbers = self._either.drop_nulls()
        if numbers.is_empty() or self._are_codes() or self._mix_units():
            return False
        stray = len(self.words) / (len(self.words) + len(numbers))
        if stray <= 0.02:
            return True
        measured = numbers.n_unique() >= _MANY_NUMBERS or (numbers != numbers.round()).any()
        few_words = self.words.n_unique() <= min(3, numbers.n_unique() // 2)
        return measured and (stray <= 0.1 or few_words)

    def marks(self) -> set[str]:
        """The decimal marks that some cell cannot be read without."""
        needs_point = self._point.is_not_null() & self._comma.is_null()
        needs_comma = self._comma.is_not_null() & self._point.is_null()
        return {mark for mark, cells in ((".", needs_point), (",", needs_comma)) if cells.any()}

    def settle_mark(self, given: str | None, fallback: str | None) -> str | None:
        """The decimal mark: the `given` one, else what the cells show, else `fallback`.

        None means that nothing shows it and no cell depends on it.
        """
        shown = self.marks()
        if given or len(shown) == 1:
            return given or shown.pop()
        two_ways = self._text.filter(self._point != self._comma)
        if two_ways.is_empty() or (fallback and not shown):
            return fallback
        if not shown and not two_ways.str.contains(",").any():
            return "."
        raise ValueError(
            f"In the column {quoted(self.name)}, {quoted(two_ways[0])} could have a decimal mark "
            "or a thousands mark. Say which is the decimal mark with --decimal . or --decimal ,"
        )

    def values(self, mark: str | None) -> pl.Series:
        """The numbers as Float64, null where a cell is missing or unreadable."""
        return self._comma.fill_null(self._point) if mark == "," else self._either

    def stray_words(self) -> list[str]:
        """A note, if some cells are words and so count as missing."""
        return unreadable(self.words, "a number")

    def _are_codes(self) -> bool:
        """Digits of one width that start with a zero or are too long for a float: 007, 012."""
        text = self._text.filter(self._either.is_not_null())
        widths = text.str.len_bytes()
        return (
            widths.min() == widths.max()
            and text.str.contains("^[0-9]+$").all()
            and text.str.contains("^0.|^.{17}").any()
        )

    def _mix_units(self) -> bool:
        return self._units.str.extract(_UNIT, 0).drop_nulls().n_unique() > 1


def without_placeholders(text: pl.Series) -> pl.Series:
    """The cells that are not missing, nor one of the words that stand for a missing number."""
    return text.filter(~text.str.to_lowercase().is_in(_MISSING_AMONG_NUMBERS))


def shared_mark(columns: Iterable[Numerals]) -> str | None:
    """The decimal mark of a table, if its columns show exactly one."""
    shown = set().union(*(column.marks() for column in columns))
    return shown.pop() if len(shown) == 1 else None


def table_mark(frame: pl.DataFrame) -> str | None:
    """The decimal mark that a table's first rows show, for columns that do not show it."""
    head = map(Numerals, frame.head(_ROWS_THAT_SHOW_A_MARK))
    return shared_mark(column for column in head if column.are_numbers())


def fixed_mark(given: str | None, shown: Iterable[str | None]) -> dict[str, str]:
    """The entry of a record that keeps a `given` mark in force, if the table showed the other.

    Without it the very same table would be read differently the next time.
    """
    return {"fixed_decimal": given} if given and set(shown) - {given, None} else {}


def check_mark(mark: str | None) -> str | None:
    """`mark`, if it can be a decimal mark."""
    if mark is not None and mark not in DECIMAL_MARKS:
        raise ValueError(f"The decimal mark must be '.' or ','; got {mark!r}.")
    return mark


def _without_signs(text: pl.Series) -> pl.Series:
    # Normalising widens what counts as a digit, and would turn 10² into 102.
    text = text.set(text.str.contains(r"\p{No}"), None).str.normalize("NFKC")
    return (
        text.str.replace("^[−–]", "-")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
        .str.replace(rf"^([+-]?) ?{_UNIT} ?| ?{_UNIT}$", "${1}")
    )


def _read(text: pl.Series, decimal: str, thousands: str) -> pl.Series:
    gap = f"[{thousands} '’]"
    grouped = f"[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}}"
    pattern = f"^[+-]?([0-9]+|{grouped})?([{decimal}][0-9]*)?([eE][+-]?[0-9]+)?$"
    text = text.set(~text.str.contains(pattern).fill_null(False), None)
    plain = text.str.replace_all(gap, "").str.replace(decimal, ".", literal=True)
    return plain.cast(pl.Float64, strict=False)


def _finite(numbers: pl.Series) -> pl.Series:
    return numbers.set(~numbers.is_finite().fill_null(True), None)
