"""Parquet and LIBSVM files, whose numbers stay numbers."""

import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from tightfit.core.memory import require_memory
from tightfit.tables.formats.cells import Cells, check_width
from tightfit.tables.frames import is_plain, named_columns, plain_column
from tightfit.tables.text import Strings, trim
from tightfit.tables.wording import counted, on_lines, quoted, unreadable

LARGEST_EXACT_INTEGER = 2**53

_MEMORY_PER_CELL = 80
_NUMBER = r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_LIBSVM_ROW = re.compile(rf"{_NUMBER}(?:\s+qid:[0-9]+)?(?:\s+[0-9]{{1,9}}:{_NUMBER})*+")
_SAMPLED_LINES = 200


def require_cells(n_rows: int, n_columns: int) -> None:
    """Refuse a table whose shape, known before its cells are, is past the limits."""
    check_width(n_columns)
    require_memory(
        _MEMORY_PER_CELL * n_rows * n_columns,
        f"Reading {counted(n_rows, 'row')} of {counted(n_columns, 'column')}",
        "Use a sample of the rows.",
    )


def read_parquet(path: Path) -> Cells:
    """Every column of plain values; lists, structs and bytes are skipped."""
    data = path.read_bytes()
    try:
        lazy = pl.scan_parquet(data)
        schema = lazy.collect_schema()
        require_cells(lazy.select(pl.len()).collect().item(), len(schema))
        frame = lazy.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"{str(path)!r} cannot be read as Parquet: {error}") from None
    names = (trim(name) or f"unnamed {place}" for place, name in enumerate(frame.columns, 1))
    columns, notes = {}, []
    for name, column in named_columns(names, frame).items():
        if not is_plain(column):
            notes.append(f"Skipped {quoted(name)}: it holds {column.dtype}, not plain values.")
            continue
        column = plain_column(name, column)
        if column.dtype.is_float() and (infinite := column.is_infinite().fill_null(False)).any():
            notes += unreadable(name, Strings.of(column.filter(infinite)).counts(), "a number")
            column = column.set(infinite, None)
        # Integers that a float cannot hold are identifiers or codes, and keep their digits.
        too_long = (
            column.dtype.is_integer() and (column.cast(float).abs() > LARGEST_EXACT_INTEGER).any()
        )
        columns[name] = column.cast(pl.String) if too_long else column
    return Cells(pl.DataFrame(columns), np.arange(1, frame.height + 1), notes, tuple(notes))


def is_libsvm(lines: Sequence[str]) -> bool:
    """Whether the text starts like `+1 3:0.5 7:1`, with no line of column names."""
    rows = list(islice(filter(None, map(_without_comment, lines)), _SAMPLED_LINES))
    first = next((row for row in rows if ":" in row), None)
    return first is not None and all(map(_LIBSVM_ROW.fullmatch, (rows[0], first)))


def read_libsvm(lines: Sequence[str]) -> Cells:
    """The column `label`, and for each index that occurs a column such as `x7`."""
    from sklearn.datasets import load_svmlight_file

    rows = {line: row for line, row in enumerate(map(_without_comment, lines), 1) if row}
    if broken := [line for line, row in rows.items() if not _LIBSVM_ROW.fullmatch(row)]:
        raise ValueError(
            "The file starts in LIBSVM's format, a label and then pairs such as 3:0.5, but that "
            f"is not so on {on_lines(broken)}."
        )
    try:
        X, y = load_svmlight_file(io.BytesIO("\n".join(rows.values()).encode()), zero_based=True)
    except ValueError as error:
        raise ValueError(f"The file cannot be read in LIBSVM's format: {error}") from None
    indices, places = np.unique(X.indices, return_inverse=True)
    require_cells(len(y), len(indices) + 1)
    dense = np.zeros((len(indices), len(y)))
    dense[places, np.repeat(np.arange(len(y)), np.diff(X.indptr))] = X.data
    features = {f"x{index}": values for index, values in zip(indices, dense, strict=True)}
    frame = pl.DataFrame([pl.Series(*column) for column in {"label": y, **features}.items()])
    return Cells(frame, np.array(list(rows)), [], sparse=True)


def _without_comment(line: str) -> str:
    return line.partition("#")[0].strip()
