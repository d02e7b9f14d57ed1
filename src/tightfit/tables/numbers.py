"""Numbers as people write them: decimal commas, thousands marks, currency and percent signs."""

from collections.abc import Iterable

import polars as pl

from tightfit.tables.wording import quoted, unreadable

DECIMAL_MARKS = (".", ",")

_MISSING_AMONG_NUMBERS = ["-", "--", "---", "–", "—", ".", "..", "none", "nil", "missing", "n.a."]
_POINT_OR_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_UNIT = r"(?:(?:[ACRS]|US|AU|CA|HK|NZ|NT)\$|[\p{Sc}%元円]|USD|EUR|GBP|CHF|JPY|CNY|RMB|kr|zł|Kč)"
# With this many different numbers a column is a measurement, whatever words are mixed in.
_MANY_NUMBERS = 11
_ROWS_THAT_SHOW_A_MARK, _COLUMNS_THAT_SHOW_A_MARK = 1000, 200


class Numerals:
    """A column of tidy text, read once with a decimal point and once with a decimal comma."""

    def __init__(self, text: pl.Series) -> None:
        self.name = text.name
        self._text = text
        cast = text.cast(pl.Float64, strict=False)
        plain = cast.null_count() == text.null_count() and cast.is_finite().all()
        self._point, self._comma = _read_plain(text, cast) if plain else _read_any(text, cast)
        self._either = self._point if plain else self._point.fill_null(self._comma)
        self._units = self.words = text.clear()
        if not plain:
            self._units = text.filter(cast.is_null() & self._either.is_not_null())
            self.words = without_placeholders(text.filter(self._either.is_null()).drop_nulls())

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
        without = {".": self._comma, ",": self._point}
        return {mark for mark, read in without.items() if read.count() < self._either.count()}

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
        units = self._units
        return len(units) > 1 and units.str.extract(_UNIT, 0).drop_nulls().n_unique() > 1


def without_placeholders(text: pl.Series) -> pl.Series:
    """The cells that are not missing, nor one of the words that stand for a missing number."""
    return text.filter(~text.str.to_lowercase().is_in(_MISSING_AMONG_NUMBERS))


def shared_mark(columns: Iterable[Numerals]) -> str | None:
    """The decimal mark of a table, if its columns show exactly one."""
    shown = set().union(*(column.marks() for column in columns))
    return shown.pop() if len(shown) == 1 else None


def table_mark(frame: pl.DataFrame) -> str | None:
    """The decimal mark that a table's first rows show, for columns that do not show it."""
    head = map(Numerals, frame[:_ROWS_THAT_SHOW_A_MARK, :_COLUMNS_THAT_SHOW_A_MARK])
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


def _read_plain(text: pl.Series, cast: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Both readings of cells that are all numbers as a program writes them."""
    cell, number = pl.col("cell"), pl.col("number")
    comma = (
        pl.when(~cell.str.contains(".", literal=True))
        .then(number)
        .when(cell.str.contains(_POINT_OR_THOUSANDS))
        .then((1000 * number).round())
    )
    return cast, pl.DataFrame({"cell": text, "number": cast}).select(comma).to_series().alias(
        text.name
    )


def _read_any(text: pl.Series, cast: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Both readings. Only what the cast left goes through the patterns, once for each spelling."""
    point, comma = _read_plain(text, cast)
    rows = (cast.is_null() & text.is_not_null()).arg_true()
    if len(rows):
        cells = text.gather(rows)
        spellings = cells.unique()
        places = cells.replace_strict(spellings, pl.int_range(len(spellings), eager=True))
        bare = _without_signs(spellings)
        point = point.clone().scatter(rows, _read(bare, ".", thousands=",").gather(places))
        comma = comma.scatter(rows, _read(bare, ",", thousands=".").gather(places))
    return _finite(point), _finite(comma)


def _without_signs(text: pl.Series) -> pl.Series:
    # Normalising widens what counts as a digit, and would turn 10² into 102.
    text = text.set(text.str.contains(r"\p{No}"), None).str.normalize("NFKC")
    return (
        text.str.replace("^[−–]", "-")
        # Spreadsheets' accounting format writes $ - for zero, and $ (5) for -5.
        .str.replace(rf"^{_UNIT} *-$|^- +{_UNIT}$", "0")
        .str.replace(rf"^({_UNIT}) +", "${1}")
        .str.replace(rf"^{_UNIT}(\(.+\))$", "${1}")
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
