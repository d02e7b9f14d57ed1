"""`to_onnx`: each model's predictions as ONNX operators, in float64."""

import math
import os
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from tightfit.convert.parts import cannot, kernel_parameters, steps_of, used_variances
from tightfit.core.names import require_extra
from tightfit.core.parameters import refuse
from tightfit.core.types import Array
from tightfit.kernel.svm.one_vs_one import class_pairs, unpack
from tightfit.linear.base import LinearModel
from tightfit.numerics.row_blocks import dense
from tightfit.storage.atomic import atomic_write

if TYPE_CHECKING:
    from tightfit.convert.onnx_graph import Graph

Outputs = dict[str, tuple[str, Any, int]]

# Stands for the logarithm of zero, which a product with zero would turn into NaN.
_IMPOSSIBLE = -1e100
_GIVE_PROBABILITIES = ("NB", "DiscriminantAnalysis", "BoostingClassifier", "LogisticRegression")


def to_onnx(model: Any, path: str | os.PathLike[str], *, dtype: Any = np.float64) -> None:
    """Write a fitted model as an ONNX file, which predicts without Python.

    The file's input is a matrix called "X". A classifier's outputs are "label", and then
    "probabilities" or else "scores". A regressor's is "prediction", and a transformer's is
    "transformed". It needs the `onnx` extra.

    Parameters
    ----------
    model : estimator or Pipeline
        A linear model, SVM, Bayes classifier, PCA, tree, forest or boosted model. A pipeline may
        also have scikit-learn's scalers and `SimpleImputer`.
    path : str or path
        Where to write.
    dtype : np.float64 or np.float32
        The type of the input. The arithmetic and the thresholds are float64 in either case.

    Raises
    ------
    ValueError
        The model cannot be expressed. The message says which part.
    """
    require_extra("onnx", "to_onnx")
    from tightfit.convert.onnx_graph import Graph

    if np.dtype(dtype) not in (np.float64, np.float32):
        refuse("dtype", "float64 or float32", dtype)
    steps, graph = steps_of(model), Graph()
    last = steps[-1]
    predicts = is_classifier(last) or is_regressor(last)
    # A refusal names the predictor first.
    scorer = _scorer(last) if predicts else None
    X = graph.as_floats("X")
    for step in steps[: len(steps) - predicts]:
        X = _transformed(graph, X, step)
    if scorer is None:
        outputs: Outputs = {"transformed": (X, float, 2)}
    else:
        finish = _classes if is_classifier(last) else _numbers
        outputs = finish(graph, scorer(graph, X, last), last)
    content = graph.model(type(last).__name__, steps[0].n_features_in_, dtype, outputs)
    with atomic_write(path) as file:
        file.write(content.SerializeToString())


def _transformed(graph: "Graph", X: str, step: Any) -> str:
    name = type(step).__name__
    if name in ("StandardScaler", "RobustScaler", "MaxAbsScaler"):
        centre = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
        X = X if centre is None else graph("Sub", X, centre)
        X = X if step.scale_ is None else graph("Div", X, step.scale_)
        return graph("Clip", X, -1.0, 1.0) if getattr(step, "clip", False) else X
    if name == "MinMaxScaler":
        X = graph("Add", graph("Mul", X, step.scale_), step.min_)
        return graph("Clip", X, *map(float, step.feature_range)) if step.clip else X
    if name == "SimpleImputer" and step.statistics_.dtype.kind == "f":
        return _imputed(graph, X, step)
    if not type(step).__module__.startswith("tightfit."):
        cannot(step, "For other steps of scikit-learn, give the result of to_sklearn to skl2onnx")
    if name == "PCA":
        axes = step.components_.T / step._output_units(np.inf)
        return graph.affine(graph("Sub", X, step.mean_), axes)
    if name == "LinearDiscriminantAnalysis":
        return graph.affine(graph("Sub", X, step.xbar_), step.scalings_[:, : step._n_features_out])
    return graph.affine(X, step.components_.T) if name == "TruncatedSVD" else cannot(step)


def _imputed(graph: "Graph", X: str, imputer: Any) -> str:
    code = imputer.missing_values
    is_number = isinstance(code, Real) and not math.isnan(code)
    missing = graph("Equal", X, float(code)) if is_number else graph("IsNaN", X)
    kept = np.flatnonzero(~np.isnan(imputer.statistics_))
    X = graph("Gather", graph("Where", missing, imputer.statistics_, X), kept, axis=1)
    if imputer.indicator_ is None or not len(marked := imputer.indicator_.features_):
        return X
    return graph("Concat", X, graph("Gather", graph.as_floats(missing), marked, axis=1), axis=1)


def _numbers(graph: "Graph", scores: str, model: Any) -> Outputs:
    log_link = model._family()[1] if hasattr(model, "_family") else False
    if log_link or getattr(model, "loss_", [None])[0] in ("poisson", "gamma"):
        scores = graph("Exp", scores)
    if getattr(model, "n_outputs_", 1) > 1 or (
        isinstance(model, LinearModel) and model.coef_.ndim > 1
    ):
        return {"prediction": (scores, float, 2)}
    return {"prediction": (graph("Reshape", scores, [-1]), float, 1)}


def _classes(graph: "Graph", scores: str, model: Any) -> Outputs:
    """`scores` has a column for each class."""
    classes, name = np.array(model.classes_.tolist()), type(model).__name__
    if classes.dtype.kind not in "bifU":
        cannot(model, "Its labels are neither numbers nor text")
    label = graph("Gather", classes, graph("ArgMax", scores, axis=1, keepdims=0))
    outputs: Outputs = {"label": (label, object if classes.dtype.kind == "U" else classes.dtype, 1)}
    if any(kind in name for kind in _GIVE_PROBABILITIES):
        return outputs | {"probabilities": (graph("Softmax", scores, axis=1), float, 2)}
    if hasattr(model, "nodes_"):
        return outputs | {"probabilities": (scores, float, 2)}
    if len(classes) == 2:
        return outputs | {"scores": (graph("Gather", scores, 1, axis=1), float, 1)}
    return outputs | {"scores": (scores, float, 2)}


def _scorer(model: Any) -> Callable[["Graph", str, Any], str]:
    """What gives this model's score for each class or target."""
    if not type(model).__module__.startswith("tightfit."):
        cannot(model, "skl2onnx converts scikit-learn's own models")
    if isinstance(getattr(model, "classes_", None), list) or getattr(model, "_has_labels", False):
        cannot(model, "It predicts several labels")
    name = type(model).__name__
    if isinstance(model, LinearModel) or name == "LinearDiscriminantAnalysis":
        return _linear
    if hasattr(model, "nodes_") and not name.startswith(("AdaBoost", "Bagging")):
        return _trees
    return _SCORERS.get(name) or cannot(model)


def _for_each_class(graph: "Graph", scores: str, model: Any) -> str:
    """One score for two classes is the second's lead."""
    two = len(getattr(model, "classes_", ())) == 2
    return graph("Pad", scores, [0, 1, 0, 0]) if two else scores


def _linear(graph: "Graph", X: str, model: Any) -> str:
    scores = graph.affine(X, np.atleast_2d(dense(model.coef_)).T, model.intercept_)
    return _for_each_class(graph, scores, model)


def _trees(graph: "Graph", X: str, model: Any) -> str:
    from tightfit.convert.onnx_graph import sum_of_trees

    if hasattr(model, "baseline_"):
        scores = graph("Add", sum_of_trees(graph, X, model, len(model.baseline_)), model.baseline_)
        if model.loss_[0] == "exponential":
            scores = graph("Mul", scores, 2.0)
        return _for_each_class(graph, scores, model)
    total = sum_of_trees(graph, X, model, model.nodes_["value"].shape[1])
    return graph("Div", total, len(model.nodes_["start"]) - 1.0)


def _kernel_values(graph: "Graph", X: str, model: Any) -> str:
    kernel, vectors = kernel_parameters(model), np.asarray(dense(model.support_vectors_), float)
    if kernel["kernel"] != "rbf":
        inner = graph.affine(X, kernel["gamma"] * vectors.T, kernel["coef0"])
        if kernel["kernel"] == "poly":
            return graph("Pow", inner, float(kernel["degree"]))
        return graph("Tanh", inner)
    # About their mean, as an offset would cancel in the expanded square.
    centre, gamma = vectors.sum(axis=0) / max(len(vectors), 1), float(kernel["gamma"])
    X, vectors = graph("Sub", X, centre), vectors - centre
    inner = graph.affine(X, 2 * gamma * vectors.T, -gamma * (vectors**2).sum(axis=1))
    return graph("Exp", graph("Sub", inner, graph("Mul", graph("ReduceSumSquare", X, [1]), gamma)))


