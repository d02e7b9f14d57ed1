"""Work on a data matrix a block of rows at a time, so that it is never copied whole."""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix

T = TypeVar("T")

_ENTRIES_PER_BLOCK = 2**19
# Thinner blocks would starve matrix products.
_FEWEST_ROWS, _ENOUGH_ROWS = 256, 2**12
_MOST_ROWS = 2**14
# Blocks whose results are held at once, per thread.
_WAVE = 8
# A block that is converted to float64 for one product should stay in the processor's cache.
_CACHED_ENTRIES = 2**17


class RowBlocks:
    """The cut of a matrix into blocks. It depends on the matrix alone, not on the thread count."""

    def __init__(self, X: Matrix, workers: Workers) -> None:
        n_rows, n_columns = X.shape
        if not isinstance(X, np.ndarray):
            # Each block returns sums as long as a row, so it must hold more entries than that.
            size = n_rows * max(_ENTRIES_PER_BLOCK, n_columns) // max(X.nnz, 1)
        else:
            fewest = min(_FEWEST_ROWS, 16 * _ENTRIES_PER_BLOCK // n_columns)
            # Narrow blocks have rows enough for a product even where they stay in the cache.
            cached = max(_CACHED_ENTRIES // n_columns, _ENOUGH_ROWS)
            size = min(max(_ENTRIES_PER_BLOCK // n_columns, fewest), cached, _MOST_ROWS)
        self.spans = spans(n_rows, size)
        self.workers = workers
        # The most additions that one term of a sum over all rows goes through.
        self.depth = min(size, n_rows) + len(self.spans)

    def narrowed(self, n_columns: int) -> list[slice]:
        """The usual cut, or a finer one if dense products of this width would be too large."""
        size = max(_FEWEST_ROWS, 2 * _ENTRIES_PER_BLOCK // max(n_columns, 1))
        return self.spans if self.spans[0].stop <= size else spans(self.spans[-1].stop, size)

    def stack(self, function: Callable[[slice], Array]) -> Array:
        """The blocks' results, one below the other."""
        parts = self.map(function)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def map(self, function: Callable[[slice], T], pieces: list[slice] | None = None) -> list[T]:
        """The blocks' results, in order. Overflow is left to show in them as inf or NaN."""

        def quietly(rows: slice) -> T:
            with np.errstate(all="ignore"):
                return function(rows)

        pieces = self.spans if pieces is None else pieces
        return [quietly(pieces[0])] if len(pieces) == 1 else self.workers.map(quietly, pieces)

    def sum(
        self,
        function: Callable[[slice], T],
        merge: Callable[[T, T], T] = operator.add,
        pieces: list[slice] | None = None,
    ) -> T:
        """The blocks' results, merged in order. `pieces` replaces the usual cut."""
        pieces = self.spans if pieces is None else pieces
        if len(pieces) == 1:
            with np.errstate(all="ignore"):
                return function(pieces[0])
        total: list[Any] = []
        size = _WAVE * self.workers.count
        for start in range(0, len(pieces), size):
            total = [reduce(merge, total + self.map(function, pieces[start : start + size]))]
        result: T = total[0]
        return result


def merge_each(*merges: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The merge of two tuples that has one of `merges` for each place."""
    return lambda *pair: tuple(merge(a, b) for merge, a, b in zip(merges, *pair, strict=True))


def dense(block: Matrix) -> Array:
    """A block or a small product as an array."""
    return np.asarray(block.toarray() if sparse.issparse(block) else block)


def entrywise(function: Callable[[Array], Array], X: Matrix) -> Matrix:
    """A `function` that keeps zeros, of each entry. The result shares the indices of CSR X."""
    if not sparse.issparse(X):
        return function(X)
    return sparse.csr_array((function(X.data), X.indices, X.indptr), X.shape)


def scale_rows(block: Matrix, factors: Array) -> Matrix:
    """A copy of `block`, with each row multiplied by its factor."""
    if sparse.issparse(block):
        return sparse.diags_array(factors) @ block
    return block * factors[:, None]


def less_centre(X: Matrix, centre: Array) -> Matrix:
    """A float64 copy of X − centre. Sparse X fills up only where `centre` is not zero."""
    if not sparse.issparse(X):
        return X - centre
    if not centre.any():
        return X.astype(np.float64)
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    return X.astype(np.float64, copy=False) - ones @ sparse.csr_array(centre[None])


def standardised(X: Matrix, shift: Array, scale: Array) -> Matrix:
    """(X − shift) / scale, likewise. Sparse X is CSR."""
    if not sparse.issparse(A := less_centre(X, shift)):
        return A / scale
    A.data /= scale.take(A.indices)
    return A


def centred_product(block: Matrix, centre: Array, directions: Array) -> Array:
    """(block − centre) @ directions. Offsets cancel first, yet a sparse block stays sparse."""
    if not sparse.issparse(block):
        return np.asarray((block - centre) @ directions)
    filled = np.bincount(block.indices, minlength=len(centre)) > block.shape[0] / 2
    near = less_centre(block, centre * filled)
    return np.asarray(near @ directions - (centre * ~filled) @ directions)


def _float64_blocks(X: Matrix, rows: Array | None = None) -> Iterator[tuple[slice, Matrix]]:
    if sparse.issparse(X):
        yield slice(None), (X if rows is None else X[rows]).astype(np.float64, copy=False)
        return
    for part in spans(len(X if rows is None else rows), _CACHED_ENTRIES // X.shape[1]):
        yield part, np.asarray(X[part if rows is None else rows[part]], np.float64)


def row_span(X: Matrix, rows: slice) -> Matrix:
    """X[rows]. A sparse matrix would be copied, even for all of its rows."""
    return X if rows.stop - rows.start == X.shape[0] else X[rows]


def take_rows(X: Matrix, rows: Array) -> Matrix:
    """X[rows]; X itself if that is every row in order."""
    if len(rows) == X.shape[0] and np.array_equal(rows, np.arange(len(rows))):
        return X
    # For narrow rows, `take` is several times faster than indexing.
    return X[rows] if sparse.issparse(X) else X.take(rows, axis=0)


def row_products(X: Matrix, weights: Array) -> Array:
    """X @ weights."""
    return np.concatenate([block @ weights for _, block in _float64_blocks(X)])


def squared_row_norms(X: Matrix) -> Array:
    """‖x‖² for each row."""
    if sparse.issparse(X):
        return np.asarray(
            entrywise(partial(np.square, dtype=float), X.tocsr()) @ np.ones(X.shape[1])
        )
    return np.concatenate([np.einsum("ij,ij->i", B, B) for _, B in _float64_blocks(X)])


def column_products(X: Matrix, coef: Array) -> Array:
    """Xᵀ @ coef."""
    return np.asarray(sum(block.T @ coef[part] for part, block in _float64_blocks(X)))


def combine_rows(X: Matrix, rows: Array, coef: Array, *, centre: bool) -> tuple[Array, Array]:
    """Σ coefᵢ·xᵢ over `rows`, and Σ|coefᵢ|·|xᵢ|. `centre` takes dense rows about the first."""
    total, magnitude = np.zeros(X.shape[1]), np.zeros(X.shape[1])
    origin = X[rows[0]] if centre and len(rows) and not sparse.issparse(X) else None
    for part, block in _float64_blocks(X, rows):
        shifted = block if origin is None else block - origin
        total += shifted.T @ coef[part]
        magnitude += abs(shifted).T @ np.abs(coef[part])
    return total, magnitude


def column_ranges(X: Matrix) -> Array:
    """Each column's largest value less its smallest."""
    return np.asarray(np.subtract(dense(X.max(axis=0)), dense(X.min(axis=0)), dtype=np.float64))
