"""A weight counts as copies in the objective only: limits and holdouts count whole rows."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.metrics import mean_squared_error
from sklearn.neighbors import KNeighborsRegressor

from tightfit import (
    AdaBoostClassifier,
    BaggingRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    verify,
)

X, Y = make_friedman1(1500, noise=3, random_state=0)
NEW_X, NEW_Y = make_friedman1(3000, noise=3, random_state=1)
WEIGHT = np.random.default_rng(0).integers(200, 2001, size=1500)
TREE = DecisionTreeRegressor(min_samples_leaf=20)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (TREE, Y),
        (RandomForestRegressor(2, min_samples_leaf=20, bootstrap=False), Y),
        (RandomForestRegressor(2, min_samples_leaf=20), Y),
        (BaggingRegressor(TREE, 2, bootstrap=False), Y),
        (AdaBoostClassifier(DecisionTreeClassifier(min_samples_leaf=20), n_estimators=2), Y > 14),
    ],
    ids=["tree", "whole forest", "forest", "pasting", "AdaBoost"],
)
def test_a_leaf_has_its_least_number_of_rows(model, y):
    for tree in getattr(model.fit(X, y, WEIGHT), "estimators_", [model]):
        assert 20 < tree.get_n_leaves() <= 75
        assert np.unique(tree.apply(X), return_counts=True)[1].min() >= 20


def test_a_boosted_leaf_has_its_least_number_of_rows():
    model = HistGradientBoostingRegressor(max_iter=1, max_leaf_nodes=None).fit(X, Y, WEIGHT)
    assert np.unique(model.predict(X), return_counts=True)[1].min() >= 20
    assert not model.do_early_stopping_


def test_boosting_stops_early_on_whole_rows():
    model = HistGradientBoostingRegressor(max_iter=300, early_stopping=True, random_state=0)
    details = model.fit(X, Y, WEIGHT).certificate_.details
    assert 25 < model.n_iter_ < 80
    assert (details["source"], details["rows"]) == ("validation", 150)
    low, high = details["interval"]
    assert low < mean_squared_error(NEW_Y, model.predict(NEW_X)) < high


@pytest.mark.parametrize("kind", [RandomForestRegressor, BaggingRegressor])
def test_out_of_bag_scores_hold_on_new_rows_and_ignore_the_weights_scale(kind):
    model = kind(n_estimators=40, max_samples=1.0, random_state=0)
    low, high = model.fit(X, Y, WEIGHT).certificate_.details["interval"]
    assert low < model.score(NEW_X, NEW_Y) < high
    expected = model.oob_prediction_
    np.testing.assert_allclose(model.fit(X, Y, WEIGHT / 7e4).oob_prediction_, expected)


def test_repeats_that_were_learnt_do_not_pass_for_validation_rows():
    times = WEIGHT[:300] % 3 + 1
    model = HistGradientBoostingRegressor(max_iter=3, early_stopping=True)
    model.fit(X[:300], Y[:300], times)
    repeated = verify(model, X[:300].repeat(times, 0), Y[:300].repeat(times))
    assert repeated.details["source"] == "in-sample"


def test_pasting_refuses_weights_that_its_member_cannot_take():
    model = BaggingRegressor(KNeighborsRegressor(), 2, bootstrap=False, max_samples=50)
    model.fit(X, Y, np.full(1500, 0.5))
    with pytest.raises(ValueError, match="bootstrap=True"):
        model.fit(X, Y, WEIGHT)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_very_light_rows_get_the_splits_that_they_would_get_alone(n_classes):
    rows, y, weight = X[:200], Y[:200].argsort().argsort() * n_classes // 200, WEIGHT[:200]
    alone = DecisionTreeClassifier(max_depth=2).fit(rows, y, weight).predict_proba(rows)
    # The root sets apart the one heavy row, which has a class of its own.
    model = DecisionTreeClassifier(max_depth=3)
    model.fit(np.r_[rows, np.full((1, 10), 2)], np.r_[y, n_classes], np.r_[1e-200 * weight, 1])
    np.testing.assert_allclose(model.predict_proba(rows)[:, :-1], alone)
