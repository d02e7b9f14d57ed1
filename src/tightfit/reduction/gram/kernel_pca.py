"""Principal components in a kernel's feature space."""

from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_choice, check_flag, check_integer, check_number
from tightfit.core.progress import Progress
from tightfit.core.threads import blas_threads, spans, thread_count, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.eigen.solver import is_few
from tightfit.numerics.kernels.formulas import LinearKernel
from tightfit.numerics.row_blocks import RowBlocks, dense
from tightfit.proof.certificate import Certificate
from tightfit.reduction.base import Reducer, other_rows, training_order
from tightfit.reduction.gram.kernel_choice import KernelChoice
from tightfit.reduction.gram.problem import CentredGram, coordinates, given_units, place
from tightfit.reduction.gram.solver import principal_axes

# A negative eigenvalue smaller than this share of the largest may come of a float32 matrix.
_NEGLIGIBLE = 1e-5


class KernelPCA(Reducer):
    """The leading eigenvectors of the centred kernel matrix.

    Parameters
    ----------
    n_components : int or None, default=None
        None keeps every component whose eigenvalue is above zero.
    kernel : str, kernel object or callable, default="linear"
        "linear", "poly", "rbf", "laplacian", "sigmoid", "cosine" or "precomputed". A callable
        takes two rows and `kernel_params`, and returns a number.
    gamma : float or None, default=None
        None is 1 / n_features.
    degree, coef0, kernel_params : the kernel's other parameters
    fit_inverse_transform : bool, default=False
        Learn `inverse_transform`, by kernel ridge regression with the penalty `alpha`.
    remove_zero_eig : bool, default=False
        Drop the components whose eigenvalue is not above zero.
    n_jobs : int or None, default=None
    verbose : bool, default=False
    eigen_solver, tol, max_iter, iterated_power, random_state, copy_X
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    eigenvalues_ : array of shape (n_components,)
    eigenvectors_ : array of shape (n_samples, n_components)
    X_fit_, gamma_, and with `fit_inverse_transform`, dual_coef_ and X_transformed_fit_
    certificate_ : Certificate
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.sparse = not self._precomputed
        return tags

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def _choice(self) -> KernelChoice:
        return KernelChoice.of(
            self.kernel, self.gamma_, self.degree, self.coef0, self.kernel_params
        )

    def fit(self, X: Data, y: Data = None) -> Self:
        """Find the components of the rows, or of the kernel matrix X."""
        X = self._read(X, reset=True)
        k, progress = self._prepare(*X.shape), Progress("KernelPCA", self.verbose)
        gram = self._gram(X)
        with blas_threads(thread_count(self.n_jobs)):
            values, V = principal_axes(gram, k, progress)
            if values[-1] < -_NEGLIGIBLE * values[0]:
                warn(
                    "The kernel is not positive semidefinite on these rows: it has an eigenvalue "
                    f"of {values[-1]:.3g}. Only the {np.sum(values > 0)} components above zero "
                    "give coordinates."
                )
            if self.n_components is None or check_flag("remove_zero_eig", self.remove_zero_eig):
                values, V = values[values > 0], V[:, values > 0]
            self.eigenvalues_, self.eigenvectors_, self.gram_means_ = values, V, gram.means
            self.X_fit_ = np.empty((0, 0), X.dtype) if self._precomputed else X.copy()
            found = self._check(gram, None)
        del gram
        self._fit_inverse(X)
        progress.say(found)
        self._record(found, "Centre and scale the columns, or choose another gamma.")
        return self

    def _prepare(self, n: int, d: int) -> int:
        """Check the parameters and the memory, and return the number of eigenpairs to find."""
        check_choice("eigen_solver", self.eigen_solver, ("auto", "dense", "arpack", "randomized"))
        check_number("alpha", self.alpha, at_least=0)
        if check_flag("fit_inverse_transform", self.fit_inverse_transform) and self._precomputed:
            raise ValueError("Cannot fit_inverse_transform with a precomputed kernel.")
        self.gamma_ = 1 / d if self.gamma is None else check_number("gamma", self.gamma, at_least=0)
        wanted = n if self.n_components is None else self.n_components
        k = min(check_integer("n_components", wanted, at_least=1), n)
        require_memory(
            (16.0 if is_few(k, n) else 56.0) * n * n,
            f"Kernel PCA of {n:,} rows",
            "Fit a sample and transform the rest, and give n_components as a small integer.",
        )
        return k

    def _gram(self, X: Matrix) -> CentredGram:
        with thread_pool(self.n_jobs) as workers:
            return CentredGram.of_kernel(*self._choice().square(X, workers, centred=True))

    def _fit_inverse(self, X: Matrix) -> None:
        for name in ("X_transformed_fit_", "dual_coef_"):
            self.__dict__.pop(name, None)
        if not self.fit_inverse_transform:
            return
        self.X_transformed_fit_ = coordinates(self.eigenvalues_, self.eigenvectors_)
        with thread_pool(self.n_jobs) as workers:
            K = self._choice().square(self.X_transformed_fit_, workers, centred=False)[0]
        K[np.diag_indices(len(K))] += self.alpha
        self.dual_coef_ = linalg.solve(K, dense(X).astype(np.float64), overwrite_a=True)

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Fit, and return the training rows' coordinates."""
        self.fit(X)
        return coordinates(self.eigenvalues_, self.eigenvectors_).astype(self.X_fit_.dtype)

    def transform(self, X: Data) -> Array:
        """The rows' coordinates along the components."""
        X = check_rows(self, X, accept_sparse=not self._precomputed)
        model = self.gram_means_, self.eigenvalues_, self.eigenvectors_
        kernel = self._choice().facing(self.X_fit_, centred=True)
        return self._by_blocks(X, lambda rows: place(kernel(rows), *model))

    def inverse_transform(self, X: Data) -> Array:
        """Approximate points of the original space that have these coordinates."""
        check_is_fitted(self)
        if not hasattr(self, "dual_coef_"):
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        X = check_array(X, dtype=(np.float64, np.float32))
        if X.shape[1] != self._n_features_out:
            raise ValueError(f"X has {X.shape[1]} columns, for {self._n_features_out} components.")
        kernel = self._choice().facing(self.X_transformed_fit_, centred=False)
        return self._by_blocks(X, lambda rows: kernel(rows) @ self.dual_coef_)

    def _by_blocks(self, X: Matrix, function: Any) -> Array:
        pieces = spans(X.shape[0], max(256, 2**20 // len(self.gram_means_)))
        with thread_pool(self.n_jobs) as workers:
            blocks = RowBlocks(X, workers).map(lambda rows: function(X[rows]), pieces)
        if not all(np.isfinite(block).all() for block in blocks):
            raise ValueError("The kernel overflows on these rows.")
        return np.concatenate(blocks, dtype=X.dtype)

    def _check(self, gram: CentredGram, tol: float | None) -> Certificate:
        subject = "the leading eigenvectors of the centred kernel matrix"
        found = gram.certify(self.eigenvalues_, self.eigenvectors_, self.gram_means_, tol, subject)
        linear = isinstance(self._choice().kernel, LinearKernel)
        return given_units(found, self.X_fit_, self.eigenvalues_) if linear else found

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X = self._read(X, reset=False, sample_weight=sample_weight)
        if not self._precomputed and training_order(X, self.X_fit_) is None:
            return other_rows(tol)
        gram = self._gram(X if self._precomputed else self.X_fit_)
        with blas_threads(thread_count(self.n_jobs)):
            return self._check(gram, tol)

    def _check_state(self) -> None:
        check_number("gamma_", self.gamma_, at_least=0)
        self._choice()
        d, k = self.n_features_in_, len(self._require_array("eigenvalues_", (None,)))
        n = len(self._require_array("gram_means_", (d if self._precomputed else None,)))
        self._require_array("eigenvectors_", (n, k))
        shape = (0, 0) if self._precomputed else (n, d)
        if sparse.issparse(self._require_array("X_fit_", shape, or_sparse=True)):
            self.X_fit_ = sparse.csr_array(self.X_fit_)
        if hasattr(self, "dual_coef_"):
            self._require_array("dual_coef_", (n, d))
            self._require_array("X_transformed_fit_", (n, k))
