"""Duals that are derived with vectors of symbolic size reach the optimum that CVXPY finds."""

import re
from functools import reduce
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import sympy as sp

from tightfit import SVC
from tightfit.duality import ParseError, VectorProblem

DATA = "X[n,d], y[n], t[n], k[n], K[n,n], P[d,d], q[d], G[m,d], h[m], A[p,d], a[p], C, lam, rho"
UNKNOWNS = "w[d], u[d], b, g, xi[n], zeta[n]"
SIZES = {"n": 7, "d": 3, "m": 4, "p": 2}
MARGINS = "y*(X w + b) >= 1 - xi"
multiply, squares = cp.multiply, cp.sum_squares


def random_data(seed):
    """The rows can be separated, and a positive point meets Gw ≤ h and Aw = a."""
    rng = np.random.default_rng(seed)
    X, G, A, M, N = (rng.normal(size=(k, j)) for k, j in ((7, 3), (4, 3), (2, 3), (3, 3), (7, 7)))
    inside, y = rng.uniform(0.2, 0.6, 3), np.resize([1.0, -1.0], 7)
    X[:, 0] = y * (0.2 + np.abs(X[:, 0]))
    data = {"X": X, "y": y, "t": rng.normal(size=7), "k": rng.uniform(0.5, 2, 7), "G": G, "A": A}
    data |= {"K": N @ N.T + np.eye(7), "P": M @ M.T + np.eye(3), "q": rng.uniform(0.5, 2, 3)}
    return data | {
        "h": G @ inside + 0.1,
        "a": A @ inside,
        "C": 0.7,
        "lam": 0.4,
        "rho": 0.3,
        **SIZES,
    }


def hinge(v):
    return 1 - multiply(v.y, v.X @ v.w + v.b)


def error(v):
    return v.t - v.X @ v.w - v.b


