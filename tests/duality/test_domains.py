"""Odd roots, domains, and names that could be misread."""

import io
import math
from contextlib import redirect_stdout

import numpy as np
import pytest
import sympy as sp

from tightfit.duality import ParseError, Problem, conjugate, fenchel_dual

GLOBAL = "global minimum"


@pytest.mark.parametrize(
    ("objective", "constraints", "optimum"),
    [
        ("x^(2/3) + x", ["-8 <= x <= 1"], -4),
        ("x^(1/3)", ["-8 <= x <= 1"], -2),
        ("x^(1/5)", ["-32 <= x <= 1"], -2),
        ("x^(2/3)(x - 5)", ["-1 <= x <= 4"], -6),
        ("(x - 1)^(2/3) + x/9", ["-7 <= x <= 2"], 1 / 9),
        ("x^(-1/3)", ["-8 <= x <= -1"], -1),
        ("x^(4/3) + y^(4/3)", ["x + y == -2"], 2),
        ("x", ["x^(1/3) >= -2", "-20 <= x <= 0"], -8),
        ("-x^(1/3) y^(2/3)", ["x + y <= 3", "x >= 0", "y >= 0"], -(4 ** (1 / 3))),
        ("x^2 + (-8)^(1/3)", [], -2),
        ("x^2 + (-8)^(-1/3)", [], -0.5),
        (sp.cbrt(sp.Symbol("x")), ["-27 <= x <= 1"], -3),
    ],
    ids=str,
)
def test_odd_roots_are_real(objective, constraints, optimum):
    solution = Problem(objective, constraints).solve()
    assert (solution.status, solution.value) == (GLOBAL, pytest.approx(optimum))


def test_the_cusp_of_an_odd_root_is_not_the_edge_of_a_domain():
    assert Problem("x^(2/3) + x", ["-8 <= x <= 1"]).check([0]).details["verdict"] != GLOBAL
    assert Problem("x^(1/3)").check([0]).details["verdict"] == "not a minimum"
    assert Problem("x^(5/3)").solve(time_limit=0.5).status != GLOBAL


def test_a_parameter_can_make_an_odd_root():
    problem = Problem("x^a + b^a", ["-8 <= x <= 1"], parameters="a b")
    assert problem.solve({"a": "1/3", "b": -27}).value == -5
    assert Problem("x^(1/n)", ["-32 <= x <= 1"], parameters="n").solve({"n": 5}).value == -2


def test_a_negative_odd_root_stays_exact():
    assert Problem("x^(-2/3)", ["-27 <= x <= -1"]).solve().exact.value == sp.Rational(1, 9)


@pytest.mark.parametrize(
    ("objective", "constraints", "value", "cause"),
    [
        ("sqrt(x) x^a", ["x >= -4"], 0.5, "domain would be lost"),
        ("x^2/(x - a)", ["x >= 0"], 0, "domain would be lost"),
        ("x", ["a sqrt(x) <= sqrt(x) + x + 4"], 1, "domain would be lost"),
        ("x^2 + sqrt(a) sqrt(a - 3)", [], -1, "not a real function"),
        ("x^2 + 3^a", [], 10**12, "may be 10,000"),
    ],
)
def test_a_parameter_may_not_do_what_text_may_not(objective, constraints, value, cause):
    with pytest.raises(ValueError, match=cause):
        Problem(objective, constraints, parameters="a").solve([value])


def test_a_term_that_zero_multiplies_is_absent():
    assert Problem("(x + 1)^2 + a log(x)", parameters="a").solve([0]).x == {"x": -1}


@pytest.mark.parametrize(
    ("objective", "x"), [("max(exp(x), 1)", 200_000), ("|exp(1/x)| + x", 1), ("|1/x| + x^2", 1)]
)
def test_a_point_of_the_domain_is_never_called_infeasible(objective, x):
    assert Problem(objective).check([x], time_limit=0).details["verdict"] != "infeasible"


def test_a_tangent_that_sympy_makes_a_cotangent():
    assert Problem("tan(pi/2 - x) + 2x").check(["pi/4"], time_limit=0).ok


def test_a_decimal_exponent_is_no_odd_root():
    for objective in ("x^0.4 y^0.6 + a", "x^a y^(1 - a) + a"):
        utility = Problem(objective, ["2x + 3y <= 12"], parameters="a", maximize=True)
        solution = utility.solve({"a": 0.4})
        assert (solution.status, solution.value) == (GLOBAL, pytest.approx(2.8))


def test_odd_roots_in_cases_and_conjugates():
    (case,) = Problem("x^(4/3) + 4x").cases()
    assert (case.x, case.value) == ({"x": -27}, -27)
    utility = Problem("x^(1/3) y^(2/3)", ["x + y <= m"], parameters="m", maximize=True)
    assert {"x": 1, "y": 2} in [case.x for case in utility.cases().at({"m": 3})]
    grid = np.linspace(-8, 1, 90_001)
    star = conjugate("x^(2/3)", "-8 <= x <= 1")
    for slope in (-1, -0.25, 2):
        assert float(star(slope)) == pytest.approx(np.max(slope * grid - np.cbrt(grid) ** 2))


