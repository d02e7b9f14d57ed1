"""Dates and times as people write them, and whether the day or the month comes first."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.numbers import duration, only
from tightfit.tables.text import Strings, fold, without_placeholders
from tightfit.tables.wording import quoted, unreadable

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = DATE_ORDERS = ("dmy", "mdy", "ymd")
ORDER_NAMES = {DAY_FIRST: "day first", MONTH_FIRST: "month first", YEAR_FIRST: "year first"}
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# A time with no date is put on this day.
EPOCH = np.datetime64("1970-01-01", "us")

# As in POSIX, two digits stand for a year from 1969 to 2068 where a record says nothing else.
POSIX_FIRST_YEAR = 1969

# Years of two digits wait here for their century. Like 2000, it is a leap year.
_NO_CENTURY = 8000
_YEARS_AHEAD = 10
_SHARE_OF_DATES = 0.8
_SAMPLED_CELLS = 200
_MONTH = (
    "(?P<m>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"(?P<d>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = "(?P<y>[0-9]{4}|[0-9]{2})"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_CLOCK = re.compile(
    r"(?:^|,? |t)([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?"
    r" ?([ap]m)? ?(?:z|utc|gmt)?(?:([+-])([0-9]{2}):?([0-9]{2})?)?$"
)
_ONE_WAY = (
    "(?P<y>[0-9]{4})[-/.年] ?(?P<m>[0-9]{1,2})[-/.月] ?(?P<d>[0-9]{1,2})[日.]?",
    f"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
    f"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    f"(?P<y>[0-9]{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
    f"{_MONTH},?[-/ ](?P<y>[0-9]{{4}})(?P<d>)",
    "(?P<y>(?:19|20)[0-9]{2})[-/年](?P<m>[0-9]{1,2})月?(?P<d>)",
    "(?P<m>[0-9]{2})/(?P<y>(?:19|20)[0-9]{2})(?P<d>)",
)
_ISO_MOMENT = re.compile(r"(?a)[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?)?")
_THREE_NUMBERS = re.compile(f"([0-9]{{1,2}})[-/.] ?([0-9]{{1,2}})[-/.] ?{_YEAR}")
# 1.2.10 is more likely a version than a date.
_VERSION = re.compile(r"([0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}")


class Dates:
    """A column of text, read in each order of day, month and year; or one of typed moments.

    `text` is the column's `Strings`, if the caller has it already.
    """

    def __init__(self, column: pl.Series, text: Strings | None = None) -> None:
        self.name, self._typed = column.name, None
        if column.dtype.is_temporal():
            since = column.cast(pl.Duration) if column.dtype == pl.Time else column
            self._typed, column = since.to_numpy(), column[:0]
        self._text = Strings.of(column) if text is None else text
        self._readings = _read(self._text)

    @property
    def orders(self) -> set[str]:
        """The orders that some cell cannot be read without."""
        day, month = (~np.isnat(self._readings[order]) for order in (DAY_FIRST, MONTH_FIRST))
        needs = {DAY_FIRST: day & ~month, MONTH_FIRST: month & ~day}
        return {order for order, cells in needs.items() if cells.any()}

    def settle_order(self, given: str | None, fallback: str | None) -> str | None:
        """The order: the `given` one, else what the cells show, else `fallback`.

        None means that no cell depends on it.
        """
        order = given or only(self.orders) or fallback
        apart = abs(self._readings[DAY_FIRST] - self._readings[MONTH_FIRST])
        two_ways = apart > np.timedelta64(0, "us")
        if order or not two_ways.any():
            return order
        example = self._text.spellings[int(two_ways.argmax())]
        mixed = ", and the column has dates of both kinds" if self.orders else ""
        raise ValueError(
            f"In the column {quoted(self.name)}, {quoted(example)} could have the day or the "
            f"month first{mixed}. Say which with --date-order dmy or --date-order mdy."
        )

    def first_year(self, order: str | None) -> int:
        """Where the hundred years start that keep these dates together, in their middle."""
        moments = self._readings[order] if self._typed is None else self.read(order)[0]
        years = _years(moments[~np.isnat(moments)])
        short = years // 100 == _NO_CENTURY // 100
        if not short.all():
            return int(np.median(years[~short])) - 49
        if not len(years):
            return POSIX_FIRST_YEAR
        # On a circle of a hundred years, the dates start after the longest stretch without any.
        years = np.unique(years)
        stretches = np.diff(years, prepend=years[-1] - 100)
        today, weights = date.today().year, np.ones(len(years))
        if stretches.max() < 50:
            # Scattered dates, as a few births are, hardly lie together, and more likely end by now.
            weights[((years - today - 1) % 100).argmin()] = 3
        start = (weights * stretches).argmax()
        middle = int(years[start]) + (100 - int(stretches[start])) // 2
        latest = today + _YEARS_AHEAD
        return latest - (latest - middle) % 100 - 49

    def read(
        self, order: str | None, first_year: int = POSIX_FIRST_YEAR, *, any_hours: bool = False
    ) -> tuple[Array, list[str]]:
        """The moments, in microseconds with NaT for a gap, and a note on unreadable cells.

        With `any_hours` the column is known to hold times, and they may run past a day.
        """
        if self._typed is not None:
            moments = EPOCH + self._typed if self._typed.dtype.kind == "m" else self._typed
            return np.asarray(moments, EPOCH.dtype), []
        moments = self._readings[order].copy()
        short = _years(moments) // 100 == _NO_CENTURY // 100
        years, months = _years(moments[short]), moments[short].astype("datetime64[M]")
        shift = 12 * (first_year + (years - first_year) % 100 - years)
        moments[short] = months + shift.astype("timedelta64[M]") + (moments[short] - months)
        for place in np.flatnonzero(np.isnat(moments) & any_hours).tolist():
            if (seconds := duration(self._text.spellings[place])) is not None:
                moments[place] = EPOCH + np.timedelta64(round(1e6 * seconds), "us")
        values = self._text.expand(moments, np.datetime64("NaT", "us"))
        words = without_placeholders(self._text[np.isnat(values)].counts())
        return values, unreadable(self.name, words, "a date")


def _years(moments: Array) -> Array:
    return moments.astype("datetime64[Y]").astype(np.int64) + 1970


def holds_dates(text: Strings, given: str | None) -> bool:
    """Whether a sample of the cells are dates, perhaps with a few stray words."""
    present = text.codes[text.codes >= 0]
    cells = [text.spellings[code] for code in present[:: 1 + len(present) // _SAMPLED_CELLS]]
    sample = Strings.of(pl.Series(cells, dtype=pl.String))
    moments = _read(sample)[given if given == YEAR_FIRST else None]
    dated = np.count_nonzero(~np.isnat(moments)[sample.codes])
    return bool(dated and dated >= _SHARE_OF_DATES * without_placeholders(sample.counts()).total())


def narrowest(moments: Array) -> pl.Series:
    """As Date where no moment has a time of day, as Time where none has a day, else Datetime."""
    present = moments[~np.isnat(moments)]
    days = present.astype("datetime64[D]")
    kind = pl.Date if (days == present).all() else pl.Time if (days == EPOCH).all() else pl.Datetime
    return pl.Series(moments).cast(kind)


def _read(text: Strings) -> dict[str | None, Array]:
    """Each spelling's moment in each order, and under None in whichever order can read it."""
    if all(map(_ISO_MOMENT.fullmatch, text.spellings)):
        with suppress(ValueError):
            return dict.fromkeys((*DATE_ORDERS, None), np.array(text.spellings, EPOCH.dtype))
    # Timestamps seldom repeat, but their days do.
    days: dict[str, int] = {}
    places, clocks = np.empty((2, len(text.spellings)), np.int64)
    for i, spelling in enumerate(map(fold, text.spellings)):
        clock = _CLOCK.search(spelling)
        places[i] = days.setdefault(spelling[: clock.start()] if clock else spelling, len(days))
        clocks[i] = _since_midnight(*clock.groups()) if clock else 0
    read = np.array(list(map(_read_day, days)), "datetime64[D]").reshape(-1, len(DATE_ORDERS))
    day, month, year = read[places].T + clocks.astype("timedelta64[us]")
    return {DAY_FIRST: day, MONTH_FIRST: month, YEAR_FIRST: year, None: np.fmin(day, month)}


