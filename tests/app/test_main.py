import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tightfit.auto import comparison
from tightfit.core.progress import announce_compiling

BAD_INPUT = {
    "fit absent.csv --target y": "absent.csv",
    "fit . --target y": "folder",
    "fit good.csv": "--target",
    "fit good.csv --target z": "no column 'z'",
    "fit empty.csv --target y": "empty",
    "fit one_class.csv --target y --out model": "only one class",
    "fit two_rows.csv --target y": "at least 4",
    "fit tiny.csv --target y": "another unit",
    "fit huge.csv --target y": "another unit",
    "fit good.csv --target name": "too many to be classes",
    "fit good.csv --target y --drop x": "No column is left",
    "fit good.csv --target y --model Oracle": "Choose from",
    "fit good.csv --target y --model Ridge": "Ridge is for regression",
    "fit good.csv --target y --metric luck": "Choose from",
    "fit good.csv --target y --task regression": "needs numbers",
    "fit good.csv --target y --time-budget 0": "above 0",
    "fit good.csv --target y --time-budget nan": "above 0",
    "fit good.csv --target y --group z": "no column 'z'",
    "fit good.csv --target y --cost-false-positive 1": "Give both",
    "fit good.csv --target y --cost-false-positive 1 --cost-false-negative 0": "above 0",
    "fit good.csv --target y --positive c": "one of 'a', 'b'",
    "fit good.csv --target x --positive 1": "two classes",
    "fit good.csv --target y --trust z": "no column 'z'",
    "fit good.csv --target y --time-order name": "a time in every row",
    "predict model good.csv --level 90": "between 0 and 1",
    "fit good.csv --target y --seed -1": "--seed",
    "fit good.csv --target y --encoding runes": "runes",
    "fit good.csv --target y --out ./good.csv": "is an input",
    "fit good.csv --target y --out link.csv": "is an input",
    "fit good.csv --target y --out absent/model": "Cannot write",
    "fit good.csv --target y --out .": "is a folder",
    "predict cut good.csv": "damaged",
    "predict model good.csv --out empty.csv": "lacks 7 columns",
    "predict model good.csv --out model": "is an input",
    "verify good.csv good.csv": "good.csv",
    "verify model good.csv": "no column 'species'",
    "verify model good.csv --target y": "not fitted on",
    "fly": "No such command",
}


@pytest.mark.parametrize(("command", "cause"), BAD_INPUT.items())
def test_bad_input_gets_one_line_and_harms_no_file(
    cli, write, penguin_model, tmp_path, monkeypatch, command, cause
):
    monkeypatch.chdir(tmp_path)
    good = write("name,x,y", [(f"n{i}", i, "ab"[i % 2]) for i in range(12)], "good.csv")
    Path("link.csv").hardlink_to(good)
    write("x,y", [(i, "a") for i in range(9)], "one_class.csv")
    write("x,y", ["1,a", "2,b"], "two_rows.csv")
    write("x,y", [(i, i * 1e-200) for i in range(9)], "tiny.csv")
    write("x,y", [(i, i * 1e200) for i in range(9)], "huge.csv")
    Path("empty.csv").touch()
    Path("model").write_bytes(penguin_model.read_bytes())
    Path("cut").write_bytes(penguin_model.read_bytes()[:300])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli(*shlex.split(command))
    assert (outcome.code, outcome.out) == (2, "")
    assert len(outcome.err.splitlines()) == 1
    assert cause in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_model_can_be_written_to_a_device(cli, penguins):
    assert cli("fit", penguins, "--target", "sex", "--out", os.devnull).code == 0


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tightfit", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numba", "sklearn", "numpy", "polars"}


def test_compiling_is_announced_once_and_ctrl_c_is_quiet(cli, penguins, tmp_path, monkeypatch):
    def interrupted(*_, **__):
        announce_compiling()
        announce_compiling()
        raise KeyboardInterrupt

    monkeypatch.setattr(comparison, "compare", interrupted)
    outcome = cli("fit", penguins, "--target", "species", "--out", tmp_path / "model")
    assert outcome.code == 130
    assert [line.split()[0] for line in outcome.err.splitlines()] == ["Compiling"]
    assert not list(tmp_path.iterdir())


def test_a_closed_pipe_is_quiet(penguin_model, penguins):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    command = [sys.executable, "-m", "tightfit", "predict", penguin_model, penguins]
    result = subprocess.run(command, stdout=writing_end, stderr=subprocess.PIPE, check=False)
    os.close(writing_end)
    assert (result.returncode, result.stderr) == (141, b"")


def test_no_command_fails_on_a_pipe_that_takes_only_cp1252(cli, write, tmp_path, monkeypatch):
    table = write("体重,x,类", [(i, i * 7 % 9, "甲乙"[i % 2]) for i in range(12)])
    model, pipe = tmp_path / "模型", io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    for command in (
        ["--help"],
        *([name, "--help"] for name in ("fit", "predict", "verify", "embed", "rl", "solve")),
        ["inspect", table],
        ["fit", table, "--target", "类", "--model", "LogisticRegression", "--out", model],
        ["verify", model, table],
        ["solve", "x^2", "--subject-to", "x >= 1", "--steps"],
        ["predict", model, table],
    ):
        assert cli(*command).code == 0, command
    assert b"\\u4f53\\u91cd  number" in pipe.buffer.getvalue()
    assert "probability_甲".encode() in pipe.buffer.getvalue()