def test_a_conjugate_whose_conditions_sympy_cannot_solve(monkeypatch):
    """SymPy takes many seconds to fail on this one, so it is made to fail at once."""

    def undecided(*_):
        raise TypeError("cannot determine truth value of Relational")

    monkeypatch.setattr(sp, "solveset", undecided)
    star = conjugate("x^(-1/3)", "-8 <= x <= -1")
    assert (star(-1), star(1)) == (sp.Rational(17, 2), 0)


def test_odd_roots_print_and_evaluate_as_written():
    problem = Problem("(x^(1/3))^2 + (x + 1)^(1/5)")
    assert Problem(str(problem.objective)).objective == problem.objective
    assert r"\sqrt[5]{{x} + 1}" in problem.latex()
    values = sp.lambdify(problem.variables, problem.objective)(np.array([-33.0, 0.0]))
    assert values == pytest.approx([np.cbrt(33) ** 2 - 2, 1])


@pytest.mark.parametrize(
    ("objective", "domain"),
    [
        ("x - log(x)", "x > 0"),
        ("sqrt(x - 1) + x", "x >= 1"),
        ("x^(1/4)", "x >= 0"),
        ("x^0.4", "x >= 0"),
        ("x^2 + 1/x^2", "x != 0"),
        ("log(x)", "x > 0"),
        ("tan(x)^2", "cos(x) != 0"),
    ],
)
def test_a_verdict_names_a_narrowed_domain(objective, domain):
    problem = Problem(objective)
    for result in (problem.solve(time_limit=0.5), problem.check([-1]), problem.kkt_conditions()):
        assert f"only points with {domain} count" in str(result)


def test_no_domain_is_named_where_nothing_is_left_out():
    assert "Domain" not in str(Problem("log(1 + x^2) + sqrt(x^2 + y^2) + x^(2/3)").check([0, 0]))


@pytest.mark.parametrize("text", ["x^2/x", "x/sqrt(x)", "1/(1/x)", "y + x/x"])
def test_a_quotient_may_not_cancel_its_pole(text):
    with pytest.raises(ParseError, match="its domain would be lost"):
        Problem(text)


@pytest.mark.parametrize(
    ("objective", "constraints", "advice"),
    [
        ("log(x)", ["1 <= x <= e"], r"exp\(1\)"),
        ("(x - E)^2", [], r"exp\(1\)"),
        ("E^x - x", [], r"exp\(x\)"),
        ("xe^x", [], r"x\*e"),
        ("x^2", ["0 <= x <= inf"], "leave it out"),
        ("x^2", ["x >= -oo"], "leave it out"),
        ("x^2", ["x <= ∞"], "leave it out"),
        ("sin(x)", ["0 <= x <= Pi"], "write pi"),
        ("x^2 + I", [], "real numbers"),
        ("x^2 + sinx", [], r"sin\(x\)"),
        ("x^2 + x*sqrt2", [], r"sqrt\(2\)"),
        ("sin(pix)", [], r"pi\*x"),
        ("4d + 2e+3f", ["e >= 0"], r"2\*e\+3 or 2\*10\^3"),
        ("e1^2 + e2^2", ["e2 + 2e1 == 3"], r"2\*e1 or"),
        ("w^T w", ["w >= 1"], r"w1\^2 \+ w2\^2"),
        ("(w - 1)^T*(w - 1)", [], "transpose"),
        ("wᵀw", [], "transpose"),
        ("w'w", [], "transpose"),
        ("w.T*w", [], "transpose"),
        ("½x^2", [], "no meaning"),
        ("eˣ", [], "no meaning"),
    ],
    ids=str,
)
def test_what_would_silently_become_a_variable_is_refused(objective, constraints, advice):
    with pytest.raises(ValueError, match=advice):
        Problem(objective, constraints)


def test_the_right_spelling_of_e():
    assert Problem("log(x)", ["1 <= x <= exp(1)"], maximize=True).solve().exact.value == 1
    assert Problem("(x - b)^2", parameters="b").solve({"b": "e"}).x["x"] == math.e


@pytest.mark.parametrize(
    ("arguments", "options", "names"),
    [
        (["(x - e)^2"], {"variables": "x e"}, "x e"),
        (["(x - e)^2"], {"parameters": "e"}, "x"),
        (["(x - e)^2", "e >= 1"], {}, "e x"),
        (["c + d + e"], {}, "c d e"),
        (["2e3 d + 1e-6 e"], {}, "d e"),
        (["I^2 R"], {}, "I R"),
        (["(1 + r)^T"], {"parameters": "T"}, "r"),
        (["x^T + T^2"], {}, "T x"),
        ([sp.Symbol("e") * sp.Symbol("x")], {}, "e x"),
    ],
    ids=str,
)
def test_such_names_still_work_where_they_are_plainly_variables(arguments, options, names):
    assert [x.name for x in Problem(*arguments, **options).variables] == names.split()


def test_every_result_prints_to_a_cp1252_pipe():
    problem = Problem("x^2", ["x >= 1"])
    results = [problem, problem.solve(), problem.check([1]), problem.steps(), conjugate("|x|")]
    results += [problem.cases(), problem.duality_gap(), fenchel_dual("l2", "hinge", [[1]], [1])]
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as pipe:
        print(*results, flush=True)
        assert rb"\u03bb = 2" in pipe.buffer.getvalue()
