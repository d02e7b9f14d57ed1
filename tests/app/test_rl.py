import io
import json
import sys
from pathlib import Path

import pytest

from tightfit import load


def test_it_trains_and_prints_the_policy_and_its_certificate(cli):
    code, out, err = cli("rl", "FrozenLake-v1", "--agent", "QLearning")
    assert code == 0
    assert "← ↑ ↑ ↑" in out
    assert "no policy's is above 0.542026" in out
    assert "of 10,000" in err


def test_json_settings_and_a_saved_agent(cli, tmp_path):
    options = "--setting", "is_slippery=False", "--agent", "SARSA", "--out", tmp_path / "agent"
    record = json.loads(cli("rl", "FrozenLake-v1", "--json", *options).out)
    assert record["certificate"]["dual"] == pytest.approx(0.99**5)
    assert record["policy"] == load(tmp_path / "agent").policy_.tolist()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_failed_save_names_the_file(cli):
    code, _, err = cli("rl", "FrozenLake-v1", "--episodes", 2, "--out", "/dev/full")
    assert (code, "Could not save '/dev/full': No space left" in err) == (2, True)


def test_without_a_model_the_result_is_an_estimate(cli):
    code, out, _ = cli("rl", "MountainCar-v0", "--bins", "30", "--episodes", 2, "--max-steps", 2)
    assert code == 0
    assert "300 more states" in out
    assert "Estimate (nothing is proven)" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["FrozenLak-v1"], "Did you mean"),
        (["CartPole-v1"], "Give --bins"),
        (["CartPole-v1", "--bins", "5"], "dimension 1"),
        (["CartPole-v1", "--bins", "5.5"], "whole numbers"),
        (["Pendulum-v1"], "must be Discrete"),
        (["FrozenLake-v1", "--setting", "slippy=1"], "slippy"),
        (["FrozenLake-v1", "--agent", "DQN"], "QLearning"),
    ],
)
def test_bad_input(cli, arguments, message):
    code, out, err = cli("rl", *arguments)
    assert (code, out) == (2, "")
    assert message in err


def test_a_pipe_that_has_no_arrows_gets_ascii(cli, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    assert cli("rl", "FrozenLake-v1").code == 0
    assert b"< ^ ^ ^" in pipe.buffer.getvalue()
    assert b"\\u" not in pipe.buffer.getvalue()
