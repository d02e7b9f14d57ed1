"""The variational autoencoder."""

from typing import Any

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.parameters import check_choice, check_flag, check_integer, check_number
from tightfit.core.types import Array, Data, Matrix
from tightfit.neural.autoencoders.estimator import EncoderDecoder
from tightfit.neural.base import new_seed
from tightfit.neural.draws import Draws, normal_draws
from tightfit.neural.holdout import Sample
from tightfit.neural.problem.autoencoding import Variational, output_variance
from tightfit.neural.problem.layers import in_blocks
from tightfit.neural.scaling import Scaling, unit_range
from tightfit.neural.training.batches import TrainingRows
from tightfit.neural.training.state import Task
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, estimate, mean_estimate

_OUTPUTS = ("gaussian", "bernoulli")
_ROUNDING = 1e-9


class VariationalAutoencoder(EncoderDecoder):
    """A generative model, z ~ N(0, I) and x ~ p(x | z), fitted by the evidence lower bound.

    `transform` gives the posterior's mean. The parameters and attributes not listed are those of
    `Autoencoder`.

    Parameters
    ----------
    output : "gaussian" or "bernoulli", default "gaussian"
        p(x | z). The Gaussian's variance is learnt. Bernoulli suits values between 0 and 1, and
        brings others into that range.
    beta : float, default 1
        The weight of the KL term in training.

    Attributes
    ----------
    reconstruction_curve_, kl_curve_ : the two terms of −ELBO in each epoch, in nats per row
    noise_variance_ : the variance of each column around a Gaussian decoder's mean
    certificate_ : an estimate of −ELBO, with both terms in its details
    """

    output_: str
    # The Gaussian's variance as the optimiser held it, or nothing.
    output_weights_: list[Array]

    _heads = 2

    def __init__(
        self,
        n_components: int = 2,
        *,
        output: str = "gaussian",
        beta: float = 1.0,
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
        self.output = output
        self.beta = beta
        super().__init__(
            n_components,
            hidden_layer_sizes=hidden_layer_sizes,
            activation=activation,
            standardize=standardize,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate_init=learning_rate_init,
            max_iter=max_iter,
            tol=tol,
            n_iter_no_change=n_iter_no_change,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            random_state=random_state,
            verbose=verbose,
        )

    def posterior(self, X: Data) -> tuple[Array, Array]:
        """The mean and the standard deviation of each row's q(z | x)."""
        both = self._map_scaled(lambda rows: np.hstack(self._posterior(rows)), check_rows(self, X))
        return both[:, : self.n_components_], both[:, self.n_components_ :]

    def elbo_terms(self, X: Data) -> tuple[Array, Array]:
        """Each row's −log p(x | z) at one draw of z, and its exact KL. ELBO is minus their sum.

        Equal rows get the mean of their draws.
        """
        check_is_fitted(self)
        sample = self._sample(X, None, None)
        draws, (keys, group) = self._draws(sample), np.unique(sample.keys, return_inverse=True)
        drawn = np.searchsorted(keys, sample.keys[draws.rows])
        reconstruction, kl = (
            np.bincount(drawn, term) / np.bincount(drawn)
            for term in self._elbo_terms(sample.X, draws)
        )
        return reconstruction[group], kl[group]

    def sample(self, n_samples: int = 1, *, noise: bool = False, random_state: Any = None) -> Array:
        """New rows: the decoder's means for draws of z, or with `noise` draws of x as well.

        A `random_state` of None stands for the model's own.
        """
        check_is_fitted(self)
        shape = check_integer("n_samples", n_samples, at_least=1), self.n_components_
        seed = new_seed(self.random_state if random_state is None else random_state)
        rng = np.random.default_rng(seed)
        means = self.inverse_transform(rng.standard_normal(shape))
        if not check_flag("noise", noise):
            return means
        if self.output_ == "gaussian":
            return rng.normal(means, np.sqrt(self.noise_variance_))
        chances = Scaling(self.offset_, self.scale_).apply(means)
        return np.asarray(self.offset_ + self.scale_ * (rng.random(means.shape) < chances))

    @property
    def noise_variance_(self) -> Array:
        if self.output_ != "gaussian":
            raise AttributeError("Only output='gaussian' has a noise_variance_.")
        return np.asarray(output_variance(np, self.output_weights_[0]) * self.scale_**2)

    @property
    def _objective(self) -> Variational:
        return Variational(self.activation_, self.output_)

    def _find_scaling(self, sample: Sample) -> Scaling:
        self.output_ = check_choice("output", self.output, _OUTPUTS)
        if self.output_ == "gaussian":
            return super()._find_scaling(sample)
        return unit_range(sample.X, sample.weight, each_column=self.standardize)

    def _initial_extras(self) -> list[Array]:
        return [np.zeros(1, np.float32)] * (self.output_ == "gaussian")

    def _task(self, rows: TrainingRows) -> Task:
        def noise(rng: np.random.Generator, n_rows: int) -> Array:
            return rng.standard_normal((n_rows, self.n_components_), np.float32)

        return Task(
            self._objective, rows, (1.0, check_number("beta", self.beta, at_least=0)), noise
        )

    def _adopt(self, extras: list[Array], terms: Array, training: Sample) -> None:
        self.output_weights_ = extras
        self.reconstruction_curve_ = (terms[:, 0] + self._log_volume).tolist()
        self.kl_curve_ = terms[:, 1].tolist()

    def _posterior(self, scaled: Array) -> tuple[Array, Array]:
        return self._objective.posterior(np, self._weights, scaled)

    def _latent(self, scaled: Array) -> Array:
        return self._posterior(scaled)[0]

    def _decoded(self, Z: Array) -> Array:
        decoded = super()._decoded(Z)
        return np.asarray(special.expit(decoded)) if self.output_ == "bernoulli" else decoded

    @property
    def _counted(self) -> Array:
        """A constant column has no Gaussian density."""
        return (self.scale_ > 0) * 1.0 if self.output_ == "gaussian" else super()._counted

    def _draws(self, sample: Sample) -> Draws:
        return normal_draws(sample, self.n_components_)

    @property
    def _log_volume(self) -> float:
        """What scaling takes off a negative log density."""
        return float(np.log(self.scale_[self.scale_ > 0]).sum()) * (self.output_ == "gaussian")

    def _elbo_terms(self, X: Matrix, draws: Draws) -> tuple[Array, Array]:
        reconstruction, kl = self._terms(self._weights + self.output_weights_, X, draws).T
        return reconstruction + self._log_volume, kl

    def _measure(self, sample: Sample, source: Source, **details: Any) -> Certificate:
        draws, metric = self._draws(sample), "negative ELBO"
        reconstruction, kl = self._elbo_terms(sample.X, draws)
        for name, term in (("reconstruction", reconstruction), ("kl", kl)):
            details[name] = float(np.average(term, weights=draws.weight))
        if outside := self._count_impossible(sample):
            details["note"] = (
                f"{details.get('note', '')} The model cannot produce the values in {outside:,} of "
                "these rows, so the figure is no bound on their likelihood."
            ).lstrip()
        found = mean_estimate(reconstruction + kl, draws.weight, metric, source)
        interval = found.details.get("interval")
        return estimate(found.value, interval, metric, source, sample.weight, **details)

    def _count_impossible(self, sample: Sample) -> int:
        """The rows that leave a constant column's value, or a Bernoulli output's two."""
        bernoulli = self.output_ == "bernoulli"
        columns = np.flatnonzero((self.scale_ == 0) | bernoulli)
        low, span = self.offset_[columns], self.scale_[columns]
        slack = _ROUNDING * (np.abs(low) + span)

        def impossible(rows: slice) -> Array:
            above = dense(sample.X[rows][:, columns]) - low
            return np.asarray((np.minimum(abs(above), abs(above - span)) > slack).any(axis=1))

        found = in_blocks(impossible, len(sample.weight), self.n_features_in_)
        return int(np.count_nonzero(found & (sample.weight > 0)))

    def _check_state(self) -> None:
        super()._check_state()
        check_choice("output_", self.output_, _OUTPUTS)
        found = [(array.shape, array.dtype.kind) for array in self.output_weights_]
        if found != [((1,), "f")] * (self.output_ == "gaussian"):
            raise ValueError("output_weights_ does not fit the kind of output")
