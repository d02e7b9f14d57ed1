"""`to_sklearn`. This file and `sklearn_trees` alone touch scikit-learn's private state."""

import copy
import inspect
from importlib import import_module
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils._param_validation import InvalidParameterError, validate_parameter_constraints

from tightfit.convert.parts import cannot, kernel_parameters, unwrapped, used_variances
from tightfit.convert.sklearn_trees import with_trees

_MODULES = "linear_model svm naive_bayes discriminant_analysis decomposition tree ensemble"
_NOT_EXPRESSIBLE = ("AdaBoost", "Bagging", "KernelPCA")
# These steer a solver, and mean something else to scikit-learn's.
_SOLVER_PARAMETERS = ("tol", "max_iter", "solver", "verbose", "n_jobs")


def to_sklearn(model: Any) -> Any:
    """scikit-learn's own fitted estimator or pipeline, with the same predictions.

    That opens the tools which know only its classes, such as SHAP, `plot_tree` and skl2onnx.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted linear model, SVM, Bayes classifier, PCA, tree, forest or boosted model. Steps
        that are not tightfit's are copied as they are.

    Returns
    -------
    estimator or Pipeline
        It has no certificate. scikit-learn's trees round X to float32. Where that is too
        coarse, as with timestamps, the result is a pipeline that first subtracts an offset.

    Raises
    ------
    ValueError
        scikit-learn cannot express the model. The message says which part.

    Examples
    --------
    >>> from tightfit import Ridge, to_sklearn
    >>> type(to_sklearn(Ridge().fit([[0], [1], [2]], [0, 1, 2]))).__module__
    'sklearn.linear_model._ridge'
    """
    model = unwrapped(model)
    if isinstance(model, Pipeline):
        # From the end, so that a refusal names the predictor first.
        steps = [(name, _step(step)) for name, step in reversed(model.steps)]
        return Pipeline(steps[::-1])
    return _converted(model)


def _step(step: Any) -> Any:
    is_ours = type(step).__module__.startswith("tightfit.")
    return to_sklearn(step) if is_ours or isinstance(step, Pipeline) else copy.deepcopy(step)


def _converted(model: Any) -> Any:
    name = type(model).__name__
    modules = (import_module(f"sklearn.{module}") for module in _MODULES.split())
    peer_class = next((getattr(module, name) for module in modules if hasattr(module, name)), None)
    if peer_class is type(model):
        return copy.deepcopy(model)
    if peer_class is None or name.startswith(_NOT_EXPRESSIBLE):
        cannot(model)
    peer = peer_class(**_parameters(model, peer_class))
    if hasattr(model, "nodes_"):
        return with_trees(peer, model)
    _copy_attributes(model, peer)
    if name in _FINISHERS:
        _FINISHERS[name](model, peer)
    return peer


def _parameters(model: Any, peer_class: Any) -> dict[str, Any]:
    """Those that were chosen and that the peer takes, so that it can be fitted again."""
    declared, chosen = inspect.signature(type(model)).parameters, {}
    steering = () if hasattr(model, "nodes_") else _SOLVER_PARAMETERS
    for name in declared.keys() & inspect.signature(peer_class).parameters.keys() - {*steering}:
        value = model._as_fitted(name)
        if value is declared[name].default:
            continue
        if isinstance(value, str) and value == "scale":
            value = getattr(model, f"{name}_", value)
        try:
            validate_parameter_constraints(peer_class._parameter_constraints, {name: value}, "")
        except InvalidParameterError:
            continue
        chosen[name] = copy.deepcopy(value)
    return chosen


def _copy_attributes(model: Any, peer: Any) -> None:
    lazy = ["sigma_"] * isinstance(peer, linear_model.BayesianRidge)
    for name in dict.fromkeys([*vars(model), "coef_", "feature_log_prob_", *lazy]):
        if name.endswith("_") and not name.startswith("_") and not hasattr(type(peer), name):
            value = getattr(model, name, None)
            if isinstance(value, np.ndarray | Number | list) or sparse.issparse(value):
                setattr(peer, name, copy.deepcopy(value))


def _support_vector_machine(model: Any, peer: Any) -> None:
    if hasattr(model, "predict_proba"):
        # LIBSVM couples the pairs' probabilities only to about 0.005, even for two classes.
        cannot(model, "scikit-learn would give other probabilities. Fit it with probability=False")
    kernel, is_sparse = kernel_parameters(model), sparse.issparse(model.support_vectors_)
    peer.set_params(**kernel)
    if hasattr(model, "classes_"):
        peer.probability = svm.SVC().probability
    # LIBSVM keeps two classes with the opposite sign, and counts a regressor's vectors twice.
    sign = -1 if len(getattr(model, "classes_", ())) == 2 else 1
    counts = model.n_support_ if hasattr(model, "classes_") else np.repeat(model.n_support_, 2)
    vectors, coef = model.support_vectors_.astype(float), np.array(model.dual_coef_, order="C")
    if is_sparse:
        vectors, coef = sparse.csr_matrix(vectors), _with_explicit_zeros(coef)
        vectors.indices, vectors.indptr = vectors.indices.astype("i4"), vectors.indptr.astype("i4")
    vars(peer).update(
        support_=model.support_.astype(np.int32),
        support_vectors_=vectors if is_sparse else np.ascontiguousarray(vectors),
        dual_coef_=coef,
        fit_status_=0,
        _dual_coef_=sign * coef,
        _intercept_=sign * np.array(model.intercept_, float),
        _n_support=counts.astype(np.int32),
        _gamma=float(kernel.get("gamma", 0.0)),
        _probA=np.empty(0),
        _probB=np.empty(0),
        _effective_probability=False,
        _sparse=is_sparse,
    )


def _with_explicit_zeros(values: Any) -> Any:
    """LIBSVM reads a sparse matrix's entries as if they were dense."""
    full = sparse.csr_matrix(np.ones(values.shape))
    full.data = values.ravel()
    return full


def _deviance_regressor(_model: Any, peer: Any) -> None:
    peer._base_loss = peer._get_loss()


def _ridge_classifier(model: Any, peer: Any) -> None:
    y = np.eye(len(model.classes_), dtype=int) if model._has_labels else model.classes_
    peer._label_binarizer = LabelBinarizer(pos_label=1, neg_label=-1).fit(y)


def _gaussian_bayes(model: Any, peer: Any) -> None:
    peer.theta_, peer.var_ = used_variances(model)


def _linear_discriminant(model: Any, peer: Any) -> None:
    peer._max_components = peer._n_features_out = model._n_features_out


def _principal_components(model: Any, peer: Any) -> None:
    # Whitening gives zeros for a component without variance.
    peer.explained_variance_[np.isinf(model._output_units(np.inf))] = np.inf


_FINISHERS = {
    "GaussianNB": _gaussian_bayes,
    "LinearDiscriminantAnalysis": _linear_discriminant,
    "PCA": _principal_components,
    "RidgeClassifier": _ridge_classifier,
    **dict.fromkeys(
        ["GammaRegressor", "PoissonRegressor", "TweedieRegressor"], _deviance_regressor
    ),
    **dict.fromkeys(["SVC", "SVR"], _support_vector_machine),
}
