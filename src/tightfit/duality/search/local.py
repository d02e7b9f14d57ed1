"""Local solutions by SLSQP, refined by Newton's method. Nothing here is a proof."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from scipy import linalg, optimize

from tightfit.core.types import Array
from tightfit.duality.formulas.budget import spend
from tightfit.duality.formulas.convexity import degree
from tightfit.duality.formulas.derivatives import FLOATS, INTERVALS, Undefined
from tightfit.duality.formulas.domains import OddRoot
from tightfit.duality.formulas.intervals import middle, vector
from tightfit.duality.formulas.standard_form import Derivatives, StandardForm, scale_of
from tightfit.duality.numeric.linearised import BoundRows
from tightfit.duality.proofs import kkt_points

# Outside a formula's domain, this makes a line search back off.
_OUTSIDE = 1e30
_FARTHEST = 1e100
_NEWTON_STEPS = 60
_CONVERGED = 1e-48


class LocalSolver:
    """The problem in floats."""

    def __init__(self, form: StandardForm) -> None:
        self.form = form
        lower, upper = np.array([form.bounds[x] for x in form.variables], dtype=np.float64).T
        # The edge of a domain and the zero of a root have no gradient, so keep off such bounds.
        edges = [item.formula for item in form.program.domain]
        edges += sp.Tuple(*form.program.formulas).atoms(OddRoot)
        singular = np.array([any(edge.has(x) for edge in edges) for x in form.variables])
        self.lower = lower + singular * 1e-14 * scale_of(np.nan_to_num(lower, neginf=0.0))
        upper = upper - singular * 1e-14 * scale_of(np.nan_to_num(upper, posinf=0.0))
        self.upper = np.maximum(self.lower, upper)
        # The other bounds follow from the constraints, and to repeat them would slow SLSQP.
        self.limits = np.where(singular, [self.lower, self.upper], [[-np.inf], [np.inf]])
        self.equal = form.without_repeats(form.equality)
        self.is_linear = form.linear.all() and degree(form.objective, form.variables) <= 1
        self._last: tuple[bytes, Derivatives | None] = b"", None

    def at(self, x: Array) -> Derivatives | None:
        """None outside the domain, and where floats overflow."""
        key = x.tobytes()
        if key != self._last[0]:
            self._last = key, None
            spend(10)
            with suppress(Undefined), np.errstate(all="ignore"):
                here = self.form.at(FLOATS, x, 1)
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
            low, high = np.clip([centre - spread, centre + spread], self.lower, self.upper)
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
            if self.is_linear and (corner := self._best_corner(x, here)) is not None:
                return corner
            size = float(np.abs(here.gradient * unit).max()) or 1.0
            previous, x = x, self._slsqp(x, unit, size, np.abs(here.jacobian) @ unit)
            if (np.abs(x - previous) <= 1e-7 * unit).all():
                break
        return x

    def _best_corner(self, x: Array, here: Derivatives) -> Array | None:
        """Where a whole edge is optimal, SLSQP would stop somewhere along it."""
        A, b, equal = here.jacobian, here.jacobian @ x - here.values, self.form.equality
        rows = A[~equal], b[~equal], A[equal], b[equal]
        found = optimize.linprog(here.gradient, *rows, bounds=(None, None))
        return found.x if found.success and self.at(found.x) else None

    def _slsqp(self, x: Array, unit: Array, size: float, row_size: Array) -> Array:
        """In variables u = x/unit, with f and each constraint scaled to a slope of about 1."""
        row_size, path = np.where(row_size > 0, row_size, 1.0), [x]

        def point(u: Array) -> Array:
            return np.asarray((u * unit).clip(*self.limits))

        def objective(u: Array) -> tuple[float, Array]:
            if here := self.at(point(u)):
                return here.objective / size, here.gradient * unit / size
            return _OUTSIDE, 0 * u

        def slacks(rows: Array, u: Array) -> Array:
            here = self.at(point(u))
            return -(here.values / row_size)[rows] if here else np.full(rows.sum(), -_OUTSIDE)

        def slopes(rows: Array, u: Array) -> Array:
            here = self.at(point(u))
            jacobian = here.jacobian if here else np.zeros((len(rows), len(x)))
            return np.asarray(-jacobian * unit / row_size[:, None])[rows]

        def remember(u: Array) -> None:
            if self.at(point(u)):
                path.append(point(u))
            # SLSQP's own test never passes where the constraint qualification fails.
            if len(path) > 5 and (np.ptp(path[-5:], axis=0) <= 1e-7 * unit).all():
                raise StopIteration

        constraints: list[Any] = [
            {"type": kind, "fun": partial(slacks, rows), "jac": partial(slopes, rows)}
            for kind, rows in (("eq", self.equal), ("ineq", ~self.form.equality))
            if rows.any()
        ]
        # Given as bounds, these would make SciPy warn whenever a step overshoots by a rounding.
        limits = BoundRows.of((self.limits / unit).T, len(x))
        G = limits.G.toarray()
        constraints.append({"type": "ineq", "fun": lambda u: limits.h - G @ u, "jac": lambda _: -G})
        options = {"maxiter": 200 + 10 * len(x), "ftol": 1e-15}
        with np.errstate(all="ignore"), suppress(StopIteration):
            found = optimize.minimize(
                objective, x / unit, jac=True, method="SLSQP",
                constraints=constraints, callback=remember, options=options,
            )  # fmt: skip
            remember(found.x)
        return path[-1]

    def rank(self, x: Array) -> tuple[bool, float]:
        """Feasible points come first, by value; then the others, by how far off they are."""
        if (here := self.at(x)) is None:
            return True, np.inf
        broken = np.where(self.form.equality, np.abs(here.values), here.values)
        worst = float((broken / (np.abs(here.jacobian) @ scale_of(x) + 1e-6)).max(initial=0.0))
        return (True, worst) if worst > 1e-5 else (False, float(here.objective))


def guesses(form: StandardForm, x: Array) -> Iterator[kkt_points.Guess]:
    """Solutions next to x. Which constraints bind is not known, so several sets are tried."""
    try:
        here = form.at(INTERVALS, x, 1)
    except Undefined:
        return
    gradient, values, jacobian = map(middle, (here.gradient, here.values, here.jacobian))
    if not all(np.isfinite(part).all() for part in (gradient, values, jacobian)):
        return
    row_size, tried = np.abs(jacobian) @ scale_of(middle(x)), set[bytes]()
    for closeness in (1e-6, 1e-3, 1e-12):
        near = form.equality | (values >= -closeness * row_size)
        weights = kkt_points.fitted_multipliers(gradient, jacobian, form.equality, near)
        held = _independent(jacobian, form.equality)
        held |= ~form.equality & (weights > 0)
        while held.tobytes() not in tried and len(tried) < 8:
            tried.add(held.tobytes())
            guess = _newton(form, kkt_points.Guess(x, held, vector(weights[held].tolist())))
            if guess is None:
                break
            negative = ~form.equality & (middle(guess.multipliers()) < -1e-40)
            crossed = middle(form.at(INTERVALS, guess.x, 0).values) > 1e-40 * (1 + row_size)
            if not (negative | (crossed & ~held)).any():
                yield guess
            held = (held & ~negative) | crossed


def along_flat_direction(form: StandardForm, guess: kkt_points.Guess) -> Array | None:
    """Where a slope is left that has no curvature to end it, the first constraint downhill.

    Nearly parallel constraints leave such a slope, too slight for SLSQP to follow.
    """
    downhill = -middle(kkt_points.kkt_equations(form, guess))[: form.n]
    here = form.at(INTERVALS, guess.x, 1)
    rates = middle(here.jacobian) @ downhill
    ahead = ~guess.held & (rates > 0)
    if not (np.abs(downhill).max() > 1e-30 and ahead.any()):
        return None
    length = (-middle(here.values)[ahead] / rates[ahead]).min()
    return np.asarray(middle(guess.x) + length * downhill)


def _independent(jacobian: Array, chosen: Array) -> Array:
    kept, norms = np.zeros_like(chosen), np.linalg.norm(jacobian, axis=1)
    if len(index := np.flatnonzero(chosen & (norms > 0))):
        R, order = linalg.qr((jacobian[index] / norms[index, None]).T, mode="r", pivoting=True)
        kept[index[order[: (np.abs(np.diag(R)) > 1e-12).sum()]]] = True
    return kept


def _newton(form: StandardForm, guess: kkt_points.Guess) -> kkt_points.Guess | None:
    """None if the steps leave the neighbourhood. At a singular solution they end short of it."""
    start = middle(guess.x)
    z, reached, last = np.concatenate([guess.x, guess.weights]), None, np.inf
    for count in range(_NEWTON_STEPS):
        guess = guess.moved_to(z)
        try:
            F = middle(kkt_points.kkt_equations(form, guess))
            with np.errstate(all="ignore"):
                here = form.at(FLOATS, middle(guess.x), 2)
                J = kkt_points.kkt_matrix(here, middle(guess.multipliers()), guess.held)
        except Undefined:
            return reached
        strayed = (np.abs(middle(guess.x) - start) > 0.1 * scale_of(start)).any()
        if strayed or not (np.isfinite(F).all() and np.isfinite(J).all()):
            return None
        reached, step = guess, kkt_points.rough_inverse(J) @ F
        length = (np.abs(step) / scale_of(middle(z))).max()
        if not length > _CONVERGED or (count > 8 and length >= last):
            break
        z, last = vector((a - b).mid for a, b in zip(z, step.tolist(), strict=True)), length
    return reached
