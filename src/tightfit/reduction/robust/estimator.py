"""Robust PCA: a matrix as a low-rank part and sparse gross errors."""

import math
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_integer, check_max_iter, check_number, check_tol
from tightfit.core.progress import Progress
from tightfit.core.threads import blas_threads, spans, thread_count, thread_pool
from tightfit.core.types import Array, Data
from tightfit.numerics.eigen.solver import fix_signs
from tightfit.numerics.eigen.symmetric import frobenius
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import EPS
from tightfit.reduction.base import Reducer
from tightfit.reduction.robust.problem import bounds
from tightfit.reduction.robust.projection import robust_coordinates
from tightfit.reduction.robust.solver import pursue

MAX_ITER = 20_000


class RobustPCA(Reducer):
    """Principal component pursuit: the L that minimises ‖L‖_* + λ‖X − L‖₁.

    Parameters
    ----------
    alpha : float or None, default=None
        λ. None is 1/√max(n_samples, n_features). A larger one counts fewer entries as errors.
    tol : float, default=1e-6
        The relative duality gap to reach.
    max_iter : int or None, default=20_000
    n_jobs : int or None, default=None
    verbose : bool, default=False

    Attributes
    ----------
    low_rank_, sparse_ : arrays shaped like X, which add up to X
    components_, singular_values_, n_components_ : the SVD and the rank of `low_rank_`
    multipliers_ : array shaped like X, the dual solution
    alpha_, n_iter_
    certificate_ : Certificate
    """

    def __init__(
        self,
        alpha: float | None = None,
        *,
        tol: float = 1e-6,
        max_iter: int | None = MAX_ITER,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def fit(self, X: Data, y: Data = None) -> Self:
        """Split X. It is not centred."""
        X = self._matrix(X, reset=True)
        tol, limit = check_tol(self.tol), check_max_iter(self.max_iter, MAX_ITER)
        self.alpha_, progress = self._penalty(X), Progress("RobustPCA", self.verbose)
        with blas_threads(thread_count(self.n_jobs)):
            found = pursue(X, self.alpha_, tol, limit, progress)
        self.low_rank_, self.sparse_, self.multipliers_ = found.L, X - found.L, found.Y
        self.components_ = np.ascontiguousarray(fix_signs(found.factors.axes.T).T)
        self.singular_values_ = found.factors.singular
        self.n_components_, self.n_iter_ = len(self.components_), found.steps
        certificate = gap_certificate([found.bounds], tol, {"rank": self.n_components_})
        progress.say(certificate)
        self._record(
            certificate,
            f"The solver used all of max_iter={limit:,} steps. Raise it, or put the columns on "
            "one scale.",
        )
        return self

    def transform(self, X: Data) -> Array:
        """The rows' coordinates along the components, with their gross errors set aside."""
        X = check_rows(self, X, accept_sparse=False)
        if not self.n_components_:
            return np.empty((len(X), 0), X.dtype)
        unit = frobenius(self.singular_values_) / math.sqrt(self.low_rank_.size)
        model = self.components_, self.singular_values_, self.alpha_, unit
        pieces = spans(len(X), min(2**20 // self.components_.size, 2**15 // X.shape[1]))
        with thread_pool(self.n_jobs) as workers:
            found = workers.map(lambda rows: robust_coordinates(X[rows], *model, workers), pieces)
        return np.concatenate(found, dtype=X.dtype)

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Fit, and return the coordinates of the rows of `low_rank_`."""
        kind = self.fit(X)._read(X, reset=False).dtype
        return np.asarray(self.low_rank_ @ self.components_.T, kind)

    def inverse_transform(self, X: Data) -> Array:
        """The rows that have these coordinates, and no gross errors."""
        check_is_fitted(self)
        X = check_array(X, dtype=(np.float64, np.float32), ensure_min_features=0)
        if X.shape[1] != self.n_components_:
            raise ValueError(f"X has {X.shape[1]} columns, for {self.n_components_} components.")
        return np.asarray(X @ self.components_, X.dtype)

    def _matrix(self, X: Data, **options: Any) -> Array:
        X = self._read(X, **options)
        require_memory(
            200.0 * X.size,
            f"Robust PCA of {X.shape[0]:,} × {X.shape[1]:,} values",
            "Fit a sample of the rows and transform the rest.",
        )
        largest = float(max(X.max(), -X.min()))
        if largest and not 1e-280 < largest < 1e280:
            raise ValueError("X is too near the ends of float64's range. Rescale it.")
        return np.asarray(X, np.float64)

    def _penalty(self, X: Array) -> float:
        if self.alpha is None:
            return 1 / math.sqrt(max(X.shape))
        return check_number("alpha", self.alpha, above=0)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X, tol = self._matrix(X, reset=False, sample_weight=sample_weight), tol or self.tol
        L, S, penalty = self.low_rank_, self.sparse_, self._penalty(X)
        if X.shape != L.shape:
            return _refuted(tol, f"the model splits {len(L):,} rows, and these are {len(X):,}.")
        with np.errstate(all="ignore"), blas_threads(thread_count(self.n_jobs)):
            X = X if _add_up(L, S, X) else _in_order_of(L + S, X)
            if not _add_up(L, S, X):
                return _refuted(tol, "low_rank_ and sparse_ do not add up to these rows.")
            if not self._factors_agree(penalty, tol):
                return _refuted(tol, "components_, singular_values_ or alpha_ do not fit the rest.")
            proven = bounds(X, L, self.multipliers_, penalty, self.components_)
            if proven.status(tol) != "certified":
                other = pursue(X, penalty, tol / 4, MAX_ITER, Progress())
                dual = bounds(X, L, other.Y, penalty, self.components_).dual
                proven = Bounds(proven.primal, max(proven.dual, dual), other.bounds.primal)
        return gap_certificate([proven], tol, {"rank": self.n_components_})

    def _factors_agree(self, penalty: float, tol: float) -> bool:
        """Whether what `transform` uses is the SVD of `low_rank_`."""
        V, slack = self.components_, max(tol, 1e-9)
        size = frobenius(self.low_rank_) or 1.0
        scores, singular = self.low_rank_ @ V.T / size, self.singular_values_ / size
        misfits = (
            V @ V.T - np.eye(len(V)),
            scores @ V - self.low_rank_ / size,
            scores.T @ scores - np.diag(singular**2),
            np.linalg.norm(scores, axis=0) - singular,
        )
        return penalty == self.alpha_ and all(frobenius(misfit) <= slack for misfit in misfits)

    def _check_state(self) -> None:
        k, d = check_integer("n_components_", self.n_components_, at_least=0), self.n_features_in_
        check_number("alpha_", self.alpha_, above=0)
        shape = self._require_array("low_rank_", (None, d)).shape
        self._require_array("sparse_", shape)
        self._require_array("multipliers_", shape)
        self._require_array("components_", (k, d))
        self._require_array("singular_values_", (k,))


def _add_up(L: Array, S: Array, X: Array) -> bool:
    return bool((np.abs(X - L - S) <= 4 * EPS * (np.abs(L) + np.abs(S))).all())


def _in_order_of(own: Array, X: Array) -> Array:
    """The rows of X, each at the place of the row of `own` that it equals but for rounding."""
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    ordered = np.empty_like(X)
    ordered[np.argsort(own @ direction)] = X[np.argsort(X @ direction)]
    return ordered


def _refuted(tol: float, claim: str) -> Certificate:
    return gap_certificate([Bounds(math.inf, 0.0)], tol, {"claim": claim})
