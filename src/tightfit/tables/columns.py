"""What kind of thing a column holds, and how it becomes a model's features.

A column's record is a dict of plain values, which is how model files store it:

- every column: `name`, `kind`, `used`, which is false if it is left out, and unless it was
  dropped the count of cells that are `missing`;
- a number: `decimal` (its mark, if the table showed one), and `fixed_decimal` if the user's mark
  overruled the table's; perhaps the `gap_code` that means missing in it;
- a date: `order` (of day and month, if it mattered), `fixed_order` likewise, and the `first_year`
  that two digits can stand for;
- from a format-1 file: `percent_points`, as 5% was 5 then; and `from_day_zero` for a workbook's
  durations, which were moments.

`learn` adds to a used column's record: `flag_missing`; for a category, `categories`; for a number,
`center` and `scale`, its `least` value if that is negative, and for codes the `edges` of its bins.
A date gets `parts` instead: a record of a number or a category for each `part` that is of use.
"""

import math
import re
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.dates import DATE_ORDERS, EPOCH, MONTHS
from tightfit.tables.numbers import DECIMAL_MARKS
from tightfit.tables.text import (
    Strings,
    category_codes,
    category_key,
    group_spellings,
    is_missing,
    merged_spellings,
    usual_spellings,
)
from tightfit.tables.wording import quoted

Column: TypeAlias = dict[str, Any]

MAX_CATEGORIES = 100
LEFT_OUT_BECAUSE = {
    "constant": "it is empty or never changes",
    "id": "it looks like an identifier",
    "text": "it looks like free text",
}

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key)$|^(index|no\.?|#|row[\W_]?(number|names)?|unnamed:? [01])$)"
    r"|[a-z](Id|ID)$|^(?i:id)([\W_]|(?<=d)[A-Z])|^ID[A-Z][a-z]|^__index_level_0__$"
)
# What may well be counted off row by row, and still say something.
_QUANTITY_NAME = re.compile(
    r"(?i:^.$|time|(\b|_)(sec(ond)?|min(ute)?|hour|day|week|month|quarter|year|period|trend|step"
    r"|age|dose|rank|size|count|round|trial|cycle|epoch|lag|level)s?(\b|_))|^n[A-Z_]"
)
_FEWEST_ROW_NUMBERS = 20
SCALED, RAW, COUNTS, CODES = OUTPUTS = ("scaled", "raw", "counts", "codes")

