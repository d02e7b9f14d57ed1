"""Least squares, ridge regression, the lasso and the elastic net: one objective and its check.

    P(w, b) = Σ sᵢ(yᵢ − xᵢ·w − b)² + Σ (2λⱼ|wⱼ| + μⱼwⱼ²),    with w ≥ 0 if asked

Take any θ, and any set F of columns that includes the intercept's. Drop F's L1 terms and signs,
which can only lower P*, and treat its L2 terms as further rows. Let R be the sum of squared
residuals of all those rows. Projecting the residuals away from F's columns moves them by
e = √(gᵀH⁻¹g), where g = −∇R/2 and H = ∇²R/2 in F, and leaves products cⱼ with the other columns.
Fenchel's dual at t times that projection gives

    P* ≥ R − ((1 − t)√R + te)² + 2t·Σθⱼcⱼ − Σ (t|cⱼ| − λⱼ)₊² / μⱼ,    summed outside F.

Where μⱼ = 0, t must be so small that t|cⱼ| ≤ λⱼ. With w ≥ 0, cⱼ takes the place of |cⱼ|. The
intercept alone gives the usual dual, with no factorisation. All columns give P − gᵀH⁻¹g.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from tightfit.core.types import Array
from tightfit.linear.least_squares.problem.dependence import is_inexact
from tightfit.linear.least_squares.problem.sums import (
    dual_value,
    penalty_value,
    usual_bounds,
    weigh_residuals,
)
from tightfit.numerics.design import Design
from tightfit.numerics.moments import Moments
from tightfit.numerics.row_blocks import merge_each
from tightfit.numerics.row_source import KeptColumns
from tightfit.numerics.whitening import WIDEST_DIRECT, Whitening, is_wide, norm, whiten
from tightfit.proof.compensated import Pair, add_pairs
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import (
    EPS,
    column_sums,
    floor_limit,
    log_sizes,
    perfect_fit_floor,
    sum_error,
)

# coef, with a row for each target, and intercept.
Model = tuple[Array, Array]

# A penalty that is lost in the rounding of cⱼ is better dropped. These sizes are tried in turn.
NEGLIGIBLE = (0.0, 1e-14, 1e-10)
# With w ≥ 0, a column that is pressed against its bound by more than this stays outside F.
_MARGINS = (1e-6, 1e-12)
# Sums of squares below this have lost digits to underflow.
_SMALLEST_SQUARE = 1e-290
_ZERO, _NO_COLUMNS = np.zeros(()), np.zeros(0, np.intp)


class ResidualSums(NamedTuple):
    """A model's residuals r, summed over the rows. Targets run along the last axis."""

    coef: Array
    intercept: Array
    theta: Array  # the coefficients in the design's coordinates, with any correction
    squares: Array  # Σ sᵢrᵢ²
    inexact: Array  # the number of residuals that are not zero
    residual_error: Array  # bounds √Σ sᵢ(error in rᵢ)², apart from a few roundings of rᵢ itself
    largest_score: Array
    slope: Array  # AᵀSr
    slope_error: Array

    def target(self, k: int) -> "ResidualSums":
        return ResidualSums(*[values.T[k] for values in self])


@dataclass(frozen=True)
class ResidualBounds(Bounds):
    """One target's bounds, and the share of its variation that the model leaves unexplained."""

    unexplained: float = math.nan


