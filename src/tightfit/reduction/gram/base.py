"""What kernel PCA and classical MDS share: their axes, and how they place rows along them."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.types import Array, Matrix
from tightfit.neighbors.exact.problem import refutation, unmatched_rows
from tightfit.numerics.eigen.solver import fix_signs, leading_eigenpairs
from tightfit.proof.certificate import Certificate
from tightfit.reduction.base import OTHER_ROWS, Reducer
from tightfit.reduction.gram.problem import CentredGram, coordinates, place


class GramEmbedding(Reducer):
    """The leading eigenvectors of the centred inner products of the training rows."""

    X_fit_: Matrix
    _fitted_shapes: ClassVar = {
        "eigenvalues_": Shape("components"),
        "eigenvectors_": Shape("rows", "components"),
        "gram_means_": Shape("rows"),
    }

    def _gram(self, X: Matrix) -> CentredGram:
        raise NotImplementedError

    def _products(self) -> Callable[[Matrix], Array]:
        """The function that gives new rows' inner products with the training rows."""
        raise NotImplementedError

    def _check(self, gram: CentredGram, tol: float | None) -> Certificate:
        raise NotImplementedError

    def _find_axes(self, X: Matrix, k: int, progress: Progress) -> CentredGram:
        gram = self._gram(X)
        self.eigenvalues_, self.eigenvectors_ = principal_axes(gram, k, progress)
        self.gram_means_ = gram.means
        return gram

    def _training_output(self, X: Matrix) -> Array:
        return coordinates(self.eigenvalues_, self.eigenvectors_)

    def _transform(self, X: Matrix) -> Array:
        products, axes = self._products(), (self.gram_means_, self.eigenvalues_, self.eigenvectors_)
        return self._finite_blocks(X, lambda rows: place(products(rows), *axes))

    def _finite_blocks(self, X: Matrix, function: Callable[[Matrix], Array]) -> Array:
        found = self._by_blocks(X, function, max(256, 2**20 // len(self.gram_means_)))
        if not np.isfinite(found).all():
            raise ValueError("The kernel or the squared distance overflows on these rows.")
        return found

    def _verify(self, X: Matrix, tol: float | None) -> Certificate:
        if not self._precomputed and unmatched_rows((self.X_fit_, X)):
            return refutation(OTHER_ROWS, tol)
        return self._check(self._gram(X if self._precomputed else self.X_fit_), tol)


def principal_axes(gram: CentredGram, k: int, progress: Progress) -> tuple[Array, Array]:
    """The k leading eigenpairs, with fixed signs. Eigenvalues lost in rounding become zero."""
    values, V = leading_eigenpairs(gram.matrix, k, progress)
    return np.where(np.abs(values) <= gram.matrix.error / 4, 0.0, values), fix_signs(V)
