"""Spending the time budget: every candidate once, and then other settings, best model first."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from tightfit.auto import scoring
from tightfit.auto.candidates import Candidate, Params
from tightfit.auto.dataset import Dataset
from tightfit.auto.folds import Split
from tightfit.auto.metrics import Metric
from tightfit.core.deadline import OutOfTimeError, check_deadline, current_deadline, time_limit
from tightfit.core.types import Array, Data
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.wording import one_line

# How a model declines a table, or says that an extra is not installed. Anything else is a bug.
_REFUSALS = (ValueError, MemoryError, ImportError)
# The rest of the budget is for scoring the winner on the rows set aside.
_SEARCH_SHARE = 0.85

# Is told how many trials are done, of how many, and what is going on.
OnProgress = Callable[[int, int, str], None]


class Fold(NamedTuple):
    """A split's rows, encoded by what was learnt from its training rows alone."""

    X_train: Data
    y_train: Array
    X_test: Data


class Outcome(NamedTuple):
    """One fold's predictions for its held-out rows, and whether its fit missed a certificate."""

    predictions: Array
    uncertified: bool = False


@dataclass(eq=False)
class Trial:
    """It ends with a `score`, or with the `failure` that prevented one."""

    candidate: Candidate
    changes: Params
    metric: Metric
    seed: int
    outcomes: list[Outcome] = field(default_factory=list)
    score: scoring.Score | None = None
    failure: Exception | None = None

    def run_fold(self, fold: Fold) -> Outcome:
        """Fit to a fold's training rows and predict its others."""
        check_deadline(current_deadline())
        X, y, X_test = fold
        if (y == y[0]).all():
            # The only row of another class is being held out.
            return Outcome(scoring.baseline_predictions(y, len(X_test), self.metric))
        # Only the final fit's warnings concern the user.
        with warnings.catch_warnings(action="ignore"):
            model = self.candidate.build(self.changes, self.seed, X, y).fit(X, y)
            predictions = scoring.predictions(model, X_test, self.metric)
        return Outcome(predictions, model.certificate_.status in ("refuted", "undecided"))

    def fit(self, data: Dataset, rows: Array | None = None) -> Pipeline:
        """The model as it is kept, behind the encoding that it needs."""
        encoder, X = _learn_encoder(data, self.candidate.columns, rows)
        encoder.target_, y = data.target, data.y if rows is None else data.y[rows]
        changes = {**self.changes, **self.candidate.refit_params}
        model = self.candidate.build(changes, self.seed, X, y).fit(X, y)
        return Pipeline([("encoder", encoder), ("model", model)])


class Runner:
    """Runs trials on this machine: one fit at a time, each on all the cores."""

    def __init__(self, data: Dataset, splits: Sequence[Split]) -> None:
        self._data, self._splits = data, splits
        self._folds: dict[str, list[Fold]] = {}

    def run(self, trials: Sequence[Trial], seconds: Callable[[], float]) -> Iterator[Trial]:
        """Give each trial its `outcomes` or its `failure`, and yield it when it has them.

        `seconds()` is how long a trial that starts now may take.
        """
        for trial in trials:
            try:
                with time_limit(seconds()):
                    check_deadline(current_deadline())
                    folds = self.folds(trial.candidate.columns)
                    trial.outcomes = [trial.run_fold(fold) for fold in folds]
            except Exception as error:
                trial.failure = error
            yield trial

    def folds(self, columns: str) -> list[Fold]:
        """Every split in this form, encoded once for all the trials that take it."""
        if columns not in self._folds:
            self._folds[columns] = [self._encode(split, columns) for split in self._splits]
        return self._folds[columns]

    def _encode(self, split: Split, columns: str) -> Fold:
        encoder, X = _learn_encoder(self._data, columns, split.train)
        X_test = encoder._encode(self._data.reading.rows(split.test))
        return Fold(X, self._data.y[split.train], X_test)


def _learn_encoder(data: Dataset, columns: str, rows: Array | None) -> tuple[TableEncoder, Data]:
    """The table's encoder in the form `columns`, fitted to these rows, and their features."""
    reading = data.reading.rows(rows)
    encoder: TableEncoder = clone(data.encoder).set_params(output=columns)._learn(reading)
    return encoder, encoder._encode(reading)


