"""CSV that a spreadsheet shows and does not run."""

import csv
import io
import re
from collections.abc import Iterable, Mapping

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠].", re.DOTALL)
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def table(columns: Mapping[str, Iterable[str]]) -> str:
    """These columns as CSV. A cell that would be a formula gets an apostrophe in front."""
    rows = [list(map(_defused, row)) for row in (columns, *zip(*columns.values(), strict=True))]
    # Where spreadsheets split at semicolons or tabs, a formula could start after one.
    splits = any(";" in cell or "\t" in cell for row in rows for cell in row)
    text = io.StringIO()
    writer = csv.writer(
        text, lineterminator="\n", quoting=csv.QUOTE_ALL if splits else csv.QUOTE_MINIMAL
    )
    writer.writerows(rows)
    return text.getvalue()


def _defused(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell
