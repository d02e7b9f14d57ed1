"""What kernel estimators share: reading `kernel=`, and the rows as that kernel sees them."""

import pickle
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows, check_training_data, check_weights
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_choice, check_number, refuse
from tightfit.core.threads import spans
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.definiteness import is_positive_semidefinite
from tightfit.numerics.distinct_rows import distinct_rows, locate_rows
from tightfit.numerics.kernels import formulas as kernels
from tightfit.numerics.kernels.formulas import Kernel, MatrixKernel
from tightfit.numerics.row_blocks import column_products, squared_row_norms, take_rows

_NAMES = ("linear", "poly", "polynomial", "rbf", "sigmoid", "laplacian", "precomputed")


@dataclass(frozen=True)
class Sample:
    """The distinct rows that count, in an order that their contents decide.

    Fitting on these makes a model the same for shuffled rows, and for a row that is repeated or
    weighted. `present` lists the caller's rows whose weight is above zero; the i-th of them is
    `points[point_of[i]]`.
    """

    points: Matrix
    present: Array
    point_of: Array

    @classmethod
    def of(cls, X: Matrix, weight: Array) -> "Sample":
        """The sample of a matrix, or of a plain sequence of objects."""
        present = np.flatnonzero(weight > 0)
        rows = take_rows(X, present)
        first, point_of = distinct_rows(_labels(rows) if X.ndim == 1 else rows)
        return cls(take_rows(rows, first), present, point_of)


@dataclass(frozen=True)
class Geometry:
    """A kernel, with the given rows and the model's own points in the form that it takes.

    `twins[j]` is the position of `basis[j]` among the points, or −1.
    """

    kernel: Kernel
    definite: bool
    points: Matrix
    basis: Matrix
    twins: Array


class KernelModel(CertifiedEstimator):
    """A model of the form f(x) = Σ coefⱼ·k(basisⱼ, x) + b."""

    kernel: Any
    degree: int
    gamma: Any
    coef0: float
    gamma_: float

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.sparse = not self._precomputed
        return tags

    def _basis(self) -> tuple[Array, Matrix]:
        """The positions among the training rows of the model's own points, and those points."""
        raise NotImplementedError

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    @property
    def _callable(self) -> bool:
        return callable(self.kernel) and not isinstance(self.kernel, Kernel)

    def _formula(self) -> Kernel | None:
        """The kernel as an object, unless it is precomputed or the user's own function."""
        if self._precomputed or self._callable:
            return None
        if isinstance(self.kernel, Kernel):
            kernel: Kernel = clone(self.kernel)
        else:
            name = check_choice("kernel", self.kernel, _NAMES)
            polynomial = kernels.PolynomialKernel(self.degree, self.gamma_, self.coef0)
            kernel = {
                "linear": kernels.LinearKernel(),
                "rbf": kernels.RBFKernel(self.gamma_),
                "sigmoid": kernels.SigmoidKernel(self.gamma_, self.coef0),
                "laplacian": kernels.LaplacianKernel(self.gamma_),
            }.get(name, polynomial)
        kernel._check_state()
        return kernel

    def _read_training_data(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool, **options: Any
    ) -> tuple[Matrix, Array, Array]:
        if self._callable and are_objects(X):
            check_consistent_length(X, y)
            return _object_array(X), column_or_1d(y), check_weights(sample_weight, len(X))
        X, y, weight = check_training_data(
            self, X, y, sample_weight, reset=reset, accept_sparse=not self._precomputed, **options
        )
        if self._precomputed and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix, the kernel of the training rows with "
                f"themselves; got shape {X.shape}."
            )
        return X, y, weight

    def _read_rows(self, X: Data) -> Matrix:
        if self._callable and are_objects(X):
            check_is_fitted(self)
            return _object_array(X)
        return check_rows(self, X, accept_sparse=not self._precomputed)

    def _sample(self, X: Matrix, weight: Array) -> Sample:
        if not self._precomputed:
            return Sample.of(X, weight)
        present = np.flatnonzero(weight > 0)
        return Sample(_numbered(present), present, np.arange(len(present)))

    def _resolve_gamma(self, sample: Sample, weight: Array) -> None:
        """Set `gamma_`. "scale" uses the weighted variance, so that weights equal repeats."""
        if not isinstance(self.gamma, str):
            self.gamma_ = check_number("gamma", self.gamma, at_least=0)
            return
        if self.gamma not in ("scale", "auto"):
            refuse("gamma", "'scale', 'auto' or a number of at least 0", self.gamma)
        if not isinstance(self.kernel, str) or self.kernel in ("linear", "precomputed"):
            self.gamma_ = 0.0
        elif self.gamma == "auto":
            self.gamma_ = 1 / sample.points.shape[1]
        else:
            totals = np.bincount(sample.point_of, weight[sample.present])
            spread = _entry_variance(sample.points, totals / totals.sum()) * sample.points.shape[1]
            self.gamma_ = 1 / spread if spread > 0 else 1.0

    def _geometry(self, X: Matrix, sample: Sample, *, fitted: bool) -> Geometry:
        """For `fit`, or, with the model's own points, for `verify`."""
        points, kernel = sample.points, self._formula()
        if isinstance(self.gamma, Real) and self.gamma != self.gamma_:
            raise ValueError(f"gamma was {self.gamma_:g} in the fit, and has changed; fit again.")
        positions, basis = self._basis() if fitted else (np.empty(0, np.intp), points[:0])
        if self._precomputed:
            basis = _numbered(positions)
        twins = _locate(basis, points) if fitted else positions
        if kernel is not None:
            _refuse_overflow(kernel, points)
            return Geometry(kernel, kernel.positive_semidefinite, points, basis, twins)
        if self._precomputed:
            used = np.union1d(sample.present, positions)
            definite = is_positive_semidefinite(X if len(used) == len(X) else X[np.ix_(used, used)])
            return Geometry(MatrixKernel(X), definite, points, basis, twins)
        n_points, strangers = points.shape[0], np.flatnonzero(twins < 0)
        pool = _stack(points, basis[strangers]) if len(strangers) else points
        K = self._call_kernel(pool, pool)
        places = twins.copy()
        places[strangers] = n_points + np.arange(len(strangers))
        points, basis = _numbered(np.arange(n_points)), _numbered(places)
        definite = self._ignores_the_batch(pool, K) and is_positive_semidefinite(K)
        return Geometry(MatrixKernel(K), definite, points, basis, twins)

    def _ignores_the_batch(self, pool: Matrix, K: Array) -> bool:
        """Whether the function gives other batches, as `predict` will pass, the same values."""
        rows, columns = np.arange(len(K))[::3][:200], np.arange(len(K))[len(K) // 2 :][:200]
        again = self._call_kernel(pool[rows], pool[columns])
        return bool(np.abs(again - K[np.ix_(rows, columns)]).max() <= 1e-11 * np.abs(K).max())

    def _facing(self, X: Matrix) -> tuple[Kernel, Matrix, Matrix]:
        """(kernel, rows, basis), for predicting the checked rows X."""
        positions, basis = self._basis()
        kernel = self._formula()
        if kernel is not None:
            return kernel, X, basis
        rows = _numbered(np.arange(X.shape[0]))
        if self._precomputed:
            return MatrixKernel(X), rows, _numbered(positions)
        K = self._call_kernel(X, basis) if len(positions) else np.empty((len(rows), 0))
        return MatrixKernel(K), rows, _numbered(np.arange(len(positions)))

    def _call_kernel(self, A: Matrix, B: Matrix) -> Array:
        shape = (A.shape[0], B.shape[0])
        require_memory(
            16.0 * shape[0] * shape[1],
            f"The matrix of a callable kernel on {shape[0]:,} rows",
            "The built-in kernels never hold it.",
        )
        return call_kernel(self.kernel, A, B)


def call_kernel(function: Any, A: Data, B: Data, dtype: Any = np.float64) -> Array:
    """What a user's kernel function returns, checked, as an array."""
    K, shape = function(A, B), (count_rows(A), count_rows(B))
    K = K.toarray() if sparse.issparse(K) else K
    if np.shape(K) != shape:
        advice = "" if np.ndim(K) else " Pass a function of two rows through pairwise_kernels."
        raise ValueError(f"kernel(A, B) must return shape {shape}; got {np.shape(K)}.{advice}")
    return np.asarray(check_array(K, dtype=dtype, input_name="kernel(A, B)"))


def count_rows(X: Data) -> int:
    """The rows of a matrix, which may be sparse, or the items of a sequence."""
    return int(X.shape[0] if sparse.issparse(X) else len(X))


def _entry_variance(X: Matrix, share: Array) -> float:
    """The variance of all entries of X, where each row counts by its share."""
    mean = float(column_products(X, share).mean())
    with np.errstate(over="ignore"):
        if sparse.issparse(X):
            stored = np.diff(X.indptr)
            squares = np.repeat(share, stored) @ (X.data - np.float64(mean)) ** 2
            return float((squares + share @ (X.shape[1] - stored) * mean * mean) / X.shape[1])
        pieces = spans(len(X), 1 + (1 << 17) // X.shape[1])
        norms = [squared_row_norms(X[rows] - np.float64(mean)) for rows in pieces]
        return float(share @ np.concatenate(norms)) / int(X.shape[1])


def _refuse_overflow(kernel: Kernel, X: Matrix) -> None:
    with np.errstate(over="ignore"):
        longest = kernel._lengths(X).max()
    if not longest < 1e100:
        raise ValueError(
            f"{kernel!r} overflows on these rows. Scale the columns, or lower gamma or degree."
        )


def _numbered(positions: Array) -> Array:
    return positions.astype(np.float64)[:, None]


def _stack(A: Matrix, B: Matrix) -> Matrix:
    if sparse.issparse(A) or sparse.issparse(B):
        return sparse.vstack([sparse.csr_array(A), sparse.csr_array(B)], format="csr")
    return np.concatenate([A, B])


def _locate(wanted: Matrix, points: Matrix) -> Array:
    if points.ndim == 1:
        labels = _labels(np.concatenate([wanted, points]))
        wanted, points = labels[: len(wanted)], labels[len(wanted) :]
    return locate_rows(wanted, points)


def are_objects(X: Data) -> bool:
    """Whether X is a plain sequence of things, such as strings, that only a kernel understands."""
    if isinstance(X, list | tuple):
        try:
            return np.asarray(X, dtype=np.float64).ndim != 2
        except (TypeError, ValueError):
            return True
    return getattr(X, "ndim", 1) == 1 and not hasattr(X, "columns")


def _object_array(X: Data) -> Array:
    return np.fromiter(X, dtype=object, count=len(X))


def _labels(objects: Array) -> Array:
    """A column of numbers that are equal where the objects are."""
    seen: dict[bytes, int] = {}
    return _numbered(np.array([seen.setdefault(pickle.dumps(x), len(seen)) for x in objects]))
