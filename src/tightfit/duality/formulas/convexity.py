"""Proofs of signs inside a box, and of convexity: by composition, or else by the Hessian."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, algebra
from tightfit.duality.formulas.budget import attempt, remembered, spend
from tightfit.duality.formulas.domains import OddRoot, root_on_side

Ranges: TypeAlias = Mapping[Symbol, tuple[Expr, Expr]]

UNBOUNDED = (-sp.oo, sp.oo)
_ENTIRE = (sp.exp, sp.sin, sp.cos, sp.sinh, sp.cosh, sp.tanh, sp.atan)
# Symbolic elimination swells quickly, unless the Hessian is constant.
_MOST_HESSIAN_VARIABLES = 4


def degree(expr: Expr, variables: Sequence[Symbol]) -> float:
    """An upper bound on a polynomial's total degree, without expanding it; else infinity."""
    if not expr.free_symbols.intersection(variables):
        return 0
    if expr.is_symbol:
        return 1
    if isinstance(expr, sp.Add | sp.Mul | sp.Trace | sp.Transpose):
        parts = [degree(part, variables) for part in expr.args]
        return max(parts) if isinstance(expr, sp.Add) else sum(parts)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, variables)
    return float("inf")


def narrowed(bounds: Ranges, nonpositive: Sequence[Expr]) -> Ranges:
    """The box, cut down by those of the conditions `expr` ≤ 0 that are linear."""
    box, variables = dict(bounds), tuple(bounds)
    rows = []
    for row in nonpositive:
        if degree(row, variables) == 1 and row.free_symbols <= set(variables):
            *entries, offset = algebra.linear_row(row, variables)
            rows.append((offset, {x: a for x, a in zip(variables, entries, strict=True) if a != 0}))
    for offset, slopes in sorted(rows, key=lambda row: len(row[1])) * 2:
        least = {x: a * box[x][0 if a > 0 else 1] for x, a in slopes.items()}
        if sum(term is -sp.oo for term in least.values()) > 1:
            continue
        for x, a in slopes.items():
            edge = -sp.Add(offset, *(least[y] for y in slopes if y != x)) / a
            low, high = box[x]
            box[x] = (low, min(high, edge)) if a > 0 else (max(low, edge), high)
    return box


class OpenBox:
    """The inside of a box. By continuity, what is nonnegative there is so on its faces too."""

    def __init__(self, bounds: Ranges) -> None:
        self.bounds = bounds
        self.variables = tuple(bounds)
        self._inside = {x: _inside(x, *edges) for x, edges in bounds.items()}

    def nonnegative(self, expr: Expr) -> bool:
        """Whether `expr` ≥ 0 is proven."""
        return self._has_sign(expr, strict=False)

    def positive(self, expr: Expr) -> bool:
        """Whether `expr` > 0 is proven, off the faces of the box."""
        return self._has_sign(expr, strict=True)

    def odd_root(self, base: Expr, exponent: Expr) -> Expr:
        """An odd root as an ordinary power, where that is the same throughout the box."""
        for side in (1, -1):
            if self.nonnegative(side * base):
                return root_on_side(side, base, exponent)
        even = exponent.p % 2 == 0 and exponent > 1
        return abs(base) ** exponent if even else OddRoot(base, exponent)

    def _has_sign(self, expr: Expr, strict: bool) -> bool:
        spend(20 + 20 * min(algebra.size_of(expr).terms, 1000))
        question = "is_positive" if strict else "is_nonnegative"
        if getattr(expr, question):
            return True
        if expr.has(sp.Max, sp.Min):
            return False
        moved = expr.xreplace(self._inside)
        if getattr(moved, question):
            return True
        # SymPy's rules have no bounds on sine and cosine.
        waves = {wave: _inside(wave, -1, 1) for wave in moved.atoms(sp.sin, sp.cos)}
        factored = algebra.factor(moved if strict else moved.xreplace(waves))
        return bool(getattr(factored, question)) or _keeps_sign(factored, strict)


def _inside(x: Expr, low: Expr, high: Expr) -> Expr:
    """An expression that sweeps the open interval, in a symbol whose sign SymPy can use."""
    if not low < high or (low, high) == UNBOUNDED:
        return x
    t = sp.Dummy(positive=True)
    if high is sp.oo:
        return low + t
    return high - t if low is -sp.oo else (low + high * t) / (1 + t)


