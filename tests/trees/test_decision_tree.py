from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.special import xlogy
from sklearn import tree as reference

from tightfit import DecisionTreeClassifier, DecisionTreeRegressor, export_text
from tightfit.trees.cart import grower


def risk(criterion, y, weight):
    mean = np.average(y, weights=weight)
    shares = np.bincount(y.astype(int), weight) / weight.sum()
    return {
        "absolute_error": (np.abs(y - y[:, None]) @ weight).min(),
        "gini": weight.sum() * (1 - shares @ shares),
        "entropy": -weight.sum() * xlogy(shares, shares).sum(),
        "squared_error": weight @ (y - mean) ** 2,
        "poisson": weight @ xlogy(y, y / mean) if mean > 0 else np.inf,
    }[criterion]


def every_split(column, categorical):
    values, gaps = np.unique(column[~np.isnan(column)]), np.isnan(column)
    if categorical:
        sides = [np.isin(column, some) for k in range(6) for some in combinations(values, k)]
    else:
        sides = [column <= value for value in values]
    return sides + [side | gaps for side in sides]


@pytest.mark.parametrize("leaf", [1, 4])
@pytest.mark.parametrize(
    "criterion", ["gini", "entropy", "squared_error", "absolute_error", "poisson"]
)
def test_every_split_is_the_best_that_brute_force_finds(criterion, leaf):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(60, 2)).round(1), rng.integers(5, size=60)]
    X[rng.random(X.shape) < 0.15] = np.nan
    # Sorting categories is exact only for two classes, and with no limit on the leaves.
    y, weight = rng.integers(2 if leaf == 1 else 4, size=60), rng.random(60) + 0.1
    kind = DecisionTreeClassifier if criterion in ("gini", "entropy") else DecisionTreeRegressor
    y = y if kind is DecisionTreeClassifier else y + rng.random(60)
    categorical = [False, False, leaf == 1 and criterion != "absolute_error"]
    model = kind(criterion=criterion, min_samples_leaf=leaf, categorical_features=categorical)
    passes = model.fit(X, y, weight).decision_path(X).toarray().astype(bool)

    def cost(*sides):
        return sum(risk(criterion, y[side], weight[side]) for side in sides)

    for here, left in zip(passes.T, model.tree_.children_left, strict=True):
        costs = [
            cost(here & side, here & ~side)
            for j in range(3)
            for side in every_split(X[:, j], categorical[j])
            if min((here & side).sum(), (here & ~side).sum()) >= leaf
        ]
        if left > 0:
            assert cost(passes[:, left], passes[:, left + 1]) == pytest.approx(min(costs))
        else:
            assert not costs or cost(here) < 1e-12


@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 4},
        {"max_leaf_nodes": 12},
        {"min_samples_leaf": 0.03},
        {"min_samples_split": 900, "min_samples_leaf": 20},
        {"min_weight_fraction_leaf": 0.05},
        {"min_impurity_decrease": 0.004},
        {"ccp_alpha": 0.004},
    ],
    ids=str,
)
def test_limits_mean_what_they_mean_in_scikit_learn(limit):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 5000, 3)).astype(np.float32)
    y = np.c_[X[:, 0] * X[:, 1], np.sin(X[:, 2])] + rng.normal(size=(5000, 2)) / 3
    weight = rng.random(5000)
    ours = DecisionTreeRegressor(**limit).fit(X, y, weight)
    theirs = reference.DecisionTreeRegressor(**limit).fit(X, y, weight)
    np.testing.assert_allclose(ours.predict(new), theirs.predict(new))
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())


def test_the_pruning_path_matches_scikit_learn_and_each_step_prunes():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 1)).astype(np.float32), rng.normal(size=40)
    path = DecisionTreeRegressor().cost_complexity_pruning_path(X, y)
    expected = reference.DecisionTreeRegressor().cost_complexity_pruning_path(X, y)
    np.testing.assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    for alpha, impurity in zip(path.ccp_alphas, expected.impurities, strict=True):
        error = DecisionTreeRegressor(ccp_alpha=alpha).fit(X, y).predict(X) - y
        assert np.mean(error**2) == pytest.approx(impurity)
    np.testing.assert_allclose(path.impurities, expected.impurities, atol=1e-12)


def test_a_split_that_gains_nothing_is_still_made():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert DecisionTreeClassifier().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("seed", range(3))
def test_constant_columns_use_up_no_draws(seed):
    rng = np.random.default_rng(seed)
    X, y = np.c_[rng.integers(6, size=200), rng.random(200), np.ones((200, 9))], rng.random(200)
    drawing, seeing_all = (
        DecisionTreeRegressor(max_features=k, min_samples_leaf=8).fit(X, y) for k in (2, None)
    )
    np.testing.assert_allclose(drawing.predict(X), seeing_all.predict(X))


def test_neighbouring_and_extreme_floats_are_told_apart():
    X = np.array([[-1.7e308], [0], [5e-324], [1], [np.nextafter(1, 2)], [1.6e308], [1.7e308]])
    assert DecisionTreeClassifier().fit(X, np.arange(7) % 2).certificate_.value == 1


@pytest.mark.parametrize(("unit", "offset"), [(1e-170, 0), (1e170, 0), (1, 1e12)])
def test_the_targets_units_go_unnoticed(unit, offset):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 2)), rng.integers(100, size=80)
    model = DecisionTreeRegressor(max_depth=3, random_state=0)
    expected = model.fit(X, y).apply(X)
    assert (model.fit(X, y * unit + offset).apply(X) == expected).all()


