"""Long text files: the regular lines are split by Polars, which also parses plain numbers."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing import get_start_method, parent_process
from threading import Thread
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from tightfit.tables.formats.layout import SAMPLE_ROWS, Record
from tightfit.tables.numbers import MANY_NUMBERS
from tightfit.tables.text import MISSING, Strings

Batch: TypeAlias = list[pl.Series]

BATCH_BYTES, MEMORY_PER_CELL = 2**22, 80

_GAPS = {*MISSING, "NA"}
_WHOLE = re.compile("0|-?[1-9][0-9]{0,14}")
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_SHOWS_A_POINT = re.compile(r"(?!-?[1-9][0-9]{0,2}\.[0-9]{3}$).*\.")
_QUOTE, _CR, _LF = b'"\r\n'
# A process forked from this one would wait for ever for Polars' threads.
_PROCESS_WITH_THREADS = os.getpid()
_SECONDS_TO_ANSWER = 3.0


def has_threads() -> bool:
    """Whether Polars' expressions and readers are sure to work."""
    is_forked = parent_process() is not None and get_start_method() == "fork"
    return os.getpid() == _PROCESS_WITH_THREADS and not is_forked


def require_threads(source: str) -> None:
    """Refuse what would hang. A forked process has the threads unless its parent started them."""
    if has_threads():
        return
    probe = Thread(target=pl.Series([2, 1] * 1000).to_frame().lazy().sort("").collect, daemon=True)
    probe.start()
    probe.join(_SECONDS_TO_ANSWER)
    if probe.is_alive():
        raise RuntimeError(
            f"{source} cannot be read in this forked process, as the threads of Polars did not "
            "survive the fork. Read it before forking, or start the process with 'spawn'."
        )


class Storage(NamedTuple):
    """A column's type, and how it spells a gap. Below `least`, it may be a code such as 01234."""

    dtype: Any = pl.String
    gap: str = ""
    least: float = -np.inf

    def holds(self, column: pl.Series) -> bool:
        """Whether these parsed cells have lost nothing that their text would show."""
        if self.least == -np.inf and np.isfinite(float(column.sum())):
            return True
        least: Any = column.min()
        return least is None or not (least < self.least or np.inf in (-least, column.max()))

    def convert(self, text: pl.Series) -> pl.Series:
        """These cells in this type, or else still as text."""
        column = text.cast(self.dtype, strict=False)
        if self.dtype == pl.String:
            return text
        numbers = column.to_numpy()
        unread = Strings.of(text[np.flatnonzero(~np.isfinite(numbers))]).spellings
        small = Strings.of(text[np.flatnonzero(numbers < self.least)]).spellings
        return column if _GAPS.issuperset(unread) and all(map(_WHOLE.fullmatch, small)) else text

    def after(self, column: pl.Series) -> "Storage":
        """What stayed text once is text in the end, and one short number rules out codes."""
        if column.dtype == pl.String:
            return Storage()
        return self if self.holds(column) else Storage(self.dtype, self.gap)


def storages(sample: Sequence[Record], width: int, *, with_points: bool) -> list[Storage]:
    """Numbers for the columns whose spelling does not matter, going by their first rows."""
    found = [Storage()] * width
    rows = (row.cells for row in sample if len(row.cells) == width)
    for place, column in enumerate(zip(*rows, strict=True)):
        cells, gap = set(column) - _GAPS, max(_GAPS.intersection(column), default="")
        if cells and all(map(_WHOLE.fullmatch, cells)):
            digits, *others = set(map(len, cells))
            least = -np.inf if others or digits == 1 else 10 ** (digits - 1)
            found[place] = Storage(pl.Int64, gap, least)
        elif with_points and len(cells) >= MANY_NUMBERS and all(map(_PLAIN.fullmatch, cells)):
            shown = any(map(_SHOWS_A_POINT.match, cells))
            found[place] = Storage(pl.Float64, gap) if shown else Storage()
    return found


def regular_batches(
    data: bytes, start: int, separator: str, kinds: list[Storage], names: Sequence[str]
) -> Iterator[tuple[Batch, int]]:
    """Columns and where they end, from `start` up to the first batch that needs a closer look.

    The last lines always do, as they may be notes.
    """
    if not separator.isascii() or len(kinds) < 2 or not has_threads():
        return
    stop = len(data)
    for _ in range(SAMPLE_ROWS):
        stop = data.rfind(b"\n", 0, max(stop - 1, 0)) + 1
    while start < stop:
        end = data.find(b"\n", start + BATCH_BYTES, stop) + 1 or stop
        batch = data[start:end]
        if not _is_regular(batch, ord(separator), len(kinds)):
            return
        try:
            frame = _split(batch, separator, kinds)
        except (pl.exceptions.PolarsError, OSError):
            return
        if _has_rows_to_skip(frame, names):
            return
        yield frame.get_columns(), end
        start = end


def _is_regular(batch: bytes, separator: int, width: int) -> bool:
    """Whether each line is one row of this many cells. Polars would pad a short one in silence."""
    text = np.frombuffer(batch, np.uint8)
    ends, marks = text == _LF, text == separator
    if b"\r" in batch and ((text[:-1] == _CR) > ends[1:]).any():
        return False
    if b'"' in batch:
        quotes = text == _QUOTE
        inside, places = np.logical_xor.accumulate(quotes), np.flatnonzero(quotes)
        outer = np.r_[text[places[::2] - 1], text[places[1::2] + 1]]
        if (inside & ends).any() or not np.isin(outer, (separator, _QUOTE, _CR, _LF)).all():
            return False
        marks &= ~inside
    # Polars refuses a line with too many cells, so with the right total none has too few.
    return bool(np.count_nonzero(marks) == np.count_nonzero(ends) * (width - 1))


def _split(batch: bytes, separator: str, kinds: list[Storage]) -> pl.DataFrame:
    options: dict[str, Any] = {"has_header": False, "separator": separator}
    schema = {str(place): kind.dtype for place, kind in enumerate(kinds)}
    gaps = {str(place): kind.gap for place, kind in enumerate(kinds) if kind.gap}
    with suppress(pl.exceptions.ComputeError):
        frame = pl.read_csv(batch, schema=schema, null_values=gaps or None, **options)
        typed = zip(kinds, frame, strict=True)
        if all(kind.dtype == pl.String or kind.holds(column) for kind, column in typed):
            spaced = b" " in batch
            return frame.with_columns(pl.col(pl.String).str.strip_chars(" ")) if spaced else frame
    frame = pl.read_csv(batch, schema=dict.fromkeys(schema, pl.String), **options)
    columns = list(map(Storage.convert, kinds, frame.select(pl.all().str.strip_chars(" "))))
    kinds[:] = list(map(Storage.after, kinds, columns))
    return pl.DataFrame(columns)


def _has_rows_to_skip(frame: pl.DataFrame, names: Sequence[str]) -> bool:
    """Whether a row is empty, or may repeat the column names."""
    if any(column.dtype != pl.String and not column.has_nulls() for column in frame):
        return False
    nothing = pl.all_horizontal(pl.exclude(pl.String).is_null(), True)
    blank = pl.all_horizontal(pl.col(pl.String).str.strip_chars().fill_null("") == "", True)
    if frame.filter(nothing).select(blank.any() & (pl.len() > 0)).item():
        return True
    if any(dtype != pl.String for dtype in frame.dtypes) or not any(names):
        return False
    place, name = max((place, name) for place, name in enumerate(names) if name)
    return bool((frame.to_series(place).str.strip_chars().str.normalize("NFC") == name).any())
