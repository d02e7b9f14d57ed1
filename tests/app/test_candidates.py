import json
from dataclasses import dataclass

import numpy as np
import pytest

import tightfit
from tightfit.app.candidates import CANDIDATES, Candidate
from tightfit.core.names import PUBLIC_NAMES

N_ROWS = 20
WEAK = Candidate("Ridge", "regression", settings={"alpha": 100.0})


@dataclass(frozen=True)
class Faulty(Candidate):
    """Beats WEAK, but for its fault: an error to raise, or a value to predict."""

    fault: object = None
    from_rows: int = 0

    def build(self, seed):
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
    names = [candidate.name for candidate in CANDIDATES]
    assert len(set(names)) == len(names)
    assert set(names) <= set(PUBLIC_NAMES)
    assert {candidate.task for candidate in CANDIDATES} == {"classification", "regression"}
