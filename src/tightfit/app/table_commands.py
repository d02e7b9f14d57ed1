"""The commands that read a table: `inspect`, `fit`, `predict`, `verify` and `embed`."""

import functools
import math
import shlex
import time
from collections.abc import Callable, Collection
from inspect import Parameter, Signature, signature
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tightfit.app import console
from tightfit.auto import candidates, metrics
from tightfit.core.extras import require_extra
from tightfit.tables.wording import counted, look_up

TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV or other text, xlsx, Parquet or LIBSVM.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from 'fit --out'.")]
Drop = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave out; may be repeated.")
]
Categorical = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Read as categories; may be repeated.")
]
CsvPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
]
_MODELS = ", ".join(candidate.name for candidate in candidates.CANDIDATES)
_METRICS = ", ".join(metric.name for metric in metrics.METRICS)
NOT_CERTIFIED = 1
METHODS = {
    "pca": "PCA",
    "kernel-pca": "KernelPCA",
    "lda": "LinearDiscriminantAnalysis",
    "mds": "ClassicalMDS",
    "isomap": "Isomap",
    "lle": "LocallyLinearEmbedding",
    "eigenmaps": "SpectralEmbedding",
    "lpp": "LocalityPreservingProjection",
    "autoencoder": "Autoencoder",
    "vae": "VariationalAutoencoder",
    "vqvae": "VQVAE",
}
_NETWORKS = ("autoencoder", "vae", "vqvae")
_PICTURES = (".png", ".svg", ".pdf")


def _reading(name: str, kind: Any, metavar: str, text: str, default: Any = None) -> Any:
    option = typer.Option(metavar=metavar, help=text, rich_help_panel="Reading the table")
    annotation = Annotated[kind | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


_READING_OPTIONS = (
    _reading("encoding", str, "NAME", "Such as cp1252 or gbk.", "utf-8"),
    _reading("separator", str, "CHAR", "One character, tab or space; by default it is found."),
    _reading("decimal", str, "MARK", "The decimal mark, . or , where the table does not show it."),
    _reading("header_line", int, "N", "The line of names; by default the first below any titles."),
    _reading("sheet", str, "NAME", "A sheet's name or number; by default the first with a table."),
    _reading("date_order", str, "ORDER", "dmy, mdy or ymd, where 01/02/03 is ambiguous."),
    _reading("missing", list[str], "VALUE", "Also means missing, such as -200; may be repeated."),
)


def _reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading. The command's last parameter, `read`, reads TABLE by them."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {option.name: arguments.pop(option.name) for option in _READING_OPTIONS}

        def read(*, keep_gaps: bool = False) -> Any:
            from tightfit.tables.reader import read_cells

            return read_cells(arguments["table"], **given, keep_gaps=keep_gaps)

        command(**arguments, read=read)

    own = list(signature(command).parameters.values())[:-1]
    with_options.__signature__ = Signature([*own, *_READING_OPTIONS])  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in (*own, *_READING_OPTIONS)}
    return with_options


@_reads_a_table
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


@_reads_a_table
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
        reading = [option.name for option in _READING_OPTIONS]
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


@_reads_a_table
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
    X, notes = saved.features(read(keep_gaps=True))
    columns, remarks = saved.answers(X, level)
    console.write_csv(columns, out)
    console.tell(*notes, *remarks)


@_reads_a_table
def verify(
    model: ModelPath,
    table: TablePath,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The target column, if not the model's own."),
    ] = None,
    tol: Annotated[
        float | None,
        typer.Option(metavar="GAP", help="What to reach; by default, the default of its class."),
    ] = None,
    as_json: console.AsJson = False,
    read: Any = None,
) -> None:
    """Work a model's certificate out afresh on its training table.

    Exit 0: certified, or an estimate. Exit 1: refuted or undecided. Exit 2: bad input.
    """
    if tol is not None and not 0 < tol < math.inf:
        raise ValueError(f"--tol must be a finite number above 0, such as 1e-6; got {tol:g}.")

    from tightfit.auto.saved_model import SavedModel
    from tightfit.diagnostics import verification

    saved = SavedModel(model)
    cells, y = saved.labelled(read(), target)
    X, notes = saved.features(cells)
    certificate = verification.verify(saved.model, X, y, tol=tol)
    certificate = certificate._with(not_covered=saved.not_covered())

    console.tell(*notes)
    failed = certificate.status in ("refuted", "undecided")
    if as_json:
        console.show_json({"rows": len(y), "certificate": certificate.to_dict()})
    else:
        console.show(f"Checked on {counted(len(y), 'row')}.", *certificate._sentences())
        stored = saved.model.certificate_.details if hasattr(saved.model, "certificate_") else {}
        if failed and stored.get("fingerprint", "") != certificate.details.get("fingerprint"):
            console.show("A model is optimal only for the rows that it was fitted to.")
    if failed:
        raise typer.Exit(NOT_CERTIFIED)


@_reads_a_table
def embed(
    table: TablePath,
    method: Annotated[str, typer.Option(metavar="NAME", help=", ".join(METHODS) + ".")] = "pca",
    color: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Labels the rows, and is not used as a feature."),
    ] = None,
    out: CsvPath = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the rows, as .png, .svg or .pdf.")
    ] = None,
    components: Annotated[int, typer.Option(min=1, metavar="N", help="Coordinates per row.")] = 2,
    neighbors: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="For methods with a graph; 10 by default."),
    ] = None,
    drop: Drop = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For landmarks and networks.")
    ] = 0,
    categorical: Categorical = None,
    read: Any = None,
) -> None:
    """Give each row a few coordinates that keep the table's shape, as CSV or a picture."""
    by_class = {model.lower(): name for name, model in METHODS.items()}
    method = by_class.get(method.lower()) or look_up(method, {m: m for m in METHODS}, "method")
    if method in _NETWORKS:
        require_extra("neural", f"--method {method}")
    if method == "lda" and color is None:
        raise ValueError("--method lda needs the classes: name them with --color.")
    console.check_outputs(table, out=out, plot=plot)
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot {str(plot)!r} must end in one of {', '.join(_PICTURES)}.")

    from tightfit.app import embedding
    from tightfit.auto.dataset import read_features
    from tightfit.tables.frames import find_column
    from tightfit.tables.text import Strings

    cells = read()
    model = embedding.build(METHODS[method], len(cells.lines), neighbors, seed)
    name = color and find_column(color, cells.frame.columns)
    unused = [*(drop or []), *filter(None, [name])]
    encoder, reading = read_features(cells, unused, categorical or [])
    labels = embedding.colours(cells.frame[name], cells.hints, method == "lda") if name else None
    console.tell(*cells.notes, *reading.notes)
    X = encoder._learn(reading)._encode(reading)
    points = embedding.embed_rows(model, X, labels, components)

    columns = {"line": cells.lines} | {f"component {i}": x for i, x in enumerate(points.T, 1)}
    if name:
        heading = f"{name} (table)" if name in columns else name
        columns[heading] = Strings.of(cells.frame[name]).cells("")
    if plot is not None:
        embedding.draw(points, labels, name, METHODS[method], plot)
    if out is not None or plot is None:
        console.write_csv(columns, out)
    console.tell(f"{METHODS[method]} of {len(points):,} rows.", *model.certificate_._sentences())
    console.tell(*(f"Saved to {path}." for path in (out, plot) if path))
