import mpmath
import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.model_selection import ShuffleSplit
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from tests.linear.oracles import regression
from tightfit import Ridge, RidgeCV, verify
from tightfit.core import memory

ALPHAS = [1e-3, 0.3, 4, 100]
close = np.testing.assert_allclose


def exact_errors(X, y, alpha):
    """Leave-one-out errors by the hat matrix, in 80 digits."""
    with mpmath.workdps(80):
        A, target = mpmath.matrix(np.c_[X, np.ones(len(X))].tolist()), mpmath.matrix(y.tolist())
        hat = A * (A.T * A + mpmath.diag([alpha] * X.shape[1] + [0])) ** -1 * A.T
        residual = target - hat * target
        return np.array([float(residual[i] / (1 - hat[i, i])) for i in range(len(y))])


@pytest.mark.parametrize("shape", [(14, 4), (9, 20)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_equals_refitting_without_each_whole_row(shape, form, intercept):
    X, y, weight = regression(0, *shape)
    X[X < -0.2], weight[2] = 0, 0
    model = RidgeCV(ALPHAS[1:3], fit_intercept=intercept, store_cv_results=True)
    model.fit(form(X), y, weight)
    for row in range(len(y)):
        less = weight * (np.arange(len(y)) != row)
        for alpha, found in zip(model.alphas, model.cv_results_[row], strict=True):
            peer = linear_model.Ridge(alpha, fit_intercept=intercept).fit(X, y, less)
            close(found, weight[row] * (peer.predict(X)[row] - y[row]) ** 2, rtol=1e-9)


def awkward(kind, X):
    if "units" in kind:
        X *= 10.0 ** np.resize([9, -6, 0, 5], X.shape[1])
    if "offset" in kind:
        X[:, 2] += 1e9
    if "copy" in kind:
        X[:, 1] = 2 * X[:, 0]
    if "near" in kind:
        X[:, 1] = X[:, 0] + 1e-12 * X[:, 1]
    if "alone" in kind:
        X[np.arange(len(X)) != 3, 0] = 0
    if "outlier" in kind:
        X[3, 2] = 1e7
    if "twins" in kind:
        X[5] = X[6]
    return X


@pytest.mark.parametrize("shape", [(16, 4), (8, 12)])
@pytest.mark.parametrize(
    "kind",
    ["units", "offset", "copy units", "near", "alone", "alone units", "outlier", "twins units"],
)
def test_errors_hold_against_80_digits_on_awkward_data(shape, kind):
    X, y, _ = regression(1, *shape)
    X = awkward(kind, X)
    # Beside copies in units of 1e9, a smaller penalty is lost to rounding and cannot be certified.
    model = RidgeCV([1e-3 if "copy" in kind else 1e-9, 1], store_cv_results=True).fit(X, y)
    for alpha, found in zip(model.alphas, model.cv_results_.T, strict=True):
        close(np.sqrt(found), np.abs(exact_errors(X, y, alpha)), rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"store_cv_results": True},
        {"store_cv_results": True, "alpha_per_target": True},
        {"store_cv_results": True, "scoring": "neg_mean_absolute_error"},
        {"store_cv_results": True, "scoring": "r2", "alpha_per_target": True},
        {"scoring": lambda model, X, y: -np.abs(model.predict(X) - y).max()},
        {"cv": 3},
        {"cv": ShuffleSplit(2, random_state=0), "scoring": "neg_mean_squared_error"},
    ],
)
@pytest.mark.parametrize("targets", [1, 3])
def test_matches_scikit_learn(options, targets):
    X, y, _ = regression(0, 30, 8)
    y = np.c_[y, X[:, 0], np.sin(100 * y)][:, :targets]
    y = y if "alpha_per_target" in options else y.squeeze()
    ours, peer = (kind(ALPHAS, **options).fit(X, y) for kind in (RidgeCV, linear_model.RidgeCV))
    close(ours.best_score_, peer.best_score_)
    for name in ["alpha_", "coef_", "intercept_", "cv_results_"]:
        close(getattr(ours, name, 0), getattr(peer, name, 0), rtol=1e-7, atol=1e-12, strict=True)
    assert verify(ours, X, y).ok


def test_weighted_folds_match_scikit_learn():
    X, y, weight = regression(0, 30, 8)
    ours, peer = (kind(ALPHAS, cv=4).fit(X, y, weight) for kind in (RidgeCV, linear_model.RidgeCV))
    close([ours.alpha_, ours.best_score_], [peer.alpha_, peer.best_score_])


def test_a_weight_of_two_leaves_no_copy_in():
    X, y = load_diabetes(return_X_y=True)
    X = PolynomialFeatures(2, include_bias=False).fit_transform(X)
    X = StandardScaler().fit(X[:100]).transform(X)
    alphas = np.logspace(-3, 6, 19)
    model = RidgeCV(alphas).fit(X[:100], y[:100], np.full(100, 2))
    assert model.alpha_ == pytest.approx(2 * RidgeCV(alphas / 2).fit(X[:100], y[:100]).alpha_)
    assert model.score(X[100:], y[100:]) == pytest.approx(0.4214, abs=1e-4)


def test_the_certificate_is_that_of_the_chosen_alpha():
    X, y, _ = regression(0)
    model = RidgeCV(ALPHAS).fit(X, y)
    plain = Ridge(model.alpha_).fit(X, y).certificate_
    assert str(model.certificate_) == f"{plain} Not covered: the choice of alpha."
    model.alpha_ = 100.0
    assert verify(model, X, y).status == "refuted"


def test_nothing_to_learn():
    X, y, _ = regression(0)
    assert RidgeCV().fit(X, np.full(60, 0.1)).best_score_ == 0
    close(RidgeCV().fit(0 * X, y).best_score_, -y.var() * (60 / 59) ** 2)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"alphas": [1, 0]}, "alphas"),
        ({"alphas": []}, "alphas"),
        ({"alphas": [-1], "cv": 3}, "alphas"),
        ({"cv": 3, "store_cv_results": True}, "store_cv_results"),
        ({"cv": 3, "alpha_per_target": True}, "alpha_per_target"),
        ({"cv": []}, "cv"),
        ({"gcv_mode": "qr"}, "gcv_mode"),
        ({"scoring": ["r2"]}, "scoring"),
        ({"scoring": lambda *_: np.nan}, "NaN"),
    ],
)
def test_bad_parameters_are_named(bad, message):
    with pytest.raises(ValueError, match=message):
        RidgeCV(**bad).fit(*regression(0)[:2])


def test_a_decomposition_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 10_000)
    with pytest.raises(MemoryError, match="cv=5"):
        RidgeCV().fit(*regression(0, 30, 20))
