"""Points that are proven to meet the KKT conditions: exactly, or somewhere in a tiny box."""

from dataclasses import dataclass

import numpy as np
import sympy as sp
from scipy import optimize

from tightfit.core.types import Array
from tightfit.duality.formulas import ExactPoint, standard_form
from tightfit.duality.formulas.algebra import derivative, expand, tidy_number
from tightfit.duality.formulas.convexity import degree
from tightfit.duality.formulas.derivatives import EXACT, INTERVALS, Undefined, enclosed, exact_sign
from tightfit.duality.formulas.elimination import solutions
from tightfit.duality.formulas.intervals import around, defect, iv, magnitude, middle, sign, vector
from tightfit.duality.formulas.standard_form import StandardForm, box_of, scale_of, simple_point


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


@dataclass(frozen=True)
class Guess:
    """x, and a multiplier for each constraint that is `held` at zero. It is not trusted."""

    x: Array
    held: Array
    weights: Array

    def moved_to(self, z: Array) -> "Guess":
        """The guess at z = (x, weights)."""
        return Guess(z[: len(self.x)], self.held, z[len(self.x) :])

    def multipliers(self) -> Array:
        """One for every constraint."""
        spread = vector([0] * len(self.held))
        spread[self.held] = self.weights
        return spread


def fitted_multipliers(gradient: Array, jacobian: Array, equality: Array, usable: Array) -> Array:
    """The multipliers on usable constraints that cancel most of the gradient, with λ ≥ 0.

    Those that are not zero belong to independent gradients.
    """
    multipliers, norms = np.zeros(len(usable)), np.linalg.norm(jacobian, axis=1)
    usable, steepness = usable & (norms > 0), float(np.abs(gradient).max())
    if usable.any() and steepness:
        rows, free = jacobian[usable] / norms[usable, None], equality[usable]
        columns = np.vstack([rows, -rows[free]]).T
        found = optimize.nnls(columns, -gradient / steepness, maxiter=100 * columns.shape[1])[0]
        found[: len(rows)][free] -= found[len(rows) :]
        multipliers[usable] = found[: len(rows)] * steepness / norms[usable]
    return multipliers


def kkt_equations(form: StandardForm, guess: Guess) -> Array:
    """F = (∇L, the held constraints), in intervals."""
    here = form.at(INTERVALS, guess.x, 1)
    stationarity = here.gradient + here.jacobian[guess.held].T @ guess.weights
    return np.concatenate([stationarity, here.values[guess.held]])


def kkt_matrix(here: standard_form.Derivatives, multipliers: Array, held: Array) -> Array:
    """The Jacobian of F."""
    A = here.jacobian[held]
    return np.block([[here.hessian(multipliers), A.T], [A, np.zeros((len(A),) * 2, A.dtype)]])


def rough_inverse(matrix: Array) -> Array:
    """A pseudo-inverse of a symmetric matrix, balanced first so that units do not set its rank."""
    scale = np.ones(len(matrix))
    for _ in range(8):
        largest = np.abs(matrix * scale * scale[:, None]).max(axis=1)
        scale /= np.sqrt(np.where(largest > 1e-250, largest, 1.0))
    outer = np.outer(scale, scale)
    return np.asarray(np.linalg.pinv(matrix * outer, rcond=1e-14, hermitian=True) * outer)


def recognised(x: Array) -> ExactPoint | None:
    """The point, if each entry is to all appearances a fraction, or a fraction of π."""
    found = []
    for item in x:
        for unit in (sp.S.One, sp.pi):
            (share,) = simple_point([item / enclosed(unit)], 10**12)
            if abs(enclosed(share * unit) - item).b < 1e-40:
                found.append(share * unit)
                break
    return tuple(found) if len(found) == len(x) else None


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
    reduced, pivots = standard_form.row_reduced(table)
    for row, column in enumerate(pivots):
        if column < used.sum():
            weights[np.flatnonzero(used)[column]] = tidy_number(reduced[row, -1])
    return tuple(weights)


def enclosed_kkt_point(form: StandardForm, guess: Guess) -> KKTPoint | None:
    """Krawczyk's test: if z − Y·F(z) + (I − Y·F′(Z))(Z − z) lies inside Z, F has a zero in Z.

    The multipliers of held inequalities must be positive all over Z, and other constraints hold.
    """
    z = np.concatenate([guess.x, guess.weights])
    widest = 1e-25 * scale_of(middle(z))
    wide = guess.moved_to(around(z, widest))
    try:
        F, here = kkt_equations(form, guess), form.at(INTERVALS, wide.x, 2)
    except Undefined:
        return None
    slopes = kkt_matrix(here, wide.multipliers(), guess.held)
    # A variable that is in no equation gets one of its own: it stays where it is.
    unused = form.unused(guess.held)
    slopes[unused, unused] = 1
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
    box = guess.moved_to(around(z, radius))
    multipliers, values = box.multipliers(), form.at(INTERVALS, box.x, 0).values
    zero = _with_own_variable(form, guess.held, here.jacobian)
    binding, multipliers[zero] = form.equality | (guess.held & ~zero), iv.mpf(0)
    if any(sign(weight) != 1 for weight in multipliers[binding & ~form.equality]):
        return None
    active = guess.held | form.equality | np.array([sign(v) != -1 for v in values], dtype=bool)
    if (active & ~guess.held).any():
        planes = form.on_planes(guess.held)
        implied = (form.functions[i].xreplace(planes) for i in np.flatnonzero(active & ~guess.held))
        if any(expand(function) != 0 for function in implied):
            return None
    return KKTPoint(box.x, multipliers, active, binding)


def _with_own_variable(form: StandardForm, held: Array, jacobian: Array) -> Array:
    """Held constraints with a variable to themselves. Its stationarity makes their multiplier 0."""
    zero = np.zeros_like(held)
    for i in np.flatnonzero(held):
        own = form.unused(held & (np.arange(len(held)) != i))
        zero[i] = any(map(sign, jacobian[i, own]))
    return zero


def closed_form(form: StandardForm, guess: Guess) -> KKTPoint | None:
    """The exact KKT point next to a guess, by solving the equations of its active set."""
    weights = [sp.Dummy(real=True) if held else sp.S.Zero for held in guess.held]
    unknowns = [*filter(None, weights), *form.variables]
    equations = [form.functions[i] for i in np.flatnonzero(guess.held)]
    if form.linear.all() and degree(form.objective, form.variables) <= 2:
        # ∇L is linear, so its value and slopes at the origin give it far sooner than SymPy does.
        origin = form.at(EXACT, [sp.S.Zero] * form.n, 2)
        H = origin.hessian([0] * len(weights))
        equations += map(sp.S, origin.gradient + H @ form.variables + origin.jacobian.T @ weights)
        families = [standard_form.solved_linear(equations, unknowns)]
    else:
        gradient = [derivative(form.lagrangian(weights), x) for x in form.variables]
        families = [branch.values for branch in solutions(gradient + equations, unknowns)]
    # What the equations leave free keeps the value that it has.
    rounded = simple_point(np.concatenate([guess.weights, guess.x]), 10**9)
    free, x = dict(zip(unknowns, rounded, strict=True)), middle(guess.x)
    for family in families:
        point = tuple(sp.S(v.xreplace(family).xreplace(free)) for v in form.variables)
        try:
            close = (np.abs(middle(box_of(point)) - x) <= 1e-4 * scale_of(x)).all()
        except Undefined:
            continue
        usable = close and not sp.Tuple(*point).has(sp.CRootOf)
        if usable and (found := exact_kkt_point(form, tuple(map(tidy_number, point)))):
            return found
    return None
