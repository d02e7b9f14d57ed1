"""`tightfit predict`."""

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
    level: Annotated[
        float, typer.Option(metavar="SHARE", help="How often an interval should hold the truth.")
    ] = 0.9,
    encoding: options.Encoding = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    missing: options.Missing = None,
) -> None:
    """Write CSV with each row's prediction, and its probabilities or interval."""
    if not 0 < level < 1:
        raise ValueError(f"--level must be between 0 and 1, such as 0.9; got {level:g}.")
    options.check_out(out, model, table)

    from tightfit.app.answers import answers
    from tightfit.auto.saved_model import SavedModel
    from tightfit.storage.atomic import atomic_write
    from tightfit.tables.formats.files import read_cells
    from tightfit.tables.meanings import Hints

    hints = Hints(decimal, date_order, missing or ())
    saved = SavedModel(model)
    cells = read_cells(
        table,
        encoding=encoding,
        separator=separator,
        header_line=header_line,
        sheet=sheet,
        keep_gaps=True,
    )
    X, notes = saved.features(cells, hints)
    columns, remarks = answers(saved, X, level)
    text = csv_output.table(columns)
    if out is None:
        console.show_utf8(text)
    else:
        with atomic_write(out) as file:
            file.write(text.encode())
    console.tell(*cells.notes, *notes, *remarks)
