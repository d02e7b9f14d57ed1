"""Cross-validating the candidates, and refitting the best on every row."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
# How a model declines a table, or says that an extra is not installed. Anything else is a bug.
_REFUSALS = (ValueError, MemoryError, ImportError)


@dataclass(frozen=True)
class Score:
    """A model's score on rows that it was not fitted to, and its spread between folds."""

    name: str
    value: float
    spread: float


@dataclass(frozen=True)
class Comparison:
    """The candidates' scores, best first, beside that of a model that ignores the features.

    `pipeline` is the best, fitted to every row.
    """

    metric: Metric
    n_folds: int
    scores: list[Score]
    baseline: Score
    best: Candidate
    pipeline: Pipeline
    notes: list[str]


def compare(
    data: Dataset, candidates: Sequence[Candidate], metric: Metric, seed: int, progress: Progress
) -> Comparison:
    """Score each candidate on the same folds, and refit the best. Those that fail are skipped.

    Scaling and categories are learnt inside each fold.
    """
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
    truth = [data.y[test] for test in folds]
    baseline = _score("baseline", metric, truth, guesses)
    scored = [(score, trial) for trial in trials if (score := trial.score(truth))]
    # The sort is stable, so a tie goes to the candidate that is listed first.
    scored.sort(key=lambda pair: -pair[0].value if metric.higher_is_better else pair[0].value)
    for place, (_, trial) in enumerate(scored):
        progress.update(f"{trial.candidate.name}, on every row")
        if (pipeline := trial.refit(data)) is not None:
            scores, notes = [score for score, _ in scored[place:]], _notes(trials)
            return Comparison(
                metric, len(folds), scores, baseline, trial.candidate, pipeline, notes
            )
    raise _no_model(trials)


def assign_folds(y: Array, stratify: bool, seed: int) -> Array:
    """Each row's fold. Rows are dealt out class by class, so a class of any size is spread."""
    order = np.random.default_rng(seed).permutation(len(y))
    if stratify:
        order = order[np.argsort(y[order], kind="stable")]
    fold_of = np.empty(len(y), dtype=np.intp)
    fold_of[order] = np.arange(len(y)) % min(_FOLDS, len(y) // 2)
    return fold_of


class _Trial:
    """One candidate's held-out predictions, fold by fold, or the error that ended them."""

    def __init__(self, candidate: Candidate, metric: Metric, seed: int) -> None:
        self.candidate = candidate
        self.failure: Exception | None = None
        self._predictions: list[Array] = []
        self._metric = metric
        self._seed = seed
        self._uncertified = 0

    def run_fold(self, X_train: Array, y_train: Array, X_test: Array) -> None:
        if self.failure is not None:
            return
        if (y_train == y_train[0]).all():
            # The only row of another class is being held out.
            self._predictions.append(_guess(y_train, len(X_test), self._metric))
            return
        with self._keeping_failure():
            with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
                model = self.candidate.build(self._seed).fit(X_train, y_train)
            self._predictions.append(_predict(model, X_test, self._metric))
            self._uncertified += model.certificate_.status in ("refuted", "undecided")

    def score(self, truth: list[Array]) -> Score | None:
        if self.failure is None:
            with self._keeping_failure(), np.errstate(all="ignore"):
                return _score(self.candidate.name, self._metric, truth, self._predictions)
        return None

    def refit(self, data: Dataset) -> Pipeline | None:
        """The candidate fitted to every row, behind the encoding that it needs."""
        encoder = clone(data.encoder)._learn(data.reading)
        encoder.target_ = data.target
        X = encoder._encode(data.reading.values)
        with self._keeping_failure():
            model = self.candidate.build(self._seed).fit(X, data.y)
            return Pipeline([("encoder", encoder), ("model", model)])
        return None

    def notes(self) -> list[str]:
        name, failure = self.candidate.name, self.failure
        if isinstance(failure, _REFUSALS):
            return [f"Skipped {name}: {one_line(failure) or type(failure).__name__}"]
        if failure is not None:
            return [
                f"Skipped {name}, which met a bug: {one_line(repr(failure))}. "
                f"--model {name} shows the traceback."
            ]
        if self._uncertified:
            return [f"{name} was not certified in {self._uncertified} of the folds."]
        return []

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failure = error


def _notes(trials: Sequence[_Trial]) -> list[str]:
    return [note for trial in trials for note in trial.notes()]


def _no_model(trials: Sequence[_Trial]) -> Exception:
    """The error for a run in which every candidate failed: bad input, unless one met a bug."""
    for trial in trials:
        if trial.failure is not None and not isinstance(trial.failure, _REFUSALS):
            return trial.failure
    return ValueError(" ".join(["No model could be fitted.", *_notes(trials)]))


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
    if not (np.isfinite(value) and np.isfinite(spread)):
        raise ValueError("Its predictions are too large to score. Look for an extreme cell.")
    return Score(name, value, float(spread))
