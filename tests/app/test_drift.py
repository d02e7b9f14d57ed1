import numpy as np
import polars as pl
import pytest

import tightfit
from tightfit.app.main import run

col = pl.col


def customers(n_rows, seed):
    r = np.random.default_rng(seed)
    months, fee = r.integers(0, 73, n_rows), r.uniform(20, 120, n_rows).round(2)
    total = np.where(months > 0, (months * fee).round(2), np.nan)
    plan, age = r.choice(["basic", "plus", "pro"], n_rows), r.integers(18, 80, n_rows)
    odds = (fee - 70) / 25 - (months - 36) / 15 - total / 2000 + 2 * (plan == "basic")
    columns = {"months": months, "fee": fee, "total": total, "plan": plan, "age": age}
    columns |= {"town": r.choice(["Ely", "Rye"], n_rows), "year": r.integers(2018, 2021, n_rows)}
    columns["day"] = np.datetime64("2020-01-01") + r.integers(200, size=n_rows)
    return pl.DataFrame(columns | {"left": 1 * (odds > r.logistic(size=n_rows))}, nan_to_null=True)


NEW = customers(4000, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    table, path = (tmp_path_factory.mktemp("drift") / name for name in ("table.csv", "model"))
    customers(2500, 0).write_csv(table)
    options = ["--target", "left", "--model", "LogisticRegression", "--out", str(path)]
    assert run(["fit", str(table), *options]) == 0
    return path


@pytest.fixture
def command(cli, model, tmp_path):
    def command(name, table, *options):
        table.write_csv(tmp_path / "new.csv")
        return cli(name, model, tmp_path / "new.csv", *options)

    return command


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"months": col("months") * 30}, "'months' is nothing like"),
        ({"months": col("months") / 12}, "times as small"),
        ({"fee": col("fee") * 100}, "times as large"),
        ({"total": col("total") / 1000}, "'total' is nothing like"),
        ({"fee": None}, "empty"),
        ({"total": None}, "empty"),
        ({"fee": col("months"), "months": col("fee")}, "holds what 'months' held"),
        ({"plan": col("town"), "town": col("plan")}, "holds what 'town' held"),
    ],
)
def test_a_broken_file_is_refused_unless_that_is_allowed(command, model, changes, words):
    table = NEW[:200].with_columns(**changes)
    refused, allowed = command("predict", table), command("predict", table, "--allow-drift")
    assert (refused.code, refused.out, allowed.code) == (2, "", 0)
    assert words in refused.err
    assert words in allowed.err
    assert command("predict", table[:49]).code == 0
    with pytest.warns(UserWarning, match=words):
        tightfit.load(model).predict(table)


@pytest.mark.parametrize(
    ("table", "name"),
    [
        (NEW[:200].with_columns(age=None), "age"),
        (NEW[:200].with_columns(col("fee") + 500), "fee"),
        (NEW[:200].with_columns(plan=pl.lit("gold")), "plan"),
        (NEW[:1].with_columns(col("fee") * 100), "fee"),
    ],
)
def test_other_changes_are_named_and_still_predicted(command, table, name):
    outcome = command("predict", table)
    assert (outcome.code, outcome.err.count("nothing like")) == (0, 1)
    assert f"{name!r} is nothing like" in outcome.err


ORDINARY = {
    "later": NEW.with_columns(col("day") + pl.duration(days=900), year=2031),
    "dearer": NEW.with_columns(col("fee", "total") * 1.15),
    "outliers": NEW.with_columns(fee=pl.when(col("age") == 30).then(1e6).otherwise("fee")),
    "unbilled": NEW.filter(months=0),
    **{f"newer than {n}": NEW.filter(col("months") < n) for n in (2, 4, 7, 13, 25)},
    "loyal": NEW.filter(col("months") > 65),
    "one plan": NEW.filter(col("total") > 6000, plan="pro"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_raise_no_alarm(command, model, name):
    outcome = command("predict", ORDINARY[name][:300])
    assert (outcome.code, outcome.err) == (0, "")
    for n_rows in (1, 20):
        tightfit.load(model).predict(ORDINARY[name][:n_rows])


def test_evaluate_passes_like_rows_and_fails_changed_ones(command):
    for rows in (NEW[:3], NEW[:60], NEW[:800]):
        assert command("evaluate", rows).code == 0
    flipped = pl.when(col("age") < 30).then(1 - col("left")).otherwise("left")
    outcome = command("evaluate", NEW[:800].with_columns(left=flipped))
    assert outcome.code == 1
    assert "beyond noise: accuracy, AUC" in outcome.out
