"""`tightfit predict`: a saved model's answers for a table's rows."""

from pathlib import Path
from typing import Any

from tightfit.app import console
from tightfit.app.console import flag, option
from tightfit.app.table.options import CSV_FILE, ModelPath, Names, TablePath, reads_a_table


@reads_a_table
def predict(
    model: ModelPath,
    table: TablePath,
    out: Path | None = CSV_FILE,
    level: float = option("SHARE", "How often an interval should hold the truth.", 0.9),
    keep: Names = option("COLUMN", "Copy it through, as IDs are; may be repeated."),
    rank: bool = flag("--rank", "Put the likeliest or the highest rows first."),
    explain: int | None = option("N", "Add each row's N strongest reasons.", min=1),
    label: str | None = option("CLASS", "The class to rank by and to explain.", None, "--class"),
    allow_drift: bool = flag("--allow-drift", "Predict even where the file looks broken."),
    read: Any = None,
) -> None:
    """Write CSV with each row's prediction, and its probabilities or interval."""
    if not 0 < level < 1:
        raise ValueError(f"--level must be between 0 and 1, such as 0.9; got {level:g}.")
    if label is not None and explain is None and not rank:
        raise ValueError("--class goes with --rank or --explain N.")
    console.check_outputs(model, table, out=out)

    from tightfit.auto.saved.model import SavedModel
    from tightfit.tables.formats.cells import QUOTED_NA
    from tightfit.tables.frames import find_column, free_name

    saved = SavedModel(model)
    cells = read(keep_gaps=not rank, like=saved.whole)
    names, rows = cells.frame.columns, saved.read(cells)
    identifiers = saved.identifiers(names)
    kept = [*identifiers, *(find_column(name, names) for name in keep or ())]
    if not allow_drift and saved.broken_columns(rows):
        raise ValueError(
            f"{' '.join(one.sentence for one in rows.drifts)} The predictions would be wrong, so "
            "none were written. Correct the file, or pass --allow-drift."
        )
    columns, remarks = saved.answers(rows, level)
    reasons: dict[str, Any] = {}
    if rank:
        order, remark = saved.ranking(rows, label)
        columns = {"rank": 1 + order.argsort(), **columns}
        columns |= {} if identifiers else {"line": cells.lines}
        remarks.append(remark)
    if explain is not None:
        with console.progress_bar("explaining") as show:
            reasons, remark = saved.reasons(rows, explain, label, show)
        remarks.append(remark)
    for name in dict.fromkeys(kept):
        spelled = cells.frame[name].cast(str).to_list()
        own = ["NA" if cell == QUOTED_NA else cell or "" for cell in spelled]
        columns[free_name(name, [*columns, *reasons])] = own
    columns |= reasons
    if rank:
        columns = {name: [own[i] for i in order] for name, own in columns.items()}
    console.write_csv(columns, out)
    console.tell(*rows.notes, *rows.warnings, *remarks)
