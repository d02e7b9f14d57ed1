"""What each column turned out to hold, for `tightfit inspect` and the report."""

from typing import Any, TypeAlias

import numpy as np

from tightfit.tables.columns import LEFT_OUT_BECAUSE
from tightfit.tables.dates import narrowest
from tightfit.tables.reading import Reading, Values
from tightfit.tables.text import Strings, group_spellings
from tightfit.tables.wording import counted, first_few

Fact: TypeAlias = dict[str, Any]

_COMMONEST = 5


def column_facts(reading: Reading) -> list[Fact]:
    """Plain values for each column: `name`, `kind`, `used`, `missing`, and more by its kind."""
    facts = []
    for column in reading.columns:
        fact = {key: column.get(key) for key in ("name", "kind", "used", "missing")}
        if column["used"]:
            fact |= _of_values(reading.values[column["name"]])
        else:
            fact["reason"] = LEFT_OUT_BECAUSE.get(column["kind"], "an option says so")
        facts.append(fact)
    return facts


def summary_of(fact: Fact) -> str:
    """A column's range, its commonest categories, or why it is left out."""
    if not fact["used"]:
        return f"left out: {fact['reason']}"
    if fact["kind"] == "category":
        count = counted(fact["distinct"], "category", "categories")
        return f"{count}: {first_few(fact['commonest'], 3)}"
    style = ".7g" if fact["kind"] == "number" else ""
    return f"{fact['min']:{style}} to {fact['max']:{style}}"


def _of_values(values: Values) -> Fact:
    if isinstance(values, Strings):
        spellings = [group[0] for group in group_spellings(values.counts())]
        return {"distinct": len(spellings), "commonest": spellings[:_COMMONEST]}
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if values.dtype.kind == "M":
        moments = narrowest(distinct)
        return {"distinct": len(distinct), "min": str(moments[0]), "max": str(moments[-1])}
    # Dividing first keeps the sum of very large numbers in range.
    (least, most), mean = distinct[[0, -1]].tolist(), float(np.sum(present / len(present)))
    return {"distinct": len(distinct), "min": least, "max": most, "mean": mean}
