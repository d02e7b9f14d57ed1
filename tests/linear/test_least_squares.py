import json
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import linear_model

from tests.linear.oracles import regression
from tightfit import LinearRegression, NotCertifiedWarning, load, save, verify
from tightfit.storage.migrations import migrate_format_1

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]
close = np.testing.assert_allclose


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(reference, name):
    problem = json.loads((reference / "nist" / "certified.json").read_text())[name]
    table = np.loadtxt(reference / "nist" / problem["file"], skiprows=problem["skip_lines"])
    intercept = problem["terms"][0] == "1"
    X = table[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(problem["terms"]) + 1 - intercept)
    model = LinearRegression(fit_intercept=intercept).fit(X, table[:, 0])
    summary, hard = model.summary(), name == "Filip"
    # Two of the problems have no noise but the rounding of their decimals.
    zero = 1e-14 * (problem["residual_sd"] == 0)
    close(summary.estimate, problem["coef"], rtol=1e-7 if hard else 1e-12)
    close(summary.stderr, problem["coef_sd"], rtol=1e-7 if hard else 1e-10, atol=zero)
    close(summary.noise_variance**0.5, problem["residual_sd"], rtol=1e-8, atol=zero)
    close(summary.figures["r_squared"], problem["r2"], rtol=1e-9)


