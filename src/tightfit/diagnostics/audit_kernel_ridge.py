"""The audit of scikit-learn's KernelRidge, restated as one of our models."""

from typing import Any

import numpy as np

from tightfit.core.sparse import canonical
from tightfit.core.types import Data
from tightfit.diagnostics.audit import DEFAULT_TOL as DEFAULT_TOL
from tightfit.diagnostics.audit import adopt_columns
from tightfit.diagnostics.audit_kernel import audit_twin
from tightfit.kernel.ridge.estimator import KernelRidge
from tightfit.proof.certificate import Certificate
from tightfit.proof.compensated import weighted_row_sums

_SHARED = ("alpha", "kernel", "gamma", "degree", "coef0", "kernel_params")


def audit(kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of the function that `dual_coef_` and `X_fit_` describe."""
    return audit_twin(twin_of(model), X, y, sample_weight, tol)


def twin_of(model: Any) -> Any:
    """Our estimator with the same objective and parameters."""
    twin = adopt_columns(KernelRidge(**{name: getattr(model, name) for name in _SHARED}), model)
    twin.X_fit_, twin.intercept_ = canonical(model.X_fit_), 0.0
    twin.dual_coef_ = np.asarray(model.dual_coef_, np.float64)
    twin.gamma_ = 1 / model.n_features_in_ if model.gamma is None else float(model.gamma)
    if twin._linear:
        dual = twin.dual_coef_.reshape(len(twin.dual_coef_), -1)
        twin.coef_ = np.add(*weighted_row_sums(twin.X_fit_, (dual, np.zeros_like(dual))))
    return twin
