"""Tables on which a held-out score would look better, or surer, than it is."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from tightfit.auto import scoring
from tightfit.auto.metrics import named

ONE_MODEL = ("--target", "y", "--model", "LogisticRegression")


@pytest.mark.parametrize("name", ["balanced_accuracy", "f1_macro", "roc_auc"])
def test_two_rare_rows_found_do_not_make_a_perfect_score_sure(name):
    y = (np.arange(100) < 2).astype(int)
    low, high = scoring.interval(named(name), y, y, None, 0)
    assert low < 0.7
    assert high == pytest.approx(1)


@pytest.mark.parametrize("seed", range(8))
def test_scores_are_scikit_learns_even_where_a_class_is_absent_or_y_is_constant(seed):
    y, given = np.random.default_rng(seed).integers([[4], [6]], size=(2, 7))
    seen = {"labels": np.unique(y), "average": "macro", "zero_division": 0}
    level = 1.0 * y * (seed > 1), 1.0 * given * (seed > 0)
    for name, pair, peer in [
        ("accuracy", (y, given), metrics.accuracy_score),
        ("balanced_accuracy", (y, given), partial(metrics.recall_score, **seen)),
        ("f1_macro", (y, given), partial(metrics.f1_score, **seen)),
        ("roc_auc", (np.arange(7) % 2, given), metrics.roc_auc_score),
        ("r2", level, metrics.r2_score),
        ("rmse", level, metrics.root_mean_squared_error),
        ("mae", level, metrics.mean_absolute_error),
    ]:
        assert scoring.measure(named(name), *pair) == pytest.approx(peer(*pair)), name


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
