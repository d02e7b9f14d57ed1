"""What Isomap, LLE, eigenmaps and LPP share: a neighbour graph, embedded part by part."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tightfit.core.estimator import warn
from tightfit.core.parameters import check_integer
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.neighbors.exact.estimator import ALGORITHMS, NearestNeighbors
from tightfit.neighbors.exact.problem import refutation, unmatched_rows
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.eigen.problem import weakest
from tightfit.numerics.row_blocks import dense, squared_row_norms
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit, residual_certificate
from tightfit.proof.rounding import TINY
from tightfit.reduction.base import OTHER_ROWS, Reducer

# The space between two parts, as a multiple of the widest part's diameter.
_GAP = 1.25
# More parts than this are not sorted into clusters, which compares every pair.
_MOST_CLUSTERED = 2000
# Where the stored eigenpairs put each node within its part, and the parts' certificates.
Checked = tuple[Array, list[Certificate]]


@dataclass(eq=False, repr=False, kw_only=True)
class GraphReducer(Reducer):
    """A reducer that joins rows to their nearest neighbours.

    Parameters
    ----------
    neighbors_algorithm : str, default="auto"
        "hnsw" finds neighbours approximately. The others are all the same exact search.
    hnsw_params : dict, optional
        The "M", "ef_construction", "ef" and "random_state" (0 by default) of the `HNSWIndex`.
    """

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
    squares = squared_row_norms(X)[:, None] - 2 * dense(X @ rows.T) + squared_row_norms(rows)
    return np.asarray(np.maximum(squares, 0, out=squares))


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


class GraphEmbedding(GraphReducer):
    """Eigenvectors of a whole graph would only tell its parts apart, so each part gets its own.

    Subclasses build the graph, solve and check its parts, and place new rows.

    Attributes
    ----------
    nodes_ : ndarray of shape (n_samples,)
        Each training row's node in the graph. Copies of a row share one.
    parts_, node_parts_ : ndarray of shapes (n_samples,) and (n_nodes,)
        The connected part of the graph that each row, and each node, is in. The largest is 0.
    part_eigenvalues_, offsets_ : ndarray of shape (n_parts, n_components)
        Each part's eigenvalues, and the shift that puts it beside the other parts.
    nbrs_ : NearestNeighbors
        The search among the nodes.
    """

    n_components: int
    nbrs_: NearestNeighbors

    _fitted_shapes: ClassVar = {
        **dict.fromkeys(("part_eigenvalues_", "offsets_"), Shape("parts", "components")),
        "nodes_": Shape("rows", kinds="i"),
        "node_parts_": Shape("nodes", kinds="i"),
        "embedding_": Shape("rows", "components"),
    }
    _advice = "Try more neighbours, or one component more or fewer."

    def _fit_nodes(self, X: Matrix) -> Array:
        """Keep the graph's nodes, and return the node of each row."""
        raise NotImplementedError

    def _graph(self) -> Matrix:
        raise NotImplementedError

    def _solve(self, graph: Matrix, progress: Progress) -> Checked:
        """Set `eigenvectors_`, fill `part_eigenvalues_`, and check them."""
        raise NotImplementedError

    def _check(self, graph: Matrix, tol: float | None) -> Checked:
        raise NotImplementedError

    def _place(self, X: Matrix) -> Array:
        raise NotImplementedError

    @property
    def _reads_distances(self) -> bool:
        return self._precomputed and self._searches

    @property
    def _searches(self) -> bool:
        return True

    @property
    def _rows(self) -> Matrix:
        return self.nbrs_.rows_ if self._searches else self.X_fit_

    @property
    def eigenvalues_(self) -> Array:
        """Those of the largest part."""
        return np.asarray(self.part_eigenvalues_[0])

    @property
    def parts_(self) -> Array:
        """The connected part of each training row, where 0 is the largest."""
        return np.asarray(self.node_parts_[self.nodes_])

    def _fit(self, X: Matrix, progress: Progress) -> Certificate:
        if (k := self.n_components) >= X.shape[0]:
            raise ValueError(f"n_components = {k} must be below n_samples = {X.shape[0]}.")
        progress.say("finding neighbours")
        self.nodes_ = self._fit_nodes(X)
        graph = self._graph()
        self.node_parts_ = find_parts(graph)
        self.part_eigenvalues_ = np.zeros((self.node_parts_.max() + 1, k))
        progress.update(f"{graph.shape[0]:,} nodes, {graph.nnz:,} edges")
        places, certificates = self._solve(graph, progress)
        self.offsets_ = side_by_side(places, self.node_parts_, self._rows)
        self.embedding_ = (places + self.offsets_[self.node_parts_])[self.nodes_]
        if len(self.offsets_) > 1:
            warn(
                f"The graph falls into {len(self.offsets_):,} parts, of which the largest has "
                f"{np.sum(self.parts_ == 0):,} of the {len(self.nodes_):,} rows. Each part is "
                "embedded by itself, and the distances between them mean nothing. More "
                "neighbours, or a wider kernel, may join them."
            )
        found = self._verdict(places, certificates, None)
        return given_search(found, self.nbrs_.certificate_) if self._searches else found

    def _training_output(self, X: Matrix) -> Array:
        return np.array(self.embedding_)

    def _transform(self, X: Matrix) -> Array:
        """A row joins the part of its nearest node. A training row gets its own place."""
        pieces = spans(X.shape[0], self._batch_size())
        return np.concatenate([self._place(X[rows]) for rows in pieces])

    def _largest_matrix(self, X: Matrix) -> int:
        return int(X.shape[0] ** 2) if self._searches else super()._largest_matrix(X)

    def _batch_size(self) -> int:
        return 4096

    def _node_places(self) -> Array:
        places = np.empty((len(self.node_parts_), self._n_features_out))
        places[self.nodes_] = self.embedding_
        return places

    def _verdict(self, places: Array, parts: list[Certificate], tol: float | None) -> Certificate:
        # The offsets go first, since adding a huge one would round the places away.
        stored = self.embedding_ - self.offsets_[self.parts_]
        misfits = np.vstack([stored - places[self.nodes_], self.offsets_[0]])
        misfit, count = relative_misfit(misfits, abs(places).max(axis=0)), len(self.offsets_)
        found = residual_certificate({"embedding": Residual(misfit)}, tol)
        if found.ok:
            found = weakest(parts)
        if count > 1:
            own = found.details.get("note", "")
            note = f"The graph has {count:,} parts; this is the weakest result. {own}".strip()
            found = found._with(note=note, not_covered=["the distances between parts"])
        return found._with(embedding=misfit, parts=count)

    def _verify(self, X: Matrix, tol: float | None) -> Certificate:
        if unmatched_rows((self._rows[self.nodes_], X)):
            return refutation(OTHER_ROWS, tol)
        search = self.nbrs_._spot_check(tol) if self._searches else None
        graph = self._graph()
        if not np.array_equal(find_parts(graph), self.node_parts_):
            return refutation("the graph has other connected parts than the model says.", tol)
        found = self._verdict(*self._check(graph, tol), tol)
        return found if search is None else given_search(found, search)

    def _check_state(self) -> None:
        if self._searches and not isinstance(getattr(self, "nbrs_", None), NearestNeighbors):
            raise ValueError("nbrs_ is not a neighbour search")
        if np.shape(self._rows) != (len(self.node_parts_), self.n_features_in_):
            raise ValueError("the stored rows do not fit node_parts_ and n_features_in_")
        for indices, into in ((self.nodes_, self.node_parts_), (self.node_parts_, self.offsets_)):
            if not np.array_equal(np.unique(indices), np.arange(len(into))):
                raise ValueError("nodes_ or node_parts_ does not fit the graph")
