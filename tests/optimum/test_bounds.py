"""Bounds hold the optimum that code with nothing in common finds in 120 digits."""

import operator
import warnings
from decimal import Decimal, localcontext
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tightfit as tf
from benchmarks.certificates import judge
from benchmarks.certificates.objectives import parts_of
from benchmarks.certificates.problems import MODELS, draw_problem
from tightfit.optimum import enclosure
from tightfit.optimum.balls import Ball

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(14, 3)) * [1, 3, 0.5] + [0, 5, 0]
VALUES = X @ [1, -0.3, 0] + RANDOM.normal(size=14)
TWO, THREE = np.median(VALUES) < VALUES, VALUES.argsort().argsort() % 3
COUNTS, WEIGHT = RANDOM.poisson(np.exp(X[:, 0] / 2)), RANDOM.integers(1, 4, 14) / 3
CASES = [
    (tf.LinearRegression(positive=True), VALUES),
    (tf.Ridge(fit_intercept=False), np.c_[VALUES, COUNTS]),
    (tf.Lasso(0.2), VALUES),
    (tf.ElasticNet(0.2), VALUES),
    (tf.LogisticRegression(), THREE),
    (tf.LogisticRegression(C=np.inf), THREE),
    (tf.LogisticRegression(l1_ratio=1), TWO),
    (tf.PoissonRegressor(), COUNTS),
    (tf.LinearSVC(), TWO),
    (tf.LinearSVC(loss="hinge"), TWO),
    (tf.SVC(gamma=0.2), TWO),
    (tf.SVR(kernel="linear", gamma=1), VALUES),
    (tf.KernelRidge(kernel="poly", gamma=0.1), VALUES),
]


@pytest.fixture(autouse=True)
def _more_digits(monkeypatch):
    monkeypatch.setattr(judge, "_ACCURACY", Decimal("1e-34"))


def optimum_of(model, X, y, weight):
    """The coefficients, and the scores of the rows, with a column for each output."""
    seen, coefs, scores = [], [], []

    class Watched(judge.Objective):
        def value(self, theta):
            seen.append((super().value(theta), len(seen), theta))
            return seen[-1][0]

    with localcontext(judge.PRECISION):
        parts = parts_of(model, X, y, weight)
        for part in parts:
            seen.clear()
            Watched(**vars(part.objective)).minimum(part.theta)
            coefs.append(min(seen)[2][: X.shape[1]])
            scores.append(part.objective.A @ min(seen)[2])
        if len(parts) == 1 and scores[0].shape[1] > 1:
            scores[0] -= scores[0].mean(axis=1, keepdims=True)
            coefs[0] = coefs[0] - coefs[0].mean(axis=1, keepdims=True) * int(np.isinf(model.C))
        return np.hstack(coefs), [judge.exp(s) if hasattr(model, "power") else s for s in scores]


def assert_holds_the_optimum(bounds, model, X, y, weight, optimum):
    def assert_within(ends, exact):
        low, high = (judge.exact(end).reshape(exact.shape) for end in ends)
        # The oracle's barrier keeps it this far from an exact zero.
        slack = Decimal("1e-20") * (1 + np.abs(exact).max()) * ((low == 0) | (high == 0))
        with localcontext(judge.PRECISION):
            assert ((low - slack <= exact) & (exact <= high + slack)).all()

    coef, scores = optimum
    if hasattr(bounds, "coef"):
        assert_within([np.atleast_2d(end).T for end in bounds.coef], coef)
    present = (weight > 0) | isinstance(model, tf.KernelRidge)
    low, high = (end.reshape(len(X), -1) for end in bounds.output(X))
    if isinstance(model, tf.SVC) and len(scores) > 1:
        for k, pair in enumerate([(0, 1), (0, 2), (1, 2)]):
            rows = present & np.isin(y, pair)
            assert_within((low[rows, k], high[rows, k]), scores[k])
    else:
        assert_within((low[present], high[present]), np.hstack(scores))


