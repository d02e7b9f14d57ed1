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
from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.algebra import derivative, expand, hessian, simplify, tidy_number
from tightfit.duality.formulas.convexity import OpenBox, degree, is_semidefinite
from tightfit.duality.formulas.derivatives import (
    INTERVALS,
    Evaluator,
    Undefined,
    enclosed,
    exact_sign,
)
from tightfit.duality.formulas.domains import OddRoot
from tightfit.duality.formulas.elimination import Branch, solutions
from tightfit.duality.formulas.intervals import iv
from tightfit.duality.formulas.program import Constraint
from tightfit.duality.formulas.regions import simplified
from tightfit.duality.formulas.standard_form import ExactPoint, StandardForm, with_variable
from tightfit.duality.proofs.kkt_points import active_at

_MOST_INEQUALITIES = 8


class Optimum(NamedTuple):
    """The least value, and points that reach it. There are none if the problem is infeasible."""

    value: Expr
    points: list[ExactPoint]


def global_optimum(form: StandardForm) -> Optimum | None:
    """None unless a minimum is known to exist, and every case could be solved."""
    if (~form.equality).sum() > _MOST_INEQUALITIES:
        return None
    try:
        polynomial, box = _without_odd_roots(form)
        # This raises unless the formulas are smooth wherever a feasible point may be.
        polynomial.at(INTERVALS, box, 1)
        found = _best(polynomial) if _is_coercive(form) else None
    except Undefined:
        return None
    return found and Optimum(found.value, [point[: form.n] for point in found.points])


def _without_odd_roots(form: StandardForm) -> tuple[StandardForm, Array]:
    """The program with u^(p/q) as t^p where t^q = u, which is smooth at u = 0 too; and its box."""
    program, box = form.program, form.box
    while roots := sp.Tuple(*program.formulas).atoms(OddRoot):
        root = min(roots, key=lambda root: (sp.count_ops(root), sp.default_sort_key(root)))
        (base, exponent), t = root.args, sp.Dummy(real=True)
        qth_root = OddRoot(base, sp.Rational(1, exponent.q))
        box = np.append(box, Evaluator(INTERVALS, program.variables, box, 0).of(qth_root).value)
        tie = Constraint.of(sp.Eq(t**exponent.q, base, evaluate=False))
        program = with_variable(program, t, {root: t**exponent.p}, [tie])
    return StandardForm(program), box


def _best(form: StandardForm) -> Optimum | None:
    reached: dict[ExactPoint, Expr] = {}
    unreached = []
    for branch in _branches(form):
        family = tuple(branch.values.get(x, x) for x in form.variables)
        rows = [item.condition for item in form.program.inequalities]
        if simplified([*branch.region, *(row.at(form.by_symbol(family)) for row in rows)]) is None:
            continue
        value = form.exactly(form.objective, family)
        value = value if value.is_number else simplify(value)
        if not value.is_number:
            return None
        if (point := _member(form, family)) is None:
            unreached.append(value)
        else:
            reached[point] = value
    if not reached:
        return None if unreached else Optimum(sp.oo, [])
    least = min(reached.values(), key=lambda value: enclosed(value).a)
    sides = {value: exact_sign(value - least) for value in (*reached.values(), *unreached)}
    if not set(sides.values()) <= {0, 1}:
        return None
    return Optimum(least, [point for point, value in reached.items() if sides[value] == 0])


def _member(form: StandardForm, family: ExactPoint) -> ExactPoint | None:
    """A feasible point of the family, if a simple one is."""
    free = sp.Tuple(*family).free_symbols
    for choice in (0, 1, -1, sp.S.Half) if free else (0,):
        point = tuple(part.xreplace(dict.fromkeys(free, sp.S(choice))) for part in family)
        if not sp.Tuple(*point).has(sp.nan, sp.zoo) and active_at(form, point) is not None:
            return point if sp.Tuple(*point).has(sp.CRootOf) else tuple(map(tidy_number, point))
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
        equations = [*zeros, *(derivative(total, x) for x in form.variables)]
        yield from solutions(equations, [*weights, *form.variables])


def _is_coercive(form: StandardForm) -> bool:
    """Whether {feasible, f ≤ c} is bounded. By Weierstrass, a continuous f then has a minimum."""
    unbounded = {
        x for x, limits in form.bounds.items() if not all(limit.is_finite for limit in limits)
    }
    capped = [
        *form.functions,
        *(-item.function for item in form.program.equalities),
        form.objective,
    ]
    while unbounded:
        confined = next(
            (f for f in capped if f.has(*unbounded) and _grows(form, f, unbounded)), None
        )
        if confined is None:
            return False
        unbounded -= confined.free_symbols
    return True


def _grows(form: StandardForm, function: Expr, unbounded: set[Symbol]) -> bool:
    """Whether the function tends to +∞ with any of its unbounded variables."""
    moving = [x for x in form.variables if x in unbounded and function.has(x)]
    terms = sp.Add.make_args(function)
    if not all(_is_bounded_below(form, p) for p in terms if not p.is_polynomial(*moving)):
        return False
    polynomial = sp.Add(*(term for term in terms if term.is_polynomial(*moving)))
    if degree(polynomial, moving) == 2:
        H = hessian(polynomial, moving)
        if not H.free_symbols and is_semidefinite(H, OpenBox({}), strict=True):
            return True
    return _pure_powers_lead(form, sp.Poly(expand(polynomial), *moving))


def _is_bounded_below(form: StandardForm, term: Expr) -> bool:
    return bool(Evaluator(INTERVALS, form.variables, form.box, 0).of(term).value.a > -iv.inf)


def _pure_powers_lead(form: StandardForm, polynomial: Expr) -> bool:
    """Each xⱼ has a rising top power dⱼ; other terms have Σaⱼ/dⱼ < 1 or are bounded below."""
    tops = []
    for j, x in enumerate(polynomial.gens):
        pure = [(powers[j], c) for powers, c in polynomial.terms() if 0 < powers[j] == sum(powers)]
        power, factor = max(pure, key=lambda term: term[0], default=(0, sp.S.Zero))
        if not (power and factor.is_number and _is_bounded_below(form, factor * x**power)):
            return False
        tops.append(power)
    return all(
        sum(map(sp.Rational, powers, tops)) < 1
        or _is_bounded_below(form, c * sp.Mul(*map(pow, polynomial.gens, powers)))
        for powers, c in polynomial.terms()
    )
