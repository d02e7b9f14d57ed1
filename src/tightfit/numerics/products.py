"""Float64 products with a data matrix, which never copy float32 data whole."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix

_BLOCK_ENTRIES = 1 << 17


def _blocks(X: Matrix, rows: Array | None = None) -> Iterator[tuple[slice, Matrix]]:
    if sparse.issparse(X):
        yield slice(None), (X if rows is None else X[rows]).astype(np.float64, copy=False)
        return
    for part in spans(len(X if rows is None else rows), _BLOCK_ENTRIES // X.shape[1]):
        yield part, np.asarray(X[part if rows is None else rows[part]], np.float64)


def take_rows(X: Matrix, rows: Array) -> Matrix:
    """X[rows]; X itself if that is every row in order."""
    if len(rows) == X.shape[0] and np.array_equal(rows, np.arange(len(rows))):
        return X
    # For narrow rows, `take` is several times faster than indexing.
    return X[rows] if sparse.issparse(X) else X.take(rows, axis=0)


def row_products(X: Matrix, weights: Array) -> Array:
    """X @ weights."""
    return np.concatenate([block @ weights for _, block in _blocks(X)])


def absolute_product(X: Matrix, weights: Array) -> Array:
    """|X| @ |weights|, which the rounding error of X @ weights is relative to."""
    return np.concatenate([abs(block) @ np.abs(weights) for _, block in _blocks(X)])


def squared_row_norms(X: Matrix) -> Array:
    """‖x‖² for each row."""
    return np.concatenate([(block * block).sum(axis=1) for _, block in _blocks(X)])


def column_products(X: Matrix, coef: Array) -> Array:
    """Xᵀ @ coef."""
    return np.asarray(sum(block.T @ coef[part] for part, block in _blocks(X)))


def column_sums(X: Matrix, rows: Array, coef: Array, *, centre: bool) -> tuple[Array, Array]:
    """Σ coefᵢ·xᵢ over `rows`, and Σ|coefᵢ|·|xᵢ|. `centre` takes dense rows about the first."""
    total, magnitude = np.zeros(X.shape[1]), np.zeros(X.shape[1])
    origin = X[rows[0]] if centre and len(rows) and not sparse.issparse(X) else None
    for part, block in _blocks(X, rows):
        shifted = block if origin is None else block - origin
        total += shifted.T @ coef[part]
        magnitude += abs(shifted).T @ np.abs(coef[part])
    return total, magnitude


def column_ranges(X: Matrix) -> Array:
    """Each column's largest value less its smallest."""
    highest, lowest = X.max(axis=0), X.min(axis=0)
    if sparse.issparse(X):
        highest, lowest = highest.toarray(), lowest.toarray()
    return np.asarray(np.subtract(highest, lowest, dtype=np.float64))
