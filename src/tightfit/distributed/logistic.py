"""Logistic regression by Newton steps, each from one pass over the blocks."""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from tightfit.core.parameters import check_tol, refuse
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.design import require_narrow
from tightfit.distributed.logistic_problem import ScatteredLogistic
from tightfit.distributed.newton_solver import Quadratic, newton_points
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import Labels, encoded, survey_labels
from tightfit.linear.least_squares.problem import Model
from tightfit.linear.logistic.estimator import LogisticRegression
from tightfit.linear.logistic_iterate import Solution, class_frequencies, to_model
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.linear.logistic_solver import CLEAR_MARGIN
from tightfit.linear.logistic_step_solver import damped_solve
from tightfit.numerics.history import History
from tightfit.numerics.log_loss import log_loss
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.certificate import Certificate

# Ordinary data needs far fewer steps than this. Each further round is about twice as long.
_ROUND = 40


def fit(model: LogisticRegression, rows: Rows) -> None:
    if model.solver in ("gd", "sgd"):
        refuse(
            "solver", "one of scikit-learn's names, as a cluster takes Newton steps", model.solver
        )
    model._fit_problem(*_read(model, rows, None), _solve)


def verify(model: LogisticRegression, rows: Rows, tol: float | None) -> Certificate:
    problem, _ = _read(model, rows, model.classes_)
    return model._certify_problem(problem, tol or check_tol(model.tol), _solve)


def _read(
    model: LogisticRegression, rows: Rows, known: Array | None
) -> tuple[ScatteredLogistic, Array]:
    """The problem and the classes. One with a class weight of zero is absent, as on one machine."""
    objective = model._objective()
    if "l1_ratio" in objective:
        raise ValueError(
            "Over scattered rows, LogisticRegression takes the L2 penalty or none, and no L1 term. "
            "Set l1_ratio=0 and leave penalty at its default."
        )
    require_narrow(model.n_features_in_ + objective["fit_intercept"], model)
    survey = survey_labels(rows)
    labels = survey.y.values if known is None else np.union1d(survey.y.values, known)
    factors = survey.y.factors(model.class_weight, labels)
    totals = factors * survey.y.weights_of(labels)
    weighted = Labels(labels[totals > 0], totals[totals > 0])
    classes = weighted.classes() if known is None else known
    totals = weighted.weights_of(classes)
    rows = encoded(rows.then(partial(_weigh, labels, factors)), classes)
    require_narrow((model.n_features_in_ + objective["fit_intercept"]) * (len(classes) - 1), model)
    if factors.all():
        survey = replace(survey, weight=totals.sum(), y=Labels(np.arange(len(classes)), totals))
    else:
        survey = survey_labels(rows)
    return ScatteredLogistic(rows, survey, n_classes=len(classes), **objective), classes


def _weigh(labels: Array, factors: Array, block: Block) -> Block:
    weight = block.weight * factors[np.searchsorted(labels, block.y)]
    return replace(block, weight=weight).present()


def _solve(
    problem: ScatteredLogistic, tol: float, max_iter: int, history: History, start: Model | None
) -> Solution:
    """As on one machine, a fit that far outliers keep from its proof goes on without them."""
    while True:
        limit = min(max_iter, 2 * history.iterations + _ROUND)
        solution = _newton(problem, tol, limit, history, start)
        unfinished = history.iterations >= limit
        if solution.certificate.status == "undecided" and history.iterations < max_iter:
            solution = _without_settled_rows(problem, tol, history, solution)
        if solution.certificate.status != "undecided" or limit == max_iter or not unfinished:
            return solution
        start = solution.model


def _without_settled_rows(
    problem: ScatteredLogistic, tol: float, history: History, solution: Solution
) -> Solution:
    point = problem.evaluate(*solution.model)
    if core := problem.unsettled_at(point):
        model = _newton(core, tol, _ROUND, History(), solution.model).model
        certificate = problem.check(model, tol)
        if certificate.primal is not None and certificate.primal < point.objective:
            history.add(certificate.primal)
            history.bound(certificate.dual)
            return Solution(model, certificate)
    return solution


def _newton(
    problem: ScatteredLogistic, tol: float, max_iter: int, history: History, start: Model | None
) -> Solution:
    measure, design = partial(_measure, problem), problem.design
    at = measure(class_frequencies(problem))
    if start is not None:
        warm = measure(problem.least_penalty(design.from_model(*start) * design.varies[:, None]))
        at = warm if warm.objective < at.objective else at
    for theta in newton_points(measure, at, tol, max_iter, history):
        model = to_model(problem, theta)
        certificate = problem.check(model, tol)
        history.bound(certificate.dual)
        if certificate.status != "undecided":
            break
    return Solution(model, certificate)


def _measure(problem: ScatteredLogistic, theta: Array) -> Quadratic:
    rank = problem.whitening.rank

    def block_sums(part: LogisticProblem) -> tuple[float, Array, Array, float]:
        scores = part.design.times(theta)
        losses, p = log_loss(part.per_class(scores), part.codes)
        pull = part.design.transposed_times(part.multipliers(p))
        H = part.loss_hessian(p) if rank else np.zeros((0, 0))
        margin = np.inf if part.penalised else part.least_margin(part.margins(scores))
        return float(np.sum(part.cost * losses)), pull, H, margin

    loss, pull, H, margin = problem.over_blocks(block_sums, merge_each(add, add, add, np.minimum))
    descent = pull - problem.penalty_gradient(theta)
    step = problem.from_whitened(
        damped_solve(problem.with_penalty(H), problem.to_whitened(descent))
    )
    separated = not problem.penalised and margin >= CLEAR_MARGIN
    return Quadratic(theta, loss + problem.penalty(theta), descent, step * (not separated))
