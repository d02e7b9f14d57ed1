"""Candidates from SciPy's solvers, with exact derivatives. Nothing here is a proof."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from scipy import linalg, optimize

from tightfit.core.types import Array
from tightfit.duality.formulas.derivatives import FLOATS, INTERVALS, Undefined, enclosed
from tightfit.duality.formulas.intervals import Interval, iv, middle, vector
from tightfit.duality.formulas.standard_form import ExactPoint, Local, StandardForm, scale_of

# Outside a formula's domain, this makes a line search back off.
_OUTSIDE = 1e30
_FARTHEST = 1e100


class Search:
    """The problem in floats."""

    def __init__(self, form: StandardForm) -> None:
        self.form = form
        edges, box = form.domain, form.bounds
        lower, upper = np.array([box[x] for x in form.variables], dtype=np.float64).T
        # A bound that is also the edge of a domain is kept at a distance.
        fragile = np.array([any(edge.formula.has(x) for edge in edges) for x in form.variables])
        self.lower = lower + fragile * 1e-14 * scale_of(np.nan_to_num(lower, neginf=0.0))
        upper = upper - fragile * 1e-14 * scale_of(np.nan_to_num(upper, posinf=0.0))
        self.upper = np.maximum(self.lower, upper)
        self.equal = form.without_repeats(form.equality)
        self._last: tuple[bytes, Local | None] = b"", None

    def at(self, x: Array, order: int = 1) -> Local | None:
        """None outside the domain, and where floats overflow."""
        key = x.tobytes() + bytes([order])
        if key != self._last[0]:
            self._last = key, None
            with suppress(Undefined), np.errstate(all="ignore"):
                here = self.form.at(FLOATS, x, order)
                if all((np.abs(part) < _FARTHEST).all() for part in (x, *here[:4])):
                    self._last = key, here
        return self._last[1]

    def starts(self, given: Array | None, count: int) -> Iterator[Array]:
        """The given point, or the origin; then seeded ones ever further off. All in the domain."""
        centre = np.zeros(self.form.n) if given is None else given
        width = (self.upper - self.lower).clip(max=1e6)
        margin = 0 if given is not None else np.minimum(1.0, width / 2)
        centre = centre.clip(self.lower + margin, self.upper - margin)
        random, found = np.random.default_rng(0), 0
        for k in range(20 * count):
            spread = scale_of(centre) * (1.0, 3.0, 10.0, 0.1, 100.0)[k % 5]
            low, high = (
                np.maximum(self.lower, centre - spread),
                np.minimum(self.upper, centre + spread),
            )
            x = low + (high - low) * random.random(len(low)) if k else centre
            if found < count and self.at(x):
                found += 1
                yield x

    def descend(self, start: Array) -> Array:
        """SLSQP, and again from where it stopped, as its test for stopping depends on scale."""
        x = start
        for _ in range(3):
            here, unit = self.at(x), scale_of(x)
            assert here is not None
            size = float(np.abs(here.gradient * unit).max()) or 1.0
            previous, x = x, self._slsqp(x, unit, size, np.abs(here.jacobian) @ unit)
            if (np.abs(x - previous) <= 1e-7 * unit).all():
                break
        return x

    def _slsqp(self, x: Array, unit: Array, size: float, reach: Array) -> Array:
        n, reach, last = len(x), np.where(reach > 0, reach, 1.0), [x]

        def objective(u: Array) -> tuple[float, Array]:
            here = self.at(u * unit)
            return (
                (here.objective / size, here.gradient * unit / size) if here else (_OUTSIDE, 0 * u)
            )

        def values(rows: Array, u: Array) -> Array:
            here = self.at(u * unit)
            return np.asarray(-here.values / reach if here else -_OUTSIDE * np.ones(len(rows)))[
                rows
            ]

        def slopes(rows: Array, u: Array) -> Array:
            here = self.at(u * unit)
            jacobian = here.jacobian if here else np.zeros((len(rows), n))
            return np.asarray(-jacobian * unit / reach[:, None])[rows]

        def note(u: Array) -> None:
            last[0] = u * unit if self.at(u * unit) else last[0]

        constraints = [
            {"type": kind, "fun": partial(values, rows), "jac": partial(slopes, rows)}
            for kind, rows in (("eq", self.equal), ("ineq", ~self.form.equality))
            if rows.any()
        ]
        found = _quietly(
            objective, x / unit, method="SLSQP", constraints=constraints, callback=note,
            bounds=optimize.Bounds(self.lower / unit, self.upper / unit),
            options={"maxiter": 200 + 10 * n, "ftol": 1e-15},
        )  # fmt: skip
        note(found)
        return last[0]

    def second_opinion(self, start: Array) -> Array:
        """A trust-region method with exact Hessians, which copes with dependent constraints."""

        def local(x: Array) -> Local:
            if (here := self.at(x, 2)) is None:
                raise Undefined
            return here

        none = np.zeros(len(self.equal))
        constraint = optimize.NonlinearConstraint(
            lambda x: local(x).values,
            np.where(self.form.equality, 0.0, -np.inf),
            0.0,
            lambda x: local(x).jacobian,
            lambda x, weights: local(x).hessian(weights) - local(x).hessian(none),
        )
        try:
            return _quietly(
                lambda x: (local(x).objective, local(x).gradient), start, method="trust-constr",
                hess=lambda x: local(x).hessian(none), constraints=[constraint] * bool(len(none)),
                options={"maxiter": 300},
            )  # fmt: skip
        except (Undefined, ValueError):
            return start

    def rank(self, x: Array) -> tuple[bool, float]:
        """Feasible points come first, by value; then the others, by how far off they are."""
        if (here := self.at(x)) is None:
            return True, np.inf
        broken = np.where(self.form.equality, np.abs(here.values), here.values)
        worst = float((broken / (np.abs(here.jacobian) @ scale_of(x) + 1e-6)).max(initial=0.0))
        return (True, worst) if worst > 1e-5 else (False, float(here.objective))


def _quietly(function: Any, start: Array, **options: Any) -> Array:
    # The result is checked afresh, so SciPy's doubts about it tell the user nothing.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return np.asarray(optimize.minimize(function, start, jac=True, **options).x)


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
