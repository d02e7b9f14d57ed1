"""The columns of a sparse matrix: leaving out the empty ones, and centring the full ones."""

import numpy as np
from scipy import sparse

from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import less_centre


def used_columns(X: Matrix, also: Array | None = None) -> tuple[Array, Matrix]:
    """The columns of CSR X that hold an entry or are in `also`, in order, and X with those alone.

    The narrow matrix shares its values with X.
    """
    listed = X.indices if also is None else np.concatenate([X.indices, also])
    if X.shape[1] > 32 * len(listed):
        used, places = np.unique(listed, return_inverse=True)
        places = places[: len(X.indices)].astype(X.indices.dtype)
    else:
        marks, place_of = np.zeros(X.shape[1], bool), np.empty(X.shape[1], X.indices.dtype)
        marks[listed] = True
        used = np.flatnonzero(marks)
        place_of[used] = np.arange(len(used))
        places = place_of.take(X.indices)
    return used, sparse.csr_array((X.data, places, X.indptr), (X.shape[0], len(used)))


def without_offsets(X: Matrix, mean: Array, variance: Array) -> tuple[Matrix, Array]:
    """Sparse X less the means that exceed their column's spread, and the means that are left.

    Those would cancel in a product. Their columns are over half full, so X stays sparse.
    """
    near = np.abs(mean) > np.sqrt(variance)
    return (less_centre(X, mean * near), mean * ~near) if near.any() else (X, mean)
