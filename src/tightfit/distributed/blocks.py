"""Dask's arrays and frames as matching blocks of rows, and one pass over them.

A pass takes a function of each block, and merges the results pairwise. What is kept between
passes is a task's result, so Dask can redo a lost worker's share from the data's own graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NoReturn, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_X_y

from tightfit.core.blas import blas_threads
from tightfit.core.data import TrainingData, check_weights
from tightfit.core.names import require_extra
from tightfit.core.progress import Progress
from tightfit.core.sparse import canonical, check_sparse
from tightfit.core.types import Array, Data

Target = Literal["numbers", "labels", "none"]

_FLOATS = (np.float64, np.float32)
_CUT_ALIKE = "Take them from one frame, or give them the same chunks."
# The sizes of some blocks, their checksums, and the result over those with rows that count.
_Partial = tuple[list[int], Array | float, Any]

_FAN_IN = 8
# Sums of a block's positive terms, taken in two orders, differ by far less than this share.
_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Block(TrainingData):
    """Checked rows with weights above zero, and their `places` in the block of this `number`."""

    number: int
    places: Array

    def select(self, rows: Array) -> Self:
        return replace(super().select(rows), places=self.places[rows])


def is_frame(data: Data) -> bool:
    """Whether this is a Dask frame or series."""
    return hasattr(data, "map_partitions") and hasattr(data, "index")


def in_row_blocks(X: Data) -> Data:
    """X, if it is a Dask table, with each block holding whole rows."""
    require_extra("distributed", "tightfit.distributed")
    if not (is_frame(X) or _is_array(X)):
        raise TypeError(
            f"X must be a Dask array or frame, not {type(X).__name__}. For rows in this process's "
            "memory use the estimator's own methods, or wrap them with dask.array.from_array."
        )
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns; got {X.ndim}.")
    if not is_frame(X) and np.isnan(X.shape[1]):
        raise ValueError("The number of X's columns is unknown. Call X.compute_chunk_sizes().")
    return X if is_frame(X) else X.rechunk({1: -1})


def no_rows(X: Data) -> Data:
    """A table in memory with the columns of X."""
    if not is_frame(X):
        return np.empty((0, X.shape[1]))
    from dask.dataframe.utils import make_meta

    return make_meta(X)


def columns_of(data: Data) -> Any:
    """The names of a frame's columns, or an array's shape without its rows."""
    if getattr(data, "ndim", 0) == 2 and hasattr(data, "columns"):
        return list(data.columns)
    return () if data is None or is_frame(data) else np.shape(data)[1:]


def require_columns(name: str, block: Data, declared: Any) -> None:
    """Dask takes a table's columns from its first file, and does not hold the others to them."""
    found = columns_of(block)
    if found != declared and (isinstance(declared, list) or name == "X"):
        raise ValueError(
            f"A block of {name} has the columns {found}, and the table has {declared}. Select "
            "them by name, as in table[names], which gives every block the same order."
        )


def lazy_blocks(X: Data) -> list[Any]:
    """One delayed value for each block of rows."""
    # Optimising would join a frame's partitions by its width, and so differently for X and for y.
    blocks = X.to_delayed(optimize_graph=False)
    return list(blocks.ravel() if _is_array(X) else blocks)


def _matching_blocks(X: Data, other: Data, name: str) -> list[Any]:
    """The blocks of y or of the weights, cut as those of X are."""
    if other is None:
        return [None] * X.npartitions
    if not is_frame(other):
        other = _cut_like(X, other, name)
    if other.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions:,} blocks of rows, and {name} has {other.npartitions:,}. "
            f"{_CUT_ALIKE}"
        )
    return lazy_blocks(other)


def _read_block(number: int, X: Data, y: Data, weight: Data, job: "_Job") -> Block | None:
    """A block's rows that count, if it has any."""
    n_rows, target = X.shape[0], job.target
    for name, other in (("y", y), ("sample_weight", weight)):
        if other is not None and other.shape[0] != n_rows:
            raise ValueError(
                f"Block {number} has {n_rows:,} rows of X and {len(other):,} of {name}. "
                + _CUT_ALIKE
            )
        if hasattr(X, "iloc") and hasattr(other, "iloc") and not X.index.equals(other.index):
            raise ValueError(
                f"In block {number}, X and {name} have different indexes. {_CUT_ALIKE}"
            )
    if not n_rows or (weight is not None and not np.asarray(weight).any()):
        return None
    if hasattr(y, "isna") and np.any(y.isna().to_numpy()):
        raise ValueError("y has a missing value. Drop those rows, with table.dropna().")
    check_sparse(X)
    if hasattr(X, "iloc") and not job.reader:
        _require_numbers(X)
    if target == "none":
        X = check_array(X, "csr", dtype=_FLOATS, order="C", input_name="X")
        y = np.empty((n_rows, 0))
    else:
        options = {"multi_output": target == "numbers", "ensure_all_finite": not job.reader}
        X = job.reader(X) if job.reader else X
        X, y = check_X_y(X, y, "csr", dtype=_FLOATS, order=None if job.reader else "C", **options)
    if target == "numbers":
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    weight = check_weights(weight, n_rows)
    return Block(canonical(X), y, weight, weight, number=number, places=np.arange(n_rows)).present()


