"""From lines or rows of cells to named columns, each cell still spelled as the user wrote it."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import polars as pl

from tightfit.core.memory import require_memory
from tightfit.core.types import Array
from tightfit.tables.formats import layout
from tightfit.tables.formats.bulk import MEMORY_PER_CELL, Batch, Storage
from tightfit.tables.formats.layout import SAMPLE_ROWS, Header, Layout, Record
from tightfit.tables.frames import literal_name, match_name
from tightfit.tables.gaps import is_na_a_code
from tightfit.tables.numbers import DECIMAL_MARKS, Numerals
from tightfit.tables.reading import Hints
from tightfit.tables.text import Strings, trim
from tightfit.tables.wording import counted, on_lines, quoted

MAX_COLUMNS = 10_000
# A text file's "NA" is told from its bare NA by a space of no width, which is padding.
QUOTED_NA = "NA\u200b"

_CELLS_PER_BATCH = 100_000
_TOTAL = re.compile("(?i)((grand )?totals?|sum):?")
# With fewer, a value could be the sum of those above it by chance, as 6 is of 1, 2 and 3.
_FEWEST_TERMS = 5
# A file may hold the values as they were shown, rounded.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Cells:
    """A file's table: columns as they are spelled or typed there, and each row's line in the file.

    `notes` lists all that was skipped; `losses` are those of them that could have been data.
    """

    frame: pl.DataFrame
    lines: Array
    notes: list[str]
    losses: tuple[str, ...] = ()
    hints: Hints = field(default_factory=Hints)


class RawRows:
    """A text file or a sheet, which `name` stands for in messages."""

    def __init__(self, name: str, rows_from: Callable[[int], Iterator[Record]]) -> None:
        self.name, self.rows_from = name, rows_from

    def has_row_names(self, header: Header) -> bool:
        """Whether each row starts with a cell that the header leaves no place for."""
        return False

    def in_bulk(self, header: Header, line: int) -> tuple[list[Storage], list[Batch]]:
        """How to store each column, and batches of rows from this line on, a line each."""
        return [Storage()] * len(header.names), []

    def quotes(self, text: str) -> bool:
        """Whether the file has this text in quotes."""
        return False


def from_rows(source: RawRows, given: Layout) -> Cells:
    """The table among the rows of a file or a sheet."""
    first_rows = list(islice(source.rows_from(given.header_line or 1), SAMPLE_ROWS + 1))
    top = layout.top_rows(source.rows_from(given.header_line or 1))
    if not top:
        where = f" from line {given.header_line} on" if given.header_line else ""
        raise ValueError(f"{source.name} is empty{where}.")
    check_width(max(len(row.cells) for row in top))
    if len(first_rows) <= SAMPLE_ROWS:
        top = layout.top_rows(first_rows[: layout.first_note(first_rows, top)])
    header = layout.find_header(top, given)
    if source.has_row_names(header):
        header = header._replace(names=["", *header.names])
    notes, names = _header_notes(header, top), _column_names(header)
    start = header.rows[-1] if header.rows else header.body[0]
    below = islice(source.rows_from(start.line), bool(header.rows), None)
    if (first := next((row.line for row in below), None)) is None:
        return Cells(pl.DataFrame(), np.empty(0), notes)

    kinds, batches = source.in_bulk(header, first)
    lines = [np.arange(first, first + sum(len(batch[0]) for batch in batches))]
    rest = _above_notes(source.rows_from(first + len(lines[0])), top, notes)
    rows = _data_rows(rest, header, layout.usual_width(top), given.keep_gaps, notes)
    while batch := list(islice(rows, max(100, _CELLS_PER_BATCH // len(names)))):
        lines.append(np.array([row.line for row in batch]))
        columns = map(pl.Series, zip(*(row.cells for row in batch), strict=True))
        batches.append(list(map(Storage.convert, kinds, columns)))
    kept, numeric = [], layout.number_places(header.body)
    na_marks_gaps = any(cells[i : i + 1] == ["NA"] for _, cells in header.body for i in numeric)
    for place, name in enumerate(names):
        column = _joined(name, [pieces[place] for pieces in batches])
        if header.names[place] or Strings.of(column).spellings:
            kept.append(_settle_na(column, source, given, na_marks_gaps, notes))
    cells = Cells(pl.DataFrame(kept), np.concatenate(lines), notes)
    if not _ends_with_totals(cells.frame):
        return cells
    note = f"Skipped line {cells.lines[-1]}, a row of totals."
    return Cells(cells.frame[:-1], cells.lines[:-1], [*notes, note], (note,))


def _header_notes(header: Header, top: Sequence[Record]) -> list[str]:
    first, notes = [*header.rows, *header.body][0], []
    if titles := [row.line for row in top if row.line < first.line]:
        notes.append(f"Skipped {on_lines(titles)}, above the table.")
    if not header.rows:
        notes.append("The table has no header, so its columns are called x1, x2 and so on.")
    if len(header.rows) > 1:
        notes.append(f"Read {on_lines(row.line for row in header.rows)} as the header.")
    return notes


def _joined(name: str, pieces: list[pl.Series]) -> pl.Series:
    dtype = pieces[0].dtype if len({piece.dtype for piece in pieces}) == 1 else pl.String
    column = pl.Series(name, dtype=dtype)
    for piece in pieces:
        column.append(piece.cast(dtype))
    return column


def _settle_na(
    column: pl.Series, source: RawRows, given: Layout, marks_gaps: bool, notes: list[str]
) -> pl.Series:
    """NA is a gap, except among codes in capitals that are quoted as it is."""
    if column.dtype != pl.String or not ((column == "NA").any() or (column == QUOTED_NA).any()):
        return column
    text = Strings.of(column)
    others, gaps = [cell for cell in text.spellings if cell != "NA"], text.rows_of("NA")
    trained = given.known.get(match_name(column.name, given.known) or "", {})
    if "NA" in trained.get("categories", ()) or is_na_a_code(text.counts(), marks_gaps):
        in_quotes = source.quotes(others[0] if others else column.name)
        values = gaps & ((column == QUOTED_NA).to_numpy().astype(bool) | (not in_quotes))
        if values.any() and not given.known:
            notes.append(f"In {quoted(column.name)}, NA is a code; --missing NA makes it missing.")
        gaps &= ~values
    return column.scatter(np.flatnonzero(gaps), None)


def require_cells(n_rows: int, n_columns: int) -> None:
    """Refuse a table whose shape, known before its cells are, is past the limits."""
    check_width(n_columns)
    require_memory(
        MEMORY_PER_CELL * n_rows * n_columns,
        f"Reading {counted(n_rows, 'row')} of {counted(n_columns, 'column')}",
        "Use a sample of the rows.",
    )


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. From Python, "
            "models take arrays and sparse matrices of any width."
        )


def _above_notes(
    rows: Iterable[Record], top: Sequence[Record], notes: list[str]
) -> Iterator[Record]:
    held: deque[Record] = deque()
    for row in rows:
        held.append(row)
        if len(held) > SAMPLE_ROWS:
            yield held.popleft()
    last = list(held)
    end = layout.first_note(last, top)
    yield from last[:end]
    if lines := [line for line, cells in last[end:] if any(map(str.strip, cells))]:
        notes.append(f"Skipped {on_lines(lines)}, below the table.")


def _data_rows(
    rows: Iterable[Record], header: Header, usual: int, keep_gaps: bool, notes: list[str]
) -> Iterator[Record]:
    """The rows of data, each as wide as the header. What is skipped is added to `notes`."""
    names, width = header.names, len(header.names)
    # Some programs end only the header, or only the rows, with a separator.
    widths = {width} if any(names[usual:]) else {width, usual}
    headings = [c for _, c in header.rows if len(c) > 1 and not all(map(str.isdecimal, c))]
    ends = {cells[-1] for cells in headings}
    gaps, repeats, ragged = [], [], {}
    for line, cells in rows:
        if not any(map(str.strip, cells)):
            gaps += [line] * (len(cells) > 1 or width == 1)
        elif cells[-1].strip() in ends and list(map(trim, cells)) in headings:
            repeats.append(line)
        elif len(cells) not in widths or any(map(str.strip, cells[width:])):
            ragged[line] = len(cells)
        else:
            if keep_gaps and gaps:
                yield from (Record(gap, [""] * width) for gap in gaps)
                gaps.clear()
            yield Record(line, cells if len(cells) == width else (cells + [""] * width)[:width])
    if ragged:
        raise _ragged_error(ragged, width)
    if gaps:
        notes.append(f"Skipped {counted(len(gaps), 'empty row')} ({on_lines(gaps)}).")
    if repeats:
        notes.append(f"Skipped {on_lines(repeats)}, where the column names are repeated.")


def _ragged_error(widths: dict[int, int], expected: int) -> ValueError:
    line, *others = widths
    also = f" (also {on_lines(others)})" if others else ""
    fix = "Put quotes around text that holds the separator"
    if widths[line] < expected:
        fix = "Complete or delete the row"
    return ValueError(
        f"Line {line} has {counted(widths[line], 'cell')}, but the header has {expected}{also}. "
        f"{fix}, or pass --separator or --header-line if the header was misread."
    )


def _column_names(header: Header) -> list[str]:
    names = [literal_name(name) or f"unnamed {place}" for place, name in enumerate(header.names, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"Line {header.rows[0].line} names {count} columns {quoted(name)}. Give each its own "
            "name, or pass --header-line if the names are on another line, or --no-header."
        )
    return names


def _ends_with_totals(frame: pl.DataFrame) -> bool:
    """Whether the last row is called "Total", or holds only sums and at most one label."""
    if frame.height < 3:
        return False
    sums = labels = 0
    for place, column in enumerate(frame):
        if not (last := Strings.of(column[-1:]).spellings):
            continue
        if len(Numerals(column[-1:]).present()):
            if not _ends_with_sum(Numerals(column)):
                return False
            sums += 1
            continue
        labels, above = labels + 1, Strings.of(column[:-1]).spellings
        if place == 0 and _TOTAL.fullmatch(last[0]) and not any(map(_TOTAL.fullmatch, above)):
            return True
        # A label that other rows have is a category.
        if labels > 1 or last[0] in above:
            return False
    return sums > 0


def _ends_with_sum(numerals: Numerals) -> bool:
    for values in map(numerals.present, DECIMAL_MARKS[: 1 if numerals.typed else 2]):
        terms, last = values[:-1][values[:-1] != 0], values[-1]
        # Centred values add up to about nothing, and one huge value is about its column's sum.
        stands_out = len(terms) >= _FEWEST_TERMS and abs(last) / 1.1 > abs(terms).max()
        if stands_out and abs((terms / last).sum() - 1) <= _ROUNDING:
            return True
    return False
