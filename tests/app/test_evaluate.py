import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import tightfit
from tightfit.auto.candidates import Candidate

FORMAT_1 = Path(__file__).parents[1] / "storage" / "formats" / "v1-table.tightfit"


def test_scores_are_scikit_learns_and_stand_beside_the_record(cli, write, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    y, path = np.where(x + noise > 1, "bad", "good"), tmp_path / "model"
    rows, costs = (
        list(zip(x, y, strict=True)),
        ["--cost-false-positive=2", "--cost-false-negative=9"],
    )
    cli("fit", write("x,y", rows[:300]), "--target", "y", *costs, "--out", path)
    assert "flatter" in cli("evaluate", path, tmp_path / "table.csv").err
    found = json.loads(cli("evaluate", path, write("x,y", rows[300:]), "--json").out)
    model, y = tightfit.load(path), y[300:]
    predicted, stated = model.predict(x[300:, None]), model.predict_proba(x[300:, None])
    (_, missed), (alarms, _) = metrics.confusion_matrix(y, predicted)
    assert {one["metric"]: one["score"] for one in found["scores"]} == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted),
            "log_loss": metrics.log_loss(y, stated),
            "roc_auc": metrics.roc_auc_score(y, stated[:, 1]),
            "cost": (2 * alarms + 9 * missed) / 200,
        }
    )
    recorded = json.loads(cli("inspect", path, "--json").out)["scores"]
    assert {one["metric"]: one["recorded"] for one in found["scores"]} == recorded
    assert not found["fallen"]


@pytest.mark.parametrize(
    ("metric", "noise", "code"), [("rmse", 0.2, 0), ("mae", 2, 1), ("r2", 2, 1)]
)
def test_only_a_worse_score_fails(cli, write, tmp_path, metric, noise, code):
    x, e = np.random.default_rng(0).normal(size=(2, 400))
    table = write("x,y", np.c_[x, 3 * x + e][:200].tolist())
    cli("fit", table, "--target", "y", "--metric", metric, "--out", tmp_path / "model")
    new = write("x,y", np.c_[x, 3 * x + noise * e][200:].tolist())
    outcome = cli("evaluate", tmp_path / "model", new)
    assert (outcome.code, outcome.out.splitlines()[1].split()[0]) == (code, metric)
    assert "90% intervals hold" in outcome.out


@pytest.mark.parametrize("lacking", ["Adelie", "Gentoo"])
def test_a_class_that_the_last_fit_lacked_counts_as_missed(
    cli, penguins, penguin_model, tmp_path, lacking
):
    model, table = tightfit.load(penguin_model), tightfit.read_table(penguins)
    y = table["species"].to_numpy().astype(str)
    model[-1].fit(model[0].transform(table)[y != lacking], y[y != lacking])
    tightfit.save(model, tmp_path / "model")
    found = json.loads(cli("evaluate", tmp_path / "model", penguins, "--json").out)
    assert found["scores"][0]["score"] == pytest.approx(np.mean(model.predict(table) == y))


def test_inspect_takes_a_file_that_holds_no_estimator(cli, tmp_path):
    tightfit.save(tightfit.rl.gridworld("S.G"), tmp_path / "world")
    assert cli("inspect", tmp_path / "world").out.startswith("MDP.")


def test_inspect_names_the_pairs_of_a_support_vector_machine(cli, tmp_path):
    model = tightfit.SVC(kernel="linear").fit([[0], [1], [2]], ["a", "b", "c"])
    tightfit.save(model, tmp_path / "model")
    found = json.loads(cli("inspect", tmp_path / "model", "--json").out)["coefficients"]
    assert [one["class"] for one in found] == ["a against b", "a against c", "b against c"]


def test_inspect_gives_coefficients_in_the_tables_units(cli, write, tmp_path, offer):
    offer(Candidate("LinearRegression", "regression"))
    a, b = np.random.default_rng(0).normal(50, [[1], [20]], size=(2, 40))
    table = write("a,b,y", np.c_[a, b, 7 + 3 * a - 0.5 * b].tolist())
    printed = cli("fit", table, "--target", "y", "--out", tmp_path / "model.csv").out
    (found,) = json.loads(cli("inspect", tmp_path / "model.csv", "--json").out)["coefficients"]
    per_unit = [found["intercept_per_unit"], *(term["per_unit"] for term in found["terms"])]
    assert per_unit == pytest.approx([7, 3, -0.5])
    shown = cli("inspect", tmp_path / "model.csv").out
    assert next(line for line in printed.splitlines() if line.startswith("On 40")) in shown
    assert f"{a.min():.7g} to {a.max():.7g}" in shown


def test_a_file_with_no_record_is_inspected_but_not_explained(cli, tmp_path):
    outcome = cli("inspect", FORMAT_1)
    assert (outcome.code, "records no scores" in outcome.out) == (0, True)
    (tmp_path / "cut").write_bytes(FORMAT_1.read_bytes()[:500])
    assert "damaged" in cli("inspect", tmp_path / "cut").err


def test_verify_fails_a_tree_on_any_other_table(cli, write, tmp_path, offer):
    offer(Candidate("DecisionTreeClassifier", "classification", columns="raw"))
    rows = [(i * 7 % 40, int(i * 7 % 40 > 19)) for i in range(40)]
    table, flipped = write("x,y", rows), write("x,y", [(x, 1 - y) for x, y in rows], "other.csv")
    cli("fit", table, "--target", "y", "--out", tmp_path / "command")
    frame = tightfit.read_table(table)
    tightfit.save(tightfit.DecisionTreeClassifier().fit(frame[["x"]], frame["y"]), tmp_path / "own")
    for model in (tmp_path / "command", tmp_path / "own"):
        assert cli("verify", model, write("x,y", rows[::-1]), "--target", "y").code == 0
        outcome = cli("verify", model, flipped, "--target", "y")
        assert (outcome.code, "tightfit evaluate" in outcome.out) == (1, True)
    assert "no score" in cli("evaluate", tmp_path / "own", flipped, "--target", "y").out


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("option", ["--out", "--report"])
def test_a_failed_save_names_the_file_after_the_scores(cli, write, option):
    table = write("x,y", [(i, 1.5 * i + i % 3) for i in range(30)])
    outcome = cli("fit", table, "--target", "y", option, "/dev/full")
    assert (outcome.code, "95% interval" in outcome.out) == (2, True)
    assert "Could not save '/dev/full'" in outcome.err
