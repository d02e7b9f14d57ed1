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


def test_a_parameter_without_a_value_is_solved_by_cases(cli):
    bound = ("solve", "x^2", "--subject-to", "x >= b", "--parameter", "b")
    code, out, _ = cli(*bound)
    assert (code, "x = max(0, b), λ = max(0, 2*b)" in out) == (0, True)
    record = json.loads(cli(*bound, "--json").out)
    assert [case["condition"] for case in record["cases"]] == ["b <= 0", "b > 0"]
    lasso = cli("solve", "(x - a)^2/2 + t|x|", "--parameter", "a", "--parameter", "t=1")
    assert "x = sign(a)*max(0, abs(a) - 1)" in lasso.out


def test_one_option_may_list_several_names(cli):
    lasso = cli("solve", "(x - a)^2/2 + t|x|", "--parameter", "a,t")
    assert "x = sign(a)*max(0, abs(a) - t)" in lasso.out
    options = "--parameter", "a=min(3, pi), b=2", "--variable", "y,x", "--start", "x=1,y=1"
    record = json.loads(cli("solve", "(x - a)^2 + (y - b)^2", *options, "--json").out)
    assert list(record["x"].items()) == [("y", 2), ("x", 3)]


def test_candidates_are_exit_1(cli):
    code, out, _ = cli("solve", "-x^2", "--subject-to", "-1 <= x <= b", "--parameter", "b")
    assert (code, "candidates" in out) == (1, True)


def test_plot(cli, tmp_path):
    path = tmp_path / "picture.svg"
    assert cli(*NEAREST, "--plot", path)[0] == 0
    assert "global minimum" in path.read_text(encoding="utf-8")
    for arguments, cause in (
        (["x + y + z", "--plot", path], "one or two variables"),
        (["b*x", "--parameter", "b", "--plot", path], "--parameter b=1"),
        (["x^2", "--plot", tmp_path / "picture.txt"], "must end in"),
    ):
        code, out, err = cli("solve", *arguments)
        assert (code, out, cause in err) == (2, "", True)
