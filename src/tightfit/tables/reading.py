"""Reading a table's columns: first to decide their kinds, later by the decisions made then."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from tightfit.core.estimator import warn
from tightfit.core.parameters import choice
from tightfit.core.types import Array
from tightfit.tables import dates
from tightfit.tables.columns import LEFT_OUT_BECAUSE, Column, is_named_like_id, kind_of
from tightfit.tables.dates import DATE_ORDERS, EPOCH, ORDER_NAMES, POSIX_FIRST_YEAR, Dates
from tightfit.tables.frames import Table, find_column, match_name, plain_column
from tightfit.tables.gaps import find_gap_code, gap_note, is_out_of_place
from tightfit.tables.numbers import DECIMAL_MARKS, Numerals, fixed_mark, only
from tightfit.tables.text import Strings, category_codes, group_spellings, is_missing, trim
from tightfit.tables.wording import counted, first_few, quoted

# A column that has been read: float64 with NaN, datetime64 with NaT, or text.
Values: TypeAlias = Array | Strings
Markers: TypeAlias = str | float | Iterable[str | float] | None

_Interpreted: TypeAlias = Numerals | Dates | Strings
Fact: TypeAlias = dict[str, Any]

_COMMONEST = 5
_SURVEYED_ROWS, _SURVEYED_COLUMNS = 5000, 200
# Spreadsheets count their durations from 31 December 1899.
_DAY_ZERO = np.datetime64("1899-12-31", "us")


@dataclass(frozen=True)
class Hints:
    """What the user says of the cells: decimal mark, order of dates, values that mean missing.

    The rest is what the whole table shows, for columns that do not show it themselves: its decimal
    mark, the number that marks its gaps, and the `separator` of a text file.
    """

    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    shown_decimal: str | None = None
    shown_gap: float | None = None
    separator: str | None = None

    def __post_init__(self) -> None:
        choice(*DECIMAL_MARKS, None).check("The decimal mark", self.decimal)
        choice(*DATE_ORDERS, None).check("The date order", self.date_order)

    def with_markers(self, missing: Markers) -> Self:
        """These hints, with one or several more values that mean missing."""
        return replace(self, missing=[*self.missing, *map(trim, listed(missing))])

    @property
    def seeks_gap_code(self) -> bool:
        """Naming NaN as the mark of gaps stops the search for a number that marks them."""
        return self.shown_gap is None and "nan" not in map(str.lower, self.missing)

    def following(self, record: Column) -> Self:
        """The hints for new rows of a column, given the record that was made of it in training."""
        return replace(
            self,
            decimal=self.decimal or record.get("fixed_decimal"),
            date_order=self.date_order or record.get("fixed_order"),
            shown_decimal=self.shown_decimal or record.get("decimal"),
        )

    def holds_numbers(self, column: Numerals) -> bool:
        """Whether this is a column of quantities. Where commas separate, 1,2 may be two answers."""
        commas_are_marks = "," in (self.decimal, self.shown_decimal)
        lists_are_likely = self.separator in (None, ",") and not commas_are_marks
        return column.are_numbers(lists_are_likely=lists_are_likely)

    def mark_of(self, column: Numerals) -> str | None:
        """A column's decimal mark. Semicolons are used where 1.234 is often above a thousand."""
        return column.settle_mark(self.decimal, self.shown_decimal, self.separator == ";")

    def numbers(self, column: Numerals) -> tuple[Array, list[str], Column]:
        """A column's values, notes on what counts as missing, and the record of how it was read."""
        mark, code = self.mark_of(column), self.shown_gap
        values, notes = column.read(mark)
        record = {"decimal": mark, **fixed_mark(self.decimal, [*column.marks, self.shown_decimal])}
        if code is None or not is_out_of_place(values, code):
            return values, notes, record
        return np.where(values == code, np.nan, values), notes, {**record, "gap_code": code}

    def numbers_like(self, record: Column, column: Numerals) -> tuple[Array, list[str]]:
        """The values and notes of a column of new rows, by its record from training."""
        values, notes = column.read(self.mark_of(column))
        if "gap_code" in record:
            values = np.where(values == record["gap_code"], np.nan, values)
        return values, notes

    def column(self, name: str, cells: Any, *, is_category: bool = False) -> pl.Series:
        """A column of a `Table`, with null for the values that mean missing."""
        # Markers are matched with a moment as it is spelled, and with a duration's seconds.
        is_matched = bool(self.missing) and getattr(cells.dtype, "kind", "") != "m"
        column = plain_column(name, cells, as_spelled=is_category or is_matched)
        if not self.missing:
            return column
        gaps = Numerals(column).matching(self.missing, self.decimal, self.shown_decimal)
        return column.scatter(np.flatnonzero(gaps), None)


