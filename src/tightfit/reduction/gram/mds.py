"""Classical multidimensional scaling."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.utils.validation import check_non_negative

from tightfit.core.data import check_rows
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_integer, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import blas_threads, spans, thread_count
from tightfit.core.types import Array, Data
from tightfit.numerics.eigen.problem import strongest_outside
from tightfit.numerics.eigen.symmetric import DenseSymmetric
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit
from tightfit.reduction.base import Reducer, other_rows, symmetrised, training_order
from tightfit.reduction.gram.problem import (
    CentredGram,
    coordinates,
    given_units,
    inner_products,
    place,
)
from tightfit.reduction.gram.solver import principal_axes

# A negative eigenvalue smaller than this share of the largest may come of float32 distances.
_NEGLIGIBLE = 1e-6


class ClassicalMDS(Reducer):
    """Points whose inner products best match B = −½JD²J, for distances D.

    Parameters
    ----------
    n_components : int, default=2
    metric : str or callable, default="euclidean"
        A metric of scikit-learn's `pairwise_distances`. With "precomputed", `fit` takes D, and
        `transform` takes each new point's distances to the training points.
    metric_params : dict or None, default=None
    n_jobs : int or None, default=None
    verbose : bool, default=False

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_, eigenvectors_ : those of B
    negative_eigenvalue_ : float
        B has an eigenvalue at or below this. It is 0 if no negative one was found.
    dissimilarity_matrix_ : array of shape (n_samples, n_samples)
    certificate_ : Certificate
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._is("precomputed")
        return tags

    def _is(self, *names: str) -> bool:
        return isinstance(self.metric, str) and self.metric in names

    @property
    def _euclidean(self) -> bool:
        return self._is("euclidean", "l2") and not self.metric_params

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    @property
    def dissimilarity_matrix_(self) -> Array:
        """The distances between the training points, worked out when asked for."""
        return self._distances(self.X_fit_)

    def fit(self, X: Data, y: Data = None) -> Self:
        """Place the rows, or the points whose distances X holds."""
        X = self._read(X, reset=True)
        k = min(check_integer("n_components", self.n_components, at_least=1), len(X))
        if not isinstance(self.metric_params, dict | None):
            refuse("metric_params", "a dict or None", self.metric_params)
        require_memory(
            32.0 * len(X) ** 2,
            f"Classical MDS of {len(X):,} points",
            "Fit a sample and transform the rest, or use PCA if the distances are Euclidean.",
        )
        self.X_fit_, progress = X.copy(), Progress("ClassicalMDS", self.verbose)
        with blas_threads(thread_count(self.n_jobs)):
            gram = self._gram(X)
            values, V = principal_axes(gram, k, progress)
            self.eigenvalues_, self.eigenvectors_, self.gram_means_ = values, V, gram.means
            self.embedding_ = coordinates(values, V)
            found = self._check(gram, None)
        self.negative_eigenvalue_ = float(found.details["negative_eigenvalue"])
        progress.say(found)
        self._record(found, "If eigenvalues at the cut are close, keep one more or one fewer.")
        if values[-1] < -_NEGLIGIBLE * values[0]:
            warn(
                f"These distances are not Euclidean, and fill only {np.sum(values > 0)} of the "
                f"{k} dimensions. The other coordinates are zero."
            )
        return self

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Fit, and return `embedding_`."""
        return np.array(self.fit(X).embedding_, self.X_fit_.dtype)

    def transform(self, X: Data) -> Array:
        """Place new points by their distances to the training points (Gower's formula)."""
        X = check_rows(self, X, accept_sparse=False)
        model = self.gram_means_, self.eigenvalues_, self.eigenvectors_
        pieces = spans(len(X), max(256, 2**22 // len(self.X_fit_)))
        with blas_threads(thread_count(self.n_jobs)):
            placed = [place(self._products(X[rows]), *model) for rows in pieces]
        return np.concatenate(placed, dtype=X.dtype)

    def _products(self, X: Array) -> Array:
        """−D²/2 with the training points, or what is the same after centring."""
        if not self._euclidean:
            return inner_products(self._distances(X))
        mean = self.X_fit_.mean(axis=0, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray((X - mean) @ (self.X_fit_ - mean).T)

    def _distances(self, X: Array) -> Array:
        if self._is("precomputed"):
            check_non_negative(X, "ClassicalMDS, as distances")
            return X
        X, own = X.astype(np.float64), self.X_fit_.astype(np.float64)
        options = dict(self.metric_params or {})
        if self._is("euclidean", "l2", "sqeuclidean"):
            # From differences, since scikit-learn's products cancel on rows with an offset.
            return np.asarray(cdist(X, own, self.metric.replace("l2", "euclidean"), **options))
        # These two would otherwise take their units from each batch of new rows.
        if self._is("seuclidean") and "V" not in options:
            options["V"] = own.var(axis=0, ddof=1)
        if self._is("mahalanobis") and "VI" not in options:
            options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(own.T)))
        D: Array = pairwise_distances(X, own, metric=self.metric, **options)
        if not np.isfinite(D).all():
            raise ValueError(f"metric={self.metric!r} gives distances that are not finite.")
        return D

    def _gram(self, X: Array) -> CentredGram:
        if self._euclidean:
            return CentredGram.of_kernel(self._products(X))
        D = symmetrised(self._distances(X), "distance matrix")
        if np.abs(D.diagonal()).max() > _NEGLIGIBLE * D.max():
            i = np.abs(D.diagonal()).argmax()
            raise ValueError(
                f"Point {i} is {D[i, i]:.6g} away from itself. Distances need a zero diagonal; "
                "are these similarities?"
            )
        return CentredGram.of_distances(D)

    def _check(self, gram: CentredGram, tol: float | None) -> Certificate:
        values, V = self.eigenvalues_, self.eigenvectors_
        lowest = 0.0
        if not self._euclidean:
            lowest = -strongest_outside(DenseSymmetric(-gram.matrix.A), V[:, :0])
        details: dict[str, Any] = {"negative_eigenvalue": 0.0}
        if lowest < -max(_NEGLIGIBLE * values[0], gram.matrix.error):
            details["negative_eigenvalue"] = lowest
            details["note"] = (
                f"These distances are not Euclidean: B has an eigenvalue of {lowest:.3g} or less, "
                f"beside a largest of {values[0]:.3g}."
            )
        places = coordinates(values, V)
        parts = {
            "embedding": Residual(relative_misfit(self.embedding_ - places, abs(places).max(0)))
        }
        subject = "the leading eigenvectors of B"
        found = gram.certify(values, V, self.gram_means_, tol, subject, parts, details)
        return given_units(found, self.X_fit_, values) if self._euclidean else found

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X = self._read(X, reset=False, sample_weight=sample_weight)
        if not self._is("precomputed"):
            if training_order(X, self.X_fit_) is None:
                return other_rows(tol)
            X = self.X_fit_
        with blas_threads(thread_count(self.n_jobs)):
            return self._check(self._gram(X), tol)

    def _check_state(self) -> None:
        n = len(self._require_array("X_fit_", (None, self.n_features_in_)))
        k = len(self._require_array("eigenvalues_", (None,)))
        self._require_array("gram_means_", (n,))
        for name in ("eigenvectors_", "embedding_"):
            self._require_array(name, (n, k))
