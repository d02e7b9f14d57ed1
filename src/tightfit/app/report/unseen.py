"""The winner at work on rows that it was not fitted to, from which the report's figures come."""

import time
import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.pipeline import Pipeline

from tightfit.app import scoring
from tightfit.app.comparison import Comparison
from tightfit.app.dataset import Dataset
from tightfit.app.metrics import Metric
from tightfit.core.types import Array, Data

_SHUFFLED_ROWS = 2000
_SHUFFLES = 5
# Once this is spent, no further round of shuffles is begun.
_SHUFFLING_SECONDS = 10.0


@dataclass(frozen=True)
class Importance:
    """How much the score suffers when a column is shuffled, and how that varies by shuffle."""

    name: str
    loss: float
    spread: float


class Unseen:
    """The rows set aside, or where there are none, each fold's own. `y` is their target."""

    def __init__(self, data: Dataset, comparison: Comparison) -> None:
        self._parts: list[tuple[Pipeline, Array]] = []
        if comparison.holdout is not None:
            self._parts.append((comparison.holdout.pipeline, comparison.holdout.rows))
        else:
            with warnings.catch_warnings(action="ignore"):
                for train, test in comparison.plan.folds:
                    if (data.y[train] != data.y[train[0]]).any():
                        self._parts.append((comparison.winner.fit(data, train), test))
        self._data = data
        self.y = np.concatenate([data.y[rows] for _, rows in self._parts])

    def predictions(self) -> Array:
        """The model's answer for each row."""
        return np.concatenate([model.predict(X) for model, X in self._inputs()])

    def probabilities(self) -> Array | None:
        """A column for each class of the whole table, or None if the model gives none."""
        classes, blocks = np.unique(self._data.y), []
        for model, X in self._inputs():
            if not hasattr(model, "predict_proba"):
                return None
            block = np.zeros((len(X), len(classes)))
            block[:, np.searchsorted(classes, model.classes_)] = model.predict_proba(X)
            blocks.append(block)
        return np.vstack(blocks)

    def importances(self, metric: Metric, seed: int) -> list[Importance]:
        """Each column of the table that the model uses, the one that matters most first."""
        random, end = np.random.default_rng(seed), time.monotonic() + _SHUFFLING_SECONDS
        parts = [(pipe, random.permutation(rows)[:_SHUFFLED_ROWS]) for pipe, rows in self._parts]
        rows = np.concatenate([rows for _, rows in parts])
        table, y = self._data.reading.values[rows], self._data.y[rows]
        if not scoring.is_defined(metric, y):
            return []
        ends = np.cumsum([len(rows) for _, rows in parts])

        def gain(values: pl.DataFrame) -> float:
            answers = [
                scoring.predictions(pipe[-1], pipe[0]._encode(values[end - len(own) : end]), metric)
                for (pipe, own), end in zip(parts, ends, strict=True)
            ]
            return float(metric.gain(scoring.score(metric, [y], [np.concatenate(answers)]).value))

        whole = gain(table)
        rounds: list[list[float]] = []
        while not rounds or (len(rounds) < _SHUFFLES and time.monotonic() < end):
            order = random.permutation(len(y))
            rounds.append([whole - gain(table.with_columns(column[order])) for column in table])
        found = map(Importance, table.columns, np.mean(rounds, axis=0), np.std(rounds, axis=0))
        return sorted(found, key=lambda column: -column.loss)

    def _inputs(self) -> list[tuple[Data, Data]]:
        values = self._data.reading.values
        return [(pipe[-1], pipe[0]._encode(values[rows])) for pipe, rows in self._parts]
