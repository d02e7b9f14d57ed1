"""Answering queries: a walk or a scan by codes, then exact distances to the likely best."""

import math
from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.expansion import expanded
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.neighbors.hnsw import space as spaces
from tightfit.neighbors.hnsw.ids import Labels
from tightfit.neighbors.hnsw.simd import as_bool, as_int
from tightfit.neighbors.hnsw.solver import by_cell
from tightfit.neighbors.hnsw.space import Space, exact, offset, score, score_error
from tightfit.neighbors.hnsw.store import IndexArrays, blocks
from tightfit.neighbors.hnsw.walk import Walker, codes_too_coarse, explore, merge_batch, new_walk

# A walk scores about this many nodes for each that it keeps.
_WALK_COST = 8
# Values of queries that are coded at once, and bytes of codes read by a piece of work.
_ROUND_VALUES, _PIECE_BYTES = 1 << 22, 1 << 26


class _QueryBatch(NamedTuple):
    """Coded queries, the labels that may answer them, and the arrays for the answers."""

    queries: Space
    labels: Labels
    sure: int  # labelled nodes that are measured whatever their scores: `score_error` is no bound
    best: Array
    at: Array
    eligible: Array  # how many labelled nodes each query's pool held


def search(
    store: IndexArrays, labels: Labels, Q: Array, k: int, ef: int, workers: Workers
) -> tuple[Array, Array]:
    """The distances and entries of each query's k nearest among `labels`, which has k at least."""
    best, at = np.empty((len(Q), k)), np.empty((len(Q), k), np.int64)
    for part in spans(len(Q), _ROUND_VALUES // store.dim):
        queries, eligible = _coded(store.space, Q[part], workers), np.empty(len(at[part]), np.int64)
        request = _QueryBatch(queries, labels, max(ef, k) // 2, best[part], at[part], eligible)
        _search_round(store, request, max(ef, k), workers)
    if store.space.measure == spaces.INVERTED:
        return 1 + best, at
    return (best / 2 if store.space.measure == spaces.COSINE else np.sqrt(best)), at


def _coded(space: Space, Q: Array, workers: Workers) -> Space:
    measure = spaces.PRODUCT if space.measure == spaces.INVERTED else space.measure
    # The kernels pair float32 queries only with float32 vectors, and not for products.
    kind = np.result_type(Q, space.vectors) if measure != spaces.PRODUCT else np.float64
    queries = spaces.space_of(np.require(Q, kind, ["C", "A", "W"]), space.centre, measure)

    def run(part: slice) -> None:
        places = np.arange(part.start, part.stop, dtype=np.int32)
        spaces.encode(queries, places, queries.vectors[part].astype(np.float64, copy=False))

    workers.map(run, blocks(*Q.shape))
    return queries


def _search_round(store: IndexArrays, request: _QueryBatch, ef: int, workers: Workers) -> None:
    """Walk, and again more widely where too few labelled nodes turn up, until a scan is cheaper."""
    queries, labels, sure, best, at, eligible = request
    filtered, k = labels is not store.labels, best.shape[1]
    n_nodes = int(np.count_nonzero(labels.lasts >= 0)) if filtered else store.n_nodes

    def attempt(rows: Array, width: int, scanned: Array) -> None:
        def run(part: slice) -> None:
            walk = new_walk(store.space, store.layers, width, max(k, width // 2 + 1))
            _answer(request, rows[part], walk, store.entry, scanned)

        per_query = (len(scanned) or width * _WALK_COST) * (store.dim + 256)
        size = min(_PIECE_BYTES // per_query, -(-len(rows) // workers.count))
        workers.map(run, spans(len(rows), size))

    todo = by_cell(store, queries, np.arange(len(best)), workers)
    # Wide enough to hold `ef` labelled nodes, if they are spread evenly.
    width = math.ceil(min(ef, n_nodes) * store.n_nodes / n_nodes)
    while len(todo) and width * _WALK_COST < n_nodes:
        attempt(todo, width, np.empty(0, np.int32))
        short = (at[todo, -1] < 0) | (filtered & (eligible[todo] < min(sure, n_nodes)))
        todo, width = todo[short], 3 * width
    if len(todo):
        everyone = np.flatnonzero(labels.lasts >= 0).astype(np.int32)
        attempt(todo, min(max(ef, 2 * k), n_nodes), everyone)


@expanded
def _rerank(request: _QueryBatch, row: int, walk: Walker, size: int) -> int:
    """Sort the pool's entries into the query's answer. Gives the number of nodes that had any."""
    queries, labels, best, at = request.queries, request.labels, request.best[row], request.at[row]
    space, pool, k, eligible, shift = walk.space, walk.pool, len(best), 0, offset(queries, row)
    for j in range(k):
        best[j], at[j] = np.inf, -1
    for i in range(size):
        node, guess = as_int(pool.nodes[i]), pool.scores[i]
        entry = last = labels.lasts[node]
        if last < 0:
            continue
        eligible += 1
        least = guess - score_error(queries, row, space, node, guess)
        if eligible > request.sure and least > best[k - 1] + shift:
            continue
        distance = exact(queries, row, space, node)
        while True:
            entry, j = labels.nexts[entry], k
            while j and (distance < best[j - 1] or (distance == best[j - 1] and entry < at[j - 1])):
                j -= 1
                if j + 1 < k:
                    best[j + 1], at[j + 1] = best[j], at[j]
            if j < k:
                best[j], at[j] = distance, entry
            if j == k or entry == last:
                break
    return eligible


@expanded
def _scan(queries: Space, row: int, walk: Walker, nodes: Array, use_codes: bool) -> int:
    space, pool, ef, size = walk.space, walk.pool, walk.ef, as_int(0)
    for start in range(0, len(nodes), len(pool.batch)):
        part = nodes[start : start + len(pool.batch)]
        for i in range(len(part)):
            pool.batch[i] = part[i]
        score(queries, row, space, part, pool.batch_scores, use_codes)
        size = merge_batch(pool, len(part), size, ef, ef)[0]
    return int(size)


@jit(fast=True, allocates=False)
def _answer(request: _QueryBatch, rows: Array, walk: Walker, entry: int, scan: Array) -> None:
    """Each query's nearest entries, by a walk from `entry`, or among the nodes of `scan` if any."""
    queries, k = request.queries, request.best.shape[1]
    for i in range(len(rows)):
        row, use_codes = rows[i], as_bool(True)
        while True:
            if len(scan):
                size = _scan(queries, row, walk, scan, use_codes)
            else:
                size = explore(queries, row, walk, entry, as_int(0), use_codes)
            if not (use_codes and codes_too_coarse(queries, row, walk, size, k)):
                break
            use_codes = as_bool(False)
        request.eligible[row] = _rerank(request, row, walk, size)
