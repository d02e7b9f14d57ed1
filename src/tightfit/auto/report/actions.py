"""What acting on the predictions would have brought, on the held-out rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.auto.comparison import Comparison
from tightfit.auto.saved import intervals
from tightfit.core.types import Array

_TOP_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)
_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_CONFIDENCES = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_FEWEST_ROWS = 10
_LEVEL, _BANDS = 0.9, 5


class Cut(NamedTuple):
    """Of the rows that are picked: their `share`, how many are right, and the right ones' share."""

    at: float
    share: float
    precision: float
    recall: float
    cost: float | None = None


class Band(NamedTuple):
    """Rows predicted from `low` to `high`: means, and their intervals' width and coverage."""

    low: float
    high: float
    predicted: float
    true: float
    error: float
    width: float
    coverage: float


def actions(comparison: Comparison) -> dict[str, Any]:
    """Lift and thresholds for two classes, confidence for more, and bands for a quantity."""
    if comparison.chosen.outputs.ndim == 1:
        return {"bands": _bands(comparison)}
    _, stated, is_positive = comparison.answers()
    calibrated = hasattr(comparison.pipeline[-1], "predict_proba")
    if comparison.setup.costs is None:
        cuts = [_cut(at, stated >= at, is_positive) for at in _CONFIDENCES if (stated >= at).any()]
        return {"confidences": cuts if calibrated else []}
    record = comparison.pipeline[0].record_
    thresholds = sorted({*_THRESHOLDS, record["threshold"] or 0.5}) if calibrated else []
    thresholds = [at for at in thresholds if (stated > at).any() or at == record["threshold"]]
    shares = [share for share in _TOP_SHARES if share * len(stated) >= _FEWEST_ROWS]
    return {
        "rate": float(is_positive.mean()),
        "lifts": [_top(share, stated, is_positive) for share in shares or _TOP_SHARES[-1:]],
        "thresholds": [_cut(at, stated > at, is_positive, record["costs"]) for at in thresholds],
    }


def _cut(at: float, picked: Array, right: Array, costs: list[float] | None = None) -> Cut:
    n_picked, found, n_right = int(picked.sum()), int((picked & right).sum()), int(right.sum())
    cost = costs[0] * (n_picked - found) + costs[1] * (n_right - found) if costs else None
    return Cut(at, n_picked / len(picked), found / max(1, n_picked), found / max(1, n_right), cost)


def _top(share: float, stated: Array, is_positive: Array) -> Cut:
    """Rows that tie at the cut count in proportion, so that their order gives no credit."""
    count = math.ceil(round(share * len(stated), 9))
    at = float(np.sort(stated)[-count])
    above = stated > at
    found = is_positive[above].sum() + (count - above.sum()) * is_positive[stated == at].mean()
    return Cut(at, share, float(found / count), float(found / max(1, is_positive.sum())))


def _bands(comparison: Comparison) -> list[Band]:
    encoder, chosen = comparison.pipeline[0], comparison.chosen
    held, predicted = chosen.held, chosen.outputs
    table = encoder._code(comparison.setup.data.reading.rows(held.rows))
    lower, upper = intervals.bounds(encoder, table, predicted, _LEVEL)
    covered = (lower <= held.y) & (held.y <= upper)
    figures = predicted, held.y, np.abs(held.y - predicted), upper - lower, covered
    count = _BANDS if len(predicted) >= _BANDS * _FEWEST_ROWS else 1
    return [
        Band(*predicted[rows[[0, -1]]].tolist(), *(float(one[rows].mean()) for one in figures))
        for rows in np.array_split(np.argsort(predicted), count)
    ]
