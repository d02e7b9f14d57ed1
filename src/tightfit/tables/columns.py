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

import numpy as np

from tightfit.core.types import Array
from tightfit.tables.dates import DATE_ORDERS
from tightfit.tables.numbers import DECIMAL_MARKS
from tightfit.tables.text import Strings, category_key, group_spellings, merged_spellings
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
    r"|[a-z](Id|ID)$|^__index_level_0__$"
)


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
    # A counter is a number too (a year, a dose), so an identifier must also be named like one.
    could_be_id = is_named_like_id(name) and not (present % 1).any()
    return "id" if could_be_id and len(np.unique(present)) > 0.9 * len(values) else "number"


def _kind_of_text(text: Strings) -> str:
    """Text is a category where its values repeat enough to learn from."""
    cells = text.counts()
    n_categories, n_present = len(set(map(category_key, cells))), cells.total()
    if n_categories + (n_present < len(text)) <= 1:
        return "constant"
    if rarely_repeats(n_categories, n_present):
        return (
            "text" if 2 * sum(n for cell, n in cells.items() if " " in cell) > n_present else "id"
        )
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
    if column["kind"] == "date":
        return all(column.get(key) in (None, *DATE_ORDERS) for key in ("order", "fixed_order"))
    return column["kind"] == "number" and column.get("decimal", "") in (None, *DECIMAL_MARKS)