# The objective, the constraints, and the same problem for CVXPY. "max" in front maximises.
PROBLEMS = {
    "hard margin": ("w'w/2", ["y*(Xw + b) >= 1"], lambda v: [squares(v.w) / 2, hinge(v) <= 0]),
    "soft margin": (
        "||w||^2/2 + C sum(xi)",
        [MARGINS, "xi >= 0"],
        lambda v: [squares(v.w) / 2 + v.C * sum(v.xi), hinge(v) <= v.xi, v.xi >= 0],
    ),
    "written the other way": (
        "max -C/n 1ᵀξ - lam*w.T@w",
        ["0 <= xi", "1 - xi - diag(y) X w - b y <= 0"],
        lambda v: [-v.lam * squares(v.w) - v.C / 7 * sum(v.xi), hinge(v) <= v.xi, v.xi >= 0],
    ),
    "no intercept, costs by row": (
        "0.5 w^T w + k @ xi",
        ["(X w) .* y + xi >= 1", "xi >= 0"],
        lambda v: [squares(v.w) / 2 + v.k @ v.xi, hinge(v) <= v.xi, v.xi >= 0, v.b == 0],
    ),
    "squared slack": (
        "½‖w‖² + C sum(xi^2)",
        [MARGINS],
        lambda v: [squares(v.w) / 2 + v.C * squares(v.xi), hinge(v) <= v.xi],
    ),
    "weighted squared slack, penalised intercept": (
        "(||w||^2 + b^2)/2 + xi' diag(k) xi",
        [MARGINS, "xi >= 0"],
        lambda v: [(squares(v.w) + v.b**2) / 2 + v.k @ v.xi**2, hinge(v) <= v.xi, v.xi >= 0],
    ),
    "nu-SVM": (
        "||w||^2/2 - rho g + sum(xi)/n",
        ["y*(Xw + b) >= g - xi", "xi >= 0", "g >= 0"],
        lambda v: [
            *(squares(v.w) / 2 - v.rho * v.g + sum(v.xi) / 7, hinge(v) + v.g - 1 <= v.xi),
            *(v.xi >= 0, v.g >= 0),
        ],
    ),
    "least-squares SVM": (
        "||w||^2/2 + C/2 xi'xi",
        ["y*(Xw + b) == 1 - xi"],
        lambda v: [squares(v.w) / 2 + v.C / 2 * squares(hinge(v))],
    ),
    "sparse SVM": (
        "lam norm(w, 1) + sum(max(0, 1 - y*(Xw + b)))",
        [],
        lambda v: [v.lam * cp.norm1(v.w) + sum(cp.pos(hinge(v)))],
    ),
    "kernel, squared hinge": (
        "xi'K xi/2 + C ||max(0, 1 - y*(K xi + b))||^2",
        [],
        lambda v: [
            cp.quad_form(v.xi, v.K) / 2 + v.C * squares(cp.pos(1 - multiply(v.y, v.K @ v.xi + v.b)))
        ],
    ),
    "logistic": (
        "||w||^2/2 + C sum(log(1 + exp(-y*(Xw + b))))",
        [],
        lambda v: [squares(v.w) / 2 + v.C * sum(cp.logistic(hinge(v) - 1))],
    ),
    "Poisson": (
        "sum(exp(Xw)) - k'Xw + lam ||w||^2",
        [],
        lambda v: [sum(cp.exp(v.X @ v.w)) - v.k @ v.X @ v.w + v.lam * squares(v.w)],
    ),
    "SVR": (
        "||w||^2/2 + C sum(xi + zeta)",
        ["-rho - zeta <= t - Xw - b <= rho + xi", "xi >= 0", "zeta >= 0"],
        lambda v: [squares(v.w) / 2 + v.C * sum(cp.pos(cp.abs(error(v)) - v.rho))],
    ),
    "SVR as a loss": (
        "||w||^2/2 + C sum(max(0, |t - Xw - b| - rho))",
        [],
        lambda v: [squares(v.w) / 2 + v.C * sum(cp.pos(cp.abs(error(v)) - v.rho))],
    ),
    "quantile": (
        "sum(max(rho*(t - Xw - b), (rho - 1)*(t - Xw - b)))",
        [],
        lambda v: [sum(cp.maximum(v.rho * error(v), (v.rho - 1) * error(v)))],
    ),
    "ridge": (
        "(t - Xw - b)'(t - Xw - b) + lam w@w",
        [],
        lambda v: [squares(error(v)) + v.lam * squares(v.w)],
    ),
    "lasso": (
        "1/(2n) ||Xw + b - t||^2_2 + lam ||w||_1",
        [],
        lambda v: [squares(error(v)) / 14 + v.lam * cp.norm1(v.w)],
    ),
    "elastic net": (
        "||t - Xw - b||^2 + lam (rho ||w||^2 + (1 - rho) sum(|w|))",
        [],
        lambda v: [squares(error(v)) + v.lam * (0.3 * squares(v.w) + 0.7 * cp.norm1(v.w))],
    ),
    "a norm and its square": (
        "||w||^2 + lam ||w|| + ||t - Xw - b||^2 + ||t - Xw - b||",
        [],
        lambda v: [squares(v.w) + v.lam * cp.norm(v.w) + squares(error(v)) + cp.norm(error(v))],
    ),
    "generalised lasso": (
        "||w - q||^2/2 + lam ||G w||_1",
        [],
        lambda v: [squares(v.w - v.q) / 2 + v.lam * cp.norm1(v.G @ v.w)],
    ),
    "constrained lasso": (
        "||t - Xw - b||^2",
        ["lam >= ||w||_1"],
        lambda v: [squares(error(v)), cp.norm1(v.w) <= v.lam],
    ),
    "Huber": (
        "||t - Xw - b - xi||^2/2 + rho ||xi||_1",
        [],
        lambda v: [sum(cp.huber(error(v), v.rho)) / 2],
    ),
    "Chebyshev": ("C ||t - Xw - b||_inf", [], lambda v: [v.C * cp.norm_inf(error(v))]),
    "non-negative": ("||t - Xw - b||^2", ["w >= 0"], lambda v: [squares(error(v)), v.w >= 0]),
    "least norm": ("w'w", ["A w = a"], lambda v: [squares(v.w), v.A @ v.w == v.a]),
    "basis pursuit": ("||w||_1", ["a = A w"], lambda v: [cp.norm1(v.w), v.A @ v.w == v.a]),
    "linear": (
        "q'w",
        ["Aw = a", "w >= 0"],
        lambda v: [v.q @ v.w, v.A @ v.w == v.a, v.w >= 0],
    ),
    "linear, in a box": (
        "max q'w + 3",
        ["h >= Gw", "0 <= w <= 1"],
        lambda v: [v.q @ v.w + 3, v.G @ v.w <= v.h, v.w >= 0, v.w <= 1],
    ),
    "quadratic": (
        "w'Pw/2 + q'w",
        ["Gw <= h", "Aw == a"],
        lambda v: [cp.quad_form(v.w, v.P) / 2 + v.q @ v.w, v.G @ v.w <= v.h, v.A @ v.w == v.a],
    ),
    "portfolio": (
        "max q'w - lam w^T P w",
        ["1'w = 1", "w >= 0"],
        lambda v: [v.q @ v.w - v.lam * cp.quad_form(v.w, v.P), sum(v.w) == 1, v.w >= 0],
    ),
    "Mahalanobis": (
        "(w - q)' P^-1 (w - q)",
        ["sum(w) <= rho"],
        lambda v: [cp.quad_form(v.w - v.q, np.linalg.inv(v.P)), sum(v.w) <= v.rho],
    ),
    "coupled": (
        "w'Pw - 2 u'Pw + u'Pu + ||u||^2",
        ["Aw = a"],
        lambda v: [
            cp.quad_form(v.w - v.u, v.P) + squares(v.u),
            v.A @ v.w == v.a,
        ],
    ),
    "flat along a line": (
        "(1 - rho)(b - g)^2 + g",
        ["b >= 1"],
        lambda v: [0.7 * (v.b - v.g) ** 2 + v.g, v.b >= 1],
    ),
    "generalised least squares": (
        "(t - Xw - b)'K(t - Xw - b) + (sum(w) - 1)^2",
        ["w >= 0"],
        lambda v: [cp.quad_form(error(v), v.K) + (sum(v.w) - 1) ** 2, v.w >= 0],
    ),
    "a bound on a sum": (
        "q'w",
        ["-1 <= w <= 1", "sum(w) >= 0"],
        lambda v: [v.q @ v.w, v.w >= -1, v.w <= 1, sum(v.w) >= 0],
    ),
    "ball": (
        "q'w",
        ["||G w - h|| <= C"],
        lambda v: [v.q @ v.w, cp.norm(v.G @ v.w - v.h) <= v.C],
    ),
    "entropy": (
        "max -sum(w*log(w))",
        ["Aw = a"],
        lambda v: [sum(cp.entr(v.w)), v.A @ v.w == v.a],
    ),
}