@dataclass(frozen=True, eq=False)
class LeastSquaresProblem:
    """The columns `targets` of y, which share a penalty. Bounds are reported times `unit`.

    Copies made by `but` share the factorisations, and the `findings` about the columns.
    """

    design: Design
    y_moments: Moments
    targets: Array
    l1: Array
    l2: Array
    positive: bool = False
    unit: float = 1.0
    columns: KeptColumns = field(default_factory=KeptColumns)
    findings: dict[str, Any] = field(default_factory=dict)
    _factorisations: dict[tuple[bytes, bytes], Whitening] = field(default_factory=dict)

    def but(self, **changes: Any) -> "LeastSquaresProblem":
        """As `replace`, at a fraction of its cost."""
        own = vars(self)
        copy = object.__new__(LeastSquaresProblem)
        vars(copy).update({name: own[name] for name in self.__dataclass_fields__}, **changes)
        return copy

    @cached_property
    def threshold(self) -> Array:
        """λ for θ. One that overflows is lowered, which keeps the bounds valid."""
        return np.asarray(np.minimum(self.l1 / self.design.scale, 1e300))

    @cached_property
    def sqrt_penalty(self) -> Array:
        """√μ for each column of A."""
        return self.design.extend(np.sqrt(self.l2) / self.design.scale, 0.0)

    @cached_property
    def variation(self) -> Array:
        """P at the `constant` model."""
        y = self.y_moments
        squares = y.variance if self.design.intercept else y.variance + y.mean**2
        return np.asarray(y.weight * squares[self.targets])

    @cached_property
    def floor_limit(self) -> Array:
        """The highest floor of each target."""
        return floor_limit(self.design.over_parts(partial(_log_squares, self.targets)))

    @property
    def is_penalised(self) -> bool:
        """Whether every column is."""
        return len(self.l1) in (np.count_nonzero(self.l1), np.count_nonzero(self.l2))

    @property
    def is_ridge(self) -> bool:
        """Whether all columns have one μ, which may be zero, and no λ or sign."""
        uneven = np.count_nonzero(self.l1) or np.count_nonzero(self.l2 != self.l2[0])
        return not (self.positive or uneven)

    @property
    def constant(self) -> Model:
        """The best model without coefficients."""
        level = self.y_moments.mean[self.targets] * self.design.intercept
        return np.zeros((len(level), self.design.n_features)), level

    @cached_property
    def whitening(self) -> Whitening:
        """The factorisation of H in all columns."""
        return self._whiten(np.arange(self.design.n_features), self.sqrt_penalty)

    def check(
        self, model: Model, tol: float, hint: Model | None = None, correction: Array | None = None
    ) -> list[ResidualBounds]:
        """Each target's bounds.

        `hint` is an untrusted point that may be nearer the optimum. `correction` adds digits to the
        θ of the hint, or else of the model, where a tiny λ needs cⱼ finer than float64 can give.
        """
        plain = hint is None and correction is None and not self.design.has_large_offsets
        if plain and (found := self.plain_bounds(self.evaluate(model, precise=False), tol)):
            return found
        points = [self.evaluate(one) for one in (model, hint) if one]
        finer = [] if correction is None else [self.evaluate(hint or model, correction)]
        return [
            self.bounds([one.target(k) for one in points], tol, k, [one.target(k) for one in finer])
            for k in range(len(self.targets))
        ]

    def plain_bounds(self, point: ResidualSums, tol: float) -> list[ResidualBounds] | None:
        """Each target's bounds from plain products, if those are accurate and certify them all."""
        if self.is_penalised:
            quick = self.usual_bounds(point, self.l1[None], self.l2[None], tol)
            if all(quick):
                return cast(list[ResidualBounds], quick)
        findings, found = dict(self.findings), []
        for k in range(len(self.targets)):
            primal, error = self._objective(own := point.target(k))
            if error <= self.design.plain_tolerance * primal:
                found.append(self.bounds([own], tol, k))
            if len(found) <= k or found[k].status(tol) != "certified":
                self.findings.clear()
                self.findings.update(findings)
                return None
        return found

    def usual_bounds(
        self, point: ResidualSums, l1: Array, l2: Array, tol: float
    ) -> list[ResidualBounds | None]:
        """The bounds that need no factorisation, for each model that they certify.

        The penalties are given, in one row for all models or in a row for each.
        """
        design, y, found = self.design, self.y_moments, list[ResidualBounds | None]()
        sums = point.coef.T, point.squares, point.residual_error, point.slope.T, point.slope_error.T
        figures, columns = np.empty((len(point.squares), 3)), (design.scale, design.reach)
        work = np.empty((4, design.n_features)), np.zeros(design.n_features, bool)
        usual_bounds(sums, l1, l2, *columns, design.total_weight, self.positive, *work, figures)
        spreads, unit = itertools.cycle((y.weight * y.variance[self.targets]).tolist()), self.unit
        each = zip(figures.tolist(), point.squares.tolist(), point.intercept.tolist(), strict=True)
        for (primal, error, dual), squares, intercept in each:
            scaled = unit * primal, unit * dual, unit * (primal + error)
            bounds = ResidualBounds(*scaled, unexplained=squares / (next(spreads) or math.nan))
            sound = error <= design.plain_tolerance * primal and primal > _SMALLEST_SQUARE
            sound &= design.intercept or not intercept
            found.append(bounds if sound and bounds.status(tol) == "certified" else None)
        return found

    def evaluate(
        self, model: Model, correction: Array | None = None, *, precise: bool = True
    ) -> ResidualSums:
        """Sums in twice the working precision, or else from two plain matrix products."""
        design, coef, intercept = self.design, np.ascontiguousarray(model[0]), model[1]
        sums = partial(_precise_sums, correction) if precise else _plain_sums
        totals, products = design.over_parts(
            partial(sums, self.targets, (coef, intercept)), _merge_sums
        )
        theta = (coef * design.scale).T
        slope = np.ascontiguousarray(design.rounded(products).T * design.varies).T
        # Each slope is rounded once more, to a single float64.
        slope_error = design.transposed_error(totals[1] * (4 if precise else 1), precise)
        slope_error += EPS * np.abs(slope)
        score_error, largest = design.score_sizes(coef, intercept, precise)
        if correction is not None:
            theta = np.asfortranarray(theta + correction[: design.n_features])
            score_error += sum_error(design.width + 4) * (design.reach @ np.abs(correction))
        errors = score_error * math.sqrt(design.total_weight), largest
        return ResidualSums(
            coef.T, intercept, theta, totals[0], totals[2], *errors, slope, slope_error
        )

    def negative_gradient(self, point: ResidualSums) -> Array:
        """−∇P/2 in θ, without the L1 term."""
        g, root = point.slope.copy(), self.sqrt_penalty[: len(point.theta), None]
        g[: len(root)] -= root * (root * point.theta)
        return g

    def bounds(
        self, points: list[ResidualSums], tol: float, k: int = 0, finer: Sequence[ResidualSums] = ()
    ) -> ResidualBounds:
        """The bounds of the first point of target k. `finer` points serve the dual alone."""
        reached = [self._objective(point) for point in points]
        (primal, error), best = reached[0], min(map(sum, reached))
        points, own = [one for one in (*points, *finer) if self._is_feasible(one)], points[0]
        spread = self.y_moments.weight * self.y_moments.variance[self.targets[k]]
        offset = 0.0 if self.design.intercept else self.variation[k]
        largest = min([one.largest_score for one in points], default=0)
        floor, dual = perfect_fit_floor(largest, self.design.total_weight, spread, offset), 0.0
        if floor > tol * primal:
            floor = min(floor, self.floor_limit[k])
        tiny = max(primal, floor) < _SMALLEST_SQUARE
        if tiny and (own.inexact or (own.coef * (self.l1 + self.l2 > 0)).any()):
            dual = math.nan
        # Work ends once the model is certified, or no bound could be much higher.
        enough = min(primal * (1 - tol), best * (1 - tol / 50), primal - floor)
        duals = itertools.chain.from_iterable(map(self._duals, reversed(points)))
        while dual < enough and (found := next(duals, None)):
            # What the model's objective may be understated by comes off the bound.
            if found[0] - error > dual:
                dual = found[0] - error
                if len(found[1]):
                    self.findings["assumed"] = found[1]
        primal, dual, better, floor = (
            float(self.unit * v) for v in (primal, dual, best + error, floor)
        )
        unexplained = float(own.squares / (spread or math.nan))
        return ResidualBounds(primal, dual, better, floor, unexplained=unexplained)

    def negligible(self, size: float, squares: float) -> tuple[Array, Array]:
        """The columns whose L1 term is under `size`, and those whose L2 term is too."""
        length = math.sqrt(self.design.total_weight)
        l1 = self.threshold <= size * length * math.sqrt(squares)
        return l1, l1 & (self.sqrt_penalty[: len(l1)] <= size * length)

    def _is_feasible(self, point: ResidualSums) -> bool:
        negative = self.positive and point.coef.min() < 0
        stray_intercept = point.intercept and not self.design.intercept
        return bool(point.squares < math.inf and not (negative or stray_intercept))

    def _objective(self, point: ResidualSums) -> tuple[float, float]:
        """P, which is infinite off the constraints, and how far the residuals' errors move it."""
        if not self._is_feasible(point):
            return math.inf, 0.0
        error = float(point.residual_error)
        value = float(point.squares) + penalty_value(point.coef, self.l1, self.l2)
        return value, error * (2 * math.sqrt(point.squares) + error)

    def _duals(self, point: ResidualSums) -> Iterator[tuple[float, Array]]:
        """Lower bounds for one F after another, cheapest first, each with its `assumed`."""
        design, d, tried = self.design, self.design.n_features, set()
        if not (self.positive or np.count_nonzero(self.l1) or np.count_nonzero(self.l2)):
            distance, assumed = self._distance(point, design.varies[:d], self.sqrt_penalty)
            yield self._dual(point, design.varies[:d], self.sqrt_penalty, distance), assumed
            return
        largest_slope = math.sqrt(design.total_weight) * math.sqrt(point.squares)
        for size, margin in itertools.product(NEGLIGIBLE, _MARGINS[: 1 + self.positive]):
            free = design.varies[:d]
            if self.positive:
                free = free & ((point.theta > 0) | (point.slope[:d] > -margin * largest_slope))
            no_l1, no_penalty = self.negligible(size, float(point.squares))
            for face, keeps_l2 in ((free & no_penalty, False), (free & no_l1, True)):
                sqrt_l2 = self.sqrt_penalty * design.extend(face & keeps_l2, False)
                if (key := (face.tobytes(), np.count_nonzero(sqrt_l2) > 0)) not in tried:
                    tried.add(key)
                    distance, assumed = self._distance(point, face, sqrt_l2)
                    yield self._dual(point, face, sqrt_l2, distance), assumed

    def _dual(self, point: ResidualSums, face: Array, sqrt_l2: Array, distance: float) -> float:
        """The formula above for F = `face` and e ≤ `distance`, less every rounding error."""
        design, d = self.design, self.design.n_features
        # The projection moves a product by no more than e times the column's length.
        means, total, moved = design.reach, 0.0, distance * math.sqrt(design.total_weight)
        if design.intercept and not np.count_nonzero(face):
            # Centring the residuals is the whole projection. Each mean is one rounded sum.
            means, total = design.means, point.slope[d]
            moved = point.slope_error[d] + sum_error(design.depth + 4) * abs(total)
        c, error = point.slope - means * total, point.slope_error + moved * design.reach
        penalties = self.threshold, self.sqrt_penalty, sqrt_l2, bool(self.positive)
        best = dual_value(point.theta, c, error, face, *penalties, float(point.squares), distance)
        # Errors in the residuals act as a change of y, which moves √P* by no more than their norm.
        return max(0.0, math.sqrt(best) - float(point.residual_error)) ** 2

    def _distance(self, point: ResidualSums, face: Array, sqrt_l2: Array) -> tuple[float, Array]:
        """A bound on e, and `assumed`: the columns that it takes for exactly dependent."""
        design, d = self.design, self.design.n_features
        if not np.count_nonzero(face):
            total = abs(point.slope[d]) + point.slope_error[d] if design.intercept else 0.0
            return float(total / math.sqrt(design.total_weight)), _NO_COLUMNS
        columns = face.nonzero()[0] if np.count_nonzero(face != design.varies[:d]) else np.arange(d)
        if len(columns) + design.intercept > WIDEST_DIRECT and (design.is_sparse or sqrt_l2.any()):
            return math.inf, _NO_COLUMNS
        # Wide ridge is seldom worth a factorisation. Its solver makes one if all else fails.
        costly = is_wide(design) and len(columns) > design.n_rows and "whitening" not in vars(self)
        if costly and self.is_ridge and self.l2[0]:
            return math.inf, _NO_COLUMNS
        white, places = self._whiten(columns, sqrt_l2), design.extend(columns, d)
        shrinkage = (sqrt_l2 * (sqrt_l2 * design.extend(point.theta, 0.0)))[places]
        g = point.slope[places] - shrinkage
        error = point.slope_error[places] + 4 * EPS * np.abs(shrinkage)
        error = norm(error / white.lengths)
        distance = norm(white.basis.T @ g) + white.condition * error
        assumed = columns[white.dependent[: len(columns)]] if white.assumed else _NO_COLUMNS
        inexact = len(assumed) and is_inexact(design, white, columns, g, error, point.squares)
        if white.doubtful or inexact:
            self.findings["rank_in_doubt"] = True
            return math.inf, _NO_COLUMNS
        return float(distance / math.sqrt(1 - white.error)), assumed

    def _whiten(self, columns: Array, sqrt_l2: Array) -> Whitening:
        design, kept = self.design, self._factorisations
        places = design.extend(columns, design.n_features)
        sqrt_l2 = (sqrt_l2 * design.varies)[places]
        if (key := (columns.tobytes(), sqrt_l2.tobytes())) not in kept:
            # Each holds several square matrices, so only the first and the latest are kept.
            if len(kept) > 1:
                kept.popitem()
            part = design if len(columns) == design.n_features else design.columns(columns)
            if "gram" in vars(design) and part is not design:
                part.gram = design.gram[np.ix_(places, places)]
            kept[key] = whiten(part, sqrt_l2)
        return kept[key]


