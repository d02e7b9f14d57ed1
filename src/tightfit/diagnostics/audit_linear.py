"""Audits of scikit-learn's least squares, ridge, lasso and elastic net.

Each builds a twin: our estimator with the same objective, holding the audited parameters. The twin
states the problem, our solver supplies a hint, and the checker alone decides.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from tightfit.core.data import check_weights
from tightfit.core.types import Data
from tightfit.diagnostics.audit import DEFAULT_TOL as DEFAULT_TOL
from tightfit.diagnostics.audit import Changes, adopt_columns, changed_values, with_excess
from tightfit.linear.lasso.estimator import ElasticNet
from tightfit.linear.least_squares.ridge import Ridge
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate

# LAPACK leaves residuals of up to about this share of y's spread in a perfect fit.
_PERFECT_FIT = 1e-12


def audit(kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of a fitted model of scikit-learn's class `kind`."""
    twin = twin_of(kind, model)
    with twin._rows(X, y, sample_weight, reset=False) as rows:
        whole, moments = twin._unpenalised(rows), rows.y_moments
        fit = twin._judge(whole, tol)
        # Our solver polishes a perfect fit to the last bit, which is no case against another's.
        squares = moments.weight * np.where(moments.varies, moments.variance, moments.mean**2)
        floors = np.minimum(_PERFECT_FIT**2 * squares, whole.floor_limit) * whole.unit
        bounds = [
            replace(part, floor=max(part.floor, floor))
            for part, floor in zip(fit.bounds, floors, strict=True)
        ]
        certificate = twin._certificate(rows, whole, replace(fit, bounds=bounds), tol)

    def compare() -> Changes:
        better = copy.copy(twin)
        better.coef_, better.intercept_ = fit.model
        with np.errstate(all="ignore"):
            before, after = twin.predict(X), better.predict(X)
        return changed_values(before, after, y, check_weights(sample_weight, len(before)))

    certificate = certificate._with(not_covered=["the choice of alpha"] * kind.endswith("CV"))
    return with_excess(certificate, compare)


def twin_of(kind: str, model: Any) -> Ridge | ElasticNet:
    """Our estimator with the same objective and parameters."""
    # Cross-validation keeps its choices under these names with an underscore added.
    ending = "_" * kind.endswith("CV")
    alpha, ratio = getattr(model, f"alpha{ending}", 0.0), getattr(model, f"l1_ratio{ending}", 1.0)
    twin = (
        ElasticNet(alpha, l1_ratio=ratio) if kind.startswith(("Lasso", "Elastic")) else Ridge(alpha)
    )
    twin.set_params(fit_intercept=model.fit_intercept, positive=getattr(model, "positive", False))
    twin._check_rules()
    twin.coef_, twin.intercept_ = dense(model.coef_), model.intercept_
    adopt_columns(twin, model)
    return twin
