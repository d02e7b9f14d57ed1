"""The kernel solver: working sets of the worst violators, with shrinking, never holding K."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import linalg

from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.kernel.svm.solver.box import BoxProgram, DualIterate
from tightfit.kernel.svm.solver.newton import newton_iterates
from tightfit.kernel.svm.solver.smo import KernelRows, StoppingRule, smo
from tightfit.numerics.kernels.gram import Features, kernel_dot
from tightfit.proof.rounding import EPS

OnStall = Literal["stop", "continue", "newton"]

_WORKING_SET = 1536
# A problem of up to this size is one block, whose matrix is formed once.
_WHOLE = 2560
# SMO has stalled if a block takes more steps than this for each variable.
_PATIENCE = 200
_ROUNDS_PER_SHRINK = 12
_NEWTON_STEPS = 400
# So many solves that end after a step or two show that SMO is chasing its own rounding.
_BRIEF_SOLVES = 100


@dataclass
class WorkingSetSolver:
    """Solves a `BoxProgram` on the kernel matrix of `features`, from any feasible start.

    Variable k belongs to the point `row[k]`.

    `on_stall` says what follows a block on which SMO stalls: "stop", "continue", or "newton",
    which needs float64 and a positive semidefinite kernel.
    """

    features: Features
    row: Array
    box: BoxProgram
    workers: Workers
    max_steps: int
    on_stall: OnStall
    steps: int = 0
    stalled: bool = False

    def iterates(self, beta: Array, gradient: Array, aim: float) -> Iterator[DualIterate]:
        """Ever better solutions, until the steps run out. A relative gap of `aim` will do."""
        box, features, whole = self.box, self.features, None
        beta, gradient = beta.copy(), gradient.copy()
        if len(beta) <= _WHOLE:
            in_order = np.array_equal(self.row, np.arange(len(features)))
            features = features if in_order else features.take(self.row)
            whole = KernelRows.of(features, self.workers)
        brief = 0
        while not self._must_stop() and brief < _BRIEF_SOLVES:
            before, (lowest, highest) = self.steps, box.violation(beta, gradient)
            if not highest > lowest:
                return
            dual = float(beta @ (box.target - gradient)) / 2
            if whole is None:
                # The caller's gap counts the shrunk variables too, so it may ask for more.
                aim /= 2 if self._solve_unshrunk(beta, gradient, lowest, highest, aim * dual) else 1
            else:
                stop = StoppingRule(1e-6, aim / 2, dual)
                beta, gradient = self._solve_block(features, whole, box, beta, gradient, stop)
                # The caller's gap may have a smaller scale than the dual, and so need more steps.
                aim /= 30 if self.steps <= before + 1 else 1
                brief += self.steps <= before + 2
            yield DualIterate(beta.copy(), gradient.copy(), self.steps)

    def _must_stop(self) -> bool:
        return self.steps >= self.max_steps or (self.stalled and self.on_stall == "stop")

    def _solve_unshrunk(
        self, beta: Array, gradient: Array, lowest: float, highest: float, enough: float
    ) -> bool:
        """Work on the variables that might move; then bring the others up to date, once.

        Returns whether their gap came down to `enough`.
        """
        box = self.box
        at_floor = (beta == box.lower) & (gradient > highest)
        settled = at_floor | ((beta == box.upper) & (gradient < lowest))
        active, shrunk = np.flatnonzero(~settled), np.flatnonzero(settled)
        part = self.row[active], box.take(active), beta[active], gradient[active]
        solved, gradient[active], reached = self._rounds(*part, (highest - lowest) / 4, enough)
        change = solved - beta[active]
        moved = np.flatnonzero(change)
        points, place = self._distinct(self.row[shrunk])
        movers = self.features.take(self.row[active[moved]])
        gradient[shrunk] += kernel_dot(points, movers, change[moved], self.workers)[place]
        beta[active] = solved
        return reached

    def _distinct(self, row: Array) -> tuple[Features, Array]:
        """These variables' points, and each one's place. A regressor has two on a point."""
        used = np.zeros(len(self.features), bool)
        used[row] = True
        return self.features.take(np.flatnonzero(used)), (np.cumsum(used) - 1)[row]

    def _rounds(
        self,
        row: Array,
        box: BoxProgram,
        beta: Array,
        gradient: Array,
        target: float,
        enough: float,
    ) -> tuple[Array, Array, bool]:
        """Solve working sets until the violation is down to `target`, or the gap to `enough`."""
        chosen, random = np.empty(0, np.intp), np.random.default_rng(self.steps)
        points, place = self._distinct(row)
        for _ in range(max(_ROUNDS_PER_SHRINK, len(beta) // (2 * _WORKING_SET))):
            chosen = _working_set(box, beta, gradient, chosen, random)
            block = points.take(place[chosen])
            rows = KernelRows.of(block, self.workers)
            solved, _ = self._solve_block(
                block, rows, box.take(chosen), beta[chosen], gradient[chosen], StoppingRule(0.1)
            )
            change = solved - beta[chosen]
            moved = np.flatnonzero(change)
            gradient += kernel_dot(points, block.take(moved), change[moved], self.workers)[place]
            beta[chosen] = solved
            lowest, highest = box.violation(beta, gradient)
            reached = box.gap(beta, gradient) <= 0.9 * enough
            if reached or highest - lowest <= target or self._must_stop():
                break
        return beta, gradient, reached

    def _solve_block(
        self,
        block: Features,
        rows: KernelRows,
        box: BoxProgram,
        beta: Array,
        gradient: Array,
        stop: StoppingRule,
    ) -> tuple[Array, Array]:
        """The block's new β and gradient."""
        self.workers.checkpoint()
        budget = min(_PATIENCE * max(len(beta), 50), self.max_steps - self.steps)
        solved, steps = smo(rows, box, beta, gradient, stop, budget, self.workers)
        gradient = gradient + rows.times(solved - beta)
        self.steps += max(steps, 1)
        if steps == budget and self.steps < self.max_steps:
            self.stalled = True
            if self.on_stall == "newton":
                K = block.gram(block)
                with self.workers.aside():
                    finished = _finish_by_newton(K, box, solved, gradient, self.workers)
                return finished, gradient + K @ (finished - solved)
        return solved, gradient


