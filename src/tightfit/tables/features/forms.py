"""Rows that have been read as a model's features: first as codes, and then in any of the forms.

Each step works on all columns at once, so that one row of a wide table is quick too.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse

from tightfit.core.fingerprint import row_keys
from tightfit.core.memory import require_memory
from tightfit.core.threads import spans
from tightfit.core.types import Array, Data, Matrix
from tightfit.tables.columns import Column
from tightfit.tables.features import learning
from tightfit.tables.features.learning import CODED, CODES, COUNTS, RAW, SPLINES, WITH_TEXT
from tightfit.tables.features.ngrams import Vocabulary
from tightfit.tables.text import Strings, category_codes

UNKNOWN = -1
_BLOCK_CELLS = 1 << 18
# A column's ramps share this length. Under an L2 penalty it sets how far a curve may bend.
_RISE = 4.0
# Beside them its line levels off at this many standard deviations, unless it is a date's trend.
_REACH = 3.0


@dataclass(frozen=True)
class CodedTable:
    """A column of `matrix` for each of the coder's `pieces`: its number, or its category's place.

    A gap is NaN, and any other text is UNKNOWN. `terms` has the n-grams, if there is text.
    """

    coder: "Coder"
    matrix: Array
    terms: Matrix | None
    _features: dict[str, Data] = field(default_factory=dict, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: Any) -> Self:
        terms = None if self.terms is None else self.terms[rows]
        return type(self)(self.coder, self.matrix[rows], terms)

    def keys(self, y: Array) -> Array:
        """A hash of each row, but for its free text, with its target's number or place."""
        return row_keys(self.matrix, y)

    def features(self, output: str) -> Data:
        """These rows in one of `TableEncoder`'s forms."""
        if output == CODED:
            return self
        if output not in self._features:
            self._features[output] = self.coder.form(output).encode(self)
        return self._features[output]


class Coder:
    """The `pieces` of the used columns, each with the name of its column in `sources`."""

    def __init__(self, used: list[Column]) -> None:
        owned = [(c["name"], p) for c in used for p in (c["parts"] if c["kind"] == "date" else [c])]
        self.sources, self.pieces = [name for name, _ in owned], [piece for _, piece in owned]
        self.used, self.columns = used, [column["name"] for column in used]
        self._places = [{name: k for k, name in enumerate(_categories(p))} for p in self.pieces]
        terms = {j: piece.get("terms") for j, piece in enumerate(self.pieces)}
        self._vocabularies = {j: Vocabulary(own) for j, own in terms.items() if own}
        self._forms: dict[str, _Form] = {}

    def code(self, values: dict[str, Any]) -> CodedTable:
        """The rows of a `Reading`."""
        pairs = zip(self.pieces, map(values.__getitem__, self.sources), strict=True)
        cells = [learning.part_of(p, own) if "part" in p else own for p, own in pairs]
        matrix = np.empty((len(cells[0]), len(cells)), order="F")
        for j, own in enumerate(cells):
            matrix[:, j] = self._codes(j, own) if isinstance(own, Strings) else own
        terms = [vocabulary.encode(cells[j]) for j, vocabulary in self._vocabularies.items()]
        return CodedTable(self, matrix, sparse.hstack(terms, "csr") if terms else None)

    def places(self, sources: list[str]) -> Array:
        """The place of each of these names among the used `columns`."""
        places = {name: j for j, name in enumerate(self.columns)}
        return np.array([places[name] for name in sources], np.int64)

    def form(self, output: str) -> "_Form":
        """What makes the features of this `output`, and has their `names` and `sources`."""
        if output not in self._forms:
            kind = _Form if output in (RAW, CODES, CODED) else _SpreadForm
            self._forms[output] = kind(self, output)
        return self._forms[output]

    def _codes(self, j: int, text: Strings) -> Array:
        places = self._places[j]
        codes = [places.get(spelling, UNKNOWN) for spelling in text.spellings]
        if places and UNKNOWN in codes:
            spellings = Strings(text.spellings, np.arange(len(codes)))
            codes = category_codes(spellings, list(places)).tolist()
        return np.array([*codes, math.nan])[text.codes]


def _categories(piece: Column) -> list[str]:
    return [] if piece["kind"] == "number" else list(piece["categories"])


class _Form:
    """One feature for each piece."""

    def __init__(self, coder: Coder, output: str) -> None:
        self._pieces, self._output = coder.pieces, output
        self.names, self.sources = [piece["name"] for piece in coder.pieces], coder.sources

    def encode(self, table: CodedTable) -> Data:
        pairs = zip(self._pieces, table.matrix.T, strict=True)
        if self._output == RAW:
            return pl.DataFrame([_raw(*pair) for pair in pairs])
        return np.column_stack([_counted_from_one(*pair) for pair in pairs])


def _raw(piece: Column, values: Array) -> pl.Series:
    """Numbers as they are, and categories as an Enum in which any other value is missing."""
    if piece["kind"] == "number":
        return pl.Series(piece["name"], values, nan_to_null=True)
    names = piece["categories"]
    spellings = pl.Series(piece["name"], [None, *names], dtype=pl.Enum(names))
    return spellings[_counted_from_one(piece, values).astype(int)]


