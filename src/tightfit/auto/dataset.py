"""A table's cells as rows to learn from: the target, the features, and what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tightfit.auto import leakage
from tightfit.core.types import Array
from tightfit.tables import target as targets
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.formats.cells import Cells
from tightfit.tables.frames import find_column
from tightfit.tables.numbers import Numerals
from tightfit.tables.reading import Conventions, Hints, Reading
from tightfit.tables.target import Target
from tightfit.tables.text import Strings
from tightfit.tables.wording import counted, first_few, on_lines, quoted

MIN_ROWS = 4
_RARE_CLASS = 5
_ROWS_THAT_SHOW_AN_ORDER = 1000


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
    task: str | None = None,
    preferred_task: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    group: str | None = None,
    time_order: str | None = None,
) -> Dataset:
    """Read the target, keep the rows that have one, and decide what the other columns are.

    `time_order` names a column, or is empty where the rows are in order already.
    """
    names, hints = cells.frame.columns, cells.hints
    name, group = find_column(target_name, names), group and find_column(group, names)
    dropped = [find_column(column, names) for column in (*drop, *filter(None, [group]))]
    categories = [find_column(column, names) for column in categorical]
    if name in dropped:
        raise ValueError(f"{quoted(name)} is the target, so --drop or --group cannot name it.")
    if len(names) == 1:
        raise ValueError(f"The table has no column but the target, {quoted(name)}.")
    task = task or (targets.CLASSIFICATION if name in categories else None)
    target, notes = targets.describe(cells.frame[name], hints, task, preferred_task)
    labelled, y = labelled_rows(cells, target)
    if len(y) < MIN_ROWS:
        raise ValueError(
            f"The table has {counted(len(y), 'row')} with a target; comparing models needs at "
            f"least {MIN_ROWS}."
        )
    groups = _group_codes(hints.column(group, labelled.frame[group])) if group else None
    times = None if time_order is None else _time_ranks(labelled.frame, time_order, hints)
    encoder, reading = read_features(labelled, dropped, [c for c in categories if c != name])
    notes = [*labelled.notes, *notes, *reading.notes, *_rare_classes(y)]
    notes += leakage.target_leaks(reading.values, y, name)
    notes += leakage.copied_rows(reading.values, y, groups if times is None else times)
    if groups is None and times is None:
        notes += leakage.repeated_subjects(labelled.frame) + leakage.mixed_times(reading.values)
    return Dataset(target, y, encoder, reading, notes, groups, times)


def read_features(
    cells: Cells, drop: Sequence[str], categorical: Sequence[str]
) -> tuple[TableEncoder, Reading]:
    """An unfitted encoder with these options and the user's hints, and its view of the cells."""
    encoder = TableEncoder(
        drop=list(drop) or None,
        categorical=list(categorical) or None,
        decimal=cells.hints.decimal,
        date_order=cells.hints.date_order,
        missing=list(cells.hints.missing) or None,
    )
    return encoder, encoder._decide(cells.frame, cells.hints.shown_decimal)


def labelled_rows(cells: Cells, target: Target) -> tuple[Cells, Array]:
    """The other columns and y of the rows that have a target. The rest get a note."""
    name = find_column(target["name"], cells.frame.columns)
    has_target, y = targets.read(target, cells.frame[name], cells.hints)
    lines = cells.lines[~has_target].tolist()
    note = f"Left out {counted(len(lines), 'row')} with no {quoted(name)} ({on_lines(lines)})."
    frame, notes = cells.frame.drop(name).filter(has_target), cells.notes + [note] * bool(lines)
    return replace(cells, frame=frame, lines=cells.lines[has_target], notes=notes), y


def labels_of(target: Target) -> dict[Any, str]:
    """Each class as the table spelled it. A quantity has none."""
    return dict(zip(target.get("classes", ()), target.get("labels", ()), strict=True))


def _group_codes(column: pl.Series) -> Array:
    """A row with no group is a group of its own."""
    codes = leakage.sortable(Strings.of(column))
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _time_ranks(frame: pl.DataFrame, name: str, hints: Hints) -> Array:
    if not name:
        return np.arange(frame.height)
    name = find_column(name, frame.columns)
    # Another column may be what shows whether the day or the month comes first.
    others = frame.head(_ROWS_THAT_SHOW_AN_ORDER).to_dict()
    times, _, _ = Conventions(others | {name: frame[name]}, hints).read(name)
    if isinstance(times, Strings):
        # Periods such as 01 to 12 are codes elsewhere.
        times = Numerals(hints.column(name, frame[name])).values(hints.decimal)
    if n_gaps := int(np.isnan(times).sum()):
        raise ValueError(
            f"--time-order needs a time in every row, but {quoted(name)} has no number or date "
            f"in {counted(n_gaps, 'row')}."
        )
    return np.unique(times, return_inverse=True)[1]


def _rare_classes(y: Array) -> list[str]:
    classes, counts = np.unique(y, return_counts=True)
    if y.dtype.kind == "f" or not (rare := classes[counts < _RARE_CLASS].tolist()):
        return []
    return [
        f"{counted(len(rare), 'class has', 'classes have')} fewer than {_RARE_CLASS} rows, too few "
        f"to score well: {first_few(rare)}."
    ]
