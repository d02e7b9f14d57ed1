"""Poisson, gamma and Tweedie regression, against scikit-learn, statsmodels and CVXPY."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.linear.glm.problems import problem_of
from tightfit import (
    GammaRegressor,
    LinearRegression,
    NotCertifiedWarning,
    PoissonRegressor,
    TweedieRegressor,
    verify,
)

CONVEX = [PoissonRegressor(), GammaRegressor(), TweedieRegressor(power=1.5), TweedieRegressor()]


def amounts(model, seed=0, n=120, d=4):
    """A third of the counts are zero. Only powers below 2 allow that."""
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, d))
    mean = np.exp(X @ r.normal(size=d) / d + 0.2)
    y = r.gamma(2, mean / 2) if model._family()[0] >= 2 else 1.0 * r.poisson(mean)
    return X, y, r.uniform(0.2, 3, n)


def peer_of(model, **options):
    kind = getattr(linear_model, type(model).__name__)
    shared = {name: v for name, v in model.get_params().items() if name in kind().get_params()}
    return kind(**shared | {"tol": 1e-12, "max_iter": 1000} | options)


@parametrize_with_checks([PoissonRegressor(), GammaRegressor(), TweedieRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", CONVEX, ids=repr)
@pytest.mark.parametrize("options", [{"alpha": 0.3}, {"alpha": 0}, {"fit_intercept": False}])
def test_matches_scikit_learn_and_audits_it(model, options):
    X, y, weight = amounts(model)
    ours = clone(model).set_params(**options).fit(X, y, weight)
    peer = peer_of(ours).fit(X, y, weight)
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), atol=1e-5)
    assert ours.score(X, y, weight) == pytest.approx(peer.score(X, y, weight), abs=1e-6)
    audit = verify(peer, X, y, sample_weight=weight)
    assert audit.ok
    assert audit.primal == pytest.approx(ours.certificate_.primal, rel=1e-9)
    peer.coef_ *= 1.1
    assert verify(peer, X, y, sample_weight=weight).details["changed_predictions"] > 0


def test_rates_weighted_by_exposure_are_counts_with_an_offset():
    X, counts, exposure = amounts(PoissonRegressor())
    peer = sm.GLM(counts, sm.add_constant(X), sm.families.Poisson(), exposure=exposure).fit()
    ours = PoissonRegressor(alpha=0).fit(X, counts / exposure, exposure)
    np.testing.assert_allclose([ours.intercept_, *ours.coef_], peer.params, atol=1e-7)
    assert 2 * exposure.sum() * ours.certificate_.primal == pytest.approx(peer.deviance)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_bounds_bracket_cvxpy_from_any_point(power, ratio):
    model = TweedieRegressor(power=power, alpha=0.1, l1_ratio=ratio)
    X, y, weight = amounts(model)
    w, b = cp.Variable(4), cp.Variable()
    score, a, c = X @ w + b, 2 - power, 1 - power
    loss = cp.exp(a * score) / a if a else score
    loss -= cp.multiply(y, cp.exp(c * score) / c if c else score)
    penalty = ratio * cp.norm1(w) + (1 - ratio) * cp.sum_squares(w) / 2
    cp.Problem(cp.Minimize(weight @ loss / weight.sum() + 0.1 * penalty)).solve(cp.CLARABEL)
    np.testing.assert_allclose(model.fit(X, y, weight).coef_, w.value, atol=1e-4)
    np.testing.assert_array_equal(model.coef_ == 0, np.abs(w.value) < 1e-6)
    problem, r = problem_of(model, X, y, weight), np.random.default_rng(0)
    for size in (1e-4, 1e-2, 0.3, 10):
        point = model.coef_ + size * r.normal(size=(1, 4)), model.intercept_ + np.array([size])
        bounds = problem.check(point, 1e-9).bounds
        assert bounds.dual <= model.certificate_.primal < bounds.primal


@pytest.mark.parametrize("model", CONVEX, ids=repr)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_offsets_and_repeats_change_no_unpenalised_fit(model, unit):
    X, y, weight = amounts(model)
    counts, model = weight.astype(int), clone(model).set_params(alpha=0)
    expected = clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    raw = sparse.csr_array((X + np.array([0, 0, 1e7, 0])) * [1e30, 1e-30, 1, 1])
    found = model.fit(raw, unit * y, counts).predict(raw)
    np.testing.assert_allclose(found / unit, expected, atol=1e-6)
    model.coef_[1] += 0.01e30 * (unit if model._family()[0] == 0 else 1)
    assert verify(model, raw, unit * y, sample_weight=counts).status == "refuted"


@pytest.mark.parametrize("model", CONVEX, ids=repr)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_many_columns(model, form):
    X, y, _ = amounts(model, n=300, d=200)
    X = form(X * (np.abs(X) > 1))
    assert clone(model).set_params(alpha=1e-3).fit(X, 1e3 * y).certificate_.ok


@pytest.mark.parametrize("model", CONVEX, ids=repr)
@pytest.mark.parametrize("slope", [0, 1])
def test_a_perfect_fit_is_certified(model, slope):
    X = amounts(model)[0]
    y = slope * X[:, 0] + 0.1
    y = np.exp(y) if model._family()[1] else y
    np.testing.assert_allclose(clone(model).set_params(alpha=0).fit(X, y).predict(X), y, 1e-10)


@pytest.mark.parametrize("alpha", [0, 1e-3])
@pytest.mark.parametrize("group", [2, 20])
def test_a_wild_count_in_one_category_hides_no_bad_fit_to_the_others(alpha, group):
    X, y, _ = amounts(PoissonRegressor())
    X[:group], y[0] = 0, 999999999
    X = np.c_[X, np.arange(len(y)) < group]
    model = PoissonRegressor(alpha=alpha).fit(X, y)
    assert model.certificate_.ok
    model.coef_[:-1] = 0
    assert verify(model, X, y).status == "refuted"


def test_tiny_values_in_place_of_zeros_cost_no_certificate():
    X, y, _ = amounts(PoissonRegressor())
    assert PoissonRegressor(alpha=0).fit(X, y * (y > 2) + 1e-30).certificate_.ok


def test_power_zero_has_the_verdict_of_least_squares():
    r = np.random.default_rng(0)
    X = r.normal(size=(60, 2))
    y = X @ [1, 2] + 1e12 + 1e-3 * r.normal(size=60)
    for model in (TweedieRegressor(alpha=0), LinearRegression()):
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            model.fit(X, y).coef_[0] += 2e-4
        assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("power", [1, 1.5])
def test_a_category_of_zeros_has_no_optimum(power):
    X, y, _ = amounts(PoissonRegressor())
    X[:, 0] = np.arange(len(y)) < 5
    y[:5] = 0
    with pytest.warns(NotCertifiedWarning, match="no optimum exists"):
        model = TweedieRegressor(power=power, alpha=0).fit(X, y)
    assert model.predict(X[:5]).max() < 1e-6
    assert model.set_params(alpha=1e-6).fit(X, y).certificate_.ok


@pytest.mark.parametrize(("power", "link"), [(3, "log"), (0, "log"), (-1, "auto"), (1, "identity")])
def test_other_families_are_estimates_and_can_be_refuted(power, link):
    X, y, weight = amounts(GammaRegressor())
    model = TweedieRegressor(power=power, link=link, alpha=0.1).fit(X, y + 2, weight)
    np.testing.assert_allclose(model.coef_, peer_of(model).fit(X, y + 2, weight).coef_, atol=1e-4)
    assert model.certificate_.status == verify(model, X, y + 2, sample_weight=weight).status
    assert model.certificate_.status == "estimate"
    model.coef_[0] += 0.05
    assert verify(model, X, y + 2, sample_weight=weight).status == "refuted"
    with pytest.warns(NotCertifiedWarning, match="local minimum"):
        model.set_params(max_iter=0).fit(X, y + 2)


def test_an_l1_term_is_estimated_too():
    model = TweedieRegressor(power=3, alpha=0.1, l1_ratio=1).fit(*amounts(GammaRegressor()))
    assert model.certificate_.value < 1e-6
    assert not model.coef_.all()


@pytest.mark.parametrize("model", CONVEX, ids=repr)
def test_columns_that_float64_cannot_tell_apart_leave_no_worse_than_a_constant(model):
    t = np.arange(40.0)
    X, y = t[:, None] ** np.arange(1, 31), np.exp(np.sin(t / 2.5))
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        assert clone(model).set_params(alpha=0).fit(X, y).score(X, y) > -1e-12


def test_the_link_stays_as_fitted_and_a_useless_model_says_so():
    X, y, _ = amounts(PoissonRegressor())
    model = TweedieRegressor(power=1, alpha=1e6).fit(X, y)
    assert str(model.certificate_).startswith("The model does no better than a constant")
    before = model.predict(X), model.score(X, y)
    model.set_params(power=0)
    np.testing.assert_equal((model.predict(X), model.score(X, y)), before)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (PoissonRegressor(), [1, -1, 2], "at least 0"),
        (PoissonRegressor(), [0, 0, 0], "mean of y is 0"),
        (GammaRegressor(), [1, 0, 2], "above 0"),
        (TweedieRegressor(power=0.5), [1, 2, 3], "power"),
        (TweedieRegressor(power=1, link="identity", fit_intercept=False), [1, 2, 3], "intercept"),
    ],
)
def test_impossible_targets_and_families_are_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1], [2]], y)


@pytest.mark.parametrize("model", [GammaRegressor(), PoissonRegressor(alpha=1e-4)], ids=repr)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_wide_raw_counts_reach_the_shortest_perfect_fit(model, form):
    """The penalty is all but lost beside such columns, and they are too many to factorise."""
    r = np.random.default_rng(0)
    X = np.exp(r.normal(size=(60, 5200)) + 2 * r.normal(size=5200) + 4).round()
    y = r.gamma(3, 10, 60)
    fit = clone(model).fit(form(X), y)
    assert fit.certificate_.status == verify(fit, form(X), y).status == "certified"
    shortest = np.linalg.lstsq(X - X.mean(axis=0), np.log(y) - np.log(y).mean(), rcond=1e-12)[0]
    assert np.linalg.norm(fit.coef_ - shortest) < 1e-3 * np.linalg.norm(shortest)
    # A move that no row sees adds only to the penalty, and must not pass.
    move = r.normal(size=5200)
    move -= np.linalg.lstsq(X, X @ move)[0]
    fit.coef_ += move * (0.01 * np.linalg.norm(shortest) / np.linalg.norm(move))
    assert verify(fit, form(X), y).status == "refuted"
