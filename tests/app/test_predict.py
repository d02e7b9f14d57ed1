import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import tightfit
from tightfit.app import console


def predictions(text):
    return [row["prediction"] for row in csv.DictReader(io.StringIO(text))]


def test_matches_columns_by_name(cli, penguin_model, penguins, tmp_path):
    table = tightfit.read_table(penguins)
    expected = tightfit.load(penguin_model).predict(table).tolist()
    other = table.select(reversed(table.columns)).drop("species").with_row_index("extra")
    other.write_csv(tmp_path / "new.csv", separator=";", decimal_comma=True)
    assert predictions(cli("predict", penguin_model, tmp_path / "new.csv").out) == expected
    outcome = cli("predict", penguin_model, penguins, "--out", tmp_path / "out.csv")
    assert outcome.out == ""
    assert predictions((tmp_path / "out.csv").read_text()) == expected


def test_every_row_gets_a_prediction_and_trouble_is_counted(cli, write, penguin_model, penguins):
    header = penguins.read_text().splitlines()[0]
    rows = [",Atlantis,39,18,181,3750,male,2007", ",,,,,,,", ",Dream,long,18,181,3750,,2007"]
    outcome = cli("predict", penguin_model, write(header, rows))
    assert len(predictions(outcome.out)) == 3
    assert "'Atlantis'" in outcome.err
    assert "'long'" in outcome.err


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["01", "02"], None),
        (["true", "false"], None),
        (["-1", "1"], None),
        (["0.0", "1.0"], None),
        (["None", "[bold]城"], None),
        (["+", "-"], None),
        (["=1+1", "@a"], ["'=1+1", "'@a"]),
        (["-2+3", "a;=1"], ["'-2+3", "a;'=1"]),
        (["\x1b[31mred", "b"], ["\\x1b[31mred", "b"]),
    ],
)
def test_labels_come_back_as_spelled_and_never_as_code(cli, write, tmp_path, labels, written):
    table = write("x\x1b[2J,y", [(i % 2, labels[i % 2]) for i in range(12)])
    model = tmp_path / "model"
    fitted = cli("fit", table, "--target", "y", "--model", "LogisticRegression", "--out", model)
    assert "\x1b" not in fitted.out + fitted.err
    assert predictions(cli("predict", model, table).out) == (written or labels) * 6
    assert cli("verify", model, table).code == 0


def test_negative_predictions_stay_numbers(cli, write, tmp_path):
    table = write("x,y", [(i, -1.5 * i - 9) for i in range(20)])
    cli("fit", table, "--target", "y", "--out", tmp_path / "model")
    written = predictions(cli("predict", tmp_path / "model", table).out)
    expected = tightfit.load(tmp_path / "model").predict(tightfit.read_table(table))
    assert [float(cell) for cell in written] == expected.tolist()
    assert expected.max() < 0


@pytest.mark.parametrize("encoded", [True, False])
def test_models_saved_from_python(cli, write, tmp_path, encoded):
    path = write("x,y", [(i, int(i > 9)) for i in range(20)])
    table = tightfit.read_table(path)
    model = tightfit.LogisticRegression()
    model = make_pipeline(tightfit.TableEncoder(), model) if encoded else model
    tightfit.save(model.fit(table.drop("y"), table["y"]), tmp_path / "model")
    assert predictions(cli("predict", tmp_path / "model", path).out) == ["0"] * 10 + ["1"] * 10
    assert "--target" in cli("verify", tmp_path / "model", path).err
    assert cli("verify", tmp_path / "model", path, "--target", "y").code == 0


@pytest.mark.parametrize("by_scikit_learn", [False, True])
def test_text_reaches_a_model_that_has_no_table_encoder(cli, write, tmp_path, by_scikit_learn):
    path = write("x,town,y", [(i % 7, "abc"[i % 3], 10 * (i % 3 == 1)) for i in range(60)])
    table = pd.read_csv(path).astype({"town": "category"})
    model = tightfit.HistGradientBoostingRegressor(max_iter=5)
    if by_scikit_learn:
        steps = SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
        columns = make_column_transformer((make_pipeline(*steps), ["town"]), ("passthrough", ["x"]))
        model = make_pipeline(columns, tightfit.Ridge())
    expected = model.fit(table[["x", "town"]], table["y"]).predict(table[["x", "town"]])
    tightfit.save(model, tmp_path / "model")
    found = predictions(cli("predict", tmp_path / "model", path).out)
    assert list(map(float, found)) == pytest.approx(expected)
    assert tightfit.read_table(path, like=model)["town"].to_list() == table["town"].tolist()
    gap = cli("predict", tmp_path / "model", write("x,town", ["1,a", "2,"]))
    assert (gap.code, "missing text" in gap.err) == (2 * by_scikit_learn, by_scikit_learn)


