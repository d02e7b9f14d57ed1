"""Which columns of text spell numbers or dates, and by which conventions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from tightfit.tables.dates import ORDER_NAMES, YEAR_FIRST, check_order, find_dates, shared_order
from tightfit.tables.numbers import Numerals, check_mark, fixed_mark, shared_mark
from tightfit.tables.wording import quoted


@dataclass(frozen=True)
class Hints:
    """What the user says of the cells: decimal mark, order of dates, values that mean missing."""

    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_mark(self.decimal)
        check_order(self.date_order)


NO_HINTS = Hints()


class Meanings:
    """A table's columns of tidy text. One that leaves a convention open follows the others."""

    def __init__(
        self, texts: Sequence[pl.Series], hints: Hints, table_decimal: str | None = None
    ) -> None:
        self._hints = hints
        self._numeric = {c.name: c for c in map(Numerals, texts) if c.are_numbers()}
        self._dated = find_dates(
            (c for c in texts if c.name not in self._numeric), hints.date_order
        )
        self._mark = shared_mark(self._numeric.values()) or table_decimal
        self._order = shared_order(self._dated.values())
        shown = (mark for column in self._numeric.values() for mark in column.marks())
        self._fixed_mark = fixed_mark(hints.decimal, shown)

    def read(self, column: pl.Series) -> tuple[pl.Series, dict[str, Any], list[str]]:
        """A column as numbers or moments, or else as it is; its conventions; and notes."""
        if (dates := self._dated.get(column.name)) is not None:
            given = self._hints.date_order
            order = dates.settle_order(given, self._order)
            overruled = given == YEAR_FIRST or (given and dates.orders() - {given})
            values = dates.values(order)
            record = {"order": order, **({"fixed_order": given} if overruled else {})}
            return values, record, dates.stray_words(values)
        mark, notes = self._hints.decimal or self._mark, []
        if (numerals := self._numeric.get(column.name)) is not None:
            mark = numerals.settle_mark(self._hints.decimal, self._mark)
            column, notes = numerals.values(mark), numerals.stray_words()
        return column, {"decimal": mark, **self._fixed_mark}, notes

    def notes(self) -> list[str]:
        """The conventions that were inferred, where a reader might expect others."""
        notes = []
        if commas := [name for name, column in self._numeric.items() if "," in column.marks()]:
            notes.append(f"Read the comma as the decimal mark, as in {quoted(commas[0])}.")
        if self._order and not self._hints.date_order:
            name = next(name for name, column in self._dated.items() if column.orders())
            notes.append(f"Read dates {ORDER_NAMES[self._order]}, as in {quoted(name)}.")
        return notes