@dataclass(frozen=True)
class Reading:
    """Each column's record, the values of the used columns, and notes."""

    columns: list[Column]
    values: dict[str, Values]
    notes: list[str]

    def rows(self, rows: Array | None) -> Self:
        """These rows alone, or for None all of them."""
        if rows is None:
            return self
        return replace(self, values={name: cells[rows] for name, cells in self.values.items()})


class Conventions:
    """Which columns hold numbers or dates. One that leaves a convention open follows the others."""

    def __init__(self, table: Table, hints: Hints, categorical: Collection[str] = ()) -> None:
        self.columns = {n: _interpret(n, table[n], hints, n in categorical) for n in table}
        # Each convention, with the first column that shows it.
        found = list(self.columns.values())[::-1]
        self._orders = {order: c.name for c in found if isinstance(c, Dates) for order in c.orders}
        numerals = [c for c in found if isinstance(c, Numerals)]
        sure = {c.name for c in numerals if "," not in c.marks or hints.holds_numbers(c)}
        self._marks = {mark: c.name for c in numerals if c.name in sure for mark in c.marks}
        shown = only([*self._marks, *filter(None, [hints.shown_decimal])])
        hints = replace(hints, shown_decimal=shown)
        for column in numerals:
            if column.name not in sure and not hints.holds_numbers(column):
                self.columns[column.name] = column.text()
        if hints.seeks_gap_code:
            hints = replace(hints, shown_gap=find_gap_code(numerals, hints.decimal or shown))
        self.hints = hints

    def read(self, name: str) -> tuple[Values, list[str], Column]:
        """A column's values, a note on stray words, and the conventions that it was read by."""
        column, given = self.columns[name], self.hints.date_order
        if isinstance(column, Strings):
            return column, [], {}
        if isinstance(column, Numerals):
            values, notes, record = self.hints.numbers(column)
            return values, notes, record | fixed_mark(self.hints.decimal, self._marks)
        order = column.settle_order(given, only(self._orders))
        record = {"order": order, "first_year": column.first_year(order)}
        if given == dates.YEAR_FIRST or (given and column.orders - {given}):
            record["fixed_order"] = given
        return *column.read(order, record["first_year"]), record

    def losses(self) -> list[str]:
        """A note, if a number was taken for the mark of gaps."""
        return [] if self.hints.shown_gap is None else [gap_note(self.hints.shown_gap)]

    def notes(self) -> list[str]:
        """The conventions that were inferred, where a reader might expect others."""
        notes = self.losses()
        if "," in self._marks:
            notes.append(f"Read the comma as the decimal mark, as in {quoted(self._marks[','])}.")
        if (order := only(self._orders)) and not self.hints.date_order:
            notes.append(f"Read dates {ORDER_NAMES[order]}, as in {quoted(self._orders[order])}.")
        return notes


def surveyed(table: pl.DataFrame, hints: Hints) -> Hints:
    """The hints, with what a sample of a Polars frame shows. A target needs it of the others."""
    step = 1 + table.height // _SURVEYED_ROWS
    columns = table.get_columns()[:_SURVEYED_COLUMNS]
    sample = {c.name: c if c.dtype.is_numeric() else _every(c, step) for c in columns}
    return Conventions(sample, hints).hints


def _every(column: pl.Series, step: int) -> pl.Series:
    return column[np.arange(0, len(column), step)]


def listed(values: Any) -> list[str]:
    """None, one value or several, as text."""
    return list(map(str, () if values is None else [values] if np.isscalar(values) else values))