def test_probabilities_follow_the_prediction(cli, penguin_model, penguins):
    written = pl.read_csv(io.StringIO(cli("predict", penguin_model, penguins).out))
    model = tightfit.load(penguin_model)
    assert written.columns == ["prediction", *(f"probability_{c}" for c in model.classes_)]
    assert (written[:, 1:].to_numpy() == model.predict_proba(tightfit.read_table(penguins))).all()


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_hold_new_rows_as_often_as_stated(cli, write, tmp_path, level):
    r = np.random.default_rng(0)
    x = r.normal(size=6000)
    rows = np.c_[x, x + r.standard_t(3, size=6000)]
    cli("fit", write("x,y", rows[:2000].tolist()), "--target", "y", "--out", tmp_path / "model")
    new = write("x,y", rows[2000:].tolist(), "new.csv")
    written = pl.read_csv(
        io.StringIO(cli("predict", tmp_path / "model", new, "--level", level).out)
    )
    held = (written["lower"].to_numpy() <= rows[2000:, 1]) & (
        rows[2000:, 1] <= written["upper"].to_numpy()
    )
    assert held.mean() == pytest.approx(level, abs=0.03)


def test_too_few_rows_give_no_interval_and_say_so(cli, write, tmp_path):
    table = write("x,y", [(i, 1.5 * i) for i in range(8)])
    cli("fit", table, "--target", "y", "--out", tmp_path / "model")
    outcome = cli("predict", tmp_path / "model", table)
    assert outcome.out.splitlines()[0] == "prediction"
    assert "too few rows" in outcome.err


@pytest.mark.parametrize("label", ["a;=1+1;", "a\t@x", "a\r=1+1", "a\n -1+1"])
@pytest.mark.parametrize("separator", ",;\t")
def test_no_formula_starts_inside_a_header_however_it_is_split(label, separator):
    text = console.as_csv({"prediction": [label], f"probability_{label}": ["0.5"]})
    cells = [
        c for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for c in row
    ]
    assert not [cell for cell in cells if cell.strip().startswith(("=", "@", "-"))]


@pytest.mark.parametrize("n_rows", [30, 6000])
def test_ids_and_kept_columns_come_last_as_they_were_spelled(cli, write, tmp_path, n_rows):
    rows = [(f"{i:05}", f"C-{i}", 10**19 + i, "=A1", i % 7, 1.5 * (i % 7)) for i in range(n_rows)]
    header, model = "id,account,batch_id,prediction,x,y", tmp_path / "model"
    cli("fit", write(header, rows[:30]), "--target", "y", "--drop", "batch_id", "--out", model)
    outcome = cli("predict", model, write(header, rows), "--keep", "prediction", "--keep", "ID")
    names, *written = csv.reader(io.StringIO(outcome.out))
    assert names[3:] == ["id", "account", "batch_id", "prediction (table)"]
    assert [row[3:] for row in written] == [[*map(str, row[:3]), "'=A1"] for row in rows]
    assert cli("predict", model, write(header, rows[:3]), "--keep", "absent").code == 2


@pytest.mark.parametrize(
    ("target", "options", "by"),
    [
        ("sex", [], "probability_female"),
        ("species", ["--class", "gentoo"], "probability_Gentoo"),
        ("body_mass_g", [], "prediction"),
    ],
)
def test_rank_sorts_whole_rows_and_says_where_each_came_from(
    cli, penguins, tmp_path, target, options, by
):
    model = tmp_path / "model"
    cli("fit", penguins, "--target", target, "--time-budget", 1e-9, "--out", model)
    plain, ranked = (
        pl.read_csv(io.StringIO(cli("predict", model, penguins, "--keep", "year", *more).out))
        for more in ([], ["--rank", *options])
    )
    assert ranked["rank"].to_list() == list(range(1, 345))
    assert ranked[by].is_sorted(descending=True)
    assert ranked.drop("rank", "line").equals(plain[ranked["line"] - 2])


def test_rank_needs_a_class_if_there_are_several(cli, penguin_model, penguins):
    outcome = cli("predict", penguin_model, penguins, "--rank")
    assert (outcome.code, "--class, with one of 'Adelie'" in outcome.err) == (2, True)
