"""A set of rows: a range or some categories for each column, and whether it may be missing."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from tightfit.core.parameters import integer
from tightfit.core.types import Array, Data

_LARGEST = float(np.finfo(np.float64).max)


class RowBox:
    """`limits` holds every column's low end, every high end, a flag for each that may be missing,
    and from `first[j]` to `first[j + 1]` a flag for each category of column j."""

    def __init__(self, model: Any, low: Data, high: Data, missing: Any, categories: Any) -> None:
        self.known, self.names = model.categories_, list(getattr(model, "feature_names_in_", ()))
        width = self.width = len(self.known)
        self.first = 3 * width + np.cumsum([0, *(len(known or ()) for known in self.known)])
        self.limits = np.zeros(self.first[-1])
        lows, highs, gaps = self.limits[: 3 * width].reshape(3, width)
        if isinstance(missing, bool | np.bool_):
            gaps[:] = missing
        else:
            gaps[[self.position(one) for one in np.array(missing, object, ndmin=1)]] = 1
        chosen = {self.position(column): values for column, values in (categories or {}).items()}
        ends = zip(self._ends(low, "low", -np.inf), self._ends(high, "high", np.inf), strict=True)
        for j, (start, end) in enumerate(ends):
            lows[j], highs[j], name = np.inf, -np.inf, self.name(j)
            if j in chosen and self.known[j] is None:
                raise ValueError(f"Column {name} is not categorical. Give it a low and a high.")
            if start != start and end != end and j not in chosen:
                gaps[j] = 1
            elif self.known[j] is not None:
                flags = self._allowed(j, chosen.get(j), start, end)
                self.limits[self.first[j] : self.first[j + 1]] = flags
                if not (any(flags) or gaps[j]):
                    raise ValueError(f"The box allows no category of column {name}.")
            elif isinstance(start, Real) and isinstance(end, Real) and float(start) <= float(end):
                lows[j], highs[j] = start, end
            else:
                raise ValueError(f"Column {name} needs numbers low ≤ high; got {start}, {end}.")
        if not model._allows_infinity:
            lows[:], highs[:] = lows.clip(-_LARGEST, _LARGEST), highs.clip(-_LARGEST, _LARGEST)

    def position(self, column: Any) -> int:
        if column in self.names:
            return self.names.index(column)
        if integer(at_least=0, at_most=self.width - 1).accepts(column):
            return int(column)
        named = f", or a name among {self.names[:20]}" * bool(self.names)
        raise ValueError(f"{column!r} is no column. Give a position below {self.width}{named}.")

    def name(self, j: int) -> str:
        return repr(str(self.names[j]) if self.names else j)

    def _ends(self, given: Data, side: str, default: float) -> list[Any]:
        """One side of the box, from a number, a row, or some columns by name."""
        if hasattr(given, "columns") and len(given) == 1:
            cells = np.array(given.to_numpy(), object)[0]
            given = dict(zip(given.columns, cells, strict=True)) if self.names else cells
        elif hasattr(given, "to_dict") and not hasattr(given, "columns") and self.names:
            given = given.to_dict()
        if given is None or isinstance(given, Mapping):
            found = {self.position(column): value for column, value in (given or {}).items()}
            given = [found.get(j, default) for j in range(self.width)]
        row = np.array(given, object)
        if row.ndim and row.shape not in ((self.width,), (1, self.width)):
            raise ValueError(f"{side} must be one row of {self.width} values; got {row.shape}.")
        absent = ("NoneType", "NAType")
        return [np.nan if type(x).__name__ in absent else x for x in np.resize(row, self.width)]

    def _allowed(self, j: int, chosen: Any, start: Any, end: Any) -> list[bool]:
        known = self.known[j]
        if chosen is None and (start, end) == (-np.inf, np.inf):
            return [True] * len(known)
        if chosen is None and start != end:
            if not all(
                isinstance(value, Real) and value == value for value in (start, end, *known)
            ):
                raise ValueError(f"Column {self.name(j)} has no range. Name it in categories.")
            return [start <= value <= end for value in known]
        chosen = np.array(start if chosen is None else chosen, object, ndmin=1).tolist()
        chosen = list(chosen[0]) if chosen and isinstance(chosen[0], set) else chosen
        if unknown := [value for value in chosen if value not in known]:
            raise ValueError(
                f"The model saw no category {unknown[0]!r} in column {self.name(j)}, and would "
                "take it as missing. To allow that, name the column in missing."
            )
        return [value in chosen for value in known]

    def point(self, limits: Array) -> Array:
        """The limits of one row within these, away from their ends."""
        point = np.zeros_like(limits)
        low, high = limits[: 2 * self.width].reshape(2, -1)
        start = np.where(np.abs(low) < _LARGEST, low, np.minimum(high, 1).clip(-_LARGEST) - 2)
        end = np.where(np.abs(high) < _LARGEST, high, np.maximum(start, -1) + 2)
        middle, empty = np.minimum(np.maximum(start / 2 + end / 2, low), high), low > high
        point[: 2 * self.width] = np.append(
            np.where(empty, low, middle), np.where(empty, high, middle)
        )
        for j in np.flatnonzero(empty):
            allowed = np.flatnonzero(limits[self.first[j] : self.first[j + 1]])
            point[self.first[j] + allowed[0] if len(allowed) else 2 * self.width + j] = 1
        return point

    def rows(self, *points: Array) -> Data:
        """These points as `predict` takes them: a Polars frame if the columns have names."""
        columns: list[list[Any]] = []
        for j, known in enumerate(self.known):
            if known is None:
                columns.append([np.nan if p[2 * self.width + j] else float(p[j]) for p in points])
            else:
                codes = [np.flatnonzero(p[self.first[j] : self.first[j + 1]]) for p in points]
                columns.append([known[code[0]] if len(code) else None for code in codes])
        if self.names:
            import polars as pl  # slow to load

            return pl.DataFrame(dict(zip(self.names, columns, strict=True)), strict=False)
        text = any(isinstance(value, str) for known in self.known for value in known or ())
        return np.array(columns, object if text else float).T
