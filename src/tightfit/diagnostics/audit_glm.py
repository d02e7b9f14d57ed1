"""Audits of scikit-learn's logistic regression.

Each builds a twin: our estimator with the same objective, holding the audited parameters. The twin
states the problem, our solver supplies a hint, and the checker alone decides.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from tightfit.core.data import check_weights
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Data
from tightfit.diagnostics.audit import DEFAULT_TOL as DEFAULT_TOL
from tightfit.diagnostics.audit import (
    Changes,
    adopt_columns,
    changed_labels,
    changed_values,
    refuse_audit,
    with_excess,
)
from tightfit.linear.logistic import estimator as logistic
from tightfit.linear.logistic_solver import solve_logistic
from tightfit.numerics.history import History
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate

_NEWTON_STEPS = 1000

# The verdict, and the best fit that the checker was shown.
Outcome = tuple[Certificate, Any]


def audit(kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of a fitted model of scikit-learn's class `kind`."""
    describe, check = _KINDS[kind.removesuffix("CV")]
    twin = adopt_columns(describe(model, kind), model)
    twin.coef_, twin.intercept_ = dense(model.coef_), model.intercept_
    with thread_pool(None) as workers:
        certificate, best = check(twin, (X, y, sample_weight), tol, workers)

    def compare() -> Changes:
        better = copy.copy(twin)
        better.coef_, better.intercept_ = best
        with np.errstate(all="ignore"):
            before, after = twin.predict(X), better.predict(X)
        weight = check_weights(sample_weight, len(before))
        if hasattr(twin, "classes_"):
            return changed_labels(before, after, weight)
        return changed_values(before, after, y, weight)

    return with_excess(certificate, compare)


def _chosen(model: Any, kind: str, name: str, default: float) -> Any:
    """A parameter of the objective, whether it was given or picked by cross-validation."""
    return getattr(model, f"{name}_" if kind.endswith("CV") else name, default)


def _logistic_twin(model: Any, kind: str) -> logistic.LogisticRegression:
    is_searched = kind.endswith("CV")
    if is_searched and not model.refit:
        refuse_audit(model, "with refit=False it is an average of fits, which minimises nothing.")
    twin = logistic.LogisticRegression(
        getattr(model, "penalty", "deprecated"),
        C=np.ravel(_chosen(model, kind, "C", np.nan))[0],
        l1_ratio=np.ravel(_chosen(model, kind, "l1_ratio", 0.0))[0],
        fit_intercept=model.fit_intercept,
        # The search uses intercept_scaling, but scikit-learn's final fit leaves it at 1.
        intercept_scaling=1.0 if is_searched else model.intercept_scaling,
        class_weight=model.class_weight,
        solver=model.solver,
    )
    twin.classes_ = model.classes_
    return twin


def _check_logistic(
    twin: logistic.LogisticRegression, data: tuple[Data, Data, Data], tol: float, pool: Workers
) -> Outcome:
    X, y, weight = twin._read(*data, reset=False)
    problem = twin._problem(X, y, weight, twin.classes_, pool)
    model = twin._parameters(problem.n_outputs)
    certificate = problem.check(model, tol)
    if certificate.ok or "separation" in certificate.details:
        return certificate, model
    best = solve_logistic(problem, tol / 100, _NEWTON_STEPS, History(), model)
    return problem.check(model, tol, best.model, best.ray), best.model


_KINDS: dict[str, tuple[Callable[[Any, str], Any], Callable[..., Outcome]]] = {
    "LogisticRegression": (_logistic_twin, _check_logistic),
}
