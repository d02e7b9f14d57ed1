"""`TableEncoder`: a table of numbers, text and empty cells as a matrix that models can use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import warn
from tightfit.core.parameters import check_choice
from tightfit.core.state import Storable
from tightfit.core.types import Array, Data
from tightfit.tables import columns, drift
from tightfit.tables import target as targets
from tightfit.tables.features import learning
from tightfit.tables.features.forms import CodedTable, Coder
from tightfit.tables.frames import Table, as_table, match_name
from tightfit.tables.reading import Hints, Markers, Reading, infer_columns, listed, read_new_rows
from tightfit.tables.wording import quoted


@dataclass(eq=False, repr=False, kw_only=True)
class TableEncoder(Storable, TransformerMixin, BaseEstimator):
    """Turn a Polars or pandas frame, or a 2-D array, into a float64 matrix.

    Numbers are standardised, and a missing one gets the mean. A category becomes one 0/1 feature
    for each of its 100 commonest values; any other value gets zeros. A column that had missing
    values in training gets one more feature that marks them. A date becomes a trend, and its
    month, weekday and hour where those recur. Identifiers, constant columns and free text are left
    out. `output` has other forms. `transform` finds columns by name and ignores extra ones.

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
    output : "scaled", "full", "splines", "raw", "counts", "codes" or "coded", default="scaled"
        "scaled" is the form above. "full" has every category, and the words and pairs of words of
        free text; it is sparse if there is text or a column has over 100 categories. "splines" adds
        to that a piecewise linear basis for each number. "raw" is a Polars frame of numbers and
        Enum columns, with missing values kept, for trees. "counts" leaves numbers unscaled, but
        shifts them so that none is negative. "codes" gives each column a whole number: its
        category, or its tenth of the training rows. "coded" is what a blend takes.
    target : str, optional
        The column to predict. If the table has it, it is left out.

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
    record_ : dict or None
        In such a model, its scores, their conditions and the models that it was compared with.
    n_features_in_, feature_names_in_ : int, ndarray
        The number and the names of the columns that the fit saw.

    Examples
    --------
    >>> import polars as pl
    >>> from tightfit import TableEncoder
    >>> table = pl.DataFrame({"price": ["$10", "$30"], "town": ["Oslo", "Lima"]})
    >>> encoder = TableEncoder().fit(table)
    >>> encoder.get_feature_names_out().tolist()
    ['price', 'town=Lima', 'town=Oslo']
    >>> encoder.transform(table).round(2).tolist()
    [[-1.0, 0.0, 1.0], [1.0, 1.0, 0.0]]
    """

    drop: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Markers = None
    output: str = learning.SCALED
    target: str | None = None

    def fit(self, X: Data, y: Data = None) -> Self:
        """Decide what each column is, and learn its scaling or its categories. y is not used."""
        return self._learn(self._infer_columns(as_table(X), Hints()))

    def transform(self, X: Data) -> Data:
        """The features of these rows. With a `record_`, it warns of columns that have drifted."""
        return self._code_and_warn(X).features(self._output_)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as "mass", "mass is missing" and "island=Dream".

        Parameters
        ----------
        input_features : list of str, optional
            Not used, since the encoder knows its columns' names.
        """
        check_is_fitted(self)
        return np.array(self._coder.form(self._output_).names, dtype=object)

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

    def _infer_columns(self, table: Table, shown: Hints) -> Reading:
        if not any(map(len, table.values())):
            raise ValueError(f"The table is empty: it has {len(table)} columns and no rows.")
        given: dict[str, Any] = {"decimal": self.decimal, "date_order": self.date_order}
        hints = replace(shown, **given, missing=()).with_markers(self.missing)
        drop = [*listed(self.drop), *listed(self.target and match_name(self.target, table))]
        reading = infer_columns(table, drop, listed(self.categorical), hints)
        if not reading.values:
            raise ValueError(" ".join(["No column is left to learn from.", *reading.notes[:5]]))
        return reading

    def _learn(self, reading: Reading) -> Self:
        """Fit to rows that are already read, as a fold does."""
        output, notes = check_choice("output", self.output, learning.OUTPUTS), list(reading.notes)
        records = {column["name"]: column for column in reading.columns}
        for name, column in records.items():
            if column["kind"] == "text" and output not in learning.WITH_TEXT:
                records[name] = {**column, "used": False}
                notes.append(f"Left out {quoted(name)}: it looks like free text.")
        if not (used := [column for column in records.values() if column["used"]]):
            raise ValueError(" ".join(["No column is left to learn from.", *notes[:5]]))
        used = learning.learn_columns(used, reading.values, output)
        notes += [
            f"{quoted(column['name'])} has {count:,} categories; only the commonest "
            f"{learning.MAX_CATEGORIES} are told apart."
            for column in used
            if (count := column.get("all_categories", 0))
        ]
        self.columns_ = list((records | {column["name"]: column for column in used}).values())
        self.notes_, self._coder = notes, Coder(used)
        self.target_: targets.Target | None = None
        self.record_: dict[str, Any] | None = None
        self._output_, self._markers_ = output, Hints().with_markers(self.missing).missing
        return self

    def _read_new_rows(self, X: Data, hints: Hints) -> Reading:
        """Read new rows, in which the training table's markers still mean missing."""
        check_is_fitted(self)
        table = as_table(X)
        if not hasattr(X, "columns"):
            if len(table) != self.n_features_in_:
                raise ValueError(
                    f"X has {len(table)} features, but TableEncoder is expecting "
                    f"{self.n_features_in_} features as input."
                )
            table = dict(zip(self.feature_names_in_, table.values(), strict=True))
        return read_new_rows(table, self._coder.used, hints.with_markers(self._markers_))

    def _encode(self, reading: Reading) -> Data:
        return self._code(reading).features(self._output_)

    def _code(self, reading: Reading) -> CodedTable:
        return self._coder.code(reading.values)

    def _drifts(self, reading: Reading, table: CodedTable) -> list[drift.Drift]:
        profiles = (self.record_ or {}).get("profiles")
        return [] if profiles is None else drift.drifts(reading, table, profiles)

    def _code_and_warn(self, X: Data) -> CodedTable:
        """A caller's rows as codes, with one warning for all the columns that have drifted."""
        reading = self._read_new_rows(X, Hints())
        table = self._code(reading)
        if found := self._drifts(reading, table):
            warn(" ".join(one.sentence for one in found))
        return table

    def _check_state(self) -> None:
        if not columns.has_types(vars(self), columns_=list, _markers_=list, _output_=str):
            raise ValueError("columns_, the markers of missing values or the output is absent")
        if not all(map(columns.is_valid, self.columns_)):
            raise ValueError("columns_ does not describe a table's columns")
        used = [column for column in self.columns_ if column["used"]]
        if len(set(self.feature_names_in_)) < len(self.columns_) or not used:
            raise ValueError("columns_ repeats a name or uses no column")
        check_choice("output", self._output_, learning.OUTPUTS)
        if not all(learning.is_learnt(column, self._output_) for column in used):
            raise ValueError("columns_ lacks a column's scaling or categories")
        if (record := getattr(self, "target_", {})) is not None and not targets.is_valid(record):
            raise ValueError("target_ does not describe a target column")
        self.record_ = getattr(self, "record_", None)  # older files have none
        if not isinstance(self.record_, dict | None):
            raise ValueError("record_ does not describe a comparison of models")
        self._coder, profiles = Coder(used), (self.record_ or {}).get("profiles")
        if profiles is not None and not drift.is_valid(profiles, len(self._coder.pieces)):
            raise ValueError("record_ does not have a profile of each column")
