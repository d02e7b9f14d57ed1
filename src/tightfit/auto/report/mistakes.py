"""Where the winner goes wrong: confusion and calibration for classes, residuals for quantities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tightfit.auto.report import pictures
from tightfit.auto.report.unseen import Unseen
from tightfit.core.types import Array

_MOST_CLASSES = 15


@dataclass(frozen=True)
class Confusion:
    """`counts[i][j]` rows of class i were given class j, and `found[i]` their own class."""

    labels: list[str]
    counts: list[list[int]]
    found: list[int]
    pooled: bool


def of_classes(unseen: Unseen, labels: dict[Any, str]) -> dict[str, Any]:
    """`labels` spells each class as the table does."""
    classes = np.array(sorted(labels))
    names = [labels[value] for value in classes.tolist()]
    truth, given = (np.searchsorted(classes, y) for y in (unseen.y, unseen.predictions()))
    facts: dict[str, Any] = {"confusion": confusion(truth, given, names), "calibration": None}
    if (shares := unseen.probabilities()) is not None:
        # With two classes, the rarer is usually the one that is looked for.
        rarer = int(np.bincount(truth, minlength=2).argmin()) if len(classes) == 2 else None
        about = given if rarer is None else np.full(len(truth), rarer)
        bins = pictures.calibration(shares[np.arange(len(truth)), about], truth == about)
        facts["calibration"] = pictures.calibration_chart(bins)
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


def of_quantities(unseen: Unseen) -> dict[str, Any]:
    """Two charts, and the error that half of the rows, and nine in ten, stay within."""
    predicted = unseen.predictions()
    half, most = np.quantile(np.abs(unseen.y - predicted), [0.5, 0.9], method="higher")
    return {"residuals": pictures.residual_charts(unseen.y, predicted), "half": half, "most": most}
