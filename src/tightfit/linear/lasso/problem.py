"""The lasso and the elastic net: the objective, its dual and the check.

    P(w, b) = ½Σ sᵢ(yᵢ − xᵢ·w − b)² + Σ gⱼ(wⱼ)      gⱼ(w) = λⱼ|w| + ½μⱼw²      Σ sᵢ = 1
    D(u)    = u·y − ½Σ uᵢ²/sᵢ − Σ gⱼ*(xⱼ·u)         gⱼ*(c) = (|c| − λⱼ)₊² / 2μⱼ

D(u) ≤ P* for every u with Σuᵢ = 0. Where μⱼ = 0 the conjugate is the constraint |xⱼ·u| ≤ λⱼ, which
shrinking u meets unless λⱼ = 0 too. For such free columns D is bounded at the exact projection of
u on their orthogonal complement. With w ≥ 0, c takes the place of |c|.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import Whitening, can_whiten, whiten
from tightfit.proof.compensated import Pair, add_pairs, affine
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS

_SUM_ERROR = 64 * EPS
# However large the parameters, a gap above this share of y's variation is never put down to them.
_LARGEST_FLOOR = 1e-12
# Leaving a penalty out can only lower the optimum. That gives the better bound where the penalty
# is lost in the rounding of xⱼ·u; these sizes, relative to the residual, are tried in turn.
NEGLIGIBLE = (0.0, 1e-14, 1e-10)
# With w ≥ 0, a column that u pushes against its bound by more than this needs no projection.
_MARGINS = (1e-9, 1e-15)
# Squares below this have lost digits to underflow.
_SMALLEST_OBJECTIVE = 1e-290


class Model(NamedTuple):
    coef: Array
    intercept: float


class Penalty(NamedTuple):
    """λ and μ for each column."""

    l1: Array
    l2: Array

    def value(self, coef: Array) -> float:
        return float(np.sum((self.l1 + self.l2 * np.abs(coef) / 2) * np.abs(coef)))

    def below(self, size: float, residual: float) -> Array:
        """Which columns' scaled penalties are under `size`, beside a residual of this length."""
        return (self.l1 <= size * residual) & (self.l2 <= size**2)


class Hint(NamedTuple):
    """An untrusted point that may be nearer the optimum, and perhaps a u to go with it."""

    model: Model
    u: Pair | None = None


class Sums(NamedTuple):
    """What the bounds need of the residuals r and of u. Those of different rows add up."""

    squares: float  # Σ sᵢrᵢ²
    inexact: float  # the rows with r ≠ 0
    dual_squares: float  # Σ uᵢ²/sᵢ
    product: float  # u·r
    mass: float  # Σ|uᵢ|

    @classmethod
    def of(cls, weight: Array, residual: Array, u: Array) -> "Sums":
        terms = (weight * residual**2, residual != 0, u**2 / weight, u * residual, np.abs(u))
        return cls(*(float(np.sum(values)) for values in terms))


@dataclass(frozen=True)
class Point:
    """Sums over a model's residuals, each within `blur`, and a u with Aᵀu known within `error`."""

    model: Model
    sums: Sums
    blur: float
    u: Pair
    slope: Array
    error: Array


