"""Each quicker route gives what the long one does, and its certificate is as sound."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, special
from sklearn import linear_model, metrics
from sklearn.base import clone

from tests.linear.oracles import classification, exact_ridge, regression
from tightfit import (
    BayesianRidge,
    ElasticNet,
    KernelRidge,
    Lasso,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    NotCertifiedWarning,
    Perceptron,
    PoissonRegressor,
    Ridge,
    RidgeCV,
    load,
    save,
    verify,
)
from tightfit.core import memory
from tightfit.core.threads import Workers
from tightfit.numerics.design import Design

close = np.testing.assert_allclose


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_plain_products_lie_within_their_stated_errors(form):
    r = np.random.default_rng(0)
    X = r.normal([0, 1e3, 0, 0], size=(300, 4)) * (r.random((300, 4)) < [1, 1, 0.3, 0.9])
    design = Design(form(X), np.ones(300), Workers(), intercept=True)
    coef, intercept, u = r.normal(size=(2, 4)), r.normal(size=2), r.normal(size=(300, 2))
    high, low = design.precise_scores(coef, intercept)
    error = np.abs(design.plain_scores(coef) + intercept - high - low).max(axis=0)
    assert (error > 0).all()
    assert (error <= design.score_sizes(coef, intercept, precise=False)[0]).all()
    exact = design.rounded(design.precise_sums((u, 0 * u)))
    allowed = design.transposed_error(np.abs(u).sum(axis=0), precise=False)
    assert (np.abs(design.rounded(design.plain_sums(u)) - exact) <= allowed).all()
    close(
        design.curvature_times(u[:, 0], exact[:, 0]),
        design.transposed_times(u[:, 0] * design.times(exact[:, 0])),
    )


@pytest.mark.parametrize("offset", [0, 30])
def test_the_plain_bound_stays_below_the_exact_optimum(offset):
    for seed in range(5):
        X, y, _ = regression(seed, 200, 3)
        model = Ridge(2.0, tol=1e-9).fit(X + offset, y)
        optimum, reached = exact_ridge(X + offset, y, 2.0, model)
        assert model.certificate_.dual <= optimum
        assert model.certificate_.primal == pytest.approx(reached, rel=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [0, 3, 1e3])
def test_tall_data_matches_scikit_learn(order, offset):
    X, y, _ = regression(0, 20_000, 8)
    X = np.asarray(X + offset, order=order)
    close(Ridge().fit(X, y).coef_, linear_model.Ridge().fit(X, y).coef_, rtol=1e-10)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        RidgeCV(cv=3),
        ElasticNet(0.01, warm_start=True),
        LassoCV(alphas=3, eps=0.1, cv=2),
        LogisticRegression(),
        PoissonRegressor(alpha=0.1),
        Perceptron(),
    ],
)
def test_empty_columns_change_nothing_and_cost_little(model):
    r = np.random.default_rng(0)
    X, places = (
        sparse.random_array((40, 120), density=0.1, rng=r, format="csr"),
        8000 * np.arange(120),
    )
    wide = sparse.csr_array((X.data, places.astype(np.int32)[X.indices], X.indptr), (40, 2**20))
    y, narrow = np.arange(40) % 2, clone(model)
    narrow.fit(X, y)
    tracemalloc.start()
    try:
        model = clone(model).fit(wide, y)
        assert tracemalloc.get_traced_memory()[1] < 6 * 8 * 2**20
    finally:
        tracemalloc.stop()
    close(model.coef_[..., places], narrow.coef_, atol=2e-3)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(model.coef_[..., places])
    assert (
        verify(model, wide, y).details["fingerprint"] == model.certificate_.details["fingerprint"]
    )
    model.coef_[..., -1] = 10.0
    assert verify(model, wide, y).ok == isinstance(model, Perceptron)


def test_least_squares_on_hashed_rows_passes_through_them(tmp_path):
    X = sparse.random_array((20, 50_000), density=2e-4, rng=np.random.default_rng(0), format="csr")
    y = np.arange(20.0)
    save(LinearRegression().fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    close(model.predict(X), y, atol=1e-9)
    assert np.isnan(model.coef_stderr_).sum() == 50_000
    assert verify(model, X, y).ok


def test_a_penalty_factor_follows_its_column_past_empty_ones():
    X, y, _ = regression(0, d=2)
    wide, factors = sparse.hstack([sparse.csr_array((60, 20_000)), X], "csr"), np.ones(20_002)
    factors[-1] = 0
    assert np.flatnonzero(Lasso(1e3, penalty_factor=factors).fit(wide, y).coef_).tolist() == [
        20_001
    ]


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_least_squares_has_the_least_norm_and_the_rank(intercept):
    X, y, _ = regression(0, 20, 300)
    X *= np.geomspace(0.1, 10, 300)
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    centred = X - X.mean(axis=0) * intercept
    close(model.coef_, np.linalg.pinv(centred, rcond=1e-10) @ y, atol=1e-12)
    close(model.singular_, np.linalg.svd(centred, compute_uv=False), atol=1e-9)
    assert model.rank_ == 20 - intercept


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_data_with_repeated_rows_needs_no_matrix_of_the_columns(intercept):
    X, y, _ = regression(0, 20, 1500)
    X *= np.geomspace(0.1, 10, 1500)
    X[15:] = X[:5]
    models = [
        LinearRegression(fit_intercept=intercept),
        PoissonRegressor(alpha=0, tol=1e-12, fit_intercept=intercept),
    ]
    counts, inverse = 1 + y**2, np.linalg.pinv(X - X.mean(axis=0) * intercept, rcond=1e-10)
    for model in models:
        model.fit(X[:, :300], counts)
        tracemalloc.start()
        model.fit(X, counts)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * 1500**2 / 2
    means = counts.copy()
    means[:5] = means[15:] = (counts[:5] + counts[15:]) / 2
    close(models[0].coef_, inverse @ counts, atol=1e-11)
    close(models[1].coef_, inverse @ np.log(means), atol=1e-7)
    assert models[0].rank_ == 15 - intercept


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", [LinearRegression(), PoissonRegressor(alpha=0)], ids=repr)
def test_repeated_rows_of_wide_data_need_no_assumption_but_other_dependent_rows_do(model, form):
    X, y, _ = regression(0, 20, 300)
    counts, weight = 1 + y**2, np.geomspace(0.1, 10, 20)
    X[-1] = X[0]
    repeated = clone(model).fit(form(X), counts, weight)
    assert repeated.certificate_.ok
    assert "assumes_dependence" not in repeated.certificate_.details
    expected = counts.copy()
    expected[[0, -1]] = np.average(counts[[0, -1]], weights=weight[[0, -1]])
    close(repeated.predict(form(X)), expected, rtol=1e-4)
    for row in (np.nextafter(X[0], np.inf), (X[0] + X[1]) / 2):
        X[-1] = row
        assert clone(model).fit(form(X), counts).certificate_.details["assumes_dependence"]


@pytest.mark.parametrize("repeated", [0, 4])
def test_wide_data_gives_standard_errors_only_where_the_rows_determine_them(repeated):
    """The last column alone tells two rows apart, so its coefficient is their difference."""
    X, y, _ = regression(0, 20, 300)
    X[1], X[20 - repeated :] = X[0], X[2 : 2 + repeated]
    X[1, -1] += 1
    model = LinearRegression().fit(X, y, np.full(20, 2.0))
    counted = model.summary(weights="counts").stderr
    assert np.flatnonzero(np.isfinite(counted)).tolist() == [300]
    if repeated:
        variance = np.sum((y[2:6] - y[16:]) ** 2) / 2 / 4
        close(model.coef_stderr_[-1], np.sqrt(2 * variance))
        assert np.isnan([model.intercept_stderr_, *model.coef_stderr_[:-1]]).all()
        low, high = model.predict_interval(np.r_[X[:1], X[:1] + 1])
        assert np.isfinite(high - low).tolist() == [True, False]


@pytest.mark.parametrize("repeated", [0, 4])
def test_a_slight_part_in_a_dependency_of_wide_data_counts(repeated):
    """Two columns tell two rows apart by the same amount, which is small for only one of them."""
    X, y, _ = regression(0, 20, 300)
    X[:, -1] = 0
    X[1], X[20 - repeated :] = X[0], X[2 : 2 + repeated]
    X[1, [0, -1]] += 2.0**-17
    model = LinearRegression().fit(X, y, np.full(20, 2.0))
    assert len(model.dependent_columns_) == 300
    assert np.isnan(model.summary(weights="counts").stderr).all()
    shortest = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-11) @ y
    close(model.coef_, shortest, atol=1e-6 * np.abs(shortest).max())


def test_an_offset_column_of_wide_data_does_not_determine_the_intercept():
    X = np.random.default_rng(0).normal(size=(6, 210))
    X[1], X[:, -1] = X[0], 1e10 + (np.arange(6) == 1)
    for model, variance in ((LogisticRegression(C=np.inf), 4.0), (LinearRegression(), 0.5)):
        stderr = model.fit(np.r_[X, X], np.repeat([0, 1], 6)).summary().stderr
        assert np.isnan(stderr[:-1]).all()
        close(stderr[-1] ** 2, variance)


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_indicators_that_are_mostly_zero_are_certified(intercept):
    r = np.random.default_rng(0)
    X, y = (r.random((60, 600)) < 0.002).astype(float), r.normal(size=60)
    X[50:] = X[:10]
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    assert model.certificate_.ok
    close(model.coef_, np.linalg.pinv(X - X.mean(axis=0) * intercept, rcond=1e-10) @ y, atol=1e-10)


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_a_constant_column_stands_in_for_the_intercept_unless_it_is_zero(value):
    X = np.c_[[0, 1, 0, 1], np.full(4, value)]
    stderr = LogisticRegression(C=np.inf).fit(X, [0, 0, 1, 1]).summary().stderr
    close(stderr**2, [np.nan if value else 2.0, 4.0, np.nan])


@pytest.mark.parametrize("width", [20, 210])
def test_nearly_equal_rows_do_not_bound_the_interval_of_a_row_outside_their_span(width):
    r = np.random.default_rng(0)
    X = np.round(1e9 * r.normal(size=(7, width)))
    X[1], X[5] = X[0], X[4]
    X[1, :2] += 1
    low, high = LinearRegression().fit(X[:6], r.normal(size=6)).predict_interval(X)
    assert np.isfinite(high - low).tolist() == [True] * 6 + [False]


def test_a_wide_posterior_is_the_textbook_one_and_is_checked(tmp_path):
    r = np.random.default_rng(0)
    Z, new = r.normal(size=(40, 3)), r.normal(size=(4, 210))
    X, y = Z @ r.normal(size=(3, 210)) + 0.1 * r.normal(size=(40, 210)), Z[:, 0] + r.normal(size=40)
    X[1], weight = X[0], r.uniform(1, 2, 40)
    save(BayesianRidge().fit(X, y, weight), tmp_path / "model")
    model = load(tmp_path / "model")
    B = np.sqrt(weight)[:, None] * (X - model.X_offset_)
    sigma = np.linalg.inv(model.lambda_ * np.eye(210) + model.alpha_ * B.T @ B)
    assert model._spread_.shape == (210, 40)
    close(model.sigma_, sigma, atol=1e-9 * sigma.max())
    variance = np.einsum("ij,jk,ik->i", new - model.X_offset_, sigma, new - model.X_offset_)
    close(model.predict(new, return_std=True)[1] ** 2, variance + 1 / model.alpha_)
    assert verify(model, X, y, sample_weight=weight).ok
    sound = model._spread_
    for edited in (sound * 1.001, sound[:, 1:], sound + 1e-4 * sound[::-1]):
        model._spread_ = edited
        assert verify(model, X, y, sample_weight=weight).status == "refuted"


@pytest.mark.parametrize("alpha", [1e-4, 1e-8, 1e-13])
def test_wide_ridge_with_a_tiny_penalty_needs_no_matrix_of_the_columns(monkeypatch, alpha):
    X, y, _ = regression(0, 30, 2000)
    centred = X - X.mean(axis=0)
    expected = centred.T @ np.linalg.pinv(centred @ centred.T + alpha * np.eye(30), 1e-5) @ y
    monkeypatch.setattr(memory, "machine_memory", lambda: 8 * 2000**2)
    model = Ridge(alpha).fit(X, y)
    close(model.coef_, expected, atol=1e-9 * abs(expected).max())
    assert verify(model, X, y).ok
    # A move that no row sees costs only its penalty.
    unseen = 1 - np.linalg.pinv(X) @ X.sum(axis=1)
    model.coef_ = model.coef_ + 0.01 * linalg.norm(expected) * unseen / linalg.norm(unseen)
    assert verify(model, X, y).status == "refuted"


def test_a_wide_linear_kernel_with_a_tiny_penalty_is_solved_in_its_rows(monkeypatch):
    X, y, _ = regression(0, 30, 2000)
    monkeypatch.setattr(memory, "machine_memory", lambda: 8 * 2000**2)
    model = KernelRidge(alpha=1e-12).fit(X, y)
    close(model.dual_coef_, np.linalg.solve(X @ X.T, y), rtol=1e-6)
    assert verify(model, X, y).ok


def test_a_wide_posterior_that_interpolates_is_certified_from_the_rows_span():
    r = np.random.default_rng(0)
    X = r.normal(size=(120, 6)) @ r.normal(size=(6, 1500)) + 3 * r.normal(size=(120, 1500))
    model = BayesianRidge().fit(X, y := X[:, :10].sum(axis=1))
    assert "passes through every row" in str(model.certificate_)
    assert model._spread_.shape == (1500, 120)
    assert verify(model, X, y).ok
    model.alpha_ *= 1.001
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize(("intercept", "error"), [(True, 4e-6), (False, 1e-3)])
def test_a_wide_posteriors_factor_cannot_hide_a_wrong_noise_precision(intercept, error):
    X = np.random.default_rng(0).normal(size=(30, 300))
    y = X @ np.linalg.svd(X - X.mean(axis=0) * intercept)[2][0]
    model = BayesianRidge(fit_intercept=intercept).fit(X, y)
    squares = linalg.svdvals(X - model.X_offset_) ** 2
    before = model.lambda_ + model.alpha_ * squares
    model.alpha_ *= 1 + error
    after = model.lambda_ + model.alpha_ * squares
    gamma = model.alpha_ * (squares / after).sum()
    residuals = model.lambda_ * np.linalg.norm(y) / after[0]
    wanted = 30 + 2e-6 - model.alpha_ * (residuals**2 + 2e-12 * y.var())
    # The right factor for this alpha_, scaled to give the γ that would balance the equation.
    model._spread_ = model._spread_ * np.sqrt(before / after * wanted / gamma)
    found = verify(model, X, y)
    assert found.details["covariance"] < 1e-6
    assert found.status == "refuted"
    close(found.details["effective_parameters"], gamma, rtol=1e-12)


def test_wide_non_negative_least_squares_stops_adding_columns():
    r = np.random.default_rng(0)
    X = r.normal(size=(60, 6)) @ r.normal(size=(6, 1500)) + 3 * r.normal(size=(60, 1500))
    model = LinearRegression(positive=True).fit(X, y := X[:, :10].sum(axis=1))
    close(model.predict(X), y, atol=1e-9)
    assert model.coef_.min() == 0
    assert np.count_nonzero(model.coef_) < 4 * len(X)


def test_many_classes_reach_scikit_learns_optimum():
    X, y, _ = classification(0, n=400, d=8, classes=25)
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-9).fit(X, y)
    close(
        LogisticRegression(tol=1e-10).fit(X, y).predict_proba(X), peer.predict_proba(X), atol=1e-4
    )


def test_two_classes_get_probabilities_with_all_their_digits():
    model = LogisticRegression().fit(*classification(0)[:2])
    X = 100 * classification(1)[0]
    scores = model.decision_function(X)
    close(model.predict_proba(X), special.expit(np.c_[-scores, scores]), rtol=1e-14)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_is_refused_even_where_its_coefficient_is_zero(form, value):
    X, y, _ = regression(0)
    model = Lasso(1e9).fit(X, y)
    X[3, 2] = value
    with pytest.raises(ValueError, match="Input X contains"):
        model.predict(form(X))


@pytest.mark.parametrize(("part", "value"), [("indices", 5), ("indices", -1), ("indptr", 10**6)])
def test_a_damaged_sparse_matrix_is_refused(part, value):
    X, y, _ = regression(0)
    damaged = sparse.csr_array(X)
    getattr(damaged, part)[7] = value
    with pytest.raises(ValueError, match="out of"):
        Ridge().fit(X, y).predict(damaged)


@pytest.mark.parametrize("form", [np.asarray, list, pd.Series])
def test_scores_are_scikit_learns(form):
    X, codes, _ = classification(0, classes=3)
    for y in (codes, np.array(list("abc"))[codes]):
        model = LogisticRegression().fit(X, y)
        assert model.score(X, form(y)) == metrics.accuracy_score(y, model.predict(X))
    model = Ridge().fit(X, codes)
    for y in (codes, 0 * codes):
        assert model.score(X, form(y)) == pytest.approx(metrics.r2_score(y, model.predict(X)))


@pytest.mark.parametrize("seed", [1, 2])
def test_the_perceptron_gives_up_on_overlap_but_not_on_a_narrow_margin(seed):
    r = np.random.default_rng(seed)
    Z = r.normal(size=(300, 4))
    X, y = Z @ (np.eye(4) + r.normal(size=(4, 4)) / 2), Z[:, 0] > 0.5
    kept = np.abs(Z[:, 0] - 0.5) > 0.02
    model = Perceptron().fit(X[kept], y[kept])
    assert model.certificate_.ok
    assert model.n_iter_ > 5
    with pytest.warns(NotCertifiedWarning, match="seem to overlap"):
        assert Perceptron().fit(X, y ^ (r.random(300) < 0.05)).n_iter_ < 50


def test_the_perceptron_gives_up_on_equal_rows_of_different_classes():
    X = sparse.eye_array(2000, format="csr")[[0, 0, 1, 2]]
    with pytest.warns(NotCertifiedWarning, match="seem to overlap"):
        assert Perceptron().fit(X, [0, 1, 0, 1]).n_iter_ < 30


@pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_products_that_underflow_do_not_pass_for_a_zero_gradient(form):
    """The coefficient 1e275 fits every row, but each product of x and a residual rounds to zero."""
    X, y = form([[0], [1e-305], [0]]), [0, 1e-30, 0]
    model = LinearRegression().fit(X, y)
    model.coef_[:], model.intercept_ = 0, np.mean(y)
    assert not verify(model, X, y).ok
