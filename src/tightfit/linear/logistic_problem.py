"""Logistic regression: the objective, its lower bounds and the check.

    P(W, b) = Σ cᵢ·loss(Wxᵢ + b, yᵢ) + ‖W‖²/2,    cᵢ = C·sᵢ    (no penalty: cᵢ = sᵢ, no second term)

A dual point gives each row a distribution qᵢ over the classes. With uᵢ = cᵢ(yᵢ − qᵢ), Σuᵢ = 0 and
the model's probabilities pᵢ, the duality gap is

    Σ cᵢ·KL(qᵢ ‖ pᵢ) + ‖W − UᵀX‖²/2    (no penalty: UᵀX must be 0).

Take qᵢ to be pᵢ moved to first order by a Newton step. It meets the equalities, is a distribution
if no probability falls by more than itself, and KL ≤ χ² bounds the first sum. A step in b alone
needs no factorisation; a step in all parameters bounds the gap by gᵀH⁻¹g, whatever the units.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg

from tightfit.core.certificate import Certificate
from tightfit.core.gap import Bounds, gap_certificate
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.ridge_problem import Model
from tightfit.numerics.design import EPS, Design
from tightfit.numerics.log_loss import log_loss, misfit, relative_change, score_covariance
from tightfit.numerics.whitening import WIDEST_DIRECT, Whitening, inverse_cholesky, whiten

# Covers the rounding of exp, at scores of up to 700, and of the sum over rows.
_OBJECTIVE_ERROR = 2e-13
# The share of itself by which a probability may fall in the dual point. Staying clear of 1 proves
# that an optimum exists: along a separating direction the fall is exactly 1.
_LARGEST_FALL = 0.75
# Margins this small, against a separating direction's largest, count as rows on its boundary.
TIE = 1e-11
# A row that gives the other classes less probability than this is settled.
_SETTLED = 1e-10
# Near the subnormal floats, allowances for rounding would themselves round to nothing.
_LEAST_BOUND = 1e-290


@dataclass(frozen=True)
class Point:
    """A model, evaluated in twice the working precision."""

    model: Model
    theta: Array
    objective: float
    probabilities: Array
    least_margin: float
    score_error: float


class LogisticProblem:
    """Rows with positive weights and class codes. Two classes have one output, more have one each.

    `intercept_scaling`, if given, adds (b / intercept_scaling)²/2 to the penalty, as in liblinear.
    """

    def __init__(
        self,
        X: Matrix,
        codes: Array,
        weight: Array,
        workers: Workers,
        *,
        n_classes: int,
        C: float,
        fit_intercept: bool,
        intercept_scaling: float | None = None,
    ) -> None:
        self.codes, self.n_classes, self.penalised = codes, n_classes, math.isfinite(C)
        self._settings: dict[str, Any] = {
            "n_classes": n_classes,
            "C": C,
            "fit_intercept": fit_intercept,
            "intercept_scaling": intercept_scaling,
        }
        self._weight = weight
        self.n_outputs = 1 if n_classes == 2 else n_classes
        on_intercept = 1 / intercept_scaling if intercept_scaling and self.penalised else 0.0
        self.free_intercept = fit_intercept and not on_intercept
        self.cost = weight * C if self.penalised else weight
        self.design = Design(
            X, self.cost, workers, intercept=fit_intercept, centre=not on_intercept
        )
        # The penalty is ‖root·θ‖²/2. An L1 term would add Σ threshold·|θ|.
        self.root = self.design.extend(self.penalised / self.design.scale, on_intercept)
        self.threshold = np.zeros_like(self.root)
        # Adding one vector to every class changes no probability, so steps stay orthogonal to that.
        ones = np.ones((1, n_classes))
        self.contrasts = np.ones((1, 1)) if n_classes == 2 else linalg.null_space(ones)
        self.n_unknowns = self.design.width * (n_classes - 1)
        self.can_factorise = self.n_unknowns <= WIDEST_DIRECT

    @cached_property
    def whitening(self) -> Whitening:
        return whiten(self.design, self.root)

    def unsettled(self, probabilities: Array, settled: float = _SETTLED) -> Self | None:
        """The problem without the rows that cost next to nothing; None if that is all or none.

        Losses are positive, so its optimum is a lower bound on this one's. A far outlier on the
        right side no longer sets its columns' centres and scales.
        """
        doubt = misfit(probabilities, self.codes)[np.arange(len(self.codes)), self.codes]
        kept, design = np.flatnonzero(doubt > settled), self.design
        if not 0 < len(kept) < design.n_rows:
            return None
        rows = design.X[kept], self.codes[kept], self._weight[kept]
        core = type(self)(*rows, design.blocks.workers, **self._settings)
        if self.penalised:
            return core
        # A direction that only settled rows hold may be one that separates them.
        return core if self.can_factorise and core.whitening.rank >= self.whitening.rank else None

    def per_class(self, scores: Array) -> Array:
        """Scores with a column for every class: of two classes, the first has a score of 0."""
        return np.hstack([np.zeros_like(scores), scores]) if self.n_classes == 2 else scores

    def margins(self, scores: Array) -> Array:
        """How far each row's own class leads each class."""
        full = self.per_class(scores)
        return np.asarray(full[np.arange(len(full)), self.codes][:, None] - full)

    def least_margin(self, margins: Array) -> float:
        """The least lead of a row's own class over another."""
        return float(np.where(self.codes[:, None] == range(self.n_classes), np.inf, margins).min())

    def objective(self, theta: Array, class_scores: Array) -> tuple[float, Array]:
        """P, and the probabilities."""
        losses, probabilities = log_loss(class_scores, self.codes)
        return float(np.sum(self.cost * losses) + self.penalty(theta)), probabilities

    def penalty(self, theta: Array) -> float:
        return float(np.sum((self.root[:, None] * theta) ** 2)) / 2

    def least_penalty(self, theta: Array) -> Array:
        """θ with the same probabilities, and no penalty wasted on what all classes share."""
        return np.asarray(theta @ self.contrasts @ self.contrasts.T)

    def hessian_passes(self, unknowns: int) -> float:
        """The arithmetic of a Hessian in so many unknowns, in gradients over all rows."""
        design = self.design
        filled = design.X.nnz / (design.n_rows * design.n_features) if design.is_sparse else 1.0
        return float(filled * unknowns**2 / (4 * design.width * self.n_outputs))

    def multipliers(self, probabilities: Array) -> Array:
        """U, with a column for each output."""
        return self.cost[:, None] * misfit(probabilities, self.codes)[:, -self.n_outputs :]

    def penalty_gradient(self, theta: Array) -> Array:
        return np.asarray(self.root[:, None] * (self.root[:, None] * theta))

    def hessian(self, probabilities: Array) -> Array:
        """∇²P in the whitened basis, with a block for each pair of contrasts."""
        design, T = self.design, self.whitening.basis
        m, r = self.n_classes - 1, self.whitening.rank
        B = self.per_class(self.contrasts.T).T

        def block_hessian(rows: slice) -> Array:
            Z = design.block(rows) @ T
            S = score_covariance(probabilities[rows], B) * self.cost[rows, None, None]
            H = np.zeros((m * r, m * r))
            for a in range(m):
                weighted = (S[:, a, a:, None] * Z[:, None, :]).reshape(len(Z), -1)
                H[a * r : (a + 1) * r, a * r :] = Z.T @ weighted
            return H

        pieces = spans(design.n_rows, min(4096, 2**21 // (m * max(r, m))))
        H = np.triu(design.blocks.sum(block_hessian, pieces=pieces))
        rooted = self.root[:, None] * T
        return np.asarray(H + np.triu(H, 1).T + np.kron(np.eye(m), rooted.T @ rooted))

    def to_whitened(self, slope: Array) -> Array:
        """A gradient in θ, in the Hessian's coordinates."""
        return np.asarray((self.whitening.basis.T @ slope @ self.contrasts).T.ravel())

    def from_whitened(self, step: Array) -> Array:
        """A step in the Hessian's coordinates, as a change of θ."""
        parts = step.reshape(self.n_classes - 1, self.whitening.rank)
        return np.asarray(self.whitening.basis @ parts.T @ self.contrasts.T)

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        """The objective and probabilities of a model, from the raw data."""
        high, low = self.design.precise_scores(coef, intercept)
        margins = self.margins(high) + self.margins(low)
        theta = self.design.from_model(coef, intercept)
        objective, probabilities = self.objective(theta, -margins)
        if intercept.any() and not self.design.intercept:
            objective = math.inf
        error = 2 * float(self.design.score_error(coef, intercept).max())
        return Point(
            (coef, intercept), theta, objective, probabilities, self.least_margin(margins), error
        )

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
            return gap_certificate([bounds], tol, self._details(model))

    def _all_lower_bounds(self, points: list[Point]) -> Iterator[float]:
        """Bounds on the optimum, cheapest first, from points of which the first is the best."""
        if points:
            yield from self._lower_bounds(points)
            if core := self.unsettled(points[0].probabilities):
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

    def _descent(self, point: Point, u: Array) -> tuple[Array, Array]:
        """AᵀU minus the penalty's gradient, and a bound on its error."""
        pull = self.penalty_gradient(point.theta)
        descent = self.design.precise_transposed_times((u, np.zeros_like(u))) - pull
        return descent, self.design.transposed_error(u) + 2 * EPS * (abs(pull) + abs(descent))

    def _excess_by_penalty(self, point: Point) -> float:
        """The gap to the dual point that a Newton step in the intercepts alone gives."""
        if not self.penalised:
            return math.inf
        p, c = point.probabilities, self.cost[:, None]
        u, chi_squared = self.multipliers(p), 0.0
        if self.free_intercept:
            flow = (c * p).T @ p
            np.fill_diagonal(flow, 0.0)
            factors = inverse_cholesky((np.diag(flow.sum(axis=1)) - flow)[1:, 1:])
            if factors is None:
                return math.inf
            step = factors[1] @ (factors[1].T @ _column_sums(u)[1 - self.n_classes :])
            change = relative_change(p, np.append(0.0, step)[None])
            u = self.multipliers(p * (1 + change))
            balanced = np.abs(_column_sums(u)).max() <= 64 * EPS * np.abs(u).sum()
            if not (balanced and change.min() >= -_LARGEST_FALL):
                return math.inf
            chi_squared = float(np.sum(c * p * change**2))
        descent, error = self._descent(point, u)
        if self.free_intercept:
            # Removing the last rounding of Σu changes Aᵀu by no more than it, as |A| ≤ 1.
            error += 2 * np.outer(self.design.varies, np.abs(descent[-1]))
        held = self.root > 0
        steepest = (np.abs(descent) + error)[held] / self.root[held, None]
        return chi_squared + float(np.sum(steepest**2)) / 2

    def _excess_by_hessian(self, point: Point) -> float:
        """The gap to the dual point that a full Newton step gives, allowing for its rounding."""
        if not self.can_factorise or self.whitening.doubtful:
            return math.inf
        white, p = self.whitening, point.probabilities
        if not white.rank:
            return self._idle_penalty(point)
        H = self.hessian(p)
        factors = inverse_cholesky(H)
        if factors is None:
            return math.inf
        inverse_root, stretch = factors[1], float(np.linalg.norm(factors[1]))
        u = self.multipliers(p)
        descent, error = self._descent(point, u)
        whitened = inverse_root.T @ self.to_whitened(descent)
        decrement = float(np.linalg.norm(whitened))

        # Bounds on the relative error of H, and on the error of the decrement that g's causes.
        basis_error = 4 * EPS * math.sqrt(self.design.width) * white.condition * stretch
        h_error = basis_error + EPS * (min(len(p), 4096) + len(H)) * np.trace(H) * stretch**2
        g_error = white.condition * np.linalg.norm(error / white.lengths[:, None])
        g_error += 8 * EPS * np.linalg.norm(u / np.sqrt(self.cost)[:, None])
        blur = 2 * (h_error * decrement + g_error * stretch)

        step = self.from_whitened(inverse_root @ whitened)
        change = relative_change(p, self.per_class(self.design.times(step)))
        fall = -change.min(axis=1) + 2 * self._row_lengths * stretch * blur
        if not (h_error < 0.25 and fall.max() <= _LARGEST_FALL):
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
