"""The global minimum, exactly: the best of all points at which a minimum could lie.

For each active set those are the solutions of the KKT equations and, unless the set is linear,
the points at which its gradients are dependent. So no constraint qualification is assumed.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.formulas.convexity import Box, degree, is_semidefinite
from tightfit.duality.formulas.derivatives import (
    INTERVALS,
    Evaluation,
    Undefined,
    enclosed,
    exact_sign,
)
from tightfit.duality.formulas.elimination import Branch, solutions
from tightfit.duality.formulas.intervals import iv
from tightfit.duality.formulas.program import Expr, Program, Symbol
from tightfit.duality.formulas.regions import NONNEGATIVE, Sign, Unproven, simplified
from tightfit.duality.formulas.standard_form import ExactPoint, StandardForm
from tightfit.duality.proofs.kkt_points import active_at, tidied

_MOST_INEQUALITIES = 8


class Optimum(NamedTuple):
    """The least value, and points that reach it. There are none if the problem is infeasible."""

    value: Expr
    points: list[ExactPoint]


def global_optimum(form: StandardForm) -> Optimum | None:
    """None unless a minimum is known to exist, and every case could be solved."""
    if (~form.equality).sum() > _MOST_INEQUALITIES or not minimum_exists(form.program):
        return None
    try:
        return _best(form)
    except (Unproven, Undefined):
        return None


def _best(form: StandardForm) -> Optimum | None:
    reached: dict[ExactPoint, Expr] = {}
    doubtful = []
    for branch in _branches(form):
        family = tuple(branch.values.get(x, x) for x in form.variables)
        rows = [Sign(-item.function, NONNEGATIVE) for item in form.program.inequalities]
        if simplified([*branch.region, *(row.at(form.by_symbol(family)) for row in rows)]) is None:
            continue
        value = form.objective.xreplace(form.by_symbol(family))
        value = value if value.is_number else sp.simplify(value)
        if not value.is_number:
            return None
        if (point := _member(form, family)) is None:
            doubtful.append(value)
        else:
            reached[point] = value
    if not reached:
        return None if doubtful else Optimum(sp.oo, [])
    least = min(reached.values(), key=lambda value: enclosed(value).a)
    sides = {value: exact_sign(value - least) for value in (*reached.values(), *doubtful)}
    if not set(sides.values()) <= {0, 1}:
        return None
    return Optimum(least, [point for point, value in reached.items() if sides[value] == 0])


def _member(form: StandardForm, family: ExactPoint) -> ExactPoint | None:
    """A feasible point of the family, if a simple one is."""
    free = sp.Tuple(*family).free_symbols
    for choice in (0, 1, -1, sp.S.Half) if free else (0,):
        point = tuple(part.xreplace(dict.fromkeys(free, sp.S(choice))) for part in family)
        if not sp.Tuple(*point).has(sp.nan, sp.zoo) and active_at(form, point) is not None:
            return point if sp.Tuple(*point).has(sp.CRootOf) else tuple(map(tidied, point))
    return None


def _branches(form: StandardForm) -> Iterator[Branch]:
    inequalities = np.flatnonzero(~form.equality).tolist()
    for size in range(len(inequalities) + 1):
        for chosen in combinations(inequalities, size):
            held = form.equality.copy()
            held[list(chosen)] = True
            yield from _case(form, held)


def _case(form: StandardForm, held: Array) -> Iterator[Branch]:
    zeros = [form.functions[i] for i in np.flatnonzero(held)]
    # A repeated linear gradient adds nothing: the constraint is implied, or the case is empty.
    functions = [form.functions[i] for i in np.flatnonzero(form.without_repeats(held))]
    weights = [sp.Dummy(real=True) for _ in functions]
    sums = [form.objective + sp.Add(*map(sp.Mul, weights, functions))]
    if not form.linear[held].all():
        # Dependent gradients, with the first weight that is not zero scaled to 1.
        for k, first in enumerate(functions):
            sums.append(first + sp.Add(*map(sp.Mul, weights[k + 1 :], functions[k + 1 :])))
    for total in sums:
        equations = [*zeros, *(total.diff(x) for x in form.variables)]
        yield from solutions(equations, [*weights, *form.variables])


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
        if not H.free_symbols and is_semidefinite(H, Box({}), strict=True):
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
