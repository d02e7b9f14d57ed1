"""Profiles of the training columns, and the columns of new rows that are nothing like them.

New rows may well be a selection, such as new customers, or come from later. So a column is named
only for what those seldom bring about: values out of its range, gaps, or its old shape in another
unit or under another header. Profiles have a row for each piece of a `CodedTable`.
"""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tightfit.core.types import Array
from tightfit.tables.columns import is_named_like_id
from tightfit.tables.features.forms import UNKNOWN, CodedTable
from tightfit.tables.reading import Reading
from tightfit.tables.text import Strings, category_codes
from tightfit.tables.wording import quoted

Profiles: TypeAlias = dict[str, Array]

ROWS_TO_REFUSE = 50
_ROWS_FOR_A_SHARE = 20
_TRAINING_ROWS, _NEW_ROWS = 20_000, 2000
_SHARES = np.linspace(0.025, 0.975, 39)
_MEDIAN = len(_SHARES) // 2
_FIGURES = ["least", "most", "gaps", "unknown", "distinct", "moves_on", "wanders"]
_FIGURES += ["gap_piece", "gap_value"]
_SHAPES = ("quantiles", "nonzero")
_NEARLY_FULL, _EMPTY = 0.1, 0.98
# In widths of the training range: a value is outside beyond the first, and far beyond the second.
_MARGIN, _FAR = 0.1, 3.0
_LEAST_FACTOR, _LARGE_FACTOR = 1.5, 8.0
# Months, days and hours have at most this many values, and one file may hold just one of them.
_FEW_VALUES = 31
_CENTURY = 36_525.0
_CALENDAR_NAME = re.compile(r"(?i)(^|[\W_])(yr|year|month|week|quarter|day|period|trend|time)$")


@dataclass(frozen=True)
class Drift:
    """A column that is nothing like it was. It is `broken` if the file is plainly at fault."""

    column: str
    sentence: str
    broken: bool = False


def profile(table: CodedTable, subjects: Collection[str]) -> Profiles:
    """Of the training rows. Columns of `subjects` are expected to bring new values."""
    sample, pieces = _sample_rows(table.matrix, _TRAINING_ROWS), table.coder.pieces
    found = _measure(sample)
    found["least"], found["most"] = np.fmin.reduce(table.matrix), np.fmax.reduce(table.matrix)
    pairs = zip(pieces, sample.T, strict=True)
    found["moves_on"] = 1.0 * np.array([_moves_on(p, x) or p["name"] in subjects for p, x in pairs])
    found["wanders"] = np.array(list(map(_is_autocorrelated, sample.T)), float)
    causes = np.array([_cause_of_gaps(table.matrix, j, found["least"]) for j in range(len(pieces))])
    return found | {"gap_piece": causes[:, 0], "gap_value": causes[:, 1]}


def is_valid(profiles: Any, n_pieces: int) -> bool:
    """Whether profiles from a model file are whole."""
    shapes = dict.fromkeys(_FIGURES, (n_pieces,)) | dict.fromkeys(_SHAPES, (n_pieces, len(_SHARES)))
    return (
        isinstance(profiles, dict)
        and all(getattr(profiles.get(key), "shape", None) == own for key, own in shapes.items())
        and bool(np.isin(profiles["gap_piece"], np.arange(-1, n_pieces)).all())
    )


def _sample_rows(matrix: Array, most: int) -> Array:
    if len(matrix) <= most:
        return matrix
    return matrix[np.sort(np.random.default_rng(0).choice(len(matrix), most, replace=False))]


def _measure(matrix: Array) -> Profiles:
    """A factor leaves zeros as they are, so it shows only in the `nonzero` quantiles."""
    ordered = np.sort(matrix, axis=0)
    return {
        "gaps": np.isnan(matrix).mean(axis=0),
        "unknown": (matrix == UNKNOWN).mean(axis=0),
        "distinct": 1.0 + (ordered[1:] > ordered[:-1]).sum(axis=0),
        "quantiles": _quantiles(ordered),
        "nonzero": _quantiles(np.sort(np.where(matrix == 0, np.nan, matrix), axis=0)),
    }


def _quantiles(ordered: Array) -> Array:
    places = (_SHARES[:, None] * (~np.isnan(ordered)).sum(axis=0)).astype(int)
    return np.ascontiguousarray(np.take_along_axis(ordered, places, axis=0).T)


def _moves_on(piece: dict[str, Any], values: Array) -> bool:
    """Whether later rows are bound to have new values: dates, years, counters and identifiers."""
    if "part" in piece or is_named_like_id(piece["name"]):
        return True
    present = values[~np.isnan(values)]
    if piece["kind"] != "number" or not len(present) or (present % 1).any():
        return False
    are_years = present.min() >= 1900 and present.max() <= 2100
    return bool(are_years or _CALENDAR_NAME.search(piece["name"]) or (np.diff(present) >= 0).all())