def infer_columns(
    table: Table, drop: Collection[str], categorical: Collection[str], hints: Hints
) -> Reading:
    """Decide each column's kind from its own cells. The target plays no part in this."""
    drop = {find_column(name, table) for name in drop}
    categorical = {find_column(name, table) for name in categorical}
    conventions = Conventions({n: table[n] for n in table if n not in drop}, hints, categorical)
    records, used, notes = [], {}, []
    for place, name in enumerate(table):
        record: Column = {"name": name, "kind": "dropped", "used": False}
        if name not in drop:
            values, strays, read_by = conventions.read(name)
            kind, remarks = kind_of(name, values, name in categorical, is_first=place == 0)
            if kind == "id" and len(table) == len(drop) + 1 and not isinstance(values, Strings):
                # A counter that is all there is to learn from was meant as a quantity.
                kind, remarks = (kind, remarks) if is_named_like_id(name) else ("number", [])
            record |= {"kind": kind, **read_by, "missing": int(is_missing(values).sum())}
            notes += strays + remarks
            if kind not in LEFT_OUT_BECAUSE:
                record["used"], used[name] = True, values
        records.append(record)
    return Reading(records, used, notes + conventions.notes())


def read_new_rows(table: Table, used: list[Column], hints: Hints) -> Reading:
    """Read new rows by the records of the `used` columns, which are found by name."""
    sources = _find(table, [column["name"] for column in used])
    hints = replace(hints, shown_decimal=None)
    found: list[tuple[Column, _Interpreted]] = []
    for column, source in zip(used, sources, strict=True):
        kind = column["kind"]
        own = hints.following(column) if hints.missing else hints
        cells = own.column(column["name"], source, is_category=kind not in ("number", "date"))
        if kind == "number":
            found.append((column, numerals_like(column, cells)))
        elif kind == "date" and cells.dtype.is_numeric() and _were_times(column):
            # Durations have become seconds by now.
            spans = pl.Series(cells.name, 1e6 * cells.cast(float).to_numpy(), nan_to_null=True)
            found.append((column, Dates(spans.cast(pl.Int64).cast(pl.Duration))))
        else:
            found.append((column, Dates(cells) if kind == "date" else Strings.of(cells)))
    # These rows may have been saved with another decimal mark than the training table.
    shown = only(mark for _, cells in found if isinstance(cells, Numerals) for mark in cells.marks)
    hints, read = replace(hints, shown_decimal=shown), Reading(used, {}, [])
    for column, parsed in found:
        values: Values
        if isinstance(parsed, Numerals):
            own = hints if parsed.typed else hints.following(column)
            values, notes = own.numbers_like(column, parsed)
            if column.get("percent_points") and "scale" in column:
                _warn_of_percent(column, parsed, values)
        elif isinstance(parsed, Dates):
            values, notes = _dates_like(column, parsed, hints.following(column))
        else:
            values, notes = _text_like(column, parsed)
        read.values[column["name"]] = values
        read.notes.extend(notes)
    return read


def numerals_like(record: Column, cells: pl.Series) -> Numerals:
    """New cells of a column of numbers. Times of day in it are durations that end within a day."""
    if cells.dtype == pl.Time:
        cells = plain_column(cells.name, cells.cast(pl.Duration))
    return Numerals(cells, percent_points=record.get("percent_points", False))


def _warn_of_percent(record: Column, column: Numerals, values: Array) -> None:
    """A format-1 file does not say whether its 5 was spelled 5%, so only the sizes can tell."""
    usual, sizes = np.hypot(record["center"], record["scale"]), abs(values[abs(values) > 0])
    # One small value is no surprise in a column that reaches down to zero.
    telling = len(sizes) >= (1 if abs(record["center"]) > record["scale"] else 3)
    if not telling or usual > 1000:
        return
    if "%" in column.units and sizes.mean() > 20 * usual:
        advice = "If it was fitted on 0.05 for 5%, write the column that way"
    elif "%" not in column.units and sizes.mean() < usual / 20 and (sizes % 1).any():
        advice = "If it was fitted on text such as 5%, read that by read_table(path, like=model)"
    else:
        return
    warn(
        f"The values of {quoted(column.name)} are far from the size that they had in training. "
        f"This model is from a version that read 5% as 5, not 0.05. {advice}, or fit it again."
    )


def _dates_like(record: Column, column: Dates, hints: Hints) -> tuple[Array, list[str]]:
    trained, first_year = record.get("order"), record.get("first_year", POSIX_FIRST_YEAR)
    order = column.settle_order(hints.date_order, trained)
    values, notes = column.read(order, first_year, any_hours=_were_times(record))
    if order and trained and order != trained:
        notes += [f"Read {quoted(column.name)} {ORDER_NAMES[order]}, unlike the training table."]
    if record.get("from_day_zero"):
        values = np.where(values >= EPOCH, _DAY_ZERO + (values - EPOCH), values)
    return values, notes


