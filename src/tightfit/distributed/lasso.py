"""The lasso and the elastic net: solved on a QR triangle of [1, X, y], and checked on the rows."""

import copy
import math
import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.parameters import check_flag
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.distributed.design import ScatteredDesign, require_narrow
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import survey_numbers
from tightfit.linear.lasso.base import advice
from tightfit.linear.lasso.estimator import ElasticNet
from tightfit.linear.lasso.problem import (
    Hint,
    LassoProblem,
    Model,
    Penalty,
    Point,
    Sums,
    precise_residual,
)
from tightfit.linear.logistic_step_solver import damped_solve
from tightfit.numerics.design import Design
from tightfit.numerics.moments import Moments
from tightfit.numerics.row_blocks import dense, merge_each
from tightfit.numerics.whitening import triangle_of
from tightfit.proof.certificate import Certificate
from tightfit.proof.compensated import Pair, add_pairs
from tightfit.proof.gap import Bounds, gap_certificate

# Digits are cheap on the triangle, and the checker's dual point is only as good as the model.
_FINEST = 1e-12


def fit(model: ElasticNet, rows: Rows) -> None:
    tol, max_iter = model._limits()
    table = _Table(model, rows)
    solved, points = table.solve(copy.copy(model), tol)
    model.alpha_, model.n_iter_ = solved.alpha_, solved.n_iter_
    bounds = [table.check(k, point, point, model._penalty(), tol) for k, point in enumerate(points)]
    model._keep(points, bounds)
    if table.y_shape and model.fit_intercept:
        model.intercept_ = np.atleast_1d(model.intercept_)
    model._record(table.certificate(bounds, tol), advice(np.max(model.n_iter_) >= max_iter))


def verify(model: ElasticNet, rows: Rows, tol: float | None) -> Certificate:
    tol = tol or model._limits()[0]
    table, penalty = _Table(model, rows), model._penalty()
    alpha = model.alpha_ if isinstance(model.alpha, str) else model.alpha
    twin = copy.copy(model).set_params(alpha=alpha, max_iter=None, warm_start=False)
    hints = table.solve(twin, tol)[1]
    coef, intercept = model._parameters(len(hints))
    stated = list(map(Model, coef, intercept.tolist()))
    bounds = [table.check(k, stated[k], hint, penalty, tol) for k, hint in enumerate(hints)]
    return table.certificate(bounds, tol)


class _Table:
    """The rows with weights that add up to 1, a triangle that stands for them, and the checkers."""

    def __init__(self, model: ElasticNet, rows: Rows) -> None:
        intercept = check_flag("fit_intercept", model.fit_intercept)
        positive = check_flag("positive", model.positive)
        require_narrow(model.n_features_in_ + intercept, model)
        survey = survey_numbers(rows)
        total, y, self.y_shape = survey.weight, survey.y.moments, survey.y.shape
        rows = rows.then(lambda block: replace(block, weight=block.weight / total))
        self.design = ScatteredDesign(rows, replace(survey, weight=1.0), intercept=intercept)
        self._y_mean = y.mean * intercept
        R = self.design.over_blocks(partial(_triangle, self._y_mean), triangle_of)
        R = np.vstack([R, np.zeros_like(R[:1])])
        # The first row holds the means, and the others are the root of the centred scatter.
        means = R[0, 1:] / R[0, 0] if intercept else np.zeros(R.shape[1])
        self._root = R[intercept:, intercept:]
        self._x_means, self._y_rests = np.split(means, [self.design.n_features])
        self._problems = [
            _ScatteredLasso(self.design, y, k, self._x_means, self._y_rests[k], positive)
            for k in range(len(y.mean))
        ]

    def solve(self, twin: ElasticNet, tol: float) -> tuple[ElasticNet, list[Model]]:
        """`twin` fitted to the triangle, and each target's model for the rows."""
        design, d = self.design, self.design.n_features
        root = self._root * math.sqrt(len(self._root))
        twin.__dict__.pop("feature_names_in_", None)
        twin.set_params(fit_intercept=False, tol=min(tol, _FINEST), verbose=False)
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            twin.fit(root[:, :d] * design.scale, root[:, d:])
        theta = (np.atleast_2d(twin.coef_) * design.scale).T
        if design.intercept:
            theta = np.vstack([theta, self._y_rests - self._x_means @ theta])
        coef, intercept = design.to_model(theta)
        return twin, list(map(Model, coef, (intercept + self._y_mean).tolist()))

    def check(self, k: int, model: Model, best: Model, penalty: Penalty, tol: float) -> Bounds:
        """The bounds of a model of target k. `best` is the triangle's optimum.

        A penalty that is tiny for its column's units needs a finer u than any float64 model's
        residual. A Newton step on the columns in use gives the digits below.
        """
        problem, design = self._problems[k], self.design
        bounds = problem.check(model, penalty, tol, Hint(best))
        if bounds.status(tol) != "undecided":
            return bounds
        (l1, l2), theta = problem.scaled(penalty), best.coef * design.scale
        used, slope = np.flatnonzero(theta), problem.evaluate(best).slope
        total = slope[-1] * design.intercept
        pull = (slope[: len(theta)] - l1 * np.sign(theta)) - l2 * theta - self._x_means * total
        F, step = self._root[:, used], np.zeros_like(theta)
        step[used] = damped_solve(F.T @ F + np.diag(l2[used]), pull[used])
        step = design.extend(step, total - self._x_means @ step)
        return problem.check(model, penalty, tol, Hint(best, (step, np.empty(0))))

    def certificate(self, bounds: list[Bounds], tol: float) -> Certificate:
        return gap_certificate(bounds, tol, self._problems[-1].details)


