"""The winner at work on rows that it was not fitted to, from which the report's figures come."""

import warnings

import numpy as np
from sklearn.pipeline import Pipeline

from tightfit.auto.comparison import Comparison
from tightfit.auto.dataset import Dataset
from tightfit.core.types import Array, Data


class Unseen:
    """The rows set aside, or where there are none, each fold's own. `y` is their target.

    `parts` pairs each fitted pipeline with the rows that it has not seen.
    """

    def __init__(self, data: Dataset, comparison: Comparison) -> None:
        self.parts: list[tuple[Pipeline, Array]] = []
        if comparison.holdout is not None:
            self.parts.append((comparison.holdout.pipeline, comparison.holdout.rows))
        else:
            with warnings.catch_warnings(action="ignore"):
                for train, test in comparison.plan.folds:
                    if (data.y[train] != data.y[train[0]]).any():
                        self.parts.append((comparison.winner.fit(data, train), test))
        self.data = data
        self.y = np.concatenate([data.y[rows] for _, rows in self.parts])

    def predictions(self) -> Array:
        """The model's answer for each row."""
        return np.concatenate([model.predict(X) for model, X in self._inputs()])

    def probabilities(self) -> Array | None:
        """A column for each class of the whole table, or None if the model gives none."""
        classes, blocks = np.unique(self.data.y), []
        for model, X in self._inputs():
            if not hasattr(model, "predict_proba"):
                return None
            block = np.zeros((len(X), len(classes)))
            block[:, np.searchsorted(classes, model.classes_)] = model.predict_proba(X)
            blocks.append(block)
        return np.vstack(blocks)

    def _inputs(self) -> list[tuple[Data, Data]]:
        values = self.data.reading.values
        return [(pipe[-1], pipe[0]._encode(values[rows])) for pipe, rows in self.parts]
