import json
import math

import numpy as np
import pytest
import sympy as sp
from scipy import optimize

from tightfit.duality import Problem
from tightfit.duality.formulas.derivatives import EXACT, FLOATS, INTERVALS
from tightfit.duality.formulas.intervals import middle, vector
from tightfit.duality.formulas.parsing import as_expression, symbol
from tightfit.duality.formulas.standard_form import StandardForm

GLOBAL, LOCAL, NONE = "global minimum", "local minimum", "not a minimum"
QUADRANT = ["x >= 0", "y >= 0"]

VERDICTS = [
    ("x^2", ["x >= 3"], [3], GLOBAL),
    ("x^2", ["x >= 3"], [2.9999999], GLOBAL),
    ("x^2", ["x >= 3"], [3.0001], NONE),
    ("x^2", ["x >= 3"], [2.99], "infeasible"),
    ("x", ["1e9x >= 1"], [0], "infeasible"),
    ("log(x)", [], [-1], "infeasible"),
    # A small residual proves nothing.
    ("x^3", [], [1e-4], NONE),
    ("x^3", [], [1e-9], NONE),
    ("-log(x)", [], [1e7], NONE),
    ("exp(-x)", [], [1000.0], NONE),
    ("y", ["x*y == 1"], [1e7, 1e-7], NONE),
    # Nor do units or offsets.
    ("1e-20(x - 5)^2", [], [0.0], NONE),
    ("(1e9x - 1)^2", [], [0.0], NONE),
    ("x^2 + 1e9", ["-2 <= x <= 2"], [1.0], NONE),
    ("1e-60(x^4/4 - x^3/3 - x^2)", [], [-1], LOCAL),
    # Second derivatives that are zero, or negative only off the cone.
    ("x^4", [], [0], GLOBAL),
    ("x^4 - x^6", [], [0], LOCAL),
    ("x^4*cos(x) + y^2", [], [0, 0], LOCAL),
    ("x^4 - x^2/1e30", [], [0], NONE),
    ("x^3", [], [0], NONE),
    ("x^3", ["x >= 0"], [0], GLOBAL),
    ("(y - x^2)(y - 2x^2)", [], [0, 0], NONE),
    ("-x*y", ["x + y <= 2"], [1, 1], LOCAL),
    ("-x^2", ["-1 <= x <= 1"], [0], NONE),
    ("x^2 + y^2 + 3x*y - x^3", QUADRANT, [0, 0], LOCAL),
    ("x^2 + y^2 - 3x*y", QUADRANT, [0, 0], NONE),
    ("-x^2", ["x >= 0"], [0], NONE),
    # The constraint's curvature decides.
    ("y", ["x^2 + y^2 == 1"], [0, 1], NONE),
    ("y", ["x^2 + y^2 >= 1"], [0, 1], NONE),
    ("y + x^2", ["x^2 + y^2 >= 1"], [0, 1], LOCAL),
    # Roots that have no closed form.
    ("x^4 - 3x^2 + x", [], [1.13090112], LOCAL),
    ("x^4 - 3x^2 + x", [], [-1.30083957], GLOBAL),
    ("x^4 - 3x^2 + x", [], [0.16993844], NONE),
    ("exp(x) + x^2", [], [-0.35173371], GLOBAL),
    ("exp(x) + x^2", ["abs(x) <= 5"], [-0.35173371], GLOBAL),
    ("exp(x) + x^2", ["abs(x) <= 5"], [-0.35173372], GLOBAL),
    ("sin(x) + x^4", ["x^2 + y^2 <= 4"], [-0.59198479, 1], LOCAL),
    # Ties, kinks and edges.
    ("x + y", ["x + y >= 1", *QUADRANT], [0.3, 0.7], GLOBAL),
    ("exp(x) - 2x + y^2", ["y >= 0"], [math.log(2), 0.0], GLOBAL),
    ("abs(x) + x/2", [], [0], GLOBAL),
    ("abs(x) + 2x", [], [0], NONE),
    ("-abs(x)", [], [0], NONE),
    ("x + x^(5/2)", [], [0], GLOBAL),
    ("sqrt(1 - x^2)", [], [1], GLOBAL),
    ("exp(exp(x))", [], [1e300], "inconclusive"),
]


@pytest.mark.parametrize(("objective", "constraints", "point", "expected"), VERDICTS, ids=str)
def test_verdicts(objective, constraints, point, expected):
    found = Problem(objective, constraints).check(point, time_limit=60)
    assert found.details["verdict"] == expected
    assert found.ok == (expected in (GLOBAL, LOCAL))
    assert not found.ok or found.value <= found.tol
    json.dumps(found.to_dict(), allow_nan=False)


def test_a_dual_bound_certifies_where_no_single_solution_can_be_named():
    problem = Problem("exp(x + y) + (x + y)^2", ["-1 <= x <= 1", "0 <= y <= 1"])
    found = problem.check([-0.6517337112, 0.3], time_limit=0)
    assert found.details["verdict"] == GLOBAL
    assert found.dual <= optimize.minimize_scalar(lambda s: math.exp(s) + s * s).fun
    assert not problem.check([-0.65, 0.3], time_limit=0).ok


