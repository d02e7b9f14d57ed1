import json
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, r2_score

import tightfit
from tightfit import AutoClassifier, AutoRegressor, TableEncoder
from tightfit.auto import search
from tightfit.auto.blend import views, weights
from tightfit.auto.candidates import CANDIDATES


def houses(n_rows, seed):
    """A skewed price with a curve, an interaction, a ratio and many streets."""
    r = np.random.default_rng(seed)
    x, street = r.uniform(1, 3, size=(3, n_rows)), r.integers(40, size=n_rows)
    signal = np.sin(3 * x[0]) * (x[1] - 1) + x[1] / x[2] + np.cos(street) / 2
    table = pl.DataFrame({"a": x[0], "b": x[1], "c": x[2], "street": [f"s{k}" for k in street]})
    return table, np.exp((signal + 0.2 * r.normal(size=n_rows)) / 2)


def offer_only(offer, *parts):
    offer(*(one for one in CANDIDATES if one.usual and any(part in one.name for part in parts)))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_weights_are_cvxpys_and_their_gap_is_a_true_bound(n_classes, monkeypatch):
    r = np.random.default_rng(0)
    truth = r.normal(size=(80, n_classes) if n_classes else 80)
    y = (truth + r.gumbel(size=truth.shape)).argmax(1) if n_classes else truth + r.normal(size=80)
    S = np.array([sign * truth + r.normal(size=truth.shape) for sign in (1, 1, -9)])
    w, constant = cp.Variable(3, nonneg=True), np.zeros(truth.shape[1:])
    blend = sum(w[m] * S[m] for m in range(3))
    if n_classes:
        loss = cp.sum(cp.log_sum_exp(blend, axis=1) - blend[np.arange(80), y])
    else:
        loss = cp.sum_squares(blend - y) / (2 * ((S - y) ** 2).mean(axis=1).min())
    l2 = 6 if n_classes else 50
    penalty = l2 * (cp.sum_squares(w) + 3 * cp.square(cp.sum(w) - 1))
    least = cp.Problem(cp.Minimize(loss + penalty)).solve()
    found = weights.fit_weights(S, y, constant)
    np.testing.assert_allclose(found.values, w.value, atol=1e-4)
    assert found.gap < 1e-8
    monkeypatch.setattr(weights, "_MOST_STEPS", 0)
    early = weights.fit_weights(S, y, constant)
    assert 0.01 < 1 - least / early.objective <= early.gap


@pytest.fixture(scope="module")
def blended():
    return AutoRegressor(time_budget=1e4).fit(*houses(300, 0))


def test_a_blend_beats_its_best_single_model_and_scores_as_it_says(blended):
    table, y = houses(2000, 1)
    record = blended[0].record_
    assert isinstance(blended[-1], tightfit.BlendRegressor)
    assert blended.score_ > record["single"]["scores"]["r2"] + 0.03
    assert 0 < r2_score(y, blended.predict(table)) - record["interval"][0] < 0.12
    assert "--single saves that one" in blended.summary()
    np.testing.assert_allclose(blended.predict(table[7:8]), blended.predict(table)[7:8])


def test_a_blend_is_an_estimate_with_its_gap_and_its_members_certificates(blended, tmp_path):
    table, y = houses(300, 0)
    tightfit.save(blended, tmp_path / "model")
    loaded = tightfit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(table), blended.predict(table))
    details = json.loads(json.dumps(loaded.certificate_.to_dict()))["details"]
    assert (loaded.certificate_.status, details["gap"] < 1e-8) == ("estimate", True)
    assert details["members"].keys() == details["weights"].keys()
    assert tightfit.verify(loaded, table[::-1], y[::-1]).details["source"] == "in-sample"
    assert tightfit.verify(loaded, table, y[::-1]).details["source"] == "given"
    other, answers = houses(300, 2)
    assert clone(loaded.pipeline_).fit(other, answers).score(table, y) > 0.75


