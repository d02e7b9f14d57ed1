"""The plain autoencoder, on which the others build: scaling, the fit, and the latent space."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import TrainingData, check_matrix, check_rows, draw_seed, read_training_data
from tightfit.core.parameters import COUNT, POSITIVE, choice
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data, Matrix
from tightfit.neural.autoencoders.problem import Batch, Reconstruction
from tightfit.neural.base import Network
from tightfit.neural.problem import in_blocks, shapes
from tightfit.neural.scaling import Scaler, column_moments
from tightfit.neural.training import FitState, Task, TrainingRows
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate

# A small table gets small batches, or its epochs would hold too few steps.
_FEW_ROWS, _SMALL_BATCH, _LARGE_BATCH = 4096, 32, 128
# Adam moves each weight by about the rate, and so a unit by the rate times its inputs.
_RATE_TIMES_WIDTH, _RATES = 0.25, (1e-3, 3e-2)


@dataclass(eq=False, repr=False)
class Autoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Network):
    """A network that squeezes rows through `n_components` numbers, with least squared error.

    Without hidden layers it finds PCA's subspace.

    Parameters
    ----------
    n_components : int, default=2
        The number of latent coordinates.
    hidden_layer_sizes : sequence of int, default=(256, 64)
        The encoder's hidden layers, which the decoder mirrors. With none, both are linear.
    standardize : bool, default=False
        Whether each column gets a variance of 1. Otherwise all are centred and share one scale.
    learning_rate_init : float or "auto", default="auto"
        Adam's first rate, which is divided by 5 whenever the loss levels off.
    batch_size : int or "auto", default="auto"
        The number of rows in each step. "auto" is 32, or 128 from 4,096 rows on.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        The weights and biases of the encoder's layers, and then of the decoder's.
    offset_, scale_ : ndarray of shape (n_features,)
        The network sees (X − offset_) / scale_, and 0 for a constant column.
    n_components_ : int
        The number of latent coordinates.
    loss_curve_ : list of float
        The training loss of each epoch, about the share of the variance that is missed.
    certificate_ : Certificate
        An estimate of the mean squared reconstruction error.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import Autoencoder
    >>> X = load_iris().data
    >>> model = Autoencoder(hidden_layer_sizes=(), max_iter=20, random_state=0).fit(X)
    >>> model.transform(X).shape
    (150, 2)
    """

    n_components: int = 2
    _: KW_ONLY
    hidden_layer_sizes: Any = (256, 64)
    activation: str = "relu"
    standardize: bool = False
    learning_rate_init: float | str = "auto"

    _parameter_rules: ClassVar = {
        "n_components": COUNT,
        "learning_rate_init": POSITIVE | choice("auto"),
    }
    _fitted_shapes: ClassVar = {"offset_": Shape("features"), "scale_": Shape("features")}
    # The encoder's outputs for each latent dimension.
    _heads = 1

    def fit(
        self, X: Data, y: Data = None, sample_weight: Data = None, *, X_val: Data = None
    ) -> Self:
        """Train for at most `max_iter` epochs. y is ignored.

        Parameters
        ----------
        X_val : array-like, optional
            Validation rows, which are scored after each epoch. With `early_stopping` they take the
            place of `validation_fraction`.
        """
        data = read_training_data(self, X, None, sample_weight, reset=True)
        given = None if X_val is None else self._data(X_val, None, None)
        self.n_components_, self.activation_ = int(self.n_components), self.activation
        stacks, rate = self._stacks(self._hidden_sizes()), self.learning_rate_init
        if rate == "auto":
            rate = np.clip(_RATE_TIMES_WIDTH / max(stacks[0]), *_RATES)
        batch_size = _SMALL_BATCH if data.n_rows < _FEW_ROWS else _LARGE_BATCH
        settings = self._settings(batch_size, rate, schedule="adaptive")
        seed = draw_seed(self.random_state)

        training, validation = self._set_aside(data, given, seed)
        self.offset_, self.scale_ = scaling = self._find_scaling(training)
        layers = self._initial_weights(seed, *stacks)
        state = FitState(seed, layers + self._initial_extras())
        task = self._task(TrainingRows(training.X, scaling, None, training.weight, self._counted))
        if validation is not None:
            task = replace(task, validate=partial(self._scores, task, validation.present()))
        progress = self._train(state, task, settings, self.max_iter)

        weights = [array.astype(np.float64) for array in state.kept]
        self.coefs_, self.intercepts_ = weights[: len(layers) : 2], weights[1 : len(layers) : 2]
        self._keep_extras(weights[len(layers) :], state.terms, training)
        self._finish(given or data, training, validation, progress)
        if self.scale_.any():
            self._warn_if_gradients_vanished()
        return self

    def transform(self, X: Data) -> Array:
        """The rows' coordinates in the latent space."""
        return self._map_scaled(self._latent, check_rows(self, X))

    def inverse_transform(self, X: Data) -> Array:
        """The rows, in the original units, that these latent coordinates stand for."""
        check_is_fitted(self)
        Z = check_matrix(X, dtype=np.float64, accept_sparse=False)
        names, own = list(getattr(X, "columns", ())), list(self.get_feature_names_out())
        if names != own and set(names) == set(own):
            raise ValueError(f"The columns must be in the same order as transform's: {own}.")
        if Z.shape[1] != self.n_components_:
            raise ValueError(f"X has {Z.shape[1]} columns, for {self.n_components_} components.")
        return in_blocks(lambda rows: self._restored(Z[rows]), len(Z), self._width)

    def reconstruction_error(self, X: Data) -> Array:
        """Each row's mean squared distance from its reconstruction, in the original units."""
        return self._squared_errors(check_rows(self, X))

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """The loss that the certificate reports, negated so that more is better."""
        check_is_fitted(self)
        return -self._measure(self._data(X, None, sample_weight), "given").value

    @property
    def _objective(self) -> Reconstruction:
        return Reconstruction(self.activation_)

    def _initial_extras(self) -> list[Array]:
        """The weights that are no layer's."""
        return []

    def _task(self, rows: TrainingRows) -> Task:
        return Task(self._objective, rows)

    def _keep_extras(self, extras: list[Array], terms: Array, training: TrainingData) -> None:
        """Publish what is particular to a model. `terms` has a row for each epoch."""

    def _latent(self, scaled: Array) -> Array:
        return self._objective.encode(self._weights, scaled)

    def _decoded(self, Z: Array) -> Array:
        return self._objective.decode(self._weights, Z)

    @property
    def _counted(self) -> Array:
        """1 for each column that the loss includes."""
        return np.ones(self.n_features_in_)

    def _noise(self, data: TrainingData) -> Array:
        """The random numbers with which each row is measured."""
        return np.empty((len(data.weight), 0))

    def _find_scaling(self, data: TrainingData) -> Scaler:
        """One scale for all columns keeps their distances, and so what PCA would see."""
        offset, scale = Scaler.standard(column_moments(data.X, data.weight))
        if not self.standardize and scale.any():
            typical = scale.max() * np.sqrt(np.mean((scale / scale.max()) ** 2))
            scale = np.where(scale > 0, typical, 0.0)
        return Scaler(offset, scale)

    def _measure(self, data: TrainingData, source: Source, **details: Any) -> Certificate:
        errors = self._squared_errors(data.X)
        metric = "mean squared reconstruction error"
        return mean_estimate(errors, data.weight, metric, source, **details)

    def _data(self, X: Data, y: Data, sample_weight: Data) -> TrainingData:
        return read_training_data(self, X, None, sample_weight, reset=False)

    def _stacks(self, hidden: list[int]) -> tuple[list[int], list[int]]:
        """The sizes of the encoder's layers, and of the decoder's."""
        d, k = self.n_features_in_, self.n_components_
        return [d, *hidden, self._heads * k], [k, *reversed(hidden), d]

    def _scores(self, task: Task, data: TrainingData, weights: list[Array]) -> tuple[float, float]:
        losses = self._terms(weights, data) @ (task.stopping_strengths or task.strengths)
        loss = float(np.average(losses, weights=data.weight))
        return -loss, loss

    def _terms(self, weights: list[Array], data: TrainingData) -> Array:
        """The objective's terms in scaled units, a column for each."""
        scaling, noise = Scaler(self.offset_, self.scale_), self._noise(data)

        def terms(rows: slice) -> Array:
            batch = Batch(scaling.apply(data.X[rows]), noise[rows], self._counted)
            return self._objective.terms(weights, batch)[0].T

        return in_blocks(terms, len(noise), max(max(array.shape) for array in weights))

    def _map_scaled(self, function: Callable[[Array], Array], X: Matrix) -> Array:
        scaling = Scaler(self.offset_, self.scale_)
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
        COUNT.check("n_components_", self.n_components_)
        hidden = [len(bias) for bias in self.intercepts_[: len(self.intercepts_) // 2 - 1]]
        self._check_layers([shape for sizes in self._stacks(hidden) for shape in shapes(sizes)])
