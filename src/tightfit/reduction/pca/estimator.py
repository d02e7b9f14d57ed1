"""Principal component analysis."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from tightfit.core.blas import blas_threads
from tightfit.core.compile.arrays import read_only_floats
from tightfit.core.data import check_rows, read_training_data
from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, choice, integer, number, refuse
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, thread_count, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.eigen.symmetric import usual_error
from tightfit.numerics.kernels.tiles import centre_rows
from tightfit.numerics.moments import Moments
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.row_source import RowSource
from tightfit.numerics.sparse_columns import without_offsets
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import RESIDUAL_TOL
from tightfit.proof.subject import SeenRows, describe
from tightfit.reduction.base import Reducer
from tightfit.reduction.pca import problem, solver
from tightfit.reduction.pca.problem import (
    CentredRows,
    Components,
    Covariance,
    ScatterRoot,
    certify_components,
)

PER_COMPONENT = ("explained_variance_", "explained_variance_ratio_", "singular_values_")
# BLAS's threads spin after their work, and slow what follows by more than they save below this.
_WORTH_THREADS = 1000**2
# A mean within 16 deviations of zero costs a product few digits.
_HARMLESS = 16


class PrincipalAxes(Reducer):
    """The leading eigenvectors of the rows' covariance, taken about their mean or about zero."""

    # In Fortran's order, in which SciPy multiplies sparse rows by it without a copy.
    components_: Array
    _takes_sparse = True
    _centred: ClassVar = True

    def _wanted(self, n: int, d: int) -> Any:
        """`n_components`, as the solver's `Wanted`."""
        raise NotImplementedError

    def _keep(self, X: Matrix, cov: Covariance, summary: Any, found: Components) -> Certificate:
        """Set the fitted attributes, and check them."""
        raise NotImplementedError

    def _check(self, X: Matrix, cov: Covariance, summary: Any, tol: float | None) -> Certificate:
        raise NotImplementedError

    def _eigenvalues(self, cov: Covariance) -> Array:
        raise NotImplementedError

    def _fit(self, X: Matrix, progress: Progress) -> Certificate:
        wanted = self._wanted(*X.shape)
        with thread_pool(self.n_jobs, float(X.size) * min(X.shape)) as workers:
            for form in solver.covariances(X, wanted, workers, self._centred):
                cov, rows = form[0], form[0].matrix
                quick = isinstance(rows, CentredRows) and (sparse.issparse(X) or rows.provable)
                with _blas_for(cov, workers):
                    found = solver.solve(cov, wanted, progress, quick=quick)
                resolved = solver.resolves(
                    X, cov, found.variances, found.axes, RESIDUAL_TOL, workers
                )
                if resolved and solver.resolves_rest(cov, found):
                    break
            with _blas_for(cov, workers):
                certificate = self._keep(X, *form, found)
                if quick and certificate.status in ("refuted", "undecided"):
                    certificate = self._keep(X, *form, solver.solve(cov, wanted, progress))
        return certificate

    def _largest_matrix(self, X: Matrix) -> int:
        return 0

    def _check_state(self) -> None:
        self.components_ = np.asfortranarray(self.components_)

    def _verify(self, X: Matrix, tol: float | None) -> Certificate:
        V = self.components_
        needed = np.flatnonzero(V.any(axis=0) | (getattr(self, "mean_", 0) != 0))
        with thread_pool(self.n_jobs) as workers:
            for form in solver.covariances(X, len(V), workers, self._centred, needed):
                values = self._eigenvalues(form[0])
                if solver.resolves(X, form[0], values, V.T, tol or RESIDUAL_TOL, workers):
                    break
            return self._check(X, *form, tol)


