"""What kernel estimators share: the rows as a kernel sees them, and reading `kernel=`."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import TrainingData, check_rows, read_training_data
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.fingerprint import row_keys
from tightfit.core.memory import require_memory
from tightfit.core.parameters import MAX_ITER, NON_NEGATIVE, POSITIVE, Rule, check_max_iter, choice
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, spans, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.definiteness import is_positive_semidefinite
from tightfit.numerics.distinct_rows import distinct_rows, locate_rows
from tightfit.numerics.kernels.formulas import (
    NAMED_KERNELS,
    Kernel,
    LinearKernel,
    MatrixKernel,
    named_kernel,
)
from tightfit.numerics.kernels.gram import kernel_dot
from tightfit.numerics.moments import Moments, moments
from tightfit.numerics.row_blocks import row_products, row_span, take_rows
from tightfit.proof.certificate import Certificate

KERNEL = choice(*NAMED_KERNELS, "precomputed") | Rule("a kernel object or a function", callable)
GAMMA = choice("scale", "auto") | NON_NEGATIVE
# Kernel ridge also takes these. They have no tiles, so their matrix is formed whole and checked.
WHOLE_KERNELS = ("cosine", "chi2", "additive_chi2")
# Prediction holds about this many values of f at a time.
_VALUES_AT_ONCE = 2_000_000
# For so few rows, preparing the basis would take longer than the kernel's values themselves.
_FEW_ROWS = 4

Finish = Callable[[Array], Array]


@dataclass(frozen=True, kw_only=True)
class KernelData(TrainingData):
    """The rows, and their distinct `points` in an order that their contents decide.

    Fitting on those makes a model the same for shuffled rows, and for a row that is repeated or
    weighted. The i-th of the rows that count is X[counted[i]], and equals points[point_of[i]].
    For `verify`, `basis` holds the model's own points, and basis[j] is points[matches[j]], where
    −1 stands for no match. `definite` says that the kernel is known to be positive semidefinite.
    """

    counted: Array
    points: Matrix
    point_of: Array
    kernel: Kernel = LinearKernel()  # noqa: RUF009, as it has no state
    definite: bool = True
    basis: Matrix = None
    matches: Any = None
    # Those of X's columns that the points have.
    columns: Any = field(default_factory=lambda: slice(None))

    @classmethod
    def of(cls, data: TrainingData, *, merge: bool = True, spare: bool = False) -> Self:
        """The points of a matrix, or of a plain sequence of objects. A `spare` one may follow."""
        counted = np.flatnonzero(data.weight)
        points, point_of = take_rows(data.X, counted), np.arange(len(counted))
        if merge:
            first, point_of = distinct_rows(as_numbers(points))
            points = take_rows(points, np.append(first, 0) if spare else first)
        return cls(**vars(data), counted=counted, points=points, point_of=point_of)

    @cached_property
    def keys(self) -> Array:
        return row_keys(as_numbers(self.X), self.y)


@dataclass(frozen=True)
class KernelSettings:
    """What a solver needs besides the rows."""

    kernel: Kernel
    definite: bool
    tol: float
    max_iter: int
    workers: Workers
    progress: Progress

    def finish(self, model: Any, found: Certificate, steps: int, advice: str) -> None:
        """Record a fit's certificate. `advice` is for a failure that had steps to spare."""
        if steps >= self.max_iter:
            advice = f"The solver used all of max_iter={self.max_iter:,} steps; raise max_iter."
        self.progress.say(found)
        model._record(found, advice)


@contextmanager
def solving(model: Any, data: KernelData, tol: float | None = None) -> Iterator[KernelSettings]:
    """Settings for a fit, or with `tol` for `verify`, which the model's max_iter does not bind."""
    default = type(model).max_iter
    limit = check_max_iter(model.max_iter, default) if tol is None else default
    progress = Progress(type(model).__name__, model.verbose)
    with thread_pool(model.n_jobs) as workers:
        yield KernelSettings(data.kernel, data.definite, tol or model.tol, limit, workers, progress)


def are_objects(X: Data) -> bool:
    """Whether X is a plain sequence of things, such as strings, that only a kernel understands."""
    if isinstance(X, list | tuple):
        try:
            return np.asarray(X, dtype=np.float64).ndim != 2
        except (TypeError, ValueError):
            return True
    return getattr(X, "ndim", 1) == 1 and not hasattr(X, "columns")


def as_numbers(X: Matrix) -> Matrix:
    """A matrix as it is. For an array of objects, rows that are equal where the objects are."""
    if X.ndim == 2:
        return X
    digests = b"".join(hashlib.sha256(pickle.dumps(thing)).digest() for thing in X)
    return np.frombuffer(digests, "<u4").reshape(-1, 8).astype(np.float64)


def stack_rows(A: Matrix, B: Matrix) -> Matrix:
    """The rows of A and then those of B; sparse if either is."""
    if sparse.issparse(A) or sparse.issparse(B):
        return sparse.vstack([sparse.csr_array(A), sparse.csr_array(B)], format="csr")
    return np.concatenate([A, B])


@dataclass(eq=False, repr=False, kw_only=True)
class KernelModel(CertifiedEstimator):
    """Functions f(x) = Σ coefⱼ·k(basisⱼ, x) + b. With the linear kernel, f(x) = coef_·x + b."""

    kernel: Any
    degree: int = 3
    gamma: Any
    coef0: float
    tol: float
    max_iter: int | None
    verbose: bool | int = False
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {
        "kernel": KERNEL,
        "gamma": GAMMA,
        "tol": POSITIVE,
        "max_iter": MAX_ITER,
    }
    _prediction_parameters: ClassVar[tuple[str, ...]] = ("kernel", "degree", "coef0")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _basis(self) -> tuple[Array, Matrix]:
        """The positions among the training rows of the model's own points, and those points."""
        raise NotImplementedError

    def _basis_coef(self) -> Array:
        """Their coefficients, with a column for each function."""
        raise NotImplementedError

    def _kernel_sums(
        self, kernel: Kernel, rows: Matrix, basis: Matrix, finish: Finish, workers: Workers
    ) -> Array:
        """`finish` of Σ coef·k(basis, x), which has a column for each function."""
        return finish(kernel_dot(rows, kernel._embed(basis), self._basis_coef(), workers))

    def _sums_of(self, K: Array) -> Array:
        """Those sums, from the kernel's values."""
        return np.asarray(K @ self._basis_coef())

    @property
    def _precomputed(self) -> bool:
        return bool(self._as_fitted("kernel") == "precomputed")

    @property
    def _linear(self) -> bool:
        kernel = self._as_fitted("kernel")
        return kernel == "linear" or isinstance(kernel, LinearKernel)

    def _function(self) -> Callable[[Any, Any], Any] | None:
        """The kernel as a function of two sets of rows, if that is all that is known of it."""
        kernel = self._as_fitted("kernel")
        return None if isinstance(kernel, str | Kernel) else kernel

    def _formula(self) -> Kernel | None:
        """The kernel as an object, unless it is precomputed or a function."""
        if self._precomputed or self._function():
            return None
        kernel, degree, coef0 = map(self._as_fitted, ("kernel", "degree", "coef0"))
        if isinstance(kernel, Kernel):
            kernel._check_state()
            return kernel
        return named_kernel(kernel, degree=degree, gamma=self.gamma_, coef0=coef0)

    def _kernel_in_words(self) -> str:
        kernel = self._formula() or self._as_fitted("kernel")
        return f"kernel {kernel}" if isinstance(kernel, str | Kernel) else "a kernel function"

    def _as_objects(self, X: Data) -> Array | None:
        """X as an array of objects, if it is a sequence of them for the user's own function."""
        if isinstance(self._as_fitted("kernel"), str | Kernel) or not are_objects(X):
            return None
        return np.fromiter(X, dtype=object, count=len(X))

    def _checked(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> TrainingData:
        if (objects := self._as_objects(X)) is not None:
            return read_training_data(self, objects, y, sample_weight, reset=reset, X_is_read=True)
        options: dict[str, Any] = {"reset": reset, "accept_sparse": not self._precomputed}
        data = read_training_data(self, X, y, sample_weight, **options)
        if self._precomputed and data.X.shape[0] != data.X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix, the kernel of the training rows with "
                f"themselves; got shape {data.X.shape}."
            )
        return data

    def _checked_rows(self, X: Data) -> Matrix:
        if (objects := self._as_objects(X)) is None:
            return check_rows(self, X, accept_sparse=not self._precomputed)
        check_is_fitted(self)
        return objects

    def _prepare(self, given: TrainingData, *, fitted: bool) -> KernelData:
        """For `fit`, which this gives `gamma_`; or, with the model's own points, for `verify`."""
        data = KernelData.of(given, merge=not self._precomputed)
        if not fitted:
            self.gamma_: float = self._resolve_gamma(data)
        positions, basis = self._basis() if fitted else (data.counted[:0], data.points[:0])
        if self._precomputed:
            data, basis = replace(data, points=_numbered(data.counted)), _numbered(positions)
        matches = locate_rows(as_numbers(basis), as_numbers(data.points)) if fitted else positions
        if (kernel := self._formula()) is not None:
            with np.errstate(over="ignore"):
                if not kernel._lengths(data.points).max() < 1e100:
                    advice = "Scale the columns, or lower gamma or degree."
                    raise ValueError(f"{kernel} overflows on these rows. {advice}")
            definite = kernel.positive_semidefinite
        elif self._precomputed:
            K, used = data.X, np.union1d(data.counted, positions)
            kernel = MatrixKernel(K)
            definite = is_positive_semidefinite(K if len(used) == len(K) else K[np.ix_(used, used)])
        else:
            n_points, unmatched = data.points.shape[0], np.flatnonzero(matches < 0)
            pool = stack_rows(data.points, basis[unmatched]) if len(unmatched) else data.points
            K, places = self._matrix(pool, pool), matches.copy()
            places[unmatched] = n_points + np.arange(len(unmatched))
            data, basis = replace(data, points=_numbered(np.arange(n_points))), _numbered(places)
            kernel = MatrixKernel(K)
            definite = self._ignores_the_batch(pool, K) and is_positive_semidefinite(K)
        return replace(data, kernel=kernel, definite=definite, basis=basis, matches=matches)

    def _resolve_gamma(self, data: KernelData) -> float:
        """What `gamma` stands for. "scale" takes the weighted variance, as if rows were copied."""
        if self.gamma is None:
            return 1 / int(data.X.shape[1]) if data.X.ndim == 2 else 0.0
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        if not isinstance(self.kernel, str) or self.kernel in ("linear", "precomputed"):
            return 0.0
        if self.gamma == "auto":
            return 1 / int(data.X.shape[1])
        totals = np.bincount(data.point_of, data.sample_weight[data.counted])
        if sparse.issparse(X := data.points):
            return _sparse_scale_gamma(X, totals / totals.sum())
        rows = np.arange(len(totals))
        return scale_gamma(moments(data.points, totals, rows, Workers(), full=False))

    def _ignores_the_batch(self, pool: Matrix, K: Array) -> bool:
        """Whether the function gives other batches, as `predict` will pass, the same values."""
        rows, columns = np.arange(len(K))[::3][:200], np.arange(len(K))[len(K) // 2 :][:200]
        again = self._matrix(pool[rows], pool[columns])
        return bool(np.abs(again - K[np.ix_(rows, columns)]).max() <= 1e-11 * np.abs(K).max())

    def _matrix(self, A: Matrix, B: Matrix) -> Array:
        require_memory(
            24.0 * A.shape[0] * B.shape[0],
            f"The matrix of {self._kernel_in_words()} on {A.shape[0]:,} rows",
            "The kernels 'rbf', 'laplacian', 'linear' and 'poly' never hold it.",
        )
        return call_kernel(self._function(), A, B)

    def _values(self, X: Matrix, finish: Finish = np.asarray) -> Array:
        """`finish` of f on checked rows, with a column for each function, some rows at a time."""

        def checked(values: Array) -> Array:
            values += self.intercept_
            if not np.isfinite(values).all():
                raise ValueError(
                    "The model's values are not finite on these rows: the rows are too large for "
                    "the kernel, or the model's coefficients are damaged."
                )
            return finish(values)

        size = 1024 if self._function() else _VALUES_AT_ONCE // np.size(self.intercept_)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [self._scores(row_span(X, rows), checked) for rows in spans(X.shape[0], size)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _scores(self, X: Matrix, finish: Finish = np.asarray) -> Array:
        """`finish` of f(x) − b."""
        if self._linear:
            return finish(row_products(X, np.atleast_2d(self.coef_).T))
        (positions, basis), kernel = self._basis(), self._formula()
        if kernel is None:
            if not self._precomputed:
                X = self._matrix(X, basis) if len(positions) else np.empty((X.shape[0], 0))
                positions = np.arange(len(positions))
            kernel, X, basis = MatrixKernel(X), _numbered(np.arange(len(X))), _numbered(positions)
        elif X.shape[0] <= _FEW_ROWS and len(positions):
            return finish(self._sums_of(kernel._between(X, basis)))
        with thread_pool(self.n_jobs) as workers:
            return self._kernel_sums(kernel, X, basis, finish, workers)


def call_kernel(function: Any, A: Data, B: Data, dtype: Any = np.float64) -> Array:
    """What a user's kernel function returns, checked, as an array."""
    K, shape = function(A, B), (A.shape[0], B.shape[0])
    K = K.toarray() if sparse.issparse(K) else K
    if np.shape(K) != shape:
        advice = "" if np.ndim(K) else " Pass a function of two rows through pairwise_kernels."
        raise ValueError(f"kernel(A, B) must return shape {shape}; got {np.shape(K)}.{advice}")
    return np.asarray(check_array(K, dtype=dtype, input_name="kernel(A, B)"))


def scale_gamma(columns: Moments) -> float:
    """What gamma="scale" is: 1 / (the number of columns times the variance of all entries)."""
    with np.errstate(over="ignore", invalid="ignore"):
        spread = float(columns.variance.sum() + len(columns.mean) * columns.mean.var())
    return _inverse(spread)


def _sparse_scale_gamma(X: Matrix, share: Array) -> float:
    """`scale_gamma`, in a time that follows the stored entries."""
    stored = np.diff(X.indptr)
    shares = share.repeat(stored)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = shares @ X.data / X.shape[1] if X.nnz else 0.0
        varies = X.nnz < np.prod(X.shape, dtype=float) or np.ptp(X.data) > 0
        spread = float(shares @ (X.data - mean) ** 2 + share @ (X.shape[1] - stored) * mean**2)
    return _inverse(spread * varies)


def _inverse(spread: float) -> float:
    if not np.isfinite(spread):
        raise ValueError("The variance of X is too large for float64. Scale the columns.")
    return 1 / spread if spread > 0 else 1.0


def _numbered(positions: Array) -> Array:
    """Points in the form that `MatrixKernel` takes."""
    return positions.astype(np.float64)[:, None]
