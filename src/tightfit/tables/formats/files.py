"""Opening a table's file, in whichever format it is."""

import codecs
import os
import re
from functools import partial
from pathlib import Path

from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_integer
from tightfit.tables.formats import bulk, layout, typed_files, workbooks
from tightfit.tables.formats.cells import Cells, from_rows
from tightfit.tables.formats.separators import check_separator, find_separator

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_NOT_TEXT = (".zip", ".gz", ".bz2", ".xz", ".tightfit")
_MEMORY_PER_BYTE = 10


def read_cells(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    header_line: int | None = None,
    sheet: str | int | None = None,
    keep_gaps: bool = False,
) -> Cells:
    """A file's cells as text. `keep_gaps` keeps rows of empty cells between other rows."""
    path = Path(path)
    if header_line is not None:
        header_line = check_integer("header_line", header_line, at_least=1)
    size = path.stat().st_size
    require_memory(_MEMORY_PER_BYTE * size, f"Reading {str(path)!r}", "Use a sample of its rows.")
    if path.suffix.lower() in _WORKBOOKS:
        cells = workbooks.read_sheet(path, sheet, header_line, keep_gaps)
    elif sheet is not None:
        raise ValueError(f"--sheet is for workbooks, and {str(path)!r} is not named like one.")
    elif path.suffix.lower() in _PARQUET:
        cells = typed_files.read_parquet(path)
    else:
        cells = _read_lines(path, encoding, separator, header_line, keep_gaps)
    if cells.frame.is_empty():
        raise ValueError(f"The table {str(path)!r} has column names but no rows.")
    return cells


def _read_lines(
    path: Path, encoding: str, separator: str | None, header_line: int | None, keep_gaps: bool
) -> Cells:
    lines = _LINE.findall(_read_text(path, encoding))
    if separator is None and header_line is None and typed_files.is_libsvm(lines):
        return typed_files.read_libsvm(lines)
    first = header_line or 1
    if separator is None:
        separator = find_separator(lines, first)
    separator = check_separator(separator)
    top = layout.sample(lines, separator, first)
    if not top:
        where = "" if first == 1 else f" from line {first} on"
        raise ValueError(f"The table {str(path)!r} is empty{where}.")
    rows_from = partial(layout.records, lines, separator)
    in_bulk = partial(bulk.regular_batches, lines, separator)
    return from_rows(
        top, rows_from, header_given=bool(header_line), keep_gaps=keep_gaps, in_bulk=in_bulk
    )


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
