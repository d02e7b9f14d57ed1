"""The lowest eigenvectors of a graph's matrix, after the known one."""

import contextlib
import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tightfit.core.memory import machine_memory, require_memory
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.numerics.eigen.fill import BYTES_PER_ENTRY, factor_entries
from tightfit.numerics.eigen.solver import (
    dense_eigenpairs,
    fix_signs,
    lanczos_eigenpairs,
    leading_eigenpairs,
)
from tightfit.numerics.eigen.symmetric import SparseSymmetric
from tightfit.reduction.manifold.problem.smoothness import FAINT, Smoothness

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
        if invert:
            _require_room(matrix, problem.band, progress)
        above = _SHIFT * matrix.error if invert else None
        V = lanczos_eigenpairs(matrix, k + 1, above, progress)[1]
    else:
        require_memory(40.0 * n * n, f"Finding {k:,} eigenvectors of {n:,} rows", "Ask for fewer.")
        V = leading_eigenpairs(matrix, k + 1, progress)[1]
    # Where eigenvalues are near zero, the known eigenvector comes mixed with the others.
    V = np.linalg.svd(V - trivial @ (trivial.T @ V), full_matrices=False)[0][:, :k]
    values, turn = dense_eigenpairs(V.T @ matrix.times(V), k)
    stretch = problem.stretch[:, None]
    V = _with_faint_nodes(problem, values, V @ turn)
    return (-values).clip(min=0), fix_signs(V * stretch) / stretch


def _require_room(matrix: SparseSymmetric, band: float, progress: Progress) -> None:
    """The factors are about as large as the band or smaller. Only near the limit is it counted."""
    if 4 * BYTES_PER_ENTRY * matrix.order * band > machine_memory():
        progress.say("measuring the factors")
        require_memory(
            BYTES_PER_ENTRY * factor_entries(matrix.A),
            f"Factorising the graph of {matrix.order:,} rows",
            "Fit a sample and transform the rest, or use Isomap with n_landmarks.",
        )


def _with_faint_nodes(problem: Smoothness, values: Array, V: Array) -> Array:
    """V with the entries that are lost in its rounding found again from their own equations."""
    faint = np.flatnonzero(problem.trivial < FAINT)
    if not len(faint):
        return V
    walk = problem.walk(faint)
    for value, v in zip(values, V.T, strict=True):
        lost = abs(v[faint]) < FAINT
        nodes, places = faint[lost], v / problem.trivial
        places[nodes] = 0.0
        own = sparse.csc_array(value * sparse.eye_array(len(nodes)) - walk[lost][:, nodes])
        # If these equations are singular, the checker judges the entries as they are.
        with contextlib.suppress(RuntimeError):
            v[nodes] = splu(own).solve(walk[lost] @ places) * problem.trivial[nodes]
    return V
