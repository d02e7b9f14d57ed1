"""Friedman's boosting against scikit-learn's, on columns whose values each have a bin."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import ensemble, linear_model, metrics
from sklearn.inspection import partial_dependence
from sklearn.utils.estimator_checks import parametrize_with_checks

import tightfit
from tightfit import GradientBoostingClassifier as Classifier
from tightfit import GradientBoostingRegressor as Regressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(301, 4)).round(1)
Y = X[:, 0] + X[:, 1] * X[:, 2] + RNG.standard_t(3, 301) / 2
# Uneven weights leave no ties between splits, or between medians.
WEIGHT = RNG.random(301) + 0.5
TARGETS = {"numbers": Y, "two": Y > 0, "three": np.digitize(Y, [-0.5, 0.5])}


def both(target, family="GradientBoosting", weight=WEIGHT, **settings):
    name = family + ("Regressor" if target == "numbers" else "Classifier")
    kinds = getattr(tightfit, name), getattr(ensemble, name)
    return [kind(**settings).fit(X, TARGETS[target], weight) for kind in kinds]


def scores(model, rows=X):
    return getattr(model, "predict_proba", model.predict)(rows)


@parametrize_with_checks(
    [kind(n_estimators=4, learning_rate=0.5) for kind in (Classifier, Regressor)],
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("numbers", {}),
        ("numbers", {"loss": "huber", "alpha": 0.8}),
        ("numbers", {"max_leaf_nodes": 6, "max_depth": None, "init": "zero"}),
        ("numbers", {"min_samples_split": 0.3, "min_samples_leaf": 0.05}),
        ("numbers", {"min_weight_fraction_leaf": 0.15}),
        ("numbers", {"ccp_alpha": 0.04, "max_depth": 4}),
        ("numbers", {"init": linear_model.Ridge()}),
        ("two", {}),
        ("two", {"loss": "exponential"}),
        ("two", {"ccp_alpha": 0.004}),
        ("three", {}),
        ("three", {"init": linear_model.LogisticRegression()}),
    ],
    ids=str,
)
def test_the_model_is_scikit_learns(target, settings):
    ours, theirs = both(target, **{"n_estimators": 6, "min_samples_leaf": 8} | settings)
    np.testing.assert_allclose(scores(ours), scores(theirs), atol=1e-6)
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-6)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)
    assert ours.apply(X).shape == theirs.apply(X).shape
    assert ours.estimators_.shape == theirs.estimators_.shape
    last, peer = ours.estimators_[-1, -1], theirs.estimators_[-1, -1]
    np.testing.assert_allclose(last.predict(X), peer.predict(X), atol=1e-5)
    np.testing.assert_allclose(last.feature_importances_, peer.feature_importances_, atol=1e-6)
    if "init" not in settings:
        np.testing.assert_allclose(scores(ours.init_), scores(theirs.init_))


@pytest.mark.parametrize("loss", ["absolute_error", "quantile"])
def test_the_pinball_losses_fall_as_scikit_learns(loss):
    ours, theirs = both("numbers", loss=loss, n_estimators=30, min_samples_leaf=8)
    level, multiple = (0.9, 1) if loss == "quantile" else (0.5, 2)
    stages = ours.staged_predict(X)
    each = [metrics.mean_pinball_loss(Y, s, sample_weight=WEIGHT, alpha=level) for s in stages]
    np.testing.assert_allclose(ours.train_score_, multiple * np.array(each))
    # The trees differ, as a row that is met exactly pulls neither way here.
    assert (ours.train_score_ < 1.03 * theirs.train_score_).all()


def test_tied_columns_take_turns_also_after_a_warm_start():
    x = np.arange(40.0)
    X, y = np.c_[x, np.exp(x / 10)], x > 19
    model = Regressor(n_estimators=50).fit(X, y)
    # The columns disagree about this row, and nothing in the training rows says which is right.
    assert model.predict([[0, 50]])[0] == pytest.approx(0.5, abs=0.05)
    staged = Regressor(n_estimators=7, warm_start=True).fit(X, y)
    staged.set_params(n_estimators=50).fit(X, y)
    assert staged.predict([[0, 50]]) == pytest.approx(model.predict([[0, 50]]))


def test_a_cut_lies_halfway_between_the_rows_of_its_node():
    ends = [0, 1, 20, 21]
    X = np.r_[np.c_[np.zeros(4), ends], np.c_[np.ones(22), np.arange(22)]]
    y = np.r_[0, 0, 1, 1, np.full(22, 50)]
    options = {"n_estimators": 1, "learning_rate": 1.0}
    model = Regressor(**options).fit(X, y)
    assert model.predict([[0, 10], [0, 11]]) == pytest.approx([0, 1], abs=1e-9)


def test_a_split_removes_at_least_the_impurity_asked_for():
    settings = {"max_depth": 5, "min_impurity_decrease": 0.03}
    tree = tightfit.DecisionTreeRegressor(**settings).fit(X, Y, WEIGHT)
    model = Regressor(n_estimators=1, learning_rate=1, **settings).fit(X, Y, WEIGHT)
    assert 3 < tree.get_n_leaves() < 25
    np.testing.assert_allclose(model.predict(X), tree.predict(X))


def test_the_losses_in_and_out_of_the_bag_make_up_the_whole():
    model = Regressor(n_estimators=5, subsample=0.6, random_state=0, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=8).fit(X, Y)
    share = np.array([tree.tree_.n_node_samples[0] for tree in model.estimators_[:, 0]]) / len(Y)
    whole = [np.mean((stage - Y) ** 2) for stage in model.staged_predict(X)]
    np.testing.assert_allclose(share * model.train_score_ + (1 - share) * model.oob_scores_, whole)
    np.testing.assert_allclose(model.oob_improvement_[1:5], -np.diff(model.oob_scores_[:5]))
    assert model.oob_score_ == model.oob_scores_[-1]
    assert not hasattr(model.set_params(warm_start=False, subsample=1).fit(X, Y), "oob_score_")


def test_a_fit_ends_when_the_validation_loss_stalls_or_the_monitor_says():
    model = Classifier(learning_rate=0.5, n_iter_no_change=3, tol=0, random_state=0).fit(X, Y > 0)
    losses = model.validation_score_
    stalls = [t + 1 for t in range(3, len(losses)) if losses[t] >= losses[t - 3 : t].max()]
    assert stalls == [model.n_estimators_]
    assert model.certificate_.value == pytest.approx(losses[-1] / 2)
    model = Regressor().fit(X, Y, monitor=lambda t, so_far, _: so_far.train_score_[t] < 1.5)
    assert model.train_score_[-1] < 1.5 <= model.train_score_[-2]


@pytest.mark.parametrize(("wanted", "count"), [("sqrt", 2), (3, 3), (0.3, 1), (None, 4)])
def test_max_features_counts_columns(wanted, count):
    model = Regressor(n_estimators=300, max_depth=1, learning_rate=0, max_features=wanted)
    roots = model.set_params(random_state=0).fit(X, X[:, 0]).nodes_["feature"][::3]
    assert model.max_features_ == count
    assert np.mean(roots == 0) == pytest.approx(count / 4, abs=0.08)


def test_hashed_columns_cost_nothing():
    places = np.arange(4) * 200_003
    rows = sparse.csr_array(X * (np.abs(X) > 1))
    wide = sparse.csr_array((rows.data, places[rows.indices], rows.indptr), (len(X), 2**20))
    model = Classifier(n_estimators=5)
    expected = model.fit(rows.toarray(), Y > 0).predict_proba(rows)
    np.testing.assert_array_equal(model.fit(wide, Y > 0).predict_proba(wide), expected)
    assert model.feature_importances_[places].sum() == pytest.approx(1)


def test_exports_and_proofs_do_not_overlook_the_initial_estimator(tmp_path):
    model = Regressor(n_estimators=2, init=tightfit.Ridge()).fit(X, Y)
    tightfit.save(model, tmp_path / "model")
    assert (tightfit.load(tmp_path / "model").predict(X) == model.predict(X)).all()
    with pytest.raises(ValueError, match="init"):
        tightfit.to_sklearn(model)
    with pytest.raises(TypeError, match="no proof"):
        tightfit.output_range(model)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "settings",
    [
        {"n_estimators": 5, "min_samples_leaf": 25, "max_depth": 2},
        {"family": "HistGradientBoosting", "weight": None, "max_iter": 1, "max_leaf_nodes": 3},
    ],
    ids=["textbook", "histogram"],
)
def test_partial_dependence_keeps_scikit_learns_scale(target, settings):
    ours, theirs = (
        partial_dependence(model, X, [0, 1], grid_resolution=7, percentiles=(0.051, 0.947)).average
        for model in both(target, **settings)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_partial_dependence_on_categories():
    frame = pd.DataFrame({"town": np.array(["Cork", "Hull", "Oslo"])[TARGETS["three"]]})
    model = tightfit.HistGradientBoostingRegressor(max_iter=3).fit(frame, Y)
    found = partial_dependence(model, frame, ["town"], categorical_features=["town"])
    expected = model.predict(pd.DataFrame({"town": found.grid_values[0]}))
    # From 1.10 on, scikit-learn averages whole predictions for categories, with the constant.
    if tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 10):
        expected -= Y.mean()
    np.testing.assert_allclose(found.average[0], expected)


def test_partial_dependence_never_leaves_out_a_fitted_start():
    model = Regressor(n_estimators=2, init=linear_model.LinearRegression()).fit(X, Y)
    with pytest.raises(ValueError, match="method='brute'"):
        partial_dependence(model, X, [0], method="recursion")


def test_the_model_is_a_sequence_of_its_rounds():
    model = Classifier(n_estimators=2).fit(X, TARGETS["three"])
    assert [len(model), *map(len, model)] == [2, 3, 3]
    assert (model[1, 2].apply(X) == model.apply(X)[:, 1, 2]).all()


def test_each_tree_states_the_limits_that_it_was_grown_with(tmp_path):
    model = Classifier(n_estimators=2, max_depth=3, warm_start=True).fit(X, TARGETS["three"])
    model.set_params(n_estimators=3, max_depth=1).fit(X, TARGETS["three"])
    tightfit.save(model.set_params(max_depth=9), tmp_path / "model")
    for one in (model, tightfit.load(tmp_path / "model")):
        found = [(tree.max_depth, tree.get_depth()) for tree in one.estimators_.flat]
        assert found == [(3, 3)] * 6 + [(1, 1)] * 3
