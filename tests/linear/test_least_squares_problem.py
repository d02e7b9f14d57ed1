"""The ways in which the certificate of least squares and its penalised forms could lie."""

import itertools
import warnings
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

from tests.linear.oracles import brackets, exact_ridge, regression, ridge_optimum
from tightfit import (
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    NotCertifiedWarning,
    PoissonRegressor,
    Ridge,
    verify,
)
from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem
from tightfit.numerics.row_source import MemoryRows

quiet = pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
exact = np.vectorize(Fraction, otypes=[object])


def problem_of(X, y, weight, l1=0.0, l2=0.0, intercept=True, positive=False):
    rows, ones = MemoryRows(TrainingData(X, y, weight, weight), Workers()), np.ones(X.shape[1])
    design = rows.design(intercept=intercept)
    return LeastSquaresProblem(design, rows.y_moments, np.arange(1), l1 * ones, l2 * ones, positive)


@pytest.mark.parametrize(("alpha", "n", "d"), [(0, 40, 5), (2, 40, 5), (2, 10, 25)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("positive", [False, True])
def test_bounds_bracket_cvxpy_from_any_point(alpha, n, d, intercept, positive):
    X, y, weight = regression(3, n, d)
    optimum = ridge_optimum(X, y, weight, alpha, intercept, positive)
    model = Ridge(alpha, fit_intercept=intercept, positive=positive).fit(X, y, weight)
    assert brackets(model.certificate_, optimum)
    problem = problem_of(X, y, weight, 0, alpha, intercept, positive)
    r = np.random.default_rng(0)
    for size in (1e-4, 1e-2, 1):
        coef = model.coef_ * np.exp(size * r.normal(size=(1, d))) * (r.random(d) > size / 2)
        point = coef, np.array([model.intercept_ * (1 + size)])
        with np.errstate(all="ignore"):
            [bounds] = problem.check(point, 1e-6)
        assert brackets(bounds, optimum)


@pytest.mark.parametrize("seed", range(40))
def test_bounds_hold_against_120_digits_on_awkward_data(seed):
    r = np.random.default_rng(seed)
    Z = r.normal(size=(14, 3))
    y = Z.sum(axis=1) + 10.0 ** r.integers(-9, 1) * r.normal(size=14) + r.choice([0, 1e6, 1e12])
    Z[:, 1] = Z[:, 0] + 10.0 ** r.integers(-13, 1) * Z[:, 1]
    X = (Z + r.choice([0, 1e3, 1e9], 3)) * 10.0 ** r.integers(-12, 13, 3)
    alpha = r.choice([0, 1e-20, 1e-6, 1])
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        model = Ridge(alpha).fit(X, y)
    for error in (0, 1e-12, 1e-6, 1e-2):
        model.coef_ = model.coef_ * (1 + error * r.normal(size=3))
        certificate = verify(model, X, y)
        optimum, reached = exact_ridge(X, y, alpha, model)
        assert certificate.primal == pytest.approx(reached, rel=1e-12, abs=0)
        assert certificate.dual <= optimum
        if certificate.ok:
            assert reached - optimum <= max(1e-6 * reached, 1e-12 * 14 * y.var())
        if certificate.status == "refuted":
            assert reached - optimum > 1e-6 * reached


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(("unit", "offset", "shift"), [(1, 0, 0), (1e12, 0, 0), (1, 1e9, 1e9)])
def test_edits_and_other_data_are_refuted(alpha, unit, offset, shift):
    X, y, weight = regression(0)
    X, y = X * [unit, 1, 1, 1, 1] + offset, y + shift
    model = Ridge(alpha).fit(X, y)
    assert verify(model, X[::-1], y[::-1]).ok
    assert verify(model, X[:30], y[:30]).status == "refuted"
    assert verify(model, X, y, sample_weight=weight).status == "refuted"
    model.intercept_ += 0.01
    assert verify(model, X, y).status == "refuted"
    assert verify(model, X, y, tol=0.01).ok
    model.intercept_ -= 0.01 + 0.01 * offset
    model.coef_[1] += 0.01
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_coefficients_that_are_not_numbers_are_refuted(value):
    X, y, _ = regression(0)
    model = Ridge().fit(X, y)
    model.coef_[0] = value
    assert verify(model, X, y).status == "refuted"


def test_a_model_outside_the_constraints_is_refuted():
    X, y, _ = regression(0)
    for constraint in ({"positive": True}, {"fit_intercept": False}):
        assert verify(Ridge().fit(X, y).set_params(**constraint), X, y).status == "refuted"


def test_huge_coefficients_that_cancel_hide_nothing():
    X, y, _ = regression(0)
    X = np.c_[X, X[:, 0], X[:, 0]]
    model = Ridge(0).fit(X, y)
    model.coef_[-2:] = 1e18, -1e18
    assert verify(model, X, y).status == "refuted"


def test_a_perfect_fit_is_certified_and_a_nearly_perfect_one_is_not():
    X, _, _ = regression(0)
    y = X @ [0.1, 0.2, 0.3, 0.4, 0.5] + 7
    model = Ridge(0).fit(X, y)
    model.coef_[0] += 1e-10
    assert verify(model, X, y).status == "refuted"


def test_sign_multipliers_on_dependent_columns_prove_nothing():
    X, y, _ = regression(0, d=1)
    X = np.c_[X, -X]
    model = Ridge(0, positive=True).fit(X, y)
    optimum = model.certificate_.primal
    model.coef_[:] = 0
    assert brackets(verify(model, X, y), optimum)


def test_a_doubtful_rank_is_undecided():
    X, y, _ = regression(0, d=2)
    X[:, 1] = X[:, 0] + 3e-14 * X[:, 1]
    with pytest.warns(NotCertifiedWarning, match="rank is in doubt"):
        assert Ridge(0).fit(X, y).certificate_.status == "undecided"


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("value", "weight"), [(1e15, 1), (1e20, 1), (9.97e36, 1), (1, 1e32)])
def test_one_dominant_row_does_not_make_columns_dependent(form, intercept, value, weight):
    X, _, _ = regression(0, d=2)
    y = X @ [1, -1] + 0.1 * np.random.default_rng(1).normal(size=60)
    X[0], y[0] = value, 0
    reachable = np.sum((y - X[:, 0] + X[:, 1]) ** 2)
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        model = Ridge(0, fit_intercept=intercept).fit(form(X), y, np.r_[weight, np.ones(59)])
    assert model.certificate_.dual <= reachable


@quiet
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Lasso(0.01), linear_model.Ridge()])
@pytest.mark.parametrize("fill", [1e17, 1e20, 9.97e36])
def test_the_rounding_of_a_row_of_fill_values_excuses_no_other_errors(model, fill):
    """Both (1, 0, 0) and (1, 2, -2) fit that row exactly."""
    r = np.random.default_rng(0)
    X = r.normal(size=(200, 3))
    y = X @ [1, 2, -2] + 0.1 * r.normal(size=200)
    model.fit(X, y)
    X[0], y[0] = fill, fill
    model.coef_, model.intercept_ = np.array([1.0, 0, 0]), 0.0
    assert not verify(model, X, y).ok


