import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import linear_model

from tests.linear.oracles import regression
from tightfit import BayesianRidge, NotCertifiedWarning, verify
from tightfit.core import memory

FLAT = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
close = np.testing.assert_allclose


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(60, 5), (15, 30)])
def test_matches_scikit_learn_run_to_convergence(form, intercept, shape):
    X, y, weight = regression(0, *shape)
    X[X < -0.2], X[:, 0] = 0, 3 * intercept
    options = {"fit_intercept": intercept, "compute_score": True, "alpha_1": 2, "alpha_2": 3}
    options["lambda_2"] = 1e-6
    ours = BayesianRidge(**options).fit(form(X), y, weight)
    peer = linear_model.BayesianRidge(tol=1e-14, max_iter=5000, **options).fit(X, y, weight)
    for name in ["alpha_", "lambda_", "coef_", "intercept_", "sigma_", "X_offset_", "X_scale_"]:
        close(getattr(ours, name), getattr(peer, name), rtol=1e-8, atol=1e-11, strict=True)
    close(ours.predict(form(X), return_std=True), peer.predict(X, return_std=True), rtol=1e-8)
    close(ours.scores_[[0, -1]], peer.scores_[[0, -1]], rtol=1e-10)
    assert len(ours.scores_) == ours.n_iter_ + 1


def log_evidence(X, y, alpha, lambda_):
    root = np.linalg.cholesky(X @ X.T / lambda_ + np.eye(len(y)) / alpha)
    return stats.norm.logpdf(np.linalg.solve(root, y)).sum() - np.log(np.diag(root)).sum()


def two_maxima():
    """Either the large column explains a little of y, or the small ones explain most of it."""
    Z, _, _ = regression(0, 30, 4)
    return Z * [1e4, 1, 1, 1], Z @ [3, 1, 1, 1] + 0.1 * np.random.default_rng(1).normal(size=30)


def test_the_best_maximum_is_found_unless_a_start_is_given():
    X, y = two_maxima()
    options = {"fit_intercept": False, "compute_score": True, **FLAT}
    best = BayesianRidge(**options).fit(X, y)
    close(best.scores_[-1], log_evidence(X, y, best.alpha_, best.lambda_), rtol=1e-5)
    for start in (1e6, 1e-3):
        local = BayesianRidge(lambda_init=start, **options).fit(X, y)
        peer = linear_model.BayesianRidge(lambda_init=start, tol=1e-14, **options).fit(X, y)
        close([local.alpha_, local.lambda_], [peer.alpha_, peer.lambda_], rtol=1e-6)
        assert (local.scores_[-1] < best.scores_[-1] - 10) == (start == 1e6)


def test_columns_in_huge_units_do_not_silence_the_others():
    """The evidence is highest at a penalty that only the huge columns can overcome."""
    r = np.random.default_rng(0)
    X = r.normal(size=(1030, 6)) * [1e6, 1e6, 1, 1, 1, 1]
    y = X @ [3e-7, 0, 1, 1, 1, 1] + r.normal(size=1030)
    model = BayesianRidge(compute_score=True).fit(X[:30], y[:30])
    highest = BayesianRidge(compute_score=True, lambda_init=1e13).fit(X[:30], y[:30])
    assert model.certificate_.ok
    assert highest.scores_[-1] > model.scores_[-1]
    assert highest.score(X[30:], y[30:]) < 0.1
    assert model.score(X[30:], y[30:]) > 0.7


@given(st.integers(0, 10_000))
def test_without_priors_it_notices_no_units_offsets_or_row_order(seed):
    X, y, weight = regression(seed)
    y += X[:, 0] * 5
    r = np.random.default_rng(seed)
    (x_unit, y_unit), order = 10 ** r.uniform(-30, 30, 2), r.permutation(len(y))
    moved, target = (X + 10 ** r.uniform(0, 7, 5)) * x_unit, (y + 1e7) * y_unit
    mean, std = BayesianRidge(**FLAT).fit(X, y, weight).predict(X, return_std=True)
    model = BayesianRidge(**FLAT).fit(moved[order], target[order], weight[order])
    found = np.array(model.predict(moved, return_std=True)) / y_unit
    close([found[0] - 1e7, found[1]], [mean, std], atol=1e-6)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e-8), (1, 1e12), (1e8, 1), (1e-8, 1e-8)])
