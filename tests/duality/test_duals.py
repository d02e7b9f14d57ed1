import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
import sympy as sp

from tightfit.duality import Problem, conjugate, fenchel_dual

b, lam = sp.symbols("b λ", real=True)


def random_program(seed):
    """min ½xᵀQx + cᵀx with Gx ≤ h + t·d and one equation; a planted point keeps it feasible."""
    rng = np.random.default_rng(seed)
    M, c, G, e = (rng.integers(-3, 4, shape) for shape in ((3, 3), 3, (3, 3), 3))
    Q, inside, e = M.T @ M + np.eye(3, dtype=int), rng.integers(-2, 3, 3), e | 1
    d = rng.choice([-1, 1], 3)
    h = G @ inside + 2
    x, t = sp.Matrix(sp.symbols("x1:4")), sp.Symbol("t")
    f = (x.T * sp.Matrix(Q) * x)[0] / 2 + x.dot(c)
    rows = [x.dot(G[i]) <= h[i] + d[i] * t for i in range(3)] + [sp.Eq(x.dot(e), e @ inside)]

    def oracle(value):
        z = cp.Variable(3)
        limits = [G @ z <= h + value * d, e @ z == e @ inside]
        best = cp.Problem(cp.Minimize(cp.quad_form(z, Q) / 2 + c @ z), limits).solve(cp.CLARABEL)
        return best, z.value, np.append(limits[0].dual_value, limits[1].dual_value)

    return Problem(f, rows, parameters=[t]), oracle, (Q, c, G, h, d, e, e @ inside)


@pytest.mark.parametrize("seed", range(2))
def test_random_quadratic_programs_agree_with_cvxpy(seed):
    problem, oracle, (Q, c, G, h, d, e, k) = random_program(seed)
    cases, q = problem.cases(), problem.dual_function()
    for t in (-1.7, 1.9):
        best, x, multipliers = oracle(t)
        (case,) = cases.at({"t": t})
        assert np.array([*case.x.values()], float) == pytest.approx(x, abs=1e-4)
        assert np.array(case.multipliers, float) == pytest.approx(multipliers, abs=1e-3)
        assert float(q(case.multipliers, {"t": t})) == pytest.approx(best, abs=1e-6)
    assert problem.dual_problem().solve({"t": t}).value == pytest.approx(best, abs=1e-6)
    assert problem.wolfe_dual().solve({"t": t}).value == pytest.approx(best, abs=1e-6)

    # For Q = RᵀR, the program is ½‖w‖² + g(Aw) in w = Rx + R⁻ᵀc, less a constant.
    # The equation becomes two inequalities, 1e-9 apart so that rounding leaves them feasible.
    R = np.linalg.cholesky(Q).T
    shift = np.linalg.solve(Q, c)
    A = np.vstack([G, e, -e]) @ np.linalg.inv(R)
    bounds = np.append(h + t * d, [k, -k + 1e-9]) + np.vstack([G, e, -e]) @ shift
    dual = fenchel_dual("l2", "z <= y", A.round(12), bounds.round(12)).dual
    assert dual.solve().value - c @ shift / 2 == pytest.approx(best, abs=1e-5)

    slope, z = np.array([1.0, -2.0, 0.5]), cp.Variable(3)
    expected = cp.Problem(cp.Maximize((slope - c) @ z - cp.quad_form(z, Q) / 2)).solve()
    assert float(conjugate(problem.objective)(slope)) == pytest.approx(expected, abs=1e-6)


def test_the_dual_function_and_its_domain():
    q = Problem("x**2", ["x >= b"], parameters=["b"]).dual_function()
    assert (q.expression, q.domain) == (b * lam - lam**2 / 4, lam >= 0)
    assert q(6, {"b": 3}) == 9
    assert q({"λ": -1}, {"b": 3}) == -sp.oo


