"""`tightfit predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tightfit.app import console, csv_output, options


def predict(
    model: options.ModelPath,
    table: options.TablePath,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    encoding: options.Encoding = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header_line: options.HeaderLine = None,
) -> None:
    """Write CSV with a prediction for each row of a table."""
    options.check_out(out, model, table)

    from tightfit.app.saved_model import SavedModel
    from tightfit.storage.atomic import atomic_write
    from tightfit.tables.cells import read_cells

    saved = SavedModel(model)
    cells = read_cells(
        table, encoding=encoding, separator=separator, header_line=header_line, keep_gaps=True
    )
    X, notes = saved.features(cells.frame, decimal)
    text = csv_output.one_column("prediction", saved.spell(saved.model.predict(X)))
    if out is None:
        _print_utf8(console.harmless(text))
    else:
        with atomic_write(out) as file:
            file.write(text.encode())
    console.tell(*cells.notes, *notes)


def _print_utf8(text: str) -> None:
    # A pipe may take only part of a write, when its reader leaves.
    remaining = memoryview(text.encode())
    while remaining:
        remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.buffer.flush()