def residuals_of(targets: Array, model: Model, part: Design, precise: bool) -> Array:
    """y − Xw − b."""
    if precise:
        return _precise_residuals(targets, model, part)[0]
    return np.asarray(part.Y[:, targets] - (part.plain_scores(model[0]) + model[1]))


def _precise_residuals(targets: Array, model: Model, part: Design) -> Pair:
    """y − Xw − b, as its nearest float64 and the rest."""
    high, low = add_pairs(part.precise_scores(-model[0], -model[1]), (part.Y[:, targets], _ZERO))
    return add_pairs((high, _ZERO), (low, _ZERO))


def _precise_sums(
    correction: Array | None, targets: Array, model: Model, part: Design
) -> tuple[Array, Pair]:
    (high, low), weight = _precise_residuals(targets, model, part), part.weight[:, None]
    # The first product is rounded alike for every correction, so a correction can make up for it.
    u = weight * high, weight * low
    if correction is not None:
        u = add_pairs((u[0], _ZERO), (u[1] - weight * part.times(correction), _ZERO))
    terms = u[0] / weight * u[0], np.abs(u[0]), high != 0
    return np.array([column_sums(values) for values in terms]), part.precise_sums(u)


def _plain_sums(targets: Array, model: Model, part: Design) -> tuple[Array, Pair]:
    u, totals = part.plain_scores(model[0]), np.zeros((6, len(model[1])))
    weigh_residuals(u, np.ascontiguousarray(model[1]), part.Y, targets, part.weight, totals)
    return totals[:3], part.plain_sums(u, totals[3])


# Both kinds of sums come with Σsr², Σs|r| and the number of r ≠ 0.
_merge_sums = merge_each(np.add, add_pairs)


def _log_squares(targets: Array, part: Design) -> Array:
    return log_sizes(part.Y[:, targets], part.weight)
