"""Logistic regression: lower bounds on the objective of `logistic_objective`, and the check.

A dual point gives each row a distribution qᵢ over the classes. With uᵢ = cᵢ(yᵢ − qᵢ), Σuᵢ = 0 and
the model's probabilities pᵢ, the duality gap is

    Σ cᵢ·KL(qᵢ ‖ pᵢ) + ‖W − UᵀX‖²/2    (no penalty: UᵀX must be 0).

Take qᵢ to be pᵢ moved to first order by a Newton step. It meets the equalities, is a distribution
if no probability falls by more than itself, and KL ≤ χ² bounds the first sum. A step in b alone
needs no factorisation; a step in all parameters bounds the gap by gᵀH⁻¹g, whatever the units.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np

from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.least_squares.problem import Model
from tightfit.linear.logistic_objective import LogisticObjective, Point
from tightfit.numerics.log_loss import relative_change
from tightfit.numerics.row_blocks import merge_each
from tightfit.numerics.whitening import inverse_cholesky
from tightfit.proof.certificate import Certificate
from tightfit.proof.compensated import Pair, add_pairs
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import EPS

# Covers the rounding of exp, at scores of up to 700, and of the sum over rows.
_OBJECTIVE_ERROR = 2e-13
# The share of itself by which a probability may fall in the dual point. Staying clear of 1 proves
# that an optimum exists: along a separating direction the fall is exactly 1.
_LARGEST_FALL = 0.75
# Margins this small, against a separating direction's largest, count as rows on its boundary.
TIE = 1e-11
# Near the subnormal floats, allowances for rounding would themselves round to nothing.
_LEAST_BOUND = 1e-290
_ABSENT_CLASS = (
    "A class has no rows with a weight above zero, so its intercept can fall for ever and no "
    "optimum exists."
)


class LogisticProblem(LogisticObjective):
    """The objective, with proofs of how low it can go."""

    def check(
        self, model: Model, tol: float, hint: Model | None = None, ray: Array | None = None
    ) -> Certificate:
        """The certificate of `model`.

        `hint` may be nearer the optimum, and `ray` may be a direction of θ that separates classes.
        Neither is trusted.
        """
        with np.errstate(all="ignore"):
            points = [self.evaluate(*model)] + ([self.evaluate(*hint)] if hint else [])
            better = float(np.fmin.reduce([point.objective for point in points]))
            bounds = Bounds(points[0].objective, 0.0, better)
            points = sorted(
                (point for point in points if math.isfinite(point.objective)),
                key=lambda point: point.objective,
            )
            if not self.penalised and any(p.least_margin > p.score_error for p in points):
                return _no_optimum(bounds, tol, complete=True)
            if not self.penalised and ray is not None and self._separates_some(ray):
                return _no_optimum(bounds, tol, complete=False)
            for dual in self._all_lower_bounds(points):
                bounds = (
                    replace(bounds, dual=dual) if dual > max(bounds.dual, _LEAST_BOUND) else bounds
                )
                if bounds.status(tol) != "undecided":
                    break
            details = self._details(model)
            if self.free_intercept and not self.class_totals().all():
                details["note"] = _ABSENT_CLASS
            return gap_certificate([bounds], tol, details)

    def _all_lower_bounds(self, points: list[Point]) -> Iterator[float]:
        """Bounds on the optimum, cheapest first, from points of which the first is the best."""
        if points:
            yield from self._lower_bounds(points)
            if core := self.unsettled_at(points[0]):
                yield from core._lower_bounds([core.evaluate(*points[0].model)])

    def _lower_bounds(self, points: list[Point]) -> Iterator[float]:
        for excess in (self._excess_by_penalty, self._excess_by_hessian):
            for point in points:
                yield _lowered(point, excess(point))

    def _details(self, model: Model) -> dict[str, Any]:
        if self.penalised or not self.can_factorise:
            return {}
        figures: dict[str, Any] = {"rank": self.whitening.rank - self.design.intercept}
        if self.whitening.doubtful:
            figures["note"] = "The columns are so nearly dependent that their rank is in doubt."
        elif self.whitening.rank < self.design.varies.sum():
            figures["note"] = (
                f"The {self.design.n_features} columns have rank {figures['rank']}, as far as "
                "rounding can tell, and are taken to be exactly dependent."
            )
        return figures

    def _descent(self, point: Point, sums: Pair, mass: Array) -> tuple[Array, Array]:
        """AᵀU minus the penalty's gradient, and a bound on its error. `mass` is Σ|uᵢ|."""
        pull = self.penalty_gradient(point.theta)
        descent = self.design.rounded(sums) - pull
        error = self.design.transposed_error(mass[None])
        return descent, error + 2 * EPS * (abs(pull) + abs(descent))

    def _excess_by_penalty(self, point: Point) -> float:
        """The gap to the dual point that a Newton step in the intercepts alone gives."""
        if not self.penalised:
            return math.inf
        step = np.zeros(self.n_classes)
        if self.free_intercept:
            flow, total = self.over_parts(_intercept_sums, point, merge_each(add, add))
            np.fill_diagonal(flow, 0.0)
            factors = inverse_cholesky((np.diag(flow.sum(axis=1)) - flow)[1:, 1:])
            if factors is None:
                return math.inf
            step[1:] = factors[1] @ (factors[1].T @ total[1 - self.n_classes :])
        sums, mass, fall, chi_squared = self.over_parts(
            partial(_moved_sums, step), point, merge_each(add_pairs, add, np.maximum, add)
        )
        balanced = np.abs(np.add(*sums)[:, -1]).max() <= 64 * EPS * mass.sum()
        if self.free_intercept and not (balanced and fall <= _LARGEST_FALL):
            return math.inf
        descent, error = self._descent(point, sums, mass)
        if self.free_intercept:
            # Removing the last rounding of Σu changes Aᵀu by no more than it, as |A| ≤ 1.
            error += 2 * np.outer(self.design.varies, np.abs(descent[-1]))
        held = self.root > 0
        steepest = (np.abs(descent) + error)[held] / self.root[held, None]
        return float(chi_squared + np.sum(steepest**2) / 2)

    def _excess_by_hessian(self, point: Point) -> float:
        """The gap to the dual point that a full Newton step gives, allowing for its rounding."""
        if not self.can_factorise or self.whitening.doubtful:
            return math.inf
        white, n_rows = self.whitening, self.design.n_rows
        if not white.rank:
            return self._idle_penalty(point)
        H = self.hessian_at(point)
        factors = inverse_cholesky(H)
        if factors is None:
            return math.inf
        inverse_root, stretch = factors[1], float(np.linalg.norm(factors[1]))
        sums, mass, length = self.over_parts(
            _gradient_sums, point, merge_each(add_pairs, add, np.hypot)
        )
        descent, error = self._descent(point, sums, mass)
        whitened = inverse_root.T @ self.to_whitened(descent)
        decrement = float(np.linalg.norm(whitened))

        # Bounds on the relative error of H, and on the error of the decrement that g's causes.
        basis_error = 4 * EPS * math.sqrt(self.design.width) * white.condition * stretch
        h_error = basis_error + EPS * (min(n_rows, 4096) + len(H)) * np.trace(H) * stretch**2
        g_error = white.condition * np.linalg.norm(error / white.lengths[:, None])
        g_error += 8 * EPS * length
        blur = 2 * (h_error * decrement + g_error * stretch)

        step = self.from_whitened(inverse_root @ whitened)
        fall = self.over_parts(partial(_largest_fall, step, 2 * stretch * blur), point, np.maximum)
        if not (h_error < 0.25 and fall <= _LARGEST_FALL):
            return math.inf
        return float(decrement + blur) ** 2 + self._idle_penalty(point)

    @cached_property
    def _row_lengths(self) -> Array:
        design, T = self.design, self.whitening.basis
        pieces = spans(design.n_rows, 4096)
        lengths = design.blocks.map(
            lambda rows: np.linalg.norm(design.block(rows) @ T, axis=1), pieces
        )
        return np.concatenate(lengths)

    def _idle_penalty(self, point: Point) -> float:
        """The penalty on the part of θ that changes no probability, which no step removes."""
        rooted = self.root[:, None] * point.theta
        useful = (rooted @ self.contrasts @ self.contrasts.T) * self.design.varies[:, None]
        return float(np.sum((rooted - useful) ** 2)) / 2

    def _separates_some(self, ray: Array) -> bool:
        """Whether moving along `ray` helps some rows and harms none."""
        design = self.design
        margins = self.margins(design.times(ray))
        if not (margins.max() > 0 and margins.min() >= -TIE * margins.max()):
            return False
        # One far row would make ties of all others, so each is also held to the size of its terms.
        noise = TIE * np.abs(ray).max()
        coef, intercept = design.to_model(np.where(np.abs(ray) > noise, ray, 0.0))
        intercept[np.abs(intercept) <= noise] = 0.0
        margins = self.margins(np.add(*design.precise_scores(coef, intercept)))
        terms = design.blocks.stack(lambda rows: abs(design.X[rows]) @ np.abs(coef).sum(axis=0))
        tie = TIE * (terms + np.abs(intercept).sum())[:, None]
        return bool((margins >= -tie).all() and margins.max() > 0)


