"""Compiled loops from rows to each class's score, and from those to Bayes' rule."""

import math

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.types import Array, Matrix
from tightfit.numerics.flat_rows import FlatRows, flat_rows

# With more classes than this, a matrix product is quicker than a loop.
_FEW_CLASSES = 4


def linear_scores(block: Matrix, start: Array, table: Array, threshold: float = math.nan) -> Array:
    """start + block·tableᵀ.

    With a `threshold`, a value counts as 1 if it is above that, and as 0 otherwise.
    """
    if table.shape != (len(start), block.shape[1]):
        raise ValueError(f"The model's table has shape {table.shape}, which does not fit the rows.")
    is_dense = isinstance(block, np.ndarray)
    # SciPy would copy all of the table, however few the entries.
    if len(table) <= _FEW_CLASSES or not (is_dense or block.nnz > block.shape[1]):
        scores = np.empty((block.shape[0], len(table)))
        parameters = np.array(start, np.float64), read_only(np.asarray(table, np.float64))
        _linear_scores(flat_rows(block), *parameters, float(threshold), scores)
        return scores
    scores = (block if math.isnan(threshold) else block > threshold) @ table.T
    scores += start
    return np.asarray(scores)


@jit(fast=True, allocates=False)
def _linear_scores(
    rows: FlatRows, start: Array, table: Array, threshold: float, scores: Array
) -> None:
    (values, columns, starts), plain = rows, math.isnan(threshold)
    for i in range(len(scores)):
        own = slice(starts[i], starts[i + 1])
        x, at = values[own], columns[own]
        # Two classes share each pass over the row.
        for k in range(0, len(table), 2):
            other = min(k + 1, len(table) - 1)
            first, second, line, next_line = start[k], start[other], table[k], table[other]
            if len(columns):
                for j in range(len(x)):
                    value = x[j] if plain else x[j] > threshold
                    first, second = first + value * line[at[j]], second + value * next_line[at[j]]
            else:
                for j in range(len(x)):
                    value = x[j] if plain else x[j] > threshold
                    first, second = first + value * line[j], second + value * next_line[j]
            scores[i, k], scores[i, other] = first, second


@jit(fast=True, allocates=False)
def normal_scores(X: Array, start: Array, means: Array, precisions: Array, scores: Array) -> None:
    """start − ½·Σ precision·(x − mean)², for each class. A precision of zero ignores its column."""
    for i in range(len(X)):
        for k in range(len(start)):
            total = 0.0
            for j in range(X.shape[1]):
                apart = X[i, j] - means[k, j]
                total += apart * apart * precisions[k, j] if precisions[k, j] != 0 else 0.0
            scores[i, k] = start[k] - total / 2


@jit(allocates=False)
def best_classes(scores: Array, log_priors: Array, best: Array) -> None:
    """A row that is impossible in every class says nothing, and its scores become the priors."""
    for i in range(len(scores)):
        top, winner = -np.inf, 0
        for k in range(scores.shape[1]):
            winner, top = (k, scores[i, k]) if scores[i, k] > top else (winner, top)
        for k in range(scores.shape[1] if top == -np.inf else 0):
            scores[i, k] = log_priors[k]
            winner = k if log_priors[k] > log_priors[winner] else winner
        best[i] = winner


@jit(allocates=False)
def normalise(scores: Array, best: Array, logs: bool) -> None:
    """Turn the scores that `best_classes` has seen into probabilities, or their logarithms."""
    for i in range(len(scores)):
        top, total = scores[i, best[i]], 0.0
        for k in range(scores.shape[1]):
            below = 0.0 if scores[i, k] == top else scores[i, k] - top
            odds = 1.0 if below == 0 else math.exp(below)
            scores[i, k], total = below if logs else odds, total + odds
        total = math.log(total) if logs else total
        for k in range(scores.shape[1]):
            scores[i, k] = scores[i, k] - total if logs else scores[i, k] / total


@jit(allocates=False)
def add_losses(P: Array, best: Array, codes: Array, weight: Array, sums: Array) -> None:
    """Add to each class's weight, its weight of errors, and its Brier score."""
    for i in range(len(P)):
        own, brier = codes[i], 1 - 2 * P[i, codes[i]]
        for k in range(P.shape[1]):
            brier += P[i, k] * P[i, k]
        sums[0, own] += weight[i]
        sums[1, own] += weight[i] * (best[i] != own)
        sums[2, own] += weight[i] * brier
