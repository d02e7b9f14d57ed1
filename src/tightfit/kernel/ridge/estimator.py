"""Kernel ridge regression."""

from typing import Any, Self

from tightfit.core.types import Data
from tightfit.kernel.ridge.base import MAX_ITER, KernelRidgeModel


class KernelRidge(KernelRidgeModel):
    """Kernel ridge regression, with a proven duality gap.

    Minimises Σ weightᵢ·(yᵢ − f(xᵢ) − b)² + α‖f‖², where f(x) = Σ aᵢ·k(xᵢ, x). Large problems are
    solved in full without holding the kernel matrix.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The penalty α, at least 0.
    kernel : str, kernel object or callable, default="linear"
        "linear", "rbf", "laplacian", "poly", "sigmoid", "cosine", "chi2", "additive_chi2" or
        "precomputed". A callable takes two rows and returns a number.
    gamma : float, "scale" or "auto", optional
        By default 1 / n_features.
    degree : float, default=3
    coef0 : float, default=1
    kernel_params : dict, optional
        Keyword arguments for a callable kernel.
    fit_intercept : bool, default=False
        Whether to fit b, which is not penalised.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    max_iter : int, default=2000
        The limit on steps of conjugate gradients.
    n_jobs : int, optional
        Threads; by default every usable core.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Attributes
    ----------
    certificate_ : Certificate
        The duality gap; an estimate, if the kernel is not known to be positive semidefinite.
    dual_coef_ : array of shape (n_rows,) or (n_rows, n_targets)
    X_fit_ : array or sparse matrix
        A copy of the training rows; empty for a precomputed kernel.
    intercept_ : float or array of shape (n_targets,)
    coef_ : array of shape (n_features,) or (n_targets, n_features)
        For the linear kernel only, which predicts from it.
    gamma_ : float
    n_iter_ : int
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        tol: float = 1e-6,
        max_iter: int | None = MAX_ITER,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        X, y, weight = self._read(X, y, sample_weight, reset=True)
        self._fit(X, y, weight, *self._prepare(X, weight))
        return self

    def _penalty(self) -> Any:
        return self.alpha
