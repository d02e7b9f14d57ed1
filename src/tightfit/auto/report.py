"""The report on a comparison: one HTML page that needs no other file."""

import base64
import hashlib
import io
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, TypeAlias

import jinja2
import numpy as np
import polars as pl
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.pipeline import Pipeline

from tightfit import __version__
from tightfit.auto import scoring
from tightfit.auto.comparison import (
    Comparison,
    certificate_lines,
    choice,
    figure,
    score_table,
    size,
)
from tightfit.auto.dataset import Dataset, labels_of
from tightfit.auto.folds import varies
from tightfit.auto.metrics import Metric
from tightfit.core.types import Array, Data
from tightfit.plot.plane import marker_area
from tightfit.proof.estimate import wilson_interval
from tightfit.storage.atomic import atomic_write
from tightfit.tables.columns import feature_names
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.reading import column_facts, summary_of
from tightfit.tables.wording import counted, escape_controls

_MOST_CLASSES = 15

# Fitted pipelines, each with rows that it has not seen.
Unseen: TypeAlias = list[tuple[Pipeline, Array]]
_ROWS = 2000
_ROUNDS = 5
# No further round is begun after the first of these, and none goes on past the second.
_SECONDS_FOR_ROUNDS, _MOST_SECONDS = 10.0, 60.0
_BINS = 10
_BLUE = "#2b6a99"
# A user's matplotlibrc, which may ask for LaTeX, has no say in the report.
_STYLE: list[Any] = [
    "default",
    {"axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "fixed"},
]


def write_report(
    path: Path, comparison: Comparison, table: Path, commands: tuple[str, str | None]
) -> None:
    """`commands` repeat the run on the file `table`, and recheck its model if that was saved."""
    setup, unseen = comparison.setup, unseen_rows(comparison)
    data, metric = setup.data, setup.metric
    scores = [*comparison.scores.values(), comparison.baseline]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tightfit.auto", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        # HTML's escaping leaves the marks that would reverse the rest of a line.
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
    )
    templates.filters.update(counted=counted, summary=summary_of, figure=figure)
    templates.tests["warning"] = lambda note: note.startswith("Warning")
    page = templates.get_template("report.html").render(
        describe_errors(data, unseen),
        comparison=comparison,
        data=data,
        metric=metric,
        size=size(data),
        choice=choice(comparison),
        certificate=comparison.pipeline[-1].certificate_,
        certificate_lines=certificate_lines(comparison),
        scores=score_table(comparison),
        leads=[metric.gain(score.value - comparison.baseline.value) for score in scores],
        n_unseen=sum(len(rows) for _, rows in unseen),
        importances=importances(data, unseen, metric, setup.seed),
        columns=column_facts(data.reading),
        table=table.name,
        digest=_digest(table),
        commands=commands,
        version=__version__,
    )
    with atomic_write(path) as file:
        file.write(page.encode("utf-8", "backslashreplace"))


def _digest(table: Path) -> str | None:
    """None for a pipe, which cannot be read again."""
    if not table.is_file():
        return None
    with table.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Confusion:
    """`counts[i][j]` rows of class i were given class j, and `found[i]` their own class."""

    labels: list[str]
    counts: list[list[int]]
    found: list[int]
    pooled: bool


def unseen_rows(comparison: Comparison) -> Unseen:
    """The rows set aside, or where there are none, each fold's own."""
    if comparison.holdout is not None:
        return [(comparison.holdout.pipeline, comparison.holdout.rows)]
    data, folds = comparison.setup.data, comparison.setup.plan.folds
    with warnings.catch_warnings(action="ignore"):
        return [(comparison.winner.fit(data, a), b) for a, b in folds if varies(data, a)]


def describe_errors(data: Dataset, unseen: Unseen) -> dict[str, Any]:
    """The report's facts about the errors on these rows."""
    inputs = [(pipe[-1], pipe[0]._encode(data.reading.rows(rows))) for pipe, rows in unseen]
    y = np.concatenate([data.y[rows] for _, rows in unseen])
    predicted = np.concatenate([model.predict(X) for model, X in inputs])
    if not (labels := labels_of(data.target)):
        half, most = np.quantile(np.abs(y - predicted), [0.5, 0.9], method="higher")
        return {"residuals": residual_charts(y, predicted), "half": half, "most": most}
    classes = np.array(sorted(labels))
    names = [labels[value] for value in classes.tolist()]
    truth, given = np.searchsorted(classes, y), np.searchsorted(classes, predicted)
    facts: dict[str, Any] = {"confusion": confusion(truth, given, names), "calibration": None}
    if hasattr(inputs[0][0], "predict_proba"):
        # A fold may lack some of the table's classes.
        shares = np.vstack(
            [m.predict_proba(X) @ (m.classes_[:, None] == classes) for m, X in inputs]
        )
        # With two classes, the rarer is usually the one that is looked for.
        rarer = int(np.bincount(truth, minlength=2).argmin()) if len(classes) == 2 else None
        about = given if rarer is None else np.full(len(truth), rarer)
        bins = calibration(shares[np.arange(len(truth)), about], truth == about)
        facts["calibration"] = calibration_chart(*bins)
        facts["calibrated_class"] = None if rarer is None else names[rarer]
    return facts


