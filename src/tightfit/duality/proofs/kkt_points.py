"""Points that are proven to meet the KKT conditions: exactly, or somewhere in a tiny box."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.formulas.convexity import degree
from tightfit.duality.formulas.derivatives import (
    EXACT,
    INTERVALS,
    Undefined,
    exact_sign,
    is_manageable,
)
from tightfit.duality.formulas.elimination import solutions
from tightfit.duality.formulas.intervals import around, defect, iv, magnitude, middle, sign
from tightfit.duality.formulas.program import Expr
from tightfit.duality.formulas.regions import Unproven
from tightfit.duality.formulas.standard_form import ExactPoint, StandardForm, box_of, scale_of
from tightfit.duality.search.local import (
    Guess,
    fitted_multipliers,
    kkt_equations,
    kkt_matrix,
    rough_inverse,
    simple_point,
)


@dataclass(frozen=True)
class KKTPoint:
    """`x` and `multipliers` are intervals that hold a true solution.

    The `binding` constraints are the equalities and those with λ > 0. Others have λ = 0.
    """

    x: Array
    multipliers: Array
    active: Array
    binding: Array
    exact: ExactPoint | None = None
    exact_multipliers: ExactPoint | None = None


def active_at(form: StandardForm, point: ExactPoint) -> Array | None:
    """Which constraints are exactly zero at a point. None unless it is proven feasible."""
    try:
        rough = form.at(INTERVALS, box_of(point), 0).values
        if any(sign(value) == 1 for value in rough):
            return None
    except Undefined:
        pass
    try:
        sides = [exact_sign(value) for value in form.at(EXACT, point, 0).values]
    except Undefined:
        return None
    allowed = [(0,) if equal else (0, -1) for equal in form.equality]
    if not all(side in signs for side, signs in zip(sides, allowed, strict=True)):
        return None
    return np.array([side == 0 for side in sides], dtype=bool)


def exact_kkt_point(form: StandardForm, point: ExactPoint) -> KKTPoint | None:
    """The point with its multipliers, if the conditions hold there in exact arithmetic."""
    if (active := active_at(form, point)) is None:
        return None
    try:
        box = box_of(point)
        rough, here = form.at(INTERVALS, box, 1), form.at(EXACT, point, 1)
    except Undefined:
        return None
    gradient, jacobian = middle(rough.gradient), middle(rough.jacobian)
    if not (np.isfinite(gradient).all() and np.isfinite(jacobian).all()):
        return None
    fitted = fitted_multipliers(gradient, jacobian, form.equality, active)
    if np.abs(gradient + fitted @ jacobian).max() > 1e-6 * np.abs(gradient).max() + 1e-40:
        return None
    for used in (form.equality | (fitted != 0), active):
        weights = _cancelling(here.gradient, here.jacobian, used)
        sides = np.array([exact_sign(weight) for weight in weights], dtype=object)
        left = here.gradient + here.jacobian.T @ np.array(weights, dtype=object)
        if all(side in (0, 1) for side in sides[~form.equality]) and all(
            exact_sign(sp.S(entry)) == 0 for entry in left
        ):
            binding = form.equality | (sides == 1)
            return KKTPoint(box, box_of(weights), active, binding, point, weights)
    return None


def _cancelling(gradient: Array, jacobian: Array, used: Array) -> ExactPoint:
    """Exact weights on the used rows that cancel the gradient, if any do."""
    weights = [sp.S.Zero] * len(used)
    table = sp.Matrix([*jacobian[used].tolist(), (-gradient).tolist()]).T
    reduced, pivots = table.rref(iszerofunc=lambda entry: exact_sign(entry) == 0)
    for row, column in enumerate(pivots):
        if column < used.sum():
            weights[np.flatnonzero(used)[column]] = tidied(reduced[row, -1])
    return tuple(weights)


def tidied(number: Expr) -> Expr:
    """An exact number in a short form."""
    return sp.expand(sp.radsimp(number)) if is_manageable(number) else number


def enclosed_kkt_point(form: StandardForm, guess: Guess) -> KKTPoint | None:
    """Krawczyk's test: if z − Y·F(z) + (I − Y·F′(Z))(Z − z) lies inside Z, F has a zero in Z.

    The multipliers of held inequalities must be positive all over Z, and other constraints hold.
    """
    z = np.concatenate([guess.x, guess.weights])
    widest = 1e-25 * scale_of(middle(z))
    wide = _spread(guess, around(z, widest))
    try:
        F, here = kkt_equations(form, guess), form.at(INTERVALS, wide.x, 2)
    except Undefined:
        return None
    slopes = kkt_matrix(here, wide.multipliers(), guess.held)
    # A variable that is in no equation gets one of its own: it stays where it is.
    idle = form.idle(guess.held)
    slopes[idle, idle] = 1
    if not np.isfinite(magnitude(slopes)).all():
        return None
    Y = rough_inverse(middle(slopes))
    shift, contraction = np.abs(Y) @ magnitude(F), defect(Y, slopes)
    radius = 1e-30 * widest
    for _ in range(4):
        radius = np.maximum(radius, 4 * (shift + contraction @ radius))
    # The factor 2 leaves room for the rounding of this line itself.
    if not ((2 * (shift + contraction @ radius) < radius) & (radius <= widest)).all():
        return None
    box = _spread(guess, around(z, radius))
    multipliers, values = box.multipliers(), form.at(INTERVALS, box.x, 0).values
    loose = _absorbed(form, guess.held, here.jacobian)
    binding, multipliers[loose] = form.equality | (guess.held & ~loose), iv.mpf(0)
    if any(sign(weight) != 1 for weight in multipliers[binding & ~form.equality]):
        return None
    active = guess.held | form.equality | np.array([sign(v) != -1 for v in values], dtype=bool)
    if (active & ~guess.held).any():
        planes = form.on_planes(guess.held)
        implied = (form.functions[i].xreplace(planes) for i in np.flatnonzero(active & ~guess.held))
        if any(sp.expand(function) != 0 for function in implied):
            return None
    return KKTPoint(box.x, multipliers, active, binding)


def _absorbed(form: StandardForm, held: Array, jacobian: Array) -> Array:
    """Held constraints with a variable to themselves. Its stationarity makes their multiplier 0."""
    loose = np.zeros_like(held)
    for i in np.flatnonzero(held):
        own = form.idle(held & (np.arange(len(held)) != i))
        loose[i] = any(map(sign, jacobian[i, own]))
    return loose


def _spread(guess: Guess, z: Array) -> Guess:
    return Guess(z[: len(guess.x)], guess.held, z[len(guess.x) :])


def closed_form(form: StandardForm, guess: Guess) -> KKTPoint | None:
    """The exact KKT point next to a guess, by solving the equations of its active set."""
    for point in _exact_solutions(form, guess):
        if found := exact_kkt_point(form, point):
            return found
    return None


def _exact_solutions(form: StandardForm, guess: Guess) -> Iterator[ExactPoint]:
    weights = [sp.Dummy(real=True) if held else sp.S.Zero for held in guess.held]
    unknowns = [*filter(None, weights), *form.variables]
    lagrangian = form.lagrangian(weights)
    equations = [lagrangian.diff(x) for x in form.variables]
    equations += [form.functions[i] for i in np.flatnonzero(guess.held)]
    try:
        if all(degree(equation, unknowns) <= 1 for equation in equations):
            rows = sp.linsolve([sp.expand(equation) for equation in equations], unknowns)
            families = [dict(zip(unknowns, row, strict=True)) for row in rows]
        else:
            families = [branch.values for branch in solutions(equations, unknowns)]
    except Unproven:
        return
    # What the equations leave free keeps the value that it has.
    rounded = simple_point(np.concatenate([guess.weights, guess.x]), 10**9)
    free, x = dict(zip(unknowns, rounded, strict=True)), middle(guess.x)
    for family in families:
        point = tuple(sp.S(v.xreplace(family).xreplace(free)) for v in form.variables)
        try:
            close = (np.abs(middle(box_of(point)) - x) <= 1e-4 * scale_of(x)).all()
        except Undefined:
            continue
        if close and not sp.Tuple(*point).has(sp.CRootOf):
            yield tuple(map(tidied, point))
