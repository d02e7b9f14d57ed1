"""Files whose cells have types. Parquet and LIBSVM keep them, and a sheet is read as text is."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import islice
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from tightfit.core.memory import require_memory
from tightfit.tables.formats.cells import Cells, Record, check_width, from_rows
from tightfit.tables.frames import is_plain, match_name, named_columns, plain_column
from tightfit.tables.text import Strings, trim
from tightfit.tables.wording import counted, first_few, on_lines, quoted, unreadable

LARGEST_EXACT_INTEGER = 2**53

_MEMORY_PER_CELL = 80
_NUMBER = r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_LIBSVM_ROW = re.compile(rf"{_NUMBER}(?:\s+qid:[0-9]+)?(?:\s+[0-9]{{1,9}}:{_NUMBER})*+")
_SAMPLED_LINES = 200
_SHEET_PART = re.compile(r"xl/worksheets/[^/]+\.xml")
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')
_MEMORY_PER_SHEET_CELL = 32
# Spreadsheets put a time with no date on their day zero.
_DAY_ZERO = "^(1899-12-3[01]|1904-01-01) "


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


def read_sheet(
    path: Path, sheet: str | int | None, header_line: int | None, keep_gaps: bool
) -> Cells:
    """The table on the sheet of this name or number, or else on the first that holds one."""
    _check_extent(path)
    try:
        book = fastexcel.read_excel(path.read_bytes())
        name = _first_table(book) if sheet is None else _find_sheet(book.sheet_names, sheet)
        grid = _grid(book, name, with_durations=path.suffix.lower() == ".ods")
    except fastexcel.FastExcelError as error:
        raise ValueError(
            f"{str(path)!r} cannot be read as a workbook ({str(error).splitlines()[0]}). If it has "
            "a password, save it without; if it is text, name it .csv."
        ) from None

    def rows_from(first: int) -> Iterator[Record]:
        rows = enumerate(grid[first - 1 :].iter_rows(), first)
        return (Record(line, list(cells)) for line, cells in rows)

    source = f"The sheet {quoted(name)} of {str(path)!r}"
    cells = from_rows(source, rows_from, header_line, keep_gaps)
    others = [other for other in book.sheet_names if other != name]
    if sheet is not None or not others:
        return cells
    note = f"Read the sheet {quoted(name)}; --sheet picks another: {first_few(others)}."
    return replace(cells, notes=[note, *cells.notes], losses=(note, *cells.losses))


def _check_extent(path: Path) -> None:
    """Refuse an xlsx file for which fastexcel would ask too much memory, and end the process."""
    # What cannot be unpacked is left for fastexcel to read or to refuse.
    with suppress(zipfile.BadZipFile, zlib.error, RuntimeError), zipfile.ZipFile(path) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
        require_memory(2 * unpacked, f"Reading {str(path)!r}", "Use a sample of its rows.")
        for part in filter(_SHEET_PART.fullmatch, archive.namelist()):
            letters, row = set(), 0
            for cell in _FILLED_CELL.finditer(archive.read(part)):
                letters.add(cell[1])
                row = max(row, int(cell[2]))
            last = max(letters, key=lambda name: (len(name), name), default=b"A")
            width = reduce(lambda count, letter: 26 * count + letter - ord("A") + 1, last, 0)
            require_memory(
                _MEMORY_PER_SHEET_CELL * row * width,
                f"A sheet of {str(path)!r} reaches cell {last.decode()}{row}, so reading it",
                "Delete any stray cell far from the table, or use a sample of the rows.",
            )


def _find_sheet(names: list[str], wanted: str | int) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    by_name = match_name(wanted, names) if isinstance(wanted, str) else None
    if found := by_name or by_number.get(str(wanted)):
        return found
    raise ValueError(
        f"The workbook has no sheet {quoted(wanted)}. Its sheets are {first_few(names, 25)}."
    )


def _first_table(book: fastexcel.ExcelReader) -> str:
    """A sheet of one column is more likely a cover page than the table."""
    if not book.sheet_names:
        raise ValueError("The workbook has no sheets.")
    filled = []
    for name in book.sheet_names if len(book.sheet_names) > 1 else ():
        sheet = book.load_sheet(name, header_row=None, dtypes="string")
        if sheet.visible == "visible" and sheet.height > 1:
            if sheet.width > 1:
                return name
            filled.append(name)
    return (filled or book.sheet_names)[0]


def _grid(book: fastexcel.ExcelReader, name: str, *, with_durations: bool) -> pl.DataFrame:
    """Every cell from the sheet's first row on, as text.

    OpenDocument keeps a time of day as a duration, for which fastexcel gives no text.
    """
    texts = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    require_cells(texts.height, texts.width)
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")
    words = texts.to_polars().get_columns()
    if with_durations:
        spans = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="duration").to_polars()
        clocks = spans.select((pl.all() + pl.datetime(1970, 1, 1)).dt.to_string("%T"))
        words = [text.fill_null(clock) for text, clock in zip(words, clocks, strict=True)]
    return pl.DataFrame([_exact(*pair) for pair in zip(words, numbers.to_polars(), strict=True)])


def _exact(text: pl.Series, numbers: pl.Series) -> pl.Series:
    # fastexcel's text has at most nine decimals, so 1e-12 comes as 0.
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    text = numbers.cast(pl.String).str.strip_suffix(".0").zip_with(rounded, text)
    # A duration of more than a day runs on into the days after day zero.
    if not text.str.contains("^(1900-|1904-01-0[2-9])").any():
        text = text.str.replace(_DAY_ZERO, "")
    # Below a cell such as 2.345,5 the numbers were typed as text, and 1.234 may be a thousand.
    if not text.str.contains(r"^[^\p{L}]*[0-9],[0-9][^\p{L}]*$").any():
        # In 1.2340 the point cannot be a thousands mark.
        text = text.str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", "${1}0")
    return text.fill_null("")
