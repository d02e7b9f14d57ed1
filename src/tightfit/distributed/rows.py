"""The one operation on scattered rows: a function of each block, merged pairwise into one result.

Tasks keep nothing between passes, so Dask can redo a lost worker's share from the data's own graph.
"""

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.threads import blas_threads
from tightfit.core.types import Array, Data
from tightfit.distributed.blocks import (
    Block,
    Target,
    columns_of,
    in_row_blocks,
    lazy_blocks,
    matching_blocks,
    read_block,
    require_columns,
)
from tightfit.distributed.fingerprint import fingerprint, require_same_rows
from tightfit.proof.certificate import Certificate

T = TypeVar("T")
Step = Callable[[Block], Block]
# The rows of some blocks, their fingerprint, and the result over those that count, if any does.
_Partial = tuple[list[int], Array | float, Any]

_FAN_IN = 8


class NoRowsError(ValueError):
    """No block has a row that counts."""


@dataclass
class _Log:
    progress: Progress
    passes: int = 0
    sizes: list[int] = field(default_factory=list)
    fingerprint: Array | float = 0.0


class Rows:
    """X, y and weights in matching blocks. Nothing is read until `sum` is called."""

    def __init__(self, X: Data, y: Data, weight: Data, target: Target, progress: Progress) -> None:
        X = in_row_blocks(X)
        others = matching_blocks(X, y, "y"), matching_blocks(X, weight, "sample_weight")
        self._sources = list(zip(lazy_blocks(X), *others, strict=True))
        self._target, self._log = target, _Log(progress)
        self._columns = columns_of(X), columns_of(y)
        self._steps: tuple[Step, ...] = ()
        self.n_blocks = len(self._sources)

    @property
    def sizes(self) -> list[int]:
        """The rows in each block, once a pass has counted them."""
        return self._log.sizes

    def then(self, step: Step) -> Self:
        """These rows, with each block changed by `step` whenever it is read."""
        changed = copy.copy(self)
        changed._steps = (*self._steps, step)
        return changed

    def sum(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = operator.add) -> T:
        """One pass: `function` of each block that has rows, merged in the blocks' order."""
        from dask.delayed import delayed

        log = self._log
        log.passes += 1
        log.progress.update(f"pass {log.passes} over {self.n_blocks:,} blocks")
        # One task holds the job, so that its arrays are sent once to each worker.
        work = _Job(self._target, self._columns, self._steps, function)
        job = delayed(work, traverse=False, pure=False)
        run, join = delayed(_run_on_block, pure=False), delayed(_Join(merge), pure=False)
        tasks = [run(job, number, *source) for number, source in enumerate(self._sources)]
        while len(tasks) > 1:
            tasks = [join(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        sizes, marks, result = tasks[0].compute()
        if not log.sizes:
            log.sizes, log.fingerprint = sizes, marks
        require_same_rows((log.sizes, log.fingerprint), (sizes, marks))
        if result is None:
            raise NoRowsError("X has no rows with a weight above zero.")
        total: T = result
        return total

    def stamped(self, certificate: Certificate) -> Certificate:
        """The certificate, with the rows that it covers and the passes that were made."""
        figures = {"rows": sum(self.sizes), "passes": self._log.passes}
        return replace(certificate, details={**certificate.details, **figures})

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError("A task must not carry the graph of all rows.")


@dataclass(frozen=True)
class _Job:
    target: Target
    columns: tuple[Any, Any]
    steps: tuple[Step, ...]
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
        marks = 0.0 if block is None else fingerprint(block)
        for step in job.steps:
            block = block if block is None else step(block)
            block = block if block is not None and len(block.places) else None
        return [X.shape[0]], marks, None if block is None else job.function(block)


class _Join:
    __name__ = "merge"

    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merge = merge

    def __call__(self, *parts: _Partial) -> _Partial:
        results = [result for *_, result in parts if result is not None]
        with blas_threads(1), np.errstate(all="ignore"):
            total = self._pairwise(results) if results else None
            marks = sum((part[1] for part in parts), 0.0)
        return [size for sizes, *_ in parts for size in sizes], marks, total

    def _pairwise(self, results: Sequence[Any]) -> Any:
        """Rounding then grows only with the logarithm of the number of blocks."""
        half = len(results) // 2
        if not half:
            return results[0]
        return self._merge(self._pairwise(results[:half]), self._pairwise(results[half:]))