_BINS = 10
_DAY = np.timedelta64(1, "D")
_TREND = "trend"
# The other parts of a date: the cycle's days, its unit, its place at the epoch, and its places.
_CYCLES = {
    "month": (365, "M", 0, MONTHS),
    "weekday": (7, "D", 3, ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")),
    "hour": (0, "h", 0, tuple(f"{hour:02}h" for hour in range(24))),
}


def is_named_like_id(name: str) -> bool:
    """As `id`, `patient_id` and `PassengerId` are."""
    return _ID_NAME.search(name) is not None


def kind_of(name: str, values: Array | Strings, is_category: bool) -> tuple[str, list[str]]:
    """A column's kind, and notes on what is left out or merged."""
    if not isinstance(values, Strings):
        kind = _kind_of_quantities(name, values)
    else:
        kind = "category" if is_category else _kind_of_text(values)
    if kind in LEFT_OUT_BECAUSE:
        return kind, [f"Left out {quoted(name)}: {LEFT_OUT_BECAUSE[kind]}."]
    groups = group_spellings(values.counts()) if isinstance(values, Strings) else []
    notes = merged_spellings(name, groups)
    if len(groups) > MAX_CATEGORIES:
        notes.append(
            f"{quoted(name)} has {len(groups):,} categories; only the commonest "
            f"{MAX_CATEGORIES} are told apart."
        )
    return kind, notes


def _kind_of_quantities(name: str, values: Array) -> str:
    present = values[~np.isnan(values)]
    if not len(present) or (values == values[0]).all():
        return "constant"
    if values.dtype.kind == "M":
        return "date"
    if is_named_like_id(name):
        is_id = len(np.unique(present)) > 0.9 * len(values)
    else:
        is_id = _count_the_rows(values) and not _QUANTITY_NAME.search(name)
    return "id" if is_id and not (present % 1).any() else "number"


def _count_the_rows(values: Array) -> bool:
    """Whether they rise from 0, 1 or past any year, one a row. A few rows may have been dropped."""
    start = values[0] if values[0] > 2100 or values[0] in (1000, 1001) else 0
    close = values[0] >= 0 and _FEWEST_ROW_NUMBERS <= len(values) >= 0.8 * (values[-1] - start)
    return bool(close and (np.diff(values) > 0).all())


def _kind_of_text(text: Strings) -> str:
    """Text is a category where its values repeat enough to learn from."""
    cells = text.counts()
    n_categories, n_present = len(set(map(category_key, cells))), cells.total()
    if n_categories + (n_present < len(text)) <= 1:
        return "constant"
    if rarely_repeats(n_categories, n_present):
        n_phrases = sum(n for cell, n in cells.items() if " " in cell)
        return "text" if 2 * n_phrases > n_present else "id"
    return "category"


def rarely_repeats(n_distinct: int, n_rows: int) -> bool:
    """Whether too few rows share a value for the values to be categories."""
    share = n_distinct / n_rows
    return (n_distinct > 10 and share > 0.9) or (n_distinct > 50 and share > 0.5)


def has_types(record: Any, **types: type) -> bool:
    """Whether a record from a model file is a dict that has entries of these types."""
    return isinstance(record, dict) and all(isinstance(record.get(k), t) for k, t in types.items())


def is_valid(column: Any) -> bool:
    """Whether a record from a model file is whole."""
    if not has_types(column, name=str, kind=str, used=bool):
        return False
    if not column["used"] or column["kind"] == "category":
        return True
    if not has_types({"gap_code": 0.0, "first_year": 0} | column, gap_code=float, first_year=int):
        return False
    if column["kind"] == "date":
        return all(column.get(key) in (None, *DATE_ORDERS) for key in ("order", "fixed_order"))
    return column["kind"] == "number" and column.get("decimal", "") in (None, *DECIMAL_MARKS)


def learn(column: Column, values: Any, output: str) -> Column:
    """The record of a used column, with its scaling or its categories taken from `values`."""
    if column["kind"] == "date":
        return {**column, "parts": _learn_parts(column["name"], values, output)}
    gaps = is_missing(values)
    column = {**column, "flag_missing": bool(gaps.any()) and output in (SCALED, COUNTS)}
    if column["kind"] == "category":
        commonest = group_spellings(values.counts())[:MAX_CATEGORIES]
        return {**column, "categories": usual_spellings(commonest)}
    present = np.zeros(1) if gaps.all() else values[~gaps]
    column = {**column, **_scaling(present), "least": min(0.0, float(present.min()))}
    if output == CODES:
        shares = np.arange(1, _BINS) / _BINS
        distinct = np.unique(present)
        edges = distinct if len(distinct) <= _BINS else np.quantile(present, shares, method="lower")
        column["edges"] = np.unique(edges).tolist()
    return column


def _learn_parts(name: str, moments: Array, output: str) -> list[Column]:
    """The trend, and each cycle in which these moments vary and come round again."""
    trend = {"name": name, "kind": "number", "part": _TREND}
    parts = [learn(trend, _part(trend, moments), output)]
    present = moments[~np.isnat(moments)]
    # A tree can cut a cycle anywhere; other models need a feature for each place in it.
    kind = "number" if output == RAW else "category"
    for cycle, (days, *_) in _CYCLES.items():
        if len(present) and np.ptp(present) >= days * _DAY and np.ptp(_places(cycle, present)):
            part = {"name": f"{name} ({cycle})", "kind": kind, "part": cycle}
            parts.append({**learn(part, _part(part, moments), output), "flag_missing": False})
    return parts


def _places(cycle: str, moments: Array) -> Array:
    _, unit, at_epoch, places = _CYCLES[cycle]
    return (moments.astype(f"datetime64[{unit}]").astype(np.int64) + at_epoch) % len(places)


def _part(part: Column, moments: Array) -> Any:
    """The days since 1970; or the place in a cycle, by its name or its usual number."""
    cycle, gaps = part["part"], np.isnat(moments)
    if cycle == _TREND:
        return _over((moments - EPOCH) / np.timedelta64(1, "us"), 86_400e6)
    if part["kind"] == "category":
        return Strings(_CYCLES[cycle][-1], np.where(gaps, -1, _places(cycle, moments)))
    return np.where(gaps, np.nan, _places(cycle, moments) + (cycle != "hour"))


def _over(values: Array, divisor: float) -> Array:
    """Stored models hold features that were rounded this way, and `verify` may compare them."""
    return values * (1 / divisor)


def pieces(used: list[Column], values: dict[str, Any]) -> list[tuple[Column, Any]]:
    """The numbers and categories that the used columns consist of, each with its values."""
    found: list[tuple[Column, Any]] = []
    for column in used:
        own, dated = values[column["name"]], column["kind"] == "date"
        found += [(p, _part(p, own)) for p in column["parts"]] if dated else [(column, own)]
    return found


def _scaling(present: Array) -> dict[str, float]:
    if present.min() == present.max():
        return {"center": float(present[0]), "scale": 1.0}
    # Dividing first keeps the squares of very large and very small numbers in range.
    size = np.abs(present).max()
    center, scale = size * (present / size).mean(), size * (present / size).std()
    return {"center": float(center), "scale": float(scale) or 1.0}


def feature_names(column: Column, output: str) -> list[str]:
    """One name for each feature that a used column becomes."""
    if column["kind"] == "date":
        return [name for part in column["parts"] for name in feature_names(part, output)]
    name = column["name"]
    spread = column["kind"] == "category" and output in (SCALED, COUNTS)
    own = [f"{name}={category}" for category in column["categories"]] if spread else [name]
    return own + [f"{name} is missing"] * column["flag_missing"]


def write_features(column: Column, values: Any, output: str, out: Array) -> None:
    """Write the features of a number or a category into `out`, which holds zeros.

    Among codes, 0 is a gap or an unknown category, and categories and bins count from 1.
    """
    gaps = is_missing(values)
    if column["kind"] == "category":
        codes = category_codes(values, column["categories"])
        if output == CODES:
            out[:, 0] = 1 + codes
        else:
            out[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 1.0
    elif output == CODES:
        out[:, 0] = np.where(gaps, 0, 1 + np.searchsorted(column["edges"], values))
    elif output == COUNTS:
        out[:, 0] = np.fmax(values - column["least"], 0)
    else:
        scaled = _over(values, column["scale"]) - column["center"] / column["scale"]
        out[:, 0] = np.where(gaps, 0, scaled)
    if column["flag_missing"]:
        out[:, -1] = gaps


def raw(column: Column, values: Any) -> pl.Series:
    """Numbers as they are, and categories as an Enum in which any other value is missing."""
    if column["kind"] != "category":
        return pl.Series(column["name"], values, nan_to_null=True)
    categories = column["categories"]
    spellings = pl.Series(column["name"], [None, *categories], dtype=pl.Enum(categories))
    return spellings[1 + category_codes(values, categories)]


def is_learnt(column: Column, output: str) -> bool:
    """Whether a used column's record from a model file has all that `learn` adds."""
    if column["kind"] == "date":
        parts = column["parts"] if has_types(column, parts=list) else []
        return bool(parts) and all(_is_part(part) and is_learnt(part, output) for part in parts)
    if column["kind"] == "category":
        return (
            has_types(column, flag_missing=bool, categories=list)
            and all(isinstance(category, str) for category in column["categories"])
            and len(set(column["categories"])) == len(column["categories"])
        )
    edges = column.get("edges") if output == CODES else []
    numbers = [column.get(key) for key in ("center", "scale", "least")]
    return (
        has_types(column, flag_missing=bool)
        and isinstance(edges, list)
        and all(isinstance(value, float) and math.isfinite(value) for value in numbers + edges)
        and column["scale"] > 0
    )


def _is_part(record: Any) -> bool:
    if not has_types(record, name=str, kind=str, part=str):
        return False
    if record["part"] == _TREND:
        return bool(record["kind"] == "number")
    return record["part"] in _CYCLES and record["kind"] in ("number", "category")