def _finish_by_newton(
    K: Array, box: BoxProgram, beta: Array, gradient: Array, workers: Workers
) -> Array:
    """Solve a block on explicit features, the columns of a pivoted Cholesky factor of K."""
    factor, pivots, rank, _ = linalg.lapack.dpstrf(K, lower=True, tol=1e-15 * K.max())
    X = np.tril(factor)[np.argsort(pivots), : max(rank, 1)]
    # Newton's method wants Σβ = 0. It starts from the least part of β that has the block's sum.
    heavy = beta * beta.sum() > 0
    start = np.where(heavy, beta * (beta.sum() / (beta[heavy].sum() or 1.0)), 0.0)
    local = BoxProgram(box.lower - start, box.upper - start, -gradient - K @ (start - beta))
    best, lowest, least_gap = beta, 0.0, box.gap(beta, gradient)
    enough, patience = 1e-6 * least_gap, _NEWTON_STEPS
    for iterate in newton_iterates(X, np.arange(len(X)), local, softness=np.zeros(len(X))):
        workers.checkpoint()
        trial = _moved(box, local, start, iterate.beta)
        if trial is not None:
            change = trial - beta
            effect = K @ change
            objective = float(change @ (gradient + effect / 2))
            noise = EPS * K.max() * float(np.abs(change).sum()) ** 2
            gap = box.gap(trial, gradient + effect)
            if objective < lowest - noise or (objective < lowest + noise and gap < least_gap):
                best, lowest, least_gap = trial, min(objective, lowest), gap
                patience = iterate.steps + _NEWTON_STEPS // 4
        if least_gap <= enough or iterate.steps >= min(patience, 2 * _NEWTON_STEPS):
            break
    return best


def _moved(box: BoxProgram, local: BoxProgram, start: Array, change: Array) -> Array | None:
    """start + change, exactly on its bounds and with the sum of `start`, if it is close to that."""
    trial = (start + change).clip(box.lower, box.upper)
    trial = np.where(change == local.lower, box.lower, trial)
    trial = np.where(change == local.upper, box.upper, trial)
    excess, room = change.sum(), np.minimum(trial - box.lower, box.upper - trial)
    if abs(excess) > 1e-3 * room.max() + 4 * EPS * np.abs(change).sum():
        return None
    trial[room.argmax()] -= excess if abs(excess) < room.max() else 0.0
    return trial


def _working_set(
    box: BoxProgram, beta: Array, gradient: Array, previous: Array, random: np.random.Generator
) -> Array:
    """Bad violators in each direction, and the newer free variables of the previous set."""
    if len(beta) <= _WORKING_SET:
        return np.arange(len(beta))
    free = (beta[previous] > box.lower[previous]) & (beta[previous] < box.upper[previous])
    kept = previous[free][: _WORKING_SET // 2]
    taken = np.zeros(len(beta), bool)
    taken[kept] = True
    sample = slice(None, None, len(beta) // _WORKING_SET)
    residual = gradient + box.take(sample).best_intercept(beta[sample], gradient[sample])
    # The very worst violators lie close together, and moving a few of them settles the rest.
    # Chance spreads the set out, so that more of it is put to use.
    chance = np.square(np.square(random.random(len(beta))))
    half, fresh = (_WORKING_SET - len(kept)) // 2, []
    for movable, violation in ((beta < box.upper, -residual), (beta > box.lower, residual)):
        candidates = np.flatnonzero(movable & ~taken)
        if len(candidates) > half:
            priority = np.minimum(violation * chance, violation)[candidates]
            priority[violation[candidates].argmax()] = np.inf
            candidates = candidates[np.argpartition(-priority, half)[:half]]
        taken[candidates] = True
        fresh.append(candidates)
    return np.concatenate([random.permutation(np.concatenate(fresh)), kept])
