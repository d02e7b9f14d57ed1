"""Dense layers: one forward pass for NumPy and JAX, and the weights that training starts from.

A network's `weights` are the flat list W₁, b₁, W₂, b₂, ...
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tightfit.core.threads import spans
from tightfit.core.types import Array

# A NumPy or a JAX array.
Tensor: TypeAlias = Any

_BLOCK_ENTRIES = 2**20

ACTIVATIONS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "identity": lambda xp, z: z,
    "logistic": lambda xp, z: (1 + xp.tanh(z / 2)) / 2,
    "tanh": lambda xp, z: xp.tanh(z),
    "relu": lambda xp, z: xp.maximum(z, 0),
}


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
    y: Tensor = None
    share: Tensor = None
    noise: Tensor = None
    counted: Tensor = None


class Objective(Protocol):
    """What a network minimises. Equal objectives share their compiled code."""

    def terms(self, backend: Backend, weights: Sequence[Tensor], batch: Batch) -> list[Tensor]:
        """Each term of the loss, with one figure per row."""


def forward(
    xp: Any, weights: Sequence[Tensor], X: Tensor, activation: str, masks: Tensor = None
) -> Tensor:
    """The last layer's linear output. `masks` has a dropout factor for every hidden unit."""
    start = 0
    for W, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        X = ACTIVATIONS[activation](xp, X @ W + b)
        if masks is not None:
            X = X * masks[:, start : start + len(b)]
            start += len(b)
    return X @ weights[-2] + weights[-1]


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
    size = max(64, _BLOCK_ENTRIES // width)
    return np.concatenate([function(rows) for rows in spans(n_rows, size)])
