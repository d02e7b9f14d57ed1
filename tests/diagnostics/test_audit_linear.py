"""Audits of scikit-learn's linear models: tight fits certify, and loose ones are measured."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model as sk
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tightfit import verify

# scikit-learn 1.10 still takes C, dual and intercept_scaling, but warns of them.
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")
KNOWN = sk.LogisticRegression().get_params()

_r = np.random.default_rng(0)
X = _r.normal(size=(120, 5)) * (_r.random((120, 5)) < 0.7)
VALUES = X @ [1, -2, 0.5, 0, 0] + 1.5 + _r.normal(size=120)
WEIGHT = _r.integers(4, size=120) * 0.7
TIGHT = {"tol": 1e-10, "max_iter": 100_000}
SEARCH = {"Cs": [0.1, 1], "cv": 2, "scoring": "neg_log_loss", "use_legacy_attributes": False}
SEEDED = {**TIGHT, "random_state": 0}
LIBLINEAR = {**SEEDED, "tol": 1e-7, "solver": "liblinear", "intercept_scaling": 0.3}
MODELS = [
    sk.LinearRegression(tol=1e-12),
    sk.Ridge(30, **TIGHT),
    sk.Ridge(30, positive=True, fit_intercept=False, **TIGHT),
    sk.RidgeCV([10.0, 30.0]),
    sk.Lasso(0.1, **TIGHT),
    sk.Lasso(0.1, positive=True, **TIGHT),
    sk.ElasticNet(0.1, l1_ratio=0.3, fit_intercept=False, **TIGHT),
    sk.LassoCV(alphas=[0.1, 0.3], cv=2, **TIGHT),
    sk.ElasticNetCV(l1_ratio=[0.2, 0.7], alphas=[0.1, 0.3], cv=2, **TIGHT),
    sk.LogisticRegression(C=0.3, class_weight="balanced", **TIGHT),
    sk.LogisticRegression(C=np.inf, class_weight={True: 3}, **TIGHT),
    sk.LogisticRegression(class_weight="balanced", **LIBLINEAR),
    sk.LogisticRegression(l1_ratio=1, **LIBLINEAR),
    sk.LogisticRegression(fit_intercept=False, dual=True, **LIBLINEAR),
    sk.LogisticRegression(l1_ratio=0.5, C=0.2, solver="saga", **SEEDED),
    sk.LogisticRegressionCV(l1_ratios=[0], class_weight="balanced", **SEARCH, **TIGHT),
    sk.LogisticRegressionCV(l1_ratios=[1], **SEARCH, **LIBLINEAR),
]


def target(model):
    return VALUES > 1 if is_classifier(model) else VALUES


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_tight_fits_certify_and_edited_ones_do_not(model, weight, form):
    y = target(model)
    fitted = clone(model).fit(form(X), y, sample_weight=weight)
    before = copy.deepcopy(fitted.coef_)
    certificate = verify(fitted, form(X), y, sample_weight=weight)
    assert (certificate.status, certificate.tol) == ("certified", 1e-6)
    np.testing.assert_array_equal(fitted.coef_, before)
    fitted.coef_ = fitted.coef_ * 1.05
    refutation = verify(fitted, form(X), y, sample_weight=weight)
    assert refutation.status == "refuted"
    assert refutation.details["better"] == pytest.approx(certificate.primal, rel=2e-6)
    assert refutation.details["rows"] == (120 if weight is None else np.count_nonzero(weight))


@pytest.mark.parametrize(
    "model", [sk.LinearRegression(positive=True), sk.Ridge(), sk.Lasso(0.1, tol=1e-6), MODELS[9]]
)
def test_float32(model):
    rows, y = X.astype(np.float32), target(model)
    assert verify(clone(model).fit(rows, y), rows, y).ok


@pytest.mark.parametrize(
    "model",
    [
        sk.LinearRegression(),
        sk.Ridge(np.array([1.0, 50.0])),
        sk.RidgeCV(alpha_per_target=True),
        sk.Lasso(0.1, **TIGHT),
    ],
)
def test_several_targets(model):
    Y = np.c_[VALUES, VALUES[::-1]]
    assert verify(model.fit(X, Y), X, Y).ok
    model.coef_[1, 0] += 1
    certificate = verify(model, X, Y)
    assert certificate.details["largest_change"] == pytest.approx(abs(X[:, 0]).max(), rel=1e-3)
    assert certificate.details["changed_predictions"] == np.sum(abs(X[:, 0]) > VALUES.std() / 100)


@pytest.mark.parametrize("settings", [{}, {"solver": "saga", "l1_ratio": 1, "random_state": 0}])
def test_several_classes_in_a_pipeline(settings):
    frame = pd.DataFrame(X, columns=list("abcde"))
    y = np.array(["low", "mid", "high"])[np.digitize(VALUES, [0, 2])]
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, sk.LogisticRegression(**settings, **TIGHT)).fit(frame, y)
    assert verify(pipeline, frame, y).ok
    pipeline[-1].sparsify()
    assert verify(pipeline, frame[::-1], y[::-1]).ok
    assert verify(pipeline, frame[:60], y[:60]).status == "refuted"


def test_saga_on_unscaled_data_is_refuted_with_its_excess():
    rows, y = load_breast_cancer(return_X_y=True)
    loose = sk.LogisticRegression(solver="saga", max_iter=10_000, random_state=0).fit(rows, y)
    best = sk.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(rows, y)
    reached, least = (
        log_loss(y, model.predict_proba(rows), normalize=False) + (model.coef_**2).sum() / 2
        for model in (loose, best)
    )
    changed = np.sum(loose.predict(rows) != best.predict(rows))
    certificate = verify(loose, rows, y)
    assert certificate.status == "refuted"
    assert certificate.details["excess"] == pytest.approx(reached / least - 1, rel=1e-6)
    assert certificate.details["changed_predictions"] == changed
    assert f"{int(100 * (reached / least - 1))}% above the optimum" in str(certificate)
    assert f"{changed} of 569 predictions would change" in str(certificate)
    assert verify(loose, rows, y, tol=0.9).ok


def test_least_squares_that_lost_a_small_column():
    rows, y = X[:, :2] * [1e7, 1], X[:, :2].sum(axis=1)
    model = sk.LinearRegression().fit(rows, y)
    model.coef_[1] = 0
    assert verify(model, rows, y).status == "refuted"


@pytest.mark.parametrize("model", [MODELS[2], MODELS[5], MODELS[9], MODELS[12]])
def test_parameters_that_are_not_numbers_are_refuted(model):
    fitted = clone(model).fit(X, target(model))
    fitted.coef_ = fitted.coef_ * np.nan
    assert verify(fitted, X, target(model)).status == "refuted"


@pytest.mark.skipif("alpha" not in KNOWN, reason="alpha came with scikit-learn 1.10")
def test_alpha_is_read_where_it_replaces_c():
    search = {name: value for name, value in SEARCH.items() if name != "Cs"}
    for model in (
        sk.LogisticRegression(alpha=30, **TIGHT),
        sk.LogisticRegression(alpha=0, **TIGHT),
        sk.LogisticRegressionCV(alphas=[30, 3], l1_ratios=[0], **search, **TIGHT),
        sk.PoissonRegressor(alpha=0.05, l1_ratio=0.5, **TIGHT),
    ):
        assert verify(model.fit(X, VALUES > 1), X, VALUES > 1).ok


@pytest.mark.skipif("penalty" not in KNOWN, reason="scikit-learn 1.10 has no penalty")
@pytest.mark.filterwarnings("ignore:'penalty' was deprecated", "ignore:Inconsistent values")
@pytest.mark.parametrize("penalty", ["l1", None])
def test_the_older_penalty_parameter_wins(penalty):
    model = sk.LogisticRegression(penalty, solver="saga", **SEEDED).fit(X, VALUES > 1)
    assert verify(model, X, VALUES > 1).ok


def test_what_cannot_be_named_is_refused():
    class Renamed(sk.Ridge):
        def describe(self):
            return "mine"

    class Clipped(sk.Ridge):
        def predict(self, X):
            return super().predict(X).clip(0)

    assert verify(Renamed().fit(X, VALUES), X, VALUES).ok
    with pytest.raises(TypeError, match="overrides predict"):
        verify(Clipped().fit(X, VALUES), X, VALUES)
    with pytest.raises(TypeError, match=r"no check for .*MultiTaskLasso"):
        verify(sk.MultiTaskLasso().fit(X, X), X, X)
    with pytest.raises(TypeError, match="best_estimator_"):
        verify(GridSearchCV(sk.Ridge(), {"alpha": [1]}).fit(X, VALUES), X, VALUES)
    with pytest.raises(NotFittedError):
        verify(sk.Ridge(), X, VALUES)
    averaged = sk.LogisticRegressionCV(l1_ratios=[0], refit=False, **SEARCH).fit(X, VALUES > 1)
    with pytest.raises(ValueError, match="refit=False"):
        verify(averaged, X, VALUES > 1)


@pytest.mark.parametrize("y", [VALUES[:20], np.full(20, 0.1) + 0.2], ids=["wide", "constant"])
def test_a_perfect_fit_is_not_refuted_for_its_rounding(y):
    wide = np.random.default_rng(1).normal(size=(20, 50))
    model = sk.LinearRegression().fit(wide, y)
    model.intercept_ = np.nextafter(model.intercept_, np.inf)
    assert verify(model, wide, y).ok
    model.intercept_ += 1e-10
    assert verify(model, wide, y).status == "refuted"


def test_a_bad_target_is_named_beside_one_in_large_units():
    Y = np.c_[1e6 * VALUES, VALUES]
    model = sk.Ridge().fit(X, Y)
    model.coef_[1, 0] += 5
    assert "number 1 has the widest gap, 0.9" in str(verify(model, X, Y))


def test_an_audit_says_what_it_is_about():
    text = str(verify(sk.LassoCV(alphas=[0.25], cv=2, **TIGHT).fit(X, VALUES), X, VALUES))
    assert "L1 penalty with alpha=0.25; 120 rows, fingerprint" in text
    assert "Not covered: the choice of alpha." in text


def test_dependent_columns_keep_their_names():
    frame = pd.DataFrame({"metres": X[:, 0], "age": X[:, 1], "feet": X[:, 0] / 0.3048})
    assert "'metres', 'feet'" in str(
        verify(sk.LinearRegression().fit(frame, VALUES), frame, VALUES)
    )


def test_a_class_without_weight_is_given_as_the_reason():
    y = np.digitize(VALUES, [0, 2])
    model = sk.LogisticRegression(**TIGHT).fit(X, y, 1.0 * (y > 0))
    certificate = verify(model, X, y, sample_weight=1.0 * (y > 0))
    assert not certificate.ok
    assert "A class has no rows" in str(certificate)
