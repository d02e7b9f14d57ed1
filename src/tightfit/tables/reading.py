"""Reading a table's columns: first to decide their kinds, later by the decisions made then."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from tightfit.core.parameters import choice
from tightfit.core.types import Array
from tightfit.tables import columns
from tightfit.tables.columns import Column
from tightfit.tables.dates import DATE_ORDERS, ORDER_NAMES, YEAR_FIRST, Dates, holds_dates
from tightfit.tables.frames import Table, plain_column
from tightfit.tables.numbers import DECIMAL_MARKS, Numerals, fixed_mark, only
from tightfit.tables.text import (
    Text,
    category_codes,
    find_column,
    is_missing,
    match_name,
    trim,
    without_placeholders,
)
from tightfit.tables.wording import counted, first_few, quoted, unreadable

# A column that has been read: float64 with NaN, datetime64 with NaT, or text.
Values: TypeAlias = Array | Text
Markers: TypeAlias = str | float | Iterable[str | float] | None


@dataclass(frozen=True)
class Hints:
    """What the user says of the cells: decimal mark, order of dates, values that mean missing.

    `shown_decimal` is the mark that the table shows, for columns that do not show one themselves.
    """

    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    shown_decimal: str | None = None

    def __post_init__(self) -> None:
        choice(*DECIMAL_MARKS, None).check("The decimal mark", self.decimal)
        choice(*DATE_ORDERS, None).check("The date order", self.date_order)

    def with_markers(self, missing: Markers) -> Self:
        """These hints, with one or several more values that mean missing."""
        more = [missing] if np.isscalar(missing) else () if missing is None else missing
        return replace(self, missing=[*self.missing, *(trim(str(each)) for each in more)])  # type: ignore[union-attr]

    def following(self, record: Column) -> Self:
        """The hints for new rows of a column, given the record that was made of it in training."""
        return replace(
            self,
            decimal=self.decimal or record.get("fixed_decimal"),
            date_order=self.date_order or record.get("fixed_order"),
            shown_decimal=self.shown_decimal or record.get("decimal"),
        )

    def column(self, name: str, cells: Any, *, is_category: bool = False) -> pl.Series:
        """A column of a `Table`, with null for the values that mean missing."""
        column = plain_column(name, cells, as_spelled=is_category or bool(self.missing))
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

    def __init__(self, table: Iterable[pl.Series], hints: Hints) -> None:
        self._hints = hints
        self._columns = {column.name: _interpret(column, hints.date_order) for column in table}
        # Each convention, with the first column that shows it.
        found = list(self._columns.values())[::-1]
        self._marks = {mark: c.name for c in found if isinstance(c, Numerals) for mark in c.marks}
        self._orders = {order: c.name for c in found if isinstance(c, Dates) for order in c.orders}
        self.mark = only(self._marks) or hints.shown_decimal

    def read(self, name: str) -> tuple[Values, dict[str, Any], list[str]]:
        """A column's values, the conventions that it was read by, and a note on stray words."""
        column, hints = self._columns[name], self._hints
        if isinstance(column, Text):
            return column, {}, []
        if isinstance(column, Numerals):
            mark = column.settle_mark(hints.decimal, self.mark)
            record = {"decimal": mark, **fixed_mark(hints.decimal, self._marks)}
            return column.values(mark), record, unreadable(name, column.words, "a number")
        given = hints.date_order
        order = column.settle_order(given, only(self._orders))
        overruled = given == YEAR_FIRST or (given and column.orders - {given})
        values, notes = _moments(column, order)
        return values, {"order": order, **({"fixed_order": given} if overruled else {})}, notes

    def notes(self) -> list[str]:
        """The conventions that were inferred, where a reader might expect others."""
        notes = []
        if "," in self._marks:
            notes.append(f"Read the comma as the decimal mark, as in {quoted(self._marks[','])}.")
        if (order := only(self._orders)) and not self._hints.date_order:
            notes.append(f"Read dates {ORDER_NAMES[order]}, as in {quoted(self._orders[order])}.")
        return notes


