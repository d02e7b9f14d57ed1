"""A table as rows to learn from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from tightfit.core.types import Array, Data
from tightfit.tables import target as targets
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.formats.cells import Cells
from tightfit.tables.frames import Table, as_table, find_column, free_name, match_name, plain_column
from tightfit.tables.numbers import Numerals
from tightfit.tables.reading import Conventions, Hints, Reading, Values, listed, surveyed
from tightfit.tables.target import CLASSIFICATION, REGRESSION, Target
from tightfit.tables.text import Strings, category_key, is_missing
from tightfit.tables.wording import counted, first_few, on_lines, quoted

MIN_ROWS = 4
_RARE_CLASS = 5
_ROWS_THAT_SHOW_AN_ORDER = 1000


@dataclass(frozen=True)
class Labelled:
    """The rows of a table that have a target, and notes on those that have none.

    Unless it `is_named`, a column that has the target's name is another column.
    """

    table: Table
    y: Array
    target: Target
    hints: Hints
    notes: list[str]
    is_named: bool = True


@dataclass(frozen=True)
class Dataset:
    """The rows that have a target. `encoder` is unfitted, and `reading` is its view of them.

    `groups` and `times`, where the folds follow them, have a code for each row; so has `copies`,
    where rows repeat. `left_out` has the cells of the columns that are no features.
    """

    target: Target
    y: Array
    encoder: TableEncoder
    reading: Reading
    notes: list[str]
    groups: Array | None = None
    times: Array | None = None
    copies: Array | None = None
    left_out: Table = field(default_factory=dict)

    @cached_property
    def classes(self) -> Array:
        """The labels in order, or nothing for quantities."""
        return np.unique(self.y) if self.target["task"] == CLASSIFICATION else np.empty(0)

    @cached_property
    def places(self) -> Array:
        """Each row's place among the `classes`, or its quantity."""
        return np.searchsorted(self.classes, self.y) if len(self.classes) else self.y

    @cached_property
    def labels(self) -> list[str]:
        """The `classes` as the table spelled them."""
        return spelled(self.classes.tolist(), self.target)

    def without(self, names: Sequence[str]) -> Self:
        """As if `--drop` had named these columns too."""
        encoder = clone(self.encoder).set_params(drop=[*listed(self.encoder.drop), *names])
        columns = [
            {"name": c["name"], "kind": "dropped", "used": False} if c["name"] in names else c
            for c in self.reading.columns
        ]
        values = {name: cells for name, cells in self.reading.values.items() if name not in names}
        reading = replace(self.reading, columns=columns, values=values)
        return replace(self, encoder=encoder, reading=reading)


def from_cells(cells: Cells, name: str, task: str | None, preferred_task: str | None) -> Labelled:
    """A file's rows. The target's own cells decide the task, unless one is given."""
    name = find_column(name, cells.frame.columns)
    if cells.frame.width == 1:
        raise ValueError(f"The table has no column but the target, {quoted(name)}.")
    target, notes = targets.describe(cells.frame[name], cells.hints, task, preferred_task)
    cells, y = labelled_rows(cells, target)
    return Labelled(as_table(cells.frame), y, target, cells.hints, [*cells.notes, *notes])


def from_frame(X: Data, y: Data, name: str | None, task: str, hints: Hints) -> Labelled:
    """A caller's rows. Without y, the target is the column `name`. Labels keep their own types."""
    table = as_table(X)
    if y is None and name is None:
        raise ValueError("fit requires y to be passed, but the target y is None. Or set target=.")
    y = table[name := find_column(str(name), table)] if y is None else y
    given = getattr(y, "name", None) or next(iter(getattr(y, "columns", ())), None)
    y = y if hasattr(y, "to_list") else column_or_1d(y, warn=True)
    check_consistent_length(X, y)
    if name is None and given is not None:
        # A series that was worked out from a column keeps that column's name.
        twin = match_name(name := str(given), table)
        name = name if twin is None or _is_recoded(table[twin], y, len(table)) else None
    cells = hints.column(name or free_name("y", table), y)
    if task == REGRESSION:
        if cells.dtype.is_numeric() and cells.len():
            # The other columns may show that a number such as -200 marks gaps.
            numbers = enumerate([cells, *filter(_is_numeric, table.values())])
            hints = surveyed(pl.DataFrame([plain_column(str(j), c) for j, c in numbers]), hints)
        target, notes = targets.describe(cells, hints, task)
        present, y = targets.read(target, cells, hints)
    else:
        present = np.array([cell == cell and cell is not None for cell in cells.to_list()], bool)
        y = _own_labels(y, present)
        target, notes = _describe_labels(cells.name, y), []
    if n_absent := int((~present).sum()):
        table = _rows_of(table, np.flatnonzero(present))
        notes.append(f"Left out {counted(n_absent, 'row')} with no {quoted(cells.name)}.")
    return Labelled(table, y, target, hints, notes, name is not None)


