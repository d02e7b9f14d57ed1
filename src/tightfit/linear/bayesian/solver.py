"""Maximising the evidence of Bayesian ridge regression.

For a fixed ratio t = λ/α the best α has a closed form, which leaves a function of log t alone. It
can have several maxima, and long plateaus on which the usual fixed-point iteration stalls. So the
whole range is scanned, and Brent's method then finds where the slope is zero.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.linear.bayesian.problem import GammaPriors
from tightfit.linear.least_squares.spectrum import Spectrum

# Steps in log t. Near the spectrum, a singular value's share changes over about four units.
_FINE_STEP, _FINE_MARGIN = 0.25, 12.0
_FAR = np.arange(2.0, 300.0, 2.0)


class _Profile(NamedTuple):
    alpha: Array
    score: Array
    slope: Array


class Evidence:
    """The log evidence, with the priors' terms, as scikit-learn's `scores_` defines it."""

    def __init__(self, spectrum: Spectrum, priors: GammaPriors) -> None:
        z, rest = spectrum.projection
        self.priors, self.interpolates = priors, spectrum.interpolates
        self.squares = np.ascontiguousarray(spectrum.squares)
        self.explained = z[:, 0] ** 2
        self.unexplained = float(spectrum.design.weight @ rest[:, 0] ** 2)
        self.n_rows, self.has_intercept = spectrum.design.total_weight, spectrum.design.intercept

    def at(self, log_t: Array) -> _Profile:
        """The best α for each ratio, the log evidence there, and its slope in log t."""
        found = np.empty((3, len(log_t)))
        sums = self.unexplained, self.n_rows, *map(float, self.priors)
        _profile(log_t, self.squares, self.explained, sums, found)
        return _Profile(found[0], found[1], found[2])

    def score(self, log_alpha: float, log_t: float) -> float:
        """The log evidence at an α that need not be the best for its ratio."""
        best = self.at(np.clip([log_t], -650.0, 650.0))
        shape = self.n_rows / 2 + self.priors.alpha_1 + self.priors.lambda_1
        excess = log_alpha - np.log(best.alpha[0])
        return float(best.score[0] + shape * (excess - np.expm1(excess)))

    def held_out_error(self, log_t: Array) -> Array:
        """Generalised cross-validation's estimate of the squared error on new rows, over n."""
        shrinkage = 1 / (1 + self.squares / np.exp(log_t)[:, None])
        freedom = self.n_rows - self.has_intercept - (1 - shrinkage).sum(axis=1)
        squares = self.unexplained + shrinkage**2 @ self.explained
        return np.where(freedom > 0, squares / freedom**2, np.inf)

    def grid(self) -> Array:
        """Values of log t: close together around the spectrum, and wider apart far beyond it."""
        logs = np.log(self.squares[self.squares > 0])
        low, high = (logs.min(), logs.max()) if len(logs) else (0.0, 0.0)
        near = np.arange(low - _FINE_MARGIN, high + _FINE_MARGIN, _FINE_STEP)
        grid = np.concatenate((near[0] - _FAR[::-1], near, near[-1] + _FAR))
        return np.asarray(np.minimum(np.maximum(grid, -650), 650))


@jit(fast=True, allocates=False)
def _profile(log_t: Array, squares: Array, explained: Array, sums: Any, found: Array) -> None:
    unexplained, n_rows, alpha_1, alpha_2, lambda_1, lambda_2 = sums
    shape = n_rows / 2 + alpha_1 + lambda_1
    for i in range(len(log_t)):
        t, left, gamma, bend, logs, product = math.exp(log_t[i]), unexplained, 0.0, 0.0, 0.0, 1.0
        for j in range(len(squares)):
            fitted, shrinkage = squares[j] / (squares[j] + t), t / (squares[j] + t)
            left, gamma = left + shrinkage * explained[j], gamma + fitted
            bend += fitted * shrinkage * explained[j]
            # One logarithm does for as many factors as float64 can hold.
            if product * shrinkage > 1e-290:
                product *= shrinkage
            else:
                logs += math.log(product) + log_t[i] - math.log(squares[j] + t)
                product = 1.0
        alpha = shape / (left / 2 + alpha_2 + lambda_2 * t)
        score = shape * (math.log(alpha) - 1) + lambda_1 * log_t[i]
        found[0, i] = alpha
        found[1, i] = score + (logs + math.log(product) - n_rows * math.log(2 * math.pi)) / 2
        found[2, i] = lambda_1 + gamma / 2 - alpha * (bend / 2 + lambda_2 * t)


def maximise_evidence(
    evidence: Evidence, start: float | None, max_iter: int
) -> tuple[float, float, list[float]]:
    """α and λ at the best maximum, or that uphill from log t = `start`; and each score."""
    grid = evidence.grid()
    low, high = _bracket(evidence, grid, start)
    steps: list[_Profile] = []

    def slope(log_t: float) -> float:
        steps.append(evidence.at(np.array([log_t])))
        return float(steps[-1].slope[0])

    log_t = grid[low]
    if low != high:
        log_t = optimize.brentq(slope, log_t, grid[high], xtol=1e-14, maxiter=max_iter, disp=False)
    slope(log_t)
    alpha = float(steps[-1].alpha[0])
    # The first two evaluations were the bracket's ends.
    scores = [float(step.score[0]) for step in (steps[2:] or steps)]
    return alpha, alpha * math.exp(log_t), scores


def _bracket(evidence: Evidence, grid: Array, start: float | None) -> tuple[int, int]:
    """Neighbours on the grid with a maximum between them, or twice the end that it rises to."""
    profile = evidence.at(grid)
    rising, last = profile.slope > 0, len(grid) - 1
    peaks = np.flatnonzero(rising[:-1] & ~rising[1:])
    if start is not None:
        here = min(int(np.searchsorted(grid, start)), last)
        peaks = peaks[peaks >= here][:1] if rising[here] else peaks[peaks < here][-1:]
    if not len(peaks):
        end = last if rising[last if start is None else here] else 0
        return end, end
    height = profile.score
    if evidence.interpolates and evidence.has_intercept:
        # The row that the intercept uses up is fitted for nothing. Counting it would favour "no
        # noise at all", the more so the larger y's unit.
        height = height - np.log(profile.alpha) / 2
    # Columns in unlike units give a peak each. The highest often uses only the longest column.
    error = np.zeros(len(peaks)) if evidence.interpolates else evidence.held_out_error(grid[peaks])
    best = int(peaks[np.lexsort((-np.fmax(height[peaks], height[peaks + 1]), error))[0]])
    return best, best + 1
