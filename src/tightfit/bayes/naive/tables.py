"""Compiled loops over the tables of discrete naive Bayes, which have a row for each class.

A hashed vocabulary leaves long runs of empty columns, so a loop reuses its last result for as long
as its inputs repeat. `alpha` has one entry, or one for each column.
"""

import math
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.random import STRIDE
from tightfit.core.types import Array
from tightfit.numerics.flat_rows import FlatRows


@jit(allocates=False)
def add_rows(rows: FlatRows, codes: Array, weight: Array, threshold: float, sums: Array) -> int:
    """Add each row, or where it passes a threshold, to its class. Returns the negative values."""
    (values, columns, starts), negative, plain = rows, 0, math.isnan(threshold)
    for i in range(len(codes)):
        own, total, factor = slice(starts[i], starts[i + 1]), sums[codes[i]], weight[i]
        x, at = values[own], columns[own]
        if len(columns):
            for j in range(len(x)):
                total[at[j]] += factor * (x[j] if plain else x[j] > threshold)
                negative += x[j] < 0
        else:
            for j in range(len(x)):
                total[j] += factor * (x[j] if plain else x[j] > threshold)
                negative += x[j] < 0
    return negative


@jit(allocates=False)
def log_frequencies(counts: Array, alpha: Array, total: float, out: Array) -> None:
    """log((count + α) / total), for one class."""
    last = value = np.nan
    for j in range(len(out)):
        smoothed = counts[j] + alpha[min(j, len(alpha) - 1)]
        if smoothed != last:
            last, value = smoothed, math.log(smoothed / total)
        out[j] = value


def memo() -> Array:
    """Room for recent results. Counts of "yes" are mostly the same few small numbers."""
    return np.full((256, 3), np.nan)


@jit(internal=True, allocates=False, inline=True)
def _line_of(value: float) -> Any:
    return (np.float64(value).view(np.uint64) * STRIDE) >> np.uint64(56)


@jit(allocates=False)
def log_yes(yes: Array, no: Array, weight: float, alpha: Array, seen: Array, out: Array) -> None:
    """log P(yes), for one class. Where `no` is empty, it is the class's weight less `yes`."""
    last, value = (np.nan, np.nan), np.nan
    for j in range(len(out)):
        count, rest = yes[j], no[j] if len(no) else weight - yes[j]
        if len(alpha) > 1 or (count != last[0]) | (rest != last[1]):
            last, added = (count, rest), alpha[min(j, len(alpha) - 1)]
            ones, zeros, at = count + added, rest + added, _line_of(count)
            if seen[at, 0] != ones or seen[at, 1] != zeros:
                # In the second form 1 − p can be recovered, even where p is all but 1.
                rare = ones < zeros
                value = math.log(ones / (ones + zeros)) if rare else -math.log1p(zeros / ones)
                seen[at, 0], seen[at, 1], seen[at, 2] = ones, zeros, value
            value = seen[at, 2]
        out[j] = value


@jit(allocates=False)
def log_odds(log_p: Array, seen: Array, log_none: Array, out: Array) -> None:
    """Each class's Σ log(1 − p); and log(p / (1 − p)), if `out` has rows."""
    for k in range(len(log_p)):
        last, log_no, total = np.nan, np.nan, 0.0
        for j in range(log_p.shape[1]):
            if log_p[k, j] != last:
                last, at = log_p[k, j], _line_of(log_p[k, j])
                if seen[at, 0] != last:
                    seen[at, 0], seen[at, 1] = last, math.log(-math.expm1(last))
                log_no = seen[at, 1]
            total += log_no
            if len(out):
                out[k, j] = last - log_no
        log_none[k] = total


@jit(allocates=False)
def largest_codes(rows: FlatRows, largest: Array) -> tuple[float, bool]:
    """Raise each column's `largest`. Returns the least value, and whether any is a fraction."""
    (values, columns, starts), least, fraction = rows, 0.0, False
    for i in range(len(starts) - 1):
        own = slice(starts[i], starts[i + 1])
        x, at = values[own], columns[own]
        for j in range(len(x)):
            c = at[j] if len(columns) else np.uint32(j)
            largest[c], least = max(largest[c], x[j]), min(least, x[j])
            fraction |= x[j] != np.floor(x[j])
    return least, fraction


@jit(allocates=False)
def count_codes(rows: FlatRows, codes: Array, weight: Array, firsts: Array, sums: Array) -> None:
    """Add each stored code to its class. Column c has the places from firsts[c] on."""
    values, columns, starts = rows
    for i in range(len(codes)):
        own, total = slice(starts[i], starts[i + 1]), sums[codes[i]]
        x, at = values[own], columns[own]
        for j in range(len(x)):
            c = at[j] if len(columns) else np.uint32(j)
            total[np.uint64(firsts[c] + int(x[j]))] += weight[i]


@jit(allocates=False)
def code_scores(
    X: Array, table: Array, edges: Array, start: Array, scores: Array
) -> tuple[float, bool]:
    """Score dense rows of codes. Returns the least value, and whether any is a fraction.

    `table` has a row for each code, from edges[c] on for column c, and then one for each column's
    unseen codes.
    """
    least, fraction = 0.0, False
    for i in range(len(X)):
        for k in range(len(start)):
            scores[i, k] = start[k]
        for j in range(X.shape[1]):
            x, seen = X[i, j], 0 <= X[i, j] < edges[j + 1] - edges[j]
            least, fraction = min(least, x), fraction | (x != np.floor(x))
            place = np.uint64(edges[j] + int(x) if seen else edges[-1] + j)
            for k in range(len(start)):
                scores[i, k] += table[place, k]
    return least, fraction
