"""Where a formula is real. Odd roots are real everywhere; the rest is said by sign conditions."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy as sp
from sympy.printing.precedence import PRECEDENCE

from tightfit.duality.formulas import Expr, Symbol

POSITIVE, NONNEGATIVE = frozenset({1}), frozenset({0, 1})
ZERO, NONZERO, ANY_SIGN = frozenset({0}), frozenset({-1, 1}), frozenset({-1, 0, 1})
RELATIONS = {POSITIVE: sp.Gt, NONNEGATIVE: sp.Ge, ZERO: sp.Eq, NONZERO: sp.Ne}


class Sign(NamedTuple):
    """`formula` is real, and its sign is one of `allowed`."""

    formula: Expr
    allowed: frozenset[int]

    def at(self, values: Mapping[Symbol, Expr]) -> "Sign":
        """The condition with values put in."""
        return Sign(self.formula.xreplace(values), self.allowed)

    def relation(self) -> Expr:
        """As a SymPy relation, with the constant and the negative terms on the right."""
        constant, rest = self.formula.as_coeff_Add()
        scale, rest = rest.as_content_primitive()
        side = -1 if rest.could_extract_minus_sign() else 1
        right = sp.Add(*(t for t in sp.Add.make_args(side * rest) if t.could_extract_minus_sign()))
        sides = (side * rest - right, -side * constant / scale - right)
        relation = RELATIONS[self.allowed](*sides[::side], evaluate=False)
        return relation if side > 0 else relation.reversed


Region: TypeAlias = tuple[Sign, ...]


def has_sign(formula: Expr, sign: int) -> Sign:
    """The condition that a formula's sign is exactly this."""
    return Sign(sign * formula, POSITIVE) if sign else Sign(formula, ZERO)


class OddRoot(sp.Function):
    """u^(p/q) for odd q, as textbooks mean it: (−8)^(1/3) is −2. SymPy's own power is complex."""

    precedence = PRECEDENCE["Pow"]

    @classmethod
    def eval(cls, base: Expr, exponent: Expr) -> Expr | None:
        if exponent.is_Integer or base.is_extended_nonnegative:
            return base**exponent
        return root_on_side(-1, base, exponent) if base.is_extended_nonpositive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        base, exponent = self.args
        return exponent * OddRoot(base, exponent - 1)

    def _eval_is_real(self) -> bool | None:
        return (self.args[0].is_real and self.args[1].is_positive) or None

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return (self._eval_is_real() and self.args[1].p % 2 == 0) or None

    def _sympystr(self, printer: Any) -> str:
        return str(printer._print(sp.Pow(*self.args, evaluate=False)))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = self._sympystr(printer)
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"

    @staticmethod
    def _imp_(base: Any, exponent: float) -> Any:
        """What `lambdify` calls."""
        odd = Fraction(exponent).limit_denominator().numerator % 2
        return np.sign(base) ** odd * np.abs(base) ** exponent


def root_on_side(side: int, base: Expr, exponent: Expr) -> Expr:
    """An odd root as an ordinary power, where the base has this sign or is zero."""
    return sp.S(side) ** exponent.p * (side * base) ** exponent


def real_power(base: Expr, exponent: Expr) -> Expr:
    """base^exponent, as a user who wrote it means it."""
    return OddRoot(base, exponent) if exponent.is_Rational and exponent.q % 2 else base**exponent


def domain_of(*formulas: Expr) -> Region:
    """Where formulas are real and finite."""
    whole = sp.Tuple(*formulas)
    found = {Sign(call.args[0], POSITIVE) for call in whole.atoms(sp.log)}
    found |= {Sign(sp.cos(call.args[0]), NONZERO) for call in whole.atoms(sp.tan)}
    for power in whole.atoms(sp.Pow, OddRoot):
        base, exponent = power.args
        if power.is_Pow and not exponent.is_integer:
            root = exponent.is_number and exponent.is_positive
            found.add(Sign(base, NONNEGATIVE if root else POSITIVE))
        elif exponent.is_negative:
            found.add(Sign(base, NONZERO))
    return tuple(sorted((item for item in found if item.formula.free_symbols), key=str))


def lost_signs(condition: Sign, kept: Region) -> frozenset[int]:
    """The signs that a condition rules out, and that those `kept` no longer do.

    SymPy turns sqrt(x)² and x²/x into x, which is defined at more points than they are.
    """
    formula = condition.formula
    signs = POSITIVE if formula.is_positive else NONNEGATIVE if formula.is_nonnegative else ANY_SIGN
    for item in kept:
        if item.formula == formula:
            signs &= item.allowed
        elif item.formula == sp.Abs(formula, evaluate=False) and 0 not in item.allowed:
            signs &= NONZERO
    return signs - condition.allowed
