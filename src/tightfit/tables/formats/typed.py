"""Files whose cells have types, and keep them: Parquet, JSON Lines and LIBSVM."""

import io
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tightfit.tables.formats.bulk import require_threads
from tightfit.tables.formats.cells import MAX_COLUMNS, Cells, check_width, require_cells
from tightfit.tables.frames import is_plain, named_columns, plain_column
from tightfit.tables.text import Strings, trim
from tightfit.tables.wording import on_lines, quoted, unreadable

LARGEST_EXACT_INTEGER = 2**53
PARQUET = (".parquet", ".pq")
JSON_START = re.compile(rb'(//.*|```.*)?\s*(\[\s*)?\{\s*"[^"]*"\s*:')

_NUMBER = r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_LIBSVM_ROW = re.compile(rf"{_NUMBER}(?:\s+qid:[0-9]+)?(?:\s+[0-9]{{1,9}}:{_NUMBER})*+")
# Python writes these, though JSON has no such numbers.
_NOT_FINITE = re.compile(rb'": ?(?:NaN|-?Infinity)(?=[,}])')
_INDEX = re.compile("([0-9]++):")
_SAMPLED_LINES = 200
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def _parquet_parts(folder: Path) -> list[Path]:
    """The parts in a folder and below it, part 2 before part 10. Spark's own files start with _."""
    parts = [p for p in folder.rglob("*") if p.suffix.lower() in PARQUET and p.is_file()]
    parts = [p for p in parts if not any(name[0] in "._" for name in p.relative_to(folder).parts)]
    if not parts:
        raise ValueError(f"{str(folder)!r} is a folder with no Parquet files. Name a table's file.")
    return sorted(parts, key=lambda path: re.sub("[0-9]+", lambda n: n[0].zfill(20), str(path)))


def read_parquet(source: str, file: bytes | Path) -> Cells:
    """One file, or parts whose folders may be named for a column, as in `year=2024`."""
    require_threads(source)
    content = _parquet_parts(file) if isinstance(file, Path) and file.is_dir() else file
    try:
        lazy = pl.scan_parquet(content, glob=False, hive_partitioning=isinstance(content, list))
        require_cells(lazy.select(pl.len()).collect().item(), len(lazy.collect_schema()))
        return _plain_cells(lazy.collect())
    except _POLARS_ERRORS as error:
        raise ValueError(f"{source} cannot be read as Parquet: {error}") from None


def read_json(source: str, data: bytes) -> Cells:
    """An object for each row: on a line each, or in one list."""
    require_threads(source)
    read = pl.read_json if data[:1000].lstrip().startswith(b"[") else pl.read_ndjson
    try:
        frame = read(_NOT_FINITE.sub(b'":null', data), infer_schema_length=None)
    except _POLARS_ERRORS as error:
        raise ValueError(f"{source} cannot be read as JSON Lines: {error}") from None
    check_width(frame.width)
    return _plain_cells(frame)


def _plain_cells(frame: pl.DataFrame) -> Cells:
    """Every column of plain values; lists, structs and bytes are skipped."""
    names = (trim(name) or f"unnamed {place}" for place, name in enumerate(frame.columns, 1))
    columns, notes = {}, []
    for name, column in named_columns(names, frame).items():
        if not is_plain(column):
            notes.append(f"Skipped {quoted(name)}: it holds {column.dtype}, not plain values.")
            continue
        column = plain_column(name, column)
        if column.dtype.is_float() and not np.isfinite(float(column.sum())):
            infinite = column.is_infinite().fill_null(False)
            notes += unreadable(name, Strings.of(column.filter(infinite)).counts(), "a number")
            column = column.set(infinite, None)
        # Integers that a float cannot hold are identifiers or codes, and keep their digits.
        ends: list[Any] = [column.min(), column.max()] if column.dtype.is_integer() else []
        too_long = any(abs(end or 0) > LARGEST_EXACT_INTEGER for end in ends)
        columns[name] = column.cast(pl.String) if too_long else column
    return Cells(pl.DataFrame(columns), np.arange(1, frame.height + 1), notes, tuple(notes))


def is_libsvm(lines: Iterable[str]) -> bool:
    """Whether the text starts like `+1 3:0.5 7:1`, with no line of column names."""
    rows = list(islice(filter(None, map(_without_comment, lines)), _SAMPLED_LINES))
    first = next((row for row in rows if ":" in row), None)
    return first is not None and all(map(_LIBSVM_ROW.fullmatch, (rows[0], first)))


def read_libsvm(lines: Iterable[str], known: Iterable[str]) -> Cells:
    """The column `label`, and for each index that occurs or is `known` a column such as `x7`."""
    from sklearn.datasets import load_svmlight_file

    rows, seen = {}, set()
    for line, row in enumerate(map(_without_comment, lines), 1):
        if row:
            rows[line] = row
            seen.update(_INDEX.findall(row))
        if len(seen) >= MAX_COLUMNS:
            raise ValueError(
                f"By line {line} the file has {len(seen) + 1:,} columns, and the limit is "
                f"{MAX_COLUMNS:,}, as a table is dense. In Python, read it with scikit-learn's "
                "load_svmlight_file: models such as LogisticRegression take its sparse matrix."
            )
    if broken := [line for line, row in rows.items() if not _LIBSVM_ROW.fullmatch(row)]:
        raise ValueError(
            "The file starts in LIBSVM's format, a label and then pairs such as 3:0.5, but that "
            f"is not so on {on_lines(broken)}."
        )
    try:
        X, y = load_svmlight_file(io.BytesIO("\n".join(rows.values()).encode()), zero_based=True)
    except ValueError as error:
        raise ValueError(f"The file cannot be read in LIBSVM's format: {error}") from None
    trained = np.array([name[1:] for name in known if re.fullmatch("x[0-9]{1,9}", name)], int)
    indices = np.union1d(X.indices, trained)
    require_cells(len(y), len(indices) + 1)
    dense, places = np.zeros((len(indices), len(y))), np.searchsorted(indices, X.indices)
    dense[places, np.repeat(np.arange(len(y)), np.diff(X.indptr))] = X.data
    features = map(pl.Series, (f"x{index}" for index in indices), dense)
    frame = pl.DataFrame([pl.Series("label", y), *features])
    return Cells(frame, np.array(list(rows)), [])


def _without_comment(line: str) -> str:
    return line.partition("#")[0].strip()
