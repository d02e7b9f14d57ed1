"""`TableEncoder`: a table of numbers, text and empty cells as a matrix that models can use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_choice
from tightfit.core.state import Storable
from tightfit.core.types import Array, Data
from tightfit.tables import columns, features, target
from tightfit.tables.columns import Column
from tightfit.tables.frames import as_frame, has_names
from tightfit.tables.meanings import NO_HINTS, Hints
from tightfit.tables.missing import Markers, check_markers
from tightfit.tables.reading import Reading, decide, follow
from tightfit.tables.text import find_column


class TableEncoder(Storable, TransformerMixin, BaseEstimator):
    """Turn a Polars or pandas frame, or a 2-D array, into a float64 matrix.

    Numbers are standardised, and a missing one gets the mean. A category becomes one 0/1 feature
    for each of its 100 commonest values; any other value gets zeros. A column that had missing
    values in training gets one more feature that marks them. A date becomes a trend, and its
    month, weekday and hour where those recur. Identifiers, free text and constant columns are left
    out. `transform` finds columns by name and ignores extra ones.

    Parameters
    ----------
    drop : list of str, optional
        Columns to leave out.
    categorical : list of str, optional
        Columns to read as categories, whatever they look like.
    decimal : "." or ",", optional
        The decimal mark of numbers that come as text, where the training table does not show it.
    date_order : "dmy", "mdy" or "ymd", optional
        How to read 01/02/03, where the training table does not show it.
    missing : value or list of values, optional
        More values that mean "missing", such as -200 or "unknown", in any column.
    output : "scaled", "raw", "counts" or "codes", default="scaled"
        "scaled" is the form above. "raw" is a Polars frame of numbers and Enum columns, gaps kept,
        for trees. "counts" leaves numbers unscaled, shifted if need be so that none is negative.
        "codes" gives each column a whole number: its category, or its tenth of the training rows.

    Attributes
    ----------
    columns_ : list of dict
        For each column its `name`, its `kind` ("number", "category", "date", "id", "text",
        "constant" or "dropped"), whether it is `used`, how many cells were `missing`, and what
        was learnt of it.
    notes_ : list of str
        What was left out, merged or unreadable, in sentences.
    target_ : dict or None
        In a model from `tightfit fit`, the target column's `name` and `task`, and its `labels`.
    """

    def __init__(
        self,
        *,
        drop: Sequence[str] | None = None,
        categorical: Sequence[str] | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        missing: Markers = None,
        output: str = features.SCALED,
    ) -> None:
        self.drop = drop
        self.categorical = categorical
        self.decimal = decimal
        self.date_order = date_order
        self.missing = missing
        self.output = output

    def fit(self, X: Data, y: Data = None) -> Self:
        """Decide what each column is, and learn its scaling or its categories. y is not used."""
        return self._learn(self._decide(X))

    def transform(self, X: Data) -> Data:
        """The features of these rows."""
        return self._encode(self._follow(X).values)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as "mass", "mass is missing" and "island=Dream"."""
        check_is_fitted(self)
        names = [name for column in self._used() for name in features.names(column, self.output)]
        return np.array(names, dtype=object)

    @property
    def feature_names_in_(self) -> Array:
        return np.array([column["name"] for column in self.columns_], dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _decide(self, X: Data, table_decimal: str | None = None) -> Reading:
        frame = as_frame(X)
        if frame.is_empty():
            raise ValueError(f"The table is empty: its shape is {frame.shape}.")
        drop, categorical = (_named(frame, names) for names in (self.drop, self.categorical))
        hints = Hints(self.decimal, self.date_order, check_markers(self.missing))
        reading = decide(frame, drop, categorical, hints, table_decimal)
        if reading.values.width == 0:
            raise ValueError(" ".join(["No column is left to learn from.", *reading.notes[:5]]))
        return reading

    def _learn(self, reading: Reading, rows: Array | None = None) -> Self:
        """Fit to a table that is already read, or to some of its `rows`, as a fold does."""
        check_choice("output", self.output, features.OUTPUTS)
        values = reading.values if rows is None else reading.values[rows]
        self.columns_ = [
            features.learn(column, values[column["name"]], self.output)
            if column["used"]
            else column
            for column in reading.columns
        ]
        self.notes_ = list(reading.notes)
        self.target_: target.Target | None = None
        return self

    def _follow(self, X: Data, hints: Hints = NO_HINTS) -> Reading:
        check_is_fitted(self)
        frame = as_frame(X)
        if not has_names(X):
            if frame.width != self.n_features_in_:
                raise ValueError(
                    f"X has {frame.width} features, but TableEncoder is expecting "
                    f"{self.n_features_in_} features as input."
                )
            frame.columns = list(self.feature_names_in_)
        return follow(frame, self._used(), self._with_markers(hints))

    def _with_markers(self, hints: Hints) -> Hints:
        """The hints for new rows, in which the training table's markers still mean missing."""
        return replace(hints, missing=[*check_markers(self.missing), *hints.missing])

    def _encode(self, values: pl.DataFrame) -> Data:
        pieces = [piece for c in self._used() for piece in features.pieces(c, values[c["name"]])]
        if self.output == features.RAW:
            return pl.DataFrame([features.raw(*piece) for piece in pieces])
        widths = [len(features.names(column, self.output)) for column, _ in pieces]
        require_memory(
            8 * values.height * sum(widths),
            f"Encoding {values.height:,} rows as {sum(widths):,} features",
            "Drop columns with many categories, or use fewer rows.",
        )
        matrix = np.zeros((values.height, sum(widths)))
        for (column, cells), width, end in zip(pieces, widths, np.cumsum(widths), strict=True):
            features.write(column, cells, self.output, matrix[:, end - width : end])
        return matrix

    def _used(self) -> list[Column]:
        return [column for column in self.columns_ if column["used"]]

    def _check_state(self) -> None:
        records = getattr(self, "columns_", None)
        if not (isinstance(records, list) and all(map(columns.is_valid, records))):
            raise ValueError("columns_ does not describe a table's columns")
        if len({column["name"] for column in records}) < len(records) or not self._used():
            raise ValueError("columns_ repeats a name or uses no column")
        check_choice("output", self.output, features.OUTPUTS)
        if not all(features.is_learnt(column, self.output) for column in self._used()):
            raise ValueError("columns_ lacks a column's scaling or categories")
        if not hasattr(self, "target_") or not (
            self.target_ is None or target.is_valid(self.target_)
        ):
            raise ValueError("target_ does not describe a target column")


def _named(frame: pl.DataFrame, names: Sequence[str] | None) -> set[str]:
    wanted = [names] if isinstance(names, str) else [] if names is None else names
    return {find_column(str(name), frame.columns) for name in wanted}
