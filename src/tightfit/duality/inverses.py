"""Equations with exp, log or roots, restated as simpler ones with the same real solutions."""

from collections.abc import Sequence
from itertools import combinations

import sympy as sp

from tightfit.duality.program import Expr, Symbol
from tightfit.duality.regions import NONNEGATIVE, POSITIVE, Sign


def inverted(call: Expr, value: Expr, unknowns: Sequence[Symbol]) -> tuple[Expr, ...]:
    """call = value as a simpler equation and its conditions. Empty if none is known."""
    inside, own = call.args[0], call.free_symbols.intersection(unknowns)
    if not own:
        return ()
    if call.func is sp.log:
        return () if value.has(*own) else (inside - sp.exp(value),)
    base, power = call.as_base_exp()
    if base.is_number and base.is_positive and not value.has(*unknowns):
        return power - sp.log(value) / sp.log(base), Sign(value, POSITIVE)
    rooted = any(p.exp.is_integer is not True and p.has(*own) for p in value.atoms(sp.Pow))
    if power.is_Rational and power.q > 1 and power > 0 and not rooted:
        return base**power.p - value**power.q, Sign(value, NONNEGATIVE), Sign(base, NONNEGATIVE)
    return ()


def joined_logarithms(formula: Expr) -> tuple[Expr, ...]:
    """The formula with a·log(u) − a·log(v) as a·log(u/v), and its conditions. Or else empty."""
    for first, second in combinations(sorted(formula.atoms(sp.log), key=str), 2):
        weight, (u,), (v,) = formula.coeff(first), first.args, second.args
        if weight != 0 and weight == -formula.coeff(second):
            rest = sp.expand(formula - weight * (first - second))
            joined = rest + weight * sp.log(u / v)
            if len(sp.expand(joined).atoms(sp.log)) < len(formula.atoms(sp.log)):
                return joined, Sign(u, POSITIVE), Sign(v, POSITIVE)
    return ()


def in_exponential(formula: Expr, x: Symbol, t: Symbol) -> Expr | None:
    """The formula as a rational function of t = exp(x), if it is one."""
    positive = sp.Dummy(positive=True)
    plain = formula.rewrite([sp.sinh, sp.cosh, sp.tanh], sp.exp)
    moved = sp.expand(plain.xreplace({x: sp.log(positive)}))
    return moved.xreplace({positive: t}) if moved.is_rational_function(positive) else None


def square_root(product: Expr) -> Expr:
    """One of the two square roots, with even powers taken out in front and no `Abs`."""
    outside = sp.Mul(
        *(
            p.base ** (p.exp // 2)
            for p in sp.Mul.make_args(product)
            if p.is_Pow and p.exp.is_Integer
        )
    )
    return outside * sp.sqrt(product / outside**2)
