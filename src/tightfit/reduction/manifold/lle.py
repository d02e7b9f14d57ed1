"""Locally linear embedding."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from tightfit.core.estimator import warn
from tightfit.core.parameters import check_choice, check_number
from tightfit.core.progress import Progress
from tightfit.core.threads import spans, thread_pool
from tightfit.core.types import Array, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.problem.smoothness import (
    Smoothness,
    barycentric_weights,
    reconstruction,
)
from tightfit.reduction.manifold.smooth_base import SmoothEmbedding


class LocallyLinearEmbedding(SmoothEmbedding):
    """Points that are the same weighted means of their neighbours as the rows are, or nearly.

    With weights W that rebuild each row from its neighbours, it minimises ‖Y − WY‖_F² over
    centred Y with YᵀY = I.

    Parameters
    ----------
    n_neighbors : int, default=5
    n_components : int, default=2
    reg : float, default=1e-3
        The ridge on each row's weights, as a share of its squared distances to its neighbours.
    method : "standard"
        The Hessian, modified and LTSA variants are refused.
    neighbors_algorithm : str, default="auto"
        "hnsw" finds neighbours approximately. The others are all the same exact search.
    hnsw_params : dict, optional
        As in `NearestNeighbors`.
    eigen_solver, tol, max_iter, hessian_tol, modified_tol, random_state
        Accepted, and without effect.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : array of shape (n_components,), of (I − W)ᵀ(I − W)
    reconstruction_error_ : float, the objective
    parts_, nodes_ : each training row's connected part, and its node among the distinct rows
    nbrs_ : NearestNeighbors of the nodes
    certificate_ : Certificate
    """

    _subject = "the coordinates that the neighbours' weights rebuild best"
    _crowded = True
    _advice = "The lowest eigenvalues are near rounding. A larger reg lifts them."

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        n_components: int = 2,
        reg: float = 1e-3,
        eigen_solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 100,
        method: str = "standard",
        hessian_tol: float = 1e-4,
        modified_tol: float = 1e-12,
        neighbors_algorithm: str = "auto",
        hnsw_params: dict[str, Any] | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.method = method
        self.hessian_tol = hessian_tol
        self.modified_tol = modified_tol
        self.neighbors_algorithm = neighbors_algorithm
        self.hnsw_params = hnsw_params
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def reconstruction_error_(self) -> float:
        """‖Y − WY‖_F², over the nodes."""
        shares = np.bincount(self.node_parts_) / len(self.node_parts_)
        return float(shares @ self.part_eigenvalues_.sum(axis=1))

    def _fit_nodes(self, X: Matrix) -> Array:
        check_choice("method", self.method, ("standard",))
        check_choice("eigen_solver", self.eigen_solver, ("auto", "arpack", "dense"))
        check_number("reg", self.reg, at_least=0)
        if self.n_components > X.shape[1]:
            raise ValueError(
                f"n_components = {self.n_components} cannot exceed n_features = {X.shape[1]}."
            )
        k = graphs.check_neighbors(self.n_neighbors, len(X))
        rows, nodes = graphs.nodes_of(X)
        self.nbrs_ = graphs.build_search(self, rows, k)
        return nodes

    def _graph(self) -> Matrix:
        return graphs.nearest_graph(self.nbrs_)

    def _weights(self, X: Array, neighbours: Array) -> Array:
        reg, k = check_number("reg", self.reg, at_least=0), neighbours.shape[1]
        with thread_pool(self.n_jobs) as workers:
            pieces = workers.map(
                lambda some: barycentric_weights(X[some], self._rows, neighbours[some], reg),
                spans(len(X), max(1, 2**17 // (k * max(k, X.shape[1])))),
            )
        return np.concatenate(pieces)

    def _problems(self, graph: Matrix) -> Iterator[tuple[Array, Smoothness]]:
        n, W = graph.shape[0], graph.copy()
        if W.nnz:
            W.data = self._weights(self._rows, W.indices.reshape(n, -1)).ravel()
        return ((nodes, reconstruction(part, len(nodes) / n)) for nodes, part in self._parts(W))

    def _solve(self, graph: Matrix, k: int, progress: Progress) -> tuple[Array, list[Certificate]]:
        if (groups := _closed_groups(graph)) > self.node_parts_.max() + 1:
            warn(
                f"{groups} groups of rows find all their neighbours among themselves. Shrinking "
                "each to a point costs LLE nothing, so the first components may only tell them "
                "apart. More neighbours would join them."
            )
        return super()._solve(graph, k, progress)

    def _place(self, X: Matrix) -> Array:
        distances, neighbours = self.nbrs_.kneighbors(X)
        # A neighbour in another part gives its turn to the nearest.
        parts = self.node_parts_[neighbours]
        neighbours = np.where(parts == parts[:, :1], neighbours, neighbours[:, :1])
        places = self._node_places()[neighbours]
        blend = np.einsum("ij,ijk->ik", self._weights(X, neighbours), places)
        return np.asarray(np.where(distances[:, :1] == 0, places[:, 0], blend))

    def _check_state(self) -> None:
        self._check_search()
        super()._check_state()


def _closed_groups(graph: Matrix) -> int:
    """How many strongly connected groups no edge leaves. Each gives I − W a null vector."""
    count, labels = connected_components(graph.copy(), connection="strong")
    starts, ends = (labels[nodes] for nodes in graph.nonzero())
    return int(count - len(np.unique(starts[starts != ends])))
