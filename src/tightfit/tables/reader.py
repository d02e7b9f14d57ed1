"""Opening a table's file in any format: as its cells, or by `read_table` as a Polars frame."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tightfit.core.estimator import warn
from tightfit.core.parameters import check_integer
from tightfit.tables import dates, reading
from tightfit.tables.columns import Column
from tightfit.tables.formats import bulk, delimited, files, typed, workbook
from tightfit.tables.formats.cells import Cells
from tightfit.tables.formats.layout import Layout
from tightfit.tables.frames import match_name
from tightfit.tables.gaps import without_gap_code
from tightfit.tables.numbers import Numerals
from tightfit.tables.reading import Conventions, Hints, Markers, Values
from tightfit.tables.text import Strings, trimmed

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    sheet: str | int | None = None,
    date_order: str | None = None,
    missing: Markers = None,
    no_header: bool = False,
    like: Any = None,
) -> pl.DataFrame:
    """Read text, a workbook, Parquet, JSON Lines or LIBSVM by the same rules as the command line.

    Messages name the command line's options: `--header-line 3` is `header_line=3` here.

    Parameters
    ----------
    path : str or path
        A file, which may be compressed, or a folder of Parquet parts.
    encoding : str, default="utf-8"
        The encoding of a text file. It is never guessed. A byte-order mark is allowed.
    separator : str, optional
        One character, "tab" or "space". By default it is found from the first rows.
    decimal : "." or ",", optional
        Needed only where the file does not show whether 1,234 is above one thousand.
    header_line : int, optional
        The line that holds the column names, counted from 1. By default, the first below any
        titles.
    sheet : str or int, optional
        A workbook's sheet, by name or counted from 1. By default, the first that holds a table.
    date_order : "dmy", "mdy" or "ymd", optional
        Needed only where the file does not show whether 01/02/2024 is in January.
    missing : value or list of values, optional
        More values that mean "missing", such as -200 or "unknown", in any column.
    no_header : bool, default=False
        Whether the first row is data, so that the columns are called x1, x2 and so on. Needed only
        where the file does not show it.
    like : fitted model, optional
        Read the model's columns as they were read in training, whatever these rows look like.

    Returns
    -------
    polars.DataFrame
        Int64, Float64, Date, Datetime, Time and String columns, with null for missing values.

    Raises
    ------
    ValueError
        If the file is empty, ragged or ambiguous. The message names the place and the fix.

    Warns
    -----
    UserWarning
        If stray words among numbers or dates became null, or something that could be data was
        skipped, such as a row of totals or another sheet.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tightfit import read_table
    >>> _ = Path("rates.csv").write_text("bank;rate\\nNord;2,5%\\nSud;n/a\\n")
    >>> read_table("rates.csv").rows()
    [('Nord', 0.025), ('Sud', None)]
    """
    options = (encoding, separator, decimal, header_line, sheet, date_order, missing, no_header)
    cells, records = read_cells(path, *options, like, survey=False), _records_of(like)[0]
    table, notes = cells.frame.to_dict(), list(cells.losses)
    kept = {match_name(record["name"], table): record for record in records if record["used"]}
    kept.pop(None, None)
    known = reading.read_new_rows(table, list(kept.values()), cells.hints)
    seeks = known.columns if cells.hints.seeks_gap_code else []
    uncoded, remarks = without_gap_code(seeks, known.values)
    found = known.values | uncoded
    columns = {name: _narrowest(found[record["name"]]) for name, record in kept.items()}
    if not cells.hints.missing:
        columns = _as_they_are(cells) | columns
    conventions = Conventions({n: table[n] for n in table if n not in columns}, cells.hints)
    for name, column in conventions.columns.items():
        if isinstance(column, Numerals) and column.typed and conventions.hints.shown_gap is None:
            columns[name] = _narrowest_typed(column)
        else:
            values, strays, _ = conventions.read(name)
            columns[name] = _narrowest(values)
            notes += strays
    for note in (*notes, *known.notes, *remarks, *conventions.losses()):
        warn(note)
    return pl.DataFrame({name: columns[name] for name in table})


def _records_of(model: Any) -> tuple[list[Column], list[str]]:
    """What a model keeps of its columns and a numeric target, and its markers of missing values."""
    if model is None:
        return [], []
    model = getattr(model, "pipeline_", model)
    first = model[0] if hasattr(model, "steps") else model
    if hasattr(first, "columns_"):
        target = getattr(first, "target_", None) or {}
        numeric = [{**target, "kind": "number", "used": True}] * ("decimal" in target)
        return [*first.columns_, *numeric], first._markers_
    if not hasattr(first, "feature_names_in_"):
        raise ValueError(f"like must be a model that was fitted to a table; got {model!r:.60}.")
    return frame_records(model), []


def frame_records(model: Any) -> list[Column]:
    """The records of a model that was fitted to a frame with no `TableEncoder`."""
    first, categories = model[0] if hasattr(model, "steps") else model, _categories_of(model)
    number = {"kind": "number", "percent_points": hasattr(first, "_percent_points_")}
    records = []
    for name in map(str, first.feature_names_in_):
        text = [value for value in categories.get(name, ()) if isinstance(value, str)]
        kind = {"kind": "category", "categories": text} if text else number
        records.append({"name": name, "used": bool(text) or name not in categories, **kind})
    return records


def _categories_of(model: Any) -> dict[str, Any]:
    """By column, those that a tree or one of scikit-learn's encoders has met."""
    steps = [step for _, step in getattr(model, "steps", [("", model)])]
    if hasattr(steps[0], "transformers_"):
        parts = (_categories_of(part) for _, part, _ in steps[0].transformers_)
        return {name: known for part in parts for name, known in part.items()}
    found = next((step.categories_ for step in steps if hasattr(step, "categories_")), ())
    pairs = zip(getattr(steps[0], "feature_names_in_", ()), found, strict=False)
    return {name: known for name, known in pairs if known is not None}


