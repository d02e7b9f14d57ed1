"""Multilayer perceptrons for classes and for numbers."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from tightfit.core.data import Target, TrainingData, read_training_data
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

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100,)
        The number of units in each hidden layer.
    activation : "relu", "tanh", "logistic" or "identity", default="relu"
        The function that each hidden unit applies.
    solver : "adam", "sgd" or "lbfgs", default="adam"
        The optimiser. "lbfgs" uses all the rows in each step, and suits small tables.
    dropout : float, default=0.0
        The chance that a hidden unit is left out for a row in training.
    standardize : bool, default=True
        Whether to train on columns of mean 0 and variance 1. `coefs_` apply to raw columns anyway.
    alpha : float, default=1e-4
        The strength of the L2 penalty on the weights.
    batch_size : int or "auto", default="auto"
        The number of rows in each step. "auto" is 200.
    max_iter : int, default=200
        The most epochs, which are passes over the rows.
    tol : float, default=1e-4
        The least fall in the loss that counts as progress.
    n_iter_no_change : int, default=10
        The loss has levelled off after more than this many epochs without progress.
    early_stopping : bool, default=False
        Whether to judge progress on validation rows, and keep the best epoch's weights.
    validation_fraction : float, default=0.1
        The share of the rows that `early_stopping` sets aside.
    random_state : int, RandomState or Generator, optional
        Fixes the first weights and every other random choice.
    verbose : bool, default=False
        Whether to show progress on standard error.
    learning_rate_init : float, default=0.001
        The first learning rate of "adam" and "sgd".
    learning_rate : "constant", "invscaling" or "adaptive", default="constant"
        For "sgd". "adaptive" divides the rate by 5 whenever the loss levels off.
    power_t : float, default=0.5
        "invscaling" divides the rate by this power of the number of rows seen.
    momentum : float, default=0.9
        The share of its last step that "sgd" repeats.
    nesterovs_momentum : bool, default=True
        Whether that momentum looks one step ahead.
    beta_1, beta_2 : float, default=0.9 and 0.999
        How slowly Adam forgets its means of the gradient and of its square.
    epsilon : float, default=1e-8
        What Adam adds to a denominator to keep it above zero.
    max_fun : int, default=15000
        The most evaluations of the loss by "lbfgs".
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new order.
    warm_start : bool, default=False
        Whether `fit` goes on from the last fit's weights.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        The weight matrix and the biases of each layer.
    loss_curve_ : list of float
        The training loss of each epoch.
    best_loss_ : float or None
        The least of those, or None with `early_stopping`.
    loss_ : float
        The training loss of the last epoch.
    n_iter_ : int
        The number of epochs in the last call.
    converged_ : bool
        Whether the loss levelled off before `max_iter`.
    gradient_norms_ : ndarray of shape (n_epochs, n_weight_matrices)
        The size of each layer's gradient in each epoch.
    validation_scores_ : list of float or None
        Each epoch's score on the validation rows, if there are any.
    best_validation_score_ : float or None
        The score of the epoch that `early_stopping` kept.
    activation_ : str
        The activation that the weights were trained with.
    caveat_ : str
        What to bear in mind about the certificate's figure, if anything.
    known_rows_ : dict
        Fingerprints by which `verify` recognises the training and validation rows.
    n_layers_ : int
        The number of layers, counting the inputs and the outputs.
    n_outputs_ : int
        The number of output units.
    out_activation_ : str
        The function that they apply.
    t_ : int
        The number of rows seen in training, over all epochs.
    several_samples_ : bool
        Whether an earlier call trained these weights on other rows.
    training_, moments_ : dict
        The optimiser's state and the columns' scaling, from which a later call goes on.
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
        if not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} differs from the model's, {self.classes_!r}.")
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
            self, X, y, sample_weight, reset=reset, target=target, classes=classes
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
        self._require_array("classes_", (max(self.n_outputs_, 2),), LABELS)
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
    hidden_layer_sizes : sequence of int, default=(100,)
        The number of units in each hidden layer.
    activation : "relu", "tanh", "logistic" or "identity", default="relu"
        The function that each hidden unit applies.
    solver : "adam", "sgd" or "lbfgs", default="adam"
        The optimiser. "lbfgs" uses all the rows in each step, and suits small tables.
    dropout : float, default=0.0
        The chance that a hidden unit is left out for a row in training.
    standardize : bool, default=True
        Whether to train on columns of mean 0 and variance 1. `coefs_` apply to raw columns anyway.
    alpha : float, default=1e-4
        The strength of the L2 penalty on the weights.
    batch_size : int or "auto", default="auto"
        The number of rows in each step. "auto" is 200.
    max_iter : int, default=200
        The most epochs, which are passes over the rows.
    tol : float, default=1e-4
        The least fall in the loss that counts as progress.
    n_iter_no_change : int, default=10
        The loss has levelled off after more than this many epochs without progress.
    early_stopping : bool, default=False
        Whether to judge progress on validation rows, and keep the best epoch's weights.
    validation_fraction : float, default=0.1
        The share of the rows that `early_stopping` sets aside.
    random_state : int, RandomState or Generator, optional
        Fixes the first weights and every other random choice.
    verbose : bool, default=False
        Whether to show progress on standard error.
    learning_rate_init : float, default=0.001
        The first learning rate of "adam" and "sgd".
    learning_rate : "constant", "invscaling" or "adaptive", default="constant"
        For "sgd". "adaptive" divides the rate by 5 whenever the loss levels off.
    power_t : float, default=0.5
        "invscaling" divides the rate by this power of the number of rows seen.
    momentum : float, default=0.9
        The share of its last step that "sgd" repeats.
    nesterovs_momentum : bool, default=True
        Whether that momentum looks one step ahead.
    beta_1, beta_2 : float, default=0.9 and 0.999
        How slowly Adam forgets its means of the gradient and of its square.
    epsilon : float, default=1e-8
        What Adam adds to a denominator to keep it above zero.
    max_fun : int, default=15000
        The most evaluations of the loss by "lbfgs".
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new order.
    warm_start : bool, default=False
        Whether `fit` goes on from the last fit's weights.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        The weight matrix and the biases of each layer.
    loss_curve_ : list of float
        The training loss of each epoch.
    best_loss_ : float or None
        The least of those, or None with `early_stopping`.
    loss_ : float
        The training loss of the last epoch.
    n_iter_ : int
        The number of epochs in the last call.
    converged_ : bool
        Whether the loss levelled off before `max_iter`.
    gradient_norms_ : ndarray of shape (n_epochs, n_weight_matrices)
        The size of each layer's gradient in each epoch.
    validation_scores_ : list of float or None
        Each epoch's score on the validation rows, if there are any.
    best_validation_score_ : float or None
        The score of the epoch that `early_stopping` kept.
    activation_ : str
        The activation that the weights were trained with.
    caveat_ : str
        What to bear in mind about the certificate's figure, if anything.
    known_rows_ : dict
        Fingerprints by which `verify` recognises the training and validation rows.
    n_layers_ : int
        The number of layers, counting the inputs and the outputs.
    n_outputs_ : int
        The number of output units.
    out_activation_ : str
        The function that they apply.
    t_ : int
        The number of rows seen in training, over all epochs.
    several_samples_ : bool
        Whether an earlier call trained these weights on other rows.
    training_, moments_ : dict
        The optimiser's state and the columns' scaling, from which a later call goes on.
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
