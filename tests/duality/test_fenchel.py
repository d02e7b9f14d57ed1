import cvxpy as cp
import numpy as np
import pytest

from tightfit.duality import fenchel_dual

A = np.array([[1, 2], [2, -1], [-1, 1], [0.5, 1]])
Y = np.array([1, -1, -1, 1])
VALUES = {"delta": 0.5, "epsilon": 0.25, "tau": 0.3}

PENALTIES = {
    "l2": lambda w: cp.sum_squares(w) / 2,
    "l1": cp.norm1,
    "elasticnet": lambda w: cp.norm1(w) / 2 + cp.sum_squares(w) / 4,
    "none": lambda w: 0,
}
LOSSES = {
    "squared": lambda z: cp.square(z - Y) / 2,
    "absolute": lambda z: cp.abs(z - Y),
    "huber": lambda z: cp.huber(z - Y, 0.5) / 2,
    "epsilon_insensitive": lambda z: cp.pos(cp.abs(z - Y) - 0.25),
    "quantile": lambda z: cp.maximum(0.3 * (Y - z), 0.7 * (z - Y)),
    "hinge": lambda z: cp.pos(1 - cp.multiply(Y, z)),
    "squared_hinge": lambda z: cp.square(cp.pos(1 - cp.multiply(Y, z))),
    "logistic": lambda z: cp.logistic(-cp.multiply(Y, z)),
    "exponential": lambda z: cp.exp(-cp.multiply(Y, z)),
}


@pytest.mark.parametrize(
    ("f", "g"),
    [*(("l2", g) for g in LOSSES), *((f, "squared") for f in ("l1", "elasticnet", "none"))],
)
def test_the_dual_reaches_the_optimum_that_cvxpy_finds(f, g):
    w, b = cp.Variable(2), cp.Variable()
    objective = 0.7 * PENALTIES[f](w) + 2 * cp.sum(LOSSES[g](A @ w + b))
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    pair = fenchel_dual(f, g, A, Y, alpha=0.7, C=2, intercept=True)
    values = {p.name: VALUES[p.name] for p in pair.dual.parameters}
    solution = pair.dual.solve(values, time_limit=0.5)
    assert solution.value == pytest.approx(best, abs=1e-5)

    point = dict(zip(pair.primal.variables, [*w.value, b.value], strict=True))
    point |= {p: VALUES[p.name] for p in pair.primal.parameters}
    assert float(pair.primal.objective.subs(point)) == pytest.approx(best, abs=1e-5)
    if f == "l2":
        u = np.array([solution.x[f"u{i + 1}"] for i in range(len(Y))])
        assert A.T @ u / 0.7 == pytest.approx(w.value, abs=1e-3)


def test_limits_poisson_and_a_column_of_zeros():
    w, counts = cp.Variable(2), np.array([3, 1, 0.5, 2])
    objective = cp.sum(cp.exp(A @ w)) - counts @ A @ w
    best = cp.Problem(cp.Minimize(objective), [w >= 0]).solve(cp.CLARABEL)
    dual = fenchel_dual("nonnegative", "poisson", np.c_[A, np.zeros(4)], counts).dual
    assert dual.solve(time_limit=0.5).value == pytest.approx(best, abs=1e-5)


def test_basis_pursuit_has_no_gap():
    report = fenchel_dual("l1", "exact", [[1, 2]], [4]).duality_gap()
    assert (report.primal, report.dual, report.strong) == (2, 2, True)


def test_a_weight_may_stay_a_name():
    pair = fenchel_dual("l2", "hinge", [[1], [-1]], [1, -1], C="C")
    assert pair.dual.solve({"C": 0.25}).x == pytest.approx({"u1": 0.25, "u2": -0.25})
    assert "Assumed: C > 0" in str(pair)
    with pytest.raises(ValueError, match="derived for C > 0"):
        pair.duality_gap({"C": -1})


@pytest.mark.parametrize("g", ["logistic", "huber"])
def test_a_named_weight_gives_the_dual_of_its_value(g):
    named, fixed = (fenchel_dual("l2", g, [[2]], [1], C=C).dual for C in ("C", 2))
    point = {
        s: {"C": 2, "u1": 0.3}.get(s.name, 0.2 if s.name == "delta" else -0.1)
        for s in (*named.variables, *named.parameters)
    }
    assert float(named.objective.subs(point)) == pytest.approx(float(fixed.objective.subs(point)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("l2", "hinge", A, [0, 1, 1, 0]), {}, "only −1 and 1"),
        (("l2", "hinj", A, Y), {}, "Expected one of squared"),
        (("l2", "squared", A), {}, "one target for each of the 4 rows"),
        (("l2", "squared", [[np.nan]], [1]), {}, "A must hold finite numbers"),
        (("l2", "squared", np.ones((100, 100)), np.ones(100)), {}, "1 to 1,000 numbers"),
        (("l2", "squared", A, Y), {"C": -1}, "C must be a positive number"),
        (("-w^2", "squared", A, Y), {}, "no feasible point"),
        (("u1*w^2", "squared", A, Y), {}, "u1 names a variable"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        fenchel_dual(*arguments, **options)
