"""The truncated singular value decomposition: principal axes of rows that are not centred."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tightfit.core.parameters import COUNT, NON_NEGATIVE, choice, integer, refuse
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.reduction.pca import problem
from tightfit.reduction.pca.estimator import PER_COMPONENT, PrincipalAxes
from tightfit.reduction.pca.problem import Components, Covariance


@dataclass(eq=False, repr=False)
class TruncatedSVD(PrincipalAxes):
    """The leading right singular vectors of X, whose span rebuilds the rows best.

    Unlike PCA it does not centre the rows. On counts of words it is latent semantic analysis.

    Parameters
    ----------
    n_components : int, default=2
        At most the number of columns. With fewer rows than that, one is kept for each row.
    algorithm, n_iter, n_oversamples, power_iteration_normalizer, random_state, tol
        Accepted as in scikit-learn, with no effect: the vectors are found to rounding.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The right singular vectors, one in each row.
    singular_values_ : ndarray of shape (n_components,)
        The singular values, in falling order.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance of each output, and its share of the columns' variances together.

    Examples
    --------
    >>> from tightfit import TruncatedSVD
    >>> model = TruncatedSVD(1).fit([[3.0, 0.0], [4.0, 0.0], [0.0, 1.0]])
    >>> model.singular_values_.round(6).tolist(), model.certificate_.ok
    ([5.0], True)
    """

    n_components: int = 2
    _: KW_ONLY
    algorithm: str = "randomized"
    n_iter: int = 5
    n_oversamples: int = 10
    power_iteration_normalizer: str = "auto"
    random_state: Any = None
    tol: float = 0.0

    _parameter_rules: ClassVar = {
        "algorithm": choice("arpack", "randomized"),
        "n_iter": integer(at_least=0),
        "n_oversamples": COUNT,
        "power_iteration_normalizer": choice("auto", "OR", "QR", "LU", "none"),
        "tol": NON_NEGATIVE,
    }
    _fitted_shapes: ClassVar = {
        "components_": Shape("components", "features"),
        **dict.fromkeys(PER_COMPONENT, Shape("components")),
    }
    _centred = False

    def inverse_transform(self, X: Data) -> Array:
        """The points of the original space that have these coordinates."""
        X = self._read_coordinates(X)
        return np.asarray(X @ self.components_, X.dtype)

    def _transform(self, X: Matrix) -> Array:
        V = self.components_
        if sparse.issparse(X):
            return np.asarray(X @ V.T)
        size = max(2**18 // X.shape[1], 512)
        return self._by_blocks(X, lambda rows, out: np.matmul(rows, V.T, out), size, V.size, len(V))

    def _wanted(self, n: int, d: int) -> int:
        if self.n_components > d:
            refuse("n_components", f"at most n_features={d}", self.n_components)
        return min(int(self.n_components), n)

    def _keep(self, X: Matrix, cov: Covariance, summary: Any, found: Components) -> Certificate:
        self.components_, self.singular_values_ = cov.widened(found.axes).T, found.singular_values
        spread = problem.output_variances(X, cov, summary, self.components_.T)
        self.explained_variance_, self.explained_variance_ratio_ = spread
        return self._check(X, cov, summary, None, spread)

    def _check(
        self, X: Matrix, cov: Covariance, summary: Any, tol: float | None, spread: Any = None
    ) -> Certificate:
        spread = spread or problem.output_variances(X, cov, summary, self.components_.T)
        claimed = problem.OutputVariances(self.explained_variance_, self.explained_variance_ratio_)
        pairs = self._eigenvalues(cov), self.components_.T
        return problem.certify_singular_vectors(cov, *pairs, claimed, spread, tol)

    def _eigenvalues(self, cov: Covariance) -> Array:
        lengths = self.singular_values_ / np.sqrt(max(cov.n_rows - 1, 1))
        return np.asarray(lengths * abs(lengths))

    def _objective(self) -> str:
        return f"the squared error of X at rank {len(self.components_):,}"
