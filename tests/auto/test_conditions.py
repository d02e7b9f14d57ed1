"""Tables on which random folds would flatter, and look-alikes on which they would not."""

import json

import numpy as np
import polars as pl
import pytest

from tightfit import AutoClassifier, AutoRegressor

MEMORISER = {"model": "DecisionTreeRegressor", "target": "y"}
DAYS = np.datetime64("2020-01-01") + np.arange(600)


def visits(code="who", attributes=("age", "height")):
    """Eight visits each of 60 patients, whose level nothing but themselves predicts."""
    r, who = np.random.default_rng(0), np.arange(480) // 8
    fixed = {name: r.normal(size=60).round(3)[who] for name in attributes}
    x = r.normal(size=480)
    return pl.DataFrame({code: 7 * who, **fixed, "x": x, "y": r.normal(size=60)[who] + 0.1 * x})


def test_each_row_twice_scores_as_each_row_once():
    r = np.random.default_rng(0)
    table = pl.DataFrame(r.normal(size=(150, 3)), ["a", "b", "y"])
    model = AutoRegressor(model="KNeighborsRegressor", target="y").fit(pl.concat([table, table]))
    assert model.score_ < 0.1
    assert "150 of the 300 rows repeat another" in model.summary()


def test_rows_that_agree_by_chance_are_no_copies():
    table = pl.DataFrame(np.random.default_rng(0).integers(9, size=(600, 2)), ["a", "b"])
    model = AutoRegressor(**MEMORISER).fit(table.with_columns(y=pl.col("a") * pl.col("b") / 2))
    assert "repeat another" not in model.summary()


@pytest.mark.parametrize("drop", [None, "who"])
def test_subjects_are_found_by_their_values(drop):
    with pytest.warns(UserWarning, match="for new values of 'who'"):
        model = AutoRegressor(**MEMORISER, drop=drop).fit(visits())
    (condition,) = model.conditions_
    assert model.score_ < 0.2 < 0.7 < condition["otherwise"]
    assert condition["attributes"] == ["age", "height"]


def test_group_and_trust_settle_the_question():
    grouped = AutoRegressor(**MEMORISER, group="who").fit(visits())
    trusted = AutoRegressor(**MEMORISER, trust="who").fit(visits())
    assert grouped.score_ < 0.2 < 0.7 < trusted.score_
    assert grouped.conditions_ == trusted.conditions_ == []


def test_subjects_that_change_nothing_and_neighbourhoods_are_no_condition():
    assert (
        not AutoRegressor(**MEMORISER)
        .fit(visits().with_columns(y=pl.col("x") ** 3 + pl.col("age")))
        .conditions_
    )
    r = np.random.default_rng(0)
    area = r.choice(30, 900, p=np.arange(1, 31) ** 2 / 9455)
    y = r.normal(size=30)[area] + 0.3 * r.normal(size=900)
    table = pl.DataFrame({"area": [f"a{k}" for k in area], "town": area % 4, "y": y})
    assert AutoRegressor(model="Ridge", target="y").fit(table).score_ > 0.8


def dated(days, y):
    r = np.random.default_rng(0)
    x = r.normal(size=600)
    return pl.DataFrame({"day": days, "x": x, "y": y + x + r.normal(size=600)}).sample(
        600, shuffle=True, seed=0
    )


def test_a_date_after_which_errors_grow_chooses_the_model_for_later_rows():
    table = dated(DAYS, 3 * np.sin(np.arange(600) / 45))
    with pytest.warns(UserWarning, match="for later rows by 'day'"):
        model = AutoRegressor(**MEMORISER).fit(table)
    assert model.score_ < 0.1 < 0.5 < model.conditions_[0]["otherwise"]
    assert model[0].record_["style"] == "in time order"


def test_json_has_the_cautious_score(cli, tmp_path):
    dated(DAYS, abs(np.arange(600) - 350) / 40).write_csv(tmp_path / "t.csv")
    outcome = cli("fit", tmp_path / "t.csv", "--target", "y", "--json")
    assert json.loads(outcome.out)["models"][0]["score"] < 0.1
    assert "from the table's own period" in outcome.err


def test_a_date_that_changes_nothing_and_a_birth_date_are_no_condition():
    assert not AutoRegressor(**MEMORISER).fit(dated(DAYS, 0)).conditions_
    ages = np.random.default_rng(1).integers(50 * 365, size=600)
    table = dated(np.datetime64("2005-01-01") - ages, 9 * np.exp(-ages / 3000))
    assert AutoRegressor(**MEMORISER).fit(table).score_ > 0.6


def loans(absent):
    r = np.random.default_rng(0)
    x = r.normal(size=500)
    bad = x - 1 > r.logistic(size=500)
    fee = np.where(bad & (r.random(500) < 0.9), r.integers(10, 90, 500), absent)
    return pl.DataFrame({"x": x, "fee": fee}), bad


@pytest.mark.parametrize("absent", [np.nan, 0])
def test_a_column_whose_presence_marks_the_target_is_left_out_unless_trusted(absent):
    table, bad = loans(absent)
    with pytest.warns(UserWarning, match="mere presence of 'fee'"):
        model = AutoClassifier(model="LogisticRegression").fit(table, bad)
    assert (
        model.score_
        == AutoClassifier(model="LogisticRegression").fit(table.drop("fee"), bad).score_
    )
    assert len(model.predict(table.drop("fee"))) == 500
    trusted = AutoClassifier(model="LogisticRegression", trust="fee").fit(table, bad)
    assert trusted.score_ == pytest.approx(model.conditions_[0]["otherwise"], abs=0.02)


def test_a_strong_honest_predictor_keeps_its_score():
    table, bad = loans(0)
    test = 4 * bad + np.random.default_rng(1).normal(size=500)
    table = table.with_columns(fee=test, flag=test > 2.5)
    assert AutoClassifier(model="LogisticRegression").fit(table, bad).score_ > 0.95
