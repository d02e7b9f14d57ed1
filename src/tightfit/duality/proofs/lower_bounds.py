"""Proofs that no feasible point is lower. All rest on f ≥ L(·, λ, ν) over the feasible set."""

import math
from collections import Counter
from itertools import product

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.algebra import derivative
from tightfit.duality.formulas.convexity import OpenBox, Ranges, degree, is_convex
from tightfit.duality.formulas.derivatives import INTERVALS, Undefined, exact_sign
from tightfit.duality.formulas.intervals import is_definite, sign, vector
from tightfit.duality.formulas.standard_form import ExactPoint, StandardForm
from tightfit.duality.proofs.kkt_points import KKTPoint

_HIGHEST_DERIVATIVE = 12
_MOST_MIXED_DERIVATIVES = 2000


def is_convex_with(form: StandardForm, multipliers: Array) -> bool:
    """Whether L is convex term by term, for any multipliers in these intervals."""
    for function, weight, linear in zip(form.functions, multipliers, form.linear, strict=True):
        side = 0 if linear else sign(weight)
        if side is None or not is_convex(side * function, form.variables, form.bounds):
            return False
    return _convex_on_planes(form, form.objective, form.bounds)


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
    return _convex_on_planes(form, form.lagrangian(point.exact_multipliers), form.bounds)


def _convex_on_planes(form: StandardForm, function: Expr, bounds: Ranges) -> bool:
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
        or _convex_on_planes(form, lagrangian, near)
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
    if not (
        is_convex(form.objective, form.variables, form.bounds) and is_convex_with(form, weights)
    ):
        return -math.inf
    slope = here.gradient + here.jacobian.T @ weights
    drops = [
        s * (side - at) for s, side, at in zip(slope, form.box, x, strict=True) if sign(s) != 0
    ]
    least = here.objective + here.values @ weights + sum(drops)
    return math.nextafter(float(least.a), -math.inf)
