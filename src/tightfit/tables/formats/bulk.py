"""Long runs of regular lines, split by Polars several times faster than row by row."""

from collections.abc import Iterator, Sequence

import polars as pl

from tightfit.tables.formats.layout import SPACES

_CELLS_PER_BATCH = 400_000
# The pattern of a line grows with its cells.
_MOST_COLUMNS = 500


def regular_batches(
    lines: Sequence[str], separator: str, names: Sequence[str], first_line: int
) -> Iterator[pl.DataFrame]:
    """The rows from `first_line` on, a line each, up to the first batch that needs a closer look.

    Polars pads a short row in silence, so each line is first matched against the one shape that
    leaves nothing to skip or report.
    """
    if separator == SPACES or not separator.isascii() or not 1 < len(names) <= _MOST_COLUMNS:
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
        if (frame.to_series(place).str.strip_chars().str.normalize("NFC") == name).any():
            return
        yield frame