def test_prostate(reference):
    table = pd.read_csv(reference / "esl" / "prostate.data", sep="\t", index_col=0)
    X, y, train = table.iloc[:, :8], table["lpsa"], table["train"] == "T"
    X = (X - X.mean()) / X.std(ddof=1)
    model = LinearRegression().fit(X[train], y[train])
    published = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    close(model.summary().estimate, published, atol=5e-4)
    close(np.mean((model.predict(X[~train]) - y[~train]) ** 2), 0.521, atol=5e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_inference_matches_statsmodels_on_repeated_rows(intercept, form):
    X, y, _ = regression(0)
    X[:, :2] = np.maximum(X[:, :2], 0.5) - 0.5
    X[:, 2] += 30
    counts = np.random.default_rng(0).integers(4, size=len(y))
    A = sm.add_constant(X) if intercept else X
    peer = sm.OLS(y.repeat(counts), A.repeat(counts, axis=0)).fit()
    model = LinearRegression(fit_intercept=intercept).fit(form(X), y, counts)
    ours = model.summary(0.9, weights="counts")
    close(
        [ours.estimate, ours.stderr, ours.statistic, ours.p_value, ours.lower, ours.upper],
        [peer.params, peer.bse, peer.tvalues, peer.pvalues, *peer.conf_int(0.1).T],
        rtol=1e-9,
    )
    close([ours.log_likelihood, ours.aic, ours.bic], [peer.llf, peer.aic, peer.bic], rtol=1e-12)
    close([ours.noise_variance, ours.residual_df], [peer.scale, peer.df_resid], rtol=1e-12)
    close(
        list(ours.figures.values()),
        [peer.ssr / peer.nobs, peer.rsquared, peer.rsquared_adj, peer.fvalue, peer.f_pvalue],
        rtol=1e-9,
    )
    interval = peer.get_prediction(A).conf_int(obs=True, alpha=0.2).T
    close(model.predict_interval(form(X), 0.8, "counts"), interval, rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_varying_weights_get_the_hc3_errors_of_statsmodels(intercept, form):
    X, y, weight = regression(0)
    X[:, :2] = np.maximum(X[:, :2], 0.5) - 0.5
    X[:, 2] += 30
    peer = sm.WLS(y, sm.add_constant(X) if intercept else X, weight).fit(cov_type="HC3", use_t=True)
    model = LinearRegression(fit_intercept=intercept).fit(form(X), np.c_[y**2, y], weight)
    ours = model.summary(target=1)
    close([ours.stderr, ours.p_value], [peer.bse, peer.pvalues], rtol=1e-8)
    close(model.coef_stderr_[1], peer.bse[-5:], rtol=1e-10)
    close(ours.figures["f_statistic"], peer.fvalue, rtol=1e-8)
    assert "standard errors" in str(verify(model, form(X), np.c_[y**2, y], sample_weight=weight))


@pytest.mark.parametrize("kind", ["precisions", "survey"])
def test_noise_is_significant_one_time_in_twenty_under_weights(kind):
    r = np.random.default_rng(0)
    X, sigma = r.normal(size=(300, 3)), r.uniform(0.02, 0.2, 300)
    Y, weight = r.normal(size=(300, 600)), r.integers(20, 2000, 300)
    if kind == "precisions":
        Y, weight = Y * sigma[:, None], sigma**-2
    model = LinearRegression().fit(X, Y, weight)
    p_values = np.array([model.summary(target=k).p_value for k in range(600)])
    close(np.mean(p_values < 0.05), 0.05, atol=0.015)


@pytest.mark.parametrize("vary", [True, False])
def test_the_scale_of_the_weights_changes_no_figure(vary):
    X, y, weight = regression(0)
    first, second = (LinearRegression().fit(X, y, factor * weight**vary) for factor in (1, 10))
    assert str(first.summary()) == str(second.summary())
    close(first.predict_interval(X), second.predict_interval(X))
    close(first.noise_variance_, second.noise_variance_)


def test_a_category_of_one_row_is_not_known_exactly():
    X, y, weight = regression(0)
    model = LinearRegression().fit(np.c_[X, np.arange(60) == 0], y, weight)
    assert model.noise_variance_**0.5 < model.coef_stderr_[-1] < 2


def test_a_weighted_model_of_format_1_gives_no_figures_that_it_lacks():
    X, y, _ = regression(0)
    model = LinearRegression().fit(X, y, 1 + np.arange(60) % 3)
    counted, noise, state = model.summary(weights="counts"), model.noise_variance_, vars(model)
    del state["_wald_"], state["_stderr_source_"]
    state.update(coef_stderr_=counted.stderr[1:], noise_variance_=counted.noise_variance)
    migrate_format_1(LinearRegression, model.get_params(), state)
    model._check_state()
    assert np.isnan(model.coef_stderr_).all()
    close(model.noise_variance_, noise)
    assert model.summary(weights="counts").to_dict() == counted.to_dict()
    with pytest.raises(ValueError, match="Fit it again"):
        model.summary()


def test_intervals_reach_their_coverage():
    """Each target is one run of the experiment, on so few rows that a normal quantile fails."""
    r, runs = np.random.default_rng(0), 4000
    X, w = r.normal(size=(9, 3)) + 5, np.array([1.0, -2.0, 0.0])
    X[-1] += 3
    Y = (X @ w + 4)[:, None] + 2 * r.normal(size=(9, runs))
    model = LinearRegression().fit(X[:-1], Y[:-1])
    lower, upper = model.predict_interval(X[-1:], 0.9)
    close(np.mean((lower < Y[-1]) & (Y[-1] < upper)), 0.9, atol=0.015)
    summaries, truth = [model.summary(0.9, target=k) for k in range(runs)], np.r_[4, w]
    covered = [(one.lower < truth) & (truth < one.upper) for one in summaries]
    close(np.mean(covered, axis=0), 0.9, atol=0.015)


@pytest.mark.parametrize("shape", [(60,), (60, 1), (60, 2)])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_matches_scikit_learn(shape, positive, intercept):
    X, y, weight = regression(0)
    y = np.c_[y, y**2] if shape[-1] == 2 else y.reshape(shape)
    options = {"positive": positive, "fit_intercept": intercept}
    ours = LinearRegression(**options).fit(X, y, weight)
    peer = linear_model.LinearRegression(**options).fit(X, y, weight)
    for name in ["coef_", "intercept_"] + ([] if positive else ["rank_", "singular_"]):
        close(getattr(ours, name), getattr(peer, name), atol=1e-10, strict=False)
        assert np.shape(getattr(ours, name)) == np.shape(getattr(peer, name))
    close(ours.predict(X), peer.predict(X), atol=1e-10, strict=True)


def test_a_column_in_large_units_hides_no_other():
    Z = np.random.default_rng(0).normal(size=(200, 2))
    X, y = Z * [1e7, 1], Z.sum(axis=1)
    assert LinearRegression().fit(X, y).score(X, y) == pytest.approx(1, abs=1e-14)


@given(st.integers(0, 10_000))
def test_inference_does_not_notice_units_offsets_or_row_order(seed):
    X, y, _ = regression(seed)
    r = np.random.default_rng(seed)
    units, order = 10 ** r.uniform(-100, 100, 5), r.permutation(len(y))
    moved = (X + 10 ** r.uniform(0, 7, 5)) * units
    plain, other = LinearRegression().fit(X, y), LinearRegression().fit(moved[order], y[order])
    close(other.coef_stderr_ * units, plain.coef_stderr_, rtol=1e-6)
    close(other.predict_interval(moved), plain.predict_interval(X), atol=1e-5)


def test_standard_errors_keep_their_digits_where_the_gram_matrix_loses_them():
    Z, y, _ = regression(0, d=2)
    exact = LinearRegression().fit(Z, y).coef_stderr_[1]
    near = LinearRegression().fit(np.c_[Z[:, 0], Z[:, 0] + 1e-5 * Z[:, 1]], y)
    close(near.coef_stderr_[1] * 1e-5, exact, rtol=1e-9)


@pytest.fixture
def redundant():
    X, y, _ = regression(1, d=3)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "free": X[:, 2], "same": 7.0})
    return table.assign(total=table["a"] + table["b"]), y


