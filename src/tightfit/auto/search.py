"""Trials, and how the time budget is spent on them: the likeliest winners first."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from tightfit.auto.blend import members, views
from tightfit.auto.blend.weights import fit_weights
from tightfit.auto.candidates import LATE, Candidate, Params
from tightfit.auto.dataset import Dataset
from tightfit.auto.folds import FoldPlan
from tightfit.auto.scoring import HeldOut, constant_output, row_losses
from tightfit.core.compile.clock import WorkClock
from tightfit.core.deadline import OutOfTimeError, check_deadline, current_deadline
from tightfit.core.threads import thread_count, thread_pool
from tightfit.core.types import Array, Data
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.features.forms import CodedTable
from tightfit.tables.features.learning import CODED
from tightfit.tables.wording import one_line

# How a model declines a table, or says that an extra is not installed. Anything else is a bug.
_REFUSALS = (ValueError, MemoryError, ImportError)
# On so few rows the first trial finishes, whatever the budget.
FEWEST_ROWS = 1000
# Up to this many cells the folds run side by side, as one fit cannot keep several cores busy.
_SMALL_TABLE = 600_000
# A cautious guess at the cost of a boosted tree, and the share of a trial's time that it aims for.
_SECONDS_PER_CELL, _CELLS_PER_TREE, _FEWEST_ROUNDS, AIM = 1e-8, 30_000, 10, 0.6
# With this much of the blend's weight, a model is worth more settings, and more of its kind.
_PROMISING = 0.1
# A simple model ends the search with this share of the baseline's log loss, if it is near the best.
_SOLVED, _CLOSE = 0.03, 1.25

# Is told how many trials are done, of how many, and what is going on.
OnProgress = Callable[[int, int, str], None]


class Fold(NamedTuple):
    """A split's rows, encoded by what was learnt from its training rows alone."""

    X_train: Data
    y_train: Array
    X_test: Data
    y_test: Array
    view: views.View


class Outcome(NamedTuple):
    """A fold's outputs for its held-out rows, and an unfitted model that would repeat its fit.

    `kept` is the model itself with its view, where a blend may keep those. Boosting has `timed_out`
    if it was stopped by the clock.
    """

    outputs: Array
    template: Any = None
    status: str = "estimate"
    kept: tuple[Any, views.View] | None = None
    timed_out: bool = False


@dataclass(eq=False)
class Trial:
    """It ends with `outputs` and their `losses`, or with the `failure` that prevented them.

    The outputs have been multiplied by `factor`, where that calibrates them. Given a `template`, it
    fits copies of that model in place of the candidate's.
    """

    candidate: Candidate
    changes: Params
    seed: int
    n_classes: int
    log: members.LogScale | None = None
    template: Any = None
    factor: float = 1.0
    outcomes: list[Outcome] = field(default_factory=list)
    outputs: Array = field(default_factory=lambda: np.empty(0))
    losses: Array = field(default_factory=lambda: np.empty(0))
    failure: Exception | None = None

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def run_fold(self, fold: Fold, n_jobs: int | None, clock: WorkClock, aim: float) -> Outcome:
        """Fit to a fold's training rows and predict its others. Boosting aims for `aim` seconds."""
        check_deadline(current_deadline())
        X, y, X_test, y_test, view = fold
        if (y == y[0]).all():
            # The only row of another class is being held out.
            return Outcome(np.array([constant_output(y, self.n_classes)] * len(y_test)))
        if self.template is None:
            template = self.candidate.build(self.changes, self.seed, X, y)
        else:
            template = clone(self.template)
        model, kept, timed_out = with_threads(clone(template), n_jobs), None, False
        fit = partial(members.fit_model, model, (X, y), self.n_classes, self.log)
        if self.candidate.boosted and self.template is None:
            known = np.isin(y_test, y) if self.n_classes else np.ones(len(y_test), bool)
            fit = partial(fit, (X_test[known], y_test[known]) if known.any() else (X, y))
            cells = (X.size + _CELLS_PER_TREE) * max(1, self.n_classes * (self.n_classes > 2))
            timed_out = _boost_within(model, fit, cells * _SECONDS_PER_CELL, clock, aim)
            template.set_params(max_iter=model.n_iter_, early_stopping=False)
            kept = model, view
        else:
            fit()
        outputs = members.outputs_of(model, X_test, self.n_classes, self.log)
        return Outcome(outputs, template, model.certificate_.status, kept, timed_out)

    def collect(self, held: HeldOut) -> None:
        """Join the folds' outputs, and calibrate those that are no probabilities or means."""
        outputs = np.concatenate([outcome.outputs for outcome in self.outcomes])
        with np.errstate(all="ignore"):
            if not np.isfinite(row_losses(held.y, outputs).sum()):
                raise ValueError(
                    "Its predictions are NaN, or too large to score. Look for an extreme cell."
                )
        model = next(one.template for one in self.outcomes if one.template is not None)
        is_margin = hasattr(model, "decision_function") and not hasattr(model, "predict_proba")
        if self.template is None and self.log is not None and outputs.sum() > 0:
            # The exponential of a mean logarithm is below the mean.
            self.factor = float(np.clip(held.y.sum() / outputs.sum(), 0.9, 2.0))
        elif self.template is None and is_margin:
            found = fit_weights(outputs[None], held.y, np.zeros(self.n_classes), penalised=False)
            self.factor = max(float(found.values[0]), 1e-3)
        self.outputs = self.factor * outputs
        self.losses = row_losses(held.y, self.outputs)


