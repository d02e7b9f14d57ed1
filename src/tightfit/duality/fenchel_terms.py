"""The usual penalties and losses, as formulas in one weight or one prediction."""

from dataclasses import dataclass, replace
from typing import Any

import sympy as sp

from tightfit.duality.convexity import is_convex
from tightfit.duality.infimum import infimum
from tightfit.duality.parsing import as_expression, as_relations, symbol
from tightfit.duality.pieces import Piece, main_pieces
from tightfit.duality.program import Expr, Symbol
from tightfit.duality.regions import NONNEGATIVE, ZERO, Region, Sign, domain_of

W, Z, Y = symbol("w"), symbol("z"), symbol("y")
_SLOPE = sp.Dummy("s", real=True)

PENALTIES = {
    "l2": "w^2/2",
    "l1": "|w|",
    "elasticnet": "|w|/2 + w^2/4",
    "nonnegative": "w >= 0",
    "none": "0",
}
LABELLED = {
    "hinge": "max(0, 1 - y*z)",
    "squared_hinge": "max(0, 1 - y*z)^2",
    "hard_margin": "y*z >= 1",
    "logistic": "log(1 + exp(-y*z))",
    "exponential": "exp(-y*z)",
}
LOSSES = {
    "squared": "(z - y)^2/2",
    "absolute": "|z - y|",
    "huber": "(z - y)^2/2 - max(|z - y| - delta, 0)^2/2",
    "epsilon_insensitive": "max(0, z - y - epsilon) + max(0, y - z - epsilon)",
    "quantile": "max(0, z - y) + tau*(y - z)",
    "poisson": "exp(z) - y*z",
    "exact": "z == y",
    **LABELLED,
}


@dataclass(frozen=True)
class Term:
    """A function of `x` that is ∞ where its `limits` fail."""

    formula: Expr
    limits: Region
    x: Symbol

    @property
    def parameters(self) -> set[Symbol]:
        """The other symbols in it."""
        everything = sp.Tuple(self.formula, *(item.formula for item in self.limits))
        return set(everything.free_symbols) - {self.x}

    def at(self, target: Expr) -> "Term":
        """The loss for one target."""
        piece = Piece(self.formula, self.limits).at({Y: target})
        return Term(piece.value, piece.region, self.x)

    def tilted(self, slope: Expr) -> list[Piece]:
        """The main pieces of inf term(x) + slope·x, for positive parameters."""
        positive = {name: sp.Symbol(name.name, positive=True) for name in self.parameters}
        region = (*self.limits, *domain_of(self.formula))
        start = Piece(self.formula + _SLOPE * self.x, region).at(positive)
        pieces = infimum(start.value, [self.x], start.region)
        # A column of zeros gives a fixed slope, which may lie on the edge of the main piece.
        if slope.is_number:
            pieces = [kept for piece in pieces for kept in piece.at({_SLOPE: slope}).given()]
        back = {new: old for old, new in positive.items()} | {_SLOPE: slope}
        return [piece.at(back) for piece in main_pieces(pieces, [_SLOPE])]

    def parts(self) -> list["Term"]:
        """Convex terms that add up to this one, or only itself if there are none."""
        positive = {name: sp.Symbol(name.name, positive=True) for name in self.parameters}
        weight, core = self.formula.as_independent(self.x, as_Add=False)
        formulas = [weight * item for item in sp.Add.make_args(core)]
        if not all(is_convex(item.xreplace(positive), [self.x]) for item in formulas):
            return [self]
        walls = [replace(self, formula=sp.S.Zero, limits=(item,)) for item in self.limits]
        return [Term(item, (), self.x) for item in formulas if item != 0] + walls


def term_of(given: Any, names: dict[str, str], x: Symbol, weight_name: str, weight: Any) -> Term:
    """A weighted term from a name, a formula, a constraint, or a list of these."""
    size = as_expression(weight)
    if not (size.is_positive or (size.is_Symbol and size not in (W, Y, Z))):
        raise ValueError(f"{weight_name} must be a positive number or a name; got {weight!r}.")
    formula, limits = sp.S.Zero, list[Sign]()
    for item in given if isinstance(given, list | tuple) else [given]:
        source = names.get(item, item) if isinstance(item, str) else item
        if isinstance(source, sp.Rel) or (isinstance(source, str) and set(source) & set("<>=≤≥")):
            limits += map(_limit, as_relations(source))
        else:
            formula += as_expression(source)
    term = Term(formula, tuple(limits), x)
    uses_x = sp.Tuple(formula, *(item.formula for item in limits)).has(x)
    if (term.parameters and not uses_x) or term.parameters & ({Z, Y} if x == W else {W}):
        raise ValueError(f"Expected one of {', '.join(names)}, or a formula in {x}; got {given!r}.")
    return replace(term, formula=size * formula)


def _limit(relation: Expr) -> Sign:
    if isinstance(relation, sp.Eq):
        return Sign(relation.lhs - relation.rhs, ZERO)
    return Sign(relation.gts - relation.lts, NONNEGATIVE)
