import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.kernel.oracles import FORMULAS, noisy_classes
from tightfit import verify

TIGHT = [
    svm.SVC(tol=1e-8, class_weight="balanced"),
    svm.SVC(tol=1e-8, kernel="linear"),
    svm.SVC(tol=1e-8, kernel="poly", coef0=1),
    svm.SVR(tol=1e-8),
    svm.SVR(tol=1e-8, kernel="linear"),
    svm.LinearSVC(tol=1e-8, class_weight={0: 2}, intercept_scaling=3),
    svm.LinearSVC(tol=1e-8, loss="hinge", max_iter=10**6, random_state=0),
    svm.LinearSVC(tol=1e-8, fit_intercept=False, class_weight="balanced"),
]


@pytest.mark.parametrize("model", TIGHT, ids=repr)
@pytest.mark.parametrize(
    ("n_classes", "form"),
    [(2, sparse.csr_matrix), (3, np.asarray), (3, lambda X: pd.DataFrame(X, columns=list("abc")))],
)
def test_tight_fits_are_certified_and_not_on_other_weights(model, n_classes, form):
    X, y = noisy_classes(0, n_classes=n_classes)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model.fit(form(X), y, sample_weight=weight)
    assert verify(model, form(X[::-1]), y[::-1], sample_weight=weight[::-1], tol=1e-6).ok
    found = verify(model, form(X), y, sample_weight=weight**3)
    assert found.status == "refuted"
    assert found.details["excess"] > 1e-4
    assert "would change" in str(found)


def test_default_fits_are_judged_at_the_tolerance_of_svms():
    X, y = load_breast_cancer(return_X_y=True)
    found = verify(make_pipeline(StandardScaler(), svm.SVC(tol=1e-4)).fit(X, y), X, y)
    assert (found.status, found.tol) == ("certified", 1e-4)


def test_libsvm_on_raw_breast_cancer_is_two_percent_off():
    X, y = load_breast_cancer(return_X_y=True)
    found = verify(svm.SVC(kernel="linear").fit(X, y), X, y)
    assert found.status == "refuted"
    assert 0.001 < found.details["excess"] < 0.05


def test_given_kernels():
    X, y = noisy_classes(1)
    K = FORMULAS["rbf"](X, X)
    assert verify(svm.SVC(kernel="precomputed", tol=1e-8).fit(K, y), K, y).ok
    assert verify(svm.SVC(kernel=FORMULAS["rbf"], tol=1e-8).fit(X, y), X, y).ok
    assert verify(svm.SVC(kernel="sigmoid").fit(X, y), X, y).status == "estimate"


def test_a_model_whose_attributes_do_not_describe_it_is_never_certified():
    X, y = noisy_classes(2)
    model = svm.SVC(tol=1e-8).fit(X, y)
    model._intercept_ = model._intercept_ + 0.5
    with pytest.raises(ValueError, match="do not follow"):
        verify(model, X, y)


def test_libsvms_dropped_class_is_named():
    X, y = np.arange(9.0)[:, None], np.arange(9) // 3
    with warnings.catch_warnings(action="ignore"):
        model = svm.SVC(kernel="linear").fit(X, y, sample_weight=1.0 * (y > 0))
    with pytest.raises(ValueError, match="dropped a class"):
        verify(model, X, y, sample_weight=1.0 * (y > 0))


def test_other_objectives_are_refused():
    X, y = noisy_classes(3)
    with pytest.raises(ValueError, match="penalty='l2'"):
        verify(svm.LinearSVC(penalty="l1").fit(X, y), X, y)
    with pytest.raises(TypeError, match="no check"):
        verify(svm.NuSVC().fit(X, y), X, y)
