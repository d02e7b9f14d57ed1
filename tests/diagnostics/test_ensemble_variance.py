import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tightfit import (
    AdaBoostClassifier,
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    ensemble_variance,
)

X = np.random.default_rng(0).uniform(-2, 2, size=(60, 4))
NEW = np.random.default_rng(1).uniform(-2, 2, size=(200, 4))
TRUTH = np.sin(X[:, 0]) + X[:, 1] / 2
Y = TRUTH + np.random.default_rng(2).normal(size=60)
SIMULATED = {"X_test": NEW, "truth": TRUTH, "noise_variance": 1.0, "random_state": 0}


@pytest.fixture(scope="module")
def split():
    forest = RandomForestRegressor(10, max_features=1, n_jobs=1)
    return ensemble_variance(forest, X, Y, n_rounds=100, **SIMULATED)


@pytest.mark.parametrize("size", [1, 10, 100])
def test_it_predicts_the_variance_of_forests_that_it_never_fitted(split, size):
    rng, forest = np.random.default_rng(size), RandomForestRegressor(size, max_features=1, n_jobs=1)
    predictions = [
        forest.set_params(random_state=seed).fit(X, rng.normal(TRUTH)).predict(NEW)
        for seed in range(100)
    ]
    measured = np.var(predictions, axis=0, ddof=1).mean()
    assert split.variance_at(size) == pytest.approx(measured, rel=0.12)


def test_the_parts_follow_the_formula(split):
    assert split.floor == pytest.approx(split.correlation * split.member_variance)
    assert split.reducible == pytest.approx((1 - split.correlation) * split.member_variance / 10)
    expected = [split.member_variance, split.variance, split.floor]
    np.testing.assert_allclose(split.variance_at([1, 10, np.inf]), expected)
    assert f"more than about {split.reducible / split.variance:.1%}" in str(split)


def test_bagged_means_have_the_known_variances():
    """A mean of n noisy targets varies by 1/n, and a mean of m draws from them by s²/m more."""
    model = BaggingRegressor(DummyRegressor(), 4, max_samples=60, random_state=0)
    found = ensemble_variance(model, X, Y, n_rounds=150, n_members=4, **SIMULATED)
    for name, value in {"floor": 1 / 60, "reducible": (TRUTH.var() + 59 / 60) / 60 / 4}.items():
        assert abs(getattr(found, name) - value) < 3 * found.stderr[name] < value


def test_identical_members_leave_nothing_to_reduce():
    model = BaggingRegressor(DummyRegressor(), 2, bootstrap=False)
    found = ensemble_variance(model, X, Y, n_rounds=4, random_state=0)
    assert (found.correlation, found.reducible) == (1, 0)


def test_drawing_columns_lowers_the_correlation(split):
    bagged = ensemble_variance(BaggingRegressor(n_jobs=1), X, Y, **SIMULATED)
    assert bagged.correlation > split.correlation + 3 * bagged.stderr["correlation"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RandomForestClassifier(10), ensemble.RandomForestClassifier(10)),
        (BaggingClassifier(max_features=2), ensemble.BaggingClassifier(max_features=2)),
    ],
)
def test_classifiers_and_pipelines_agree_with_scikit_learns(ours, theirs):
    table, y = pd.DataFrame(X, columns=list("abcd")), np.where(Y > 0, "up", "down").astype(object)
    y[0] = "rare"
    first, second = (
        ensemble_variance(model, table, y, n_rounds=10, random_state=0)
        for model in (ours, make_pipeline(StandardScaler(), theirs))
    )
    assert first.member_variance == pytest.approx(second.member_variance, rel=0.15)
    assert not hasattr(ours, "classes_")


def test_boosting_and_bad_arguments_are_refused(split):
    with pytest.raises(TypeError, match="Boosted members depend"):
        ensemble_variance(AdaBoostClassifier(), X, Y > 0)
    for name, value in {"n_rounds": 2, "n_members": 1, "noise_variance": 1}.items():
        with pytest.raises(ValueError, match=name):
            ensemble_variance(BaggingRegressor(), X, Y, **{name: value})
    with pytest.raises(ValueError, match="at least 1"):
        split.variance_at(0)


@pytest.mark.parametrize("model", [RandomForestRegressor(3), ensemble.RandomForestRegressor(3)])
def test_the_test_rows_columns_are_matched_by_name(model):
    source = np.random.default_rng
    table = pd.DataFrame(X, columns=list("abcd"))
    first, second = (
        ensemble_variance(model, table, Y, X_test=rows, n_rounds=3, random_state=source(0))
        for rows in (table, table[list("dcba")])
    )
    assert first.variance == second.variance
