import numpy as np
import pytest
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import mean_absolute_error

from tightfit import RandomForestClassifier, RandomForestRegressor, load, save, verify


def noisy(n, seed=0):
    """Columns 0 and 1 carry the signal, and the noise grows with column 0."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    return X, 4 * X[:, 0] + 2 * X[:, 1] + X[:, 0] * rng.normal(size=n)


@pytest.fixture(scope="module")
def forest():
    return RandomForestRegressor(60, random_state=0).fit(*noisy(1500))


def test_accuracy_is_scikit_learns():
    X, y = load_digits(return_X_y=True)
    ours = RandomForestClassifier(50, random_state=0).fit(X, y)
    theirs = ensemble.RandomForestClassifier(50, oob_score=True, random_state=0).fit(X, y)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.01)


def test_the_out_of_bag_interval_holds_the_score_on_new_rows(forest):
    low, high = forest.certificate_.details["interval"]
    assert low < forest.score(*noisy(10_000, 1)) < high < forest.score(*noisy(1500))


def test_out_of_bag_predictions_come_from_the_trees_that_did_not_draw_the_row(forest):
    X, _ = noisy(1500)
    left_out = 1 - np.unpackbits(forest.bags_["bits"], axis=1, count=1500, bitorder="little")
    each = np.array([tree.predict(X) for tree in forest.estimators_])
    np.testing.assert_allclose(forest.oob_prediction_, np.average(each, 0, left_out))
    np.testing.assert_allclose(forest.predict(X), each.mean(axis=0))
    assert left_out.mean() == pytest.approx(np.exp(-1), abs=0.01)


@pytest.mark.parametrize("n", [1000, 11_000])
def test_random_labels_score_at_chance_with_any_number_of_threads(n):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, 3)), rng.integers(2, size=n)
    one, three = (RandomForestClassifier(6, n_jobs=k, random_state=0).fit(X, y) for k in (1, 3))
    assert one.oob_score_ == pytest.approx(0.5, abs=2 / np.sqrt(n))
    assert one.score(X, y) > 0.85
    assert (one.predict_proba(X)[:50] == three.predict_proba(X[:50])).all()
    assert "every tree drew" in str(one.certificate_)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_their_level_and_widen_with_the_noise(forest, level):
    X, y = noisy(5000, 1)
    low, high = forest.predict_interval(X, level)
    assert ((low <= y) & (y <= high)).mean() == pytest.approx(level, abs=0.03)
    assert (high - low)[X[:, 0] > 0.7].mean() > 2 * (high - low)[X[:, 0] < 0.3].mean()


def test_intervals_that_cannot_be_calibrated_are_refused(forest):
    X, y = noisy(50)
    with pytest.raises(ValueError, match="needs 9,999 out-of-bag rows"):
        forest.predict_interval(X, 0.9999)
    unbagged = RandomForestRegressor(2).fit(X, y).set_params(bootstrap=False).fit(X, y)
    assert unbagged.certificate_.details["source"] == "in-sample"
    with pytest.raises(ValueError, match="bootstrap=True"):
        unbagged.predict_interval(X)


def test_permutation_importance_gives_noise_no_credit(forest):
    X, y = noisy(1500)
    strong, weak, noise = forest.oob_permutation_importance(
        X[::-1], y[::-1], n_repeats=2, random_state=0
    ).importances_mean
    assert strong > weak > 0.1 > 0.02 > abs(noise)
    assert forest.feature_importances_[2] > 0.02
    with pytest.raises(ValueError, match="rows and weights that fit was given"):
        forest.oob_permutation_importance(X[1:], y[1:])


def test_verify_notices_edited_leaves():
    X, y = noisy(200)
    model = RandomForestRegressor(10, random_state=0).fit(X, y)
    model.nodes_["value"] += 5
    assert verify(model, X, y).value < 0 < model.oob_score_


def test_warm_start_grows_the_same_forest_and_remembers_what_old_trees_saw():
    X, y = noisy(300)
    X[:, 2] = (X[:, 1] * 5).round()
    settings = {"random_state": 0, "categorical_features": [2]}
    model = RandomForestRegressor(4, warm_start=True, **settings).fit(X, y)
    at_once = RandomForestRegressor(9, **settings).fit(X, y)
    assert (model.set_params(n_estimators=9).fit(X, y).predict(X) == at_once.predict(X)).all()
    with pytest.warns(UserWarning, match="no new tree"):
        model.fit(X[::-1], y[::-1])
    assert model.oob_score_ == pytest.approx(at_once.oob_score_)
    with pytest.raises(ValueError, match="keeps 9 trees"):
        model.set_params(n_estimators=3).fit(X, y)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 1, 1: 4}])
def test_class_weights_move_the_shares(class_weight):
    X, y = np.zeros((200, 1)), (np.arange(200) < 40).astype(int)
    model = RandomForestClassifier(30, class_weight=class_weight, random_state=0).fit(X, y)
    assert model.predict_proba(X)[0, 1] == pytest.approx(0.5, abs=0.03)


def test_a_callable_oob_score_sees_the_out_of_bag_predictions():
    X, y = noisy(100)
    model = RandomForestRegressor(40, oob_score=mean_absolute_error, random_state=0).fit(X, y)
    assert model.oob_score_ == mean_absolute_error(y, model.oob_prediction_)


def test_a_forest_is_the_sequence_of_its_trees(forest):
    X, _ = noisy(5)
    assert (len(forest), len(forest[:3]), bool(RandomForestRegressor())) == (60, 3, True)
    assert (forest[-1].apply(X) == forest.apply(X)[:, -1]).all()
    np.testing.assert_allclose(np.mean([tree.predict(X) for tree in forest], 0), forest.predict(X))


@pytest.mark.parametrize("class_weight", [None, "balanced_subsample", [{0: 2}, {1: 3}]])
def test_several_labels_are_judged_out_of_bag_and_stored(class_weight, tmp_path):
    X, _ = noisy(300)
    y = (X[:, :2] * [2, 3]).astype(int)
    model = RandomForestClassifier(20, class_weight=class_weight, random_state=0).fit(X, y)
    shares = model.oob_decision_function_
    right = (shares.argmax(axis=1) == y).all(axis=1)
    assert model.oob_score_ == pytest.approx(right[~np.isnan(shares[:, 0, 0])].mean())
    assert model.oob_score_ > 0.9
    save(model, tmp_path / "model")
    assert verify(load(tmp_path / "model"), X, y) == model.certificate_
    with pytest.raises(ValueError, match="y has 1 targets"):
        verify(model, X, y[:, 0])


def test_the_stated_samples_are_those_that_the_trees_were_grown_on(forest):
    _, y = noisy(1500)
    for tree, rows in zip(forest[:3], forest.estimators_samples_, strict=False):
        assert (len(rows), y[rows].mean()) == (1500, pytest.approx(tree.tree_.value[0].item()))


def test_a_requested_score_warns_of_rows_that_every_tree_drew():
    with pytest.warns(UserWarning, match="no out-of-bag prediction"):
        RandomForestRegressor(2, oob_score=True, random_state=0).fit(*noisy(50))


def test_a_member_grows_again_from_its_seed_and_its_sample():
    X = np.random.default_rng(0).normal(size=(100, 4))
    y = X[:, 0] * X[:, 1]
    forest = RandomForestRegressor(1, max_features=2, warm_start=True).fit(X, y)
    forest.set_params(n_estimators=2).fit(X, y)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        np.testing.assert_allclose(clone(tree).fit(X[rows], y[rows]).tree_.value, tree.tree_.value)
