"""Reading a table's columns: first to decide their kinds, later by the decisions made then."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from tightfit.core.parameters import choice
from tightfit.core.types import Array
from tightfit.tables.columns import LEFT_OUT_BECAUSE, Column, kind_of
from tightfit.tables.dates import (
    DATE_ORDERS,
    ORDER_NAMES,
    YEAR_FIRST,
    Dates,
    holds_dates,
    narrowest,
)
from tightfit.tables.frames import Table, find_column, match_name, plain_column
from tightfit.tables.numbers import DECIMAL_MARKS, Numerals, fixed_mark, only
from tightfit.tables.text import Strings, category_codes, group_spellings, is_missing, trim
from tightfit.tables.wording import counted, first_few, quoted

# A column that has been read: float64 with NaN, datetime64 with NaT, or text.
Values: TypeAlias = Array | Strings
Markers: TypeAlias = str | float | Iterable[str | float] | None

_Interpreted: TypeAlias = Numerals | Dates | Strings
_READERS: dict[str, Any] = {"number": Numerals, "date": Dates, "category": Strings.of}
Fact: TypeAlias = dict[str, Any]

_COMMONEST = 5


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
        return replace(self, missing=[*self.missing, *map(trim, listed(missing))])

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

    def __init__(self, table: Table, hints: Hints, categorical: Collection[str] = ()) -> None:
        self._hints = hints
        self._columns = {n: _interpret(n, table[n], hints, n in categorical) for n in table}
        # Each convention, with the first column that shows it.
        found = list(self._columns.values())[::-1]
        self._marks = {mark: c.name for c in found if isinstance(c, Numerals) for mark in c.marks}
        self._orders = {order: c.name for c in found if isinstance(c, Dates) for order in c.orders}

    def read(self, name: str) -> tuple[Values, list[str], Column]:
        """A column's values, a note on stray words, and the conventions that it was read by."""
        column, hints = self._columns[name], self._hints
        if isinstance(column, Strings):
            return column, [], {}
        if isinstance(column, Numerals):
            mark = column.settle_mark(hints.decimal, only(self._marks) or hints.shown_decimal)
            return *column.read(mark), {"decimal": mark, **fixed_mark(hints.decimal, self._marks)}
        given = hints.date_order
        order = column.settle_order(given, only(self._orders))
        overruled = given == YEAR_FIRST or (given and column.orders - {given})
        return *column.read(order), {"order": order} | ({"fixed_order": given} if overruled else {})

    def notes(self) -> list[str]:
        """The conventions that were inferred, where a reader might expect others."""
        notes = []
        if "," in self._marks:
            notes.append(f"Read the comma as the decimal mark, as in {quoted(self._marks[','])}.")
        if (order := only(self._orders)) and not self._hints.date_order:
            notes.append(f"Read dates {ORDER_NAMES[order]}, as in {quoted(self._orders[order])}.")
        return notes


def listed(values: Any) -> list[str]:
    """None, one value or several, as text."""
    return list(map(str, () if values is None else [values] if np.isscalar(values) else values))


def decide(
    table: Table, drop: Collection[str], categorical: Collection[str], hints: Hints
) -> Reading:
    """Decide each column's kind from its own cells. The target plays no part in this."""
    drop = {find_column(name, table) for name in drop}
    categorical = {find_column(name, table) for name in categorical}
    conventions = Conventions({n: table[n] for n in table if n not in drop}, hints, categorical)
    records, used, notes = [], {}, []
    for name in table:
        record: Column = {"name": name, "kind": "dropped", "used": False}
        if name not in drop:
            values, strays, read_by = conventions.read(name)
            kind, remarks = kind_of(name, values, name in categorical)
            record |= {"kind": kind, **read_by, "missing": int(is_missing(values).sum())}
            notes += strays + remarks
            if kind not in LEFT_OUT_BECAUSE:
                record["used"], used[name] = True, values
        records.append(record)
    return Reading(records, used, notes + conventions.notes())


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
    read = Reading(used, {}, [])
    for column, own, cells in found:
        name, trained = column["name"], column.get("order")
        if isinstance(cells, Numerals):
            mark = cells.settle_mark(own.decimal, shown or own.shown_decimal)
            read.values[name], notes = cells.read(mark)
        elif isinstance(cells, Dates):
            order = cells.settle_order(own.date_order, trained)
            read.values[name], notes = cells.read(order)
            if order and trained and order != trained:
                notes += [f"Read {quoted(name)} {ORDER_NAMES[order]}, unlike the training table."]
        else:
            read.values[name], notes = cells, _unseen_categories(column, cells)
        read.notes.extend(notes)
    return read


def _interpret(name: str, cells: Any, hints: Hints, is_category: bool) -> _Interpreted:
    column = hints.column(name, cells, is_category=is_category)
    if is_category:
        return Strings.of(column)
    if column.dtype.is_temporal():
        return Dates(column)
    numerals = Numerals(column)
    if numerals.are_numbers():
        return numerals
    text = numerals.text()
    return Dates(column, text) if holds_dates(text, hints.date_order) else text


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
        moments = narrowest(distinct)
        return {"distinct": len(distinct), "min": str(moments[0]), "max": str(moments[-1])}
    # Dividing first keeps the sum of very large numbers in range.
    (least, most), mean = distinct[[0, -1]].tolist(), float(np.sum(present / len(present)))
    return {"distinct": len(distinct), "min": least, "max": most, "mean": mean}
