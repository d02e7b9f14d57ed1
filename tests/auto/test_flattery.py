"""Tables on which a held-out score would look better, or surer, than it is."""

import numpy as np
import pytest
from scipy.stats import binomtest

from tightfit.auto import scoring
from tightfit.auto.metrics import named

ONE_MODEL = ("--target", "y", "--model", "LogisticRegression")


def test_copied_rows_bring_a_warning_unless_they_share_a_fold(cli, write):
    r = np.random.default_rng(0)
    rows = np.c_[np.arange(50), r.normal(size=(50, 2)), np.arange(50) % 2].repeat(2, axis=0)
    table = write("who,a,b,y", rows.tolist())
    assert "50 of the 100 rows repeat another" in cli("fit", table, *ONE_MODEL).out
    assert "repeat another" not in cli("fit", table, *ONE_MODEL, "--group", "who").out


def test_rows_that_agree_by_chance_bring_none(cli, write):
    rows = np.random.default_rng(0).integers([20, 3, 2], size=(300, 3))
    assert "Warning" not in cli("fit", write("a,b,y", rows.tolist()), *ONE_MODEL).out


def test_an_identifier_that_repeats_suggests_groups(cli, write):
    table = write("patient_id,x,y", [(i // 3, i * 7 % 60, i % 2) for i in range(60)])
    assert "--group 'patient_id'" in cli("fit", table, *ONE_MODEL, "--drop", "patient_id").out
    assert "Warning" not in cli("fit", table, *ONE_MODEL, "--group", "patient_id").out


@pytest.mark.parametrize("name", ["balanced_accuracy", "f1_macro", "roc_auc"])
def test_two_rare_rows_found_do_not_make_a_perfect_score_sure(name):
    y = (np.arange(100) < 2).astype(int)
    low, high = scoring.interval(named(name), y, y, None, 0)
    assert low < 0.7
    assert high == pytest.approx(1)


def test_the_interval_of_accuracy_is_wilsons():
    y = np.arange(50) % 2
    found = scoring.interval(named("accuracy"), y, np.where(np.arange(50) < 9, 1 - y, y), None, 0)
    assert found == pytest.approx(binomtest(41, 50).proportion_ci(method="wilson"))


def test_one_group_set_aside_gives_no_interval(cli, write):
    table = write("g,x,y", [(i % 5, i, i + i % 5 / 2) for i in range(100)])
    assert "too few groups" in cli("fit", table, "--target", "y", "--group", "g").out


def test_a_class_that_was_not_scored_is_named(cli, write):
    table = write("x,y", [(i * 7 % 60, "abc"[min(2, (i + 29) // 30)]) for i in range(60)])
    assert "those rows lack: 'a'." in cli("fit", table, *ONE_MODEL).out


def test_folds_with_nothing_to_tell_apart_are_refused(cli, write):
    table = write("g,x,y", [(i % 2, i, "ab"[i % 2]) for i in range(50)])
    outcome = cli("fit", table, *ONE_MODEL, "--group", "g")
    assert outcome.code == 2
    assert "one and the same target" in outcome.err


def test_dates_suggest_time_order(cli, write):
    table = write("day,y", [(np.datetime64("2024-01-01") + i, i % 2) for i in range(12)])
    assert "add --time-order 'day'" in cli("fit", table, *ONE_MODEL).out
    assert "--time-order" not in cli("fit", table, *ONE_MODEL, "--time-order", "day").out
