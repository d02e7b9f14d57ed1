"""`--scheduler`: the folds of each trial as tasks on a Dask cluster."""

import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from tightfit.auto.folds import FOLDS
from tightfit.auto.search import AIM, Fold, Outcome, Runner, Trial
from tightfit.core.compile.clock import WorkClock
from tightfit.core.deadline import OutOfTimeError
from tightfit.core.names import require_extra

# The seconds that a scheduler may take to answer, and may be without workers.
ANSWER_WITHIN = 10.0
PATIENCE = 10.0


@contextmanager
def runners_at(address: str | None) -> Iterator[Callable[..., Runner]]:
    """What makes runners on the cluster whose scheduler has this address, or on this machine."""
    if address is None:
        yield Runner
        return
    require_extra("distributed", "--scheduler")
    from distributed import Client

    if not address.rpartition(":")[2].isdecimal():
        raise ValueError(f"--scheduler takes an address such as tcp://HOST:8786; got {address!r}.")
    try:
        # `distributed.wait` works only through the default client, which this one becomes.
        client = Client(address, timeout=ANSWER_WITHIN)
    except OSError:
        raise ValueError(
            f"No Dask scheduler answered at {address!r} within {ANSWER_WITHIN:g} s. Check the "
            "address that 'dask scheduler' printed, or leave --scheduler out."
        ) from None
    with client:
        yield partial(ClusterRunner, client)


class ClusterRunner(Runner):
    """Keeps one fold running on each of the workers' threads.

    A fold is sent only when a thread is free, so that its time limit needs no shared clock.
    """

    def __init__(self, client: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._client, self._n_folds = client, len(self.plan.folds)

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
                    # The first trial may have no limit, which only one at a time may use.
                    if started and seconds() == math.inf:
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
                fold = self.folds(trial.candidate.columns)[k]
                return self._client.submit(_run_fold, trial, fold, seconds, pure=False)
        except Exception as error:
            trial.failure = trial.failure or error
        return None

    def _finish(self, trial: Trial, futures: list[Any]) -> Trial:
        try:
            if trial.failure is None:
                trial.outcomes = [future.result() for future in futures]
        except Exception as error:
            trial.failure = error
        return trial

    def _encode(self, k: int, columns: str) -> Any:
        """As a task, which the scheduler keeps: scattered data would be lost with its worker."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(Fold, *super()._encode(k, columns), pure=False)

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
    # The trial's other folds may have to wait for this one.
    aim = AIM * seconds / FOLDS
    with WorkClock() as clock, warnings.catch_warnings(action="ignore"):
        return clock.run_until(seconds, lambda: trial.run_fold(fold, None, clock, aim))
