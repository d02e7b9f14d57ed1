"""Delimited text: which character separates the cells, and splitting long files quickly."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from tightfit.tables.formats.cells import (
    SAMPLE_ROWS,
    SPACES,
    Cells,
    Record,
    from_rows,
    is_number,
    names_below_remarks,
    number_places,
    records,
    top_rows,
    usual_width,
)

# In a tie the earlier wins: commas inside cells are far commoner than the others.
_SEPARATORS = ("\t", ";", "|", ",")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_ONE_COLUMN = "\x1f"
_CELLS_PER_BATCH = 400_000
# The pattern of a line grows with its cells.
_MOST_COLUMNS = 500
# A process forked from this one would wait for ever for Polars' threads.
_PROCESS_WITH_THREADS = os.getpid()


def read_delimited(
    source: str, lines: list[str], separator: str | None, header_line: int | None, keep_gaps: bool
) -> Cells:
    """The table in these lines. Without a `separator`, it is found from the first rows."""
    if separator is None:
        separator = _find_separator(lines, header_line or 1)
    character = _SEPARATOR_NAMES.get(separator, separator)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError(f"The separator must be one character, tab or space; got {separator!r}.")
    rows_from = partial(records, lines, character)
    in_bulk = partial(_regular_batches, lines, character)
    return from_rows(source, rows_from, header_line, keep_gaps, in_bulk)


def _find_separator(lines: Sequence[str], first_line: int) -> str:
    """The separator that gives the most rows one and the same number of cells."""
    head = lines[first_line - 1 : first_line + 2 * SAMPLE_ROWS]
    agreeing = {separator: _agreeing_rows(head, separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=agreeing.__getitem__)
    if _agreeing_rows(head, SPACES) >= max(1, agreeing[best] + (best == "\t")):
        rows = top_rows(_readable_records(head, SPACES))
        cells = (cell for row in rows for cell in row.cells)
        no_rival = best == "\t" or not agreeing[best] or (best == "," and _commas_are_marks(cells))
        if no_rival and _is_spaced_table(rows):
            return SPACES
    if agreeing[best]:
        return best
    first = next((line for line in head if line.strip()), "")
    return next((separator for separator in _SEPARATORS if separator in first), _ONE_COLUMN)


def _readable_records(head: Sequence[str], separator: str) -> Iterator[Record]:
    # The head may end inside a quoted cell, and a wrong separator leaves quotes unpaired.
    with suppress(ValueError):
        yield from records(head, separator)


def _agreeing_rows(head: Sequence[str], separator: str) -> int:
    widths: Counter[int] = Counter()
    for _, cells in _readable_records(head, separator):
        widths[len(cells)] += any(map(str.strip, cells))
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return count if width > 1 else 0


def _commas_are_marks(cells: Iterable[str]) -> bool:
    return all(is_number(cell) and cell == cell.strip(",") for cell in cells if "," in cell)


def _is_spaced_table(rows: Sequence[Record]) -> bool:
    """Without columns of numbers it is more likely one column of phrases."""
    width = usual_width(rows)
    numeric = number_places([row for row in rows if len(row.cells) == width][1:])
    if len(rows[0].cells) == width:
        return bool(numeric) or any(map(is_number, rows[-1].cells)) or names_below_remarks(rows) > 0
    return names_below_remarks(rows) > 0 or (len(rows[0].cells) > 1 and len(numeric) > 1)


def _regular_batches(
    lines: Sequence[str], separator: str, names: Sequence[str], first_line: int
) -> Iterator[pl.DataFrame]:
    """The rows from `first_line` on, a line each, up to the first batch that needs a closer look.

    Polars splits them several times faster than `csv` does. It pads a short row in silence, so each
    line is first matched against the one shape that leaves nothing to skip or report.
    """
    splittable = separator != SPACES and separator.isascii() and 1 < len(names) <= _MOST_COLUMNS
    if not splittable or os.getpid() != _PROCESS_WITH_THREADS:
        return
    mark = rf"\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{mark}\r\n]*)'
    regular = rf"^{cell}(?:{mark}{cell}){{{len(names) - 1}}}\r?\n$"
    empty = rf'^[\s"\x1c-\x1f{mark}]*$'
    place, name = max((place, name) for place, name in enumerate(names) if name)
    size = _CELLS_PER_BATCH // len(names)
    for first in range(first_line - 1, len(lines) - size, size):
        batch = lines[first : first + size]
        text = pl.Series(batch, dtype=pl.String)
        if not text.str.contains(regular).all() or text.str.contains(empty).any():
            return
        data = "".join(batch).encode()
        frame = pl.read_csv(data, has_header=False, separator=separator, infer_schema=False)
        frame = frame.select(pl.all().str.strip_chars(" "))
        if (frame.to_series(place).str.strip_chars().str.normalize("NFC") == name).any():
            return
        yield frame
