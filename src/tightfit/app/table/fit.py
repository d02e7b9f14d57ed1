"""`tightfit fit`: from a table to a model."""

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

_MODELS = ", ".join(candidate.name for candidate in candidates.CANDIDATES)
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
    out: Annotated[Path | None, typer.Option(metavar="MODEL", help="Save the winner here.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page about the run.")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option("--task", metavar="TASK", help="classification or regression."),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The score to compare by: {_METRICS}.")
    ] = None,
    drop: Drop = None,
    categorical: Categorical = None,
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
    as_json: console.AsJson = False,
    read: Any = None,
) -> None:
    """Compare models on a table, refit the best, and certify it."""
    deadline = time.monotonic() + time_budget
    if not time_budget > 0:
        raise ValueError(f"--time-budget must be above 0 seconds; got {time_budget:g}.")
    if group is not None and time_order is not None:
        raise ValueError("--group and --time-order make different folds. Give one of them.")
    models, measure = candidates.named(model or []), metrics.named(metric) if metric else None
    console.check_outputs(table, out=out, report=report)

    from tightfit.auto import comparison, dataset
    from tightfit.storage.model_file import save

    data = dataset.prepare(
        read(),
        target,
        task=task,
        preferred_task=models[0].task if models else measure.task if measure else None,
        drop=drop or [],
        categorical=categorical or [],
        group=group,
        time_order=time_order,
    )
    setup = comparison.set_up(data, models, measure, seed)
    note = console.tell if as_json else console.show
    note(comparison.describe_task(data), *data.notes, *setup.notes)
    with console.progress_bar() as show_progress:
        result = comparison.compare(setup, deadline, show_progress, scheduler)
    if out is not None:
        save(result.pipeline, out)

    note(*result.notes)
    if as_json:
        console.show_json(comparison.as_json(result))
    else:
        console.show("")
        console.show_table(comparison.score_table(result))
        console.show("", *comparison.choice(result), "", *comparison.certificate_lines(result))
        if result.pipeline[-1].certificate_.ok:
            console.show(
                "That is about the fit, not its accuracy on new rows: the score estimates that."
            )
        console.show(f"Saved to {out}." if out else "Nothing was saved; --out MODEL keeps it.")
    if report is not None:
        from tightfit.auto.report import write_report

        repeat = _command_line(context, "fit", [table], context.params)
        reading = [option.name for option in READING_OPTIONS]
        recheck = _command_line(context, "verify", [out, table], reading) if out else None
        write_report(report, result, table, (repeat, recheck))
        note(f"Wrote the report to {report}.")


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
