import json
import time
from dataclasses import dataclass

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from sklearn import linear_model, metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tightfit
from tightfit.auto import folds, scoring
from tightfit.auto.candidates import Candidate, each
from tightfit.auto.dataset import Dataset
from tightfit.auto.metrics import named
from tightfit.core.compile.clock import WorkClock
from tightfit.core.deadline import OutOfTimeError, time_limit
from tightfit.core.progress import Progress


def plan_for(y, seed=0, **columns):
    target = {"task": "regression" if y.dtype.kind == "f" else "classification"}
    return folds.plan(Dataset(target, y, None, None, [], **columns), seed)


def fit_json(cli, table, *options):
    return json.loads(cli("fit", table, "--target", "y", "--json", *options).out)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("r2", metrics.r2_score),
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
    ],
)
def test_scores_match_scaling_inside_each_split(cli, write, name, function):
    r = np.random.default_rng(0)
    X = r.standard_cauchy((40, 2))
    y = X.sum(axis=1) + r.normal(size=40)
    result = fit_json(cli, write("a,b,y", np.c_[X, y].tolist()), "--metric", name, "--seed", 3)
    plan, peer = plan_for(y, 3), make_pipeline(StandardScaler(), linear_model.Ridge())
    splits = plan.folds
    answers = np.concatenate([peer.fit(X[a], y[a]).predict(X[b]) for a, b in splits])
    truth = np.concatenate([y[test] for _, test in splits])
    assert result["models"][0]["score"] == pytest.approx(function(truth, answers), rel=1e-6)


@pytest.mark.parametrize("columns", ["", "groups", "copies", "times", "groups times"])
def test_folds_hold_out_what_they_should_and_no_row_twice(columns):
    r = np.random.default_rng(0)
    y, keys = r.integers(3, size=400), {name: r.integers(40, size=400) for name in columns.split()}
    plan = plan_for(y, **keys)
    held = np.concatenate([test for _, test in plan.folds])
    assert len(held) == len(set(held)) >= (200 if "times" in keys else 400)
    for train, test in plan.folds:
        assert not {*train} & {*test}
        for name, key in keys.items():
            assert not {*key[train]} & {*key[test]}
            assert name != "times" or key[train].max() < key[test].min()
        if not keys:
            assert np.bincount(y[test]) / len(test) == pytest.approx(np.bincount(y) / 400, abs=0.03)


@pytest.mark.parametrize("column", ["groups", "times"])
@pytest.mark.parametrize("sizes", [(25, 25), (96, 1, 1, 1, 1), (1, 1, 1, 1, 96), (9,) * 5])
def test_few_or_uneven_groups_leave_no_split_empty(column, sizes):
    keys = np.repeat(np.arange(len(sizes)), sizes)
    plan = plan_for(np.arange(len(keys)) % 2, **{column: keys})
    assert plan.folds
    assert all(len(train) and len(test) for train, test in plan.folds)


def test_a_large_table_is_compared_on_a_sample(monkeypatch):
    monkeypatch.setattr(folds, "MOST_ROWS", 100)
    plan = plan_for(np.arange(1000) % 2)
    assert sum(map(len, plan.folds[0])) == len(plan.rows) == 100
    assert not plan.covers


def test_groups_stop_a_model_from_recognising_its_subjects(cli, write, offer):
    offer(Candidate("SVC", "classification", settings={"gamma": 50.0, "C": 10.0}))
    r = np.random.default_rng(0)
    subjects = np.c_[np.arange(60), r.normal(size=(60, 2)), np.arange(60) % 2].repeat(5, axis=0)
    subjects[:, 1:3] += 1e-3 * r.normal(size=(300, 2))
    table = write("who,a,b,y", subjects.tolist())
    assert fit_json(cli, table, "--drop", "who", "--trust", "who")["models"][0]["score"] > 0.95
    assert fit_json(cli, table, "--group", "who")["models"][0]["score"] < 0.8


@pytest.mark.parametrize("order", [("--time-order",), ("--time-order", "T", "--seed", 1)])
def test_time_order_scores_on_the_future(cli, write, order):
    table = write("t,y", [(t, min(t, 150) + t % 2 / 2) for t in range(200)])
    assert fit_json(cli, table)["models"][0]["score"] > 0.9
    assert fit_json(cli, table, *order)["models"][0]["score"] < 0


@pytest.mark.parametrize(("curved", "best"), [(False, "LogisticRegression"), (True, "SVC")])
def test_the_simpler_model_wins_unless_it_is_clearly_worse(cli, write, curved, best):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = (X**2).sum(axis=1) > 1.4 if curved else X[:, 0] > X[::-1, 1]
    assert fit_json(cli, write("a,b,y", np.c_[X, y].tolist()), "--single")["best"] == best


