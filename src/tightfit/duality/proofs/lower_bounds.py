"""Proofs that no feasible point is lower: from f ≥ L(·, λ, ν), or by working out every case.

A minimum lies, for some active set, at a solution of the KKT equations or, unless the set is
linear, at a point where its gradients are dependent. So no constraint qualification is assumed.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.formulas import ExactPoint, Expr, Symbol, derivatives, subsets
from tightfit.duality.formulas.algebra import derivative, expand, hessian, simplify, tidy_number
from tightfit.duality.formulas.convexity import OpenBox, Ranges, degree, is_convex, is_semidefinite
from tightfit.duality.formulas.derivatives import INTERVALS, Evaluator, Undefined, exact_sign
from tightfit.duality.formulas.domains import OddRoot
from tightfit.duality.formulas.elimination import Branch, solutions
from tightfit.duality.formulas.intervals import is_definite, iv, sign, vector
from tightfit.duality.formulas.program import Constraint
from tightfit.duality.formulas.regions import simplified
from tightfit.duality.formulas.standard_form import StandardForm, with_variable
from tightfit.duality.proofs.kkt_points import KKTPoint, active_at

_HIGHEST_DERIVATIVE = 12
_MOST_MIXED_DERIVATIVES = 2000
_MOST_INEQUALITIES = 8


def is_convex_with(form: StandardForm, multipliers: Array) -> bool:
    """Whether L is convex term by term, for any multipliers in these intervals."""
    for function, weight, linear in zip(form.functions, multipliers, form.linear, strict=True):
        side = 0 if linear else sign(weight)
        if side is None or not is_convex(side * function, form.variables, form.bounds):
            return False
    return convex_on_planes(form, form.objective, form.bounds)


def is_convex_problem(form: StandardForm) -> bool:
    """Whether it is convex within its linear constraints, so that each KKT point is a minimum."""
    affine = form.linear[form.equality].all()
    return bool(affine) and is_convex_with(form, vector([1] * len(form.functions)))


def has_convex_lagrangian(form: StandardForm, point: KKTPoint) -> bool:
    """If so, its stationary point minimises it, and the duality gap there is zero."""
    if is_convex_with(form, point.multipliers):
        return True
    if all(degree(c, form.variables) <= 2 for c in form.program.formulas):
        H = form.at(INTERVALS, point.x, 2).hessian(point.multipliers)
        if is_definite(H):
            return True
    if point.exact_multipliers is None or form.linear.all():
        return False
    return convex_on_planes(form, form.lagrangian(point.exact_multipliers), form.bounds)


def convex_on_planes(form: StandardForm, function: Expr, bounds: Ranges) -> bool:
    """Whether a function is convex where the linear equalities hold."""
    if is_convex(function, form.variables, bounds):
        return True
    within = function.xreplace(form.on_planes(form.equality))
    return within != function and is_convex(within, form.variables, bounds)


def is_evidently_least(form: StandardForm, function: Expr, x: ExactPoint, bounds: Ranges) -> bool:
    """Whether a function's rise from x has an evident sign, as a sum of squares does."""
    rise = function - form.exactly(function, x)
    box = OpenBox(bounds)
    # Wherever a root has a real value, that is not negative.
    roots = {p: sp.Dummy(nonnegative=True) for p in rise.atoms(sp.Pow) if p.exp.is_integer is False}
    terms = sp.Add.make_args(rise.xreplace({p: s for p, s in roots.items() if p.free_symbols}))
    return all(map(box.nonnegative, terms)) or box.nonnegative(rise)


def is_locally_least(form: StandardForm, x: ExactPoint, multipliers: ExactPoint) -> bool:
    """Whether L has a local minimum at a KKT point at which second derivatives cannot tell."""
    lagrangian, radius = form.lagrangian(multipliers), sp.Rational(1, 1000)
    near = {
        v: (max(form.bounds[v][0], at - radius), min(form.bounds[v][1], at + radius))
        for v, at in form.by_symbol(x).items()
    }
    within = lagrangian.xreplace(form.on_planes(form.equality))
    return (
        _even_powers_lead(within, form.by_symbol(x))
        or convex_on_planes(form, lagrangian, near)
        or is_evidently_least(form, lagrangian, x, near)
    )


def _even_powers_lead(function: Expr, at: dict[Symbol, Expr]) -> bool:
    """Whether the Taylor series is Σcⱼxⱼ^dⱼ, with c > 0 and d even, and terms that are negligible.

    A monomial with exponents a is negligible if Σaⱼ/dⱼ > 1. Positive even ones do no harm.
    """
    orders = {v: _first_order(function, v, at) for v in at if v in function.free_symbols}
    if not all(orders.values()) or math.prod(orders.values()) > _MOST_MIXED_DERIVATIVES:
        return False
    for powers in product(*map(range, orders.values())):
        if 0 < sum(map(sp.Rational, powers, orders.values())) <= 1:
            by = Counter(dict(zip(orders, powers, strict=True))).elements()
            side = exact_sign(derivative(function, *by).xreplace(at))
            if side != 0 and (side != 1 or any(power % 2 for power in powers)):
                return False
    return True


def _first_order(function: Expr, v: Symbol, at: dict[Symbol, Expr]) -> int:
    """The order of the first derivative that is not zero, if it is even and positive; else 0."""
    for order in range(1, _HIGHEST_DERIVATIVE + 1):
        function = derivative(function, v)
        if (side := exact_sign(function.xreplace(at))) != 0:
            return order if side == 1 and order % 2 == 0 else 0
    return 0


def dual_bound(form: StandardForm, x: Array, multipliers: Array) -> float:
    """The least that a convex L's tangent plane at x reaches within the bounds, or −∞."""
    weights = vector(np.where(form.equality, multipliers, multipliers.clip(min=0)).tolist())
    # Convexity is proven only within the bounds and on the linear equalities.
    x = vector(min(max(at.mid, side.a), side.b) for at, side in zip(x, form.box, strict=True))
    try:
        here = form.at(INTERVALS, x, 1)
    except Undefined:
        return -math.inf
    convex = is_convex(form.objective, form.variables, form.bounds)
    if not (convex and is_convex_with(form, weights)):
        return -math.inf
    slope = here.gradient + here.jacobian.T @ weights
    drops = [s * way for s, way in zip(slope, form.box - x, strict=True) if sign(s) != 0]
    least = here.objective + here.values @ weights + sum(drops)
    return math.nextafter(float(least.a), -math.inf)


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
    for branch in (branch for held in _active_sets(form) for branch in _case(form, held)):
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
    least = min(reached.values(), key=lambda value: derivatives.enclosed(value).a)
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


def _active_sets(form: StandardForm) -> Iterator[Array]:
    for chosen in subsets(np.flatnonzero(~form.equality).tolist()):
        yield form.equality | np.isin(range(len(form.equality)), chosen)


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
    unbounded = {x for x, ends in form.bounds.items() if not all(end.is_finite for end in ends)}
    capped = [*form.one_sided, form.objective]
    while unbounded:
        growing = (f for f in capped if f.has(*unbounded) and _grows(form, f, unbounded))
        if (confined := next(growing, None)) is None:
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
