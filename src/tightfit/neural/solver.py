"""The training loop that all networks share, and its compiled steps. Only this module imports JAX.

Rates, penalties and the number of batches are arguments and not constants, so only a new
objective or new padded shapes compile again.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import optimize

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.neural.problem import Backend, Batch, Objective, Tensor, matrices
from tightfit.neural.training import Epoch, FitState, Task, TrainingSettings, padded_shapes, resized

_JAX = Backend(jnp, jax.lax.stop_gradient)
_LBFGS_ROWS = 4096
# Standardised data rarely holds more.
_LARGE_VALUE = 1e3
# Adam's bias correction has long been 1 by then, and the count stays within 32 bits.
_MOST_STEPS = 2**30


def train(
    state: FitState, task: Task, settings: TrainingSettings, max_iter: int, progress: Progress
) -> None:
    """Advance `state` by `max_iter` epochs, or until it stops improving."""
    if settings.rule != state.rule:
        zeros = [np.zeros(array.shape, np.float32) for array in state.weights]
        state.averages = [zeros] * {"adam": 2, "lbfgs": 0}.get(settings.rule, 1)
        state.rule, state.steps = settings.rule, 0
    last = len(state.losses) + max_iter
    if settings.rule != "lbfgs":
        while not state.stopped and len(state.losses) < last:
            _record(state, _epoch(state, task, settings, progress), task, settings)
    elif not state.stopped:
        _lbfgs(state, task, settings, max_iter, progress)


def _epoch(state: FitState, task: Task, settings: TrainingSettings, progress: Progress) -> Epoch:
    # Each epoch has its own stream, so it does not matter where a fit was paused.
    rng, rows = np.random.default_rng([state.seed, 1 + len(state.losses)]), task.rows
    weights = state.weights if task.before_epoch is None else task.before_epoch(rng, state.weights)
    order = rng.permutation(rows.count) if settings.shuffle else np.arange(rows.count)
    noise = None if task.noise is None else partial(task.noise, rng)
    chunks = rows.chunks(order, settings.batch_size, sum(array.size for array in weights), noise)

    batch_rows, n_terms = min(settings.batch_size, rows.count), len(task.strengths)
    decay, strengths = settings.alpha / (batch_rows * rows.mean_weight), np.array(task.strengths)
    rates = Rates(
        state.rate(settings), decay, settings.beta_1, settings.beta_2, settings.epsilon, strengths
    )
    totals = np.zeros(n_terms + 1 + len(matrices(weights)))
    start = OptimiserState(weights, state.steps, state.averages, totals)
    end = descend(task.objective, settings.rule, start, rates, _reporting(chunks, state, progress))

    state.weights, state.averages = end.weights, end.averages
    state.steps = min(int(end.steps), _MOST_STEPS)
    means = end.totals.astype(np.float64) * batch_rows / rows.count
    terms, size, squared_norms = means[:n_terms], means[n_terms], means[n_terms + 1 :]
    with np.errstate(invalid="ignore"):
        return Epoch(float(terms @ strengths + decay * size / 2), terms, np.sqrt(squared_norms))


def _lbfgs(
    state: FitState, task: Task, settings: TrainingSettings, max_iter: int, progress: Progress
) -> None:
    """Each iteration counts as an epoch. `tol` bounds the gradient, as in scikit-learn."""
    rows, shapes = task.rows, [array.shape for array in state.weights]
    ends = np.cumsum([array.size for array in state.weights])
    share = min(_LBFGS_ROWS, rows.count) / rows.count
    decay = settings.alpha / (rows.count * rows.mean_weight)
    latest: list[Epoch] = []
    watching = settings if settings.early_stopping else replace(settings, patience=np.inf)

    def unpack(flat: Array) -> list[Array]:
        return list(map(np.reshape, np.split(flat.copy(), ends[:-1]), shapes))

    def evaluate(flat: Array) -> tuple[float, Array]:
        weights = unpack(flat)
        chunks = rows.chunks(np.arange(rows.count), _LBFGS_ROWS, len(flat), None)
        terms, gradient = total_gradient(
            task.objective, weights, _reporting(chunks, state, progress)
        )
        loss, gradient = share * terms.sum(), [share * part for part in gradient]
        norms = np.array([np.linalg.norm(part) for part in matrices(gradient)])
        for layer, W in enumerate(matrices(weights)):
            loss += decay * np.vdot(W, W) / 2
            gradient[2 * layer] += decay * W
        latest[:] = [Epoch(float(loss), share * terms, norms)]
        return loss, np.concatenate(gradient, axis=None)

    def accept(flat: Array) -> None:
        state.weights = unpack(flat)
        _record(state, latest[0], task, watching)
        if state.stopped:
            raise StopIteration

    start = np.concatenate(state.weights, axis=None, dtype=np.float64)
    options = {"maxiter": max_iter, "maxfun": settings.max_fun, "gtol": settings.tol}
    with np.errstate(over="ignore", invalid="ignore"):
        result = optimize.minimize(
            evaluate, start, jac=True, method="L-BFGS-B", callback=accept, options=options
        )
        if not result.nit:
            evaluate(start)
            _record(state, latest[0], task, watching)
    # Status 1 is a limit on iterations or evaluations.
    state.stopped = result.status != 1


def _reporting(chunks: Iterable[Any], state: FitState, progress: Progress) -> Iterator[Any]:
    for chunk in chunks:
        latest = f", loss {state.losses[-1]:.5g}" if len(state.losses) else ""
        progress.update(f"epoch {len(state.losses) + 1}{latest}")
        yield chunk


def _record(state: FitState, epoch: Epoch, task: Task, settings: TrainingSettings) -> None:
    """Add the epoch to `state`, or say when the loss was lost, and why."""
    if np.isfinite(epoch.loss) and all(np.isfinite(array).all() for array in state.weights):
        state.record(epoch, task, settings)
        return
    when = f"The loss became NaN or infinite in epoch {len(state.losses) + 1}"
    if len(state.losses):
        when += f", after {state.losses[-1]:.3g} in the one before"
    if (largest := task.rows.largest()) > _LARGE_VALUE:
        raise ValueError(f"{when}: the data has values as large as {largest:.3g}. Standardise it.")
    raise ValueError(
        f"{when}: the steps were too long, and the weights grew until they overflowed. "
        f"Lower learning_rate_init (now {settings.rate:g})."
    )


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
