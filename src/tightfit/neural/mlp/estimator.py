"""Fitting a multilayer perceptron, in one call or in many."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from tightfit.core.data import check_rows, check_training_data
from tightfit.core.parameters import check_choice, check_flag, check_integer, check_number
from tightfit.core.types import Array, Data
from tightfit.neural.base import Network, check_fraction, new_seed
from tightfit.neural.holdout import Sample
from tightfit.neural.problem.layers import NUMPY, shapes
from tightfit.neural.problem.supervised import Supervised, linear_outputs, row_losses
from tightfit.neural.scaling import Scaling, column_moments, to_raw_units, to_scaled_units
from tightfit.neural.training.batches import TrainingRows
from tightfit.neural.training.state import Settings, Task, Training
from tightfit.numerics.moments import Moments

_AUTO_BATCH_SIZE = 200


class MultilayerPerceptron(Network):
    """`coefs_` apply to raw columns. `training_` has the same network in scaled units."""

    n_outputs_: int
    out_activation_: str
    training_: dict[str, Any]
    # The moments of all the rows seen so far, of "X" and of a regressor's "y", if standardised.
    moments_: dict[str, dict[str, Any]]

    def __init__(
        self,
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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun
        self.dropout = dropout
        self.standardize = standardize

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        X_val: Data = None,
        y_val: Data = None,
        sample_weight_val: Data = None,
    ) -> Self:
        """Train for at most `max_iter` epochs.

        `X_val` and `y_val` are scored after each epoch. With `early_stopping` they take the place
        of `validation_fraction`.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        resume = check_flag("warm_start", self.warm_start) and hasattr(self, "coefs_")
        sample = self._sample(X, y, sample_weight, reset=not resume)
        given = None if X_val is None else self._sample(X_val, y_val, sample_weight_val)
        return self._fit(sample, given, resume=resume, one_pass=False)

    def _partial_fit(self, X: Data, y: Data, sample_weight: Data, classes: Data = None) -> Self:
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        resume = hasattr(self, "coefs_")
        sample = self._sample(X, y, sample_weight, reset=not resume, classes=classes)
        return self._fit(sample, None, resume=resume, one_pass=True)

    def _encode(self, y: Array, weight: Array, reset: bool, classes: Data) -> Array:
        """y as columns of numbers. To `reset` is to set `n_outputs_` and `out_activation_`."""
        raise NotImplementedError

    def _score(self, z: Array, sample: Sample) -> float:
        """What `score` gives, from the linear outputs."""
        raise NotImplementedError

    def _sample(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool = False, classes: Data = None
    ) -> Sample:
        X, y, weight = check_training_data(
            self, X, y, sample_weight, reset=reset, multi_output=True
        )
        return Sample.of(X, self._encode(y, weight, reset, classes), weight)

    def _fit(self, sample: Sample, given: Sample | None, *, resume: bool, one_pass: bool) -> Self:
        settings = self._settings()
        sizes = [self.n_features_in_, *self._hidden_sizes(), self.n_outputs_]
        state = self._resumed(sizes) if resume else self._started(sizes)
        is_coded = self.out_activation_ in ("softmax", "logistic") and sample.y.shape[1] == 1
        strata = sample.y[:, 0] if is_coded else None
        trained_on = self.known_rows_["training"] if resume else None
        training, validation = self._set_aside(sample, given, state.seed, strata)
        if trained_on != self.known_rows_["training"]:
            self.several_samples_ = resume
            self._observe(training)
        rows = self.known_rows_["training"], self.known_rows_["validation"]
        state.begin(repr((rows, settings, self.dropout)))
        state.stopped &= not one_pass

        task = self._task(training, validation)
        progress = self._train(state, task, settings, 1 if one_pass else self.max_iter)
        weights = to_raw_units(state.kept, *self._scalings())
        self.coefs_, self.intercepts_ = weights[::2], weights[1::2]
        self.training_, self.n_layers_, self.t_ = vars(state), len(sizes), state.rows_seen
        self.best_loss_ = None if settings.early_stopping else float(state.losses.min())
        if validation is not None and self.several_samples_:
            self.caveat_ += " An earlier call trained on other rows, which may include these."
        self._finish(training, validation, progress)
        if all(scaling.scale.any() for scaling in self._scalings()):
            self._warn_if_gradients_vanished()
        return self

    def _settings(self) -> Settings:
        solver = check_choice("solver", self.solver, ("adam", "sgd", "lbfgs"))
        schedules = ("constant", "invscaling", "adaptive")
        schedule = check_choice("learning_rate", self.learning_rate, schedules)
        momentum = check_number("momentum", self.momentum, at_least=0, at_most=1)
        nesterov = check_flag("nesterovs_momentum", self.nesterovs_momentum)
        check_flag("standardize", self.standardize)
        if check_fraction("dropout", self.dropout) and solver == "lbfgs":
            raise ValueError("dropout needs solver='adam' or 'sgd', not 'lbfgs'.")
        settings = Settings(
            rule=solver,
            schedule="constant",
            power_t=check_number("power_t", self.power_t, at_least=0),
            beta_1=check_fraction("beta_1", self.beta_1),
            beta_2=check_fraction("beta_2", self.beta_2),
            epsilon=check_number("epsilon", self.epsilon, above=0),
            shuffle=check_flag("shuffle", self.shuffle),
            max_fun=check_integer("max_fun", self.max_fun, at_least=1),
            **self._common_settings(_AUTO_BATCH_SIZE, self.learning_rate_init),
        )
        if solver == "sgd":
            rule = "nesterov" if nesterov else "momentum"
            return replace(settings, rule=rule, schedule=schedule, beta_1=momentum)
        return settings

    def _started(self, sizes: list[int]) -> Training:
        self.moments_, seed = {}, new_seed(self.random_state)
        return Training(seed, self._initial_weights(seed, sizes))

    def _resumed(self, sizes: list[int]) -> Training:
        fitted = [array.shape for array in self._weights], self.activation_, bool(self.moments_)
        if fitted != (shapes(sizes), self.activation, self.standardize):
            raise ValueError(
                "hidden_layer_sizes, activation and standardize cannot change once training has "
                "begun. Fit afresh, with warm_start=False."
            )
        state, scalings = Training(**self.training_), self._scalings()
        published = to_raw_units(state.kept, *scalings)
        if not all(map(partial(np.allclose, rtol=1e-12, atol=0), published, self._weights)):
            # The caller has set coefs_ or intercepts_.
            state.weights = to_scaled_units(self._weights, *scalings)
            state.best_weights, state.occasion = None, ""
        return state

    def _observe(self, sample: Sample) -> None:
        """Let the scaling follow all the rows so far: the first batch may be a single row."""
        parts = {"X": sample.X} if self.standardize else {}
        if self.standardize and self.out_activation_ in ("identity", "exp"):
            parts["y"] = sample.y
        found = {name: column_moments(part, sample.weight, name) for name, part in parts.items()}
        for name, earlier in self.moments_.items():
            found[name] += Moments(**earlier)
        self.moments_ = {name: vars(moments) for name, moments in found.items()}

    def _scalings(self) -> tuple[Scaling, Scaling]:
        """Of the inputs, and of the linear outputs."""
        seen = {name: Moments(**fields) for name, fields in self.moments_.items()}
        inputs, outputs = Scaling.identity(self.n_features_in_), Scaling.identity(self.n_outputs_)
        if "X" in seen:
            inputs = Scaling.standard(seen["X"])
        if "y" in seen and self.out_activation_ == "exp":
            mean = seen["y"].mean
            outputs = outputs._replace(offset=np.log(np.where(mean > 0, mean, 1)))
        elif "y" in seen:
            outputs = Scaling.standard(seen["y"])
        return inputs, outputs

    def _task(self, training: Sample, validation: Sample | None) -> Task:
        (inputs, outputs), output = self._scalings(), self.out_activation_
        n_hidden, dropout = sum(self._hidden_sizes()), self.dropout
        counted = np.ones(self.n_outputs_)

        def scaled(y: Array) -> Array:
            if output == "exp":
                return np.asarray(y / np.exp(outputs.offset))
            return outputs.apply(y) if output == "identity" else y

        def masks(rng: np.random.Generator, n_rows: int) -> Array:
            kept = rng.random((n_rows, n_hidden), np.float32) >= dropout
            return kept * np.float32(1 / (1 - dropout))

        def validate(rows: Sample, weights: list[Array]) -> tuple[float, float]:
            with np.errstate(over="ignore", invalid="ignore"):
                z = linear_outputs(to_raw_units(weights, inputs, outputs), rows.X, self.activation)
                losses = row_losses(NUMPY, output, outputs.apply(z), scaled(rows.y))
                return self._score(z, rows), float(np.average(losses, weights=rows.weight))

        return Task(
            Supervised(self.activation, output),
            TrainingRows(training.X, inputs, scaled(training.y), training.weight, counted),
            noise=masks if dropout else None,
            validate=None if validation is None else partial(validate, validation),
        )

    def _outputs(self, X: Data) -> Array:
        X = check_rows(self, X)
        return linear_outputs(self._weights, X, self.activation_)

    def _check_state(self) -> None:
        sizes = [self.n_features_in_, *map(len, self.intercepts_[:-1]), self.n_outputs_]
        self._check_layers(shapes(sizes))
        Training(**self.training_).check(shapes(sizes))
        if [scaling.scale.shape for scaling in self._scalings()] != [(sizes[0],), (sizes[-1],)]:
            raise ValueError("moments_ does not fit the network's layers")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def has_partial_fit(model: MultilayerPerceptron) -> bool:
    """Raise AttributeError for the one solver that needs all the rows at once."""
    if model.solver == "lbfgs":
        raise AttributeError("partial_fit needs solver='adam' or 'sgd', not 'lbfgs'.")
    return True