@quiet
def test_the_rounding_of_heavy_rows_excuses_no_other_errors():
    X, y, _ = regression(0)
    X[:2], y[:2], weight = np.eye(5)[:2], [1, 2], np.r_[1e36, 1e36, np.ones(58)]
    model = LinearRegression(fit_intercept=False).fit(X, y, weight)
    model.coef_ = np.array([1.0, 2, 9, 9, 9])
    assert not verify(model, X, y, sample_weight=weight).ok


def test_an_offset_of_y_does_not_raise_the_floor_without_an_intercept():
    X, y, _ = regression(0, d=2)
    X, y = np.c_[X, np.ones((60, 2))], y + 1e8
    model = Ridge(0, fit_intercept=False).fit(X, y)
    model.coef_ = np.array([0, 0, 1e16, 1e8 - 1e16])
    assert verify(model, X, y).status == "refuted"
    assert model.fit(0.3 * X, np.full(60, 0.7)).certificate_.ok


@pytest.mark.parametrize(("unit", "weight"), [(1e-170, 1.0), (1e160, 1.0), (1.0, 1e-320)])
def test_squares_beyond_float64_are_refused_and_never_certified(unit, weight):
    X, y, _ = regression(0)
    with pytest.raises(ValueError, match="another unit for y"):
        Ridge().fit(X, y * unit, weight)
    with np.errstate(all="ignore"):
        problem = problem_of(X, y * unit, np.full(60, weight), l2=weight)
        [bounds] = problem.check((np.full((1, 5), unit), np.zeros(1)), 1e-6)
    assert bounds.status(1e-6) != "certified"


def one_column_optimum(x, y, weight, l1, l2, intercept=True):
    """The least P and its (w, b), in exact fractions."""
    x, y, s = exact(x), exact(y), exact(weight)
    x_mean, y_mean = (intercept * (s @ v) / s.sum() for v in (x, y))
    x, y = x - x_mean, y - y_mean
    product, curvature = s @ (x * y), s @ (x * x) + Fraction(l2)
    w = np.sign(product) * max(abs(product) - Fraction(l1), 0) / curvature
    return s @ (y * y) - curvature * w * w, float(w), float(y_mean - w * x_mean)


