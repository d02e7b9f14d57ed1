import errno
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

import tightfit
from tightfit.auto import candidates

LOGISTIC = ("--model", "LogisticRegression")


def test_json_has_exactly_the_documented_shape(cli, penguins):
    outcome = cli("fit", penguins, "--target", "SPECIES", "--json", "--single")
    result = json.loads(outcome.out)
    assert outcome.code == 0
    assert list(result) == ["rows", "task", "metric", "best", "models", "certificate"]
    assert (result["rows"], result["task"], result["metric"]) == (344, "classification", "accuracy")
    assert {model["name"] for model in result["models"]} >= {"LogisticRegression", "SVC"}
    assert all(list(model) == ["name", "score"] for model in result["models"])
    assert result["models"][0]["name"] == result["best"]
    assert result["models"][0]["score"] > 0.95
    assert result["certificate"]["status"] == "certified"


def test_prints_scores_baseline_certificate_and_what_was_left_out(cli, penguins):
    out = cli("fit", penguins, "--target", "body_mass_g").out
    assert "Left out 2 rows with no 'body_mass_g' (lines 5, 273)" in out
    assert all(part in out for part in ("regression", "r2 ±", "baseline (mean)", "Certified"))


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1_macro", "roc_auc"])
def test_classification_metrics(cli, penguins, metric):
    outcome = cli("fit", penguins, "--target", "sex", *LOGISTIC, "--metric", metric, "--json")
    result = json.loads(outcome.out)
    assert (result["metric"], result["rows"]) == (metric, 333)
    assert 0.8 < result["models"][0]["score"] < 0.99


@pytest.mark.parametrize(
    ("values", "options", "task"),
    [
        ([1, 2, 3] * 8, (), "classification"),
        ([1, 2, 3] * 8, ("--task", "regression"), "regression"),
        ([1, 2, 3] * 8, ("--model", "Ridge"), "regression"),
        ([0.5, 1.5, 2.5] * 8, (), "regression"),
        ([0.5, 1.5, 2.5] * 8, ("--task", "classification"), "classification"),
        (range(24), (), "regression"),
        ([*range(23), "lost"], (), "regression"),
    ],
)
def test_task(cli, write, values, options, task):
    outcome = cli("fit", write("x,y", enumerate(values)), "--target", "y", "--json", *options)
    assert json.loads(outcome.out)["task"] == task


@pytest.mark.parametrize("labels", ["aabb", "aaaab", "aaaaaabbbbbbc"])
def test_tiny_tables_and_rare_classes(cli, write, labels):
    outcome = cli("fit", write("x,y", enumerate(labels)), "--target", "y")
    assert outcome.code == 0
    assert "fewer than 5 rows" in outcome.out
    assert "Certified" in outcome.out


def test_placeholders_among_numbered_classes_are_missing(cli, write, tmp_path):
    table = write("x,y", [*((i, i % 2) for i in range(12)), "3,-"])
    out = cli("fit", table, "--target", "y", *LOGISTIC, "--out", tmp_path / "model").out
    assert "Left out 1 row with no 'y' (line 14)" in out
    assert cli("verify", tmp_path / "model", table).code == 0


def test_says_when_a_named_classifier_makes_classes_of_quantities(cli, write):
    table = write("x,y", [(i, 100 * (i % 12)) for i in range(48)])
    assert "Took the numbers in 'y' as classes" in cli("fit", table, "--target", "y", *LOGISTIC).out


@pytest.mark.parametrize("options", [("--target", "d"), ("--target", "y", "--drop", "d")])
def test_the_target_or_a_dropped_column_can_show_the_decimal_mark(cli, write, tmp_path, options):
    table = write("x;d;y", [f"{x};{i},5;{i}" for i, x in enumerate(["500", "1.500"] * 6)])
    cli("fit", table, *options, "--out", tmp_path / "model")
    assert tightfit.load(tmp_path / "model")[0].columns_[0]["center"] == pytest.approx(1000)
    assert cli("verify", tmp_path / "model", table).code == 0


def test_column_names_are_never_patterns(cli, write):
    table = write("^x.*$,z,*", [(i * 7 % 9, i % 3, i / 2) for i in range(20)])
    assert "from 20 rows and 2 columns" in cli("fit", table, "--target", "*").out


def test_a_slow_model_is_skipped_on_a_large_table_unless_named(cli, penguins, offer):
    offer(*(replace(row, max_rows=row.max_rows and 100) for row in candidates.CANDIDATES))
    outcome = cli("fit", penguins, "--target", "species", "--json")
    assert "Skipped SVC" in outcome.err
    assert "SVC" not in outcome.out
    outcome = cli("fit", penguins, "--target", "species", "--json", "--model", "svc")
    assert json.loads(outcome.out)["best"] == "SVC"


def test_the_saved_model_works_in_python(penguin_model, penguins):
    model, table = tightfit.load(penguin_model), tightfit.read_table(penguins)
    assert (model.predict(table) == table["species"].to_numpy()).mean() > 0.98
    assert tightfit.verify(model, table, table["species"]).ok
    assert model[0].target_["name"] == "species"


def test_telco(cli, reference, tmp_path):
    table, model = reference / "tables" / "Telco-Customer-Churn.csv", tmp_path / "model"
    outcome = cli("fit", table, "--target", "Churn", *LOGISTIC, "--json", "--out", model)
    result = json.loads(outcome.out)
    assert result["rows"] == 7043
    assert result["models"][0]["score"] > 0.78
    assert "Left out 'customerID'" in outcome.err
    assert len(tightfit.load(model)[0].get_feature_names_out()) < 50
    assert cli("verify", model, table).code == 0
    assert len(cli("predict", model, table).out.splitlines()) == 7044


def test_a_failed_save_names_the_file_after_the_scores(cli, penguins, tmp_path, monkeypatch):
    def disk_is_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tightfit.storage.model_file.write_archive", disk_is_full)
    outcome = cli("fit", penguins, "--target", "sex", *LOGISTIC, "--out", tmp_path / "birds")
    assert outcome.code == 2
    assert "95% interval" in outcome.out
    assert f"Could not save '{tmp_path / 'birds'}': No space left" in outcome.err


def test_a_loaded_model_does_not_learn_from_its_own_target(cli, write, tmp_path):
    r = np.random.default_rng(0)
    path = write("a,b,y", zip(*r.normal(size=(2, 60)), ["u", "v"] * 30, strict=True))
    cli("fit", path, "--target", "y", *LOGISTIC, "--out", tmp_path / "model")
    table, model = tightfit.read_table(path), tightfit.load(tmp_path / "model")
    for loaded in (model, tightfit.AutoClassifier.from_pipeline(model)):
        assert cross_val_score(loaded, table, table["y"].to_numpy(), cv=2).mean() < 0.8
