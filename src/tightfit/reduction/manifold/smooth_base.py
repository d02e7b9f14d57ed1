"""What LLE and Laplacian eigenmaps share: each part's smoothest functions are its coordinates."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.base import GraphEmbedding
from tightfit.reduction.manifold.problem.smoothness import Smoothness
from tightfit.reduction.manifold.solver import smoothest

# A part's nodes and problem, with the solver's eigenvalues and eigenvectors.
_Solved = tuple[Array, Smoothness, Array, Array]


class SmoothEmbedding(GraphEmbedding):
    """Subclasses give the graph's weights, and the problem that a part of it poses."""

    _subject: ClassVar[str]
    _crowded: ClassVar[bool]

    def _problems(self, graph: Matrix) -> Iterator[tuple[Array, Smoothness]]:
        """Each part's nodes and problem."""
        raise NotImplementedError

    def _parts(self, graph: Matrix) -> Iterator[tuple[Array, Matrix]]:
        return ((own, graphs.subgraph(graph, own)) for own in graphs.members(self.node_parts_))

    def _solve(self, graph: Matrix, k: int, progress: Progress) -> tuple[Array, list[Certificate]]:
        self.part_eigenvalues_ = np.zeros((self.node_parts_.max() + 1, k))
        self.eigenvectors_ = np.zeros((graph.shape[0], k))
        solved = self._solutions(graph, progress)
        for part, (nodes, _, values, V) in enumerate(solved):
            self.part_eigenvalues_[part, : len(values)] = values[:k]
            self.eigenvectors_[nodes, : len(values)] = V[:, :k]
        progress.update("checking")
        return self._judge(solved, None)

    def _check(self, graph: Matrix, tol: float | None) -> tuple[Array, list[Certificate]]:
        return self._judge(self._solutions(graph, Progress()), tol)

    def _solutions(self, graph: Matrix, progress: Progress) -> list[_Solved]:
        """With one eigenpair to spare, which shows the checker where the eigengap ends."""
        k = self.eigenvectors_.shape[1] + 1
        return [
            (nodes, problem, *smoothest(problem, k, self._crowded, progress))
            for nodes, problem in self._problems(graph)
        ]

    def _judge(self, solved: list[_Solved], tol: float | None) -> tuple[Array, list[Certificate]]:
        places, certificates = np.empty(self.eigenvectors_.shape), []
        for (nodes, problem, _, rivals), values in zip(solved, self.part_eigenvalues_, strict=True):
            V = self.eigenvectors_[nodes]
            places[nodes] = V * problem.stretch[:, None]
            certificates.append(problem.certify(values, V, rivals, tol, self._subject))
        return places, certificates

    def _check_state(self) -> None:
        super()._check_state()
        self._require_array("eigenvectors_", (len(self.node_parts_), self._n_features_out))
