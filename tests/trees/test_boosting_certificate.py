"""Early stopping, and what the certificate says of which rows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tightfit import HistGradientBoostingClassifier as Classifier
from tightfit import HistGradientBoostingRegressor as Regressor
from tightfit import load, save, verify

_rng = np.random.default_rng(0)
X = _rng.normal(size=(400, 3))
Y = np.exp(X[:, 0] / 2 + _rng.normal(size=400) / 2)
WEIGHT = _rng.random(400)


def source(certificate):
    return certificate.details["source"]


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("squared_error", metrics.mean_squared_error),
        ("absolute_error", metrics.mean_absolute_error),
        ("quantile", partial(metrics.mean_pinball_loss, alpha=0.8)),
        ("poisson", metrics.mean_poisson_deviance),
        ("gamma", metrics.mean_gamma_deviance),
    ],
)
def test_the_figure_is_the_usual_metric(loss, metric):
    model = Regressor(loss, quantile=0.8, max_iter=5).fit(X, Y, WEIGHT)
    expected = metric(Y, model.predict(X), sample_weight=WEIGHT)
    assert model.certificate_.value == pytest.approx(expected)
    assert source(model.certificate_) == "in-sample"
    assert not model.certificate_.ok


@pytest.mark.parametrize("cuts", [[1], [0.7, 1.4]])
def test_a_classifiers_figure_is_the_log_loss(cuts):
    y = np.digitize(Y, cuts)
    model = Classifier(max_iter=5, class_weight={0: 3}).fit(X[:300], y[:300])
    given = verify(model, X[300:], y[300:])
    assert given.value == pytest.approx(metrics.log_loss(y[300:], model.predict_proba(X[300:])))
    assert "on the rows given" in str(given)


@pytest.mark.parametrize("scoring", ["loss", "neg_mean_absolute_error", None])
def test_it_stops_when_the_users_rows_stall(scoring):
    model = Regressor(scoring=scoring, n_iter_no_change=4, tol=0)
    model.fit(X[:300], Y[:300], X_val=X[300:], y_val=Y[300:])
    score = {
        "loss": lambda y, stage: -metrics.mean_squared_error(y, stage) / 2,
        "neg_mean_absolute_error": lambda y, stage: -metrics.mean_absolute_error(y, stage),
        None: metrics.r2_score,
    }[scoring]
    for history, rows in (
        (model.train_score_, slice(300)),
        (model.validation_score_, slice(300, None)),
    ):
        replayed = [score(Y[rows], stage) for stage in model.staged_predict(X[rows])]
        np.testing.assert_allclose(history[1:], replayed)
    assert model.validation_score_.argmax() + 4 == model.n_iter_ < 100
    assert source(model.certificate_) == "validation"
    assert verify(model, X[300:], Y[300:]) == model.certificate_
    assert source(verify(model, X[:300], Y[:300])) == "in-sample"


def test_rows_that_are_set_aside_teach_nothing():
    noise = np.random.default_rng(1).normal(size=400)
    model = Regressor(
        early_stopping=True, validation_fraction=0.3, learning_rate=1.0, min_samples_leaf=1
    )
    model.set_params(random_state=0).fit(X, noise)
    assert -2 * model.train_score_[-1] < 0.1
    assert model.certificate_.value == pytest.approx(-2 * model.validation_score_[-1])
    assert model.certificate_.value > 1


def test_training_rows_never_pass_for_validation():
    model = Regressor(max_iter=3, warm_start=True).fit(X, Y, X_val=X[::-1], y_val=Y[::-1])
    assert source(model.certificate_) == "in-sample"
    model.set_params(max_iter=6, early_stopping=True).fit(X, Y)
    assert source(model.certificate_) == source(verify(model, X, Y)) == "in-sample"


def test_validation_rows_that_were_also_learnt_are_counted():
    model = Regressor(max_iter=3, early_stopping=True, random_state=0)
    assert "also occur" not in str(model.fit(X, Y).certificate_)
    assert "also occur" not in str(model.fit(X, Y, np.full(400, 5)).certificate_)
    assert "100% of them also occur" in str(model.fit(X.repeat(5, 0), Y.repeat(5)).certificate_)
    model.fit(X[:325], Y[:325], X_val=X[300:], y_val=Y[300:])
    assert "25% of them also occur" in str(verify(model, X[300:], Y[300:]))


def test_a_loaded_model_finds_the_rows_it_set_aside(tmp_path):
    model = Classifier(max_iter=5, early_stopping=True).fit(X, Y > 1, WEIGHT)
    save(model, tmp_path / "model")
    again = verify(load(tmp_path / "model"), X[::-1], Y[::-1] > 1, sample_weight=WEIGHT[::-1])
    assert source(again) == "validation"
    assert again.value == pytest.approx(model.certificate_.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("baseline_", np.zeros(2)),
        ("n_iter_", 4),
        ("loss_", ("huber", None)),
        ("holdout_", (2.0, 255, "")),
        ("nodes_", None),
    ],
)
def test_a_damaged_state_is_refused(name, value):
    model = Regressor(max_iter=3).fit(X, Y)
    model._check_state()
    setattr(model, name, value)
    with pytest.raises(ValueError, match=f"{name}|trees"):
        model._check_state()


def test_a_bad_validation_set_is_named():
    with pytest.raises(ValueError, match="both X_val and y_val"):
        Regressor().fit(X, Y, X_val=X)
    with pytest.raises(ValueError, match="In the validation set"):
        Regressor().fit(X, Y, X_val=X[:, :2], y_val=Y)
    with pytest.raises(ValueError, match=r"validation set.*feature names"):
        Regressor().fit(
            pd.DataFrame(X, columns=[*"abc"]), Y, X_val=pd.DataFrame(X, columns=[*"cba"]), y_val=Y
        )
    with pytest.raises(ValueError, match="early_stopping is False"):
        Regressor(early_stopping=False).fit(X, Y, X_val=X, y_val=Y)


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "gamma"])
def test_too_few_rows_to_split_are_said_first(loss):
    model = Regressor(loss, quantile=0.9, max_iter=20)
    text = str(model.fit(X[:39], Y[:39]).certificate_)
    assert text.startswith("The model does no better than a constant")
    assert "lower min_samples_leaf" in text
    assert "constant" not in str(model.fit(X, Y).certificate_)
