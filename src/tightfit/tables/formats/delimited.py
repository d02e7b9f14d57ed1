"""Delimited text: which character separates the cells, and how lines split into rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, tee

import polars as pl

from tightfit.core.memory import machine_memory
from tightfit.tables.formats import bulk, layout
from tightfit.tables.formats.cells import QUOTED_NA, Cells, RawRows, from_rows, require_cells
from tightfit.tables.formats.layout import SAMPLE_ROWS, Header, Layout, Record, is_number
from tightfit.tables.reading import Hints

SPACES = " "

# In a tie the earlier wins: commas inside cells are far commoner than the others.
_SEPARATORS = ("\t", ";", "|", ",")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_ONE_COLUMN = "\x1f"


def lines_of(data: bytes, offset: int = 0) -> Iterator[str]:
    """The lines of UTF-8 text from this byte on, each with its ending."""
    buffer = io.BytesIO(data)
    buffer.seek(offset)
    with io.TextIOWrapper(buffer, "utf-8", newline="") as lines:
        yield from lines


def read_delimited(
    name: str, data: bytes, separator: str | None, given: Layout, hints: Hints
) -> Cells:
    """The table in this UTF-8 text. Without a `separator`, it is found from the first rows."""
    if separator is None:
        skipped = (given.header_line or 1) - 1
        head = islice(lines_of(data), skipped, skipped + 2 * SAMPLE_ROWS)
        separator = _find_separator(list(head))
    character = _SEPARATOR_NAMES.get(separator, separator)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError(f"The separator must be one character, tab or space; got {separator!r}.")
    cells = from_rows(_DelimitedRows(name, data, character, hints.decimal), given)
    # Only a column that showed its decimal point has been parsed.
    shown = "." if pl.Float64 in cells.frame.dtypes else None
    return replace(cells, hints=replace(hints, shown_decimal=shown, separator=character))


class _DelimitedRows(RawRows):
    def __init__(self, name: str, data: bytes, separator: str, decimal: str | None) -> None:
        super().__init__(name, self._rows_from)
        if b'"' in data:
            edge = rb"[^ \r\n%s]" % re.escape(separator.encode())
            in_quotes = rb'"NA"(?<!%s"NA")(?!%s)' % (edge, edge)
            data = re.sub(in_quotes, f'"{QUOTED_NA}"'.encode(), data)
        self._data, self._separator, self._decimal = data, separator, decimal
        # A line whose first byte is known, so that those above it need not be read again.
        self._line, self._offset = 1, 0

    def _rows_from(self, line: int) -> Iterator[Record]:
        lines = islice(lines_of(self._data, self._offset), line - self._line, None)
        return _records(lines, self._separator, line)

    def quotes(self, text: str) -> bool:
        return f'"{text}"'.encode() in self._data

    def has_row_names(self, header: Header) -> bool:
        """As R's `write.table` gives. Unquoted text could hold a stray comma or space instead."""
        rows = [cells for _, cells in header.body if len(cells) == len(header.names) + 1]
        firsts = {cells[0] for cells in rows}
        if len(firsts) < len(header.body) or not any(cells[-1] for cells in rows):
            return False
        numbered = firsts == {str(row) for row in range(1, len(rows) + 1)}
        return numbered or self._separator not in ", " or self.quotes(rows[0][0])

    def in_bulk(self, header: Header, line: int) -> tuple[list[bulk.Storage], list[bulk.Batch]]:
        data, width = self._data, len(header.names)
        if len(data) < bulk.BATCH_BYTES:
            return super().in_bulk(header, line)
        # A cell takes a byte or more, so only then is it worth counting the lines.
        if bulk.MEMORY_PER_CELL * len(data) > machine_memory():
            require_cells(data.count(b"\n") or data.count(b"\r"), width)
        kinds = bulk.storages(header.body, width, with_points=self._decimal != ",")
        start = sum(len(text.encode()) for text in islice(lines_of(data), line - 1))
        batches = []
        if self._separator != SPACES:
            names = header.rows[0].cells if header.rows else []
            for batch, end in bulk.regular_batches(data, start, self._separator, kinds, names):
                batches.append(batch)
                self._line, self._offset = (line := line + len(batch[0])), end
        return kinds, batches


