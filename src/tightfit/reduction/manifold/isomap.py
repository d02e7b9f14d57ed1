"""Isomap: classical MDS of the shortest paths through a neighbour graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import draw_seed
from tightfit.core.memory import require_memory
from tightfit.core.parameters import FLAG, NONE, check_integer, choice, number
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import spans, thread_pool
from tightfit.core.types import Array, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import residual_certificate
from tightfit.reduction.gram.estimator import principal_axes
from tightfit.reduction.gram.problem import CentredGram, coordinates, inner_products, place
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.graph import Checked, GraphEmbedding
from tightfit.reduction.manifold.problem import must_be_zero, path_residual
from tightfit.reduction.manifold.solver import dijkstra


@dataclass(eq=False, repr=False, kw_only=True)
class Isomap(GraphEmbedding):
    """Points whose distances best match the shortest paths through a neighbour graph.

    Parameters
    ----------
    n_neighbors : int or None, default=5
        Two rows are joined if either is among so many nearest of the other.
    radius : float, optional
        With `n_neighbors=None`, rows this near each other are joined.
    n_components : int, default=2
        The number of coordinates.
    n_landmarks : int, optional
        Measure paths from only this many rows, which saves memory. By default, from all.
    random_state : int, RandomState or Generator, default=0
        Decides which rows are landmarks.
    metric, p, metric_params
        The distance between rows, as in `NearestNeighbors`.
    path_method, eigen_solver, tol, max_iter
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the training rows.
    eigenvalues_, eigenvectors_ : ndarray of shapes (n_components,) and (n_landmarks, n_components)
        The leading eigenpairs of the paths' centred inner products. The eigenvalues are those of
        the largest part.
    landmarks_ : ndarray of shape (n_landmarks,)
        The nodes from which paths were measured.
    dist_matrix_ : ndarray of shape (n_nodes, n_landmarks)
        The lengths of the shortest paths. They are infinite between parts.
    gram_means_ : ndarray of shape (n_landmarks,)
        The column means of the inner products, with which `transform` centres new rows.
    by_radius_ : bool
        Whether rows were joined by `radius`.

    Examples
    --------
    >>> from tightfit import Isomap
    >>> bent = [[0, 0], [1, 0], [1, 2], [1, 6]]
    >>> model = Isomap(n_neighbors=1, n_components=1).fit(bent)
    >>> model.embedding_.round(6).ravel().tolist()  # The path, laid straight.
    [-2.75, -1.75, 0.25, 4.25]
    """

    n_neighbors: int | None = 5
    radius: float | None = None
    n_components: int = 2
    n_landmarks: int | None = None
    eigen_solver: str = "auto"
    tol: float = 0
    max_iter: int | None = None
    path_method: str = "auto"
    metric: Any = "minkowski"
    p: float = 2
    metric_params: dict[str, Any] | None = None
    random_state: Any = 0

    _parameter_rules: ClassVar = {
        "radius": number(at_least=0, allow_inf=True) | NONE,
        "eigen_solver": choice("auto", "arpack", "dense"),
        "path_method": choice("auto", "D", "FW"),
    }
    _prediction_parameters = ("metric",)
    _fitted_shapes: ClassVar = {
        "landmarks_": Shape("landmarks", kinds="i"),
        "dist_matrix_": Shape("nodes", "landmarks"),
        "gram_means_": Shape("landmarks"),
        "eigenvectors_": Shape("landmarks", "components"),
    }
    _takes_sparse = True

    def reconstruction_error(self) -> float:
        """‖B − YYᵀ‖_F over the number of landmarks, for their centred inner products B."""
        check_is_fitted(self)
        left = sum(
            self._gram(columns).matrix.size ** 2 - np.sum(values.clip(min=0) ** 2)
            for _, columns, values in self._pieces()
        )
        return float(np.sqrt(max(left, 0)) / len(self.landmarks_))

    def _fit_nodes(self, X: Matrix) -> Array:
        n = X.shape[0]
        if (self.n_neighbors is None) == (self.radius is None):
            raise ValueError("Give one of n_neighbors and radius, and set the other to None.")
        if self.n_landmarks is not None:
            check_integer("n_landmarks", self.n_landmarks, at_least=self.n_components + 1)
        _require_room(n, min(self.n_landmarks or n, n))
        options = {"metric": self.metric, "p": self.p, "metric_params": self.metric_params}
        self.by_radius_ = self.radius is not None
        k = 1 if self.by_radius_ else graphs.check_neighbors(self.n_neighbors, n)
        rows, nodes = (X, np.arange(n)) if self._precomputed else graphs.nodes_of(X)
        self.nbrs_ = self._search_of(rows, k, radius=self.radius or 0.0, **options)
        return nodes

    def _objective(self) -> str:
        nbrs = self.nbrs_
        joined = f"radius {nbrs.radius:g}" if self.by_radius_ else f"{nbrs.n_neighbors} neighbours"
        metric = getattr(nbrs.effective_metric_, "__name__", nbrs.effective_metric_)
        return f"classical scaling of shortest paths, {joined}, {metric} distance"

    def _graph(self) -> Matrix:
        if not self.by_radius_:
            return graphs.undirected(graphs.nearest_graph(self.nbrs_))
        within = self.nbrs_.radius_neighbors_graph(mode="distance")
        return graphs.undirected(graphs.as_edges(within))

    def _draw_landmarks(self, k: int) -> Array:
        """Each part gets its share, and enough to span k dimensions."""
        n = len(self.node_parts_)
        if self.n_landmarks is None or self.n_landmarks >= n:
            return np.arange(n)
        rng = np.random.default_rng(draw_seed(self.random_state))
        fewest = min(self.n_landmarks, 4 * (k + 1))
        drawn = [
            rng.permutation(nodes)[: max(self.n_landmarks * len(nodes) // n, fewest)]
            for nodes in graphs.members(self.node_parts_)
        ]
        return np.sort(np.concatenate(drawn))

    def _solve(self, graph: Matrix, progress: Progress) -> Checked:
        self.landmarks_ = self._draw_landmarks(k := self.n_components)
        count = len(self.landmarks_)
        _require_room(graph.shape[0], count)
        with thread_pool(self.n_jobs) as workers:
            self.dist_matrix_ = dijkstra(graph, self.landmarks_, workers, progress)
        self.eigenvectors_, self.gram_means_ = np.zeros((count, k)), np.zeros(count)
        certificates = []
        for _, columns, values in self._pieces():
            gram, kept = self._gram(columns), slice(min(k, len(columns)))
            values[kept], V = principal_axes(gram, kept.stop, progress)
            self.eigenvectors_[columns, kept], self.gram_means_[columns] = V, gram.means
            certificates.append(self._certify_part(gram, columns, values, None))
        return self._places(), [*certificates, *self._faulty_paths(graph, None)]

    def _check(self, graph: Matrix, tol: float | None) -> Checked:
        if faults := self._faulty_paths(graph, tol):
            return self._node_places() - self.offsets_[self.node_parts_], faults
        return self._places(), [
            self._certify_part(self._gram(columns), columns, values, tol)
            for _, columns, values in self._pieces()
        ]

    def _pieces(self) -> Iterator[tuple[Array, Array, Array]]:
        """Each part's nodes, its columns of `dist_matrix_`, and its eigenvalues."""
        nodes, columns = map(graphs.members, (self.node_parts_, self.node_parts_[self.landmarks_]))
        return zip(nodes, columns, self.part_eigenvalues_, strict=True)

    def _gram(self, columns: Array) -> CentredGram:
        D = self.dist_matrix_
        D = D if len(columns) == len(D) else D[self.landmarks_[columns]].take(columns, axis=1)
        return CentredGram.of_kernel(inner_products(D))

    def _faulty_paths(self, graph: Matrix, tol: float | None) -> list[Certificate]:
        with thread_pool(self.n_jobs) as workers:
            residual = path_residual(graph, self.landmarks_, self.dist_matrix_, workers)
        found = residual_certificate({"shortest_paths": residual}, tol)
        return [] if found.ok else [found]

    def _certify_part(
        self, gram: CentredGram, columns: Array, values: Array, tol: float | None
    ) -> Certificate:
        kept, some = slice(len(columns)), len(self.landmarks_) < len(self.node_parts_)
        between = f" between {len(columns):,} landmarks" if some else ""
        subject = f"the leading eigenvectors for the shortest paths{between}"
        V, means = self.eigenvectors_[columns, kept], self.gram_means_[columns]
        spare = {"spare_components": must_be_zero(values[len(columns) :])}
        return gram.certify(values[kept], V, means, tol, subject, spare)

    def _places(self) -> Array:
        places = np.empty((len(self.node_parts_), self.eigenvectors_.shape[1]))
        for nodes, columns, values in self._pieces():
            if len(nodes) == len(columns):
                places[nodes] = coordinates(values, self.eigenvectors_[columns])
                continue
            for some in spans(len(nodes), self._batch_size()):
                places[nodes[some]] = self._locate(self.dist_matrix_[nodes[some]], columns, values)
        return places

    def _locate(self, lengths: Array, columns: Array, values: Array) -> Array:
        K = inner_products(lengths if len(columns) == lengths.shape[1] else lengths[:, columns])
        return place(K, self.gram_means_[columns], values, self.eigenvectors_[columns])

    def _batch_size(self) -> int:
        return max(64, 2**21 // len(self.landmarks_))

    def _place(self, X: Matrix) -> Array:
        """A new row's paths start with a step to one of its neighbours, or else to the nearest."""
        steps, ends = self.nbrs_.kneighbors(X)
        parts = self.node_parts_[ends[:, 0]]
        lengths = steps[:, :1] + self.dist_matrix_[ends[:, 0]]
        if self.by_radius_:
            steps, ends = self.nbrs_.radius_neighbors(X)
        for row, step, end in zip(lengths, steps, ends, strict=True):
            onward = step[:, None] + self.dist_matrix_[end]
            np.minimum(row, onward.min(axis=0, initial=np.inf), out=row)
        places: Array = self.offsets_[parts]
        for part in np.unique(parts):
            columns = np.flatnonzero(self.node_parts_[self.landmarks_] == part)
            own, values = parts == part, self.part_eigenvalues_[part]
            places[own] += self._locate(lengths[own], columns, values)
        return places

    def _check_state(self) -> None:
        super()._check_state()
        nodes, landmarks = np.arange(len(self.node_parts_)), self.landmarks_
        if not np.array_equal(landmarks, np.intersect1d(landmarks, nodes)):
            raise ValueError("landmarks_ are not nodes in rising order")
        if len(np.unique(self.node_parts_[landmarks])) < len(self.offsets_):
            raise ValueError("a part has no landmark")
        FLAG.check("by_radius_", self.by_radius_)


def _require_room(n: int, landmarks: int) -> None:
    require_memory(
        8.0 * landmarks * (n + 2 * landmarks),
        f"Isomap of {n:,} rows, with paths from {landmarks:,} of them,",
        "Set n_landmarks, for example to 500.",
    )
