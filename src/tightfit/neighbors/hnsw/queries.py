"""Searching the graph: whether to walk or to scan, how widely, and in what order."""

import math

import numpy as np

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.neighbors.hnsw.ids import Roll
from tightfit.neighbors.hnsw.search import answer
from tightfit.neighbors.hnsw.solver import by_cell
from tightfit.neighbors.hnsw.space import COSINE, INVERTED, PRODUCT, Space, encode, space_of
from tightfit.neighbors.hnsw.store import Store, blocks
from tightfit.neighbors.hnsw.walk import new_pool

# A walk scores about this many nodes for each that it keeps.
_WALK_COST = 8
# Values of queries that are held in float64 at once, and bytes of codes read by a piece of work.
_ROUND_VALUES, _PIECE_BYTES = 1 << 22, 1 << 26


def search(
    store: Store, roll: Roll, Q: Array, k: int, ef: int, workers: Workers
) -> tuple[Array, Array]:
    """The distances and entries of each query's k nearest among `roll`, which has k at least."""
    best, at = np.empty((len(Q), k)), np.empty((len(Q), k), np.int64)
    for part in spans(len(Q), _ROUND_VALUES // store.dim):
        queries = _coded(store.space, Q[part], workers)
        _search_round(store, roll, queries, max(ef, k), best[part], at[part], workers)
    if store.space.measure == INVERTED:
        return 1 + best, at
    return (best / 2 if store.space.measure == COSINE else np.sqrt(best)), at


def _coded(space: Space, Q: Array, workers: Workers) -> Space:
    measure = PRODUCT if space.measure == INVERTED else space.measure
    queries = space_of(np.empty(Q.shape), space.centre, measure)

    def run(part: slice) -> None:
        queries.double[part] = Q[part]
        encode(queries, np.arange(part.start, part.stop, dtype=np.int32), queries.double[part])

    workers.map(run, blocks(len(Q), 1 + Q.shape[1] // 8))
    return queries


def _search_round(
    store: Store, roll: Roll, queries: Space, ef: int, best: Array, at: Array, workers: Workers
) -> None:
    """Walk, and again more widely where too few nodes of the roll turn up, until a scan is less."""
    filtered, k = roll is not store.roll, best.shape[1]
    n_nodes = int(np.count_nonzero(roll.lasts >= 0)) if filtered else store.n_nodes
    eligible, sure = np.empty(len(best), np.int64), min(ef // 2, n_nodes)

    def attempt(rows: Array, width: int, scanned: Array) -> None:
        def run(part: slice) -> None:
            graph = store.space, store.layers, roll, new_pool(store.layers, width), store.entry
            answer(queries, rows[part], *graph, width, sure, scanned, best, at, eligible)

        per_query = (len(scanned) or width * _WALK_COST) * (store.dim + 256)
        size = min(_PIECE_BYTES // per_query, -(-len(rows) // workers.count))
        workers.map(run, spans(len(rows), size))

    todo = by_cell(store, queries, np.arange(len(best)), workers)
    # Wide enough to hold `ef` nodes of the roll, if they are spread evenly.
    width = math.ceil(min(ef, n_nodes) * store.n_nodes / n_nodes)
    while len(todo) and width * _WALK_COST < n_nodes:
        attempt(todo, width, np.empty(0, np.int32))
        short = (at[todo, -1] < 0) | (filtered & (eligible[todo] < sure))
        todo, width = todo[short], 3 * width
    if len(todo):
        everyone = np.flatnonzero(roll.lasts >= 0).astype(np.int32)
        attempt(todo, min(max(ef, 2 * k), n_nodes), everyone)
