"""CSV that a spreadsheet shows and does not run."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from tightfit.auto.messages import escape_controls

_SIGNS = r"\s*[=+\-@＝＋－＠]"
_FORMULA = re.compile(f"{_SIGNS}.", re.DOTALL)
# Where spreadsheets split at semicolons or tabs, quotes no longer hold a cell together.
_INNER_FORMULA = re.compile(rf'([;\t\r\n])(?=[\s"]*{_SIGNS})')
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def table(columns: Mapping[str, Iterable[object]]) -> str:
    """These columns as CSV. A cell that would be a formula gets an apostrophe in front."""
    rows = [list(map(_escaped, row)) for row in (columns, *zip(*columns.values(), strict=True))]
    splits = any(";" in cell or not cell.isprintable() for row in rows for cell in row)
    if splits:
        rows = [[_INNER_FORMULA.sub(r"\1'", cell) for cell in row] for row in rows]
    text = io.StringIO()
    writer = csv.writer(
        text, lineterminator="\n", quoting=csv.QUOTE_ALL if splits else csv.QUOTE_MINIMAL
    )
    writer.writerows(rows)
    return text.getvalue()


def write(columns: Mapping[str, Iterable[object]], out: Path | None) -> None:
    """The `table` as UTF-8 in any locale, in the file `out` or else on standard output."""
    from tightfit.storage.atomic import atomic_write

    if out is not None:
        with atomic_write(out) as file:
            file.write(table(columns).encode())
        return
    # A pipe may take only part of a write, when its reader leaves.
    remaining = memoryview(escape_controls(table(columns)).encode())
    while remaining:
        remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.buffer.flush()


def _escaped(value: object) -> str:
    cell = str(value)
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell
