"""Any model as one that gives outputs which can be added: numbers, or log-probabilities."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special
from scipy.stats import skew
from sklearn.base import is_classifier

from tightfit.core.types import Array, Data

Rows: TypeAlias = tuple[Data, Array]

_LEAST_SKEW = 0.5
# What a model is taken to say of a class that its rows lacked, and the least that it says of any.
_UNSEEN, _LEAST = np.log(1e-4), 1e-7
# A regression on indicators can leave 0 to 1. Below about this, its answer is read as a logarithm.
_SOFT_ZERO = 0.03


class LogScale(NamedTuple):
    """A model learns log(y + shift). Its answers are capped at `top`, as errors here multiply."""

    shift: float
    top: float


def log_scale(y: Array) -> LogScale | None:
    """The scale for quantities that are never negative and have a long upper tail."""
    if y.dtype.kind != "f" or y.min() < 0 or np.ptp(y) < 1e-6 * y.max():
        return None
    shift = 0.0 if y.min() > 0 else float(np.median(y[y > 0])) / 10
    return LogScale(shift, float(np.log(2 * y.max()))) if skew(y / y.max()) > _LEAST_SKEW else None


def fit_model(
    model: Any, rows: Rows, n_classes: int, log: Any, validation: Rows | None = None
) -> Any:
    """y holds quantities or the classes' places. A regressor learns the classes' indicators."""

    def target(y: Array) -> Array:
        if n_classes and not is_classifier(model):
            return y.astype(float) if n_classes == 2 else np.eye(n_classes)[y]
        return y if log is None else np.log(y + log[0])

    if validation is None:
        return model.fit(rows[0], target(rows[1]))
    return model.fit(rows[0], target(rows[1]), X_val=validation[0], y_val=target(validation[1]))


def outputs_of(model: Any, X: Data, n_classes: int, log: tuple[float, float] | None) -> Array:
    """What a model from `fit_model` says of these rows."""
    if not n_classes:
        values = np.asarray(model.predict(X), float)
        return values if log is None else np.exp(np.minimum(values, log[1])) - log[0]
    if not is_classifier(model):
        shares = model.predict(X)
        shares = np.column_stack([1 - shares, shares]) if n_classes == 2 else shares
        return np.asarray(np.log(_SOFT_ZERO * np.logaddexp(0, shares / _SOFT_ZERO) + _LEAST))
    return with_every_class(class_scores(model, X), model.classes_, n_classes)


def with_every_class(scores: Array, known: Array, n_classes: int) -> Array:
    """The scores of the classes at the places `known`, and a low one for each of the others."""
    if scores.shape[1] == n_classes:
        return scores
    outputs = np.full((len(scores), n_classes), _UNSEEN)
    outputs[:, known] = special.log_softmax(scores, axis=1)
    return outputs


def class_scores(model: Any, X: Data, least: float | None = None) -> Array:
    """The logarithms of a classifier's probabilities, or if it has none its decision values."""
    if hasattr(model, "predict_proba"):
        # A forest's vote of none is no proof that a class cannot occur.
        least = least or 0.5 / getattr(model, "n_estimators", 0.5 / _LEAST)
        return np.asarray(np.log(np.maximum(model.predict_proba(X), least)))
    scores = model.decision_function(X)
    return np.asarray(np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores)