@pytest.mark.parametrize("precise", [True, False])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 3), (2, 0), (2, 3), (1e-7, 0)])
@pytest.mark.parametrize(("offset", "noise"), [(0, 1), (0, 1e-12), (1e9, 1), (1e13, 1)])
@pytest.mark.parametrize("slope", [1, 1e-14])
def test_no_bound_passes_the_exact_optimum(precise, l1, l2, offset, noise, slope):
    """Bounds are tightest at the optimum, where only the allowances keep them below it."""
    for seed in range(12):
        r = np.random.default_rng(seed)
        z, weight = r.normal(size=9), r.uniform(0.5, 2, 9)
        x, y = z + offset, slope * z + noise * r.normal(size=9)
        optimum, w, b = one_column_optimum(x, y, weight, l1, l2)
        problem = problem_of(x[:, None], y, weight, l1, l2)
        for model in ((np.array([[w]]), np.array([b])), problem.constant):
            with np.errstate(all="ignore"):
                point = problem.evaluate(model, precise=precise).target(0)
                bounds = problem.bounds([point], 1e-17)
            assert bounds.dual <= optimum
            coef, intercept = Fraction(model[0][0, 0]), Fraction(model[1][0])
            reached = exact(weight) @ (exact(y) - exact(x) * coef - intercept) ** 2
            reached += 2 * Fraction(l1) * abs(coef) + Fraction(l2) * coef**2
            assert not bounds.dual or reached - optimum <= bounds.primal - bounds.dual


@pytest.mark.parametrize("corrected", [False, True])
def test_digits_lost_even_in_double_precision_are_allowed_for(corrected):
    """Copies of a column get huge coefficients, which cancel each other or the correction."""
    for seed in range(20):
        x, y, weight = regression(seed, n=9, d=1)
        optimum, w, b = one_column_optimum(x[:, 0], y, weight, 0, 0)
        problem = problem_of(x.repeat(5, axis=1), y, weight)
        coef, correction = np.array([[1e28 / 3, 1e14 / 7, w, -1e28 / 3, -1e14 / 7]]), None
        if corrected:
            coef, correction = (
                np.array([[0, 0, w, 0, 0]]),
                np.c_[[1e13 / 3, 0.1, 0, -1e13 / 3, 0, 0]],
            )
        with np.errstate(all="ignore"):
            point = problem.evaluate((coef, np.array([b])), correction).target(0)
        residual = (
            exact(y)
            - Fraction(b)
            - exact(x[:, 0]) * exact(point.theta).sum() / Fraction(problem.design.scale[0])
        )
        assert (
            abs(point.squares**0.5 - (exact(weight) @ residual**2) ** 0.5) <= point.residual_error
        )
        assert max(dual for dual, _ in problem._duals(point)) <= optimum


@pytest.mark.parametrize("l2", [0, 1])
def test_each_product_is_allowed_to_move_with_the_projection(l2):
    """The first column has no penalty, and is much like the second."""
    for seed in range(12):
        Z, y, _ = regression(seed, n=9, d=2)
        X, ones = np.c_[Z[:, 0], Z[:, 0] + 0.5 * Z[:, 1]], np.ones(9)
        z = exact(X[:, 0])
        x_rest, y_rest = (v - z * (z @ v) / (z @ z) for v in (exact(X[:, 1]), exact(y)))
        optimum, w, _ = one_column_optimum(x_rest, y_rest, ones, 0.2, l2, intercept=False)
        problem = problem_of(X, y, ones, np.array([0, 0.2]), np.array([0, l2]), intercept=False)
        free = X[:, 0] @ (y - w * X[:, 1]) / (X[:, 0] @ X[:, 0])
        for error, share in itertools.product(np.linspace(-1, 1, 9) * w, (0, 1, 2)):
            with np.errstate(all="ignore"):
                [bounds] = problem.check(
                    (np.array([[free + error, share * w]]), np.zeros(1)), 1e-17
                )
            assert bounds.dual <= optimum


def test_the_error_of_the_factor_is_allowed_for():
    """Far from the optimum the bound is a difference, which needs H⁻¹ to many digits."""
    for seed in range(12):
        Z, y, _ = regression(seed, n=9, d=2)
        X, ones = np.c_[Z[:, 0], Z[:, 0] + 1e-5 * Z[:, 1]], np.ones(9)
        optimum = exact_ridge(X, y, 0, Ridge(0).fit(X, y))[0]
        problem = problem_of(X, y, ones)
        with np.errstate(all="ignore"):
            assert 0 < problem.check(problem.constant, 1e-6)[0].dual <= optimum


