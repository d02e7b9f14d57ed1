"""The variational autoencoder."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import TrainingData, check_rows, draw_seed
from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, choice
from tightfit.core.types import Array, Data
from tightfit.neural.autoencoders.estimator import Autoencoder
from tightfit.neural.autoencoders.problem import Variational, output_variance, posterior
from tightfit.neural.problem import in_blocks
from tightfit.neural.scaling import Scaler, unit_range
from tightfit.neural.training import Task, TrainingRows
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate

_OUTPUTS = choice("gaussian", "bernoulli")
_ROUNDING = 1e-9


@dataclass(eq=False, repr=False, kw_only=True)
class VariationalAutoencoder(Autoencoder):
    """A generative model, z ~ N(0, I) and x ~ p(x | z), fitted by the evidence lower bound.

    `transform` gives the posterior's mean.

    Parameters
    ----------
    output : "gaussian" or "bernoulli", default="gaussian"
        p(x | z). The Gaussian's variance is learnt. Bernoulli suits values between 0 and 1, and
        brings others into that range.
    beta : float, default=1.0
        The weight of the KL term in training.

    Attributes
    ----------
    reconstruction_curve_, kl_curve_ : list of float
        The two terms of the negated evidence lower bound (−ELBO) in each epoch, in nats per row.
    noise_variance_ : ndarray of shape (n_features,)
        The variance of each column around a Gaussian decoder's mean.
    output_weights_ : list of ndarray
        That variance in the form in which it was trained. It is empty for "bernoulli".
    output_ : str
        The `output` that was fitted.
    coefs_, intercepts_ : list of ndarray
        The weights and biases of the encoder's layers, and then of the decoder's.
    offset_, scale_ : ndarray of shape (n_features,)
        The network sees (X − offset_) / scale_, and 0 for a constant column.
    n_components_ : int
        The number of latent coordinates.
    loss_curve_ : list of float
        The training loss of each epoch.
    certificate_ : Certificate
        An estimate of −ELBO, with both terms in its details.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import VariationalAutoencoder
    >>> X = load_iris().data
    >>> model = VariationalAutoencoder(hidden_layer_sizes=(), max_iter=20, random_state=0).fit(X)
    >>> model.sample(3).shape
    (3, 4)
    """

    output: str = "gaussian"
    beta: float = 1.0

    _parameter_rules: ClassVar = {"output": _OUTPUTS, "beta": NON_NEGATIVE}
    _prediction_parameters = ("random_state",)
    _heads = 2

    def posterior(self, X: Data) -> tuple[Array, Array]:
        """The mean and the standard deviation of each row's q(z | x)."""
        both = self._map_scaled(lambda rows: np.hstack(self._posterior(rows)), check_rows(self, X))
        return both[:, : self.n_components_], both[:, self.n_components_ :]

    def elbo_terms(self, X: Data) -> tuple[Array, Array]:
        """Each row's −log p(x | z) at one draw of z, and its exact KL: the terms of −ELBO."""
        check_is_fitted(self)
        return self._elbo_terms(self._data(X, None, None))

    def sample(self, n_samples: int = 1, *, noise: bool = False, random_state: Any = None) -> Array:
        """New rows: the decoder's means for random draws of z.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        noise : bool, default=False
            Whether to draw x from p(x | z) as well.
        random_state : int, RandomState or Generator, optional
            Fixes the draws. The default is the model's own.
        """
        check_is_fitted(self)
        shape = COUNT.check("n_samples", n_samples), self.n_components_
        seed = draw_seed(self._as_fitted("random_state") if random_state is None else random_state)
        rng = np.random.default_rng(seed)
        means = self.inverse_transform(rng.standard_normal(shape))
        if not FLAG.check("noise", noise):
            return means
        if self.output_ == "gaussian":
            return rng.normal(means, np.sqrt(self.noise_variance_))
        chances = Scaler(self.offset_, self.scale_).apply(means)
        return np.asarray(self.offset_ + self.scale_ * (rng.random(means.shape) < chances))

    @property
    def noise_variance_(self) -> Array:
        if self.output_ != "gaussian":
            raise AttributeError("Only output='gaussian' has a noise_variance_.")
        return np.asarray(output_variance(self.output_weights_[0]) * self.scale_**2)

    @property
    def _objective(self) -> Variational:
        return Variational(self.activation_, self.output_)

    def _find_scaling(self, data: TrainingData) -> Scaler:
        self.output_ = self.output
        if self.output_ == "gaussian":
            return super()._find_scaling(data)
        return unit_range(data.X, data.weight, each_column=self.standardize)

    def _initial_extras(self) -> list[Array]:
        return [np.zeros(1, np.float32)] * (self.output_ == "gaussian")

    def _task(self, rows: TrainingRows) -> Task:
        def noise(rng: np.random.Generator, n_rows: int) -> Array:
            return rng.standard_normal((n_rows, self.n_components_), np.float32)

        return Task(self._objective, rows, (1.0, self.beta), noise)

    def _keep_extras(self, extras: list[Array], terms: Array, training: TrainingData) -> None:
        # The Gaussian's variance as the optimiser held it, or nothing.
        self.output_weights_ = extras
        self.reconstruction_curve_ = (terms[:, 0] + self._log_volume).tolist()
        self.kl_curve_ = terms[:, 1].tolist()

    def _posterior(self, scaled: Array) -> tuple[Array, Array]:
        return posterior(self._objective.encode(self._weights, scaled))

    def _latent(self, scaled: Array) -> Array:
        return self._posterior(scaled)[0]

    def _decoded(self, Z: Array) -> Array:
        decoded = super()._decoded(Z)
        return np.asarray(special.expit(decoded)) if self.output_ == "bernoulli" else decoded

    @property
    def _counted(self) -> Array:
        """A constant column has no Gaussian density."""
        return (self.scale_ > 0) * 1.0 if self.output_ == "gaussian" else super()._counted

    def _noise(self, data: TrainingData) -> Array:
        """A draw for each row, dealt out by the rows' keys so that their order does not matter."""
        order = np.lexsort((data.weight, data.keys))
        noise = np.empty((len(order), self.n_components_))
        noise[order] = np.random.default_rng(data.keys.min()).standard_normal(noise.shape)
        return noise

    @property
    def _log_volume(self) -> float:
        """What scaling takes off a negative log density."""
        return float(np.log(self.scale_[self.scale_ > 0]).sum()) * (self.output_ == "gaussian")

    def _elbo_terms(self, data: TrainingData) -> tuple[Array, Array]:
        reconstruction, kl = self._terms(self._weights + self.output_weights_, data).T
        return reconstruction + self._log_volume, kl

    def _measure(self, data: TrainingData, source: Source, **details: Any) -> Certificate:
        data = data.present()
        reconstruction, kl = self._elbo_terms(data)
        for name, term in (("reconstruction", reconstruction), ("kl", kl)):
            details[name] = float(np.average(term, weights=data.weight))
        found = mean_estimate(reconstruction + kl, data.weight, "negative ELBO", source, **details)
        if outside := self._count_impossible(data):
            return found._with(
                note=f"The model cannot produce the values in {outside:,} of these rows, so the "
                "figure is no bound on their likelihood."
            )
        return found

    def _count_impossible(self, data: TrainingData) -> int:
        """The rows that leave a constant column's value, or a Bernoulli output's two."""
        bernoulli = self.output_ == "bernoulli"
        columns = np.flatnonzero((self.scale_ == 0) | bernoulli)
        low, span = self.offset_[columns], self.scale_[columns]
        slack = _ROUNDING * (np.abs(low) + span)

        def impossible(rows: slice) -> Array:
            above = dense(data.X[rows][:, columns]) - low
            return np.asarray((np.minimum(abs(above), abs(above - span)) > slack).any(axis=1))

        return int(in_blocks(impossible, data.n_rows, self.n_features_in_).sum())

    def _check_state(self) -> None:
        super()._check_state()
        _OUTPUTS.check("output_", self.output_)
        found = [(array.shape, array.dtype.kind) for array in self.output_weights_]
        if found != [((1,), "f")] * (self.output_ == "gaussian"):
            raise ValueError("output_weights_ does not fit the kind of output")
