"""Predictions as scores, with their spread between folds or their interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import norm, t

from tightfit.auto.metrics import CLASSIFICATION, Metric
from tightfit.core.types import Array, Data
from tightfit.proof.estimate import wilson_interval
from tightfit.tables.wording import quoted

_RESAMPLES = 200
_FEWEST_UNITS = 5
# With one class this many times as common as another, accuracy barely sees the rarer.
_IMBALANCE = 4


@dataclass(frozen=True)
class Score:
    """A score on rows that the model was not fitted to, over all folds and in each."""

    value: float
    by_fold: Array

    @property
    def spread(self) -> float:
        return float(np.std(self.by_fold))


def check_metric(metric: Metric, y: Array) -> list[str]:
    """Refuse a metric that these targets do not define, and warn of one that would mislead."""
    if metric.task != CLASSIFICATION:
        return []
    classes, counts = np.unique(y, return_counts=True)
    if metric.ranks and (len(counts) != 2 or counts.min() < 2):
        raise ValueError(f"--metric {metric.name} needs two classes, of two rows or more each.")
    if metric.name != "accuracy" or counts.max() < _IMBALANCE * counts.min():
        return []
    common, rare = (quoted(str(classes[i])) for i in (counts.argmax(), counts.argmin()))
    return [
        f"Warning: accuracy may mislead here. Always answering {common} scores "
        f"{counts.max() / len(y):.3f}, and never finding {rare} costs only "
        f"{counts.min() / len(y):.2g}. --metric balanced_accuracy counts each class the same."
    ]


def predictions(model: Any, X: Data, metric: Metric) -> Array:
    """What `metric` reads of a model: its answers, or its ranking of the rows."""
    if not metric.ranks:
        return np.asarray(model.predict(X))
    if hasattr(model, "decision_function"):
        return np.asarray(model.decision_function(X))
    return np.asarray(model.predict_proba(X)[:, 1])


def baseline_predictions(y_train: Array, n_rows: int, metric: Metric) -> Array:
    """What a model that ignores the features predicts: the commonest class, or the mean."""
    if metric.ranks:
        return np.zeros(n_rows)
    if metric.task != CLASSIFICATION:
        return np.full(n_rows, y_train.mean())
    classes, counts = np.unique(y_train, return_counts=True)
    return np.full(n_rows, classes[counts.argmax()])


def score(metric: Metric, truth: Sequence[Array], predicted: Sequence[Array]) -> Score:
    """Pooled over all rows, which stays meaningful when a fold has two rows or lacks a class.

    Two models' rankings cannot be pooled, so those are averaged over the folds.
    """
    pairs = [_as_numbers(y, answers, metric) for y, answers in zip(truth, predicted, strict=True)]
    with np.errstate(all="ignore"):
        by_fold = np.array([metric(*pair) for pair in pairs if is_defined(metric, pair[0])])
        if not len(by_fold):
            raise ValueError(f"No fold has enough different rows to define {metric.name}.")
        pooled = _as_numbers(np.concatenate(truth), np.concatenate(predicted), metric)
        value = float(by_fold.mean()) if metric.ranks else metric(*pooled)
        if not (np.isfinite(value) and np.isfinite(by_fold.std())):
            raise ValueError("Its predictions are too large to score. Look for an extreme cell.")
    return Score(value, by_fold)


def is_defined(metric: Metric, y: Array) -> bool:
    """A ranking needs both classes, and R² two rows."""
    return bool((y != y[0]).any()) if metric.ranks else len(y) > 1 or metric.name != "r2"


def within_noise(simpler: Score, best: Score, metric: Metric) -> bool:
    """Whether `best` leads by at most one standard error of the difference between folds.

    Folds share training rows, so the usual variance is too small; this is Nadeau and Bengio's.
    """
    differences, count = best.by_fold - simpler.by_fold, len(best.by_fold)
    error = np.std(differences, ddof=1) * np.sqrt(1 / count + 1 / (count - 1)) if count > 1 else 0
    return bool(metric.gain(best.value - simpler.value) <= error)


def interval(
    metric: Metric, y: Array, predicted: Array, groups: Array | None, seed: int
) -> tuple[float, float] | None:
    """A 95% interval: Wilson's for accuracy, or else a bootstrap of rows or of whole groups.

    None where there are too few groups to show how they differ.
    """
    y, predicted = _as_numbers(y, predicted, metric)
    value = metric(y, predicted)
    if metric.name == "accuracy" and groups is None:
        return wilson_interval(value, len(y))
    unit = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    random, n_units = np.random.default_rng(seed), unit.max() + 1
    if n_units < _FEWEST_UNITS:
        return None
    values = [value]
    for _ in range(_RESAMPLES):
        draws = np.bincount(random.integers(n_units, size=n_units), minlength=n_units)
        rows = np.repeat(np.arange(len(y)), draws[unit])
        if is_defined(metric, y[rows]):
            values.append(metric(y[rows], predicted[rows]))
    # Plain percentiles are too narrow for few units, as z is in place of Student's t.
    tail = norm.cdf(t.ppf(0.025, n_units - 1) * np.sqrt(n_units / (n_units - 1)))
    low, high = np.quantile(values, [tail, 1 - tail])
    if metric.task == CLASSIFICATION:
        # If a rare class's few rows are all right, so is every resample of them.
        least, most = wilson_interval(value, _effective_rows(metric, y))
        low, high = min(low, least), max(high, most)
    return float(low), float(high)


def _effective_rows(metric: Metric, y: Array) -> float:
    """How many rows a plain share would need to vary as much as this metric can."""
    counts = np.unique(y, return_counts=True)[1]
    if metric.ranks:
        return float(counts.min())
    return float(len(counts) ** 2 / (1 / counts).sum()) if metric.balances else len(y)


def _as_numbers(y: Array, predicted: Array, metric: Metric) -> tuple[Array, Array]:
    """Labels as codes, which scikit-learn's metrics read many times faster than text."""
    if metric.task != CLASSIFICATION:
        return y, predicted
    if metric.ranks:
        return np.unique(y, return_inverse=True)[1], predicted
    codes = np.unique(np.concatenate([y, predicted]), return_inverse=True)[1]
    return codes[: len(y)], codes[len(y) :]
