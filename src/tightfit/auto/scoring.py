"""Outputs for held-out rows as losses and scores, with their spread or their interval.

An output is a number, or a row of the classes' log-probabilities up to a constant. Where there are
classes, y holds their places.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special
from scipy.stats import norm, rankdata, t

from tightfit.auto.dataset import Dataset
from tightfit.auto.folds import FoldPlan
from tightfit.auto.metrics import CLASSIFICATION, Metric
from tightfit.core.types import Array
from tightfit.proof.estimate import wilson_interval

_RESAMPLES = 200
_FEWEST_UNITS = 5


@dataclass(frozen=True)
class HeldOut:
    """The `rows` that the folds hold out, fold after fold, each with its y and its `fold`.

    `baseline` has the outputs of a model that ignores the features. Rows with one code in `units`
    depend on each other. Quantities are measured from `origins`: in time order their period's mean,
    so that R² gives no credit for telling one period from another.
    """

    rows: Array
    y: Array
    fold: Array
    units: Array | None
    baseline: Array
    origins: Array | float = 0.0

    @classmethod
    def of(cls, data: Dataset, plan: FoldPlan) -> Self:
        sizes = [len(fold.test) for fold in plan.folds]
        rows = np.concatenate([fold.test for fold in plan.folds])
        constants = [constant_output(data.places[a], len(data.classes)) for a, _ in plan.folds]
        units = None if plan.units is None else np.unique(plan.units[rows], return_inverse=True)[1]
        fold = np.repeat(np.arange(len(sizes)), sizes)
        held = cls(rows, data.places[rows], fold, units, np.array(constants)[fold])
        if data.times is None or len(data.classes) or min(sizes) < _FEWEST_UNITS:
            return held
        return replace(held, origins=(np.bincount(fold, held.y) / sizes)[fold])

    @cached_property
    def by_fold(self) -> list[Array]:
        """A mask for each fold."""
        return [self.fold == k for k in range(self.fold[-1] + 1)]

    @cached_property
    def baseline_loss(self) -> float:
        return self.loss(self.baseline)

    def loss(self, outputs: Array) -> float:
        """The log loss or the mean squared error."""
        return float(row_losses(self.y, outputs).mean())

    def crossed(self, answer: Callable[[Array, Array], Array]) -> Array:
        """`answer(others, own)` for each fold, so that no row judges what it helped choose."""
        alone = len(self.by_fold) == 1
        return np.concatenate([answer(own if alone else ~own, own) for own in self.by_fold])

    def compared(self, metric: Metric, outputs: Array, shifts: Any = 0.0) -> tuple[Array, Array]:
        """What `metric` compares. `shifts` are added to the outputs before a class is chosen."""
        if metric.task != CLASSIFICATION:
            return self.y - self.origins, outputs - self.origins
        if metric.is_loss:
            return self.y, row_losses(self.y, outputs)
        odds = outputs[:, 1] - outputs[:, 0]
        return self.y, odds if metric.ranks else (outputs + shifts).argmax(axis=1)

    def score(self, metric: Metric, outputs: Array, shifts: Any) -> tuple[float, float]:
        """The score of all rows, and the spread of the folds' own.

        A pooled score stays meaningful when a fold has two rows or lacks a class. But two models'
        rankings cannot be pooled, so those are averaged over the folds.
        """
        y, predicted = self.compared(metric, outputs, shifts)
        folds = [own for own in self.by_fold if is_defined(metric, y[own])]
        if not folds:
            raise ValueError(f"No fold has enough different rows to define {metric.name}.")
        each = np.array([measure(metric, y[own], predicted[own]) for own in folds])
        overall = float(each.mean()) if metric.ranks else measure(metric, y, predicted)
        return overall, float(each.std())

    def auc(self, outputs: Array) -> float | None:
        """Each class against the rest, averaged over the classes and the folds that allow it."""
        logs = special.log_softmax(outputs, axis=1)
        folds = [(self.y[own], logs[own]) for own in self.by_fold if np.ptp(self.y[own])]
        found = [_auc(y == k, own[:, k]) for y, own in folds for k in np.unique(y)]
        return float(np.mean(found)) if found else None


def measure(metric: Metric, y: Array, answers: Array) -> float:
    """scikit-learn's figure. Its checks of the input would take most of a small fit's time."""
    if metric.ranks:
        return _auc(y == 1, answers)
    if metric.balances:
        sizes = np.bincount(y)
        # A fold may lack a rare class, which should not then count as a failure.
        seen, found = np.flatnonzero(sizes), np.bincount(y, y == answers)
        if metric.name == "f1_macro":
            sizes = (sizes + np.bincount(answers, minlength=len(sizes))[: len(sizes)]) / 2
        return float(np.mean(found[seen] / sizes[seen]))
    if metric.task == CLASSIFICATION:
        return float(np.mean(answers if metric.is_loss else y == answers))
    if metric.name == "mae":
        return float(np.abs(y - answers).mean())
    error, variance = float(np.mean((y - answers) ** 2)), float(y.var())
    if metric.name == "rmse":
        return math.sqrt(error)
    return 1 - error / variance if variance else float(not error)


def _auc(is_positive: Array, scores: Array) -> float:
    count = is_positive.sum()
    return float((rankdata(scores)[is_positive].mean() - (count + 1) / 2) / (len(scores) - count))


def constant_output(y: Array, n_classes: int) -> Array:
    """The mean, or the logarithms of the classes' shares."""
    if not n_classes:
        return np.asarray(y.mean())
    return np.asarray(np.log((np.bincount(y, minlength=n_classes) + 0.01) / len(y)))


def row_losses(y: Array, outputs: Array) -> Array:
    """Each row's squared error or log loss."""
    if outputs.ndim == 1:
        return np.asarray((y - outputs) ** 2)
    return np.asarray(-special.log_softmax(outputs, axis=1)[np.arange(len(y)), y])


def paired_difference(better: Array, worse: Array, units: Array | None) -> tuple[float, float]:
    """By how much the mean of the `better` losses is lower, and the standard error of that."""
    differences = worse - better
    mean, scale = float(differences.mean()), float(np.abs(differences).max()) or 1.0
    totals = (differences - mean) / scale
    totals = totals if units is None else np.bincount(units, totals)
    return mean, scale * float(np.linalg.norm(totals)) / len(differences)


def is_defined(metric: Metric, y: Array) -> bool:
    """A ranking needs both classes, and R² two rows."""
    return bool((y != y[0]).any()) if metric.ranks else len(y) > 1 or metric.name != "r2"


def interval(
    metric: Metric, y: Array, predicted: Array, groups: Array | None, seed: int
) -> tuple[float, float] | None:
    """A 95% interval: Wilson's for accuracy, or else a bootstrap of rows or of whole groups.

    None where there are too few groups to show how they differ.
    """
    value = measure(metric, y, predicted)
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
            values.append(measure(metric, y[rows], predicted[rows]))
    # Plain percentiles are too narrow for few units, as z is in place of Student's t.
    tail = norm.cdf(t.ppf(0.025, n_units - 1) * np.sqrt(n_units / (n_units - 1)))
    low, high = np.quantile(values, [tail, 1 - tail])
    if metric.task == CLASSIFICATION and not metric.is_loss:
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
