import json
import math

import cvxpy as cp
import numpy as np
import pytest
import sympy as sp

from tightfit.duality import Problem
from tightfit.duality.formulas.standard_form import StandardForm
from tightfit.duality.proofs.lower_bounds import _is_coercive
from tightfit.duality.search.solver import Multistart


def test_an_exact_solution():
    solution = Problem("x^2", ["x >= b", "x <= 9"], parameters=["b"]).solve({"b": "1/3"}, {"x": 0})
    assert (solution.x, solution.value, solution.multipliers) == ({"x": 1 / 3}, 1 / 9, (2 / 3, 0))
    assert solution.exact.multipliers == (sp.Rational(2, 3), 0)
    assert solution.status == "global minimum"
    assert solution.certificate.ok
    assert json.loads(json.dumps(solution.to_dict()))["exact"]["value"] == "1/9"
    assert "x = 1/3" in str(solution)
    assert r"\frac{1}{3}" in solution._repr_latex_()


def test_maximising():
    solution = Problem("x + y", ["x^2 + y^2 == 1"], maximize=True).solve()
    assert solution.exact.value == sp.sqrt(2)
    assert solution.multipliers == pytest.approx([math.sqrt(0.5)])
    assert "Global maximum" in str(solution)
    assert Problem("x", maximize=True).solve(time_limit=60).value == math.inf


@pytest.mark.parametrize(
    ("objective", "constraints", "start", "optimum"),
    [
        ("-x^2", ["-1 <= x <= 1"], [0], -1),
        ("x*y", ["x^2 + y^2 == 2"], [1, 1], -1),
        ("x^4 - 2x^2 + y^2", [], [0, 0], -1),
        ("3x^4 - 4x^3 - 12x^2", [], [-1], -32),
        ("(x - 1)^4", [], [5], 0),
        ("100(y - x^2)^2 + (1 - x)^2", [], None, 0),
        ("(x - 1e6)^2 + 1e12(y - 1e-6)^2", [], None, 0),
        ("x*log(x) + y*log(y)", ["x + y == 1"], [-1, -1], -math.log(2)),
        ("-x*y", ["x + y == 10", "2x + 2y == 20"], None, -25),
        ("abs(x) + abs(y)", ["x + 2y == 2"], None, 1),
        ("w^2/2 + max(0, 1 - w) + max(0, 1 + 2w)", [], None, 13 / 8),
        ("sqrt(x^2 + y^2)", [], [1, 2], 0),
        ("sin(x)", [], None, -1),
    ],
    ids=str,
)
def test_global_minima(objective, constraints, start, optimum):
    problem = Problem(objective, constraints)
    solution = problem.solve(start=start, time_limit=60)
    assert (solution.status, solution.value) == ("global minimum", pytest.approx(optimum))
    assert problem.check(solution.x).ok


def test_one_number_needs_no_list():
    assert Problem("x^2", "x >= b", parameters="b").solve(3, start=5).x == {"x": 3}
    assert Problem("x^2", None).check(np.float64(0)).ok


def test_a_linear_program_with_an_optimal_edge_gives_one_of_its_ends():
    rows = ["x + y + z <= 40", "2x + y - z >= 10", "z - y >= 10", "x >= 0", "y >= 0"]
    solution = Problem("2x + 3y + z", rows, maximize=True).solve()
    assert [*solution.exact.x.values()] in ([10, 10, 20], [30, 0, 10])


def test_the_default_limit_covers_a_textbook_problem_in_three_variables():
    solution = Problem("x*y*z", ["x^2 + 2y^2 + 3z^2 <= 1"], maximize=True).solve()
    assert (solution.status, solution.exact.value) == ("global minimum", sp.sqrt(2) / 18)


def test_a_saddle_is_left_with_no_time_for_exact_work():
    solution = Problem("-x^2", ["-1 <= x <= 1"]).solve(start=[0], time_limit=0)
    assert (abs(solution.x["x"]), solution.certificate.ok) == (1, True)


@pytest.mark.parametrize(
    ("objective", "constraints"), [("x", ["x^2 <= 0"]), ("x", ["0 <= y <= x^3"])], ids=str
)
def test_a_minimum_without_multipliers(objective, constraints):
    solution = Problem(objective, constraints).solve()
    assert solution.value == 0
    assert "constraint qualification fails" in str(solution)
    assert all(map(math.isnan, solution.multipliers))