def _boost_within(
    model: Any, fit: Callable[[], Any], per_round: float, clock: WorkClock, seconds: float
) -> bool:
    """Add rounds in stages, so that time cuts a fit short and does not lose it. True if it did."""
    most, done, end = model.max_iter, 0, clock.now() + seconds
    while True:
        started = clock.now()
        rounds = min(most - done, (end - started) / per_round)
        if done and rounds < min(done / 5, most - done):
            break
        model.set_params(max_iter=done + int(max(rounds, _FEWEST_ROUNDS)), warm_start=done > 0)
        fit()
        if model.n_iter_ < model.max_iter or model.n_iter_ >= most:
            break
        per_round, done = (clock.now() - started) / (model.n_iter_ - done), model.n_iter_
    model.set_params(warm_start=False)
    return bool(model.n_iter_ == done)


def with_threads(model: Any, n_jobs: int | None) -> Any:
    """The model, with this `n_jobs` if it has the parameter."""
    return model.set_params(n_jobs=n_jobs) if "n_jobs" in model.get_params() else model


def learn_encoder(data: Dataset, output: str, rows: Array | None) -> tuple[TableEncoder, Data]:
    """The table's encoder with this `output`, fitted to these rows, and their features."""
    reading = data.reading.rows(rows)
    encoder: TableEncoder = clone(data.encoder).set_params(output=output)._learn(reading)
    return encoder, encoder._encode(reading)


