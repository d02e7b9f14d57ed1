"""Audits of scikit-learn's logistic, Poisson, gamma and Tweedie regression.

Our estimator with the same objective holds the audited parameters, and is verified as ours are.
"""

import copy
from typing import Any

import numpy as np

from tightfit.core.data import read_training_data
from tightfit.core.names import resolve
from tightfit.core.threads import thread_pool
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
from tightfit.numerics.row_source import MemoryRows
from tightfit.proof.certificate import Certificate

# The parameters that define an objective, of which each class and version has some.
_OBJECTIVE = {"penalty", "C", "alpha", "l1_ratio", "fit_intercept", "intercept_scaling"}
_OBJECTIVE |= {"class_weight", "solver", "power", "link"}


def audit(kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float) -> Certificate:
    """The certificate of a fitted model of scikit-learn's class `kind`."""
    twin = twin_of(kind, model)
    data = read_training_data(twin, X, y, sample_weight, reset=False)
    with thread_pool(None) as workers:
        certificate, best = twin._examine(MemoryRows(data, workers), tol)

    def compare() -> Changes:
        better = copy.copy(twin)
        better.coef_, better.intercept_ = best
        with np.errstate(all="ignore"):
            before, after = twin.predict(X), better.predict(X)
        if data.classes is None:
            return changed_values(before, after, data.y, data.weight)
        return changed_labels(before, after, data.sample_weight)

    return with_excess(certificate, compare)


def twin_of(kind: str, model: Any) -> Any:
    """Our estimator with the same objective and parameters."""
    if _has_another_objective(model):
        refuse_audit(model, "one-against-rest fits and two-class softmax fits have no check.")
    settings = {name: getattr(model, name) for name in _OBJECTIVE if hasattr(model, name)}
    if kind.endswith("CV"):
        settings |= _chosen_by_search(model)
    twin = adopt_columns(resolve(kind.removesuffix("CV"))(**settings), model)
    twin._check_rules()
    for name in {"coef_", "intercept_", "classes_"} & vars(model).keys():
        setattr(twin, name, getattr(model, name))
    return twin


def _has_another_objective(model: Any) -> bool:
    """Before 1.8, scikit-learn's `multi_class` and liblinear could select other objectives."""
    form, n_classes = getattr(model, "multi_class", None), len(getattr(model, "classes_", ()))
    return form == "multinomial" if n_classes <= 2 else form == "ovr" or model.solver == "liblinear"


def _chosen_by_search(model: Any) -> dict[str, Any]:
    if not model.refit:
        refuse_audit(model, "with refit=False it is an average of fits, which minimises nothing.")
    strength = "alpha" if hasattr(model, "alpha_") else "C"
    chosen = {name: np.ravel(getattr(model, f"{name}_"))[0] for name in (strength, "l1_ratio")}
    # The search uses intercept_scaling, but scikit-learn's final fit leaves it at 1.
    return {**chosen, "intercept_scaling": 1.0}