@pytest.mark.parametrize(
    ("objective", "constraints", "status"),
    [
        ("x", ["x >= 1", "x <= 1 - 1e-12"], "infeasible"),
        ("x + y", ["x + y >= 1", "x + y <= 1 - 1e-12"], "infeasible"),
        ("x", ["x^2 + y^2 == 1", "x + y == 5"], "infeasible"),
        ("x", ["exp(x) + y^2 <= 1", "x >= y^4 + 1"], "infeasible"),
        ("log(x)", ["x <= -1"], "infeasible"),
        ("-x - y", ["7x - 3y == 1", "x >= 5"], "unbounded"),
        ("x^2 - y^2", [], "unbounded"),
        ("-log(x)", [], "unbounded"),
        ("log(x)", [], "unbounded"),
        ("exp(x)", [], "inconclusive"),
        ("1/x", ["x >= 1"], "inconclusive"),
    ],
    ids=str,
)
def test_problems_without_a_minimum(objective, constraints, status):
    solution = Problem(objective, constraints).solve(time_limit=2)
    assert (solution.status, solution.x, solution.certificate.ok) == (status, {}, False)
    assert status in str(solution).lower()
    json.dumps(solution.to_dict(), allow_nan=False)


def test_a_kinks_variable_is_judged_at_the_kink():
    # With 2 in place of |x|, the origin would be a local minimum.
    program = Problem("y^2(abs(x) - 1)")._program
    assert not Multistart(program, 1e-6).consider(tuple(map(sp.Integer, (0, 0, 2))))


def test_an_unbounded_problem_keeps_its_local_minimum():
    solution = Problem("x^3 - 3x").solve(time_limit=60)
    assert (solution.status, solution.x) == ("unbounded", {"x": 1})
    assert solution.certificate.details["verdict"] == "local minimum"


@pytest.mark.parametrize(
    ("objective", "constraints", "exists"),
    [
        ("x^4 + y^4 - 5x*y + sin(x)", [], True),
        ("x*y", ["x^2 + x*y + y^2 <= 1"], True),
        ("x^3 - x", ["x >= 0"], True),
        ("x^3 - x", [], False),
        ("x^4 + y^4 - 3x^2*y^2", [], False),
        ("x^2 + (x*y - 1)^2", [], False),
        ("x^2 - exp(x)", [], False),
        ("y", ["x^2 <= 1"], False),
    ],
    ids=str,
)
def test_existence(objective, constraints, exists):
    form = StandardForm(Problem(objective, constraints)._program)
    assert _is_coercive(form) == exists


@pytest.mark.parametrize("seed", range(4))
def test_multipliers_agree_with_cvxpys(seed):
    rng = np.random.default_rng(seed)
    A, centre, e = (rng.normal(size=shape).round(2) for shape in ((3, 4), 4, 4))
    v, x = cp.Variable(4), np.array(sp.symbols("x:4"))
    rows = [A @ v <= 0.3, cp.sum_squares(v) <= 1, e @ v == 0.1]
    objective = cp.sum_squares(v - 2 * centre) + cp.sum(cp.exp(v))
    optimum = cp.Problem(cp.Minimize(objective), rows).solve(cp.CLARABEL)
    solution = Problem(
        sum((x - 2 * centre) ** 2) + sum(map(sp.exp, x)),
        [*(a @ x <= 0.3 for a in A), x @ x <= 1, sp.Eq(e @ x, 0.1)],
    ).solve(time_limit=0)
    assert (solution.status, solution.value) == ("global minimum", pytest.approx(optimum))
    wanted = np.hstack([row.dual_value for row in rows])
    np.testing.assert_allclose(solution.multipliers, wanted, atol=2e-3)


def test_hock_and_schittkowskis_problems(reference):
    text = (reference / "hock_schittkowski.json").read_text(encoding="utf-8")
    for case in json.loads(text)["problems"]:
        constraints = [f"{h} == 0" for h in case["eq"]] + [f"{g} >= 0" for g in case["ineq"]]
        for j, ends in enumerate(case["bounds"], 1):
            constraints += [
                f"x{j} {s} {end}" for s, end in zip((">=", "<="), ends, strict=True) if end
            ]
        problem = Problem(case["objective"], constraints)
        solution = problem.solve(start=case["x0"], time_limit=0)
        assert solution.certificate.ok, case["name"]
        assert solution.value == pytest.approx(case["f_opt"], rel=1e-7)
        assert problem.check(case["x_opt"], time_limit=0).ok
        assert not problem.check(np.array(case["x_opt"]) + 0.01, time_limit=0).ok


def test_a_value_below_the_range_of_floats_is_not_called_zero():
    certificate = Problem("-exp(x)", ["-2000 <= x <= -1000"]).check([-1000])
    assert "value -5.075958898e-435" in str(certificate)
    assert certificate.kind != "gap" or certificate.dual < 0
