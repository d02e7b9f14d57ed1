"""A model file, applied to a table's cells."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from tightfit.core.types import Array, Data
from tightfit.storage.model_file import load
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.formats.cells import Cells
from tightfit.tables.formats.typed_files import is_libsvm_feature
from tightfit.tables.meanings import Hints
from tightfit.tables.reading import follow
from tightfit.tables.target import CLASSIFICATION, REGRESSION, Target


class SavedModel:
    """A model from `tightfit fit`, or one that was fitted to a data frame in Python.

    `model` is the part that takes what `features` returns.
    """

    def __init__(self, path: Path) -> None:
        self.model: Any = load(path)
        self._encoder: TableEncoder | None = None
        if not hasattr(self.model, "predict"):
            raise ValueError(f"{str(path)!r} holds no model that predicts.")
        if isinstance(self.model, Pipeline) and isinstance(self.model[0], TableEncoder):
            self._encoder, self.model = self.model[0], self.model[1:]
        elif not hasattr(self.model, "feature_names_in_"):
            raise ValueError(
                f"The model in {str(path)!r} knows no column names. Make it with 'tightfit fit', "
                "or fit it to a data frame."
            )
        self._target = None if self._encoder is None else self._encoder.target_

    def features(self, cells: Cells, hints: Hints) -> tuple[Data, list[str]]:
        """The model's input, and notes on cells that it could not use."""
        frame = cells.frame
        names = (self.model if self._encoder is None else self._encoder).feature_names_in_
        if cells.sparse:
            absent = set(filter(is_libsvm_feature, names)).difference(frame.columns)
            frame = frame.with_columns(pl.lit("0").alias(name) for name in absent)
        if self._encoder is not None:
            reading = self._encoder._follow(frame, hints)
            return self._encoder._encode(reading.values), reading.notes
        columns = [{"name": str(name), "kind": "number", "decimal": None} for name in names]
        reading = follow(frame, columns, hints)
        return reading.values, reading.notes

    def markers(self, hints: Hints) -> Sequence[str]:
        """The values that mean missing: those of the training table, and those in `hints`."""
        return (hints if self._encoder is None else self._encoder._with_markers(hints)).missing

    def target(self, name: str | None) -> Target:
        """How to read the target, from the column `name` or else the one it was fitted to."""
        if self._target is not None:
            return {**self._target, "name": name or self._target["name"]}
        if name is None:
            raise ValueError("This model does not record its target column. Name it with --target.")
        if not is_classifier(self.model):
            return {"name": name, "task": REGRESSION, "decimal": None}
        classes = self.model.classes_.tolist()
        labels = [str(value) for value in classes]
        return {"name": name, "task": CLASSIFICATION, "labels": labels, "classes": classes}

    @property
    def errors(self) -> list[float]:
        """The rising sizes of its errors on rows that it had not seen, where `fit` kept them."""
        return list((self._target or {}).get("errors", ()))

    def spell(self, predictions: Array) -> list[str]:
        """Predictions as text: labels as the training table spelled them, numbers in full."""
        if predictions.ndim != 1:
            raise ValueError("This model predicts several targets at once; use it from Python.")
        target = self._target or {}
        labels = dict(zip(target.get("classes", ()), target.get("labels", ()), strict=True))
        return [labels.get(value) or str(value) for value in predictions.tolist()]