def test_single_saves_the_model_that_is_shown_beside_the_blend(cli, offer, tmp_path):
    offer_only(offer, "LogisticRegression", "Additive", "(shallow)")
    (table, y), path = houses(900, 0), tmp_path / "table.csv"
    table.with_columns(y=np.digitize(y, [1.3, 2.2])).write_csv(path)
    options = (
        "fit",
        path,
        "--target",
        "y",
        "--time-budget",
        1e4,
        "--json",
        "--out",
        tmp_path / "m",
    )
    outcome = cli(*options)
    new, answers = houses(1000, 1)
    losses = [
        log_loss(np.digitize(answers, [1.3, 2.2]), tightfit.load(tmp_path / "m").predict_proba(new))
    ]
    assert json.loads(outcome.out)["best"] == "BlendClassifier"
    assert cli("verify", tmp_path / "m", path).code == 0
    single = json.loads(cli(*options, "--single").out)
    losses += [
        log_loss(np.digitize(answers, [1.3, 2.2]), tightfit.load(tmp_path / "m").predict_proba(new))
    ]
    assert f"certified model is {single['best']}:" in outcome.err
    assert single["certificate"]["ok"]
    assert losses[0] < losses[1]


def test_where_blending_gains_nothing_the_simplest_model_is_kept(offer):
    offer_only(offer, "LogisticRegression", "Additive", "(shallow)", "(random)", "(deep)")
    r = np.random.default_rng(0)
    X = r.normal(size=(2100, 3))
    model = AutoClassifier(time_budget=1e4).fit(X, r.logistic(size=2100) < X @ [2, -1, 1])
    assert type(model[-1]) is tightfit.LogisticRegression
    assert not any("(deep)" in name for name in model.leaderboard_["name"])


def test_the_search_ends_when_a_simple_model_has_solved_the_table(penguins):
    model = AutoClassifier(target="species", time_budget=1e4).fit(tightfit.read_table(penguins))
    assert model.certificate_.ok
    assert len(model.leaderboard_) == 5


@pytest.mark.parametrize("kind", ["Ridge", "(shallow)"])
def test_every_category_and_free_text_are_learnt_from(offer, kind):
    offer(*[one for one in CANDIDATES if one.task == "regression" and kind in one.name][:1])
    r = np.random.default_rng(0)
    shop, late = np.arange(3000) // 10, r.integers(2, size=3000)
    remarks = [f"order {i} came {'late' if bad else 'early'}" for i, bad in enumerate(late)]
    table = pl.DataFrame({"shop": [f"s{k}" for k in shop], "remark": remarks})
    model = AutoRegressor(time_budget=1e4).fit(table, r.normal(size=300)[shop] - 2 * late)
    assert model.score_ > 0.95
    assert not model.conditions_


@pytest.mark.parametrize(("seconds", "is_whole"), [(15.0, False), (500.0, True)])
def test_boosting_in_stages_gives_the_same_trees_or_as_many_as_there_is_time_for(seconds, is_whole):
    X = np.random.default_rng(0).normal(size=(300, 2))
    y, clock = X[:, 0] * X[:, 1], SimpleNamespace(now=lambda: getattr(model, "n_iter_", 0) / 2)
    model = tightfit.HistGradientBoostingRegressor(max_iter=60, subsample=0.8, random_state=0)
    whole = clone(model).fit(X, y)
    timed_out = search._boost_within(model, lambda: model.fit(X, y), 50.0, clock, seconds)
    assert (timed_out, model.n_iter_) == ((False, 60) if is_whole else (True, 30))
    np.testing.assert_allclose(model.predict(X), list(whole.staged_predict(X))[model.n_iter_ - 1])


def test_a_rows_own_target_does_not_show_in_its_categorys_mean():
    r = np.random.default_rng(0)
    table = pl.DataFrame({"c": [f"c{k}" for k in r.integers(400, size=1200)]})
    coded, y = TableEncoder(output="coded").fit_transform(table), r.normal(size=1200)
    view, X = views.learn_view(views.MEANS, coded, y, None, 0)
    assert abs(np.corrcoef(X[:, 0], y)[0, 1]) < 0.1
    assert np.corrcoef(views.apply_view(view, coded)[:, 0], y)[0, 1] > 0.4
