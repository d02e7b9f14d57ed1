"""What kind of thing a column holds.

A column's record is a dict of plain values, which is how model files store it:

- every column: `name`, `kind`, `used`, which is false if it is left out, and unless it was
  dropped the count of cells that are `missing`;
- a number: `decimal` (its mark, if the table showed one), and `fixed_decimal` if the user's mark
  overruled the table's;
- a date: `order` (of day and month, if it mattered), and `fixed_order` likewise;
- a used column: what `features.learn` adds.
"""

import re
from typing import Any, TypeAlias

import polars as pl

from tightfit.tables.dates import DATE_ORDERS
from tightfit.tables.numbers import DECIMAL_MARKS

Column: TypeAlias = dict[str, Any]

MAX_CATEGORIES = 100
LEFT_OUT_BECAUSE = {
    "constant": "it is empty or never changes",
    "id": "it looks like an identifier",
    "text": "it looks like free text",
}

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key)$|^(index|no\.?|#|row[\W_]?(number|names)?|unnamed:? [01])$)"
    r"|[a-z](Id|ID)$|^__index_level_0__$"
)


def is_named_like_id(name: str) -> bool:
    """As `id`, `patient_id` and `PassengerId` are."""
    return _ID_NAME.search(name) is not None


def kind_of_numbers(numbers: pl.Series) -> str:
    """A counter is a number too (a year, a dose), so an identifier must also be named like one."""
    if numbers.n_unique() <= 1:
        return "constant"
    present = numbers.drop_nulls()
    if is_named_like_id(numbers.name) and (present == present.round()).all():
        return "id" if present.n_unique() > 0.9 * len(numbers) else "number"
    return "number"


def kind_of_text(text: pl.Series, n_categories: int) -> str:
    """Text is a category where its values repeat enough to learn from."""
    present = text.drop_nulls()
    if n_categories + text.has_nulls() <= 1:
        return "constant"
    if rarely_repeats(n_categories, len(present)):
        return "text" if present.str.contains(" ").sum() > len(present) / 2 else "id"
    return "category"


def rarely_repeats(n_distinct: int, n_rows: int) -> bool:
    """Whether too few rows share a value for the values to be categories."""
    share = n_distinct / n_rows
    return (n_distinct > 10 and share > 0.9) or (n_distinct > 50 and share > 0.5)


def is_valid(column: Any) -> bool:
    """Whether a record from a model file is whole."""
    if not (
        isinstance(column, dict)
        and isinstance(column.get("name"), str)
        and isinstance(column.get("kind"), str)
        and isinstance(column.get("used"), bool)
    ):
        return False
    if not column["used"] or column["kind"] == "category":
        return True
    if column["kind"] == "date":
        return all(column.get(key) in (None, *DATE_ORDERS) for key in ("order", "fixed_order"))
    return column["kind"] == "number" and column.get("decimal", "") in (None, *DECIMAL_MARKS)
