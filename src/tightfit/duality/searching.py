"""Candidates from SciPy's solvers, with exact derivatives. Nothing here is a proof."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from tightfit.core.types import Array
from tightfit.duality.jets import FLOATS, Undefined
from tightfit.duality.standard_form import Local, StandardForm, scale_of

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
