"""Answering queries: a walk by codes, then exact distances to all that might be among the best."""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.neighbors.hnsw.ids import Roll
from tightfit.neighbors.hnsw.simd import as_bool, as_int
from tightfit.neighbors.hnsw.space import Space, doubt, exact, offset, score
from tightfit.neighbors.hnsw.walk import Layers, Pool, admit, blurred, explore


@jit(fast=True, internal=True, allocates=False)
def _rerank(
    queries: Space,
    row: int,
    space: Space,
    roll: Roll,
    pool: Pool,
    size: int,
    sure: int,
    best: Array,
    at: Array,
) -> int:
    """Sort the pool's entries into `best` and `at`. Gives the number of nodes that had any.

    The first `sure` of those are measured whatever their scores, since `doubt` is no bound.
    """
    k, eligible, shift = len(best), 0, offset(queries, row)
    for j in range(k):
        best[j], at[j] = np.inf, -1
    for i in range(size):
        node, guess = as_int(pool.nodes[i]), pool.scores[i]
        entry = last = roll.lasts[node]
        if last < 0:
            continue
        eligible += 1
        least = guess - doubt(queries, row, space, node, guess)
        if eligible > sure and least > best[k - 1] + shift:
            continue
        distance = exact(queries, row, space, node)
        while True:
            entry, j = roll.nexts[entry], k
            while j and (distance < best[j - 1] or (distance == best[j - 1] and entry < at[j - 1])):
                j -= 1
                if j + 1 < k:
                    best[j + 1], at[j + 1] = best[j], at[j]
            if j < k:
                best[j], at[j] = distance, entry
            if j == k or entry == last:
                break
    return eligible


@jit(fast=True, internal=True, allocates=False)
def _scan(
    queries: Space, row: int, space: Space, pool: Pool, nodes: Array, ef: int, use_codes: bool
) -> int:
    size = as_int(0)
    for start in range(0, len(nodes), len(pool.batch)):
        part = nodes[start : start + len(pool.batch)]
        for i in range(len(part)):
            pool.batch[i] = part[i]
        score(queries, row, space, part, pool.batch_scores, use_codes)
        size = admit(pool, len(part), size, ef, ef)[0]
    return int(size)


@jit(fast=True, allocates=False)
def answer(
    queries: Space,
    rows: Array,
    space: Space,
    layers: Layers,
    roll: Roll,
    pool: Pool,
    entry: int,
    ef: int,
    sure: int,
    scanned: Array,
    best: Array,
    at: Array,
    eligible: Array,
) -> None:
    """Each query's nearest entries of `roll`, by a walk, or among `scanned` if it lists nodes."""
    k = best.shape[1]
    crowd = k if k > ef // 2 else ef // 2 + 1
    for i in range(len(rows)):
        row, use_codes = rows[i], as_bool(True)
        while True:
            if len(scanned):
                size = _scan(queries, row, space, pool, scanned, ef, use_codes)
            else:
                size = explore(
                    queries, row, space, layers, pool, entry, as_int(0), ef, crowd, use_codes
                )
            if not (use_codes and blurred(queries, row, space, pool, size, k, crowd)):
                break
            use_codes = as_bool(False)
        eligible[row] = _rerank(queries, row, space, roll, pool, size, sure, best[row], at[row])
