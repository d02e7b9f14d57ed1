"""The perceptron rule, θ ← θ + η·y·a wherever y·θ·a ≤ 0, with a pocket for the best weights."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.proof.rounding import EPS

# Entries that one compiled call visits, so that Ctrl-C and progress get their turn.
_ENTRIES_PER_CALL = 2**25
# Positions in the array of figures that a run carries from one call to the next.
_MISTAKES, _FEWEST_ERRORS, _LEAST_LOSS, _STALLED = range(4)

# (values, their columns, where each row starts, bias). Dense rows list no columns.
Rows = tuple[Array, Array, Array, float]


@dataclass(frozen=True)
class Rule:
    """The settings of a run. With a `tol` of −inf it never stops for lack of progress."""

    rate: float
    shuffle: bool
    seed: int
    tol: float = -math.inf
    patience: int = 1


@dataclass(frozen=True)
class Run:
    """The weights with the least weight of errors at the end of a pass, and the last weights."""

    best: Array
    last: Array
    errors: float
    mistakes: float
    passes: int
    stalled: bool


def pack(X: Matrix, bias: bool) -> Rows:
    """X as the compiled steps read it."""
    if sparse.issparse(X):
        values, columns, starts = X.data, X.indices, X.indptr
    else:
        values, columns = X.reshape(-1), np.empty(0, np.int32)
        starts = np.arange(X.shape[0] + 1) * X.shape[1]
    # One array type for read-only and writable input, so that the steps compile once.
    values = np.ascontiguousarray(values).view()
    values.flags.writeable = False
    return values, np.require(columns, np.int32, ["C", "W"]), starts.astype(np.int64), float(bias)


def run_perceptron(
    rows: Rows,
    signed_weight: Array,
    start: Array,
    rule: Rule,
    max_passes: int,
    workers: Workers,
    progress: Progress,
) -> Run:
    """Pass over the rows until they are separated, progress stalls or `max_passes` are done."""
    theta, best = start.copy(), start.copy()
    figures = np.array([0.0, _errors(rows, signed_weight, theta, math.inf), math.inf, 0.0])
    order, random = np.arange(len(signed_weight)), np.array([rule.seed], dtype=np.uint64)
    settings = rule.rate, rule.shuffle, rule.tol, rule.patience
    per_call = max(1, _ENTRIES_PER_CALL // (len(rows[0]) + len(order) + len(theta)))
    passes = 0
    while passes < max_passes and figures[_FEWEST_ERRORS] and figures[_STALLED] < rule.patience:
        workers.checkpoint()
        count = min(per_call, max_passes - passes)
        passes += _passes(rows, signed_weight, theta, best, figures, order, random, settings, count)
        share = figures[_FEWEST_ERRORS] / np.abs(signed_weight).sum()
        progress.update(f"pass {passes}: {figures[_MISTAKES]:.0f} mistakes, best error {share:.2%}")
    stalled = bool(figures[_STALLED] >= rule.patience)
    return Run(best, theta, figures[_FEWEST_ERRORS], figures[_MISTAKES], passes, stalled)


@jit
def _passes(
    rows: Rows,
    signed_weight: Array,
    theta: Array,
    best: Array,
    figures: Array,
    order: Array,
    random: Array,
    settings: tuple[float, bool, float, int],
    count: int,
) -> int:
    rate, shuffle, tol, patience = settings
    for done in range(count):
        if shuffle:
            _shuffle(order, random)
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


@jit
def _one_pass(
    rows: Rows, signed_weight: Array, theta: Array, order: Array, rate: float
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
            needed = np.floor(shortfall / (rate * _squared_length(rows, i))) + 1
            copies = needed if needed < weight else weight
        _add_row(rows, i, sign * rate * copies, theta)
        mistakes += copies
        loss += weight * shortfall
    return mistakes, loss / total


@jit
def _errors(rows: Rows, signed_weight: Array, theta: Array, enough: float) -> float:
    """The weight of the rows that θ gets wrong. Counting stops once it passes `enough`."""
    errors = 0.0
    for i in range(len(signed_weight)):
        if not _shortfall(rows, i, math.copysign(1.0, signed_weight[i]), theta) < 0:
            errors += abs(signed_weight[i])
            if errors > enough:
                break
    return errors


@jit(fast=True)
def _shortfall(rows: Rows, i: int, sign: float, theta: Array) -> float:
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


@jit
def _add_row(rows: Rows, i: int, step: float, theta: Array) -> None:
    values, columns, starts, bias = rows
    first, length = np.uint64(starts[i]), np.uint64(starts[i + 1] - starts[i])
    if len(columns):
        for at in range(first, first + length):
            theta[np.uint32(columns[at])] += step * values[at]
    else:
        for j in range(length):
            theta[j] += step * values[first + j]
    theta[len(theta) - 1] += step * bias


@jit
def _squared_length(rows: Rows, i: int) -> float:
    values, _, starts, total = rows
    for at in range(starts[i], starts[i + 1]):
        total += float(values[at]) * float(values[at])
    return total


@jit
def _shuffle(order: Array, random: Array) -> None:
    """Fisher and Yates's shuffle, on the high bits of a 64-bit congruential generator."""
    state = random[0]
    for i in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = ((state >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32)
        order[i], order[j] = order[j], order[i]
    random[0] = state