def _were_times(record: Column) -> bool:
    """Whether the trend of a date column, in days from the epoch, lay within its first day."""
    days = record["parts"][0].get("center", -1) if record.get("parts") else -1
    return 0 <= days < 1 or "from_day_zero" in record


def _text_like(record: Column, text: Strings) -> tuple[Strings, list[str]]:
    if "NA" in text.spellings and "NA" not in record.get("categories", ()):
        text = Strings(text.spellings, np.where(text.rows_of("NA"), -1, text.codes))
    return text, _unseen_categories(record, text) if record["kind"] == "category" else []


def _interpret(name: str, cells: Any, hints: Hints, is_category: bool) -> _Interpreted:
    column = hints.column(name, cells, is_category=is_category)
    if is_category:
        return Strings.of(column)
    if column.dtype.is_temporal():
        return Dates(column)
    if _sample_if_text(column):
        text = Strings.of(column)
    elif (numerals := Numerals(column)).are_numbers():
        return numerals
    else:
        text = numerals.text()
    return Dates(column, text) if dates.holds_dates(text, hints.date_order) else text


def _sample_if_text(column: pl.Series) -> Strings | None:
    """A sample of a long column, if it has too many words for numbers. That saves parsing all."""
    if len(column) <= _SURVEYED_ROWS or column.dtype != pl.String:
        return None
    sample = Numerals(_every(column, len(column) // 500))
    words, n_numbers = sample.words, len(sample.present())
    wordy = len(words) > (3 if n_numbers else 1) and words.total() > n_numbers
    return sample.text() if wordy else None


def is_long_text(column: pl.Series, hints: Hints) -> bool:
    """Whether a sample shows that a long column is text."""
    return bool(
        (sample := _sample_if_text(column)) and not dates.holds_dates(sample, hints.date_order)
    )


def _find(table: Table, wanted: list[str]) -> list[Any]:
    spare = table.keys() - wanted
    sources = {name: name if name in table else match_name(name, spare) for name in wanted}
    if absent := [name for name, source in sources.items() if source is None]:
        raise ValueError(
            f"The table lacks {counted(len(absent), 'column')} that the model needs: "
            f"{first_few(absent, 10)}. Its columns are {first_few(table, 10)}."
        )
    return [table[str(source)] for source in sources.values()]


def _unseen_categories(column: Column, text: Strings) -> list[str]:
    if set(text.spellings).issubset(column["categories"]):
        return []
    unseen = text[category_codes(text, column["categories"]) < 0].counts()
    if not unseen:
        return []
    return [
        f"In {quoted(column['name'])}, {counted(unseen.total(), 'cell')} had a category that the "
        f"model does not know: {first_few(unseen)}."
    ]


def column_facts(reading: Reading) -> list[Fact]:
    """Plain values for each column: `name`, `kind`, `used`, `missing`, and more by its kind."""
    facts = []
    for column in reading.columns:
        fact = {key: column.get(key) for key in ("name", "kind", "used", "missing")}
        if column["used"]:
            fact |= _of_values(reading.values[column["name"]])
        else:
            fact["reason"] = LEFT_OUT_BECAUSE.get(column["kind"], "an option says so")
        facts.append(fact)
    return facts


def summary_of(fact: Fact) -> str:
    """A column's range, its commonest categories, or why it is left out."""
    if not fact["used"]:
        return f"left out: {fact['reason']}"
    if fact["kind"] == "text":
        return f"free text: {first_few(fact['commonest'], 2)}".removesuffix(": ")
    if fact["kind"] == "category":
        count = counted(fact["distinct"], "category", "categories")
        return f"{count}: {first_few(fact['commonest'], 3)}"
    style = ".7g" if fact["kind"] == "number" else ""
    return f"{fact['min']:{style}} to {fact['max']:{style}}"


def _of_values(values: Values) -> Fact:
    if isinstance(values, Strings):
        spellings = [group[0] for group in group_spellings(values.counts())]
        return {"distinct": len(spellings), "commonest": spellings[:_COMMONEST]}
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if values.dtype.kind == "M":
        moments = dates.narrowest(distinct)
        return {"distinct": len(distinct), "min": str(moments[0]), "max": str(moments[-1])}
    # Dividing first keeps the sum of very large numbers in range.
    (least, most), mean = distinct[[0, -1]].tolist(), float(np.sum(present / len(present)))
    return {"distinct": len(distinct), "min": least, "max": most, "mean": mean}
