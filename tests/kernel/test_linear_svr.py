import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.kernel.oracles import assert_brackets, minimum
from tightfit import LinearSVR, NotCertifiedWarning, verify

LOSSES = ["epsilon_insensitive", "squared_epsilon_insensitive"]


def rows(seed, n=61):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, 4)) * (r.random((n, 4)) < 0.7)
    return X, X @ [1, -2, 0, 0.5] + r.normal(size=n)


@parametrize_with_checks([LinearSVR()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("C", "epsilon"), [(0.01, 0), (1, 0.3), (1e4, 0)])
def test_bounds_bracket_the_optimum(loss, intercept, C, epsilon):
    X, y = rows(0)
    counts = np.random.default_rng(0).integers(3, size=len(y))
    repeated = X.repeat(counts, axis=0), y.repeat(counts)
    A = np.c_[X - repeated[0].mean(axis=0), np.ones(len(y))] if intercept else X
    target = y - np.quantile(repeated[1], 0.5, method="lower") * intercept

    def total(f):
        slack = cp.pos(cp.abs(target - f) - epsilon)
        return C * counts @ (cp.square(slack) if "squared" in loss else slack)

    for form in (np.asarray, sparse.csr_array):
        model = LinearSVR(loss=loss, C=C, epsilon=epsilon, fit_intercept=intercept)
        assert_brackets(model.fit(form(X), y, counts).certificate_, minimum(A, total, False))
        assert verify(model, *repeated).ok


@pytest.mark.parametrize("loss", LOSSES)
def test_it_is_liblinears_model_of_centred_data(loss):
    X, y = rows(1)
    X, y = X - X.mean(axis=0), y - np.median(y)
    shared = {"loss": loss, "epsilon": 0.2, "intercept_scaling": 0.3, "tol": 1e-9}
    theirs = svm.LinearSVR(**shared, max_iter=10**6, random_state=0).fit(X, y)
    ours = LinearSVR(**shared).fit(X + 30, y + 1e5)
    np.testing.assert_allclose(ours.predict(X + 30) - 1e5, theirs.predict(X), atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_edits_and_other_rows_are_refuted_in_any_unit(loss, unit):
    X, y = rows(2)
    y *= unit
    model = LinearSVR(loss=loss, C=1 if "squared" in loss else unit).fit(X, y)
    assert verify(model, X[:30], y[:30]).status == "refuted"
    model.coef_[2] += 0.1 * unit
    assert verify(model, X, y).status == "refuted"


def test_a_wild_target_lets_no_bad_fit_pass():
    X, y = rows(3)
    y[0] = 999999999
    model = LinearSVR().fit(X, y)
    np.testing.assert_allclose(model.coef_, [1, -2, 0, 0.5], atol=0.5)
    model.coef_ *= 1.2
    assert verify(model, X, y).status == "refuted"


def test_a_fit_cut_short_warns():
    with pytest.warns(NotCertifiedWarning, match="max_iter"):
        LinearSVR(max_iter=1).fit(*rows(4))
