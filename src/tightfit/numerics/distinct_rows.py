"""Finding identical rows, in an order that depends on their contents alone."""

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.fingerprint import row_keys
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.flat_rows import FlatRows, flat_rows

_BLOCK_ENTRIES = 1 << 16


def distinct_rows(X: Matrix) -> tuple[Array, Array]:
    """(first, group): X[first] are the distinct rows, and X[i] equals X[first[group[i]]].

    Shuffling or repeating the rows of X leaves X[first] as it is.
    """
    keys = row_keys(X)
    order = np.argsort(keys)
    fresh, group = np.ones(len(keys), bool), np.empty(len(keys), np.intp)
    keys = keys[order]
    fresh[1:] = keys[1:] != keys[:-1]
    group[order] = np.cumsum(fresh) - 1
    if fresh.all():
        return order, group
    first = np.minimum.reduceat(order, np.flatnonzero(fresh))
    copies = np.flatnonzero(first[group] != np.arange(len(group)))
    impostors = copies[~_equal(X, copies, X, first[group[copies]])]
    group[impostors] = len(first) + np.arange(len(impostors))
    return np.concatenate([first, impostors]), group


def locate_rows(wanted: Matrix, X: Matrix) -> Array:
    """For each wanted row, the position of an identical row of X, or −1."""
    hashes = row_keys(X)
    order = np.argsort(hashes)
    found = order[np.searchsorted(hashes, row_keys(wanted), sorter=order).clip(max=len(order) - 1)]
    return np.where(_equal(wanted, np.arange(len(found)), X, found), found, -1)


def _equal(A: Matrix, a_rows: Array, B: Matrix, b_rows: Array) -> Array:
    if sparse.issparse(A) or sparse.issparse(B):
        equal = np.empty(len(a_rows), bool)
        A, B = (flat_rows(M if sparse.issparse(M) else sparse.csr_array(M)) for M in (A, B))
        _compare(A, a_rows, B, b_rows, equal)
        return equal
    parts = spans(len(a_rows), _BLOCK_ENTRIES // A.shape[1])
    return np.concatenate([(A[a_rows[part]] == B[b_rows[part]]).all(axis=1) for part in parts])


@jit(allocates=False)
def _compare(A: FlatRows, a_rows: Array, B: FlatRows, b_rows: Array, equal: Array) -> None:
    """Sparse rows are equal if they list the same entries in order, leaving stored zeros aside."""
    for k in range(len(equal)):
        p, p_end = A[2][a_rows[k]], A[2][a_rows[k] + 1]
        q, q_end = B[2][b_rows[k]], B[2][b_rows[k] + 1]
        while True:
            if p < p_end and A[0][p] == 0:
                p += 1
            elif q < q_end and B[0][q] == 0:
                q += 1
            elif p < p_end and q < q_end and A[1][p] == B[1][q] and A[0][p] == B[0][q]:
                p, q = p + 1, q + 1
            else:
                break
        equal[k] = p == p_end and q == q_end
