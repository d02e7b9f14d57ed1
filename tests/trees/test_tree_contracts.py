"""What holds for lone trees and forests alike."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import tightfit
from tests.trees.expected_failures import DRAWS_ROWS
from tightfit import ExtraTreesClassifier, ExtraTreesRegressor, load, save, verify
from tightfit.trees.cart.estimator import DecisionTreeClassifier, DecisionTreeRegressor
from tightfit.trees.forest.estimator import RandomForestClassifier, RandomForestRegressor

TREES = [DecisionTreeClassifier(random_state=0), DecisionTreeRegressor(random_state=0)]
EXTRA = [kind(5, random_state=0, n_jobs=1) for kind in (ExtraTreesClassifier, ExtraTreesRegressor)]
FORESTS = [
    kind(5, random_state=0, n_jobs=1) for kind in (RandomForestClassifier, RandomForestRegressor)
]


@pytest.fixture(params=TREES + FORESTS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param)


def table(model, n=150):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4)).round(2)
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n) / 2
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else y


def output(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@parametrize_with_checks(
    TREES + FORESTS + EXTRA,
    expected_failed_checks=lambda model: DRAWS_ROWS if model in FORESTS else {},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_row_order_units_and_offsets_go_unnoticed(model):
    X, y = table(model)
    expected = output(model.fit(X, y), X + 0.0013)
    order = np.random.default_rng(1).permutation(len(y))
    scale, shift = [1e-9, 1, 1e12, 1], [0, 1.7e9, 0, -5]
    model.fit(X[order] * scale + shift, y[order])
    np.testing.assert_allclose(output(model, (X + 0.0013) * scale + shift), expected, atol=1e-12)


@pytest.mark.parametrize("settings", [{}, {"max_bins": 8}])
def test_whole_weights_are_repeated_rows_in_the_objective(model, settings):
    X, y = table(model)
    times = np.random.default_rng(1).integers(4, size=len(y))
    model.set_params(**settings, **{"bootstrap": False} if hasattr(model, "bootstrap") else {})
    repeated = clone(model).fit(X.repeat(times, 0), y.repeat(times))
    np.testing.assert_allclose(output(model.fit(X, y, times), X), output(repeated, X), atol=1e-12)


@pytest.mark.parametrize("each", [1 / 150, 7, 1e-300, 1e200])
def test_the_scale_of_the_weights_goes_unnoticed(model, each):
    X, y = table(model)
    expected = output(model.set_params(min_samples_leaf=3).fit(X, y), X)
    np.testing.assert_allclose(output(model.fit(X, y, np.full(150, each)), X), expected, atol=1e-12)


def test_timestamps_keep_their_last_digit(model):
    X, y = np.arange(40.0)[:, None] + 1.7e9, np.arange(40) >= 20
    if hasattr(model, "n_estimators"):
        model.set_params(n_estimators=50)
    assert ((model.fit(X, y).predict(X) > 0.5) == y).all()


def test_a_class_of_weight_zero_is_absent():
    X, y = np.arange(9.0)[:, None], np.arange(9) // 3
    for model in (DecisionTreeClassifier(), RandomForestClassifier(random_state=0)):
        assert model.fit(X, y, 1.0 * (y > 0)).classes_.tolist() == [1, 2]
        assert (model.predict(X[3:]) == y[3:]).all()


def test_constant_and_empty_columns_give_one_leaf(model):
    X, y = table(model)
    X[:, :2], X[:, 2:] = 7, np.nan
    assert not model.fit(X, y).apply(X).any()
    assert not model.feature_importances_.any()


def test_every_container_gives_the_same_model(model):
    X, y = table(model)
    X = np.where(np.abs(X) < 0.5, 0, X).astype(np.float32)
    expected = output(model.fit(X, y), X)
    for convert in (np.float64, np.asfortranarray, sparse.csc_array, pd.DataFrame, pl.DataFrame):
        assert (output(model.fit(convert(X), y), convert(X)) == expected).all()


def test_verify_names_the_rows_by_their_fingerprint(model):
    X, y = table(model)
    X, y = np.vstack([X, X[:30]]), np.append(y, y[:30])
    weight = np.random.default_rng(0).random(len(y))
    fitted = model.fit(X, y, weight).certificate_
    again = verify(model, X[::-1], y[::-1], sample_weight=weight[::-1])
    label = "out-of-bag" if hasattr(model, "n_estimators") else "in-sample"
    assert again.details["source"] == fitted.details["source"] == label
    assert again.value == pytest.approx(fitted.value)
    assert not again.ok
    for other in ((X[1:], y[1:], weight[1:]), (X, y[::-1], weight), (X, y, None)):
        measured = verify(model, *other[:2], sample_weight=other[2])
        assert "on the rows given" in str(measured)
        assert measured.value == pytest.approx(model.score(*other))


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("left", 0, 10**6),
        ("left", 1, 1),
        ("feature", 0, 4),
        ("rule", 0, 2),
        ("start", -1, 10**6),
        ("value", slice(1, None), None),
        ("weight", slice(1, None), None),
    ],
)
def test_unsafe_nodes_are_refused(model, name, place, value):
    nodes = model.fit(*table(model)).nodes_
    model._check_state()
    if value is None:
        nodes[name] = nodes[name][place]
    else:
        nodes[name][place] = value
    with pytest.raises(ValueError, match=r"tree|node"):
        model._check_state()


def test_a_loaded_model_verifies_as_before(model, tmp_path):
    X, y = table(model)
    save(model.set_params(categorical_features=[3]).fit(X, y), tmp_path / "model")
    assert verify(load(tmp_path / "model"), X, y) == model.certificate_


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("criterion", "huber"),
        ("monotonic_cst", [2, 0, 0, 0]),
        ("max_depth", 0),
        ("max_features", 1.5),
        ("min_samples_leaf", 0),
        ("max_bins", 1),
        ("categorical_features", [4]),
        ("categorical_features", ["size"]),
    ],
)
def test_bad_parameters_are_refused_by_name(model, name, value):
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(*table(model))


@pytest.mark.parametrize("name", ["RandomForestRegressor", "GradientBoostingRegressor"])
def test_a_member_says_how_many_columns_its_nodes_drew(name):
    X = np.random.default_rng(0).normal(size=(30, 9))
    model = getattr(tightfit, name)(n_estimators=2, max_features="sqrt").fit(X, X[:, 0])
    assert [tree.max_features_ for tree in np.ravel(model.estimators_)] == [3, 3]
