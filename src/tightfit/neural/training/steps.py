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
from tightfit.neural.problem import Backend, Batch, Objective, Tensor, matrices
from tightfit.neural.training.batches import padded_shapes, resized

_JAX = Backend(jnp, jax.lax.stop_gradient)


class Rates(NamedTuple):
    """`decay` is the L2 penalty's gradient per unit of weight. `beta_1` is also SGD's momentum."""

    rate: Tensor
    decay: Tensor
    beta_1: Tensor
    beta_2: Tensor
    epsilon: Tensor
    strengths: Tensor


class OptimiserState(NamedTuple):
    """`totals` adds up, over batches, the loss terms, ‖W‖² and each layer's squared gradient."""

    weights: list[Tensor]
    steps: Tensor
    averages: list[list[Tensor]]
    totals: Tensor


def descend(
    objective: Objective,
    rule: str,
    state: OptimiserState,
    rates: Rates,
    chunks: Iterable[tuple[Batch, int]],
) -> OptimiserState:
    """One step for each batch. NumPy arrays go in and come out."""
    shapes = [array.shape for array in state.weights]
    state, steps = _resized(state, padded_shapes(state.weights)), np.asarray(state.steps, np.int32)
    # 32 bits, whether or not the caller has switched JAX to 64.
    state, rates = jax.tree.map(partial(np.asarray, dtype=np.float32), (state, rates))
    state = state._replace(steps=steps)
    for chunk, count in chunks:
        # The next chunk is gathered while this one runs, but no more than that is queued.
        np.asarray(state.totals)
        state = _descend(objective, rule, state, rates, chunk, np.int32(count))
    return _resized(jax.tree.map(np.array, state), shapes)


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
    objective: Objective,
    rule: str,
    start: OptimiserState,
    rates: Rates,
    chunk: Batch,
    count: Tensor,
) -> Any:
    def step(index: Tensor, state: OptimiserState) -> OptimiserState:
        weights, batch = state.weights, _pick(chunk, index)
        terms, gradient = _gradient(objective, weights, batch, rates.strengths)
        share = batch.share.sum()
        size = share * sum(jnp.vdot(W, W) for W in matrices(weights))
        squares = [jnp.vdot(part, part) for part in matrices(gradient)]
        for layer, W in enumerate(matrices(weights)):
            gradient[2 * layer] += share * rates.decay * W
        direction, averages = _direction(rule, gradient, state, rates)
        return OptimiserState(
            [array - rates.rate * move for array, move in zip(weights, direction, strict=True)],
            state.steps + 1,
            averages,
            state.totals + jnp.concatenate([terms, jnp.stack([size, *squares])]),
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
    rule: str, gradient: list[Tensor], state: OptimiserState, rates: Rates
) -> tuple[list[Tensor], list[list[Tensor]]]:
    """Where to move, and the optimiser's new running means."""
    if rule == "adam":
        adam = optax.scale_by_adam(rates.beta_1, rates.beta_2, rates.epsilon)
        direction, new = adam.update(gradient, optax.ScaleByAdamState(state.steps, *state.averages))
        return direction, [new.mu, new.nu]
    momentum = optax.trace(rates.beta_1, nesterov=rule == "nesterov")
    direction, new = momentum.update(gradient, optax.TraceState(*state.averages))
    return direction, [new.trace]


def _resized(state: OptimiserState, shapes: Sequence[tuple[int, ...]]) -> OptimiserState:
    weights, *averages = (
        list(map(resized, arrays, shapes)) for arrays in (state.weights, *state.averages)
    )
    return state._replace(weights=weights, averages=averages)


def _pick(chunk: Batch, index: Tensor) -> Batch:
    return Batch(*(None if stack is None else stack[index] for stack in chunk))
