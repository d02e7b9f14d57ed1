"""Building, repairing and searching the graph: Python loops over the compiled steps."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tightfit.core.threads import Workers, spans, thread_pool
from tightfit.core.types import Array
from tightfit.neighbors.hnsw_ids import FREE, LINKED, WAITING, Roll
from tightfit.neighbors.hnsw_links import bypass, make_links, plan_links
from tightfit.neighbors.hnsw_search import answer
from tightfit.neighbors.hnsw_space import COSINE, INVERTED, PRODUCT, encode, space_of
from tightfit.neighbors.hnsw_store import N_LAYERS, Store, blocks, follow_centre
from tightfit.neighbors.hnsw_walk import new_pool

# Nodes that are linked at once. It does not depend on the threads, so neither does the graph.
BATCH = 256

_FEW = 8
# A walk scores about this many nodes for each that it keeps.
_WALK_COST = 8
_PIECE_BYTES = 1 << 28


@contextmanager
def workers_for(n_rows: int, n_jobs: int | None) -> Iterator[Workers]:
    """A few rows are done before threads could start."""
    if n_rows <= _FEW:
        yield Workers()
    else:
        with thread_pool(n_jobs) as workers:
            yield workers


def link(store: Store, nodes: Array, ef: int, workers: Workers) -> None:
    """Give a batch of nodes their links: plan on the frozen graph, then write. May be repeated."""
    space, layers, shares = store.space, store.layers, workers.count
    ef = max(min(ef, store.n_nodes), store.degree)
    levels = layers.levels[nodes]
    which, layer = np.nonzero(np.arange(N_LAYERS) <= levels[:, None])
    jobs = np.column_stack([nodes[which], layer])
    plans = np.empty((len(jobs), store.degree), np.int32)
    pools = [new_pool(layers, max(ef, 2 * store.degree + 1), len(jobs)) for _ in range(shares)]
    workers.map(
        lambda i: plan_links(space, layers, pools[i], store.entry, ef, jobs, plans, i, shares),
        range(shares),
    )
    workers.map(
        lambda i: make_links(space, layers, pools[i], jobs, plans, i, shares), range(shares)
    )
    if len(nodes) and (store.entry < 0 or levels.max() > layers.levels[store.entry]):
        store.entry = int(nodes[levels.argmax()])
    store.status[nodes] = LINKED


def settle(store: Store, ef: int, workers: Workers) -> None:
    """Take out the nodes that have no id, and link those that wait. May be repeated."""
    live = store.roll.lasts >= 0
    gone = (store.status != FREE) & ~live
    store.n_nodes, store.cursor = int(np.count_nonzero(live)), 0
    if np.count_nonzero(gone) > store.n_nodes:
        # Too little is left to repair from, and building it anew is no slower.
        store.status[live], store.entry, store.until_centring = WAITING, -1, -1
        store.layers.links[:] = store.layers.anchors[:] = -1
    elif gone.any():
        _route_around(store, gone, live, workers)
    _erase(store, np.flatnonzero(gone))
    follow_centre(store, np.empty((0, store.dim)))
    waiting = np.flatnonzero(store.status == WAITING)
    for batch in spans(len(waiting), BATCH):
        link(store, waiting[batch], ef, workers)


def _route_around(store: Store, gone: Array, live: Array, workers: Workers) -> None:
    layers = store.layers
    # The end of a list, −1, reads the last place.
    is_gone = np.append(gone, False)
    store.status[live & (is_gone[layers.anchors] | (layers.anchors < 0))] = WAITING

    def repair(piece: tuple[int, Array]) -> None:
        layer, nodes = piece
        nodes = nodes[is_gone[store.layer(layer)[nodes // layers.runs[layer]]].any(axis=1)]
        pool = new_pool(layers, 8 * store.degree)
        queue = np.empty(32 * store.degree, np.int64)
        bypass(store.space, layers, pool, gone, nodes, layer, queue)

    for layer in range(int(layers.levels[live].max()) + 1):
        nodes = np.flatnonzero(live & (layers.levels >= layer))
        workers.map(repair, [(layer, nodes[part]) for part in spans(len(nodes), 2048)])
    if store.entry >= 0 and gone[store.entry]:
        store.entry = int(np.where(live, layers.levels, -1).argmax())


def _erase(store: Store, nodes: Array) -> None:
    layers = store.layers
    for layer in range(N_LAYERS):
        store.layer(layer)[nodes[layers.levels[nodes] >= layer] // layers.runs[layer]] = -1
    store.space.vectors[nodes] = store.space.codes[nodes] = store.space.gauges[nodes] = 0
    layers.anchors[nodes] = -1
    for part in blocks(len(store.table), 1):
        table = store.table[part]
        table[store.roll.lasts[table] < 0] = -1
    store.status[nodes] = FREE


def search(
    store: Store, roll: Roll, Q: Array, k: int, ef: int, workers: Workers
) -> tuple[Array, Array]:
    """The distances and entries of each query's k nearest among `roll`, which has k at least."""
    n_nodes = store.n_nodes if roll is store.roll else int(np.count_nonzero(roll.lasts >= 0))
    ef = max(ef, k)
    # Wide enough to hold `ef` nodes of the roll, if they are spread evenly.
    width = math.ceil(min(ef, n_nodes) * store.n_nodes / n_nodes)
    best, at = np.empty((len(Q), k)), np.empty((len(Q), k), np.int64)
    todo = np.arange(len(Q))
    while len(todo):
        scan = width * _WALK_COST >= n_nodes
        scanned = np.flatnonzero(roll.lasts >= 0) if scan else np.empty(0)
        kept = min(max(ef, 2 * k), n_nodes) if scan else width
        best[todo], at[todo], eligible = _attempt(store, roll, Q, todo, k, kept, scanned, workers)
        short = at[todo, -1] < 0
        if roll is not store.roll:
            short |= eligible < max(k, ef // 2)
        todo, width = todo[short & (not scan)], 3 * width
    if store.space.measure == INVERTED:
        return 1 + best, at
    return (best / 2 if store.space.measure == COSINE else np.sqrt(best)), at


def _attempt(
    store: Store,
    roll: Roll,
    Q: Array,
    todo: Array,
    k: int,
    ef: int,
    scanned: Array,
    workers: Workers,
) -> tuple[Array, Array, Array]:
    space, layers, scanned = store.space, store.layers, scanned.astype(np.int32)
    measure = PRODUCT if space.measure == INVERTED else space.measure
    best, at = np.empty((len(todo), k)), np.empty((len(todo), k), np.int64)
    eligible = np.empty(len(todo), np.int64)

    def run(part: slice) -> None:
        rows = np.array(Q[todo[part]], np.float64, order="C")
        queries, pool = space_of(rows, space.centre, measure), new_pool(layers, ef)
        encode(queries, np.arange(len(rows), dtype=np.int32), rows)
        found = best[part], at[part], eligible[part]
        answer(queries, space, layers, roll, pool, store.entry, ef, scanned, *found)

    per_query = (len(scanned) or ef * _WALK_COST) * (store.dim + 256)
    size = min(BATCH, _PIECE_BYTES // per_query, -(-len(todo) // workers.count))
    workers.map(run, spans(len(todo), size))
    return best, at, eligible
