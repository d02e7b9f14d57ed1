"""Ridge regression and least squares: the objective, its lower bounds and the check.

    P(w, b) = Σ sᵢ(yᵢ − xᵢ·w − b)² + α‖w‖²,    with w ≥ 0 if asked

P is quadratic. With g = −∇P/2 and H = ∇²P/2 at any point, and any μ ≥ 0 for the sign constraints,

    P* ≥ P − (g + μ)ᵀH⁻¹(g + μ)    where μ·w = 0.

The penalty alone gives H ⪰ αI, which is the usual Fenchel dual and needs no factorisation. Where
that is too loose, or α = 0, H itself is factorised from the caller's rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import Whitening, can_whiten, rounding_level, whiten
from tightfit.proof.compensated import Pair, add_pairs
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS

# coef, with a row for each target or class, and intercept.
Model = tuple[Array, Array]
ResidualSums = tuple[Array, Array, Array, Array, Pair]

_SUM_ERROR = 64 * EPS
# However large the parameters, a gap above this share of y's variation is never put down to them.
_LARGEST_FLOOR = 1e-12
# Sums of squares below this have lost digits to underflow.
_SMALLEST_SQUARE = 1e-290
_MOST_NAMED = 8


@dataclass(frozen=True)
class Point:
    """A model, evaluated in twice the working precision. Targets run along the last axis."""

    coef: Array
    intercept: Array
    residual: Array
    mass: Array  # Σ sᵢ|residualᵢ|
    inexact: Array  # whether any residual is not zero
    objective: Array
    descent: Array  # g, in the design's coordinates


class RidgeProblem:
    """The targets, as columns of Y, that share one α."""

    def __init__(self, design: Design, Y: Array, alpha: float, positive: bool = False) -> None:
        self.design, self.Y, self.alpha, self.positive = design, Y, alpha, positive
        self.root = design.extend(math.sqrt(alpha) / design.scale, 0.0)
        self.y_mean, self.y_variation, spread = self._measure_targets()
        self._largest_floor = _LARGEST_FLOOR * spread
        if not design.intercept:
            # Columns then have to make up y's offset, which they do only to within rounding.
            self._largest_floor += (2 * EPS) ** 2 * self.y_variation
        self.can_whiten = can_whiten(design, alpha > 0)

    @cached_property
    def whitening(self) -> Whitening:
        return whiten(self.design, self.root)

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        """Residuals, objective and gradient of a model."""
        design = self.design
        residual, mass, inexact, squares, sums = self._residual_sums(coef, intercept)
        descent = design.rounded(sums)
        descent[: design.n_features] -= (self.alpha * coef / design.scale).T
        penalty = _column_sums((math.sqrt(self.alpha) * coef.T) ** 2)
        return Point(coef, intercept, residual, mass, inexact, squares + penalty, descent)

    def check(self, model: Model, tol: float, hint: Model | None = None) -> list[Bounds]:
        """Each target's bounds. `hint` is an untrusted point that may be nearer the optimum."""
        with np.errstate(all="ignore"):
            points = [self.evaluate(*model)] + ([self.evaluate(*hint)] if hint else [])
            factorised = "whitening" in vars(self)
            bounds = self._bounds(points, factorised)
            if (
                self.can_whiten
                and not factorised
                and any(part.status(tol) == "undecided" for part in bounds)
            ):
                return self._bounds(points, True)
            return bounds

    def details(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """What the bounds of an unpenalised problem assumed about its rank."""
        if self.alpha > 0 or "whitening" not in vars(self):
            return {}
        figures: dict[str, Any] = {"rank": self.whitening.rank - self.design.intercept}
        if self.whitening.doubtful:
            figures["note"] = (
                "The columns are so nearly dependent, or a few rows so outweigh the others, that "
                "their rank is in doubt."
            )
        elif self.whitening.rank < self.design.width:
            figures["note"] = (
                f"The {self.design.n_features} columns have rank {figures['rank']}. Constant or "
                f"dependent, to within rounding: {_listed(self.dependent_columns(), names)}."
            )
        return figures

    def dependent_columns(self) -> Array:
        """The columns of X whose coefficients the rows do not determine, without a penalty."""
        dependent = self.whitening.dependent | ~self.design.varies
        return np.flatnonzero(dependent[: self.design.n_features])

    def _measure_targets(self) -> tuple[Array, Array, Array]:
        """The best constant that is allowed, y's squares about it, and those about y's mean."""
        design, Y, weight = self.design, self.Y, self.design.weight
        mean = np.clip(weight @ Y / design.total_weight, Y.min(axis=0), Y.max(axis=0))
        level = mean * design.intercept
        variation, spread = (_column_sums(weight[:, None] * (Y - at) ** 2) for at in (level, mean))
        return level, variation, spread

    def _residual_sums(self, coef: Array, intercept: Array) -> ResidualSums:
        return residual_sums(self.design, self.Y, coef, intercept)

    def _bounds(self, points: list[Point], factorised: bool) -> list[Bounds]:
        reached = [np.where(self._is_feasible(point), point.objective, np.inf) for point in points]
        dual = np.fmax.reduce([self._lower_bound(point, factorised) for point in points])
        floor = np.fmin.reduce([self._floor(point) for point in points])
        better = np.fmin.reduce(reached)
        dual[self._underflows(points[0], floor)] = np.nan
        return [
            Bounds(*map(float, row)) for row in zip(reached[0], dual, better, floor, strict=True)
        ]

    def _underflows(self, point: Point, floor: Array) -> Array:
        inexact = point.inexact | (point.coef.any(axis=1) & (self.alpha > 0))
        return np.asarray(inexact & (np.fmax(point.objective, floor) < _SMALLEST_SQUARE))

    def _is_feasible(self, point: Point) -> Array:
        signs = (point.coef >= 0).all(axis=1) | (not self.positive)
        return np.asarray(signs & ((point.intercept == 0) | self.design.intercept))

    def _lower_bound(self, point: Point, factorised: bool) -> Array:
        design = self.design
        slope = point.descent + self._sign_multipliers(point)
        error = design.transposed_error(point.mass[None])
        error += 2 * EPS * np.abs(point.descent)
        excess = self._excess_by_penalty(slope, error)
        if factorised:
            excess = np.fmin(excess, self._excess_by_factor(slope, error))
        bound = point.objective * (1 - _SUM_ERROR) - excess * (1 + _SUM_ERROR)
        # Errors in the residuals act as a change of y, which moves √P* by no more than their norm.
        blur = design.score_error(point.coef, point.intercept) * math.sqrt(design.total_weight)
        bound = np.where(np.isfinite(bound) & self._is_feasible(point), bound, 0.0)
        return np.asarray(np.fmax(np.sqrt(bound) - blur, 0.0) ** 2)

    def _sign_multipliers(self, point: Point) -> Array:
        mu = np.zeros_like(point.descent)
        if self.positive:
            push = np.maximum(-self._centred(point.descent), 0.0)
            mu[: self.design.n_features] = np.where(point.coef.T == 0, push, 0.0)
        return mu

    def _centred(self, slope: Array) -> Array:
        """The slope in w when b follows at its best value."""
        if not self.design.intercept:
            return slope
        return np.asarray(slope[:-1] - np.outer(self.design.means[:-1], slope[-1]))

    def _excess_by_penalty(self, slope: Array, error: Array) -> Array:
        design, d = self.design, self.design.n_features
        if self.alpha == 0:
            return np.full(slope.shape[1], np.inf)
        steepest = np.abs(self._centred(slope)) + error[:d]
        by_intercept = 0.0
        if design.intercept:
            steepest += np.outer(design.varies[:d], design.depth * EPS * np.abs(slope[-1]))
            by_intercept = slope[-1] ** 2 / design.total_weight
        return np.asarray(_column_sums((steepest / self.root[:d, None]) ** 2) + by_intercept)

    def _excess_by_factor(self, slope: Array, error: Array) -> Array:
        white, used = self.whitening, self.design.varies
        if white.doubtful:
            return np.full(slope.shape[1], np.inf)
        whitened = white.basis.T @ slope
        blur = white.condition * np.linalg.norm(error / white.lengths[:, None], axis=0)
        excess: Array = (np.linalg.norm(whitened, axis=0) + blur) ** 2 / (1 - white.error)
        if self.alpha > 0:
            excess += _column_sums((slope[~used] / self.root[~used, None]) ** 2)
        elif self.positive and white.rank < used.sum():
            # Unlike g, μ can slope along a flat direction, and then it bounds nothing.
            stray = (slope - white.factor.T @ whitened) / white.lengths[:, None]
            level = rounding_level(len(slope)) * np.sqrt(self.y_variation)
            excess[np.linalg.norm(stray, axis=0) > level] = np.inf
        return excess

    def _floor(self, point: Point) -> Array:
        """The most that rounding each parameter to float64 adds to the objective."""
        moved = EPS * (np.abs(point.coef) @ self.design.largest + np.abs(point.intercept))
        added = self.design.total_weight * moved**2
        return np.asarray(np.fmin(added, self._largest_floor))


def residual_sums(design: Design, Y: Array, coef: Array, intercept: Array) -> ResidualSums:
    """The residuals r, and all that the check needs of them: Σs|r|, any r ≠ 0, Σsr² and Σsr·x."""
    weight, zero = design.weight[:, None], np.zeros_like(Y)
    high, low = add_pairs(design.precise_scores(-coef, -intercept), (Y, zero))
    residual, low = add_pairs((high, zero), (low, zero))
    u = weight * residual
    sums, squares = design.precise_sums((u, weight * low)), _column_sums(weight * residual**2)
    return residual, np.abs(u).sum(axis=0), np.asarray(residual.any(axis=0)), squares, sums


def _listed(columns: Array, names: Sequence[str] | None) -> str:
    shown = [repr(names[j]) if names else f"x{j}" for j in columns[:_MOST_NAMED]]
    rest = len(columns) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def _column_sums(values: Array) -> Array:
    """NumPy sums pairwise, with an error that hardly grows, only along a contiguous axis."""
    return np.asarray(np.ascontiguousarray(values.T).sum(axis=1))
