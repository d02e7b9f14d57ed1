"""The lowest eigenvectors of a graph's matrix, after the known one."""

import math

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.numerics.eigen_solver import (
    dense_eigenpairs,
    fix_signs,
    lanczos_eigenpairs,
    leading_eigenpairs,
)
from tightfit.numerics.symmetric import SparseSymmetric
from tightfit.reduction.smooth_problem import Smoothness

# A graph whose band is below this many √n is a curve or a surface, or nearly so.
_THIN = 6.0
# Far enough above rounding to factorise, and below the eigenvalues that can be told apart.
_SHIFT = 2**12


def smoothest(
    problem: Smoothness, k: int, crowded: bool, progress: Progress
) -> tuple[Array, Array]:
    """Up to k eigenpairs of M, rising, with signs fixed by the places that they give.

    Eigenvalues that are `crowded` near zero are separated by iterating with the inverse. Those of
    a thin graph always are, and its factors are small.
    """
    matrix, trivial, n = problem.matrix, problem.trivial[:, None], problem.matrix.order
    k = min(k, n - 1)
    if not k:
        return np.zeros(0), np.zeros((n, 0))
    if isinstance(matrix, SparseSymmetric) and 4 * k < n:
        invert = crowded or problem.band < _THIN * math.sqrt(n)
        above = _SHIFT * matrix.error if invert else None
        V = lanczos_eigenpairs(matrix, k + 1, above, progress)[1]
    else:
        V = leading_eigenpairs(matrix, k + 1, progress)[1]
    # Where eigenvalues are near zero, the known eigenvector comes mixed with the others.
    V = np.linalg.svd(V - trivial @ (trivial.T @ V), full_matrices=False)[0][:, :k]
    values, turn = dense_eigenpairs(V.T @ matrix.times(V), k)
    stretch = problem.stretch[:, None]
    return (-values).clip(min=0), fix_signs(V @ turn * stretch) / stretch