def _require_numbers(frame: Data) -> None:
    for name in (name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub"):
        try:
            frame[name].astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The column {name!r} does not hold numbers ({error}). Leave it out, or encode it, "
                "as with dask.dataframe.get_dummies. Histogram boosting takes text as it is."
            ) from None


def _is_array(data: Data) -> bool:
    return hasattr(data, "map_blocks")


def _cut_like(X: Data, other: Data, name: str) -> Data:
    import dask.array as da

    known = not is_frame(X) and not np.isnan(X.shape[0])
    if not _is_array(other):
        if not known or np.ndim(other) == 0:
            raise TypeError(
                f"{name} must be a Dask array, series or frame. An array in memory can stand in "
                "only beside a Dask array whose chunk sizes are known."
            )
        other = da.from_array(np.asarray(other), chunks=-1)
    if other.ndim == 2:
        other = other.rechunk({1: -1})
    if not known or np.isnan(other.shape[0]):
        return other
    if other.shape[0] != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]:,} rows, and {name} has {other.shape[0]:,}.")
    return other.rechunk({0: X.chunks[0]})


class BlockedTable:
    """X, y and weights in matching blocks. `sizes` are the blocks' rows, once a pass has run.

    A `reader` turns a block of X into floats, which then need not be finite.
    """

    def __init__(
        self, X: Data, y: Data, weight: Data, target: Target, progress: Progress, reader: Any = None
    ) -> None:
        self._reader = reader
        others = _matching_blocks(X, y, "y"), _matching_blocks(X, weight, "sample_weight")
        self._sources = list(zip(lazy_blocks(X), *others, strict=True))
        self._columns, self._progress = (columns_of(X), columns_of(y)), progress
        self._checksums: Array | float = 0.0
        self.target, self.passes = target, 0
        self.sizes: list[int] = []

    def lazily(self, function: Callable[[Block], Any]) -> list[Any]:
        """A task for each block, which reads it. Together they count as a pass."""
        from dask.delayed import delayed

        self.passes += 1
        self._progress.update(f"pass {self.passes} over {len(self._sources):,} blocks")
        # One task holds the job, so that its arrays are sent once to each worker.
        job = _Job(self.target, self._columns, self._reader, function)
        held, run = delayed(job, traverse=False, pure=False), delayed(_run_on_block, pure=False)
        return [run(held, number, *source) for number, source in enumerate(self._sources)]

    def then(self, function: Callable[..., Any], *earlier: list[Any]) -> list[Any]:
        """A task for each block, on the results of its earlier tasks."""
        from dask.delayed import delayed

        held, run = delayed([function], traverse=False, pure=False), delayed(_go_on, pure=False)
        return [run(held, *parts) for parts in zip(*earlier, strict=True)]

    def kept(self, tasks: list[Any]) -> list[Any]:
        """The same tasks, whose results stay with their workers, in memory or on disk."""
        import dask

        return list(dask.persist(*tasks))

    def total(self, tasks: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
        """The tasks' results, merged in order, if their blocks are as they first were."""
        from dask.delayed import delayed

        join = delayed(partial(_join, merge), pure=False)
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
    reader: Any
    function: Callable[[Block], Any]


def _run_on_block(job: _Job, number: int, X: Data, y: Data, weight: Data) -> _Partial:
    # Dask runs a task on each core. Overflow is left to show in the certificate.
    with blas_threads(1), np.errstate(all="ignore"):
        try:
            if X.shape[0]:
                require_columns("X", X, job.columns[0])
                require_columns("y", y, job.columns[1])
            block = _read_block(number, X, y, weight, job)
        except ValueError as error:
            error.add_note(f"This is in block {number}, counting from 0.")
            raise
        if block is None:
            return [X.shape[0]], 0.0, None
        return [X.shape[0]], _checksums(block), job.function(block)


def _go_on(held: list[Any], *parts: _Partial) -> _Partial:
    sizes, checksums, first = parts[0]
    with np.errstate(all="ignore"):
        return sizes, checksums, None if first is None else held[0](*(part[2] for part in parts))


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
