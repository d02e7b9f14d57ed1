"""A multilayer perceptron's losses, as functions of its last layer's linear output z."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tightfit.core.types import Array, Matrix
from tightfit.neural.problem.layers import Backend, Batch, Tensor, forward, in_blocks


@dataclass(frozen=True)
class Supervised:
    """`output` is "softmax", "logistic", "identity" or "exp", and decides the loss."""

    activation: str
    output: str

    def terms(self, backend: Backend, weights: Sequence[Tensor], batch: Batch) -> list[Tensor]:
        z = forward(backend.xp, weights, batch.X, self.activation, batch.noise)
        return [row_losses(backend, self.output, z, batch.y, batch.counted)]


def row_losses(backend: Backend, output: str, z: Tensor, y: Tensor, counted: Tensor = 1) -> Tensor:
    """Log loss, half the squared error or half the Poisson deviance. Softmax takes class codes."""
    xp = backend.xp
    if output == "softmax":
        z = xp.where(counted, z, -xp.inf)
        z = z - backend.constant(z.max(axis=1, keepdims=True))
        chosen = xp.where(y[:, :1] == xp.arange(z.shape[1], dtype=y.dtype)[None], z, 0)
        return xp.log(xp.exp(z).sum(axis=1)) - chosen.sum(axis=1)
    if output == "logistic":
        losses = xp.logaddexp(0, z) - y * z
    elif output == "exp":
        losses = y * (xp.log(xp.where(y > 0, y, 1)) - z) - y + xp.exp(z)
    else:
        losses = (z - y) ** 2 / 2
    return (losses * counted).sum(axis=1)


def linear_outputs(weights: Sequence[Array], X: Matrix, activation: str) -> Array:
    """z for every row, in float64."""
    width = max(max(W.shape) for W in weights)
    return in_blocks(lambda rows: forward(np, weights, X[rows], activation), X.shape[0], width)
