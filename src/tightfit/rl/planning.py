"""Solving an MDP, and checking values and policies from anywhere."""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from tightfit.core.docstrings import described_like
from tightfit.core.estimator import NotCertifiedWarning, warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_integer, check_max_iter, check_tol
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS
from tightfit.rl.mdp import MDP, check_mdp
from tightfit.rl.problem import verdict
from tightfit.rl.problem.bellman import Interval, advantages, fixed_point_bounds
from tightfit.rl.problem.graph import mixture
from tightfit.rl.problem.policy import DivergenceError, as_probabilities, evaluate, is_upper_bound
from tightfit.rl.problem.process import policy_table
from tightfit.rl.solver import discounted
from tightfit.rl.solver.episodic import EpisodicSolver

_DEFAULT_TOL = 1e-6
# The default tolerance is at most this share of what there is to earn.
_RELATIVE_TOL = 1e-4
_MAX_ITER = 1_000_000
_BYTES_PER_LINE = 100


@dataclass(frozen=True, repr=False, eq=False)
class Solution:
    """An MDP's optimal values and policy.

    Attributes
    ----------
    values : ndarray of shape (n_states,)
        The expected return from each state.
    q : ndarray of shape (n_states, n_actions)
        The expected return of each action, given `values`. It is −∞ for an unavailable action.
    policy : ndarray of shape (n_states,)
        An action for each state.
    certificate : Certificate
        How far the values and the policy can be from optimal, in any state. Its `details` have
        the two figures, as `value_error` and `policy_loss`.
    n_iter : int
        How many times the solver improved the values or the policy.
    """

    values: Array
    q: Array
    policy: Array
    certificate: Certificate
    n_iter: int

    def __repr__(self) -> str:
        return f"Solution for {len(self.values):,} states. {self.certificate}"

    def _certify_on(self, mdp: MDP, tol: float | None) -> Certificate:
        found = certify(mdp, self.values, self.policy, tol=tol)
        if (own := self.certificate.tol) not in (None, found.tol):
            found = found._with(note=f"The solution's own tolerance is {own:.2g}.", model_tol=own)
        return found._with(not_covered=["the action values q"])


# Each method's loop, and its sweeps between evaluations at discount 1.
_METHODS = {
    "value_iteration": (discounted.value_iteration, 1000),
    "policy_iteration": (discounted.policy_iteration, 1),
    "solve": (discounted.modified_policy_iteration, 30),
}


def solve(
    mdp: MDP, tol: float | None = None, *, max_iter: int | None = None, verbose: bool = False
) -> Solution:
    """Optimal values and an optimal policy, by modified policy iteration.

    Parameters
    ----------
    mdp : MDP
        The problem.
    tol : float, optional
        An absolute bound on the error of any state's value, and on what the policy loses there.
        By default 1e-6, or 1e-4 of the largest reward if that is less. It is more where the
        rewards are so large that their rounding needs it.
    max_iter : int, optional
        The most iterations. By default, a million.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Raises
    ------
    DivergenceError
        The discount is 1, and some state's optimal value is not finite.

    Examples
    --------
    >>> from tightfit import rl
    >>> solution = rl.solve(rl.gridworld("S..G"))
    >>> solution.values.round(6).tolist(), solution.certificate.status
    ([-3.0, -2.0, -1.0, 0.0], 'certified')
    """
    return _solution("solve", mdp, tol, max_iter, verbose)


@described_like(solve)
def value_iteration(
    mdp: MDP, tol: float | None = None, *, max_iter: int | None = None, verbose: bool = False
) -> Solution:
    """Repeat v(s) ← maxₐ r(s, a) + γ·Σ p(s′|s, a)·v(s′), starting from zero.

    If `max_iter` stops it, the values are those of that sweep. At discount 1, sweeps prove nothing
    and may never settle. So once they do settle, or by default after 1,000 of them, policy
    iteration finishes the work. `n_iter` counts the sweeps.

    Examples
    --------
    >>> from tightfit import rl
    >>> rl.value_iteration(rl.gambler(goal=4, p_heads=0.4)).values.round(6).tolist()
    [0.0, 0.16, 0.4, 0.64, 0.0]
    """
    return _solution("value_iteration", mdp, tol, max_iter, verbose)