@pytest.mark.parametrize(
    ("constraints", "point"),
    [
        (["x >= 1", "x <= 1 - 1e-12", "y >= 0"], [1.0, 0.0]),
        (["x^2 + y^2 <= 1", "x >= 1 + 1e-9", "y >= 0"], [1.0, 0.0]),
        (["x <= 1", "x >= 1 + 1e-9(1 - y)", "0 <= y <= 2"], [1.0, 0.0]),  # only y ≥ 1 is feasible
    ],
    ids=str,
)
def test_a_dual_bound_needs_a_truly_feasible_point_beside_it(constraints, point):
    assert not Problem("1 + y", constraints).check(point, time_limit=0).ok


def test_a_dual_bound_certifies_a_rounded_point_on_a_plane():
    box = ["-1 <= x <= 1", "0 <= y <= 1", "3z == x + 1", "z^2 <= 4"]
    problem = Problem("exp(x + y) + (x + y)^2", box)
    assert problem.check([-0.6517337112, 0.3, 0.11608876], time_limit=0).ok


def test_the_figures_of_a_minimum():
    problem = Problem("x^2 + y^2", ["y <= 5", "x >= b", "y >= 0"], parameters=["b"])
    found = problem.check({"x": 3, "y": 0}, {"b": 3})
    assert (found.kind, found.primal, found.dual) == ("gap", 9, 9)
    details = found.details
    assert (details["multipliers"], details["active"]) == ((0, 6, 0), (1, 2))
    assert details["qualifications"] == ("linear constraints", "LICQ", "MFCQ", "Slater")
    assert details["second_order"] == "sufficient"
    assert details["stationarity"] == details["complementary_slackness"] == 0


@pytest.mark.parametrize(("objective", "x"), [("1e400x", 1), ("x^2", "1e400")])
def test_numbers_beyond_floats_are_refused(objective, x):
    with pytest.raises(ValueError, match="range of floats"):
        Problem(objective).check([x])


@pytest.mark.parametrize("objective", ["x^(1/x)", "exp(log(x)/x)"])
def test_a_variable_exponent_is_not_worked_out_in_fractions(objective):
    assert Problem(objective, maximize=True).check([2.718281828], time_limit=0).ok


def test_a_maximum_is_refuted_by_a_way_up():
    assert "leads uphill" in str(Problem("x*y", ["x + y == 10"], maximize=True).check([2, 8]))


def test_the_residuals_of_other_points():
    problem = Problem("x^2", ["x >= 3"])
    assert problem.check([4]).details["stationarity"] == 1
    assert problem.check([2]).details["primal_feasibility"] == 0.5


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (["x^2 + y^2 <= 1"], "LICQ"),
        (["x^2 + y^2 <= 1", "x >= -1"], "MFCQ"),
        (["x^2 + y^2 <= 1", "x <= -1"], "fails"),
    ],
)
def test_qualifications(constraints, expected):
    details = Problem("x", constraints).check([-1, 0]).details
    assert details["qualification"] == expected
    assert ("Slater" in details["qualifications"]) == (expected != "fails")


@pytest.mark.parametrize("x", [0, 1e-9])
def test_no_multiplier_is_made_up(x):
    found = Problem("x", ["x^2 <= 0"]).check([x])
    assert "constraint qualification fails" in str(found)
    assert math.isnan(found.details["multipliers"][0])


def test_the_cone_test_agrees_with_a_grid():
    rng = np.random.default_rng(0)
    grid = rng.dirichlet([0.3] * 3, 4000)
    seen = set()
    for _ in range(12):
        H = rng.integers(-2, 6, (3, 3))
        least = np.einsum("ki,ij,kj->k", grid, H, grid).min()
        x = sp.Matrix(sp.symbols("x:3"))
        problem = Problem((x.T * sp.Matrix(H) * x)[0], [v >= 0 for v in x])
        test = problem.check([0, 0, 0], time_limit=0).details["second_order"]
        assert test == ("sufficient" if least > 0.01 else "fails" if least < 0 else "undetermined")
        seen.add(test)
    assert seen >= {"sufficient", "fails"}


@pytest.mark.parametrize(
    "text", ["x^y*sin(x*y)/sqrt(2x + y)", "tan(x) + tanh(x*y) - atan(x/y)^3", "log(cosh(x) + y)"]
)
def test_derivatives_agree_with_sympys(text):
    f, variables = as_expression(text), [symbol("x"), symbol("y")]
    at = dict(zip(variables, (sp.Rational(3, 4), sp.Rational(5, 2)), strict=True))
    wanted = sp.Matrix([f]).jacobian(variables).col_join(sp.hessian(f, variables)).subs(at)
    points = {FLOATS: [0.75, 2.5], INTERVALS: vector([0.75, 2.5]), EXACT: at.values()}
    for numbers, point in points.items():
        here = StandardForm(Problem(text)._program).at(numbers, point, 2)
        found = np.vstack([here.gradient, here.hessian([])])
        found = middle(found) if numbers is INTERVALS else found.astype(float)
        np.testing.assert_allclose(found, np.array(wanted, float), rtol=1e-10)
