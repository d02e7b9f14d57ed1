"""`tightfit fit`."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from tightfit.app import console, options
from tightfit.auto import candidates, metrics
from tightfit.auto.candidate import Candidate
from tightfit.auto.candidates import CANDIDATES
from tightfit.auto.metrics import METRIC_NAMES, Metric

_MODEL_NAMES = ", ".join(candidate.name for candidate in CANDIDATES)


def fit(
    context: typer.Context,
    table: options.TablePath,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"Try only this model; may be repeated. {_MODEL_NAMES}."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the winner here.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page about the run.")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option("--task", metavar="TASK", help="classification or regression."),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The score to compare by: {METRIC_NAMES}.")
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave out; may be repeated.")
    ] = None,
    categorical: options.Categorical = None,
    time_budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="For reading the table and comparing models.")
    ] = 60.0,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep rows that share it in one fold.")
    ] = None,
    time_order: Annotated[
        str | None,
        typer.Option(
            metavar="[COLUMN]",
            help="Predict later rows from earlier ones: by a column, or else in the file's order.",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds the folds and the models.")
    ] = 0,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compare the models on a Dask cluster.")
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
    """Compare models on a table, refit the best, and certify it."""
    deadline = time.monotonic() + time_budget
    if not time_budget > 0:
        raise ValueError(f"--time-budget must be above 0 seconds; got {time_budget:g}.")
    if group is not None and time_order is not None:
        raise ValueError("--group and --time-order make different folds. Give one of them.")
    asked_models = candidates.named(model or [])
    asked_metric = None if metric is None else metrics.named(metric)
    asked: list[Candidate | Metric] = [*asked_models, *([asked_metric] if asked_metric else [])]
    options.check_out(out, table)
    options.check_out(report, table, option="--report")
    if out and report and out.resolve() == report.resolve():
        raise ValueError("--out and --report name the same file. Give each its own.")

    from tightfit.auto import cluster, comparison, dataset, folds, scoring, summary
    from tightfit.storage.model_file import save
    from tightfit.tables.formats.files import read_cells

    data = dataset.prepare(
        read_cells(
            table, encoding=encoding, separator=separator, header_line=header_line, sheet=sheet
        ),
        target,
        task=task,
        leaning=asked[0].task if asked else None,
        drop=drop or [],
        categorical=categorical or [],
        decimal=decimal,
        date_order=date_order,
        missing=missing or [],
        group=group,
        time_order=time_order,
    )
    found_task = data.target["task"]
    _check_task(asked, found_task, data.target["name"])
    chosen, skipped = (asked_models, []) if model else candidates.defaults(found_task, len(data.y))
    measure = asked_metric or metrics.default(found_task)
    cautions = scoring.check_metric(measure, data.y)
    plan = folds.plan(data, seed)
    note = console.tell if as_json else console.show
    note(summary.describe_task(data), *data.notes, *plan.notes, *skipped, *cautions)

    with cluster.runner_at(scheduler, data, plan.folds) as runner, console.ProgressBar() as bar:
        result = comparison.compare(
            data,
            plan,
            chosen,
            measure,
            runner=runner,
            seed=seed,
            seconds=deadline - time.monotonic(),
            bar=bar,
        )
    if out is not None:
        save(result.pipeline, out)

    note(*result.notes)
    if as_json:
        console.show(json.dumps(summary.as_json(data, result), allow_nan=False))
    else:
        console.show("", *summary.score_table(result), "")
        console.show(*summary.choice(data, result), *summary.proof(result))
        console.show(f"Saved to {out}." if out else "Nothing was saved; --out MODEL keeps it.")
    if report is not None:
        from tightfit.auto.report import page

        page.write(report, data, result, [*plan.notes, *skipped, *cautions], context)
        note(f"Wrote the report to {report}.")


def _check_task(asked: Sequence[Candidate | Metric], task: str, target: str) -> None:
    for choice in asked:
        if choice.task != task:
            raise ValueError(
                f"{choice.name} is for {choice.task}, but predicting {target!r} is {task}. "
                "Choose another, or change the task with --task."
            )
