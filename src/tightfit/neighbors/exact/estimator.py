"""`NearestNeighbors` and `KNeighborsTransformer`."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import check_choice, check_number
from tightfit.core.types import Array, Data
from tightfit.neighbors.exact.answers import as_graph, as_lists
from tightfit.neighbors.exact.base import NeighborsBase

_MODES = ("connectivity", "distance")


class NearestNeighbors(NeighborsBase):
    """Finds the fitted rows nearest to a query. Of two equally far, the earlier comes first.

    Parameters
    ----------
    n_neighbors, radius
        The defaults of `kneighbors` and `radius_neighbors`.
    algorithm : str
        "hnsw" searches a graph, which may miss neighbours. "auto", "brute", "kd_tree" and
        "ball_tree" all give the same exact search, and `leaf_size` has no effect.
    metric : str
        "minkowski" with the power `p`, "euclidean", "manhattan", "chebyshev", "cosine",
        "mahalanobis" or "precomputed".
    metric_params : dict, optional
        For "mahalanobis", a covariance "V" or its inverse "VI"; by default that of the rows.
    hnsw_params : dict, optional
        "M", "ef_construction", "ef" and "random_state" (0 by default) of the graph.
    n_jobs : int, optional
        Threads; by default every usable core.

    Attributes
    ----------
    rows_ : a copy of the fitted rows
    n_samples_fit_, effective_metric_, effective_metric_params_ : as in scikit-learn
    certificate_ : a recheck of sampled queries, or for "hnsw" an estimate of recall
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        hnsw_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.hnsw_params = hnsw_params
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data = None) -> Self:
        """Keep the rows of X, ready to be searched."""
        self._fit_rows(self._validated(X, reset=True))
        return self

    def radius_neighbors(
        self,
        X: Data = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """For each row, arrays of the distances and indices of all rows at most `radius` away.

        They are always exact and sorted. With no X, a row is not its own neighbour.
        """
        distances, indices, starts = self._within(X, radius)
        lists = as_lists(indices, starts)
        return (as_lists(distances, starts), lists) if return_distance else lists

    def radius_neighbors_graph(
        self,
        X: Data = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of ones or, with mode="distance", of distances."""
        check_choice("mode", mode, _MODES)
        return as_graph(*self._within(X, radius), self.n_samples_fit_, mode)

    def _within(self, X: Data, radius: float | None) -> tuple[Array, Array, Array]:
        check_is_fitted(self)
        radius = self.radius if radius is None else radius
        radius = check_number("radius", radius, at_least=0, allow_inf=True)
        queries = self._queries(X)
        asking, distances, indices = self._search().within(queries, radius, self.n_jobs)
        kept = asking != indices if queries is None else slice(None)
        n_queries = self.n_samples_fit_ if queries is None else queries.shape[0]
        starts = np.searchsorted(asking[kept], np.arange(n_queries + 1))
        return distances[kept], indices[kept], starts


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Turns rows into a sparse graph of their nearest fitted rows.

    With mode="distance" the graph holds distances, to `n_neighbors + 1` rows, since a fitted row
    is its own nearest. With "connectivity" it holds `n_neighbors` ones. The other parameters are
    those of `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        hnsw_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.hnsw_params = hnsw_params
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data = None) -> Self:
        """Keep the rows of X, ready to be searched."""
        check_choice("mode", self.mode, _MODES)
        self._fit_rows(self._validated(X, reset=True))
        return self

    def transform(self, X: Data) -> Any:
        """A CSR matrix with one column for each fitted row."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def fit_transform(self, X: Data, y: Data = None) -> Any:
        """`fit(X).transform(X)`, measuring each pair of rows once."""
        k = self.fit(X).n_neighbors + (self.mode == "distance")
        if k > self.n_samples_fit_:
            return self.transform(X)
        return self._graph(*self._search().nearest(None, k, self.n_jobs), self.mode)

    @property
    def _n_features_out(self) -> int:
        return int(self.n_samples_fit_)
