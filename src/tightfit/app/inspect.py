"""`tightfit inspect`."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer
from rich.cells import cell_len

from tightfit.app import console, options


def inspect(
    table: options.TablePath,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
    categorical: options.Categorical = None,
    encoding: options.Encoding = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    missing: options.Missing = None,
) -> None:
    """Show how a table is read: each column's kind, its gaps, and what is left out."""
    from tightfit.tables.facts import column_facts, summary_of
    from tightfit.tables.formats.files import read_cells
    from tightfit.tables.meanings import Hints
    from tightfit.tables.numbers import table_mark
    from tightfit.tables.reading import decide
    from tightfit.tables.text import find_column
    from tightfit.tables.wording import counted

    hints = Hints(decimal, date_order, missing or ())
    cells = read_cells(
        table, encoding=encoding, separator=separator, header_line=header_line, sheet=sheet
    )
    frame = cells.frame
    categories = {find_column(name, frame.columns) for name in categorical or ()}
    reading = decide(frame, (), categories, hints, table_mark(frame))
    facts, notes = column_facts(reading), [*cells.notes, *reading.notes]
    if as_json:
        record = {"rows": frame.height, "columns": facts, "notes": notes}
        console.show(json.dumps(record, allow_nan=False))
        return
    rows = [(f["name"], f["kind"], f"{f['missing']:,}", summary_of(f)) for f in facts]
    console.show(f"{counted(frame.height, 'row')} and {counted(frame.width, 'column')}.", "")
    console.show(*_aligned([("column", "kind", "missing", "values"), *rows]))
    if notes:
        console.show("", *notes)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Padded by the width on screen, where a Chinese character takes two places."""
    cells = [[console.harmless(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]
