"""Functions given by one formula on each of several regions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, domains
from tightfit.duality.formulas.algebra import expand, factor, simplify, tidy
from tightfit.duality.formulas.domains import NONNEGATIVE, NONZERO, POSITIVE, Region, Sign, has_sign
from tightfit.duality.formulas.regions import on_line, possible_signs, simplified


@dataclass(frozen=True)
class Piece:
    """An infimum is `value` throughout `region`. Pieces that overlap agree where they do."""

    value: Expr
    region: Region

    @property
    def equations(self) -> int:
        """How many of its conditions are equations, each of which takes a dimension from it."""
        return sum(item.allowed == domains.ZERO for item in self.region)

    def at(self, values: Mapping[Symbol, Expr]) -> "Piece":
        """The piece with values put in."""
        return Piece(self.value.xreplace(values), tuple(item.at(values) for item in self.region))

    def given(self, *conditions: Sign) -> list["Piece"]:
        """The part of the piece in which these hold too, unless that is proven empty."""
        region = simplified((*self.region, *conditions))
        return [] if region is None else [Piece(self.value, region)]

    def simplified_value(self) -> "Piece":
        """The same piece, with the signs that its region fixes used to simplify the value."""
        value = self.value.replace(sp.Abs, lambda u: self._size(u) or sp.Abs(u))
        value = value.replace(sp.log, self._logarithm)
        forms = [expand(value)] if value.is_polynomial() else [sp.expand_mul(value), value]
        if roots := [p for p in value.atoms(sp.Pow) if p.exp.is_Rational and p.exp.q > 1]:
            forms.append(simplify(value.xreplace({root: self._root(root) for root in roots})))
        if logs := value.atoms(sp.log):
            forms = [sp.collect(forms[0], sorted(logs, key=str))]
        return Piece(min(forms, key=sp.count_ops), self.region)

    def _size(self, formula: Expr) -> Expr | None:
        signs = possible_signs(formula, self.region)
        return formula if -1 not in signs else -formula if 1 not in signs else None

    def _positive_factors(self, product: Expr) -> list[tuple[Expr, Expr]]:
        """A nonnegative formula as powers of nonnegative factors, or else in one part."""
        powers = [part.as_base_exp() for part in sp.Mul.make_args(factor(product))]
        sized = [(self._size(base), power) for base, power in powers]
        return [(product, 1)] if any(size is None for size, _ in sized) else sized

    def _logarithm(self, inside: Expr) -> Expr:
        return sp.Add(*(n * sp.log(size) for size, n in self._positive_factors(inside)))

    def _root(self, root: Expr) -> Expr:
        return sp.Mul(*(size ** (n * root.exp) for size, n in self._positive_factors(root.base)))


def lower_envelope(candidates: Sequence[Piece]) -> list[Piece]:
    """Disjoint pieces for the least of the candidates that hold at each point."""
    candidates, found = list(dict.fromkeys(candidates)), []
    for i, candidate in enumerate(candidates):
        parts = [candidate]
        for j, rival in enumerate(candidates):
            if i != j:
                excess = tidy(candidate.value - rival.value)
                higher = Sign(excess, NONNEGATIVE if j < i else POSITIVE)
                parts = [rest for part in parts for rest in outside(part, (*rival.region, higher))]
        found += parts
    return found


def outside(piece: Piece, region: Region) -> Iterator[Piece]:
    """The parts of a piece that lie outside a region."""
    if not piece.given(*region):
        yield piece
        return
    # A condition also fails where its formula is not real, so its domain is tested first.
    region = tuple(test for item in region for test in (*domains.domain_of(item.formula), item))
    for k, (formula, allowed) in enumerate(region):
        signs = domains.ANY_SIGN - allowed
        other = Sign(-formula, NONNEGATIVE) if allowed == POSITIVE else Sign(formula, NONZERO)
        yield from piece.given(*region[:k], has_sign(formula, *signs) if len(signs) == 1 else other)


def main_pieces(pieces: Sequence[Piece], variables: Sequence[Symbol]) -> list[Piece]:
    """Without the pieces on the edge of another, which a concave function's supremum can ignore."""
    kept = list(dict.fromkeys(pieces))
    for piece in sorted(kept, key=lambda piece: -piece.equations):
        if any(other is not piece and _borders(piece, other, variables) for other in kept):
            kept.remove(piece)
    return kept


def _borders(piece: Piece, other: Piece, variables: Sequence[Symbol]) -> bool:
    needs = [item for item in other.region if not item.formula.has(*variables)]
    return all(
        item in piece.region or possible_signs(item.formula, piece.region) <= item.allowed
        for item in (*needs, *closure(other.region))
    )


def closure(region: Region) -> Region:
    """The region with its edge, since a problem's constraints cannot be strict."""
    closed = []
    for item in region:
        alike = tuple(s for s in region if s.formula.free_symbols == item.formula.free_symbols)
        exact = on_line(alike) if len(item.formula.free_symbols) == 1 else None
        if isinstance(exact, sp.Interval):
            (x,) = item.formula.free_symbols
            ends = (x - exact.start, exact.end - x)
            closed += [Sign(end, NONNEGATIVE) for end in ends if not end.has(sp.oo, -sp.oo)]
        elif item.allowed != NONZERO:
            closed.append(Sign(item.formula, item.allowed | domains.ZERO))
    return tuple(dict.fromkeys(closed))
