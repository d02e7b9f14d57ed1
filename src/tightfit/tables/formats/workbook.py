"""Workbooks. A sheet's cells are spelled out as text, and then read as a text file's are."""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from tightfit.core.memory import require_memory
from tightfit.tables.formats.bulk import require_threads
from tightfit.tables.formats.cells import Cells, RawRows, from_rows, require_cells
from tightfit.tables.formats.layout import Layout, Record
from tightfit.tables.frames import match_name
from tightfit.tables.numbers import DAY_SECONDS
from tightfit.tables.wording import counted, first_few, quoted

_SHEET_PART = re.compile(r"xl/worksheets/[^/]+\.xml")
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')
_FORMULA = re.compile(_FILLED_CELL.pattern + rb"<f[^>]*(?:/>|>[^<]*</f>)(?:<v[^>/]*>([^<]*))?")
_ODS_MARK = re.compile(rb'rows-spanned="(?!1")|:formula=|:time-value=')
_ODS_TIME = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:(\d+\.?\d*)S)?")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_TIME_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}time-value"
_MEMORY_PER_SHEET_CELL = 32
_XLS_SIGNATURE = bytes.fromhex("d0cf11e0a1b11ae1")
# A spreadsheet counts times and durations from its day zero, and fastexcel spells them as dates.
_NEAR_DAY_ZERO = r"^(1899|190[0-4])-\d\d-\d\d "


@dataclass
class _Marks:
    """What fastexcel does not tell of a sheet. Rows count from 1, and columns from 0.

    `merged` has a column and its first and last row; `times` has each column's text by row.
    """

    merged: list[tuple[int, int, int]] = field(default_factory=list)
    unsaved: list[tuple[int, int]] = field(default_factory=list)
    times: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))


def read_sheet(source: str, data: bytes, sheet: str | int | None, layout: Layout) -> Cells:
    """The table on the sheet of this name or number, or else on the first that holds one."""
    require_threads(source)
    _check_extent(source, data)
    try:
        book = fastexcel.read_excel(data)
        name = _first_table(book) if sheet is None else _find_sheet(book.sheet_names, sheet)
        marks = _marks(data, name)
        grid = _grid(book, name, marks or _Marks())
    except fastexcel.FastExcelError as error:
        raise ValueError(
            f"{source} cannot be read as a workbook ({str(error).splitlines()[0]}). If it has "
            "a password, save it without; if it is text, name it .csv."
        ) from None

    def rows_from(first: int) -> Iterator[Record]:
        rows = enumerate(grid[first - 1 :].iter_rows(), first)
        return (Record(line, list(cells)) for line, cells in rows)

    losses = []
    if marks is None:
        losses.append(
            "This file does not show which cells are merged, so any that are count as missing "
            "below their first row. Save it as .xlsx to have them filled down."
        )
    elif unsaved := [f"{_letters(place)}{row}" for place, row in marks.unsaved]:
        losses.append(
            f"The sheet has {counted(len(unsaved), 'formula')} with no saved result, counted as "
            f"missing: {first_few(unsaved)}. Open the workbook in a spreadsheet and save it again."
        )
    if sheet is None and (others := [other for other in book.sheet_names if other != name]):
        losses.append(f"Read the sheet {quoted(name)}; --sheet picks another: {first_few(others)}.")
    cells = from_rows(RawRows(f"The sheet {quoted(name)} of {source}", rows_from), layout)
    return replace(cells, notes=losses + cells.notes, losses=(*losses, *cells.losses))


def _place(letters: bytes) -> int:
    return reduce(lambda count, letter: 26 * count + letter - ord("A") + 1, letters, 0) - 1


