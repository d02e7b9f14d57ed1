"""Kernels: each is a formula, and knows whether its form makes it positive semidefinite."""

from abc import ABC, abstractmethod
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from tightfit.core.data import canonical
from tightfit.core.parameters import check_integer, check_number, refuse
from tightfit.core.state import Storable
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.kernels.features import (
    CombinedFeatures,
    DistanceFeatures,
    GaussianFeatures,
    MatrixFeatures,
    ProductFeatures,
)
from tightfit.numerics.kernels.gram import Features
from tightfit.numerics.row_blocks import squared_row_norms

# Past these values of γ‖x‖², matrix products lose too much of the Gaussian's exponent.
_FLOAT32_REACH = 200.0
_FLOAT64_REACH = 2000.0


class Kernel(Storable, BaseEstimator, ABC):
    """A function k(a, b) of two rows. `kernel(A, B)` gives the matrix of its values.

    Kernels add, multiply and scale: `2 * RBFKernel(0.5) + LinearKernel()`.
    """

    # Leaves `np.float64(2) * kernel` to __rmul__.
    __array_ufunc__ = None

    def __add__(self, other: "Kernel | float") -> "SumKernel":
        if isinstance(other, Real):
            other = ScaledKernel(PolynomialKernel(degree=0), float(other))
        return SumKernel(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "ProductKernel | ScaledKernel":
        if isinstance(other, Real):
            return ScaledKernel(self, float(other))
        return ProductKernel(self, other) if isinstance(other, Kernel) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Kernel)
            and type(other) is type(self)
            and self.get_params(deep=False) == other.get_params(deep=False)
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, A: Data, B: Data = None) -> Array:
        self._check_state()
        A = _check_points(A)
        B = A if B is None else _check_points(B)
        if A.shape[1] != B.shape[1]:
            raise ValueError(f"A has {A.shape[1]} columns and B has {B.shape[1]}.")
        basis = self._embed(B)
        return basis.alike(A).gram(basis)

    @property
    def positive_semidefinite(self) -> bool:
        """Whether the formula alone proves that every Gram matrix is positive semidefinite."""
        return True

    @abstractmethod
    def _embed(self, X: Matrix) -> Features:
        """The feature vectors of X, to float64 precision."""

    def _embed_quickly(self, X: Matrix) -> Features | None:
        """The same in float32, for a solver's first stage, where about four digits survive."""
        return None

    def _lengths(self, X: Matrix) -> Array:
        """Figures with |k(a, b)| ≤ length(a)·length(b): ‖φ(x)‖, where the kernel has a φ."""
        return np.ones(X.shape[0])

    def _check_state(self) -> None:
        """Check the parameters, which are all the state that a kernel has."""


def _check_points(X: Data) -> Matrix:
    return canonical(check_array(X, accept_sparse="csr", dtype=np.float64))


class LinearKernel(Kernel):
    """k(a, b) = a·b."""

    def _embed(self, X: Matrix) -> Features:
        return ProductFeatures(X, 1.0, 0.0, 1)

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(np.sqrt(squared_row_norms(X)))


