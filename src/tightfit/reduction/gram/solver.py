"""The axes of a centred matrix of inner products."""

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.numerics.eigen.solver import fix_signs, leading_eigenpairs
from tightfit.reduction.gram.problem import CentredGram


def principal_axes(
    gram: CentredGram, k: int, progress: Progress | None = None
) -> tuple[Array, Array]:
    """The k leading eigenpairs, with fixed signs. Eigenvalues lost in rounding become zero."""
    values, V = leading_eigenpairs(gram.matrix, k, progress)
    return np.where(np.abs(values) <= gram.matrix.error / 4, 0.0, values), fix_signs(V)
