"""Locality preserving projections."""

from typing import Any, Self

import numpy as np

from tightfit.core.data import check_rows
from tightfit.core.estimator import warn
from tightfit.core.parameters import check_choice, check_integer, check_number
from tightfit.core.progress import Progress
from tightfit.core.threads import blas_threads, thread_count
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.eigen.solver import dense_eigenpairs, fix_signs
from tightfit.proof.certificate import Certificate
from tightfit.reduction.base import Reducer
from tightfit.reduction.manifold import graph as graphs
from tightfit.reduction.manifold.problem.locality import Locality


class LocalityPreservingProjection(Reducer):
    """The linear map that keeps neighbours closest.

    With centred X, graph weights W and degrees D, it maximises aᵀXᵀWXa / aᵀ(XᵀDX + ridge·I)a.

    Parameters
    ----------
    n_components : int, default=2
    n_neighbors : int, default=5
        Two rows are joined if either is among the other's nearest.
    weight : "binary" or "heat", default="binary"
        An edge of length d weighs 1, or exp(−gamma·d²).
    gamma : float, optional
        By default one over the mean of d² over the edges.
    ridge : float, default=0.0
        With more features than rows, 0 fits the training rows exactly and new rows poorly.
    neighbors_algorithm : str, default="auto"
        "hnsw" finds neighbours approximately. The others are all the same exact search.
    hnsw_params : dict, optional
        As in `NearestNeighbors`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The directions a, each with a denominator of 1.
    eigenvalues_ : array of shape (n_components,), their ratios
    mean_ : array of shape (n_features,), of the distinct rows
    certificate_ : Certificate
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int = 5,
        weight: str = "binary",
        gamma: float | None = None,
        ridge: float = 0.0,
        neighbors_algorithm: str = "auto",
        hnsw_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.weight = weight
        self.gamma = gamma
        self.ridge = ridge
        self.neighbors_algorithm = neighbors_algorithm
        self.hnsw_params = hnsw_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def fit(self, X: Data, y: Data = None) -> Self:
        """Find the directions."""
        X = self._read(X, reset=True)
        k = check_integer("n_components", self.n_components, at_least=1)
        if k > X.shape[1]:
            raise ValueError(f"n_components = {k} cannot exceed n_features = {X.shape[1]}.")
        progress = Progress("LocalityPreservingProjection", self.verbose)
        with blas_threads(thread_count(self.n_jobs)):
            problem, search = self._problem(X, progress)
            values, V = dense_eigenpairs(problem.matrix.A, k)
            self.mean_, spare = problem.mean, k - len(values)
            self.eigenvalues_ = np.pad(values, (0, spare))
            self.components_ = np.pad(fix_signs(problem.basis @ V).T, ((0, spare), (0, 0)))
            found = self._check(problem, search, None)
        progress.say(found)
        if spare:
            warn(f"The rows fill only {k - spare} of the {k} dimensions. The others are zero.")
        self._record(found, "Columns may be nearly collinear; a small ridge would help.")
        return self

    def transform(self, X: Data) -> Array:
        """(X − `mean_`) @ `components_`ᵀ."""
        X = check_rows(self, X, accept_sparse=False)
        return np.asarray((X - self.mean_) @ self.components_.T, X.dtype)

    def _problem(self, X: Array, progress: Progress) -> tuple[Locality, Certificate]:
        """The rows are put in an order of their own, so that ties fall alike in any order."""
        ridge = check_number("ridge", self.ridge, at_least=0)
        check_choice("weight", self.weight, ("binary", "heat"))
        if self.gamma is not None:
            check_number("gamma", self.gamma, at_least=0)
        k = graphs.check_neighbors(self.n_neighbors, len(X))
        progress.say("finding neighbours")
        search = graphs.build_search(self, X[distinct_rows(X)[0]], k)
        W = self._weights(graphs.undirected(graphs.nearest_graph(search)))
        progress.update("whitening")
        return Locality.of(search.rows_, W, ridge), search.certificate_

    def _weights(self, edges: Matrix) -> Matrix:
        if self.weight == "binary" or not edges.nnz:
            return edges.sign()
        if self.gamma is None:
            squares = (edges.data / edges.data.max()) ** 2
            edges.data = np.exp(-squares / squares.mean())
        else:
            edges.data = np.exp(-self.gamma * edges.data**2)
        if edges.data.max() < np.finfo(np.float64).tiny:
            raise ValueError(f"gamma={self.gamma!r} makes every weight zero. Lower it.")
        return edges

    def _check(self, problem: Locality, search: Certificate, tol: float | None) -> Certificate:
        found = problem.certify(self.eigenvalues_, self.components_, self.mean_, tol)
        return graphs.given_search(found, search)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X = self._read(X, reset=False, sample_weight=sample_weight)
        with blas_threads(thread_count(self.n_jobs)):
            return self._check(*self._problem(X, Progress()), tol)

    def _check_state(self) -> None:
        k = len(self._require_array("components_", (None, self.n_features_in_)))
        self._require_array("eigenvalues_", (k,))
        self._require_array("mean_", (self.n_features_in_,))
