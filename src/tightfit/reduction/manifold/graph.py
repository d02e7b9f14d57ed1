"""The neighbour graph that Isomap, LLE, eigenmaps and LPP share, and its connected parts."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics.pairwise import euclidean_distances

from tightfit.core.parameters import check_integer
from tightfit.core.types import Array, Matrix
from tightfit.neighbors.exact.estimator import ALGORITHMS, NearestNeighbors
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import TINY
from tightfit.reduction.base import Reducer

# The space between two parts, as a multiple of the widest part's diameter.
_GAP = 1.25
# More parts than this are not sorted into clusters, which compares every pair.
_MOST_CLUSTERED = 2000


@dataclass(eq=False, repr=False, kw_only=True)
class GraphReducer(Reducer):
    """A reducer that joins rows to their nearest neighbours."""

    neighbors_algorithm: str = "auto"
    hnsw_params: dict[str, Any] | None = None

    _parameter_rules: ClassVar = {"neighbors_algorithm": ALGORITHMS}

    def _search_of(self, nodes: Matrix, k: int, **options: Any) -> NearestNeighbors:
        options |= {"algorithm": self.neighbors_algorithm, "hnsw_params": self.hnsw_params}
        k = max(min(k, nodes.shape[0] - 1), 1)
        return NearestNeighbors(k, n_jobs=self.n_jobs, **options).fit(nodes)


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


def nearest_graph(search: NearestNeighbors) -> Matrix:
    """Row i holds the distances from node i to its nearest other nodes."""
    if search.n_samples_fit_ == 1:
        return sparse.csr_array((1, 1))
    return as_edges(search.kneighbors_graph(mode="distance"))


def as_edges(distances: Matrix) -> Matrix:
    """A search's graph of distances, above zero, since sparse arithmetic would drop zeros."""
    edges = sparse.csr_array(distances)
    edges.data = np.maximum(edges.data, TINY)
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


def squared_distances(X: Matrix, rows: Matrix) -> Array:
    """From products, of rows that are centred first if both are dense."""
    X, rows = X.astype(np.float64), rows.astype(np.float64)
    if not (sparse.issparse(X) or sparse.issparse(rows)):
        centre = np.median(rows, axis=0)
        X, rows = X - centre, rows - centre
    return np.asarray(euclidean_distances(X, rows, squared=True))


def side_by_side(places: Array, parts: Array, rows: Matrix) -> Array:
    """Shifts that put the parts in a row along the first axis. The largest stays where it is.

    No two points of one part are then as far apart as two of different parts. The same goes for
    clusters of parts, such as a blob and the few rows at its edge that the graph has cut off.
    """
    shapes = [places[nodes] for nodes in members(parts)]
    lows, highs = np.array([(shape[:, 0].min(), shape[:, 0].max()) for shape in shapes]).T
    gap = _GAP * max(np.linalg.norm(np.ptp(shape, axis=0)) for shape in shapes) or 1.0
    clusters = _clusters(parts, rows)
    order = np.argsort(clusters, kind="stable")
    widest = np.bincount(clusters, highs - lows + gap).max() - gap
    gaps = np.where(np.diff(clusters[order]), np.hypot(widest, gap), gap)
    offsets = np.zeros((len(shapes), places.shape[1]))
    offsets[order[1:], 0] = np.cumsum(highs[order[:-1]] + gaps - lows[order[1:]])
    return offsets


def _clusters(parts: Array, rows: Matrix) -> Array:
    """Parts are in one cluster if the balls around their rows nearly touch."""
    if not 2 <= parts.max() < _MOST_CLUSTERED:
        return np.zeros(parts.max() + 1, int)
    rows = rows / (abs(rows).max() or 1.0)
    means = sparse.csr_array((1 / np.bincount(parts)[parts], (parts, np.arange(len(parts))))) @ rows
    own = (squared_distances(rows[nodes], means[[i]]) for i, nodes in enumerate(members(parts)))
    radii = np.sqrt([squares.max() for squares in own])
    near = np.sqrt(squared_distances(means, means)) <= 1.5 * (radii + radii[:, None])
    return np.asarray(connected_components(near, directed=False)[1])


def given_search(found: Certificate, search: Certificate) -> Certificate:
    """An embedding's certificate, in the light of that of the search behind its graph."""
    if found.status in ("refuted", "undecided"):
        return found
    if search.ok:
        return found._with(not_covered=["the graph's neighbours, beyond a spot check"])
    if search.status != "estimate":
        return search
    claim = (
        f"the graph is approximate, with about {search.value:.1%} of the true neighbours. "
        f"For that graph, {found.details['claim']}"
    )
    found = replace(found, kind="estimate", status="estimate")
    return found._with(recall=search.value, claim=claim)
