import json

import numpy as np
import polars as pl
import pytest

import tightfit
from tightfit.diagnostics import verification
from tightfit.optimum import check


@pytest.mark.parametrize(
    ("name", "target"),
    [("LogisticRegression", "sex"), ("SVC", "species"), ("Ridge", "body_mass_g")],
)
def test_certifies_the_training_rows_only(cli, write, penguins, tmp_path, name, target):
    model = tmp_path / "model"
    cli("fit", penguins, "--target", target, "--model", name, "--out", model)
    header, *rows = penguins.read_text().splitlines()
    rows = np.random.default_rng(0).permutation(rows).tolist()
    shuffled = cli("verify", model, write(header, rows))
    assert shuffled.code == 0
    assert "Certified" in shuffled.out
    half = cli("verify", model, write(header, rows[:170]), "--json")
    assert half.code == 1
    assert json.loads(half.out)["certificate"]["status"] in ("refuted", "undecided")


def test_does_not_trust_the_stored_certificate(cli, penguin_model, penguins, tmp_path):
    model = tightfit.load(penguin_model)
    model[-1].coef_ *= 1.1
    tightfit.save(model, tmp_path / "edited")
    assert cli("verify", tmp_path / "edited", penguins).code == 1


@pytest.mark.parametrize(("given", "shown"), [".,", ",."])
def test_remembers_a_decimal_mark_that_overruled_the_table(cli, write, tmp_path, given, shown):
    rows = [f"{i}{given}250;{i % 3}{shown}5;{i * i}{given}750" for i in range(1, 20)]
    table, model = write("x;z;y", rows), tmp_path / "model"
    cli("fit", table, "--target", "y", "--decimal", given, "--out", model)
    assert cli("verify", model, table).code == 0
    assert cli("verify", model, table, "--decimal", shown).code == 1


def test_an_estimate_passes_and_says_that_nothing_is_proven(
    cli, penguin_model, penguins, monkeypatch
):
    estimate = tightfit.Certificate(kind="estimate", status="estimate", value=0.1)
    monkeypatch.setattr(verification, "verify", lambda *_, tol: estimate)
    outcome = cli("verify", penguin_model, penguins)
    assert outcome.code == 0
    assert "nothing is proven" in outcome.out


@pytest.fixture
def ridge(cli, write, tmp_path):
    table, path = write("x,y", [(i, 1.5 * i + i % 3) for i in range(30)]), tmp_path / "model"
    cli("fit", table, "--target", "y", "--model", "Ridge", "--out", path)
    return path, table


def test_the_verifier_sets_the_tolerance_and_not_the_model(cli, ridge):
    model = tightfit.load(ridge[0])
    model[-1].coef_ *= -1
    tightfit.save(model.set_params(model__tol=1), ridge[0])
    code, out, _ = cli("verify", *ridge)
    assert code == 1
    warning, verdict, *rest = out.splitlines()[1:]
    assert "no better than a constant" in warning
    assert verdict.startswith("Refuted")
    assert "the model's own is 1." in rest[0]
    assert any(line.startswith("Problem: ") for line in rest)


def test_tol_is_what_the_gap_has_to_reach(cli, ridge):
    model = tightfit.load(ridge[0])
    model[-1].coef_ *= 1.001
    tightfit.save(model, ridge[0])
    assert cli("verify", *ridge).code == 1
    code, out, _ = cli("verify", *ridge, "--tol", 0.01, "--json")
    record = json.loads(out)
    assert (code, list(record), record["certificate"]["tol"]) == (0, ["rows", "certificate"], 0.01)
    assert [cli("verify", *ridge, "--tol", tol).code for tol in (0, "nan", "inf")] == [2] * 3


def test_edited_intervals_are_named_as_not_covered(cli, ridge):
    model = tightfit.load(ridge[0])
    model[0].record_["intervals"]["reach"] *= 0
    tightfit.save(model, ridge[0])
    last = cli("verify", *ridge).out.splitlines()[-1]
    assert last.startswith("Not covered: ")
    assert "the encoding of the columns; the intervals" in last


def test_writes_a_proof_and_keeps_its_inputs(cli, ridge, tmp_path):
    folder = tmp_path / "my proof"
    code, _, error = cli("verify", *ridge, "--proof", folder, "--tol", "1e-8")
    assert (code, "my proof/check.py' --tol 1e-08" in error) == (0, True)
    assert check.main([str(folder)]) == 0
    (folder / "data.csv").write_bytes(table := ridge[1].read_bytes())
    assert cli("verify", ridge[0], folder / "data.csv", "--proof", folder).code == 2
    assert (folder / "data.csv").read_bytes() == table
    frame = pl.read_csv(ridge[1])
    tightfit.save(tightfit.DecisionTreeRegressor().fit(frame[["x"]], frame["y"]), ridge[0])
    code, _, error = cli("verify", *ridge, "--target", "y", "--proof", tmp_path / "other")
    assert (code, "no proof" in error) == (2, True)
