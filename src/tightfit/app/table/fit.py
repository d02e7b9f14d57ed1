"""`tightfit fit`: from a table to a model."""

import math
import shlex
import time
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tightfit.app import console
from tightfit.app.table.options import READING_OPTIONS, Categorical, Drop, TablePath, reads_a_table
from tightfit.auto import candidates, metrics

_MODELS = ", ".join(candidates.nameable())
_METRICS = ", ".join(metric.name for metric in metrics.METRICS)


@reads_a_table
def fit(
    context: typer.Context,
    table: TablePath,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"Try only this model; may be repeated. {_MODELS}."),
    ] = None,
    single: Annotated[
        bool, typer.Option("--single", help="Keep the best certified model, and not a blend.")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the model here.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page about the run.")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option("--task", metavar="TASK", help="classification or regression."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The score to report and to suit: {_METRICS}."),
    ] = None,
    cost_false_positive: Annotated[
        float | None, typer.Option(metavar="COST", help="Of naming the positive class wrongly.")
    ] = None,
    cost_false_negative: Annotated[
        float | None, typer.Option(metavar="COST", help="Of missing the positive class.")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Of two classes; by default the rarer.")
    ] = None,
    drop: Drop = None,
    categorical: Categorical = None,
    time_budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="For reading the table and comparing models.")
    ] = 60.0,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Predict for new values of it, such as patients."),
    ] = None,
    time_order: Annotated[
        str | None,
        typer.Option(
            metavar="[COLUMN]",
            help="Predict later rows from earlier ones: by a column, or else in the file's order.",
        ),
    ] = None,
    trust: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Put no condition on the score for this column."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds the folds and the models.")
    ] = 0,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compare the models on a Dask cluster.")
    ] = None,
    as_json: console.AsJson = False,
    read: Any = None,
) -> None:
    """Compare models on a table, and keep the best or a blend of them."""
    started = time.monotonic()
    costs: dict[str, Any] = {
        "cost_false_positive": cost_false_positive,
        "cost_false_negative": cost_false_negative,
    }
    _check_numbers(time_budget, costs)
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
    options: dict[str, Any] = {
        name: context.params[name] or None
        for name in ("model", "metric", "drop", "categorical", "group", "trust")
    }
    options |= {"single": single, "time_budget": time_budget, "time_order": time_order}
    options |= {"scheduler": scheduler, "random_state": seed}
    auto: AutoClassifier | AutoRegressor
    if rows.target["task"] == metrics.CLASSIFICATION:
        auto = AutoClassifier(**options, **costs, positive=positive)
    elif {*costs.values(), positive} == {None}:
        auto = AutoRegressor(**options)
    else:
        raise ValueError("Costs and --positive need two classes, but the target has quantities.")
    setup = auto._set_up(rows)
    note = console.tell if as_json else console.show
    note(summary.describe_task(setup.data), *setup.data.notes, *setup.notes)
    with console.progress_bar() as show_progress:
        auto._compare(setup, started, show_progress)

    result, pipeline, record = auto._comparison, auto.pipeline_, auto[0].record_
    note(*result.notes)
    if as_json:
        note(*summary.condition_lines(record), *summary.single_lines(record))
        console.show_json(summary.as_json(pipeline, len(rows.y)))
    else:
        console.show("")
        console.show_table(summary.score_table(record))
        console.show("", *summary.findings(record), "", *summary.certificate_lines(pipeline))
        if auto.certificate_.ok:
            console.show(
                "That is about the fit, not its accuracy on new rows: the score estimates that."
            )
    if out is not None:
        with console.writing(out):
            save(pipeline, out)
    if not as_json:
        console.show(f"Saved to {out}." if out else "Nothing was saved; --out MODEL keeps it.")
    if report is not None:
        from tightfit.auto.report.page import write_report

        repeat = _command_line(context, "fit", [table], context.params)
        reading = [option.name for option in READING_OPTIONS]
        recheck = _command_line(context, "verify", [out, table], reading) if out else None
        with console.writing(report):
            write_report(report, result, table, (repeat, recheck))
        note(f"Wrote the report to {report}.")


def _check_numbers(time_budget: float, costs: dict[str, float | None]) -> None:
    if not time_budget > 0:
        raise ValueError(f"--time-budget must be above 0 seconds; got {time_budget:g}.")
    for name, cost in costs.items():
        if cost is not None and not 0 < cost < math.inf:
            raise ValueError(f"--{name.replace('_', '-')} must be a number above 0; got {cost:g}.")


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
    for option in context.command.params:
        flag, value = option.opts[0], context.params.get(option.name or "")
        changed = value is not None and (value != option.default or flag == "--seed")
        if not (changed and option.name in kept and flag.startswith("--")):
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is True or (flag, each) == ("--time-order", ""):
                words.append(flag)
            else:
                words += [f"{flag}={each}"] if str(each).startswith("-") else [flag, str(each)]
    return shlex.join(words)