def test_the_dual_of_a_linear_program_is_one():
    problem = Problem("3x + 2y", ["x + y <= 4", "x + 3y <= 6", "x >= 0", "y >= 0"], maximize=True)
    dual = problem.dual_problem()
    assert dual.objective == 4 * dual.variables[0] + 6 * dual.variables[1]
    assert dual.solve().value == pytest.approx(12)
    assert problem.dual_function()([3, 0, 0, 1]) == -12
    assert problem.dual_function()([3, 0, 0, 0]) == -sp.oo


@pytest.mark.parametrize(
    ("objective", "constraint", "f", "g"),
    [
        ("x^4 - x^2", "x^2 <= 1/4", lambda x: x**4 - x**2, lambda x: x**2 - 1 / 4),
        ("x", "exp(-x) <= 2", lambda x: x, lambda x: np.exp(-x) - 2),
        ("|x| + x^2", "x >= 1", lambda x: abs(x) + x**2, lambda x: 1 - x),
        ("(x - 2)^2", "|x| <= 1", lambda x: (x - 2) ** 2, lambda x: abs(x) - 1),
    ],
)
def test_dual_functions_agree_with_a_grid(objective, constraint, f, g):
    q, grid = Problem(objective, [constraint]).dual_function(), np.linspace(-8, 8, 160_001)
    for value in (0.3, 1, 2.5, 5):
        assert float(q(value)) == pytest.approx(np.min(f(grid) + value * g(grid)), abs=1e-6)


@pytest.mark.parametrize(
    "f",
    [
        *("x^2/2", "|x|", "exp(x)", "-log(x)", "x log(x)", "max(0, 1 - x)", "max(0, 1 - x)^2"),
        *("log(1 + exp(-x))", "x^4/4", "|x| + x^2/2", "x^2/2 - max(|x| - 1, 0)^2/2", "-sqrt(x)"),
        *("-sqrt(1 - x^2)", "x log(x) + (1 - x)log(1 - x)", "cosh(x)", "2^x"),
        *("sqrt(1 + x^2)", "abs(abs(x) - 1)", "min(x^2, (x - 2)^2 + 1)", "-x^2", "x^3"),
    ],
)
def test_conjugates_agree_with_a_grid(f):
    problem, star = Problem(f), conjugate(f)
    grid = np.append(np.linspace(-60, 60, 600_001), [1e-14, -1e4, 1e4])
    with np.errstate(all="ignore"):
        heights = sp.lambdify(problem.variables, problem.objective)(grid)
    for slope in (-2, -0.75, -0.25, 0.5, 3):
        gains = slope * grid - heights
        runs_away = np.nanargmax(gains) in (0, 600_000, 600_002, 600_003)
        expected = np.inf if runs_away else np.nanmax(gains)
        assert float(star(slope)) == pytest.approx(expected, abs=1e-5), slope


@pytest.mark.parametrize(
    ("arguments", "point", "expected"),
    [
        (["exp(x)"], 0, 0),
        (["log(1 + exp(-x))"], -1, 0),
        (["-log(x)"], 0, sp.oo),
        (["sqrt(x^2 + y^2)"], ["3/5", "4/5"], 0),
        (["sqrt(x^2 + y^2)"], [0.8, 0.8], sp.oo),
        (["max(x, y)"], [0.25, 0.75], 0),
        (["max(x, y)"], [0.25, 0.5], sp.oo),
        (["log(exp(x) + exp(y))"], ["1/2", "1/2"], -sp.log(2)),
        ([0, "-1 <= x <= 2"], 3, 6),
        (["x*y", "y == 0"], [0, 5], 0),
    ],
)
def test_conjugates_at_edges_and_in_two_variables(arguments, point, expected):
    assert conjugate(*arguments)(point) == expected


def test_a_conjugate_splits_on_its_parameters():
    star = conjugate("a x^2", parameters="a")
    assert [star(2, {"a": a}) for a in (1, 0, -1)] == [1, sp.oo, sp.oo]
    assert star(0, {"a": 0}) == 0


