"""`verify`: a model's certificate, worked out afresh."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from tightfit.core.certificate import Certificate
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import check_tol
from tightfit.core.types import Data


def verify(
    model: Any, X: Data, y: Data = None, *, sample_weight: Data = None, tol: float | None = None
) -> Certificate:
    """Check a fitted model against the given rows, trusting nothing that it says of itself.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted model. In a Pipeline the last step is checked, on what the earlier steps make of X.
    X, y, sample_weight
        The data that the model should be optimal for, in any row order.
    tol : float, optional
        What the certificate's value has to reach. By default, the model's own `tol`.

    Returns
    -------
    Certificate
        Refuted or undecided results are returned, not raised. The model is not changed.
    """
    while isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            if step not in (None, "passthrough"):
                X = step.transform(X)
        model = model.steps[-1][1]
    if not isinstance(model, CertifiedEstimator):
        raise TypeError(f"verify has no check for {type(model).__module__}.{type(model).__name__}.")
    check_is_fitted(model)
    return model._certify(X, y, sample_weight, None if tol is None else check_tol(tol))
