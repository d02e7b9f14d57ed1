"""A file's cells as rows to learn from: the target, the features, and what was left out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tightfit.app.options import ROW_ORDER
from tightfit.auto import repeats
from tightfit.core.types import Array
from tightfit.tables import target as targets
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.formats.cells import Cells
from tightfit.tables.giveaways import find_giveaways
from tightfit.tables.meanings import Hints, Meanings
from tightfit.tables.missing import blank
from tightfit.tables.numbers import table_mark
from tightfit.tables.reading import Reading
from tightfit.tables.target import Target
from tightfit.tables.text import category_keys, find_column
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
    task: str | None,
    leaning: str | None,
    drop: Sequence[str],
    categorical: Sequence[str],
    decimal: str | None,
    date_order: str | None = None,
    missing: Sequence[str] = (),
    group: str | None = None,
    time_order: str | None = None,
) -> Dataset:
    """Read the target, keep the rows that have one, and decide what the other columns are."""
    hints = Hints(decimal, date_order, missing)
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
    shown_mark = table_mark(cells.frame)
    # The encoder sees to the features.
    others = [find_column(column, names) for column in (group, time_order) if column]
    cells = blanked(cells, {name, *others}, missing, decimal, shown_mark)
    target, notes = targets.describe(
        cells.frame[name],
        task=task,
        leaning=leaning,
        decimal=decimal,
        table_decimal=shown_mark,
    )
    labelled, y, left_out = labelled_rows(cells, name, target, decimal)
    frame = labelled.frame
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
        times = _time_ranks(frame, time_order, hints, shown_mark)
    encoder = TableEncoder(
        drop=dropped or None,
        categorical=categories or None,
        decimal=decimal,
        date_order=date_order,
        missing=list(missing) or None,
    )
    reading = encoder._decide(frame, shown_mark)
    notes = [*cells.notes, *notes, *left_out, *reading.notes, *_rare_classes(target, y)]
    notes += _giveaways(target, y, reading)
    notes += repeats.copied_rows(reading.values, y, groups if times is None else times)
    if groups is None and times is None:
        notes += repeats.repeated_subjects(frame) + repeats.mixed_times(reading.values)
    return Dataset(target, y, encoder, reading, notes, groups, times)


def blanked(
    cells: Cells,
    names: Iterable[str],
    markers: Sequence[str],
    decimal: str | None,
    shown_mark: str | None,
) -> Cells:
    """The cells with null, in these columns, for the values that mean missing."""
    columns = [blank(cells.frame[name], markers, decimal, shown_mark) for name in names]
    return replace(cells, frame=cells.frame.with_columns(columns))


def labelled_rows(
    cells: Cells, name: str, target: Target, decimal: str | None
) -> tuple[Cells, Array, list[str]]:
    """The other columns and y of the rows that have a target, and a note on those without."""
    has_target, y = targets.read(target, cells.frame[name], decimal)
    lines = cells.lines.filter(~has_target)
    note = f"Left out {counted(len(lines), 'row')} with no {quoted(name)} ({on_lines(lines)})."
    frame = cells.frame.drop(name).filter(has_target)
    labelled = replace(cells, frame=frame, lines=cells.lines.filter(has_target))
    return labelled, y, [note] if len(lines) else []


def _group_codes(column: pl.Series) -> Array:
    """A row with no group is a group of its own."""
    codes = category_keys(column).rank("dense").cast(pl.Int64).to_numpy()
    return np.where(column.is_null().to_numpy(), -np.arange(len(column)), codes)


def _time_ranks(frame: pl.DataFrame, name: str, hints: Hints, mark: str | None) -> Array:
    if name == ROW_ORDER:
        return np.arange(frame.height)
    name = find_column(name, frame.columns)
    # Another column may be what shows whether the day or the month comes first.
    others = [column.head(_ROWS_THAT_SHOW_AN_ORDER) for column in frame.drop(name)]
    times, _, _ = Meanings([frame[name], *others], hints, mark).read(frame[name])
    if times.dtype == pl.String:
        # Periods such as 01 to 12 are codes elsewhere.
        times = times.cast(pl.Float64, strict=False)
    if times.has_nulls():
        raise ValueError(
            f"--time-order needs a time in every row, but {quoted(name)} has no number or date "
            f"in {counted(times.null_count(), 'row')}."
        )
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


def _giveaways(target: Target, y: Array, reading: Reading) -> list[str]:
    names = find_giveaways(reading.values, y, classes=target["task"] == targets.CLASSIFICATION)
    if not names:
        return []
    subject = first_few(names) + (" alone" if len(names) == 1 else " each")
    return [
        f"Warning: {subject} all but gives {quoted(target['name'])} away. If it is not known at "
        "the time of predicting, the scores are too good: leave it out with --drop."
    ]
