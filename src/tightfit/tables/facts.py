"""What each column turned out to hold, for `tightfit inspect` and the report."""

from typing import Any, TypeAlias

import numpy as np
import polars as pl

from tightfit.tables.columns import LEFT_OUT_BECAUSE
from tightfit.tables.dates import narrowest
from tightfit.tables.reading import Reading
from tightfit.tables.text import count_categories
from tightfit.tables.wording import counted, first_few

Fact: TypeAlias = dict[str, Any]

_COMMONEST = 5


def column_facts(reading: Reading) -> list[Fact]:
    """Plain values for each column: `name`, `kind`, `used`, `missing`, and more by its kind."""
    facts = []
    for column in reading.columns:
        fact = {key: column.get(key) for key in ("name", "kind", "used", "missing")}
        if column["used"]:
            fact |= _of_values(column["kind"], reading.values[column["name"]].drop_nulls())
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


def _of_values(kind: str, present: pl.Series) -> Fact:
    if kind == "category":
        spellings = count_categories(present)["spelling"]
        return {"distinct": len(spellings), "commonest": spellings.head(_COMMONEST).to_list()}
    fact = {"distinct": present.n_unique()}
    if kind == "date":
        moments = narrowest(present)
        return {**fact, "min": str(moments.min()), "max": str(moments.max())}
    # Dividing first keeps the sum of very large numbers in range.
    mean = float(np.sum(present.to_numpy() / len(present)))
    return {**fact, "min": present.min(), "max": present.max(), "mean": mean}
