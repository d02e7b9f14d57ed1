"""What the embeddings of a graph share: a place for each node, found part by part."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tightfit.core.estimator import warn
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.neighbors.exact.estimator import NearestNeighbors
from tightfit.neighbors.exact.problem import refutation, unmatched_rows
from tightfit.numerics.eigen.problem import weakest
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit, residual_certificate
from tightfit.reduction.base import OTHER_ROWS
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.problem import Smoothness
from tightfit.reduction.manifold.solver import smoothest

# Where the stored eigenpairs put each node within its part, and the parts' certificates.
Checked = tuple[Array, list[Certificate]]


class GraphEmbedding(graphs.GraphReducer):
    """Eigenvectors of a whole graph would only tell its parts apart, so each part gets its own.

    Subclasses build the graph, solve and check its parts, and place new rows.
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
        self.node_parts_ = graphs.find_parts(graph)
        self.part_eigenvalues_ = np.zeros((self.node_parts_.max() + 1, k))
        progress.update(f"{graph.shape[0]:,} nodes, {graph.nnz:,} edges")
        places, certificates = self._solve(graph, progress)
        self.offsets_ = graphs.side_by_side(places, self.node_parts_, self._rows)
        self.embedding_ = (places + self.offsets_[self.node_parts_])[self.nodes_]
        if len(self.offsets_) > 1:
            warn(
                f"The graph falls into {len(self.offsets_):,} parts, of which the largest has "
                f"{np.sum(self.parts_ == 0):,} of the {len(self.nodes_):,} rows. Each part is "
                "embedded by itself, and the distances between them mean nothing. More "
                "neighbours, or a wider kernel, may join them."
            )
        found = self._verdict(places, certificates, None)
        return graphs.given_search(found, self.nbrs_.certificate_) if self._searches else found

    def _training_output(self, X: Matrix) -> Array:
        return np.array(self.embedding_)

    def _transform(self, X: Matrix) -> Array:
        """A row joins the part of its nearest node. A training row gets its own place."""
        pieces = spans(X.shape[0], self._batch_size())
        return np.concatenate([self._place(X[rows]) for rows in pieces])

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
            note = f"The graph has {count:,} parts; this is the weakest result."
            found = found._with(note=note, not_covered=["the distances between parts"])
        return found._with(embedding=misfit, parts=count)

    def _verify(self, X: Matrix, tol: float | None) -> Certificate:
        if unmatched_rows((self._rows[self.nodes_], X)):
            return refutation(OTHER_ROWS, tol)
        search = self.nbrs_._spot_check(tol) if self._searches else None
        graph = self._graph()
        if not np.array_equal(graphs.find_parts(graph), self.node_parts_):
            return refutation("the graph has other connected parts than the model says.", tol)
        found = self._verdict(*self._check(graph, tol), tol)
        return found if search is None else graphs.given_search(found, search)

    def _check_state(self) -> None:
        if self._searches and not isinstance(getattr(self, "nbrs_", None), NearestNeighbors):
            raise ValueError("nbrs_ is not a neighbour search")
        if np.shape(self._rows) != (len(self.node_parts_), self.n_features_in_):
            raise ValueError("the stored rows do not fit node_parts_ and n_features_in_")
        for indices, into in ((self.nodes_, self.node_parts_), (self.node_parts_, self.offsets_)):
            if not np.array_equal(np.unique(indices), np.arange(len(into))):
                raise ValueError("nodes_ or node_parts_ does not fit the graph")


class SmoothEmbedding(GraphEmbedding):
    """LLE and eigenmaps, whose coordinates are each part's smoothest functions."""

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