def _letters(place: int) -> str:
    return _letters(place // 26 - 1) + chr(ord("A") + place % 26) if place >= 0 else ""


def _check_extent(source: str, data: bytes) -> None:
    """Refuse an xlsx file for which fastexcel would ask too much memory, and end the process."""
    # What cannot be unpacked is left for fastexcel to read or to refuse.
    with suppress(zipfile.BadZipFile, zlib.error, RuntimeError):
        archive = zipfile.ZipFile(io.BytesIO(data))
        unpacked = sum(part.file_size for part in archive.infolist())
        require_memory(2 * unpacked, f"Reading {source}", "Use a sample of its rows.")
        for part in filter(_SHEET_PART.fullmatch, archive.namelist()):
            letters, row = set(), 0
            for cell in _FILLED_CELL.finditer(archive.read(part)):
                letters.add(cell[1])
                row = max(row, int(cell[2]))
            last = max(letters, key=_place, default=b"A")
            require_memory(
                _MEMORY_PER_SHEET_CELL * row * (_place(last) + 1),
                f"A sheet of {source} reaches cell {last.decode()}{row}, so reading it",
                "Delete any stray cell far from the table, or use a sample of the rows.",
            )


def _marks(data: bytes, name: str) -> _Marks | None:
    """None for .xlsb, and for a file that only fastexcel is lenient enough to read."""
    if data.startswith(_XLS_SIGNATURE):
        return _xls_marks(data, name)
    with suppress(zipfile.BadZipFile, zlib.error, KeyError, ElementTree.ParseError):
        archive = zipfile.ZipFile(io.BytesIO(data))
        return (_ods_marks if "content.xml" in archive.namelist() else _xlsx_marks)(archive, name)
    return None


def _xls_marks(data: bytes, name: str) -> _Marks | None:
    import xlrd

    options = {"formatting_info": True, "on_demand": True, "ragged_rows": True}
    try:
        book = xlrd.open_workbook(file_contents=data, logfile=io.StringIO(), **options)
        ranges = book.sheet_by_name(name).merged_cells
    except Exception:
        # xlrd answers an odd file with errors of many kinds.
        return None
    return _Marks([(left, top + 1, end) for top, end, left, _ in ranges])


def _ods_marks(archive: zipfile.ZipFile, name: str) -> _Marks:
    marks, row, xml = _Marks(), 1, archive.read("content.xml")
    for _, element in ElementTree.iterparse(io.BytesIO(xml)) if _ODS_MARK.search(xml) else ():
        if element.tag == f"{_TABLE}table":
            if element.get(f"{_TABLE}name") == name:
                break
            marks, row = _Marks(), 1
        elif element.tag == f"{_TABLE}table-row":
            rows = range(row, row := row + _number_of("rows-repeated", element))
            _mark_ods_cells(element, rows, marks)
            element.clear()
    return marks


def _mark_ods_cells(cells: ElementTree.Element, rows: range, marks: _Marks) -> None:
    end = 0
    for cell in cells:
        places = range(end, end := end + _number_of("columns-repeated", cell))
        if (span := _number_of("rows-spanned", cell)) > 1:
            marks.merged.append((places[0], rows[0], rows[0] + span - 1))
        if time := _ODS_TIME.fullmatch(cell.get(_TIME_VALUE, "")):
            # fastexcel gives no text for a time, and no value at all for 24 hours or more.
            seconds = np.dot([float(n) for n in time.groups("0")[1:]], (DAY_SECONDS, 3600, 60, 1))
            for place in places:
                text = _clock(-seconds if time[1] else seconds, elapsed=False)
                marks.times[place] |= dict.fromkeys(rows, text)
        saved = len(cell) or any(key.endswith("value") for key in cell.attrib)
        if cell.get(f"{_TABLE}formula") and not saved:
            marks.unsaved += [(place, row) for place in places for row in rows]


def _number_of(what: str, element: ElementTree.Element) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _xlsx_marks(archive: zipfile.ZipFile, name: str) -> _Marks:
    book = archive.read("xl/workbook.xml")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheets = ElementTree.fromstring(book).iterfind(".//{*}sheet")
    entry = {sheet.get("name"): sheet.attrib for sheet in sheets}[name]
    key = next(value for label, value in entry.items() if label.endswith("}id"))
    part = {link.get("Id"): link.attrib for link in links}[key]["Target"]
    xml = archive.read(part[1:] if part.startswith("/") else f"xl/{part}")
    merged = [(_place(left), int(top), int(end)) for left, top, end in _MERGED.findall(xml)]
    formulas = list(_FORMULA.finditer(xml)) if b"<f" in xml else []
    # XlsxWriter saves 0 for every result, and asks the spreadsheet to work them out.
    to_do = b'fullCalcOnLoad="1"' in book and all(f[3] in (None, b"", b"0") for f in formulas)
    unsaved = [f for f in formulas if to_do or not (f[3] or b't="str"' in f[0])]
    return _Marks(merged, [(_place(f[1]), int(f[2])) for f in unsaved])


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


def _grid(book: fastexcel.ExcelReader, name: str, marks: _Marks) -> pl.DataFrame:
    """Every cell from the sheet's first row on, as text."""

    def load(dtypes: Any, skip_rows: int = 0, **options: Any) -> Any:
        return book.load_sheet(name, header_row=None, skip_rows=skip_rows, dtypes=dtypes, **options)

    texts = load("string")
    require_cells(texts.height, texts.width)
    places = [column.absolute_index for column in texts.selected_columns]
    views = (sheet.to_polars() for sheet in (texts, load("float"), load("boolean")))
    columns = dict(zip(places, map(_exact, *views), strict=True))
    early = {place: text.str.contains(_NEAR_DAY_ZERO) for place, text in columns.items()}
    if any(rows.any() for rows in early.values()):
        for place, spans in zip(places, load("duration").to_polars(), strict=True):
            text, seconds = columns[place], spans.to_numpy() / np.timedelta64(1, "s")
            if not len(rows := np.flatnonzero(early[place].to_numpy() & ~np.isnan(seconds))):
                continue
            # Only a type that fastexcel infers tells the format [h]:mm from h:mm.
            rest = {c.name: "string" for c in texts.selected_columns if c.absolute_index != place}
            row = load(rest, int(rows[0]), n_rows=1, schema_sample_rows=1).selected_columns
            elapsed = row[places.index(place)].dtype == "duration"
            # Dates around 1900 have later ones beside them, or none on day zero.
            only_times = len(rows) == spans.count() and seconds[rows].min() < DAY_SECONDS
            if elapsed or only_times:
                text.scatter(rows, [_clock(span, elapsed) for span in seconds[rows]])
    return _with_marks(columns, texts.height, marks)


def _with_marks(columns: dict[int, pl.Series], height: int, marks: _Marks) -> pl.DataFrame:
    for place in marks.times.keys() & columns:
        times = marks.times[place]
        columns[place].scatter([row - 1 for row in times], list(times.values()))
    sources = {place: np.arange(height) for place in columns}
    for place, top, end in marks.merged:
        if place in columns and top <= height:
            sources[place][top:end] = top - 1
    for place, row in marks.unsaved:
        if place in columns:
            sources[place][row - 1 : row] = height
    blank = pl.Series([""])
    return pl.DataFrame([text.append(blank)[sources[place]] for place, text in columns.items()])


def _clock(seconds: float, elapsed: bool) -> str:
    """A duration gets a sign, which tells it from a time of day."""
    minutes, rest = divmod(round(abs(seconds), 3), 60)
    sign = "-" if seconds < 0 else "+" * elapsed
    return f"{sign}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{rest:06.3f}".removesuffix(".000")


def _exact(text: pl.Series, numbers: pl.Series, truths: pl.Series) -> pl.Series:
    """Numeric cells, which alone have a truth value, spelled so that they read back exactly.

    fastexcel's text has at most nine decimals, and writes 1e20 out in full like a code.
    """
    # In 1.2340 the point cannot be a thousands mark.
    exact = numbers.cast(pl.String).str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", "${1}0")
    numeric = truths.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
    return exact.str.strip_suffix(".0").zip_with(numeric, text).fill_null("")