@pytest.mark.parametrize(("model", "y"), CASES, ids=lambda m: type(m).__name__)
def test_every_argument_holds_the_optimum_from_any_point(model, y, monkeypatch):
    optimum = optimum_of(model.fit(X, y, sample_weight=WEIGHT), X, y, WEIGHT)

    def widest(rows=X):
        bounds = tf.optimum_bounds(model, rows, y, sample_weight=WEIGHT)
        assert_holds_the_optimum(bounds, model, X, y, WEIGHT, optimum)
        return np.max(np.diff(bounds.output(X), axis=0))

    assert widest() < 1e-4
    assert widest(sparse.csr_array(X)) < 1e-4
    # From a spoilt point the bounds have real distances to cover, and not just rounding.
    refine, refit, random = enclosure.refine, enclosure.refit_kernel, np.random.default_rng(0)
    for size, limit in [(1e-5, 2000), (1e-5, 0), (1e-2, 2000), (1e-2, 0), (1, 2000)]:

        def spoilt(found, size=size):
            return [part * (1 + size * random.normal(size=np.shape(part))) for part in found]

        def spoilt_point(part):
            theta, *rest = spoilt(refine(part))
            return np.where(part.positive, theta.clip(min=0), theta), *rest

        monkeypatch.setattr(enclosure, "refine", spoilt_point)
        monkeypatch.setattr(enclosure, "refit_kernel", lambda *given: spoilt(refit(*given)))
        monkeypatch.setattr(enclosure, "_WIDEST", limit)
        assert widest() < np.inf or size > 1e-5 or not limit


@pytest.mark.parametrize("seed", [seed for seed in range(12) if seed % len(MODELS) < 10])
def test_hard_problems(seed):
    problem = draw_problem(seed)
    model, data = problem.model, (problem.X, problem.y, problem.weight)
    if isinstance(model, tf.SVC):
        model.set_params(decision_function_shape="ovo")
    with warnings.catch_warnings(action="ignore", category=tf.NotCertifiedWarning):
        model.fit(*data[:2], sample_weight=data[2])
    bounds = tf.optimum_bounds(model, *data[:2], sample_weight=data[2])
    assert_holds_the_optimum(bounds, model, *data, optimum_of(model, *data))


@pytest.mark.parametrize("model", [tf.LogisticRegression(), tf.LinearSVC(), tf.SVC()], ids=str)
@pytest.mark.parametrize("load", [load_breast_cancer, load_iris])
def test_labels_are_settled_at_default_settings(model, load):
    X, y = load(return_X_y=True)
    bounds = tf.optimum_bounds(model.fit(X[::2], y[::2]), X[::2], y[::2])
    assert (bounds.labels(X) == model.predict(X)).filled(False).mean() > 0.99
    for end in bounds.output(X):
        assert end == pytest.approx(model.decision_function(X), abs=0.01)


@pytest.mark.parametrize("C", [1e-4, 1, np.inf])
def test_multinomial_bounds_are_as_close_as_rounding_allows(C):
    for seed in range(10):
        rows, y = np.random.default_rng(seed).normal(size=(30, 2)), np.arange(30) % 3
        low, high = tf.optimum_bounds(tf.LogisticRegression(C=C).fit(rows, y), rows, y).output(rows)
        assert (high - low).max() < 1e-10


def test_the_bounds_are_about_the_optimum_and_not_the_model():
    X, y = load_breast_cancer(return_X_y=True)
    with warnings.catch_warnings(action="ignore"):
        early = linear_model.LogisticRegression(max_iter=20).fit(X, y)
    bounds, best = tf.optimum_bounds(early, X, y), tf.LogisticRegression(tol=1e-12).fit(X, y)
    for end in bounds.coef:
        assert end == pytest.approx(best.coef_, abs=1e-6)
    assert bounds.intercept[0] == pytest.approx(best.intercept_, abs=1e-5)
    assert "30 have a proven sign" in repr(bounds)


def test_a_lasso_has_proven_zeros_though_copies_of_a_column_can_trade_places():
    random = np.random.default_rng(0)
    rows = random.normal(size=(30, 60))
    rows[:, 1] = rows[:, 0]
    y = 3 * rows[:, 0] - 2 * rows[:, 2]
    model = tf.Lasso(0.5).fit(rows, y)
    bounds = tf.optimum_bounds(model, rows, y)
    (low, high), shared = bounds.coef, model.coef_[:2].sum()
    assert low[:2].tolist() == [0, 0]
    assert shared < high[:2].min() < np.inf
    assert low[2] < high[2] < min(0, low[2] + 1e-3)
    assert not low[3:].any()
    assert not high[3:].any()
    assert np.max(np.diff(bounds.output(rows), axis=0)) < 1e-3


