"""A scikit-learn model's twin: our estimator with the same objective and fitted attributes."""

import warnings
from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from tightfit.core.names import resolve
from tightfit.core.sparse import canonical
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.svm.linear_svc import LinearSVC
from tightfit.numerics.row_blocks import dense
from tightfit.proof.compensated import weighted_row_sums

LEAST_SQUARES = ("LinearRegression", "Ridge", "Lasso", "ElasticNet")
GLMS = ("LogisticRegression", "PoissonRegressor", "GammaRegressor", "TweedieRegressor")

# The parameters that define a GLM's objective, of which each class and version has some.
_OBJECTIVE = ["penalty", "C", "alpha", "l1_ratio", "fit_intercept", "intercept_scaling"]
_OBJECTIVE += ["class_weight", "solver", "power", "link"]
_ROWS_COMPARED = 200


def twin_of(kind: str, model: Any, X: Data) -> Any:
    """The twin of a fitted model of scikit-learn's class `kind`, whose training rows are X."""
    if kind.removesuffix("CV") in LEAST_SQUARES:
        return _least_squares(kind, model)
    if kind.removesuffix("CV") in GLMS:
        return _glm(kind, model)
    if kind in ("SVC", "SVR"):
        return _libsvm(kind, model, X)
    return {"KernelRidge": _kernel_ridge, "LinearSVC": _liblinear, "PCA": _pca}[kind](model)


def _values(model: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def _fitted(twin: Any, model: Any, *names: str) -> Any:
    """The twin, with the model's columns, its classes, and these attributes as dense arrays."""
    vars(twin).update(_values(model, "n_features_in_", "feature_names_in_", "classes_"))
    for name in names:
        setattr(twin, name, dense(getattr(model, name)))
    return twin


def _refuse(model: Any, reason: str) -> NoReturn:
    raise ValueError(f"verify cannot audit this {type(model).__name__}: {reason}")


def _least_squares(kind: str, model: Any) -> Any:
    # Cross-validation keeps its choices under these names with an underscore added.
    ending = "_" * kind.endswith("CV")
    alpha, ratio = getattr(model, f"alpha{ending}", 0.0), getattr(model, f"l1_ratio{ending}", 1.0)
    is_ridge = kind.startswith(("Ridge", "Linear"))
    twin = resolve("Ridge")(alpha) if is_ridge else resolve("ElasticNet")(alpha, l1_ratio=ratio)
    twin.set_params(**_values(model, "fit_intercept", "positive"))._check_rules()
    return _fitted(twin, model, "coef_", "intercept_")


def _glm(kind: str, model: Any) -> Any:
    # Before 1.8, scikit-learn's `multi_class` and liblinear could select other objectives.
    form, n_classes = getattr(model, "multi_class", None), len(getattr(model, "classes_", ()))
    if form == "multinomial" if n_classes <= 2 else form == "ovr" or model.solver == "liblinear":
        _refuse(model, "one-against-rest fits and two-class softmax fits have no check.")
    settings = _values(model, *_OBJECTIVE)
    if kind.endswith("CV"):
        if not model.refit:
            _refuse(model, "with refit=False it is an average of fits, which minimises nothing.")
        for name in ("alpha" if hasattr(model, "alpha_") else "C", "l1_ratio"):
            settings[name] = np.ravel(getattr(model, f"{name}_"))[0]
        # The search uses intercept_scaling, but scikit-learn's final fit leaves it at 1.
        settings["intercept_scaling"] = 1.0
    twin = resolve(kind.removesuffix("CV"))(**settings)
    twin._check_rules()
    return _fitted(twin, model, "coef_", "intercept_")


def _libsvm(kind: str, model: Any, X: Data) -> Any:
    twin = resolve(kind)(**_values(model, "C", "kernel", "degree", "coef0"))
    # No public attribute says what gamma="scale" came to. The comparison below guards this.
    twin.gamma = twin.gamma_ = float(model._gamma)
    if is_classifier(model):
        twin.class_weight = dict(zip(model.classes_.tolist(), model.class_weight_, strict=True))
        twin.break_ties, twin.n_support_ = model.break_ties, model.n_support_
        twin.probA_ = np.zeros(int(model.probability is True))  # to be named as not covered
        if len(model.n_support_) != len(model.classes_):
            fault = "LIBSVM dropped a class of weight zero, so its labels no longer match classes_."
            _refuse(model, f"{fault} Remove those rows and fit again.")
    else:
        twin.epsilon = model.epsilon
    linear = ["coef_"] * (model.kernel == "linear")
    rows = _fitted(twin, model, "support_", "intercept_", "dual_coef_", *linear)._checked_rows(X)
    twin.support_vectors_ = canonical(model.support_vectors_)
    if callable(model.kernel):
        if rows.shape[0] != model.shape_fit_[0]:
            _refuse(model, "a callable kernel needs the training rows, in their order.")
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
        _refuse(model, f"{fault} {causes}")


class _Liblinear(LinearSVC):
    """LIBLINEAR penalises b itself, which is f at the origin."""

    _centre_in_words = "the origin"

    def _centre(self, rows: Any) -> Array:
        return np.zeros(rows.data.X.shape[1])


def _liblinear(model: Any) -> Any:
    if model.penalty != "l2" or model.multi_class != "ovr":
        _refuse(model, "only penalty='l2' with multi_class='ovr' has a check.")
    settings = _values(model, "loss", "C", "fit_intercept", "intercept_scaling", "class_weight")
    twin = _fitted(_Liblinear(**settings), model, "coef_")
    twin.intercept_ = np.resize(np.asarray(model.intercept_, np.float64), len(twin.coef_))
    return twin


def _kernel_ridge(model: Any) -> Any:
    settings = _values(model, "alpha", "kernel", "gamma", "degree", "coef0", "kernel_params")
    twin = _fitted(resolve("KernelRidge")(**settings), model)
    twin.X_fit_, twin.intercept_ = canonical(model.X_fit_), 0.0
    twin.dual_coef_ = np.asarray(model.dual_coef_, np.float64)
    twin.gamma_ = 1 / model.n_features_in_ if model.gamma is None else float(model.gamma)
    if twin._linear:
        dual = twin.dual_coef_.reshape(len(twin.dual_coef_), -1)
        twin.coef_ = np.add(*weighted_row_sums(twin.X_fit_, (dual, np.zeros_like(dual))))
    return twin


def _pca(model: Any) -> Any:
    twin = _fitted(resolve("PCA")(len(model.components_)), model)
    variances = "explained_variance_", "explained_variance_ratio_"
    for name in ("mean_", "components_", "singular_values_", *variances):
        setattr(twin, name, np.asarray(getattr(model, name), np.float64))
    twin.noise_variance_ = float(model.noise_variance_)
    return twin
