"""The audit of scikit-learn's PCA, restated as one of our models."""

import warnings
from typing import Any

import numpy as np

from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.types import Data
from tightfit.diagnostics.audit import DEFAULT_TOL, adopt_columns
from tightfit.proof.certificate import Certificate
from tightfit.reduction.pca.estimator import PCA

__all__ = ["DEFAULT_TOL", "audit"]

_ARRAYS = (
    "mean_",
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
)


def audit(kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of the model's components, and if they fail, how far off they are."""
    twin = adopt_columns(PCA(len(model.components_)), model)
    for name in _ARRAYS:
        setattr(twin, name, np.asarray(getattr(model, name), np.float64))
    twin.noise_variance_ = float(model.noise_variance_)
    found: Certificate = twin._certify(X, y, sample_weight, tol)
    finite = np.isfinite(twin.components_).all() and np.isfinite(twin.explained_variance_).all()
    if found.status != "refuted" or not finite or not 0 < len(model.components_) <= np.shape(X)[0]:
        return found
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        better = PCA(twin.n_components).fit(X)
    if not better.certificate_.ok:
        return found
    return found._with(**_differences(twin, better))


def _differences(audited: PCA, better: PCA) -> dict[str, Any]:
    claimed, true = audited.explained_variance_, better.explained_variance_
    worst = int(np.argmax(np.abs(claimed - true) / np.where(true > 0, true, np.inf)))
    basis = np.linalg.qr(audited.components_.T)[0]
    outside = basis - better.components_.T @ (better.components_ @ basis)
    degrees = float(np.degrees(np.arcsin(np.linalg.norm(outside, 2).clip(max=1))))
    note = f"Component {worst} claims a variance of {claimed[worst]:.8g}; it is {true[worst]:.8g}."
    if better.certificate_.details["tied"] or len(true) == len(basis):
        return {"variances": true, "note": note}
    note += f" The subspace is {degrees:.3g}° from the right one."
    return {"variances": true, "degrees": degrees, "note": note}
