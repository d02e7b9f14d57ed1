"""Shortest paths in an undirected graph, as an array of shape (nodes, sources)."""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix

_EDGES_PER_PIECE = 2**22
_PIVOTS_PER_ROUND = 64


def dijkstra(graph: Matrix, sources: Array, workers: Workers, progress: Progress) -> Array:
    """One search from each source, side by side."""
    n = graph.shape[0]
    lengths = np.empty((n, len(sources)))
    edges = graph.indptr.astype(np.uint64), graph.indices.astype(np.uint32), graph.data

    def search(piece: slice) -> None:
        found = np.full((piece.stop - piece.start, n), np.inf)
        heap = np.empty(n + 1), np.empty(n + 1, np.uint32), np.empty(n, np.uint32)
        for source, row in zip(sources[piece].tolist(), found, strict=True):
            _settle(*edges, source, row, *heap)
        lengths[:, piece] = found.T
        progress.update(f"shortest paths from {piece.stop:,} of {len(sources):,} nodes")

    workers.map(search, spans(len(sources), min(64, _EDGES_PER_PIECE // (graph.nnz + 1))))
    return lengths


@jit
def _settle(
    starts: Array,
    ends: Array,
    weights: Array,
    source: int,
    lengths: Array,
    keys: Array,
    nodes: Array,
    slots: Array,
) -> None:
    """A binary heap that counts from 1 holds the frontier; `slots` says where a node is in it."""
    one = np.uint64(1)
    lengths[source], keys[1], nodes[1], size = 0.0, 0.0, source, one
    while size:
        here, node = keys[1], nodes[1]
        key, last = keys[size], nodes[size]
        keys[size] = np.inf
        size -= one
        at, child = one, one + one
        while child <= size:
            child += np.uint64(keys[child + one] < keys[child])
            if keys[child] >= key:
                break
            keys[at], nodes[at], slots[nodes[child]] = keys[child], nodes[child], at
            at, child = child, child + child
        keys[at], nodes[at], slots[last] = key, last, at
        for edge in range(starts[node], starts[node + one]):
            end, length = ends[edge], here + weights[edge]
            if length < lengths[end]:
                if lengths[end] == np.inf:
                    size += one
                    slots[end] = size
                lengths[end], at = length, np.uint64(slots[end])
                while at > one and keys[at >> one] > length:
                    up = at >> one
                    keys[at], nodes[at], slots[nodes[up]] = keys[up], nodes[up], at
                    at = up
                keys[at], nodes[at], slots[end] = length, end, at


def floyd_warshall(graph: Matrix, workers: Workers, progress: Progress) -> Array:
    """All pairs. Each round's pivot rows are finished first, and then serve every other row."""
    n = graph.shape[0]
    lengths, edges = np.full((n, n), np.inf), graph.tocoo()
    lengths[edges.row, edges.col] = edges.data
    np.fill_diagonal(lengths, 0)
    for pivots in spans(n, _PIVOTS_PER_ROUND):
        progress.update(f"paths through {pivots.start:,} of {n:,} nodes")
        for pivot in range(pivots.start, pivots.stop):
            _pass_through(lengths[pivots], lengths[pivot : pivot + 1].copy(), pivot)
        through = lengths[pivots].copy()

        def shorten(rows: slice, through: Array = through, first: int = pivots.start) -> None:
            _pass_through(lengths[rows], through, first)

        workers.map(shorten, spans(n, 256))
    return lengths


@jit
def _pass_through(rows: Array, pivots: Array, first: int) -> None:
    for i in range(len(rows)):
        for pivot in range(len(pivots)):
            lead = rows[i, first + pivot]
            for j in range(rows.shape[1]):
                rows[i, j] = min(rows[i, j], lead + pivots[pivot, j])
