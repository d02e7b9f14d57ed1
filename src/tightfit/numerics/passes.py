"""Compiled passes over a block of rows, for `Design`. A sparse block is a `FlatRows`."""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.numerics.flat_rows import FlatRows


@jit(allocates=False)
def summarise_dense(X: Array, weight: Array, total: float, summary: Array) -> None:
    """Each column's least and greatest value, share of the mean and count of stored values."""
    low, high, mean = summary[0], summary[1], summary[2]
    for j in range(len(low)):
        low[j], high[j], summary[3, j] = np.inf, -np.inf, len(X)
    for i in range(len(X)):
        share = weight[i] / total
        for j in range(len(low)):
            x = np.float64(X[i, j])
            low[j], high[j] = x if x < low[j] else low[j], x if x > high[j] else high[j]
            mean[j] += share * x


@jit(allocates=False)
def summarise_sparse(X: FlatRows, weight: Array, total: float, summary: Array) -> None:
    """The same, with a row of `summary` for each column."""
    values, columns, starts = X
    for j in range(len(summary)):
        summary[j, 0], summary[j, 1] = np.inf, -np.inf
    for i in range(len(weight)):
        share = weight[i] / total
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            x, j = np.float64(values[at]), columns[at]
            summary[j, 0], summary[j, 1] = min(summary[j, 0], x), max(summary[j, 1], x)
            summary[j, 2] += share * x
            summary[j, 3] += 1.0
    for j in range(len(summary)):
        if summary[j, 3] < len(weight):
            summary[j, 0], summary[j, 1] = min(summary[j, 0], 0.0), max(summary[j, 1], 0.0)


@jit(allocates=False)
def fill_dense(X: Array, shift: Array, inverse_scale: Array, factors: Array, A: Array) -> None:
    """A = [(X − shift) / scale, 1], with each row times its factor, if there are any."""
    d = len(shift)
    for i in range(len(X)):
        factor = factors[i] if len(factors) else 1.0
        for j in range(d):
            A[i, j] = (X[i, j] - shift[j]) * inverse_scale[j] * factor
        if A.shape[1] > d:
            A[i, d] = factor


@jit(allocates=False)
def fill_sparse(X: FlatRows, inverse_scale: Array, intercept: bool, A: FlatRows) -> None:
    """A = [X / scale, 1]."""
    (values, columns, starts), end = X, 0
    for i in range(len(starts) - 1):
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            A[0][end], A[1][end] = values[at] * inverse_scale[columns[at]], columns[at]
            end += 1
        if intercept:
            A[0][end], A[1][end] = 1.0, len(inverse_scale)
            end += 1
        A[2][i + 1] = end


@jit(allocates=False)
def sparse_row_products(X: FlatRows, coef: Array, scores: Array) -> bool:
    """scores = X·coefᵀ. False if an index is out of range, so X need not be checked first."""
    (values, columns, starts), width = X, np.uint64(coef.shape[1])
    for k in range(len(coef)):
        for i in range(len(scores)):
            if not 0 <= starts[i] <= starts[i + 1] <= min(len(values), len(columns)):
                return False
            total = 0.0
            for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                if columns[at] >= width:
                    return False
                total += values[at] * coef[k, columns[at]]
            scores[i, k] = total
    return True


@jit(allocates=False)
def sparse_curvature(X: FlatRows, coef: Array, level: float, c: Array, products: Array) -> float:
    """Add uᵀX to `products` and return Σu, for u = c·(X·coef + level). Each row is read once."""
    (values, columns, starts), total = X, 0.0
    for i in range(len(c)):
        row, score = range(np.uint64(starts[i]), np.uint64(starts[i + 1])), level
        for at in row:
            score += values[at] * coef[columns[at]]
        score *= c[i]
        for at in row:
            products[columns[at]] += score * values[at]
        total += score
    return total


@jit(allocates=False)
def sparse_products(X: FlatRows, u: Array, power: int, products: Array) -> None:
    """Add uᵀX to `products`, with each entry of X raised to `power`, which is 1 or 2."""
    values, columns, starts = X
    for k in range(len(products)):
        for i in range(len(u)):
            factor = u[i, k]
            for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                x = np.float64(values[at])
                products[k, columns[at]] += factor * (x * x if power == 2 else x)