@pytest.mark.parametrize("shape", [(60, 5), (15, 30)])
def test_by_default_the_mean_and_the_spread_scale_with_y(x_unit, y_unit, shape):
    X, y, _ = regression(0, *shape)
    wanted = BayesianRidge().fit(X, y).predict(X[::-1] + 1, return_std=True)
    model = BayesianRidge().fit(X * x_unit, y * y_unit)
    found = model.predict((X[::-1] + 1) * x_unit, return_std=True)
    close(np.array(found) / y_unit, wanted, rtol=1e-5)


def test_the_default_priors_leave_small_noise_as_it_is():
    X, _, _ = regression(0, 400)
    y = 1e4 * X.sum(axis=1) + np.random.default_rng(1).normal(size=400)
    close(BayesianRidge().fit(X, y).alpha_, BayesianRidge(**FLAT).fit(X, y).alpha_, rtol=1e-4)


@pytest.mark.parametrize("shape", [(60, 5), (15, 30)])
def test_copies_of_a_column_in_huge_units(shape):
    X, y, _ = regression(0, *shape)
    X[:, 0] = X[:, 1] = 1e7 * X[:, 0]
    merged = np.c_[np.sqrt(2) * X[:, 0], X[:, 2:]]
    both, one = (BayesianRidge(alpha_1=1, alpha_2=1).fit(rows, y) for rows in (X, merged))
    close(both.predict(X, return_std=True), one.predict(merged, return_std=True), rtol=1e-6)


def test_predictive_intervals_reach_their_coverage():
    X, y, _ = regression(0, 21_000, 200)
    mean, std = BayesianRidge().fit(X[:1000], y[:1000]).predict(X[1000:], return_std=True)
    close(np.mean(np.abs(y[1000:] - mean) < stats.norm.ppf(0.95) * std), 0.9, atol=0.02)


@pytest.mark.parametrize("shape", [(60, 5), (12, 210)])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_moved_centre_is_refuted_in_any_unit_of_y(shape, unit):
    X, y, _ = regression(0, *shape)
    model = BayesianRidge().fit(X, y := unit * y)
    assert verify(model, X[::-1], y[::-1]).ok
    model.X_offset_ = model.X_offset_ + 1
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("signal", [1, 0])
@pytest.mark.parametrize(
    "name", ["coef_", "intercept_", "alpha_", "lambda_", "X_offset_", "_spread_"]
)
def test_edits_are_refuted(name, signal):
    X, y, _ = regression(0)
    y = y if signal else 2 + np.random.default_rng(5).normal(size=60)
    model = BayesianRidge().fit(X, y)
    assert verify(model, X[::-1], y[::-1]).ok
    assert verify(model, X[:50], y[:50]).status == "refuted"
    setattr(model, name, getattr(model, name) * 1.5)
    assert verify(model, X, y).status == "refuted"
    setattr(model, name, getattr(model, name) * np.nan)
    if name not in ("alpha_", "lambda_"):
        assert not verify(model, X, y).ok


def test_a_plateau_of_the_evidence_is_refuted():
    """A posterior that is right for its precisions, where the evidence is flat but far too low."""
    X, y, _ = regression(0)
    pinned = BayesianRidge(lambda_1=1e6, lambda_2=1e6).fit(X, 1e9 * y)
    assert verify(pinned.set_params(**FLAT), X, 1e9 * y).status == "refuted"


def test_nothing_to_learn_and_a_perfect_fit():
    X, y, _ = regression(0)
    assert (BayesianRidge().fit(X, np.full(60, 0.1)).predict(X) == 0.1).all()
    close(BayesianRidge().fit(0 * X, y).sigma_, y.var() * np.eye(5))
    close(BayesianRidge().fit(X, X[:, 0]).coef_, np.eye(5)[0], atol=1e-8)


def test_interpolation_is_pointed_out():
    X, _, _ = regression(0, 10, 40)
    assert "through every row" in str(BayesianRidge().fit(X, X @ X[0]).certificate_)


def test_a_fit_that_stops_short_warns():
    X, y, _ = regression(0)
    with pytest.warns(NotCertifiedWarning, match="raise max_iter"):
        BayesianRidge(max_iter=1).fit(X, y)
    noise = y - linear_model.LinearRegression().fit(X, y).predict(X)
    with pytest.warns(NotCertifiedWarning, match="rise for ever"):
        BayesianRidge(**FLAT).fit(X, noise)


@pytest.mark.parametrize(
    "bad", [{"alpha_1": -1}, {"lambda_init": -1}, {"max_iter": 0}, {"tol": -1}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        BayesianRidge(**bad).fit(*regression(0))


def test_a_covariance_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="covariance of 5 columns"):
        BayesianRidge().fit(*regression(0))
