import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info, threadpool_limits

from tightfit import Ridge
from tightfit.core import blas, threads
from tightfit.core.blas import blas_threads
from tightfit.core.threads import Workers, spans, thread_count, thread_pool

# How long a test waits for what should happen at once.
PATIENCE = 20


def blas_counts():
    return {entry["num_threads"] for entry in threadpool_info() if entry["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads():
    blas._libraries.cache_clear()
    with threadpool_limits(3, user_api="blas"):
        # Some builds have one thread only, and some platforms' BLAS cannot be limited.
        if 3 not in blas_counts():
            pytest.skip("this BLAS takes no thread count")
        yield


def most_blas_threads():
    return max(blas_counts())


def work_until_cancelled(workers, outcomes):
    deadline = time.monotonic() + PATIENCE
    try:
        while time.monotonic() < deadline:
            workers.checkpoint()
            time.sleep(0.001)
    except CancelledError:
        outcomes.append("cancelled")
        raise


@pytest.mark.parametrize(
    ("n_jobs", "variable", "expected"),
    [
        (None, "", 8),
        (None, "3", 3),
        (None, " 4,2", 4),
        (None, "64", 8),
        (None, "0", 8),
        (None, "many", 8),
        (5, "1", 5),
        (-1, "", 8),
        (-2, "", 7),
        (-99, "", 1),
    ],
)
def test_thread_count(monkeypatch, n_jobs, variable, expected):
    monkeypatch.setattr(threads, "_usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert thread_count(n_jobs) == expected


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_bad_thread_counts(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"):
        thread_count(n_jobs)


def test_pieces_run_side_by_side_and_come_back_in_order():
    both = threading.Barrier(2, timeout=PATIENCE)
    with thread_pool(2) as workers:
        assert workers.map(lambda i: (both.wait(), i)[1], range(6)) == list(range(6))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tightfit")]


def test_plain_workers_stay_on_the_callers_thread():
    assert set(Workers().map(lambda _: threading.get_ident(), "ab")) == {threading.get_ident()}


def test_a_map_inside_a_piece_does_not_deadlock():
    with thread_pool(2) as workers:
        sums = workers.map(lambda i: sum(workers.map(lambda j: i * j, range(4))), range(4))
    assert sums == [0, 6, 12, 18]


def test_a_failure_cancels_earlier_pieces_and_is_the_error_raised():
    both, outcomes = threading.Barrier(2, timeout=PATIENCE), []

    def piece(index):
        both.wait()
        if index == 1:
            raise ZeroDivisionError
        work_until_cancelled(workers, outcomes)

    with thread_pool(2) as workers:
        with pytest.raises(ZeroDivisionError):
            workers.map(piece, range(50))
        assert outcomes == ["cancelled"]
        assert workers.map(abs, [-1, -2]) == [1, 2]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_running_and_waiting_pieces():
    both, outcomes = threading.Barrier(2, timeout=PATIENCE), []

    def piece(index):
        both.wait()
        if index == 0:
            # Lets the caller finish handing out the pieces.
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        work_until_cancelled(workers, outcomes)

    # A process started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), thread_pool(2) as workers:
            workers.map(piece, range(50))
    finally:
        signal.signal(signal.SIGINT, handler)
    # The caller runs the other piece, which the signal itself stops.
    assert outcomes == ["cancelled"]


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_has_one_thread_in_a_pool_unless_asked():
    with thread_pool(2):
        assert most_blas_threads() == 1
        with blas_threads(2):
            assert most_blas_threads() == 2
        assert most_blas_threads() == 1
    assert most_blas_threads() == 3


@pytest.mark.usefixtures("three_blas_threads")
def test_overlapping_calls_restore_blas_whichever_ends_first():
    first, second = blas_threads(1), blas_threads(2)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert most_blas_threads() == 2
    second.__exit__(None, None, None)
    assert most_blas_threads() == 3


def use_a_pool_after_fork():
    with thread_pool(2) as workers:
        assert workers.map(abs, [-1, -2]) == [1, 2]
    assert most_blas_threads() == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("three_blas_threads")
def test_a_child_forked_during_another_threads_fit_works_and_gets_its_blas_back():
    entered, finish = threading.Event(), threading.Event()

    def hold_a_pool():
        with thread_pool(2), blas._shared_limit._lock:
            entered.set()
            finish.wait(PATIENCE)

    other = threading.Thread(target=hold_a_pool)
    other.start()
    entered.wait(PATIENCE)
    child = multiprocessing.get_context("fork").Process(target=use_a_pool_after_fork)
    child.start()
    finish.set()
    other.join()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


@pytest.fixture
def three_blas_threads_and_no_owner():
    """Outside any `with threadpool_limits`, which would make threadpoolctl ignore other threads."""
    blas._libraries.cache_clear()
    before = threadpool_limits(3, user_api="blas")
    with threadpool_limits():
        pass
    try:
        if 3 not in blas_counts():
            pytest.skip("this BLAS takes no thread count")
        yield
    finally:
        with before:
            pass


@pytest.mark.usefixtures("three_blas_threads_and_no_owner")
def test_fits_on_joblibs_threads_leave_blas_as_they_found_it():
    X = np.random.default_rng(0).normal(size=(300, 5))
    for _ in range(3):
        with parallel_config(backend="threading"):
            cross_val_score(Ridge(), X, X[:, 0], n_jobs=2)
        assert most_blas_threads() == 3


@pytest.mark.usefixtures("three_blas_threads_and_no_owner")
def test_the_thread_that_ends_last_restores_blas():
    request = blas_threads(1)
    with ThreadPoolExecutor(1) as other:
        with blas_threads(1):
            other.submit(request.__enter__).result()
        assert other.submit(most_blas_threads).result() == 1
        other.submit(request.__exit__, None, None, None).result()
    assert most_blas_threads() == 3


@pytest.mark.usefixtures("three_blas_threads_and_no_owner")
def test_other_threads_can_limit_blas_after_a_fit():
    def count_under_a_limit():
        with threadpool_limits(2, user_api="blas"):
            return most_blas_threads()

    Ridge().fit(np.eye(3), np.arange(3))
    with ThreadPoolExecutor(1) as other:
        assert other.submit(count_under_a_limit).result() == 2


class PerThreadBlas(threading.local):
    """Counts threads as MKL does."""

    count = 8

    def get_num_threads(self):
        return self.count

    def set_num_threads(self, count):
        self.count = count


def test_a_blas_with_a_count_for_each_thread_is_limited_in_the_workers_too(monkeypatch):
    library = PerThreadBlas()
    monkeypatch.setattr(blas, "_libraries", lambda: blas._Libraries(None, [library], []))
    with thread_pool(2) as workers:
        assert library.count == 1
        assert workers.map(lambda _: library.count, range(4)) == [1] * 4
    assert library.count == 8


@given(st.integers(0, 200), st.integers(1, 50))
def test_spans_cover_the_range_evenly(length, size):
    pieces = [range(length)[span] for span in spans(length, size)]
    assert [index for piece in pieces for index in piece] == list(range(length))
    lengths = [len(piece) for piece in pieces]
    assert max(lengths) <= min(size, min(lengths) + 1)
