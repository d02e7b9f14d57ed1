"""The training rows as a kernel sees them, and the settings of a solve on them."""

import hashlib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from tightfit.core.data import TrainingData
from tightfit.core.fingerprint import row_keys
from tightfit.core.parameters import check_max_iter
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.kernels.formulas import Kernel, LinearKernel
from tightfit.numerics.row_blocks import take_rows


@dataclass(frozen=True, kw_only=True)
class KernelData(TrainingData):
    """The rows, and their distinct `points` in an order that their contents decide.

    Fitting on those makes a model the same for shuffled rows, and for a row that is repeated or
    weighted. The i-th of the rows that count is X[counted[i]], and equals points[point_of[i]].
    For `verify`, `basis` holds the model's own points, and basis[j] is points[matches[j]], where
    −1 stands for no match. `definite` says that the kernel is known to be positive semidefinite.
    """

    counted: Array
    points: Matrix
    point_of: Array
    kernel: Kernel = LinearKernel()  # noqa: RUF009, as it has no state
    definite: bool = True
    basis: Matrix = None
    matches: Any = None

    @classmethod
    def of(cls, data: TrainingData, *, merge: bool = True) -> Self:
        """The points of a matrix, or of a plain sequence of objects."""
        counted = np.flatnonzero(data.weight)
        points, point_of = take_rows(data.X, counted), np.arange(len(counted))
        if merge:
            first, point_of = distinct_rows(as_numbers(points))
            points = take_rows(points, first)
        return cls(**vars(data), counted=counted, points=points, point_of=point_of)

    @cached_property
    def keys(self) -> Array:
        return row_keys(as_numbers(self.X), self.y)


@dataclass(frozen=True)
class KernelSettings:
    """What a solver needs besides the rows."""

    kernel: Kernel
    definite: bool
    tol: float
    max_iter: int
    workers: Workers
    progress: Progress

    def advice(self, steps: int, otherwise: str) -> str:
        """The likely reason why a fit that took so many steps is not certified."""
        if steps < self.max_iter:
            return otherwise
        return f"The solver used all of max_iter={self.max_iter:,} steps; raise max_iter."


@contextmanager
def solving(model: Any, data: KernelData, tol: float | None = None) -> Iterator[KernelSettings]:
    """Settings for a fit, or with `tol` for `verify`, which the model's max_iter does not bind."""
    default = type(model).max_iter
    limit = check_max_iter(model.max_iter, default) if tol is None else default
    progress = Progress(type(model).__name__, model.verbose)
    with thread_pool(model.n_jobs) as workers:
        yield KernelSettings(data.kernel, data.definite, tol or model.tol, limit, workers, progress)


def are_objects(X: Data) -> bool:
    """Whether X is a plain sequence of things, such as strings, that only a kernel understands."""
    if isinstance(X, list | tuple):
        try:
            return np.asarray(X, dtype=np.float64).ndim != 2
        except (TypeError, ValueError):
            return True
    return getattr(X, "ndim", 1) == 1 and not hasattr(X, "columns")


def as_numbers(X: Matrix) -> Matrix:
    """A matrix as it is. For an array of objects, rows that are equal where the objects are."""
    if X.ndim == 2:
        return X
    digests = b"".join(hashlib.sha256(pickle.dumps(thing)).digest() for thing in X)
    return np.frombuffer(digests, "<u4").reshape(-1, 8).astype(np.float64)


def stack_rows(A: Matrix, B: Matrix) -> Matrix:
    """The rows of A and then those of B; sparse if either is."""
    if sparse.issparse(A) or sparse.issparse(B):
        return sparse.vstack([sparse.csr_array(A), sparse.csr_array(B)], format="csr")
    return np.concatenate([A, B])
