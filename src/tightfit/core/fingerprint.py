"""Hashes that tell whether rows are those of a fit. They catch mistakes, and are no signature.

Model files hold these fingerprints, so their values must never change.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only_floats
from tightfit.core.compile.random import STRIDE
from tightfit.core.threads import spans, thread_pool
from tightfit.core.types import Array, Matrix

_BLOCK_ENTRIES = 1 << 16
_PIECE_ENTRIES = 1 << 17
_NAN_BITS = np.uint64(0x7FF8000000000000)


def row_keys(X: Matrix, y: Array | None = None, n_jobs: int | None = 1) -> Array:
    """A 64-bit hash of each row with its numeric target or class code.

    Dense or CSR, float32 or float64: equal values give equal keys.
    """
    keys = np.zeros(X.shape[0], np.uint64)
    if sparse.issparse(X):
        _absorb_sparse(
            read_only_floats(X.data), X.indices, X.indptr, _key_of_zeros(X.shape[1]), keys
        )
    elif n_jobs == 1 or X.size <= 4 * _PIECE_ENTRIES:
        _absorb_dense(X, keys)
    else:
        pieces = spans(len(keys), _PIECE_ENTRIES // X.shape[1])
        with thread_pool(n_jobs) as workers:
            workers.map(lambda rows: _absorb_dense(X[rows], keys[rows]), pieces)
    if y is not None:
        _absorb_dense(y.reshape(len(keys), -1), keys)
    return keys


def fingerprint(keys: Array, weight: Array) -> str:
    """A name for weighted rows, from their `row_keys`. It ignores order and rows of weight zero.

    Whole weights and repeated rows state the same objective, so they get the same name.
    """
    return f"{_weighted_total(keys, np.ascontiguousarray(weight, float)):016x}"


def digest(content: Array) -> int:
    """A hash of these bytes, as fast as they can be read. It is never stored."""
    whole = len(content) // 8 * 8
    words = content[:whole].view(np.uint64)
    words.flags.writeable = False
    return int(_mixed_total(words)) ^ int.from_bytes(content[whole:].tobytes())


def _absorb_dense(X: Array, keys: Array) -> None:
    # In blocks, as another type or order has to be copied.
    if X.size <= _BLOCK_ENTRIES:
        _absorb(read_only_floats(X), keys)
        return
    for rows in spans(len(keys), _BLOCK_ENTRIES // X.shape[1]):
        _absorb(read_only_floats(X[rows]), keys[rows])


@lru_cache(maxsize=8)
def _key_of_zeros(width: int) -> np.uint64:
    return np.uint64(_zeros_total(width))


@jit(allocates=False)
def _absorb(values: Array, keys: Array) -> None:
    for row in range(len(keys)):
        total = keys[row]
        for column in range(values.shape[1]):
            total += _entry_key(np.float64(values[row, column]), column)
        keys[row] = _scramble(total)


@jit(allocates=False)
def _weighted_total(keys: Array, weight: Array) -> Any:
    total, whole = np.uint64(0), True
    for row in range(len(keys)):
        whole &= (weight[row] == np.rint(weight[row])) & (weight[row] < 2.0**53)
    if whole:
        for row in range(len(keys)):
            total += keys[row] * np.uint64(weight[row])
        return total
    for row in range(len(keys)):
        if weight[row] > 0:
            total += _scramble(keys[row] + _entry_key(weight[row], 0))
    return total


@jit(allocates=False)
def _mixed_total(words: Array) -> Any:
    total, factor = np.uint64(0), STRIDE
    for place in range(len(words)):
        # The factor is odd, so a change to any one word changes the total.
        total += (words[place] ^ (words[place] >> np.uint64(32))) * factor
        factor += STRIDE + STRIDE
    return total


@jit(allocates=False)
def _zeros_total(width: int) -> Any:
    total = np.uint64(0)
    for column in range(width):
        total += _entry_key(0.0, column)
    return total


@jit(allocates=False)
def _absorb_sparse(values: Array, columns: Array, starts: Array, zeros: Any, keys: Array) -> None:
    for row in range(len(keys)):
        total = keys[row] + zeros
        for place in range(starts[row], starts[row + 1]):
            at = np.int64(columns[place])
            total += _entry_key(np.float64(values[place]), at) - _entry_key(0.0, at)
        keys[row] = _scramble(total)


@jit(internal=True, allocates=False, inline=True)
def _entry_key(value: Any, column: Any) -> Any:
    # Adding zero turns −0.0 into 0.0.
    bits = np.float64(value + 0.0).view(np.uint64) if value == value else _NAN_BITS
    return _scramble(bits + STRIDE * np.uint64(column + 1))


@jit(internal=True, allocates=False, inline=True)
def _scramble(bits: Any) -> Any:
    bits = (bits ^ (bits >> np.uint64(32))) * STRIDE
    bits = (bits ^ (bits >> np.uint64(29))) * STRIDE
    return bits ^ (bits >> np.uint64(32))
