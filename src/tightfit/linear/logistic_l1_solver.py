"""Proximal Newton on working sets, for logistic regression with an L1 term."""

import numpy as np

from tightfit.core.types import Array
from tightfit.linear.logistic_curvature import entries_of, entry_hessian
from tightfit.linear.logistic_iterate import (
    Iterate,
    Solution,
    iterate,
    line_search,
    smooth_descent,
)
from tightfit.linear.logistic_l1_problem import L1LogisticProblem
from tightfit.linear.logistic_l1_step_solver import WideQuadratic
from tightfit.numerics.history import History
from tightfit.numerics.l1_quadratic import minimise_l1_quadratic
from tightfit.proof.rounding import EPS

# The working set holds the nonzero entries, and as many of the worst violators or this many.
_FEWEST_NEW = 50
# The most entries for which a dense Hessian is formed.
_MOST_DIRECT_DENSE = 3000
_MOST_DIRECT_SPARSE = 1000
_MOST_STALLS = 6


def solve_l1_logistic(
    problem: L1LogisticProblem, at: Iterate, tol: float, max_iter: int, history: History
) -> tuple[Solution, Iterate]:
    """Take steps, and ask the checker whenever one gains next to nothing."""

    def checked(at: Iterate) -> Solution:
        model = problem.design.to_model(at.theta)
        certificate = problem.check(model, tol)
        history.bound(certificate.dual)
        return Solution(model, certificate)

    stalls, small = 0, 1e-3 * tol
    while history.iterations < max_iter and stalls < _MOST_STALLS:
        step, gain = _proximal_step(problem, at, history)
        moved = line_search(problem, at, step, problem.design.times(step), gain)
        if moved is None:
            break
        at = iterate(problem, problem.least_penalty(moved[0].theta), moved[0].scores)
        history.add(at.objective)
        stalls += gain <= 100 * EPS * at.objective
        if gain <= small * at.objective:
            if (solution := checked(at)).certificate.ok:
                return solution, at
            small = gain / at.objective / 100
    return checked(at), at


def _proximal_step(
    problem: L1LogisticProblem, at: Iterate, history: History
) -> tuple[Array, float]:
    """The step to the minimum of Newton's model plus the L1 term, and its first-order gain."""
    descent, step = smooth_descent(problem, at), np.zeros_like(at.theta)
    entries = entries_of(_working_set(problem, at.theta, descent))
    g, start, threshold = descent[entries], at.theta[entries], problem.threshold[entries[0]]
    share = len(g) / at.theta.size
    history.spend(1)
    if not len(g):
        return step, 0.0
    if len(g) <= (_MOST_DIRECT_SPARSE if problem.design.is_sparse else _MOST_DIRECT_DENSE):
        H = entry_hessian(problem, at.probabilities, entries)
        H[np.diag_indices_from(H)] += problem.root[entries[0]] ** 2
        x = minimise_l1_quadratic(H, g, start, threshold)
        history.spend(problem.hessian_passes(len(g)))
    else:
        quadratic = WideQuadratic(problem, at.probabilities, entries)
        x = quadratic.minimise(g, start, 0.01)
        history.spend(share * quadratic.products)
    step[entries] = x - start
    return step, float(np.sum(g * (x - start) - threshold * (np.abs(x) - np.abs(start))))


def _working_set(problem: L1LogisticProblem, theta: Array, descent: Array) -> Array:
    chosen: Array = theta != 0
    excess = np.where(chosen, 0.0, np.abs(descent) - problem.threshold[:, None]).ravel()
    violators = np.flatnonzero(excess > 0)
    count = max(_FEWEST_NEW, np.count_nonzero(chosen))
    chosen.flat[violators[np.argsort(-excess[violators], kind="stable")[:count]]] = True
    if problem.free_intercept:
        # Of several intercepts one stays put, since moving them all changes nothing.
        chosen[-1] = np.arange(problem.n_outputs) >= (problem.n_outputs > 1)
    return chosen
