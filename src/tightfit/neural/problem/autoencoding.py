"""What the three autoencoders minimise, on scaled rows x.

`weights` are the encoder's layers, as many of the decoder's, and at most one array more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tightfit.neural.problem.layers import Backend, Batch, Tensor, forward

# A perfect reconstruction would otherwise drive the Gaussian's variance to 0 and its loss to −∞.
_LEAST_VARIANCE = 1e-4
# Adam moves every weight at about one speed, and this one has much further to go than the rest.
_VARIANCE_PACE = 10


@dataclass(frozen=True)
class Reconstruction:
    """The mean over columns of (x − decode(encode(x)))²."""

    activation: str

    def encode(self, xp: Any, weights: Sequence[Tensor], X: Tensor) -> Tensor:
        return forward(xp, weights[: len(weights) // 2], X, self.activation)

    def decode(self, xp: Any, weights: Sequence[Tensor], Z: Tensor) -> Tensor:
        half = len(weights) // 2
        return forward(xp, weights[half : 2 * half], Z, self.activation)

    def terms(self, backend: Backend, weights: Sequence[Tensor], batch: Batch) -> list[Tensor]:
        Z = self.encode(backend.xp, weights, batch.X)
        return [_squared_error(self.decode(backend.xp, weights, Z), batch)]


@dataclass(frozen=True)
class Variational(Reconstruction):
    """−log p(x | z) at z = μ + σε, and KL(N(μ, σ²) ‖ N(0, I)). Their sum estimates −ELBO.

    The Gaussian output has one variance, the last weight, for all the columns that are counted.
    """

    output: str

    def posterior(self, xp: Any, weights: Sequence[Tensor], X: Tensor) -> tuple[Tensor, Tensor]:
        """μ and σ. Softplus grows more slowly than exp, so an outlier does not overflow."""
        mean, raw = xp.split(self.encode(xp, weights, X), 2, axis=1)
        return mean, xp.logaddexp(0, raw) + 1e-6

    def terms(self, backend: Backend, weights: Sequence[Tensor], batch: Batch) -> list[Tensor]:
        xp = backend.xp
        mean, spread = self.posterior(xp, weights, batch.X)
        kl = ((mean**2 + spread**2 - 1) / 2 - xp.log(spread)).sum(axis=1)
        decoded = self.decode(xp, weights, mean + spread * batch.noise)
        if self.output == "bernoulli":
            losses = xp.logaddexp(0, decoded) - xp.clip(batch.X, 0, 1) * decoded
            return [losses @ batch.counted, kl]
        variance = output_variance(xp, weights[-1])
        misfit = (decoded - batch.X) ** 2 @ batch.counted / variance
        return [(misfit + batch.counted.sum() * xp.log(2 * math.pi * variance)) / 2, kl]


@dataclass(frozen=True)
class Quantised(Reconstruction):
    """The reconstruction error, the codebook loss and the commitment loss.

    The last weight is the codebook. The last two terms are one distance: the first moves the code
    to the encoder's output, and the second moves that output to the code.
    """

    def terms(self, backend: Backend, weights: Sequence[Tensor], batch: Batch) -> list[Tensor]:
        xp, constant = backend
        Z, codebook = self.encode(xp, weights, batch.X), weights[-1]
        snapped = codebook[nearest_codes(codebook, Z)].reshape(Z.shape)
        # Straight through: the value is the code's, and the gradient passes to Z unchanged.
        decoded = self.decode(xp, weights, Z + constant(snapped - Z))
        gaps = snapped - constant(Z), Z - constant(snapped)
        return [_squared_error(decoded, batch), *((gap**2).mean(axis=1) for gap in gaps)]


def output_variance(xp: Any, weight: Tensor) -> Tensor:
    """The variance that a Gaussian decoder's last weight stands for. At 0 it is about 1."""
    return _LEAST_VARIANCE + xp.exp(_VARIANCE_PACE * weight[0])


def nearest_codes(codebook: Tensor, Z: Tensor) -> Tensor:
    """For each row, the nearest code to each of its parts, which are as long as a code."""
    parts = Z.reshape(-1, codebook.shape[1])
    distances = (codebook**2).sum(axis=1)[None] - 2 * parts @ codebook.T
    return distances.argmin(axis=1).reshape(len(Z), -1)


def _squared_error(decoded: Tensor, batch: Batch) -> Tensor:
    return (decoded - batch.X) ** 2 @ batch.counted / batch.counted.sum()