def stated(objective, constraints=(), **options):
    options = {"variables": UNKNOWNS, "data": DATA, "maximize": objective[:4] == "max "} | options
    return VectorProblem(objective.removeprefix("max "), constraints, **options)


def for_cvxpy(node, values):
    """A SymPy formula, with vectors as columns."""
    if node.is_symbol and node.name in values:
        return values[node.name]
    if node.is_number and not node.is_Matrix:
        return float(node)
    if node.func is sp.Trace:
        *rest, last = (for_cvxpy(factor, values) for factor in node.arg.args)
        moving = [k for k, part in enumerate(rest) if isinstance(part, cp.Expression)]
        if moving and isinstance(last, cp.Expression):
            middle = reduce(np.matmul, rest[1:])
            return cp.quad_form(last, (middle + middle.T) / 2)
        return cp.sum(reduce(lambda a, b: a @ b, [*rest, last]))
    if node.func.__name__ == "EntrySum":
        vector, (z,), total = for_cvxpy(node.args[0], values), node.args[1].variables, 0
        for term in sp.Add.make_args(node.args[1].expr):
            logs = [call for call in term.atoms(sp.log) if call.has(z)]
            inside = logs[0].args[0] if logs else term
            weight = for_cvxpy(sp.cancel(-term / logs[0] / inside), values) if logs else 1
            entries = for_cvxpy(inside, values | {z.name: vector})
            total += weight * cp.sum(cp.entr(entries) if logs else entries)
        return total
    parts = [for_cvxpy(part, values) for part in node.args]
    rules = {
        "Add": lambda *terms: sum(terms),
        "Mul": lambda *factors: reduce(lambda a, b: a @ b if matrices(a, b) else a * b, factors),
        "Pow": lambda base, power: base**power,
        "Transpose": lambda matrix: matrix.T,
        "Inverse": lambda matrix, _: np.linalg.inv(matrix),
        "DiagMatrix": np.diagflat,
        "Identity": lambda n: np.eye(int(n)),
        "OneMatrix": lambda n, _: np.ones((int(n), 1)),
        "Norm": lambda vector, p: cp.norm(cp.vec(vector, order="F"), p),
        "log": np.log,
        "exp": cp.exp,
        "Max": cp.maximum,
    }
    value = rules[node.func.__name__.removeprefix("Mat")](*parts)
    return value.value if isinstance(value, cp.Expression) and value.is_constant() else value


def matrices(*parts):
    return all(len(getattr(part, "shape", ())) == 2 for part in parts)


def optimum(problem, data, maximize):
    values = {k: np.reshape(v, (len(v), -1)) if np.ndim(v) else v for k, v in data.items()}
    for x in problem.variables:
        values[x.name] = cp.Variable((SIZES[x.rows.name], 1) if x.is_Matrix else ())
    limits = []
    for item in problem.constraints:
        gap = for_cvxpy(item.lhs, values) - for_cvxpy(item.rhs, values)
        limits.append({"==": gap == 0, "<=": gap <= 0, ">=": gap >= 0}[item.rel_op])
    sense = cp.Maximize if maximize else cp.Minimize
    return cp.Problem(sense(for_cvxpy(problem.objective, values)), limits).solve(cp.CLARABEL)


