"""`tightfit evaluate`: a saved model's score on new rows, beside the recorded one."""

from dataclasses import asdict
from typing import Any

import typer

from tightfit.app import console
from tightfit.app.table.options import TARGET, ModelPath, TablePath, reads_a_table
from tightfit.tables.wording import counted

FALLEN = 1
_LEVEL = 0.9


@reads_a_table
def evaluate(
    model: ModelPath,
    table: TablePath,
    target: str | None = TARGET,
    as_json: console.AsJson = False,
    read: Any = None,
) -> None:
    """Score a model on new rows whose target is known, beside its recorded score.

    Exit 0: the score holds. Exit 1: it has fallen beyond noise. Exit 2: bad input.
    """
    from tightfit.auto.saved import evaluation
    from tightfit.auto.saved.model import SavedModel

    saved = SavedModel(model)
    cells, y = saved.labelled(read(like=saved.whole), target)
    rows = saved.read(cells)
    results = evaluation.evaluate(saved, rows.X, y)
    answers, coverage = {} if saved.labels else saved.answers(rows, _LEVEL)[0], None
    if "lower" in answers:
        coverage = float(((answers["lower"] <= y) & (y <= answers["upper"])).mean())
    fallen = any(result.fallen for result in results)

    console.tell(*rows.notes, *rows.warnings)
    if saved.was_fitted_to(rows, y, None):
        console.tell("Warning: the model was fitted to these very rows, so they flatter it.")
    if as_json:
        found = {"rows": len(y), "fallen": fallen, "scores": list(map(asdict, results))}
        console.show_json(found | {"coverage": coverage, "drift": [d.column for d in rows.drifts]})
    else:
        _show(results, len(y), coverage, saved.record)
    if fallen:
        raise typer.Exit(FALLEN)


def _show(results: list[Any], n_rows: int, coverage: float | None, record: dict[str, Any]) -> None:
    from tightfit.auto.summary import figure, metric_name

    rows = [("", f"on {counted(n_rows, 'row')}", "95% interval", "recorded")]
    for one in results:
        interval = " to ".join(figure(end, one.metric) for end in one.interval or ())
        recorded = "" if one.recorded is None else figure(one.recorded, one.metric)
        rows.append((metric_name(one.metric), figure(one.score, one.metric), interval, recorded))
    console.show_table(rows)
    console.show("")
    if coverage is not None:
        console.show(f"The {_LEVEL:.0%} intervals hold the truth in {coverage:.1%} of these rows.")
    if fallen := [metric_name(one.metric) for one in results if one.fallen]:
        console.show(
            f"Worse than recorded, beyond noise: {', '.join(fallen)}. Check the file, and fit "
            "again if the rows have changed."
        )
    elif record:
        console.show("The score has not fallen beyond noise.")
    else:
        console.show("This model records no score to compare with.")
