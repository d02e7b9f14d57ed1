"""L1 and elastic-net logistic regression, and the ways in which its certificate could lie."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.linear.glm.problems import problem_of
from tests.linear.oracles import brackets, classification
from tightfit import LogisticRegression, NotCertifiedWarning, load, save, verify


def cvxpy_optimum(X, y, weight, C, ratio, intercept, factors=1.0):
    outputs = 1 if y.max() == 1 else y.max() + 1
    W = cp.Variable((X.shape[1], outputs))
    scores = X @ W + (np.ones((len(X), 1)) @ cp.Variable((1, outputs)) if intercept else 0)
    if outputs == 1:
        losses = cp.logistic(cp.multiply(1 - 2 * y, scores[:, 0]))
    else:
        own = cp.sum(cp.multiply(np.eye(outputs)[y], scores), axis=1)
        losses = cp.log_sum_exp(scores, axis=1) - own
    coef = np.diag(factors * np.ones(X.shape[1])) @ W
    penalty = ratio * cp.sum(cp.abs(coef)) + (1 - ratio) * cp.sum_squares(coef) / 2
    problem = cp.Problem(cp.Minimize(C * weight @ losses + penalty))
    return problem.solve(solver=cp.CLARABEL, canon_backend=cp.SCIPY_CANON_BACKEND)


@parametrize_with_checks([LogisticRegression(l1_ratio=1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ratio", [0.3, 1])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("unit", "intercept"), [(1, True), (1, False), (1e10, True), (1e40, True)])
def test_bounds_bracket_cvxpy_from_any_point(ratio, classes, unit, intercept):
    Z, y, weight = classification(1, classes=classes)
    units = np.array([unit, 1, 1, 1])
    optimum = cvxpy_optimum(Z, y, weight, 0.2, ratio, intercept, 1 / units)
    options = {"C": 0.2, "l1_ratio": ratio, "fit_intercept": intercept}
    model = LogisticRegression(**options).fit(Z * units, y, weight)
    assert brackets(model.certificate_, optimum)
    problem = problem_of(model, Z * units, y, weight)
    r = np.random.default_rng(0)
    for size in (1e-4, 1e-2, 1, 100):
        coef = model.coef_ + size * r.normal(size=model.coef_.shape) / units
        point = coef, model.intercept_ + intercept * size * r.normal(size=len(coef))
        assert brackets(problem.check(point, 1e-9).certificate, optimum)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"solver": "saga", "l1_ratio": 1}),
        (3, {"solver": "saga", "l1_ratio": 0.5}),
        (2, {"solver": "liblinear", "l1_ratio": 1, "intercept_scaling": 3}),
    ],
)
def test_matches_scikit_learn_with_the_same_zeros(classes, options):
    X, y, weight = classification(0, d=8, classes=classes)
    options = {"C": 0.1, "tol": 1e-9, "max_iter": 10_000, "random_state": 0, **options}
    ours = LogisticRegression(**options).fit(X + 1, y, weight)
    peer = linear_model.LogisticRegression(**options).fit(X + 1, y, weight)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(ours.coef_ == 0, peer.coef_ == 0)
    assert 0 < ours.certificate_.details["nonzero"] < ours.coef_.size


@pytest.mark.parametrize("C", [1e-6, 1, 1e6])
@pytest.mark.parametrize("ratio", [0.5, 1])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_raw_data_is_certified(load, ratio, C):
    assert LogisticRegression(C=C, l1_ratio=ratio).fit(*load(return_X_y=True)).certificate_.ok


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_copies_constants_and_offsets_change_no_lasso_objective(classes):
    X, y, _ = classification(0, classes=classes)
    plain = LogisticRegression(penalty="l1").fit(X, y).certificate_.primal
    model = LogisticRegression(penalty="l1").fit(np.c_[X, X[:, :2], np.ones(len(X))] + 1e7, y)
    assert model.certificate_.primal == pytest.approx(plain, rel=1e-7)
    assert not model.coef_[:, -1].any()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("ratio", [0.5, 1])
def test_sparse_data_and_the_route_without_a_hessian(classes, ratio, monkeypatch):
    r = np.random.default_rng(0)
    X = sparse.random_array((200, 2000), density=0.01, rng=r, format="csr")
    y, model = r.integers(classes, size=200), LogisticRegression(C=10, l1_ratio=ratio)
    expected = model.fit(X.toarray(), y).certificate_.primal
    assert model.fit(X, y).certificate_.primal == pytest.approx(expected)
    monkeypatch.setattr("tightfit.linear.glm.solver._MOST_DIRECT_SPARSE", 0)
    assert model.fit(X, y).certificate_.primal == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("unit", [1, 1e15])
def test_edits_and_other_data_are_refuted(classes, unit):
    X, y, weight = classification(0, classes=classes)
    X = X * [unit, 1, 1, 1]
    model = LogisticRegression(l1_ratio=1).fit(X, y)
    assert verify(model, X[::-1], y[::-1]).ok
    assert verify(model, X[:50], y[:50]).status == "refuted"
    assert verify(model, X[y > 0], y[y > 0]).status == "refuted"
    assert verify(model, X, y, sample_weight=weight).status == "refuted"
    model.coef_[0, 0] += 0.02 / unit
    assert verify(model, X, y).status == "refuted"
    assert verify(model, X, y, tol=0.01).ok
    model.coef_[0, 0] = np.nan
    assert verify(model, X, y).status == "refuted"


def test_an_early_stop_warns_and_a_warm_start_finishes():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(NotCertifiedWarning, match="raise max_iter"):
        model = LogisticRegression(l1_ratio=1, max_iter=4, warm_start=True).fit(X, y)
    cold = LogisticRegression(l1_ratio=1).fit(X, y)
    assert model.set_params(max_iter=None).fit(X, y).n_iter_ < cold.n_iter_


def test_penalty_overrides_l1_ratio_aloud():
    X, y, _ = classification(0)
    with pytest.warns(UserWarning, match="overrides l1_ratio"):
        model = LogisticRegression("l2", l1_ratio=0.5).fit(X, y)
    np.testing.assert_array_equal(model.coef_, LogisticRegression().fit(X, y).coef_)


def test_a_sparsified_model_predicts_verifies_and_saves(tmp_path):
    X, y, _ = classification(0, d=20, classes=3)
    model = LogisticRegression(l1_ratio=1, C=0.3).fit(X, y)
    coef, expected = model.coef_, model.predict_proba(X)
    save(model.sparsify(), tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), expected)
    assert verify(loaded, X, y).ok
    assert loaded.coef_.nnz == np.count_nonzero(coef)
    np.testing.assert_array_equal(loaded.densify().coef_, coef)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_column_at_every_order_of_magnitude(classes):
    X, y, _ = classification(0, n=150, d=20, classes=classes)
    assert LogisticRegression(l1_ratio=1).fit(X * 10.0 ** np.arange(20), y).certificate_.ok
