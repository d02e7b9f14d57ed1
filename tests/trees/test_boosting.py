"""What the boosted models promise for any input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.trees.expected_failures import COUNTS_ROWS
from tightfit import HistGradientBoostingClassifier as Classifier
from tightfit import HistGradientBoostingRegressor as Regressor

MODELS = [
    Classifier(max_iter=6, min_samples_leaf=5, random_state=0),
    Regressor(max_iter=6, min_samples_leaf=5, random_state=0),
    Regressor("quantile", quantile=0.3, max_iter=6, min_samples_leaf=5, random_state=0),
]


@pytest.fixture(params=MODELS, ids=lambda model: model.loss)
def model(request):
    return clone(request.param)


def table(model, n=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4)).round(2)
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n) / 2
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else y


def output(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@parametrize_with_checks(
    [kind(max_iter=4, learning_rate=0.5, min_samples_leaf=5) for kind in (Classifier, Regressor)],
    expected_failed_checks=lambda _: COUNTS_ROWS,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_row_order_units_and_offsets_go_unnoticed(model, early_stopping):
    X, y = table(model)
    model.set_params(subsample=0.7 if early_stopping else 1)
    expected = output(model.set_params(early_stopping=early_stopping).fit(X, y), X + 0.0013)
    order = np.random.default_rng(1).permutation(len(y))
    scale, shift = [1e-9, 1, 1e12, 1], [0, 1.7e9, 0, -5]
    model.fit(X[order] * scale + shift, y[order])
    np.testing.assert_allclose(output(model, (X + 0.0013) * scale + shift), expected, atol=1e-12)


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e8)])
def test_the_targets_unit_goes_unnoticed(unit, offset):
    model = Regressor(max_iter=20, early_stopping=True, random_state=0)
    X, y = table(model)
    expected = model.fit(X, y).predict(X)
    found = (model.fit(X, y * unit + offset).predict(X) - offset) / unit
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"max_bins": 8}, {"max_features": 0.5}], ids=str)
def test_whole_weights_are_repeated_rows_in_the_objective(model, settings):
    X, y = table(model)
    X, times = np.nan_to_num(X), np.random.default_rng(1).integers(4, size=len(y))
    model.set_params(min_samples_leaf=1, **settings)
    repeated = clone(model).fit(X.repeat(times, 0), y.repeat(times))
    np.testing.assert_allclose(output(model.fit(X, y, times), X), output(repeated, X), atol=1e-10)


@pytest.mark.parametrize("each", [1 / 300, 7, 1e-200, 1e200])
def test_the_scale_of_the_weights_goes_unnoticed(model, each):
    X, y = table(model)
    expected = output(model.fit(X, y), X)
    np.testing.assert_allclose(output(model.fit(X, y, np.full(300, each)), X), expected, atol=1e-9)


def test_timestamps_keep_their_last_digit():
    X, y = np.arange(40.0)[:, None] + 1.7e9, np.arange(40) >= 20
    assert Classifier(max_iter=3).fit(X, y).score(X, y) == 1


def test_a_class_of_weight_zero_is_absent():
    X, y = np.arange(9.0)[:, None], np.arange(9) // 3
    model = Classifier(max_iter=3, min_samples_leaf=1).fit(X, y, 1.0 * (y > 0))
    assert model.classes_.tolist() == [1, 2]
    assert model.score(X[3:], y[3:]) == 1


def test_constant_and_empty_columns_give_the_priors():
    X, y = np.full((100, 2), [7, np.nan]), np.arange(100) // 40
    found = Classifier(max_iter=3).fit(X, y).predict_proba(X[:1])
    np.testing.assert_allclose(found, [[0.4, 0.4, 0.2]])
    found = Classifier(max_iter=3, class_weight="balanced").fit(X, y).predict_proba(X[:1])
    np.testing.assert_allclose(found, 1 / 3)


def test_a_rare_class_does_not_throw_the_scores_off():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = np.r_[1, 1, 2, np.zeros(1997, int)]
    model = Classifier(max_iter=20, learning_rate=1.0).fit(X, y)
    assert model.score(X, y) == 1


def test_every_container_gives_the_same_model(model):
    X, y = table(model)
    X = np.where(np.abs(X) < 0.5, 0, X).astype(np.float32)
    expected = output(model.fit(X, y), X)
    for convert in (np.float64, np.asfortranarray, sparse.csc_array, pd.DataFrame, pl.DataFrame):
        assert (output(model.fit(convert(X), y), convert(X)) == expected).all()


def test_an_unseen_category_follows_the_gaps():
    frame = pl.DataFrame({"port": ["Cork", "Hull", "青", None] * 25})
    model = Classifier(max_iter=3).fit(frame, ["no", "yes", "no", "yes"] * 25)
    asked = pd.DataFrame({"port": ["青", "Hull", "Oslo", None]})
    assert model.predict(asked).tolist() == ["no", "yes", "yes", "yes"]


def test_stages_and_warm_starts_are_shorter_fits(model):
    X, y = table(model)
    model.set_params(max_features=0.5, subsample=0.7)
    short = clone(model).set_params(max_iter=2, warm_start=True).fit(X, y)
    model.fit(X, y)
    stages = list(
        model.staged_predict_proba(X) if is_classifier(model) else model.staged_predict(X)
    )
    assert len(stages) == 6
    np.testing.assert_allclose(stages[1], output(short, X), atol=1e-12)
    np.testing.assert_allclose(stages[5], output(model, X), atol=1e-12)
    np.testing.assert_allclose(stages[5], output(short.set_params(max_iter=6).fit(X, y), X))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", "huber"),
        ("quantile", 1.0),
        ("learning_rate", 0),
        ("max_iter", 0),
        ("max_bins", 256),
        ("max_features", 2),
        ("subsample", 0),
        ("monotonic_cst", [1, 0]),
        ("monotonic_cst", {"age": 1}),
        ("interaction_cst", [[0, 4]]),
        ("early_stopping", "yes"),
        ("scoring", "best"),
        ("validation_fraction", 1.5),
    ],
)
def test_bad_parameters_are_refused_by_name(name, value):
    model = clone(MODELS[2]).set_params(**{name: value})
    with pytest.raises(ValueError, match=name):
        model.fit(*table(model))


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_log_mean_refuses_negative_targets(loss):
    with pytest.raises(ValueError, match=loss):
        Regressor(loss).fit(*table(Regressor()))
