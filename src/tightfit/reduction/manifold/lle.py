"""Locally linear embedding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.sparse.csgraph import connected_components

from tightfit.core.estimator import warn
from tightfit.core.parameters import NON_NEGATIVE, choice
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Matrix
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.base import Checked, SmoothEmbedding
from tightfit.reduction.manifold.problem import Smoothness, barycentric_weights, reconstruction


@dataclass(eq=False, repr=False, kw_only=True)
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

    n_neighbors: int = 5
    n_components: int = 2
    reg: float = 1e-3
    eigen_solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 100
    method: str = "standard"
    hessian_tol: float = 1e-4
    modified_tol: float = 1e-12
    random_state: Any = None

    _parameter_rules: ClassVar = {
        "reg": NON_NEGATIVE,
        "eigen_solver": choice("auto", "arpack", "dense"),
        "method": choice("standard"),
    }
    _prediction_parameters = ("reg",)
    _subject = "the coordinates that the neighbours' weights rebuild best"
    _clustered = True
    _advice = "The lowest eigenvalues are near rounding. A larger reg lifts them."

    @property
    def reconstruction_error_(self) -> float:
        """‖Y − WY‖_F², over the nodes."""
        shares = np.bincount(self.node_parts_) / len(self.node_parts_)
        return float(shares @ self.part_eigenvalues_.sum(axis=1))

    def _fit_nodes(self, X: Matrix) -> Array:
        if (k := self.n_components) > X.shape[1]:
            raise ValueError(f"n_components = {k} cannot exceed n_features = {X.shape[1]}.")
        k = graphs.check_neighbors(self.n_neighbors, len(X))
        rows, nodes = graphs.nodes_of(X)
        self.nbrs_ = self._search_of(rows, k)
        return nodes

    def _objective(self) -> str:
        k, reg = self.nbrs_.n_neighbors, self._as_fitted("reg")
        return f"the error of rebuilding each point from {k} neighbours, reg={reg:g}"

    def _graph(self) -> Matrix:
        return graphs.nearest_graph(self.nbrs_)

    def _weights(self, X: Array, neighbours: Array) -> Array:
        reg, k = self._as_fitted("reg"), neighbours.shape[1]

        def weigh(some: Array) -> Array:
            return barycentric_weights(X[some[:, 0]], self._rows, neighbours[some[:, 0]], reg)

        size = max(1, 2**17 // (k * max(k, X.shape[1])))
        return self._by_blocks(np.arange(len(X))[:, None], weigh, size)

    def _problems(self, graph: Matrix) -> Iterator[tuple[Array, Smoothness]]:
        n, W = graph.shape[0], graph.copy()
        if W.nnz:
            W.data = self._weights(self._rows, W.indices.reshape(n, -1)).ravel()
        return ((nodes, reconstruction(part, len(nodes) / n)) for nodes, part in self._parts(W))

    def _solve(self, graph: Matrix, progress: Progress) -> Checked:
        if (groups := _closed_groups(graph)) > self.node_parts_.max() + 1:
            warn(
                f"{groups} groups of rows find all their neighbours among themselves. Shrinking "
                "each to a point costs LLE nothing, so the first components may only tell them "
                "apart. More neighbours would join them."
            )
        return super()._solve(graph, progress)

    def _place(self, X: Matrix) -> Array:
        distances, neighbours = self.nbrs_.kneighbors(X)
        # A neighbour in another part gives its turn to the nearest.
        parts = self.node_parts_[neighbours]
        neighbours = np.where(parts == parts[:, :1], neighbours, neighbours[:, :1])
        places = self._node_places()[neighbours]
        blend = np.einsum("ij,ijk->ik", self._weights(X, neighbours), places)
        return np.asarray(np.where(distances[:, :1] == 0, places[:, 0], blend))


def _closed_groups(graph: Matrix) -> int:
    """How many strongly connected groups no edge leaves. Each gives I − W a null vector."""
    count, labels = connected_components(graph.copy(), connection="strong")
    starts, ends = (labels[nodes] for nodes in graph.nonzero())
    return int(count - len(np.unique(starts[starts != ends])))
