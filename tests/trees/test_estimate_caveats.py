"""Ways in which an out-of-bag or validation figure could flatter a model, or leave float64."""

import numpy as np
import pytest

from tightfit import (
    BaggingRegressor,
    HistGradientBoostingRegressor,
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
