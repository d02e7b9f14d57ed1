"""What kind of thing a column holds, and how each kind becomes features.

A column's record is a dict of plain values, which is how model files store it:

- every column: `name`, `kind`, and `used`, which is false if it is left out;
- a number: `decimal` (its mark, if the table showed one), `center`, `scale`, `flag_missing`, and
  `fixed_decimal` if the user's mark overruled the table's;
- a category: `categories`, `flag_missing`.
"""

import math
import re
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.numbers import DECIMAL_MARKS
from tightfit.tables.text import category_codes, count_categories

Column: TypeAlias = dict[str, Any]

MAX_CATEGORIES = 100
LEFT_OUT_BECAUSE = {
    "constant": "it is empty or never changes",
    "id": "it looks like an identifier",
    "text": "it looks like free text",
    "date": "it holds dates",
}

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key)$|^(index|no\.?|#|row[\W_]?(number|names)?|unnamed:? [01])$)"
    r"|[a-z](Id|ID)$"
)
_DATE = (
    r"^([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}"
    r"|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2})([ T].*)?$"
)


def kind_of_numbers(numbers: pl.Series) -> str:
    """A counter is a number too (a year, a dose), so an identifier must also be named like one."""
    if numbers.n_unique() <= 1:
        return "constant"
    present = numbers.drop_nulls()
    if _ID_NAME.search(numbers.name) and (present == present.round()).all():
        return "id" if present.n_unique() > 0.9 * len(numbers) else "number"
    return "number"


def kind_of_text(text: pl.Series, n_categories: int) -> str:
    """Text is a category where its values repeat enough to learn from."""
    present = text.drop_nulls()
    if n_categories + text.has_nulls() <= 1:
        return "constant"
    if present.str.contains(_DATE).sum() > 0.9 * len(present):
        return "date"
    if rarely_repeats(n_categories, len(present)):
        return "text" if present.str.contains(" ").sum() > len(present) / 2 else "id"
    return "category"


def rarely_repeats(n_distinct: int, n_rows: int) -> bool:
    """Whether too few rows share a value for the values to be categories."""
    share = n_distinct / n_rows
    return (n_distinct > 10 and share > 0.9) or (n_distinct > 50 and share > 0.5)


def learn(column: Column, values: pl.Series) -> Column:
    """The record of a used column, with its scaling or its categories taken from `values`."""
    column = {**column, "flag_missing": values.has_nulls()}
    if column["kind"] == "category":
        commonest = count_categories(values).head(MAX_CATEGORIES).sort("key")
        return {**column, "categories": commonest["spelling"].to_list()}
    present = values.drop_nulls().to_numpy()
    if len(present) == 0 or present.min() == present.max():
        return {**column, "center": float(present[0]) if len(present) else 0.0, "scale": 1.0}
    # Dividing first keeps the squares of very large and very small numbers in range.
    size = np.abs(present).max()
    center, scale = size * (present / size).mean(), size * (present / size).std()
    return {**column, "center": float(center), "scale": float(scale) or 1.0}


def feature_names(column: Column) -> list[str]:
    """One name for each feature that a used column becomes."""
    name = column["name"]
    names = [name] if column["kind"] == "number" else [f"{name}={c}" for c in column["categories"]]
    return names + [f"{name} is missing"] * column["flag_missing"]


def encode(column: Column, values: pl.Series, out: Array) -> None:
    """Write a used column's features into `out`, which holds zeros."""
    if column["kind"] == "number":
        scaled = values / column["scale"] - column["center"] / column["scale"]
        out[:, 0] = scaled.fill_null(0.0).to_numpy()
    else:
        codes = category_codes(values, column["categories"])
        out[codes.is_not_null().arg_true().to_numpy(), codes.drop_nulls().to_numpy()] = 1.0
    if column["flag_missing"]:
        out[:, -1] = values.is_null().to_numpy()


def is_valid(column: Any) -> bool:
    """Whether a record from a model file is whole."""
    if not (
        isinstance(column, dict)
        and isinstance(column.get("name"), str)
        and isinstance(column.get("kind"), str)
        and isinstance(column.get("used"), bool)
    ):
        return False
    if not column["used"]:
        return True
    if not isinstance(column.get("flag_missing"), bool):
        return False
    if column["kind"] == "category":
        categories = column.get("categories")
        return isinstance(categories, list) and all(isinstance(c, str) for c in categories)
    return (
        column["kind"] == "number"
        and column.get("decimal", "") in (None, *DECIMAL_MARKS)
        and all(_is_finite(column.get(key)) for key in ("center", "scale"))
        and column["scale"] > 0
    )


def _is_finite(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)
