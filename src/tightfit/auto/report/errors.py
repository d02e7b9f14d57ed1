"""Where the winner goes wrong on unseen rows: confusion and calibration, or residuals."""

import warnings
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from sklearn.pipeline import Pipeline

from tightfit.auto.comparison import Comparison
from tightfit.auto.dataset import Dataset, labels_of
from tightfit.auto.folds import varies
from tightfit.auto.report import charts
from tightfit.core.types import Array

_MOST_CLASSES = 15

# Fitted pipelines, each with rows that it has not seen.
Unseen: TypeAlias = list[tuple[Pipeline, Array]]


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
        return {"residuals": charts.residual_charts(y, predicted), "half": half, "most": most}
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
        bins = charts.calibration(shares[np.arange(len(truth)), about], truth == about)
        facts["calibration"] = charts.calibration_chart(*bins)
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
