"""What is learnt of each used column, and the numbers and categories that it consists of.

`learn_columns` adds to a column's record `flag_missing`, and:

- for a category, `categories`, the count of `all_categories` if those are only the commonest, and
  if they are many phrases their `terms`;
- for text, `terms`, each with its weight;
- for a number, `center` and `scale`, its `least` value if that is negative, for codes the `edges`
  of its bins, and for splines its `knots`.

A date gets `parts` instead: a record of a number or a category for each `part` that is of use.
"""

import math
from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.tables.columns import Column, has_types
from tightfit.tables.dates import EPOCH, MONTHS
from tightfit.tables.features.ngrams import learn_terms
from tightfit.tables.text import Strings, group_spellings, is_missing, usual_spellings

OUTPUTS = ("scaled", "full", "splines", "raw", "counts", "codes", "coded")
SCALED, FULL, SPLINES, RAW, COUNTS, CODES, CODED = OUTPUTS
# These use free text, and like RAW every category. The others are dense, so they have a limit.
WITH_TEXT = (FULL, SPLINES, CODED)
MAX_CATEGORIES = 100

_BINS = 10
_MOST_RAMPS, _ROWS_PER_RAMP = 16, 20
# For all of a table's columns together.
_ALL_RAMPS, _ALL_RAMP_CELLS = 400, 60_000_000
_DAY = np.timedelta64(1, "D")
_TREND = "trend"
# The other parts of a date: the cycle's days, its unit, its place at the epoch, and its places.
_CYCLES = {
    "month": (365, "M", 0, MONTHS),
    "weekday": (7, "D", 3, ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")),
    "hour": (0, "h", 0, tuple(f"{hour:02}h" for hour in range(24))),
}


def learn_columns(used: list[Column], values: dict[str, Any], output: str) -> list[Column]:
    """The records of the used columns, with their scaling or categories taken from `values`."""
    n_rows, n_numbers = len(values[used[0]["name"]]), sum(c["kind"] == "number" for c in used)
    each = min(_ALL_RAMPS, _ALL_RAMP_CELLS // n_rows) // max(1, n_numbers)
    ramps = min(_MOST_RAMPS, n_rows // _ROWS_PER_RAMP, each) if output in (SPLINES, CODED) else 0
    return [_learn(column, values[column["name"]], output, ramps) for column in used]


def _learn(column: Column, values: Any, output: str, ramps: int = 0) -> Column:
    if column["kind"] == "date":
        return {**column, "parts": _learn_parts(column["name"], values, output, ramps)}
    gaps = is_missing(values)
    column = {**column, "flag_missing": bool(gaps.any()) and output not in (RAW, CODES)}
    if column["kind"] == "text":
        return {**column, "categories": [], "terms": learn_terms(values)}
    if column["kind"] == "category":
        most = None if output in (RAW, *WITH_TEXT) else MAX_CATEGORIES
        groups = group_spellings(values.counts())
        names = column["categories"] = usual_spellings(groups[:most])
        if len(groups) > len(names):
            column["all_categories"] = len(groups)
        are_phrases = 2 * sum(" " in name for name in names) > len(names)
        if len(names) > MAX_CATEGORIES and output != RAW and are_phrases:
            column["terms"] = learn_terms(values)
        return column
    present = np.zeros(1) if gaps.all() else values[~gaps]
    column = {**column, **_scaling(present), "least": min(0.0, float(present.min()))}
    if output == CODES:
        column["edges"] = _quantiles(present, np.arange(1, _BINS) / _BINS, _BINS)
    if ramps > 1 and len(knots := _quantiles(present, np.linspace(0, 1, ramps + 1), ramps)) > 2:
        column["knots"] = knots
    return column


def _quantiles(present: Array, shares: Array, few: int) -> list[float]:
    """Or every value, if there are at most `few`."""
    distinct = np.unique(present)
    if len(distinct) > few:
        distinct = np.unique(np.quantile(present, shares, method="lower"))
    return list(distinct.tolist())


def _scaling(present: Array) -> dict[str, float]:
    if present.min() == present.max():
        return {"center": float(present[0]), "scale": 1.0}
    # Dividing first keeps the squares of very large and very small numbers in range.
    size = np.abs(present).max()
    center, scale = size * (present / size).mean(), size * (present / size).std()
    return {"center": float(center), "scale": float(scale) or 1.0}


def _learn_parts(name: str, moments: Array, output: str, ramps: int) -> list[Column]:
    """The trend, and each cycle in which these moments vary and come round again."""
    trend = {"name": name, "kind": "number", "part": _TREND}
    parts = [_learn(trend, part_of(trend, moments), output, ramps)]
    present = moments[~np.isnat(moments)]
    # A tree can cut a cycle anywhere; other models need a feature for each place in it.
    kind = "number" if output == RAW else "category"
    for cycle, (days, *_) in _CYCLES.items():
        if len(present) and np.ptp(present) >= days * _DAY and np.ptp(_places(cycle, present)):
            part = {"name": f"{name} ({cycle})", "kind": kind, "part": cycle}
            parts.append({**_learn(part, part_of(part, moments), output), "flag_missing": False})
    return parts


def _places(cycle: str, moments: Array) -> Array:
    _, unit, at_epoch, places = _CYCLES[cycle]
    return (moments.astype(f"datetime64[{unit}]").astype(np.int64) + at_epoch) % len(places)


def part_of(part: Column, moments: Array) -> Any:
    """The days since 1970; or the place in a cycle, by its name or its usual number."""
    cycle, gaps = part["part"], np.isnat(moments)
    if cycle == _TREND:
        # Stored models hold features that were rounded this way, and `verify` may compare them.
        return (moments - EPOCH) / np.timedelta64(1, "us") * (1 / 86_400e6)
    if part["kind"] == "category":
        return Strings(_CYCLES[cycle][-1], np.where(gaps, -1, _places(cycle, moments)))
    return np.where(gaps, np.nan, _places(cycle, moments) + (cycle != "hour"))


def is_learnt(column: Column, output: str) -> bool:
    """Whether a used column's record from a model file has all that is learnt."""
    if column["kind"] == "date":
        parts = column["parts"] if has_types(column, parts=list) else []
        return bool(parts) and all(_is_part(part) and is_learnt(part, output) for part in parts)
    column = {"terms": {}, "knots": []} | column
    if not has_types(column, flag_missing=bool, terms=dict, knots=list):
        return False
    if column["kind"] != "number":
        names, terms = column.get("categories"), column["terms"]
        return (
            isinstance(names, list)
            and all(isinstance(name, str) for name in (*names, *terms))
            and len(set(names)) == len(names)
            and _are_finite(list(terms.values()))
        )
    knots, edges = column["knots"], column.get("edges") if output == CODES else []
    return (
        isinstance(edges, list)
        and _are_finite([column.get(key) for key in ("center", "scale", "least")] + edges + knots)
        and column["scale"] > 0
        and knots == sorted(set(knots))
    )


def _are_finite(values: list[Any]) -> bool:
    return all(isinstance(value, float) and math.isfinite(value) for value in values)


def _is_part(record: Any) -> bool:
    kinds = {_TREND: ["number"]} | {cycle: ["number", "category"] for cycle in _CYCLES}
    named = has_types(record, name=str, kind=str, part=str)
    return named and record["kind"] in kinds.get(record["part"], ())
