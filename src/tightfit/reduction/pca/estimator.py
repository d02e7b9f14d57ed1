"""Principal component analysis."""

from dataclasses import astuple
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.parameters import check_choice, check_flag, check_integer, check_number, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import blas_threads, thread_count, thread_pool
from tightfit.core.types import Array, Data
from tightfit.numerics.eigen.scatter_root import ScatterRoot, scatter_root
from tightfit.numerics.eigen.symmetric import rounding
from tightfit.numerics.moments import Moments
from tightfit.numerics.row_blocks import RowBlocks, centred_product
from tightfit.proof.certificate import Certificate
from tightfit.reduction.base import Reducer
from tightfit.reduction.pca.covariance import Spread, Summary, row_moments
from tightfit.reduction.pca.gaussian import GaussianMixin
from tightfit.reduction.pca.problem import Components, certify_components
from tightfit.reduction.pca.solver import Wanted, resolves, resolves_rest, solve, spreads

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")


class PCA(GaussianMixin, Reducer):
    """The orthogonal directions of most variance, which also reconstruct the rows best.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        A count; a share of the variance to exceed, between 0 and 1; Minka's choice; or all.
    whiten : bool, default=False
        Scale each output to unit variance.
    n_jobs : int or None, default=None
    verbose : bool, default=False
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted as in scikit-learn, with no effect: every route is run to rounding.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features)
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays
    mean_, noise_variance_, n_components_, n_samples_
    solver_ : "covariance", "svd" or "randomized"
    certificate_ : Certificate
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def fit(self, X: Data, y: Data = None) -> Self:
        """Find the components of the rows, dense or sparse."""
        X = self._read(X, reset=True)
        wanted, progress = self._wanted(*X.shape), Progress("PCA", self.verbose)
        with thread_pool(self.n_jobs) as workers:
            for spread, summary in spreads(X, wanted, workers):
                with blas_threads(1 if summary is None else workers.count):
                    found = solve(spread, wanted, progress)
                if resolves(spread, found.variances) and resolves_rest(spread, found):
                    break
            with blas_threads(1 if summary is None else workers.count):
                return self._adopt(spread, summary, found, progress)

    def partial_fit(self, X: Data, y: Data = None) -> Self:
        """Add rows. The result is that of one fit on all rows so far, and so is the certificate."""
        fitted = hasattr(self, "components_")
        X = self._read(X, reset=not fitted)
        earlier: Any = self._summary() if fitted else None
        with thread_pool(self.n_jobs) as workers:
            if isinstance(earlier, Moments):
                summary: Summary = row_moments(X, workers, full=True)
            else:
                summary = scatter_root(X, workers)
        return self._fit_summary(earlier + summary if fitted else summary, more_to_come=True)

    def _fit_summary(self, summary: Summary, *, more_to_come: bool = False) -> Self:
        """Fit and certify from merged moments or a merged root, without the rows."""
        spread, progress = Spread.of(summary), Progress("PCA", self.verbose)
        n, d = spread.n_rows, spread.matrix.order
        self.n_features_in_ = d
        wanted = self._wanted(max(n, d) if more_to_come else n, d)
        if isinstance(wanted, int):
            wanted = min(wanted, n)
        with blas_threads(thread_count(self.n_jobs)):
            found = solve(spread, None if wanted == "mle" and n < d else wanted, progress)
            return self._adopt(spread, summary, found, progress)

    def transform(self, X: Data) -> Array:
        """The rows' coordinates along the components."""
        X = check_rows(self, X)
        axes = np.ascontiguousarray(self.components_.T / self._output_units(np.inf))

        def project(rows: slice) -> Array:
            return centred_product(X[rows], self.mean_, axes).astype(X.dtype, copy=False)

        with thread_pool(self.n_jobs) as workers:
            return RowBlocks(X, workers).stack(project)

    def inverse_transform(self, X: Data) -> Array:
        """The points of the original space that have these coordinates."""
        check_is_fitted(self)
        X = check_array(X, dtype=(np.float64, np.float32), ensure_min_features=0)
        if X.shape[1] != self.n_components_:
            raise ValueError(f"X has {X.shape[1]} columns, for {self.n_components_} components.")
        points = (X * self._output_units(0.0)) @ self.components_ + self.mean_
        return np.asarray(points, X.dtype)

    def _output_units(self, lost: float) -> Array:
        """What whitening divides by; `lost` where a variance is mere rounding."""
        if not self.whiten:
            return np.ones(self.n_components_)
        spreads = np.sqrt(self.explained_variance_)
        least = rounding(self.n_features_in_) * spreads.max(initial=0.0)
        if self.solver_ != "svd":
            least = np.sqrt(least) * np.sqrt(spreads.max(initial=0.0))
        return np.where(spreads > least, spreads, lost)

    def _wanted(self, n: int, d: int) -> Wanted:
        check_flag("whiten", self.whiten)
        check_choice("svd_solver", self.svd_solver, _SOLVERS)
        check_number("tol", self.tol, at_least=0)
        value = self.n_components
        if value is None:
            return None
        if isinstance(value, Integral):
            if check_integer("n_components", value, at_least=0) > min(n, d):
                refuse("n_components", f"at most min(n_samples={n}, n_features={d})", value)
            return int(value)
        if isinstance(value, Real) and 0 < float(value) < 1:
            return float(value)
        if not (isinstance(value, str) and value == "mle"):
            refuse("n_components", "a count, a share between 0 and 1, 'mle' or None", value)
        if n < d:
            raise ValueError("n_components='mle' needs at least as many rows as columns.")
        return "mle"

    def _adopt(
        self, spread: Spread, summary: Summary | None, found: Components, progress: Progress
    ) -> Self:
        self.mean_, self.components_ = found.mean.copy(), np.ascontiguousarray(found.axes.T)
        self.explained_variance_, self.explained_variance_ratio_ = found.variances, found.shares
        self.singular_values_, self.noise_variance_ = found.singular_values, found.noise_variance
        self.n_components_, self.n_samples_ = len(found.variances), spread.n_rows
        self.solver_: str = "randomized"
        self._scatter: Array | None = None
        if isinstance(summary, ScatterRoot):
            self.solver_, self._scatter = "svd", summary.factor
        elif summary is not None:
            self.solver_, self._scatter = "covariance", summary.covariance
        self._columns = np.array(astuple(spread.columns)[1:], np.float64)
        certificate = certify_components(spread, self._claimed(), None)
        progress.say(certificate)
        self._record(certificate, "The variances at the cut are close; keep one more or one fewer.")
        return self

    def _summary(self) -> Summary:
        if self._scatter is None:
            raise ValueError(
                "partial_fit cannot continue this fit, whose randomised route kept no covariance. "
                "Give the first rows to partial_fit too."
            )
        mean, remainder, variance, varies = self._columns
        if self.solver_ == "covariance":
            return Moments(self.n_samples_, mean, remainder, self._scatter, varies > 0)
        columns = Moments(self.n_samples_, mean, remainder, variance, varies > 0)
        return ScatterRoot(columns, self._scatter)

    def _claimed(self) -> Components:
        return Components(
            self.mean_,
            self.components_.T,
            self.explained_variance_,
            self.explained_variance_ratio_,
            self.singular_values_,
            self.noise_variance_,
        )

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X, claimed = self._read(X, reset=False, sample_weight=sample_weight), self._claimed()
        with thread_pool(self.n_jobs) as workers:
            for spread, _ in spreads(X, len(claimed.variances), workers):
                if resolves(spread, claimed.variances, tol):
                    break
            return certify_components(spread, claimed, tol)

    def _export_state(self) -> dict[str, Any]:
        return {**super()._export_state(), "_scatter": self._scatter, "_columns": self._columns}

    def _check_state(self) -> None:
        k, d = check_integer("n_components_", self.n_components_, at_least=0), self.n_features_in_
        check_integer("n_samples_", self.n_samples_, at_least=1)
        check_number("noise_variance_", self.noise_variance_, at_least=0)
        check_choice("solver_", self.solver_, ("covariance", "svd", "randomized"))
        self._require_array("components_", (k, d))
        self._require_array("mean_", (d,))
        self._require_array("_columns", (4, d))
        for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
            self._require_array(name, (k,))
        if self._scatter is not None:
            self._require_array("_scatter", (d if self.solver_ == "covariance" else None, d))
