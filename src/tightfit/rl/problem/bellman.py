"""The Bellman equation, and what one backup proves when the discount is below 1.

With d = Tv − v, the fixed point of T lies between Tv + γ·min(d)/(1 − γ) and Tv + γ·max(d)/(1 − γ).
That holds for any v, and whether T takes the best action or follows a policy.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.proof.rounding import EPS, TINY, Rounded, sum_error
from tightfit.rl.problem.process import DecisionProcess


class Interval(NamedTuple):
    """Proven bounds, entry by entry."""

    low: Array
    high: Array


class Advantages(Rounded):
    """q(s, a) − v(s), which is −∞ for an unavailable action, and a bound on its rounding error."""

    def of_best(self) -> Interval:
        """Tv − v."""
        return Interval(_row_maxima(self.low), _row_maxima(self.high))

    def of_policy(self, policy: Array) -> Interval:
        """T_π v − v, for probabilities by state and action."""
        taken = np.where(policy > 0, self.value, 0)
        mean = np.einsum("sa,sa->s", policy, taken)
        # One sum over the actions is `mean`, and another has normalised the probabilities.
        margins = self.error + 2 * sum_error(policy.shape[1] + 1) * abs(taken)
        error = np.einsum("sa,sa->s", policy, margins)
        return Interval(mean - error, mean + error)


def _row_maxima(table: Array) -> Array:
    """NumPy's reduction along a short axis is slow."""
    short = 1 < table.shape[1] <= 16
    return np.asarray(reduce(np.maximum, table.T) if short else table.max(axis=1))


def advantages(mdp: DecisionProcess, values: Array, rewards: Array | None = None) -> Advantages:
    """One backup of `values`, with the MDP's own rewards or with others."""
    P, found = mdp.P, Advantages(np.empty(mdp.R.shape), np.empty(mdp.R.shape))
    R = np.array(mdp.R if rewards is None else rewards, np.float64, order="C")
    v = np.array(values, np.float64)
    _advantages(P.indptr, P.indices, P.data, R, mdp.discount, v, found.value, found.error)
    found.value[~mdp.available] = -np.inf
    return found


def fixed_point_bounds(mdp: DecisionProcess, values: Array, change: Interval) -> Interval:
    """Where the fixed point lies, given the `change` that one backup makes to `values`."""
    horizon = mdp.discount / (1 - mdp.discount)
    # The horizon is rounded twice, and its term three times more. `nextafter` covers the last sum.
    rounding = 4 * EPS * (1 + horizon) * max(abs(change.low).max(), abs(change.high).max())
    low = np.nextafter(values + (change.low + horizon * change.low.min() - rounding), -np.inf)
    high = np.nextafter(values + (change.high + horizon * change.high.max() + rounding), np.inf)
    low[mdp.terminal] = high[mdp.terminal] = 0
    return Interval(low, high)


@jit
def _advantages(
    indptr: Array, indices: Array, p: Array, R: Array, γ: float, v: Array, out: Array, error: Array
) -> None:
    """r + γ·Σp·(v′ − v) − (1 − γ)·v: in this form an offset in v adds little rounding error."""
    for s in range(R.shape[0]):
        decay = (1 - γ) * v[s]
        for a in range(R.shape[1]):
            first, last = indptr[s * R.shape[1] + a], indptr[s * R.shape[1] + a + 1]
            rise = size = 0.0
            for entry in range(first, last):
                term = p[entry] * (v[indices[entry]] - v[s])
                rise += term
                size += abs(term)
            out[s, a] = R[s, a] + γ * rise - decay
            # Of n terms each is rounded n + 4 times, and the row's sum may be off 1 by n·EPS.
            # The reward and the decay are rounded at most three times.
            units = 4 * (abs(R[s, a]) + abs(decay)) + (2 * (last - first) + 6) * size
            error[s, a] = EPS * units + TINY