class LassoProblem:
    """One target. The design's weights add up to 1, and the penalty comes with each call."""

    def __init__(self, design: Design, y: Array, positive: bool = False) -> None:
        self.design, self.y, self.positive = design, y, positive
        self.y_mean, self.y_variation, spread, squares = self._measure_target()
        self._largest_floor = _LARGEST_FLOOR * spread + (8 * EPS) ** 2 * squares
        self.details: dict[str, Any] = {}
        self._factorised: tuple[Array, Whitening | None] | None = None

    def scaled(self, penalty: Penalty) -> Penalty:
        """The penalty on θ = scale·w. One that overflows is lowered, which keeps bounds valid."""
        scale = self.design.scale
        return Penalty(
            np.minimum(penalty.l1 / scale, 1e300), np.minimum(penalty.l2 / scale / scale, 1e300)
        )

    def check(self, model: Model, penalty: Penalty, tol: float, hint: Hint | None = None) -> Bounds:
        """The model's bounds, from sums in twice the working precision."""
        if hint is not None and hint.model is model:
            return self._bounds([self.evaluate(model, hint.u)], penalty, tol)
        points = [self.evaluate(model)] + ([self.evaluate(*hint)] if hint else [])
        return self._bounds(points, penalty, tol)

    def check_quickly(
        self, models: list[Model], penalties: list[Penalty], tol: float
    ) -> list[Bounds]:
        """Looser bounds for many models at once, from two plain matrix products."""
        points = self._evaluate_plainly(models)
        return [
            self._bounds([point], penalty, tol)
            for point, penalty in zip(points, penalties, strict=True)
        ]

    def evaluate(self, model: Model, u: Pair | None = None) -> Point:
        """The model's point. By default u is its weighted residual."""
        design, residual = self.design, precise_residual(self.design, self.y, model)
        zero = np.zeros_like(residual)
        if u is None:
            u = (design.weight * residual, zero)
            u = add_pairs(u, (-design.weight * u[0].sum() * design.intercept, zero))
        u = add_pairs((u[0], zero), (u[1], zero))
        return self._point(model, Sums.of(design.weight, residual, u[0]), u, self.slope(u))

    def slope(self, u: Pair) -> Array:
        """Aᵀu, rounded only at the end."""
        return self.design.precise_transposed_times((u[0][:, None], u[1][:, None]))[:, 0]

    def _measure_target(self) -> tuple[float, float, float, float]:
        """The best constant that is allowed, and y's squares about it, about its mean and 0."""
        y, weight = self.y, self.design.weight
        level = float(np.clip(weight @ y, y.min(), y.max())) * self.design.intercept
        variation, spread, squares = (
            float(weight @ (y - at) ** 2) for at in (level, weight @ y, 0)
        )
        return level, variation, spread, squares

    def _point(self, model: Model, sums: Sums, u: Pair, slope: Array) -> Point:
        design, slope = self.design, slope * self.design.varies
        error = design.transposed_error(np.array([[sums.mass]]))[:, 0] * 4 + 2 * EPS * np.abs(slope)
        blur = float(design.score_error(model.coef[None], np.array([model.intercept]))[0])
        return Point(model, sums, blur, u, slope, error)

    def _evaluate_plainly(self, models: list[Model]) -> Iterator[Point]:
        design, X = self.design, self.design.X
        W = np.array([model.coef for model in models])
        used = np.flatnonzero(W.any(axis=0))
        W = W[:, used]
        R = np.hstack(design.blocks.map(lambda rows: W @ X[rows][:, used].T))
        R += np.array([[model.intercept] for model in models])
        R = np.subtract(self.y, R, order="C")
        U = R - (R @ design.weight)[:, None] * design.intercept
        U *= design.weight
        products = design.blocks.sum(lambda rows: np.asarray(U[:, rows] @ X[rows]))
        size = design.extend(2 * design.largest / design.scale, 1.0) * design.varies
        for model, w, residual, u, product in zip(models, W, R, U, products, strict=True):
            total, sums = u.sum(), Sums.of(design.weight, residual, u)
            slope = design.extend((product - design.shift * total) / design.scale, total)
            error = (design.depth + 64) * EPS * sums.mass * size
            blur = (len(w) + 2) * EPS * (np.abs(w) @ design.largest[used] + abs(model.intercept))
            yield Point(model, sums, blur, (u, np.zeros(0)), slope * design.varies, error)

    def _bounds(self, points: list[Point], penalty: Penalty, tol: float) -> Bounds:
        reached = [self._objective(point, penalty) for point in points]
        primal, doubt = reached[0]
        charged = points[0].model.coef[penalty.l1 + penalty.l2 > 0].any()
        if primal < _SMALLEST_OBJECTIVE and (points[0].sums.inexact or charged):
            return Bounds(primal, math.nan)
        better = min(value + error + doubt for value, error in reached)
        usable = [one for one, (value, _) in zip(points, reached, strict=True) if value < math.inf]
        floor = min((self._floor(point.model) for point in usable), default=0.0)
        bounds = Bounds(primal, 0.0, better, floor)
        for point in reversed(usable):
            for dual in self._lower_bounds(point, self.scaled(penalty)):
                # What the objective may be understated by comes off the bound.
                if bounds.dual < dual - doubt < math.inf:
                    bounds = Bounds(primal, dual - doubt, better, floor)
                if bounds.relative_gap(tol) <= tol:
                    return bounds
        return bounds

    def _objective(self, point: Point, penalty: Penalty) -> tuple[float, float]:
        """P, which is infinite off the constraints, and how far the blur may have moved it."""
        coef, intercept = point.model
        squares = point.sums.squares
        value = squares / 2 + penalty.value(coef)
        negative = self.positive and coef.min() < 0
        if negative or (intercept and not self.design.intercept) or not math.isfinite(value):
            return math.inf, 0.0
        return value, point.blur * (math.sqrt(squares) + point.blur)

    def _lower_bounds(self, point: Point, penalty: Penalty) -> Iterator[float]:
        """Bounds on P*, cheapest first. Everything from here on is in the design's coordinates."""
        design, d = self.design, self.design.n_features
        length = math.sqrt(point.sums.dual_squares)
        tried: list[Array] = []
        for size, margin in itertools.product(NEGLIGIBLE, _MARGINS):
            candidates = design.varies[:d] & penalty.below(size, length)
            if self.positive:
                candidates &= (point.model.coef > 0) | (point.slope[:d] > -margin * length)
            free = np.flatnonzero(candidates)
            if not any(np.array_equal(free, earlier) for earlier in tried):
                tried.append(free)
                yield from self._duals(point, penalty, free, length)

    def _duals(self, point: Point, penalty: Penalty, free: Array, length: float) -> Iterator[float]:
        """D(t·u′) for the projection u′, using u′·y = u′·residual + θ·Aᵀu′."""
        design, (l1, l2), d = self.design, penalty, self.design.n_features
        distance = self._distance_to_projection(point, free)
        # No column of A is longer than 1, so projecting moves no slope by more than the distance.
        slope, error = point.slope[:d].copy(), (point.error[:d] + distance) * design.varies[:d]
        slope[free] = error[free] = 0.0
        theta = point.model.coef * design.scale
        residual = math.sqrt(point.sums.squares)
        gain = point.sums.product + np.sum(theta * slope)
        gain -= np.abs(theta) @ (error + _SUM_ERROR * np.abs(slope))
        gain -= residual * (distance + _SUM_ERROR * length) + point.blur * length
        push = ((slope if self.positive else np.abs(slope)) + error) * (1 + 8 * EPS)
        over = np.flatnonzero(push > l1)
        push, l1, l2 = push[over], l1[over], l2[over]
        if not np.isfinite(gain + slope.sum() + error.sum()):
            return
        # Shrink u just enough for the columns with no L2 term, or for all that have an L1 term.
        for t in {np.min((l1 / push)[limits], initial=1.0) for limits in (l2 == 0, l1 > 0)}:
            if (t <= (l1 / push)[l2 == 0]).all():
                conjugates = np.sum(np.maximum(t * push - l1, 0.0)[l2 > 0] ** 2 / l2[l2 > 0])
                yield float(t * gain - ((t * length) ** 2 + conjugates) / 2 * (1 + _SUM_ERROR))

    def _distance_to_projection(self, point: Point, free: Array) -> float:
        """A bound on the weighted length of the part of u/s in the span of 1 and `free`."""
        design = self.design
        columns = np.append(free, design.n_features) if design.intercept else free
        slope, error = point.slope[columns], point.error[columns]
        if not len(free):
            return float(np.sum(np.abs(slope) + error)) * (1 + _SUM_ERROR)
        white = self._whitening(free)
        if white is None or white.doubtful:
            return math.inf
        blur = white.condition * np.linalg.norm(error / white.lengths)
        return float((np.linalg.norm(white.basis.T @ slope) + blur) / math.sqrt(1 - white.error))

    def _whitening(self, free: Array) -> Whitening | None:
        if self._factorised is not None and np.array_equal(self._factorised[0], free):
            return self._factorised[1]
        part = self.design.columns(free)
        white = whiten(part, np.zeros(part.width)) if can_whiten(part, False) else None
        self._factorised, self.details = (free, white), {}
        if white is None:
            self.details["note"] = f"{len(free):,} unpenalised columns are too many to factorise."
        elif white.doubtful:
            self.details["note"] = "The rank of the unpenalised columns is in doubt."
        elif white.rank < part.width:
            self.details["note"] = (
                f"The {len(free)} columns with next to no penalty have rank "
                f"{white.rank - part.intercept}; those that are dependent to within rounding "
                "count as dependent."
            )
        return white

    def _floor(self, model: Model) -> float:
        """The most that rounding each parameter to float64 adds to the objective."""
        moved = EPS * (np.abs(model.coef) @ self.design.largest + abs(model.intercept))
        return float(min(moved**2, self._largest_floor))


def precise_residual(design: Design, y: Array, model: Model) -> Array:
    """y − Xw − b, rounded only at the end."""
    used = np.flatnonzero(model.coef)
    coef, intercept = -model.coef[None, used], np.array([-model.intercept])
    high, low = design.blocks.stack(
        lambda rows: np.hstack(affine(design.X[rows][:, used], coef, intercept))
    ).T
    return np.asarray(np.add(*add_pairs((high, low), (y, np.zeros_like(low)))))
