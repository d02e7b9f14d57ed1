"""Products with a data matrix in twice the working precision.

A result is a pair (high, low) whose exact sum is the value. Each product and each addition yields
its own rounding error, and the errors are summed on the side (Ogita, Rump and Oishi's Dot2).
"""

from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.compile import intrinsic, jit
from tightfit.core.types import Array, Matrix

Pair = tuple[Array, Array]


def add_pairs(first: Pair, second: Pair) -> Pair:
    """The sum of two pairs."""
    total = first[0] + second[0]
    part = total - first[0]
    error = (first[0] - (total - part)) + (second[0] - part)
    return total, error + first[1] + second[1]


def affine(X: Matrix, coef: Array, intercept: Array) -> Pair:
    """X·coefᵀ + intercept, with a column for each row of `coef`."""
    high = np.empty((X.shape[0], len(coef)))
    high[:] = intercept
    low = np.zeros_like(high)
    if sparse.issparse(X):
        _affine_sparse(_plain(X.data), X.indices, X.indptr, _plain(coef), high, low)
    else:
        _affine_dense(_plain(X), _plain(coef), high, low)
    return high, low


def weighted_row_sums(X: Matrix, factors: Pair) -> Pair:
    """factorsᵀ·X, with a row for each column of `factors`."""
    u, u_low = _plain(factors[0]), _plain(factors[1])
    high = np.zeros((u.shape[1], X.shape[1]))
    low = np.zeros_like(high)
    if sparse.issparse(X):
        _row_sums_sparse(_plain(X.data), X.indices, X.indptr, u, u_low, high, low)
    else:
        _row_sums_dense(_plain(X), u, u_low, high, low)
    return high, low


def _plain(values: Array) -> Array:
    """One array type for every caller, so that each kernel compiles once."""
    view = np.require(values, np.float64, ["C", "A"]).view()
    view.flags.writeable = False
    return view


@intrinsic
def _fused_multiply_add(_context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return a(a, b, c), generate


@jit
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    product = a * b
    total = high + product
    part = total - high
    error = (high - (total - part)) + (product - part)
    return total, low + (error + _fused_multiply_add(a, b, -product))


@jit
def _affine_dense(X: Array, coef: Array, high: Array, low: Array) -> None:
    for i in range(X.shape[0]):
        for k in range(coef.shape[0]):
            total, error = high[i, k], 0.0
            for j in range(X.shape[1]):
                total, error = _add_product(total, error, X[i, j], coef[k, j])
            high[i, k], low[i, k] = total, error


@jit
def _affine_sparse(
    data: Array, indices: Array, indptr: Array, coef: Array, high: Array, low: Array
) -> None:
    for i in range(high.shape[0]):
        for k in range(coef.shape[0]):
            total, error = high[i, k], 0.0
            for at in range(indptr[i], indptr[i + 1]):
                total, error = _add_product(total, error, data[at], coef[k, indices[at]])
            high[i, k], low[i, k] = total, error


@jit
def _row_sums_dense(X: Array, u: Array, u_low: Array, high: Array, low: Array) -> None:
    for i in range(X.shape[0]):
        for k in range(u.shape[1]):
            factor, rest = u[i, k], u_low[i, k]
            for j in range(X.shape[1]):
                x = X[i, j]
                high[k, j], low[k, j] = _add_product(high[k, j], low[k, j] + x * rest, x, factor)


@jit
def _row_sums_sparse(
    data: Array, indices: Array, indptr: Array, u: Array, u_low: Array, high: Array, low: Array
) -> None:
    for i in range(u.shape[0]):
        for k in range(u.shape[1]):
            factor, rest = u[i, k], u_low[i, k]
            for at in range(indptr[i], indptr[i + 1]):
                x, j = data[at], indices[at]
                high[k, j], low[k, j] = _add_product(high[k, j], low[k, j] + x * rest, x, factor)
