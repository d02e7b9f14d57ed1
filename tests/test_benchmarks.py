"""The harness's own logic, on a pretend clock. Nothing here measures speed."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression

from benchmarks import datasets, race, sweep
from benchmarks.__main__ import main
from benchmarks.race import Attempt, Quality, Race
from benchmarks.report import Options, tables
from benchmarks.sweep.measure import Costs
from tightfit.core.progress import announce_compiling


@pytest.fixture
def entrant(monkeypatch):
    """Makes entrants whose runs, after the warm-up, take the given times and no more runs."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(race, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(race, "gc", SimpleNamespace(collect=lambda: None))

    def make(*times, score=0.9, status=None, compiles=False):
        remaining = iter([0, *times])

        def run():
            clock.now += next(remaining)
            if compiles:
                announce_compiling()

        return lambda _: Attempt(run, lambda _: Quality(score, 0.01, status))

    return make


def result(ours, peers, /, **options):
    row = Race("name", "work", lambda _: None, ours, peers, target=2).run(Options(**options))
    return row, row.verdict(Options(**options))


def test_our_best_run_is_held_against_the_fastest_peers(entrant):
    peers = {"slow": entrant(30), "quick": entrant(9, 8, 6)}
    row, _ = result(entrant(3, 2, 4, status="certified"), peers)
    assert tables([row], Options()).splitlines()[2] == (
        "| name | work | 2 s (0.9000, certified) | quick 6 s (0.9000); slow 30 s (0.9000) "
        "| 3.00× | 2× | met |"
    )


def test_a_run_that_compiled_does_not_count(entrant):
    row, _ = result(entrant(20, 3, 3, 2, compiles=True), {"peer": entrant(12)})
    assert row.cells["ratio"] == "6.00×"


@pytest.mark.parametrize(
    ("seconds", "quality", "fault"),
    [
        (10.01, {}, "too slow"),
        (10, {"score": 0.87}, "lower score"),
        (10, {"score": np.nan}, "lower score"),
        (10, {"status": "undecided"}, "not certified"),
    ],
)
def test_each_way_to_miss(entrant, seconds, quality, fault):
    assert result(entrant(seconds, **quality), {"peer": entrant(20)})[1] == f"**missed**: {fault}"


def test_nothing_is_met_without_every_peer_and_every_row(entrant):
    def absent(_):
        datasets.bench_module("a_peer_that_is_not_installed")

    assert result(entrant(10), {"peer": entrant(99), "absent": absent})[1] == "not judged"
    assert result(entrant(10), {"peer": entrant()}, peers=False)[1] == "not judged"
    assert result(entrant(10), {"peer": entrant(99)}, scale=0.5)[1] == "not judged: cut down"


@pytest.mark.parametrize("timed", [race.fitting, race.predicting])
@pytest.mark.parametrize("model", [DummyClassifier, LinearRegression])
def test_scores_are_scikit_learns_on_the_last_rows(timed, model):
    X, y = np.arange(20.0)[:, None], np.arange(20) % 3
    attempt = timed(model)(race.first_and_last(lambda: (X, y), 10, 8)(1))
    expected = model().fit(X[:10], y[:10]).score(X[12:], y[12:])
    assert attempt.judge(attempt.run()).score == pytest.approx(expected)


def test_a_missing_data_set_gives_its_install_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(datasets, "_R_LIBRARY", tmp_path)
    assert main(["svc-letter"]) == 2
    assert "apt-get install --no-install-recommends r-cran-mlbench" in capsys.readouterr().err


def sweep_case(name, shape, ours, peer=None):
    return sweep.Case(name, shape, Costs(*ours), peer or Costs(1, 1, 1, 1e6))


def test_the_sweeps_mean_leaves_out_the_extreme_shapes_and_its_worst_does_not():
    cases = [
        sweep_case("Ridge", "small", (1 / 2, 1 / 2, 1 / 4, 40e6)),
        sweep_case("KNeighborsRegressor", "tall", (1 / 8, 1 / 8, 1 / 4, 60e6)),
        sweep_case("SVC", "hashed", (2, 1, 1, 0)),
        sweep_case("SVR", "wide", (9, 9, 9, 0), peer=Costs(error="unfinished")),
    ]
    row = sweep.summary(cases)
    assert row.cells["fit"] == "4.00×; worst 0.50×, SVC hashed"
    assert row.faults == ["memory in 1", "slower in 1"]
    assert "| **0.5** / 1.0 / 1.0 |" in sweep.matrix(cases)
