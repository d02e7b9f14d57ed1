"""The ways in which ridge regression's certificate could lie."""

import warnings

import numpy as np
import pytest
from scipy import sparse

from tests.linear.oracles import brackets, exact_ridge, regression, ridge_optimum
from tightfit import NotCertifiedWarning, Ridge, verify
from tightfit.core.threads import Workers
from tightfit.linear.least_squares.problem import RidgeProblem
from tightfit.numerics.design import Design


@pytest.mark.parametrize(("alpha", "n", "d"), [(0, 40, 5), (2, 40, 5), (2, 10, 25)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("positive", [False, True])
def test_bounds_bracket_cvxpy_from_any_point(alpha, n, d, intercept, positive):
    X, y, weight = regression(3, n, d)
    optimum = ridge_optimum(X, y, weight, alpha, intercept, positive)
    model = Ridge(alpha, fit_intercept=intercept, positive=positive).fit(X, y, weight)
    assert brackets(model.certificate_, optimum)
    design = Design(X, weight, Workers(), intercept=intercept)
    r = np.random.default_rng(0)
    for size in (1e-4, 1e-2, 1):
        coef = model.coef_ * np.exp(size * r.normal(size=(1, d))) * (r.random(d) > size / 2)
        point = coef, np.array([model.intercept_ * (1 + size)])
        [bounds] = RidgeProblem(design, y[:, None], alpha, positive).check(point, 1e-6)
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
        design = Design(X, np.full(60, weight), Workers(), intercept=True)
        problem = RidgeProblem(design, y[:, None] * unit, weight)
    [bounds] = problem.check((np.full((1, 5), unit), np.zeros(1)), 1e-6)
    assert bounds.status(1e-6) != "certified"
