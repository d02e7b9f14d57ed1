"""Tables on which a held-out score would look better, or surer, than it is."""

import numpy as np
import pytest
from scipy.stats import binomtest

from tightfit.auto import scoring
from tightfit.auto.metrics import named

ONE_MODEL = ("--target", "y", "--model", "LogisticRegression")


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


def test_few_groups_give_no_interval(cli, write):
    table = write("g,x,y", [(i % 4, i, i + i % 4 / 2) for i in range(100)])
    assert "too few groups" in cli("fit", table, "--target", "y", "--group", "g").out


def test_a_class_that_was_not_scored_is_named(cli, write):
    table = write("x,y", [(i * 7 % 60, "a" if i < 9 else "bc"[i % 2]) for i in range(60)])
    assert "those rows lack: 'a'." in cli("fit", table, *ONE_MODEL, "--time-order").out


def test_folds_with_nothing_to_tell_apart_are_refused(cli, write):
    table = write("g,x,y", [(i % 2, i, "ab"[i % 2]) for i in range(50)])
    outcome = cli("fit", table, *ONE_MODEL, "--group", "g")
    assert outcome.code == 2
    assert "one and the same target" in outcome.err
