"""The perceptron rule, θ ← θ + η·y·a wherever y·θ·a ≤ 0, with a pocket for the best weights."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.linear.perceptron.problem import Axes, SeparationProblem
from tightfit.proof.rounding import EPS

# Entries that one compiled call visits, so that Ctrl-C and progress get their turn.
_ENTRIES_PER_CALL = 2**25
# Positions in the array of figures that a run carries from one call to the next.
_MISTAKES, _FEWEST_ERRORS, _LEAST_LOSS, _STALLED = range(4)

# (values, their columns, where each row starts, bias). Dense rows list no columns.
PackedRows = tuple[Array, Array, Array, float]
# (η, whether to shuffle, the fall in loss that counts as progress, the passes to wait for one)
RuleSettings = tuple[float, bool, float, int]


class PerceptronRun(NamedTuple):
    """(coef, intercept) with the least weight of errors at the end of a pass, and at the last."""

    best: tuple[Array, float]
    last: tuple[Array, float]
    errors: float
    mistakes: float
    passes: int
    stalled: bool


@dataclass(frozen=True)
class PerceptronRule:
    problem: SeparationProblem
    settings: RuleSettings
    seed: int
    progress: Progress

    def run(
        self, axes: dict[int, Axes], coef: Array, intercept: Array, max_passes: int
    ) -> dict[int, PerceptronRun]:
        """Run the outputs in `axes` side by side, until each separates the rows or stalls."""
        problem, patience = self.problem, self.settings[-1]
        data, workers = problem.data, problem.blocks.workers
        packed = {one: self._pack(one) for one in set(axes.values())}

        def run_one(k: int) -> PerceptronRun:
            rows, theta = packed[axes[k]], axes[k].from_model(coef[k], intercept[k])
            signed = np.where(data.y == problem.positives[k], data.weight, -data.weight)
            figures = np.array([0.0, _errors(rows, signed, theta, math.inf), math.inf, 0.0])
            best, order = theta.copy(), np.arange(len(signed))
            state = theta, best, figures, order, np.array([self.seed], np.uint64)
            passes, per_call = 0, 1 + _ENTRIES_PER_CALL // (len(rows[0]) + len(order) + len(theta))
            while passes < max_passes and figures[_FEWEST_ERRORS] and figures[_STALLED] < patience:
                workers.checkpoint()
                count = min(per_call, max_passes - passes)
                passes += _passes(rows, signed, *state, self.settings, count)
                share = figures[_FEWEST_ERRORS] / data.weight.sum()
                self.progress.update(f"pass {passes}: best error {share:.2%}")
            mistakes, errors, _, stalled = figures.tolist()
            models = axes[k].to_model(best), axes[k].to_model(theta)
            return PerceptronRun(*models, errors, mistakes, passes, stalled >= patience)

        return dict(zip(axes, workers.map(run_one, axes), strict=True))

    def _pack(self, axes: Axes) -> PackedRows:
        """X as the compiled steps read it: a copy only if it has to be rescaled."""
        X = given = self.problem.data.X
        is_raw = not axes.shift.any() and (axes.scale == 1).all()
        if sparse.issparse(X):
            X = X if is_raw else axes.rows(X)
            values, columns, starts = X.data, X.indices, X.indptr
        else:
            if not is_raw:
                X = np.empty(X.shape, X.dtype)
                self.problem.blocks.map(lambda rows: np.copyto(X[rows], axes.rows(given[rows])))
            values, columns, starts = X.reshape(-1), np.empty(0), np.arange(len(X) + 1) * X.shape[1]
        # One array type for read-only and writable input, so that the steps compile once.
        values = np.ascontiguousarray(values).view()
        values.flags.writeable = False
        columns = np.require(columns, np.int32, ["C", "W"])
        return values, columns, starts.astype(np.int64), float(self.problem.bias)


@jit
def _passes(
    rows: PackedRows,
    signed_weight: Array,
    theta: Array,
    best: Array,
    figures: Array,
    order: Array,
    random: Array,
    settings: RuleSettings,
    count: int,
) -> int:
    rate, shuffle, tol, patience = settings
    for done in range(count):
        if shuffle:
            for i in range(len(order) - 1, 0, -1):
                random[0] += STRIDE
                j = below(mix(random[0]), i + 1)
                order[i], order[j] = order[j], order[i]
        mistakes, loss = _one_pass(rows, signed_weight, theta, order, rate)
        figures[_MISTAKES] += mistakes
        errors = _errors(rows, signed_weight, theta, figures[_FEWEST_ERRORS])
        if errors <= figures[_FEWEST_ERRORS] and math.isfinite(loss + mistakes):
            figures[_FEWEST_ERRORS] = errors
            for j in range(len(theta)):
                best[j] = theta[j]
        figures[_STALLED] = figures[_STALLED] + 1 if loss > figures[_LEAST_LOSS] - tol else 0
        figures[_LEAST_LOSS] = min(figures[_LEAST_LOSS], loss)
        if errors == 0 or figures[_STALLED] >= patience:
            return done + 1
    return count


@jit(internal=True)
def _one_pass(
    rows: PackedRows, signed_weight: Array, theta: Array, order: Array, rate: float
) -> tuple[float, float]:
    """The mistakes of one pass, and its mean loss max(0, −y·score)."""
    mistakes, loss, total = 0.0, 0.0, 0.0
    for i in order:
        sign, weight = math.copysign(1.0, signed_weight[i]), abs(signed_weight[i])
        total += weight
        shortfall = _shortfall(rows, i, sign, theta)
        if shortfall < 0:
            continue
        # A weight stands for so many copies in a row, and only those still wrong are mistakes.
        copies = weight
        if weight > 1:
            values, _, starts, squared_length = rows
            for at in range(starts[i], starts[i + 1]):
                squared_length += float(values[at]) * float(values[at])
            needed = np.floor(shortfall / (rate * squared_length)) + 1
            copies = needed if needed < weight else weight
        _add_row(rows, i, sign * rate * copies, theta)
        mistakes += copies
        loss += weight * shortfall
    return mistakes, loss / total


@jit
def _errors(rows: PackedRows, signed_weight: Array, theta: Array, enough: float) -> float:
    """The weight of the rows that θ gets wrong. Counting stops once it passes `enough`."""
    errors = 0.0
    for i in range(len(signed_weight)):
        if not _shortfall(rows, i, math.copysign(1.0, signed_weight[i]), theta) < 0:
            errors += abs(signed_weight[i])
            if errors > enough:
                break
    return errors


@jit(fast=True, internal=True)
def _shortfall(rows: PackedRows, i: int, sign: float, theta: Array) -> float:
    """−y·θ·a, plus an allowance: a margin that rounding could have made counts as zero."""
    values, columns, starts, _ = rows
    first, length = np.uint64(starts[i]), np.uint64(starts[i + 1] - starts[i])
    score = theta[len(theta) - 1]
    size = abs(score)
    if len(columns):
        for at in range(first, first + length):
            term = values[at] * theta[np.uint32(columns[at])]
            score, size = score + term, size + abs(term)
    else:
        for j in range(length):
            term = values[first + j] * theta[j]
            score, size = score + term, size + abs(term)
    return 4 * (len(theta) + 2) * EPS * size - sign * score  # type: ignore[no-any-return]


@jit(internal=True)
def _add_row(rows: PackedRows, i: int, step: float, theta: Array) -> None:
    values, columns, starts, bias = rows
    first, length = np.uint64(starts[i]), np.uint64(starts[i + 1] - starts[i])
    if len(columns):
        for at in range(first, first + length):
            theta[np.uint32(columns[at])] += step * values[at]
    else:
        for j in range(length):
            theta[j] += step * values[first + j]
    theta[len(theta) - 1] += step * bias
