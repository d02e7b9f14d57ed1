"""Audits of scikit-learn's SVC, SVR and LinearSVC: each is restated as one of our models."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier

from tightfit.core.data import check_weights
from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.sparse import canonical
from tightfit.core.types import Array, Data, Matrix
from tightfit.diagnostics.audit import (
    Changes,
    adopt_columns,
    changed_labels,
    changed_values,
    refuse_audit,
    with_excess,
)
from tightfit.kernel.svm.linear_svc import LinearSVC
from tightfit.kernel.svm.svc import SVC
from tightfit.kernel.svm.svr import SVR
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate

DEFAULT_TOL = 1e-4
_ROWS_COMPARED = 200


class _Liblinear(LinearSVC):
    """LIBLINEAR penalises b itself, which is f at the origin."""

    _centre_in_words = "the origin"

    def _centre(self, rows: Any) -> Array:
        return np.zeros(rows.data.X.shape[1])


def audit(kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of the objective that LIBSVM or LIBLINEAR was given."""
    twin = _liblinear_twin(model) if kind == "LinearSVC" else libsvm_twin(model, X)
    return audit_twin(twin, X, y, sample_weight, tol)


def audit_twin(twin: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of a model of ours that holds another library's fitted attributes."""
    found: Certificate = twin._certify(X, y, sample_weight, tol)
    weight = check_weights(sample_weight, len(y))

    def compare() -> Changes:
        # The solver is deterministic, so this is the fit that the checker saw.
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            better = clone(twin).set_params(tol=tol / 4).fit(X, y, sample_weight).predict(X)
        if is_classifier(twin):
            return changed_labels(twin.predict(X), better, weight)
        return changed_values(twin.predict(X), better, np.asarray(y), weight)

    if is_classifier(twin) and len(np.unique(np.asarray(y)[weight > 0])) < len(twin.classes_):
        return found  # a fit on these rows would be of another shape
    return with_excess(found, compare)


def libsvm_twin(model: Any, X: Data) -> Any:
    """Our SVC or SVR with the same objective and parameters."""
    shared = {name: getattr(model, name) for name in ("C", "kernel", "degree", "coef0")}
    # No public attribute says what gamma="scale" came to. The comparison below guards this.
    shared["gamma"] = float(model._gamma)
    twin: Any
    if is_classifier(model):
        twin = SVC(**shared, break_ties=model.break_ties)
        twin.class_weight = dict(zip(model.classes_.tolist(), model.class_weight_, strict=True))
        twin.classes_, twin.n_support_ = model.classes_, model.n_support_
        twin.probA_ = np.zeros(int(model.probability is True))  # to be named as not covered
        if len(model.n_support_) != len(model.classes_):
            fault = "LIBSVM dropped a class of weight zero, so its labels no longer match classes_."
            refuse_audit(model, f"{fault} Remove those rows and fit again.")
    else:
        twin = SVR(**shared, epsilon=model.epsilon)
    adopt_columns(twin, model)
    twin.gamma_, twin.support_, twin.intercept_ = twin.gamma, model.support_, model.intercept_
    twin.dual_coef_, twin.support_vectors_ = dense(model.dual_coef_), model.support_vectors_
    twin.support_vectors_ = canonical(twin.support_vectors_)
    if model.kernel == "linear":
        twin.coef_ = dense(model.coef_)
    rows = twin._checked_rows(X)
    if callable(model.kernel):
        if rows.shape[0] != model.shape_fit_[0]:
            refuse_audit(model, "a callable kernel needs the training rows, in their order.")
        twin.support_vectors_ = rows[model.support_]
    _require_same_function(model, twin, rows[:: 1 + rows.shape[0] // _ROWS_COMPARED])
    return twin


def _require_same_function(model: Any, twin: Any, rows: Matrix) -> None:
    """scikit-learn predicts from private copies of its attributes, and those are what count."""
    if not callable(model.kernel) and not sparse.issparse(model.support_vectors_):
        rows = dense(rows)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # no column names here
        if is_classifier(model):
            pairwise = object.__new__(type(model))
            vars(pairwise).update(vars(model), decision_function_shape="ovo")
            theirs = pairwise.decision_function(rows)
        else:
            theirs = model.predict(rows)
    with np.errstate(all="ignore"):
        ours = twin._scores(rows) + twin.intercept_
    theirs = np.reshape(theirs, ours.shape)
    if not np.abs(ours - theirs).max() <= 1e-6 * (np.ptp(theirs) + 1e-6 * np.abs(theirs).max()):
        fault = "its own predictions do not follow from its public attributes."
        causes = "They were edited, or LIBSVM lost its digits on columns that need scaling."
        refuse_audit(model, f"{fault} {causes}")


def _liblinear_twin(model: Any) -> Any:
    if model.penalty != "l2" or model.multi_class != "ovr":
        refuse_audit(model, "only penalty='l2' with multi_class='ovr' has a check.")
    shared = ("loss", "C", "fit_intercept", "intercept_scaling", "class_weight")
    twin = adopt_columns(_Liblinear(**{name: getattr(model, name) for name in shared}), model)
    twin.classes_, twin.coef_ = model.classes_, dense(model.coef_)
    twin.intercept_ = np.resize(np.asarray(model.intercept_, np.float64), len(twin.coef_))
    return twin
