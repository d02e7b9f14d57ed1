import cvxpy as cp
import numpy as np
import pytest
import sympy as sp

from tightfit.duality import Problem
from tightfit.duality.formulas.elimination import solutions
from tightfit.duality.formulas.regions import contains

a, b, x, y = sp.symbols("a b x y", real=True)


def test_a_bound_that_binds_only_above_zero():
    cases = Problem("x**2", ["x >= b"], parameters=["b"]).cases()
    assert [(c.binding, c.x, c.multipliers, c.value, c.condition) for c in cases] == [
        ((), {"x": 0}, (0,), 0, b <= 0),
        ((0,), {"x": b}, (2 * b,), b**2, b > 0),
    ]
    assert cases.convex
    assert [case.multipliers for case in cases.at({"b": 3})] == [(6,)]


def test_each_rejected_case_says_why():
    cases = Problem("x", ["x^2 >= 1", "x >= 0"]).cases()
    assert [case.x for case in cases] == [{"x": 1}]
    assert [(item.binding, item.reason) for item in cases.rejected] == [
        ((), "the equations have no real solution"),
        ((0,), "x = -1, λ1 = -1/2 breaks λ1 > 0"),
        ((1,), "x = 0, λ2 = 1 breaks x**2 >= 1"),
        ((0, 1), "the equations have no real solution"),
    ]


def test_kkt_points_of_a_nonconvex_problem_are_only_candidates():
    cases = Problem("-x^2", ["-1 <= x <= 1"]).cases()
    assert sorted(case.x["x"] for case in cases) == [-1, 0, 1]
    assert not cases.convex
    assert "candidates" in str(cases)


def test_a_minimum_without_multipliers_has_no_case():
    cases = Problem("x", ["x^2 <= 0"]).cases()
    assert len(cases) == 0
    assert "qualification" in str(cases)


def test_multipliers_that_are_not_unique_stay_free():
    (case,) = [c for c in Problem("x", ["x >= 0", "2x >= 0"]).cases() if len(c.binding) == 2]
    (free,) = case.free
    assert sp.expand(case.multipliers[0] + 2 * case.multipliers[1]) == 1
    assert case.condition.subs(free, sp.Rational(1, 4))
    assert not case.condition.subs(free, 1)


def test_a_maximum_keeps_its_own_sign():
    problem = Problem("log(x) + log(y)", ["x + 2y <= m"], parameters="m", maximize=True)
    (case,) = problem.cases().at({"m": 8})
    assert (case.x, case.multipliers) == ({"x": 4, "y": 2}, (sp.Rational(1, 4),))
    assert float(case.value) == pytest.approx(np.log(8))
    assert problem.cases().at({"m": -1}) == []


def test_a_case_that_resists_is_listed_and_not_dropped():
    cases = Problem("exp(x) + x^2 + sin(x)", ["x >= 1"]).cases()
    assert [item.binding for item in cases.unsolved] == [()]
    assert [case.x for case in cases] == [{"x": 1}]


@pytest.mark.parametrize(
    "equation", [a * x - b, a * x**2 + x - b, a * (x - 1) ** 3 - b, a * x**4 - b, x**3 - a * x]
)
def test_elimination_finds_each_real_root_once(equation):
    branches = solutions([equation], [x])
    for values in ({a: sp.S(p), b: sp.S(q)} for p in (-2, 0, 3) for q in (-1, 2)):
        found = [t.values[x].subs(values) for t in branches if contains(t.region, values)]
        expected = set(sp.Poly(equation.subs(values), x).real_roots())
        assert sorted(map(float, found)) == pytest.approx(sorted(map(float, expected)))


def test_squaring_a_root_adds_no_solution():
    assert [branch.values for branch in solutions([sp.sqrt(x + y) - x, y - 2], [x, y])] == [
        {x: 2, y: 2}
    ]


def test_an_infeasible_parameter_value_has_no_case():
    cases = Problem("x^2 + y^2", ["x + y >= b", "x <= 1", "y <= 2"], parameters="b").cases()
    for value in (-1, 1, 2.5, 3.5):
        w = cp.Variable(2)
        oracle = cp.Problem(cp.Minimize(cp.sum_squares(w)), [sum(w) >= value, w <= [1, 2]])
        oracle.solve()
        expected = [] if oracle.status == "infeasible" else [oracle.value]
        assert [float(c.value) for c in cases.at([value])] == pytest.approx(expected, abs=1e-6)


def test_refusals():
    with pytest.raises(ValueError, match="has a kink"):
        Problem("|x|", ["x >= 1"]).cases()
    with pytest.raises(ValueError, match=r"2\^13 cases"):
        Problem("x^2", [f"x >= {k}" for k in range(13)]).cases()
    with pytest.raises(TimeoutError, match="raise time_limit"):
        Problem("x^2 + y^2", [f"x + {k}y >= 1" for k in range(12)]).cases(time_limit=0.02)


def test_steps_as_text_and_latex():
    steps = Problem("x**2", ["x >= b"], parameters=["b"]).steps()
    for words in ("L = f + Σλᵢgᵢ", "2*x - λ = 0", "x = b, λ = 2*b", "q(λ) = b*λ - λ**2/4"):
        assert words in str(steps)
    assert r"{b} {\lambda} - \frac{{\lambda}^{2}}{4}" in steps.latex()
    assert steps.latex().isascii()
    assert steps._repr_latex_() == f"$${steps.latex()}$$"


def test_steps_say_what_they_leave_out():
    text = str(Problem("|x| + sin(x)", ["x <= 1"]).steps())
    assert text.count("Left out") == 2
    slow = Problem("x^2 + y^2", [f"x + {k}y >= 1" for k in range(12)])
    assert "the time limit was reached" in str(slow.steps(time_limit=0.1))
