"""Dates and times as people write them, and whether the day or the month comes first."""

from collections.abc import Iterable

import polars as pl

from tightfit.tables.numbers import without_placeholders
from tightfit.tables.wording import quoted, unreadable

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = DATE_ORDERS = ("dmy", "mdy", "ymd")
ORDER_NAMES = {DAY_FIRST: "day first", MONTH_FIRST: "month first", YEAR_FIRST: "year first"}
# The day on which a time with no date is put.
NO_DAY = "1970-01-01"

_SHARE_OF_DATES = 0.8
_CELLS_IN_A_GLANCE = 200
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?<m>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"(?<d>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = "(?<y>[0-9]{4}|[0-9]{2})"
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_CLOCK = (
    r"(?:^|,? |t)(?<h>[01]?[0-9]|2[0-3]):(?<m>[0-5][0-9])(?::(?<s>[0-5][0-9](?:\.[0-9]+)?))?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zh>[0-9]{2}):?(?<zm>[0-9]{2})?)?$"
)
_ONE_WAY = (
    "(?<y>[0-9]{4})[-/.年] ?(?<m>[0-9]{1,2})[-/.月] ?(?<d>[0-9]{1,2})[日.]?",
    f"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
    f"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    f"(?<y>[0-9]{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
    f"{_MONTH},?[-/ ](?<y>[0-9]{{4}})(?<d>)",
    "(?<y>(?:19|20)[0-9]{2})[-/年](?<m>[0-9]{1,2})月?(?<d>)",
    "(?<m>[0-9]{2})/(?<y>(?:19|20)[0-9]{2})(?<d>)",
)
_THREE_NUMBERS = f"^(?<first>[0-9]{{1,2}})[-/.] ?(?<second>[0-9]{{1,2}})[-/.] ?{_YEAR}$"
# 1.2.10 is more likely a version than a date.
_VERSION = r"^([0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}$"


class Dates:
    """A column of tidy text, read in each order of day, month and year."""

    def __init__(self, text: pl.Series) -> None:
        self.name = text.name
        self._text = text
        self._spellings = text.drop_nulls().unique(maintain_order=True)
        self._readings = _read(self._spellings)

    def orders(self) -> set[str]:
        """The orders that some cell cannot be read without."""
        day, month = (self._readings[order].is_not_null() for order in (DAY_FIRST, MONTH_FIRST))
        needs = {DAY_FIRST: day & ~month, MONTH_FIRST: month & ~day}
        return {order for order, cells in needs.items() if cells.any()}

    def settle_order(self, given: str | None, fallback: str | None) -> str | None:
        """The order: the `given` one, else what the cells show, else `fallback`.

        None means that no cell depends on it.
        """
        shown = self.orders()
        if given or len(shown) == 1:
            return given or shown.pop()
        two_ways = self._spellings.filter(self._readings[DAY_FIRST] != self._readings[MONTH_FIRST])
        if fallback or two_ways.is_empty():
            return fallback
        mixed = ", and the column has dates of both kinds" if shown else ""
        raise ValueError(
            f"In the column {quoted(self.name)}, {quoted(two_ways[0])} could have the day or the "
            f"month first{mixed}. Say which with --date-order dmy or --date-order mdy."
        )

    def values(self, order: str | None) -> pl.Series:
        """The moments as Datetime, null where a cell is missing or unreadable."""
        either = self._readings[DAY_FIRST].fill_null(self._readings[MONTH_FIRST])
        moments = either if order is None else self._readings[order]
        if moments.is_empty():
            return self._text.cast(moments.dtype)
        return self._text.replace_strict(
            self._spellings, moments, default=None, return_dtype=moments.dtype
        )

    def stray_words(self, values: pl.Series) -> list[str]:
        """A note, if some cells are not among the dates in `values` and so count as missing."""
        return unreadable(without_placeholders(self._text.filter(values.is_null())), "a date")


def find_dates(columns: Iterable[pl.Series], given: str | None) -> dict[str, Dates]:
    """Those columns of tidy text that hold dates, perhaps with a few stray words."""
    found = {}
    for text in columns:
        glance = text.drop_nulls().gather_every(1 + text.count() // _CELLS_IN_A_GLANCE)
        if glance.str.contains("[0-9][^0-9]+[0-9]|[A-Za-z].[0-9]{4}$").any():
            glance = without_placeholders(glance)
            moments = Dates(glance).values(given if given == YEAR_FIRST else None)
            if moments.count() >= _SHARE_OF_DATES * len(glance):
                found[text.name] = Dates(text)
    return found


def shared_order(columns: Iterable[Dates]) -> str | None:
    """The order of a table's dates, if its columns show exactly one."""
    shown = set().union(*(column.orders() for column in columns))
    return shown.pop() if len(shown) == 1 else None


def check_order(order: str | None) -> str | None:
    """`order`, if it is an order of day, month and year."""
    if order is not None and order not in DATE_ORDERS:
        raise ValueError(f"The date order must be 'dmy', 'mdy' or 'ymd'; got {order!r}.")
    return order


def narrowest(moments: pl.Series) -> pl.Series:
    """As Date where no moment has a time of day, and as Time where none has a day."""
    if (moments == moments.dt.truncate("1d")).all():
        return moments.dt.date()
    return moments.dt.time() if (moments.dt.date().cast(pl.String) == NO_DAY).all() else moments


def _read(spellings: pl.Series) -> dict[str, pl.Series]:
    text = spellings.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    days = text.str.replace(_CLOCK, "").str.replace(_WEEKDAY, "").replace("", NO_DAY)
    # Timestamps seldom repeat, but their days do.
    distinct, clock = days.unique(), _since_midnight(text)
    return {
        order: days.replace_strict(distinct, read, return_dtype=pl.Date).cast(pl.Datetime) + clock
        for order, read in _read_days(distinct).items()
    }


def _read_days(text: pl.Series) -> dict[str, pl.Series]:
    plain = pl.repeat(None, len(text), dtype=pl.Date, eager=True)
    for pattern in _ONE_WAY:
        parts = text.str.extract_groups(f"^{pattern}$").struct.unnest()
        if parts["y"].count():
            plain = plain.fill_null(_date(parts["y"], parts["m"], parts["d"].replace("", "1")))
    text = text.set(text.str.contains(_VERSION), None)
    first, second, last = text.str.extract_groups(_THREE_NUMBERS).struct.unnest()
    return {
        DAY_FIRST: plain.fill_null(_date(last, second, first)),
        MONTH_FIRST: plain.fill_null(_date(last, first, second)),
        YEAR_FIRST: plain.fill_null(_date(first, second, last)),
    }


def _date(year: pl.Series, month: pl.Series, day: pl.Series) -> pl.Series:
    # As in POSIX, two digits stand for a year from 1969 to 2068.
    year = year.str.replace("^(69|[7-9][0-9])$", "19${1}").str.replace("^([0-9]{2})$", "20${1}")
    month = month.str.head(3).replace({name: str(i) for i, name in enumerate(_MONTHS, 1)})
    return (year + "-" + month + "-" + day).str.to_date("%Y-%m-%d", strict=False)


def _since_midnight(text: pl.Series) -> pl.Series:
    """The time of day as a Duration, less any offset from UTC."""
    h, m, s, zh, zm = (pl.col(n).cast(pl.Float64).fill_null(0) for n in ("h", "m", "s", "zh", "zm"))
    half = pl.col("half")
    hours = pl.when(half.is_null()).then(h).otherwise(h % 12 + 12 * (half == "pm"))
    offset = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (60 * zh + zm)
    microseconds = (1e6 * (60 * (60 * hours + m - offset) + s)).round().cast(pl.Int64)
    parts = text.str.extract_groups(_CLOCK).struct.unnest()
    return parts.select(microseconds.cast(pl.Duration("us"))).to_series()
