"""A model file, applied to a table's cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.pipeline import Pipeline

from tightfit.auto.blend.members import class_scores
from tightfit.auto.dataset import find_class, labelled_rows, spelled
from tightfit.auto.explain.contributions import Explainer
from tightfit.auto.guards.checks import SUBJECTS
from tightfit.auto.saved import intervals
from tightfit.auto.search import OnProgress
from tightfit.auto.summary import Record
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import SeenRows
from tightfit.storage.model_file import load
from tightfit.tables.columns import is_named_like_id
from tightfit.tables.drift import Drift
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.formats.cells import Cells
from tightfit.tables.frames import as_table, find_column, match_name
from tightfit.tables.reader import frame_records
from tightfit.tables.reading import Values, read_new_rows
from tightfit.tables.target import CLASSIFICATION, REGRESSION, Target
from tightfit.tables.text import Strings, is_missing
from tightfit.tables.wording import first_few, quoted

_LONGEST_CELL = 60


@dataclass(frozen=True)
class NewTable:
    """A table's cells, the model's input X, and notes on what could not be used.

    Behind a `TableEncoder` it also has the `coded` rows, and the columns that have drifted.
    """

    frame: pl.DataFrame
    X: Data
    notes: list[str]
    coded: Any = None
    drifts: Sequence[Drift] = ()

    @property
    def warnings(self) -> list[str]:
        return [f"Warning: {one.sentence}" for one in self.drifts]


class SavedModel:
    """A model from `tightfit fit`, or one that was fitted to a data frame in Python.

    `model` is the part that takes a `NewTable`'s X, and `whole` is all of it. `labels` are its
    classes, as the training table spelled them.
    """

    def __init__(self, path: Path) -> None:
        self.model: Any = load(path)
        self.whole = self.model = getattr(self.model, "pipeline_", self.model)
        self.encoder: TableEncoder | None = None
        if not hasattr(self.model, "predict"):
            raise ValueError(f"{str(path)!r} holds no model that predicts.")
        if isinstance(self.model, Pipeline) and isinstance(self.model[0], TableEncoder):
            self.encoder, rest = self.model[0], self.model[1:]
            self.model = rest[0] if len(rest) == 1 else rest
        elif not hasattr(self.model, "feature_names_in_"):
            raise ValueError(
                f"The model in {str(path)!r} knows no column names. Make it with 'tightfit fit', "
                "or fit it to a data frame."
            )
        self._target: Target = getattr(self.encoder, "target_", None) or {}
        self.record: Record = getattr(self.encoder, "record_", None) or {}
        self._classes: list[Any] = getattr(self.model, "classes_", np.empty(0)).tolist()
        self.labels = list(map(str, spelled(self._classes, self._target)))
        # A file of format 1 keeps its errors with the target.
        self._has_intervals = "intervals" in self.record or bool(self._target.get("errors"))

    def read(self, cells: Cells) -> NewTable:
        """A table's rows as the model takes them."""
        frame = cells.frame
        if self.encoder is None:
            reading = read_new_rows(as_table(frame), frame_records(self.model), cells.hints)
            X = pl.DataFrame({name: self._column(name, v) for name, v in reading.values.items()})
            return NewTable(frame, X, cells.notes + reading.notes)
        reading = self.encoder._read_new_rows(frame, cells.hints)
        table = self.encoder._code(reading)
        X, drifts = table.features(self.encoder._output_), self.encoder._drifts(reading, table)
        return NewTable(frame, X, cells.notes + reading.notes, table, drifts)

    def _column(self, name: str, values: Values) -> Any:
        if not isinstance(values, Strings):
            return values
        # An imputer of scikit-learn would pass over a None if it was fitted to NaN, or the reverse.
        if isinstance(self.model, Pipeline) and is_missing(values).any():
            raise ValueError(
                f"{quoted(name)} has missing text, and how this pipeline marks that is not known. "
                "Use it from Python, or fit one that starts with a TableEncoder."
            )
        return values.series()

    def broken_columns(self, rows: NewTable) -> list[str]:
        """The influential columns in which the file is plainly at fault."""
        broken = [one.column for one in rows.drifts if one.broken]
        return [name for name in broken if Explainer(self.whole).is_influential(name, rows.coded)]

    def labelled(self, cells: Cells, name: str | None) -> tuple[Cells, Array]:
        """The rows that have a target, in the column `name` or else the one it was fitted to."""
        if not (self._target or name):
            raise ValueError("This model does not record its target column. Name it with --target.")
        target = {"task": REGRESSION, **self._target, "name": name or self._target["name"]}
        if not self._target:
            target["percent_points"] = hasattr(self.model, "_percent_points_")
            if self._classes:
                target.update(task=CLASSIFICATION, labels=self.labels, classes=self._classes)
        hints = cells.hints.with_markers(getattr(self.encoder, "_markers_", None))
        cells, y = labelled_rows(replace(cells, hints=hints), target)
        if len(y) == 0:
            raise ValueError(f"No row has a usable value in the target column {target['name']!r}.")
        return cells, y

    def _keys(self, rows: NewTable, y: Array) -> Array:
        places = np.searchsorted(sorted(self._target["classes"]), y) if self.labels else y
        return np.asarray(rows.coded.keys(places))

    def fitted_rows(self, rows: NewTable, y: Array) -> tuple[Data, Array]:
        """X and y, or if the fit had time for only a sample of this very table, those rows."""
        if "sample" not in self.record or not self.was_fitted_to(rows, y, None):
            return rows.X, y
        order = self._keys(rows, y).argsort(kind="stable")
        own = order[np.isin(np.arange(len(y)), self.record["sample"])]
        return rows.X[own], y[own]

    def was_fitted_to(self, rows: NewTable, y: Array, found: Certificate | None) -> bool | None:
        """None if the model cannot tell. `found` is its certificate on these rows."""
        if "fingerprint" in self.record:
            seen = SeenRows.of_keys(self._keys(rows, y))
            return bool(seen.fingerprint == self.record["fingerprint"])
        if found is None or not hasattr(self.model, "certificate_"):
            return None
        if stored := self.model.certificate_.details.get("fingerprint"):
            return bool(stored == found.details.get("fingerprint"))
        return found.details["source"] != "given" if "source" in found.details else None

    def predict(self, X: Data) -> Array:
        """A class or a number for each row."""
        predictions: Array = self.model.predict(X)
        if predictions.ndim != 1:
            raise ValueError("This model predicts several targets at once; use it from Python.")
        return predictions

    def answers(self, rows: NewTable, level: float) -> tuple[dict[str, Any], list[str]]:
        """`prediction`, with probabilities or an interval where the model has them; and notes."""
        predictions = self.predict(rows.X)
        columns: dict[str, Any] = {"prediction": spelled(predictions.tolist(), self._target)}
        if hasattr(self.model, "predict_proba"):
            names = (f"probability_{label}" for label in self.labels)
            columns.update(zip(names, self.model.predict_proba(rows.X).T, strict=True))
        elif self._has_intervals:
            lower, upper = intervals.bounds(self.whole[0], rows.coded, predictions, level)
            if np.isinf(upper - lower).any():
                return columns, [f"The model saw too few rows for an interval at --level {level}."]
            columns.update(lower=lower, upper=upper)
        elif hasattr(self.model, "predict_interval"):
            columns["lower"], columns["upper"] = self.model.predict_interval(rows.X, level)
        return columns, []

    def ranking(self, rows: NewTable, label: str | None) -> tuple[Array, str]:
        """The rows' order, from the highest prediction or the likeliest of a class; and a note."""
        if label is None and not self.labels:
            return np.argsort(-self.predict(rows.X), kind="stable"), "Ranked by prediction."
        if label is None and len(self.labels) > 2:
            raise ValueError(f"--rank needs --class, with one of {first_few(self.labels, 10)}.")
        label = label or self.record.get("positive") or self.labels[1]
        place = find_class(label, self._classes, self._target)
        order = np.argsort(-class_scores(self.model, rows.X, 1e-300)[:, place], kind="stable")
        name = quoted(self.labels[place])
        return order, f"Ranked from the most to the least likely to be {name}."

    def identifiers(self, names: list[str]) -> list[str]:
        """Those of a table's columns that say whose row it is."""
        known = [c["name"] for c in getattr(self.encoder, "columns_", ()) if c["kind"] == "id"]
        for condition in self.record.get("conditions", ()):
            known += condition["columns"] * (condition["kind"] == SUBJECTS)
        found = {*(match_name(name, names) for name in known), *filter(is_named_like_id, names)}
        target = self._target and match_name(self._target["name"], names)
        return [name for name in names if name in found and name != target]

    def reasons(
        self, rows: NewTable, count: int, label: str | None, show: OnProgress
    ) -> tuple[dict[str, Any], str]:
        """Each row's largest contributions, with the cells that they are for; and a note."""
        explainer = Explainer(self.whole)
        found = explainer.explain(rows.coded, label, show)
        order = np.argsort(-np.abs(found.contributions), axis=1, kind="stable")[:, :count]
        reasons = np.empty(order.shape, object)
        for j in np.unique(order).tolist():
            name, (own, ranks) = found.columns[j], np.nonzero(order == j)
            cells = Strings.of(rows.frame[find_column(name, rows.frame.columns)])[own].cells("")
            reasons[own, ranks] = [_reason(name, cell) for cell in cells]
        sizes, columns = np.take_along_axis(found.contributions, order, axis=1), dict[str, Any]()
        reasons[sizes == 0] = ""
        for k in range(order.shape[1]):
            columns[f"reason_{k + 1}"] = reasons[:, k]
            columns[f"contribution_{k + 1}"] = [f"{size:z.6g}" for size in sizes[:, k].tolist()]
        return columns, f"Contributions are to {found.scale}. They are {explainer.method}."

    def not_covered(self) -> list[str]:
        """What `answers` relies on besides `model`, whose certificate says nothing of it."""
        encoding = ["the encoding of the columns"] * (self.encoder is not None)
        return encoding + ["the intervals that predict writes"] * self._has_intervals


def _reason(name: str, cell: str) -> str:
    cell = cell if len(cell) <= _LONGEST_CELL else cell[:_LONGEST_CELL] + "..."
    return f"{name} = {cell}" if cell else f"{name} is missing"
