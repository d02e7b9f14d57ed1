"""The networks and what they minimise. The autoencoders are written once for NumPy and JAX.

A network's `weights` are the flat list W₁, b₁, W₂, b₂, ... An autoencoder's are the encoder's
layers, as many of the decoder's, and at most one array more.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import exp_nonpositive
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.losses import LogLoss, SquaredError, TweedieDeviance

# A NumPy or a JAX array.
Tensor: TypeAlias = Any

_BLOCK_ENTRIES = 2**17
# A perfect reconstruction would otherwise drive the Gaussian's variance to 0 and its loss to −∞.
_LEAST_VARIANCE = 1e-4
# Adam moves every weight at about one speed, and this one has much further to go than the rest.
_VARIANCE_SCALE = 10

ACTIVATIONS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "identity": lambda xp, z: z,
    "logistic": lambda xp, z: (1 + xp.tanh(z / 2)) / 2,
    "tanh": lambda xp, z: xp.tanh(z),
    "relu": lambda xp, z: xp.maximum(z, 0),
}
IDENTITY, LOGISTIC, TANH, RELU = range(4)
ACTIVATION_CODES = {name: code for code, name in enumerate(ACTIVATIONS)}


class Backend(NamedTuple):
    """An array library, and its way to keep gradients from flowing through a value."""

    xp: Any
    constant: Callable[[Tensor], Tensor]


NUMPY = Backend(np, lambda value: value)


class Batch(NamedTuple):
    """Scaled rows, each one's share of the loss, and the random numbers that the model needs.

    `counted` is 1 for each output that the loss includes, and 0 for the others.
    """

    X: Tensor
    share: Tensor = None
    noise: Tensor = None
    counted: Tensor = None


def forward(xp: Any, weights: Sequence[Tensor], X: Tensor, activation: str) -> Tensor:
    """The last layer's linear output."""
    for W, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        X = ACTIVATIONS[activation](xp, X @ W + b)
    return X @ weights[-2] + weights[-1]


@jit(allocates=False)
def activate(z: Array, bias: Array, activation: int) -> None:
    """z becomes the activation of z + bias."""
    one = z.dtype.type(1)
    for i in range(len(z)):
        if activation in (IDENTITY, RELU):
            floor = one - one if activation == RELU else z.dtype.type(-np.inf)
            for j in range(len(bias)):
                value = z[i, j] + bias[j]
                z[i, j] = floor if value < floor else value
            continue
        for j in range(len(bias)):
            value = z[i, j] + bias[j]
            small = exp_nonpositive(-abs(value if activation == LOGISTIC else value + value))
            above, below = (one, small) if activation == LOGISTIC else (one - small, small - one)
            z[i, j] = (above if value > 0 else below) / (one + small)


def initial_weights(rng: np.random.Generator, sizes: Sequence[int], activation: str) -> list[Array]:
    """Glorot's uniform weights, with He's doubled variance where a ReLU discards half."""
    weights: list[Array] = []
    for layer, (n_in, n_out) in enumerate(pairwise(sizes), start=1):
        gain = 2 if activation == "relu" and layer < len(sizes) - 1 else 1
        bound = math.sqrt(6 * gain / (n_in + n_out))
        for shape in ((n_in, n_out), (n_out,)):
            weights.append(rng.uniform(-bound, bound, shape).astype(np.float32))
    return weights


def shapes(sizes: Sequence[int]) -> list[tuple[int, ...]]:
    """The shapes of the weights that join layers of these sizes."""
    return [shape for pair in pairwise(sizes) for shape in (pair, pair[1:])]


def matrices(weights: Sequence[Tensor]) -> Sequence[Tensor]:
    """Each layer's W. An unpaired last array, such as a codebook, is no layer."""
    return weights[:-1:2]


def in_blocks(function: Callable[[slice], Array], n_rows: int, width: int) -> Array:
    """`function` of the rows, a block at a time, so that no layer's output is held for all."""
    size = max(256, _BLOCK_ENTRIES // width)
    return np.concatenate([function(rows) for rows in spans(n_rows, size)])


@dataclass(frozen=True)
class Supervised:
    """An MLP. `output` is "softmax", "logistic", "identity" or "exp", and sets the loss."""

    activation: str
    output: str


def row_losses(output: str, z: Array, y: Array) -> Array:
    """Log loss, half the squared error or half the Poisson deviance, summed over the targets."""
    if output == "softmax":
        return LogLoss(z.shape[1]).at(y.ravel(), z).value
    loss = {"logistic": LogLoss(), "exp": TweedieDeviance(1), "identity": SquaredError()}[output]
    targets = y.ravel().astype(np.intp if output == "logistic" else np.float64)
    return np.asarray(loss.at(targets, z.reshape(-1, 1)).value.reshape(z.shape).sum(axis=1))


def linear_outputs(weights: Sequence[Array], X: Matrix, activation: str) -> Array:
    """The last layer's linear output z for every row, in float64."""
    biases = [np.array(b, np.float64) for b in weights[1::2]]
    codes = [ACTIVATION_CODES[activation]] * (len(biases) - 1) + [IDENTITY]

    def outputs(rows: slice) -> Array:
        z = X if rows.stop - rows.start == X.shape[0] else X[rows]
        for W, bias, code in zip(weights[::2], biases, codes, strict=True):
            z = np.ascontiguousarray(z @ W, np.float64)
            if bias.shape != z.shape[1:]:
                raise ValueError("coefs_ and intercepts_ do not fit each other.")
            activate(z, bias, code)
        return np.asarray(z)

    return in_blocks(outputs, X.shape[0], max(map(len, biases)))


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


# An autoencoder's `terms` are those of its loss, with a figure per row. Equal objectives share
# their compiled code.
Objective = Supervised | Reconstruction


def output_variance(xp: Any, weight: Tensor) -> Tensor:
    """The variance that a Gaussian decoder's last weight stands for. At 0 it is about 1."""
    return _LEAST_VARIANCE + xp.exp(_VARIANCE_SCALE * weight[0])


def nearest_codes(codebook: Tensor, Z: Tensor) -> Tensor:
    """For each row, the nearest code to each of its parts, which are as long as a code."""
    parts = Z.reshape(-1, codebook.shape[1])
    distances = (codebook**2).sum(axis=1)[None] - 2 * parts @ codebook.T
    return distances.argmin(axis=1).reshape(len(Z), -1)


def _squared_error(decoded: Tensor, batch: Batch) -> Tensor:
    return (decoded - batch.X) ** 2 @ batch.counted / batch.counted.sum()