def test_dependent_columns_are_named_and_get_no_standard_error(redundant):
    X, y = redundant
    model, reduced = LinearRegression().fit(X, y), LinearRegression().fit(X.iloc[:, :3], y)
    assert (model.rank_, model.dependent_columns_.tolist()) == (3, [0, 1, 3, 4])
    for text in (model.certificate_, verify(model, X, y), model.summary()):
        assert "'a', 'b', 'same', 'total'." in str(text)
    close(model.coef_, np.linalg.pinv(X - X.mean(), rcond=1e-10) @ y, atol=1e-12)
    close(model.coef_stderr_, [np.nan, np.nan, reduced.coef_stderr_[2], np.nan, np.nan])
    close(model.singular_, np.linalg.svd(X - X.mean(), compute_uv=False), atol=1e-12)
    assert np.isnan(model.intercept_stderr_)
    assert model.summary().aic == pytest.approx(reduced.summary().aic)
    close(model.predict_interval(X), reduced.predict_interval(X.iloc[:, :3]))
    assert not len(reduced.dependent_columns_)


@pytest.mark.parametrize("column", ["total", "same"])
def test_a_row_that_breaks_a_dependency_has_no_finite_interval(redundant, column):
    X, y = redundant
    model = LinearRegression().fit(X, y)
    X.loc[0, column] += 0.01
    lower, upper = model.predict_interval(X.astype(np.float32))
    assert (lower[0], upper[0]) == (-np.inf, np.inf)
    assert np.isfinite([lower[1:], upper[1:]]).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_one_hot_codes_beside_a_measurement(form):
    r = np.random.default_rng(0)
    levels, x = r.integers(6, size=(5000, 2)), r.normal(size=5000)
    X, y = np.c_[np.eye(6)[levels].reshape(-1, 12), x], levels.sum(axis=1) + r.normal(size=5000)
    model = LinearRegression().fit(form(X), y)
    assert model.dependent_columns_.tolist() == list(range(12))
    close(model.coef_, np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ y, atol=1e-12)
    peer = sm.OLS(y, sm.add_constant(np.delete(X, [0, 6], axis=1))).fit()
    close(model.coef_stderr_[-1], peer.bse[-1], rtol=1e-10)


@pytest.mark.parametrize("difference", [1e-6, 1e-9, 1e-12])
def test_a_near_copy_beside_an_exact_one_still_counts(difference):
    Z, y, _ = regression(0, d=2)
    X = np.c_[Z[:, 0], Z[:, 0], Z[:, 0] + difference * Z[:, 1]]
    model = LinearRegression().fit(X, y)
    assert model.rank_ == 2
    close(model.certificate_.primal, LinearRegression().fit(Z, y).certificate_.primal, rtol=1e-3)


def test_without_degrees_of_freedom_the_noise_is_unknown():
    few = LinearRegression().fit(*regression(0, 4))
    light = LinearRegression().fit(*regression(0)[:2], 1 / 60)
    assert np.isnan(few.coef_stderr_).all()
    for model, weights in ((few, "robust"), (light, "counts")):
        assert "No degrees of freedom" in str(model.summary(weights=weights))
        with pytest.raises(ValueError, match="No degrees of freedom"):
            model.predict_interval(np.ones((1, 5)), weights=weights)


