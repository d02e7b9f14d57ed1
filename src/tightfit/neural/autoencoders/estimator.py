"""What the autoencoders share: scaling, the fit, and the way to the latent space and back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from tightfit.core.data import canonical, check_rows, check_weights
from tightfit.core.parameters import check_flag, check_integer
from tightfit.core.types import Array, Data, Matrix
from tightfit.neural.base import Network, new_seed
from tightfit.neural.draws import Draws
from tightfit.neural.holdout import Sample
from tightfit.neural.problem.autoencoding import Reconstruction
from tightfit.neural.problem.layers import NUMPY, Batch, in_blocks, shapes
from tightfit.neural.scaling import Scaling, column_moments
from tightfit.neural.training.batches import TrainingRows
from tightfit.neural.training.state import Settings, Task, Training
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate

# A small table gets small batches, or its epochs would hold too few steps.
_FEW_ROWS, _SMALL_BATCH, _LARGE_BATCH = 4096, 32, 128
# Adam moves each weight by about the rate, and so a unit by the rate times its inputs.
_RATE_TIMES_WIDTH, _RATES = 0.25, (1e-3, 3e-2)


class EncoderDecoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Network):
    """`coefs_` are the encoder's layers and then the decoder's, for (X − offset_) / scale_."""

    n_components_: int
    offset_: Array
    scale_: Array

    # The encoder's outputs for each latent dimension.
    _heads = 1

    def __init__(
        self,
        n_components: int = 2,
        *,
        hidden_layer_sizes: Any = (256, 64),
        activation: str = "relu",
        standardize: bool = False,
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float | str = "auto",
        max_iter: int = 200,
        tol: float = 1e-4,
        n_iter_no_change: float = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.standardize = standardize
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Data, y: Data = None, sample_weight: Data = None, *, X_val: Data = None
    ) -> Self:
        """Train for at most `max_iter` epochs. y is ignored.

        `X_val` is scored after each epoch. With `early_stopping` it takes the place of
        `validation_fraction`.
        """
        sample = self._sample(X, None, sample_weight, reset=True)
        given = None if X_val is None else self._sample(X_val, None, None)
        self.n_components_ = check_integer("n_components", self.n_components, at_least=1)
        self.activation_ = self.activation
        settings = self._settings(int(np.count_nonzero(sample.weight)))
        seed = new_seed(self.random_state)

        training, validation = self._set_aside(sample, given, seed)
        self.offset_, self.scale_ = scaling = self._find_scaling(training)
        layers = self._initial_weights(seed, *self._stacks(self._hidden_sizes()))
        state = Training(seed, layers + self._initial_extras())
        task = self._task(TrainingRows(training.X, scaling, None, training.weight, self._counted))
        if validation is not None:
            task = replace(task, validate=self._validator(task, validation))
        progress = self._train(state, task, settings, self.max_iter)

        weights = [array.astype(np.float64) for array in state.kept]
        self.coefs_, self.intercepts_ = weights[: len(layers) : 2], weights[1 : len(layers) : 2]
        self._adopt(weights[len(layers) :], state.terms, training)
        self._finish(training, validation, progress)
        if self.scale_.any():
            self._warn_if_gradients_vanished()
        return self

    def transform(self, X: Data) -> Array:
        """The rows' coordinates in the latent space."""
        return self._map_scaled(self._latent, check_rows(self, X))

    def inverse_transform(self, X: Data) -> Array:
        """The rows, in the original units, that these latent coordinates stand for."""
        check_is_fitted(self)
        Z = check_array(X, dtype=np.float64)
        if Z.shape[1] != self.n_components_:
            raise ValueError(f"X has {Z.shape[1]} columns, for {self.n_components_} components.")
        return in_blocks(lambda rows: self._restored(Z[rows]), len(Z), self._width)

    def reconstruction_error(self, X: Data) -> Array:
        """Each row's mean squared distance from its reconstruction, in the original units."""
        return self._squared_errors(check_rows(self, X))

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """The loss that the certificate reports, negated so that more is better."""
        check_is_fitted(self)
        return -self._measure(self._sample(X, None, sample_weight), "given").value

    @property
    def _objective(self) -> Reconstruction:
        return Reconstruction(self.activation_)

    def _initial_extras(self) -> list[Array]:
        """The weights that are no layer's. This is also where a model checks its own settings."""
        return []

    def _task(self, rows: TrainingRows) -> Task:
        return Task(self._objective, rows)

    def _adopt(self, extras: list[Array], terms: Array, training: Sample) -> None:
        """Publish what is particular to a model. `terms` has a row for each epoch."""

    def _latent(self, scaled: Array) -> Array:
        return np.asarray(self._objective.encode(np, self._weights, scaled))

    def _decoded(self, Z: Array) -> Array:
        return np.asarray(self._objective.decode(np, self._weights, Z))

    @property
    def _counted(self) -> Array:
        """1 for each column that the loss includes."""
        return np.ones(self.n_features_in_)

    def _draws(self, sample: Sample) -> Draws:
        rows = np.flatnonzero(sample.weight)
        return Draws(rows, sample.weight[rows])

    def _find_scaling(self, sample: Sample) -> Scaling:
        """One scale for all columns keeps their distances, and so what PCA would see."""
        offset, scale = Scaling.standard(column_moments(sample.X, sample.weight))
        if not self.standardize and scale.any():
            typical = scale.max() * np.sqrt(np.mean((scale / scale.max()) ** 2))
            scale = np.where(scale > 0, typical, 0.0)
        return Scaling(offset, scale)

    def _measure(self, sample: Sample, source: Source, **details: Any) -> Certificate:
        errors = self._squared_errors(sample.X)
        metric = "mean squared reconstruction error"
        return mean_estimate(errors, sample.weight, metric, source, **details)

    def _sample(self, X: Data, y: Data, sample_weight: Data, *, reset: bool = False) -> Sample:
        X = validate_data(self, X, reset=reset, dtype=(np.float64, np.float32), accept_sparse="csr")
        n_rows = X.shape[0]
        return Sample.of(canonical(X), np.empty((n_rows, 0)), check_weights(sample_weight, n_rows))

    def _settings(self, n_rows: int) -> Settings:
        check_flag("standardize", self.standardize)
        rate = self.learning_rate_init
        if rate == "auto":
            widest = max(self._stacks(self._hidden_sizes())[0])
            rate = float(np.clip(_RATE_TIMES_WIDTH / widest, *_RATES))
        batch_size = _SMALL_BATCH if n_rows < _FEW_ROWS else _LARGE_BATCH
        return Settings(schedule="adaptive", **self._common_settings(batch_size, rate))

    def _stacks(self, hidden: list[int]) -> tuple[list[int], list[int]]:
        """The sizes of the encoder's layers, and of the decoder's."""
        d, k = self.n_features_in_, self.n_components_
        return [d, *hidden, self._heads * k], [k, *reversed(hidden), d]

    def _validator(
        self, task: Task, sample: Sample
    ) -> Callable[[list[Array]], tuple[float, float]]:
        draws = self._draws(sample)

        def validate(weights: list[Array]) -> tuple[float, float]:
            with np.errstate(over="ignore", invalid="ignore"):
                losses = self._terms(weights, sample.X, draws) @ (task.watched or task.strengths)
                loss = float(np.average(losses, weights=draws.weight))
            return -loss, loss

        return validate

    def _terms(self, weights: list[Array], X: Matrix, draws: Draws) -> Array:
        """The objective's terms in scaled units, a column for each."""
        scaling = Scaling(self.offset_, self.scale_)

        def terms(part: slice) -> Array:
            noise = None if draws.noise is None else draws.noise[part]
            batch = Batch(scaling.apply(X[draws.rows[part]]), noise=noise, counted=self._counted)
            return np.column_stack(self._objective.terms(NUMPY, weights, batch))

        return in_blocks(terms, len(draws.rows), max(max(array.shape) for array in weights))

    def _map_scaled(self, function: Callable[[Array], Array], X: Matrix) -> Array:
        scaling = Scaling(self.offset_, self.scale_)
        return in_blocks(lambda rows: function(scaling.apply(X[rows])), X.shape[0], self._width)

    def _restored(self, Z: Array) -> Array:
        return np.asarray(self._decoded(Z) * self.scale_ + self.offset_)

    def _squared_errors(self, X: Matrix) -> Array:
        def errors(rows: slice) -> Array:
            restored = self._restored(self._map_scaled(self._latent, X[rows]))
            return np.asarray(((restored - dense(X[rows])) ** 2).mean(axis=1))

        return in_blocks(errors, X.shape[0], self._width)

    @property
    def _width(self) -> int:
        return int(max(max(W.shape) for W in self.coefs_))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _check_state(self) -> None:
        check_integer("n_components_", self.n_components_, at_least=1)
        hidden = [len(bias) for bias in self.intercepts_[: len(self.intercepts_) // 2 - 1]]
        self._check_layers([shape for sizes in self._stacks(hidden) for shape in shapes(sizes)])
        for name in ("offset_", "scale_"):
            self._require_array(name, (self.n_features_in_,))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