class TrialSearch:
    """The trials of one run. `truth` is y for each fold's held-out rows."""

    def __init__(
        self, runner: Runner, truth: list[Array], metric: Metric, show: OnProgress
    ) -> None:
        self.trials: list[Trial] = []
        self._by_candidate: list[list[Trial]] = []
        self._runner, self._truth, self._metric, self._show = runner, truth, metric, show
        self._finished, self._end = 0, math.inf

    def run(self, candidates: Sequence[Candidate], seconds: float, seed: int) -> None:
        """Try what `seconds` allow, and at least until one trial has a score."""
        self._end = time.monotonic() + _SEARCH_SHARE * seconds
        for candidate in candidates:
            changes = candidate.changes(self._metric.balances)
            trials = [Trial(candidate, one, self._metric, seed) for one in changes]
            self._by_candidate.append(trials)
            self.trials += trials
        others = {trials[0]: trials[1:] for trials in self._by_candidate}
        # Models that scale go first, so that a slow one cannot crowd them out.
        first = sorted(others, key=lambda trial: -(trial.candidate.max_rows or math.inf))
        self._run(first)
        self._run([more for trial in self.ranked(first) for more in others[trial]])

    def report(self, state: str) -> None:
        """Tell the caller how far the search is."""
        self._show(self._finished, len(self.trials), state)

    def ranked(self, trials: Sequence[Trial]) -> list[Trial]:
        """Those that have a score, best first. A tie goes to the earlier."""
        gains = {t: self._metric.gain(t.score.value) for t in trials if t.score is not None}
        return sorted(gains, key=lambda trial: -gains[trial])

    def best_of_each(self) -> list[Trial]:
        """Each candidate's best trial, in the candidates' order."""
        return [best for trials in self._by_candidate for best in self.ranked(trials)[:1]]

    def notes(self) -> list[str]:
        """What failed, was not certified, or was left out for want of time."""
        notes, untried, cut_short = [], [], []
        for trials in self._by_candidate:
            name, first = trials[0].candidate.name, trials[0]
            late = sum(isinstance(trial.failure, OutOfTimeError) for trial in trials)
            if best := self.ranked(trials)[:1]:
                if count := sum(outcome.uncertified for outcome in best[0].outcomes):
                    notes.append(f"{name} was not certified in {count} of the folds.")
                cut_short += [f"{late} of {name}'s {len(trials)}"] * bool(late)
            elif isinstance(first.failure, OutOfTimeError):
                untried.append(name)
            else:
                notes.append(_skipped(name, first.failure))
        if untried:
            notes.append(f"Skipped for want of time: {', '.join(untried)}.")
        if cut_short:
            notes.append(f"Settings skipped for want of time: {', '.join(cut_short)}.")
        return notes + ["A larger --time-budget tries more."] * bool(untried or cut_short)

    def error(self) -> Exception:
        """The error for a run in which every trial failed: bad input, unless one met a bug."""
        for trial in self.trials:
            if trial.failure and not isinstance(trial.failure, (*_REFUSALS, OutOfTimeError)):
                return trial.failure
        return ValueError(" ".join(["No model could be fitted.", *self.notes()]))

    def _run(self, trials: Sequence[Trial]) -> None:
        for trial in self._runner.run(trials, self._time_limit):
            if trial.failure is None:
                predicted = [outcome.predictions for outcome in trial.outcomes]
                try:
                    trial.score = scoring.score(self._metric, self._truth, predicted)
                except ValueError as error:
                    trial.failure = error
            self._finished += 1
            self.report(f"tried {trial.candidate.name}")

    def _time_limit(self) -> float:
        """Half of what is left, so that one slow model leaves time for the next."""
        if not self.ranked(self.trials):
            return math.inf
        left = self._end - time.monotonic()
        return left if self._finished == len(self.trials) - 1 else left / 2


def _skipped(name: str, failure: Exception | None) -> str:
    if isinstance(failure, _REFUSALS):
        return f"Skipped {name}: {one_line(failure) or type(failure).__name__}"
    return (
        f"Skipped {name}, which met a bug: {one_line(repr(failure))}. "
        f"--model {name} shows the traceback."
    )
