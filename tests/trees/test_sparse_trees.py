"""Tables that are mostly zero have a grower of their own, and sparse rows their own walk."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from tightfit import (
    AdaBoostClassifier,
    BaggingClassifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    save,
)
from tightfit.trees import sparse_binning


def table(n_rows=400, n_columns=60):
    """Columns from nearly empty to full, with both signs, ties and gaps."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)).round(1)
    X[:, ::3] = np.abs(X[:, ::3])
    X[:, 2::5][rng.random(X[:, 2::5].shape) < 0.2] = np.nan
    X[rng.random(X.shape) > 1 / np.arange(1, n_columns + 1)] = 0
    X[:, 0] += 0.1
    return X, np.nan_to_num(X, nan=2) @ rng.normal(size=n_columns) + rng.normal(size=n_rows) / 3


@pytest.mark.parametrize("limits", [{}, {"min_samples_leaf": 3}, {"max_bins": 4}], ids=str)
@pytest.mark.parametrize(
    ("criterion", "count"),
    [(name, count) for name in ("gini", "entropy") for count in (2, 5)]
    + [
        (name, count) for name in ("squared_error", "absolute_error", "poisson") for count in (1, 2)
    ],
)
def test_every_split_gains_as_much_as_the_dense_growers(monkeypatch, criterion, count, limits):
    X, y = table(200)
    if criterion in ("gini", "entropy"):
        model, y = DecisionTreeClassifier(), y.argsort().argsort() * count // len(y)
    else:
        model, y = DecisionTreeRegressor(), np.abs(np.c_[y, y + 1][:, :count])
    weight = np.random.default_rng(1).random(len(y)) * (np.arange(len(y)) % 9 > 0)
    assert sparse_binning.is_mostly_zero(X, weight)
    model.set_params(criterion=criterion, random_state=0, **limits)
    passes = model.fit(sparse.csr_array(X), y, weight).decision_path(X).toarray()
    tree = model.tree_
    np.testing.assert_allclose(weight @ passes, tree.weighted_n_node_samples)
    risk = tree.impurity * tree.weighted_n_node_samples
    monkeypatch.setattr(sparse_binning, "_DENSITY", 0)
    # Bins depend on the rows, so with few of them only the root can be compared.
    for node in range(1 if "max_bins" in limits else min(tree.node_count, 40)):
        stump = clone(model).set_params(max_depth=1).fit(X, y, weight * passes[:, node]).tree_
        left, least = tree.children_left[node], stump.impurity * stump.weighted_n_node_samples
        assert (left > 0) == (stump.node_count > 1)
        assert risk[left : left + 2].sum() * (left > 0) == pytest.approx(least[1:].sum(), abs=1e-9)


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, RandomForestRegressor])
def test_neither_the_container_nor_the_order_of_the_rows_is_noticed(kind):
    X, y = table()
    model = kind(max_features=5, random_state=0)
    model.set_params(**{"n_estimators": 5} if kind is RandomForestRegressor else {})
    expected = model.fit(X, y).predict(-X)
    with_zeros = sparse.csr_array(np.where(np.arange(60) < 30, X + 1000 * (X == 0), X)[::-1])
    with_zeros.data[with_zeros.data == 1000] = 0
    for rows in (-X, sparse.csr_array(-X), sparse.coo_matrix(-X)):
        np.testing.assert_allclose(model.fit(with_zeros, y[::-1]).predict(rows), expected)


def test_whole_weights_are_repeated_rows():
    X, y = table()
    times, model = np.arange(len(y)) % 3, DecisionTreeClassifier(random_state=0)
    expected = model.fit(X.repeat(times, 0), (y > 0).repeat(times)).predict(-X)
    assert (model.fit(X, y > 0, times).predict(-X) == expected).all()


def test_out_of_bag_figures_are_those_of_dense_rows():
    X, y = table(150)
    one, other = (RandomForestRegressor(8, max_depth=3, random_state=0) for _ in range(2))
    falls = [
        forest.fit(rows, y).oob_permutation_importance(rows, y, n_repeats=1, random_state=0)
        for forest, rows in ((one, X), (other, sparse.csr_array(X)))
    ]
    np.testing.assert_array_equal(one.oob_prediction_, other.oob_prediction_)
    np.testing.assert_array_equal(falls[0].importances, falls[1].importances)


def test_a_table_of_zeros_gives_one_leaf():
    X = sparse.csr_array((6, 9))
    assert DecisionTreeRegressor().fit(X, np.arange(6)).predict(X).tolist() == [2.5] * 6


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        RandomForestClassifier(20),
        BaggingClassifier(),
        AdaBoostClassifier(n_estimators=20),
    ],
    ids=lambda model: type(model).__name__,
)
def test_memory_and_files_follow_the_entries_and_not_the_width(model, tmp_path):
    X, y = table()
    narrow = sparse.csr_array(X)
    X = sparse.csr_array((narrow.data, narrow.indices << 18, narrow.indptr), (len(y), 2**24))
    model.set_params(random_state=0).fit(X, y > 0).predict(X)
    tracemalloc.start()
    score = model.fit(X, y > 0).score(X, y > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    save(model, tmp_path / "model")
    assert score > 0.7
    assert max(peak, (tmp_path / "model").stat().st_size) < 2**22


def test_bagged_members_keep_to_their_columns():
    X, y = table()
    model = BaggingClassifier(max_features=0.5, random_state=0).fit(sparse.csr_array(X), y > 0)
    members = zip(model, model.estimators_features_, strict=True)
    each = [member.predict_proba(X[:, columns]) for member, columns in members]
    np.testing.assert_allclose(model.predict_proba(sparse.csr_array(X)), np.mean(each, axis=0))
    assert model.score(X, y > 0) > 0.9
    assert model.categories_ == [None] * 60
