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
from tightfit.duality.elimination import Branch, solutions
from tightfit.duality.existence import minimum_exists
from tightfit.duality.jets import Undefined, enclosed, exact_sign
from tightfit.duality.kkt_points import active_at, tidied
from tightfit.duality.program import Expr
from tightfit.duality.regions import NONNEGATIVE, Sign, Unproven, simplified
from tightfit.duality.standard_form import ExactPoint, StandardForm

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
