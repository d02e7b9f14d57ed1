"""Work is counted, so neither the clock, nor threads, nor earlier calls can change an answer."""

import itertools
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from sympy.core.cache import clear_cache

from tightfit.duality import Problem, conjugate
from tightfit.duality.formulas.budget import attempt, budget, seconds_left, spend

QUARTIC = Problem("x^4 - 3x^2 + x")


def test_more_work_proves_more_whatever_the_clock_says(monkeypatch):
    hours = itertools.count(step=3600)
    for clock in ("monotonic", "process_time", "perf_counter", "time"):
        monkeypatch.setattr(f"time.{clock}", lambda: next(hours))
    verdicts = [QUARTIC.check([-1.30083957], time_limit=s).details["verdict"] for s in (5, 0)]
    assert verdicts == ["global minimum", "local minimum"]


def test_the_count_does_not_depend_on_what_was_computed_before():
    def left():
        with budget(30):
            Problem("x^4 - x^2 + y^2", ["x + y >= 1"]).solve()
            conjugate("x log(x)")
            return seconds_left()

    clear_cache()
    assert left() == left() < 30


def test_threads_have_their_own_budgets_and_the_host_is_left_alone():
    def host():
        return sys.unraisablehook, sys.getprofile(), threading.active_count(), [*warnings.filters]

    QUARTIC.solve(time_limit=0)
    before = host()
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda seconds: QUARTIC.solve(time_limit=seconds).status, [5, 0])
        assert list(found) == ["global minimum", "local minimum"]
    assert host() == before


def test_an_attempt_gets_its_share_and_is_charged():
    def endless():
        while True:
            spend(1000)

    with budget(2):
        assert attempt(endless, "stopped", share=0.25) == "stopped"
        assert seconds_left() == pytest.approx(1.5, abs=0.011)


def test_ctrl_c_passes_through():
    def interrupted():
        raise KeyboardInterrupt

    with budget(1), pytest.raises(KeyboardInterrupt):
        attempt(interrupted, None)


@pytest.mark.parametrize("f", ["x^1000 + x", "x^0.123456789", "(x + y + z + w)^200 + sin(x)"])
def test_formulas_that_sympy_would_never_finish_are_refused(f):
    with pytest.raises((ValueError, TimeoutError), match="The conjugate"):
        conjugate(f, time_limit=1)


def test_nested_powers_are_limited():
    with pytest.raises(ValueError, match="too large"):
        Problem("((x^1000 + 1)^1000 + 1)^1000")


def test_a_power_that_is_too_long_to_write_out_is_left_to_intervals():
    utility = Problem("x^0.123456789 y^0.876543211", ["2x + 3y <= 12"], maximize=True)
    assert utility.solve(time_limit=0.5).x["x"] == pytest.approx(6 * 0.123456789)
    assert Problem("(x^100 + 1)^100").check([0.123456789012345]).status == "refuted"