def confusion(truth: Array, given: Array, names: list[str]) -> Confusion:
    """Past 15 classes, the rarer ones share a last row and column."""
    sizes = np.bincount(truth, minlength=len(names))
    right, pooled = truth == given, len(names) > _MOST_CLASSES
    if pooled:
        kept = np.sort(np.argsort(-sizes, kind="stable")[: _MOST_CLASSES - 1])
        place = np.full(len(names), len(kept))
        place[kept] = np.arange(len(kept))
        truth, given = place[truth], place[given]
        names = [*(names[i] for i in kept), f"({len(names) - len(kept)} others, as one)"]
    counts = np.bincount(truth * len(names) + given, minlength=len(names) ** 2)
    found = np.bincount(truth[right], minlength=len(names))
    return Confusion(names, counts.reshape(len(names), -1).tolist(), found.tolist(), pooled)


def importances(
    data: Dataset, unseen: Unseen, metric: Metric, seed: int
) -> list[tuple[str, float, float]]:
    """Permutation importance: each column, as time allows, with its loss of score and spread."""
    random, start = np.random.default_rng(seed), time.monotonic()
    pipelines = [pipeline for pipeline, _ in unseen]
    samples = [random.permutation(rows)[: _ROWS // len(pipelines)] for _, rows in unseen]
    rows, reading = np.concatenate(samples), data.reading
    y, ends = data.y[rows], np.cumsum([len(own) for own in samples])[:-1]
    if not scoring.is_defined(metric, y):
        return []

    def gain(inputs: Data) -> float:
        pairs = zip(pipelines, inputs, strict=True)
        answers = [scoring.predictions(pipeline[-1], X, metric) for pipeline, X in pairs]
        return float(metric.gain(scoring.score(metric, [y], [np.concatenate(answers)]).value))

    def encoded(parts: list[Data]) -> list[Data]:
        return [
            pipe[0]._encode(reading.rows(own)) for pipe, own in zip(pipelines, parts, strict=True)
        ]

    intact = encoded(samples)
    whole, losses = gain(intact), dict[str, list[float]]()
    for round_number in range(_ROUNDS):
        if round_number and time.monotonic() > start + _SECONDS_FOR_ROUNDS:
            break
        shuffled = encoded(np.split(random.permutation(rows), ends))
        swaps = map(_column_by_column, (pipe[0] for pipe in pipelines), intact, shuffled)
        for name, *inputs in zip(reading.values, *swaps, strict=True):
            losses.setdefault(name, []).append(whole - gain(inputs))
            if time.monotonic() > start + _MOST_SECONDS:
                break
    found = [(name, fmean(own), pstdev(own)) for name, own in losses.items()]
    return sorted(found, key=lambda column: -column[1])


def _column_by_column(encoder: TableEncoder, intact: Data, shuffled: Data) -> Iterator[Data]:
    """The intact features with one column's taken from `shuffled`. Each lasts until the next."""
    X, end = intact if isinstance(intact, pl.DataFrame) else intact.copy(), 0
    for column in encoder._used():
        own = slice(end, end := end + len(feature_names(column, encoder._output_)))
        if isinstance(X, pl.DataFrame):
            yield X.with_columns(shuffled[:, own])
        else:
            X[:, own] = shuffled[:, own]
            yield X
            X[:, own] = intact[:, own]


def calibration(probability: Array, happened: Array) -> tuple[Array, Array, Array]:
    """For each occupied tenth of the probabilities: their mean, the share of events, the rows."""
    bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    rows = np.bincount(bins)
    stated, observed = (np.bincount(bins, each)[rows > 0] for each in (probability, happened))
    return stated / rows[rows > 0], observed / rows[rows > 0], rows[rows > 0]


def calibration_chart(stated: Array, observed: Array, rows: Array) -> str:
    """Observed against stated, with Wilson's 95% intervals."""
    low, high = np.array(list(map(wilson_interval, observed, rows))).T
    with style.context(_STYLE):
        ax = _axes(xlabel="probability stated", ylabel="share that came true")
        ax.plot([0, 1], [0, 1], color="0.6", linestyle="dashed", linewidth=1)
        ax.vlines(stated, low, high, color=_BLUE, alpha=0.4)
        ax.plot(stated, observed, "o", color=_BLUE)
        return _data_url(ax)


def residual_charts(y: Array, predicted: Array) -> list[str]:
    """The true values against the predictions, and the errors against them."""
    charts, area = [], marker_area(len(y))
    with style.context(_STYLE):
        for values, label, slope in ((y, "true value", 1), (y - predicted, "true − predicted", 0)):
            ax = _axes(xlabel="predicted", ylabel=label)
            ax.scatter(predicted, values, s=area, color=_BLUE, alpha=0.6, lw=0, rasterized=True)
            ends = np.array([predicted.min(), predicted.max()])
            ax.plot(ends, slope * ends, color="0.3", linestyle="dashed", linewidth=1)
            charts.append(_data_url(ax))
    return charts


def _axes(**labels: str) -> Axes:
    return Figure(figsize=(4.4, 3.6), layout="constrained").add_subplot(**labels)


def _data_url(ax: Any) -> str:
    """As SVG. Charts hold no words of the user's, which are left to the browser."""
    drawing = io.BytesIO()
    ax.figure.savefig(drawing, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
