import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.kernel.oracles import assert_brackets, minimum, noisy_classes
from tightfit import SVC, LinearSVC, NotCertifiedWarning, verify

LOSSES = ["hinge", "squared_hinge"]


def optimum(X, y, cost, loss, intercept=True):
    def total(f):
        slack = cp.pos(1 - cp.multiply(2 * y - 1, f))
        return (cost * np.ones(len(y))) @ (slack if loss == "hinge" else cp.square(slack))

    return minimum(X, total, intercept)


@parametrize_with_checks([LinearSVC()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("C", [1e-3, 1.0, 1e5])
def test_bounds_bracket_the_optimum(loss, intercept, C):
    X, y = noisy_classes(0)
    X, y = np.vstack([X, X[:5] + 1e-10]), np.r_[y, 1 - y[:5]]
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = LinearSVC(loss=loss, C=C, fit_intercept=intercept).fit(X, y, weight)
    assert_brackets(model.certificate_, optimum(X, y, C * weight, loss, intercept))
    assert verify(model, sparse.csr_array(X[::-1]), y[::-1], sample_weight=weight[::-1]).ok


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("C", [1.0, 1e8])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_unscaled_columns_certify(loss, C, form):
    X, y = load_breast_cancer(return_X_y=True)
    assert LinearSVC(loss=loss, C=C).fit(form(X), y).certificate_.ok


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n", [150, 2500])
def test_wide_sparse_rows_with_one_raw_column_certify(loss, n):
    r = np.random.default_rng(0)
    X = sparse.random_array((n, 5000), density=2e-3, rng=r)
    X = sparse.hstack([X, 1e6 * r.random((n, 1))], "csr")
    assert LinearSVC(loss=loss).fit(X, r.integers(2, size=n)).certificate_.ok


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_without_an_intercept_it_is_liblinears_model(loss, n_classes):
    X, y = noisy_classes(1, n_classes=n_classes)
    shared = {"loss": loss, "fit_intercept": False, "class_weight": {0: 3}, "tol": 1e-9}
    theirs = svm.LinearSVC(**shared, max_iter=10**6, random_state=0).fit(X, y)
    np.testing.assert_allclose(LinearSVC(**shared).fit(X, y).coef_, theirs.coef_, atol=1e-4)


def test_the_hinge_loss_is_svc_with_the_linear_kernel():
    X, y = noisy_classes(2)
    ours, svc = LinearSVC(loss="hinge").fit(X + 50, y), SVC(kernel="linear").fit(X + 50, y)
    np.testing.assert_allclose(ours.coef_, svc.coef_, atol=1e-3)
    np.testing.assert_allclose(
        ours.margin_table(X + 50, y)["multiplier"],
        svc.margin_table(X + 50, y)["multiplier"],
        atol=1e-2,
    )


def test_a_squared_hinges_multiplier_is_twice_C_times_its_slack():
    X, y = noisy_classes(3, n_classes=3)
    table = LinearSVC(C=2, tol=1e-10).fit(X, y).margin_table(X, y)
    assert len(table) == 3 * len(y)
    np.testing.assert_allclose(table["multiplier"], 4 * table["slack"], atol=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_edits_other_rows_and_early_stops_are_refuted(loss):
    X, y = noisy_classes(4)
    model = LinearSVC(loss=loss).fit(X, y)
    found = verify(model, X[:30], y[:30])
    assert found.status == "refuted"
    assert_brackets(found, optimum(X[:30], y[:30], 1, loss))
    for coef in (model.coef_ * 1.1, model.coef_ * np.nan):
        model.coef_ = coef
        assert verify(model, X, y).status == "refuted"
    with pytest.warns(NotCertifiedWarning, match="max_iter"):
        early = LinearSVC(loss=loss, C=100, max_iter=1).fit(X, y)
    assert_brackets(early.certificate_, optimum(X, y, 100, loss))


def test_an_intercept_cannot_be_slipped_into_a_model_without_one():
    X, y = noisy_classes(5)
    model = LinearSVC().fit(X + 3, y).set_params(fit_intercept=False)
    assert verify(model, X + 3, y).status == "refuted"


@pytest.mark.parametrize("parameter", [{"penalty": "l1"}, {"multi_class": "crammer_singer"}])
def test_what_is_not_implemented_is_refused_by_name(parameter):
    with pytest.raises(ValueError, match=next(iter(parameter))):
        LinearSVC(**parameter).fit(*noisy_classes(0))


def test_rows_whose_squares_overflow_are_refused():
    X, y = noisy_classes(0)
    with pytest.raises(ValueError, match="overflow"):
        LinearSVC().fit(X * 1e160, y)