@pytest.mark.parametrize(
    ("objective", "constraints", "maximize", "expected"),
    [
        ("x^2", ["x >= 3"], False, (9, 9, 0, True)),
        ("x", ["x^2 >= 1", "x >= 0"], False, (1, 0, 1, False)),
        ("x/10^12", ["x^2 >= 1", "x >= 0"], False, (1e-12, 0, 1e-12, False)),
        ("-x", ["x^2 >= 1", "x >= 0"], True, (-1, 0, 1, False)),
        ("-x^2", ["-1 <= x <= 1"], False, (-1, -np.inf, np.inf, False)),
        ("-x^2", ["x^2 <= 1"], False, (-1, -1, 0, True)),
        ("3x + 2y", ["x^2 == x", "y^2 == y", "2x + 2y <= 3"], True, (3, 4, 1, None)),
        ("x", ["x <= 0"], False, (-np.inf, -np.inf, 0, True)),
    ],
)
def test_duality_gaps(objective, constraints, maximize, expected):
    report = Problem(objective, constraints, maximize=maximize).duality_gap(time_limit=4)
    assert (report.primal, report.dual, report.gap) == pytest.approx(expected[:3], rel=1e-6)
    assert (report.weak, report.strong) == (True, expected[3])


def test_a_dual_that_is_not_attained_is_not_called_a_gap():
    assert Problem("x", ["x^2 <= 0"]).duality_gap(time_limit=2).strong is not False


def test_refusals_and_warnings():
    with pytest.raises(ValueError, match="not found in closed form"):
        conjugate("sin(x)")
    with pytest.raises(ValueError, match="−∞ everywhere"):
        Problem("-x^2", ["x <= 1"]).dual_problem()
    with pytest.raises(ValueError, match="no multipliers"):
        Problem("x^2").dual_problem()
    with pytest.warns(UserWarning, match="not proven convex"):
        Problem("-x^2", ["x <= 1"]).wolfe_dual()


def test_the_svm_example_finds_the_multipliers_of_svc():
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "svm_duals.py"))
    multipliers = found["multipliers"]
    assert np.count_nonzero(multipliers["SVC"]) == 3
    for name in ("Lagrange", "Wolfe", "Fenchel"):
        assert multipliers[name] == pytest.approx(multipliers["SVC"], abs=1e-6)


@pytest.mark.parametrize(
    ("objective", "constraints", "expected"),
    [
        # A hard-margin SVM on (3, 3) and (4, 3) against (1, 1).
        (
            "(w1^2 + w2^2)/2",
            ["3w1 + 3w2 + b >= 1", "4w1 + 3w2 + b >= 1", "w1 + w2 + b <= -1"],
            {"b": -2, "w1": 0.5, "w2": 0.5},
        ),
        ("x + 2y", ["x + y >= 3", "y >= 1"], {"x": 2, "y": 1}),
        ("(x + y)^2", ["x >= 3", "y >= -1"], {"x": 3, "y": -1}),
        ("exp(x) + y", ["x + y >= 2"], {"x": 0, "y": 2}),
    ],
    ids=["svm", "linear", "singular", "curved"],
)
def test_the_wolfe_dual_recovers_variables_that_drop_out(objective, constraints, expected):
    solution = Problem(objective, constraints).wolfe_dual().solve(time_limit=0.2)
    assert {name: solution.x[name] for name in expected} == pytest.approx(expected)


def test_a_variable_that_cannot_be_recovered_is_called_undetermined():
    with pytest.warns(UserWarning, match="not proven convex"):
        dual = Problem("b + x^3/3 - x", ["b >= 1"]).wolfe_dual()
    solution = dual.solve(time_limit=1)
    assert np.isnan(solution.x["b"])
    assert "b = undetermined" in str(solution)
    assert solution.to_dict()["x"]["b"] is None
    assert "Any other value of y" in str(Problem("x^2", variables="x y").solve())
