"""The report on a comparison: one HTML page that needs no other file."""

import base64
import hashlib
import io
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import jinja2
import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from tightfit import __version__
from tightfit.auto import metrics, scoring, summary
from tightfit.auto.comparison import Comparison
from tightfit.auto.dataset import labels_of
from tightfit.auto.folds import varies
from tightfit.core.types import Array
from tightfit.plot.plane import marker_area
from tightfit.proof.estimate import wilson_interval
from tightfit.storage.atomic import atomic_write
from tightfit.tables.reading import column_facts, summary_of
from tightfit.tables.wording import counted, escape_controls

_MOST_CLASSES = 15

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
    path: Path, comparison: Comparison, table: Path | None, commands: tuple[str, str | None] | None
) -> None:
    """`commands` repeat the run on the file `table`, and recheck its model if that was saved."""
    data, metric = comparison.setup.data, comparison.setup.metric
    record = comparison.pipeline[0].record_
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tightfit.auto", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        # HTML's escaping leaves the marks that would reverse the rest of a line.
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
    )
    templates.filters.update(counted=counted, summary=summary_of, figure=summary.figure)
    templates.tests["warning"] = lambda note: note.startswith("Warning")
    page = templates.get_template("report.html").render(
        describe_errors(comparison),
        record=record,
        comparison=comparison,
        data=data,
        metric=metric,
        size=summary.size(data),
        choice=summary.findings(record),
        certificate=comparison.pipeline[-1].certificate_,
        certificate_lines=summary.certificate_lines(comparison.pipeline),
        scores=summary.score_table(record),
        leads=[metric.gain(row["score"] - record["baseline"]) for row in record["leaderboard"]],
        shuffled=_shuffled_metric(comparison),
        importances=importances(comparison),
        columns=column_facts(data.reading),
        table=table.name if table else "a table",
        digest=table and _digest(table),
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


def describe_errors(comparison: Comparison) -> dict[str, Any]:
    """The report's facts about the errors on the held-out rows."""
    data, y, outputs = comparison.setup.data, comparison.chosen.held.y, comparison.chosen.outputs
    if not (labels := labels_of(data.target)):
        half, most = np.quantile(np.abs(y - outputs), [0.5, 0.9], method="higher")
        return {"residuals": residual_charts(y, outputs), "half": half, "most": most}
    names = [labels[value] for value in data.classes.tolist()]
    given, costs = (outputs + comparison.shifts).argmax(axis=1), comparison.setup.costs
    facts: dict[str, Any] = {"confusion": confusion(y, given, names), "calibration": None}
    if hasattr(comparison.pipeline[-1], "predict_proba"):
        about = given if costs is None else np.full(len(y), costs.positive)
        stated = special.softmax(outputs, axis=1)[np.arange(len(y)), about]
        facts["calibration"] = calibration_chart(*calibration(stated, y == about))
        facts["calibrated_class"] = costs and names[costs.positive]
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


def _shuffled_metric(comparison: Comparison) -> metrics.Metric:
    metric = comparison.setup.metric
    return metrics.named("accuracy") if metric.ranks or not metric.function else metric


def importances(comparison: Comparison) -> list[tuple[str, float, float]]:
    """Permutation importance in one fold: each column, as time allows, with its loss and spread."""
    data, metric = comparison.setup.data, _shuffled_metric(comparison)
    random, start = np.random.default_rng(comparison.setup.seed), time.monotonic()
    train, test = [fold for fold in comparison.scored_by.folds if varies(data, fold.train)][-1]
    pipeline, rows = comparison.refit(train), random.permutation(test)[:_ROWS]
    y, reading = data.places[rows], data.reading.rows(rows)
    if not scoring.is_defined(metric, y):
        return []

    def gain(values: dict[str, Any]) -> float:
        answers = pipeline[-1].predict(pipeline[0]._encode(replace(reading, values=values)))
        answers = np.searchsorted(data.classes, answers) if len(data.classes) else answers
        return float(metric.gain(metric(y, answers)))

    whole, losses = gain(reading.values), dict[str, list[float]]()
    for round_number in range(_ROUNDS):
        if round_number and time.monotonic() > start + _SECONDS_FOR_ROUNDS:
            break
        order = random.permutation(len(y))
        for name, cells in reading.values.items():
            losses.setdefault(name, []).append(whole - gain(reading.values | {name: cells[order]}))
            if time.monotonic() > start + _MOST_SECONDS:
                break
    found = [(name, fmean(own), pstdev(own)) for name, own in losses.items()]
    return sorted(found, key=lambda column: -column[1])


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
