"""Which character separates the cells of a text file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from tightfit.tables.formats.layout import (
    SAMPLE_ROWS,
    SPACES,
    Record,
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


def check_separator(separator: str) -> str:
    """The character that a user's `separator` stands for."""
    character = _SEPARATOR_NAMES.get(separator, separator)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError(f"The separator must be one character, tab or space; got {separator!r}.")
    return character


def find_separator(lines: Sequence[str], first_line: int) -> str:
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
