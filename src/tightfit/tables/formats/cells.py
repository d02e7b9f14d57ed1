"""From lines or rows of cells to named columns, each cell still spelled as the user wrote it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.frames import literal_name
from tightfit.tables.numbers import DECIMAL_MARKS, Numerals
from tightfit.tables.reading import Hints
from tightfit.tables.text import MISSING, Strings, trim
from tightfit.tables.wording import counted, on_lines, quoted

MAX_COLUMNS = 10_000

_CELLS_PER_BATCH = 200_000
_TOTAL = re.compile("(?i)((grand )?totals?|sum):?")
# With fewer, a value could be the sum of those above it by chance, as 6 is of 1, 2 and 3.
_FEWEST_TERMS = 5
# A file may hold the values as they were shown, rounded.
_ROUNDING = 1e-3
SPACES = " "
SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_UNIT = re.compile(r"\D*[^\d\s.–—-]\D*")


class Record(NamedTuple):
    """The cells of one row, and the line of the file on which it starts."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Cells:
    """A file's table: columns as they are spelled or typed there, and each row's line in the file.

    `notes` lists all that was skipped; `losses` are those of them that could have been data.
    A `sparse` file leaves out the columns that hold only zeros.
    """

    frame: pl.DataFrame
    lines: Array
    notes: list[str]
    losses: tuple[str, ...] = ()
    sparse: bool = False
    hints: Hints = field(default_factory=Hints)


