"""Where a table lies among rows of cells: titles above it, its column names, and notes below it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile, zip_longest
from typing import NamedTuple

import numpy as np

from tightfit.tables.columns import Column
from tightfit.tables.frames import match_name
from tightfit.tables.text import is_gap, trim

SAMPLE_ROWS = 200

_MOST_HEADER_LINES = 4
_FEWEST_WAVELENGTHS = 10
_SURVEY_LABELS = {"Response", "Open-Ended Response"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_FIGURES = re.compile(r"[\W_]*\d[\W\d_]*")
_YEAR = re.compile(r"(18|19|20)\d\d")
_REMARK = re.compile(
    r"(?i)(data )?(sources?|(foot)?notes?|quelle|fuente|fonte) ?[:：]|[^:]{2,30}:$"
)
_FOOTNOTE = re.compile(r"[-_=`]{3}|[*†‡#©(\[¹²³]|(\d+[).]?|[a-z]\)) +[^\W\d]|\w[\w ]*: \S")


class Record(NamedTuple):
    """The cells of one row, and the line of the file on which it starts."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """What the user says of a file's rows. `keep_gaps` keeps empty rows between others.

    `known` has the record of each column of the model that the rows are read for.
    """

    header_line: int | None = None
    no_header: bool = False
    keep_gaps: bool = False
    known: Mapping[str, Column] = field(default_factory=dict)


class Header(NamedTuple):
    """The column names, "" where there is none; the rows that gave them; and the rows below."""

    names: list[str]
    rows: Sequence[Record]
    body: Sequence[Record]


def top_rows(rows: Iterable[Record]) -> list[Record]:
    """The first of these rows that hold anything, with their cells trimmed."""
    trimmed = (Record(line, [trim(cell) for cell in cells]) for line, cells in rows)
    return list(islice((row for row in trimmed if any(row.cells)), SAMPLE_ROWS))


def usual_width(rows: Sequence[Record]) -> int:
    """The commonest number of cells. Notes, which can outnumber the rows, have the last say."""
    widths = Counter(len(row.cells) for row in rows if not _is_note(row.cells))
    widths = widths or Counter(len(row.cells) for row in rows)
    return widths.most_common(1)[0][0] if rows else 0


def is_number(cell: str) -> bool:
    """Whether a cell is a bare number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def _is_value(cell: str) -> bool:
    """A number, a date, or any other figures with no letters."""
    return bool(_FIGURES.fullmatch(cell)) or is_number(cell)


def _is_word(cell: str) -> bool:
    return not is_gap(cell) and not is_number(cell) and bool(re.search(r"[^\W\d_]", cell))


def _columns(rows: Sequence[Record], width: int) -> list[list[str]]:
    """The cells other than gaps of each column, in the rows that have the usual width."""
    usual = usual_width(rows)
    columns = list(zip(*(row.cells for row in rows if len(row.cells) == usual), strict=True))
    return [[c for c in cells if not is_gap(c)] for cells in (columns + [()] * width)[:width]]


def number_places(rows: Sequence[Record]) -> list[int]:
    """The columns that hold only numbers."""
    columns = enumerate(_columns(rows, usual_width(rows)))
    return [place for place, cells in columns if cells and all(map(is_number, cells))]


def names_below_remarks(rows: Sequence[Record]) -> int:
    """The position of names that head numbers, if all above is a comment or of another width."""
    width = usual_width(rows)
    for position, (_, cells) in enumerate(rows):
        if len(cells) >= width and not any(cells[width:]) and not cells[0].startswith("#"):
            numeric = number_places([r for r in rows[position + 1 :] if len(r.cells) == width])
            return position if numeric and all(_is_word(cells[i]) for i in numeric) else 0
    return 0


def find_header(rows: Sequence[Record], layout: Layout) -> Header:
    """The column names, given a file's first rows without the notes below them."""
    width = usual_width(rows)
    first = 0 if layout.header_line else _first_below_titles(rows, width)
    if first and not layout.no_header and (names := _commented_names(rows, first, width)):
        return Header(names, rows[first - 1 : first], rows[first:])
    top, below = rows[first], rows[first + 1 :]
    below_one_word = first == 1 and len(rows[0].cells) == 1 and not layout.no_header
    if below_one_word and width == 2 and all(map(is_number, top.cells)):
        raise ValueError(
            f"Line {rows[0].line} has 1 cell, but line {top.line} has 2 numbers. Pass --separator "
            "';' if this is one column with decimal commas, or --no-header if it is two columns."
        )
    end = first + 1 + _more_header_lines(top.cells, below)
    one_line = end == first + 1 and not layout.header_line
    if layout.no_header or (one_line and _is_data(top, below, layout.known)):
        above = [] if layout.no_header or not first else rows[first - 1].cells
        if sum(map(bool, above)) > 1 and above[0][:1] != "#":
            raise ValueError(
                f"Line {top.line} has {width} cells of data, and line {rows[first - 1].line} does "
                "not name them all. Give each column a name, or pass --no-header if it is a title."
            )
        return Header([f"x{i}" for i in range(1, width + 1)], [], rows[first:])
    # Names that repeat are told apart by the groups above them, which look like a title.
    named = list(filter(None, top.cells))
    if first and len(set(named)) < len(named) and len(rows[first - 1].cells) == len(top.cells):
        first -= 1
    return Header(_joined_names(rows[first:end]), rows[first:end], rows[end:])