def _records(lines: Iterable[str], separator: str, line: int = 1) -> Iterator[Record]:
    """Split lines into rows of cells. A cell in quotes may hold separators and line breaks."""
    if separator == SPACES:
        lines = (text.replace("\t", " ").strip() + "\n" for text in lines)
    lines, behind = tee(lines)
    reader, first = csv.reader(lines, delimiter=separator, skipinitialspace=True), line
    try:
        for cells in reader:
            span = list(islice(behind, first + reader.line_num - line))
            rows = [cells] if len(span) == 1 else _rows_in_quotes(span, separator) or [cells]
            for place, row in enumerate(rows):
                yield Record(line + place, row)
            line += len(span)
    except csv.Error as error:
        raise ValueError(
            f"Line {line} cannot be split into cells ({error}). Look for a quote that is not "
            "closed."
        ) from None


def _rows_in_quotes(span: list[str], separator: str) -> list[list[str]]:
    """The rows that a stray quote would swallow in silence, or none if these lines are one row.

    Many programs write tab-separated text with no quoting, so there such a quote is a character.
    """
    rows = [line.rstrip("\r\n").split(separator) for line in span if line.strip()]
    if len(rows) > 1 and len(rows[0]) > 1 and len(set(map(len, rows))) == 1:
        numbered = any(all(map(is_number, cells)) for cells in zip(*rows, strict=True))
        many_tabs = (len(rows) - 1) * (len(rows[0]) - 1) > 1 and all(row[-1] for row in rows)
        if separator == "\t" and (numbered or many_tabs):
            return [line.rstrip("\r\n").split(separator) for line in span]
        if numbered and separator != SPACES:
            raise csv.Error("a quote that opens there takes in the rows below it")
    next(csv.reader(span, delimiter=separator, skipinitialspace=True, strict=True))
    return []


def _find_separator(head: Sequence[str]) -> str:
    """The separator that gives the most rows one and the same number of cells."""
    agreeing = {separator: _agreeing_rows(head, separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=agreeing.__getitem__)
    if _agreeing_rows(head, SPACES) >= max(1, agreeing[best] + (best == "\t")):
        rows = layout.top_rows(_readable_records(head, SPACES))
        cells = (cell for row in rows for cell in row.cells)
        no_rival = best == "\t" or not agreeing[best] or (best == "," and _commas_are_marks(cells))
        if no_rival and _is_spaced_table(rows, head[0].startswith('"')):
            return SPACES
    if agreeing[best]:
        return best
    first = next((line for line in head if line.strip()), "")
    return next((separator for separator in _SEPARATORS if separator in first), _ONE_COLUMN)


def _readable_records(head: Sequence[str], separator: str) -> Iterator[Record]:
    # The head may end inside a quoted cell, and a wrong separator leaves quotes unpaired.
    with suppress(ValueError):
        yield from _records(head, separator)


def _agreeing_rows(head: Sequence[str], separator: str) -> int:
    rows = [row for row in _readable_records(head, separator) if any(map(str.strip, row.cells))]
    width = layout.usual_width(rows)
    return sum(len(row.cells) == width for row in rows) if width > 1 else 0


def _commas_are_marks(cells: Iterable[str]) -> bool:
    return all(is_number(cell) and cell == cell.strip(",") for cell in cells if "," in cell)


def _is_spaced_table(rows: Sequence[Record], quoted_names: bool) -> bool:
    """Without columns of numbers it is more likely one column of phrases."""
    width = layout.usual_width(rows)
    numeric = layout.number_places([row for row in rows if row.cells[0][:1] != "#"][1:])
    if layout.names_below_remarks(rows) > 0:
        return True
    if len(rows[0].cells) == width:
        return bool(numeric) or any(map(is_number, rows[-1].cells))
    if quoted_names and len(rows[0].cells) == width - 1 and (numeric or width > 2):
        return True
    return len(rows[0].cells) > 1 and len(numeric) > 1
