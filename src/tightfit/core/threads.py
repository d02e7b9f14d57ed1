"""The one home of threads: how many, and the pool that runs kernels."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count

from tightfit.core.blas import blas_threads, confine_this_thread
from tightfit.core.deadline import check_deadline, current_deadline
from tightfit.core.parameters import N_JOBS

T = TypeVar("T")
R = TypeVar("R")

# Multiply-adds that take about as long as it takes to start a thread and wait for it.
_WORTH_A_THREAD = 2e6
# BLAS does not split less work than this among its own threads.
_WORTH_LIMITING_BLAS = 8000


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None is every usable core, -1 too, -2 all but one, and so on."""
    N_JOBS.check("n_jobs", n_jobs)
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores = _usable_cores()
    if n_jobs is not None:
        return max(1, cores + 1 + int(n_jobs))
    # The variable may list one count per level of nesting.
    wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(wanted)) if wanted.isdecimal() and int(wanted) > 0 else cores


@cache
def _usable_cores() -> int:
    """Counting reads several files, which would cost a small fit a tenth of its time."""
    return int(cpu_count())


# A forked worker is often given fewer cores than its parent.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)


class Workers:
    """Runs pieces of work side by side. Get one from `thread_pool`; `Workers()` is serial.

    Cut work into pieces by its size and not by `count`, so that results do not depend on the
    number of threads. Keep a piece under about half a second, or call `checkpoint` inside it, so
    that Ctrl-C answers.
    """

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._executor: ThreadPoolExecutor | None = None
        self._cancelled = False
        self._this_thread = threading.local()
        self._turn = threading.Lock()
        self._deadline = current_deadline()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Results in the order of `items`. Called from inside a piece, it runs serially."""
        pieces, this_thread = list(items), vars(self._this_thread)
        if self.count > 1 and len(pieces) > 1 and not this_thread.get("in_pool"):
            return self._side_by_side(function, pieces)
        with self.aside() if this_thread.get("has_turn") else nullcontext():
            return [self._run(function, piece) for piece in pieces]

    def _side_by_side(self, function: Callable[[T], R], pieces: list[T]) -> list[R]:
        """Each thread, the caller's too, takes the next piece until none is left."""
        waiting = deque(enumerate(pieces))
        results: list[Any] = [None] * len(pieces)
        failures: list[BaseException] = []

        def work() -> None:
            self._this_thread.in_pool = True
            try:
                while True:
                    try:
                        place, piece = waiting.popleft()
                    except IndexError:
                        return
                    results[place] = self._run(function, piece)
            except BaseException as error:
                failures.append(error)
                self._cancelled = True
            finally:
                self._this_thread.in_pool = False

        if self._executor is None:
            self._executor = ThreadPoolExecutor(self.count - 1, "tightfit", confine_this_thread)
        others = [self._executor.submit(work) for _ in range(min(self.count, len(pieces)) - 1)]
        work()
        wait([other for other in others if not other.cancel()])
        self._cancelled = False
        if failures:
            # Later ones were only cancelled by the first. But Ctrl-C is never dropped.
            raise min(failures, key=lambda error: isinstance(error, Exception))
        return results

    @contextmanager
    def taking_turns(self, wanted: bool = True) -> Iterator[None]:
        """Let one piece at a time run this, except while it is in `aside` or in `map`.

        For pieces made of many small NumPy calls. Each of those offers the GIL to another thread,
        and the handovers cost more than the calls.
        """
        with self._turn if wanted else nullcontext():
            self._this_thread.has_turn = wanted
            try:
                yield
            finally:
                self._this_thread.has_turn = False

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Give up the turn, if this thread has it, while a long compiled kernel runs."""
        if not getattr(self._this_thread, "has_turn", False):
            yield
            return
        self._this_thread.has_turn = False
        self._turn.release()
        try:
            yield
        finally:
            self._turn.acquire()
            self._this_thread.has_turn = True

    def checkpoint(self) -> None:
        """Abandon the current piece after an interruption, a failed piece or the deadline."""
        check_deadline(self._deadline)
        if self._cancelled:
            raise CancelledError

    def _run(self, function: Callable[[T], R], piece: T) -> R:
        self.checkpoint()
        return function(piece)

    def _close(self) -> None:
        self._cancelled = True
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)


@contextmanager
def thread_pool(n_jobs: int | None, work: float = math.inf) -> Iterator[Workers]:
    """Workers for one call. BLAS is held to one thread meanwhile, and no thread outlives it.

    `work` is about the number of multiply-adds in the call. Little work gets no threads.
    """
    workers = Workers(thread_count(n_jobs) if work > _WORTH_A_THREAD else 1)
    with blas_threads(1) if work > _WORTH_LIMITING_BLAS else nullcontext():
        try:
            yield workers
        finally:
            workers._close()


def spans(length: int, size: int) -> list[slice]:
    """`range(length)` cut into near-equal slices of at most `size`."""
    count = max(1, -(-length // max(1, size)))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
