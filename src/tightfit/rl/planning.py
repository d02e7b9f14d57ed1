"""Solving an MDP, and checking values and policies from anywhere."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tightfit.core.estimator import NotCertifiedWarning, warn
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


@dataclass(frozen=True, repr=False, eq=False)
class Solution:
    """An MDP's optimal values and policy.

    Attributes
    ----------
    values : array (states,)
    q : array (states, actions)
        One backup of `values`; −∞ for an unavailable action.
    policy : array (states,)
        An action for each state.
    certificate : Certificate
    n_iter : int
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


# Each method's solver for a discount below 1, and its sweeps between evaluations at discount 1.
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
    tol : float, optional
        An absolute bound on the error of any state's value, and on what the policy loses there.
        By default 1e-6, or 1e-4 of the largest reward if that is less.
    max_iter : int
        The most backups; a million by default.

    Raises
    ------
    DivergenceError
        The discount is 1, and some state's optimal value is not finite.
    """
    return _solution("solve", mdp, tol, max_iter, verbose)


def value_iteration(
    mdp: MDP, tol: float | None = None, *, max_iter: int | None = None, verbose: bool = False
) -> Solution:
    """Repeat v(s) ← maxₐ r(s, a) + γ·Σ p(s′|s, a)·v(s′). Arguments as for `solve`."""
    return _solution("value_iteration", mdp, tol, max_iter, verbose)


def policy_iteration(
    mdp: MDP, tol: float | None = None, *, max_iter: int | None = None, verbose: bool = False
) -> Solution:
    """Evaluate a policy exactly and improve it, keeping tied actions. Arguments as for `solve`."""
    return _solution("policy_iteration", mdp, tol, max_iter, verbose)


def evaluate_policy(mdp: MDP, policy: Data, *, sweeps: int | None = None) -> Array:
    """The value of each state under `policy`: an action for each state, or probabilities.

    With `sweeps`, the values after that many synchronous sweeps from zero.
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


def certify(
    mdp: MDP, values: Data = None, policy: Data = None, *, tol: float | None = None
) -> Certificate:
    """Whether values, a policy or both, from any source, are within `tol` of optimal everywhere."""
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
    """`tol`, or a default that falls with tiny rewards, so that their unit lets no policy pass."""
    if tol is not None:
        return check_tol(tol)
    return min(_DEFAULT_TOL, _RELATIVE_TOL * float(abs(mdp.R).max())) or _DEFAULT_TOL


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
    solve_discounted, sweeps = _METHODS[method]
    if mdp.discount < 1:
        values, n_iter = solve_discounted(mdp, tol, max_iter, progress)
        backup = advantages(mdp, values)
        policy = backup.value.argmax(axis=1)
        change = backup.of_policy(as_probabilities(policy, mdp.n_actions))
        earned = fixed_point_bounds(mdp, values, change)
        best = fixed_point_bounds(mdp, values, backup.of_best())
    else:
        solver = EpisodicSolver(mdp, sweeps, progress)
        policy, bound, n_iter = solver.solve(tol, max_iter)
        values, earned, *_ = evaluate(mdp, as_probabilities(policy, mdp.n_actions))
        backup = advantages(mdp, values)
        high = bound if is_upper_bound(mdp, bound) else np.where(mdp.terminal, 0, np.inf)
        best = Interval(earned.low, high)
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
