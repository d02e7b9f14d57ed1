"""`--scheduler`: the folds of each trial as tasks on a Dask cluster."""

import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from tightfit.auto.dataset import Dataset
from tightfit.auto.folds import Split
from tightfit.auto.trial import Fold, LocalRunner, Outcome, Runner, Trial
from tightfit.core.deadline import OutOfTimeError, time_limit
from tightfit.core.extras import require_extra

# The seconds that a scheduler may take to answer, and may be without workers.
ANSWER_WITHIN = 10.0
PATIENCE = 10.0


@contextmanager
def runner_at(address: str | None, data: Dataset, splits: Sequence[Split]) -> Iterator[Runner]:
    """A runner on the cluster whose scheduler has this address; without one, on this machine."""
    local = LocalRunner(data, splits)
    if address is None:
        yield local
        return
    with _connect(address) as client:
        yield ClusterRunner(client, local, len(splits))


def _connect(address: str) -> Any:
    try:
        require_extra("distributed", "--scheduler")
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from None
    from distributed import Client

    if not address.rpartition(":")[2].isdecimal():
        raise ValueError(f"--scheduler takes an address such as tcp://HOST:8786; got {address!r}.")
    try:
        # `distributed.wait` works only through the default client, which this one becomes.
        return Client(address, timeout=ANSWER_WITHIN)
    except OSError:
        raise ValueError(
            f"No Dask scheduler answered at {address!r} within {ANSWER_WITHIN:g} s. Check the "
            "address that 'dask scheduler' printed, or leave --scheduler out."
        ) from None


class ClusterRunner:
    """Keeps one fold running on each of the workers' threads.

    A fold is sent only when a thread is free, so that its time limit needs no shared clock.
    """

    def __init__(self, client: Any, local: LocalRunner, n_folds: int) -> None:
        self._client, self._local, self._n_folds = client, local, n_folds
        self._folds: dict[str, list[Any]] = {}
        self._any_succeeded = False

    def run(self, trials: Sequence[Trial], seconds: Callable[[], float]) -> Iterator[Trial]:
        waiting = deque((trial, k) for trial in trials for k in range(self._n_folds))
        running: set[Any] = set()
        started: dict[Trial, list[Any]] = {}
        deadline = math.inf
        while waiting or started:
            threads = self._threads()
            while waiting and len(running) < threads:
                trial, k = waiting[0]
                if k == 0:
                    # Until a trial has a score there is no limit, which only one at a time may use.
                    if started and not self._any_succeeded:
                        break
                    deadline, started[trial] = time.monotonic() + seconds(), []
                waiting.popleft()
                started[trial].append(self._start(trial, k, deadline - time.monotonic()))
                running |= set(started[trial][-1:]) - {None}
            running = _unfinished(running)
            for trial, futures in list(started.items()):
                if len(futures) == self._n_folds and running.isdisjoint(futures):
                    yield self._finish(trial, started.pop(trial))

    def _start(self, trial: Trial, k: int, seconds: float) -> Any:
        """The future of fold k, or None if the trial has failed."""
        try:
            if seconds <= 0:
                raise OutOfTimeError
            if trial.failure is None:
                fold = self._sent(trial.candidate.columns)[k]
                return self._client.submit(_run_fold, trial, fold, seconds, pure=False)
        except Exception as error:
            trial.failure = trial.failure or error
        return None

    def _finish(self, trial: Trial, futures: list[Any]) -> Trial:
        try:
            if trial.failure is None:
                trial.outcomes = [future.result() for future in futures]
                self._any_succeeded = True
        except Exception as error:
            trial.failure = error
        return trial

    def _sent(self, columns: str) -> list[Any]:
        """As tasks, which the scheduler keeps: scattered data would be lost with its worker."""
        if columns not in self._folds:
            folds = self._local.folds(columns)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._folds[columns] = [self._client.submit(Fold, *f, pure=False) for f in folds]
        return self._folds[columns]

    def _threads(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError:
            raise ValueError(
                f"The Dask scheduler has had no workers for {PATIENCE:g} s. Start some with "
                "'dask worker ADDRESS'."
            ) from None
        return int(sum(self._client.nthreads().values()))


def _unfinished(running: set[Any]) -> set[Any]:
    """Those that are left once one has ended, or a while has passed."""
    from distributed import wait

    if running:
        with suppress(TimeoutError, CancelledError):
            wait(running, timeout=PATIENCE, return_when="FIRST_COMPLETED")
    return {future for future in running if not future.done()}


def _run_fold(trial: Trial, fold: Fold, seconds: float) -> Outcome:
    with time_limit(seconds):
        return trial.run_fold(fold)
