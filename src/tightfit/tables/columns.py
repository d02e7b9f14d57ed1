"""What kind of thing a column holds.

A column's record is a dict of plain values, which is how model files store it:

- every column: `name`, `kind`, `used`, which is false if it is left out, and unless it was
  dropped the count of cells that are `missing`;
- a number: `decimal` (its mark, if the table showed one), and `fixed_decimal` if the user's mark
  overruled the table's; perhaps the `gap_code` that means missing in it;
- a date: `order` (of day and month, if it mattered), `fixed_order` likewise, and the `first_year`
  that two digits can stand for;
- from a format-1 file: `percent_points`, as 5% was 5 then; and `from_day_zero` for a workbook's
  durations, which were moments.

`features.learning` adds to the record of a used column.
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

LEFT_OUT_BECAUSE = {
    "constant": "it is empty or never changes",
    "id": "it looks like an identifier",
}

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key)$|^(index|no\.?|#|row[\W_]?(number|names)?|unnamed:? [01])$)"
    r"|[a-z](Id|ID)$|^(?i:id)([\W_]|(?<=d)[A-Z])|^ID[A-Z][a-z]|^__index_level_0__$"
)
# No values tell a row number from a count of days or a dose, so a name or a unit may speak for it.
_QUANTITY_NAME = re.compile(
    r"(?i:^.$|time|(\b|_)(sec(ond)?|min(ute)?|hour|day|week|month|quarter|year|period|trend|step"
    r"|age|dose|rank|size|count|round|trial|cycle|epoch|lag|level|zeit|tag|woche|monat|tiempo"
    r"|d[ií]a|semana|m[eê]s|tempo?|jour|semaine|mois|giorno)s?(\b|_))|^n[A-Z_]|.[(\[].+[)\]]$"
)
_FEWEST_ROW_NUMBERS = 20


def is_named_like_id(name: str) -> bool:
    """As `id`, `patient_id` and `PassengerId` are."""
    return _ID_NAME.search(name) is not None


def kind_of(
    name: str, values: Array | Strings, is_category: bool, *, is_first: bool = False
) -> tuple[str, list[str]]:
    """A column's kind, and notes on what is left out or merged."""
    if not isinstance(values, Strings):
        kind = _kind_of_quantities(name, values, is_first)
    else:
        kind = "category" if is_category else _kind_of_text(values)
    if kind == "text":
        return kind, []
    if kind in LEFT_OUT_BECAUSE:
        return kind, [f"Left out {quoted(name)}: {LEFT_OUT_BECAUSE[kind]}."]
    groups = group_spellings(values.counts()) if isinstance(values, Strings) else []
    return kind, merged_spellings(name, groups)


def _kind_of_quantities(name: str, values: Array, is_first: bool) -> str:
    present = values[~np.isnan(values)]
    if not len(present) or (values == values[0]).all():
        return "constant"
    if values.dtype.kind == "M":
        return "date"
    if is_named_like_id(name):
        is_id = len(np.unique(present)) > 0.9 * len(values)
    else:
        # Row numbers keep the first place when the rows are shuffled or sorted by another column.
        counts = _count_the_rows(np.sort(values) if is_first else values)
        is_id = counts and not _QUANTITY_NAME.search(name)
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
    if not column["used"] or column["kind"] in ("category", "text"):
        return True
    if not has_types({"gap_code": 0.0, "first_year": 0} | column, gap_code=float, first_year=int):
        return False
    if column["kind"] == "date":
        return all(column.get(key) in (None, *DATE_ORDERS) for key in ("order", "fixed_order"))
    return column["kind"] == "number" and column.get("decimal", "") in (None, *DECIMAL_MARKS)
