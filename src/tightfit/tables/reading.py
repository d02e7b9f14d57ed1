"""Reading a frame's columns: first to decide their kinds, later by the decisions made then."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from tightfit.tables import columns
from tightfit.tables.columns import Column
from tightfit.tables.frames import plain_column
from tightfit.tables.numbers import Numerals, fixed_mark, shared_mark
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
    """Each column's record, the used columns as Float64 or text, and what the user should know."""

    columns: list[Column]
    values: pl.DataFrame
    notes: list[str]


def decide(
    frame: pl.DataFrame,
    drop: Collection[str],
    categorical: Collection[str],
    decimal: str | None,
    table_decimal: str | None = None,
) -> Reading:
    """Decide each column's kind from its own cells. The target plays no part in this.

    `table_decimal` is the mark that the whole table shows, with its target and dropped columns.
    """
    kept = {c.name: plain_column(c) for c in frame if c.name not in drop}
    texts = (c for c in kept.values() if c.dtype == pl.String and c.name not in categorical)
    numeric = {column.name: column for column in map(Numerals, texts) if column.are_numbers()}
    fallback = shared_mark(numeric.values()) or table_decimal
    fixed = fixed_mark(decimal, (mark for column in numeric.values() for mark in column.marks()))
    records, used = [], []
    notes: list[str] = []
    for name in frame.columns:
        if name in drop:
            records.append({"name": name, "kind": "dropped", "used": False})
            continue
        values, mark = kept[name], decimal or fallback
        if name in numeric:
            mark = numeric[name].settle_mark(decimal, fallback)
            values = numeric[name].values(mark)
            notes += numeric[name].stray_words()
        if values.dtype.is_numeric() and name not in categorical:
            values = _finite_numbers(values)
            record = {"kind": columns.kind_of_numbers(values), "decimal": mark, **fixed}
        else:
            values = tidy(values)
            record = {"kind": _kind_of_text(values, name in categorical, notes)}
        reason = columns.LEFT_OUT_BECAUSE.get(str(record["kind"]))
        records.append({"name": name, **record, "used": reason is None})
        if reason is None:
            used.append(values)
        else:
            notes.append(f"Left out {quoted(name)}: {reason}.")
    if commas := [name for name, column in numeric.items() if "," in column.marks()]:
        notes.append(f"Read the comma as the decimal mark, as in {quoted(commas[0])}.")
    return Reading(records, pl.DataFrame(used), notes)


def follow(frame: pl.DataFrame, used: Sequence[Column], decimal: str | None = None) -> Reading:
    """Read new rows by the records of the `used` columns, which are found by name."""
    found = _find(frame, [column["name"] for column in used])
    numeric = {
        column["name"]: Numerals(values)
        for column, values in zip(used, found, strict=True)
        if column["kind"] == "number" and values.dtype == pl.String
    }
    # These rows may have been saved with another decimal mark than the training table.
    fallback = shared_mark(numeric.values())
    read, notes = [], []
    for column, values in zip(used, found, strict=True):
        if column["kind"] == "category":
            read.append(tidy(values))
            notes += _unseen_categories(column, read[-1])
        elif (numerals := numeric.get(column["name"])) is not None:
            given = decimal or column.get("fixed_decimal")
            mark = numerals.settle_mark(given, fallback or column["decimal"])
            read.append(numerals.values(mark))
            notes += numerals.stray_words()
        else:
            read.append(_finite_numbers(values))
    return Reading(list(used), pl.DataFrame(read), notes)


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
