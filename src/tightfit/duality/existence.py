"""Weierstrass's theorem: a continuous f has a minimum if some set {feasible, f ≤ c} is compact."""

import sympy as sp

from tightfit.duality.convexity import is_semidefinite
from tightfit.duality.intervals import iv
from tightfit.duality.jets import INTERVALS, Evaluation, Undefined
from tightfit.duality.program import Expr, Program, Symbol
from tightfit.duality.signs import Region, degree
from tightfit.duality.standard_form import StandardForm


def minimum_exists(program: Program) -> bool:
    """Whether the program is proven smooth, and to have a minimum if it has a feasible point."""
    form = StandardForm(program)
    try:
        form.at(INTERVALS, form.box, 1)
    except Undefined:
        return False
    loose = {x for x, ends in form.bounds.items() if not all(end.is_finite for end in ends)}
    capped = [*form.functions, *(-item.function for item in program.equalities), form.objective]
    while loose:
        confined = next((f for f in capped if f.has(*loose) and _grows(form, f, loose)), None)
        if confined is None:
            return False
        loose -= confined.free_symbols
    return True


def _grows(form: StandardForm, function: Expr, loose: set[Symbol]) -> bool:
    """Whether the function tends to +∞ with any of its loose variables. The rest are bounded."""
    moving = [x for x in form.variables if x in loose and function.has(x)]
    terms = sp.Add.make_args(function)
    if not all(_has_floor(form, p) for p in terms if not p.is_polynomial(*moving)):
        return False
    polynomial = sp.Add(*(term for term in terms if term.is_polynomial(*moving)))
    if degree(polynomial, moving) == 2:
        H = sp.hessian(polynomial, moving)
        if not H.free_symbols and is_semidefinite(H, Region({}), strict=True):
            return True
    return _pure_powers_lead(form, sp.Poly(polynomial, *moving))


def _has_floor(form: StandardForm, term: Expr) -> bool:
    return bool(Evaluation(INTERVALS, form.variables, form.box, 0).of(term).value.a > -iv.inf)


def _pure_powers_lead(form: StandardForm, polynomial: Expr) -> bool:
    """Each xⱼ has a rising top power dⱼ, and each other monomial has Σaⱼ/dⱼ < 1 or a floor."""
    tops = []
    for j, x in enumerate(polynomial.gens):
        pure = [(powers[j], c) for powers, c in polynomial.terms() if 0 < powers[j] == sum(powers)]
        power, factor = max(pure, key=lambda term: term[0], default=(0, sp.S.Zero))
        if not (power and factor.is_number and _has_floor(form, factor * x**power)):
            return False
        tops.append(power)
    return all(
        sum(map(sp.Rational, powers, tops)) < 1
        or _has_floor(form, c * sp.Mul(*map(pow, polynomial.gens, powers)))
        for powers, c in polynomial.terms()
    )
