"""Where the table lies in a text file: its rows of cells, and which line holds the column names."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from tightfit.tables.text import MISSING, trim

SPACES = " "
SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_UNIT = re.compile(r"\D*[^\d\s.–—-]\D*")


class Record(NamedTuple):
    """The cells of one row, and the line of the file on which it starts."""

    line: int
    cells: list[str]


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
