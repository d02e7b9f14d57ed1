"""Fourier–Motzkin elimination, in exact arithmetic."""

from functools import lru_cache
from itertools import product

import sympy as sp

from tightfit.duality.program import Expr

# Each step can square the number of rows.
_MOST_ROWS = 300


@lru_cache(maxsize=4096)
def is_linear(formula: Expr) -> bool:
    """Whether a formula is affine in its symbols, with rational coefficients."""
    return all(term.is_Symbol or term == 1 for term in sp.expand(formula).as_coefficients_dict())


def contradictory(rows: list[tuple[Expr, bool]]) -> bool:
    """Whether rows (formula, strict), for formula > 0 or ≥ 0, are proven to exclude each other."""
    while rows and len(rows) <= _MOST_ROWS:
        if any(row.is_Rational and (row < 0 or (strict and row == 0)) for row, strict in rows):
            return True
        table = [(r.as_coefficients_dict(), r, strict) for r, strict in rows if not r.is_Rational]
        if not table:
            break
        term = next(term for term in table[0][0] if term != 1)
        slopes = [(terms.get(term, 0), row, strict) for terms, row, strict in table]
        above = [(row / slope, strict) for slope, row, strict in slopes if slope > 0]
        below = [(row / -slope, strict) for slope, row, strict in slopes if slope < 0]
        rows = [(row, strict) for slope, row, strict in slopes if slope == 0]
        rows += dict.fromkeys((a + b, s or t) for (a, s), (b, t) in product(above, below))
    return False
