"""Locality preserving projections."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from tightfit.core.estimator import warn
from tightfit.core.parameters import NON_NEGATIVE, NONE, choice
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.types import Array, Matrix
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.eigen.solver import dense_eigenpairs, fix_signs
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import TINY
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.problem import Locality


@dataclass(eq=False, repr=False)
class LocalityPreservingProjection(graphs.GraphReducer):
    """The linear map that keeps neighbours closest.

    With centred X, graph weights W and degrees D, it maximises aᵀXᵀWXa / aᵀ(XᵀDX + ridge·I)a.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    n_neighbors : int, default=5
        Two rows are joined if either is among so many nearest of the other.
    weight : "binary" or "heat", default="binary"
        An edge of length d weighs 1, or exp(−gamma·d²).
    gamma : float, optional
        By default one over the mean of d² over the edges.
    ridge : float, default=0.0
        With more features than rows, 0 fits the training rows exactly and new rows poorly.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The directions a, each with a denominator of 1.
    eigenvalues_ : ndarray of shape (n_components,)
        The ratio that each direction reaches.
    mean_ : ndarray of shape (n_features,)
        The mean of the distinct rows, which `transform` takes away first.

    Examples
    --------
    >>> from tightfit import LocalityPreservingProjection
    >>> two_lines = [[x, y] for x in range(10) for y in (0, 5)]
    >>> model = LocalityPreservingProjection(1, n_neighbors=2).fit(two_lines)
    >>> int(abs(model.components_).argmax())  # Neighbours never differ in the second column.
    1
    """

    n_components: int = 2
    _: KW_ONLY
    n_neighbors: int = 5
    weight: str = "binary"
    gamma: float | None = None
    ridge: float = 0.0

    _parameter_rules: ClassVar = {
        "weight": choice("binary", "heat"),
        "gamma": NON_NEGATIVE | NONE,
        "ridge": NON_NEGATIVE,
    }
    _fitted_shapes: ClassVar = {
        "components_": Shape("components", "features"),
        "eigenvalues_": Shape("components"),
        "mean_": Shape("features"),
    }
    _advice = "Columns may be nearly collinear; a small ridge would help."

    def _fit(self, X: Array, progress: Progress) -> Certificate:
        if (k := self.n_components) > X.shape[1]:
            raise ValueError(f"n_components = {k} cannot exceed n_features = {X.shape[1]}.")
        problem, search = self._problem(X, progress)
        values, V = dense_eigenpairs(problem.matrix.A, k)
        if spare := k - len(values):
            warn(f"The rows fill only {k - spare} of the {k} dimensions. The others are zero.")
        self.mean_, self.eigenvalues_ = problem.mean, np.pad(values, (0, spare))
        self.components_ = np.pad(fix_signs(problem.basis @ V).T, ((0, spare), (0, 0)))
        return self._check(problem, search, None)

    def _transform(self, X: Array) -> Array:
        return np.asarray((X - self.mean_) @ self.components_.T)

    def _objective(self) -> str:
        gamma = "" if self.weight == "binary" or self.gamma is None else f", gamma={self.gamma:g}"
        graph = f"{self.n_neighbors} neighbours, {self.weight} weights{gamma}"
        return f"a projection that keeps neighbours close, {graph}, ridge={self.ridge:g}"

    def _problem(self, X: Array, progress: Progress) -> tuple[Locality, Certificate]:
        """The rows are put in an order of their own, so that ties fall alike in any order."""
        k = graphs.check_neighbors(self.n_neighbors, len(X))
        progress.say("finding neighbours")
        search = self._search_of(X[distinct_rows(X)[0]], k)
        W = self._weights(graphs.undirected(graphs.nearest_graph(search)))
        progress.update("whitening")
        return Locality.of(search.rows_, W, self.ridge), search.certificate_

    def _weights(self, edges: Matrix) -> Matrix:
        if self.weight == "binary" or not edges.nnz:
            return edges.sign()
        if self.gamma is None:
            squares = (edges.data / edges.data.max()) ** 2
            edges.data = np.exp(-squares / squares.mean())
        else:
            edges.data = np.exp(-self.gamma * edges.data**2)
        if edges.data.max() < TINY:
            raise ValueError(f"gamma={self.gamma!r} makes every weight zero. Lower it.")
        return edges

    def _check(self, problem: Locality, search: Certificate, tol: float | None) -> Certificate:
        found = problem.certify(self.eigenvalues_, self.components_, self.mean_, tol)
        return graphs.given_search(found, search)

    def _verify(self, X: Array, tol: float | None) -> Certificate:
        return self._check(*self._problem(X, Progress()), tol)
