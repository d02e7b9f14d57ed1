import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tightfit.duality.formulas.budget import Deadline, attempt, within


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


def test_endless_work_is_stopped_and_nothing_is_raised_afterwards():
    with pytest.raises(TimeoutError, match="time limit"):
        within(0.02, endless)
    for _ in range(3):
        time.sleep(0.05)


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


def test_an_interruption_in_a_callback_of_the_collector_is_silent(monkeypatch):
    reported, stuck = [], [endless]
    monkeypatch.setattr("sys.unraisablehook", reported.append)

    def callback(phase, info):
        if threading.get_ident() == worker and stuck:
            stuck.pop()()

    def work():
        gc.callbacks.append(callback)
        gc.collect(0)
        endless()

    worker = threading.get_ident()
    try:
        assert attempt(0.1, work, "stopped") == "stopped"
    finally:
        gc.callbacks[:] = [item for item in gc.callbacks if item is not callback]
    assert reported == []


def test_an_outer_limit_may_land_while_inner_ones_start_and_end():
    def busy():
        while True:
            attempt(60, int, None)

    assert [attempt(0.002, busy, k) for k in range(10)] == list(range(10))


def test_waiting_for_a_processor_does_not_count(monkeypatch):
    monkeypatch.setattr("time.process_time", lambda: 0.0)
    assert within(0.01, lambda: time.sleep(0.1) or "done") == "done"
