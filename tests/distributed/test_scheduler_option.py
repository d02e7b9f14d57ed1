"""`--scheduler` as a user runs it: in a process that has no Dask client of its own."""

import json
from pathlib import Path

import pytest
from dask.distributed import Client, LocalCluster

from tightfit.app.main import run

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


def test_the_command_needs_no_other_client(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tightfit.auto.cluster.ANSWER_WITHIN", 300.0)
    monkeypatch.setattr("tightfit.auto.cluster.PATIENCE", 300.0)
    command = ["fit", str(PENGUINS), "--target", "species", "--model", "GaussianNB", "--json"]
    with LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path),
    ) as cluster:
        with pytest.raises(ValueError, match="No clients found"):
            Client.current()
        assert run([*command, "--scheduler", cluster.scheduler_address]) == 0
    assert json.loads(capsys.readouterr().out)["best"] == "GaussianNB"