def test_a_constrained_fit_has_no_t_tests():
    X, y, _ = regression(0)
    model = LinearRegression(positive=True).fit(sparse.csr_array(X), y)
    assert np.isnan(model.coef_stderr_).all()
    for call in (model.summary, lambda: model.predict_interval(X)):
        with pytest.raises(ValueError, match="positive=True"):
            call()


def test_very_wide_data(tmp_path):
    X, y, _ = regression(0, 10, 6000)
    model = LinearRegression().fit(X, y)
    assert (model.rank_, len(model.dependent_columns_)) == (9, 6000)
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        model.fit(sparse.csr_array(X * (X > 2)), y)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").rank_ is None
    with pytest.raises(ValueError, match="Above 5,000 columns"):
        model.summary()


@pytest.mark.parametrize(
    ("units", "weight"), [([1e13], 1), ([1e7, 3e7], 1), ([1e-12], 1), ([1], 1e-100)]
)
def test_many_categories_beside_a_measurement_in_any_unit(units, weight):
    group = np.arange(10_200) // 2
    x, noise = np.random.default_rng(0).normal(size=(2, len(group)))
    y = x + noise + group % 7
    X = sparse.hstack([sparse.eye_array(5100, format="csr")[group], np.outer(x, units)])
    with pytest.warns(NotCertifiedWarning):
        model = LinearRegression().fit(X, y, np.full(len(y), weight))
    # The differences within pairs are free of the categories.
    dx, dy = x[::2] - x[1::2], y[::2] - y[1::2]
    least = (dy @ dy - (dx @ dy) ** 2 / (dx @ dx)) / 2
    assert np.sum((y - model.predict(X)) ** 2) == pytest.approx(least, rel=1e-8)


def test_the_summary_outlives_the_data(redundant, tmp_path):
    X, y = redundant
    model = LinearRegression().fit(X, np.c_[y, y**2])
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    alone = LinearRegression().fit(X, y**2).summary()
    assert loaded.summary(target=1).to_dict() == model.summary(target=1).to_dict()
    close(loaded.summary(target=1).upper, alone.upper)
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    for target in (None, 2, -1):
        with pytest.raises(ValueError, match="target must be"):
            loaded.summary(target=target)


def test_names_stay_text_in_every_form():
    X, y, _ = regression(0, d=2)
    names = ["<script>", "\x1b[2J\n"]
    summary = LinearRegression().fit(pd.DataFrame(X[:, [0, 0]], columns=names), y).summary()
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()
    assert "\x1b" not in str(summary)
    assert json.loads(json.dumps(summary.to_dict(), allow_nan=False))["names"][1:] == names


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, "0.9"])
def test_a_bad_level_is_named(level):
    X, y, _ = regression(0)
    with pytest.raises(ValueError, match="level must be"):
        LinearRegression().fit(X, y).predict_interval(X, level)


@pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
@pytest.mark.parametrize("degree", [12, 16, 20, 30])
def test_high_powers_are_never_worse_than_the_mean(degree):
    t = np.arange(40.0)
    X, y = t[:, None] ** np.arange(1, degree + 1), np.sin(t / 2.5)
    assert LinearRegression().fit(X, y).score(X, y) > 0.99


def test_the_sandwich_of_large_data_keeps_five_digits(monkeypatch):
    X, y, weight = regression(0, 300, 6)
    X[:, 0], X[1, 1] = np.arange(300) == 0, 1e3
    exact = LinearRegression().fit(X, y, 1e60 * weight).coef_stderr_
    monkeypatch.setattr("tightfit.linear.least_squares.sandwich._LARGE", 0)
    rough = LinearRegression().fit(X, y, 1e60 * weight).coef_stderr_
    assert 0 < np.abs(rough / exact - 1).max() < 1e-5


@pytest.mark.parametrize("intercept", [True, False])
def test_the_summary_says_when_r_squared_is_not_the_score(intercept):
    X, y = np.random.default_rng(0).normal(50, 1, (2, 30, 1))
    model = LinearRegression(fit_intercept=intercept).fit(X, y[:, 0])
    summary = model.summary()
    same = summary.figures["r_squared"] == pytest.approx(model.score(X, y[:, 0]))
    assert same == intercept == ("compare the fit with zero" not in str(summary))
