"""How a used column becomes a model's features, in each of the forms that models need.

`learn` adds to a column's record: `flag_missing`; for a category, `categories`; for a number,
`center` and `scale`, its `least` value if that is negative, and for codes the `edges` of its bins.
A date gets `parts` instead: a record of a number or a category for each `part` that is of use.
"""

import math
from typing import Any

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables import date_parts
from tightfit.tables.columns import MAX_CATEGORIES, Column
from tightfit.tables.text import category_codes, count_categories

SCALED, RAW, COUNTS, CODES = OUTPUTS = ("scaled", "raw", "counts", "codes")

_BINS = 10


def learn(column: Column, values: pl.Series, output: str) -> Column:
    """The record of a used column, with its scaling or its categories taken from `values`."""
    if column["kind"] == "date":
        parts = date_parts.useful_parts(values)
        return {**column, "parts": [_learn_part(part, values, output) for part in parts]}
    column = {**column, "flag_missing": values.has_nulls() and output in (SCALED, COUNTS)}
    if column["kind"] == "category":
        commonest = count_categories(values).head(MAX_CATEGORIES).sort("key")
        return {**column, "categories": commonest["spelling"].to_list()}
    present = values.drop_nulls().to_numpy() if values.count() else np.zeros(1)
    column = {**column, **_scaling(present), "least": min(0.0, float(present.min()))}
    if output == CODES:
        shares = np.arange(1, _BINS) / _BINS
        distinct = np.unique(present)
        edges = distinct if len(distinct) <= _BINS else np.quantile(present, shares, method="lower")
        column["edges"] = np.unique(edges).astype(float).tolist()
    return column


def _learn_part(part: str, moments: pl.Series, output: str) -> Column:
    # A tree can cut a cycle anywhere; other models need a feature for each place in it.
    kind = "number" if part == date_parts.TREND or output == RAW else "category"
    values = date_parts.part(moments, part, kind)
    record = learn({"name": values.name, "kind": kind, "part": part}, values, output)
    return record if part == date_parts.TREND else {**record, "flag_missing": False}


def pieces(column: Column, values: pl.Series) -> list[tuple[Column, pl.Series]]:
    """The numbers and categories that a used column consists of, each with its values."""
    if column["kind"] != "date":
        return [(column, values)]
    return [(part, date_parts.part(values, part["part"], part["kind"])) for part in column["parts"]]


def _scaling(present: Array) -> dict[str, float]:
    if present.min() == present.max():
        return {"center": float(present[0]), "scale": 1.0}
    # Dividing first keeps the squares of very large and very small numbers in range.
    size = np.abs(present).max()
    center, scale = size * (present / size).mean(), size * (present / size).std()
    return {"center": float(center), "scale": float(scale) or 1.0}


def names(column: Column, output: str) -> list[str]:
    """One name for each feature that a used column becomes."""
    if column["kind"] == "date":
        return [name for part in column["parts"] for name in names(part, output)]
    name = column["name"]
    spread = column["kind"] == "category" and output in (SCALED, COUNTS)
    own = [f"{name}={category}" for category in column["categories"]] if spread else [name]
    return own + [f"{name} is missing"] * column["flag_missing"]


def write(column: Column, values: pl.Series, output: str, out: Array) -> None:
    """Write the features of a number or a category into `out`, which holds zeros."""
    if output == CODES:
        out[:, 0] = _codes(column, values)
    elif column["kind"] == "category":
        codes = category_codes(values, column["categories"])
        out[codes.is_not_null().arg_true().to_numpy(), codes.drop_nulls().to_numpy()] = 1.0
    elif output == COUNTS:
        out[:, 0] = (values - column["least"]).clip(0.0).fill_null(0.0).to_numpy()
    else:
        scaled = values / column["scale"] - column["center"] / column["scale"]
        out[:, 0] = scaled.fill_null(0.0).to_numpy()
    if column["flag_missing"]:
        out[:, -1] = values.is_null().to_numpy()


def raw(column: Column, values: pl.Series) -> pl.Series:
    """Numbers as they are, and categories as an Enum in which any other value is missing."""
    if column["kind"] != "category":
        return values.cast(pl.Float64)
    categories = column["categories"]
    spellings = pl.Series(values.name, categories, dtype=pl.Enum(categories))
    return spellings.gather(category_codes(values, categories))


def _codes(column: Column, values: pl.Series) -> Any:
    """0 for a missing value or another category; else the category's or bin's place, from 1."""
    if column["kind"] == "category":
        return (category_codes(values, column["categories"]) + 1).fill_null(0).to_numpy()
    bins = 1 + np.searchsorted(column["edges"], values.to_numpy())
    return np.where(values.is_null().to_numpy(), 0, bins)


def is_learnt(column: Column, output: str) -> bool:
    """Whether a used column's record from a model file has all that `learn` adds."""
    if column["kind"] == "date":
        parts = column.get("parts")
        return (
            isinstance(parts, list)
            and bool(parts)
            and all(_is_part(part) and is_learnt(part, output) for part in parts)
        )
    if not isinstance(column.get("flag_missing"), bool):
        return False
    if column["kind"] == "category":
        categories = column.get("categories")
        return (
            isinstance(categories, list)
            and all(isinstance(category, str) for category in categories)
            and len(set(categories)) == len(categories)
        )
    edges = column.get("edges") if output == CODES else []
    numbers = [column.get(key) for key in ("center", "scale", "least")]
    return (
        isinstance(edges, list)
        and all(isinstance(value, float) and math.isfinite(value) for value in numbers + edges)
        and column["scale"] > 0
    )


def _is_part(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and isinstance(record.get("name"), str)
        and record.get("part") in date_parts.PARTS
        and record.get("kind") in ("number", "category")
        and (record["part"] != date_parts.TREND or record["kind"] == "number")
    )