def _rows_of(table: Table, rows: Any) -> Table:
    return {name: (c.iloc if hasattr(c, "iloc") else c)[rows] for name, c in table.items()}


def _is_recoded(column: Any, y: Data, n_columns: int) -> bool:
    """Whether y is this column, of several, under other labels or in another unit."""
    pair = [plain_column("", cells) for cells in (column, y)]
    known = pair[0].is_not_null().to_numpy() & pair[1].is_not_null().to_numpy()
    keys = (one.to_numpy() if one.dtype.is_numeric() else Strings.of(one).codes for one in pair)
    first, second = (np.unique(own[known], return_inverse=True)[1] for own in keys)
    if n_columns == 1 or not known.any() or first.max() != second.max():
        return False
    if all(one.dtype.is_numeric() for one in pair) and 2 * first.max() > len(first):
        return bool((first == second).all() or (first == second.max() - second).all())
    return bool(len(np.unique(first * len(first) + second)) == first.max() + 1)


def _is_numeric(column: Any) -> bool:
    return (
        column.dtype.is_numeric() if isinstance(column, pl.Series) else column.dtype.kind in "iuf"
    )


def _own_labels(y: Data, present: Array) -> Array:
    if isinstance(y, np.ndarray) and y.dtype != object:
        return np.asarray(y[present])
    labels = np.array(y.to_list() if hasattr(y, "to_list") else y, object)[present]
    is_text = any(isinstance(label, str) for label in set(labels))
    return labels if is_text else np.array(labels.tolist())


def _describe_labels(name: str, y: Array) -> Target:
    check_classification_targets(y)
    classes = np.unique(y).tolist()
    targets.check_classes(name, classes, len(y), "For quantities, use AutoRegressor.", np.inf)
    labels = list(map(str, classes))
    return {"name": name, "task": CLASSIFICATION, "labels": labels, "classes": classes}


def prepare(
    rows: Labelled, drop: list[str], categorical: list[str], group: str | None, order: Any
) -> Dataset:
    """Decide what the columns are. `order` is a column of times, or True or empty for the rows'."""
    table, hints, target, y = rows.table, rows.hints, dict(rows.target), rows.y
    name = target["name"] if rows.is_named else None
    names = list(dict.fromkeys([*table, target["name"]]))
    group = group and find_column(group, names)
    dropped = [find_column(column, names) for column in (*drop, *filter(None, [group]))]
    categories = [c for column in categorical if (c := find_column(column, names)) != name]
    if name in dropped:
        raise ValueError(f"{quoted(name)} is the target, so --drop or --group cannot name it.")
    if len(y) < MIN_ROWS:
        raise ValueError(
            f"The table has {counted(len(y), 'row')} with a target; comparing models needs at "
            f"least {MIN_ROWS}."
        )
    encoder, reading = read_features(table, hints, dropped, categories, name)
    if name is None and (name := _copy_of(y, reading)):
        target["name"] = name
        encoder, reading = read_features(table, hints, dropped, categories, name)
    notes = [*rows.notes, *reading.notes, *_rare_classes(target, y)]
    if name in table:
        notes.append(f"Left out {quoted(name)}: it is the target.")
    groups = group_codes(Strings.of(hints.column(group, table[group]))) if group else None
    times = _time_ranks(table, order, hints) if order or order == "" else None
    left_out = {n: cells for n, cells in table.items() if n not in reading.values and n != name}
    return Dataset(target, y, encoder, reading, notes, groups, times, left_out=left_out)