@dataclass(eq=False, repr=False)
class PCA(PrincipalAxes):
    """The orthogonal directions of most variance, which also reconstruct the rows best.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        How many to keep: a count; a share of the variance to exceed, between 0 and 1; or Minka's
        choice. By default all are kept.
    whiten : bool, default=False
        Whether to scale each output to unit variance.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted as in scikit-learn, with no effect: the components are found to rounding.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        The directions, one in each row, from the most variance down.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components_,)
        The variance along each direction, and its share of the total.
    singular_values_ : ndarray of shape (n_components_,)
        The singular values of the centred rows.
    mean_ : ndarray of shape (n_features,)
        The mean of each column.
    noise_variance_ : float
        The mean variance along the directions that were left out.
    n_components_, n_samples_ : int
        The number of components kept, and of rows seen.
    solver_ : "covariance", "svd" or "randomized"
        The method that suited the data.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import PCA
    >>> model = PCA(n_components=2).fit(load_iris().data)
    >>> model.explained_variance_ratio_.round(3).tolist()
    [0.925, 0.053]
    """

    n_components: int | float | str | None = None
    _: KW_ONLY
    copy: bool = True
    whiten: bool = False
    svd_solver: str = "auto"
    tol: float = 0.0
    iterated_power: int | str = "auto"
    n_oversamples: int = 10
    power_iteration_normalizer: str = "auto"
    random_state: Any = None

    _parameter_rules: ClassVar = {
        "n_components": integer(at_least=0) | number(above=0, below=1) | choice("mle", None),
        "whiten": FLAG,
        "svd_solver": choice("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "tol": NON_NEGATIVE,
    }
    _prediction_parameters = ("whiten",)
    _fitted_shapes: ClassVar = {
        "components_": Shape("components", "features"),
        "mean_": Shape("features"),
        "_columns": Shape(4, "features"),
        **dict.fromkeys(PER_COMPONENT, Shape("components")),
    }

    def partial_fit(self, X: Data, y: Data = None) -> Self:
        """Add rows. The result is that of one fit on all rows so far, and so is the certificate."""
        fitted = hasattr(self, "components_")
        X = read_training_data(self, X, reset=not fitted).X
        earlier, rows = self._summary() if fitted else None, self._rows_seen(X)
        with thread_pool(self.n_jobs) as workers:
            if isinstance(earlier, Moments):
                summary: Any = problem.row_moments(X, workers, full=True)
            else:
                summary = problem.scatter_root(X, workers)
        if earlier is not None:
            summary = earlier + summary
            # A file of format 1 has no fingerprint of the earlier rows.
            known = self.certificate_.details.get("fingerprint", "unknown")
            before, total = SeenRows(self.n_samples_, known), self.n_samples_ + rows.n_rows
            rows = SeenRows(total, known) if known == "unknown" else before + rows
        self._finish(self._fit_summary(summary, more_to_come=True), rows)
        return self

    def inverse_transform(self, X: Data) -> Array:
        """The points of the original space that have these coordinates."""
        X = self._read_coordinates(X)
        return np.asarray((X * self._output_units(0.0)) @ self.components_ + self.mean_, X.dtype)

    def get_covariance(self) -> Array:
        """That of probabilistic PCA: `explained_variance_` along the components, noise across."""
        check_is_fitted(self)
        return self._with_eigenvalues(self.explained_variance_, self.noise_variance_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        across = self._variance_across()
        return self._with_eigenvalues(1 / self.explained_variance_, 1 / across)

    def score_samples(self, X: Data) -> Array:
        """The log-likelihood of each row, under the Gaussian of `get_covariance`."""
        X, across = check_rows(self, X), self._variance_across()
        V, along, (k, d) = self.components_, self.explained_variance_, self.components_.shape

        def squared_distances(block: Matrix, out: Array) -> None:
            centred = dense(block) - self.mean_
            scores = centred @ V.T
            outside = np.square(centred - scores @ V).sum(axis=1) / across if k < d else 0.0
            out[:] = (scores**2 / along).sum(axis=1) + outside

        distances = self._by_blocks(X, squared_distances, max(2**19 // d, 64), 2.0 * V.size)
        volume = np.log(along).sum() + ((d - k) * math.log(across) if k < d else 0.0)
        return np.asarray(-(distances + volume + d * math.log(2 * math.pi)) / 2)

    def score(self, X: Data, y: Data = None) -> float:
        """The mean log-likelihood of the rows."""
        return float(self.score_samples(X).mean())

    def _with_eigenvalues(self, along: Array, across: float) -> Array:
        V = self.components_
        return np.asarray((V.T * (along - across)) @ V + across * np.eye(V.shape[1]))

    def _variance_across(self) -> float:
        """∞ where the components leave no direction."""
        check_is_fitted(self)
        k, d = self.components_.shape
        across = self.noise_variance_ if k < d else math.inf
        if not (across > 0 and self.explained_variance_.all()):
            raise ValueError(
                "The model has no variance in some direction, so it has no density. "
                "Keep fewer components."
            )
        return across

    def _transform(self, X: Matrix) -> Array:
        scores = self._scores(X)
        return scores / self._output_units(np.inf) if self._as_fitted("whiten") else scores

    def _scores(self, X: Matrix) -> Array:
        V, (k, d) = self.components_, self.components_.shape
        mean, variance = np.full(d, self.mean_, np.float64), self._columns[2]

        def harmless(at: Any) -> bool:
            return bool((abs(mean[at]) <= _HARMLESS * np.sqrt(variance[at])).all())

        if sparse.issparse(X):
            if not harmless(X.indices if X.nnz < d else ...):
                X, mean = without_offsets(X, mean, _HARMLESS**2 * variance)
            return np.asarray(X @ V.T - V @ mean)
        # With few components it is quicker to centre the scores than the rows.
        late = 2 * k < d and harmless(...)

        def scores(block: Array, out: Array) -> None:
            if late:
                np.subtract(block @ V.T, V @ mean, out=out)
            else:
                centre_rows(read_only_floats(block), mean, 1.0, centred := np.empty(block.shape))
                np.matmul(centred, V.T, out=out)

        # BLAS does about eight products in the time that reading a value takes.
        return self._by_blocks(X, scores, max(2**15 // d, 512), d + V.size / 8, k)

    def _output_units(self, lost: float) -> Array:
        """What whitening divides by; `lost` where a variance is mere rounding."""
        if not self._as_fitted("whiten"):
            return np.ones(self.n_components_)
        spreads = np.sqrt(self.explained_variance_)
        least = usual_error(self.n_features_in_) * spreads.max(initial=0.0)
        if self.solver_ != "svd":
            least = np.sqrt(least) * np.sqrt(spreads.max(initial=0.0))
        return np.where(spreads > least, spreads, lost)

    def _fit_rows(self, rows: RowSource) -> None:
        """In one pass, by QR: a covariance that proved too coarse would cost a second."""
        self._finish(self._fit_summary(rows.sum(_root_of)), rows)

    def _fit_summary(self, summary: Any, *, more_to_come: bool = False) -> Certificate:
        """Fit and certify from merged moments or a merged root, without the rows."""
        cov = Covariance.of(summary)
        n, d = cov.n_rows, cov.matrix.order
        wanted = self._wanted(max(n, d) if more_to_come else n, d)
        if isinstance(wanted, int):
            wanted = min(wanted, n)
        with blas_threads(thread_count(self.n_jobs)):
            found = solver.solve(cov, None if wanted == "mle" and n < d else wanted, Progress())
            return self._keep(None, cov, summary, found)

    def _wanted(self, n: int, d: int) -> Any:
        value = self.n_components
        if value == "mle" and n < d:
            raise ValueError("n_components='mle' needs at least as many rows as columns.")
        if not isinstance(value, Integral):
            return value if value is None or isinstance(value, str) else float(value)
        if value > min(n, d):
            refuse("n_components", f"at most min(n_samples={n}, n_features={d})", value)
        return int(value)

    def _keep(self, X: Matrix, cov: Covariance, summary: Any, found: Components) -> Certificate:
        self.mean_, self.components_ = cov.widened(found.mean), cov.widened(found.axes).T
        self.explained_variance_, self.explained_variance_ratio_ = found.variances, found.shares
        self.singular_values_, self.noise_variance_ = found.singular_values, found.noise_variance
        self.n_components_, self.n_samples_ = len(found.variances), cov.n_rows
        self.solver_: str = "randomized"
        self._scatter: Array | None = None
        if isinstance(summary, ScatterRoot):
            self.solver_, self._scatter = "svd", summary.factor
        elif summary.covariance.ndim == 2:
            self.solver_, self._scatter = "covariance", summary.covariance
        self._columns = cov.widened(np.array([*vars(cov.columns).values()][1:]).T).T
        return certify_components(cov, self._claimed(), None)

    def _summary(self) -> Moments | ScatterRoot:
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
        figures = self.explained_variance_, self.explained_variance_ratio_, self.singular_values_
        return Components(self.mean_, self.components_.T, *figures, self.noise_variance_)

    def _objective(self) -> str:
        return f"the variance along {len(self.components_):,} orthonormal directions"

    def _check(self, X: Matrix, cov: Covariance, summary: Any, tol: float | None) -> Certificate:
        return certify_components(cov, self._claimed(), tol)

    def _eigenvalues(self, cov: Covariance) -> Array:
        return self.explained_variance_

    def _certify_rows(self, rows: RowSource, tol: float | None) -> Certificate:
        found = certify_components(Covariance.of(rows.sum(_root_of)), self._claimed(), tol)
        return describe(found, self._objective(), rows)

    def _export_state(self) -> dict[str, Any]:
        return {**super()._export_state(), "_scatter": self._scatter, "_columns": self._columns}

    def _check_state(self) -> None:
        super()._check_state()
        choice(len(self.components_)).check("n_components_", self.n_components_)
        COUNT.check("n_samples_", self.n_samples_)
        NON_NEGATIVE.check("noise_variance_", self.noise_variance_)
        choice("covariance", "svd", "randomized").check("solver_", self.solver_)
        if self._scatter is not None:
            d = self.n_features_in_
            self._require_array("_scatter", (d if self.solver_ == "covariance" else None, d))


def _blas_for(cov: Covariance, workers: Workers) -> AbstractContextManager[None]:
    """Threads for factorising a large summary. Products with the rows have the workers'."""
    large = not isinstance(cov.matrix, CentredRows) and cov.matrix.order * cov.rank > _WORTH_THREADS
    return blas_threads(workers.count) if large else nullcontext()


def _root_of(part: Any) -> ScatterRoot:
    return problem.scatter_root(part.X, Workers())
