"""An index as plain arrays, for model files and pickles. Nothing that comes back is trusted."""

from typing import Any

import numpy as np

from tightfit.core.parameters import check_integer
from tightfit.core.types import Array
from tightfit.neighbors.hnsw import store as stores
from tightfit.neighbors.hnsw.ids import LINKED, labels_of
from tightfit.neighbors.hnsw.inputs import LARGEST_ID, refuse_repeats, within_range
from tightfit.neighbors.hnsw.store import MAX_NODES, N_LAYERS, IndexArrays, blocks, layer_runs

SEEDS = 2**30

_COUNTS = ("seed", "entry", "next_id", "until_centring")


def export(store: IndexArrays) -> dict[str, Any]:
    """Copies of what cannot be worked out again, up to the last node in use."""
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
    refuse_repeats(ids)

    store = stores.new_store(vectors, centre, measure, degree, seed)
    store.layers = store.layers._replace(links=links, anchors=anchors)
    store.labels = labels_of(ids, owners, len(ids), top)
    store.status[owners] = LINKED
    store.n_nodes = int(np.count_nonzero(store.status))
    store.entry, store.next_id, store.until_centring = entry, next_id, until
    check_graph(store)
    stores.recode(store, centre)
    stores.fill_table(store)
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
