"""Principal components in a kernel's feature space."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import linalg, sparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import pairwise_kernels

from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, NONE, Rule, choice, number
from tightfit.core.progress import Progress
from tightfit.core.sparse import canonical
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.eigen.solver import is_few
from tightfit.numerics.kernels.formulas import NAMED_KERNELS, Kernel, LinearKernel, named_kernel
from tightfit.numerics.kernels.gram import full_gram
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS
from tightfit.reduction.gram.base import GramEmbedding
from tightfit.reduction.gram.problem import CentredGram, symmetrised, unless_lost_to_units

# A negative eigenvalue smaller than this share of the largest may come of a float32 matrix.
_NEGLIGIBLE = 1e-5


@dataclass(eq=False, repr=False)
class KernelPCA(GramEmbedding):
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

    n_components: int | None = None
    _: KW_ONLY
    kernel: Any = "linear"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    alpha: float = 1.0
    fit_inverse_transform: bool = False
    eigen_solver: str = "auto"
    tol: float = 0
    max_iter: int | None = None
    iterated_power: int | str = "auto"
    remove_zero_eig: bool = False
    random_state: Any = None
    copy_X: bool = True

    _parameter_rules: ClassVar = {
        "n_components": COUNT | NONE,
        "kernel": choice(*NAMED_KERNELS, "cosine", "precomputed") | Rule("a function", callable),
        "gamma": NON_NEGATIVE | NONE,
        "coef0": number(),
        "kernel_params": Rule("a dict", lambda given: isinstance(given, dict)) | NONE,
        "eigen_solver": choice("auto", "dense", "arpack", "randomized"),
        **dict.fromkeys(("degree", "alpha"), NON_NEGATIVE),
        **dict.fromkeys(("fit_inverse_transform", "remove_zero_eig"), FLAG),
    }
    _prediction_parameters = ("kernel", "degree", "coef0", "kernel_params")
    _takes_sparse = True
    _advice = "Centre and scale the columns, or choose another gamma."

    def inverse_transform(self, X: Data) -> Array:
        """Approximate points of the original space that have these coordinates."""
        X = self._read_coordinates(X)
        if not hasattr(self, "dual_coef_"):
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        kernel = self._against(self.X_transformed_fit_, np.asarray)
        return self._finite_blocks(X, lambda rows: kernel(rows) @ self.dual_coef_).astype(X.dtype)

    def _fit(self, X: Matrix, progress: Progress) -> Certificate:
        n, k = X.shape[0], min(self.n_components or X.shape[0], X.shape[0])
        if self.fit_inverse_transform and self._precomputed:
            raise ValueError("Cannot fit_inverse_transform with a precomputed kernel.")
        require_memory(
            (16.0 if is_few(k, n) else 56.0) * n * n,
            f"Kernel PCA of {n:,} rows",
            "Fit a sample and transform the rest, and give n_components as a small integer.",
        )
        for stale in ("X_transformed_fit_", "dual_coef_"):
            self.__dict__.pop(stale, None)
        self.gamma_ = 1 / X.shape[1] if self.gamma is None else float(self.gamma)
        self.X_fit_ = np.empty((0, 0), X.dtype) if self._precomputed else X.copy()
        gram, values = self._find_axes(X, k, progress), self.eigenvalues_
        if values[-1] < -_NEGLIGIBLE * values[0]:
            warn(
                "The kernel is not positive semidefinite on these rows: it has an eigenvalue of "
                f"{values[-1]:.3g}. Only the {np.sum(values > 0)} components above zero give "
                "coordinates."
            )
        if self.n_components is None or self.remove_zero_eig:
            self.eigenvalues_ = values[values > 0]
            self.eigenvectors_ = self.eigenvectors_[:, values > 0]
        if self.fit_inverse_transform:
            self._fit_inverse(X)
        return self._check(gram, None)

    def _fit_inverse(self, X: Matrix) -> None:
        self.X_transformed_fit_ = self._training_output(X)
        K = self._square(self.X_transformed_fit_)[0]
        K[np.diag_indices(len(K))] += self.alpha
        self.dual_coef_ = linalg.solve(K, dense(X).astype(np.float64), overwrite_a=True)

    def _kernel(self) -> tuple[Any, dict[str, Any]]:
        """One of tightfit's kernels, or else a metric and its options for `pairwise_kernels`."""
        kernel, degree, coef0, options = map(self._as_fitted, self._prediction_parameters)
        if isinstance(kernel, Kernel):
            kernel._check_state()
        if callable(kernel) or kernel not in NAMED_KERNELS:
            return kernel, (options or {}) if callable(kernel) else {}
        options = {"gamma": self.gamma_, "coef0": coef0}
        if kernel.startswith("poly") and degree != int(degree):
            return kernel, {**options, "degree": degree}
        return named_kernel(kernel, degree=int(degree), **options), {}

    def _shift(self) -> Callable[[Matrix], Matrix]:
        """A centred linear kernel ignores an offset, which would cost it digits."""
        if isinstance(self._kernel()[0], LinearKernel) and not sparse.issparse(self.X_fit_):
            mean = self.X_fit_.mean(axis=0, dtype=np.float64)
            return lambda X: X - mean
        return canonical

    def _square(self, X: Matrix) -> tuple[Array, float]:
        """A fresh matrix of the rows with themselves, and its relative error."""
        if not isinstance(kernel := self._kernel()[0], Kernel):
            return symmetrised(self._pairwise(X, X), "kernel matrix"), 4 * EPS
        features = kernel._embed(X)
        with thread_pool(self.n_jobs) as workers, np.errstate(over="ignore", invalid="ignore"):
            return full_gram(features, workers), features.rounding

    def _against(self, basis: Matrix, shift: Any) -> Callable[[Matrix], Array]:
        """The function that gives other rows' kernel values with the basis."""
        if not isinstance(kernel := self._kernel()[0], Kernel):
            return lambda X: self._pairwise(X, basis)
        features = kernel._embed(shift(basis))
        return lambda X: features.alike(shift(X)).gram(features)

    def _pairwise(self, X: Matrix, basis: Matrix) -> Array:
        if self._precomputed:
            return np.asarray(dense(X), np.float64)
        kernel, options = self._kernel()
        # Two copies, so that both triangles are computed and an asymmetric function is noticed.
        with np.errstate(all="ignore"):
            K: Array = pairwise_kernels(X.astype(float), basis.astype(float), kernel, **options)
        if not np.isfinite(K).all():
            raise ValueError(f"kernel={kernel!r} gives values that are not finite.")
        return K

    def _gram(self, X: Matrix) -> CentredGram:
        return CentredGram.of_kernel(*self._square(self._shift()(X)))

    def _products(self) -> Callable[[Matrix], Array]:
        return self._against(self.X_fit_, self._shift())

    def _objective(self) -> str:
        kernel, options = self._kernel()
        named = f"{getattr(kernel, '__name__', kernel)!a}{f' with {options!a}' if options else ''}"
        return f"the variance along {self._n_features_out:,} directions, for the kernel {named}"

    def _check(self, gram: CentredGram, tol: float | None) -> Certificate:
        subject = "the leading eigenvectors of the centred kernel matrix"
        found = gram.certify(self.eigenvalues_, self.eigenvectors_, self.gram_means_, tol, subject)
        if isinstance(self._kernel()[0], LinearKernel):
            found = unless_lost_to_units(found, self.X_fit_, self.eigenvalues_)
        return found._with(not_covered=["inverse_transform"] * hasattr(self, "dual_coef_"))

    def _check_state(self) -> None:
        NON_NEGATIVE.check("gamma_", self.gamma_)
        self._kernel()
        d, (n, k) = self.n_features_in_, self.eigenvectors_.shape
        self._require_array("gram_means_", (d if self._precomputed else n,))
        shape = (0, 0) if self._precomputed else (n, d)
        self.X_fit_ = canonical(self._require_array("X_fit_", shape, or_sparse=True))
        if hasattr(self, "dual_coef_"):
            self._require_array("dual_coef_", (n, d))
            self._require_array("X_transformed_fit_", (n, k))
