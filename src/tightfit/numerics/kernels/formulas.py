"""Kernels: each is a formula, and knows whether its form makes it positive semidefinite."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from tightfit.core.compile.arrays import read_only
from tightfit.core.data import check_matrix
from tightfit.core.parameters import NON_NEGATIVE, Rule, integer, number
from tightfit.core.state import Storable
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.kernels.features import (
    CombinedFeatures,
    DistanceFeatures,
    GaussianFeatures,
    MatrixFeatures,
    ProductFeatures,
)
from tightfit.numerics.kernels.gram import Features, column_spans
from tightfit.numerics.kernels.tiles import row_distances
from tightfit.numerics.row_blocks import squared_row_norms
from tightfit.proof.rounding import EPS

# Past these values of γ‖x‖², matrix products lose too much of the Gaussian's exponent.
_FLOAT32_EXPONENT = 200.0
_FLOAT64_EXPONENT = 2000.0

_PART = Rule("one of tightfit's kernel objects", lambda part: isinstance(part, Kernel))
_RULES = {"degree": integer(at_least=0), "gamma": NON_NEGATIVE, "coef0": number()}
_RULES |= {"factor": NON_NEGATIVE, "kernel": _PART, "first": _PART, "second": _PART}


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
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __str__(self) -> str:
        shown = [f"{k}={v:g}" if isinstance(v, Real) else str(v) for k, v in vars(self).items()]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __call__(self, A: Data, B: Data = None) -> Array:
        self._check_state()
        A = check_matrix(A, "A", dtype=np.float64)
        B = A if B is None else check_matrix(B, "B", dtype=np.float64)
        if A.shape[1] != B.shape[1]:
            raise ValueError(f"A has {A.shape[1]} columns and B has {B.shape[1]}.")
        return Kernel._between(self, A, B)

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

    def _own_matrix(self, X: Matrix) -> tuple[Array, float]:
        """The matrix of a few points with themselves, by columns, and its `Features.rounding`."""
        points = self._embed(X)
        return points.transposed_gram(points), points.rounding

    def _between(self, A: Matrix, B: Matrix) -> Array:
        """The matrix of two sets of rows, by the quickest way where A has only a few."""
        basis = self._embed(B)
        return basis.alike(A).gram(basis)

    def _lengths(self, X: Matrix) -> Array:
        """Figures with |k(a, b)| ≤ length(a)·length(b): ‖φ(x)‖, where the kernel has a φ."""
        return np.ones(X.shape[0])

    def _check_state(self) -> None:
        """Check the parameters, which are all the state that a kernel has."""
        for name in _RULES.keys() & vars(self).keys():
            if isinstance(value := _RULES[name].check(name, getattr(self, name)), Kernel):
                value._check_state()


class LinearKernel(Kernel):
    """k(a, b) = a·b."""

    def _embed(self, X: Matrix) -> Features:
        return ProductFeatures(X, 1.0, 0.0, 1)

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(np.sqrt(squared_row_norms(X)))


@dataclass(eq=False, repr=False)
class PolynomialKernel(Kernel):
    """k(a, b) = (γ a·b + coef0)^degree. A negative `coef0` can make it indefinite.

    Parameters
    ----------
    degree : int, default=3
        The power, which is at least 0.
    gamma : float, default=1.0
        γ, which is at least 0. It multiplies the product of the rows.
    coef0 : float, default=1.0
        The constant that is added, which brings in the lower powers.
    """

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0

    @property
    def positive_semidefinite(self) -> bool:
        return self.coef0 >= 0 or self.degree == 0

    def _embed(self, X: Matrix) -> Features:
        return ProductFeatures(X, float(self.gamma), float(self.coef0), int(self.degree))

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(
            (self.gamma * squared_row_norms(X) + abs(self.coef0)) ** (self.degree / 2)
        )


@dataclass(eq=False, repr=False)
class SigmoidKernel(Kernel):
    """k(a, b) = tanh(γ a·b + coef0), which is not positive semidefinite in general.

    Parameters
    ----------
    gamma : float, default=1.0
        γ, which is at least 0. It multiplies the product of the rows.
    coef0 : float, default=0.0
        The constant that is added.
    """

    gamma: float = 1.0
    coef0: float = 0.0
    positive_semidefinite = False

    def _embed(self, X: Matrix) -> Features:
        return ProductFeatures(X, float(self.gamma), float(self.coef0), None)


@dataclass(eq=False, repr=False)
class _DistanceKernel(Kernel):
    gamma: float = 1.0
    _squared: ClassVar[bool] = False

    def _embed(self, X: Matrix) -> Features:
        return DistanceFeatures(X, float(self.gamma), self._squared)

    def _between(self, A: Matrix, B: Matrix) -> Array:
        if not (isinstance(A, np.ndarray) and isinstance(B, np.ndarray)):
            return super()._between(A, B)
        if A.shape[1] != B.shape[1]:
            raise ValueError(f"The rows have {A.shape[1]} columns, and the model's {B.shape[1]}.")
        out = np.empty((len(A), len(B)))
        row_distances(np.array(A, np.float64, order="C"), read_only(B), self._squared, out)
        out *= -self.gamma
        return np.exp(out, out=out)


class RBFKernel(_DistanceKernel):
    """k(a, b) = exp(−γ‖a − b‖²).

    Parameters
    ----------
    gamma : float, default=1.0
        γ, which is at least 0. The larger it is, the sooner the kernel falls with distance.

    Examples
    --------
    >>> from tightfit import RBFKernel
    >>> RBFKernel(gamma=0.5)([[0], [1]]).round(2).tolist()
    [[1.0, 0.61], [0.61, 1.0]]
    """

    _squared = True

    def _embed(self, X: Matrix) -> Features:
        features = GaussianFeatures.around(X, self.gamma)
        return features if features.largest_half <= _FLOAT64_EXPONENT else super()._embed(X)

    def _embed_quickly(self, X: Matrix) -> Features | None:
        features = GaussianFeatures.around(X, self.gamma, np.float32)
        return features if features.largest_half <= _FLOAT32_EXPONENT else None

    def _own_matrix(self, X: Matrix) -> tuple[Array, float]:
        if not isinstance(X, np.ndarray):
            return super()._own_matrix(X)
        # The kernel is a product over the columns, so wide rows need not be copied whole.
        first, *others = column_spans(X)
        K, rounding = super()._own_matrix(X[:, first])
        for columns in others:
            factor, error = super()._own_matrix(X[:, columns])
            K, rounding = np.multiply(K, factor, out=K), rounding + error + EPS
        return K, rounding


class LaplacianKernel(_DistanceKernel):
    """k(a, b) = exp(−γ‖a − b‖₁).

    Parameters
    ----------
    gamma : float, default=1.0
        γ, which is at least 0. The larger it is, the sooner the kernel falls with distance.
    """


@dataclass(eq=False, repr=False)
class ScaledKernel(Kernel):
    """k(a, b) = factor·kernel(a, b), for a factor of at least 0. `factor * kernel` makes one.

    Parameters
    ----------
    kernel : kernel object
        The kernel to scale.
    factor : float
        What its values are multiplied by.
    """

    kernel: Kernel
    factor: float

    @property
    def positive_semidefinite(self) -> bool:
        return self.factor >= 0 and self.kernel.positive_semidefinite

    def _embed(self, X: Matrix) -> Features:
        return CombinedFeatures((self.kernel._embed(X),), factor=float(self.factor))

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(np.sqrt(self.factor) * self.kernel._lengths(X))


@dataclass(eq=False, repr=False)
class _PairOfKernels(Kernel):
    first: Kernel
    second: Kernel

    @property
    def positive_semidefinite(self) -> bool:
        return self.first.positive_semidefinite and self.second.positive_semidefinite


class SumKernel(_PairOfKernels):
    """k(a, b) = first(a, b) + second(a, b). `first + second` makes one.

    Parameters
    ----------
    first, second : kernel object
        The kernels to add.
    """

    def _embed(self, X: Matrix) -> Features:
        return CombinedFeatures((self.first._embed(X), self.second._embed(X)))

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(np.hypot(self.first._lengths(X), self.second._lengths(X)))


class ProductKernel(_PairOfKernels):
    """k(a, b) = first(a, b)·second(a, b). `first * second` makes one.

    Parameters
    ----------
    first, second : kernel object
        The kernels to multiply.
    """

    def _embed(self, X: Matrix) -> Features:
        return CombinedFeatures((self.first._embed(X), self.second._embed(X)), np.multiply)

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(self.first._lengths(X) * self.second._lengths(X))


@dataclass(eq=False, repr=False)
class MatrixKernel(Kernel):
    """k(i, j) = K[i, j], on points that are row numbers: how a given Gram matrix is read."""

    K: Array
    positive_semidefinite = False

    def _embed(self, X: Matrix) -> Features:
        return MatrixFeatures(X, self.K)

    def _lengths(self, X: Matrix) -> Array:
        return np.asarray(np.sqrt(np.abs(self.K.diagonal()[X[:, 0].astype(np.intp)]), dtype=float))


NAMED_KERNELS: dict[str, Any] = {
    "linear": LinearKernel,
    "poly": PolynomialKernel,
    "polynomial": PolynomialKernel,
    "rbf": RBFKernel,
    "sigmoid": SigmoidKernel,
    "laplacian": LaplacianKernel,
}


def named_kernel(name: str, **parameters: Any) -> Kernel:
    """The kernel of this name, with those of the parameters that it takes."""
    kind = NAMED_KERNELS[name]
    kernel: Kernel = kind(**{key: parameters[key] for key in vars(kind())})
    kernel._check_state()
    return kernel
