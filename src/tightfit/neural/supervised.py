"""What the multilayer perceptrons share: their scaling, and a fit in one call or in many."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, is_regressor

from tightfit.core.data import TrainingData, check_rows, draw_seed
from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, POSITIVE, choice, number
from tightfit.core.types import Array, Data
from tightfit.neural.base import FRACTION, Network
from tightfit.neural.problem import Supervised, linear_outputs, row_losses, shapes
from tightfit.neural.scaling import Scaler, column_moments, to_raw_units, to_scaled_units
from tightfit.neural.training import FitState, Task, TrainingRows, TrainingSettings
from tightfit.numerics.moments import Moments

_AUTO_BATCH_SIZE = 200
# On wide data a regressor fits its rows without undoing its random start, which spoils new ones.
_REGRESSORS_LAST_LAYER = 0.1
_PASSED_ON = ("power_t", "beta_2", "epsilon", "shuffle", "max_fun")


@dataclass(eq=False, repr=False, kw_only=True)
class MultilayerPerceptron(MultiOutputMixin, Network):
    """`coefs_` apply to raw columns. `training_` has the same network in scaled units.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100,)
        The number of units in each hidden layer.
    solver : "adam", "sgd" or "lbfgs", default="adam"
        The optimiser. "lbfgs" uses all the rows in each step, and suits small tables.
    dropout : float, default=0.0
        The chance that a hidden unit is left out for a row in training.
    standardize : bool, default=True
        Whether to centre each column, and scale it to a variance of its share of non-zero values.
        `coefs_` apply to raw columns anyway.
    batch_size : int or "auto", default="auto"
        The number of rows in each step. "auto" is 200.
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
    """

    solver: str = "adam"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    shuffle: bool = True
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    max_fun: int = 15000
    dropout: float = 0.0
    standardize: bool = True

    n_outputs_: int = field(init=False)
    out_activation_: str = field(init=False)
    training_: dict[str, Any] = field(init=False)
    # The moments of all the rows seen so far, if standardised: of "X", "X != 0" and a numeric "y".
    moments_: dict[str, dict[str, Any]] = field(init=False)

    _parameter_rules: ClassVar = {
        "solver": choice("adam", "sgd", "lbfgs"),
        "learning_rate": choice("constant", "invscaling", "adaptive"),
        "power_t": NON_NEGATIVE,
        "momentum": number(at_least=0, at_most=1),
        "max_fun": COUNT,
        **dict.fromkeys(["learning_rate_init", "epsilon"], POSITIVE),
        **dict.fromkeys(["beta_1", "beta_2", "dropout"], FRACTION),
        **dict.fromkeys(["shuffle", "nesterovs_momentum"], FLAG),
    }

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

        Parameters
        ----------
        X_val, y_val, sample_weight_val : array-like, optional
            Validation rows with their targets and weights, which are scored after each epoch. With
            `early_stopping` they take the place of `validation_fraction`.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        resume = self.warm_start and self._can_resume()
        data = self._data(X, y, sample_weight, reset=not resume)
        given = None if X_val is None else self._data(X_val, y_val, sample_weight_val)
        return self._fit(data, given, resume=resume, one_pass=False)

    def _partial_fit(self, X: Data, y: Data, sample_weight: Data, classes: Data = None) -> Self:
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        resume = self._can_resume()
        data = self._data(X, y, sample_weight, reset=not resume, classes=classes)
        return self._fit(data, None, resume=resume, one_pass=True)

    def _can_resume(self) -> bool:
        if hasattr(self, "coefs_") and not hasattr(self, "training_"):
            raise ValueError(
                "coefs_ was set before the first fit. Call fit or partial_fit once, and then set "
                "coefs_ and intercepts_."
            )
        return hasattr(self, "coefs_")

    def _data(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool = False, classes: Data = None
    ) -> TrainingData:
        """To `reset` is also to set `n_outputs_` and `out_activation_`."""
        raise NotImplementedError

    def _score(self, z: Array, data: TrainingData) -> float:
        """What `score` gives, from the linear outputs."""
        raise NotImplementedError

    def _fit(
        self, data: TrainingData, given: TrainingData | None, *, resume: bool, one_pass: bool
    ) -> Self:
        settings = self._solver_settings()
        sizes = [self.n_features_in_, *self._hidden_sizes(), self.n_outputs_]
        if resume:
            state = self._resumed(sizes)
        else:
            self.moments_, seed = {}, draw_seed(self.random_state)
            state = FitState(seed, self._initial_weights(seed, sizes))
            for array in state.weights[-2:] if is_regressor(self) else ():
                array *= _REGRESSORS_LAST_LAYER
        trained_on = self.known_rows_["training"] if resume else None
        training, validation = self._set_aside(data, given, state.seed)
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
        self._finish(given or data, training, validation, progress)
        if all(scaling.scale.any() for scaling in self._scalings()):
            self._warn_if_gradients_vanished()
        return self

    def _solver_settings(self) -> TrainingSettings:
        if self.dropout and self.solver == "lbfgs":
            raise ValueError("dropout needs solver='adam' or 'sgd', not 'lbfgs'.")
        sgd, momentum = self.solver == "sgd", "nesterov" if self.nesterovs_momentum else "momentum"
        return self._settings(
            _AUTO_BATCH_SIZE,
            self.learning_rate_init,
            rule=momentum if sgd else self.solver,
            schedule=self.learning_rate if sgd else "constant",
            beta_1=self.momentum if sgd else self.beta_1,
            **{name: getattr(self, name) for name in _PASSED_ON},
        )

    def _resumed(self, sizes: list[int]) -> FitState:
        fitted = [array.shape for array in self._weights], self.activation_, bool(self.moments_)
        if fitted != (shapes(sizes), self.activation, self.standardize):
            raise ValueError(
                "hidden_layer_sizes, activation and standardize cannot change once training has "
                "begun. Fit afresh, with warm_start=False."
            )
        state, scalings = FitState(**self.training_), self._scalings()
        published = to_raw_units(state.kept, *scalings)
        if not all(map(partial(np.allclose, rtol=1e-12, atol=0), published, self._weights)):
            # The caller has set coefs_ or intercepts_.
            state.weights = to_scaled_units(self._weights, *scalings)
            state.best_weights, state.setup = None, ""
        return state

    def _observe(self, data: TrainingData) -> None:
        """Let the scaling follow all the rows so far: the first batch may be a single row."""
        parts = {"X": data.X, "X != 0": data.X != 0} if self.standardize else {}
        if self.standardize and self.out_activation_ in ("identity", "exp"):
            parts["y"] = data.y
        found = {name: column_moments(part, data.weight, name) for name, part in parts.items()}
        if self.moments_:
            found = {name: found[name] + Moments(**seen) for name, seen in self.moments_.items()}
        self.moments_ = {name: vars(moments) for name, moments in found.items()}

    def _scalings(self) -> tuple[Scaler, Scaler]:
        """Of the inputs, and of the linear outputs."""
        seen = {name: Moments(**fields) for name, fields in self.moments_.items()}
        inputs, outputs = Scaler.identity(self.n_features_in_), Scaler.identity(self.n_outputs_)
        if "X" in seen:
            inputs = Scaler.standard(seen["X"])
        if "X != 0" in seen:
            # At a variance of 1, rare words and categories would dwarf the other columns.
            used = seen["X != 0"].mean
            inputs = inputs._replace(scale=inputs.scale / np.sqrt(np.where(used > 0, used, 1)))
        if "y" in seen and self.out_activation_ == "exp":
            mean = seen["y"].mean
            outputs = outputs._replace(offset=np.log(np.where(mean > 0, mean, 1)))
        elif "y" in seen:
            outputs = Scaler.standard(seen["y"])
        return inputs, outputs

    def _task(self, training: TrainingData, validation: TrainingData | None) -> Task:
        (inputs, outputs), output = self._scalings(), self.out_activation_
        n_hidden, dropout = sum(self._hidden_sizes()), self.dropout

        def scaled(y: Array) -> Array:
            y = y.reshape(len(y), -1)
            if output == "exp":
                return np.asarray(y / np.exp(outputs.offset))
            return outputs.apply(y) if output == "identity" else y

        def masks(rng: np.random.Generator, n_rows: int) -> Array:
            kept = rng.random((n_rows, n_hidden), np.float32) >= dropout
            return kept * np.float32(1 / (1 - dropout))

        def validate(rows: TrainingData, weights: list[Array]) -> tuple[float, float]:
            z = linear_outputs(to_raw_units(weights, inputs, outputs), rows.X, self.activation)
            losses = row_losses(output, outputs.apply(z), scaled(rows.y))
            return self._score(z, rows), float(np.average(losses, weights=rows.weight))

        return Task(
            Supervised(self.activation, output),
            TrainingRows(training.X, inputs, scaled(training.y), training.weight),
            noise=masks if dropout else None,
            validate=None if validation is None else partial(validate, validation.present()),
        )

    def _outputs(self, X: Data) -> Array:
        X = check_rows(self, X)
        return linear_outputs(self._weights, X, self.activation_)

    def _check_state(self) -> None:
        sizes = [self.n_features_in_, *map(len, self.intercepts_[:-1]), self.n_outputs_]
        self._check_layers(shapes(sizes))
        state = FitState(**self.training_)
        for arrays in (state.weights, state.kept, *state.averages):
            if [array.shape for array in arrays] != shapes(sizes):
                raise ValueError("training_ does not fit the network's layers")
        if [scaling.scale.shape for scaling in self._scalings()] != [(sizes[0],), (sizes[-1],)]:
            raise ValueError("moments_ does not fit the network's layers")
