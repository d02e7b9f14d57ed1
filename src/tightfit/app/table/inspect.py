"""`tightfit inspect`: how a table is read."""

from typing import Any

from tightfit.app import console
from tightfit.app.table.options import Categorical, TablePath, reads_a_table
from tightfit.tables.wording import counted


@reads_a_table
def inspect(
    table: TablePath,
    as_json: console.AsJson = False,
    categorical: Categorical = None,
    read: Any = None,
) -> None:
    """Show how a table is read: each column's kind, its gaps, and what is left out."""
    from tightfit.tables.frames import as_table
    from tightfit.tables.reading import column_facts, decide, summary_of

    cells = read()
    reading = decide(as_table(cells.frame), (), categorical or (), cells.hints)
    facts, notes = column_facts(reading), [*cells.notes, *reading.notes]
    if as_json:
        console.show_json({"rows": len(cells.lines), "columns": facts, "notes": notes})
        return
    rows = [(f["name"], f["kind"], f"{f['missing']:,}", summary_of(f)) for f in facts]
    console.show(f"{counted(len(cells.lines), 'row')} and {counted(len(facts), 'column')}.", "")
    console.show_table([("column", "kind", "missing", "values"), *rows])
    if notes:
        console.show("", *notes)
