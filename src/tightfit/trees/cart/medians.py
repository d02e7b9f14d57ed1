"""Weighted medians, and the absolute error about them, of a node and of each side of its cuts."""

from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.cart.histogram import WEIGHT, NodeRows
from tightfit.trees.cart.splitter import sort_by_mean

# Halves of the weight that differ by less than this share are equal.
_EVEN = 1e-12


class MedianBuffers(NamedTuple):
    """For each target: each row's `rank` in the node, and by rank the `values` and `weights`.

    The values are taken about the node's median. `places` and `links` are scratch.
    """

    rank: Array
    values: Array
    weights: Array
    places: Array
    links: Array
    sorting: Any


def empty_median_buffers(n_rows: int, n_targets: int, sorting: Any) -> MedianBuffers:
    rank, places = np.empty((n_targets, n_rows), np.uint32), np.empty((2, n_rows), np.uint32)
    links = np.empty((2, n_rows + 1), np.int64)
    values, weights = np.empty((2, n_targets, n_rows))
    return MedianBuffers(rank, values, weights, places, links, sorting)


@jit(internal=True, allocates=False)
def gather_medians(
    targets: Any, rows: Array, node: NodeRows, value: Array, medians: MedianBuffers
) -> float:
    """After `gather_targets`: the summed mean absolute errors. `value` gets the medians."""
    compile_small()
    each, order = medians.places[0, : len(rows)], medians.places[1, : len(rows)]
    whole, error = node.total[WEIGHT], 0.0
    for i in range(len(rows)):
        each[i] = i
    for t in range(len(value)):
        values, weights, running = medians.values[t], medians.weights[t], 0.0
        sort_by_mean(each, node.weight, node.amount[t], values, order)
        lower = upper = 0
        for r in range(len(rows)):
            i = order[r]
            medians.rank[t, i], values[r], weights[r] = r, targets[t, rows[i]], node.weight[i]
            running += weights[r]
            lower += 2 * running < whole * (1 - _EVEN)
            upper += 2 * running <= whole * (1 + _EVEN)
        value[t] = (values[lower] + values[upper]) / 2
        for r in range(len(rows)):
            values[r] -= value[t]
            error += weights[r] * abs(values[r])
    return float(error / whole)


@jit(internal=True, allocates=False)
def score_medians(rows: Array, side: int, medians: MedianBuffers, scores: Array) -> None:
    """Minus the absolute error of the first 1, 2, … `rows`, or for `side` 1 of the last."""
    ranks, found = medians.places[0, : len(rows)], medians.places[1]
    for place in range(len(rows)):
        scores[place] = 0
    for t in range(len(medians.rank)):
        for place in range(len(rows)):
            ranks[place] = medians.rank[t, rows[len(rows) - 1 - place if side else place]]
        running_medians(ranks, medians.values[t], medians.weights[t], medians.links, found, scores)


@jit(internal=True, allocates=False)
def running_medians(
    ranks: Array, values: Array, weights: Array, links: Array, found: Array, scores: Array
) -> None:
    """For each start of a sequence: its lower median's rank, and a score less its absolute error.

    The sequence is given by its `ranks` among the sorted `values`. They are taken out of a linked
    list from the last to the first, so that the median moves by about a step for each.
    """
    end, before, after = len(ranks), links[0], links[1]
    # The weight above the median less that below it, and likewise the weighted values.
    m, balance, moment = 0, 0.0, 0.0
    for r in range(end):
        before[r], after[r] = r - 1 if r else end, r + 1
        balance, moment = balance + (r > 0) * weights[r], moment + (r > 0) * weights[r] * values[r]
    for place in range(end - 1, -1, -1):
        while balance > weights[m] and after[m] != end:
            m, balance, moment = _move(m, after[m], balance, moment, values, weights)
        while balance <= -weights[m] and before[m] != end:
            m, balance, moment = _move(m, before[m], balance, moment, values, weights)
        found[place] = m
        scores[place] -= moment - balance * values[m]
        r = int(np.int64(ranks[place]))
        if r == m and place > 0:
            other = before[m] if after[m] == end else after[m]
            m, balance, moment = _move(m, other, balance, moment, values, weights)
        signed = weights[r] if r > m else -weights[r]
        balance, moment = balance - signed, moment - signed * values[r]
        after[before[r]], before[after[r]] = after[r], before[r]


@jit(internal=True, allocates=False, inline=True)
def _move(
    m: int, to: int, balance: float, moment: float, values: Array, weights: Array
) -> tuple[int, float, float]:
    sign, passed = 1.0 if to > m else -1.0, weights[m] * values[m] + weights[to] * values[to]
    return to, balance - sign * (weights[m] + weights[to]), moment - sign * passed
