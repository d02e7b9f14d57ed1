"""The lasso's solver: working sets with gap-safe screening, then an exact finish if need be."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.lasso.active_set import ActiveSet
from tightfit.linear.lasso.columns import Columns
from tightfit.linear.lasso.descent import GramSubproblem, ResidualSubproblem, estimate_gap
from tightfit.linear.lasso.problem import NEGLIGIBLE, Hint, LassoProblem, Model, Penalty
from tightfit.proof.compensated import add_pairs
from tightfit.proof.gap import Bounds

MAX_ITER = 100_000
_SMALLEST_SET = 128
# Up to this many columns all stay in the set, and the rows are read once for a whole path.
_NARROW, _NARROW_ON_PATH = 128, 1000
_LARGEST_EXACT = 3000
# Epochs on one working set, after which the exact method is likely to be quicker.
_PATIENCE = 500
_MOST_ROUNDS = 40
_EXACT_ROUNDS = 9
_REFINEMENTS = 3
_ENTRIES_PER_CHECK = 2**20


@dataclass(frozen=True)
class Solution:
    """`hint` holds the model, and the dual point that its bounds came from."""

    hint: Hint
    bounds: Bounds
    iterations: int

    @property
    def model(self) -> Model:
        return self.hint.model


class LassoSolver:
    """Holds a point θ, in the design's coordinates, from which each solve starts."""

    def __init__(
        self, problem: LassoProblem, columns: Columns, max_iter: int, progress: Progress
    ) -> None:
        self._problem, self._columns, self._design = problem, columns, problem.design
        self._max_iter, self._progress = max_iter, progress
        self._target = problem.y - problem.y_mean
        self._target_mean = float(self._design.weight @ self._target) * self._design.intercept
        # Slopes are known no better than this.
        self._noise = 1e-11 * math.sqrt(problem.y_variation)
        self._chosen = np.zeros(0, dtype=np.intp)
        self._subproblem: GramSubproblem | ResidualSubproblem | None = None
        self._narrow = self._design.n_features <= _NARROW
        self._iterations = 0
        self._move_to(np.zeros(self._design.n_features))

    def start_from(self, coef: Array) -> None:
        """Warm-start from `coef`, unless it fits worse than no coefficients by a wide margin."""
        theta = coef * self._design.scale * self._columns.varies
        self._move_to(np.maximum(theta, 0.0) if self._problem.positive else theta)
        if not self._loss <= 100 * self._problem.y_variation:
            self._move_to(np.zeros_like(theta))

    def largest_useful_l1(self, factors: Array) -> float:
        """The least λ at which λ·factors keeps every penalised coefficient at zero."""
        if not factors.all():
            # A slope in the design's coordinates is at most the standard deviation of y.
            prohibitive = 2 * math.sqrt(self._problem.y_variation) * self._design.scale
            self.solve(Penalty(prohibitive * (factors > 0), np.zeros_like(factors)), 1e-9)
        slope = self._slope * self._design.scale
        push = slope if self._problem.positive else np.abs(slope)
        return float(np.max(push[factors > 0] / factors[factors > 0], initial=0.0))

    def solve(self, penalty: Penalty, tol: float) -> Solution:
        """The optimum for one penalty."""
        self._iterations = 0
        self._descend(self._problem.scaled(penalty), tol / 10)
        return self._finish(penalty, tol)

    def path(self, unit: Penalty, alphas: Sequence[float], tol: float) -> Iterator[Solution]:
        """The optimum for each multiple of `unit`. Runs of them are checked together."""
        design = self._design
        self._narrow |= design.n_features <= min(_NARROW_ON_PATH, design.n_rows)
        for run in spans(len(alphas), _ENTRIES_PER_CHECK // max(design.X.shape)):
            penalties = [Penalty(alpha * unit.l1, alpha * unit.l2) for alpha in alphas[run]]
            models, counts = [], []
            for penalty in penalties:
                self._iterations = 0
                self._descend(self._problem.scaled(penalty), tol / 10)
                models.append(self._model())
                counts.append(self._iterations)
            checked = self._problem.check_quickly(models, penalties, tol)
            for model, penalty, count, bounds in zip(
                models, penalties, counts, checked, strict=True
            ):
                if bounds.status(tol) == "certified":
                    yield Solution(Hint(model), bounds, count)
                else:
                    self._iterations = count
                    self._move_to(model.coef * design.scale)
                    yield self._finish(penalty, tol)

    def _move_to(self, theta: Array) -> None:
        self._theta = theta
        self._residual = self._target - self._target_mean - self._columns.times(theta)
        self._slope = self._columns.slope(self._residual)
        self._loss = float(self._design.weight @ self._residual**2) / 2

    def _model(self) -> Model:
        design = self._design
        level = self._target_mean - self._columns.means @ self._theta
        coef, intercept = design.to_model(design.extend(self._theta, level)[:, None])
        return Model(coef[0], float(intercept[0] + self._problem.y_mean))

    def _descend(self, penalty: Penalty, tol: float) -> None:
        """Solve on working sets until the gap over all columns is small, or progress is slow."""
        positive, size = self._problem.positive, 0
        screened = ~self._columns.varies
        for round_ in range(_MOST_ROUNDS):
            state = (self._theta, self._slope, *penalty, positive, self._loss, self._noise)
            gap, objective, shrink = estimate_gap(*state)
            self._progress.update(
                f"objective {objective:.8g}, gap {gap:.2g}, {self._in_use:,} coefficients"
            )
            if not gap > tol * objective + (1e-5 * self._noise) ** 2 or not self._left:
                return
            if not self._narrow and (penalty.l1 > self._noise).all():
                # The optimal dual point is within √(2·gap) of this one.
                screened = screened | (self._room(penalty, shrink) > math.sqrt(2 * gap))
            size = max(2 * self._in_use, _SMALLEST_SET, size * (1 + round_ % 2))
            changed = self._choose(penalty, size, screened)
            # A large set that is still changing is not worth solving to the end.
            rough = changed and isinstance(self._subproblem, ResidualSubproblem)
            goal = max(tol / 3, 0.03 * gap / objective) if rough else tol / 3
            stalled = self._work_on_set(penalty, goal)
            if (stalled and self._can_finish_exactly()) or (not changed and round_ and not stalled):
                return

    @property
    def _left(self) -> int:
        return max(self._max_iter - self._iterations, 0)

    @property
    def _in_use(self) -> int:
        return int(np.count_nonzero(self._theta))

    @cached_property
    def _lengths(self) -> Array:
        return np.sqrt(self._columns.squares)

    def _room(self, penalty: Penalty, shrink: float = 1.0) -> Array:
        """How far the dual point is from each column's constraint; −∞ for those in use."""
        push = self._slope if self._problem.positive else np.abs(self._slope)
        room = np.where(self._lengths > 0, (penalty.l1 - shrink * push) / self._lengths, np.inf)
        return np.where(self._theta != 0, -np.inf, room)

    def _nearest(self, room: Array, size: int) -> Array:
        """Up to `size` columns with the least room, in order. Infinite room rules one out."""
        nearest = np.argpartition(room, size)[:size] if size < len(room) else np.arange(len(room))
        return np.sort(nearest[room[nearest] < np.inf])

    def _choose(self, penalty: Penalty, size: int, screened: Array) -> bool:
        """Renew the working set unless it holds every violator. Returns whether it changed."""
        if self._narrow:
            chosen = np.flatnonzero(self._columns.varies)
            if len(chosen) == len(self._chosen):
                return False
        else:
            room = np.where(screened & (self._theta == 0), np.inf, self._room(penalty))
            if np.count_nonzero(room[self._chosen] < 0) == np.count_nonzero(room < 0):
                return False
            chosen = self._nearest(room, size)
        self._chosen, self._subproblem = chosen, self._columns.subproblem(chosen)
        return True

    def _work_on_set(self, penalty: Penalty, tol: float) -> bool:
        """Descend on the working set. Returns whether patience ran out first."""
        chosen, part = self._chosen, self._subproblem
        if part is None or not len(chosen):
            return False
        own = Penalty(penalty.l1[chosen], penalty.l2[chosen])
        part.start(self._theta[chosen], own, self._problem.positive)
        if isinstance(part, GramSubproblem):
            part.resume(self._slope[chosen], self._loss)
        else:
            part.resume(self._residual)
        epochs = part.descend(tol, self._noise, min(_PATIENCE, self._left))
        self._iterations += epochs
        self._theta[chosen] = part.theta
        if self._narrow and isinstance(part, GramSubproblem):
            self._slope[chosen], self._loss = part.slope, part.loss
        else:
            self._move_to(self._theta)
        return epochs >= _PATIENCE

    def _can_finish_exactly(self) -> bool:
        return self._in_use < _LARGEST_EXACT

    def _finish(self, penalty: Penalty, tol: float) -> Solution:
        """Check the point, and improve it for as long as the checker is not satisfied."""
        problem, scaled = self._problem, self._problem.scaled(penalty)
        hint = Hint(self._model())
        best = hint, problem.check(hint.model, penalty, tol)
        for round_ in range(_EXACT_ROUNDS):
            if best[1].status(tol) == "certified" or not self._left or best[1].primal == math.inf:
                break
            if self._can_finish_exactly():
                # The checker may leave negligible penalties out, and then needs a u to match.
                kept = ~scaled.below(NEGLIGIBLE[round_ % 3], math.sqrt(2 * self._loss))
                hint = self._solve_exactly(Penalty(scaled.l1 * kept, scaled.l2 * kept), round_)
            else:
                self._descend(scaled, tol / 100 ** (round_ + 1))
                hint = Hint(self._model())
            bounds = problem.check(hint.model, penalty, tol, hint)
            self._progress.update(f"refining, relative gap {bounds.relative_gap(tol):.2g}")
            if bounds.status(tol) == "certified" or bounds.primal <= best[1].primal:
                best = hint, bounds
        return Solution(*best, self._iterations)

    def _solve_exactly(self, penalty: Penalty, round_: int) -> Hint:
        """Active-set steps from precise slopes.

        u follows the steps in twice the working precision. It so meets constraints finer than
        any residual of float64 coefficients could, as tiny penalties and huge units need.
        """
        problem, design, columns = self._problem, self._design, self._columns
        size = max(2 * self._in_use, _SMALLEST_SET) << round_
        chosen = self._nearest(self._room(penalty), min(size, _LARGEST_EXACT))
        if self._narrow:
            chosen = np.flatnonzero(columns.varies)
        l1, l2, theta = penalty.l1[chosen], penalty.l2[chosen], self._theta
        u = problem.evaluate(self._model()).u
        if not len(chosen):
            return Hint(self._model(), u)
        M = np.vstack([columns.triangle(chosen), np.diag(np.sqrt(l2))[l2 > 0]])
        for _ in range(_REFINEMENTS):
            slope, step = problem.slope(u), np.zeros_like(theta)
            total = slope[-1] if design.intercept else 0.0
            pull = slope[chosen] - columns.means[chosen] * total - l2 * theta[chosen]
            method = ActiveSet(M, theta[chosen], pull, l1, problem.positive)
            step[chosen], active, moves = method.solve(min(self._left, 20 * len(chosen) + 20))
            self._iterations += moves
            theta[chosen] = np.where(active, (theta + step)[chosen], 0.0)
            u = add_pairs(u, (-design.weight * (columns.times(step) + total), np.zeros_like(u[1])))
        self._move_to(np.maximum(theta, 0.0) if problem.positive else theta)
        return Hint(self._model(), u)