def _is_autocorrelated(values: Array) -> bool:
    """Whether each row is near the one before, as in a series whose level may double or halve."""
    present = values[~np.isnan(values)]
    steps, overall = np.diff(present), present[1:] - np.roll(present, len(present) // 2)[1:]
    return bool(np.abs(steps).sum() < 0.4 * np.abs(overall).sum())


def _cause_of_gaps(matrix: Array, j: int, least: Array) -> tuple[float, float]:
    """A piece and its value that bring about this piece's few gaps, as no tenure does no bill."""
    gaps = np.isnan(matrix[:, j])
    if 0 < gaps.sum() <= _NEARLY_FULL * len(gaps):
        rows = matrix[np.flatnonzero(gaps)[:_FEW_VALUES]]
        # A lone row has every value in common with itself, so only a lowest one counts.
        shared = np.flatnonzero((rows == (rows[0] if len(rows) > 1 else least)).all(axis=0))
        shares = (matrix[:: 1 + len(matrix) // 100, shared] == rows[0, shared]).mean(axis=0)
        for k in shared[shares <= 2 * _NEARLY_FULL][:_FEW_VALUES]:
            if gaps[matrix[:, k] == rows[0, k]].mean() >= 0.5:
                return float(k), float(rows[0, k])
    return -1.0, 0.0


def drifts(reading: Reading, table: CodedTable, trained: Profiles) -> list[Drift]:
    """The columns of these rows that are nothing like their profiles."""
    # One row must be quick, and few rows can show nothing but values that are far out.
    if len(table) < _ROWS_FOR_A_SHARE and not _beyond(table.matrix, trained, _FAR).any():
        return []
    return _NewRows(reading, table, trained).drifts()


def _beyond(matrix: Array, trained: Profiles, widths: float) -> Array:
    least, most = trained["least"], trained["most"]
    with np.errstate(over="ignore", invalid="ignore"):
        margin = widths * np.where(most > least, most - least, np.abs(most) + 1)
        return np.asarray((matrix < least - margin) | (matrix > most + margin))


def _distance(new: Array, trained: Array) -> Array:
    """Wasserstein's between quantiles, over the trained ones' mean distance from their median."""
    middle = trained[..., _MEDIAN, None]
    spread = np.abs(trained - middle).mean(axis=-1) + 1e-9 * np.abs(middle[..., 0])
    return np.asarray(np.abs(new - trained).mean(axis=-1) / (spread + 1e-300))


def _noise(n_rows: float) -> float:
    """A distance that ordinary change and chance stay below."""
    return 0.2 + 1.5 / math.sqrt(n_rows)


class _NewRows:
    def __init__(self, reading: Reading, table: CodedTable, trained: Profiles) -> None:
        self._reading, self._pieces, self._names = reading, table.coder.pieces, table.coder.sources
        self._matrix, self._then = _sample_rows(table.matrix, _NEW_ROWS), trained
        self._now, self._n_rows = _measure(self._matrix), len(table)
        self._present = (~np.isnan(self._matrix)).sum(axis=0)
        self._outside, self._far = (
            _beyond(self._matrix, trained, widths).sum(axis=0) / np.maximum(self._present, 1)
            for widths in (_MARGIN, _FAR)
        )
        self._numbers = np.array([p["kind"] == "number" and "part" not in p for p in self._pieces])

    def drifts(self) -> list[Drift]:
        with np.errstate(all="ignore"):
            swapped = dict(self._swaps()) if self._n_rows >= _ROWS_FOR_A_SHARE else {}
            found = [
                self._drift(j, f"holds what {quoted(self._names[swapped[j]])} held", broken=True)
                if j in swapped
                else self._gaps(j) or self._values(j)
                for j, piece in enumerate(self._pieces)
                if piece.get("part", "trend") == "trend"
            ]
        return list(filter(None, found))

    def _drift(self, j: int, news: str, *, broken: bool = False) -> Drift:
        name, broken = self._names[j], broken and self._n_rows >= ROWS_TO_REFUSE
        return Drift(name, f"{quoted(name)} is nothing like its training data: it {news}.", broken)

    def _gaps(self, j: int) -> Drift | None:
        now, then = self._now["gaps"][j], self._then["gaps"][j]
        if self._n_rows < _ROWS_FOR_A_SHARE or now < then + 0.5:
            return None
        if (k := int(self._then["gap_piece"][j])) >= 0:
            cause = self._matrix[np.isnan(self._matrix[:, j]), k] == self._then["gap_value"][j]
            if cause.mean() >= 0.5:
                return None
        news = f"is empty or unreadable in {now:.0%} of the rows, and was in {then:.0%}"
        return self._drift(j, news, broken=bool(now >= _EMPTY and then <= _NEARLY_FULL))

    def _values(self, j: int) -> Drift | None:
        then, now, piece = self._then, self._now, self._pieces[j]
        many = self._present[j] >= _ROWS_FOR_A_SHARE
        if "part" in piece:
            moved = abs(now["quantiles"][j, _MEDIAN] - then["quantiles"][j, _MEDIAN]) > _CENTURY
            return self._drift(j, "has dates from another century") if moved else None
        if not self._numbers[j]:
            if not many or then["moves_on"][j] or now["unknown"][j] < then["unknown"][j] + 0.5:
                return None
            return self._drift(j, f"has an unknown category in {now['unknown'][j]:.0%} of the rows")
        if factor := self._factor(j):
            return self._rescaled(j, factor)
        if then["moves_on"][j]:
            return None
        if self._far[j] >= (0.1 if many else 0.5) or (many and self._outside[j] >= 0.5):
            low, high = now["quantiles"][j, [0, -1]]
            seen = f"{low:.6g}" if low == high else f"about {low:.6g} to {high:.6g}"
            trained = f"{then['least'][j]:.6g} to {then['most'][j]:.6g}"
            return self._drift(j, f"holds {seen}, and held {trained}")
        was_seldom_zero = then["distinct"][j] > _FEW_VALUES and then["quantiles"][j, 0] > 0
        causes_gaps = ((then["gap_piece"] == j) & (then["gap_value"] == 0)).any()
        if many and was_seldom_zero and np.isnan(now["nonzero"][j, 0]) and not causes_gaps:
            return self._drift(j, "is 0 in every row, which it seldom was")
        return None

    def _factor(self, j: int) -> float | None:
        """How many times too large the values are, if dividing by that restores their shape."""
        now, then = self._now["nonzero"][j], self._then["nonzero"][j]
        count = int((np.abs(self._matrix[:, j]) > 0).sum())
        if self._n_rows < _ROWS_FOR_A_SHARE or count < _ROWS_FOR_A_SHARE / 2 or np.isnan(then[0]):
            return None
        factor = float(np.median(np.abs(now / then)))
        size, allowed, left = max(factor, 1 / factor), _noise(count), _distance(now / factor, then)
        is_series = self._then["wanders"][j] or self._then["moves_on"][j]
        least = _LARGE_FACTOR if is_series or count < _ROWS_FOR_A_SHARE else _LEAST_FACTOR
        if size < least or not _distance(now, then) > min(1.5 * allowed, 0.9):
            return None
        if factor >= _LARGE_FACTOR:
            # A long tail is noisy, but not in its logarithms.
            left = np.fmin(left, _distance(np.log(now / factor), np.log(then)))
        if size >= _LARGE_FACTOR and self._outside[j] >= 0.5:
            # So large a jump needs less of a likeness: the rows may have changed a little too.
            allowed = max(allowed, 0.6)
        return factor if left <= allowed else None

    def _rescaled(self, j: int, factor: float) -> Drift | None:
        """Small values within the old range may be a selection, such as the newest customers."""
        values, then = self._matrix[:, j], self._then
        values = values[np.abs(values) > 0]
        left_range = self._left_range(values, j)
        now_fractions = not (then["nonzero"][j] % 1).any() and np.mean(values % 1 > 0) > 0.5
        power = -math.log10(factor)
        decimal = power > 1.5 and abs(power - round(power)) < 0.08
        if not (left_range or now_fractions or decimal or factor >= _LARGE_FACTOR):
            return None
        size = f"{max(factor, 1 / factor):.2g}"
        news = f"is about {float(size):,g} times as {'large' if factor > 1 else 'small'}"
        return self._drift(j, f"{news}, as if its unit had changed", broken=True)

    def _left_range(self, values: Array, j: int) -> bool:
        outside = (values < self._then["least"][j]) | (values > self._then["most"][j])
        return bool(outside.mean() >= 0.15)

    def _swaps(self) -> Iterator[tuple[int, int]]:
        """Each piece that has another's values, where those others close a circle."""
        sources = self._swapped_numbers() | self._swapped_categories()
        for j, source in sources.items():
            reached = source
            for _ in sources:
                reached = j if reached == j else sources.get(reached, -1)
            if reached == j:
                yield j, source

    def _swapped_numbers(self) -> dict[int, int]:
        now, then = self._now["quantiles"], self._then["quantiles"]
        own, allowed = _distance(now, then), _noise(len(self._matrix))
        suspects, found = np.flatnonzero(self._numbers & (own > allowed)), {}
        for j in suspects.tolist():
            distances = np.nan_to_num(_distance(now[j], then[suspects]), nan=np.inf)
            if distances.min() <= min(allowed, own[j] / 3):
                found[j] = int(suspects[distances.argmin()])
        # Columns of a few values on one scale can trade their shapes in a selection of the rows.
        varied = self._then["distinct"] > _FEW_VALUES
        sure = {j: varied[j] or self._left_range(self._matrix[:, j], j) for j in suspects.tolist()}
        return {j: k for j, k in found.items() if sure[j] or sure[k]}

    def _swapped_categories(self) -> dict[int, int]:
        strange = self._now["unknown"] > self._then["unknown"] + 0.1
        named = [j for j, p in enumerate(self._pieces) if p.get("categories") and "part" not in p]
        found = {}
        for j in filter(strange.__getitem__, named):
            cells = self._reading.values[self._names[j]]
            assert isinstance(cells, Strings)
            cells = cells[np.flatnonzero(cells.codes >= 0)[:_NEW_ROWS]]
            for k in filter(strange.__getitem__, named):
                if np.mean(category_codes(cells, self._pieces[k]["categories"]) >= 0) > 0.95:
                    found[j] = k
        return found
