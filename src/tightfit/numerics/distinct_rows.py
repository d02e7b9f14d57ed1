"""Finding identical rows, in an order that depends on their contents alone."""

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix

_BLOCK_ENTRIES = 1 << 16
_ODD = np.uint64(0x9E3779B97F4A7C15)


def distinct_rows(X: Matrix) -> tuple[Array, Array]:
    """(first, group): X[first] are the distinct rows, and X[i] equals X[first[group[i]]].

    Shuffling or repeating the rows of X leaves X[first] as it is.
    """
    _, first, group = np.unique(_hashes(X), return_index=True, return_inverse=True)
    copies = np.flatnonzero(first[group] != np.arange(len(group)))
    impostors = copies[~_equal(X, copies, X, first[group[copies]])]
    group[impostors] = len(first) + np.arange(len(impostors))
    return np.concatenate([first, impostors]), group


def locate_rows(wanted: Matrix, X: Matrix) -> Array:
    """For each wanted row, the position of an identical row of X, or −1."""
    hashes = _hashes(X)
    order = np.argsort(hashes)
    found = order[np.searchsorted(hashes, _hashes(wanted), sorter=order).clip(max=len(order) - 1)]
    return np.where(_equal(wanted, np.arange(len(found)), X, found), found, -1)


def _hashes(X: Matrix) -> Array:
    """A sum over the non-zero entries, so that sparse and dense, float32 and float64 agree."""
    if sparse.issparse(X):
        terms = _scramble(X.data) * _column_factors(X.indices)
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        return np.asarray(np.diff(running[X.indptr]))
    factors = _column_factors(np.arange(X.shape[1]))
    return np.concatenate([_scramble(X[rows]) @ factors for rows in _blocks(len(X), X)])


def _scramble(values: Array) -> Array:
    # Adding 0.0 turns −0.0 into 0.0, whose bits stay zero below.
    bits: Array = np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= _ODD
    bits ^= bits >> np.uint64(29)
    return bits


def _column_factors(columns: Array) -> Array:
    return np.asarray(_scramble(columns + 1.0) | np.uint64(1))


def _equal(A: Matrix, a_rows: Array, B: Matrix, b_rows: Array) -> Array:
    if sparse.issparse(A) or sparse.issparse(B):
        differences = sparse.csr_array(A[a_rows]) != sparse.csr_array(B[b_rows])
        return np.asarray(np.diff(differences.indptr) == 0)
    return np.concatenate(
        [(A[a_rows[part]] == B[b_rows[part]]).all(axis=1) for part in _blocks(len(a_rows), A)]
    )


def _blocks(n_rows: int, X: Array) -> list[slice]:
    return spans(n_rows, _BLOCK_ENTRIES // X.shape[1])
