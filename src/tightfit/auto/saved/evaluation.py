"""A model's scores on new labelled rows, beside those that its file records."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightfit.auto import metrics, scoring
from tightfit.auto.blend.members import class_scores, with_every_class
from tightfit.auto.metrics import CLASSIFICATION, Metric
from tightfit.auto.saved.model import SavedModel
from tightfit.core.types import Array, Data

# Half of a 95% interval, times this, is passed by chance in one direction once in 400 times.
_CAUTION = 2.8 / 1.96
_COST = Metric("cost", CLASSIFICATION, higher_is_better=False)


@dataclass(frozen=True)
class Result:
    """One metric: its `score` now with a 95% `interval`, and the `recorded` one if there is one."""

    metric: str
    score: float
    interval: tuple[float, float] | None
    recorded: float | None
    fallen: bool


def evaluate(saved: SavedModel, X: Data, y: Array) -> list[Result]:
    """The headline first. It can have `fallen`, and so can AUC and the cost, which it may hide."""
    compared, record = _compared(saved, X, y), saved.record
    headline, results = record.get("metric", next(iter(compared)).name), []
    for metric in sorted(compared, key=lambda metric: metric.name != headline):
        truth, answers = compared[metric]
        if not scoring.is_defined(metric, truth):
            continue
        score = scoring.measure(metric, truth, answers)
        recorded = record.get("scores", {}).get(metric.name)
        interval, fallen = scoring.interval(metric, truth, answers, None, 0), False
        if recorded is not None and metric.name in (headline, "roc_auc", "cost"):
            noise = _noise(metric, score, interval, len(y), record)
            fallen = bool(metric.gain(recorded - score) > _CAUTION * noise + 1e-9 * abs(recorded))
        results.append(Result(metric.name, score, interval, recorded, fallen))
    return results


def _compared(saved: SavedModel, X: Data, y: Array) -> dict[Metric, Any]:
    """What each metric compares."""
    model, record, predicted = saved.model, saved.record, saved.predict(X)
    if not saved.labels:
        return {one: (y, predicted) for one in metrics.METRICS if one.task != CLASSIFICATION}
    # A fit that had time for only a sample of the rows may lack a class.
    classes = np.union1d(model.classes_, y)
    y, predicted, known = (np.searchsorted(classes, own) for own in (y, predicted, model.classes_))
    headline = metrics.named(record.get("metric", "accuracy"))
    found = {headline if headline.balances else metrics.named("accuracy"): (y, predicted)}
    if hasattr(model, "predict_proba") or hasattr(model, "decision_function"):
        scores = with_every_class(class_scores(model, X), known, len(classes))
        if hasattr(model, "predict_proba"):
            found[metrics.named("log_loss")] = y, scoring.row_losses(y, scores)
        if len(classes) == 2:
            found[metrics.named("roc_auc")] = y, scores[:, 1] - scores[:, 0]
    if record.get("costs"):
        false_positive, false_negative = record["costs"]
        is_positive = y == saved.labels.index(record["positive"])
        found[_COST] = y, np.where(is_positive, false_negative, false_positive) * (y != predicted)
    return found


def _noise(metric: Metric, score: float, interval: Any, n_rows: int, record: Any) -> float:
    """Half of a 95% interval of the fall, from the sides of the two intervals that face each other.

    The new rows are taken to vary no less than as many recorded rows, which may come in groups.
    """
    ratio = math.sqrt(record["scored_rows"] / n_rows)
    new = None if interval is None else max(metric.gain(end - score) for end in interval)
    if metric.name == record["metric"] and record["interval"] is not None:
        old = max(metric.gain(record["score"] - end) for end in record["interval"])
        return math.hypot(old, max(new or 0.0, old * ratio))
    return math.inf if new is None else math.hypot(new, new / ratio)
