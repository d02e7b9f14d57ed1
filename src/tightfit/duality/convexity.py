"""Proofs of convexity: by the rules of composition, and else by the sign of the Hessian."""

from collections.abc import Sequence

import sympy as sp

from tightfit.duality.program import Expr, Symbol
from tightfit.duality.signs import UNBOUNDED, Bounds, Region, degree, narrowed

_ENTIRE = (sp.exp, sp.sin, sp.cos, sp.sinh, sp.cosh, sp.tanh, sp.atan)
# Symbolic elimination swells quickly, unless the Hessian is constant.
_MOST_HESSIAN_VARIABLES = 4


def is_convex(expr: Expr, variables: Sequence[Symbol], bounds: Bounds | None = None) -> bool:
    """True only if `expr` is proven convex where it is defined, and that set is convex.

    `bounds` restricts the claim to a box. Other symbols are constants of unknown sign, unless
    they carry assumptions. So −log x is convex, and 1/x is not until x ≥ 0 is given.
    """
    box = {x: (bounds or {}).get(x, UNBOUNDED) for x in variables}
    return _convex(sp.sympify(expr, strict=True), Region(box))


def is_semidefinite(matrix: Expr, region: Region, strict: bool = False) -> bool:
    """Whether a symmetric matrix of analytic entries is proven positive (semi)definite."""
    rows = matrix.tolist()
    while rows:
        pivot, *edge = (entry if entry.is_Rational else sp.factor(entry) for entry in rows[0])
        if pivot == 0 and not strict and all(entry == 0 for entry in edge):
            rows = [row[1:] for row in rows[1:]]
            continue
        if not (region.positive(pivot) or (not strict and _positive_mostly(pivot, edge, region))):
            return False
        rows = [
            [entry - a * b / pivot for entry, b in zip(row[1:], edge, strict=True)]
            for row, a in zip(rows[1:], edge, strict=True)
        ]
    return True


def _positive_mostly(pivot: Expr, edge: Sequence[Expr], region: Region) -> bool:
    """An analytic pivot that is not zero throughout may be divided by: its zeros are limits."""
    if not region.nonnegative(pivot):
        return False
    if all(entry == 0 for entry in edge):
        return True
    sample = {x: sp.Rational(7 + 3 * k, 11) for k, x in enumerate(region.variables)}
    return bool(pivot.xreplace(sample).is_positive)


def _convex(expr: Expr, region: Region) -> bool:
    if degree(expr, region.variables) <= 1:
        return True
    return _by_composition(expr, region) or _by_hessian(expr, region)


def _by_composition(expr: Expr, region: Region) -> bool:
    if expr.is_Add:
        return _convex_sum(expr, region)
    factor, core = expr.as_independent(*region.variables, as_Add=False)
    if not (factor.is_nonnegative or factor.is_nonpositive):
        return False
    sign = 1 if factor.is_nonnegative else -1
    if core.is_Add:
        return _convex_sum(sp.Add(*(sign * term for term in core.args)), region)
    return _convex_atom(core, region) if sign > 0 else _concave_atom(core, region)


def _convex_sum(expr: Expr, region: Region) -> bool:
    """Terms that are not convex alone, such as xy, may be so with the polynomial terms."""
    terms = sp.Add.make_args(expr)
    doubtful = [term for term in terms if not _convex(term, region)]
    if not doubtful:
        return True
    for most in (2, 100):
        helpers = [term for term in terms if degree(term, region.variables) <= most]
        group = {*doubtful, *helpers}
        if len(group) < len(terms) and _by_hessian(sp.Add(*group), region):
            return True
    return False


def _convex_atom(expr: Expr, region: Region) -> bool:
    if isinstance(expr, sp.Max | sp.exp):
        return all(_convex(part, region) for part in expr.args)
    if isinstance(expr, sp.Abs | sp.cosh):
        return _convex_magnitude(expr.args[0], region)
    if isinstance(expr, sp.log):
        return all(_log_convex(term, region) for term in sp.Add.make_args(expr.args[0]))
    return bool(expr.is_Pow) and _convex_power(expr.base, expr.exp, region)


def _convex_power(base: Expr, power: Expr, region: Region) -> bool:
    if not power.is_number:
        return bool(base.is_number and base.is_positive) and _convex(sp.log(base) * power, region)
    if power < 0:
        positive = power.is_integer is False or region.nonnegative(base)
        return positive and _convex(-base, region)
    if power.is_even:
        return _convex_magnitude(base, region)
    if power.is_integer is False and power > 1 and degree(base, region.variables) <= 1:
        return True
    if power >= 1:
        return region.nonnegative(base) and _convex(base, region)
    return bool(2 * power >= 1) and _is_squared_norm(base, region)


def _concave_atom(expr: Expr, region: Region) -> bool:
    root = expr.is_Pow and expr.exp.is_number and 0 < expr.exp < 1
    if root or isinstance(expr, sp.log):
        return _convex(-expr.args[0], region)
    return isinstance(expr, sp.Min) and all(_convex(-part, region) for part in expr.args)


def _convex_magnitude(expr: Expr, region: Region) -> bool:
    """Whether |expr| is convex."""
    if degree(expr, region.variables) <= 1:
        return True
    return any(region.nonnegative(side) and _convex(side, region) for side in (expr, -expr))


def _log_convex(term: Expr, region: Region) -> bool:
    factor, core = term.as_independent(*region.variables, as_Add=False)
    return bool(factor.is_positive) and all(
        part == 1 or (isinstance(part, sp.exp) and _convex(part.args[0], region))
        for part in sp.Mul.make_args(core)
    )


def _is_squared_norm(expr: Expr, region: Region) -> bool:
    """Whether `expr` is ‖Ax + b‖²: a quadratic whose homogeneous form is semidefinite."""
    if degree(expr, region.variables) != 2:
        return False
    one = sp.Dummy(real=True)
    form = sp.expand(one**2 * expr.xreplace({x: x / one for x in region.variables}))
    return is_semidefinite(sp.hessian(form, [*region.variables, one]), region)


def _by_hessian(expr: Expr, region: Region) -> bool:
    used = [x for x in region.variables if x in expr.free_symbols]
    if len(used) > _MOST_HESSIAN_VARIABLES and degree(expr, used) > 2:
        return False
    inside = _smooth_region(expr, region)
    return inside is not None and is_semidefinite(sp.hessian(expr, used), inside)


def _smooth_region(expr: Expr, region: Region) -> Region | None:
    """A box around the domain, if the domain is convex and `expr` is analytic inside it."""
    must_be_positive, must_not_vanish = [], []
    for part in sp.preorder_traversal(expr):
        if not part.free_symbols.intersection(region.variables):
            continue
        if isinstance(part, sp.log) or (part.is_Pow and part.exp.is_integer is not True):
            must_be_positive.append(part.args[0])
        elif part.is_Pow and not part.exp.is_nonnegative:
            must_not_vanish.append(part.base)
        elif not isinstance(part, (sp.Symbol, sp.Add, sp.Mul, sp.Pow, *_ENTIRE)):
            return None
    inside = Region(narrowed(region.bounds, [-part for part in must_be_positive]))
    if all(
        degree(u, region.variables) == 1 or inside.positive(u) for u in must_be_positive
    ) and all(inside.positive(u) or inside.positive(-u) for u in must_not_vanish):
        return inside
    return None
