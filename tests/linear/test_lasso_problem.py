"""The ways in which the lasso's certificate could lie, and raw data that it must finish on."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from tests.linear.test_lasso import regression
from tightfit import ElasticNet, Lasso, NotCertifiedWarning, lasso_path, verify

FACTORS = np.arange(12) % 3


def optimum(X, y, weight, alpha, l1_ratio=1, positive=False, penalty_factor=None):
    factors = np.ones(X.shape[1]) if penalty_factor is None else penalty_factor
    w, b = cp.Variable(X.shape[1], nonneg=positive), cp.Variable()
    loss = weight / weight.sum() @ cp.square(y - X @ w - b) / 2
    penalty = factors @ (l1_ratio * cp.abs(w) + (1 - l1_ratio) * cp.square(w) / 2)
    problem = cp.Problem(cp.Minimize(loss + alpha * penalty))
    return problem.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)


@pytest.mark.parametrize("alpha", [0, 1e-9, 0.1])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    "options", [{}, {"penalty_factor": FACTORS}, {"positive": True, "penalty_factor": FACTORS}]
)
def test_the_optimum_lies_between_the_bounds(alpha, l1_ratio, options):
    X, y, weight = regression()
    X[:, 6] = X[:, 0]
    best = optimum(X, y, weight, alpha, l1_ratio, **options)
    model = ElasticNet(alpha, l1_ratio=l1_ratio, **options).fit(X, y, weight)
    early = ElasticNet(alpha, l1_ratio=l1_ratio, max_iter=1, **options)
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        early.fit(X, y, weight).coef_ *= 0.99
    audit = verify(early, X, y, sample_weight=weight)
    assert (model.certificate_.status, audit.status) == ("certified", "refuted")
    for certificate in (model.certificate_, early.certificate_, audit):
        assert certificate.dual - 1e-9 <= best <= certificate.primal + 1e-9


def test_a_wide_path_is_the_same_in_either_memory_order():
    X, y, _ = regression(d=7000)
    by_rows, by_columns = (lasso_path(np.array(X, order=one), y, alphas=3, eps=0.3) for one in "CF")
    np.testing.assert_allclose(by_columns[1], by_rows[1], atol=1e-6)


def test_the_paths_gaps_hold_when_it_stops_early():
    X, y, _ = regression()
    X, y = X - X.mean(axis=0), y - y.mean()
    alphas, coefs, gaps = lasso_path(X, y, alphas=4, tol=0.5)
    for alpha, coef, gap in zip(alphas, coefs.T, gaps, strict=True):
        primal = np.mean((y - X @ coef) ** 2) / 2 + alpha * np.abs(coef).sum()
        assert primal - gap - 1e-9 <= optimum(X, y, np.ones(80), alpha)


@pytest.mark.parametrize("alpha", [0.1, 1e-6, 1e-12])
@pytest.mark.parametrize("d", [12, 150])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_raw_data_is_certified(alpha, d, form):
    X, y, weight = regression(d=d)
    r = np.random.default_rng(1)
    X[:, 6], X[:, 7], X[:, 8] = X[:, 0], X[:, 1] + X[:, 2], 3
    X[:, 9] = X[:, 3] + 1e-7 * r.normal(size=80)
    X[:, 10] += 1.7e9
    X = form(X * 10 ** r.uniform(-4, 4, d))
    model = Lasso(alpha).fit(X, y, weight)
    order = r.permutation(80)
    assert verify(model, X[order], y[order], sample_weight=weight[order]).ok


@pytest.mark.parametrize("alpha", [0, 0.05])
@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e12, 0), (1, 1e9)])
def test_edits_and_other_data_are_refuted(alpha, unit, shift):
    X, y, _ = regression()
    X[:, 0] *= unit
    y += shift
    model = Lasso(alpha).fit(X, y)
    assert verify(model, X, y).ok
    assert verify(model, X[:40], y[:40]).status == "refuted"
    assert verify(model, X, y + 0.01).status == "refuted"
    for name, factor in (("coef_", 1.01), ("coef_", np.nan), ("intercept_", 1.01)):
        kept = getattr(model, name)
        setattr(model, name, kept * factor)
        assert verify(model, X, y).status == "refuted"
        setattr(model, name, kept)


def test_broken_constraints_are_refuted():
    X, y, _ = regression()
    for constraint in ({"positive": True}, {"fit_intercept": False}):
        assert verify(Lasso(0.01).fit(X, y).set_params(**constraint), X, y).status == "refuted"


def test_cancelling_coefficients_buy_no_allowance():
    X, y, _ = regression()
    X, y = np.c_[X, np.ones((80, 2))], y + 1e8
    model = Lasso(0, fit_intercept=False).fit(X, y)
    model.coef_ = np.r_[np.zeros(12), 1e16, 1e8 - 1e16]
    assert not verify(model, X, y).ok


@pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_one_huge_row_does_not_hide_the_others(alpha):
    r = np.random.default_rng(0)
    X = r.normal(size=(50, 2))
    y = X @ [1, -1] + 0.1 * r.normal(size=50)
    X[0], y[0] = 1e20, 0
    reachable = np.mean((y - X[:, 0] + X[:, 1]) ** 2) / 2 + 2 * alpha
    assert Lasso(alpha).fit(X, y).certificate_.dual <= reachable


def test_a_large_constant_column_does_not_block_the_proof():
    X, y, weight = regression()
    X[:, 8] = 1e14 / 3
    for positive in (False, True):
        assert Lasso(0, positive=positive).fit(X, y, weight).certificate_.ok


@pytest.mark.parametrize("seed", range(6))
def test_penalties_lost_in_rounding_beside_ones_that_matter(seed):
    X, y, _ = regression(d=30, seed=seed)
    r = np.random.default_rng(seed)
    X = (X + 10 ** r.uniform(0, 7, 30)) * 10 ** r.uniform(-12, 12, 30)
    assert Lasso(1e-12).fit(X, y).certificate_.ok


def test_no_tolerance_makes_a_path_grind():
    r = np.random.default_rng(0)
    X = r.normal(size=(100, 2))
    y = X @ [1, 2] + r.normal(size=100)
    with pytest.warns(NotCertifiedWarning, match="larger penalty or tol"):
        counts = lasso_path(X, y, alphas=10, tol=1e-15, return_n_iter=True)[3]
    assert max(counts) <= 30


def test_an_unfinished_fit_is_no_worse_than_a_constant():
    X, y, _ = regression()
    model = Lasso(1e-3, max_iter=0, warm_start=True)
    model.coef_ = np.ones(12) * -1
    with pytest.warns(NotCertifiedWarning, match="no better than a constant"):
        assert model.fit(X, y).score(X, y) == pytest.approx(0, abs=1e-12)
