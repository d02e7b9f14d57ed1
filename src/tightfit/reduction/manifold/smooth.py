"""LLE and Laplacian eigenmaps, whose coordinates are the smoothest functions on a graph."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils.validation import check_non_negative

from tightfit.core.data import check_matrix
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import NON_NEGATIVE, NONE, Rule, choice
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.types import Array, Matrix
from tightfit.numerics.distinct_rows import locate_rows
from tightfit.numerics.row_blocks import dense
from tightfit.proof.rounding import EPS, TINY
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.graph import Checked, GraphEmbedding
from tightfit.reduction.manifold.problem import (
    Smoothness,
    barycentric_weights,
    laplacian,
    reconstruction,
    several_weights,
    step_products,
    tangent_misses,
)
from tightfit.reduction.manifold.solver import smoothest

_SEARCHED = ("nearest_neighbors", "precomputed_nearest_neighbors")
# Nyström's formula divides by 1 − λ, which below this is rounding.
_FLAT = 1e-8
# A smaller eigenvalue stands for a cut that costs next to nothing.
_APART = 1e-12


class SmoothEmbedding(GraphEmbedding):
    """Subclasses pose each part's eigenproblem, which is solved and checked here."""

    _fitted_shapes: ClassVar = {"eigenvectors_": Shape("nodes", "components")}
    _subject: ClassVar[str]
    # Whether the wanted eigenvalues lie close together near zero on any graph.
    _clustered: ClassVar[bool]

    def _problems(self, graph: Matrix) -> Iterator[tuple[Array, Smoothness]]:
        """Each part's nodes and problem."""
        raise NotImplementedError

    def _parts(self, graph: Matrix) -> Iterator[tuple[Array, Matrix]]:
        for nodes in graphs.members(self.node_parts_):
            yield nodes, graph if len(nodes) == graph.shape[0] else graph[nodes][:, nodes]

    def _solve(self, graph: Matrix, progress: Progress) -> Checked:
        self.eigenvectors_ = np.zeros((graph.shape[0], self.n_components))
        return self._check(graph, None, progress)

    def _check(self, graph: Matrix, tol: float | None, fitting: Progress | None = None) -> Checked:
        """The solver finds one eigenpair more, which shows the checker where the eigengap ends."""
        places, certificates, k = np.empty(self.eigenvectors_.shape), [], self._n_features_out
        for part, (nodes, problem) in enumerate(self._problems(graph)):
            held = self.part_eigenvalues_[part]
            values, hints = smoothest(problem, k + 1, self._clustered, fitting or Progress())
            if fitting:
                held[: len(values)] = values[:k]
                self.eigenvectors_[nodes, : len(values)] = hints[:, :k]
            V = self.eigenvectors_[nodes]
            places[nodes] = V * problem.stretch[:, None]
            certificates.append(problem.certify(held, V, hints, tol, self._subject))
        return places, certificates


