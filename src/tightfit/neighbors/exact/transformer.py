"""`KNeighborsTransformer`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tightfit.core.parameters import COUNT
from tightfit.core.types import Data
from tightfit.neighbors.exact.estimator import MODES, NeighborsBase


@dataclass(eq=False, repr=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Turns rows into a sparse graph of their nearest fitted rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours each row gets.
    mode : "distance" or "connectivity", default="distance"
        The graph holds distances to `n_neighbors + 1` rows, since a fitted row is its own nearest,
        or else `n_neighbors` ones.

    Examples
    --------
    >>> from tightfit import KNeighborsTransformer
    >>> model = KNeighborsTransformer(n_neighbors=1).fit([[0], [2], [7]])
    >>> model.transform([[3]]).toarray().tolist()
    [[3.0, 1.0, 0.0]]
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
