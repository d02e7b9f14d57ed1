"""`tightfit predict`: a saved model's answers for a table's rows."""

from typing import Annotated, Any

import typer

from tightfit.app import console
from tightfit.app.table.options import CsvPath, ModelPath, TablePath, reads_a_table


@reads_a_table
def predict(
    model: ModelPath,
    table: TablePath,
    out: CsvPath = None,
    level: Annotated[
        float, typer.Option(metavar="SHARE", help="How often an interval should hold the truth.")
    ] = 0.9,
    read: Any = None,
) -> None:
    """Write CSV with each row's prediction, and its probabilities or interval."""
    if not 0 < level < 1:
        raise ValueError(f"--level must be between 0 and 1, such as 0.9; got {level:g}.")
    console.check_outputs(model, table, out=out)

    from tightfit.auto.saved_model import SavedModel

    saved = SavedModel(model)
    X, notes = saved.features(read(keep_gaps=True, like=saved.whole))
    columns, remarks = saved.answers(X, level)
    console.write_csv(columns, out)
    console.tell(*notes, *remarks)
