"""Classical multidimensional scaling."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.utils.validation import check_non_negative

from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen.problem import strongest_outside
from tightfit.numerics.eigen.symmetric import DenseSymmetric
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit
from tightfit.proof.rounding import EPS
from tightfit.reduction.gram import problem
from tightfit.reduction.gram.estimator import OPTIONS, GramEmbedding
from tightfit.reduction.gram.problem import CentredGram

# A negative eigenvalue below this share of the largest may come of float32 distances.
_DISTANCE_ROUNDING = 1e-6


@dataclass(eq=False, repr=False)
class ClassicalMDS(GramEmbedding):
    """Points whose inner products best match B = −½JD²J, where J centres the distances D.

    `transform` places new points by their distances to the training points (Gower's formula).

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    metric : str or callable, default="euclidean"
        A metric of scikit-learn's `pairwise_distances`. With "precomputed", `fit` takes D, and
        `transform` takes each new point's distances to the training points.
    metric_params : dict, optional
        Further arguments for the metric.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the training rows.
    eigenvalues_, eigenvectors_ : ndarray of shapes (n_components,) and (n_samples, n_components)
        The leading eigenpairs of B.
    negative_eigenvalue_ : float
        B has an eigenvalue at or below this. It is 0 if no negative one was found.
    dissimilarity_matrix_ : ndarray of shape (n_samples, n_samples)
        The distances D, worked out when asked for.
    gram_means_ : ndarray of shape (n_samples,)
        The column means of the inner products, with which `transform` centres new rows.
    X_fit_ : ndarray of shape (n_samples, n_features)
        A copy of X.

    Examples
    --------
    >>> from tightfit import ClassicalMDS
    >>> distances = [[0, 1, 5], [1, 0, 4], [5, 4, 0]]
    >>> model = ClassicalMDS(1, metric="precomputed").fit(distances)
    >>> model.embedding_.round(6).ravel().tolist()
    [-2.0, -1.0, 3.0]
    """

    n_components: int = 2
    _: KW_ONLY
    metric: Any = "euclidean"
    metric_params: dict[str, Any] | None = None

    _parameter_rules: ClassVar = {"metric_params": OPTIONS}
    _prediction_parameters = ("metric", "metric_params")
    _fitted_shapes: ClassVar = {
        "X_fit_": Shape("rows", "features"),
        "embedding_": Shape("rows", "components"),
    }

    @property
    def dissimilarity_matrix_(self) -> Array:
        """The distances between the training points, worked out when asked for."""
        return self._distances(self.X_fit_)

    @property
    def _is_linear(self) -> bool:
        metric, options = map(self._as_fitted, self._prediction_parameters)
        return metric in ("euclidean", "l2") and not options

    def _fit(self, X: Array, progress: Progress) -> Certificate:
        require_memory(
            32.0 * len(X) ** 2,
            f"Classical MDS of {len(X):,} points",
            "Fit a sample and transform the rest, or use PCA if the distances are Euclidean.",
        )
        self.X_fit_ = X.copy()
        gram = self._find_axes(X, min(self.n_components, len(X)), progress)
        values = self.eigenvalues_
        if values[-1] < -_DISTANCE_ROUNDING * values[0]:
            warn(
                f"These distances are not Euclidean, and fill only {np.sum(values > 0)} of the "
                f"{len(values)} dimensions. The other coordinates are zero."
            )
        self.embedding_ = self._training_output(X)
        found = self._check(gram, None)
        self.negative_eigenvalue_ = float(found.details["negative_eigenvalue"])
        return found

    def _against(self, basis: Matrix) -> Callable[[Matrix], Array]:
        return lambda X: problem.inner_products(self._distances(X))

    def _distances(self, X: Array) -> Array:
        if self._precomputed:
            check_non_negative(X, "ClassicalMDS, as distances")
            return X
        X, own = X.astype(np.float64), self.X_fit_.astype(np.float64)
        metric, options = self._as_fitted("metric"), dict(self._as_fitted("metric_params") or {})
        if metric in ("euclidean", "l2", "sqeuclidean"):
            # From differences, since scikit-learn's products cancel on rows with an offset.
            return np.asarray(cdist(X, own, metric.replace("l2", "euclidean"), **options))
        # These two would otherwise take their units from each batch of new rows.
        if metric == "seuclidean" and "V" not in options:
            options["V"] = own.var(axis=0, ddof=1)
        if metric == "mahalanobis" and "VI" not in options:
            options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(own.T)))
        D: Array = pairwise_distances(X, own, metric=metric, **options)
        if not np.isfinite(D).all():
            raise ValueError(f"metric={metric!r} gives distances that are not finite.")
        return D

    def _pairs(self, X: Matrix) -> tuple[Array, float]:
        D = problem.symmetrised(self._distances(X), "distance matrix")
        if np.abs(D.diagonal()).max() > _DISTANCE_ROUNDING * D.max():
            i = np.abs(D.diagonal()).argmax()
            raise ValueError(
                f"Point {i} is {D[i, i]:.6g} away from itself. Distances need a zero diagonal; "
                "are these similarities?"
            )
        return problem.inner_products(D), EPS

    def _objective(self) -> str:
        name = getattr(metric := self._as_fitted("metric"), "__name__", metric)
        return f"classical scaling of {name!a} distances in {self._n_features_out:,} dimensions"

    def _check(self, gram: CentredGram, tol: float | None) -> Certificate:
        values, V = self.eigenvalues_, self.eigenvectors_
        places, subject = problem.coordinates(values, V), "the leading eigenvectors of B"
        stored = Residual(relative_misfit(self.embedding_ - places, abs(places).max(axis=0)))
        found = gram.certify(values, V, self.gram_means_, tol, subject, {"embedding": stored})
        found = found._with(negative_eigenvalue=0.0)
        if self._is_linear:
            return problem.unless_lost_to_units(found, self.X_fit_, values)
        lowest = -strongest_outside(DenseSymmetric(-gram.matrix.A), V[:, :0])
        if lowest < -max(_DISTANCE_ROUNDING * values[0], gram.matrix.error):
            note = (
                f"These distances are not Euclidean: B has an eigenvalue of {lowest:.3g} or less, "
                f"beside a largest of {values[0]:.3g}."
            )
            found = found._with(negative_eigenvalue=lowest, note=note)
        return found._with(not_covered=["negative_eigenvalue_"])