def decide(
    table: Table, drop: Collection[str], categorical: Collection[str], hints: Hints
) -> Reading:
    """Decide each column's kind from its own cells. The target plays no part in this."""
    drop, categorical = (
        {find_column(str(n), table) for n in names} for names in (drop, categorical)
    )
    kept = {
        name: hints.column(name, cells, is_category=name in categorical)
        for name, cells in table.items()
        if name not in drop
    }
    conventions = Conventions((kept[name] for name in kept if name not in categorical), hints)
    reading = Reading([], {}, [])
    for name in table:
        if name in drop:
            reading.columns.append({"name": name, "kind": "dropped", "used": False})
            continue
        values, record, strays = (
            (Text.of(kept[name]), {}, []) if name in categorical else conventions.read(name)
        )
        kind, remarks = columns.kind_of(name, values, name in categorical)
        used, missing = kind not in columns.LEFT_OUT_BECAUSE, int(is_missing(values).sum())
        reading.columns.append(
            {"name": name, **record, "kind": kind, "used": used, "missing": missing}
        )
        reading.notes.extend(strays + remarks)
        if used:
            reading.values[name] = values
    reading.notes.extend(conventions.notes())
    return reading


def follow(table: Table, used: list[Column], hints: Hints) -> Reading:
    """Read new rows by the records of the `used` columns, which are found by name."""
    sources = _find(table, [column["name"] for column in used])
    hints = replace(hints, shown_decimal=None)
    found: list[tuple[Column, Hints, Any]] = []
    for column, source in zip(used, sources, strict=True):
        own, kind = hints.following(column), column["kind"]
        cells = own.column(column["name"], source, is_category=kind == "category")
        found.append((column, own, _READERS[kind](cells)))
    # These rows may have been saved with another decimal mark than the training table.
    shown = only(mark for *_, cells in found if isinstance(cells, Numerals) for mark in cells.marks)
    reading = Reading(used, {}, [])
    for column, own, cells in found:
        name = column["name"]
        if isinstance(cells, Numerals):
            mark = cells.settle_mark(own.decimal, shown or own.shown_decimal)
            values, notes = cells.values(mark), unreadable(name, cells.words, "a number")
        elif isinstance(cells, Dates):
            values, notes = _follow_dates(cells, own.date_order, column.get("order"))
        else:
            values, notes = cells, _unseen_categories(column, cells)
        reading.values[name] = values
        reading.notes.extend(notes)
    return reading


_READERS = {"number": Numerals, "date": Dates, "category": Text.of}


def _interpret(column: pl.Series, date_order: str | None) -> Numerals | Dates | Text:
    if column.dtype.is_temporal():
        return Dates(column)
    numerals = Numerals(column)
    if numerals.are_numbers():
        return numerals
    text = numerals.text()
    return Dates(column, text) if holds_dates(text, date_order) else text


def _moments(dates: Dates, order: str | None) -> tuple[Array, list[str]]:
    values = dates.values(order)
    if not dates.text.spellings:
        return values, []
    words = without_placeholders(dates.text[np.isnat(values)].counts())
    return values, unreadable(dates.name, words, "a date")


def _follow_dates(dates: Dates, given: str | None, trained: str | None) -> tuple[Array, list[str]]:
    order = dates.settle_order(given, trained)
    values, notes = _moments(dates, order)
    if order and trained and order != trained:
        notes.insert(
            0, f"Read {quoted(dates.name)} {ORDER_NAMES[order]}, unlike the training table."
        )
    return values, notes


def _find(table: Table, wanted: list[str]) -> list[Any]:
    spare = table.keys() - wanted
    sources = {name: name if name in table else match_name(name, spare) for name in wanted}
    if absent := [name for name, source in sources.items() if source is None]:
        raise ValueError(
            f"The table lacks {counted(len(absent), 'column')} that the model needs: "
            f"{first_few(absent, 10)}. Its columns are {first_few(table, 10)}."
        )
    return [table[str(source)] for source in sources.values()]


def _unseen_categories(column: Column, text: Text) -> list[str]:
    unseen = text[category_codes(text, column["categories"]) < 0].counts()
    if not unseen:
        return []
    return [
        f"In {quoted(column['name'])}, {counted(unseen.total(), 'cell')} had a category that the "
        f"model does not know: {first_few(unseen)}."
    ]
