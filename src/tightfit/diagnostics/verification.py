"""`verify`: a model's certificate, worked out afresh."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import check_tol
from tightfit.core.types import Data
from tightfit.proof.certificate import Certificate, worst_status

# scikit-learn's classes that can be audited.
AUDITS = (
    *("ElasticNet", "ElasticNetCV", "GammaRegressor", "KernelRidge", "Lasso", "LassoCV"),
    *("LinearRegression", "LinearSVC", "LogisticRegression", "LogisticRegressionCV", "PCA"),
    *("PoissonRegressor", "Ridge", "RidgeCV", "SVC", "SVR", "TweedieRegressor"),
)
_OTHER_ROWS = (
    "it is not proven optimal for the rows as they were rebuilt, but the step {!r} may give "
    "other values while fitting. Pass the steps after it alone, with its fit_transform's result."
)


def verify(
    model: Any, X: Data, y: Data = None, *, sample_weight: Data = None, tol: float | None = None
) -> Certificate:
    """Check a fitted model against the given rows, trusting nothing that it says of itself.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted model: one of tightfit's, or one of scikit-learn's that has a known objective. In a
        Pipeline each step that has a check gets it, on what the earlier steps make of X, and the
        others are named as not covered.
    X, y, sample_weight
        The data that the model should be optimal for, in any row order. For an agent or a
        solution of `tightfit.rl`, X is the MDP; an agent also takes an environment.
    tol : float, optional
        What the certificate's value has to reach. By default it is the default `tol` of the model's
        class, never the model's own. scikit-learn's models get 1e-6, or 1e-4 for SVMs.

    Returns
    -------
    Certificate
        Refuted or undecided results are returned, not raised. The model is not changed.

    Examples
    --------
    >>> from tightfit import Ridge, verify
    >>> X, y = [[0], [1], [2]], [0, 1, 3]
    >>> model = Ridge().fit(X, y)
    >>> verify(model, X, y).status, verify(model, X, [3, 1, 0]).status
    ('certified', 'refuted')
    """
    tol = None if tol is None else check_tol(tol)
    if isinstance(model, Pipeline):
        found = _verify_pipeline(model, X, y, sample_weight, tol, refit=False)
        failed = found.status in ("refuted", "undecided")
        return _verify_pipeline(model, X, y, sample_weight, tol, refit=True) if failed else found
    if hasattr(model, "_certify_on"):
        if y is not None or sample_weight is not None:
            raise TypeError("An agent or a solution is verified on an MDP or environment alone.")
        return at_verifiers_bar(model, tol, lambda judged: judged._certify_on(X, tol))
    if isinstance(model, CertifiedEstimator):
        check_is_fitted(model)
        return at_verifiers_bar(model, tol, lambda own: own._certify(X, y, sample_weight, tol))
    # It loads the SVMs, which our own models need not wait for.
    from tightfit.diagnostics.audit import audit

    kind = audited_kind(model)
    check_is_fitted(model)
    return audit(kind, model, X, y, sample_weight, tol)


def at_verifiers_bar(
    model: Any, tol: float | None, certify: Callable[[Any], Certificate]
) -> Certificate:
    """`certify` of a copy whose `tol` is the class's default, since a model can claim any."""
    if not isinstance(model, CertifiedEstimator):
        return certify(model)
    judged, declared = copy.copy(model), inspect.signature(type(model)).parameters.get("tol")
    if declared is not None:
        judged.tol = declared.default
    judged._check_rules()
    found = certify(judged)
    own = model.tol if declared is not None and model._certifies_to_tol else None
    if not isinstance(own, Real) or found.tol in (None, own):
        return found
    whose = "the class's default" if tol is None else "as asked"
    note = f"The tolerance is {found.tol:.2g}, {whose}; the model's own is {float(own):.2g}."
    return found._with(note=note, model_tol=float(own))


