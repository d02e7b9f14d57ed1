"""Dense and sparse rows in one form, so that a compiled loop over them is written once."""

import numpy as np

from tightfit.core.compile.arrays import read_only
from tightfit.core.types import Array, Matrix

# Row i is values[starts[i]:starts[i + 1]], in the same stretch of `columns`. Dense rows list none.
FlatRows = tuple[Array, Array, Array]

_NO_COLUMNS = np.empty(0, np.uint32)


def flat_rows(X: Matrix) -> FlatRows:
    """(values, columns, starts) of an array or a CSR matrix, as views where that is possible."""
    if isinstance(X, np.ndarray):
        values, columns, starts = X.ravel(), _NO_COLUMNS, np.arange(len(X) + 1) * X.shape[1]
    else:
        # Unsigned indices spare compiled code its test for negative ones.
        values, starts = X.data, X.indptr.astype(np.int64)
        columns = X.indices.view(np.uint32 if X.indices.itemsize == 4 else np.uint64)
        columns = columns.astype(np.uint32, copy=False) if X.shape[1] < 2**32 else columns
    return read_only(values), read_only(columns), starts
