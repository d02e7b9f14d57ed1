"""Where the model goes wrong on the held-out rows: by class, by probability and by segment."""

import base64
import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tightfit.auto.comparison import Comparison
from tightfit.auto.report.effects import segments_of
from tightfit.core.types import Array
from tightfit.plot.canvas import marker_area
from tightfit.proof.estimate import wilson_interval

_MOST_CLASSES = 15
_BINS = 10
_MOST_SEARCHED, _FEWEST_ROWS = 200, 20
# Standard errors. Many segments are looked at, so two would often be reached by chance.
_BEYOND_NOISE = 3.5
_BLUE = "#2b6a99"
_BARE = {"axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "fixed"}


@dataclass(frozen=True)
class Confusion:
    """`counts[i][j]` rows of class i were given class j, and `found[i]` their own class."""

    labels: list[str]
    counts: list[list[int]]
    found: list[int]
    pooled: bool


def describe_errors(comparison: Comparison) -> dict[str, Any]:
    """The report's facts about the errors on the held-out rows."""
    y, outputs, costs = comparison.chosen.held.y, comparison.chosen.outputs, comparison.setup.costs
    # A user's matplotlibrc, which may ask for LaTeX, has no say in the report.
    with style.context(["default", _BARE]):
        if not (names := comparison.setup.data.labels):
            half, most = np.quantile(np.abs(y - outputs), [0.5, 0.9], method="higher")
            return {"residuals": _residual_charts(y, outputs), "half": half, "most": most}
        given, *forecasts = comparison.answers()
        has_probabilities = hasattr(comparison.pipeline[-1], "predict_proba")
        return {
            "confusion": confusion(y, given, names),
            "calibration": has_probabilities and _calibration_chart(*calibration(*forecasts)),
            "calibrated_class": costs and names[costs.positive],
        }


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


def calibration(probability: Array, happened: Array) -> tuple[Array, Array, Array]:
    """For each occupied tenth of the probabilities: their mean, the share of events, the rows."""
    bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    rows = np.bincount(bins)
    stated, observed = (np.bincount(bins, each)[rows > 0] for each in (probability, happened))
    return stated / rows[rows > 0], observed / rows[rows > 0], rows[rows > 0]


class SegmentErrors(NamedTuple):
    """The mean `true` and `predicted` value or share, and the mean size or share of the errors.

    `excess` and `bias` are in standard errors: of the error over the table's, and of the gap.
    """

    label: str
    rows: int
    true: float
    predicted: float
    error: float
    excess: float
    bias: float

    @property
    def is_biased(self) -> bool:
        return self.bias > _BEYOND_NOISE


def by_segment(comparison: Comparison, ranked: list[str]) -> dict[str, list[SegmentErrors]]:
    """The segments of the two first `ranked` columns, and of two more whose errors stand out."""
    chosen, held = comparison.chosen, comparison.chosen.held
    true, predicted = held.y, chosen.outputs
    if predicted.ndim == 1:
        errors = np.abs(true - predicted)
    else:
        given, predicted, true = comparison.answers()
        errors = (given != held.y) * 1.0
    unit, gaps = float(errors.max()) or 1.0, true - predicted
    # Rows of one subject or period count as one, to be cautious.
    share = 1.0 if held.units is None else (held.units.max() + 1) / len(true)

    def segment(label: str, rows: Array) -> SegmentErrors:
        root, own = np.sqrt(rows.sum() * share * (rows.sum() >= _FEWEST_ROWS)), gaps[rows] / unit
        excess = (errors[rows].mean() - errors.mean()) / unit / ((errors / unit).std() or 1.0)
        spread = own.std()
        if chosen.outputs.ndim > 1:
            spread = max(spread, np.sqrt(np.mean(predicted[rows] * (1 - predicted[rows]))))
        means = (float(one[rows].mean()) for one in (true, predicted, errors))
        bias = abs(own.mean()) / (spread or 1.0)
        return SegmentErrors(label, int(rows.sum()), *means, excess * root, bias * root)  # type: ignore[call-arg]

    found, reading = {}, comparison.setup.data.reading
    texts = [column["name"] for column in reading.columns if column["kind"] == "text"]
    for name in [name for name in ranked if name not in texts][:_MOST_SEARCHED]:
        labels, codes = segments_of(reading.values[name][held.rows])
        found[name] = [segment(label, codes == k) for k, label in enumerate(labels)]
    first, rest = list(found)[:2], list(found)[2:]
    oddness = {n: max(max(2 * s.bias * s.is_biased, s.excess) for s in found[n]) for n in rest}
    odd = sorted((n for n in rest if oddness[n] > _BEYOND_NOISE), key=lambda n: -oddness[n])
    return {name: found[name] for name in first + odd[:2]}


def _calibration_chart(stated: Array, observed: Array, rows: Array) -> str:
    """Observed against stated, with Wilson's 95% intervals."""
    low, high = np.array(list(map(wilson_interval, observed, rows))).T
    ax = _axes(xlabel="probability stated", ylabel="share that came true")
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="dashed", linewidth=1)
    ax.vlines(stated, low, high, color=_BLUE, alpha=0.4)
    ax.plot(stated, observed, "o", color=_BLUE)
    return _data_url(ax)


def _residual_charts(y: Array, predicted: Array) -> list[str]:
    """The true values against the predictions, and the errors against them."""
    charts, area = [], marker_area(len(y))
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