class PolynomialKernel(Kernel):
    """k(a, b) = (γ a·b + coef0)^degree. A negative `coef0` can make it indefinite."""

    def __init__(self, degree: int = 3, gamma: float = 1.0, coef0: float = 1.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    @property
    def positive_semidefinite(self) -> bool:
        return self.coef0 >= 0 or self.degree == 0

    def _embed(self, X: Matrix) -> Features:
        return ProductFeatures(X, float(self.gamma), float(self.coef0), int(self.degree))

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(
            (self.gamma * squared_row_norms(X) + abs(self.coef0)) ** (self.degree / 2)
        )

    def _check_state(self) -> None:
        check_integer("degree", self.degree, at_least=0)
        check_number("gamma", self.gamma, at_least=0)
        check_number("coef0", self.coef0)


class SigmoidKernel(Kernel):
    """k(a, b) = tanh(γ a·b + coef0), which is not positive semidefinite in general."""

    def __init__(self, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.gamma = gamma
        self.coef0 = coef0

    @property
    def positive_semidefinite(self) -> bool:
        return False

    def _embed(self, X: Matrix) -> Features:
        return ProductFeatures(X, float(self.gamma), float(self.coef0), None)

    def _check_state(self) -> None:
        check_number("gamma", self.gamma, at_least=0)
        check_number("coef0", self.coef0)


class _DecayingKernel(Kernel):
    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def _check_state(self) -> None:
        check_number("gamma", self.gamma, at_least=0)


class RBFKernel(_DecayingKernel):
    """k(a, b) = exp(−γ‖a − b‖²)."""

    def _embed(self, X: Matrix) -> Features:
        features = GaussianFeatures.around(X, self.gamma)
        if features.reach <= _FLOAT64_REACH:
            return features
        return DistanceFeatures(X, float(self.gamma), squared=True)

    def _embed_quickly(self, X: Matrix) -> Features | None:
        features = GaussianFeatures.around(X, self.gamma, np.float32)
        return features if features.reach <= _FLOAT32_REACH else None


class LaplacianKernel(_DecayingKernel):
    """k(a, b) = exp(−γ‖a − b‖₁)."""

    def _embed(self, X: Matrix) -> Features:
        return DistanceFeatures(X, float(self.gamma), squared=False)


class ScaledKernel(Kernel):
    """k(a, b) = factor·kernel(a, b), for a factor of at least 0. `factor * kernel` makes one."""

    def __init__(self, kernel: Kernel, factor: float) -> None:
        self.kernel = kernel
        self.factor = factor

    @property
    def positive_semidefinite(self) -> bool:
        return self.factor >= 0 and self.kernel.positive_semidefinite

    def _embed(self, X: Matrix) -> Features:
        return CombinedFeatures((self.kernel._embed(X),), factor=float(self.factor))

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(np.sqrt(self.factor) * self.kernel._lengths(X))

    def _check_state(self) -> None:
        check_number("factor", self.factor, at_least=0)
        _check_part("kernel", self.kernel)


class _PairOfKernels(Kernel):
    def __init__(self, first: Kernel, second: Kernel) -> None:
        self.first = first
        self.second = second

    @property
    def positive_semidefinite(self) -> bool:
        return self.first.positive_semidefinite and self.second.positive_semidefinite

    def _check_state(self) -> None:
        _check_part("first", self.first)
        _check_part("second", self.second)


class SumKernel(_PairOfKernels):
    """k(a, b) = first(a, b) + second(a, b). `first + second` makes one."""

    def _embed(self, X: Matrix) -> Features:
        return CombinedFeatures((self.first._embed(X), self.second._embed(X)))

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(np.hypot(self.first._lengths(X), self.second._lengths(X)))


class ProductKernel(_PairOfKernels):
    """k(a, b) = first(a, b)·second(a, b). `first * second` makes one."""

    def _embed(self, X: Matrix) -> Features:
        return CombinedFeatures((self.first._embed(X), self.second._embed(X)), np.multiply)

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(self.first._lengths(X) * self.second._lengths(X))


def _check_part(name: str, part: object) -> None:
    if not isinstance(part, Kernel):
        refuse(name, "one of tightfit's kernel objects", part)
    part._check_state()


class MatrixKernel(Kernel):
    """k(i, j) = K[i, j], on points that are row numbers: how a given Gram matrix is read."""

    def __init__(self, K: Array) -> None:
        self.K = K

    @property
    def positive_semidefinite(self) -> bool:
        return False

    def _embed(self, X: Matrix) -> Features:
        return MatrixFeatures(self.K, X[:, 0].astype(np.intp))

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(np.sqrt(np.abs(self.K.diagonal()[X[:, 0].astype(np.intp)]), dtype=float))
