"""Ways in which an out-of-bag or validation figure could flatter a model, or leave float64."""

import numpy as np
import pytest
from sklearn.metrics import recall_score

from tightfit import (
    AdaBoostClassifier,
    BaggingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    verify,
)

X = np.random.default_rng(0).normal(size=(400, 3))
NOISE = np.random.default_rng(1).normal(size=400)
SIGNAL = X[:, 0] + NOISE / 10
ENSEMBLES = pytest.mark.parametrize("kind", [RandomForestRegressor, BaggingRegressor])


@ENSEMBLES
def test_rows_that_return_after_a_warm_start_are_not_out_of_bag_again(kind):
    model = kind(warm_start=True, random_state=0)
    for size, rows in ((40, slice(200)), (41, slice(200, None)), (50, slice(200))):
        model.set_params(n_estimators=size).fit(X[rows], NOISE[rows])
    assert model.oob_score_ < 0.05
    assert verify(model, X[:200], NOISE[:200]).value == model.oob_score_


@ENSEMBLES
def test_rows_that_were_rounded_before_a_warm_start_are_not_out_of_bag_again(kind):
    model = kind(n_estimators=40, warm_start=True, random_state=0).fit(X, NOISE)
    assert model.set_params(n_estimators=50).fit(X, NOISE.round(6)).oob_score_ < 0.05


@ENSEMBLES
def test_heavy_rows_are_out_of_bag_too(kind):
    heavy = np.arange(400) < 40
    y, weight = np.where(heavy, 3 * NOISE, SIGNAL), np.where(heavy, 100, 1)
    model = kind(n_estimators=100, random_state=0).fit(X, y, weight)
    assert model.certificate_.details["rows"] == 400
    assert model.oob_score_ < 0.3


def test_a_rare_class_is_judged_under_balanced_weights():
    rare = NOISE > 2
    model = RandomForestClassifier(100, class_weight="balanced", random_state=0).fit(X, rare)
    assert model.certificate_.details["rows"] == 400
    assert recall_score(rare, model.oob_decision_function_.argmax(axis=1)) < 0.5


@ENSEMBLES
def test_training_rows_among_those_given_are_counted(kind):
    model = kind(n_estimators=5, random_state=0).fit(X[:300], NOISE[:300])
    assert "50% of them also occur" in str(verify(model, X[200:], NOISE[200:]))
    assert "also occur" not in str(verify(model, X[300:], NOISE[300:]))


def test_adaboost_says_when_its_error_is_weighted():
    model = AdaBoostClassifier(n_estimators=3)
    assert "the weighted training error" in str(model.fit(X, SIGNAL > 0, NOISE**2).certificate_)
    assert "the training error" in str(model.fit(X, SIGNAL > 0, np.full(400, 3)).certificate_)


@ENSEMBLES
def test_an_out_of_bag_figure_says_when_rows_have_copies(kind):
    model, twice = kind(n_estimators=40, random_state=0), np.r_[:300, :100]
    assert "copy" not in str(model.fit(X, NOISE).certificate_)
    assert "50% of the rows have an exact copy" in str(
        model.fit(X[twice], NOISE[twice]).certificate_
    )


def test_validation_rows_that_earlier_rounds_may_have_learnt_are_flagged():
    model = HistGradientBoostingRegressor(max_iter=3, warm_start=True).fit(X[:200], NOISE[:200])
    for size in (4, 5):
        model.set_params(max_iter=size).fit(X[200:], NOISE[200:], X_val=X[:99], y_val=NOISE[:99])
        assert "Earlier rounds learnt other rows" in str(model.certificate_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [2.0**664, 2.0**-664])
def test_intervals_follow_the_unit_of_y(unit):
    plain, scaled = (
        RandomForestRegressor(10, random_state=0).fit(X, SIGNAL * factor).predict_interval(X[:9])
        for factor in (1, unit)
    )
    np.testing.assert_allclose(np.array(scaled) / unit, plain)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_boosting_stops_and_measures_alike_in_any_unit(unit):
    model = HistGradientBoostingRegressor(max_iter=30, early_stopping=True, random_state=0)
    y = SIGNAL / np.abs(SIGNAL).max()
    plain = model.fit(X, y).certificate_
    scaled = model.fit(X, y * unit).certificate_
    assert model.n_iter_ == 30
    assert scaled.value == pytest.approx(plain.value, rel=1e-3)
    assert scaled.details["metric"] == f"mean squared error of y/{unit:.0e}"