def read_back(dual):
    """The problem that a reader of the printed dual sees."""
    first, *rest = repr(dual).split("\nEntry")[0].split("\nAssumed")[0].splitlines()
    names = [f"{x.name}[{x.rows}]" if x.is_Matrix else x.name for x in dual.variables]
    objective = first.split("  over ")[0][len("maximise ") :]
    return stated(objective, [row.removeprefix("subject to ") for row in rest], variables=names)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_dual_reaches_the_optimum(name):
    objective, constraints, oracle = PROBLEMS[name]
    problem, maximize = stated(objective, constraints), objective.startswith("max ")
    dual, data = problem.dual_problem(), random_data([*PROBLEMS].index(name))
    sizes = {"w": 3, "u": 3, "b": (), "g": (), "xi": 7, "zeta": 7}
    f, *limits = oracle(SimpleNamespace(**data, **{x: cp.Variable(n) for x, n in sizes.items()}))
    best = cp.Problem((cp.Maximize if maximize else cp.Minimize)(f), limits).solve(cp.CLARABEL)
    assert np.isfinite(best)
    assert optimum(dual, data, not maximize) == pytest.approx(best, abs=1e-5)
    if ")⁻¹" not in repr(dual):
        assert optimum(read_back(dual), data, not maximize) == pytest.approx(best, abs=1e-5)
    assert problem.steps().latex().isascii()


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("hard margin", ["Σαᵢ − ½ΣΣαᵢαⱼyᵢyⱼxᵢᵀxⱼ  over α", "Σαᵢyᵢ = 0", "αᵢ ≥ 0", "w = Σαᵢyᵢxᵢ"]),
        ("soft margin", ["Σαᵢ − ½ΣΣαᵢαⱼyᵢyⱼxᵢᵀxⱼ  over α", "Σαᵢyᵢ = 0", "0 ≤ αᵢ ≤ C"]),
        ("no intercept, costs by row", ["0 ≤ αᵢ ≤ kᵢ"]),
        ("SVR", ["½ΣΣ(αᵢ − βᵢ)(αⱼ − βⱼ)xᵢᵀxⱼ", "Σ(αᵢ − βᵢ) = 0", "0 ≤ βᵢ ≤ C"]),
        ("kernel, squared hinge", ["Σαᵢ − Σαᵢ²/(4C) − ½ΣΣαᵢαⱼyᵢyⱼKᵢⱼ"]),
        ("lasso", ["‖Xᵀα‖∞ ≤ lam", "Assumed: lam is positive"]),
        ("quadratic", ["−½(q + Aᵀν + Gᵀα)ᵀP⁻¹(q + Aᵀν + Gᵀα)", "P is positive definite"]),
        ("linear", ["maximise −aᵀν  over ν", "Aᵀν ≥ −q"]),
    ],
)
def test_the_dual_is_printed_as_in_a_textbook(name, parts):
    text = repr(stated(*PROBLEMS[name][:2]).steps())
    assert [part for part in parts if part not in text] == []


def test_other_letters_and_points_as_columns():
    options = {"variables": "beta[p], beta0", "data": "Z[p, m], s[m]", "multipliers": "lambda"}
    dual = VectorProblem("beta'beta/2", "s*(Z'beta + beta0) >= 1", **options).dual_problem()
    assert "Σλᵢ − ½ΣΣλᵢλⱼsᵢsⱼzᵢᵀzⱼ" in repr(dual)
    assert "zᵢ is column i of Z" in repr(dual)
    latex = re.sub("[{} ]", "", dual.latex())
    assert r"\frac12\sum_i\sum_j\lambda_i\lambda_js_is_jz_i^\topz_j" in latex


def test_rows_do_not_take_the_name_of_a_multiplier():
    assert "xᵢ" not in repr(stated(*PROBLEMS["hard margin"][:2], multipliers="x").steps())


def test_the_dual_of_the_dual():
    problem, data = stated(*PROBLEMS["linear, in a box"][:2]), random_data(0)
    again = problem.dual_problem().dual_problem()
    assert optimum(again, data, True) == pytest.approx(optimum(problem, data, True))