def _read_day(text: str) -> list[date | None]:
    text = _WEEKDAY.sub("", text) or "1970-01-01"
    if (parts := _THREE_NUMBERS.fullmatch(text)) and not _VERSION.fullmatch(text):
        first, second, last = parts.groups()
        return [_date(last, second, first), _date(last, first, second), _date(first, second, last)]
    found = (re.fullmatch(pattern, text) for pattern in _ONE_WAY)
    days = (_date(parts["y"], parts["m"], parts["d"] or "1") for parts in found if parts)
    return [next(filter(None, days), None)] * len(DATE_ORDERS)


def _date(year: str, month: str, day: str) -> date | None:
    full_year = int(year) + _NO_CENTURY * (len(year) == 2)
    number = int(month) if month.isdigit() else 1 + MONTHS.index(month[:3].title())
    try:
        return date(full_year, number, int(day))
    except ValueError:
        return None


def _since_midnight(
    hour: str, minute: str, second: str, half: str, sign: str, zone_hours: str, zone_minutes: str
) -> int:
    """The microseconds of a time of day, less any offset from UTC."""
    minutes = 60 * (int(hour) % 12 + 12 * (half == "pm") if half else int(hour)) + int(minute)
    if sign:
        minutes -= int(f"{sign}1") * (60 * int(zone_hours) + int(zone_minutes or 0))
    return round(1e6 * (60 * minutes + float(second or 0)))
