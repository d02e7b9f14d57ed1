"""The lasso's solver: working sets with gap-safe screening, then an exact finish if need be.

It works on P/2 in the design's coordinates, with centred columns, so the intercept drops out.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from tightfit.core.progress import Progress
from tightfit.core.types import Array, Matrix
from tightfit.linear.lasso.active_set import ActiveSetMethod
from tightfit.linear.least_squares.gram_solver import PATIENCE, estimate_gap
from tightfit.linear.least_squares.problem.check import NEGLIGIBLE, LeastSquaresProblem, Model
from tightfit.linear.least_squares.solver import LeastSquaresFit
from tightfit.linear.least_squares.steps import centred_squares
from tightfit.numerics.design import Design
from tightfit.numerics.l1_quadratic import CG_STEPS, SWEEPS, ColumnHessian, L1Quadratic
from tightfit.numerics.row_blocks import standardised
from tightfit.numerics.whitening import triangle

_ALWAYS_GRAM, _LARGEST_GRAM = 500, 3000
_SMALLEST_SET = 128
# Up to this many columns all stay in the set, and the rows are read once for a whole path.
_NARROW, _NARROW_ON_PATH = 128, 1000
_LARGEST_EXACT = 3000
_MOST_ROUNDS, _EXACT_ROUNDS = 40, 9
# A penalty is light if it is this many times too weak to keep the start as it is.
_LIGHT = 200
# A face is factorised once its size cubed is at most this for each sweep that has failed.
_FLOPS_PER_SWEEP = 3e8
# The checker's allowances for rounding add up to nearly this, so no work can prove a smaller gap.
_FINEST_GAP = 2e-13


class CentredColumns:
    """The columns of A without the ones, centred exactly if there is an intercept."""

    def __init__(self, design: Design) -> None:
        self.design, d = design, design.n_features
        self.varies, self.means = design.varies[:d], design.quick_means
        if design.intercept and d <= _NARROW_ON_PATH:
            self.means = design.means[:d]
        self._triangle = np.zeros(0), np.zeros(0)

    @cached_property
    def lengths(self) -> Array:
        return np.sqrt(centred_squares(self.design))

    def centre(self, slope: Array) -> tuple[Array, float]:
        """From AᵀSr: the centred columns' products with r, and the mean that r still has."""
        total = slope[-1] * self.design.intercept
        return slope[: len(self.means)] - self.means * total, total / self.design.total_weight

    def hessian(self, chosen: Array, *, from_gram: bool) -> Array | ColumnHessian:
        """The weighted products of these columns, in the form that has the cheaper sweeps."""
        design, size, means = self.design, len(chosen), self.means[chosen]
        if from_gram:
            gram = design.gram[np.ix_(chosen, chosen)]
            return np.asarray(gram - design.total_weight * np.outer(means, means))
        if design.is_sparse:
            # Centring would fill the columns. A last row of negative weight has the same effect.
            At = sparse.hstack([self._by_column[chosen], sparse.csr_array(means[:, None])], "csr")
            weight = np.append(design.weight, -design.total_weight)
            H = ColumnHessian(At, weight, np.zeros(size))
            small = size <= _ALWAYS_GRAM or (size <= _LARGEST_GRAM and size**2 <= 10 * At.nnz)
            return H.formed() if small else H

        def weighted(rows: slice) -> Array:
            A = (design.X[rows][:, chosen] - design.shift[chosen]) / design.scale[chosen] - means
            return np.asarray(A * np.sqrt(design.weight[rows, None]))

        if size <= _ALWAYS_GRAM or size <= min(_LARGEST_GRAM, 4 * design.n_rows):
            return design.blocks.sum(lambda rows: (B := weighted(rows)).T @ B)
        At = np.empty((size, design.n_rows))
        design.blocks.map(lambda rows: np.copyto(At[:, rows], weighted(rows).T))
        return ColumnHessian(At, np.ones(design.n_rows), np.zeros(size))

    def triangle(self, chosen: Array) -> Array:
        """A short matrix with the weighted products of these columns. The last one is kept."""
        if not np.array_equal(self._triangle[0], chosen):
            R = triangle(self.design.columns(chosen), np.arange(len(chosen)), self.means[chosen])
            self._triangle = chosen, R
        return self._triangle[1]

    @cached_property
    def _by_column(self) -> Matrix:
        return standardised(self.design.X, self.design.shift, self.design.scale).T.tocsr()


