"""One pass over a Dask table: a function of each block, merged pairwise into one result.

Tasks keep nothing between passes, so Dask can redo a lost worker's share from the data's own graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from tightfit.core.blas import blas_threads
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.distributed.blocks import (
    Block,
    Target,
    columns_of,
    lazy_blocks,
    matching_blocks,
    read_block,
    require_columns,
)

# The sizes of some blocks, their checksums, and the result over those with rows that count.
_Partial = tuple[list[int], Array | float, Any]

_FAN_IN = 8
# Sums of a block's positive terms, taken in two orders, differ by far less than this share.
_ROUNDING = 1e-9


class BlockedTable:
    """X, y and weights in matching blocks. `sizes` are the blocks' rows, once a pass has run."""

    def __init__(self, X: Data, y: Data, weight: Data, target: Target, progress: Progress) -> None:
        others = matching_blocks(X, y, "y"), matching_blocks(X, weight, "sample_weight")
        self._sources = list(zip(lazy_blocks(X), *others, strict=True))
        self._columns, self._progress = (columns_of(X), columns_of(y)), progress
        self._checksums: Array | float = 0.0
        self.target, self.passes = target, 0
        self.sizes: list[int] = []

    def run(self, function: Callable[[Block], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """The blocks' results, merged in order. None stands for no result."""
        from dask.delayed import delayed

        self.passes += 1
        self._progress.update(f"pass {self.passes} over {len(self._sources):,} blocks")
        # One task holds the job, so that its arrays are sent once to each worker.
        job = delayed(_Job(self.target, self._columns, function), traverse=False, pure=False)
        run, join = delayed(_run_on_block, pure=False), delayed(partial(_join, merge), pure=False)
        tasks = [run(job, number, *source) for number, source in enumerate(self._sources)]
        while len(tasks) > 1:
            tasks = [join(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        sizes, checksums, result = tasks[0].compute()
        if not self.sizes:
            self.sizes, self._checksums = sizes, checksums
        same = np.allclose(self._checksums, checksums, rtol=_ROUNDING, atol=1e-290, equal_nan=True)
        if sizes != self.sizes or not same:
            raise ValueError(
                f"The blocks changed {'their values' if sizes == self.sizes else 'size'} between "
                "two passes, so no certificate could speak of them. Leave the files alone during "
                "a fit, and seed or persist whatever is random."
            )
        return result

    def __reduce__(self) -> NoReturn:
        raise TypeError("A task must not carry the graph of all rows.")


@dataclass(frozen=True)
class _Job:
    target: Target
    columns: tuple[Any, Any]
    function: Callable[[Block], Any]


def _run_on_block(job: _Job, number: int, X: Data, y: Data, weight: Data) -> _Partial:
    # Dask runs a task on each core. Overflow is left to show in the certificate.
    with blas_threads(1), np.errstate(all="ignore"):
        try:
            if X.shape[0]:
                require_columns("X", X, job.columns[0])
                require_columns("y", y, job.columns[1])
            block = read_block(number, X, y, weight, job.target)
        except ValueError as error:
            error.add_note(f"This is in block {number}, counting from 0.")
            raise
        if block is None:
            return [X.shape[0]], 0.0, None
        return [X.shape[0]], _checksums(block), job.function(block)


def _checksums(block: Block) -> Array:
    """The sum of the weights, and the weighted squares of each column of X and of a numeric y.

    These are sums, and no hash: a shuffle may order a block's rows differently each time, and
    another worker may round a derived column differently.
    """
    X, weight = block.X, block.weight
    if sparse.issparse(X):
        squares = weight @ X.astype(np.float64).power(2)
    else:
        squares = np.einsum("i,ij,ij->j", weight, X, X)
    y = np.square(block.y, dtype=np.float64) if block.y.dtype.kind in "biuf" else weight
    return np.hstack([weight.sum(), squares, weight @ y])


def _join(merge: Callable[[Any, Any], Any], *parts: _Partial) -> _Partial:
    results = [result for *_, result in parts if result is not None]
    with blas_threads(1), np.errstate(all="ignore"):
        total = _pairwise(merge, results) if results else None
        checksums = sum((part[1] for part in parts), 0.0)
    return [size for sizes, *_ in parts for size in sizes], checksums, total


def _pairwise(merge: Callable[[Any, Any], Any], results: Sequence[Any]) -> Any:
    """Rounding then grows only with the logarithm of the number of blocks."""
    half = len(results) // 2
    if not half:
        return results[0]
    return merge(_pairwise(merge, results[:half]), _pairwise(merge, results[half:]))