def from_rows(
    source: str,
    rows_from: Callable[[int], Iterator[Record]],
    header_line: int | None,
    keep_gaps: bool,
    in_bulk: Callable[[list[str], int], Iterable[pl.DataFrame]] = lambda names, line: (),
) -> Cells:
    """The table in `source`, a file or a sheet. `rows_from(line)` gives all rows from a line on.

    `in_bulk(names, line)` may give some of them faster: from that line on, a line each.
    """
    top = top_rows(rows_from(header_line or 1))
    if not top:
        where = f" from line {header_line} on" if header_line else ""
        raise ValueError(f"{source} is empty{where}.")
    check_width(max(len(row.cells) for row in top))
    header = top[0] if header_line else find_header(top)
    notes = []
    if titles := [row.line for row in top if row.line < header.line]:
        notes.append(f"Skipped {on_lines(titles)}, above the column names.")
    names = _column_names(header)
    first = next((row.line for row in islice(rows_from(header.line), 1, 2)), None)
    if first is None:
        return Cells(pl.DataFrame(), np.empty(0), notes)
    batches = [batch.get_columns() for batch in in_bulk(header.cells, first)]
    lines = list(range(first, first + sum(len(batch[0]) for batch in batches)))
    rest = rows_from(first + len(lines))
    rows = _data_rows(rest, header.cells, usual_width(top), keep_gaps, notes)
    while batch := list(islice(rows, max(100, _CELLS_PER_BATCH // len(names)))):
        lines.extend(row.line for row in batch)
        batches.append(list(map(pl.Series, zip(*(row.cells for row in batch), strict=True))))
    kept = []
    for place, name in enumerate(names):
        column = pl.Series(name, dtype=pl.String)
        for pieces in batches:
            column.append(pieces[place])
        if header.cells[place] or Strings.of(column).spellings:
            kept.append(column.rechunk())
    cells = Cells(pl.DataFrame(kept), np.array(lines), notes)
    if not _ends_with_totals(cells.frame):
        return cells
    note = f"Skipped line {lines[-1]}, a row of totals."
    return Cells(cells.frame[:-1], cells.lines[:-1], [*notes, note], (note,))


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. From Python, "
            "models take arrays and sparse matrices of any width."
        )


def _data_rows(
    rows: Iterable[Record], names: list[str], usual: int, keep_gaps: bool, notes: list[str]
) -> Iterator[Record]:
    """The rows of data, each as wide as the header. What is skipped is added to `notes`."""
    width = len(names)
    # Some programs end only the header, or only the rows, with a separator.
    widths = {width} if any(names[usual:]) else {width, usual}
    could_repeat = width > 1 and not all(map(str.isdecimal, names))
    gaps, repeats, ragged = [], [], {}
    for line, cells in rows:
        if not any(map(str.strip, cells)):
            gaps += [line] * (len(cells) > 1 or width == 1)
        elif len(cells) not in widths or any(map(str.strip, cells[width:])):
            ragged[line] = len(cells)
        elif could_repeat and cells[-1].strip() == names[-1] and list(map(trim, cells)) == names:
            repeats.append(line)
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


def _column_names(header: Record) -> list[str]:
    names = [literal_name(name) or f"unnamed {place}" for place, name in enumerate(header.cells, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"Line {header.line} names {count} columns {quoted(name)}. Give each its own name, or "
            "pass --header-line if the names are on another line."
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
    for values in map(numerals.present, DECIMAL_MARKS):
        terms, last = values[:-1][values[:-1] != 0], values[-1]
        # Centred values add up to about nothing, and one huge value is about its column's sum.
        stands_out = len(terms) >= _FEWEST_TERMS and abs(last) / 1.1 > abs(terms).max()
        if stands_out and abs((terms / last).sum() - 1) <= _ROUNDING:
            return True
    return False


def records(lines: Sequence[str], separator: str, first_line: int = 1) -> Iterator[Record]:
    """Split lines into rows of cells. A cell in quotes may hold separators and line breaks."""
    if separator == SPACES:
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    remaining = islice(lines, first_line - 1, None)
    reader = csv.reader(remaining, delimiter=separator, skipinitialspace=True)
    start = first_line
    try:
        for cells in reader:
            end = first_line + reader.line_num
            if end - start > 1:
                # A quote that is never closed would swallow the rows below it in silence.
                span = lines[start - 1 : end - 1]
                next(csv.reader(span, delimiter=separator, skipinitialspace=True, strict=True))
            yield Record(start, cells)
            start = end
    except csv.Error as error:
        raise ValueError(
            f"Line {start} cannot be split into cells ({error}). Look for a quote that is not "
            "closed."
        ) from None


def top_rows(rows: Iterable[Record]) -> list[Record]:
    """The first of these rows that hold anything, with their cells trimmed."""
    trimmed = (Record(line, [trim(cell) for cell in cells]) for line, cells in rows)
    return list(islice((row for row in trimmed if any(row.cells)), SAMPLE_ROWS))


def usual_width(rows: Sequence[Record]) -> int:
    """The commonest number of cells."""
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0


def find_header(rows: Sequence[Record]) -> Record:
    """The row of column names: the first that is not a title or a remark."""
    width = usual_width(rows)
    full = [row.cells for row in rows if len(row.cells) == width]
    used = [place for place in range(width) if any(cells[place] for cells in full)]
    position = next((i for i, row in enumerate(rows) if not _is_title(row.cells, used)), 0)
    position = max(position, names_below_remarks(rows))
    header = rows[position]
    if position == 1 and len(rows[0].cells) == 1 and all(map(is_number, header.cells)):
        raise ValueError(
            f"Line {rows[0].line} has 1 cell, but line {header.line} has {len(header.cells)} "
            "numbers. Give each column a name, or pass --separator ';' if this is one column "
            "with decimal commas."
        )
    if _holds_values(header.cells, below_title=position > 0):
        raise ValueError(
            f"Line {header.line} holds numbers where the column names should be. Add a line of "
            f"names, or pass --header-line {header.line} if these are the names."
        )
    body = rows[position + 1 :]
    if _starts_with_names(body):
        raise ValueError(
            f"Line {body[0].line} looks like a second line of names or units. Delete it, or pass "
            f"--header-line {body[0].line} if it holds the column names."
        )
    return header


def number_places(rows: Sequence[Record]) -> list[int]:
    """The columns that hold only numbers, in those rows that are as wide as the first."""
    columns = zip(*(row.cells for row in rows if len(row.cells) == len(rows[0].cells)), strict=True)
    return [
        place
        for place, cells in enumerate(columns)
        if any(map(is_number, cells)) and all(is_number(c) or c in MISSING for c in cells)
    ]


def names_below_remarks(rows: Sequence[Record]) -> int:
    """The position of names that head numbers, if all above is a comment or of another width."""
    width = usual_width(rows)
    for position, (_, cells) in enumerate(rows):
        if len(cells) >= width and not any(cells[width:]) and not cells[0].startswith("#"):
            numeric = number_places([r for r in rows[position + 1 :] if len(r.cells) == width])
            return position if numeric and all(_is_word(cells[i]) for i in numeric) else 0
    return 0


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell) and bool(re.search(r"[^\W\d_]", cell))


def _is_title(cells: list[str], used: list[int]) -> bool:
    filled = [place for place, cell in enumerate(cells) if cell]
    return 2 * len(filled) <= len(used) and filled[-1] < used[-1]


def is_number(cell: str) -> bool:
    """Whether a cell is a bare number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def _holds_values(cells: list[str], *, below_title: bool) -> bool:
    numbers = [float(cell.replace(",", ".")) for cell in cells if is_number(cell)]
    filled = sum(map(bool, cells))
    # Years, wavelengths and pandas' 0, 1, 2 are names, and they rise.
    rising = len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))
    if below_title and len(numbers) == filled:
        return True
    return 2 * len(numbers) > filled and not rising


def _starts_with_names(body: Sequence[Record]) -> bool:
    """Whether the first row has words in most of the columns that hold only numbers below it.

    Units such as $ and % are not words, but give themselves away by standing alone in their row.
    """
    if len(body) < 3:
        return False
    first = body[0].cells
    tops = [first[i] for i in number_places([r for r in body[1:] if len(r.cells) == len(first)])]
    filled = [cell for cell in first if cell.strip("-–—")]
    units = [cell for cell in tops if _UNIT.fullmatch(cell) and cell not in MISSING]
    if len(first) > 2 and units == filled:
        return True
    words = list(filter(_is_word, tops))
    return len(words) >= 2 and 2 * len(words) > len(tops) and len(set(words)) > 1