class LassoSolver:
    """Holds a point θ for one target, from which each solve starts."""

    def __init__(
        self, problem: LeastSquaresProblem, max_iter: int, progress: Progress, start: Array | None
    ) -> None:
        self._problem, self._design = problem, problem.design
        self._columns = columns = CentredColumns(problem.design)
        self._max_iter, self._progress, self._iterations = max_iter, progress, 0
        design, y, [k] = problem.design, problem.y_moments, problem.targets
        self._precise = design.has_large_offsets or y.mean[k] ** 2 > 1e8 * y.variance[k]
        # Slopes are known no better than this.
        self._noise = 1e-11 * math.sqrt(problem.variation[0]) * math.sqrt(design.total_weight)
        self._least_gap = 1e-32 * problem.variation[0]
        self._gap_settings = problem.positive, self._noise, design.total_weight
        self._narrow = design.n_features <= _NARROW or not design.in_one_place
        self._chosen = np.zeros(0, dtype=np.intp)
        zero = np.zeros(design.n_features)
        self._move_to(zero if start is None else start * design.scale * columns.varies)
        # A start that is far worse than no coefficients would only cost digits.
        if not self._loss <= 100 * problem.variation[0]:
            self._move_to(zero)

    def largest_useful_l1(self, factors: Array) -> float:
        """The least λ at which λ·factors keeps every penalised coefficient at zero."""
        if not factors.all():
            # No slope is longer than y times a column of A.
            prohibitive = 2e11 * self._noise * self._design.scale * (factors > 0)
            self._problem = self._problem.but(l1=prohibitive, l2=np.zeros_like(factors))
            self.solve(1e-9)
        slope = self._signed(self._slope) * self._design.scale
        return float(np.max(slope[factors > 0] / factors[factors > 0], initial=0.0))

    def solve(self, tol: float) -> LeastSquaresFit:
        """The optimum. With no L1 term, a small set is solved to the end, as a factor would be."""
        self._iterations, tol = 0, max(tol, _FINEST_GAP)
        to_the_end = not self._problem.l1.any() and self._design.n_features <= _NARROW_ON_PATH
        self._narrow |= to_the_end
        self._approach()
        self._descend(_FINEST_GAP if to_the_end else tol)
        # A check would factorise every column that is still to enter, and then prove nothing.
        for round_ in range(_EXACT_ROUNDS):
            if not self._is_far_with_no_penalty():
                break
            self._solve_exactly(round_)
        return self._finish(tol)

    def path(self, l1: Array, l2: Array, tol: float) -> Iterator[LeastSquaresFit]:
        """The optimum for each row of λ and μ. They are checked together."""
        design, tol, solved = self._design, max(tol, _FINEST_GAP), []
        self._narrow |= design.n_features <= min(_NARROW_ON_PATH, design.n_rows)
        for penalties in zip(l1, l2, strict=True):
            self._problem, self._iterations = self._problem.but(l1=penalties[0], l2=penalties[1]), 0
            self._descend(tol)
            solved.append((self._problem, self._theta.copy(), self._iterations))
        coef, intercept = self._model(np.column_stack([theta for _, theta, _ in solved]))
        points = self._problem.evaluate((coef, intercept), precise=False)
        found = self._problem.usual_bounds(points, l1, l2, tol)
        for k, (self._problem, theta, self._iterations) in enumerate(solved):
            bounds = found[k] or self._problem.bounds([points.target(k)], tol)
            if bounds.status(tol) == "certified":
                model = coef[k : k + 1], intercept[k : k + 1]
                yield LeastSquaresFit(model, [bounds], "cd", np.array([self._iterations]))
            else:
                self._move_to(theta)
                yield self._finish(tol)

    def _signed(self, slope: Array) -> Array:
        """What the L1 term has to withstand."""
        return slope if self._problem.positive else np.abs(slope)

    def _model(self, theta: Array) -> Model:
        """The model for each column of θ, with its best intercept."""
        design, y, targets = self._design, self._problem.y_moments, self._problem.targets
        if not design.intercept:
            return design.to_model(theta)
        level = y.remainder[targets] - self._columns.means @ theta
        coef, intercept = design.to_model(np.vstack([theta, level]))
        return coef, intercept + y.mean[targets]

    def _move_to(self, theta: Array) -> None:
        self._theta = np.maximum(theta, 0.0) if self._problem.positive else theta
        point = self._problem.evaluate(self._model(self._theta[:, None]), precise=self._precise)
        self._slope, mean = self._columns.centre(point.slope[:, 0])
        self._loss = max(float(point.squares[0] - self._design.total_weight * mean**2) / 2, 0.0)

    def _approach(self) -> None:
        """Follow a path down to a light penalty, at which too many columns would enter at once."""
        problem, held = self._problem, self._problem.threshold > self._noise
        factor = np.max(self._signed(self._slope)[held] / problem.threshold[held], initial=0.0)
        if not self._narrow and len(held) > self._design.n_rows and factor > _LIGHT:
            while (factor := factor / 3) > 1:
                self._problem = problem.but(l1=problem.l1 * factor)
                self._descend(0.01)
            self._problem = problem

    def _descend(self, tol: float) -> None:
        """Solve on working sets until the gap over all columns is small, or progress is slow."""
        l1, size, screened = self._problem.threshold, 0, ~self._columns.varies
        l2 = np.minimum(self._problem.sqrt_penalty[: len(l1)] ** 2, 1e300)
        for round_ in range(_MOST_ROUNDS):
            state = self._theta, self._slope, self._loss
            gap, objective, shrink = estimate_gap(*state, l1, l2, *self._gap_settings)
            in_use = int(np.count_nonzero(self._theta))
            self._progress.update(f"gap {gap / (objective or 1):.2g}, {in_use:,} coefficients")
            if not (gap > tol / 10 * objective + self._least_gap and self._left):
                return
            # With no penalty nothing drops surplus columns, but the exact finish keeps to a basis.
            if in_use > self._design.n_rows and self._can_finish_exactly and not (l1 + l2).any():
                return
            if not self._narrow and (l1 > self._noise).all():
                # The optimal dual point is within √(2·gap) of this one.
                screened = screened | (self._room(shrink) > math.sqrt(2 * gap))
            size = max(2 * in_use, _SMALLEST_SET, size * (1 + round_ % 2))
            changed = self._renew_set(size, screened)
            if not len(self._chosen):
                return
            # A large set that is still changing is not worth solving to the end.
            rough = changed and isinstance(self._hessian, ColumnHessian)
            goal = max(tol / 30, 0.03 * gap / objective if rough and objective else 0.0)
            stalled = self._solve_on_set(l1[self._chosen], l2[self._chosen], goal)
            if (self._can_finish_exactly and not rough) if stalled else (round_ and not changed):
                return

    @property
    def _left(self) -> int:
        return max(self._max_iter - self._iterations, 0)

    @property
    def _can_finish_exactly(self) -> bool:
        return bool(np.count_nonzero(self._theta) < _LARGEST_EXACT)

    def _is_far_with_no_penalty(self) -> bool:
        """Whether one column of wide data could still remove much of the loss, by itself."""
        problem, design = self._problem, self._design
        if problem.l1.any() or problem.l2.any() or design.n_features <= design.n_rows:
            return False
        slope = np.maximum(self._signed(self._slope) - self._noise, 0.0)
        far = (slope > 0.01 * math.sqrt(self._loss) * self._columns.lengths) & self._columns.varies
        return bool(self._left and self._can_finish_exactly and far.any())

    def _room(self, shrink: float = 1.0) -> Array:
        """How far the dual point is from each column's constraint; −∞ for those in use."""
        room = self._problem.threshold - shrink * self._signed(self._slope)
        lengths = self._columns.lengths
        return np.where(self._theta != 0, -np.inf, np.where(lengths > 0, room / lengths, np.inf))

    def _nearest(self, size: int, screened: Array) -> Array:
        """Up to `size` columns with the least room, in order."""
        if self._narrow:
            return np.flatnonzero(self._columns.varies)
        room = np.where(screened & (self._theta == 0), np.inf, self._room())
        nearest = np.argpartition(room, size)[:size] if size < len(room) else np.arange(len(room))
        return np.sort(nearest[room[nearest] < np.inf])

    def _renew_set(self, size: int, screened: Array) -> bool:
        """Renew the working set unless it holds every violator. Returns whether it changed."""
        needed = self._columns.varies
        if not self._narrow:
            violates = self._signed(self._slope) > self._problem.threshold
            needed = (self._theta != 0) | (violates & ~screened)
        if np.count_nonzero(needed[self._chosen]) == np.count_nonzero(needed):
            return False
        self._chosen = self._nearest(size, screened)
        self._hessian = self._columns.hessian(self._chosen, from_gram=self._narrow)
        return True

    def _solve_on_set(self, l1: Array, l2: Array, tol: float) -> bool:
        """Descend on the working set. Returns whether patience ran out first."""
        H, start, first_slope = self._hessian, self._theta[self._chosen], self._slope[self._chosen]
        if l2.any():
            H = H._replace(ridge=l2) if isinstance(H, ColumnHessian) else H + np.diag(l2)
        descent = L1Quadratic(H, first_slope - l2 * start, start, l1, self._problem.positive)
        sweeps, since_newton, limit, least = 0, 0, min(PATIENCE, self._left), (math.inf, math.inf)
        while sweeps < limit:
            descent.sweep(count := min(SWEEPS, limit - sweeps))
            sweeps, since_newton = sweeps + count, since_newton + count
            # A Newton step is taken once the sweeps since the last have cost as much.
            in_use = int(np.count_nonzero(descent.x))
            cost = CG_STEPS if isinstance(H, ColumnHessian) else in_use**2 / (12 * len(start))
            if sweeps < limit and since_newton >= cost:
                # Iteration fails where there are about as many columns in use as rows.
                factorise = in_use**3 <= _FLOPS_PER_SWEEP * sweeps
                descent.newton_step(None if factorise else 1e-8)
                since_newton = 0
            theta, slope = descent.x, descent.g + l2 * descent.x
            loss = max(self._loss - float((first_slope + slope) @ (theta - start)) / 2, 0.0)
            gap, objective, _ = estimate_gap(theta, slope, loss, l1, l2, *self._gap_settings)
            # Where even a Newton step lowers neither figure, rounding has ended all progress.
            stuck = not since_newton and gap >= least[0] and objective >= least[1]
            if stuck or not gap > tol * objective:
                break
            least = min(least[0], gap), min(least[1], objective)
        self._iterations += sweeps
        self._theta[self._chosen] = theta
        if self._narrow:
            self._slope[self._chosen], self._loss = slope, loss
        else:
            self._move_to(self._theta)
        return sweeps >= PATIENCE

    def _checked(self, tol: float, correction: Array | None = None) -> LeastSquaresFit:
        model = self._model(self._theta[:, None])
        bounds = self._problem.check(model, tol, correction=correction)
        return LeastSquaresFit(model, bounds, "cd", np.array([self._iterations]), correction)

    def _finish(self, tol: float) -> LeastSquaresFit:
        """Check the point, and improve it for as long as the checker is not satisfied."""
        best = self._checked(tol)
        for round_ in range(_EXACT_ROUNDS):
            if best.is_certified(tol) or not self._left or best.bounds[0].primal == math.inf:
                break
            if self._can_finish_exactly:
                fit = self._checked(tol, self._solve_exactly(round_))
            else:
                self._descend(tol / 10 / 100**round_)
                fit = self._checked(tol)
            self._progress.update(f"refining, relative gap {fit.bounds[0].relative_gap(tol):.2g}")
            best = fit if fit.is_certified(tol) else fit.or_better(best)
        return replace(best, iterations=np.array([self._iterations]))

    def _solve_exactly(self, round_: int) -> Array | None:
        """Active-set steps from precise slopes. Returns the digits that θ cannot hold.

        With them the checker meets constraints that are finer than any residual of float64
        coefficients could, as tiny penalties and huge units need.
        """
        problem, design, columns = self._problem, self._design, self._columns
        size = max(2 * int(np.count_nonzero(self._theta)), _SMALLEST_SET) << round_
        chosen = self._nearest(min(size, _LARGEST_EXACT), ~columns.varies)
        if not len(chosen):
            return None
        # The checker may drop negligible penalties, and then needs a point to match.
        no_l1, no_penalty = problem.negligible(NEGLIGIBLE[round_ % 3], 2 * self._loss)
        l1 = np.where(no_l1, 0.0, problem.threshold)[chosen]
        root = np.where(no_penalty, 0.0, problem.sqrt_penalty[: len(no_l1)])[chosen]
        M = np.vstack([columns.triangle(chosen), np.diag(root)[root > 0]])
        correction = np.zeros((design.width, 1))
        for moves_theta in (True, True, False, False):
            point = problem.evaluate(self._model(self._theta[:, None]), correction).target(0)
            (slope, mean), theta = columns.centre(point.slope), point.theta[chosen]
            g = slope[chosen] - root * (root * theta)
            method = ActiveSetMethod(M, theta, g, l1, problem.positive)
            step, active, moves = method.solve(min(self._left, 20 * len(chosen) + 20))
            self._iterations += moves
            if moves_theta:
                self._theta[chosen] = np.where(active, theta + step, 0.0)
                self._move_to(self._theta)
            else:
                correction[chosen, 0] += step
                correction[design.n_features :] += mean - columns.means[chosen] @ step
        return correction