def _first_below_titles(rows: Sequence[Record], width: int) -> int:
    full = [row.cells for row in rows if len(row.cells) == width]
    used = [place for place in range(width) if any(cells[place] for cells in full)]
    comments = len(list(takewhile(lambda row: row.cells[0].startswith("#"), rows[:-1])))
    if comments and all(map(is_number, rows[comments].cells)):
        return comments
    position = next((i for i, row in enumerate(rows) if not _is_title(row.cells, used)), 0)
    return max(position, names_below_remarks(rows))


def _is_title(cells: list[str], used: list[int]) -> bool:
    filled = [place for place, cell in enumerate(cells) if cell]
    return 2 * len(filled) <= len(used) and filled[-1] < used[-1]


def _commented_names(rows: Sequence[Record], first: int, width: int) -> list[str]:
    """The names in a comment just above numbers. NumPy leaves it to the user how they are split."""
    cells = rows[first - 1].cells
    if not cells[0].startswith("#") or not all(map(is_number, rows[first].cells)):
        return []
    bare = [re.sub(r"^#( +(?!of )|$)", "", cells[0]), *cells[1:]]
    text = " ".join(bare).strip()
    splits = (re.split(r" *[,;|\t] *", text), list(filter(None, bare)), cells, text.split())
    return next((names for names in splits if len(names) == len(set(names)) == width), [])


def _more_header_lines(top: list[str], below: Sequence[Record]) -> int:
    """How many rows under the names hold units, questions or more names, and no data."""
    has_groups = len(set(top)) < len(top) or "" in top
    for count in range(min(_MOST_HEADER_LINES, len(below)) - 1, 0, -1) if top[1:] else ():
        if any(is_number(c) and not _YEAR.fullmatch(c) for r in below[:count] for c in r.cells):
            continue
        columns = _columns(below[count:], len(top))
        if all(_heads(row.cells, columns, has_groups) for row in below[:count]):
            return count
    return 0


def _heads(cells: list[str], columns: list[list[str]], has_groups: bool) -> bool:
    """Whether no cell is like those below it, and enough of them are unlike to rule out a stray."""
    filled = [(c, below) for c, below in zip(cells, columns, strict=False) if not is_gap(c)]
    if any(cell in _SURVEY_LABELS and cell not in below for cell, below in filled):
        return not any(map(is_number, cells))
    over_values = []
    for cell, below in filled:
        values = bool(below) and all(map(_is_value, below))
        a_year = has_groups and values and not any(map(_YEAR.fullmatch, below))
        if cell in below or (_is_value(cell) and not a_year):
            return False
        over_values += [cell] * values
    in_brackets = any(cell[0] + cell[-1] in ("()", "[]") for cell in over_values)
    return len(set(over_values)) > 1 or 0 < len(over_values) == len(filled) or in_brackets


def _joined_names(rows: Sequence[Record]) -> list[str]:
    """The top line's names. Where one is absent or spans columns, the next line is added to it."""
    names = rows[0].cells
    for _, lower in rows[1:]:
        if "" in names[1:] and not any(map(is_gap, lower)) and len(set(lower)) == len(names):
            # Names that are whole and distinct need no groups.
            names = lower
        spread: list[str] = []
        for name, part in zip_longest(names, lower, fillvalue=""):
            spread.append(name or (spread[-1] if spread and part else ""))
        counts = Counter(spread)
        names = [
            name if name and (counts[name] == 1 or name == part) else f"{name} {part}".strip()
            for name, part in zip_longest(spread, lower, fillvalue="")
        ]
    return names


