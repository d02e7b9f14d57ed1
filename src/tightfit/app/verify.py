"""`tightfit verify`."""

import json
from typing import Annotated

import typer

from tightfit.app import console, options

NOT_CERTIFIED = 1


def verify(
    model: options.ModelPath,
    table: options.TablePath,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The target column, if not the model's own."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
    encoding: options.Encoding = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    missing: options.Missing = None,
) -> None:
    """Work a model's certificate out afresh on its training table.

    Exit 0: certified, or an estimate. Exit 1: refuted or undecided. Exit 2: bad input.
    """
    from tightfit.auto.dataset import blanked, labelled_rows
    from tightfit.auto.saved_model import SavedModel
    from tightfit.diagnostics import verification
    from tightfit.tables.formats.files import read_cells
    from tightfit.tables.meanings import Hints
    from tightfit.tables.numbers import table_mark
    from tightfit.tables.text import find_column
    from tightfit.tables.wording import counted

    hints = Hints(decimal, date_order, missing or ())
    saved = SavedModel(model)
    cells = read_cells(
        table, encoding=encoding, separator=separator, header_line=header_line, sheet=sheet
    )
    record = saved.target(target)
    name = find_column(record["name"], cells.frame.columns)
    record["decimal"] = table_mark(cells.frame) or record.get("decimal")
    mark = decimal or record.get("fixed_decimal")
    cells = blanked(cells, [name], saved.markers(hints), mark, record["decimal"])
    labelled, y, left_out = labelled_rows(cells, name, record, decimal)
    if len(y) == 0:
        raise ValueError(f"No row has a usable value in the target column {name!r}.")
    X, notes = saved.features(labelled, hints)
    certificate = verification.verify(saved.model, X, y)

    console.tell(*cells.notes, *left_out, *notes)
    failed = certificate.status in ("refuted", "undecided")
    if as_json:
        record = {"rows": len(y), "certificate": certificate.to_dict()}
        console.show(json.dumps(record, allow_nan=False))
    else:
        console.show(f"Checked on {counted(len(y), 'row')}.", certificate)
        if failed:
            console.show("A model is optimal only for the rows that it was fitted to.")
    if failed:
        raise typer.Exit(NOT_CERTIFIED)