def _keeps_sign(product: Expr, strict: bool) -> bool:
    """Whether a product is positive, counting the real roots of factors in one variable."""
    sign = 1
    for factor in sp.Mul.make_args(product):
        if factor.is_positive or (factor.is_nonnegative and not strict):
            continue
        if factor.is_negative:
            sign = -sign
            continue
        base, power = factor.as_base_exp()
        if len(base.free_symbols) != 1 or not power.is_Integer:
            return False
        (x,) = base.free_symbols
        poly = base.as_poly(x) if algebra.size_of(base).within(200, 64) else None
        if poly is None or not (poly.domain.is_ZZ or poly.domain.is_QQ):
            return False
        if poly.count_roots(0 if x.is_positive else None):
            return False
        sign *= sp.sign(poly.LC()) ** power
    return bool(sign > 0)


def is_convex(expr: Expr, variables: Sequence[Symbol], bounds: Ranges | None = None) -> bool:
    """True only if `expr` is proven convex where it is defined, and that set is convex.

    `bounds` restricts the claim to a box. Other symbols are constants of unknown sign, unless
    they carry assumptions. So −log x is convex, and 1/x is not until x ≥ 0 is given.
    """
    ranges = tuple((x, (bounds or {}).get(x, UNBOUNDED)) for x in variables)
    return _is_convex_in(sp.sympify(expr, strict=True), ranges)


@remembered
def _is_convex_in(expr: Expr, ranges: tuple[tuple[Symbol, tuple[Expr, Expr]], ...]) -> bool:
    """Each candidate point asks this again, so a proof that gives up is remembered too."""
    box = OpenBox(dict(ranges))
    return attempt(lambda: _convex(expr.replace(OddRoot, box.odd_root), box), False, share=0.8)


def is_semidefinite(matrix: Expr, box: OpenBox, strict: bool = False) -> bool:
    """Whether a symmetric matrix of analytic entries is proven positive (semi)definite."""
    rows = matrix.tolist()
    while rows:
        pivot, *edge = (entry if entry.is_Rational else algebra.factor(entry) for entry in rows[0])
        if pivot == 0 and not strict and all(entry == 0 for entry in edge):
            rows = [row[1:] for row in rows[1:]]
            continue
        if not box.positive(pivot) and (strict or not _usable_pivot(pivot, edge, box)):
            return False
        spend(3 * len(rows) ** 2)
        rows = [
            [entry - a * b / pivot for entry, b in zip(row[1:], edge, strict=True)]
            for row, a in zip(rows[1:], edge, strict=True)
        ]
    return True


def _usable_pivot(pivot: Expr, edge: Sequence[Expr], box: OpenBox) -> bool:
    """An analytic pivot that is not zero throughout may be divided by: its zeros are limits."""
    if not box.nonnegative(pivot):
        return False
    if all(entry == 0 for entry in edge):
        return True
    sample = {x: sp.Rational(7 + 3 * k, 11) for k, x in enumerate(box.variables)}
    return bool(pivot.xreplace(sample).is_positive)


def _convex(expr: Expr, box: OpenBox) -> bool:
    if degree(expr, box.variables) <= 1:
        return True
    return _by_composition(expr, box) or _by_hessian(expr, box)


def _by_composition(expr: Expr, box: OpenBox) -> bool:
    if expr.is_Add:
        return _convex_sum(expr, box)
    factor, core = expr.as_independent(*box.variables, as_Add=False)
    if not (factor.is_nonnegative or factor.is_nonpositive):
        return False
    sign = 1 if factor.is_nonnegative else -1
    if core.is_Add:
        return _convex_sum(sp.Add(*(sign * term for term in core.args)), box)
    return _convex_atom(core, box) if sign > 0 else _concave_atom(core, box)


def _convex_sum(expr: Expr, box: OpenBox) -> bool:
    """Terms that are not convex alone, such as xy, may be so with the polynomial terms."""
    terms = sp.Add.make_args(expr)
    doubtful = [term for term in terms if not _convex(term, box)]
    if not doubtful:
        return True
    for most in (2, 100):
        helpers = [term for term in terms if degree(term, box.variables) <= most]
        group = {*doubtful, *helpers}
        if len(group) < len(terms) and _by_hessian(sp.Add(*group), box):
            return True
    return False


