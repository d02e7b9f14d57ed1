"""Cross-validating the candidates, and refitting the best on every row."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from tightfit.app.candidates import Candidate
from tightfit.app.console import one_line
from tightfit.app.dataset import Dataset
from tightfit.app.metrics import Metric
from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.tables.target import CLASSIFICATION

_FOLDS = 5


@dataclass(frozen=True)
class Score:
    """A model's score on rows that it was not fitted to, and its spread between folds."""

    name: str
    value: float
    spread: float


@dataclass(frozen=True)
class Comparison:
    """The candidates' scores, best first, beside that of a model that ignores the features."""

    metric: Metric
    n_folds: int
    scores: list[Score]
    baseline: Score
    best: Candidate
    notes: list[str]


def compare(
    data: Dataset, candidates: Sequence[Candidate], metric: Metric, seed: int, progress: Progress
) -> Comparison:
    """Score each candidate on the same folds. Scaling and categories are learnt inside each."""
    fold_of = assign_folds(data.y, data.target["task"] == CLASSIFICATION, seed)
    folds = [np.flatnonzero(fold_of == fold) for fold in range(fold_of.max() + 1)]
    trials = [_Trial(candidate, metric, seed) for candidate in candidates]
    guesses = []
    for number, test in enumerate(folds):
        train = np.flatnonzero(fold_of != number)
        encoder = clone(data.encoder)._learn(data.reading, train)
        X_train, X_test = (encoder._encode(data.reading.values[rows]) for rows in (train, test))
        guesses.append(_guess(data.y[train], len(test), metric))
        for trial in trials:
            progress.update(f"{trial.candidate.name}, fold {number + 1} of {len(folds)}")
            trial.run_fold(X_train, data.y[train], X_test)
    notes = [note for trial in trials for note in trial.notes()]
    finished = {trial.candidate.name: trial for trial in trials if trial.failure is None}
    if not finished:
        raise ValueError(" ".join(["No model could be fitted.", *notes]))
    truth = [data.y[test] for test in folds]
    scores = [_score(name, metric, truth, trial.predictions) for name, trial in finished.items()]
    # The sort is stable, so a tie goes to the simpler model.
    scores.sort(key=lambda score: -score.value if metric.higher_is_better else score.value)
    baseline = _score("baseline", metric, truth, guesses)
    best = finished[scores[0].name].candidate
    return Comparison(metric, len(folds), scores, baseline, best, notes)


def refit(data: Dataset, candidate: Candidate, seed: int) -> Pipeline:
    """The candidate fitted to every row, behind the encoding that it needs."""
    encoder = clone(data.encoder)._learn(data.reading)
    encoder.target_ = data.target
    model = candidate.build(seed).fit(encoder._encode(data.reading.values), data.y)
    return Pipeline([("encoder", encoder), ("model", model)])


def assign_folds(y: Array, stratify: bool, seed: int) -> Array:
    """Each row's fold. Rows are dealt out class by class, so a class of any size is spread."""
    order = np.random.default_rng(seed).permutation(len(y))
    if stratify:
        order = order[np.argsort(y[order], kind="stable")]
    fold_of = np.empty(len(y), dtype=np.intp)
    fold_of[order] = np.arange(len(y)) % min(_FOLDS, len(y) // 2)
    return fold_of


class _Trial:
    """One candidate's held-out predictions, fold by fold."""

    def __init__(self, candidate: Candidate, metric: Metric, seed: int) -> None:
        self.candidate = candidate
        self.predictions: list[Array] = []
        self.failure: str | None = None
        self._metric = metric
        self._seed = seed
        self._uncertified = 0

    def run_fold(self, X_train: Array, y_train: Array, X_test: Array) -> None:
        if self.failure is not None:
            return
        if (y_train == y_train[0]).all():
            # The only row of another class is being held out.
            self.predictions.append(_guess(y_train, len(X_test), self._metric))
            return
        try:
            with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
                model = self.candidate.build(self._seed).fit(X_train, y_train)
            self.predictions.append(_predict(model, X_test, self._metric))
        except (ValueError, MemoryError) as error:
            self.failure = one_line(error)
        else:
            self._uncertified += model.certificate_.status in ("refuted", "undecided")

    def notes(self) -> list[str]:
        name = self.candidate.name
        if self.failure is not None:
            return [f"Skipped {name}: {self.failure}"]
        if self._uncertified:
            return [f"{name} was not certified in {self._uncertified} of the folds."]
        return []


def check_metric(metric: Metric, y: Array) -> None:
    """Refuse a metric that these targets do not define."""
    if metric.ranks:
        counts = np.unique(y, return_counts=True)[1]
        if len(counts) != 2 or counts.min() < 2:
            raise ValueError(f"--metric {metric.name} needs two classes, of two rows or more each.")


def _predict(model: Any, X: Array, metric: Metric) -> Array:
    if not metric.ranks:
        return np.asarray(model.predict(X))
    if hasattr(model, "decision_function"):
        return np.asarray(model.decision_function(X))
    return np.asarray(model.predict_proba(X)[:, 1])


def _guess(y_train: Array, n_rows: int, metric: Metric) -> Array:
    """What a model that ignores the features predicts: the commonest class, or the mean."""
    if metric.ranks:
        return np.zeros(n_rows)
    if metric.task != CLASSIFICATION:
        return np.full(n_rows, y_train.mean())
    classes, counts = np.unique(y_train, return_counts=True)
    return np.full(n_rows, classes[counts.argmax()])


def _score(name: str, metric: Metric, truth: list[Array], predictions: list[Array]) -> Score:
    """Pooled over all rows, which stays meaningful when a fold has two rows or lacks a class.

    Two models' rankings cannot be pooled, so those are averaged over the folds.
    """
    pairs = zip(truth, predictions, strict=True)
    if metric.ranks:
        by_fold = [metric(y, predicted) for y, predicted in pairs if (y != y[0]).any()]
        return Score(name, float(np.mean(by_fold)), float(np.std(by_fold)))
    spread = np.std([metric(y, predicted) for y, predicted in pairs])
    value = metric(np.concatenate(truth), np.concatenate(predictions))
    if not np.isfinite(value):
        raise ValueError("The target's values are too large to score. Use a larger unit.")
    return Score(name, value, float(spread))
