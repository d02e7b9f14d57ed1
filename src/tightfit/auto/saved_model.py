"""A model file, applied to a table's cells."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from tightfit.auto.dataset import labelled_rows, labels_of
from tightfit.core.types import Array, Data
from tightfit.storage.model_file import load
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.formats.cells import Cells
from tightfit.tables.frames import as_table
from tightfit.tables.reader import number_records
from tightfit.tables.reading import follow
from tightfit.tables.target import CLASSIFICATION, REGRESSION, Target


class SavedModel:
    """A model from `tightfit fit`, or one that was fitted to a data frame in Python.

    `model` is the part that takes what `features` returns, and `whole` is all of it.
    """

    def __init__(self, path: Path) -> None:
        self.model: Any = load(path)
        self.whole = self.model = getattr(self.model, "pipeline_", self.model)
        self._encoder: TableEncoder | None = None
        if not hasattr(self.model, "predict"):
            raise ValueError(f"{str(path)!r} holds no model that predicts.")
        if isinstance(self.model, Pipeline) and isinstance(self.model[0], TableEncoder):
            self._encoder, rest = self.model[0], self.model[1:]
            self.model = rest[0] if len(rest) == 1 else rest
        elif not hasattr(self.model, "feature_names_in_"):
            raise ValueError(
                f"The model in {str(path)!r} knows no column names. Make it with 'tightfit fit', "
                "or fit it to a data frame."
            )
        self._target: Target = getattr(self._encoder, "target_", None) or {}

    def features(self, cells: Cells) -> tuple[Data, list[str]]:
        """The model's input, and notes on what was skipped or could not be used."""
        frame, names = cells.frame, (self._encoder or self.model).feature_names_in_
        if cells.sparse:
            absent = {name for name in names if re.fullmatch("x[0-9]+", name)} - set(frame.columns)
            frame = frame.with_columns(pl.lit(0).alias(name) for name in absent)
        if self._encoder is not None:
            reading = self._encoder._follow(frame, cells.hints)
            return self._encoder._encode(reading), cells.notes + reading.notes
        reading = follow(as_table(frame), number_records(self.model), cells.hints)
        return pl.DataFrame(reading.values), cells.notes + reading.notes

    def labelled(self, cells: Cells, name: str | None) -> tuple[Cells, Array]:
        """The rows that have a target, in the column `name` or else the one it was fitted to."""
        if not (self._target or name):
            raise ValueError("This model does not record its target column. Name it with --target.")
        target = {"task": REGRESSION, **self._target, "name": name or self._target["name"]}
        if not self._target:
            target["percent_points"] = hasattr(self.model, "_percent_points_")
        if not self._target and is_classifier(self.model):
            classes = self.model.classes_.tolist()
            target.update(task=CLASSIFICATION, labels=list(map(str, classes)), classes=classes)
        hints = cells.hints.with_markers(getattr(self._encoder, "_markers_", None))
        cells, y = labelled_rows(replace(cells, hints=hints), target)
        if len(y) == 0:
            raise ValueError(f"No row has a usable value in the target column {target['name']!r}.")
        return cells, y

    def answers(self, X: Data, level: float) -> tuple[dict[str, Any], list[str]]:
        """`prediction`, with probabilities or an interval where the model has them; and notes."""
        predictions = self.model.predict(X)
        if predictions.ndim != 1:
            raise ValueError("This model predicts several targets at once; use it from Python.")
        columns: dict[str, Any] = {"prediction": self._spell(predictions)}
        if hasattr(self.model, "predict_proba"):
            names = (f"probability_{label}" for label in self._spell(self.model.classes_))
            columns.update(zip(names, self.model.predict_proba(X).T, strict=True))
        elif errors := self._target.get("errors"):
            # A new error is as likely to fall into any of the gaps between those seen.
            rank = math.ceil(round(level * (len(errors) + 1), 9))
            if rank > len(errors):
                return columns, [
                    f"The model saw too few rows to give an interval at --level {level:g}."
                ]
            columns.update(
                lower=predictions - errors[rank - 1], upper=predictions + errors[rank - 1]
            )
        elif hasattr(self.model, "predict_interval"):
            columns["lower"], columns["upper"] = self.model.predict_interval(X, level)
        return columns, []

    def not_covered(self) -> list[str]:
        """What `answers` relies on besides `model`, whose certificate says nothing of it."""
        encoding = ["the encoding of the columns"] * (self._encoder is not None)
        return encoding + ["the intervals that predict writes"] * ("errors" in self._target)

    def _spell(self, predictions: Array) -> list[Any]:
        labels = labels_of(self._target)
        return [labels.get(value, value) for value in predictions.tolist()]