class Runner:
    """Runs trials on this machine, one at a time."""

    def __init__(
        self, seed: int, clock: WorkClock, n_jobs: int | None, data: Dataset, plan: FoldPlan
    ) -> None:
        self.data, self.plan, self.held = data, plan, HeldOut.of(data, plan)
        self.seed, self.clock, self._n_jobs = seed, clock, n_jobs
        self._is_small = len(plan.rows) * len(data.reading.values) <= _SMALL_TABLE
        self._side_by_side = thread_count(n_jobs) if self._is_small else 1
        self._folds: dict[str, list[Fold]] = {}

    def trial(self, candidate: Candidate, changes: Params) -> Trial:
        log = members.log_scale(self.data.places) if candidate.log else None
        return Trial(candidate, changes, self.seed, len(self.data.classes), log)

    def finish(self, trials: Sequence[Trial], seconds: Callable[[], float]) -> Iterator[Trial]:
        """Yield each trial when it has its outputs or its failure.

        `seconds()` is how long a trial that starts now may take.
        """
        for trial in self.run(trials, seconds):
            try:
                if trial.failure is None:
                    trial.collect(self.held)
            except ValueError as error:
                trial.failure = error
            yield trial

    def run(self, trials: Sequence[Trial], seconds: Callable[[], float]) -> Iterator[Trial]:
        """Give each trial its `outcomes` or its `failure`."""
        for trial in trials:
            end = self.clock.now() + seconds()
            try:
                # Only the final fit's warnings concern the user.
                with warnings.catch_warnings(action="ignore"):
                    folds = self.clock.run_until(end, partial(self.folds, trial.candidate.columns))
                    turns = math.ceil(len(folds) / self._side_by_side)
                    aim = AIM * (end - self.clock.now()) / turns
                    trial.outcomes = self._for_each(partial(self._run_fold, trial, end, aim), folds)
            except Exception as error:
                trial.failure = error
            yield trial

    def _run_fold(self, trial: Trial, end: float, aim: float, fold: Fold) -> Outcome:
        n_jobs = 1 if self._is_small else self._n_jobs
        return self.clock.run_until(end, lambda: trial.run_fold(fold, n_jobs, self.clock, aim))

    def _for_each(self, work: Callable[[Any], Any], folds: Sequence[Any]) -> list[Any]:
        if not self._is_small:
            return list(map(work, folds))
        with thread_pool(self._n_jobs) as workers:
            return workers.map(work, folds)

    def folds(self, columns: str) -> list[Fold]:
        """Every split in this form, encoded once for all the trials that take it."""
        if columns not in self._folds:
            if not self._is_small:
                self._folds.clear()
            self._folds[columns] = [self._encode(k, columns) for k in range(len(self.plan.folds))]
        return self._folds[columns]

    @cached_property
    def _coded(self) -> CodedTable:
        """Every fold has the same codes, so that their models can serve behind one encoder."""
        table: CodedTable = learn_encoder(self.data, CODED, self.plan.rows)[1]
        return table

    def _encode(self, k: int, columns: str) -> Fold:
        check_deadline(current_deadline())
        (train, test), y, together = self.plan.folds[k], self.data.places, self.plan.together
        if columns in views.LEARNT:
            own, other = (self._coded[np.searchsorted(self.plan.rows, r)] for r in (train, test))
            units = None if together is None else together[train]
            view, X = views.learn_view(columns, own, y[train], units, self.seed + k)
            return Fold(X, y[train], views.apply_view(view, other), y[test], view)
        encoder, X = learn_encoder(self.data, columns, train)
        return Fold(X, y[train], encoder._encode(self.data.reading.rows(test)), y[test], {})


