"""Which ids each node of the graph stands for. Copies of a vector share one node."""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.fingerprint import row_keys
from tightfit.core.types import Array
from tightfit.neighbors.hnsw.simd import as_int
from tightfit.neighbors.hnsw.space import COSINE, Space, exact, row_factor

# A node's place is free, or holds a vector that awaits its links, or one that has them.
FREE, WAITING, LINKED = range(3)

_PROBES = 32


class Labels(NamedTuple):
    """An entry is an id with its node. Entries lie in the order in which they were added."""

    ids: Array
    owners: Array
    nexts: Array  # joins the entries of a node in a ring
    lasts: Array  # each node's newest entry, or −1
    used: Array  # of the entries, in an array so that a kernel can update it

    @property
    def size(self) -> int:
        return int(self.used[0])


def labels_of(ids: Array, owners: Array, room: int, n_nodes: int) -> Labels:
    """The labels of these entries, with `room` for as many in all."""
    labels = Labels(
        np.zeros(room, np.int64),
        np.zeros(room, np.int32),
        np.zeros(room, np.int32),
        np.full(n_nodes, -1, np.int32),
        np.zeros(1, np.int64),
    )
    add_labels(labels, ids, owners)
    return labels


@jit(fast=True, allocates=False)
def add_labels(labels: Labels, ids: Array, owners: Array) -> None:
    for i in range(len(ids)):
        entry, last = labels.used[0], labels.lasts[owners[i]]
        labels.ids[entry], labels.owners[entry], labels.nexts[entry] = ids[i], owners[i], entry
        if last >= 0:
            labels.nexts[entry], labels.nexts[last] = labels.nexts[last], entry
        labels.lasts[owners[i]] = entry
        labels.used[0] += 1


def first_slots(rows: Array, measure: int, table: Array) -> Array:
    """Where the search for each float64 row starts in `table`. For cosines, multiples agree."""
    if measure == COSINE:
        rows = np.rint(unit_rows(rows) * 2.0**40)
    return np.asarray(row_keys(rows) % np.uint64(len(table)), np.int64)


def unit_rows(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))


@jit(fast=True, allocates=False)
def place_rows(
    space: Space, status: Array, table: Array, cursor: int, rows: Array, slots: Array, nodes: Array
) -> int:
    """Find each row's node: that of a copy, or else the first free one from `cursor` on.

    `table` is a hash table of nodes, searched from each row's slot. It may forget a node, which
    costs no more than one copy stored twice. Gives the new cursor.
    """
    for i in range(len(rows)):
        while status[cursor] != FREE:
            cursor += 1
        for j in range(rows.shape[1]):
            if len(space.single):
                space.single[cursor, j] = rows[i, j]
            else:
                space.double[cursor, j] = rows[i, j]
        slot, node = slots[i], cursor
        for _ in range(_PROBES):
            slot = slot + 1 if slot + 1 < len(table) else 0
            other = as_int(table[slot])
            if other < 0:
                break
            if other == cursor or status[other] == FREE:
                continue
            # Zero vectors are at a cosine distance of 1 even from each other.
            zeros = row_factor(space, cursor) + row_factor(space, other) == 0
            if zeros or exact(space, cursor, space, other) == 0:
                node = other
                break
        table[slot], nodes[i] = node, node
        if node == cursor:
            status[node] = WAITING
    return cursor


@jit(fast=True, allocates=False)
def list_nodes(table: Array, slots: Array, nodes: Array) -> None:
    """Enter distinct nodes in the table of `place_rows`."""
    for i in range(len(nodes)):
        slot = slots[i]
        for _ in range(_PROBES):
            slot = slot + 1 if slot + 1 < len(table) else 0
            if table[slot] < 0:
                break
        table[slot] = nodes[i]
