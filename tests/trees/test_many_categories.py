"""Columns with more categories than a byte can number, or with few rows in each."""

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone

from tightfit import (
    AdaBoostClassifier,
    BaggingRegressor,
    DecisionTreeRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    load,
    save,
    verify,
)

REGRESSORS = pytest.mark.parametrize(
    "model",
    [RandomForestRegressor(20, random_state=0), HistGradientBoostingRegressor(random_state=0)],
    ids=["forest", "boosting"],
)
CLASSIFIERS = pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(20, random_state=0),
        HistGradientBoostingClassifier(max_iter=40, early_stopping=True, random_state=0),
    ],
    ids=["forest", "boosting"],
)


def effects(n_categories, n_rows, n_columns=1):
    """Text columns, and the sum of their categories' effects. The last 3,000 rows are for tests."""
    rng = np.random.default_rng(0)
    codes = rng.integers(n_categories, size=(n_columns, n_rows + 3000))
    table = pl.DataFrame({f"c{j}": column.astype(str) for j, column in enumerate(codes)})
    signal = sum(rng.normal(size=n_categories)[column] for column in codes)
    return table, signal, rng.normal(size=len(signal))


def new_rows_score(model, X, y):
    return model.fit(X[:-3000], y[:-3000]).score(X[-3000:], y[-3000:])


@REGRESSORS
@pytest.mark.parametrize(
    ("n_categories", "n_rows", "n_columns", "least"),
    [(600, 18_000, 1, 0.9), (5000, 18_000, 1, 0.8), (600, 18_000, 2, 0.9), (200, 800, 1, 0.78)],
)
def test_every_category_is_learnt(model, n_categories, n_rows, n_columns, least):
    X, signal, noise = effects(n_categories, n_rows, n_columns)
    assert new_rows_score(clone(model), X, signal + 0.3 * noise) > least


def test_a_lone_tree_gives_each_category_its_own_mean():
    X, signal, noise = effects(2000, 6000)
    rows = X.with_columns(y=signal + noise)
    means = rows.select(pl.col("y").mean().over("c0"))["y"]
    np.testing.assert_allclose(DecisionTreeRegressor().fit(X, rows["y"]).predict(X), means)


@CLASSIFIERS
@pytest.mark.parametrize("cuts", [[0], [-0.7, 0, 0.7]])
def test_classes_are_learnt(model, cuts):
    X, signal, _ = effects(1000, 9000)
    assert new_rows_score(clone(model), X, np.digitize(signal, cuts)) > 0.97


def test_bagging_and_adaboost_learn_them_too():
    X, signal, noise = effects(600, 9000)
    assert new_rows_score(BaggingRegressor(random_state=0), X, signal + 0.3 * noise) > 0.9
    assert new_rows_score(AdaBoostClassifier(n_estimators=3), X, signal > 0) > 0.99


@REGRESSORS
@pytest.mark.parametrize("n_categories", [1500, 10**6])
def test_a_column_that_says_nothing_does_not_displace_one_that_does(model, n_categories):
    X, _, noise = effects(n_categories, 3000)
    x = np.random.default_rng(1).normal(size=len(noise))
    X, y = X.with_columns(x=x), x + noise / 2
    alone = new_rows_score(clone(model), X.select("x"), y)
    assert new_rows_score(clone(model), X, y) > alone - 0.01


@CLASSIFIERS
@pytest.mark.parametrize("n_categories", [150, 600])
def test_random_labels_do_not_leak_into_the_estimate(model, n_categories):
    X, _, noise = effects(n_categories, 6000)
    certificate = clone(model).fit(X, noise > 0).certificate_
    if certificate.details["source"] == "out-of-bag":
        assert certificate.value == pytest.approx(0.5, abs=0.025)
    else:
        assert certificate.value > np.log(2)


@REGRESSORS
def test_row_order_and_a_file_change_nothing(model, tmp_path):
    X, signal, noise = effects(3000, 9000)
    X, y = X.with_columns(pl.when(noise < 2).then("c0")), signal + noise
    model = clone(model).fit(X, y)
    save(model, tmp_path / "model")
    loaded, backwards = load(tmp_path / "model"), clone(model).fit(X[::-1], y[::-1])
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_allclose(backwards.predict(X), model.predict(X), atol=1e-9)
    assert verify(loaded, X[::-1], y[::-1]).value == pytest.approx(model.certificate_.value)
    unseen, missing = loaded.predict(pl.DataFrame({"c0": ["new", None]}))
    assert unseen == missing


def test_the_rules_name_the_categories_of_a_listed_set():
    X = np.arange(1000).repeat(2)[:, None]
    tree = DecisionTreeRegressor(categorical_features=[0]).fit(X, np.isin(X[:, 0], [7, 900]))
    assert "|--- feature_0 in {7, 900}\n|   |--- value: [1]" in tree.export_text()
    assert np.flatnonzero(tree.predict(X[::2])).tolist() == [7, 900]
