"""Cells that are gaps in some tables and values in others: codes such as -200, and NA."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.columns import Column
from tightfit.tables.numbers import MANY_NUMBERS, Numerals

_FEWEST_COLUMNS = 3
_NINES = re.compile(r"-?99+(\.9+)?")
# A code stands this share of the column's range beyond it; a percentile of 99 does not.
_APART = 0.2
_CODE = re.compile("[A-Z]{2,5}")
_CAPITALISED_WORDS = {"TRUE", "FALSE", "YES", "MALE", "HIGH", "LOW"}
_SHARE_OF_CODES = 0.8
_MOST_REGIONS = 10


def find_gap_code(columns: Sequence[Numerals], mark: str | None) -> float | None:
    """The one number that lies out of place in three or more continuous columns."""
    suspects = [
        (end, column)
        for column in columns
        for ends in [column.extremes(mark)]
        for end in ends
        if _NINES.fullmatch(f"{end:.15g}") or (ends[0] < 0 < ends[1] and end.is_integer())
    ]
    for code, count in Counter(end for end, _ in suspects).most_common():
        if count >= _FEWEST_COLUMNS:
            found = (column.values(mark) for end, column in suspects if end == code)
            if sum(_marks_a_measurement(values, code) for values in found) >= _FEWEST_COLUMNS:
                return code
    return None


def _marks_a_measurement(values: Array, code: float) -> bool:
    others = _others(values, code)
    distinct = np.unique(others)
    # A few rows show a measurement by hardly repeating, and the code must lie far from them.
    varied = len(distinct) >= max(3, 0.7 * len(others))
    if len(distinct) < MANY_NUMBERS and not (varied and _lies_far(others, code)):
        return False
    least, most = distinct[[0, -1]]
    if least >= 0 if code < 0 else most <= 0:
        return True
    # One high value is no surprise at the end of a long tail.
    is_alone = code > 0 and np.count_nonzero(values == code) == 1
    if is_alone and code / most < most / np.median(others[others > 0]):
        return False
    apart = max(least - code, code - most) > _APART * (most - least)
    return bool(apart and _NINES.fullmatch(f"{code:.15g}"))


def is_out_of_place(values: Array, code: float) -> bool:
    """Whether a table's code for gaps cannot be one of this column's own values."""
    others = _others(values, code)
    return not len(others) or _marks_a_measurement(values, code) or _lies_far(others, code)


def _lies_far(others: Array, code: float) -> bool:
    # Beside -1, the values 0 and 1 are a scale, and so is 1 alone.
    least, most = others.min(), others.max()
    return bool(max(least - code, code - most) > max(most - least, 2))


def _others(values: Array, code: float) -> Array:
    others: Array = values[(values != code) & ~np.isnan(values)]
    return others


def without_gap_code(
    records: Sequence[Column], values: dict[str, Any]
) -> tuple[dict[str, Array], list[str]]:
    """The columns of new rows that hold a code which training never saw, without it; and a note.

    `read_table` hands a model gaps in place of the code, so the model cannot keep it. It is sought
    again in the columns that had gaps then, beside the range that they had.
    """
    numbers = {r["name"]: r for r in records if r["kind"] == "number"}
    if any("gap_code" in r or r.get("percent_points") for r in numbers.values()):
        return {}, []
    joined = {name: np.r_[values[name], _trained_range(r)] for name, r in numbers.items()}
    gapped = [name for name, r in numbers.items() if r.get("missing", 1) and not r.get("decimal")]
    code = find_gap_code([Numerals(pl.Series(joined[name])) for name in gapped], None)
    if code is None:
        return {}, []
    coded = [name for name in numbers if is_out_of_place(joined[name], code)]
    return {n: np.where(values[n] == code, np.nan, values[n]) for n in coded}, [gap_note(code)]


def _trained_range(record: Column) -> Array:
    if "scale" not in record:
        return np.empty(0)
    center, reach = record["center"], 3 * record["scale"]
    return np.linspace(record["least"] or max(0, center - reach), center + reach, MANY_NUMBERS)


def gap_note(code: float) -> str:
    """What the user is told of a code."""
    return (
        f"Read {code:.15g} as missing in each column where it lies apart from the other values. "
        "If it is a value, pass --missing NaN."
    )


def is_na_a_code(cells: Counter[str], marks_other_gaps: bool) -> bool:
    """Whether NA is one more of these cells, as it is of EU and AS but not of YES and NO.

    Among many codes it would be one small country. If it is common there, and `marks_other_gaps`
    in the same file, it is a gap too.
    """
    spellings = cells.keys() - {"NA"}
    common = cells["NA"] * len(cells) > 2 * cells.total()
    if marks_other_gaps and common and len(spellings) > _MOST_REGIONS:
        return False
    n_codes = sum(bool(_CODE.fullmatch(cell)) for cell in spellings)
    enough = n_codes > 0 and n_codes >= _SHARE_OF_CODES * len(spellings)
    return enough and _CAPITALISED_WORDS.isdisjoint(spellings)
