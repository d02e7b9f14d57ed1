"""Compiled loops that fill one tile of a kernel matrix."""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import exp_nonpositive
from tightfit.core.types import Array
from tightfit.numerics.flat_rows import FlatRows


@jit(allocates=False)
def centre_rows(X: Array, origin: Array, scale: float, Z: Array) -> None:
    """Z = scale·(X − origin)."""
    for i in range(len(Z)):
        for k in range(Z.shape[1]):
            Z[i, k] = scale * (X[i, k] - origin[k])


@jit(allocates=False)
def scale_rows(rows: FlatRows, scale: float, Z: Array, halves: Array) -> None:
    """Z = scale·X for the stored entries of sparse rows, and ‖z‖²/2 of each as it was rounded."""
    values, _, starts = rows
    for i in range(len(halves)):
        x, z = values[starts[i] : starts[i + 1]], Z[starts[i] : starts[i + 1]]
        # Kahan's sum, whose error does not grow with the length of the row.
        total = excess = 0.0
        for k in range(len(z)):
            z[k] = scale * x[k]
            term, before = np.float64(z[k]) * z[k] - excess, total
            total += term
            excess = (total - before) - term if total < np.inf else 0.0
        halves[i] = total / 2


@jit(allocates=False)
def sparse_products(
    A: FlatRows, B: FlatRows, keys: Array, ends: Array, lists: Array, entries: Array, out: Array
) -> None:
    """Add A·Bᵀ to `out`, in a time that does not depend on the width.

    B's entries are first listed by column. `keys` is a hash table of its columns, and the column in
    slot s has the `entries` from ends[s] to ends[s + 1].
    """
    (a_values, a_columns, a_starts), (b_values, b_columns, b_starts) = A, B
    slots, owners = lists[0], lists[1]
    for at in range(len(entries)):
        slots[at] = slot = _slot(keys, b_columns[at])
        keys[slot] = b_columns[at]
        ends[slot + 2] += 1
    for slot in range(2, len(ends)):
        ends[slot] += ends[slot - 1]
    for j in range(out.shape[1]):
        for at in range(b_starts[j], b_starts[j + 1]):
            place = ends[slots[at] + 1]
            owners[place], entries[place], ends[slots[at] + 1] = j, b_values[at], place + 1
    for i in range(out.shape[0]):
        line, own = out[i], slice(a_starts[i], a_starts[i + 1])
        values, columns = a_values[own], a_columns[own]
        for k in range(len(values)):
            slot = _slot(keys, columns[k])
            for place in range(ends[slot], ends[slot + 1]):
                line[owners[place]] += values[k] * entries[place]


@jit(internal=True, allocates=False, inline=True)
def _slot(keys: Array, column: int) -> Any:
    """Where the column is, or belongs, in a table whose length is a power of two."""
    slot = (np.int64(column) * 0x9E3779B1 >> 16) & (len(keys) - 1)
    while keys[slot] != column and keys[slot] >= 0:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@jit(fast=True, allocates=False)
def row_distances(A: Array, B: Array, squared: bool, out: Array) -> None:
    """Σ|a − b|, or with squares, for a few rows A. Only predictions use it."""
    for j in range(len(B)):
        for i in range(len(A)):
            total = 0.0
            if squared:
                for k in range(A.shape[1]):
                    total += (A[i, k] - B[j, k]) ** 2
            else:
                for k in range(A.shape[1]):
                    total += abs(A[i, k] - B[j, k])
            out[i, j] = total


@jit(allocates=False)
def products_to_gaussian(tile: Array, row_halves: Array, column_halves: Array) -> None:
    """Turn a·b into exp(a·b − ‖a‖²/2 − ‖b‖²/2), in place."""
    for i in range(tile.shape[0]):
        row, half = tile[i], row_halves[i]
        for j in range(tile.shape[1]):
            row[j] = exp_nonpositive(row[j] - half - column_halves[j])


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
    A: FlatRows, B: FlatRows, rate: float, squared: bool, out: Array
) -> None:
    """The same for sparse rows, whose columns are in order."""
    (a_data, a_columns, a_starts), (b_data, b_columns, b_starts) = A, B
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