def _is_data(top: Record, below: Sequence[Record], known: Collection[str]) -> bool:
    """Whether the first row is like the others, so that there is no header. In doubt, ask."""
    if any(match_name(name, top.cells) for name in islice(known, SAMPLE_ROWS)):
        return False
    columns = _columns([row for row in below if row.cells != top.cells], len(top.cells))
    pairs = [(c, cells) for c, cells in zip(top.cells, columns, strict=True) if not is_gap(c)]
    tops = [cell for cell, _ in pairs if is_number(cell)]
    if any(_is_word(c) and cells and all(map(_is_value, cells)) for c, cells in pairs):
        return False
    others = [_shape(c) in map(_shape, cells) for c, cells in pairs if not is_number(c)]
    if known and all(re.fullmatch("x[1-9][0-9]*", name) for name in known):
        return bool(tops) or any(others) or not below
    if not tops:
        enough = len(pairs) > 2 or any(_is_value(cell) for cell, _ in pairs)
        return enough and sum(others) > 0.6 * len(others)
    under = [list(filter(is_number, cells)) for cell, cells in pairs if is_number(cell)]
    fit = 2 * sum(map(_fits, tops, under)) > len(tops)
    steps = np.diff(_floats(tops))
    ordered = bool((steps > 0).all() or (steps < 0).all())
    years = all(map(_YEAR.fullmatch, tops))
    years_below = any(_YEAR.fullmatch(cell) for cells in under for cell in cells)
    if years and not years_below and not any(others) and len(tops) < len(top.cells):
        # Beside the years stands the name of the rows' labels, or an empty corner.
        return False
    # pandas calls its columns 0, 1, 2.
    from_zero = tops == list(map(str, range(len(tops))))
    counting = len(tops) > 2 and ordered and len(set(steps)) == 1 and all(map(str.isdigit, tops))
    if years and ordered and not (others and years_below):
        fit = False
    fit = fit if below else not all(map(str.isdigit, tops))
    if any(others) or (fit and not counting) or (len(set(tops)) < len(tops) and not others):
        return True
    like_names = ordered and (others or from_zero or len(tops) >= _FEWEST_WAVELENGTHS)
    if like_names or 2 * len(tops) <= len(pairs):
        return False
    raise ValueError(
        f"Line {top.line} holds numbers, which could be the column names or the first row. Pass "
        f"--header-line {top.line} if they are names, or --no-header if they are not."
    )


def _shape(cell: str) -> str:
    return re.sub(r"[\d.,]+", "0", cell) if _is_value(cell) else cell


def _floats(cells: Iterable[str]) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in cells]


def _fits(cell: str, below: list[str]) -> bool:
    """Whether a number is written like those below it, and is of about their size."""
    if not below or (cell.isdigit() and not any(c.lstrip("-").isdigit() for c in below)):
        return False
    number, *values = _floats([cell, *below])
    reach = max(map(abs, values)) * (1 if len(values) > 10 else 3)
    return min(values) - reach <= number <= max(values) + reach


def _is_note(cells: Sequence[str]) -> bool:
    first = next(filter(None, map(str.strip, cells)), "")
    return bool(_REMARK.match(first) or _FOOTNOTE.match(first))


def first_note(last: Sequence[Record], top: Sequence[Record]) -> int:
    """The position among a file's `last` rows at which notes start, given its `top` rows."""
    width = usual_width(top)
    sample = [list(filter(None, row.cells)) for row in top if len(row.cells) == width]
    valued = [cells for cells in sample if any(map(_is_value, cells[1:]))]
    sample = valued or [cells for cells in sample[1:] if 2 * len(cells) > width]
    sample = sample[: 1 + len(sample) // 2]
    # What the table's own first column holds is no sign of a note.
    prose = any(_is_note(cells) or len(cells[0].split()) > 3 for cells in sample)
    start = len(last)
    for position in range(len(last) - 1, 0, -1) if sample else ():
        cells = last[position].cells
        if not (filled := list(filter(None, map(trim, cells)))):
            continue
        phrase = " ".join(filled)
        apart = " " in phrase and _is_word(phrase) and not "".join(last[position - 1].cells).strip()
        remark = not prose and (_REMARK.match(filled[0]) or (apart and filled[0].count(" ") > 4))
        full = any(map(_is_value, filled[1:])) if valued else 2 * len(filled) > width
        # Numbers in a row of another width are a second table, which is not to be lost unsaid.
        if (full and len(cells) == width and not remark) or sum(map(is_number, filled[1:])) > 1:
            return start
        styled = _is_note(filled) or len(filled[0].split()) > 3
        if apart or (styled and not (prose and len(cells) == width)):
            start = position
    # The first row has not been looked at: it is data, unless it is the top of the file.
    return start if last and last[0].line > top[0].line else len(last)
