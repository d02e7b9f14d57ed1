"""The compiled steps, and the only module that imports JAX.

Rates, penalties and the number of batches are arguments and not constants, so only a new
objective or new padded shapes compile again.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tightfit.core.types import Array
from tightfit.neural.problem.layers import Backend, Batch, Objective, Tensor, matrices
from tightfit.neural.training.padding import padded_shapes, resized

_JAX = Backend(jnp, jax.lax.stop_gradient)


class Rates(NamedTuple):
    """`decay` is the L2 penalty's slope per unit of weight. `beta_1` is also SGD's momentum."""

    rate: Tensor
    decay: Tensor
    beta_1: Tensor
    beta_2: Tensor
    epsilon: Tensor
    strengths: Tensor


class Position(NamedTuple):
    """`totals` adds up, over batches, the loss terms, ‖W‖² and each layer's squared gradient."""

    weights: list[Tensor]
    steps: Tensor
    averages: list[list[Tensor]]
    totals: Tensor


def descend(
    objective: Objective,
    rule: str,
    position: Position,
    rates: Rates,
    chunks: Iterable[tuple[Batch, int]],
) -> Position:
    """One step for each batch. NumPy arrays go in and come out."""
    shapes = [array.shape for array in position.weights]
    position = _resized(position, padded_shapes(position.weights))
    position, rates = jax.tree.map(_narrow, (position, rates))
    for chunk, count in chunks:
        # The next chunk is gathered while this one runs, but no more than that is queued.
        np.asarray(position.totals)
        position = _descend(objective, rule, position, rates, chunk, np.int32(count))
    return _resized(jax.tree.map(np.array, position), shapes)


def total_gradient(
    objective: Objective, weights: Sequence[Array], chunks: Iterable[tuple[Batch, int]]
) -> tuple[Array, list[Array]]:
    """The loss terms and their gradient, summed over the batches in float64."""
    padded = list(map(resized, weights, padded_shapes(weights)))
    # This holds for the current thread alone, and only inside the block.
    with jax.enable_x64(True):
        total = np.zeros(1), [np.zeros_like(array) for array in padded]
        for chunk, count in chunks:
            for index in range(count):
                part = _gradient(objective, padded, _pick(chunk, index), np.ones(1))
                total = jax.tree.map(np.add, total, part)
    return total[0], list(map(resized, total[1], (array.shape for array in weights)))


@partial(jax.jit, static_argnums=(0, 1))
def _descend(
    objective: Objective, rule: str, start: Position, rates: Rates, chunk: Batch, count: Tensor
) -> Any:
    def step(index: Tensor, position: Position) -> Position:
        weights, batch = position.weights, _pick(chunk, index)
        terms, gradient = _gradient(objective, weights, batch, rates.strengths)
        share = batch.share.sum()
        size = share * sum(jnp.vdot(W, W) for W in matrices(weights))
        slopes = [jnp.vdot(slope, slope) for slope in matrices(gradient)]
        for layer, W in enumerate(matrices(weights)):
            gradient[2 * layer] += share * rates.decay * W
        direction, averages = _direction(rule, gradient, position, rates)
        return Position(
            [array - rates.rate * move for array, move in zip(weights, direction, strict=True)],
            position.steps + 1,
            averages,
            position.totals + jnp.concatenate([terms, jnp.stack([size, *slopes])]),
        )

    return jax.lax.fori_loop(np.int32(0), count, step, start)


@partial(jax.jit, static_argnums=0)
def _gradient(objective: Objective, weights: Any, batch: Batch, strengths: Tensor) -> Any:
    def loss(weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        terms = jnp.stack([row @ batch.share for row in objective.terms(_JAX, weights, batch)])
        return terms @ strengths, terms

    gradient, terms = jax.grad(loss, has_aux=True)(weights)
    return terms, gradient


def _direction(
    rule: str, gradient: list[Tensor], position: Position, rates: Rates
) -> tuple[list[Tensor], list[list[Tensor]]]:
    """Where to move, and the optimiser's new running means."""
    if rule == "adam":
        adam = optax.scale_by_adam(rates.beta_1, rates.beta_2, rates.epsilon)
        state = optax.ScaleByAdamState(position.steps, *position.averages)
        direction, state = adam.update(gradient, state)
        return direction, [state.mu, state.nu]
    momentum = optax.trace(rates.beta_1, nesterov=rule == "nesterov")
    direction, state = momentum.update(gradient, optax.TraceState(*position.averages))
    return direction, [state.trace]


def _resized(position: Position, shapes: Sequence[tuple[int, ...]]) -> Position:
    weights, *averages = (
        list(map(resized, arrays, shapes)) for arrays in (position.weights, *position.averages)
    )
    return position._replace(weights=weights, averages=averages)


def _pick(chunk: Batch, index: Tensor) -> Batch:
    return Batch(*(None if stack is None else stack[index] for stack in chunk))


def _narrow(value: Any) -> Array:
    """32 bits, whether or not the caller has switched JAX to 64."""
    return np.asarray(value, np.int32 if isinstance(value, int) else np.float32)
