"""What the embeddings of a graph share: a place for each node, found part by part."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from tightfit.core.data import check_rows
from tightfit.core.estimator import warn
from tightfit.core.parameters import check_integer
from tightfit.core.progress import Progress
from tightfit.core.threads import blas_threads, spans, thread_count
from tightfit.core.types import Array, Data, Matrix
from tightfit.neighbors.exact.estimator import NearestNeighbors
from tightfit.numerics.distinct_rows import locate_rows
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit, residual_certificate
from tightfit.reduction.base import Reducer, other_rows
from tightfit.reduction.manifold import graph as graphs

# The space left between two parts, as a share of the widest.
_GAP = 0.25


class GraphEmbedding(Reducer):
    """Eigenvectors of a whole graph would only tell its parts apart, so each part gets its own.

    Subclasses build the graph, solve and check its parts, and place new rows.
    """

    _advice = "Try more neighbours, or one component more or fewer."

    n_components: int
    n_jobs: int | None
    verbose: bool | int
    nbrs_: NearestNeighbors
    part_eigenvalues_: Array
    eigenvectors_: Array

    def _fit_nodes(self, X: Matrix) -> Array:
        """Check the parameters, keep the graph's nodes, and return the node of each row."""
        raise NotImplementedError

    def _graph(self) -> Matrix:
        raise NotImplementedError

    def _solve(self, graph: Matrix, k: int, progress: Progress) -> tuple[Array, list[Certificate]]:
        """Set the eigenpairs, and return what `_check` does."""
        raise NotImplementedError

    def _check(self, graph: Matrix, tol: float | None) -> tuple[Array, list[Certificate]]:
        """Where the stored eigenpairs put each node within its part, and their certificates."""
        raise NotImplementedError

    def _place(self, X: Matrix) -> Array:
        raise NotImplementedError

    @property
    def _rows(self) -> Matrix:
        return self.nbrs_.rows_

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    @property
    def eigenvalues_(self) -> Array:
        """Those of the largest part."""
        return np.asarray(self.part_eigenvalues_[0])

    @property
    def parts_(self) -> Array:
        """The connected part of each training row, where 0 is the largest."""
        return np.asarray(self.node_parts_[self.nodes_])

    def fit(self, X: Data, y: Data = None) -> Self:
        """Find a place for each row."""
        X = self._read(X, reset=True)
        k = check_integer("n_components", self.n_components, at_least=1)
        if k >= X.shape[0]:
            raise ValueError(f"n_components = {k} must be below n_samples = {X.shape[0]}.")
        progress = Progress(type(self).__name__, self.verbose)
        progress.say("finding neighbours")
        self.nodes_ = self._fit_nodes(X)
        graph = self._graph()
        self.node_parts_ = graphs.find_parts(graph)
        progress.update(f"{graph.shape[0]:,} nodes, {graph.nnz:,} edges")
        with blas_threads(thread_count(self.n_jobs)):
            places, certificates = self._solve(graph, k, progress)
        self.offsets_ = _side_by_side(places, self.node_parts_)
        self.embedding_ = (places + self.offsets_[self.node_parts_])[self.nodes_]
        search = self.nbrs_.certificate_ if hasattr(self, "nbrs_") else None
        found = self._verdict(places, certificates, search, None)
        progress.say(found)
        if len(self.offsets_) > 1:
            warn(
                f"The graph falls into {len(self.offsets_):,} parts, of which the largest has "
                f"{np.sum(self.parts_ == 0):,} of the {len(self.nodes_):,} rows. Each part is "
                "embedded by itself, and the distances between them mean nothing. More "
                "neighbours, or a wider kernel, may join them."
            )
        self._record(found, self._advice)
        return self

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Fit, and return `embedding_`."""
        return np.array(self.fit(X).embedding_, self._rows.dtype)

    def transform(self, X: Data) -> Array:
        """Place rows in the part of their nearest node. A training row gets its own place."""
        X = check_rows(self, X, accept_sparse=self.__sklearn_tags__().input_tags.sparse)
        pieces = spans(X.shape[0], self._batch_size())
        return np.concatenate([self._place(X[rows]) for rows in pieces], dtype=X.dtype)

    def _batch_size(self) -> int:
        return 4096

    def _node_places(self) -> Array:
        places = np.empty((len(self.node_parts_), self._n_features_out))
        places[self.nodes_] = self.embedding_
        return places

    def _verdict(
        self,
        places: Array,
        certificates: list[Certificate],
        search: Certificate | None,
        tol: float | None,
    ) -> Certificate:
        offsets, sizes = _side_by_side(places, self.node_parts_), abs(places).max(axis=0)
        expected = (places + offsets[self.node_parts_])[self.nodes_]
        misfit = relative_misfit(
            np.vstack([self.embedding_ - expected, self.offsets_ - offsets]), sizes
        )
        stored = residual_certificate({"embedding": Residual(misfit)}, tol)
        found = graphs.weakest(certificates) if stored.ok else stored
        details = {**found.details, "embedding": misfit, "parts": len(self.offsets_)}
        if len(self.offsets_) > 1:
            note = f"The graph has {len(self.offsets_):,} parts; this is the weakest result."
            details["note"] = f"{note} {details.get('note', '')}".strip()
        found = replace(found, details=details)
        return found if search is None else graphs.given_search(found, search)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X, rows = self._read(X, reset=False, sample_weight=sample_weight), self._rows
        given, own = locate_rows(X, rows), locate_rows(rows, rows)[self.nodes_]
        if not np.array_equal(np.sort(given), np.sort(own)):
            return other_rows(tol)
        graph = self._graph()
        if not np.array_equal(graphs.find_parts(graph), self.node_parts_):
            return residual_certificate({"connected_parts": Residual(np.inf)}, tol)
        with blas_threads(thread_count(self.n_jobs)):
            places, certificates = self._check(graph, tol)
        search = self.nbrs_._recheck(tol) if hasattr(self, "nbrs_") else None
        return self._verdict(places, certificates, search, tol)

    def _check_search(self) -> None:
        if not isinstance(getattr(self, "nbrs_", None), NearestNeighbors):
            raise ValueError("nbrs_ is not a neighbour search")

    def _check_state(self) -> None:
        n_nodes, width = self._rows.shape
        n_parts, k = self._require_array("part_eigenvalues_", (None, None)).shape
        nodes = self._require_array("nodes_", (None,), "i")
        parts = self._require_array("node_parts_", (n_nodes,), "i")
        self._require_array("offsets_", (n_parts, k))
        self._require_array("embedding_", (len(nodes), k))
        for indices, count in ((nodes, n_nodes), (parts, n_parts)):
            if not np.array_equal(np.unique(indices), np.arange(count)):
                raise ValueError("nodes_ or node_parts_ does not fit the graph")
        if width != self.n_features_in_:
            raise ValueError("the stored rows do not have n_features_in_ columns")


def _side_by_side(places: Array, parts: Array) -> Array:
    """Shifts that put the parts in a row along the first axis. The largest stays where it is."""
    first: Any = [places[nodes, 0] for nodes in graphs.members(parts)]
    lows, highs = np.array([(part.min(), part.max()) for part in first]).T
    gap = _GAP * (highs - lows).max() or 1.0
    offsets = np.zeros((len(first), places.shape[1]))
    offsets[1:, 0] = np.cumsum(highs[:-1] + gap - lows[1:])
    return offsets
