"""Laplacian eigenmaps."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.estimator import warn
from tightfit.core.parameters import check_choice, check_number, refuse
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Matrix
from tightfit.numerics.distinct_rows import locate_rows
from tightfit.proof.certificate import Certificate
from tightfit.reduction.manifold import affinity as affinities
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.problem.smoothness import Smoothness, laplacian
from tightfit.reduction.manifold.smooth_base import SmoothEmbedding

_SEARCHED = ("nearest_neighbors", "precomputed_nearest_neighbors")
_NAMED = (*_SEARCHED, "rbf", "precomputed")
# Nyström's formula divides by 1 − λ, which below this is rounding.
_FLAT = 1e-8
# A smaller eigenvalue stands for a cut that costs next to nothing.
_APART = 1e-12


class SpectralEmbedding(SmoothEmbedding):
    """Points that keep the ends of a graph's edges close (Laplacian eigenmaps).

    With weights W and degrees D, it minimises Σ Wᵢⱼ‖yᵢ − yⱼ‖² subject to YᵀDY = I and YᵀD1 = 0.

    Parameters
    ----------
    n_components : int, default=2
    affinity : str or callable, default="nearest_neighbors"
        "nearest_neighbors" gives mutual neighbours the weight 1 and others ½. "rbf" is
        exp(−gamma·‖x − x'‖²). With "precomputed", X holds weights, and with
        "precomputed_nearest_neighbors" distances. A function returns W for an array of rows.
    gamma : float, optional
        By default 1 / n_features.
    n_neighbors : int, optional
        A row counts as its own first neighbour. By default a tenth of the rows, and at least 2.
    neighbors_algorithm : str, default="auto"
        "hnsw" finds neighbours approximately. The others are all the same exact search.
    hnsw_params : dict, optional
        As in `NearestNeighbors`.
    random_state, eigen_solver, eigen_tol
        Accepted, and without effect.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : array of shape (n_components,), the λ of (D − W)y = λDy
    affinity_matrix_ : sparse array of shape (nodes, nodes), worked out when asked for
    parts_, nodes_ : each training row's connected part, and its node among the distinct rows
    n_neighbors_, gamma_ : the values used
    certificate_ : Certificate
    """

    _subject = "the Laplacian's smoothest eigenvectors"
    _crowded = False

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: Any = "nearest_neighbors",
        gamma: float | None = None,
        random_state: Any = None,
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        n_neighbors: int | None = None,
        neighbors_algorithm: str = "auto",
        hnsw_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.affinity = affinity
        self.gamma = gamma
        self.random_state = random_state
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.n_neighbors = n_neighbors
        self.neighbors_algorithm = neighbors_algorithm
        self.hnsw_params = hnsw_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._given
        tags.input_tags.sparse = True
        return tags

    @property
    def _given(self) -> bool:
        return isinstance(self.affinity, str) and self.affinity.startswith("precomputed")

    @property
    def _rows(self) -> Matrix:
        return self.nbrs_.rows_ if hasattr(self, "nbrs_") else self.X_fit_

    @property
    def affinity_matrix_(self) -> Matrix:
        """W, with a zero diagonal."""
        return self._graph()

    def _fit_nodes(self, X: Matrix) -> Array:
        n = X.shape[0]
        if not (callable(self.affinity) or self.affinity in _NAMED):
            refuse("affinity", f"a function or one of {_NAMED}", self.affinity)
        check_choice("eigen_solver", self.eigen_solver, (None, "arpack", "lobpcg", "amg"))
        for stale in ("nbrs_", "n_neighbors_", "X_fit_", "gamma_"):
            self.__dict__.pop(stale, None)
        if self.affinity == "rbf":
            gamma = 1 / X.shape[1] if self.gamma is None else self.gamma
            self.gamma_ = check_number("gamma", gamma, at_least=0)
        if self.affinity not in _SEARCHED:
            entries = X.nnz if self._given and sparse.issparse(X) else n * n
            affinities.require_room(entries, "Use affinity='nearest_neighbors'.")
            self.X_fit_ = X.copy()
            return np.arange(n)
        self.n_neighbors_ = max(n // 10, 2) if self.n_neighbors is None else self.n_neighbors
        k = graphs.check_neighbors(self.n_neighbors_, n, with_self=True)
        affinities.require_room(2 * n * k, "Set n_neighbors, for example to 10.")
        rows, nodes = (X, np.arange(n)) if self._given else graphs.nodes_of(X)
        metric = "precomputed" if self._given else "euclidean"
        self.nbrs_ = graphs.build_search(self, rows, k, metric=metric)
        return nodes

    def _graph(self) -> Matrix:
        if hasattr(self, "nbrs_"):
            links = graphs.nearest_graph(self.nbrs_).sign()
            return sparse.csr_array(links + links.T) / 2
        X = self.X_fit_
        if self.affinity == "rbf":
            return affinities.as_graph(np.exp(-self.gamma_ * affinities.squared_distances(X, X)))
        return affinities.as_graph(X if self._given else self._called(X))

    def _called(self, X: Matrix) -> Matrix:
        return affinities.checked(self.affinity(X), X.shape[0])

    def _problems(self, graph: Matrix) -> Iterator[tuple[Array, Smoothness]]:
        total = graph.sum() or 1.0
        return ((nodes, laplacian(W, W.sum() / total)) for nodes, W in self._parts(graph))

    def _solve(self, graph: Matrix, k: int, progress: Progress) -> tuple[Array, list[Certificate]]:
        solved = super()._solve(graph, k, progress)
        lowest = self.part_eigenvalues_[np.bincount(self.node_parts_) > 1, 0]
        if (lowest < _APART).any():
            warn(
                "Some groups of rows have almost no affinity to the rest, so the first components "
                "only tell them apart. A lower gamma, or columns on one scale, would join them."
            )
        return solved

    def _batch_size(self) -> int:
        return max(64, 2**22 // getattr(self, "n_neighbors_", len(self.node_parts_)))

    def _edges(self, X: Matrix) -> tuple[Array, Array, Array]:
        """New rows' weights, the nodes that they lead to, and the node that a row is, or −1."""
        if hasattr(self, "nbrs_"):
            distances, ends = self.nbrs_.kneighbors(X)
            return np.ones(ends.shape), ends, np.where(distances[:, 0] == 0, ends[:, 0], -1)
        if self.affinity == "rbf":
            squares = affinities.squared_distances(X, self.X_fit_)
            # Only a row's ratios matter, and those of a far row would underflow.
            W = np.exp(-self.gamma_ * (squares - squares.min(axis=1, keepdims=True)))
        else:
            W = affinities.of_new_rows(X, self.X_fit_, None if self._given else self._called)
        return W, np.broadcast_to(np.arange(W.shape[1]), W.shape), locate_rows(X, self.X_fit_)

    def _place(self, X: Matrix) -> Array:
        """Nyström's formula: a node lies at the weighted mean of its neighbours, over 1 − λ."""
        W, ends, same = self._edges(X)
        if not (W.any(axis=1) | (same >= 0)).all():
            raise ValueError("A row has no affinity to any training row, so it has no place.")
        parts = self.node_parts_[ends[np.arange(len(W)), W.argmax(axis=1)]]
        W = W * (self.node_parts_[ends] == parts[:, None])
        places, totals = self._node_places(), W.sum(axis=1, keepdims=True)
        local = places - self.offsets_[self.node_parts_]
        sums = np.column_stack([np.einsum("ij,ij->i", W, axis[ends]) for axis in local.T])
        kept = 1 - self.part_eigenvalues_[parts]
        divisor = np.where(totals > 0, totals, 1.0) * np.where(abs(kept) > _FLAT, kept, 1.0)
        return np.where(same[:, None] >= 0, places[same], sums / divisor + self.offsets_[parts])

    def _check_state(self) -> None:
        if self.affinity in _SEARCHED:
            self._check_search()
        else:
            self._require_array("X_fit_", (None, None), or_sparse=True)
        if self.affinity == "rbf":
            check_number("gamma_", self.gamma_, at_least=0)
        super()._check_state()
