"""`tightfit fit`: from a table to a model."""

import shlex
import time
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import typer

from tightfit.app import console
from tightfit.app.console import flag, option
from tightfit.app.table import options
from tightfit.app.table.options import Names, TablePath, reads_a_table
from tightfit.auto import candidates, metrics

_Task = Literal["classification", "regression"]
_ABOUT_THE_FIT = "That is about the fit, not its accuracy on new rows: the score estimates that."
_ON_TIME_ORDER = "Predict later rows from earlier ones: by a column, or else in the file's order."
_MODELS = ", ".join(candidates.nameable())
_METRICS = ", ".join(metric.name for metric in metrics.METRICS)


@reads_a_table
def fit(
    context: typer.Context,
    table: TablePath,
    target: str = option("COLUMN", "The column to predict.", ...),
    model: Names = option("NAME", f"Try only this model; may be repeated. {_MODELS}."),
    single: bool = flag("--single", "Keep the best certified model, and not a blend."),
    out: Path | None = option("MODEL", "Save the model here."),
    report: Path | None = option("FILE", "Write an HTML page about the run."),
    task: _Task | None = option("TASK", "classification or regression.", None, "--task"),
    metric: str | None = option("NAME", f"The score to report and to suit: {_METRICS}."),
    cost_false_positive: float | None = option("COST", "Of naming the positive class wrongly."),
    cost_false_negative: float | None = option("COST", "Of missing the positive class."),
    positive: str | None = option("CLASS", "Of two classes; by default the rarer."),
    drop: Names = options.DROP,
    categorical: Names = options.CATEGORICAL,
    time_budget: float = option("SECONDS", "For reading the table and comparing models.", 60.0),
    group: str | None = option("COLUMN", "Predict for new values of it, such as patients."),
    time_order: str | None = option("[COLUMN]", _ON_TIME_ORDER),
    trust: Names = option("COLUMN", "Put no condition on the score for this column."),
    seed: int = option("N", "Seeds the folds and the models.", 0, min=0, max=2**32 - 1),
    scheduler: str | None = option("ADDRESS", "Compare the models on a Dask cluster."),
    as_json: console.AsJson = False,
    read: Any = None,
) -> None:
    """Compare models on a table, and keep the best or a blend of them."""
    started = time.monotonic()
    costs = {name: context.params[name] for name in ("cost_false_positive", "cost_false_negative")}
    for name in ("time_budget", *costs):
        if (value := context.params[name]) is not None and not value > 0:
            raise ValueError(f"--{name.replace('_', '-')} must be above 0; got {value:g}.")
    tasks = [candidate.task for candidate in candidates.named(model or [])]
    tasks += [metrics.named(metric).task] if metric else []
    console.check_outputs(table, out=out, report=report)

    from tightfit.auto import dataset, summary
    from tightfit.auto.estimator import AutoClassifier, AutoRegressor
    from tightfit.storage.model_file import save
    from tightfit.tables.frames import match_name

    if task is None and match_name(target, categorical or []):
        task = "classification"
    rows = dataset.from_cells(read(), target, task, next(iter(tasks), None))
    names = "model", "metric", "drop", "categorical", "group", "trust"
    given: dict[str, Any] = {name: context.params[name] or None for name in names}
    given |= {"single": single, "time_budget": time_budget, "time_order": time_order}
    given |= {"scheduler": scheduler, "random_state": seed}
    auto: AutoClassifier | AutoRegressor
    if rows.target["task"] == metrics.CLASSIFICATION:
        auto = AutoClassifier(**given, **costs, positive=positive)
    elif {*costs.values(), positive} == {None}:
        auto = AutoRegressor(**given)
    else:
        raise ValueError("Costs and --positive need two classes, but the target has quantities.")
    auto._check_rules()
    setup = auto._set_up(rows)
    note = console.tell if as_json else console.show
    note(summary.describe_task(setup.data), *setup.data.notes, *setup.notes)
    with console.progress_bar() as show_progress:
        auto._compare(setup, started, show_progress)

    _show(auto, len(rows.y), as_json)
    if out is not None:
        save(auto.pipeline_, out)
    if not as_json:
        console.show(f"Saved to {out}." if out else "Nothing was saved; --out MODEL keeps it.")
    if report is not None:
        from tightfit.auto.report.page import write_report

        repeat = _command_line(context, "fit", [table], context.params)
        reading = [one.name for one in options.READING_OPTIONS]
        recheck = _command_line(context, "verify", [out, table], reading) if out else None
        write_report(report, auto._comparison, table, (repeat, recheck))
        note(f"Wrote the report to {report}.")


def _show(auto: Any, n_rows: int, as_json: bool) -> None:
    from tightfit.auto import summary

    pipeline, record, notes = auto.pipeline_, auto[0].record_, auto._comparison.notes
    if as_json:
        console.tell(*notes, *summary.condition_lines(record), *summary.single_lines(record))
        console.show_json(summary.as_json(pipeline, n_rows))
    else:
        console.show(*notes, "")
        console.show_table(summary.score_table(record))
        console.show("", *summary.findings(record), "", *summary.certificate_lines(pipeline))
        if auto.certificate_.ok:
            console.show(_ABOUT_THE_FIT)


def complete_time_order(arguments: list[str]) -> list[str]:
    """Typer has no option whose value may be left out, so a bare `--time-order` gets one here."""
    return [
        f"{word}=" if word == "--time-order" and following.startswith("--") else word
        for word, following in pairwise([*arguments, "--"])
    ]


def _command_line(
    context: typer.Context, name: str, paths: list[Path], kept: Collection[str]
) -> str:
    """A command with those of this run's options in `kept` that were changed, and with its seed."""
    words = ["tightfit", name, *(f"./{p}" if str(p).startswith("-") else str(p) for p in paths)]
    for one in context.command.params:
        word, value = one.opts[0], context.params.get(one.name or "")
        changed = value is not None and (value != one.default or word == "--seed")
        if not (changed and one.name in kept and word.startswith("--")):
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is True or (word, each) == ("--time-order", ""):
                words.append(word)
            else:
                words += [f"{word}={each}"] if str(each).startswith("-") else [word, str(each)]
    return shlex.join(words)
