"""What the autoencoders minimise, and its gradient.

Their `weights` are the encoder's layers, as many of the decoder's, and at most one `extra` array.
The latent step and the output's loss each return their values with a pullback. That turns the
gradient of what follows into the gradient of their input, and fills in the extra array's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tightfit.core.types import Array
from tightfit.neural.problem import forward

# A perfect reconstruction would otherwise drive the Gaussian's variance to 0 and its loss to −∞.
_LEAST_VARIANCE = 1e-4
# Adam moves every weight at about one speed, and this one has much further to go than the rest.
_VARIANCE_SCALE = 10

Pullback = Callable[..., Any]


class Batch(NamedTuple):
    """Scaled rows, their random numbers, and 1 for each column that the loss includes."""

    X: Array
    noise: Any
    counted: Array


@dataclass(frozen=True)
class Reconstruction:
    """The mean over columns of (x − decode(encode(x)))²."""

    activation: str

    def encode(self, weights: Sequence[Array], X: Array) -> Array:
        return forward(weights[: len(weights) // 2], X, self.activation)[-1]

    def decode(self, weights: Sequence[Array], Z: Array) -> Array:
        return forward(weights[len(weights) // 2 :], Z, self.activation)[-1]

    def terms(self, weights: Sequence[Array], batch: Batch) -> tuple[Array, Pullback]:
        """A row for each term of the loss, with a figure for each row of the batch.

        The pullback takes each figure's share of the loss, arrays for the weights' gradients, and
        the solver's way back through layers, which measuring a loss does not need.
        """
        half, extra = len(weights) // 2, weights[-1]
        first, second = slice(half), slice(half, 2 * half)
        encoder = forward(weights[first], batch.X, self.activation)
        Z, penalties, through_latent = self._latent(encoder[-1], extra, batch)
        decoder = forward(weights[second], Z, self.activation)
        misfit, through_output = self._output(decoder[-1], extra, batch)

        def pullback(shares: Array, gradient: Sequence[Array], backward: Pullback) -> None:
            delta = through_output(shares[0, :, None], gradient[-1])
            delta = backward(weights[second], decoder, delta, self.activation, gradient[second])
            delta = through_latent(delta @ weights[half].T, shares[1:, :, None], gradient[-1])
            backward(weights[first], encoder, delta, self.activation, gradient[first])

        return np.array([misfit, *penalties]), pullback

    def _latent(self, H: Array, extra: Array, batch: Batch) -> tuple[Array, list[Array], Pullback]:
        """The decoder's input for the encoder's output H, and the loss's later terms."""
        return H, [], lambda delta, shares, of_extra: delta

    def _output(self, decoded: Array, extra: Array, batch: Batch) -> tuple[Array, Pullback]:
        """The loss's first term."""
        error, width = decoded - batch.X, decoded.shape[1]
        return np.vecdot(error, error) / width, lambda share, of_extra: 2 * share / width * error


@dataclass(frozen=True)
class Variational(Reconstruction):
    """−log p(x | z) at z = μ + σε, and KL(N(μ, σ²) ‖ N(0, I)). Their sum estimates −ELBO.

    The Gaussian output has one variance, the extra weight, for all the columns that are counted.
    """

    output: str

    def _latent(self, H: Array, extra: Array, batch: Batch) -> tuple[Array, list[Array], Pullback]:
        mean, spread = posterior(H)
        kl = ((mean**2 + spread**2 - 1) / 2 - np.log(spread)).sum(axis=1)

        def pullback(delta: Array, shares: Array, of_extra: Array) -> Array:
            of_spread = delta * batch.noise + shares[0] * (spread - 1 / spread)
            of_raw = of_spread * special.expit(H[:, mean.shape[1] :])
            return np.hstack([delta + shares[0] * mean, of_raw])

        return mean + spread * batch.noise, [kl], pullback

    def _output(self, decoded: Array, extra: Array, batch: Batch) -> tuple[Array, Pullback]:
        if self.output == "bernoulli":
            target = batch.X.clip(0, 1)
            losses = (_softplus(decoded) - target * decoded).sum(axis=1)
            return losses, lambda share, of_extra: share * ((1 + np.tanh(decoded / 2)) / 2 - target)
        error, width = (decoded - batch.X) * batch.counted, batch.counted.sum()
        variance = output_variance(extra)
        squares = np.vecdot(error, error) / variance

        def pullback(share: Array, of_extra: Array) -> Any:
            of_variance = (width - squares) @ share / (2 * variance)
            of_extra[:] = of_variance * _VARIANCE_SCALE * (variance - _LEAST_VARIANCE)
            return share / variance * error

        return (squares + width * np.log(2 * math.pi * variance)) / 2, pullback


@dataclass(frozen=True)
class Quantised(Reconstruction):
    """The reconstruction error, the codebook loss and the commitment loss.

    The extra weight is the codebook. The last two terms are one distance: the first moves the code
    to the encoder's output, and the second moves that output to the code.
    """

    def _latent(self, H: Array, extra: Array, batch: Batch) -> tuple[Array, list[Array], Pullback]:
        codes = nearest_codes(extra, H)
        snapped = extra[codes].reshape(H.shape)
        gap = snapped - H

        def pullback(delta: Array, shares: Array, of_extra: Array) -> Any:
            of_codes, of_outputs = 2 * shares * gap / H.shape[1]
            of_extra[:] = 0
            np.add.at(of_extra, codes, of_codes.reshape(*codes.shape, -1))
            # Straight through: the decoder's gradient passes the choice of a code unchanged.
            return delta - of_outputs

        return snapped, [(gap**2).mean(axis=1)] * 2, pullback


def posterior(H: Array) -> tuple[Array, Array]:
    """μ and σ. Softplus grows more slowly than exp, so an outlier does not overflow."""
    k = H.shape[1] // 2
    return H[:, :k], _softplus(H[:, k:]) + 1e-6


def output_variance(weight: Array) -> Any:
    """The variance that a Gaussian decoder's extra weight stands for. At 0 it is about 1."""
    return _LEAST_VARIANCE + np.exp(_VARIANCE_SCALE * weight[0])


def nearest_codes(codebook: Array, Z: Array) -> Array:
    """For each row, the nearest code to each of its parts, which are as long as a code."""
    parts = Z.reshape(-1, codebook.shape[1])
    distances = (codebook**2).sum(axis=1)[None] - 2 * parts @ codebook.T
    return np.asarray(distances.argmin(axis=1).reshape(len(Z), -1))


def _softplus(z: Array) -> Array:
    """log(1 + eᶻ), in calls that NumPy vectorises."""
    return np.asarray(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))))
