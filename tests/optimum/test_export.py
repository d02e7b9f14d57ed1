"""The exported check.py accepts what is optimal, and nothing else."""

import ast
import copy
import json
import re
import subprocess
import sys
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn import kernel_ridge, linear_model, svm
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tightfit as tf
from benchmarks.certificates.judge import PRECISION
from benchmarks.certificates.objectives import parts_of
from tightfit.optimum import check
from tightfit.optimum.dual_point import solve_exactly
from tightfit.optimum.statement import _TERMS

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(24, 3)) * [1, 3, 0.5] + [0, 5, 0]
VALUES = X @ [1, -0.3, 0] + RANDOM.normal(size=24)
TWO, THREE = VALUES > -1.5, np.array(list("abc"))[np.digitize(VALUES, [-2.2, -1])]
COUNTS, WEIGHT = RANDOM.poisson(np.exp(X[:, 0] / 2)), RANDOM.integers(0, 4, 24) / 3
BOTH = np.c_[VALUES, COUNTS]
MODELS = [
    (tf.LinearRegression(), BOTH),
    (tf.LinearRegression(positive=True, fit_intercept=False), VALUES),
    (tf.Ridge([1, 30]), BOTH),
    (tf.RidgeCV(), VALUES),
    (tf.Lasso(0.2, penalty_factor=[0, 1, 2]), VALUES),
    (tf.ElasticNet(0.2), VALUES),
    (tf.LogisticRegression(class_weight="balanced"), THREE),
    (tf.LogisticRegression(C=np.inf), np.arange(24) % 3),
    (tf.LogisticRegression(l1_ratio=1, solver="liblinear", intercept_scaling=3), TWO),
    (tf.PoissonRegressor(alpha=0), COUNTS),
    (tf.LinearSVC(class_weight={"a": 3}), THREE),
    (tf.LinearSVC(loss="hinge"), TWO),
    (tf.LinearSVC(penalty="l1", intercept_scaling=4), THREE),
    (tf.RidgeClassifier([1, 2, 9], class_weight="balanced"), THREE),
    (tf.SVC(), THREE),
    (tf.SVC(C=np.inf, gamma=1), TWO),
    (tf.SVC(kernel="linear", class_weight="balanced"), THREE),
    (tf.SVR(kernel="poly", degree=2, coef0=1), VALUES),
    (tf.KernelRidge(kernel=tf.RBFKernel(0.3), fit_intercept=True), BOTH),
]
PEERS = [
    (linear_model.Ridge(), VALUES),
    (linear_model.RidgeClassifier(class_weight="balanced"), THREE),
    (linear_model.Lasso(0.2, tol=1e-10), VALUES),
    (linear_model.LogisticRegression(tol=1e-9), THREE),
    (linear_model.PoissonRegressor(tol=1e-9), COUNTS),
    (svm.LinearSVC(tol=1e-9, class_weight={"a": 3}), THREE),
    (svm.LinearSVC(penalty="l1", tol=1e-8, max_iter=100_000), TWO),
    (svm.LinearSVR(epsilon=0.2, tol=1e-7, max_iter=1_000_000), VALUES),
    (svm.SVC(tol=1e-7), THREE),
    (svm.SVR(kernel="linear", tol=1e-7), VALUES),
    (kernel_ridge.KernelRidge(kernel="rbf"), VALUES),
]


def accepted(folder, *options):
    return check.main([str(folder), *options]) == 0


def proof_of(model, y, folder, weight=None):
    model = copy.deepcopy(model).fit(X, y, sample_weight=weight)
    tf.export_proof(model, X, y, folder, sample_weight=weight)
    return model, json.loads((folder / "proof.json").read_text())


def accepted_as(proof, folder):
    (folder / "proof.json").write_text(json.dumps(proof))
    return accepted(folder)


@pytest.mark.parametrize(("model", "y"), MODELS + PEERS, ids=lambda m: type(m).__name__)
def test_a_fit_is_accepted_and_a_worse_one_is_not(model, y, tmp_path):
    weight = WEIGHT if type(model).__module__.startswith("tightfit") else WEIGHT + 0.5
    model = copy.deepcopy(model).fit(X, y, sample_weight=weight)
    assert accepted(tf.export_proof(model, X[::-1], y[::-1], tmp_path, sample_weight=weight[::-1]))
    proof = json.loads((tmp_path / "proof.json").read_text())
    proof["parts"][-1]["coef"][0] = [1.1 * w + 0.01 for w in proof["parts"][-1]["coef"][0]]
    assert not accepted_as(proof, tmp_path)
    other = tf.export_proof(model, X + X[::-1], y, tmp_path / "other", sample_weight=weight)
    assert not accepted(other)