def _verify_pipeline(
    pipeline: Any, X: Data, y: Data, sample_weight: Data, tol: float | None, *, refit: bool
) -> Certificate:
    """The last step's certificate, unless an earlier step's is worse."""
    steps = _working_steps(pipeline)
    earlier, not_covered, doubt = {}, [], ""

    def unless_in_doubt(found: Certificate) -> Certificate:
        return found._withdrawn(doubt) if doubt and found.status == "refuted" else found

    for name, step in steps[:-1]:
        found = _verify_step(step, X, y, sample_weight, tol)
        if found is None or found.status == "estimate":
            not_covered.append(f"the step {name!r} ({type(step).__name__})")
        else:
            earlier[name] = unless_in_doubt(found)
            not_covered += [f"{part} of {name!r}" for part in found.details.get("not_covered", ())]
            if found.ok and any(key.startswith("assumes_") for key in found.details):
                not_covered.append(f"what the certificate of {name!r} assumes")
        X, y, sure = _as_in_training(step, X, y, sample_weight, refit=refit)
        doubt = doubt if sure else _OTHER_ROWS.format(name)
    name, last = steps[-1]
    overall = unless_in_doubt(verify(last, X, y, sample_weight=sample_weight, tol=tol))
    statuses = {name: found.status for name, found in {**earlier, name: overall}.items()}
    status = worst_status(statuses.values())
    if status != overall.status:
        culprit = next(name for name in earlier if statuses[name] == status)
        note = f"This is the step {culprit!r}. On its output, the last step is {overall.status}."
        overall = earlier[culprit]._with(note=note)
    overall = overall._with(not_covered=not_covered)
    return overall._with(steps=statuses) if earlier else overall


def last_step(model: Any, X: Data = None) -> tuple[Any, Data]:
    """A pipeline's last step and new rows as they reach it; or any other model and X."""
    if not isinstance(model, Pipeline):
        return model, X
    return last_step(model[-1], X if X is None or len(model) == 1 else model[:-1].transform(X))


def last_fit(model: Any, X: Data, y: Data, sample_weight: Data) -> tuple[Any, Any, Data, Data]:
    """The steps that transform new rows, the last step, and the X and y that it was fitted to."""
    model = getattr(model, "pipeline_", model)
    *steps, (_, last) = _working_steps(model) if isinstance(model, Pipeline) else [("", model)]
    doubt = ""
    for name, step in steps:
        X, y, sure = _as_in_training(step, X, y, sample_weight, refit=True)
        doubt = doubt if sure else _OTHER_ROWS.format(name)
    if doubt and not verify(without_threshold(last), X, y, sample_weight=sample_weight).ok:
        raise ValueError(f"The last step's problem is unknown: {doubt}")
    return [step for _, step in steps if not hasattr(step, "fit_resample")], last, X, y


def without_threshold(model: Any) -> Any:
    """The model inside a ThresholdClassifier, whose rule is no part of the fit; or any other."""
    if type(model).__name__ != "ThresholdClassifier":
        return model
    check_is_fitted(model)
    return model.estimator_


def _working_steps(pipeline: Any) -> list[tuple[str, Any]]:
    if steps := list(_steps(pipeline)):
        return steps
    raise TypeError("There is nothing to check: every step of this Pipeline is skipped.")


