"""The value of a given policy with a proven bound on its error, and a bound on every policy's.

If t ≥ 0 and t − γPt ≥ m > 0, then a v whose residual is at most ρ is within ρ·t/m of the solution.
The t that does it is the expected (discounted) number of steps.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, splu

from tightfit.core.blas import blas_threads
from tightfit.core.deadline import check_deadline, current_deadline
from tightfit.core.types import Array, Matrix
from tightfit.proof.rounding import EPS
from tightfit.rl.problem.bellman import Interval, advantages
from tightfit.rl.problem.graph import can_reach, changes, end_components, mixture
from tightfit.rl.problem.process import DecisionProcess

_ALWAYS_FACTORED = 500
_KRYLOV_STEPS = 150


class DivergenceError(ValueError):
    """At discount 1, rewards go on for ever, so their sum has no finite value."""


class PolicyEvaluation(NamedTuple):
    """`values` is 0, and means nothing, in the states from which the total `diverges`."""

    values: Array
    bounds: Interval
    diverges: Array
    steps: Array
    residual: float


def evaluate(mdp: DecisionProcess, policy: Array, rewards: Array | None = None) -> PolicyEvaluation:
    """Solve for probabilities by state and action. A row of zeros stops, and is worth 0."""
    rewards = mdp.R if rewards is None else rewards
    chain, taken = mixture(mdp.P, policy), np.where(policy > 0, rewards, 0)
    diverges = may_gain = np.zeros(mdp.n_states, bool)
    unknown = ~mdp.terminal
    if mdp.discount == 1:
        # In `chain`, a product of two small probabilities can round to 0.
        links = mixture(mdp.P, policy > 0)
        earning = can_reach(np.count_nonzero(taken, axis=1) > 0, links)
        endless = ~can_reach(~earning, links)
        diverges = can_reach(endless, links)
        may_gain = can_reach(endless & (taken > 0).any(axis=1), links)
        unknown = earning & ~diverges

    values, steps = np.zeros((2, mdp.n_states))
    if unknown.any():
        inner = chain[unknown][:, unknown]
        solve = _linear_solver(sparse.eye_array(inner.shape[0]) - mdp.discount * inner)
        values[unknown] = solve((policy * taken).sum(axis=1)[unknown])
        steps[unknown] = solve(np.ones(inner.shape[0]))
        change = advantages(mdp, values, rewards).of_policy(policy)
        values[unknown] += solve((change.low + change.high)[unknown] / 2)

    change = advantages(mdp, values, rewards).of_policy(policy)
    residual = float(np.maximum(-change.low, change.high)[unknown].max(initial=0))
    decrease = -advantages(mdp, steps, np.zeros(rewards.shape)).of_policy(policy).high
    least_decrease = decrease[unknown].min(initial=1)
    if least_decrease > 0 and steps.min() >= 0 and np.isfinite(residual):
        # The quotient is rounded twice, and then `values` ± `error` once.
        error = (1 + 8 * EPS) * residual * steps / least_decrease + EPS * abs(values)
    else:
        error = np.where(unknown, np.inf, 0)
    low, high = values - error, values + error
    low[diverges] = high[diverges] = -np.inf
    high[may_gain] = np.inf
    return PolicyEvaluation(values, Interval(low, high), diverges, steps, residual)


def as_probabilities(actions: Array, n_actions: int) -> Array:
    """The table of a policy that has one action for each state."""
    return np.asarray(actions[:, None] == np.arange(n_actions), np.float64)


def _linear_solver(A: Matrix) -> Callable[[Array], Array]:
    """Factors fill in on a chain that mixes fast, which is where a Krylov method is quick."""
    deadline, iterate = current_deadline(), A.shape[0] > _ALWAYS_FACTORED

    @cache
    def factors() -> Any:
        try:
            return splu(A.tocsc())
        except RuntimeError:
            raise DivergenceError(
                "The policy's chance of ending is lost in rounding, so its values cannot be "
                "computed. Use a lower discount."
            ) from None

    def solve(b: Array) -> Array:
        nonlocal iterate
        unit = abs(b).max() or 1.0
        if iterate:
            # Threads cost more than they save on dot products of this size.
            with np.errstate(all="ignore"), blas_threads(1):
                x, _ = bicgstab(
                    A,
                    b / unit,
                    # A rough start keeps a sparse b from breaking the recurrence down.
                    np.random.default_rng(0).random(len(b)),
                    rtol=1e-11,
                    maxiter=_KRYLOV_STEPS,
                    callback=lambda _: check_deadline(deadline),
                )
                if abs(A @ x - b / unit).max() <= 1e-8:
                    return np.asarray(unit * x)
            iterate = False
        return np.asarray(factors().solve(b))

    return solve


def is_upper_bound(mdp: DecisionProcess, u: Array) -> bool:
    """Whether no policy, ending or not, earns more than `u` from any state at discount 1.

    For any u, the first n rewards add up, in expectation, to u(s₀) − u(sₙ) plus the advantages of
    the actions taken. Let every action either have a negative advantage or be idle: no reward, and
    u stays the same. A run that takes the first kind for ever loses without limit. Any other comes
    to rest in an end component of idle actions, of which a terminal state is one. So if u ≥ 0 on
    those, no policy earns more than u.
    """
    if not np.isfinite(u).all():
        return False
    idle = mdp.available & (mdp.R == 0) & ~changes(mdp.P, u)
    if not (idle | (advantages(mdp, u).high < 0)).all():
        return False
    below_zero = idle & (u < 0)[:, None]
    return not (below_zero.any() and end_components(mdp.P, below_zero)[0].any())


def endings(mdp: DecisionProcess) -> Array:
    """Terminal states, and others after which no action ever brings a reward or a cost."""
    return ~can_reach(np.count_nonzero(mdp.R, axis=1) > 0, mixture(mdp.P, mdp.available))


def may_not_end(mdp: DecisionProcess, policy: Array) -> Array:
    """The states from which the policy has a chance of going on for ever."""
    chain = mixture(mdp.P, policy > 0)
    return can_reach(~can_reach(endings(mdp), chain), chain)
