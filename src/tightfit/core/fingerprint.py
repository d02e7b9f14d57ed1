"""Hashes that tell whether rows are those of a fit. They catch mistakes, and are no signature.

Model files hold these fingerprints, so their values must never change.
"""

from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.random import STRIDE
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix

_BLOCK_ENTRIES = 1 << 16
_NAN_BITS = np.uint64(0x7FF8000000000000)


def row_keys(X: Matrix, y: Array | None = None) -> Array:
    """A 64-bit hash of each row with its numeric target or class code.

    Dense or CSR, float32 or float64: equal values give equal keys.
    """
    keys = np.zeros(X.shape[0], np.uint64)
    parts: list[Matrix] = [X] if y is None else [X, y.reshape(len(keys), -1)]
    for part in parts:
        if sparse.issparse(part):
            _absorb_sparse(_floats(part.data), part.indices, part.indptr, part.shape[1], keys)
            continue
        for rows in spans(len(keys), _BLOCK_ENTRIES // max(part.shape[1], 1)):
            _absorb(_floats(part[rows]), keys[rows])
    return keys


def fingerprint(keys: Array, weight: Array) -> str:
    """A name for weighted rows, from their `row_keys`. It ignores order and rows of weight zero.

    Whole weights and repeated rows state the same objective, so they get the same name.
    """
    if weight.max() < 2**53 and (weight == np.rint(weight)).all():
        terms = keys * weight.astype(np.uint64)
    else:
        terms = keys[weight > 0]
        _absorb(_floats(weight[weight > 0, None]), terms)
    return f"{int(terms.sum()):016x}"


def _floats(values: Array) -> Array:
    """A view or copy of one of two types, so that the kernels compile at most twice."""
    view = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else float).view()
    view.flags.writeable = False
    return view


@jit(allocates=False)
def _absorb(values: Array, keys: Array) -> None:
    for row in range(len(keys)):
        total = keys[row]
        for column in range(values.shape[1]):
            total += _entry_key(np.float64(values[row, column]), column)
        keys[row] = _scramble(total)


@jit(allocates=False)
def _absorb_sparse(values: Array, columns: Array, starts: Array, width: int, keys: Array) -> None:
    zeros = np.uint64(0)
    for column in range(width):
        zeros += _entry_key(0.0, column)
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