def _triangle(y_mean: Array, part: Design, y: Array) -> Array:
    """R of the weighted [1, A, y − mean], which lacks the ones if there is no intercept."""
    Y, d = y.reshape(len(y), -1) - y_mean, part.n_features

    def block_triangle(rows: slice) -> Array:
        A = dense(part.block(rows))
        return triangle_of(
            np.hstack([A[:, d:], A[:, :d], Y[rows]]) * np.sqrt(part.weight[rows, None])
        )

    return part.blocks.sum(block_triangle, triangle_of, spans(part.n_rows, max(4096, 2 * d)))


class _ScatteredLasso(LassoProblem):
    """Target k. The means only centre u, which is a hint, so nothing rests on the triangle."""

    design: ScatteredDesign

    def __init__(
        self, design: Design, y: Moments, k: int, x_means: Array, y_rest: float, positive: bool
    ) -> None:
        self._moments, self._k, self._x_means, self._y_rest = y, k, x_means, y_rest
        super().__init__(design, np.empty(0), positive)
        del self.y

    def _measure_target(self) -> tuple[float, float, float, float]:
        mean, spread = self._moments.mean[self._k], self._moments.variance[self._k]
        level = mean * self.design.intercept
        return level, spread + (mean - level) ** 2, spread, spread + mean**2

    def evaluate(self, model: Model, u: Pair | None = None) -> Point:
        """No u can be held here. In its place comes a change of θ, whose scores are taken off."""
        step = np.zeros(self.design.width) if u is None else u[0]
        design, k, mean = self.design, self._k, 0.0
        if design.intercept:
            theta = design.from_model(model.coef[None], np.array([model.intercept]))[:, 0]
            mean = (self.y_mean - theta[-1]) + self._y_rest - self._x_means @ theta[:-1]

        def block_sums(part: Design, y: Array) -> tuple[Sums, Pair]:
            residual = precise_residual(part, y.reshape(len(y), -1)[:, k], model)
            high, low = part.weight * (residual - mean), -part.weight * part.times(step)
            high, low = add_pairs((high, np.zeros_like(low)), (low, np.zeros_like(low)))
            products = part.precise_sums((high[:, None], low[:, None]))
            return Sums.of(part.weight, residual, high), products

        sums, products = design.over_blocks(block_sums, merge_each(np.add, add_pairs))
        return self._point(model, Sums(*sums), (np.empty(0),) * 2, design.rounded(products)[:, 0])