@dataclass(eq=False, repr=False, kw_only=True)
class LocallyLinearEmbedding(SmoothEmbedding):
    """Points that are the same weighted means of their neighbours as the rows are, or nearly.

    With weights W that rebuild each row from its neighbours, it minimises ‖Y − WY‖² over centred Y
    with YᵀY = I.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours rebuild each row.
    n_components : int, default=2
        The number of coordinates.
    reg : float, default=1e-3
        The ridge on each row's weights, as a share of its squared distances to its neighbours.
    method : "standard", "modified", "ltsa" or "hessian", default="standard"
        "modified" rebuilds each row with several sets of weights. "ltsa" keeps each neighbourhood
        an affine image of its tangent plane, and "hessian", as in scikit-learn, is the same.
    eigen_solver, tol, max_iter, hessian_tol, modified_tol, random_state
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the training rows.
    eigenvalues_, eigenvectors_ : ndarray of shapes (n_components,) and (n_nodes, n_components)
        The objective's lowest eigenpairs, after the constant one. The eigenvalues are those
        of the largest part.
    reconstruction_error_ : float
        The value of the objective.

    Examples
    --------
    >>> from tightfit import LocallyLinearEmbedding
    >>> curve = [[x, x**2 / 10] for x in range(6)]
    >>> model = LocallyLinearEmbedding(n_neighbors=2, n_components=1).fit(curve)
    >>> model.embedding_.ravel().argsort().tolist()  # The rows keep their order along the curve.
    [0, 1, 2, 3, 4, 5]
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
        "method": choice("standard", "modified", "ltsa", "hessian"),
    }
    _prediction_parameters = ("reg", "method")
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
        if self.method != "standard" and self.nbrs_.n_neighbors < (least := self.n_components + 2):
            raise ValueError(f"method={self.method!r} needs {least} distinct neighbours or more.")
        return nodes

    def _objective(self) -> str:
        k, (reg, method) = self.nbrs_.n_neighbors, map(self._as_fitted, ("reg", "method"))
        variant = f", method={method}" * (method != "standard")
        return f"the error of rebuilding each point from {k} neighbours, reg={reg:g}{variant}"

    def _graph(self) -> Matrix:
        return graphs.nearest_graph(self.nbrs_)

    def _locally(self, X: Array, neighbours: Array, function: Any, *shape: int) -> Array:
        """`function` of the `step_products` of blocks of rows."""
        search, k = self.nbrs_._search(), neighbours.shape[1]
        search = getattr(search, "exact", search)

        def block(rows: Array, out: Array) -> None:
            at = slice(rows[0, 0], rows[-1, 0] + 1)
            out[:] = function(step_products(search, X[at], neighbours[at]))

        size, work = max(1, 2**19 // (k * k + X.shape[1])), k * k * (X.shape[1] + k)
        return self._by_blocks(np.arange(len(X))[:, None], block, size, work, *shape)

    def _weights(self, X: Array, neighbours: Array) -> Array:
        weigh = partial(barycentric_weights, reg=self._as_fitted("reg"))
        return self._locally(X, neighbours, weigh, neighbours.shape[1])

    def _misses(self, neighbours: Array) -> Array:
        """For each node, linear forms in its place and its neighbours' that should be zero."""
        X, (n, k), method = self._rows, neighbours.shape, self._as_fitted("method")
        forms = np.c_[np.ones(n), -self._weights(X, neighbours)][:, None]
        if method == "standard":
            return np.asarray(forms)
        require_memory(64.0 * n * k * k, f"method={method!r} on {n:,} rows", "Lower n_neighbors.")
        grams, dimensions = self._locally(X, neighbours, np.asarray, k, k), self._n_features_out
        if method == "modified":
            weights = several_weights(grams, dimensions, X.shape[1])
            return np.concatenate([weights.sum(axis=2, keepdims=True), -weights], axis=2)
        # A node in no one's neighbourhood would be free to go anywhere, so it keeps its weights.
        forms[neighbours.ravel()] = 0
        patches = np.pad(tangent_misses(grams, dimensions), ((0, 0), (0, 0), (1, 0)))
        return np.concatenate([forms, patches], axis=1)

    def _problems(self, graph: Matrix) -> Iterator[tuple[Array, Smoothness]]:
        n, M = graph.shape[0], graph
        if graph.nnz:
            ends = np.c_[np.arange(n), graph.indices.reshape(n, -1)]
            forms = self._misses(ends[:, 1:])
            columns = np.broadcast_to(ends[:, None], forms.shape).ravel()
            starts = np.arange(0, forms.size + 1, ends.shape[1])
            A = sparse.csr_array((forms.ravel(), columns, starts), (len(starts) - 1, n))
            M = A.T @ A
        return ((nodes, reconstruction(part, len(nodes) / n)) for nodes, part in self._parts(M))

    def _solve(self, graph: Matrix, progress: Progress) -> Checked:
        solved = super()._solve(graph, progress)
        tied = [bool(part.details.get("tied")) for part in solved[1]]
        if (groups := _closed_groups(graph)) > self.node_parts_.max() + 1:
            warn(
                f"{groups} groups of rows find all their neighbours among themselves. Shrinking "
                "each to a point costs LLE nothing, so the first components may only tell them "
                "apart. More neighbours would join them."
            )
        elif (self.part_eigenvalues_[tied, -1] < _APART).any():
            warn(
                "More coordinates than were asked for cost next to nothing, so the choice among "
                "them may be arbitrary. More neighbours, or a larger reg, would tell them apart."
            )
        return solved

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


