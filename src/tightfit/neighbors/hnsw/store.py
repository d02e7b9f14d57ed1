"""The arrays of an index: how they are laid out, grow, and take in vectors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tightfit.core.compile.random import STRIDE
from tightfit.core.memory import require_memory
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.neighbors.hnsw import ids as id_tables
from tightfit.neighbors.hnsw.ids import FREE, Labels, labels_of
from tightfit.neighbors.hnsw.space import COSINE, Space, encode, space_of
from tightfit.neighbors.hnsw.walk import Layers

N_LAYERS = 16
MAX_NODES = 2**31 - 1

_BLOCK_VALUES = 1 << 16
_CENTRE_SAMPLE = 512


@dataclass
class IndexArrays:
    space: Space
    layers: Layers
    labels: Labels
    status: Array
    table: Array
    seed: int
    entry: int = -1  # where walks start: a node of the top layer
    cursor: int = 0  # no node before it is free
    n_nodes: int = 0
    next_id: int = 0
    until_centring: int = 0  # rows that may still come before the codes get a new centre

    @property
    def capacity(self) -> int:
        return len(self.status)

    @property
    def dim(self) -> int:
        return len(self.space.centre)

    @property
    def degree(self) -> int:
        return int(self.layers.links.shape[1]) // 2

    def layer(self, layer: int) -> Array:
        """The rows of links that belong to a layer."""
        return self.layers.links[self.layers.starts[layer] : self.layers.starts[layer + 1]]


def blocks(n_rows: int, width: int) -> list[slice]:
    """Slices of rows that are small enough to copy."""
    return spans(n_rows, _BLOCK_VALUES // width)


def layer_runs(degree: int) -> list[int]:
    return [min(degree**layer, MAX_NODES + 1) for layer in range(N_LAYERS)]


def new_store(vectors: Array, centre: Array, measure: int, degree: int, seed: int) -> IndexArrays:
    """A store whose nodes, one for each row of `vectors`, are all free."""
    capacity, runs = len(vectors), np.array(layer_runs(degree))
    starts = np.concatenate([[0], np.cumsum(-(-capacity // runs))])
    links = np.full((starts[-1], 2 * degree), -1, np.int32)
    anchors = np.full(capacity, -1, np.int32)
    return IndexArrays(
        space_of(vectors, centre, measure),
        Layers(links, starts, runs, _levels(capacity, degree, seed), anchors),
        labels_of(np.empty(0, np.int64), np.empty(0, np.int32), 0, capacity),
        np.full(capacity, FREE, np.uint8),
        np.full(capacity + capacity // 3 + 1, -1, np.int32),
        seed,
    )


def _levels(capacity: int, degree: int, seed: int) -> Array:
    """Each layer promotes one random node of every `degree`. Model files depend on this rule."""
    levels = np.zeros(capacity, np.int8)
    below = None
    for layer, run in enumerate(layer_runs(degree)[1:], 1):
        if run > MAX_NODES:
            break
        group = np.arange(-(-capacity // run))
        bits = (group + (seed + layer << 32)).astype(np.uint64)
        for _ in range(3):
            bits = (bits ^ bits >> np.uint64(31)) * STRIDE
        picked = group * degree + (bits >> np.uint64(33)).astype(np.int64) % degree
        below = picked if below is None else np.append(below, capacity)[picked.clip(max=len(below))]
        levels[below[below < capacity]] = layer
    return levels


def with_room(store: IndexArrays, X: Array) -> IndexArrays:
    """`store`, or a larger copy, that can take the rows of X without rounding them."""
    kind = store.space.vectors.dtype if store.n_nodes else np.dtype(np.float32)
    if kind == np.float32 and not _fits_float32(X):
        kind = np.dtype(np.float64)
    capacity = _grown(store.capacity, store.n_nodes + len(X))
    if capacity > store.capacity or kind != store.space.vectors.dtype:
        store = _moved(store, capacity, kind)
    labels = store.labels
    room = _grown(len(labels.ids), labels.size + len(X))
    if room > len(labels.ids):
        labels = labels_of(labels.ids[: labels.size], labels.owners[: labels.size], room, capacity)
    return replace(store, labels=labels)


def _grown(room: int, needed: int) -> int:
    if needed > MAX_NODES:
        raise ValueError(f"An HNSWIndex holds at most {MAX_NODES:,} vectors.")
    return room if needed <= room else min(max(needed, room + room // 4), MAX_NODES)


def _fits_float32(X: Array) -> bool:
    with np.errstate(over="ignore", under="ignore"):
        return X.dtype == np.float32 or all(
            (X[rows].astype(np.float32) == X[rows]).all() for rows in blocks(*X.shape)
        )


def _moved(old: IndexArrays, capacity: int, kind: np.dtype) -> IndexArrays:
    require_memory(
        capacity * (old.dim * (kind.itemsize + 1) + 9 * old.degree + 40),
        f"An HNSWIndex of {capacity:,} vectors",
        "Pass float32 vectors, reduce their dimension, or lower M.",
    )
    vectors = np.zeros((capacity, old.dim), kind)
    new = new_store(vectors, old.space.centre, old.space.measure, old.degree, old.seed)
    for target, source in (
        (vectors, old.space.vectors),
        (new.space.codes, old.space.codes),
        (new.space.scales, old.space.scales),
        (new.status, old.status),
        (new.layers.anchors, old.layers.anchors),
        (new.labels.lasts, old.labels.lasts),
        *((new.layer(layer), old.layer(layer)) for layer in range(N_LAYERS)),
    ):
        target[: len(source)] = source
    fill_table(new)
    labels = old.labels._replace(lasts=new.labels.lasts)
    arrays = {name: getattr(new, name) for name in ("space", "layers", "status", "table")}
    return replace(old, labels=labels, **arrays)


def _stored_rows(store: IndexArrays) -> Iterator[tuple[Array, Array]]:
    """Blocks of nodes with their vectors in float64."""
    for part in blocks(store.capacity, store.dim):
        nodes = (part.start + np.flatnonzero(store.status[part])).astype(np.int32)
        if len(nodes):
            yield nodes, store.space.vectors[nodes].astype(np.float64)


def fill_table(store: IndexArrays) -> None:
    for nodes, rows in _stored_rows(store):
        slots = id_tables.first_slots(rows, store.space.measure, store.table)
        id_tables.list_nodes(store.table, slots, nodes)


def recode(store: IndexArrays, centre: Array) -> None:
    """Code every vector afresh, around `centre`."""
    space = space_of(store.space.vectors, centre, store.space.measure)
    for nodes, rows in _stored_rows(store):
        encode(space, nodes, rows)
    store.space = space


def follow_centre(store: IndexArrays, X: Array) -> None:
    """Move the centre to the median of the stored rows and X, once as many have come as were."""
    store.until_centring -= len(X)
    if store.until_centring >= 0:
        return
    nodes = np.flatnonzero(store.status)
    stride = 1 + (len(nodes) + len(X)) // _CENTRE_SAMPLE
    sample = np.concatenate([store.space.vectors[nodes[::stride]], X[::stride]], dtype=np.float64)
    if store.space.measure == COSINE:
        sample = id_tables.unit_rows(sample)
    recode(store, np.median(sample, axis=0) if len(sample) else np.zeros(store.dim))
    store.until_centring = len(nodes) + len(X)


def take_in(store: IndexArrays, X: Array, ids: Array) -> Array:
    """IndexArrays rows under their ids. Gives the nodes that are new, and await their links."""
    owners = np.empty(len(X), np.int32)
    for part in blocks(*X.shape):
        rows = np.array(X[part], np.float64, order="C")
        slots = id_tables.first_slots(rows, store.space.measure, store.table)
        store.cursor = id_tables.place_rows(
            store.space, store.status, store.table, store.cursor, rows, slots, owners[part]
        )
        encode(store.space, owners[part], rows)
    # A last copy was written to a node that stays free.
    if store.status[store.cursor] == FREE:
        store.space.vectors[store.cursor] = 0
    new = np.unique(owners[store.labels.lasts[owners] < 0]).astype(np.int64)
    store.next_id = max(store.next_id, int(ids.max()) + 1)
    store.n_nodes += len(new)
    id_tables.add_labels(store.labels, ids, owners)
    return new
