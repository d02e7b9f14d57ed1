"""A multilayer perceptron for numbers."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if

from tightfit.core.parameters import check_choice
from tightfit.core.types import Array, Data
from tightfit.neural.holdout import Sample
from tightfit.neural.mlp.estimator import MultilayerPerceptron, has_partial_fit
from tightfit.neural.problem.layers import NUMPY
from tightfit.neural.problem.supervised import linear_outputs, row_losses
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate, r2_estimate

_OUTPUTS = {"squared_error": "identity", "poisson": "exp"}


class MLPRegressor(RegressorMixin, MultilayerPerceptron):
    """A network that minimises half the squared error, or half the Poisson deviance, plus L2.

    It takes one target or several. With `standardize`, training sees targets of variance 1 (of
    mean 1 for `loss="poisson"`), and `loss_curve_` and `tol` are in those units. The other
    parameters and attributes are those of `MLPClassifier`.
    """

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        standardize: bool = True,
    ) -> None:
        self.loss = loss
        super().__init__(
            hidden_layer_sizes,
            activation,
            solver=solver,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate=learning_rate,
            learning_rate_init=learning_rate_init,
            power_t=power_t,
            max_iter=max_iter,
            shuffle=shuffle,
            random_state=random_state,
            tol=tol,
            verbose=verbose,
            warm_start=warm_start,
            momentum=momentum,
            nesterovs_momentum=nesterovs_momentum,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon,
            n_iter_no_change=n_iter_no_change,
            max_fun=max_fun,
            dropout=dropout,
            standardize=standardize,
        )

    @available_if(has_partial_fit)
    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Train for one pass over these rows."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Data) -> Array:
        """The targets, in their own units."""
        predicted = self._means(self._outputs(X))
        return predicted[:, 0] if self.n_outputs_ == 1 else predicted

    def _means(self, z: Array) -> Array:
        return np.exp(z) if self.out_activation_ == "exp" else z

    def _encode(self, y: Array, weight: Array, reset: bool, classes: Data) -> Array:
        y = check_array(dense(y), ensure_2d=False, dtype=np.float64, input_name="y")
        y = y.reshape(len(y), -1)
        if reset:
            self.n_outputs_ = y.shape[1]
            self.out_activation_ = _OUTPUTS[check_choice("loss", self.loss, _OUTPUTS)]
        if self.out_activation_ != _OUTPUTS.get(self.loss):
            raise ValueError("loss has changed since training began. Fit afresh.")
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} targets, but the model has {self.n_outputs_}.")
        if self.out_activation_ == "exp" and (least := y[weight > 0].min()) < 0:
            raise ValueError(f"loss='poisson' needs targets of at least 0; y has {least:g}.")
        return y

    def _score(self, z: Array, sample: Sample) -> float:
        return r2_estimate(sample.y, self._means(z), sample.weight, "given").value

    def _measure(self, sample: Sample, source: Source, **details: Any) -> Certificate:
        z = linear_outputs(self._weights, sample.X, self.activation_)
        losses = 2 * row_losses(NUMPY, self.out_activation_, z, sample.y) / self.n_outputs_
        metric = "Poisson deviance" if self.out_activation_ == "exp" else "mean squared error"
        details["r2"] = self._score(z, sample)
        return mean_estimate(losses, sample.weight, metric, source, **details)

    def _check_state(self) -> None:
        check_choice("out_activation_", self.out_activation_, _OUTPUTS.values())
        super()._check_state()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
