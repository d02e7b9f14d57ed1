"""`NearestNeighbors` and `KNeighborsTransformer`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tightfit.core.parameters import COUNT, check_number
from tightfit.core.types import Array, Data
from tightfit.neighbors.exact.base import MODES, NeighborsBase
from tightfit.neighbors.exact.searches import sorted_pairs


@dataclass(eq=False, repr=False)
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
    certificate_ : a spot check of sampled queries, or for "hnsw" an estimate of recall
    """

    _: KW_ONLY
    radius: float = 1.0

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
        lists = [np.fromiter(np.split(part, starts[1:-1]), object) for part in (distances, indices)]
        return tuple(lists) if return_distance else lists[1]

    def radius_neighbors_graph(
        self,
        X: Data = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of ones or, with mode="distance", of distances."""
        return self._graph(MODES.check("mode", mode), *self._within(X, radius))

    def _within(self, X: Data, radius: float | None) -> tuple[Array, Array, Array]:
        queries, radius = self._queries(X), self.radius if radius is None else radius
        radius = check_number("radius", radius, at_least=0, allow_inf=True)
        radii = np.full(self.n_samples_fit_ if queries is None else queries.shape[0], radius)
        asking, indices, distances = sorted_pairs(self._search(), queries, radii, self.n_jobs)
        kept = asking != indices if queries is None else slice(None)
        starts = np.searchsorted(asking[kept], np.arange(len(radii) + 1))
        return distances[kept], indices[kept], starts


@dataclass(eq=False, repr=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Turns rows into a sparse graph of their nearest fitted rows.

    With mode="distance" the graph holds distances, to `n_neighbors + 1` rows, since a fitted row
    is its own nearest. With "connectivity" it holds `n_neighbors` ones. The other parameters are
    those of `NearestNeighbors`.
    """

    _: KW_ONLY
    mode: str = "distance"

    _parameter_rules: ClassVar = {"mode": MODES, "n_neighbors": COUNT}
    _prediction_parameters = (*NeighborsBase._prediction_parameters, "mode")

    def transform(self, X: Data) -> Any:
        """A CSR matrix with one column for each fitted row."""
        mode = self._as_fitted("mode")
        return self.kneighbors_graph(X, self.n_neighbors + (mode == "distance"), mode)

    def fit_transform(self, X: Data, y: Data = None) -> Any:
        """`fit(X).transform(X)`, measuring each pair of rows once."""
        k = self.fit(X)._check_k(self.n_neighbors + (self.mode == "distance"), X)
        return self._graph(self.mode, *self._search().nearest(None, k, self.n_jobs))

    @property
    def _n_features_out(self) -> int:
        return int(self.n_samples_fit_)