class TrialSearch:
    """The trials of one run, for `candidates` that are listed simplest first."""

    def __init__(self, runner: Runner, candidates: Sequence[Candidate], show: OnProgress) -> None:
        tried = ([runner.trial(one, each) for each in ({}, *one.search)] for one in candidates)
        self._by_candidate = [own for own in tried if own[0].log or not own[0].candidate.needs_log]
        self._runner, self._show, self._end = runner, show, math.inf
        self._finished: list[Trial] = []
        self._promising: set[str] = set()

    def run(self, end: float, exhaustive: bool) -> None:
        """Try what there is time for. It ends at once if the first trial finds too many rows.

        Unless it is `exhaustive`, it tries only what still promises a gain.
        """
        self._end = end
        waiting = sorted(self._by_candidate, key=_turn)
        sure = [own for own in waiting if exhaustive or own[0].candidate.turn < LATE]
        for first, *_ in sure:
            self._run([first])
            if isinstance(first.failure, OutOfTimeError) and not self.succeeded():
                return
        started = [own for own in sure if not own[0].failure]
        for own in sorted(started, key=lambda own: own[0].loss):
            self._run(own[1:])
        if len(sure) == len(waiting) or self._is_solved():
            return
        self._weigh()
        for first, *others in (own for own in waiting if own not in sure):
            follows = first.candidate.follows
            is_cheap = len(self._runner.plan.rows) <= first.candidate.cheap_rows
            if not follows or is_cheap or any(f"({follows})" in name for name in self._promising):
                self._run([first])
                self._run(others if first.candidate.name in self._weigh() else [])

    def report(self, state: str) -> None:
        """Tell the caller how far the search is."""
        self._show(len(self._finished), sum(map(len, self._by_candidate)), state)

    def succeeded(self) -> list[Trial]:
        """The trials that have outputs, in the candidates' order."""
        return [t for trials in self._by_candidate for t in trials if self._has_outputs(t)]

    def _has_outputs(self, trial: Trial) -> bool:
        return trial in self._finished and trial.failure is None

    def ran_out_of_time(self) -> bool:
        return any(isinstance(trial.failure, OutOfTimeError) for trial in self._finished)

    def discard(self, candidate: Candidate, failure: Exception) -> None:
        """Withdraw a candidate whose last fit failed."""
        for trial in self._finished:
            if trial.candidate is candidate:
                trial.failure = failure

    def notes(self) -> list[str]:
        """What failed, was not certified, or was left out for want of time."""
        notes, untried, cut_short = [], [], []
        for trials in self._by_candidate:
            name, first = trials[0].candidate.name, trials[0]
            late = sum(isinstance(trial.failure, OutOfTimeError) for trial in trials)
            if best := best_of_each(list(filter(self._has_outputs, trials))):
                if count := sum(o.status in ("refuted", "undecided") for o in best[0].outcomes):
                    notes.append(f"{name} was not certified in {count} of the folds.")
                cut_short += [f"{late} of {name}'s {len(trials)}"] * bool(late)
            elif isinstance(first.failure, OutOfTimeError):
                untried.append(name)
            elif first.failure is not None:
                notes.append(_skipped(name, first.failure))
        short = [t.candidate.name for t in self.succeeded() if any(o.timed_out for o in t.outcomes)]
        losses = {"Skipped": untried, "Settings skipped": cut_short, "Stopped short": short}
        of_time = [f"{k} for want of time: {', '.join(own)}." for k, own in losses.items() if own]
        return notes + of_time + ["A larger --time-budget tries more."] * bool(of_time)

    def error(self) -> Exception:
        """The error for a run in which every trial failed: bad input, unless one met a bug."""
        for trial in self._finished:
            if trial.failure and not isinstance(trial.failure, (*_REFUSALS, OutOfTimeError)):
                return trial.failure
        return ValueError(" ".join(["No model could be fitted.", *self.notes()]))

    def _run(self, trials: Sequence[Trial]) -> None:
        for trial in self._runner.finish(trials, self._time_limit):
            self._finished.append(trial)
            self.report(f"tried {trial.candidate.name}")

    def _time_limit(self) -> float:
        """Most of what is left, so that one slow model leaves time for the next."""
        left = self._end - self._runner.clock.now()
        if self.succeeded():
            return 0.7 * left
        return math.inf if len(self._runner.plan.rows) <= FEWEST_ROWS else left / 2

    def _is_solved(self) -> bool:
        """Whether a simple model tells the classes apart all but surely, about as trees do."""
        trials = [trial for trial in self.succeeded() if trial.n_classes]
        simple = [trial.loss for trial in trials if not trial.candidate.only_blended]
        limits = [_SOLVED * self._runner.held.baseline_loss, *(_CLOSE * t.loss for t in trials)]
        return bool(simple) and min(simple) < min(limits)

    def _weigh(self) -> set[str]:
        """The candidates that have had some weight so far, or have been the best single model."""
        if trials := best_of_each(self.succeeded()):
            y, outputs = self._runner.held.y, np.array([trial.outputs for trial in trials])
            weights = fit_weights(outputs, y, constant_output(y, trials[0].n_classes)).values
            promising = [trial for trial, w in zip(trials, weights, strict=True) if w >= _PROMISING]
            singles = (trial for trial in trials if not trial.candidate.only_blended)
            promising += sorted(singles, key=lambda trial: trial.loss)[:1]
            self._promising |= {trial.candidate.name for trial in promising}
        return self._promising


def best_of_each(trials: Sequence[Trial], rows: Any = slice(None)) -> list[Trial]:
    """Each candidate's best trial on these rows, in the order given. A tie goes to the earlier."""
    by_name: dict[str, list[Trial]] = {}
    for trial in trials:
        by_name.setdefault(trial.candidate.name, []).append(trial)
    return [min(own, key=lambda trial: trial.losses[rows].mean()) for own in by_name.values()]


def _turn(trials: list[Trial]) -> tuple[float, float]:
    """Within a turn, models that scale go first, so that a slow one cannot crowd them out."""
    return trials[0].candidate.turn, -(trials[0].candidate.max_rows or math.inf)


def _skipped(name: str, failure: Exception) -> str:
    if isinstance(failure, _REFUSALS):
        return f"Skipped {name}: {one_line(failure) or type(failure).__name__}"
    return f"Skipped {name}, which met a bug: {one_line(repr(failure))}."
