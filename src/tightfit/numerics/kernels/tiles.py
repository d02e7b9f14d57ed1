"""Compiled loops that fill one tile of a kernel matrix."""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import exp_nonpositive
from tightfit.core.types import Array

# A tile of this shape stays in the second-level cache between its three passes.
_TILE_ROWS = 96
_TILE_COLUMNS = 512


@jit
def centre_rows(X: Array, origin: Array, scale: float, Z: Array, halves: Array) -> None:
    """Z = scale·(X − origin), and ‖z‖²/2 of each row as it was rounded."""
    for i in range(X.shape[0]):
        x, z = X[i], Z[i]
        for k in range(len(z)):
            z[k] = scale * (x[k] - origin[k])
        halves[i] = np.dot(z, z) / 2


@jit
def products_to_gaussian(tile: Array, row_halves: Array, column_halves: Array) -> None:
    """Turn a·b into exp(a·b − ‖a‖²/2 − ‖b‖²/2), in place."""
    for i in range(tile.shape[0]):
        row, half = tile[i], row_halves[i]
        for j in range(tile.shape[1]):
            row[j] = exp_nonpositive(row[j] - half - column_halves[j])


@jit
def gaussian_dot(
    A: Array, a_halves: Array, B: Array, b_halves: Array, coef: Array, out: Array
) -> None:
    """Add exp(−‖a − b‖²/2) @ coef to `out`, a tile at a time."""
    # Wide rows make the products dominate, and those want taller tiles.
    height = _TILE_ROWS if A.shape[1] < 64 else 8 * _TILE_ROWS
    scratch = np.empty(height * _TILE_COLUMNS, A.dtype)
    for left in range(0, len(B), _TILE_COLUMNS):
        right = min(left + _TILE_COLUMNS, len(B))
        # BLAS has a quicker path for thin products where neither factor is transposed.
        columns = np.empty((B.shape[1], right - left), B.dtype)
        for j in range(right - left):
            for k in range(B.shape[1]):
                columns[k, j] = B[left + j, k]
        for top in range(0, len(A), height):
            bottom = min(top + height, len(A))
            tile = scratch[: (bottom - top) * (right - left)].reshape(bottom - top, right - left)
            np.dot(A[top:bottom], columns, tile)
            products_to_gaussian(tile, a_halves[top:bottom], b_halves[left:right])
            sums = np.dot(tile, coef[left:right])
            for i in range(bottom - top):
                out[top + i] += sums[i]


@jit
def dense_distance_kernel(
    A: Array, B_columns: Array, rate: float, squared: bool, out: Array
) -> None:
    """exp(−rate·Σ|a − b|), or with squared differences. `B_columns` is B transposed."""
    for i in range(A.shape[0]):
        row = out[i]
        for j in range(len(row)):
            row[j] = 0.0
        for k in range(A.shape[1]):
            a, column = A[i, k], B_columns[k]
            if squared:
                for j in range(len(row)):
                    row[j] += (a - column[j]) * (a - column[j])
            else:
                for j in range(len(row)):
                    row[j] += abs(a - column[j])
        for j in range(len(row)):
            row[j] = exp_nonpositive(-rate * row[j])


@jit
def sparse_distance_kernel(
    A: tuple[Array, Array, Array],
    B: tuple[Array, Array, Array],
    rate: float,
    squared: bool,
    out: Array,
) -> None:
    """The same for CSR rows, given as (data, indices, indptr) with sorted indices."""
    a_data, a_columns, a_starts = A
    b_data, b_columns, b_starts = B
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            p, p_end, q, q_end = a_starts[i], a_starts[i + 1], b_starts[j], b_starts[j + 1]
            total = 0.0
            while p < p_end or q < q_end:
                in_a = q == q_end or (p < p_end and a_columns[p] <= b_columns[q])
                in_b = p == p_end or (q < q_end and b_columns[q] <= a_columns[p])
                difference = (a_data[p] if in_a else 0.0) - (b_data[q] if in_b else 0.0)
                total += difference * difference if squared else abs(difference)
                p += in_a
                q += in_b
            out[i, j] = exp_nonpositive(-rate * total)
