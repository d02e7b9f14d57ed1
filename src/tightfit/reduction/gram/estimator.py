"""Kernel PCA, and what classical MDS shares with it: all but the source of the inner products."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from functools import partial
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
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.neighbors.exact.problem import refutation, unmatched_rows
from tightfit.numerics.eigen.solver import (
    fix_signs,
    is_few,
    leading_eigenpairs,
    right_singular_vectors,
)
from tightfit.numerics.kernels.formulas import NAMED_KERNELS, Kernel, LinearKernel, named_kernel
from tightfit.numerics.kernels.gram import full_gram
from tightfit.numerics.moments import gram_matrix
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS
from tightfit.reduction.base import OTHER_ROWS, Reducer
from tightfit.reduction.gram import problem
from tightfit.reduction.gram.problem import CentredGram

# A negative eigenvalue below this share of the largest may come of a float32 kernel.
_KERNEL_ROUNDING = 1e-5
OPTIONS = Rule("a dict", lambda given: isinstance(given, dict)) | NONE


class GramEmbedding(Reducer):
    """The leading eigenvectors of the centred inner products of the training rows."""

    X_fit_: Matrix
    _fitted_shapes: ClassVar = {
        "eigenvalues_": Shape("components"),
        "eigenvectors_": Shape("rows", "components"),
        "gram_means_": Shape("rows"),
    }

    @property
    def _is_linear(self) -> bool:
        """Whether the inner products are those of the rows themselves."""
        raise NotImplementedError

    def _pairs(self, X: Matrix) -> tuple[Array, float]:
        """A fresh matrix of the inner products of the rows, and its relative error."""
        raise NotImplementedError

    def _against(self, basis: Matrix) -> Callable[[Matrix], Array]:
        """The function that gives other rows' inner products with the basis."""
        raise NotImplementedError

    def _check(self, gram: CentredGram, tol: float | None) -> Certificate:
        raise NotImplementedError

    def _pool(self, X: Matrix) -> AbstractContextManager[Workers]:
        """For work on the matrix of all pairs of these rows."""
        return thread_pool(self.n_jobs, float(X.shape[0]) * (X.size + 8 * X.shape[0]))

    def _largest_matrix(self, X: Matrix) -> int:
        return int(X.shape[0] ** 2) if self._is_linear else super()._largest_matrix(X)

    @property
    def _centres_rows(self) -> bool:
        return self._is_linear and not sparse.issparse(self.X_fit_)

    def _gram(self, X: Matrix) -> CentredGram:
        if not self._centres_rows:
            K, rounding = self._pairs(canonical(X))
        else:
            # Wide rows are shared among workers, and the others left to BLAS.
            with self._pool(X) if X.shape[1] > 2 * len(X) else nullcontext(Workers()) as workers:
                K, rounding = gram_matrix(X, X.mean(axis=0, dtype=np.float64), workers), 4 * EPS
        with self._pool(X) as workers:
            return CentredGram.of_kernel(K, rounding, workers)

    def _find_axes(self, X: Matrix, k: int, progress: Progress) -> CentredGram:
        gram, (n, d) = self._gram(X), X.shape
        # Linear products have no more dimensions than the rows, whose SVD is then far quicker.
        thin = self._is_linear and k <= d < n / 2 and (d * d < 16 * n or not is_few(k, n))
        root = dense(X) - X.mean(axis=0, dtype=np.float64) if thin else None
        self.eigenvalues_, self.eigenvectors_ = principal_axes(gram, k, progress, root)
        self.gram_means_ = gram.means
        return gram

    def _training_output(self, X: Matrix) -> Array:
        return problem.coordinates(self.eigenvalues_, self.eigenvectors_)

    def _transform(self, X: Matrix) -> Array:
        basis, axes = self.X_fit_, (self.gram_means_, self.eigenvalues_, self.eigenvectors_)
        linear = partial(problem.centred_products, basis=basis)
        products = linear if self._centres_rows else self._against(basis)
        return self._finite_blocks(
            X, lambda rows: problem.place(products(rows), *axes), len(axes[1])
        )

    def _finite_blocks(self, X: Matrix, function: Callable[[Matrix], Array], k: int) -> Array:
        n, width = len(self.gram_means_), X.size / X.shape[0] + len(self.eigenvalues_)
        size = max(256, 2**20 // n)
        found = self._by_blocks(X, lambda A, out: np.copyto(out, function(A)), size, n * width, k)
        if not np.isfinite(found).all():
            raise ValueError("The kernel or the squared distance overflows on these rows.")
        return found

    def _verify(self, X: Matrix, tol: float | None) -> Certificate:
        if not self._precomputed and unmatched_rows((self.X_fit_, X)):
            return refutation(OTHER_ROWS, tol)
        return self._check(self._gram(X if self._precomputed else self.X_fit_), tol)


def principal_axes(
    gram: CentredGram, k: int, progress: Progress, root: Array | None = None
) -> tuple[Array, Array]:
    """The k leading eigenpairs, with fixed signs. Eigenvalues lost in rounding become zero.

    `root` is a Z with B = ZZᵀ, but for the rounding of its mean, and with at least k columns.
    """
    if root is None:
        values, V = leading_eigenpairs(gram.matrix, k, progress)
    else:
        singular, V = right_singular_vectors((root - root.mean(axis=0)).T)
        values, V = singular[:k] ** 2, V[:, :k]
    return np.where(np.abs(values) <= gram.matrix.error / 4, 0.0, values), fix_signs(V)


@dataclass(eq=False, repr=False)
class KernelPCA(GramEmbedding):
    """The leading eigenvectors of the centred kernel matrix.

    Parameters
    ----------
    n_components : int, optional
        How many to keep. By default, every component whose eigenvalue is above zero.
    kernel : str, kernel object or callable, default="linear"
        "linear", "poly", "rbf", "laplacian", "sigmoid", "cosine", "precomputed", or a function of
        two rows that returns a number.
    gamma : float, optional
        The scale of the named kernels. By default it is 1 / n_features.
    degree : float, default=3
        The degree of "poly".
    coef0 : float, default=1
        The constant term of "poly" and "sigmoid".
    kernel_params : dict, optional
        Further arguments for a function.
    alpha : float, default=1.0
        The penalty of the kernel ridge regression behind `inverse_transform`.
    fit_inverse_transform : bool, default=False
        Whether to learn `inverse_transform`. That adds `dual_coef_` and `X_transformed_fit_`.
    remove_zero_eig : bool, default=False
        Whether to drop the components whose eigenvalue is not above zero.
    eigen_solver, tol, max_iter, iterated_power, random_state, copy_X
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    eigenvalues_, eigenvectors_ : ndarray of shapes (n_components,) and (n_samples, n_components)
        The eigenpairs of the centred kernel matrix, in falling order.
    gram_means_ : ndarray of shape (n_samples,)
        The column means of the inner products, with which `transform` centres new rows.
    X_fit_ : ndarray or sparse array of shape (n_samples, n_features)
        A copy of the training rows.
    gamma_ : float
        The `gamma` that was used.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import KernelPCA
    >>> model = KernelPCA(n_components=2, kernel="rbf").fit(load_iris().data)
    >>> model.eigenvalues_.round(1).tolist()
    [48.1, 19.1]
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
        "kernel_params": OPTIONS,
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
        kernel, A = self._against(self.X_transformed_fit_), self.dual_coef_
        return self._finite_blocks(X, lambda rows: kernel(rows) @ A, A.shape[1]).astype(X.dtype)

    def _fit(self, X: Matrix, progress: Progress) -> Certificate:
        n, k = X.shape[0], min(self.n_components or X.shape[0], X.shape[0])
        if self.n_components is None and self._is_linear:
            k = min(k, X.shape[1])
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
        if values[-1] < -_KERNEL_ROUNDING * values[0]:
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
        K = self._pairs(self.X_transformed_fit_)[0]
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

    @property
    def _is_linear(self) -> bool:
        kernel = self._as_fitted("kernel")
        return isinstance(kernel, LinearKernel) or (isinstance(kernel, str) and kernel == "linear")

    def _pairs(self, X: Matrix) -> tuple[Array, float]:
        if not isinstance(kernel := self._kernel()[0], Kernel):
            return problem.symmetrised(self._pairwise(X, X), "kernel matrix"), 4 * EPS
        features = kernel._embed(X)
        with self._pool(X) as workers, np.errstate(over="ignore", invalid="ignore"):
            return full_gram(features, workers), features.rounding

    def _against(self, basis: Matrix) -> Callable[[Matrix], Array]:
        if not isinstance(kernel := self._kernel()[0], Kernel):
            return lambda X: self._pairwise(X, basis)
        features = kernel._embed(canonical(basis))
        return lambda X: features.alike(X).gram(features)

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

    def _objective(self) -> str:
        kernel, options = self._kernel()
        named = f"{getattr(kernel, '__name__', kernel)!a}{f' with {options!a}' if options else ''}"
        return f"the variance along {self._n_features_out:,} directions, for the kernel {named}"

    def _check(self, gram: CentredGram, tol: float | None) -> Certificate:
        subject = "the leading eigenvectors of the centred kernel matrix"
        found = gram.certify(self.eigenvalues_, self.eigenvectors_, self.gram_means_, tol, subject)
        if self._is_linear:
            found = problem.unless_lost_to_units(found, self.X_fit_, self.eigenvalues_)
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
