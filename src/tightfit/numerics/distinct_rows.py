"""Finding identical rows, in an order that depends on their contents alone."""

import numpy as np
from scipy import sparse

from tightfit.core.fingerprint import row_keys
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix

_BLOCK_ENTRIES = 1 << 16


def distinct_rows(X: Matrix) -> tuple[Array, Array]:
    """(first, group): X[first] are the distinct rows, and X[i] equals X[first[group[i]]].

    Shuffling or repeating the rows of X leaves X[first] as it is.
    """
    _, first, group = np.unique(row_keys(X), return_index=True, return_inverse=True)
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
        differences = sparse.csr_array(A[a_rows]) != sparse.csr_array(B[b_rows])
        return np.asarray(np.diff(differences.indptr) == 0)
    parts = spans(len(a_rows), _BLOCK_ENTRIES // A.shape[1])
    return np.concatenate([(A[a_rows[part]] == B[b_rows[part]]).all(axis=1) for part in parts])