def test_text_gives_the_rules_in_the_users_terms():
    X = [[1, "a"], [2, "b"], [3, "c"], [8, "a"], [9, "b"], [None, "c"], [2, "a"]]
    y = ["no", "yes", "no", "maybe", "maybe", "maybe", "no"]
    model = DecisionTreeClassifier(categorical_features=[1]).fit(X, y)
    assert export_text(model, feature_names=["size", "kind"]).splitlines() == [
        "|--- size <= 5.5",
        "|   |--- kind in {'b'}",
        "|   |   |--- class: yes",
        "|   |--- kind not in {'b'}",
        "|   |   |--- class: no",
        "|--- size >  5.5 or missing",
        "|   |--- class: maybe",
    ]
    assert model.export_text(spacing=1).splitlines()[2] == "| | |- class: yes"
    assert "truncated branch of 4 rows" in model.export_text(max_depth=0)
    assert "\x1b" not in model.export_text(feature_names=["\x1b[2J", "kind"])


@pytest.mark.parametrize("leaf", [1, 4])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_many_classes_get_the_splits_that_a_histogram_gives(monkeypatch, criterion, leaf):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3)) * [1, 10, 1000] // 0.1
    X[:, 1:][rng.random((400, 2)) < 0.15] = np.nan
    y, weight = rng.integers(30, size=400), rng.random(400)
    model = DecisionTreeClassifier(criterion=criterion, min_samples_leaf=leaf, random_state=0)
    by_sorting = model.fit(X, y, weight).nodes_
    monkeypatch.setattr(grower, "SUMS_PER_ROW", 30)
    for name, array in model.fit(X, y, weight).nodes_.items():
        np.testing.assert_allclose(by_sorting[name], array, err_msg=name)


def test_absolute_error_gives_scikit_learns_medians_and_impurities():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 200, 3)).astype(np.float32)
    y = np.c_[X[:, 0] * X[:, 1], X[:, 2]] + rng.standard_cauchy(size=(200, 2)) / 9
    for rows, targets, weight in ((X, y, rng.random(200)), (X[:4] * 0, y[:4, 0], None)):
        ours, theirs = (
            kind(criterion="absolute_error", max_depth=2).fit(rows, targets, weight)
            for kind in (DecisionTreeRegressor, reference.DecisionTreeRegressor)
        )
        np.testing.assert_allclose(ours.predict(new), theirs.predict(new))
        np.testing.assert_allclose(np.sort(ours.tree_.impurity), np.sort(theirs.tree_.impurity))


def test_absolute_error_splits_on_categories():
    X = np.arange(40)[:, None] % 4
    y = np.r_[-9.0, X[1:, 0] % 2 * 5]
    model = DecisionTreeRegressor(criterion="absolute_error", max_depth=1, categorical_features=[0])
    assert model.fit(X, y).predict(X[:4]).tolist() == [0, 5, 0, 5]


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_several_labels_give_scikit_learns_tree(criterion):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 300, 3)).astype(np.float32)
    noisy = X + rng.normal(size=X.shape) / 2
    y = np.c_[np.where(noisy[:, 0] > 0, "up", "down"), np.digitize(noisy[:, 1], [-1, 0, 1])]
    settings = {"criterion": criterion, "max_depth": 3, "class_weight": "balanced"}
    ours = DecisionTreeClassifier(**settings).fit(X, y)
    theirs = reference.DecisionTreeClassifier(**settings).fit(X, y)
    assert (ours.predict(new) == theirs.predict(new)).all()
    for shares, expected in zip(ours.predict_proba(new), theirs.predict_proba(new), strict=True):
        np.testing.assert_allclose(shares, expected, atol=1e-12)
    np.testing.assert_allclose(ours.tree_.predict(new), theirs.tree_.predict(new), atol=1e-12)
    assert ours.tree_.impurity[0] == pytest.approx(theirs.tree_.impurity[0])
    assert ours.certificate_.value == pytest.approx((ours.predict(X) == y).all(axis=1).mean())
    assert "classes: down, 0" in export_text(ours)


def test_the_view_of_a_tree_walks_rows_and_outlives_a_refit():
    X, y = np.arange(8.0)[:, None], np.arange(8) // 2
    model = DecisionTreeRegressor().fit(X, y)
    tree, expected = model.tree_, model.apply(X)
    model.fit(X, 0 * y)
    assert (tree.apply(X) == expected).all()
    assert tree.decision_path(X).sum(axis=1).ravel().tolist() == [[3] * 8]
    assert tree.compute_feature_importances(normalize=False) == pytest.approx(y.var())


def test_gini_and_squared_error_break_ties_alike():
    rng = np.random.default_rng(0)
    X, y = rng.integers(9, size=(200, 6)), rng.integers(2, size=200)
    kinds = DecisionTreeClassifier, DecisionTreeRegressor
    np.testing.assert_array_equal(*(kind(random_state=0).fit(X, y).tree_.feature for kind in kinds))


def test_a_sparse_y_raises_the_type_of_error_that_scikit_learn_does():
    with pytest.raises(TypeError, match="sparse y"):
        DecisionTreeClassifier().fit([[0], [1]], sparse.eye_array(2))
