"""`tightfit inspect`: how a table is read, or what a model file records."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tightfit.app import console
from tightfit.app.table.options import CATEGORICAL, Names, reads_a_table
from tightfit.tables.wording import counted, quoted

_MOST_COEFFICIENTS = 60


@reads_a_table
def inspect(
    table: Annotated[Path, typer.Argument(metavar="FILE", help="A table, or a saved model.")],
    as_json: console.AsJson = False,
    categorical: Names = CATEGORICAL,
    read: Any = None,
) -> None:
    """Show how a table's columns are read, or a model's scores, columns and coefficients."""
    from tightfit.storage.archive import is_archive
    from tightfit.tables.frames import as_table
    from tightfit.tables.reading import column_facts, infer_columns

    if is_archive(table):
        _inspect_model(table, as_json)
        return
    cells = read()
    reading = infer_columns(as_table(cells.frame), (), categorical or (), cells.hints)
    facts, notes = column_facts(reading), [*cells.notes, *reading.notes]
    if as_json:
        console.show_json({"rows": len(cells.lines), "columns": facts, "notes": notes})
        return
    console.show(f"{counted(len(cells.lines), 'row')} and {counted(len(facts), 'column')}.", "")
    _show_columns(facts)
    if notes:
        console.show("", *notes)


def _show_columns(facts: list[dict[str, Any]]) -> None:
    from tightfit.tables.reading import summary_of

    rows = [("column", "kind", "missing", "values")]
    for fact in facts:
        missing = "" if fact.get("missing") is None else f"{fact['missing']:,}"
        values = summary_of(fact) if "distinct" in fact or "reason" in fact else ""
        rows.append((fact["name"], fact["kind"], missing, values))
    console.show_table(rows)


def _inspect_model(path: Path, as_json: bool) -> None:
    from tightfit.auto import summary
    from tightfit.auto.saved.contents import contents
    from tightfit.storage.model_file import load

    model = load(path)
    model = getattr(model, "pipeline_", model)
    found = contents(model)
    if as_json:
        console.show_json(found)
        return
    task = f", for the {found['task']} of {quoted(found['target'])}" if found["task"] else ""
    console.show(f"{found.get('best', found['model'])}{task}.")
    if "scores" in found:
        record = model[0].record_
        rows = f"{counted(record['rows'], 'row')} and {counted(record['columns'], 'column')}"
        console.show(f"Fitted to {rows}. The table's fingerprint is {record['fingerprint']}.", "")
        console.show_table(summary.score_table(record))
        console.show("", *summary.findings(record), *record["notes"])
    else:
        console.show("It records no scores and no profiles of its columns.")
    if found["columns"]:
        console.show("")
        _show_columns(found["columns"])
    if found["coefficients"]:
        _show_coefficients(found["coefficients"])
    if found["certificate"]:
        console.show("", "The stored certificate, which 'tightfit verify' works out afresh:")
        last = model[-1] if hasattr(model, "steps") else model
        lines = summary.certificate_lines(model) if "scores" in found else None
        console.show(*(lines or last.certificate_._sentences()))


def _show_coefficients(outputs: list[dict[str, Any]]) -> None:
    for output in outputs:
        terms = output["terms"]
        by_size = sorted(range(len(terms)), key=lambda j: -abs(terms[j]["coefficient"]))
        rows = [
            (term["feature"], f"{term['coefficient']: z.5g}", f"{term['per_unit']: z.5g}")
            for term in map(terms.__getitem__, sorted(by_size[:_MOST_COEFFICIENTS]))
        ]
        ends = [f"{output[key]: z.5g}" for key in ("intercept", "intercept_per_unit")]
        about = f" for {quoted(output['class'])}" if output["class"] else ""
        console.show("", f"Coefficients{about}:")
        console.show_table([("feature", "as fitted", "per unit"), *rows, ("(intercept)", *ends)])
        if terms[_MOST_COEFFICIENTS:]:
            console.show(f"--json also has the {len(terms) - _MOST_COEFFICIENTS:,} smaller ones.")
