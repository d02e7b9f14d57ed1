"""The layers and losses of a network, whose `weights` are the flat list W₁, b₁, W₂, b₂, ..."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import exp_nonpositive
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.losses import LogLoss, SquaredError, TweedieDeviance

_BLOCK_ENTRIES = 2**17

ACTIVATIONS = "identity", "logistic", "tanh", "relu"
IDENTITY, LOGISTIC, TANH, RELU = range(4)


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


def forward(weights: Sequence[Array], X: Matrix, activation: str) -> list[Array]:
    """X, and then the units of each layer. The last layer's are linear."""
    units, depth = [X], len(weights) // 2
    for layer in range(depth):
        z = np.ascontiguousarray(units[-1] @ weights[2 * layer])
        bias = np.array(weights[2 * layer + 1], z.dtype)
        if bias.shape != z.shape[1:]:
            raise ValueError("coefs_ and intercepts_ do not fit each other.")
        activate(z, bias, ACTIVATIONS.index(activation) if layer < depth - 1 else IDENTITY)
        units.append(z)
    return units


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


def matrices(weights: Sequence[Array]) -> Sequence[Array]:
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
    weights = [np.asarray(array, np.float64) for array in weights]

    def outputs(rows: slice) -> Array:
        block = X if rows.stop - rows.start == X.shape[0] else X[rows]
        return forward(weights, block, activation)[-1]

    return in_blocks(outputs, X.shape[0], max(map(len, weights[1::2])))