def test_the_error_of_a_lead_counts_rows_that_depend_on_each_other_once():
    differences = np.random.default_rng(0).normal(size=50)
    expected = differences.mean(), differences.std() / np.sqrt(50)
    assert scoring.paired_difference(0 * differences, differences, None) == pytest.approx(expected)
    copied = differences.repeat(4)
    assert scoring.paired_difference(0 * copied, copied, np.arange(200) // 4) == pytest.approx(
        expected
    )


def test_the_search_finds_the_better_setting(cli, write, offer, tmp_path):
    search = each(alpha=(1e3, 0.01, 1e5))
    offer(Candidate("Ridge", "regression", settings={"alpha": 1e4}, search=search))
    table = write("x,y", [(i, 1.5 * i) for i in range(50)])
    assert "Ridge(alpha=0.01)" in cli("fit", table, "--target", "y", "--out", tmp_path / "m").out
    assert tightfit.load(tmp_path / "m")[-1].alpha == 0.01


def test_rare_classes_bring_a_note_and_a_balanced_metric_finds_them(cli, write):
    x = np.random.default_rng(0).normal(size=600)
    y = np.arange(600) % 20 == 0
    table = write("x,y", zip(x + 1.5 * y, y, strict=True))
    options = ("fit", table, "--target", "y", "--model", "LogisticRegression")
    assert "accuracy may mislead" in cli(*options).out
    balanced = cli(*options, "--metric", "balanced_accuracy").out
    assert "mislead" not in balanced
    assert "It answers 'True' above a probability of 0.05," in balanced


@dataclass(frozen=True)
class Endless(Candidate):
    def build(self, *_):
        while True:
            Progress().update("")
            time.sleep(0.01)


def test_a_fit_is_stopped_when_time_runs_out_and_is_listed(cli, write, offer):
    offer(Endless("Endless", "regression", max_rows=99), Candidate("Ridge", "regression"))
    table = write("x,y", [(i, 1.5 * i) for i in range(50)])
    out = cli("fit", table, "--target", "y", "--time-budget", 0.3).out
    assert "Skipped for want of time: Endless." in out
    assert "Best: Ridge" in out


@dataclass(frozen=True)
class EndlessOnManyRows(Candidate):
    def build(self, changes, seed, X, y):
        return (Endless if len(y) > 1000 else Candidate).build(self, changes, seed, X, y)


def test_the_budget_holds_for_the_first_trial_and_its_last_fit(
    cli, write, offer, monkeypatch, tmp_path
):
    monkeypatch.setattr("tightfit.auto.comparison._LEAST_LAST_FIT_SECONDS", 0)
    offer(EndlessOnManyRows("Ridge", "regression"))
    rows = [(i * 7 % 1400, i * 7 % 1400 + i % 9) for i in range(1500)]
    options = ("--model", "Ridge", "--time-budget", 0.1, "--out", model := tmp_path / "model")
    out = cli("fit", write("x,y", rows), "--target", "y", *options).out
    assert "compared and scored on 1,000 rows" in out
    assert "knows only those 1,000 rows" in out
    checked = cli("verify", model, write("x,y", rows[::-1]))
    assert (checked.code, "on 1,000 rows.\nCertified" in checked.out) == (0, True)
    assert "only a sample" in checked.err
    assert cli("verify", model, write("x,y", [(0, 5), *rows[1:]])).code == 1


def test_compiling_does_not_count_against_a_limit():
    def compile_and_work():
        if not attempts:
            with global_compiler_lock:
                time.sleep(0.6)
        attempts.append(1)
        Progress().update("")

    attempts = []
    with WorkClock() as clock:
        clock.run_until(0.5, compile_and_work)
    assert len(attempts) == 2


def test_a_deadline_reaches_the_threads_of_a_real_solver():
    X = np.random.default_rng(0).normal(size=(100, 2))
    with time_limit(-1), pytest.raises(OutOfTimeError):
        tightfit.SVC().fit(X, np.arange(100) % 3)
    assert tightfit.SVC().fit(X, np.arange(100) % 3).certificate_.ok


def test_the_interval_of_a_score_matches_the_formula_and_widens_for_groups():
    r = np.random.default_rng(0)
    y = r.normal(size=100).repeat(9)
    by_row, by_group = (
        np.diff(scoring.interval(named("mae"), y, 0 * y, groups, 0))[0]
        for groups in (None, np.arange(900) // 9)
    )
    assert by_row == pytest.approx(2 * 1.96 * np.abs(y).std() / 30, rel=0.2)
    assert by_group == pytest.approx(3 * by_row, rel=0.25)
