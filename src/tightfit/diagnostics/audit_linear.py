"""Audits of scikit-learn's linear models.

Each builds a twin: our estimator with the same objective, holding the audited parameters. The twin
states the problem, our solver supplies a hint, and the checker alone decides.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tightfit.core.data import check_weights
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.diagnostics.audit import DEFAULT_TOL as DEFAULT_TOL
from tightfit.diagnostics.audit import (
    Changes,
    adopt_columns,
    changed_values,
    with_excess,
)
from tightfit.linear.lasso import problem as lasso_problem
from tightfit.linear.lasso import solver as lasso_solver
from tightfit.linear.lasso.base import quiet_pool
from tightfit.linear.lasso.columns import Columns
from tightfit.linear.lasso.estimator import ElasticNet
from tightfit.linear.least_squares.base import MAX_ITER
from tightfit.linear.least_squares.problem import Model, RidgeProblem
from tightfit.linear.least_squares.ridge import Ridge
from tightfit.linear.least_squares.solver import solve_ridge
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate

# LAPACK leaves residuals of up to about this share of y's spread in a perfect fit.
_PERFECT_FIT = 1e-12

# The verdict, and the best fit that the checker was shown.
Outcome = tuple[Certificate, Model]


def audit(kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of a fitted model of scikit-learn's class `kind`."""
    describe, check = _KINDS[kind.removesuffix("CV")]
    twin = adopt_columns(describe(model, kind), model)
    twin.coef_, twin.intercept_ = dense(model.coef_), model.intercept_
    with quiet_pool(None) as workers:
        certificate, best = check(twin, (X, y, sample_weight), tol, workers)

    def compare() -> Changes:
        better = copy.copy(twin)
        better.coef_, better.intercept_ = best
        with np.errstate(all="ignore"):
            before, after = twin.predict(X), better.predict(X)
        weight = check_weights(sample_weight, len(before))
        return changed_values(before, after, y, weight)

    return with_excess(certificate, compare)


def _chosen(model: Any, kind: str, name: str, default: float) -> Any:
    """A parameter of the objective, whether it was given or picked by cross-validation."""
    return getattr(model, f"{name}_" if kind.endswith("CV") else name, default)


def _ridge_twin(model: Any, kind: str) -> Ridge:
    return Ridge(
        _chosen(model, kind, "alpha", 0.0),
        fit_intercept=model.fit_intercept,
        positive=getattr(model, "positive", False),
    )


def _elastic_net_twin(model: Any, kind: str) -> ElasticNet:
    return ElasticNet(
        _chosen(model, kind, "alpha", np.nan),
        l1_ratio=_chosen(model, kind, "l1_ratio", 1.0),
        fit_intercept=model.fit_intercept,
        positive=model.positive,
    )


def _check_ridge(twin: Ridge, data: tuple[Data, Data, Data], tol: float, pool: Workers) -> Outcome:
    design, y = twin._read(*data, pool, reset=False)
    coef, intercept = twin._parameters(y.size // len(y))
    best, names = (coef.copy(), intercept.copy()), getattr(twin, "feature_names_in_", None)
    parts: dict[int, Bounds] = {}
    details: dict[str, Any] = {}
    for targets, problem in twin._problems(design, y):
        model = coef[targets], intercept[targets]
        bounds = _forgive_rounding(problem, problem.check(model, tol))
        if any(part.status(tol) != "certified" for part in bounds):
            hint = solve_ridge(problem, tol / 100, MAX_ITER, Progress()).model
            bounds = _forgive_rounding(problem, problem.check(model, tol, hint))
            best[0][targets], best[1][targets] = hint
        parts.update(zip(targets.tolist(), bounds, strict=True))
        details.update(problem.details(None if names is None else list(names)))
    return gap_certificate([parts[target] for target in sorted(parts)], tol, details), best


def _forgive_rounding(problem: RidgeProblem, bounds: list[Bounds]) -> list[Bounds]:
    """Our solver polishes a perfect fit to the last bit, which is no case against another's."""
    is_constant = np.ptp(problem.Y, axis=0) == 0
    squares = problem.design.total_weight * problem.Y[0] ** 2
    floors = _PERFECT_FIT**2 * np.where(is_constant, squares, _variation(problem))
    return [replace(one, floor=max(one.floor, f)) for one, f in zip(bounds, floors, strict=True)]


def _variation(problem: RidgeProblem) -> Array:
    """About y's mean even without an intercept, so that no shift of y widens the floor."""
    weight = problem.design.weight
    return np.asarray(weight @ (problem.Y - np.average(problem.Y, axis=0, weights=weight)) ** 2)


def _check_elastic_net(
    twin: ElasticNet, data: tuple[Data, Data, Data], tol: float, pool: Workers
) -> Outcome:
    problems, penalty = twin._problems(*twin._read(*data, reset=False), pool), twin._penalty()
    coef, intercept = twin._parameters(len(problems))
    best, parts, columns = (coef.copy(), intercept.copy()), [], None
    for target, problem in enumerate(problems):
        model = lasso_problem.Model(coef[target], float(intercept[target]))
        bounds = problem.check(model, penalty, tol)
        if bounds.status(tol) != "certified":
            columns = columns or Columns(problem.design)
            solver = lasso_solver.LassoSolver(problem, columns, lasso_solver.MAX_ITER, Progress())
            if np.isfinite(bounds.primal):
                solver.start_from(model.coef)
            for finer in (100, 10_000):
                hint = solver.solve(penalty, tol / finer).hint
                bounds = problem.check(model, penalty, tol, hint)
                best[0][target], best[1][target] = hint.model
                if bounds.status(tol) != "undecided":
                    break
        parts.append(bounds)
    return gap_certificate(parts, tol, problems[-1].details), best


_KINDS: dict[str, tuple[Callable[[Any, str], Any], Callable[..., Outcome]]] = {
    "LinearRegression": (_ridge_twin, _check_ridge),
    "Ridge": (_ridge_twin, _check_ridge),
    "Lasso": (_elastic_net_twin, _check_elastic_net),
    "ElasticNet": (_elastic_net_twin, _check_elastic_net),
}