def _convex_atom(expr: Expr, box: OpenBox) -> bool:
    if isinstance(expr, sp.Max | sp.exp):
        return all(_convex(part, box) for part in expr.args)
    if isinstance(expr, sp.Abs | sp.cosh):
        return _convex_magnitude(expr.args[0], box)
    if isinstance(expr, sp.log):
        return all(_log_convex(term, box) for term in sp.Add.make_args(expr.args[0]))
    return bool(expr.is_Pow) and _convex_power(expr.base, expr.exp, box)


def _convex_power(base: Expr, power: Expr, box: OpenBox) -> bool:
    if not power.is_number:
        return bool(base.is_number and base.is_positive) and _convex(sp.log(base) * power, box)
    if power < 0:
        positive = power.is_integer is False or box.nonnegative(base)
        return positive and _convex(-base, box)
    if power.is_even:
        return _convex_magnitude(base, box)
    if power.is_integer is False and power > 1 and degree(base, box.variables) <= 1:
        return True
    if power >= 1:
        return box.nonnegative(base) and _convex(base, box)
    return bool(2 * power >= 1) and _is_squared_norm(base, box)


def _concave_atom(expr: Expr, box: OpenBox) -> bool:
    root = expr.is_Pow and expr.exp.is_number and 0 < expr.exp < 1
    if root or isinstance(expr, sp.log):
        return _convex(-expr.args[0], box)
    return isinstance(expr, sp.Min) and all(_convex(-part, box) for part in expr.args)


def _convex_magnitude(expr: Expr, box: OpenBox) -> bool:
    """Whether |expr| is convex."""
    if degree(expr, box.variables) <= 1:
        return True
    return any(box.nonnegative(side) and _convex(side, box) for side in (expr, -expr))


def _log_convex(term: Expr, box: OpenBox) -> bool:
    factor, core = term.as_independent(*box.variables, as_Add=False)
    return bool(factor.is_positive) and all(
        part == 1 or (isinstance(part, sp.exp) and _convex(part.args[0], box))
        for part in sp.Mul.make_args(core)
    )


def _is_squared_norm(expr: Expr, box: OpenBox) -> bool:
    """Whether `expr` is ‖Ax + b‖²: a quadratic whose homogeneous form is semidefinite."""
    if degree(expr, box.variables) != 2:
        return False
    one = sp.Dummy(real=True)
    form = algebra.expand(one**2 * expr.xreplace({x: x / one for x in box.variables}))
    return is_semidefinite(algebra.hessian(form, [*box.variables, one]), box)


def _by_hessian(expr: Expr, box: OpenBox) -> bool:
    used = [x for x in box.variables if x in expr.free_symbols]
    if len(used) > _MOST_HESSIAN_VARIABLES and degree(expr, used) > 2:
        return False
    inside = _smooth_region(expr, box)
    return inside is not None and is_semidefinite(algebra.hessian(expr, used), inside)


def _smooth_region(expr: Expr, box: OpenBox) -> OpenBox | None:
    """A box around the domain, if the domain is convex and `expr` is analytic inside it."""
    must_be_positive, must_not_vanish = [], []
    for part in sp.preorder_traversal(expr):
        if not part.free_symbols.intersection(box.variables):
            continue
        if isinstance(part, sp.log) or (part.is_Pow and part.exp.is_integer is not True):
            must_be_positive.append(part.args[0])
        elif part.is_Pow and not part.exp.is_nonnegative:
            must_not_vanish.append(part.base)
        elif not isinstance(part, (sp.Symbol, sp.Add, sp.Mul, sp.Pow, *_ENTIRE)):
            return None
    inside = OpenBox(narrowed(box.bounds, [-part for part in must_be_positive]))
    positive = all(degree(u, box.variables) == 1 or inside.positive(u) for u in must_be_positive)
    nonzero = (inside.positive(u) or inside.positive(-u) for u in must_not_vanish)
    return inside if positive and all(nonzero) else None
