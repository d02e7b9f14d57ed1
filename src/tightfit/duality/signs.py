"""The bounds that a problem puts on each variable, and signs that can be proven inside them."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import sympy as sp

from tightfit.duality.program import Expr, Program, Symbol

Bounds: TypeAlias = Mapping[Symbol, tuple[Expr, Expr]]

UNBOUNDED = (-sp.oo, sp.oo)


def degree(expr: Expr, variables: Sequence[Symbol]) -> float:
    """An upper bound on a polynomial's total degree, without expanding it; else infinity."""
    if not expr.free_symbols.intersection(variables):
        return 0
    if expr.is_Symbol:
        return 1
    if expr.is_Add or expr.is_Mul:
        parts = [degree(part, variables) for part in expr.args]
        return max(parts) if expr.is_Add else sum(parts)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, variables)
    return float("inf")


def implied_bounds(program: Program) -> Bounds:
    """A box that holds every feasible point, from the linear constraints."""
    rows = [item.function for item in program.constraints]
    rows += [-item.function for item in program.equalities]
    return narrowed(dict.fromkeys(program.variables, UNBOUNDED), rows)


def narrowed(bounds: Bounds, nonpositive: Sequence[Expr]) -> Bounds:
    """The box, cut down by those of the conditions `expr` ≤ 0 that are linear."""
    box, variables = dict(bounds), tuple(bounds)
    rows = [
        (row.xreplace(dict.fromkeys(variables, sp.S.Zero)), _slopes(row, variables))
        for row in nonpositive
        if degree(row, variables) == 1 and row.free_symbols <= set(variables)
    ]
    for offset, slopes in sorted(rows, key=lambda row: len(row[1])) * 2:
        least = {x: a * box[x][0 if a > 0 else 1] for x, a in slopes.items()}
        if sum(term is -sp.oo for term in least.values()) > 1:
            continue
        for x, a in slopes.items():
            edge = -sp.Add(offset, *(least[y] for y in slopes if y != x)) / a
            low, high = box[x]
            box[x] = (low, min(high, edge)) if a > 0 else (max(low, edge), high)
    return box


def _slopes(row: Expr, variables: Sequence[Symbol]) -> dict[Symbol, Expr]:
    slopes = {x: row.diff(x) for x in variables if x in row.free_symbols}
    return {x: slope for x, slope in slopes.items() if not slope.is_zero}


class Region:
    """The inside of a box. By continuity, what is nonnegative there is so on its faces too."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self.variables = tuple(bounds)
        self._inside = {x: _inside(x, *edges) for x, edges in bounds.items()}

    def nonnegative(self, expr: Expr) -> bool:
        """Whether `expr` ≥ 0 is proven."""
        return self._has_sign(expr, strict=False)

    def positive(self, expr: Expr) -> bool:
        """Whether `expr` > 0 is proven, off the faces of the box."""
        return self._has_sign(expr, strict=True)

    def _has_sign(self, expr: Expr, strict: bool) -> bool:
        question = "is_positive" if strict else "is_nonnegative"
        if getattr(expr, question):
            return True
        if expr.has(sp.Max, sp.Min):
            return False
        moved = expr.xreplace(self._inside)
        if getattr(moved, question):
            return True
        # SymPy's rules have no bounds on sine and cosine.
        waves = {wave: _inside(wave, -1, 1) for wave in moved.atoms(sp.sin, sp.cos)}
        factored = sp.factor(moved if strict else moved.xreplace(waves))
        return bool(getattr(factored, question)) or _keeps_sign(factored, strict)


def _inside(x: Expr, low: Expr, high: Expr) -> Expr:
    """An expression that sweeps the open interval, in a symbol whose sign SymPy can use."""
    if not low < high or (low, high) == UNBOUNDED:
        return x
    t = sp.Dummy(positive=True)
    if high is sp.oo:
        return low + t
    return high - t if low is -sp.oo else (low + high * t) / (1 + t)


def _keeps_sign(product: Expr, strict: bool) -> bool:
    """Whether a product is positive, counting the real roots of factors in one variable."""
    sign = 1
    for factor in sp.Mul.make_args(product):
        if factor.is_positive or (factor.is_nonnegative and not strict):
            continue
        if factor.is_negative:
            sign = -sign
            continue
        base, power = factor.as_base_exp()
        if len(base.free_symbols) != 1 or not power.is_Integer:
            return False
        (x,) = base.free_symbols
        poly = base.as_poly(x)
        if poly is None or not (poly.domain.is_ZZ or poly.domain.is_QQ):
            return False
        if poly.count_roots(0 if x.is_positive else None):
            return False
        sign *= sp.sign(poly.LC()) ** power
    return bool(sign > 0)