def _steps(pipeline: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The steps that do something, those of nested Pipelines too."""
    for name, step in pipeline.steps:
        if isinstance(step, Pipeline):
            yield from _steps(step, f"{prefix}{name}__")
        elif step not in (None, "passthrough"):
            yield prefix + name, step


def _verify_step(
    step: Any, X: Data, y: Data, sample_weight: Data, tol: float | None
) -> Certificate | None:
    """The certificate of a transformer, or None if it has no check."""
    if not isinstance(step, CertifiedEstimator):
        try:
            audited_kind(step)
        except TypeError:
            return None
    found = verify(step, X, y, tol=tol)
    # A Pipeline hands the weights only to the steps that were asked to take them.
    if not found.ok and sample_weight is not None and has_fit_parameter(step, "sample_weight"):
        weighted = verify(step, X, y, sample_weight=sample_weight, tol=tol)
        return weighted if weighted.ok else found
    return found


def _as_in_training(
    step: Any, X: Data, y: Data, sample_weight: Data, *, refit: bool
) -> tuple[Data, Data, bool]:
    """What the step handed on, and False if a `refit` puts that in doubt."""
    if hasattr(step, "fit_resample"):
        return *_resampled(step, X, y, sample_weight), True
    rows = step.transform(copy.deepcopy(X) if getattr(step, "copy", True) is False else X)
    method = getattr(type(step), "fit_transform", None)
    if not refit or method in (None, TransformerMixin.fit_transform):
        return rows, y, True
    # A fit_transform of its own may give other values than transform. Only another fit shows that.
    try:
        twin = clone(step, safe=False)
        fitted, later = twin.fit_transform(copy.deepcopy(X), y), twin.transform(copy.deepcopy(X))
        if _agree(fitted, later):
            return rows, y, True
        # Even a twin that ends up as the step did may have drawn other folds.
        return fitted if _agree(later, rows) else rows, y, False
    except (AttributeError, TypeError, ValueError):
        # The fit needs more than X and y, or its output is no table.
        return rows, y, False


def _agree(A: Data, B: Data) -> bool:
    """Whether two outputs are equal, up to a tiny share of each column's range."""
    if not sparse.issparse(A):
        A, B = np.nan_to_num(A), np.nan_to_num(B)
        if A.dtype.kind != "f":
            return np.array_equal(A.astype(str), B.astype(str))
    allowed = 1e-9 * (A.max(axis=0) - A.min(axis=0))
    return A.shape == B.shape and not (abs(A - B).max(axis=0) > allowed).sum()


def _resampled(step: Any, X: Data, y: Data, sample_weight: Data) -> tuple[Data, Data]:
    # A sampler of imbalanced-learn keeps no rows, but its seed draws the same ones again.
    if sample_weight is not None or not isinstance(getattr(step, "random_state", 0), Integral):
        raise TypeError(
            f"verify can rebuild the rows that {type(step).__name__} drew only if its random_state "
            "is a whole number and there are no weights. Give it one and fit again, or pass the "
            "last step alone, with the resampled rows."
        )
    resampled: tuple[Data, Data] = clone(step).fit_resample(X, y)
    return resampled


def audited_kind(model: Any, known: Collection[str] = AUDITS, refusal: str = "") -> str:
    """The name of the scikit-learn class whose behaviour `model` has, unchanged."""
    ancestors = type(model).__mro__
    refusal = refusal or f"verify has no check for {type(model).__module__}.{type(model).__name__}"
    # Only the nearest counts: MultiTaskLasso descends from Lasso, and has another objective.
    base = next((one for one in ancestors if one.__module__.startswith("sklearn.")), object)
    if base.__name__ not in known:
        if hasattr(model, "best_estimator_"):
            raise TypeError(f"{refusal}. Pass its best_estimator_.")
        covered = "It checks tightfit's models, and scikit-learn's" * (known is AUDITS)
        raise TypeError(f"{refusal}. {covered or 'These are covered:'} {', '.join(known)}.")
    added = [model, *(one for one in ancestors if one not in base.__mro__)]
    overridden = {name for owner in added for name in vars(owner) if _is_behaviour(base, name)}
    if overridden:
        raise TypeError(
            f"{refusal}: it overrides {', '.join(sorted(overridden))} of scikit-learn's "
            f"{base.__name__}, so its objective is unknown."
        )
    return base.__name__


def _is_behaviour(base: type, name: str) -> bool:
    """Whether `name` is a method or property of `base` that fitting or predicting may call."""
    # scikit-learn writes the set_*_request methods into every subclass.
    if name.startswith("__") or (name.startswith("set_") and name.endswith("_request")):
        return False
    return any(hasattr(vars(one).get(name), "__get__") for one in base.__mro__)