@pytest.mark.parametrize("name", sorted(_TERMS.keys() & set(tf.__all__) - {"TweedieRegressor"}))
def test_every_covered_class_is_read_as_its_certificate_has_it(name, tmp_path, capsys):
    model = getattr(tf, name)()
    y = THREE if is_classifier(model) else COUNTS + 50
    assert accepted(tf.export_proof(model.fit(X, y), X, y, tmp_path))
    objectives = re.findall(r"P\(model\) <= (\S+),", capsys.readouterr().out)
    assert sum(map(float, objectives)) == pytest.approx(model.certificate_.primal)
    own = getattr(model, "decision_function", model.predict)(X)
    low, high = tf.optimum_bounds(model, X, y).output(X)
    assert ((low - 0.01 < own) & (own < high + 0.01) & (high - low < 2)).all()


def test_the_program_stands_alone(tmp_path):
    proof_of(tf.LogisticRegression(), TWO, tmp_path)
    source = (tmp_path / "check.py").read_text(encoding="ascii")
    nodes = list(ast.walk(ast.parse(source)))
    imported = [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    imported += [n.names[0].name for n in nodes if isinstance(n, ast.Import)]
    assert {name.split(".")[0] for name in imported} <= sys.stdlib_module_names
    assert len(source.splitlines()) < 500
    command = [sys.executable, "-I", "-S", "check.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1][:7]) == (0, "PROVEN:")
    (tmp_path / "data.csv").unlink()
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 1


def test_a_proof_of_version_1_stays_valid():
    assert accepted(Path(__file__).parent / "proof-v1")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (tf.LinearRegression(), VALUES),
        (tf.Lasso(0.2), VALUES),
        (tf.PoissonRegressor(), COUNTS),
        (tf.LogisticRegression(), THREE),
        (tf.SVC(gamma=0.2), TWO),
        (tf.SVR(kernel="linear", gamma=1), VALUES),
    ],
    ids=lambda m: type(m).__name__,
)
def test_no_edit_of_the_dual_point_lifts_the_bound_past_the_optimum(model, y, tmp_path):
    model, proof = proof_of(model, y, tmp_path)
    with localcontext(PRECISION):
        (part,) = parts_of(model, X, y, np.ones(24))
        optimum = Fraction(part.objective.minimum(part.theta))
    table = np.loadtxt(tmp_path / "data.csv", delimiter=",", skiprows=1).tolist()
    problem = check.ExactProblem(proof["problem"], table, proof["vectors"])
    (exact,), random, feasible = problem.parts(), np.random.default_rng(0), 0
    honest = np.array([[Fraction(u) for u in column] for column in proof["parts"][0]["dual"]])
    assert (
        optimum * Fraction("0.999999999") < check.dual(problem, exact, honest.tolist()) <= optimum
    )
    for trial in range(40):
        u, step = honest.copy(), Fraction(random.normal() * 10.0 ** random.integers(-6, 1))
        i, j = random.choice(24, 2, replace=False)
        u[0, i] += step
        u[0, j] -= step * (trial % 4 > 0)
        u[-1] = -u[:-1].sum(axis=0) if len(u) > 1 else u[-1]
        try:
            bound = check.dual(problem, exact, (honest * (1 + step) if trial > 29 else u).tolist())
        except ValueError:
            continue
        feasible += 1
        assert bound <= optimum
    assert feasible


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["version"], 2),
        (["tol"], 1.0),
        (["problem", "tol"], 1.0),
        (["problem", "loss"], "squared_hinge"),
        (["problem", "loss"], "poisson"),
        (["problem", "loss_factor"], 2.0),
        (["problem", "loss_factor"], 0),
        (["problem", "loss_factor"], True),
        (["problem", "mean"], True),
        (["problem", "epsilon"], 0.5),
        (["problem", "penalty"], -1.0),
        (["problem", "penalty"], 0.0),
        (["problem", "penalty"], [1.0, 1.0, 1.0, 9.0]),
        (["problem", "penalty"], float("nan")),
        (["problem", "l1_ratio"], 0.5),
        (["problem", "positive"], True),
        (["problem", "intercept"], "none"),
        (["problem", "intercept_scaling"], 1.0),
        (["problem", "kernel", "gamma"], 0.5),
        (["problem", "kernel", "gamma"], -0.1),
        (["problem", "kernel"], None),
        (["problem", "split"], "one-vs-rest"),
        (["problem", "classes"], ["a", "b"]),
        (["problem", "class_weight", 0], 2.0),
        (["parts"], []),
        (["parts", slice(2, 3)], []),
        (["parts", 0, "intercept", 0], "1/3"),
        (["parts", 0, "intercept", 0], float("inf")),
        (["parts", 0, "support", 0], -1),
        (["parts", 0, "dual", 0, 0], "1/0"),
        (["parts", 0, "dual", 0, slice(0, 1)], []),
        (["parts", 0, "dual"], []),
        (["vectors", 0, 0], 9.0),
    ],
    ids=str,
)
def test_an_edit_that_makes_the_claim_false_is_rejected(svc_proof, path, value):
    folder, proof = svc_proof[0], copy.deepcopy(svc_proof[1])
    place = proof
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    assert not accepted_as(proof, folder)


