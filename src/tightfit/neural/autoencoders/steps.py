"""An autoencoder's steps, which JAX differentiates and compiles. Only this module imports JAX.

Rates, penalties and the number of batches are arguments and not constants, so only a new
objective or new padded shapes compile again.

Batches are padded so that similar tables share compiled steps: the folds of a cross-validation
differ by a row or a rare category. A padded input is 0 and a padded output is not counted in the
loss, so their weights get no gradient and stay 0.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tightfit.core.types import Array
from tightfit.neural.problem import Backend, Batch, Reconstruction, Tensor, matrices
from tightfit.neural.training import Pass, Rates, TrainingRows

_JAX = Backend(jnp, jax.lax.stop_gradient)
_COLUMN_STEP, _FEWEST_ROWS = 16, 256
# A chunk is one call of compiled code, and Ctrl-C is answered between two.
_CHUNK_BATCHES, _CHUNK_ENTRIES, _CHUNK_PRODUCTS = 32, 2**21, 2**31


class _AdamState(NamedTuple):
    """`totals` adds up, over batches, the loss terms, ‖W‖² and each layer's squared gradient."""

    weights: list[Tensor]
    steps: Tensor
    averages: list[list[Tensor]]
    totals: Tensor


@dataclass(frozen=True)
class AutomaticSteps:
    """Adam, for one autoencoder on one set of rows."""

    objective: Reconstruction
    rows: TrainingRows
    batch_size: int

    def threads(self) -> AbstractContextManager[None]:
        """JAX has its own."""
        return nullcontext()

    def descend(self, rule: str, rates: Rates, todo: Pass) -> tuple[Any, Any, Array]:
        """One step for each batch. Gives the new weights, the new averages, and the totals."""
        totals = np.zeros(len(rates.strengths) + 1 + len(matrices(todo.weights)))
        state = _AdamState(todo.weights, 0, todo.averages, totals)
        state = _resized_state(state, _padded_shapes(todo.weights))
        # 32 bits, whether or not the caller has switched JAX to 64.
        state, rates = jax.tree.map(partial(np.asarray, dtype=np.float32), (state, rates))
        state = state._replace(steps=np.asarray(todo.steps, np.int32))
        for chunk, count in self._chunks(todo):
            todo.report()
            # The next chunk is gathered while this one runs, but no more than that is queued.
            np.asarray(state.totals)
            state = _descend(self.objective, state, rates, chunk, np.int32(count))
        shapes = [array.shape for array in todo.weights]
        end = _resized_state(jax.tree.map(np.array, state), shapes)
        return end.weights, end.averages, end.totals.astype(np.float64)

    def _chunks(self, todo: Pass) -> Iterator[tuple[Batch, int]]:
        """Stacks of batches, each with the number that it really holds.

        A full batch's shares add up to 1 on average. Padding has no share, so a short last batch
        takes a short step and every row counts the same.
        """
        source, count = self.rows, self.rows.count
        # A batch of all the rows is padded to at least 256, and otherwise by at most a quarter.
        height = _rounded_up(count, max(_FEWEST_ROWS, 2 ** count.bit_length() // 8))
        size, width = min(self.batch_size, height), _rounded_up(source.width, _COLUMN_STEP)
        n_weights = sum(array.size for array in todo.weights)
        fitting = _CHUNK_ENTRIES // (size * width), _CHUNK_PRODUCTS // (size * n_weights)
        capacity = max(1, min(_CHUNK_BATCHES, *fitting))
        counted = np.tile(_resized(source.counted.astype(np.float32), (width,)), (capacity, 1))

        def stacked(part: Array, *columns: int) -> Array:
            padded = _resized(part.astype(np.float32, copy=False), (capacity * size, *columns))
            return padded.reshape(capacity, size, *columns)

        for start in range(0, count, capacity * size):
            rows = todo.order[start : start + capacity * size]
            drawn = None if todo.noise is None else todo.noise(len(rows))
            chunk = Batch(
                stacked(source.take(rows), width),
                stacked(source.weight[rows] / min(size, count)),
                None if drawn is None else stacked(drawn, drawn.shape[1]),
                counted,
            )
            yield chunk, -(-len(rows) // size)


@partial(jax.jit, static_argnums=0)
def _descend(
    objective: Reconstruction, start: _AdamState, rates: Rates, chunk: Batch, count: Tensor
) -> Any:
    def loss(weights: list[Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
        terms = jnp.stack([row @ batch.share for row in objective.terms(_JAX, weights, batch)])
        return terms @ rates.strengths, terms

    def step(index: Tensor, state: _AdamState) -> _AdamState:
        weights = state.weights
        batch = Batch(*(None if stack is None else stack[index] for stack in chunk))
        gradient, terms = jax.grad(loss, has_aux=True)(weights, batch)
        share = batch.share.sum()
        size = share * sum(jnp.vdot(W, W) for W in matrices(weights))
        squares = [jnp.vdot(part, part) for part in matrices(gradient)]
        for layer, W in enumerate(matrices(weights)):
            gradient[2 * layer] += share * rates.decay * W
        adam = optax.scale_by_adam(rates.beta_1, rates.beta_2, rates.epsilon)
        direction, new = adam.update(gradient, optax.ScaleByAdamState(state.steps, *state.averages))
        return _AdamState(
            [array - rates.rate * move for array, move in zip(weights, direction, strict=True)],
            state.steps + 1,
            [new.mu, new.nu],
            state.totals + jnp.concatenate([terms, jnp.stack([size, *squares])]),
        )

    return jax.lax.fori_loop(np.int32(0), count, step, start)


def _padded_shapes(weights: Sequence[Array]) -> list[tuple[int, ...]]:
    """The weights' shapes once the first layer's inputs and the last one's outputs are padded."""
    shapes = [list(array.shape) for array in weights]
    last = 2 * (len(weights) // 2 - 1)
    for index, axis in ((0, 0), (last, 1), (last + 1, 0)):
        shapes[index][axis] = _rounded_up(shapes[index][axis], _COLUMN_STEP)
    return [tuple(shape) for shape in shapes]


def _resized_state(state: _AdamState, shapes: Sequence[tuple[int, ...]]) -> _AdamState:
    weights, *averages = (
        list(map(_resized, arrays, shapes)) for arrays in (state.weights, *state.averages)
    )
    return state._replace(weights=weights, averages=averages)


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    """The array with zeros added, or entries cut off, at the end of each axis."""
    if array.shape == shape:
        return array
    result, common = np.zeros(shape, array.dtype), tuple(map(slice, map(min, array.shape, shape)))
    result[common] = array[common]
    return result


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step
