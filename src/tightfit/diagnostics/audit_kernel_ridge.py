"""The audit of scikit-learn's KernelRidge, restated as one of our models."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from tightfit.core.data import canonical, check_weights
from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.types import Data
from tightfit.diagnostics.audit import (
    DEFAULT_TOL,
    Changes,
    adopt_columns,
    changed_values,
    with_excess,
)
from tightfit.kernel.ridge.estimator import KernelRidge
from tightfit.proof.certificate import Certificate
from tightfit.proof.compensated import weighted_row_sums

__all__ = ["DEFAULT_TOL", "audit"]

_SHARED = ("alpha", "kernel", "gamma", "degree", "coef0", "kernel_params")


def audit(kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of the function that `dual_coef_` and `X_fit_` describe."""
    twin = adopt_columns(KernelRidge(**{name: getattr(model, name) for name in _SHARED}), model)
    twin.X_fit_, twin.intercept_ = canonical(model.X_fit_), 0.0
    twin.dual_coef_ = np.asarray(model.dual_coef_, np.float64)
    twin.gamma_ = 1 / model.n_features_in_ if model.gamma is None else float(model.gamma)
    if isinstance(model.kernel, str) and model.kernel == "linear":
        dual = twin.dual_coef_.reshape(len(twin.dual_coef_), -1)
        high, low = weighted_row_sums(twin.X_fit_, (dual, np.zeros_like(dual)))
        twin.coef_ = high + low
    found: Certificate = twin._certify(X, y, sample_weight, tol)

    def compare() -> Changes:
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            better = clone(twin).set_params(tol=tol / 4).fit(X, y, sample_weight).predict(X)
        weight = check_weights(sample_weight, len(y))
        return changed_values(model.predict(X), better, np.asarray(y), weight)

    return with_excess(found, compare)
