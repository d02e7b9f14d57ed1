"""A function of one variable, cut at its kinks and at the edges of its domain."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

import sympy as sp

from tightfit.duality.program import Expr, Symbol
from tightfit.duality.regions import (
    Region,
    Unproven,
    between,
    contains,
    in_order,
    real_zeros,
    sign_of,
)


@dataclass(frozen=True)
class Segment:
    """`formula` is smooth in `x` strictly between `low` and `high`."""

    formula: Expr
    x: Symbol
    low: Expr
    high: Expr

    def end(self, side: int) -> Expr:
        """The upper end for side 1, and the lower for −1."""
        return self.high if side > 0 else self.low

    def limit(self, formula: Expr, side: int) -> Expr:
        """A formula's limit at one end, from inside: a real value or ±∞."""
        end = self.end(side)
        if not end.is_infinite and formula.is_polynomial(self.x):
            return formula.xreplace({self.x: end})
        far = sp.Dummy(positive=True)
        moved = formula.xreplace({self.x: side * far if end.is_infinite else end - side / far})
        try:
            limit = sp.limit(moved, far, sp.oo)
        except (NotImplementedError, TypeError, ValueError, sp.PoleError):
            limit = sp.nan
        unclear = (sp.Limit, sp.AccumBounds, sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I, sp.sign, far)
        if limit not in (sp.oo, -sp.oo) and limit.has(*unclear):
            raise Unproven(f"SymPy could not find the limit of {formula} at {end}")
        return limit

    def value(self, side: int) -> Expr:
        """The function's limit at one end."""
        return self.limit(self.formula, side)

    def slope(self, side: int) -> Expr:
        """The derivative's limit at one end."""
        return self.limit(self.formula.diff(self.x), side)


def segments(formula: Expr, x: Symbol, domain: Region) -> list[Segment]:
    """From left to right, the smooth stretches of a formula in its domain."""
    if formula.has(sp.tan):
        raise Unproven("tan has infinitely many poles")
    domain = tuple(item for item in domain if not item.formula.is_positive)
    edges = in_order({zero for item in domain for zero in real_zeros(item.formula, x)})
    found = [
        segment
        for low, high in pairwise([-sp.oo, *edges, sp.oo])
        if contains(domain, {x: between(low, high)})
        for segment in _merged(_without_kinks(Segment(formula, x, low, high)))
    ]
    ends = {segment.end(side) for segment in found for side in (1, -1)}
    if not found or any(contains(domain, {x: edge}) for edge in set(edges) - ends):
        raise Unproven(f"the domain of {formula} is empty, or has an isolated point")
    return found


def _merged(parts: Iterator[Segment]) -> Iterator[Segment]:
    """A kink in a branch that is not taken leaves the same formula on both sides."""
    for formula, group in groupby(parts, key=lambda part: part.formula):
        alike = list(group)
        yield Segment(formula, alike[0].x, alike[0].low, alike[-1].high)


def _without_kinks(segment: Segment) -> Iterator[Segment]:
    x = segment.x
    kinks = [k for k in segment.formula.atoms(sp.Abs, sp.Max, sp.Min) if k.has(x)]
    if not kinks:
        yield segment
        return
    innermost = min(kinks, key=lambda kink: (len(str(kink)), str(kink)))
    if innermost.func is sp.Abs:
        first, second = innermost.args[0], -innermost.args[0]
    else:
        first, second = innermost.args[:2]
    lead = second - first if innermost.func is sp.Min else first - second
    inside = [
        zero
        for zero in real_zeros(lead, x)
        if sign_of(zero - segment.low) == 1 and sign_of(segment.high - zero) == 1
    ]
    for low, high in pairwise([segment.low, *in_order(inside), segment.high]):
        winner = first if sign_of(lead.xreplace({x: between(low, high)})) == 1 else second
        if innermost.func is not sp.Abs:
            winner = innermost.func(winner, *innermost.args[2:])
        formula = segment.formula.xreplace({innermost: winner})
        yield from _without_kinks(Segment(formula, x, low, high))
