"""Where the model goes wrong on the held-out rows: by class, by probability and by segment."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tightfit.auto.comparison import Comparison
from tightfit.auto.dataset import labels_of
from tightfit.auto.report.charts import calibration_chart, residual_charts
from tightfit.auto.report.effects import segments_of
from tightfit.core.types import Array

_MOST_CLASSES = 15
_BINS = 10
_MOST_SEARCHED, _FEWEST_ROWS = 200, 20
# Standard errors. Many segments are looked at, so two would often be reached by chance.
_BEYOND_NOISE = 3.5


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
    chosen, costs = comparison.chosen, comparison.setup.costs
    held, true, predicted = chosen.held, chosen.held.y, chosen.outputs
    if predicted.ndim == 1:
        errors = np.abs(true - predicted)
    else:
        given = (predicted + comparison.shifts).argmax(axis=1)
        errors, about = (given != true) * 1.0, given if costs is None else costs.positive
        true, predicted = (
            true == about,
            special.softmax(predicted, axis=1)[np.arange(len(true)), about],
        )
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
    oddness = {
        name: max(max(2 * s.bias * s.is_biased, s.excess) for s in found[name]) for name in rest
    }
    odd = [
        name for name in sorted(rest, key=lambda n: -oddness[n]) if oddness[name] > _BEYOND_NOISE
    ]
    return {name: found[name] for name in first + odd[:2]}
