"""The compiled loops of `Design`. A sparse block of rows is a `FlatRows`.

Sparse rows are short, so their loops run faster if `compile_small` keeps them from being unrolled.
"""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.numerics.flat_rows import FlatRows
from tightfit.proof.compensated import _add_product
from tightfit.proof.rounding import EPS

NO_FACTORS = np.empty(0)


@jit(allocates=False)
def summarise_dense(X: Array, weight: Array, total: float, summary: Array) -> None:
    """Each column's least and greatest value, share of the mean and count of stored values."""
    low, high, mean = summary[0], summary[1], summary[2]
    for j in range(len(low)):
        low[j], high[j], summary[3, j] = np.inf, -np.inf, len(X)
    # Two rows at a time halve the stores. An odd last row stands in for its partner.
    for i in range(0, len(X), 2):
        k = min(i + 1, len(X) - 1)
        share, other_share = weight[i] / total, weight[k] / total * (k - i)
        for j in range(len(low)):
            x, other = np.float64(X[i, j]), np.float64(X[k, j])
            least, greatest = x if x < other else other, x if x > other else other
            low[j] = least if least < low[j] else low[j]
            high[j] = greatest if greatest > high[j] else high[j]
            mean[j] += share * x + other_share * other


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
def sparse_row_products(X: FlatRows, coef: Array, scores: Array) -> bool:
    """scores = X·coefᵀ. False if an index is out of range, so X need not be checked first."""
    compile_small()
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
def _through_rows(A: FlatRows, v: Array, c: Array, u: Array, B: FlatRows, sums: Array) -> None:
    compile_small()
    (values, columns, starts), (other_values, other_columns, other_starts) = A, B
    for i in range(len(u)):
        total = u[i]
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += values[at] * v[columns[at]]
        u[i] = total = total * c[i] if len(c) else total
        for at in range(np.uint64(other_starts[i]), np.uint64(other_starts[i + 1])):
            sums[other_columns[at]] += total * other_values[at]


def through_rows(
    A: FlatRows, v: Array, u: Array, B: FlatRows, width: int, c: Array = NO_FACTORS
) -> Array:
    """Set u to c·(u + Av) and return Bᵀu, reading each sparse row once."""
    _through_rows(A, v, np.ascontiguousarray(c), u, B, sums := np.zeros(width))
    return sums


@jit
def sparse_products(X: FlatRows, u: Array, power: int, width: int) -> Array:
    """uᵀX, with each entry of X raised to `power`, which is 1 or 2."""
    compile_small()
    (values, columns, starts), products = X, np.zeros((u.shape[1], width))
    for k in range(len(products)):
        for i in range(len(u)):
            factor = u[i, k]
            for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                x = np.float64(values[at])
                products[k, columns[at]] += factor * (x * x if power == 2 else x)
    return products


@jit(allocates=False)
def coordinates(extent: Array, centred: bool, found: Array) -> float:
    """Fill in each column's shift, largest size, scale, and reach in A and in X / scale.

    Returns the largest of the last, or infinity for units in which products might leave float64.
    """
    offset = 0.0
    for j in range(extent.shape[1]):
        low, high, mean, filled = extent[0, j], extent[1, j], extent[2, j], extent[3, j]
        # Shifting a column that is mostly zeros would fill it, and its mean is small anyway.
        shift = min(max(mean, low), high) if centred and filled > 0.5 else 0.0
        largest, reach = max(-low, high), max(high - shift, shift - low)
        # The power of two above it, from the bits of its exponent.
        bits = np.float64(min(max(reach, 2.0**-1001), 2.0**999)).view(np.int64)
        scale = np.int64((bits >> 52) + 1 << 52).view(np.float64) if 0 < reach < np.inf else 1.0
        found[0, j], found[1, j], found[2, j] = shift, largest, scale
        found[3, j], found[4, j] = reach / scale * (1 + EPS), largest / scale if reach else 0.0
        offset = max(offset, found[4, j] if 1e-100 < scale < 1e100 and largest < 1e100 else np.inf)
    return offset


@jit(allocates=False)
def score_sizes(
    coef: Array, intercept: Array, largest: Array, longest: int, precise: bool, found: Array
) -> None:
    for k in range(len(coef)):
        terms, size = 0, abs(intercept[k])
        for j in range(len(largest)):
            terms, size = terms + (coef[k, j] != 0), size + abs(coef[k, j]) * largest[j]
        share = (min(terms, longest) + 2) * EPS
        found[0, k], found[1, k] = (share * share if precise else share) * size, size


@jit
def shifted(intercept: Array, shift: Array, coef: Array) -> Array:
    """intercept + coef·shift, in place, rounded once."""
    for k in range(len(coef)):
        high, low = intercept[k], 0.0
        for j in range(len(shift)):
            high, low = _add_product(high, low, shift[j], coef[k, j])
        intercept[k] = high + low
    return intercept