@dataclass(eq=False, repr=False)
class SpectralEmbedding(SmoothEmbedding):
    """Points that keep the ends of a graph's edges close (Laplacian eigenmaps).

    With weights W and degrees D, it minimises Σ Wᵢⱼ‖yᵢ − yⱼ‖² subject to YᵀDY = I and YᵀD1 = 0.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    affinity : str or callable, default="nearest_neighbors"
        "nearest_neighbors" gives mutual neighbours the weight 1 and others ½. "rbf" is
        exp(−gamma·‖x − x'‖²). With "precomputed", X holds weights, and with
        "precomputed_nearest_neighbors" distances. A function returns W for an array of rows.
    gamma : float, optional
        The scale of "rbf". By default it is 1 / n_features, and `gamma_` holds the value used.
    n_neighbors : int, optional
        A row counts as its own first neighbour. By default a tenth of the rows, and at least 2.
    random_state, eigen_solver, eigen_tol
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the training rows.
    eigenvalues_, eigenvectors_ : ndarray of shapes (n_components,) and (n_nodes, n_components)
        The lowest eigenpairs of the normalised Laplacian, after the first. The eigenvalues are
        those of the largest part.
    affinity_matrix_ : sparse array of shape (n_nodes, n_nodes)
        The weights W, worked out when asked for.
    n_neighbors_ : int
        The `n_neighbors` that was used.

    Examples
    --------
    >>> from tightfit import SpectralEmbedding
    >>> line = [[0], [1], [3], [6], [10]]
    >>> model = SpectralEmbedding(n_components=1, n_neighbors=2).fit(line)
    >>> model.embedding_.ravel().argsort().tolist()  # The rows keep their order along the line.
    [0, 1, 2, 3, 4]
    """

    n_components: int = 2
    _: KW_ONLY
    affinity: Any = "nearest_neighbors"
    gamma: float | None = None
    random_state: Any = None
    eigen_solver: str | None = None
    eigen_tol: float | str = "auto"
    n_neighbors: int | None = None

    _parameter_rules: ClassVar = {
        "affinity": choice(*_SEARCHED, "rbf", "precomputed") | Rule("a function", callable),
        "gamma": NON_NEGATIVE | NONE,
        "eigen_solver": choice(None, "arpack", "lobpcg", "amg"),
    }
    _prediction_parameters = ("affinity",)
    _takes_sparse = True
    _subject = "the Laplacian's smoothest eigenvectors"
    _clustered = False

    @property
    def affinity_matrix_(self) -> Matrix:
        """W, with a zero diagonal."""
        return self._graph()

    @property
    def _searches(self) -> bool:
        return self._as_fitted("affinity") in _SEARCHED

    def _fit_nodes(self, X: Matrix) -> Array:
        n = X.shape[0]
        for stale in ("nbrs_", "n_neighbors_", "X_fit_", "gamma_"):
            self.__dict__.pop(stale, None)
        if self.affinity == "rbf":
            self.gamma_ = 1 / X.shape[1] if self.gamma is None else float(self.gamma)
        if not self._searches:
            entries = X.nnz if self._precomputed and sparse.issparse(X) else n * n
            _require_room(entries, "Use affinity='nearest_neighbors'.")
            self.X_fit_ = X.copy()
            return np.arange(n)
        self.n_neighbors_ = max(n // 10, 2) if self.n_neighbors is None else self.n_neighbors
        k = graphs.check_neighbors(self.n_neighbors_, n, with_self=True)
        _require_room(2 * n * k, "Set n_neighbors, for example to 10.")
        rows, nodes = (X, np.arange(n)) if self._precomputed else graphs.nodes_of(X)
        metric = "precomputed" if self._precomputed else "euclidean"
        self.nbrs_ = self._search_of(rows, k, metric=metric)
        return nodes

    def _objective(self) -> str:
        edges = f"RBF weights with gamma={self.gamma_:.6g}" if hasattr(self, "gamma_") else ""
        edges = f"{self.nbrs_.n_neighbors + 1} neighbours" if self._searches else edges
        return f"the squared lengths of the edges of a graph of {edges or 'given weights'}"

    def _graph(self) -> Matrix:
        if self._searches:
            links = graphs.nearest_graph(self.nbrs_).sign()
            return sparse.csr_array(links + links.T) / 2
        X = self.X_fit_
        if self._as_fitted("affinity") == "rbf":
            return _as_graph(np.exp(-self.gamma_ * graphs.squared_distances(X, X)))
        return _as_graph(X if self._precomputed else self._called(X))

    def _called(self, X: Matrix) -> Matrix:
        W = check_matrix(self._as_fitted("affinity")(X), "affinity", dtype=np.float64)
        if W.shape != (X.shape[0],) * 2:
            raise ValueError(f"affinity returned shape {W.shape} for {X.shape[0]} rows.")
        return W

    def _problems(self, graph: Matrix) -> Iterator[tuple[Array, Smoothness]]:
        total = graph.sum() or 1.0
        return ((nodes, laplacian(W, W.sum() / total)) for nodes, W in self._parts(graph))

    def _solve(self, graph: Matrix, progress: Progress) -> Checked:
        solved = super()._solve(graph, progress)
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
        if self._searches:
            distances, ends = self.nbrs_.kneighbors(X)
            return np.ones(ends.shape), ends, np.where(distances[:, 0] == 0, ends[:, 0], -1)
        rows, n, W = self.X_fit_, len(self.node_parts_), X
        if self._as_fitted("affinity") == "rbf":
            squares = graphs.squared_distances(X, rows)
            # Only a row's ratios matter, and those of a far row would underflow.
            W = np.exp(-self.gamma_ * (squares - squares.min(axis=1, keepdims=True)))
        elif not self._precomputed:
            thin = sparse.issparse(rows)
            both = sparse.vstack([rows, sparse.csr_array(X)]) if thin else np.r_[rows, dense(X)]
            W = self._called(both)
            W = (W[n:, :n] + W[:n, n:].T) / 2
        check_non_negative(W, "SpectralEmbedding, as affinities")
        ends = np.broadcast_to(np.arange(n), W.shape)
        return np.asarray(dense(W), np.float64), ends, locate_rows(X, rows)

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
        if not self._searches:
            self._require_array("X_fit_", (None, None), or_sparse=True)
        if self._as_fitted("affinity") == "rbf":
            NON_NEGATIVE.check("gamma_", self.gamma_)
        super()._check_state()


def _require_room(edges: int, remedy: str) -> None:
    # The graph, its Laplacian and their temporaries.
    require_memory(64.0 * edges, f"A graph with {edges:,} edges", remedy)


def _as_graph(W: Matrix) -> Matrix:
    """The sparse mean of W and Wᵀ, without the diagonal, which joins no two nodes."""
    if W.shape[0] != W.shape[1]:
        raise ValueError(f"The affinity matrix must be square; got shape {W.shape}.")
    check_non_negative(W, "SpectralEmbedding, as affinities")
    W = sparse.csr_array(W, dtype=np.float64)
    W = W - sparse.diags_array(W.diagonal())
    W = sparse.csr_array(W / 2 + W.T / 2)
    # A smaller weight has lost its digits.
    W.data[W.data < TINY] = 0
    # An edge that is rounding to both its ends joins nothing: each side would shrink to a point.
    floors = EPS * W.sum(axis=1)
    W.data[(W.data < floors[W.indices]) & (W.data < floors.repeat(np.diff(W.indptr)))] = 0
    W.eliminate_zeros()
    return W
