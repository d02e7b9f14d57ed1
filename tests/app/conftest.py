from pathlib import Path
from typing import NamedTuple

import pytest

from tightfit.app.main import run
from tightfit.auto import candidates
from tightfit.auto.candidates import Candidate


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def offer(monkeypatch):
    def offer(*rows):
        monkeypatch.setattr(candidates, "CANDIDATES", rows)

    return offer


@pytest.fixture
def cli(capsys, offer):
    # These tests are of the commands, so they neither follow the real list nor slow down with it.
    offer(
        Candidate("LogisticRegression", "classification"),
        Candidate("SVC", "classification", max_rows=20_000),
        Candidate("Ridge", "regression"),
    )

    def cli(*arguments):
        code = run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return cli


@pytest.fixture
def write(tmp_path):
    def write(header, rows, name="table.csv"):
        lines = [row if isinstance(row, str) else ",".join(map(str, row)) for row in rows]
        path = tmp_path / name
        path.write_text("\n".join([header, *lines, ""]), encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="session")
def penguins():
    return Path(__file__).parents[2] / "examples" / "penguins.csv"


@pytest.fixture(scope="session")
def penguin_model(penguins, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "penguins.tightfit"
    arguments = ["--target", "species", "--model", "LogisticRegression", "--out", str(path)]
    assert run(["fit", str(penguins), *arguments]) == 0
    return path
