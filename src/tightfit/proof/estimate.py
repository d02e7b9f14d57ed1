"""Certificates of models that have no proof: a measurement, its interval, and whose rows it used.

A model keeps the `fingerprint` of its training or validation rows. `verify` calls a figure
in-sample, out-of-bag or validation only if the rows given have that fingerprint.
"""

import math
from typing import Any, Literal

import numpy as np
from scipy import special

from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate

Source = Literal["out-of-bag", "validation", "in-sample", "given"]

_LEVEL = 0.95
_IN_SAMPLE_NOTE = "The model was fitted on these rows, so expect worse on new ones."


def mean_estimate(
    losses: Array, weight: Array, metric: str, source: Source, **details: Any
) -> Certificate:
    """The weighted mean of one figure per row, such as a log loss, with Student's interval."""
    losses, weight = losses[weight > 0], weight[weight > 0]
    with np.errstate(all="ignore"):
        mean = _mean(losses, weight)
        margin = _margin(losses - mean, weight)
    low = max(mean - margin, 0.0) if losses.min() >= 0 else mean - margin
    return estimate(mean, (low, mean + margin), metric, source, weight, **details)


def accuracy_estimate(correct: Array, weight: Array, source: Source, **details: Any) -> Certificate:
    """The share of rows that are right, with Wilson's interval, which stays wide at 0 and 1."""
    share = _mean(correct, weight)
    interval = wilson_interval(share, effective_rows(weight))
    return estimate(share, interval, "accuracy", source, weight, error_rate=1 - share, **details)


def wilson_interval(share: float, n: float) -> tuple[float, float]:
    """The 95% interval of a share that was seen in `n` trials."""
    shrinkage = special.ndtri((1 + _LEVEL) / 2) ** 2 / n
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)
    return max(min(centre - margin, share), 0.0), min(max(centre + margin, share), 1.0)


def r2_estimate(
    y: Array, predicted: Array, weight: Array, source: Source, **details: Any
) -> Certificate:
    """R², averaged over the targets, with the delta method's interval."""
    y, predicted = (values.reshape(len(weight), -1)[weight > 0] for values in (y, predicted))
    weight = weight[weight > 0]
    scores, squared_errors, influence = [], [], np.zeros(len(y))
    for target, guess in zip(y.T.astype(np.float64), predicted.T, strict=True):
        error, centred = target - guess, target - target[0]
        centred -= _mean(centred, weight)
        unit = float(np.abs(centred).max())
        with np.errstate(over="ignore", invalid="ignore"):
            squared_errors.append(_mean(error**2, weight))
            if unit == 0:
                scores.append(float(not error.any()))
                continue
            missed, spread = (error / unit) ** 2, (centred / unit) ** 2
            variance = _mean(spread, weight)
            scores.append(1 - _mean(missed, weight) / variance)
            influence += (missed - (1 - scores[-1]) * spread) / variance
    score, margin = float(np.mean(scores)), _margin(influence / len(scores), weight)
    details["mean_squared_error"] = float(np.mean(squared_errors))
    interval = score - margin, min(score + margin, 1.0)
    return estimate(score, interval, "R²", source, weight, **details)


def estimate(
    value: float,
    interval: tuple[float, float] | None,
    metric: str,
    source: Source,
    weight: Array,
    **details: Any,
) -> Certificate:
    """The record of a measurement on rows of this weight. A `note` in `details` is a sentence."""
    rows = int(np.count_nonzero(weight))
    subject = f"the {metric} on the rows given" if source == "given" else f"the {source} {metric}"
    figures: dict[str, Any] = {"metric": metric, "source": source, "rows": rows}
    extent = f"{rows:,} row{'s' * (rows != 1)}"
    if interval is not None and all(map(math.isfinite, interval)):
        figures |= {"interval": (float(interval[0]), float(interval[1])), "level": _LEVEL}
        extent = f"{_LEVEL:.0%} interval {interval[0]:.4g} to {interval[1]:.4g}, from {extent}"
    if source == "in-sample":
        details["note"] = f"{_IN_SAMPLE_NOTE} {details.get('note', '')}".rstrip()
    figures["claim"] = f"{subject} is {value:.4g} ({extent})."
    return Certificate(kind="estimate", status="estimate", value=value, details=figures | details)


def effective_rows(weight: Array) -> float:
    """Kish's figure: how many equal rows would say as much. It ignores the weights' scale."""
    relative = weight / weight.max()
    return float(relative.sum() ** 2 / (relative**2).sum())


def _mean(values: Array, weight: Array) -> float:
    return float(np.average(values, weights=weight / weight.max()))


def _margin(deviations: Array, weight: Array) -> float:
    """Half the interval of a weighted mean, from the rows' deviations from it."""
    n, unit = effective_rows(weight), float(np.abs(deviations).max())
    if n <= 1 or not math.isfinite(unit):
        return math.inf
    variance = _mean((deviations / (unit or 1)) ** 2, (weight / weight.max()) ** 2)
    return float(special.stdtrit(n - 1, (1 + _LEVEL) / 2) * unit * math.sqrt(variance / (n - 1)))
