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


def test_cobb_douglas_demand_with_a_symbolic_exponent():
    cases = Problem("x^a y^(1 - a)", ["x + 2y == 8"], parameters="a", maximize=True).cases()
    assert cases.unsolved == []
    assert [case.x for case in cases.at({"a": "1/4"})] == [{"x": 2, "y": 3}]


def test_the_cheapest_inputs_under_a_square_root():
    cases = Problem("b*K + L", ["sqrt(K*L) == 2"], parameters="b").cases()
    assert cases.unsolved == []
    assert [case.x for case in cases.at(4)] == [{"K": 1, "L": 4}, {"K": -1, "L": -4}]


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


def test_the_soft_threshold():
    cases = Problem("(x - a)^2/2 + b*|x|", parameters="a b").cases()
    assert [case.x["x"] for case in cases] == [a - b, a + b, 0]
    assert [case.condition for case in cases][:2] == [a > b, a + b < 0]
    assert cases.formulas == {"x": sp.sign(a) * sp.Max(0, abs(a) - b)}
    assert (cases.convex, cases.assumed) == (True, b >= 0)
    with pytest.raises(ValueError, match="listed for b >= 0"):
        cases.at({"a": 1, "b": -1})


@pytest.mark.parametrize(
    ("objective", "constraints", "words"),
    [
        ("x^2", ["x >= a"], ["x = max(0, a), λ = max(0, 2*a)", "cover every value of a"]),
        ("(x - a)^2", ["0 <= x <= 1"], ["x = max(0, min(1, a))"]),
        ("a*x", ["x >= 0"], ["and so no optimum, where a < 0"]),
        ("a*x^2", ["x >= 1"], ["Where a >= 0, the problem is convex", "Elsewhere these are cand"]),
        ("a*x^2", ["x >= 1", "a >= 2"], ["The problem is convex"]),
        ("-x*y", ["x + y == a"], ["The problem is convex where its linear constraints hold"]),
        ("x + a/x", ["x >= 1", "a >= 0"], ["so every KKT point is a global optimum"]),
        ("x + a/x", ["x <= 1", "a >= 0"], ["These are candidates"]),
        # At a = 0 every x is feasible, and the KKT point x = −1 is a local maximum.
        ("x^3 - 3x", ["sqrt(a*x) >= -1"], ["Where a > 0, the problem is convex"]),
        # At a = 0 there is an optimum but no multiplier, so nothing may be said of optima.
        ("x", ["x^2 <= a"], ["There is no KKT point where a <= 0."]),
    ],
    ids=str,
)
def test_the_cases_say_what_is_proven(objective, constraints, words):
    text = repr(Problem(objective, constraints, parameters="a").cases())
    assert [part for part in words if part not in text] == []


@pytest.mark.parametrize(
    ("objective", "constraints", "oracle"),
    [
        ("(x - a)^2", ["b <= x <= 1"], lambda x, y, a, b: [(x - a) ** 2, x >= b, x <= 1]),
        ("a*x", ["x >= b"], lambda x, y, a, b: [a * x, x >= b]),
        ("|x - a|", ["x >= b"], lambda x, y, a, b: [cp.abs(x - a), x >= b]),
        ("(x - a)^2", ["|x| <= b"], lambda x, y, a, b: [(x - a) ** 2, cp.abs(x) <= b]),
        (
            "(x - a)^2 + b*(|x| + x^2)",
            [],
            lambda x, y, a, b: [(x - a) ** 2 + b * (cp.abs(x) + x**2)],
        ),
        (
            "x^2/2 + b*max(0, 1 - a*x)",
            [],
            lambda x, y, a, b: [x**2 / 2 + b * cp.pos(1 - a * x)],
        ),
        (
            "max(0, |x - a| - 1)^2 - min(x, b, 2x)",
            [],
            lambda x, y, a, b: [cp.pos(cp.abs(x - a) - 1) ** 2 - cp.minimum(x, b, 2 * x)],
        ),
        (
            "(x - a)^2 + (y - b)^2 + |x| + |x - y|",
            [],
            lambda x, y, a, b: [(x - a) ** 2 + (y - b) ** 2 + cp.norm1(cp.hstack([x, x - y]))],
        ),
        (
            "x + b*y",
            ["x + y >= a", "0 <= x <= 1", "y >= 0"],
            lambda x, y, a, b: [x + b * y, x + y >= a, x >= 0, x <= 1, y >= 0],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cases_agree_with_cvxpy_over_a_range_of_values(objective, constraints, oracle):
    """The range holds the values at which one case meets another."""
    cases = Problem(objective, constraints, parameters="a b").cases()
    assert (cases.convex, cases.unsolved) == (True, [])
    for values in ({a: p, b: q} for p in (-2, 1, 2.5) for q in (-1, 0, 1)):
        if not cases.assumed.subs(values):
            continue
        f, *limits = oracle(cp.Variable(), cp.Variable(), *values.values())
        best, found = cp.Problem(cp.Minimize(f), limits).solve(cp.CLARABEL), cases.at(values)
        assert bool(found) == np.isfinite(best), values
        for case in (case for case in found if not case.free):
            assert float(case.value) == pytest.approx(best, abs=1e-6), values
            for name in case.x.keys() & cases.formulas:
                assert float(cases.formulas[name].subs(values)) == pytest.approx(case.x[name])
        assert np.isfinite(best) or "cover every" not in repr(cases)


def test_refusals():
    with pytest.raises(ValueError, match="has a kink"):
        Problem("-|x|", ["x >= 1"]).cases()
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
    text = str(Problem("sin(x) - |x|", ["x <= 1"]).steps())
    assert text.count("Left out") == 2
    slow = Problem("x^2 + y^2", [f"x + {k}y >= 1" for k in range(12)])
    assert "the time limit was reached" in str(slow.steps(time_limit=0.1))
