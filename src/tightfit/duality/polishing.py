"""From a rough point to a solution of the KKT equations in 200 bits. Nothing here is a proof."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import sympy as sp
from scipy import linalg, optimize

from tightfit.core.types import Array
from tightfit.duality.intervals import Interval, iv, middle, vector
from tightfit.duality.jets import FLOATS, INTERVALS, Undefined, enclosed
from tightfit.duality.standard_form import ExactPoint, Local, StandardForm, scale_of

_NEWTON_STEPS = 60
_SETTLED = 1e-48


@dataclass(frozen=True)
class Guess:
    """x, and a multiplier for each constraint that is `held` at zero."""

    x: Array
    held: Array
    weights: Array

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
    pull = here.jacobian[guess.held].T @ guess.weights
    return np.concatenate([here.gradient + pull, here.values[guess.held]])


def kkt_matrix(here: Local, multipliers: Array, held: Array) -> Array:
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


def guesses(form: StandardForm, x: Array) -> Iterator[Guess]:
    """Solutions next to x. Which constraints bind is not known, so several sets are tried."""
    try:
        here = form.at(INTERVALS, x, 1)
    except Undefined:
        return
    gradient, values, jacobian = map(middle, (here.gradient, here.values, here.jacobian))
    if not all(np.isfinite(part).all() for part in (gradient, values, jacobian)):
        return
    reach, tried = np.abs(jacobian) @ scale_of(middle(x)), set[bytes]()
    for nearness in (1e-6, 1e-3, 1e-12):
        near = form.equality | (values >= -nearness * reach)
        weights = fitted_multipliers(gradient, jacobian, form.equality, near)
        held = _independent(jacobian, form.equality)
        held |= ~form.equality & (weights > 0)
        while held.tobytes() not in tried and len(tried) < 8:
            tried.add(held.tobytes())
            guess = _newton(form, Guess(x, held, vector(weights[held].tolist())))
            if guess is None:
                break
            negative = ~form.equality & (middle(guess.multipliers()) < -1e-40)
            crossed = middle(form.at(INTERVALS, guess.x, 0).values) > 1e-40 * (1 + reach)
            if not (negative | (crossed & ~held)).any():
                yield guess
            held = (held & ~negative) | crossed


def _independent(jacobian: Array, chosen: Array) -> Array:
    kept, norms = np.zeros_like(chosen), np.linalg.norm(jacobian, axis=1)
    if len(index := np.flatnonzero(chosen & (norms > 0))):
        R, order = linalg.qr((jacobian[index] / norms[index, None]).T, mode="r", pivoting=True)
        kept[index[order[: (np.abs(np.diag(R)) > 1e-12).sum()]]] = True
    return kept


def _newton(form: StandardForm, guess: Guess) -> Guess | None:
    """None if the steps leave the neighbourhood. At a singular solution they end short of it."""
    start = middle(guess.x)
    z, reached, last = np.concatenate([guess.x, guess.weights]), None, np.inf
    for count in range(_NEWTON_STEPS):
        guess = Guess(z[: form.n], guess.held, z[form.n :])
        try:
            F = middle(kkt_equations(form, guess))
            with np.errstate(all="ignore"):
                here = form.at(FLOATS, middle(guess.x), 2)
                J = kkt_matrix(here, middle(guess.multipliers()), guess.held)
        except Undefined:
            return reached
        strayed = (np.abs(middle(guess.x) - start) > 0.1 * scale_of(start)).any()
        if strayed or not (np.isfinite(F).all() and np.isfinite(J).all()):
            return None
        reached, step = guess, rough_inverse(J) @ F
        length = (np.abs(step) / scale_of(middle(z))).max()
        if not length > _SETTLED or (count > 8 and length >= last):
            break
        z, last = vector((a - b).mid for a, b in zip(z, step.tolist(), strict=True)), length
    return reached


def simple_point(x: Array, denominator: int) -> ExactPoint:
    """The nearest point in fractions with at most this denominator."""
    return tuple(sp.Rational(_fraction(item).limit_denominator(denominator)) for item in x)


def recognised(x: Array) -> ExactPoint | None:
    """The point, if each entry is to all appearances a fraction, or a fraction of π."""
    found = []
    for item in x:
        for unit in (sp.S.One, sp.pi):
            (share,) = simple_point(vector([item / enclosed(unit)]), 10**12)
            if abs(enclosed(share * unit) - item).b < 1e-40:
                found.append(share * unit)
                break
    return tuple(found) if len(found) == len(x) else None


def simple_direction(way: Array) -> ExactPoint:
    """A direction in small fractions."""
    return simple_point(vector((way / (np.abs(way).max() or 1.0)).tolist()), 1000)


def _fraction(item: Interval) -> Fraction:
    return Fraction(int((item * iv.mpf(2) ** 200).mid), 2**200)
