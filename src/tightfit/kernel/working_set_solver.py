"""The kernel solver: working sets of the worst violators, with shrinking, never holding K."""

from collections.abc import Iterator
from itertools import islice
from typing import Literal

import numpy as np
from scipy import linalg

from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.kernel.box import Box, Iterate
from tightfit.kernel.newton_solver import newton_iterates
from tightfit.kernel.smo_solver import smo
from tightfit.numerics.features import Features, full_gram, kernel_dot

Remedy = Literal["stop", "continue", "newton"]

_WORKING_SET = 1536
# A problem of up to this size is one block, whose matrix is formed once.
_WHOLE = 2048
# SMO is crawling if a block takes more steps than this for each variable.
_PATIENCE = 200
_ROUNDS_PER_SHRINK = 12
_NEWTON_STEPS = 400


class WorkingSetSolver:
    """Solves a `Box` on the kernel matrix of `features`, from any feasible start.

    `when_crawling` says what follows a block on which SMO crawls: "stop", "continue", or "newton",
    which needs float64 and a positive semidefinite kernel.
    """

    def __init__(
        self, features: Features, box: Box, workers: Workers, max_steps: int, when_crawling: Remedy
    ) -> None:
        self._features, self._box, self._workers = features, box, workers
        self._max_steps, self._when_crawling = max_steps, when_crawling
        self._steps = 0
        self._random = np.random.default_rng(0)
        self.crawling = False

    def iterates(self, beta: Array, gradient: Array) -> Iterator[Iterate]:
        """Ever better solutions, until the steps run out or no pair violates KKT."""
        beta, gradient = beta.copy(), gradient.copy()
        whole = full_gram(self._features, self._workers) if len(beta) <= _WHOLE else None
        while not self._spent():
            lowest, highest = self._box.violation(beta, gradient)
            if not highest > lowest:
                return
            if whole is None:
                self._solve_unshrunk(beta, gradient, lowest, highest)
            else:
                solved = self._solve_block(whole, self._box, beta, gradient, 0.02)
                moved = np.flatnonzero(solved != beta)
                gradient += (solved - beta)[moved].astype(whole.dtype) @ whole[moved]
                beta = solved
            yield Iterate(beta.copy(), gradient.copy(), self._steps)

    def _spent(self) -> bool:
        return self._steps >= self._max_steps or (self.crawling and self._when_crawling == "stop")

    def _solve_unshrunk(self, beta: Array, gradient: Array, lowest: float, highest: float) -> None:
        """Work on the variables that might move; then bring the others up to date, once."""
        box = self._box
        resting = ((beta == box.lower) & (gradient > highest)) | (
            (beta == box.upper) & (gradient < lowest)
        )
        active, shrunk = np.flatnonzero(~resting), np.flatnonzero(resting)
        features = self._features.take(active)
        solved, gradient[active] = self._rounds(
            features, box.take(active), beta[active], gradient[active], (highest - lowest) / 4
        )
        change = solved - beta[active]
        moved = np.flatnonzero(change)
        gradient[shrunk] += kernel_dot(
            self._features.take(shrunk), features.take(moved), change[moved], self._workers
        )
        beta[active] = solved

    def _rounds(
        self, features: Features, box: Box, beta: Array, gradient: Array, goal: float
    ) -> tuple[Array, Array]:
        """Solve one working set after another, until the violation is down to `goal`."""
        chosen = np.empty(0, np.intp)
        for _ in range(_ROUNDS_PER_SHRINK):
            chosen = _working_set(box, beta, gradient, chosen, self._random)
            block = features.take(chosen)
            solved = self._solve_block(
                block.gram(block), box.take(chosen), beta[chosen], gradient[chosen], 0.1
            )
            change = solved - beta[chosen]
            moved = np.flatnonzero(change)
            gradient += kernel_dot(features, block.take(moved), change[moved], self._workers)
            beta[chosen] = solved
            lowest, highest = box.violation(beta, gradient)
            if highest - lowest <= goal or self._spent():
                break
        return beta, gradient

    def _solve_block(
        self, K: Array, box: Box, beta: Array, gradient: Array, fraction: float
    ) -> Array:
        """The block's β, with its violation cut to about `fraction` of what it was."""
        self._workers.checkpoint()
        lowest, highest = box.violation(beta, gradient)
        budget = min(_PATIENCE * max(len(beta), 50), self._max_steps - self._steps)
        goal = fraction * (highest - lowest)
        solved, steps = smo(K, gradient, beta, box.lower, box.upper, goal, budget)
        self._steps += max(steps, 1)
        if steps == budget and self._steps < self._max_steps:
            self.crawling = True
            if self._when_crawling == "newton":
                return self._finish_by_newton(K, box, solved, gradient + K @ (solved - beta))
        return solved

    def _finish_by_newton(self, K: Array, box: Box, beta: Array, gradient: Array) -> Array:
        """Solve the block on explicit features, the columns of a pivoted Cholesky factor of K."""
        factor, pivots, rank, _ = linalg.lapack.dpstrf(K, lower=True, tol=1e-15 * K.max())
        X = np.tril(factor)[np.argsort(pivots), : max(rank, 1)]
        # About β = 0, unless the block's own β is needed to balance the rest.
        start = beta * _share_needed(beta)
        local = box.about(start, gradient + K @ (start - beta))
        best, least = beta, _gap(box, beta, gradient)
        enough = 1e-4 * least
        for iterate in islice(newton_iterates(X, np.arange(len(X)), local), _NEWTON_STEPS):
            self._workers.checkpoint()
            if abs(iterate.beta.sum()) > 1e-13 * np.abs(iterate.beta).sum():
                continue
            trial = (start + iterate.beta).clip(box.lower, box.upper)
            trial = np.where(iterate.beta == local.lower, box.lower, trial)
            trial = np.where(iterate.beta == local.upper, box.upper, trial)
            gap = _gap(box, trial, gradient + K @ (trial - beta))
            if gap < least:
                best, least = trial, gap
            if least <= enough:
                break
        return best


def _share_needed(beta: Array) -> Array:
    """Factors that shrink β as far as can be while its sum stays the same."""
    total = beta.sum()
    heavy = beta * total > 0
    return np.where(heavy, total / (beta[heavy].sum() or 1.0), 0.0)


def _gap(box: Box, beta: Array, gradient: Array) -> float:
    return box.gap(beta, gradient + box.best_intercept(beta, gradient))


def _working_set(
    box: Box, beta: Array, gradient: Array, previous: Array, random: np.random.Generator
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
    luck = np.square(np.square(random.random(len(beta))))
    half, fresh = (_WORKING_SET - len(kept)) // 2, []
    for movable, pull in ((beta < box.upper, -residual), (beta > box.lower, residual)):
        candidates = np.flatnonzero(movable & ~taken)
        if len(candidates) > half:
            priority = np.minimum(pull * luck, pull)[candidates]
            priority[pull[candidates].argmax()] = np.inf
            candidates = candidates[np.argpartition(-priority, half)[:half]]
        taken[candidates] = True
        fresh.append(candidates)
    return np.concatenate([random.permutation(np.concatenate(fresh)), kept])
