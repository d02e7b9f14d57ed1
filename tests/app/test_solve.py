import json

import pytest

NEAREST = ("solve", "x**2 + y**2", "--subject-to", "x + y >= 2")


def test_the_answer_comes_with_its_convention_and_certificate(cli):
    code, out, _ = cli(*NEAREST)
    assert code == 0
    for part in ("x = 1, y = 1", "λ = 2", "L = f + Σλᵢgᵢ", "Certified"):
        assert part in out


def test_json_with_steps(cli):
    record = json.loads(cli(*NEAREST, "--json", "--steps").out)
    assert (record["x"], record["value"], record["multipliers"]) == ({"x": 1, "y": 1}, 2, [2])
    assert record["certificate"]["details"]["verdict"] == "global minimum"
    assert "Stationarity" in record["steps"]


def test_latex(cli):
    assert r"\begin{aligned}" in cli(*NEAREST, "--latex").out


def test_a_leading_minus_with_a_parameter_and_a_start(cli):
    options = ("--subject-to", "-b <= x <= b", "--parameter", "b=2", "--start", "x=0.5", "--json")
    assert json.loads(cli("solve", "-x^2", *options).out)["x"] == {"x": 2}


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["x", "--subject-to", "1 <= x <= 0"], "Infeasible"),
        (["x", "--maximize"], "Unbounded"),
        (["x^3 - 3x"], "Unbounded"),
    ],
)
def test_no_optimum_is_exit_1(cli, arguments, word):
    code, out, _ = cli("solve", *arguments)
    assert (code, word in out) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (['__import__("os")'], "character 1"),
        (["9**9**9 + x"], "too large"),
        (["x^2", "--start", "x"], "NAME=VALUE"),
        (["x^2", "--start", "y=1"], "no variable 'y'"),
        (["x^2", "--time-limit", "-1"], "time_limit"),
    ],
)
def test_bad_input_is_exit_2(cli, arguments, cause):
    code, out, err = cli("solve", *arguments)
    assert (code, out) == (2, "")
    assert cause in err


def test_e_is_a_variable_only_if_it_is_listed(cli):
    formula = ("solve", "(x - e)^2 + (x - 2)^2")
    assert cli(*formula)[0] == 2
    listed = cli(*formula, "--variable", "x", "--variable", "e", "--json")
    assert json.loads(listed.out)["x"] == {"x": 2, "e": 2}
