"""Xing's problem with S = I and M = LLᵀ: maximise g = Σ‖Lᵀz‖ subject to ‖L‖_F = 1.

The gradient of g is HL, and g is convex in L, so the step L ← HL/‖HL‖_F never lowers it. Nesterov's
momentum is added to that step, and is dropped whenever it points the wrong way.
"""

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.neighbors.mmc.problem import MetricProblem

# Iterations without a smaller gap, after which rounding is taken to have stopped the descent.
_PATIENCE = 1000
# A gap below this is the rounding of the sums.
_SMALLEST_GAP = 1e-13


def solve(
    problem: MetricProblem, tol: float, max_iter: int, progress: Progress
) -> tuple[Array, int]:
    """Square components whose dissimilar distances add up to 1, and the iterations taken."""
    L = previous = _normalised(np.eye(problem.basis.shape[1]))
    best, best_gap, best_at, run = L, np.inf, 0, 0
    rounding = problem.rounding_share
    target = max((tol - rounding if rounding < tol else tol) / 2, _SMALLEST_GAP)
    for iteration in range(max_iter + 1):
        sums = problem.sums(problem.points @ _thin(L))
        gap = 1 - sums.distance**2 / (sums.weight * problem.largest(sums.H))
        progress.update(f"iteration {iteration}, gap {gap:.2g}")
        if gap < best_gap:
            best, best_gap, best_at = L / sums.distance, gap, iteration
        if gap <= target or problem.degenerate or iteration - best_at >= _PATIENCE:
            break
        step = _normalised((np.diag(sums.H.diagonal()) if problem.diagonal else sums.H) @ L)
        run = 0 if np.vdot(step - L, step - previous) < 0 else run + 1
        L, previous = _normalised(step + run / (run + 3) * (step - previous)), step
    return _components(problem, problem.basis @ best), iteration


def _normalised(L: Array) -> Array:
    return np.asarray(L / np.linalg.norm(L))


def _thin(L: Array) -> Array:
    """A factor of the same M without the directions that have died out, which cost time."""
    vectors, values, _ = np.linalg.svd(L)
    return np.asarray((vectors * values)[:, values > 1e-11 * values[0]])


def _components(problem: MetricProblem, factor: Array) -> Array:
    """One choice among the factors of M, the same for any order of the rows."""
    if problem.diagonal:
        return np.diag(np.abs(factor).sum(axis=1))
    scaled = factor * problem.scales[:, None]
    vectors, _, turn = np.linalg.svd(scaled, full_matrices=False)
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(turn))])
    return np.pad((factor @ turn.T * signs).T, ((0, len(factor) - len(turn)), (0, 0)))
