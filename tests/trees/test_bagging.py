import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context, ensemble, tree
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.trees.expected_failures import DRAWS_ROWS
from tightfit import (
    AdaBoostClassifier,
    BaggingClassifier,
    BaggingRegressor,
    DecisionTreeRegressor,
    Ridge,
    load,
    save,
    verify,
)

MEMBERS = [None, LinearRegression(), KNeighborsRegressor(3)]


def noisy(n=120, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, X[:, 0] - 2 * X[:, 1] + rng.normal(size=n) / 2


@parametrize_with_checks(
    [
        BaggingClassifier(None, 3, random_state=0, n_jobs=1),
        BaggingRegressor(None, 3, random_state=0, n_jobs=1),
        BaggingClassifier(MultinomialNB(), 3, random_state=0),
    ],
    expected_failed_checks=lambda _: DRAWS_ROWS,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_accuracy_is_scikit_learns():
    X, y = load_digits(n_class=5, return_X_y=True)
    ours = BaggingClassifier(None, 30, random_state=0).fit(X, y)
    theirs = ensemble.BaggingClassifier(None, 30, oob_score=True, random_state=0).fit(X, y)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.015)


@pytest.mark.parametrize("member", [DecisionTreeRegressor(max_depth=2), *MEMBERS[1:]])
@pytest.mark.parametrize(
    "drawing",
    [{}, {"bootstrap": False, "max_samples": 0.5, "max_features": 3}, {"bootstrap_features": True}],
    ids=str,
)
def test_it_is_the_mean_of_members_refitted_to_the_stated_samples(member, drawing):
    X, y = noisy()
    model = BaggingRegressor(member, 20, random_state=0, **drawing).fit(X, y)
    each, left_out = [], []
    bags = zip(model, model.estimators_samples_, model.estimators_features_, strict=True)
    for fitted, rows, columns in bags:
        each.append(clone(fitted).fit(X[rows][:, columns], y[rows]).predict(X[:, columns]))
        left_out.append(~np.isin(np.arange(len(y)), rows))
        assert len(rows) == len(y) * drawing.get("max_samples", 1)
        assert (len(set(rows)) < len(rows)) == drawing.get("bootstrap", True)
    np.testing.assert_allclose(model.predict(X), np.mean(each, axis=0))
    np.testing.assert_allclose(model.oob_prediction_, np.average(each, 0, left_out))


@pytest.mark.parametrize("member", MEMBERS)
def test_verify_knows_the_training_rows_in_any_order(member):
    X, y = noisy()
    model = BaggingRegressor(member, random_state=0).fit(X, y)
    again, other = verify(model, X[::-1], y[::-1]), verify(model, X[1:], y[1:])
    assert (again.details["source"], again.value) == ("out-of-bag", pytest.approx(model.oob_score_))
    assert other.details["source"] == "given"
    assert other.value == pytest.approx(model.score(X[1:], y[1:]))


@pytest.mark.parametrize("member", [None, KNeighborsClassifier(1)])
def test_random_labels_score_at_chance(member):
    X, _ = noisy(3000)
    y = np.random.default_rng(1).choice(["a", "b"], 3000)
    model = BaggingClassifier(member, random_state=0).fit(X, y)
    assert model.oob_score_ == pytest.approx(0.5, abs=0.035)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("member", MEMBERS)
def test_row_order_and_warm_starts_go_unnoticed(member):
    (X, y), (new, _) = noisy(), noisy(seed=1)
    expected = BaggingRegressor(member, 6, random_state=0).fit(X, y)
    model = BaggingRegressor(member, 2, warm_start=True, random_state=0).fit(X[::-1], y[::-1])
    model.set_params(n_estimators=6).fit(X, y)
    np.testing.assert_allclose(model.predict(new), expected.predict(new))
    assert model.oob_score_ == pytest.approx(expected.oob_score_)
    with pytest.raises(ValueError, match="keeps 6 members"):
        model.set_params(n_estimators=3).fit(X, y)


def test_threads_go_unnoticed():
    X, y = noisy()
    one, three = (BaggingRegressor(n_jobs=k, random_state=0).fit(X, y) for k in (1, 3))
    assert (one.predict(X) == three.predict(X)).all()


@pytest.mark.parametrize("member", MEMBERS)
def test_rows_are_drawn_by_weights_that_sum_to_one(member):
    X, y = noisy(300)
    model = BaggingRegressor(member, 30, random_state=0).fit(X, y, np.arange(300) % 3 / 300)
    drawn = np.concatenate(model.estimators_samples_) % 3
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), [0, 1 / 3, 2 / 3], atol=0.02)
    assert model.oob_score_ > 0.7


