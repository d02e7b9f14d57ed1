import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

import tightfit
from tightfit.auto.candidates import CANDIDATES, Candidate, Relative, each, nameable
from tightfit.core.names import PUBLIC_NAMES

N_ROWS = 20
WEAK = Candidate("Ridge", "regression", settings={"alpha": 100.0})


@dataclass(frozen=True)
class Faulty(Candidate):
    """Beats WEAK, but for its fault: an error to raise, or a value to predict."""

    fault: object = None
    from_rows: int = 0

    def build(self, *_):
        fault, from_rows = self.fault, self.from_rows

        class Model(tightfit.Ridge):
            def fit(self, X, y):
                if isinstance(fault, Exception) and len(X) >= from_rows:
                    raise fault
                return super().fit(X, y)

            def predict(self, X):
                return np.full(len(X), fault) if isinstance(fault, float) else super().predict(X)

        return Model()


FAULTS = [
    ({"fault": ValueError("needs\ncounts")}, "needs counts", 2),
    ({"fault": ImportError("install the extra")}, "install the extra", 2),
    ({"fault": MemoryError()}, "MemoryError", 2),
    ({"fault": MemoryError("needs 9 GB"), "from_rows": N_ROWS}, "needs 9 GB", 2),
    ({"fault": ZeroDivisionError("oops")}, "oops", 3),
    ({"fault": np.nan}, "NaN", 2),
    ({"fault": 1e200}, "too large", 2),
]


@pytest.mark.parametrize(("fault", "cause", "code_alone"), FAULTS)
def test_a_failing_candidate_is_skipped_unless_it_is_the_only_one(
    cli, offer, write, tmp_path, fault, cause, code_alone
):
    offer(Faulty("Faulty", "regression", **fault), WEAK)
    table, model = write("x,y", [(i, 1.5 * i) for i in range(N_ROWS)]), tmp_path / "model"
    alone = cli("fit", table, "--target", "y", "--json", "--model", "Faulty", "--out", model)
    assert (alone.code, alone.out, model.exists()) == (code_alone, "", False)
    assert cause in alone.err.splitlines()[-1]

    outcome = cli("fit", table, "--target", "y", "--json", "--out", model)
    result = json.loads(outcome.out)
    assert [result["best"]] == [row["name"] for row in result["models"]] == ["Ridge"]
    assert any("Skipped Faulty" in line and cause in line for line in outcome.err.splitlines())
    assert cli("verify", model, table).code == 0


def test_each_candidate_is_a_public_name_with_one_task():
    names = [(one.name, one.only_blended and one.task) for one in CANDIDATES]
    assert len(set(names)) == len(names)
    assert {one.estimator or one.name for one in CANDIDATES} <= set(PUBLIC_NAMES)
    assert {candidate.task for candidate in CANDIDATES} == {"classification", "regression"}


@pytest.mark.parametrize("candidate", nameable().values(), ids=lambda candidate: candidate.name)
def test_each_candidate_fits_predicts_and_verifies(cli, offer, write, tmp_path, candidate):
    few = {"n_estimators": 8} if "Forest" in candidate.name or "Bagging" in candidate.name else {}
    offer(replace(candidate, settings={**candidate.settings, **few}, search=candidate.search[-1:]))
    r = np.random.default_rng(0)
    x, kind = r.normal(size=120), r.integers(2, size=120)
    y = 1000 * (x + 4 * kind)
    y = y if candidate.task == "regression" else np.where(kind, "yes", "no")
    rows = [*zip(x, np.array(["a", "b"])[kind], y, strict=True), ("", "a", y[kind == 0][0])]
    table, model = write("x,kind,y", rows), tmp_path / "model"
    options = ("--model", candidate.name, "--json", "--out", model)
    result = json.loads(cli("fit", table, "--target", "y", *options).out)
    assert result["models"][0]["score"] > 0.8
    assert len(cli("predict", model, write("x,kind", ["-9,c", ",a"], "new.csv")).out.split()) == 3
    assert cli("verify", model, table).code == 0


def test_settings_can_follow_the_targets_unit_and_the_number_of_features():
    search = each(C=(Relative(10, "target"),), gamma=(Relative(0.1, "features"),))
    X, y = np.zeros((2, 4)), np.array([0.0, 600.0])
    model = Candidate("SVR", "regression").build(search[0], 0, X, y)
    assert (model.C, model.gamma) == (3000, 0.025)
