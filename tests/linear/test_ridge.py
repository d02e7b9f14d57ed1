import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

from tests.linear.oracles import regression
from tightfit import NotCertifiedWarning, Ridge, verify
from tightfit.core import memory


@pytest.mark.parametrize(("n", "d", "method"), [(60, 5, "primal"), (20, 50, "dual")])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csc_matrix])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_matches_scikit_learn_with_an_alpha_for_each_target(n, d, method, form, fit_intercept):
    X, y, weight = regression(0, n, d)
    X[X < 0] = 0
    Y, options = np.c_[y, y**2, -y], {"alpha": [3, 0.1, 3], "fit_intercept": fit_intercept}
    ours = Ridge(**options).fit(form(X), Y, weight)
    peer = linear_model.Ridge(**options).fit(X, Y, weight)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-9)
    np.testing.assert_allclose(ours.predict(form(X)), peer.predict(X), atol=1e-9)
    assert ours.solver_ == method
    assert len(ours.certificate_.details["gaps"]) == 3


@pytest.mark.parametrize("shape", [(60,), (60, 1)])
def test_one_target_has_scikit_learns_shapes(shape):
    X, y, _ = regression(0)
    ours, peer = (kind().fit(X, y.reshape(shape)) for kind in (Ridge, linear_model.Ridge))
    assert ours.coef_.shape == peer.coef_.shape
    assert np.shape(ours.intercept_) == np.shape(peer.intercept_)
    assert ours.predict(X).shape == peer.predict(X).shape


@pytest.mark.parametrize("unit", [1e-150, 1e-7, 1e7, 1e150])
def test_least_squares_does_not_notice_column_units(unit):
    Z = np.random.default_rng(0).normal(size=(200, 2))
    model = Ridge(0).fit(Z * [unit, 1], Z.sum(axis=1))
    np.testing.assert_allclose(model.coef_, [1 / unit, 1], rtol=1e-13)


@pytest.mark.parametrize("shape", [(60, 5), (8, 30)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_dependent_columns_get_the_least_norm(shape, form):
    X, y, _ = regression(1, *shape)
    X = np.c_[X, 3 * X[:, 0], X[:, 1] + X[:, 2], np.full(len(X), 0.1)]
    model = Ridge(0).fit(form(X), y)
    least = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    np.testing.assert_allclose(model.coef_, least, atol=1e-10)
    assert model.certificate_.details["rank"] == min(shape[0] - 1, shape[1])


def test_copies_of_a_column_share_it_in_any_units():
    X, y, _ = regression(2, d=2)
    w = Ridge(0).fit(X, y).coef_
    model = Ridge(0).fit(X[:, [0, 0, 1]] * [1e9, 1e9, 1e-9], y)
    np.testing.assert_allclose(model.coef_, [w[0] / 2e9, w[0] / 2e9, w[1] * 1e9], rtol=1e-9)


def test_every_level_of_a_category_beside_the_intercept():
    r = np.random.default_rng(0)
    levels = r.integers(7, size=(40_000, 2))
    X = np.eye(7)[levels].reshape(-1, 14)
    model = Ridge(0).fit(X, levels.sum(axis=1) + r.normal(size=len(X)))
    assert model.certificate_.details["rank"] == 12


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("positive", [False, True])
def test_nothing_to_learn(alpha, positive):
    X, y, _ = regression(0)
    model = Ridge(alpha, positive=positive)
    assert (model.fit(X, np.full(60, 0.1)).predict(X) == 0.1).all()
    assert model.fit(np.full((60, 2), 0.3), y).intercept_ == pytest.approx(y.mean())
    assert model.fit(X[:1], y[:1]).predict(X[1:2]) == y[0]
    assert not model.set_params(fit_intercept=False).fit(0 * X, y).coef_.any()


@pytest.mark.parametrize("shape", [(30, 200), (30, 6000)])
def test_wide_data_with_a_column_in_huge_units(shape):
    X, y, _ = regression(0, *shape)
    X[:, 0] = 1e9 * X[:, 0] + 1e12
    assert Ridge().fit(X, y).certificate_.ok


def wide_sparse(n, d):
    r = np.random.default_rng(0)
    X = sparse.random_array((n, d), density=10 / d, rng=r, format="csr")
    stamps = 1.7e9 + 1e6 * r.normal(size=(n, 1))
    return sparse.hstack([X, stamps], format="csr"), X @ r.normal(size=d) + r.normal(size=n)


@pytest.mark.parametrize(("positive", "method"), [(False, "cg"), (True, "cd")])
def test_large_sparse_data_is_solved_by_iteration(positive, method):
    X, y = wide_sparse(300 if positive else 1200, 6000)
    model = Ridge(positive=positive).fit(X, y)
    assert model.solver_ == method
    with pytest.warns(NotCertifiedWarning, match="raise max_iter"):
        early = Ridge(positive=positive, max_iter=1).fit(X, y)
    assert early.certificate_.dual <= model.certificate_.primal
    assert verify(early, X, y).status == "refuted"


def test_very_wide_data_is_interpolated_with_the_least_norm():
    X, y, _ = regression(0, 10, 6000)
    model = Ridge(0, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, np.linalg.pinv(X) @ y, atol=1e-12)


def test_a_factorisation_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="Factorising 5 columns"):
        Ridge(0).fit(*regression(0))


@pytest.mark.parametrize(
    "bad", [{"alpha": -1}, {"alpha": [1, 2]}, {"alpha": np.nan}, {"solver": "qr"}, {"tol": -1}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Ridge(**bad).fit(*regression(0))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("consistent", [False, True])
@pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
def test_iteration_finds_the_least_norm_of_sparse_least_squares(intercept, consistent):
    """Rows are repeated, so that there are too many to factorise and few enough for the oracle."""
    r = np.random.default_rng(0)
    words = (r.random((60, 5100)) < 2 / np.arange(1, 5101) ** 0.7) * r.random((60, 5100))
    words[:, 0] = 50 + r.random(60)
    rows, weight = np.arange(5040) % 60, r.uniform(0.1, 3, 5040)
    y = r.normal(size=60)[rows] + (not consistent) * r.normal(size=5040)
    model = Ridge(0, fit_intercept=intercept).fit(sparse.csr_array(words)[rows], y, weight)
    means = np.bincount(rows, weight * y) / np.bincount(rows, weight)
    expected = np.linalg.pinv(words - intercept * words.mean(axis=0), 1e-10) @ means
    np.testing.assert_allclose(model.coef_, expected, atol=1e-9)
    np.testing.assert_allclose(model.predict(words), means, atol=1e-9)
    assert (model.solver_, model.certificate_.ok) == ("cg", consistent)