def _support_vector_machine(graph: "Graph", X: str, model: Any) -> str:
    n_classes, coef = len(getattr(model, "classes_", ())), model.dual_coef_.T
    if n_classes > 2:
        coef = np.zeros((len(coef), len(model.intercept_)))
        for column, pair in zip(coef.T, class_pairs(n_classes), strict=True):
            which, values = unpack(model.dual_coef_, model.n_support_, *pair)
            column[which] = values
    if kernel_parameters(model)["kernel"] == "linear":
        decisions = graph.affine(X, dense(model.coef_).T, model.intercept_)
    else:
        decisions = graph.affine(_kernel_values(graph, X, model), coef, model.intercept_)
    if n_classes <= 2:
        return _for_each_class(graph, decisions, model)
    first, second = np.eye(n_classes)[np.array(class_pairs(n_classes)).T]
    wins = graph.as_floats(graph("Greater", decisions, 0.0))
    votes = graph.affine(wins, first - second, second.sum(axis=0))
    if not model.break_ties:
        return votes
    lead = graph.affine(decisions, first - second)
    return graph(
        "Add", votes, graph("Div", lead, graph("Mul", graph("Add", graph("Abs", lead), 1.0), 3.0))
    )


def _logarithm(values: Array) -> Array:
    return np.log(values, out=np.full(values.shape, _IMPOSSIBLE), where=values > 0)


def _normal_classes(graph: "Graph", X: str, model: Any) -> str:
    if hasattr(model, "theta_"):
        (means, variances), priors = used_variances(model), model.class_prior_
        whiteners = [("Div", np.sqrt(variance)) for variance in variances]
    else:
        means, variances, priors = model.means_, model.scalings_, model.priors_
        whiteners = [
            ("MatMul", a / np.sqrt(v)) for a, v in zip(model.rotations_, variances, strict=True)
        ]
    squares = [
        graph("ReduceSumSquare", graph(operator, graph("Sub", X, mean), factor), [1])
        for mean, (operator, factor) in zip(means, whiteners, strict=True)
    ]
    base = _logarithm(priors) - np.array([np.log(variance).sum() for variance in variances]) / 2
    return graph("Sub", base, graph("Mul", graph("Concat", *squares, axis=1), 0.5))


def _counts(graph: "Graph", X: str, model: Any) -> str:
    present = np.maximum(model.feature_log_prob_, _IMPOSSIBLE)
    priors = np.maximum(model.class_log_prior_, _IMPOSSIBLE)
    if type(model).__name__ == "MultinomialNB":
        return graph.affine(X, present.T, priors)
    if (threshold := model._as_fitted("binarize")) is not None:
        X = graph.as_floats(graph("Greater", X, float(threshold)))
    absent = graph.affine(graph("Sub", 1.0, X), _logarithm(-np.expm1(present)).T)
    return graph("Add", graph.affine(X, present.T, priors), absent)


def _categories(graph: "Graph", X: str, model: Any) -> str:
    """A table for each column, whose last row is for the codes that training did not see."""
    alpha, tables = model._as_fitted("alpha"), []
    for table in model.feature_log_prob_:
        unseen = _logarithm(alpha / (model.class_count_ + alpha * table.shape[1]))
        tables.append(np.maximum([*table.T, unseen], _IMPOSSIBLE))
    sizes = np.array([len(table) for table in tables])
    codes = graph.as_integers(graph("Min", X, sizes - 1.0))
    terms = graph("Gather", np.vstack(tables), graph("Add", codes, np.cumsum(sizes) - sizes))
    priors = np.maximum(model.class_log_prior_, _IMPOSSIBLE)
    return graph("Add", graph("ReduceSum", terms, [1], keepdims=0), priors)


_SCORERS = {
    **dict.fromkeys(["BernoulliNB", "MultinomialNB"], _counts),
    "CategoricalNB": _categories,
    **dict.fromkeys(["GaussianNB", "QuadraticDiscriminantAnalysis"], _normal_classes),
    **dict.fromkeys(["SVC", "SVR"], _support_vector_machine),
}