def _counted_from_one(piece: Column, values: Array) -> Array:
    """A row's category or bin, or 0 for a gap or an unknown category."""
    places = np.searchsorted(piece["edges"], values) if piece["kind"] == "number" else values
    return np.where(np.isnan(values), 0.0, 1 + places)


class _SpreadForm(_Form):
    """Indicators of categories and of gaps, n-grams, and clipped lines of the numbers.

    A scaled number is a line with no limits. A spline is a sum of ramps: lines that rise from one
    knot to the next, and are level outside.
    """

    def __init__(self, coder: Coder, output: str) -> None:
        self.names, self.sources = [], []
        lines, flags, indicators = [], [], []
        for j, (source, piece) in enumerate(zip(coder.sources, coder.pieces, strict=True)):
            name, first = piece["name"], len(self.names)
            if piece["kind"] == "number":
                for own, *line in _lines(piece, output):
                    lines.append((j, len(self.names), *line))
                    self.names.append(own)
            elif piece["categories"]:
                indicators.append((j, first))
                self.names += [f"{name}={category}" for category in piece["categories"]]
            if piece["flag_missing"]:
                flags.append((j, len(self.names)))
                self.names.append(f"{name} is missing")
            self.sources += [source] * (len(self.names) - first)
        self._width = len(self.names)
        for source, piece in zip(coder.sources, coder.pieces, strict=True):
            self.names += [f"{source} has '{term}'" for term in piece.get("terms", ())]
            self.sources += [source] * len(piece.get("terms", ()))
        self._lines = np.array(lines, float).reshape(-1, 7).T
        self._numbers, self._flags, self._indicators = (
            np.array([one[:2] for one in found], np.int32).reshape(-1, 2).T
            for found in (lines, flags, indicators)
        )
        most = max(len(_categories(piece)) for piece in coder.pieces)
        many = most > learning.MAX_CATEGORIES or len(self.names) > self._width
        self._is_sparse = many and output in WITH_TEXT

    def encode(self, table: CodedTable) -> Data:
        n_rows, width = len(table), self._width
        entries = sum(one.shape[1] for one in (self._numbers, self._flags, self._indicators))
        require_memory(
            8 * n_rows * (3 * entries if self._is_sparse else width),
            f"Encoding {n_rows:,} rows as {len(self.names):,} features",
            "Drop columns with many categories, or use fewer rows.",
        )
        blocks = spans(n_rows, _BLOCK_CELLS // max(1, entries))
        if self._is_sparse:
            parts = [self._sparse(table.matrix[rows]) for rows in blocks]
            spread = sparse.vstack(parts, "csr") if len(parts) > 1 else parts[0]
            return spread if table.terms is None else sparse.hstack([spread, table.terms], "csr")
        matrix = np.zeros((n_rows, width))
        for rows in blocks:
            places, values = self._entries(table.matrix[rows])
            matrix[rows][np.arange(len(places))[:, None], places] = values
        return matrix

    def _sparse(self, coded: Array) -> Matrix:
        places, values = self._entries(coded)
        kept = values != 0
        starts = np.append(0, np.cumsum(kept.sum(axis=1))).astype(np.int32)
        rows = sparse.csr_array((values[kept], places[kept], starts), (len(coded), self._width))
        rows.sort_indices()
        return rows

    def _entries(self, coded: Array) -> tuple[Array, Array]:
        """For each row, the places of the features that may not be zero, and their values."""
        _, _, slope, offset, low, high, for_gaps = self._lines
        numbers, codes = coded[:, self._numbers[0]], coded[:, self._indicators[0]]
        lines = np.minimum(np.maximum(numbers * slope - offset, low), high)
        lines = np.where(np.isnan(numbers), for_gaps, lines)
        values = np.hstack([lines, np.isnan(coded[:, self._flags[0]]), codes >= 0])
        places = np.empty(values.shape, np.int32)
        fixed = np.append(self._numbers[1], self._flags[1])
        places[:, : len(fixed)] = fixed
        places[:, len(fixed) :] = self._indicators[1] + np.fmax(codes, 0)
        return places, values


def _lines(piece: Column, output: str) -> list[tuple[Any, ...]]:
    """Each feature of a number: its name, slope, offset, limits, and value for a gap."""
    name, center, scale = piece["name"], piece["center"], piece["scale"]
    if output == COUNTS:
        return [(name, 1.0, piece["least"], 0.0, math.inf, 0.0)]
    knots = piece.get("knots", []) if output == SPLINES else []
    reach = _REACH if knots and "part" not in piece else math.inf
    lines = [(name, 1 / scale, center / scale, -reach, reach, 0.0)]
    for low, high in pairwise(knots):
        height = _RISE / math.sqrt(len(knots) - 1)
        slope = height / (high - low)
        at_center = min(max((center - low) * slope, 0.0), height)
        ramp = f"{name} from {low:.6g} to {high:.6g}"
        lines.append((ramp, slope, low * slope, 0, height, at_center))
    return lines
