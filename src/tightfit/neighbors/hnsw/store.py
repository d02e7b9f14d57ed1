"""The arrays of an index: how they are laid out, grow, take in vectors, and go through a file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tightfit.core.compile.random import STRIDE
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_integer
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.neighbors.hnsw import ids as id_tables
from tightfit.neighbors.hnsw.ids import FREE, LINKED, Labels, labels_of
from tightfit.neighbors.hnsw.space import COSINE, Space, encode, space_of
from tightfit.neighbors.hnsw.walk import Layers

N_LAYERS = 16
MAX_NODES = 2**31 - 1

_BLOCK_VALUES = 1 << 16
_CENTRE_SAMPLE = 512
SEEDS = 2**30
# Sums of squares of larger values overflow.
LARGEST_VALUE = 1e150
LARGEST_ID = 2**63 - 1
_COUNTS = ("seed", "entry", "next_id", "until_centring")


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
    """Store rows under their ids. Gives the nodes that are new, and await their links."""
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


def export(store: IndexArrays) -> dict[str, Any]:
    """For a file: copies of what cannot be worked out again, up to the last node in use."""
    labels = store.labels
    top = int(labels.owners[: labels.size].max(initial=-1)) + 1
    rows = [store.layer(i)[: -(-top // run)] for i, run in enumerate(layer_runs(store.degree))]
    return {
        "vectors": store.space.vectors[:top].copy(),
        "centre": store.space.centre.copy(),
        "links": np.concatenate(rows),
        "anchors": store.layers.anchors[:top].copy(),
        "ids": labels.ids[: labels.size].copy(),
        "owners": labels.owners[: labels.size].copy(),
        **{name: getattr(store, name) for name in _COUNTS},
    }


def restore(state: dict[str, Any], dim: int, measure: int, degree: int) -> IndexArrays:
    """The store that `export` described. Raises ValueError unless all of it fits together."""
    vectors = _array(state, "vectors", (None, dim), np.float32, np.float64)
    centre = _array(state, "centre", (dim,), np.float64)
    top = len(vectors)
    n_rows = sum(-(-top // run) for run in layer_runs(degree))
    links = _array(state, "links", (n_rows, 2 * degree), np.int32)
    anchors = _array(state, "anchors", (top,), np.int32)
    ids = _array(state, "ids", (None,), np.int64)
    owners = _array(state, "owners", ids.shape, np.int32)
    seed, entry, next_id, until = (check_integer(n, state.get(n), at_least=-1) for n in _COUNTS)
    _require(max(top, len(ids)) <= MAX_NODES and 0 <= seed < SEEDS, "a count is out of range")
    _require(within_range(vectors) and within_range(centre), "a vector is not finite")
    for nodes, least in ((links, -1), (anchors, -1), (owners, 0)):
        _require(((least <= nodes) & (nodes < top)).all(), "a node is out of range")
    _require(int(ids.max(initial=-1)) < next_id <= LARGEST_ID + 1, "next_id is in use")
    _require(np.diff(np.sort(ids)).all(), "an id is repeated")

    store = new_store(vectors, centre, measure, degree, seed)
    store.layers = store.layers._replace(links=links, anchors=anchors)
    store.labels = labels_of(ids, owners, len(ids), top)
    store.status[owners] = LINKED
    store.n_nodes = int(np.count_nonzero(store.status))
    store.entry, store.next_id, store.until_centring = entry, next_id, until
    check_graph(store)
    recode(store, centre)
    fill_table(store)
    return store


def check_graph(store: IndexArrays) -> None:
    """Raise ValueError unless links join only nodes in use, in layers that they belong to."""
    levels = np.where(store.status == LINKED, store.layers.levels, np.int8(-1))
    highest = levels.max(initial=-1)
    _require(
        store.entry == -1 == highest
        or (0 <= store.entry < len(levels) and levels[store.entry] == highest >= 0),
        "the entry is not a node of the top layer",
    )
    for layer in range(N_LAYERS):
        rows, belongs = store.layer(layer), levels >= layer
        owned = np.zeros(len(rows), bool)
        owned[np.flatnonzero(belongs) // store.layers.runs[layer]] = True
        for part in blocks(*rows.shape):
            used = rows[part] >= 0
            ordered = np.sort(rows[part], axis=1)
            _require(
                belongs[rows[part][used]].all()
                and not used[~owned[part]].any()
                and (used[:, 1:] <= used[:, :-1]).all()
                and not ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(),
                f"the links of layer {layer} are not those of a graph",
            )


def within_range(values: Array) -> bool:
    ends = float(values.min(initial=0)), float(values.max(initial=0))
    return all(abs(end) <= LARGEST_VALUE for end in ends)


def _array(state: dict[str, Any], name: str, shape: tuple[int | None, ...], *kinds: type) -> Array:
    value: Any = state.get(name)
    _require(isinstance(value, np.ndarray) and value.dtype in kinds, f"{name} has the wrong type")
    _require(
        value.ndim == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, value.shape, strict=True)),
        f"{name} has shape {value.shape}, where {shape} was expected",
    )
    # joblib may hand over a map of a file, which adds and removals must not write to.
    return np.require(value, requirements=["C", "A", "W", "O", "E"])


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
