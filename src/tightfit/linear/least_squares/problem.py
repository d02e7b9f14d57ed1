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
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.design import Design
from tightfit.numerics.moments import Moments
from tightfit.numerics.row_blocks import dense, merge_each
from tightfit.numerics.whitening import WIDEST_DIRECT, Whitening, whiten
from tightfit.proof.compensated import Pair, add_pairs, affine
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import (
    EPS,
    PAIRWISE_ERROR,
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
    slope: Array  # AᵀSr
    slope_error: Array

    def target(self, k: int) -> "ResidualSums":
        return ResidualSums(*(values[..., k] for values in self))


@dataclass(frozen=True)
class ResidualBounds(Bounds):
    """One target's bounds, and the share of its variation that the model leaves unexplained."""

    unexplained: float = math.nan


@dataclass(frozen=True, eq=False)
class LeastSquaresProblem:
    """The columns `targets` of y, which share a penalty. Bounds are reported times `unit`.

    Copies made by `replace` share the factorisations, and the `findings` about the columns.
    """

    design: Design
    y_moments: Moments
    targets: Array
    l1: Array
    l2: Array
    positive: bool = False
    unit: float = 1.0
    findings: dict[str, Any] = field(default_factory=dict)
    _factorisations: dict[tuple[bytes, bytes], Whitening] = field(default_factory=dict)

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
    def constant(self) -> Model:
        """The best model without coefficients."""
        level = self.y_moments.mean[self.targets] * self.design.intercept
        return np.zeros((len(level), self.design.n_features)), level

    @property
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
        points = [self.evaluate(one) for one in (model, hint) if one]
        finer = [] if correction is None else [self.evaluate(hint or model, correction)]
        return [
            self.bounds([one.target(k) for one in points], tol, k, [one.target(k) for one in finer])
            for k in range(len(self.targets))
        ]

    def evaluate(
        self, model: Model, correction: Array | None = None, *, precise: bool = True
    ) -> ResidualSums:
        """Sums in twice the working precision, or else from two plain matrix products."""
        design, (coef, intercept) = self.design, model
        sums = partial(_precise_sums, correction) if precise else _plain_sums
        (squares, mass, inexact), products = design.over_parts(
            partial(sums, self.targets, model), merge_each(np.add, add_pairs)
        )
        theta, slope = (coef * design.scale).T, design.rounded(products) * design.varies[:, None]
        # Both X and its shift enter a slope, and neither exceeds the column's largest value.
        if precise:
            score_error = design.score_error(coef, intercept)
            slope_error = 4 * design.transposed_error(mass[None])
        else:
            terms = np.count_nonzero(coef, axis=1) + 2
            score_error = sum_error(terms) * self._largest_score(coef, intercept)
            size = design.extend(2 * design.largest / design.scale, 1.0) * design.varies
            # A part with fewer rows than columns may be summed in one piece.
            depth = design.depth + min(design.n_rows, design.n_features)
            slope_error = np.outer(size, sum_error(depth + 4) * mass)
        if correction is not None:
            theta = theta + correction[: design.n_features]
            score_error += sum_error(design.width + 4) * (design.reach @ np.abs(correction))
        # Each slope is rounded once more, to a single float64.
        slope_error += EPS * np.abs(slope)
        error = score_error * math.sqrt(design.total_weight)
        return ResidualSums(coef.T, intercept, theta, squares, inexact, error, slope, slope_error)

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
        largest = min((self._largest_score(one.coef, one.intercept) for one in points), default=0)
        floor, dual = perfect_fit_floor(largest, self.design.total_weight, spread, offset), 0.0
        if floor > tol * primal:
            floor = min(floor, self.floor_limit[k])
        charged = (own.coef * (self.l1 + self.l2 > 0)).any()
        if max(primal, floor) < _SMALLEST_SQUARE and (own.inexact or charged):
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
        primal, dual, better, floor = self.unit * np.array([primal, dual, best + error, floor])
        unexplained = float(own.squares / (spread or math.nan))
        return ResidualBounds(primal, dual, better, floor, unexplained=unexplained)

    def negligible(self, size: float, squares: float) -> tuple[Array, Array]:
        """The columns whose L1 term is under `size`, and those whose L2 term is too."""
        length = math.sqrt(self.design.total_weight)
        l1 = self.threshold <= size * length * math.sqrt(squares)
        return l1, l1 & (self.sqrt_penalty[: len(l1)] <= size * length)

    def _largest_score(self, coef: Array, intercept: Array) -> Any:
        return np.abs(coef) @ self.design.largest + np.abs(intercept)

    def _is_feasible(self, point: ResidualSums) -> bool:
        negative = self.positive and point.coef.min() < 0
        stray_intercept = point.intercept and not self.design.intercept
        return bool(point.squares < math.inf and not (negative or stray_intercept))

    def _objective(self, point: ResidualSums) -> tuple[float, float]:
        """P, which is infinite off the constraints, and how far the residuals' errors move it."""
        if not self._is_feasible(point):
            return math.inf, 0.0
        size, error = np.abs(point.coef), float(point.residual_error)
        value = float(point.squares + ((2 * self.l1 + self.l2 * size) * size).sum())
        return value, error * (2 * math.sqrt(point.squares) + error)

    def _duals(self, point: ResidualSums) -> Iterator[tuple[float, Array]]:
        """Lower bounds for one F after another, cheapest first, each with its `assumed`."""
        design, d, tried = self.design, self.design.n_features, set()
        largest_slope = math.sqrt(design.total_weight) * math.sqrt(point.squares)
        for size, margin in itertools.product(NEGLIGIBLE, _MARGINS[: 1 + self.positive]):
            free = design.varies[:d]
            if self.positive:
                free = free & ((point.theta > 0) | (point.slope[:d] > -margin * largest_slope))
            no_l1, no_penalty = self.negligible(size, float(point.squares))
            for face, keeps_l2 in ((free & no_penalty, False), (free & no_l1, True)):
                sqrt_l2 = self.sqrt_penalty * design.extend(face & keeps_l2, False)
                if (key := (face.tobytes(), sqrt_l2.any())) not in tried:
                    tried.add(key)
                    distance, assumed = self._distance(point, face, sqrt_l2)
                    yield self._dual(point, face, sqrt_l2[:d], distance), assumed

    def _dual(self, point: ResidualSums, face: Array, sqrt_l2: Array, distance: float) -> float:
        """The formula above for F = `face` and e ≤ `distance`, less every rounding error."""
        design, d = self.design, self.design.n_features
        c, error, theta = point.slope[:d], point.slope_error[:d], point.theta
        if face.any():
            # The projection moves a product by no more than e times the column's length.
            error = error + distance * math.sqrt(design.total_weight) * design.reach[:d]
        elif design.intercept:
            # Centring the residuals is the whole projection. Each mean is one rounded sum.
            c = c - design.means[:d] * point.slope[d]
            moved = point.slope_error[d] + sum_error(design.depth + 4) * abs(point.slope[d])
            error = error + moved * design.reach[:d]
        c, error = np.where(face, 0.0, c), np.where(face, 0.0, error)
        R = float(point.squares + np.sum((sqrt_l2 * theta) ** 2))
        # Σθⱼcⱼ at its least, given each product's error and the rounding of the sum.
        overlap = np.sum(theta * c) - np.abs(theta) @ (error + PAIRWISE_ERROR * np.abs(c))
        # The factor covers the roundings of λ, of t and of t·|cⱼ|.
        size = ((c if self.positive else np.abs(c)) + error) * (1 + 4 * EPS)
        over = np.flatnonzero(size > self.threshold)
        size, l1, root = size[over], self.threshold[over], self.sqrt_penalty[over]
        # Shrink just enough for the columns with no L2 term, or also for all with an L1 term.
        largest, best = np.min(l1 / size, where=root == 0, initial=1.0), 0.0
        for t in {largest, np.min(l1 / size, where=l1 > 0, initial=largest)}:
            lost = ((1 - t) * math.sqrt(R) + t * distance) ** 2
            lost += np.sum((np.maximum(t * size - l1, 0.0)[root > 0] / root[root > 0]) ** 2)
            value = R * (1 - PAIRWISE_ERROR) - lost * (1 + PAIRWISE_ERROR) + 2 * t * overlap
            best = value if best < value < math.inf else best
        # Errors in the residuals act as a change of y, which moves √P* by no more than their norm.
        return float(np.fmax(math.sqrt(best) - point.residual_error, 0.0) ** 2)

    def _distance(self, point: ResidualSums, face: Array, sqrt_l2: Array) -> tuple[float, Array]:
        """A bound on e, and `assumed`: the columns that it takes for exactly dependent."""
        design, d = self.design, self.design.n_features
        if not face.any():
            total = np.sum(np.abs(point.slope[d:]) + point.slope_error[d:])
            return float(total / math.sqrt(design.total_weight)), _NO_COLUMNS
        columns = np.flatnonzero(face if (face != design.varies[:d]).any() else np.ones(d))
        if len(columns) + design.intercept > WIDEST_DIRECT and (design.is_sparse or sqrt_l2.any()):
            return math.inf, _NO_COLUMNS
        white, places = self._whiten(columns, sqrt_l2), design.extend(columns, d)
        shrinkage = (sqrt_l2 * (sqrt_l2 * design.extend(point.theta, 0.0)))[places]
        g = point.slope[places] - shrinkage
        error = point.slope_error[places] + 4 * EPS * np.abs(shrinkage)
        error = np.linalg.norm(error / white.lengths)
        distance = np.linalg.norm(white.basis.T @ g) + white.condition * error
        # A rank as high as the number of rows is proven.
        assumed = columns[white.dependent[: len(columns)] & (white.rank < design.n_rows)]
        if white.doubtful or (len(assumed) and self._is_inexact(white, columns, g, point.squares)):
            self.findings["rank_in_doubt"] = True
            return math.inf, _NO_COLUMNS
        return float(distance / math.sqrt(1 - white.error)), assumed

    def _is_inexact(self, white: Whitening, columns: Array, g: Array, squares: Array) -> bool:
        """Whether a dependence among whole numbers, which hold no rounding, may not be exact.

        It is then off by about 1, and the slope along it says what a model could gain from that.
        """
        shares = np.linalg.norm(white.null * white.lengths[:, None], axis=1)
        design, chosen = self.design, columns[shares[: len(columns)] > 1e-6]
        slope = np.linalg.norm(white.null.T @ g) + 4 * EPS * np.linalg.norm(g / white.lengths)
        gains = (slope * design.scale[chosen]) ** 2
        suspects = (gains > 1e-8 * squares) & (design.largest[chosen] <= 2**53)
        if not suspects.any():
            return False

        def count_fractions(part: Design) -> Any:
            return part.blocks.sum(lambda rows: (dense(part.X[rows][:, chosen]) % 1 > 0).sum(0))

        # Other columns may have a dependence of their own, which says nothing of this one.
        whole = design.over_parts(count_fractions) == 0
        return bool(whole.sum() > 1 and (whole & suspects).any())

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


def precise_residuals(targets: Array, model: Model, part: Design) -> Pair:
    """y − Xw − b, as its nearest float64 and the rest."""
    coef, block = _columns_in_use(model[0], part)
    scores = part.blocks.map(lambda rows: affine(block(rows), -coef, -model[1]))
    high, low = map(np.concatenate, zip(*scores, strict=True))
    high, low = add_pairs((high, low), (part.y.reshape(len(high), -1)[:, targets], _ZERO))
    return add_pairs((high, _ZERO), (low, _ZERO))


def _precise_sums(
    correction: Array | None, targets: Array, model: Model, part: Design
) -> tuple[Array, Pair]:
    (high, low), weight = precise_residuals(targets, model, part), part.weight[:, None]
    # The first product is rounded alike for every correction, so a correction can make up for it.
    u = weight * high, weight * low
    if correction is not None:
        u = add_pairs((u[0], _ZERO), (u[1] - weight * part.times(correction), _ZERO))
    return _totals(u[0], weight, high), part.precise_sums(u)


def _plain_sums(targets: Array, model: Model, part: Design) -> tuple[Array, Pair]:
    (coef, block), X = _columns_in_use(model[0], part), part.X
    scores = part.blocks.stack(lambda rows: block(rows) @ coef.T) + model[1]
    residual, weight = part.y.reshape(len(scores), -1)[:, targets] - scores, part.weight[:, None]
    u = weight * residual
    total, (n, d) = column_sums(u)[:, None], X.shape
    if n < d and not part.is_sparse and X.flags.f_contiguous:
        # Whole columns lie together in memory, and are read twice as fast as blocks of rows.
        pieces = spans(d, 2**19 // n)
        products = np.hstack(part.blocks.map(lambda columns: u.T @ X[:, columns], pieces))
    else:
        products = part.blocks.sum(lambda rows: np.asarray(u[rows].T @ X[rows]))
    return _totals(u, weight, residual), (np.hstack([products - total * part.shift, total]), _ZERO)


def _log_squares(targets: Array, part: Design) -> Array:
    return log_sizes(part.y.reshape(part.n_rows, -1)[:, targets], part.weight)


def _totals(u: Array, weight: Array, residual: Array) -> Array:
    """Σsr², Σs|r| and the number of r ≠ 0, for u = s·r."""
    return np.array([column_sums(terms) for terms in (u / weight * u, np.abs(u), residual != 0)])


def _columns_in_use(coef: Array, part: Design) -> tuple[Array, Callable[[slice], Matrix]]:
    """coef, and the blocks of X to match. Only a few dense columns are worth picking out."""
    used = np.flatnonzero(coef.any(axis=0))
    if part.is_sparse or 2 * len(used) > coef.shape[1]:
        return coef, lambda rows: part.X[rows]
    return coef[:, used], lambda rows: part.X[rows][:, used]
