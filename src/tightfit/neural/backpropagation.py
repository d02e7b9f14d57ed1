"""The optimisers' steps, and the compiled gradient of a multilayer perceptron.

They see the weights as one flat array, W₁, b₁, W₂, b₂, ..., and a batch's units likewise, layer
after layer. Steps run in float32, and the gradient for L-BFGS in float64.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.blas import blas_threads
from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small, exp_nonpositive
from tightfit.core.threads import thread_count
from tightfit.core.types import Array
from tightfit.neural.problem import ACTIVATIONS, IDENTITY, LOGISTIC, RELU, activate, matrices
from tightfit.neural.training import Epoch, FitState, Task, TrainingSettings

_OUTPUTS = ("softmax", "logistic", "identity", "exp")
_SOFTMAX, _BERNOULLI, _GAUSSIAN, _POISSON = range(4)
# Multiply-adds between two reports of progress, and in a step that is worth BLAS's threads.
_MUCH_WORK = 2**22
_LBFGS_ROWS = 4096
# Smaller values count as zero. Their products would be subnormal, which is slow on some machines.
_NEGLIGIBLE = np.float32(1e-18)


class _NetworkLayout(NamedTuple):
    """The widths of the layers, the kinds of their units, and room for one batch."""

    sizes: Array
    activation: int
    output: int
    units: Array
    slopes: Array
    gradient: Array


class Optimiser:
    """One network on one set of rows. A subclass finds the `gradient` of a batch."""

    def __init__(self, task: Task, weights: Sequence[Array], settings: TrainingSettings) -> None:
        self.task, self.settings, is_lbfgs = task, settings, settings.rule == "lbfgs"
        self.batch_size = min(_LBFGS_ROWS if is_lbfgs else settings.batch_size, task.rows.count)
        self._shapes = [array.shape for array in weights]
        self._ends = list(accumulate(array.size for array in weights))
        self._layers = np.array([W.shape for W in matrices(weights)])
        self._work = self.batch_size * self._ends[-1]
        self.gradient: Array = np.empty(self._ends[-1], np.float64 if is_lbfgs else np.float32)

    def threads(self) -> AbstractContextManager[None]:
        """For the whole fit."""
        return blas_threads(thread_count(None) if self._work > _MUCH_WORK else 1)

    def epoch(self, state: FitState, report: Callable[[], None]) -> Epoch:
        """Take one step for each batch, and give `state` the new weights and averages."""
        task, settings, source, size = self.task, self.settings, self.task.rows, self.batch_size
        # Each epoch has its own stream, so it does not matter where a fit was paused.
        rng = np.random.default_rng([state.seed, 1 + len(state.losses)])
        weights = task.before_epoch(rng, state.weights) if task.before_epoch else state.weights
        order = rng.permutation(source.count) if settings.shuffle else np.arange(source.count)
        arrays = [array for part in (weights, *state.averages) for array in part]
        table = np.concatenate(arrays, axis=None, dtype=np.float32).reshape(-1, self._ends[-1])
        flat, gradient, reporting = table[0], self.gradient, max(_MUCH_WORK // self._work, 1)
        terms, squares = np.zeros(len(task.strengths)), np.zeros(1 + len(self._layers))
        rate, decay = state.rate(settings), settings.alpha / (size * source.mean_weight)
        beta_1, beta_2, epsilon = map(float, (settings.beta_1, settings.beta_2, settings.epsilon))
        for step, start in enumerate(range(0, len(order), size), state.steps + 1):
            if not start or step % reporting == 0:
                report()
            rows = order[start : start + size]
            self._find_gradient(flat, rows, task.noise and task.noise(rng, len(rows)), terms)
            _penalise(self._layers, flat, gradient, decay, source.weight, rows, size, squares)
            if settings.rule == "adam":
                root = math.sqrt(1 - beta_2**step)
                unbiased = rate * root / (1 - beta_1**step)
                _adam(table, gradient, unbiased, beta_1, beta_2, epsilon * root)
            else:
                _momentum(table, gradient, rate, beta_1, settings.rule == "nesterov")
        state.weights, *state.averages = map(self.unpack, table)
        state.steps = step
        terms, squares = (total * (size / source.count) for total in (terms, squares))
        loss = terms @ task.strengths + decay * squares[0] / 2
        return Epoch(float(loss), terms, np.sqrt(squares[1:]))

    def loss_and_gradient(self, flat: Array, report: Callable[[], None]) -> tuple[float, Array]:
        """The mean loss over all rows, with no penalty."""
        count, flat = self.task.rows.count, np.array(flat)
        loss, total = np.zeros(1), np.zeros(len(flat))
        for start in range(0, count, self.batch_size):
            report()
            rows = np.arange(start, min(start + self.batch_size, count))
            self._find_gradient(flat, rows, None, loss)
            total += self.gradient
        return loss[0] * self.batch_size / count, total * (self.batch_size / count)

    def unpack(self, flat: Array) -> list[Array]:
        """Views of a flat array, in the shapes of the weights."""
        parts = zip([0, *self._ends[:-1]], self._ends, self._shapes, strict=True)
        return [flat[start:stop].reshape(shape) for start, stop, shape in parts]

    def _find_gradient(self, flat: Array, rows: Array, noise: Any, totals: Array) -> None:
        """Set `gradient`, and add the loss's terms to `totals`.

        A row counts by its weight over `batch_size`, so a short last batch takes a short step.
        """
        raise NotImplementedError


class PerceptronOptimiser(Optimiser):
    """Its noise is the masks of dropout."""

    def __init__(self, task: Task, weights: Sequence[Array], settings: TrainingSettings) -> None:
        super().__init__(task, weights, settings)
        # Where the lists are None, the code for sparse rows is never compiled.
        X, self._lists = task.rows.inputs()
        self._data = X, task.rows.y, task.rows.weight
        sizes = np.array([len(weights[0]), *map(len, weights[1::2])])
        codes = ACTIVATIONS.index(task.objective.activation), _OUTPUTS.index(task.objective.output)
        # Sparse inputs are never laid out.
        room = self.batch_size * sizes[0 if len(X) else 1 :].sum()
        units, slopes = (np.empty(room, self.gradient.dtype) for _ in range(2))
        self._layout = _NetworkLayout(sizes, *codes, units, slopes, self.gradient)

    def _find_gradient(self, flat: Array, rows: Array, noise: Any, totals: Array) -> None:
        share = 1 / self.batch_size
        totals[0] += _gradient(self._layout, self._data, self._lists, rows, noise, share, flat)


def backward(
    weights: Sequence[Array],
    units: Sequence[Array],
    delta: Array,
    activation: str,
    gradient: Sequence[Array],
) -> Array:
    """Fill `gradient`, given the `units` of `forward` and the last layer's δ. Gives the first's."""
    for layer in reversed(range(len(weights) // 2)):
        np.dot(units[layer].T, delta, out=gradient[2 * layer])
        _column_sums(delta, gradient[2 * layer + 1])
        if layer:
            delta = delta @ weights[2 * layer].T
            _through_units(delta, units[layer], ACTIVATIONS.index(activation), None, 0)
    return delta


@jit(fast=True, allocates=False)
def _penalise(
    layers: Array,
    weights: Array,
    gradient: Array,
    decay: float,
    weight: Array,
    rows: Array,
    size: int,
    totals: Array,
) -> None:
    """Add the penalty to the gradient. `totals` gets ‖W‖², and its squares without that."""
    share, first = 0.0, 0
    for row in rows:
        share += weight[row] / size
    for layer in range(len(layers)):
        last = first + layers[layer, 0] * layers[layer, 1]
        W, slope, factor = weights[first:last], gradient[first:last], np.float32(share * decay)
        length = steepness = np.float32(0)
        for i in range(len(W)):
            length, steepness = length + W[i] * W[i], steepness + slope[i] * slope[i]
            slope[i] += factor * W[i]
        totals[0] += share * length
        totals[1 + layer] += steepness
        first = last + layers[layer, 1]


@jit(fast=True, allocates=False)
def _adam(
    state: Array, gradient: Array, rate: float, beta_1: float, beta_2: float, epsilon: float
) -> None:
    weights, means, squares, single = state[0], state[1], state[2], np.float32
    for i in range(len(weights)):
        slope = _flushed(gradient[i])
        mean = _flushed(single(beta_1) * means[i] + single(1 - beta_1) * slope)
        square = single(beta_2) * squares[i] + single(1 - beta_2) * slope * slope
        means[i], squares[i] = mean, single(0) if square < _NEGLIGIBLE * _NEGLIGIBLE else square
        move = single(rate) * mean / (np.sqrt(square) + single(epsilon))
        weights[i] = _flushed(weights[i] - move)


@jit(fast=True, allocates=False)
def _momentum(state: Array, gradient: Array, rate: float, kept: float, nesterov: bool) -> None:
    weights, velocity = state[0], state[1]
    for i in range(len(weights)):
        velocity[i] = speed = _flushed(gradient[i] + np.float32(kept) * velocity[i])
        move = gradient[i] + np.float32(kept) * speed if nesterov else speed
        weights[i] = _flushed(weights[i] - np.float32(rate) * move)


@jit(internal=True, allocates=False, inline=True)
def _flushed(value: Any) -> Any:
    return np.float32(0) if abs(value) < _NEGLIGIBLE else value


@jit(fast=True)
def _gradient(
    layout: _NetworkLayout,
    data: Any,
    lists: Any,
    rows: Array,
    masks: Any,
    factor: float,
    weights: Array,
) -> float:
    """A batch's loss, each row's times its weight and `factor`. Its gradient goes to the layout."""
    compile_small()
    sizes, activation, output, units, slopes, gradient = layout
    X, y, weight = data
    n, depth, is_dense = len(rows), len(sizes) - 1, len(X) > 0
    # Where the present layer starts among the weights, the units and the masks' columns.
    # A plain 0 would have each callee compiled again for that constant.
    at = hidden = np.int64(0)
    unit = n * sizes[0] * is_dense
    _gather(X, rows, units)
    for layer in range(depth):
        n_in, n_out = sizes[layer], sizes[layer + 1]
        W, out = _matrix(weights, at, n_in, n_out), _matrix(units, unit, n, n_out)
        if layer or is_dense:
            np.dot(_matrix(units, unit - n * n_in, n, n_in), W, out)
        elif lists is not None:
            _sparse_product(lists, rows, W, out)
        at, unit = at + (n_in + 1) * n_out, unit + n * n_out
        activate(out, weights[at - n_out : at], activation if layer < depth - 1 else IDENTITY)
        if masks is not None and layer < depth - 1:
            _multiply(out, masks, hidden)
            hidden += n_out
    unit -= n * sizes[depth]
    z, delta = _matrix(units, unit, n, sizes[depth]), _matrix(slopes, unit, n, sizes[depth])
    if output == _SOFTMAX:
        loss = _softmax_loss(z, y, weight, rows, factor, delta)
    else:
        loss = _separate_losses(output, z, y, weight, rows, factor, delta)
    for layer in range(depth - 1, -1, -1):
        n_in, n_out = sizes[layer], sizes[layer + 1]
        delta, of_bias = _matrix(slopes, unit, n, n_out), gradient[at - n_out : at]
        _column_sums(delta, of_bias)
        at, unit, hidden = at - (n_in + 1) * n_out, unit - n * n_in, hidden - n_in
        if lists is not None and not layer:
            _sparse_gradient(lists, rows, delta, of_bias, _matrix(gradient, at, n_in, n_out))
            break
        inputs = _matrix(units, unit, n, n_in)
        np.dot(inputs.T, delta, _matrix(gradient, at, n_in, n_out))
        if layer:
            before = _matrix(slopes, unit, n, n_in)
            np.dot(delta, _matrix(weights, at, n_in, n_out).T, before)
            _through_units(before, inputs, activation, masks, hidden)
    return loss


@jit(internal=True)
def _matrix(flat: Array, start: Any, height: int, width: int) -> Array:
    compile_small()
    return flat[start : start + height * width].reshape(height, width)


@jit(internal=True, allocates=False)
def _gather(X: Array, rows: Array, units: Array) -> None:
    for i in range(len(rows) if len(X) else 0):
        row, out = X[rows[i]], units[i * X.shape[1] :]
        for c in range(len(row)):
            out[c] = row[c]


@jit(internal=True, allocates=False)
def _multiply(values: Array, masks: Array, first: Any) -> None:
    for i in range(len(values)):
        own = masks[i][first:]
        for j in range(values.shape[1]):
            values[i, j] *= own[j]


@jit(allocates=False)
def _column_sums(values: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = 0
    for i in range(len(values)):
        for j in range(len(out)):
            out[j] += values[i, j]


@jit(fast=True, allocates=False)
def _through_units(delta: Array, units: Array, activation: int, masks: Any, first: Any) -> None:
    """Multiply by the slope of each unit, which its output tells."""
    one = delta.dtype.type(1)
    if masks is not None:
        _multiply(delta, masks, first)
    for i in range(len(delta) if activation != IDENTITY else 0):
        if activation == RELU:
            for j in range(delta.shape[1]):
                delta[i, j] *= one if units[i, j] > 0 else one - one
            continue
        # Dropout scales all the units that it keeps alike.
        scale = one
        if masks is not None:
            for j in range(delta.shape[1]):
                scale = max(scale, masks[i, first + j])
        for j in range(delta.shape[1]):
            a = units[i, j] / scale
            delta[i, j] *= a * (one - a) if activation == LOGISTIC else one - a * a


@jit(fast=True, internal=True, allocates=False)
def _softmax_loss(
    z: Array, y: Array, weight: Array, rows: Array, factor: float, delta: Array
) -> float:
    """The sum of `row_losses` times the rows' shares. Its gradient goes to `delta`."""
    total, real = 0.0, z.dtype.type
    for i in range(len(z)):
        share, label = real(weight[rows[i]] * factor), int(y[rows[i], 0])
        top, mass = z[i, 0], real(0)
        for j in range(z.shape[1]):
            top = z[i, j] if z[i, j] > top else top
        for j in range(z.shape[1]):
            delta[i, j] = odds = exp_nonpositive(z[i, j] - top)
            mass += odds
        for j in range(z.shape[1]):
            delta[i, j] *= share / mass
        delta[i, label] -= share
        total += share * (math.log(mass) + (top - z[i, label]))
    return total


