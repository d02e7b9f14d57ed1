"""`AutoClassifier` and `AutoRegressor` as scikit-learn estimators, and their decision rules."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, f1_score

import tightfit
from tightfit import AutoClassifier, AutoRegressor

LOGISTIC = {"model": "LogisticRegression"}
_RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": _RANDOM.normal(size=2000), "kind": _RANDOM.choice(["p", "q"], 2000)})
RARE = (1.5 * X["a"] - 2.5 + _RANDOM.logistic(size=2000) > 0).to_numpy()


@pytest.mark.parametrize(
    "y",
    [
        RARE[:200],
        pd.Series(7 * RARE[:200]),
        pl.Series("y", np.where(RARE[:200], "01", "1")),
        pd.Series(RARE[:200] * 1.0),
        pd.Series([None, *(7 * RARE[1:200])], dtype="Int64"),
        pd.Series(np.where(RARE[:200], "NA", "EU"), dtype="category"),
    ],
    ids=["bool", "int", "digits", "float", "nullable", "categorical"],
)
def test_labels_keep_their_own_types_through_a_file(y, tmp_path):
    tightfit.save(AutoClassifier(**LOGISTIC).fit(X[:200], y), tmp_path / "model")
    model, labels = tightfit.load(tmp_path / "model"), y.tolist() if y is RARE else list(y)
    expected = sorted({np.array(label).item() for label in labels[1:]})
    for found in (model.classes_.tolist(), sorted(set(model.predict(X).tolist()))):
        assert [(one, type(one)) for one in found] == [(one, type(one)) for one in expected]


def test_python_gives_what_the_command_gives(cli, penguins, tmp_path):
    options = ("--target", "body_mass_g", "--drop", "year", "--seed", 4, "--out", tmp_path / "m")
    printed = json.loads(cli("fit", penguins, *options, "--json").out)
    table = tightfit.read_table(penguins)
    model = AutoRegressor(target="body_mass_g", drop="year", random_state=4).fit(table)
    assert model.score_ == pytest.approx(printed["models"][0]["score"])
    assert model.leaderboard_["name"].to_list() == ["Ridge", "baseline"]
    for other in (tightfit.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(other.predict(table), model.predict(table))
    labelled = table.drop_nulls("body_mass_g")
    assert tightfit.verify(model, labelled, labelled["body_mass_g"]).ok
    assert not hasattr(clone(model), "score_")


@pytest.mark.parametrize("take", [lambda y: y, np.asarray, lambda y: y == "yes"])
def test_the_target_is_no_feature_even_if_x_holds_it(take):
    table = X[:200].assign(y=np.where(RARE[200:400], "yes", "no"))
    model = AutoClassifier(**LOGISTIC).fit(table, take(table["y"]))
    assert model.scores_["roc_auc"] < 0.7
    assert len(model.predict(X[:3])) == 3


def test_the_interval_of_a_model_chosen_on_noise_holds_chance(cli):
    r = np.random.default_rng(0)
    fits = [AutoClassifier().fit(r.normal(size=(60, 8)), np.arange(60) % 2) for _ in range(6)]
    assert sum(model[0].record_["interval"][0] < 0.5 for model in fits) >= 5


def test_a_rare_class_is_ranked_though_it_is_never_named():
    # This series has the name of the column that it was worked out from, and yet is not that.
    y = 0.7 * X["a"] - 3 + np.random.default_rng(1).logistic(size=2000) > 0
    model = AutoClassifier(**LOGISTIC).fit(X, y)
    assert model.scores_["roc_auc"] > 0.62
    assert "may say nothing" not in model.summary()
    assert "may say nothing" in AutoClassifier(**LOGISTIC).fit(X, y[::-1].to_numpy()).summary()


@pytest.mark.parametrize(
    ("metric", "measure"),
    [
        ("balanced_accuracy", balanced_accuracy_score),
        ("f1_macro", lambda *pair: f1_score(*pair, average="macro")),
    ],
)
def test_a_metric_sets_the_rule_and_leaves_the_probabilities(metric, measure):
    plain, ruled = (AutoClassifier(**LOGISTIC, metric=m).fit(X, RARE) for m in (None, metric))
    np.testing.assert_array_equal(ruled.predict_proba(X), plain.predict_proba(X))
    assert ruled.predict_proba(X)[:, 1].mean() == pytest.approx(RARE.mean(), abs=1e-3)
    assert measure(RARE, ruled.predict(X)) > measure(RARE, plain.predict(X)) + 0.02
    assert ruled.score_ == pytest.approx(measure(RARE, ruled.predict(X)), abs=0.02)
    assert tightfit.verify(ruled, X, RARE).ok


def test_a_model_without_probabilities_gets_a_rule_too():
    model = AutoClassifier(model="LinearSVC", metric="balanced_accuracy").fit(X, RARE)
    assert not hasattr(model, "predict_proba")
    assert balanced_accuracy_score(RARE, model.predict(X)) > 0.72


@pytest.mark.parametrize(("positive", "threshold"), [(None, 1 / 11), ("false", 10 / 11)])
def test_costs_set_the_threshold(cli, write, tmp_path, positive, threshold):
    table = write("a,y", zip(X["a"], RARE, strict=True))
    costs = ["--cost-false-positive", 20, "--cost-false-negative", 200, "--out", tmp_path / "m"]
    costs += ["--positive", positive] * bool(positive)
    out = cli("fit", table, "--target", "y", "--model", "LogisticRegression", *costs).out
    assert "above a probability of 0.0909, as a false positive costs 20" in out
    model = tightfit.load(tmp_path / "m")
    named = model.predict(X) == "True"
    np.testing.assert_array_equal(named, model.predict_proba(X)[:, 1] > threshold)
    wrong = np.where((positive is None) == RARE, 200, 20) * (named != RARE)
    assert model[0].record_["scores"]["cost"] == pytest.approx(wrong.mean(), rel=0.1)


@pytest.mark.parametrize(
    ("options", "y", "cause"),
    [
        ({}, None, "requires y"),
        ({}, X["a"], "continuous"),
        ({}, RARE[:5], "inconsistent numbers"),
        ({}, np.ones(2000), "only one class"),
        ({"time_budget": 0}, RARE, "time_budget must be"),
        ({"metric": "rmse"}, RARE, "is for regression"),
        ({"cost_false_positive": 1, "cost_false_negative": 2}, np.arange(2000) % 3, "two classes"),
    ],
)
def test_bad_input_is_named(options, y, cause):
    with pytest.raises(ValueError, match=cause):
        AutoClassifier(**options).fit(X, y)