def hard_table(kind):
    r = np.random.default_rng(0)
    X = r.normal(size=(60, 2))
    y = X @ [1, 2] + 1e-3 * r.normal(size=60)
    tables = {
        "plain": (X, y),
        "shifted y": (X, y + 1e12),
        "perfect": (X, X @ [1, 2]),
        "copy": (X[:, [0, 1, 1]], y),
        "near copy": (np.c_[X, X[:, 0] + 3e-14 * r.normal(size=60)], y),
    }
    return tables[kind]


@quiet
@pytest.mark.parametrize("kind", ["plain", "shifted y", "perfect", "copy", "near copy"])
@pytest.mark.parametrize(
    "models",
    [
        (LinearRegression(), Ridge(0), Lasso(0), ElasticNet(0)),
        (Ridge(60 * 0.25), ElasticNet(0.25, l1_ratio=0)),
    ],
)
def test_models_with_one_objective_give_one_verdict(kind, models):
    X, y = hard_table(kind)
    assert len({model.fit(X, y).certificate_.status for model in models}) == 1
    coef, intercept = models[0].coef_, models[0].intercept_
    for error in (0, 1e-12, 1e-6, 2e-4, 1e-1):
        for model in models:
            model.coef_, model.intercept_ = coef + error * (np.arange(len(coef)) == 0), intercept
        found = [verify(model, X, y) for model in models]
        assert len({one.status for one in found}) == 1
        assert [one.value for one in found] == pytest.approx(
            [found[0].value] * len(found), rel=1e-6, abs=1e-15
        )


@quiet
def test_a_shift_of_y_lets_no_edited_lasso_pass():
    X, y = hard_table("shifted y")
    model = Lasso(0).fit(X, y)
    model.coef_[0] += 2e-4
    assert verify(model, X, y).status == "refuted"


@quiet
@pytest.mark.parametrize("model", [LinearRegression(), Lasso(0)])
@pytest.mark.parametrize("largest", [1e9, 1e14, 1e15, 8e15])
@pytest.mark.parametrize("n", [12, 200])
def test_whole_numbers_that_differ_are_not_taken_for_dependent(model, largest, n):
    r = np.random.default_rng(0)
    start, length = r.integers(largest, size=n), r.integers(3, size=n)
    X = np.c_[start, start + length].astype(float)
    certificate = model.fit(X, length).certificate_
    assert certificate.dual == 0
    assert model.score(X, length) == 1 or (largest > 1e14 and certificate.status == "undecided")


@quiet
@pytest.mark.parametrize("largest", [1e14, 8e15])
def test_nor_are_they_by_the_generalised_models(largest):
    r = np.random.default_rng(0)
    start, length = r.integers(largest, size=200), r.integers(3, size=200)
    X, labels = np.c_[start, start + length].astype(float), (length > 0) ^ (r.random(200) < 0.2)
    assert PoissonRegressor(alpha=0).fit(X, np.exp(length)).certificate_.dual == 0
    best = LogisticRegression(C=np.inf).fit(length[:, None], labels).certificate_.primal
    assert LogisticRegression(C=np.inf).fit(X, labels).certificate_.dual <= best
    whole = np.c_[start % 10**6, length, start % 10**6 + length]
    assert LogisticRegression(C=np.inf).fit(whole, labels).certificate_.ok


@quiet
def test_another_dependence_does_not_hide_whole_numbers_that_differ():
    r = np.random.default_rng(0)
    start, length, Z = r.integers(1e15, size=200), r.integers(3, size=200), r.normal(size=(200, 2))
    X = np.c_[start, start + length, Z, Z.sum(axis=1)]
    assert LinearRegression().fit(X, length).certificate_.dual == 0


def test_a_penalty_beyond_float64_is_refused():
    with pytest.raises(ValueError, match="alpha must be small enough"):
        Lasso(1e308).fit(*regression(0))


def test_a_dependence_that_is_assumed_is_part_of_the_claim():
    X, y, _ = regression(0, d=2)
    rounded = LinearRegression().fit(np.c_[X, X.sum(axis=1)], y).certificate_
    assert rounded.details["assumes_dependence"]
    assert str(rounded).startswith("Certified: assuming that the dependence among 'x0', 'x1', 'x2'")
    whole = np.rint(1e6 * X)
    assert LinearRegression().fit(np.c_[whole, whole.sum(axis=1)], y).certificate_.ok
    constant = LinearRegression().fit(np.c_[X, np.ones(60)], y).certificate_
    assert "assum" not in str(constant)
