"""A table's cells as rows to learn from, with warnings where a score on them would flatter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import rankdata

from tightfit.core.types import Array
from tightfit.tables import target as targets
from tightfit.tables.columns import is_named_like_id
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.formats.cells import Cells
from tightfit.tables.frames import find_column
from tightfit.tables.numbers import Numerals
from tightfit.tables.reading import Conventions, Hints, Reading, Values
from tightfit.tables.target import Target
from tightfit.tables.text import Strings, category_key
from tightfit.tables.wording import counted, first_few, on_lines, quoted

MIN_ROWS = 4
_RARE_CLASS = 5
_ROWS_THAT_SHOW_AN_ORDER = 1000
_FEWEST_ROWS, _MOST_ROWS = 20, 20_000
# With fewer changes of class to explain, a column of noise could sort the classes by luck.
_FEWEST_CHANGES = 8
# The share of the target's variation that a column may leave unexplained and still be named.
_LEFT_OF_CLASSES, _LEFT_OF_QUANTITIES = 0.05, 0.02
_SHARE_OF_COPIES = 0.05
# Rows of a few categories often agree by chance. Copies outnumber those by far.
_TIMES_CHANCE = 10
_VALUES_OF_A_MEASUREMENT = 15
_FEWEST_COPIES = _FEWEST_SUBJECTS = 5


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
    notes += target_leaks(reading.values, y, name)
    notes += copied_rows(reading.values, y, groups if times is None else times)
    if groups is None and times is None:
        notes += repeated_subjects(labelled.frame) + mixed_times(reading.values)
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
    return encoder, encoder._decide(cells.frame, cells.hints)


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
    codes = sortable(Strings.of(column))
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


def sortable(values: Values) -> Array:
    """Numbers and moments as they are; text as the rank of its category, or -1 for a gap."""
    if not isinstance(values, Strings):
        return values
    keys = np.array(list(map(category_key, values.spellings)), object)
    return values.expand(np.unique(keys, return_inverse=True)[1], -1)


def target_leaks(values: dict[str, Values], y: Array, target: str) -> list[str]:
    """A warning of the columns by which rows can be sorted so that neighbours have about one y.

    That finds any function of one column, monotone or not, and a telltale gap too.
    """
    if len(y) < _FEWEST_ROWS:
        return []
    # Shuffled, so that ties do not inherit the order of a file that is sorted by its target.
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    ranks = rankdata(np.unique(y[rows], return_inverse=True)[1])
    is_sorted = _sorts_quantities if y.dtype.kind == "f" else _sorts_classes
    orders = {
        name: np.argsort(sortable(cells[rows]), kind="stable") for name, cells in values.items()
    }
    if not (names := [name for name, order in orders.items() if is_sorted(ranks[order])]):
        return []
    subject = first_few(names) + (" alone" if len(names) == 1 else " each")
    return [
        f"Warning: {subject} all but gives {quoted(target)} away. If it is not known at the time "
        "of predicting, the scores are too good: leave it out with --drop."
    ]


def _sorts_classes(codes: Array) -> bool:
    counts = np.unique(codes, return_counts=True)[1]
    unavoidable = len(counts) - 1
    by_chance = len(codes) - (counts**2).sum() / len(codes) - unavoidable
    changes = np.count_nonzero(codes[1:] != codes[:-1]) - unavoidable
    return bool(by_chance >= _FEWEST_CHANGES and changes <= _LEFT_OF_CLASSES * by_chance)


def _sorts_quantities(ranks: Array) -> bool:
    return bool(np.mean(np.diff(ranks) ** 2) < _LEFT_OF_QUANTITIES * 2 * ranks.var())


def copied_rows(values: dict[str, Values], y: Array, kept_together: Array | None) -> list[str]:
    """A warning, if many rows have a copy that the folds may put on the other side.

    Rows with the same code in `kept_together` always share a side.
    """
    columns = list(map(sortable, values.values()))
    apart = len(y) if kept_together is None else _n_distinct(*columns, y, kept_together)
    copies = apart - _n_distinct(*columns, y)
    if copies < max(_FEWEST_COPIES, _SHARE_OF_COPIES * len(y)):
        return []
    # y may follow from the columns, so it stays out of the count by chance.
    by_chance = len(y) - _n_distinct(*map(np.random.default_rng(0).permutation, columns))
    if (
        max(map(_n_distinct, columns)) < _VALUES_OF_A_MEASUREMENT
        or copies < _TIMES_CHANCE * by_chance
    ):
        return []
    return [
        f"Warning: {copies:,} of the {len(y):,} rows repeat another in every column that is used. "
        "If they are copies, the scores are too good, as a model can recognise them: delete them."
    ]


def _n_distinct(*columns: Array) -> int:
    return pl.DataFrame(list(map(pl.Series, columns))).hash_rows().n_unique()


def repeated_subjects(frame: pl.DataFrame) -> list[str]:
    """A warning, if a column such as `patient_id` shows that several rows share a subject."""
    for name in filter(is_named_like_id, frame.columns):
        subjects = Strings.of(frame[name]).counts()
        if _FEWEST_SUBJECTS <= len(subjects) <= 0.9 * subjects.total():
            return [
                f"Warning: {quoted(name)} is named like an identifier, but has only "
                f"{counted(len(subjects), 'value')} in {subjects.total():,} rows. If new rows will "
                f"have new ones, the scores are too good: --group {quoted(name)} scores on unseen "
                "ones."
            ]
    return []


def mixed_times(values: dict[str, Values]) -> list[str]:
    """A note, if rows have dates and yet the folds do not follow them."""
    for name, cells in values.items():
        if isinstance(cells, Strings) or cells.dtype.kind != "M":
            continue
        if np.ptp(cells[~np.isnan(cells)].astype("datetime64[D]")):
            advice = f"To score as a forecast, add --time-order {quoted(name)}."
            return [f"The folds mix earlier and later rows. {advice}"]
    return []