def _intercept_sums(part: LogisticProblem, p: Array) -> tuple[Array, Array]:
    """Σ cᵢ·pᵢpᵢᵀ and Σuᵢ."""
    return (part.cost[:, None] * p).T @ p, _column_sums(part.multipliers(p))


def _moved_sums(step: Array, part: LogisticProblem, p: Array) -> tuple[Pair, Array, float, float]:
    """After a step in the intercepts: U's precise sums, Σ|uᵢ|, the largest fall, and Σ cᵢχ²."""
    change = relative_change(p, step[None])
    u, chi_squared = part.multipliers(p * (1 + change)), np.sum(part.cost[:, None] * p * change**2)
    sums = part.design.precise_sums((u, np.zeros_like(u)))
    return sums, np.abs(u).sum(axis=0), -float(change.min()), float(chi_squared)


def _gradient_sums(part: LogisticProblem, p: Array) -> tuple[Pair, Array, float]:
    """U's precise sums, Σ|uᵢ|, and the length of U/√c."""
    u = part.multipliers(p)
    length = float(np.linalg.norm(u / np.sqrt(part.cost)[:, None]))
    return part.design.precise_sums((u, np.zeros_like(u))), np.abs(u).sum(axis=0), length


def _largest_fall(step: Array, blur: float, part: LogisticProblem, p: Array) -> float:
    """The largest share by which a probability falls, if the whitened step is within `blur`."""
    change = relative_change(p, part.per_class(part.design.times(step)))
    return float((part._row_lengths * blur - change.min(axis=1)).max())


def _lowered(point: Point, excess: float) -> float:
    """The bound on the optimum. An error e in the scores changes a loss by a share e at most."""
    return point.objective * (1 - _OBJECTIVE_ERROR - 2 * point.score_error) - excess * (1 + 1e-9)


def _column_sums(values: Array) -> Array:
    return np.asarray(np.ascontiguousarray(values.T).sum(axis=1))


def _no_optimum(bounds: Bounds, tol: float, *, complete: bool) -> Certificate:
    if complete:
        claim = (
            "no optimum exists. The classes are separable, so larger coefficients bring the "
            f"objective, now {bounds.primal:.8g}, as near to 0 as one likes."
        )
    else:
        claim = (
            "no optimum exists, as far as rounding can tell. A direction separates some rows from "
            "a class and leaves the rest on its boundary, so the objective, now "
            f"{bounds.primal:.8g}, keeps falling as the coefficients grow along it."
        )
    details = {"claim": claim, "separation": "complete" if complete else "quasi-complete"}
    certificate = gap_certificate([bounds], tol, details)
    status = "refuted" if complete or certificate.status == "refuted" else "undecided"
    return replace(certificate, status=status, value=1.0)  # type: ignore[arg-type]