def test_without_left_out_rows_the_score_is_in_sample():
    X, y = noisy()
    model = BaggingRegressor().fit(X, y).set_params(bootstrap=False).fit(X, y)
    assert model.certificate_.details["source"] == "in-sample"
    assert not hasattr(model, "oob_score_")
    with pytest.raises(ValueError, match="oob_score needs"):
        model.set_params(oob_score=True).fit(X, y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_reach_the_members_with_their_names_and_text(frame):
    X, _ = noisy()
    table = frame({"x": X[:, 0], "c": np.where(X[:, 1] > 0, "up", "down").tolist()})
    y = X[:, 0] + 5 * (X[:, 1] > 0)
    encoder = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    for member in (None, make_pipeline(encoder, LinearRegression())):
        model = BaggingRegressor(member, 4, random_state=0).fit(table, y)
        assert model.score(table, y) > 0.98
        assert verify(model, table, y) == model.certificate_


def test_a_rare_class_keeps_its_column():
    X, _ = noisy(40)
    y = np.r_[["a"], np.where(X[1:, 0] > 0, "b", "c")]
    model = BaggingClassifier(RidgeClassifier(), 20, random_state=0).fit(X, y)
    votes = np.array([member.predict(X) for member in model])
    np.testing.assert_allclose(model.predict_proba(X), (votes[..., None] == model.classes_).mean(0))
    with pytest.raises(ValueError, match="rare class"):
        model.decision_function(X)


def test_a_precomputed_kernel_is_cut_both_ways():
    X, y = noisy()
    model = BaggingClassifier(SVC(kernel="precomputed"), random_state=0).fit(X @ X.T, y > 0)
    each = [
        SVC(kernel="linear", tol=1e-6).fit(X[rows], y[rows] > 0).decision_function(X)
        for rows in model.estimators_samples_
    ]
    np.testing.assert_allclose(model.decision_function(X @ X.T), np.mean(each, 0), atol=0.02)


def test_our_own_members_are_saved_and_others_refused(tmp_path):
    X, y = noisy()
    model = BaggingRegressor(Ridge(), 3, max_features=3).fit(X, np.c_[y, -y])
    save(model, tmp_path / "model")
    assert verify(load(tmp_path / "model"), X, np.c_[y, -y]) == model.certificate_
    with pytest.raises((TypeError, ValueError), match="LinearRegression"):
        save(BaggingRegressor(LinearRegression()).fit(X, y), tmp_path / "other")


@pytest.mark.parametrize("columns", [[0, 1, 2, 4], [-1, 1, 2, 3], [0], [0.0, 1, 2, 3]])
def test_members_that_read_missing_columns_are_refused(columns):
    model = BaggingRegressor(None, 2).fit(*noisy())
    model._columns_[1] = np.array(columns)
    with pytest.raises(ValueError, match="columns"):
        model._check_state()


@pytest.mark.parametrize(
    "settings",
    [
        {"n_estimators": 0},
        {"max_features": 5},
        {"max_features": 0.0},
        {"max_samples": 0},
        {"max_samples": 121, "bootstrap": False},
        {"bootstrap": "yes"},
        {"estimator": RidgeClassifier()},
    ],
    ids=str,
)
def test_bad_parameters_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        BaggingRegressor(**settings).fit(*noisy())


@pytest.mark.parametrize("kind", [BaggingClassifier, AdaBoostClassifier])
def test_columns_in_another_order_are_refused_whatever_the_member(kind):
    X, y = noisy()
    table = pl.DataFrame(X, schema=list("abcd"))
    model = kind(RidgeClassifier(), n_estimators=3, random_state=0).fit(table, y > 0)
    for method in (model.predict, model.predict_proba, model.decision_function):
        with pytest.raises(ValueError, match="feature names"):
            method(table.select(*"dcba"))


class Recording(LinearRegression):
    def fit(self, X, y, tags=None, note=None):
        self.seen_ = y, tags, note
        return super().fit(X, y)


@pytest.mark.parametrize("form", [np.array, list, lambda y: pd.Series(y, np.arange(len(y))[::-1])])
def test_arguments_of_fit_reach_each_member_with_its_own_rows(form):
    X, y = noisy()
    model = BaggingRegressor(Recording(), 3, random_state=0).fit(X, y, tags=form(-y), note=[1, 2])
    for targets, tags, note in (member.seen_ for member in model):
        np.testing.assert_array_equal(tags, -targets)
        assert note == [1, 2]
    with pytest.raises(TypeError, match="tags"):
        BaggingRegressor().fit(X, y, tags=y)


def test_a_pipeline_routes_metadata_to_the_members_and_weights_to_the_draws():
    (X, y), weight = noisy(), np.arange(120) % 2
    with config_context(enable_metadata_routing=True):
        model = BaggingRegressor(Recording().set_fit_request(tags="ids"), 2, random_state=0)
        pipeline = make_pipeline(FunctionTransformer(), model.set_fit_request(sample_weight=True))
        pipeline.fit(X, y, ids=np.arange(120), sample_weight=weight)
        with pytest.raises(ValueError, match="note"):
            clone(model).fit(X, y, note="not asked for")
    for member, drawn in zip(model, model.estimators_samples_, strict=True):
        np.testing.assert_array_equal(member.seen_[1], drawn)
        assert weight[drawn].all()


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, tree.DecisionTreeRegressor])
def test_a_warm_start_gives_new_members_the_new_settings(kind):
    X, y = noisy()
    model = BaggingRegressor(kind(max_depth=1), 2, warm_start=True, random_state=0).fit(X, y)
    model.set_params(n_estimators=4, estimator__max_depth=3).fit(X, y)
    assert [member.get_depth() for member in model] == [1, 1, 3, 3]
    with pytest.raises(ValueError, match="members that warm_start keeps"):
        model.set_params(n_estimators=5, estimator=LinearRegression()).fit(X, y)


def test_a_member_names_the_categorical_columns_among_its_own():
    rng = np.random.default_rng(0)
    rows, y = rng.integers(6, size=(80, 4)), rng.normal(size=80)
    tree = DecisionTreeRegressor(categorical_features=[1, 3], max_depth=3)
    model = BaggingRegressor(tree, max_features=2, bootstrap=False, random_state=0).fit(rows, y)
    for member, own in zip(model, model.estimators_features_, strict=True):
        again = clone(member).fit(rows[:, own], y)
        np.testing.assert_allclose(again.predict(rows[:, own]), member.predict(rows[:, own]))