@pytest.fixture(scope="module")
def svc_proof(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proof")
    proof = proof_of(tf.SVC(), THREE, folder)[1]
    assert accepted_as(proof, folder)
    return folder, proof


@pytest.mark.parametrize(("column", "cell"), [(0, "7"), (3, "9"), (4, "-1"), (4, "5"), (1, "nan")])
def test_an_edit_of_the_rows_is_rejected(column, cell, tmp_path):
    proof_of(tf.Ridge(), VALUES, tmp_path)
    rows = [line.split(",") for line in (tmp_path / "data.csv").read_text().splitlines()]
    rows[5][column] = cell
    (tmp_path / "data.csv").write_text("\n".join(map(",".join, rows)))
    assert not accepted(tmp_path)


def test_no_rows_and_no_parts_prove_nothing(tmp_path):
    proof = proof_of(tf.Ridge(), VALUES, tmp_path)[1]
    (tmp_path / "data.csv").write_text("x0,x1,x2,y0,weight\n")
    assert not accepted_as({**proof, "parts": []}, tmp_path)


def test_a_model_outside_its_constraints_is_rejected_though_its_objective_is_lower(tmp_path):
    better = proof_of(tf.Ridge(), VALUES, tmp_path)[1]["parts"][0]
    for settings in ({"positive": True}, {"fit_intercept": False}):
        proof = proof_of(tf.Ridge(**settings), VALUES, tmp_path / "constrained")[1]
        proof["parts"][0].update(coef=better["coef"], intercept=better["intercept"])
        assert not accepted_as(proof, tmp_path)


def test_an_intercept_that_is_drawn_towards_a_level(tmp_path):
    """Shifting y, b and the level alike changes nothing, and shifting only two of them does."""
    proof = proof_of(svm.LinearSVR(tol=1e-7, max_iter=10**6), COUNTS, tmp_path)[1]
    table = np.column_stack([X, COUNTS + 8, np.ones(24)])
    np.savetxt(tmp_path / "data.csv", table, delimiter=",", header="names")
    proof["parts"][0]["intercept"][0] += 8
    assert not accepted_as(proof, tmp_path)
    proof["problem"]["centre"][-1] = 8
    assert accepted_as(proof, tmp_path)


def test_the_checker_sets_the_tolerance(tmp_path):
    model = tf.Ridge(tol=0.5).fit(X, VALUES)
    model.coef_ *= 1.002
    tf.export_proof(model, X, VALUES, tmp_path)
    assert not accepted(tmp_path)
    assert accepted(tmp_path, "--tol", "1e-3")


def test_one_wild_target_does_not_let_a_bad_fit_pass(tmp_path):
    y = np.append(VALUES[1:], 1e12)
    model = tf.SVR(kernel="linear").fit(X, y)
    assert accepted(tf.export_proof(model, X, y, tmp_path))
    model.intercept_ += 3
    assert not accepted(tf.export_proof(model, X, y, tmp_path))


def test_the_printed_problem_is_the_one_that_is_checked(tmp_path, capsys):
    for model, total in [(tf.Ridge(), "weighted sum"), (tf.Lasso(0.2), "weighted mean")]:
        proof = proof_of(model, VALUES, tmp_path)[1]
        with (tmp_path / "data.csv").open("a") as file:
            file.write("1,2,3,4,0\n")
        assert accepted(tmp_path)
        assert re.search(f"on 24 rows: .* {total} of the loss", capsys.readouterr().out)
    proof["problem"]["classes"] = ["no", "yes"]
    assert not accepted_as(proof, tmp_path)


def test_a_perfect_fit_is_accepted_only_to_rounding(tmp_path, capsys):
    y = X @ [0.1, 0.2, 0.3] + 0.7
    model = tf.LinearRegression().fit(X, y)
    assert accepted(tf.export_proof(model, X, y, tmp_path))
    assert capsys.readouterr().out.endswith("or where its fit is perfect, to rounding.\n")
    model.intercept_ += 1e-9
    assert not accepted(tf.export_proof(model, X, y, tmp_path))


@pytest.mark.parametrize("model", [tf.LinearRegression(), tf.Ridge(), tf.Lasso(0.01)], ids=str)
def test_many_rows_with_huge_units_and_dependent_columns(model, tmp_path):
    random = np.random.default_rng(1)
    Z, group = random.normal(size=(700, 20)), random.integers(3, size=700)
    rows, y = np.c_[Z * np.logspace(0, 17, 20), np.eye(3)[group]], Z.sum(axis=1) + group
    y += random.normal(size=700)
    assert accepted(tf.export_proof(model.fit(rows, y), rows, y, tmp_path))


def test_pipelines_and_sparse_rows(tmp_path):
    pipeline = make_pipeline(StandardScaler(), tf.LinearSVC()).fit(X, TWO)
    assert accepted(tf.export_proof(pipeline, X, TWO, tmp_path))
    rows = sparse.csr_matrix(X.clip(min=0), dtype=np.float32)
    for model in (tf.LinearSVC(), tf.SVC()):
        assert accepted(tf.export_proof(model.fit(rows, THREE), rows, THREE, tmp_path))


@pytest.mark.parametrize(
    ("model", "error", "words"),
    [
        (tf.GammaRegressor(), TypeError, "GammaRegressor"),
        (tf.SGDRegressor(tol=1), TypeError, "SGDRegressor"),
        (tf.TweedieRegressor(power=1.5), ValueError, "Poisson"),
        (tf.SVR(kernel="laplacian"), ValueError, "kernels"),
        (linear_model.HuberRegressor(), TypeError, "HuberRegressor"),
        (type("Ridge", (tf.Ridge,), {"__module__": "mine"})(), TypeError, "Ridge"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(model, error, words, tmp_path):
    with pytest.raises(error, match=words):
        tf.export_proof(model.fit(X, COUNTS + 1), X, COUNTS + 1, tmp_path / "proof")
    assert not (tmp_path / "proof").exists()


def test_a_blend_is_refused_with_the_way_to_one_model(tmp_path):
    with pytest.raises(TypeError, match="--single"):
        tf.export_proof(tf.BlendRegressor(), X, VALUES, tmp_path)


def test_an_auto_model_is_read_through_its_encoder_and_its_rule(tmp_path):
    table, y = pl.DataFrame({"a": X[:, 0], "b": THREE[::-1]}), np.where(TWO, "yes", "no")
    costs = {"cost_false_negative": 5, "cost_false_positive": 1}
    auto = tf.AutoClassifier(model="LogisticRegression", **costs).fit(table, y)
    assert isinstance(auto[-1], tf.ThresholdClassifier)
    assert accepted(tf.export_proof(auto, table, y, tmp_path))
    bounds, p = tf.optimum_bounds(auto, table, y), auto.predict_proba(table)
    for end in bounds.output(table):
        assert end == pytest.approx(np.log(p[:, 1] / p[:, 0]), abs=1e-3)
    with pytest.raises(ValueError, match="ThresholdClassifier"):
        bounds.labels(table)


def test_someones_own_file_is_not_replaced(tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"data\.csv"):
        tf.export_proof(tf.Ridge().fit(X, VALUES), X, VALUES, tmp_path)
    assert (tmp_path / "data.csv").read_text() == "mine"


def test_exp_and_log_are_rounded_outwards():
    random = np.random.default_rng(0)

    def real(x):
        return mpmath.mpf(x.numerator) / x.denominator

    with mpmath.workdps(120):
        for size in 10.0 ** random.uniform(-45, 3, 150):
            x = Fraction(size) / 3
            for found, true in [
                (check.exp_up(x), mpmath.exp(real(x))),
                (check.exp_up(-x), mpmath.exp(-real(x))),
                (check.log_up(1 + x), mpmath.log1p(real(x))),
                (check.log_up(x), mpmath.log(real(x))),
                (-check.x_log_x(x, up=False), -real(x) * mpmath.log(real(x))),
            ]:
                assert 0 <= real(found) - true < 1e-30 * (1 + abs(true))
            t = int(x * 2**check.BITS)
            true = mpmath.ldexp(mpmath.exp(-mpmath.ldexp(t, -check.BITS)), check.BITS)
            assert abs(check.exp_of_minus(t) - true) < 8
    with localcontext(Context(3)):
        assert 0 <= check.sum_up([Fraction(1, 3)] * 3) - 1 < Decimal("1e-140")


def test_exact_solutions_of_dependent_equations():
    matrix = np.frompyfunc(Fraction, 1, 1)(np.random.default_rng(0).normal(size=(6, 9)))
    matrix[-1] = matrix[0] - 3 * matrix[1]
    right = matrix.sum(axis=1) / 7
    assert (matrix @ solve_exactly(matrix, right) == right).all()
    right[-1] += Fraction(1, 10**50)
    assert solve_exactly(matrix, right) is None


def test_the_example_on_the_formats_page_is_a_proof(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "proof-format.md").read_text(encoding="utf-8")
    (tmp_path / "data.csv").write_text("x,y,weight\n0,0,1\n1,1,1\n2,3,1\n")
    assert accepted_as(json.loads(page.split("```json")[1].split("```")[0]), tmp_path)
