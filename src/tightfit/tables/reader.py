"""Opening a table's file in any format: as its cells, or by `read_table` as a Polars frame."""

import codecs
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_integer
from tightfit.tables import dates
from tightfit.tables.formats import delimited, typed
from tightfit.tables.formats.cells import Cells
from tightfit.tables.numbers import Numerals, only
from tightfit.tables.reading import Conventions, Hints, Markers, Values
from tightfit.tables.text import Strings

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_NOT_TEXT = (".zip", ".gz", ".bz2", ".xz", ".tightfit")
_MEMORY_PER_BYTE = 10
_ROWS_THAT_SHOW_A_MARK, _COLUMNS_THAT_SHOW_A_MARK = 1000, 200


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
) -> pl.DataFrame:
    """Read delimited text, a workbook, Parquet or LIBSVM by the same rules as the command line.

    Messages name the command line's options: `--header-line 3` is `header_line=3` here.

    Parameters
    ----------
    path : str or path
    encoding : str
        Never guessed. A byte-order mark is allowed.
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
    """
    cells = read_cells(path, encoding, separator, decimal, header_line, sheet, date_order, missing)
    conventions = Conventions(cells.frame.to_dict(), cells.hints)
    columns, notes = {}, list(cells.losses)
    for name in cells.frame.columns:
        values, strays, _ = conventions.read(name)
        columns[name] = _narrowest(values)
        notes += strays
    for note in notes:
        warn(note)
    return pl.DataFrame(columns)


def _narrowest(values: Values) -> pl.Series:
    if isinstance(values, Strings):
        return pl.Series([None, *values.spellings], dtype=pl.String)[values.codes + 1]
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
    *,
    keep_gaps: bool = False,
) -> Cells:
    """A file's cells, by `read_table`'s options. `keep_gaps` keeps empty rows between others."""
    path, hints = Path(path), Hints(decimal, date_order).with_markers(missing)
    if header_line is not None:
        header_line = check_integer("header_line", header_line, at_least=1)
    size, source = path.stat().st_size, f"The table {str(path)!r}"
    require_memory(_MEMORY_PER_BYTE * size, f"Reading {str(path)!r}", "Use a sample of its rows.")
    if path.suffix.lower() in _WORKBOOKS:
        cells = typed.read_sheet(path, sheet, header_line, keep_gaps)
    elif sheet is not None:
        raise ValueError(f"--sheet is for workbooks, and {str(path)!r} is not named like one.")
    elif path.suffix.lower() in _PARQUET:
        cells = typed.read_parquet(path)
    else:
        lines = _LINE.findall(_read_text(path, encoding))
        if separator is None and header_line is None and typed.is_libsvm(lines):
            cells = typed.read_libsvm(lines)
        else:
            cells = delimited.read_delimited(source, lines, separator, header_line, keep_gaps)
    if cells.frame.is_empty():
        raise ValueError(f"{source} has column names but no rows.")
    first_columns = cells.frame.get_columns()[:_COLUMNS_THAT_SHOW_A_MARK]
    head = (Numerals(column[:_ROWS_THAT_SHOW_A_MARK]) for column in first_columns)
    shown = only(mark for column in head if column.are_numbers() for mark in column.marks)
    return replace(cells, hints=replace(hints, shown_decimal=shown))


def _read_text(path: Path, encoding: str) -> str:
    data = path.read_bytes()
    try:
        text = data.decode(encoding)
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _not_text(path, encoding, f"line {line} cannot be decoded") from None
    if "\0" in text[:4]:
        raise _not_text(path, encoding, "it starts with zero bytes")
    return text.removeprefix("\ufeff")


def _not_text(path: Path, encoding: str, reason: str) -> ValueError:
    if path.suffix.lower() in _NOT_TEXT:
        return ValueError(f"{str(path)!r} is not a table. If it holds one, unpack it first.")
    return ValueError(
        f"{str(path)!r} is not {codecs.lookup(encoding).name.upper()} text: {reason}. Name its "
        "encoding, such as --encoding cp1252, --encoding gbk or --encoding utf-16."
    )