def _copy_of(y: Array, reading: Reading) -> str | None:
    """The column, of several, that an unnamed y was taken from."""
    for name, values in reading.values.items() if len(reading.values) > 1 else ():
        if isinstance(values, Strings):
            is_copy = all(a == str(b).strip() for a, b in zip(values.cells(""), y, strict=True))
        else:
            is_copy = values.dtype.kind == "f" and y.dtype.kind in "biuf" and (values == y).all()
        if is_copy:
            return name
    return None


def read_features(
    table: Table, hints: Hints, drop: list[str], categorical: list[str], target: str | None = None
) -> tuple[TableEncoder, Reading]:
    """An unfitted encoder with these options and the user's hints, and its view of the cells."""
    encoder = TableEncoder(
        drop=drop or None,
        categorical=categorical or None,
        decimal=hints.decimal,
        date_order=hints.date_order,
        missing=list(hints.missing) or None,
        target=target,
    )
    return encoder, encoder._infer_columns(table, hints)


def labelled_rows(cells: Cells, target: Target) -> tuple[Cells, Array]:
    """The other columns and y of the rows that have a target. The rest get a note."""
    name = find_column(target["name"], cells.frame.columns)
    has_target, y = targets.read(target, cells.frame[name], cells.hints)
    lines = cells.lines[~has_target].tolist()
    note = f"Left out {counted(len(lines), 'row')} with no {quoted(name)} ({on_lines(lines)})."
    frame, notes = cells.frame.drop(name).filter(has_target), cells.notes + [note] * bool(lines)
    return replace(cells, frame=frame, lines=cells.lines[has_target], notes=notes), y


def spelled(values: list[Any], target: Target) -> list[Any]:
    """Classes as the table spelled them. Quantities stay as they are."""
    labels = dict(zip(target.get("classes", ()), target.get("labels", ()), strict=True))
    return [labels.get(value, value) for value in values]


def find_class(label: Any, classes: list[Any], target: Target) -> int:
    """The place among `classes` of the one that a user names, by its value or its spelling."""
    if not classes:
        raise ValueError(f"This model predicts a quantity, so it has no class {label!r}.")
    if label in classes:
        return classes.index(label)
    labels = list(map(str, spelled(classes, target)))
    if (key := category_key(str(label))) not in (keys := list(map(category_key, labels))):
        raise ValueError(f"The class must be one of {first_few(labels, 10)}; got {label!r}.")
    return keys.index(key)


def group_codes(values: Values) -> Array:
    """A row with no group is a group of its own."""
    codes = np.unique(sortable(values), return_inverse=True)[1]
    return np.where(is_missing(values), -1 - np.arange(len(codes)), codes)


def _time_ranks(table: Table, name: Any, hints: Hints) -> Array:
    if not (name and isinstance(name, str)):
        return np.arange(len(next(iter(table.values()))))
    name = find_column(name, table)
    # Another column may be what shows whether the day or the month comes first.
    others = _rows_of(table, slice(_ROWS_THAT_SHOW_AN_ORDER))
    times, _, _ = Conventions(others | {name: table[name]}, hints).read(name)
    if isinstance(times, Strings):
        # Periods such as 01 to 12 are codes elsewhere.
        times = Numerals(hints.column(name, table[name])).values(hints.decimal)
    if n_gaps := int(np.isnan(times).sum()):
        raise ValueError(
            f"--time-order needs a time in every row, but {quoted(name)} has no number or date "
            f"in {counted(n_gaps, 'row')}."
        )
    return np.unique(times, return_inverse=True)[1]


def _rare_classes(target: Target, y: Array) -> list[str]:
    if target["task"] == REGRESSION:
        return []
    counts = Counter(y.tolist())
    if not (rare := sorted(label for label, count in counts.items() if count < _RARE_CLASS)):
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
