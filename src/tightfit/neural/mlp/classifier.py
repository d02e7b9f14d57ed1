"""A multilayer perceptron for classes."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if

from tightfit.core.data import encode_labels, find_classes
from tightfit.core.types import Array, Data
from tightfit.neural.holdout import Sample
from tightfit.neural.mlp.estimator import MultilayerPerceptron, has_partial_fit
from tightfit.neural.problem.layers import NUMPY
from tightfit.neural.problem.supervised import linear_outputs, row_losses
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate


class MLPClassifier(ClassifierMixin, MultilayerPerceptron):
    """A network that minimises each batch's mean log loss plus α‖W‖²/2 over its rows.

    y holds labels, or a column of 0 and 1 for each of several labels. Fitting needs the extra
    `neural`. The parameters are scikit-learn's, and two more:

    Parameters
    ----------
    dropout : float, default 0
        The chance that a hidden unit is left out for a row in training.
    standardize : bool, default True
        Train on columns of mean 0 and variance 1. `coefs_` apply to raw columns either way.

    Attributes
    ----------
    coefs_, intercepts_ : lists of NumPy arrays, one for each layer
    loss_curve_ : list of the training loss of each epoch
    gradient_norms_ : array of shape (epochs, layers)
    converged_ : whether the stopping rule ended the fit, and not `max_iter`
    certificate_ : an estimate of the log loss, on the validation rows if there are any
    """

    classes_: Array

    @available_if(has_partial_fit)
    def partial_fit(
        self, X: Data, y: Data, sample_weight: Data = None, classes: Data = None
    ) -> Self:
        """Train for one pass over these rows. The first call needs all the `classes`."""
        if not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} differs from the model's, {self.classes_!r}.")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Data) -> Array:
        """The likeliest class, or for several labels a 0 or 1 for each."""
        codes = self._codes(self._outputs(X))
        return codes if self._is_multilabel else self.classes_[codes[:, 0]]

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithms of `predict_proba`, which stay finite where that is 0."""
        z = self._outputs(X)
        if self.out_activation_ == "softmax":
            return np.asarray(special.log_softmax(z, axis=1))
        return np.asarray(special.log_expit(z if self._is_multilabel else np.c_[-z, z]))

    def predict_proba(self, X: Data) -> Array:
        """A column for each of `classes_`."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @property
    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _codes(self, z: Array) -> Array:
        if self.out_activation_ == "softmax":
            return np.asarray(z.argmax(axis=1, keepdims=True))
        return (z > 0).astype(np.int64)

    def _encode(self, y: Array, weight: Array, reset: bool, classes: Data) -> Array:
        y = dense(y)
        if y.ndim == 2 and y.shape[1] > 1:
            return self._indicators(y, reset)
        y = column_or_1d(y, warn=True)
        if reset:
            labels = y if classes is None else np.asarray(classes)
            self.classes_ = find_classes(
                labels, weight if classes is None else np.ones(len(labels))
            )
            binary = len(self.classes_) == 2
            self.n_outputs_ = 1 if binary else len(self.classes_)
            self.out_activation_ = "logistic" if binary else "softmax"
        if self._is_multilabel:
            raise ValueError(f"y has one column, but the model has {self.n_outputs_} labels.")
        return encode_labels(y, self.classes_, weight)[:, None].astype(np.float64)

    def _indicators(self, y: Array, reset: bool) -> Array:
        if not np.isin(y, (0, 1)).all():
            raise ValueError("A y with several columns marks labels, and may hold only 0 and 1.")
        if reset:
            self.classes_, self.n_outputs_ = np.arange(y.shape[1]), y.shape[1]
            self.out_activation_ = "logistic"
        if (width := self.n_outputs_ if self._is_multilabel else 1) != y.shape[1]:
            raise ValueError(f"y has {y.shape[1]} columns, but the model was fitted on {width}.")
        return y.astype(np.float64)

    def _score(self, z: Array, sample: Sample) -> float:
        return float(np.average((self._codes(z) == sample.y).all(axis=1), weights=sample.weight))

    def _measure(self, sample: Sample, source: Source, **details: Any) -> Certificate:
        z = linear_outputs(self._weights, sample.X, self.activation_)
        losses = row_losses(NUMPY, self.out_activation_, z, sample.y)
        details["accuracy"] = self._score(z, sample)
        return mean_estimate(losses, sample.weight, "log loss", source, **details)

    def _check_state(self) -> None:
        if self.out_activation_ not in ("softmax", "logistic"):
            raise ValueError("out_activation_ is not a classifier's")
        self._require_array("classes_", (max(self.n_outputs_, 2),), "biufUSOMm")
        super()._check_state()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