def value_iteration_sweeps(mdp: MDP, sweeps: int = 10) -> pl.DataFrame:
    """The first sweeps of value iteration, as a table with a line for each sweep and state.

    Its columns are `sweep` (from 1), `state`, `value`, the `change` since the sweep before, and the
    `action` that gave the value, which is missing in a terminal state. All values start at zero.

    Parameters
    ----------
    mdp : MDP
        The problem.
    sweeps : int, default=10
        How many sweeps to make.

    Examples
    --------
    >>> from tightfit import rl
    >>> table = rl.value_iteration_sweeps(rl.gridworld("S..G"), sweeps=2)
    >>> table.pivot("state", index="sweep", values="value").rows()
    [(1, -1.0, -1.0, -1.0, 0.0), (2, -2.0, -2.0, -1.0, 0.0)]
    """
    n_states, count = check_mdp(mdp).n_states, check_integer("sweeps", sweeps, at_least=1)
    require_memory(_BYTES_PER_LINE * count * n_states, f"A table of {count:,} sweeps", "Use fewer.")
    values, actions = map(np.array, zip(*islice(discounted.sweeps(mdp), count), strict=True))
    sweep, state = np.indices(values.shape)
    columns: dict[str, Data] = {
        "sweep": sweep + 1,
        "state": state,
        "value": values,
        "change": np.diff(values, axis=0, prepend=0),
        "action": np.where(mdp.terminal, -1, actions),
    }
    table = pl.DataFrame({name: np.ravel(column) for name, column in columns.items()})
    return table.with_columns(pl.col("action").replace(-1, None))


@described_like(solve)
def policy_iteration(
    mdp: MDP, tol: float | None = None, *, max_iter: int | None = None, verbose: bool = False
) -> Solution:
    """Evaluate a policy exactly and improve it, keeping tied actions, until it is optimal.

    Examples
    --------
    >>> from tightfit import rl
    >>> rl.policy_iteration(rl.gridworld("G..S", discount=0.9)).policy[1:].tolist()
    [3, 3, 3]
    """
    return _solution("policy_iteration", mdp, tol, max_iter, verbose)


def evaluate_policy(mdp: MDP, policy: Data, *, sweeps: int | None = None) -> Array:
    """The expected return from each state under a given policy.

    Parameters
    ----------
    mdp : MDP
        The problem.
    policy : array of shape (n_states,) or (n_states, n_actions)
        An action for each state, or the probability of each action in each state.
    sweeps : int, optional
        Give the values after this many sweeps from zero. By default they are exact.

    Examples
    --------
    >>> from tightfit import rl
    >>> rl.evaluate_policy(rl.random_walk(3), [0] * 5).round(6).tolist()
    [0.0, 0.25, 0.5, 0.75, 0.0]
    """
    table = policy_table(policy, check_mdp(mdp).available, mdp.terminal)
    if sweeps is not None:
        chain, rewards = mixture(mdp.P, table), (table * mdp.R).sum(axis=1)
        values = np.zeros(mdp.n_states)
        for _ in range(check_integer("sweeps", sweeps, at_least=0)):
            values = rewards + mdp.discount * (chain @ values)
        return values
    found = evaluate(mdp, table)
    if found.diverges.any():
        raise DivergenceError(
            f"The values diverge: from state {found.diverges.argmax()} this policy may never end, "
            "while its rewards go on. Use a policy that ends, or a discount below 1."
        )
    error = (found.bounds.high - found.bounds.low).max() / 2
    if not error <= _DEFAULT_TOL * max(abs(found.values).max(), abs(mdp.R).max()):
        message = f"The policy runs so long that rounding may put its values off by {error:.2g}."
        warn(message, NotCertifiedWarning)
    return found.values


@described_like(solve, evaluate_policy)
def certify(
    mdp: MDP, values: Data = None, policy: Data = None, *, tol: float | None = None
) -> Certificate:
    """Whether values, a policy or both, from any source, are within `tol` of optimal everywhere.

    Parameters
    ----------
    values : array of shape (n_states,), optional
        The value that is claimed for each state.

    Examples
    --------
    >>> from tightfit import rl
    >>> rl.certify(rl.gridworld("S..G"), values=[-2, -2, -1, 0]).status
    'refuted'
    """
    tol = tolerance(check_mdp(mdp), tol)
    if values is None and policy is None:
        raise ValueError("certify needs values, a policy or both.")
    if values is not None:
        values = np.asarray(values, np.float64)
        if values.shape != (mdp.n_states,):
            raise ValueError(f"values must have the shape ({mdp.n_states},); got {values.shape}.")
    if policy is not None:
        policy = policy_table(policy, mdp.available, mdp.terminal)
    best = _optimum_bounds(mdp, tol)
    earned = best if policy is None else evaluate(mdp, policy).bounds
    return verdict.in_every_state(mdp, best, tol, values, policy, earned)


def certify_from_start(mdp: MDP, policy: Array, tol: float | None) -> Certificate:
    """Whether a table of probabilities is within `tol` of optimal from where episodes begin."""
    earned, bar = evaluate(mdp, policy).bounds, tolerance(mdp, tol)
    found = verdict.from_start(mdp, _optimum_bounds(mdp, bar), bar, policy, earned)
    # A distant reward is discounted to almost nothing, and then any policy is within the default.
    finer = max(_RELATIVE_TOL * abs(found.dual or 0), _DEFAULT_TOL * bar)
    if tol is not None or not found.ok or finer >= bar:
        return found
    closer = verdict.from_start(mdp, _optimum_bounds(mdp, finer), finer, policy, earned)
    return found if closer.status == "undecided" else closer