def _as_they_are(cells: Cells) -> dict[str, pl.Series]:
    """Typed days and long columns of text, which need no rule cell by cell."""
    days = {column.name: column for column in cells.frame if column.dtype == pl.Date}
    columns = cells.frame.get_columns() if bulk.has_threads() else []
    texts = (c for c in columns if reading.is_long_text(c, cells.hints))
    return days | {column.name: trimmed(column) for column in texts}


def _narrowest_typed(numerals: Numerals) -> pl.Series:
    column = numerals.cells
    if column.dtype.is_integer():
        return column.cast(pl.Int64)
    # A fraction near the top shows that not all are whole, and the sum is NaN if any cell is.
    if (column[:100].cast(float).to_numpy() % 1 > 0).any() and not np.isnan(float(column.sum())):
        return column.cast(pl.Float64)
    return _narrowest(numerals.values(None))


def _narrowest(values: Values) -> pl.Series:
    if isinstance(values, Strings):
        return values.series()
    if values.dtype.kind == "M":
        return dates.narrowest(values)
    # NaN passes, as no comparison holds of it.
    whole = not ((values > np.floor(values)) | (abs(values) > typed.LARGEST_EXACT_INTEGER)).any()
    return pl.Series(values, nan_to_null=True).cast(pl.Int64 if whole else pl.Float64)


def read_cells(
    path: str | os.PathLike[str],
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    sheet: str | int | None = None,
    date_order: str | None = None,
    missing: Markers = None,
    no_header: bool = False,
    like: Any = None,
    *,
    keep_gaps: bool = False,
    survey: bool = True,
) -> Cells:
    """A file's cells, by `read_table`'s options. `keep_gaps` keeps empty rows between others.

    With `survey` the hints hold what the whole table shows, for columns that are read alone.
    """
    path, (records, markers) = Path(path), _records_of(like)
    hints = Hints(decimal, date_order, markers).with_markers(missing)
    if header_line is not None:
        header_line = check_integer("header_line", header_line, at_least=1)
        if no_header:
            raise ValueError("--header-line and --no-header contradict each other. Give one.")
    layout = Layout(header_line, no_header, keep_gaps, {r["name"]: r for r in records})
    files.require_bytes(path, path.stat().st_size)
    source, is_parquet = repr(str(path)), path.is_dir() or path.suffix.lower() in typed.PARQUET
    data, suffix = (b"", typed.PARQUET[0]) if is_parquet else files.unpacked(path)
    if suffix in _WORKBOOKS:
        cells = workbook.read_sheet(source, data, sheet, layout)
    elif sheet is not None:
        raise ValueError(f"--sheet is for workbooks, and {source} is not named like one.")
    elif suffix in typed.PARQUET:
        cells = typed.read_parquet(source, data or path)
    else:
        data = files.as_utf8(source, data, encoding, suffix)
        free = separator is None and layout.header_line is None
        if free and typed.JSON_START.match(data):
            cells = typed.read_json(source, data)
        elif free and typed.is_libsvm(delimited.lines_of(data)):
            cells = typed.read_libsvm(delimited.lines_of(data), layout.known)
        else:
            cells = delimited.read_delimited(f"The table {source}", data, separator, layout, hints)
            hints = cells.hints
    if cells.frame.is_empty():
        raise ValueError(f"The table {source} has column names but no rows.")
    return replace(cells, hints=reading.surveyed(cells.frame, hints) if survey else hints)
