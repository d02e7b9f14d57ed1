"""Shortest paths in a graph, and the lowest eigenvectors of its matrix."""

import contextlib
import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tightfit.core.compile import jit
from tightfit.core.memory import machine_memory, require_memory
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen import solver as eigen
from tightfit.numerics.eigen.symmetric import SparseSymmetric
from tightfit.reduction.manifold.problem import LIGHT, Smoothness

# A graph whose band is below this many √n is a curve or a surface, or nearly so.
_THIN = 6.0
# Far enough above rounding to factorise, and below the eigenvalues that can be told apart.
_SHIFT = 2**12
_EDGES_PER_PIECE = 2**22


def dijkstra(graph: Matrix, sources: Array, workers: Workers, progress: Progress) -> Array:
    """The lengths of the shortest paths, of shape (nodes, sources)."""
    n = graph.shape[0]
    lengths = np.empty((n, len(sources)))
    edges = graph.indptr.astype(np.uint64), graph.indices.astype(np.uint32), graph.data

    def search(piece: slice) -> None:
        found = np.full((piece.stop - piece.start, n), np.inf)
        heap = np.empty(n + 1), np.empty(n + 1, np.uint32), np.empty(n, np.uint32)
        _search_from_each(edges, sources[piece].astype(np.int64), found, heap)
        lengths[:, piece] = found.T
        progress.update(f"shortest paths from {piece.stop:,} of {len(sources):,} nodes")

    workers.map(search, spans(len(sources), min(64, _EDGES_PER_PIECE // (graph.nnz + 1))))
    return lengths


@jit(allocates=False)
def _search_from_each(edges: Any, sources: Array, lengths: Array, heap: Any) -> None:
    for i in range(len(sources)):
        _search_from(edges, sources[i], lengths[i], heap)


@jit(internal=True, allocates=False)
def _search_from(edges: Any, source: int, lengths: Array, heap: Any) -> None:
    """A binary heap that counts from 1 holds the frontier; `slots` says where a node is in it."""
    (starts, ends, weights), (keys, nodes, slots), one = edges, heap, np.uint64(1)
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


def smoothest(
    problem: Smoothness, k: int, clustered: bool, progress: Progress
) -> tuple[Array, Array]:
    """Up to k eigenpairs of M, rising, with signs fixed by the places that they give.

    Eigenvalues that are `clustered` near zero are separated by iterating with the inverse. Those of
    a thin graph always are, and its factors are small.
    """
    matrix, trivial, n = problem.matrix, problem.trivial[:, None], problem.matrix.order
    k = min(k, n - 1)
    if not k:
        return np.zeros(0), np.zeros((n, 0))
    if isinstance(matrix, SparseSymmetric) and 4 * k < n:
        if invert := clustered or problem.band < _THIN * math.sqrt(n):
            _require_room(matrix, problem.band, progress)
        above = _SHIFT * matrix.error if invert else None
        V = eigen.lanczos_eigenpairs(matrix, k + 1, above, progress)[1]
    else:
        require_memory(40.0 * n * n, f"Finding {k:,} eigenvectors of {n:,} rows", "Ask for fewer.")
        V = eigen.leading_eigenpairs(matrix, k + 1, progress)[1]
    # Where eigenvalues are near zero, the known eigenvector comes mixed with the others.
    V = np.linalg.svd(V - trivial @ (trivial.T @ V), full_matrices=False)[0][:, :k]
    values, turn = eigen.dense_eigenpairs(V.T @ matrix.times(V), k)
    stretch = problem.stretch[:, None]
    V = _with_light_nodes(problem, values, V @ turn)
    return (-values).clip(min=0), eigen.fix_signs(V * stretch) / stretch


def _require_room(matrix: SparseSymmetric, band: float, progress: Progress) -> None:
    """The factors are about as large as the band or smaller. Only near the limit is it counted."""
    if 4 * eigen.BYTES_PER_ENTRY * matrix.order * band > machine_memory():
        progress.say("measuring the factors")
        require_memory(
            eigen.BYTES_PER_ENTRY * eigen.factor_entries(matrix.A),
            f"Factorising the graph of {matrix.order:,} rows",
            "Fit a sample and transform the rest, or use Isomap with n_landmarks.",
        )


def _with_light_nodes(problem: Smoothness, values: Array, V: Array) -> Array:
    """V with the entries that are lost in its rounding found again from their own equations."""
    light = np.flatnonzero(problem.trivial < LIGHT)
    if not len(light):
        return V
    walk = problem.walk(light)
    for value, v in zip(values, V.T, strict=True):
        lost = abs(v[light]) < LIGHT
        nodes, places = light[lost], v / problem.trivial
        places[nodes] = 0.0
        own = sparse.csc_array(value * sparse.eye_array(len(nodes)) - walk[lost][:, nodes])
        # If these equations are singular, the checker judges the entries as they are.
        with contextlib.suppress(RuntimeError):
            v[nodes] = splu(own).solve(walk[lost] @ places) * problem.trivial[nodes]
    return V
