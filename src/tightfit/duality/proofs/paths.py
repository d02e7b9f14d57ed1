"""Feasible paths x(t), t → ∞, that show a problem unbounded or a flat point to be no minimum."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice, product

import numpy as np
import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, algebra
from tightfit.duality.formulas.budget import Unproven, spend
from tightfit.duality.formulas.derivatives import (
    INTERVALS,
    Evaluator,
    Undefined,
    enclosed,
    exact_sign,
)
from tightfit.duality.formulas.domains import OddRoot, domain_of, root_on_side
from tightfit.duality.formulas.elimination import solutions
from tightfit.duality.formulas.intervals import Interval, middle, sign
from tightfit.duality.formulas.standard_form import (
    ExactPoint,
    StandardForm,
    box_of,
    simple_direction,
)

t = sp.Symbol("t", positive=True)
_MOST_DIRECTIONS = 100
_HIGHEST_DEGREE = 100_000


def path_below(form: StandardForm, x: ExactPoint) -> ExactPoint | None:
    """A feasible path that tends to x, on which f stays below f(x)."""
    rise = form.objective - form.exactly(form.objective, x)
    hints = [*_flat_directions(form, x)]
    for path in chain(_paths(form, [x], hints, [1 / t]), _parabolas(form, x, hints)):
        if _is_feasible_and_negative(form, rise, path) and all(
            exact_sign(_limit(part) - end) == 0 for part, end in zip(path, x, strict=True)
        ):
            return path
    return None


def path_to_minus_infinity(
    form: StandardForm, bases: Sequence[ExactPoint], hints: Sequence[ExactPoint]
) -> ExactPoint | None:
    """A feasible path on which f falls without limit: outward, or into a pole."""
    for path in _paths(form, bases, hints, [t, 1 / t]):
        along = form.exactly(form.objective, path)
        early, late = (_at(along, when) for when in (10**6, 10**30))
        falls = early is not None and late is not None and late.a <= early.b - 1
        if falls and _is_feasible_and_negative(form, -sp.S.One, path) and _limit(along) is -sp.oo:
            return path
    return None


def _flat_directions(form: StandardForm, x: ExactPoint) -> Iterator[ExactPoint]:
    """Those in which f curves least."""
    with suppress(Undefined):
        H = form.at(INTERVALS, box_of(x), 2).hessian([0] * len(form.functions))
        for way in np.linalg.eigh(np.nan_to_num(middle(H)))[1].T[:3]:
            yield from (simple_direction(way), simple_direction(-way))


def _paths(
    form: StandardForm, bases: Sequence[ExactPoint], hints: Sequence[ExactPoint], scales: list[Expr]
) -> Iterator[ExactPoint]:
    """Straight in the variables that the equalities leave free."""
    if algebra.size_of(sp.Tuple(*form.program.formulas)).degree > _HIGHEST_DEGREE:
        raise Unproven("the powers are too large to write out along a path")
    for family in _families(form):
        free = [j for j, x in enumerate(form.variables) if family.get(x, x) == x]
        given = ([hint[j] for j in free] for hint in hints)
        ways = [*islice(_simple_directions(len(free)), _MOST_DIRECTIONS)]
        ways[8:8] = given
        for scale, way, base in product(scales, ways, bases):
            spend(20 * form.n)
            line = {form.variables[j]: base[j] + d * scale for j, d in zip(free, way, strict=True)}
            yield tuple(sp.S(x.xreplace(family).xreplace(line)) for x in form.variables)


def _parabolas(
    form: StandardForm, x: ExactPoint, ways: Sequence[ExactPoint]
) -> Iterator[ExactPoint]:
    """x + d/t + e/t², with the e that minimises f's terms of fourth order along d."""
    at, H = form.by_symbol(x), algebra.hessian(form.objective, form.variables)
    for way in map(sp.Matrix, ways):
        spend(50 * form.n**3)
        third = ((H * way).jacobian(form.variables) * way).xreplace(at)
        if all(entry.is_Rational for entry in (*third, *H.xreplace(at))):
            yield tuple(sp.Matrix(x) + way / t - H.xreplace(at).pinv() * third / (2 * t**2))


def _families(form: StandardForm) -> list[dict[Symbol, Expr]]:
    if form.linear[form.equality].all():
        return [form.on_planes(form.equality)]
    try:
        equations = [form.functions[i] for i in np.flatnonzero(form.equality)]
        return [branch.values for branch in solutions(equations, form.variables)]
    except Unproven:
        return []


def _simple_directions(n: int) -> Iterator[list[int]]:
    yield from ([1] * n, [-1] * n)
    for moving in chain(*(combinations(range(n), count) for count in range(1, min(n, 4)))):
        for signs in product((1, -1), repeat=len(moving)):
            yield [signs[moving.index(j)] if j in moving else 0 for j in range(n)]


def _is_feasible_and_negative(form: StandardForm, formula: Expr, path: ExactPoint) -> bool:
    """For all large t. Numbers sift the paths first, as limits are slow."""
    wanted = [(formula, {-1})]
    wanted += [
        (c, {0} if e else {0, -1}) for c, e in zip(form.functions, form.equality, strict=True)
    ]
    wanted += [(edge.formula, set(edge.allowed)) for edge in form.program.domain]
    at, along = form.by_symbol(path), []
    for expression, signs in wanted:
        along.append((expression.xreplace(at), signs))
        if not _seems(*along[-1]):
            return False
    along += [(edge.formula, set(edge.allowed)) for edge in domain_of(*path)]
    real = all(_seems(part, {-1, 0, 1}) for part in path)
    return real and all(_final_sign(expression) in signs for expression, signs in along)


def _at(formula: Expr, when: int) -> Interval | None:
    try:
        return Evaluator(INTERVALS, [t], [enclosed(when)], 0).of(formula).value
    except Undefined:
        return None


def _seems(formula: Expr, signs: set[int]) -> bool:
    value = _at(formula, 10**20)
    return value is not None and sign(value) in {*signs, None}


def _final_sign(formula: Expr) -> int | None:
    """The sign for all large t, or None if it is not known to settle."""
    if formula.is_rational_function(t):
        parts = (sp.Poly(algebra.expand(part), t).LC() for part in algebra.fraction(formula))
        above, below = map(exact_sign, parts)
        return above * below if above is not None and below else None
    if algebra.expand(formula) == 0:
        return 0
    for power in range(13):
        end = _limit(formula * t**power)
        if end != 0:
            return exact_sign(sp.sign(end)) if end.is_comparable else None
    return 1 if formula.is_positive else -1 if formula.is_negative else None


def _limit(formula: Expr) -> Expr:
    def settled(base: Expr, exponent: Expr) -> Expr:
        side = _final_sign(base)
        return root_on_side(base, exponent, side) if side else OddRoot(base, exponent)

    return algebra.limit(formula.replace(OddRoot, settled), t)


def path_text(variables: Sequence[Symbol], path: ExactPoint) -> str:
    """A path, for the middle of a sentence. Variables that stand for kinks are left out."""
    time = sp.Symbol("τ" if "t" in map(str, variables) else "t", positive=True)
    pairs = zip(variables, (part.xreplace({t: time}) for part in path), strict=False)
    return "".join(f"{x} = {part}, " for x, part in pairs if not x.is_Dummy) + f"as {time} → ∞,"
