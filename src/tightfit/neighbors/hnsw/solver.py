"""Building and repairing the graph: Python loops over the compiled steps."""

import math

import numpy as np

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.neighbors.hnsw.ids import FREE, LINKED, WAITING
from tightfit.neighbors.hnsw.links import bypass, make_links, plan_links
from tightfit.neighbors.hnsw.space import Space
from tightfit.neighbors.hnsw.store import N_LAYERS, IndexArrays, blocks, follow_centre, take_in
from tightfit.neighbors.hnsw.walk import locate, new_walk

# Nodes that are linked at once. It does not depend on the threads, so neither does the graph.
_BATCH = 256

# Rows are taken this many at a time, and sorted into cells so that walks in turn share memory.
_ROUND, _ROWS_PER_CELL = 8192, 16
_CACHE_BYTES = 1 << 22


def insert(store: IndexArrays, X: Array, ids: Array | range, ef: int, workers: Workers) -> None:
    """Store and link rows, for which there is room."""
    follow_centre(store, X)
    start = 0
    while start < len(X):
        # A round is small beside the graph, or its order would show in the links.
        part = slice(start, start + min(max(_BATCH, store.n_nodes // 4), _ROUND))
        nodes = take_in(store, X[part], np.array(ids[part], np.int64))
        _link_all(store, nodes, ef, workers)
        start = part.stop


def _link_all(store: IndexArrays, nodes: Array, ef: int, workers: Workers) -> None:
    nodes = nodes[by_cell(store, store.space, nodes, workers)]
    for batch in spans(len(nodes), _BATCH):
        _link(store, nodes[batch], ef, workers)


def by_cell(store: IndexArrays, source: Space, rows: Array, workers: Workers) -> Array:
    """An order of `rows` in which neighbours follow each other."""
    n_cells = len(rows) // _ROWS_PER_CELL
    if n_cells < store.degree or store.entry < 0 or store.n_nodes * store.dim < _CACHE_BYTES:
        return np.arange(len(rows))
    layer = max(1, round(math.log(store.n_nodes / n_cells, store.degree)))
    cells = np.empty((len(rows), 2), np.int64)

    def run(part: slice) -> None:
        walk = new_walk(store.space, store.layers, 1, 1)
        locate(source, rows[part], walk, store.entry, layer, cells[part])

    workers.map(run, spans(len(rows), 4 * _BATCH))
    return np.lexsort(cells.T)


def _link(store: IndexArrays, nodes: Array, ef: int, workers: Workers) -> None:
    """Give a batch of nodes their links: plan on the frozen graph, then write. May be repeated."""
    space, layers, shares = store.space, store.layers, workers.count
    ef = max(min(ef, store.n_nodes), store.degree)
    levels = layers.levels[nodes]
    which, layer = np.nonzero(np.arange(N_LAYERS) <= levels[:, None])
    jobs = np.column_stack([nodes[which], layer])
    plans = np.empty((len(jobs), store.degree), np.int32)
    walks = [new_walk(space, layers, ef, ef // 2 + 1, len(jobs)) for _ in range(shares)]
    workers.map(lambda i: plan_links(walks[i], store.entry, jobs, plans, i, shares), range(shares))
    workers.map(lambda i: make_links(walks[i], jobs, plans, i, shares), range(shares))
    if len(nodes) and (store.entry < 0 or levels.max() > layers.levels[store.entry]):
        store.entry = int(nodes[levels.argmax()])
    store.status[nodes] = LINKED


def repair(store: IndexArrays, ef: int, workers: Workers) -> None:
    """Take out the nodes that have no id, and link those that wait. May be repeated."""
    live = store.labels.lasts >= 0
    gone = (store.status != FREE) & ~live
    store.n_nodes, store.cursor = int(np.count_nonzero(live)), 0
    if np.count_nonzero(gone) > store.n_nodes:
        # Too little is left to repair from, and building it anew is no slower.
        store.status[live], store.entry, store.until_centring = WAITING, -1, -1
        store.layers.links[:] = store.layers.anchors[:] = -1
    elif gone.any():
        _route_around(store, gone, live, workers)
    _erase(store, np.flatnonzero(gone))
    if store.n_nodes < _BATCH:
        # The median of a few vectors can give a removed one away.
        store.until_centring = -1
    follow_centre(store, np.empty((0, store.dim)))
    waiting = np.flatnonzero(store.status == WAITING)
    for part in spans(len(waiting), min(max(_BATCH, store.n_nodes // 16), _ROUND)):
        _link_all(store, waiting[part], ef, workers)


def _route_around(store: IndexArrays, gone: Array, live: Array, workers: Workers) -> None:
    layers = store.layers
    # The end of a list, −1, reads the last place.
    is_gone = np.append(gone, False)
    store.status[live & (is_gone[layers.anchors] | (layers.anchors < 0))] = WAITING

    def reroute(piece: tuple[int, Array]) -> None:
        layer, nodes = piece
        nodes = nodes[is_gone[store.layer(layer)[nodes // layers.runs[layer]]].any(axis=1)]
        walk = new_walk(store.space, layers, 8 * store.degree, 8 * store.degree)
        bypass(walk, gone, nodes, layer, np.empty(32 * store.degree, np.int64))

    for layer in range(int(layers.levels[live].max()) + 1):
        nodes = np.flatnonzero(live & (layers.levels >= layer))
        workers.map(reroute, [(layer, nodes[part]) for part in spans(len(nodes), 2048)])
    if store.entry >= 0 and gone[store.entry]:
        store.entry = int(np.where(live, layers.levels, -1).argmax())


def _erase(store: IndexArrays, nodes: Array) -> None:
    layers = store.layers
    for layer in range(N_LAYERS):
        store.layer(layer)[nodes[layers.levels[nodes] >= layer] // layers.runs[layer]] = -1
    store.space.vectors[nodes] = store.space.codes[nodes] = store.space.scales[nodes] = 0
    layers.anchors[nodes] = -1
    for part in blocks(len(store.table), 1):
        table = store.table[part]
        table[store.labels.lasts[table] < 0] = -1
    store.status[nodes] = FREE
