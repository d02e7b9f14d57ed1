"""Gradient descent and mini-batch descent for logistic regression, on centred, scaled columns."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np
from scipy import sparse, special

from tightfit.core.types import Array, Matrix
from tightfit.linear.least_squares.problem import Model
from tightfit.linear.logistic_iterate import (
    Solution,
    first_iterate,
    iterate,
    smooth_descent,
    to_model,
)
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.numerics.descent import Composite, Step, gradient_descent, stochastic_descent
from tightfit.numerics.design import Design
from tightfit.numerics.history import History

Method = Callable[[LogisticProblem, Composite, Array], Iterator[Step]]

# The checker is asked once this many iterations together have gained less than tol.
_WINDOW = 5
# After it says no, the iterations must grow by this factor before it is asked again.
_PATIENCE = 1.25


def solve_by_descent(
    method: Method,
    problem: LogisticProblem,
    tol: float,
    max_iter: int,
    history: History,
    start: Model | None,
) -> Solution:
    """Follow `method` until the checker reaches a verdict."""

    def checked(theta: Array) -> Solution:
        model = to_model(problem, problem.least_penalty(theta))
        certificate = problem.check(model, tol)
        history.bound(certificate.dual)
        return Solution(model, certificate)

    with np.errstate(all="ignore"):
        at = first_iterate(problem, start)
        history.add(at.objective)
        theta, next_check = at.theta, 0.0
        # Below this loss every row is classified correctly.
        separated = 0.0 if problem.penalised else 0.1 * float(problem.cost.min())
        for step in islice(method(problem, _composite(problem), theta), max_iter):
            theta = step.x
            history.spend(step.passes)
            history.add(step.objective)
            slowed = history.primal[-1 - _WINDOW :][0] - step.objective <= tol * step.objective
            if (slowed or step.objective < separated) and history.iterations >= next_check:
                solution = checked(theta)
                if solution.certificate.status != "undecided":
                    return solution
                next_check = _PATIENCE * history.iterations + _WINDOW
        return checked(theta)


def full_batches(_: LogisticProblem, composite: Composite, theta: Array) -> Iterator[Step]:
    """Gradient descent."""
    return gradient_descent(composite, theta)


def mini_batches(
    size: int | None,
    random: np.random.RandomState,
    problem: LogisticProblem,
    composite: Composite,
    theta: Array,
) -> Iterator[Step]:
    """Rows are drawn in proportion to their curvature, so that none can upset a step."""
    design = problem.design
    size = min(size or math.isqrt(design.n_rows), design.n_rows)
    inverse = 1 / composite.diagonal[:, 0]
    lengths = design.blocks.stack(lambda rows: design.block(rows) ** 2 @ inverse)
    shares = problem.cost * (lengths + (lengths.mean() or 1.0))
    running = np.cumsum(shares)
    weight = problem.cost * (running[-1] / shares) / size
    take = _row_reader(design)

    def probabilities(scores: Array) -> Array:
        several = problem.n_outputs > 1
        return np.asarray(special.softmax(scores, axis=1) if several else special.expit(scores))

    def batch_change(x: Array, anchor: Array) -> Array:
        rows = np.searchsorted(running, running[-1] * random.random_sample(size))
        A = take(rows)
        change = weight[rows, None] * (probabilities(A @ x) - probabilities(A @ anchor))
        return np.asarray(A.T @ change + problem.penalty_gradient(x - anchor))

    return stochastic_descent(composite, theta, batch_change, -(-design.n_rows // size))


def _composite(problem: LogisticProblem) -> Composite:
    def evaluate(theta: Array) -> tuple[float, Callable[[], Array]]:
        at = iterate(problem, theta)
        return at.objective, lambda: -smooth_descent(problem, at)

    diagonal = problem.design.squares(problem.cost) / 4 + problem.root**2
    diagonal = np.where(diagonal > 0, diagonal, 1.0)
    return Composite(evaluate, problem.threshold[:, None], diagonal[:, None])


def _row_reader(design: Design) -> Callable[[Array], Matrix]:
    """A function that gives any rows of A."""
    if design.is_sparse:
        A = sparse.vstack(design.blocks.map(design.block), format="csr")
        return lambda rows: A[rows]
    return partial(_dense_rows, design)


def _dense_rows(design: Design, rows: Array) -> Array:
    A = np.ones((len(rows), design.width))
    A[:, : design.n_features] = (design.X[rows] - design.shift) / design.scale
    return A
