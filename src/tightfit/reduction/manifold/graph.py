"""The neighbour graph that Isomap, LLE, eigenmaps and LPP share, and its connected parts."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tightfit.core.parameters import check_choice, check_integer
from tightfit.core.types import Array, Matrix
from tightfit.neighbors.exact.estimator import NearestNeighbors
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.proof.certificate import Certificate

_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree", "hnsw")
# Sparse arithmetic drops zeros, and an edge of length zero is still an edge.
_SHORTEST = np.finfo(np.float64).tiny


def nodes_of(X: Matrix) -> tuple[Matrix, Array]:
    """The distinct rows, in the order of their first copies, and the node of each row.

    Copies would use up each other's neighbours, and so cut the graph into pieces.
    """
    first, group = distinct_rows(X)
    order = np.argsort(first)
    return X if len(first) == X.shape[0] else X[first[order]], np.argsort(order)[group]


def check_neighbors(n_neighbors: Any, n_rows: int, *, with_self: bool = False) -> int:
    """How many other rows each row is joined to."""
    others = check_integer("n_neighbors", n_neighbors, at_least=1 + with_self) - with_self
    if others >= n_rows:
        raise ValueError(
            f"n_neighbors = {n_neighbors} is too many for n_samples = {n_rows}. Ask for fewer."
        )
    return others


def build_search(model: Any, rows: Matrix, k: int, **options: Any) -> NearestNeighbors:
    """The search that the model asks for, over these nodes."""
    return NearestNeighbors(
        max(min(k, rows.shape[0] - 1), 1),
        algorithm=check_choice("neighbors_algorithm", model.neighbors_algorithm, _ALGORITHMS),
        hnsw_params=model.hnsw_params,
        n_jobs=model.n_jobs,
        **options,
    ).fit(rows)


def nearest_graph(search: NearestNeighbors) -> Matrix:
    """Row i holds the distances from node i to its nearest other nodes."""
    if search.n_samples_fit_ == 1:
        return sparse.csr_array((1, 1))
    return as_edges(search.kneighbors_graph(mode="distance"))


def as_edges(distances: Matrix) -> Matrix:
    """A search's graph of distances, with every length above zero."""
    edges = sparse.csr_array(distances)
    edges.data = np.maximum(edges.data, _SHORTEST)
    return edges


def undirected(edges: Matrix) -> Matrix:
    """Two nodes are joined if either is a neighbour of the other."""
    return sparse.csr_array(edges.maximum(edges.T))


def find_parts(graph: Matrix) -> Array:
    """Each node's connected part. They are numbered from the largest down."""
    labels = connected_components(graph != 0, directed=False)[1]
    return np.asarray(np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels])


def members(parts: Array) -> list[Array]:
    """The nodes of each part."""
    return np.split(np.argsort(parts, kind="stable"), np.cumsum(np.bincount(parts))[:-1])


def subgraph(graph: Matrix, nodes: Array) -> Matrix:
    """The rows and columns of these nodes, which are in rising order."""
    return graph if len(nodes) == graph.shape[0] else graph[nodes][:, nodes]


def weakest(certificates: list[Certificate]) -> Certificate:
    """The certificate that says least. An estimate says less than a proof, and more than none."""
    ranks = ("certified", "estimate", "undecided", "refuted")
    return max(certificates, key=lambda found: (ranks.index(found.status), found.value))


def given_search(found: Certificate, search: Certificate) -> Certificate:
    """An embedding's certificate, in the light of that of the search behind its graph."""
    if search.ok or found.status in ("refuted", "undecided"):
        return found
    if search.status != "estimate":
        return search
    claim = (
        f"the graph is approximate, with about {search.value:.1%} of the true neighbours. "
        f"For that graph, {found.details['claim']}"
    )
    details = {**found.details, "recall": search.value, "claim": claim}
    return replace(found, kind="estimate", status="estimate", details=details)
