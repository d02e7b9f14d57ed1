"""The layered graph as arrays, and the best-first walk over it."""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.expansion import expanded
from tightfit.core.compile.intrinsics import prefetch_cell
from tightfit.core.types import Array
from tightfit.neighbors.hnsw.simd import as_bool, as_int, shift_up
from tightfit.neighbors.hnsw.space import Space, score, score_error

# Scores within this share of each other count as ties, such as near-copies seen from afar.
_TIED = 1e-2
# Candidates for links are taken up this many at a time, as the later ones are often not needed.
WINDOW = 32


class Layers(NamedTuple):
    """Layer l holds one node in every run of Mˡ, so node n has row starts[l] + n // Mˡ."""

    links: Array  # rows of 2M nodes, ended by −1
    starts: Array
    runs: Array  # Mˡ
    levels: Array  # each node's top layer
    anchors: Array  # the neighbour that keeps a link to each node, so that it can be reached


class Pool(NamedTuple):
    """One thread's working arrays. The best nodes of a walk are kept sorted in the first three."""

    scores: Array
    nodes: Array
    expanded: Array
    visits: Array  # equal to stamp[0] for the nodes that this walk has seen
    stamp: Array
    batch: Array  # nodes to be scored together, and their scores
    batch_scores: Array


class Walker(NamedTuple):
    """What one thread needs to search the graph."""

    space: Space
    layers: Layers
    pool: Pool
    ef: int  # the nodes that it keeps
    most_ties: int  # of which so many may have nearly one score


def new_walk(space: Space, layers: Layers, ef: int, most_ties: int, batch: int = 0) -> Walker:
    """Its pool also has room for a full list of links, and for a `batch` to be scored."""
    size = max(ef, layers.links.shape[1] + 1) + 1
    best = np.empty(size), np.empty(size, np.int32), np.empty(size, np.uint8)
    visits = np.zeros(len(layers.levels), np.uint8), np.zeros(1, np.int64)
    scored = np.empty(max(size, batch) + 1, np.int32), np.empty(max(size, batch) + WINDOW)
    return Walker(space, layers, Pool(*best, *visits, *scored), int(ef), int(most_ties))


@jit(fast=True, internal=True, allocates=False)
def new_stamp(pool: Pool) -> int:
    """Forget all visits."""
    if pool.stamp[0] == 255:
        for node in range(len(pool.visits)):
            pool.visits[node] = 0
        pool.stamp[0] = 0
    pool.stamp[0] += 1
    return int(pool.stamp[0])


@expanded
def _last_tie(scores: Array, size: int, place: int, value: float, most_ties: int) -> int:
    """The last place of the run of ties that `value` would overfill at `place`, or else `size`."""
    near, half = _TIED * abs(value), (most_ties + 1) // 2
    if not (
        (place >= half and value - scores[place - half] < near)
        or (place + half <= size and scores[place + half - 1] - value < near)
    ):
        return size
    low = high = place
    while low > 0 and value - scores[low - 1] < near:
        low -= 1
    while high < size and scores[high] - value < near:
        high += 1
    return high - 1 if high - low >= most_ties else size


@jit(fast=True, internal=True, allocates=False, inline=True)
def merge_batch(pool: Pool, count: int, size: int, ef: int, most_ties: int) -> tuple[int, int]:
    """Merge `count` of the batch into the best `ef`. Gives the new size and the first change.

    At most `most_ties` places go to nodes of nearly one score, which could fill the pool.
    """
    scores, first = pool.scores, size
    for i in range(count):
        value = pool.batch_scores[i]
        if size == ef and not value < scores[size - 1]:
            continue
        place, span = 0, size
        while span > 1:
            place += span // 2 if scores[place + span // 2 - 1] <= value else 0
            span -= span // 2
        if span and scores[place] <= value:
            place += 1
        last = _last_tie(scores, size, place, value, most_ties)
        if last < place:
            continue
        if last == size == ef:
            last -= 1
        size += last == size
        shift_up(scores, place, last)
        shift_up(pool.nodes, place, last)
        shift_up(pool.expanded, place, last)
        scores[place], pool.nodes[place], pool.expanded[place] = value, pool.batch[i], 0
        first = place if place < first else first
    return size, first


@expanded
def _walk_layer(
    source: Space, row: int, walk: Walker, layer: int, size: int, beam: int, use_codes: bool
) -> int:
    """Visit the links of the pool's best `beam` nodes until none of them is new."""
    space, layers, pool, ef, most_ties = walk
    links, visits, stamp = layers.links, pool.visits, pool.stamp[0]
    for i in range(size):
        pool.expanded[i] = 0
    at = 0
    while at < size and at < beam:
        if pool.expanded[at]:
            at += 1
            continue
        pool.expanded[at] = 1
        line, count = as_int(pool.nodes[at]), as_int(0)
        if layer:
            line = layers.starts[layer] + line // layers.runs[layer]
        elif at + 1 < size:
            prefetch_cell(links, pool.nodes[at + 1], 0)
            prefetch_cell(links, pool.nodes[at + 1], links.shape[1] - 1)
        for j in range(links.shape[1]):
            node = links[line, j]
            if node < 0:
                break
            pool.batch[count] = node
            count += visits[node] != stamp
            visits[node] = stamp
        score(source, row, space, pool.batch[:count], pool.batch_scores, use_codes)
        size, first = merge_batch(pool, count, size, ef, most_ties)
        at = first if first < at else at
    return size


@jit(fast=True, internal=True, allocates=False)
def explore(source: Space, row: int, walk: Walker, entry: int, bottom: int, use_codes: bool) -> int:
    """Fill the pool with the `ef` nodes of layer `bottom` that seem nearest. Gives their number."""
    space, layers, pool, ef, _ = walk
    pool.visits[entry] = new_stamp(pool)
    pool.nodes[0] = entry
    score(source, row, space, pool.nodes[:1], pool.scores, use_codes)
    size = as_int(1)
    for layer in range(layers.levels[entry], bottom - 1, -1):
        # More than one way down, for data in clusters.
        beam = ef if layer == bottom else 1 + ef // 8
        size = _walk_layer(source, row, walk, layer, size, beam, use_codes)
    return int(size)


@jit(fast=True, internal=True, allocates=False)
def codes_too_coarse(source: Space, row: int, walk: Walker, size: int, k: int) -> bool:
    """Whether one of the best k starts a run of ties that codes cannot tell apart."""
    space, pool, run = walk.space, walk.pool, walk.most_ties if walk.most_ties < size else size
    for i in range(k):
        if run < 2 or i + run > size:
            break
        spread = pool.scores[i + run - 1] - pool.scores[i]
        if spread < score_error(source, row, space, as_int(pool.nodes[i]), pool.scores[i]):
            return True
    return False


@jit(fast=True, allocates=False)
def locate(source: Space, rows: Array, walk: Walker, entry: int, layer: int, cells: Array) -> None:
    """For each row, a near node of `layer` and one of the layer above."""
    for i in range(len(rows)):
        start = entry
        for j in range(1, -1, -1):
            explore(source, rows[i], walk, start, layer + j, as_bool(True))
            cells[i, j] = start = as_int(walk.pool.nodes[0])
