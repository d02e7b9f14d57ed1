import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tightfit.duality.time_limit import Deadline, attempt, within


def endless():
    while True:
        try:
            sum(range(100))
        except Exception:
            continue


def test_results_and_errors_pass_through():
    assert within(float("inf"), lambda: 3) == 3
    with pytest.raises(ZeroDivisionError):
        within(60, lambda: 1 / 0)


def test_endless_work_is_stopped_and_no_thread_is_left():
    before = set(threading.enumerate())
    with pytest.raises(TimeoutError, match="time limit"):
        within(0.02, endless)
    assert set(threading.enumerate()) <= before


def test_it_works_outside_the_main_thread():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda k: attempt(0.02, endless, k), range(3))) == [0, 1, 2]


def test_nested_limits_each_catch_their_own():
    assert attempt(60, lambda: attempt(0.02, endless, "inner"), "outer") == "inner"
    assert attempt(0.02, lambda: attempt(60, endless, "inner"), "outer") == "outer"


def test_a_spent_deadline_starts_nothing():
    assert Deadline(0).attempt(lambda: 1 / 0, "late") == "late"


def test_an_interruption_that_lands_in_a_finaliser_is_repeated_in_silence(monkeypatch):
    reported = []
    monkeypatch.setattr("sys.unraisablehook", reported.append)

    class Endless:
        def __del__(self):
            while True:
                pass

    def work():
        Endless()
        while True:
            pass

    with pytest.raises(TimeoutError):
        within(0.05, work)
    assert reported == []