@jit(internal=True, allocates=False)
def _separate_losses(
    output: int, z: Array, y: Array, weight: Array, rows: Array, factor: float, delta: Array
) -> float:
    """The same where each output has a loss of its own."""
    compile_small()
    total, real = 0.0, z.dtype.type
    for i in range(len(z)):
        row, loss = rows[i], 0.0
        share = real(weight[row] * factor)
        for j in range(z.shape[1]):
            score, target = z[i, j], real(y[row, j])
            if output == _BERNOULLI:
                odds = exp_nonpositive(-abs(score))
                mean = (real(1) if score > 0 else odds) / (real(1) + odds)
                loss += (score if score > 0 else real(0)) + math.log(1.0 + odds) - target * score
            elif output == _POISSON:
                mean = np.exp(score)
                loss += target * ((math.log(target) if target > 0 else 0.0) - score - 1) + mean
            else:
                mean = score
                loss += (score - target) * (score - target) / 2
            delta[i, j] = share * (mean - target)
        total += share * loss
    return total


@jit(fast=True, internal=True, allocates=False)
def _sparse_product(lists: Any, rows: Array, W: Array, out: Array) -> None:
    """(X[rows] − shift) @ W."""
    starts, columns, values, shift = lists
    for j in range(W.shape[1]):
        out[0, j] = 0
    for c in range(len(W)):
        _add_multiple(out[0], -shift[c], W[c])
    for i in range(len(rows) - 1, -1, -1):
        for j in range(W.shape[1]):
            out[i, j] = out[0, j]
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            _add_multiple(out[i], values[entry], W[columns[entry]])


@jit(fast=True, internal=True, allocates=False)
def _sparse_gradient(lists: Any, rows: Array, delta: Array, sums: Array, out: Array) -> None:
    """(X[rows] − shift)ᵀ @ delta, whose column `sums` are given."""
    starts, columns, values, shift = lists
    for c in range(len(out)):
        factor = -shift[c]
        for j in range(len(sums)):
            out[c, j] = factor * sums[j]
    for i in range(len(rows)):
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            _add_multiple(out[columns[entry]], values[entry], delta[i])


@jit(fast=True, internal=True, allocates=False)
def _add_multiple(total: Array, factor: Any, values: Array) -> None:
    for j in range(len(total)):
        total[j] += factor * values[j]