def tolerance(mdp: MDP, tol: float | None) -> float:
    """`tol`, or a default that falls with tiny rewards, and rises with huge ones' rounding."""
    if tol is not None:
        return check_tol(tol)
    sizes = abs(mdp.R[mdp.R != 0]) if mdp.R.any() else np.ones(1)
    horizon = 1 / (1 - mdp.discount) if mdp.discount < 1 else mdp.n_states
    # A value is up to `horizon` rewards, and its rounding adds up over as many steps.
    rounding = 64 * EPS * horizon**2 * sizes.max()
    # No looser than in units where the smallest reward is 1, so that a huge one excuses nothing.
    raised = min(rounding, _DEFAULT_TOL * sizes.min())
    return float(max(min(_DEFAULT_TOL, _RELATIVE_TOL * sizes.max()), raised))


def _optimum_bounds(mdp: MDP, tol: float) -> Interval:
    """Proven bounds on the optimal values, tight enough to judge by `tol` if rounding allows."""
    share = 0.01 if mdp.discount < 1 else 0.5
    return _plan("solve", mdp, share * min(tol, tolerance(mdp, None)), _MAX_ITER, Progress()).best


class _Plan(NamedTuple):
    values: Array
    q: Array
    policy: Array
    earned: Interval
    best: Interval
    n_iter: int


def _plan(method: str, mdp: MDP, tol: float, max_iter: int, progress: Progress) -> _Plan:
    """Run a solver, and have the checkers bound what it found."""
    iterate, sweeps = _METHODS[method]
    if mdp.discount < 1:
        return _of_values(mdp, tol, *iterate(mdp, tol, max_iter, progress))
    guess, n_sweeps = None, 0
    if method == "value_iteration":
        # Without a discount the sweeps may never settle, so by default they hand over early.
        guess, n_sweeps = iterate(mdp, tol, sweeps if max_iter == _MAX_ITER else max_iter, progress)
        if n_sweeps == max_iter:
            return _of_values(mdp, tol, guess, n_sweeps)
        max_iter = _MAX_ITER
    policy, bound, n_iter = EpisodicSolver(mdp, sweeps, progress).solve(tol, max_iter, guess)
    values, earned, *_ = evaluate(mdp, as_probabilities(policy, mdp.n_actions))
    high = bound if is_upper_bound(mdp, bound) else np.where(mdp.terminal, 0, np.inf)
    q = values[:, None] + advantages(mdp, values).value
    return _Plan(values, q, policy, earned, Interval(earned.low, high), n_sweeps or n_iter)


def _of_values(mdp: MDP, tol: float, values: Array, n_iter: int) -> _Plan:
    """The values as they are, with their greedy policy."""
    backup = advantages(mdp, values)
    policy = backup.value.argmax(axis=1)
    table = as_probabilities(policy, mdp.n_actions)
    if mdp.discount < 1:
        earned = fixed_point_bounds(mdp, values, backup.of_policy(table))
        best = fixed_point_bounds(mdp, values, backup.of_best())
    else:
        earned, best = evaluate(mdp, table).bounds, _optimum_bounds(mdp, tol)
    return _Plan(values, values[:, None] + backup.value, policy, earned, best, n_iter)


def _solution(
    method: str, mdp: MDP, tol: float | None, max_iter: int | None, verbose: bool
) -> Solution:
    tol, max_iter = tolerance(check_mdp(mdp), tol), check_max_iter(max_iter, _MAX_ITER)
    progress = Progress(method, verbose)
    plan = _plan(method, mdp, tol, max_iter, progress)
    table = as_probabilities(plan.policy, mdp.n_actions)
    certificate = verdict.in_every_state(mdp, plan.best, tol, plan.values, table, plan.earned)
    progress.say(certificate)
    if not certificate.ok:
        advice = "Raise max_iter." if plan.n_iter >= max_iter else _advice(mdp, plan, certificate)
        warn(f"{method} is not certified. {certificate} {advice}", NotCertifiedWarning)
    return Solution(plan.values, plan.q, plan.policy, certificate, plan.n_iter)


def _advice(mdp: MDP, plan: _Plan, certificate: Certificate) -> str:
    if not certificate.details.get("ends", True):
        return "Idling for ever beats every way of ending. Use a discount below 1."
    if mdp.discount < 1 or np.isfinite(certificate.value):
        return (
            f"Values of this size are rounded by {EPS * abs(plan.values).max():.1g} at each step, "
            "which adds up over the horizon: raise tol."
        )
    return (
        "The rewards around some loop may cancel, or a policy that is almost as good may run "
        "for too long. Raise tol, or use a discount below 1."
    )
