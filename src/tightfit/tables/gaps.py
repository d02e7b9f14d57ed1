"""Cells that are gaps in some tables and values in others: codes such as -200, and NA."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tightfit.core.types import Array
from tightfit.tables.numbers import MANY_NUMBERS, Numerals

_FEWEST_COLUMNS = 3
_NINES = re.compile(r"-?99+(\.9+)?")
# A code stands this share of the column's range beyond it; a percentile of 99 does not.
_APART = 0.2
_CODE = re.compile("[A-Z]{2,5}")
_CAPITALISED_WORDS = {"TRUE", "FALSE", "YES", "MALE", "HIGH", "LOW"}
_SHARE_OF_CODES = 0.8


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
    least, most = others.min(initial=np.inf), others.max(initial=-np.inf)
    other_sign = least >= 0 if code < 0 else most <= 0
    apart = max(least - code, code - most) > _APART * (most - least)
    suspect = other_sign or (apart and _NINES.fullmatch(f"{code:.15g}"))
    return bool(suspect) and len(np.unique(others)) >= MANY_NUMBERS


def is_out_of_place(values: Array, code: float) -> bool:
    """Whether a table's code for gaps cannot be one of this column's own values."""
    others = _others(values, code)
    if not len(others) or _marks_a_measurement(values, code):
        return True
    # Beside -1, the values 0 and 1 are a scale, and so is 1 alone.
    least, most = others.min(), others.max()
    return bool(max(least - code, code - most) > max(most - least, 2))


def _others(values: Array, code: float) -> Array:
    others: Array = values[(values != code) & ~np.isnan(values)]
    return others


def are_capital_codes(spellings: Sequence[str]) -> bool:
    """Whether NA would be one more of these, as it is of EU and AS but not of YES and NO."""
    n_codes = sum(bool(_CODE.fullmatch(cell)) for cell in spellings)
    enough = n_codes > 0 and n_codes >= _SHARE_OF_CODES * len(spellings)
    return enough and _CAPITALISED_WORDS.isdisjoint(spellings)
