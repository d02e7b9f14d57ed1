"""Multilayer perceptrons for classes and for numbers."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from tightfit.core.data import Target, TrainingData, declared_classes, read_training_data
from tightfit.core.parameters import choice
from tightfit.core.state import LABELS
from tightfit.core.types import Array, Data
from tightfit.neural.problem import linear_outputs, row_losses
from tightfit.neural.supervised import MultilayerPerceptron
from tightfit.neural.training import FitState
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate, r2_estimate
from tightfit.proof.subject import labels_are_no_better, values_are_no_better

_OUTPUTS = {"squared_error": "identity", "poisson": "exp"}


def _has_partial_fit(model: MultilayerPerceptron) -> bool:
    """Raise AttributeError for the one solver that needs all the rows at once."""
    if model.solver == "lbfgs":
        raise AttributeError("partial_fit needs solver='adam' or 'sgd', not 'lbfgs'.")
    return True


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, MultilayerPerceptron):
    """A network that minimises each batch's mean log loss plus α‖W‖²/2 over its rows.

    y holds labels, or a column of 0 and 1 for each of several labels.

    Attributes
    ----------
    certificate_ : Certificate
        An estimate of the log loss, on the validation rows if there are any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import MLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MLPClassifier((10,), learning_rate_init=0.05, tol=0.01, random_state=0).fit(X, y)
    >>> model.predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    classes_: Array = field(init=False)

    @available_if(_has_partial_fit)
    def partial_fit(
        self, X: Data, y: Data, sample_weight: Data = None, classes: Data = None
    ) -> Self:
        """Train for one pass over these rows.

        Parameters
        ----------
        classes : array-like, optional
            Every label that will occur. The first call needs it.
        """
        declared_classes(self, classes)
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Data) -> Array:
        """The likeliest class, or for several labels a 0 or 1 for each."""
        codes = self._codes(self._outputs(X))
        return codes if self._is_multilabel else self.classes_[codes]

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithms of `predict_proba`, which stay finite where that is 0."""
        return self._log_proba(self._outputs(X))

    def predict_proba(self, X: Data) -> Array:
        """A column for each of `classes_`."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @property
    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _log_proba(self, z: Array) -> Array:
        if self.out_activation_ == "softmax":
            return np.asarray(special.log_softmax(z, axis=1))
        return np.asarray(special.log_expit(z if self._is_multilabel else np.c_[-z, z]))

    def _codes(self, z: Array) -> Array:
        if self.out_activation_ == "softmax":
            return np.asarray(z.argmax(axis=1))
        return ((z if self._is_multilabel else z[:, 0]) > 0).astype(np.int64)

    def _data(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool = False, classes: Data = None
    ) -> TrainingData:
        y = y if y is None else dense(y)
        width = y.shape[1] if np.ndim(y) == 2 else 1
        if not reset and width != (fitted := self.n_outputs_ if self._is_multilabel else 1):
            raise ValueError(f"y has {width} columns, but the model was fitted on {fitted}.")
        if width > 1 and not np.isin(y, (0, 1)).all():
            raise ValueError("A y with several columns marks labels, and may hold only 0 and 1.")
        target: Target = "numbers" if width > 1 else "classes"
        if classes is not None and len(classes := np.unique(classes)) < 2:
            raise ValueError("classes names only one class; a classifier needs at least two.")
        data = read_training_data(
            self, X, y, sample_weight, reset=reset, target=target, classes=classes, fewest_classes=1
        )
        if reset:
            self.classes_ = np.arange(width) if width > 1 else data.classes
            softmax = width == 1 and len(self.classes_) != 2
            self.n_outputs_ = len(self.classes_) if softmax else width
            self.out_activation_ = "softmax" if softmax else "logistic"
        return data

    def _score(self, z: Array, data: TrainingData) -> float:
        right = (self._codes(z) == data.y).reshape(len(z), -1).all(axis=1)
        return float(np.average(right, weights=data.weight))

    def _measure(self, data: TrainingData, source: Source, **details: Any) -> Certificate:
        z = linear_outputs(self._weights, data.X, self.activation_)
        losses = row_losses(self.out_activation_, z, data.y)
        chances = np.exp(self._log_proba(z))
        if self._is_multilabel:
            useless = values_are_no_better(data.y, chances, data.weight)
        else:
            useless = labels_are_no_better(data.y, self._codes(z), data.weight, chances)
        details |= {"accuracy": self._score(z, data), "no_better_than_constant": useless}
        return mean_estimate(losses, data.weight, "log loss", source, **details)

    def _check_state(self) -> None:
        choice("softmax", "logistic").check("out_activation_", self.out_activation_)
        binary = self.out_activation_ == "logistic" and self.n_outputs_ == 1
        self._require_array("classes_", (self.n_outputs_ + binary,), LABELS)
        super()._check_state()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, MultilayerPerceptron):
    """A network that minimises half the squared error, or half the Poisson deviance, plus L2.

    It takes one target or several. With `standardize`, training sees targets of variance 1 (of mean
    1 for `loss="poisson"`), and `loss_curve_` and `tol` are in those units.

    Parameters
    ----------
    loss : "squared_error" or "poisson", default="squared_error"
        "poisson" suits counts, and keeps every prediction above zero.

    Attributes
    ----------
    certificate_ : Certificate
        An estimate of the mean loss, on the validation rows if there are any.

    Examples
    --------
    >>> import numpy as np
    >>> from tightfit import MLPRegressor
    >>> X = np.linspace(-2, 2, 50)[:, None]
    >>> model = MLPRegressor(learning_rate_init=0.01, random_state=0).fit(X, X[:, 0] ** 2)
    >>> model.predict([[-1], [2]]).round().tolist()
    [1.0, 4.0]
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    _parameter_rules: ClassVar = {"loss": choice(*_OUTPUTS)}

    @available_if(_has_partial_fit)
    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Train for one pass over these rows."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Data) -> Array:
        """The targets, in their own units."""
        predicted = self._means(self._outputs(X))
        return predicted[:, 0] if self.n_outputs_ == 1 else predicted

    def _means(self, z: Array) -> Array:
        return np.exp(z) if self.out_activation_ == "exp" else z

    def _data(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool = False, classes: Data = None
    ) -> TrainingData:
        data = read_training_data(self, X, y if y is None else dense(y), sample_weight, reset=reset)
        y = data.y.reshape(len(data.y), -1)
        if reset:
            self.n_outputs_, self.out_activation_ = y.shape[1], _OUTPUTS[self.loss]
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} targets, but the model has {self.n_outputs_}.")
        if self.out_activation_ == "exp" and (least := y[data.weight > 0].min()) < 0:
            raise ValueError(f"loss='poisson' needs targets of at least 0; y has {least:g}.")
        return replace(data, y=y)

    def _resumed(self, sizes: list[int]) -> FitState:
        if self.out_activation_ != _OUTPUTS[self.loss]:
            raise ValueError("loss has changed since training began. Fit afresh.")
        return super()._resumed(sizes)

    def _score(self, z: Array, data: TrainingData) -> float:
        return r2_estimate(data.y, self._means(z), data.weight, "given").value

    def _measure(self, data: TrainingData, source: Source, **details: Any) -> Certificate:
        z = linear_outputs(self._weights, data.X, self.activation_)
        losses = 2 * row_losses(self.out_activation_, z, data.y) / self.n_outputs_
        metric = "Poisson deviance" if self.out_activation_ == "exp" else "mean squared error"
        useless = values_are_no_better(data.y, self._means(z), data.weight)
        details |= {"r2": self._score(z, data), "no_better_than_constant": useless}
        return mean_estimate(losses, data.weight, metric, source, **details)

    def _check_state(self) -> None:
        choice(*_OUTPUTS.values()).check("out_activation_", self.out_activation_)
        super()._check_state()