def test_a_hinge_intercept_that_is_not_unique_is_covered_whole():
    rows, y = np.array([[-1.0], [1.0]]), [0, 1]
    bounds = tf.optimum_bounds(tf.SVC(kernel="linear", C=0.1).fit(rows, y), rows, y)
    # w = 0.2, and both rows keep their slack for any b within ±0.8.
    assert np.ravel(bounds.coef) == pytest.approx(0.2, abs=1e-6)
    assert -2 < bounds.intercept[0] <= -0.8
    assert 0.8 <= bounds.intercept[1] < 2
    assert bounds.labels([[-20], [2], [20]]).tolist() == [0, None, 1]


def test_a_hard_margin():
    rows, y = np.array([[0.0], [1], [3], [7]]), [0, 0, 1, 1]
    bounds = tf.optimum_bounds(tf.SVC(kernel="linear", C=np.inf).fit(rows, y), rows, y)
    for (low, high), exact in [(bounds.coef, 1), (bounds.intercept, -2)]:
        assert exact - 1e-4 < low <= exact <= high < exact + 1e-4


def test_nothing_finite_is_claimed_where_there_is_no_one_optimum():
    copies = np.c_[X, X[:, 0]]
    bounds = tf.optimum_bounds(tf.LinearRegression().fit(copies, VALUES), copies, VALUES)
    assert np.isinf(np.array(bounds.coef)[:, [0, -1]]).all()
    with pytest.warns(tf.NotCertifiedWarning):
        separable = tf.LogisticRegression(C=np.inf).fit(X, X[:, 0] > 0)
    assert np.isinf(tf.optimum_bounds(separable, X, X[:, 0] > 0).coef).all()


def test_nearly_dependent_columns_and_pipelines():
    rows = np.vander(np.linspace(1, 2, 14), 9)[:, :-1]
    model = make_pipeline(StandardScaler(), tf.LinearRegression()).fit(rows, np.exp(rows[:, -1]))
    for end in tf.optimum_bounds(model, rows, np.exp(rows[:, -1])).output(rows):
        assert end == pytest.approx(model.predict(rows), abs=0.01)


@pytest.mark.parametrize(
    "model", [tf.LinearSVC(), tf.LinearSVC(loss="hinge"), tf.LogisticRegression()], ids=str
)
def test_default_fits_pin_rare_indicators(model):
    """The tolerance alone would let such a coefficient be off by 0.5 or more."""
    random = np.random.default_rng(0)
    rows = np.c_[random.normal(size=(30_000, 2)), np.zeros((30_000, 4))]
    rows[np.arange(12), 2 + np.arange(12) // 3] = 1
    y = rows @ [1, -1, 3, -3, 1, 0] + random.normal(size=30_000) > 0
    for end in tf.optimum_bounds(model.fit(rows, y), rows, y).coef:
        assert model.coef_ == pytest.approx(end, abs=0.01)


def test_ball_arithmetic_holds_the_exact_result():
    random, exact = np.random.default_rng(0), np.frompyfunc(Fraction, 1, 1)

    def assert_within(ball, values):
        assert (np.abs(exact(ball.mid) - values) <= exact(ball.radius)).all()

    for share in (0, 1e-17, 0.1):
        mids = random.normal(size=(2, 12, 12)) * 10.0 ** random.integers(-9, 9, (2, 12, 12))
        a, b = (Ball(mid, share * np.abs(mid)) for mid in mids)
        x, y = (exact(v.mid) + exact(v.radius) * random.choice([-1, 1], (12, 12)) for v in (a, b))
        for operation in (operator.add, operator.sub, operator.mul, operator.matmul):
            assert_within(operation(a, b), operation(x, y))
        assert_within(a.sum(), x.sum(axis=0))
        assert_within((a * a).inverse(), 1 / (x * x))
        assert_within(Ball(sparse.csr_array(np.triu(a.mid))) @ b, exact(np.triu(a.mid)) @ y)
        assert (exact(a.norm()) ** 2 >= (x * x).sum(axis=1)).all()
    points = random.uniform(-700, 700, 200) * 10.0 ** random.integers(-3, 1, 200)
    found = Ball(points).exp()
    with mpmath.workdps(40):
        for point, low, high in zip(points, found.low, found.high, strict=True):
            assert low < mpmath.exp(point) < high
