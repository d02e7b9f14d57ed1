"""One candidate with one choice of settings, fitted fold by fold."""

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
from tightfit.core.deadline import check_deadline, current_deadline, time_limit
from tightfit.core.types import Array, Data
from tightfit.tables.encoder import TableEncoder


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
        uncertified = model.certificate_.status in ("refuted", "undecided")
        return Outcome(predictions, uncertified)

    def fit(self, data: Dataset, rows: Array | None = None) -> Pipeline:
        """The model as it is kept, behind the encoding that it needs."""
        encoder, X = _learn_encoder(data, self.candidate.columns, rows)
        encoder.target_, y = data.target, data.y if rows is None else data.y[rows]
        model = self.candidate.build(
            {**self.changes, **self.candidate.refit_params}, self.seed, X, y
        )
        return Pipeline([("encoder", encoder), ("model", model.fit(X, y))])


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
