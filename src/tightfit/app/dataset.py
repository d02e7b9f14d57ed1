"""A file's cells as rows to learn from: the target, the features, and what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tightfit.app.options import ROW_ORDER
from tightfit.core.types import Array
from tightfit.tables import target as targets
from tightfit.tables.cells import Cells
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.numbers import Numerals, check_mark, shared_mark
from tightfit.tables.reading import Reading
from tightfit.tables.target import Target
from tightfit.tables.text import category_keys, find_column
from tightfit.tables.wording import counted, first_few, on_lines, quoted

MIN_ROWS = 4
_RARE_CLASS = 5
_ROWS_THAT_SHOW_A_MARK = 1000


@dataclass(frozen=True)
class Dataset:
    """The rows that have a target. `encoder` is unfitted, and `reading` is its view of them.

    `groups` and `times`, where the user named them, have a code for each row.
    """

    target: Target
    y: Array
    encoder: TableEncoder
    reading: Reading
    notes: list[str]
    groups: Array | None = None
    times: Array | None = None


def prepare(
    cells: Cells,
    target_name: str,
    *,
    task: str | None,
    leaning: str | None,
    drop: Sequence[str],
    categorical: Sequence[str],
    decimal: str | None,
    group: str | None = None,
    time_order: str | None = None,
) -> Dataset:
    """Read the target, keep the rows that have one, and decide what the other columns are."""
    names = cells.frame.columns
    name = find_column(target_name, names)
    dropped = [find_column(column, names) for column in drop]
    categories = [find_column(column, names) for column in categorical]
    if name in dropped:
        raise ValueError(f"{quoted(name)} is the target, so --drop cannot leave it out.")
    if name in categories:
        categories = [column for column in categories if column != name]
        task = task or targets.CLASSIFICATION
    if len(names) == 1:
        raise ValueError(f"The table has no column but the target, {quoted(name)}.")
    shown_mark = table_mark(cells)
    target, notes = targets.describe(
        cells.frame[name],
        task=task,
        leaning=leaning,
        decimal=check_mark(decimal),
        table_decimal=shown_mark,
    )
    frame, y, left_out = labelled_rows(cells, name, target, decimal)
    if len(y) < MIN_ROWS:
        raise ValueError(
            f"The table has {counted(len(y), 'row')} with a target; comparing models needs at "
            f"least {MIN_ROWS}."
        )
    groups = times = None
    if group is not None:
        group = find_column(group, frame.columns)
        groups, dropped = _group_codes(frame[group]), [*dropped, group]
    if time_order is not None:
        times = _time_ranks(frame, time_order, decimal, shown_mark)
    encoder = TableEncoder(drop=dropped or None, categorical=categories or None, decimal=decimal)
    reading = encoder._decide(frame, shown_mark)
    notes = [*cells.notes, *notes, *left_out, *reading.notes, *_rare_classes(target, y)]
    return Dataset(target, y, encoder, reading, notes, groups, times)


def labelled_rows(
    cells: Cells, name: str, target: Target, decimal: str | None
) -> tuple[pl.DataFrame, Array, list[str]]:
    """The other columns and y of the rows that have a target, and a note on those without."""
    has_target, y = targets.read(target, cells.frame[name], decimal)
    lines = cells.lines.filter(~has_target)
    note = f"Left out {counted(len(lines), 'row')} with no {quoted(name)} ({on_lines(lines)})."
    return cells.frame.drop(name).filter(has_target), y, [note] if len(lines) else []


def table_mark(cells: Cells) -> str | None:
    """The decimal mark that the table's first rows show, for columns that do not show it."""
    head = map(Numerals, cells.frame.head(_ROWS_THAT_SHOW_A_MARK))
    return shared_mark(column for column in head if column.are_numbers())


def _group_codes(column: pl.Series) -> Array:
    """A row with no group is a group of its own."""
    codes = category_keys(column).rank("dense").cast(pl.Int64).to_numpy()
    return np.where(column.is_null().to_numpy(), -np.arange(len(column)), codes)


def _time_ranks(frame: pl.DataFrame, name: str, decimal: str | None, mark: str | None) -> Array:
    if name == ROW_ORDER:
        return np.arange(frame.height)
    numerals = Numerals(frame[find_column(name, frame.columns)])
    times = numerals.values(numerals.settle_mark(decimal, mark))
    if times.has_nulls():
        rows = counted(times.null_count(), "row")
        raise ValueError(f"--time-order needs a time in every row; {quoted(name)} lacks {rows}.")
    return times.rank("dense").to_numpy()


def _rare_classes(target: Target, y: Array) -> list[str]:
    if target["task"] != targets.CLASSIFICATION:
        return []
    classes, counts = np.unique(y, return_counts=True)
    rare = classes[counts < _RARE_CLASS].tolist()
    if not rare:
        return []
    return [
        f"{counted(len(rare), 'class has', 'classes have')} fewer than {_RARE_CLASS} rows, too few "
        f"to score well: {first_few(rare)}."
    ]
