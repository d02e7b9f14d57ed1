"""How much memory the factors of a sparse symmetric matrix will take, before they are computed."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from tightfit.core.compile import jit
from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen.symmetric import SYMMETRIC_LU

# A value and an index in each of L and U, and SuperLU's room to grow.
BYTES_PER_ENTRY = 32.0


def factor_entries(A: Matrix) -> int:
    """The entries on and below L's diagonal, in the order that `SparseSymmetric` factorises in."""
    # SciPy gives the order only with factors. Those of a nearly diagonal matrix cost nothing.
    pattern = sparse.csc_array(A != 0) * 1e-30 + sparse.eye_array(A.shape[0], format="csc")
    order = np.argsort(spilu(pattern, drop_tol=1.0, fill_factor=1, **SYMMETRIC_LU).perm_c)
    pattern = sparse.csr_array(pattern)[order][:, order]
    parents, seen = np.full((2, len(order)), -1)
    starts, columns = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)
    return sum(_row_entries(starts, columns, row, parents, seen) for row in range(len(order)))


@jit
def _row_entries(starts: Array, columns: Array, row: int, parents: Array, seen: Array) -> int:
    """A row of L holds the paths from that row's entries of A up the elimination tree."""
    count, seen[row] = 1, row
    for entry in range(starts[row], starts[row + 1]):
        node = columns[entry]
        while node < row and seen[node] != row:
            if parents[node] < 0:
                parents[node] = row
            count, seen[node] = count + 1, row
            node = parents[node]
    return count