def test_with_data_the_dual_gives_the_multipliers_of_svc():
    X, y = np.array([[3, 3], [4, 3], [1, 1], [2, 2.5]]), np.array([1, 1, -1, -1])
    names = {"variables": "w[d], b, xi[n]", "data": "X[n, d], y[n], C"}
    problem = stated(*PROBLEMS["soft margin"][:2], **names)
    dual = problem.dual_problem().at(X=X, y=y, C=1).solve()
    model = SVC(kernel="linear", C=1, tol=1e-10).fit(X, y)
    alpha = np.array([*dual.x.values()])
    assert (alpha * y) @ X == pytest.approx(model.coef_[0], abs=1e-4)
    assert problem.at({"X": X, "y": y, "C": 1}).solve().value == pytest.approx(dual.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"P": [[1, 2], [2, 1]]}, "P was assumed to be positive definite"),
        ({"P": [[1, 0], [1, 1]]}, "P was assumed to be symmetric"),
        ({"P": np.eye(3)}, "q does not fit"),
        ({"q": [[1, 1]]}, "q does not fit"),
        ({"q": [1, np.nan]}, "finite"),
        ({"Q": 1}, "Q is not among the data"),
    ],
)
def test_data_must_meet_the_assumptions(data, cause):
    dual = stated("w'Pw", ["w >= q"], variables="w[d]", data="P[d, d], q[d]").dual_problem()
    assert dual.assumptions == ("P is symmetric", "P is positive definite")
    with pytest.raises(ValueError, match=cause):
        dual.at({"P": np.eye(2), "q": [1, 1]} | data)


@pytest.mark.parametrize(
    ("objective", "constraint", "cause"),
    [
        ("-||w||^2", "w >= q", "not proven convex"),
        ("max ||w||_1", "Gw <= h", "not proven convex"),
        ("w'u", "w >= q", "multiplies another variable"),
        ("w'w + u'u + 3 w'u", "w >= q", "not proven convex"),
        ("b q'w", "w >= q", "multiplies another variable"),
        ("(q'w)(q'w + 1)", "w >= q", "singular"),
        ("xi'K xi + 2 xi'X w + w'Pw", "w >= q", "singular"),
        ("||w||^2 - ||Aw||^2", (), "not proven convex, as it curves the wrong way in Aw"),
        ("||w||^3", "w >= q", "not quadratic"),
        ("||w||_1^2", "w >= q", "not quadratic"),
        ("|b| + 1/g", "w >= q", "not quadratic"),
        ("sum(sin(w))", "w >= q", "not proven to be convex"),
        ("sum(log(w))", "w >= q", "not proven convex"),
        ("sum(max(0, w - b)*g)", "w >= q", "not quadratic"),
        ("sum(max(b, w))", "w >= q", "one vector and data"),
        ("q'w", "||w|| >= 1", "not proven convex"),
        ("q'w", "||w|| == 1", "not linear"),
        ("q'w", "w'Pw <= 1", "not linear"),
        ("q'w", "b w <= q", "not linear"),
        ("w'w + q'w", (), "no multipliers"),
    ],
)
def test_what_cannot_be_derived_is_refused(objective, constraint, cause):
    with pytest.raises(ValueError, match=cause):
        stated(objective, constraint).dual_problem()


@pytest.mark.parametrize(
    ("objective", "constraint", "cause"),
    [
        ("w", (), "one number"),
        ("|w|^2", (), "one number"),
        ("max(w)", (), "two or more"),
        ("w'z", (), "z is in neither"),
        ("w'y", (), "1×d and n×1"),
        ("||w||_3", (), "no meaning"),
        ("||X||", (), "n×d"),
        ("sum(k*|xi|)", (), "one vector"),
        ("w'w", "y_i*(w'x_i + b) >= 1", "no indices"),
        ("w'w", "Xw >= q", "n×1 and d×1"),
        ("w'w", "|w| <= 1", "linear column vectors"),
        ("w'w", "w' >= q'", "linear column vectors"),
        ("w'w", "w*u >= 1", "linear column vectors"),
        ("1/2n ||t - Xw||^2", (), "unclear"),
        ("w'w", "y·(Xw + b) >= 1", "write @"),
        ("mu'w", (), "mu is in neither"),
        ("w'w + sum(xi)/2C", (), "unclear"),
    ],
)
def test_what_cannot_be_read_is_refused(objective, constraint, cause):
    with pytest.raises(ParseError, match=cause):
        stated(objective, constraint)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"variables": "w[3]"}, "named sizes"),
        ({"variables": "w[d], W[d, d]"}, "no matrix"),
        ({"data": "w[d]"}, "two things"),
        ({"multipliers": "alpha, beta"}, "too many names"),
    ],
)
def test_bad_names(options, cause):
    with pytest.raises(ValueError, match=cause):
        stated("w'w", "w >= 1", **options).steps()
