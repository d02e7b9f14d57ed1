"""The lasso family as scikit-learn's users meet it."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GroupKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import ElasticNet, Lasso, LassoCV, NotCertifiedWarning, lasso_path, verify

TIGHT = {"tol": 1e-13, "max_iter": 100_000}


def regression(n=80, d=12, seed=0):
    r = np.random.default_rng(seed)
    X = (r.normal(size=(n, d)) + r.normal(size=(n, 1))) * (r.random((n, d)) < 0.45)
    return X, X[:, :4] @ [2, -1, 1, 3] + r.normal(size=n) + 5, r.integers(4, size=n)


@parametrize_with_checks([Lasso(), ElasticNet(), LassoCV(alphas=6, cv=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("d", [12, 700])
@pytest.mark.parametrize(
    "options", [{"l1_ratio": 1}, {"l1_ratio": 0.01}, {"positive": True}, {"fit_intercept": False}]
)
def test_agrees_with_scikit_learn(d, options):
    X, y, weight = regression(d=d)
    peer = linear_model.ElasticNet(0.2, **TIGHT, **options).fit(X, y, weight)
    for form in (np.asarray, np.asfortranarray, sparse.csc_array):
        ours = ElasticNet(0.2, tol=1e-11, **options).fit(form(X), y, weight)
        np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-5)
        assert ours.intercept_ == pytest.approx(peer.intercept_, abs=1e-4)


def test_targets_are_fitted_one_by_one():
    X, y, _ = regression()
    Y = np.c_[y, X[:, 5] - y]
    both = Lasso(0.1).fit(X, Y)
    np.testing.assert_allclose(both.coef_[1], Lasso(0.1).fit(X, Y[:, 1]).coef_)
    assert both.sparse_coef_.shape == (2, 12)
    both.coef_[1, 0] += 0.1
    assert verify(both, X, Y).status == "refuted"


def test_a_factor_acts_like_a_unit():
    X, y, _ = regression()
    factors = np.arange(1.0, 13)
    weighted = Lasso(0.02, penalty_factor=factors).fit(X, y)
    np.testing.assert_allclose(weighted.coef_ * factors, Lasso(0.02).fit(X / factors, y).coef_)


def test_warm_start_saves_work():
    X, y, _ = regression(d=300)
    model = Lasso(0.02, warm_start=True).fit(X, y)
    assert model.n_iter_ > 10
    assert model.fit(X, y).n_iter_ == 0
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(X[:, :5], y)


@pytest.mark.parametrize("kind", [Lasso, ElasticNet])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_alpha_scale_suits_any_unit_of_y(kind, unit):
    X, y, _ = regression()
    best = linear_model.LinearRegression().fit(X, y).score(X, y)
    assert best - 0.01 < kind("scale").fit(X, y * unit).score(X, y * unit) < best


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("d", [12, 200])
def test_path_agrees_with_scikit_learn(d, positive):
    X, y, _ = regression(d=d)
    options = {"alphas": 12, "eps": 0.02, "positive": positive}
    alphas, coefs, gaps, counts = lasso_path(X, y, tol=1e-10, return_n_iter=True, **options)
    peer_alphas, peer_coefs, _ = linear_model.lasso_path(X, y, **options, **TIGHT)
    np.testing.assert_allclose(alphas, peer_alphas)
    np.testing.assert_allclose(coefs, peer_coefs, atol=1e-5)
    assert len(counts) == len(gaps) == 12


def test_a_path_with_a_free_column_starts_where_the_others_enter():
    X, y, _ = regression()
    _, coefs, _ = lasso_path(X, y, alphas=2, eps=0.99, penalty_factor=np.arange(12) != 3)
    assert (np.abs(coefs) > 1e-8).sum(axis=0).tolist() == [1, 2]


def test_cross_validation_agrees_with_scikit_learn():
    X, y, weight = regression()
    ours = LassoCV(alphas=20, tol=1e-10).fit(X, y, weight)
    peer = linear_model.LassoCV(alphas=20, **TIGHT).fit(X, y, weight)
    np.testing.assert_allclose(ours.mse_path_, peer.mse_path_, rtol=1e-6)
    assert ours.alpha_ == pytest.approx(peer.alpha_)
    assert verify(ours, X, y, sample_weight=weight).ok
    grouped = LassoCV(alphas=3, cv=GroupKFold(4)).fit(X, y, groups=np.arange(80) % 4)
    assert grouped.mse_path_.shape == (3, 4)


def test_running_out_of_iterations_warns_once():
    X, y, _ = regression()
    for fit in (Lasso(0.01, max_iter=1).fit, lambda X, y: lasso_path(X, y, max_iter=1)):
        with pytest.warns(NotCertifiedWarning, match="raise max_iter") as caught:
            fit(X, y)
        assert len(caught) == 1


@pytest.mark.parametrize(
    "bad",
    [
        {"alpha": -1},
        {"alpha": "big"},
        {"l1_ratio": 2},
        {"penalty_factor": [1, 2]},
        {"penalty_factor": [-1] * 12},
        {"selection": "greedy"},
    ],
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ElasticNet(**bad).fit(*regression())


def test_the_multi_task_path_is_refused():
    X, y, _ = regression()
    with pytest.raises(ValueError, match="multi-task"):
        lasso_path(X, np.c_[y, y])


def test_a_sparse_lasso_that_nearly_interpolates_is_certified_in_few_steps():
    X = sparse.random_array((300, 20_000), density=0.003, random_state=0).tocsr()
    y = np.random.default_rng(0).normal(size=300)
    model = Lasso(1e-4 * np.abs(X.T @ y).max() / 300, max_iter=4000).fit(X, y)
    assert model.certificate_.ok
    assert 280 < np.count_nonzero(model.coef_) < 300
