"""The matrix that kernel PCA's `kernel=` stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from tightfit.core.parameters import check_choice, check_number, refuse
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.kernels import formulas as kernels
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import full_gram
from tightfit.proof.rounding import EPS
from tightfit.reduction.base import symmetrised

_NAMES = ("linear", "poly", "polynomial", "rbf", "sigmoid", "laplacian", "cosine", "precomputed")


@dataclass(frozen=True)
class KernelChoice:
    """One of tightfit's kernels, or a metric and its options for `pairwise_kernels`."""

    kernel: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, kernel: Any, gamma: float, degree: Any, coef0: Any, params: Any) -> "KernelChoice":
        """From scikit-learn's parameters."""
        if not isinstance(params, dict | None):
            refuse("kernel_params", "a dict or None", params)
        if isinstance(kernel, Kernel):
            kernel._check_state()
        if callable(kernel):
            return cls(kernel, params or {})
        name = check_choice("kernel", kernel, _NAMES)
        degree, coef0 = check_number("degree", degree, at_least=0), check_number("coef0", coef0)
        if name in ("cosine", "precomputed"):
            return cls(name, {})
        if name.startswith("poly") and not degree.is_integer():
            return cls(name, {"gamma": gamma, "degree": degree, "coef0": coef0})
        formulas = {
            "linear": kernels.LinearKernel(),
            "rbf": kernels.RBFKernel(gamma),
            "sigmoid": kernels.SigmoidKernel(gamma, coef0),
            "laplacian": kernels.LaplacianKernel(gamma),
        }
        return cls(formulas.get(name, kernels.PolynomialKernel(int(degree), gamma, coef0)), {})

    def square(self, X: Matrix, workers: Workers, *, centred: bool) -> tuple[Array, float]:
        """A fresh matrix of the rows with themselves, and its relative error."""
        if not isinstance(self.kernel, Kernel):
            return symmetrised(self.facing(X, centred=centred)(X), "kernel matrix"), 4 * EPS
        features = self.kernel._embed(self._shift(X, centred)(X))
        with np.errstate(over="ignore", invalid="ignore"):
            return full_gram(features, workers), features.rounding

    def facing(self, basis: Matrix, *, centred: bool) -> Callable[[Matrix], Array]:
        """The function that gives other rows' values with the basis."""
        if not isinstance(self.kernel, Kernel):
            return lambda X: self._pairwise(X, basis)
        shift = self._shift(basis, centred)
        features = self.kernel._embed(shift(basis))
        return lambda X: features.alike(shift(X)).gram(features)

    def _shift(self, basis: Matrix, centred: bool) -> Callable[[Matrix], Matrix]:
        """A linear kernel that will be centred ignores an offset, which would cost it digits."""
        if centred and isinstance(self.kernel, kernels.LinearKernel) and not sparse.issparse(basis):
            mean = basis.mean(axis=0, dtype=np.float64)
            return lambda X: X - mean
        return lambda X: X

    def _pairwise(self, X: Matrix, basis: Matrix) -> Array:
        if isinstance(self.kernel, str) and self.kernel == "precomputed":
            return np.asarray(X, np.float64)
        # Two copies, so that both triangles are computed and an asymmetric function is noticed.
        X, basis = X.astype(np.float64), basis.astype(np.float64)
        with np.errstate(all="ignore"):
            K: Array = pairwise_kernels(X, basis, metric=self.kernel, **self.options)
        if not np.isfinite(K).all():
            raise ValueError(f"kernel={self.kernel!r} gives values that are not finite.")
        return K
