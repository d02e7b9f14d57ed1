"""The commands on tables of each format, with dates and markers of missing values."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline

import tightfit
from tightfit.auto.dataset import from_cells, prepare
from tightfit.tables.reader import read_cells

DAYS = [date(2024, 1, 1) + timedelta(i) for i in range(60)]


def test_inspect_names_each_kind(cli, write):
    rows = [
        (f"C{i}", i % 5 or -200, "城市"[i % 2], day, f"seen on day {i}", 1)
        for i, day in enumerate(DAYS)
    ]
    table = write("who,x,地方,when,remark\x1b[2J,same", rows)
    record = json.loads(cli("inspect", table, "--json", "--missing", "-200").out)
    assert record["rows"] == 60
    assert [(c["kind"], c["missing"]) for c in record["columns"]] == [
        *(("id", 0), ("number", 12), ("category", 0), ("date", 0), ("text", 0), ("constant", 0))
    ]
    assert [record["columns"][1][key] for key in ("min", "max", "mean")] == pytest.approx(
        [1, 4, 2.5]
    )
    text = cli("inspect", table).out
    assert "2024-01-01 to 2024-02-29" in text
    assert "\x1b" not in text


def test_the_model_keeps_markers_and_the_order_of_dates(cli, write, tmp_path):
    rows = [(f"{d:%d/%m/%Y}", i % 4 or -200, 9.5 * (d.weekday() > 4)) for i, d in enumerate(DAYS)]
    table, model = write("when,x,y", [*rows, "01/03/2024,1,-200.0"]), tmp_path / "model"
    options = ("--target", "y", "--task", "regression", "--missing", -200, "--json", "--out", model)
    fitted = json.loads(cli("fit", table, *options).out)
    assert fitted["rows"] == 60
    assert fitted["models"][0]["score"] > 0.9
    assert cli("verify", model, table).code == 0
    new = write("when,x", ["02/03/2024,-200", "2024-03-02,", "soon,1"], "new.csv")
    outcome = cli("predict", model, new)
    _, saturday, the_same, _ = outcome.out.splitlines()
    assert saturday == the_same
    assert float(saturday.split(",")[0]) > 8
    assert "1 cell could not be read as a date" in outcome.err


def test_time_order_follows_dates_not_their_spelling(write):
    order = np.random.default_rng(0).permutation(60)
    table = write("when,y", [(f"{DAYS[i]:%d %b %Y}", i / 7) for i in order])
    data = prepare(from_cells(read_cells(table), "y", None, None), [], [], None, "WHEN")
    assert data.times.tolist() == order.tolist()


def test_every_format_gives_the_same_model(cli, penguins, penguin_model, tmp_path):
    table = pl.read_csv(penguins, null_values="NA")
    table.write_excel(tmp_path / "a.xlsx", worksheet="Birds")
    table.write_parquet(tmp_path / "a.parquet")
    expected = cli("predict", penguin_model, penguins).out
    for name, *options in (("a.xlsx", "--sheet", "birds"), ("a.parquet",)):
        assert cli("predict", penguin_model, tmp_path / name, *options).out == expected
        assert cli("verify", penguin_model, tmp_path / name, *options).code == 0


def test_a_workbook_and_its_export_give_the_same_predictions(cli, write, tmp_path):
    hours, rates = np.arange(1, 61), np.arange(60) % 7 / 100
    table = pl.DataFrame({"worked": hours / 24, "rate": rates, "pay": 20 * hours + 1000 * rates})
    book, model = tmp_path / "pay.xlsx", tmp_path / "model"
    table.write_excel(book, column_formats={"worked": "[h]:mm", "rate": "0%"})
    rows = tightfit.read_table(book)
    pipeline = make_pipeline(tightfit.TableEncoder(), tightfit.LinearRegression())
    tightfit.save(pipeline.fit(rows.drop("pay"), rows["pay"]), model)
    lines = cli("predict", model, write("worked,rate", ["2:00,0%", "10:00,0%", "20:00,5%"])).out
    found = [float(line.split(",")[0]) for line in lines.splitlines()[1:]]
    assert found == pytest.approx([40, 200, 450])


def test_a_format_1_model_still_reads_five_percent_as_five(cli, write):
    # Fitted by the first release on the rates 1% to 40%, with y = 3 * 5 for 5%.
    path = Path(__file__).with_name("percent_in_format_1.tightfit")
    table, model = write("rate", ["5%", "12.5%", "30%"]), tightfit.load(path)
    lines = cli("predict", path, table).out.splitlines()[1:]
    assert [float(line.split(",")[0]) for line in lines] == pytest.approx([15, 37.5, 90])
    assert model.predict(tightfit.read_table(table, like=model)) == pytest.approx([15, 37.5, 90])
    with pytest.warns(UserWarning, match=r"'rate'.*like=model"):
        model.predict(tightfit.read_table(table))


def test_features_that_a_libsvm_file_omits_are_zero(cli, write, tmp_path):
    rows = [f"{i % 2 * 2 - 1:+} 1:{i} 3:{i % 2}" for i in range(12)]
    table, model = write("# train", rows), tmp_path / "model"
    assert cli("fit", table, "--target", "label", "--out", model).code == 0
    short = cli("predict", model, write("0 1:4 9:1", [], "short"))
    assert (short.code, short.out) == (0, cli("predict", model, write("x1,x3", ["4,0"])).out)


@pytest.mark.parametrize(
    ("name", "options", "rows", "with_target"),
    [
        ("bank-additional.csv", ["y", "--model", "LogisticRegression"], 4119, 4119),
        ("Auto.data", ["mpg"], 397, 397),
        ("AirQualityUCI.csv", ["C6H6(GT)"], 9357, 8991),
    ],
)
def test_published_tables(cli, reference, tmp_path, name, options, rows, with_target):
    table, model = reference / "tables" / name, tmp_path / "model"
    fitted = cli("fit", table, "--json", "--out", model, "--target", *options)
    assert json.loads(fitted.out)["rows"] == with_target
    assert ("all but gives" in fitted.err) == (name == "AirQualityUCI.csv")
    assert len(cli("predict", model, table).out.splitlines()) == 1 + rows
    assert cli("verify", model, table).code == 0
