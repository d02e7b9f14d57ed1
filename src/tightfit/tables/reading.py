"""Reading a frame's columns: first to decide their kinds, later by the decisions made then."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from tightfit.tables import columns
from tightfit.tables.columns import Column
from tightfit.tables.dates import ORDER_NAMES, Dates
from tightfit.tables.frames import plain_column
from tightfit.tables.meanings import NO_HINTS, Hints, Meanings
from tightfit.tables.missing import blank
from tightfit.tables.numbers import Numerals, shared_mark
from tightfit.tables.text import (
    category_codes,
    count_categories,
    match_name,
    merged_spellings,
    tidy,
)
from tightfit.tables.wording import counted, first_few, quoted


@dataclass(frozen=True)
class Reading:
    """Each column's record, the used columns as Float64, Datetime or text, and notes."""

    columns: list[Column]
    values: pl.DataFrame
    notes: list[str]


def decide(
    frame: pl.DataFrame,
    drop: Collection[str],
    categorical: Collection[str],
    hints: Hints,
    table_decimal: str | None = None,
) -> Reading:
    """Decide each column's kind from its own cells. The target plays no part in this.

    `table_decimal` is the mark that the whole table shows, with its target and dropped columns.
    """
    kept = {
        c.name: blank(plain_column(c), hints.missing, hints.decimal, table_decimal)
        for c in frame
        if c.name not in drop
    }
    texts = [c for c in kept.values() if c.dtype == pl.String and c.name not in categorical]
    meanings = Meanings(texts, hints, table_decimal)
    records, used = [], []
    notes: list[str] = []
    for name in frame.columns:
        if name in drop:
            records.append({"name": name, "kind": "dropped", "used": False})
            continue
        values, record, strays = meanings.read(kept[name])
        notes += strays
        if values.dtype == pl.Datetime:
            record["kind"] = "date" if values.n_unique() > 1 else "constant"
        elif values.dtype.is_numeric() and name not in categorical:
            values = _finite_numbers(values)
            record["kind"] = columns.kind_of_numbers(values)
        else:
            values = tidy(values)
            record = {"kind": _kind_of_text(values, name in categorical, notes)}
        reason = columns.LEFT_OUT_BECAUSE.get(record["kind"])
        records.append({"name": name, **record, "used": not reason, "missing": values.null_count()})
        if reason is None:
            used.append(values)
        else:
            notes.append(f"Left out {quoted(name)}: {reason}.")
    return Reading(records, pl.DataFrame(used), [*notes, *meanings.notes()])


def follow(frame: pl.DataFrame, used: Sequence[Column], hints: Hints = NO_HINTS) -> Reading:
    """Read new rows by the records of the `used` columns, which are found by name."""
    marks = [hints.decimal or column.get("fixed_decimal") for column in used]
    sources = _find(frame, [column["name"] for column in used])
    found = [
        (column, blank(values, hints.missing, mark, column.get("decimal")))
        for column, values, mark in zip(used, sources, marks, strict=True)
    ]
    numeric = {
        column["name"]: Numerals(values)
        for column, values in found
        if column["kind"] == "number" and values.dtype == pl.String
    }
    dated = {c["name"]: Dates(tidy(values)) for c, values in found if c["kind"] == "date"}
    # These rows may have been saved with another decimal mark than the training table.
    fallback = shared_mark(numeric.values())
    read, notes = [], []
    for (column, values), mark in zip(found, marks, strict=True):
        if column["kind"] == "category":
            read.append(tidy(values))
            notes += _unseen_categories(column, read[-1])
        elif (dates := dated.get(column["name"])) is not None:
            read.append(_follow_dates(column, dates, hints.date_order, notes))
        elif (numerals := numeric.get(column["name"])) is not None:
            read.append(numerals.values(numerals.settle_mark(mark, fallback or column["decimal"])))
            notes += numerals.stray_words()
        else:
            read.append(_finite_numbers(values))
    return Reading(list(used), pl.DataFrame(read), notes)


def _follow_dates(column: Column, dates: Dates, given: str | None, notes: list[str]) -> pl.Series:
    trained = column.get("order")
    order = dates.settle_order(given or column.get("fixed_order"), trained)
    if order and trained and order != trained:
        notes.append(f"Read {quoted(dates.name)} {ORDER_NAMES[order]}, unlike the training table.")
    values = dates.values(order)
    notes += dates.stray_words(values)
    return values


def _find(frame: pl.DataFrame, wanted: list[str]) -> list[pl.Series]:
    present = set(frame.columns)
    spare = sorted(present.difference(wanted))
    sources = {name: name if name in present else match_name(name, spare) for name in wanted}
    if absent := [name for name, source in sources.items() if source is None]:
        raise ValueError(
            f"The table lacks {counted(len(absent), 'column')} that the model needs: "
            f"{first_few(absent, 10)}. Its columns are {first_few(frame.columns, 10)}."
        )
    return [plain_column(frame[str(source)]).rename(name) for name, source in sources.items()]


def _finite_numbers(values: pl.Series) -> pl.Series:
    values = values.cast(pl.Float64)
    if values.is_infinite().any():
        raise ValueError(f"The column {quoted(values.name)} holds an infinite value.")
    return values


def _kind_of_text(text: pl.Series, is_category: bool, notes: list[str]) -> str:
    categories = count_categories(text)
    kind = "category" if is_category else columns.kind_of_text(text, len(categories))
    if kind == "category":
        notes += merged_spellings(text.name, categories)
        if len(categories) > columns.MAX_CATEGORIES:
            notes.append(
                f"{quoted(text.name)} has {len(categories):,} categories; only the commonest "
                f"{columns.MAX_CATEGORIES} are told apart."
            )
    return kind


def _unseen_categories(column: Column, text: pl.Series) -> list[str]:
    unseen = text.filter(category_codes(text, column["categories"]).is_null()).drop_nulls()
    if unseen.is_empty():
        return []
    return [
        f"In {quoted(text.name)}, {counted(len(unseen), 'cell')} had a category that the model "
        f"does not know: {first_few(unseen.unique(maintain_order=True))}."
    ]
