"""The checkers share their sums with the fit, so only an allowance keeps the error of those sums
from being certified. Each test asks for half of the exact misfit.
"""

from contextlib import nullcontext
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from tests.bayes.labelled_rows import LDA, QDA, blobs
from tightfit import BernoulliNB, GaussianNB, MultinomialNB, NotCertifiedWarning, verify

exact = np.vectorize(Fraction, otypes=[object])


def nearly_dependent():
    X, y = blobs(n=40, d=2, classes=2)
    return X @ [[1, 1], [0, 1e-3]], y


def exact_moments(X):
    mean = exact(X).sum(axis=0) / len(X)
    return mean, (exact(X) - mean).T @ (exact(X) - mean)


def test_ldas_covariance():
    X, y = nearly_dependent()
    model = LDA().fit(X, y)
    (first, S0), (second, S1) = (exact_moments(X[y == k]) for k in (0, 1))
    (a, b), (_, c) = covariance = (S0 + S1) / len(X)
    wanted = np.array([[c, -b], [-b, a]]) @ (second - first) / (a * c - b * b)
    error = exact(model.coef_[0]) - wanted
    misfit = float(error @ covariance @ error / max(wanted @ covariance @ wanted, 1)) ** 0.5
    assert model.certificate_.value < misfit / 2
    assert verify(model, X, y, tol=misfit / 2).status == "undecided"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ridge", [0, 1e-300], ids=["from the rows", "from the covariance"])
def test_lda_with_a_floored_direction_beside_a_narrow_one(seed, ridge):
    rng, y, tol = np.random.default_rng(seed), np.arange(20) % 2, 3e-7
    X = rng.normal(size=(20, 3)) * [1, 5e-4, 0] + y[:, None] * [1, 2e-3, 3e-6]
    X = X @ rng.normal(size=(3, 3))
    with pytest.warns(NotCertifiedWarning) if ridge else nullcontext():
        model = LDA(tol=tol, ridge=ridge).fit(X, y)
    (first, S0), (second, S1) = (exact_moments(X[y == k]) for k in (0, 1))
    with mpmath.workdps(50):
        covariance = mpmath.matrix((S0 + S1) / len(X))
        units = mpmath.diag([covariance[j, j] ** -0.5 for j in range(3)])
        values, vectors = mpmath.eigsy(units * covariance * units)
        W = units * vectors * mpmath.diag([max(value, tol**2) ** -0.5 for value in values])
        wanted = W.T * mpmath.matrix(second - first)
        error = W**-1 * mpmath.matrix(model.coef_[0]) - wanted
        misfit = float(mpmath.norm(error) / mpmath.norm(wanted))
    assert ridge or misfit < 1e-6
    assert verify(model, X, y, tol=misfit / 2).status == "undecided"


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_lda_beside_a_row_of_missing_value_codes(load):
    X, y = load(return_X_y=True)
    X[3] = -99999
    model = LDA(store_covariance=True).fit(X, y)
    assert model.score(X, y) >= LinearDiscriminantAnalysis().fit(X, y).score(X, y)
    assert verify(model, X[::-1], y[::-1]).ok
    model.coef_ *= 1 + 1e-4
    assert verify(model, X, y).status == "refuted"


def test_qdas_covariances():
    X, y = nearly_dependent()
    model, misfit = QDA().fit(X, y), 0
    for k in (0, 1):
        M = exact(model.rotations_[k] / np.sqrt(model.scalings_[k]))
        whitened = M.T @ exact_moments(X[y == k])[1] @ M / int(np.sum(y == k))
        misfit = max(misfit, float(abs(whitened - exact(np.eye(2))).max()))
    assert model.certificate_.value < misfit / 2
    assert verify(model, X, y, tol=misfit / 2).status == "undecided"


def test_a_long_sum_of_weights():
    y = np.arange(400_000) % 4 == 0
    X, weight = np.ones((len(y), 1)), np.full(len(y), 0.1)
    model = MultinomialNB().fit(X, y, weight)
    misfit = abs(np.exp(model.class_log_prior_[1]) / 0.25 - 1)
    assert model.certificate_.value < 1e-12 < misfit / 2
    assert verify(model, X, y, sample_weight=weight, tol=misfit / 2).status == "undecided"


def test_a_later_batch_keeps_the_count_of_zeros_beside_a_huge_weight():
    X, y, weight = np.array([[1], [0], [1], [0]]), np.array([0, 0, 1, 1]), [1e15, 5, 1, 1]
    model = BernoulliNB().fit(X, y, weight).partial_fit(X[2:], y[2:])
    assert -np.expm1(model.feature_log_prob_[0, 0]) == pytest.approx(6e-15, rel=1e-9, abs=0)


def test_a_rare_zero_among_large_sparse_values_keeps_its_weight():
    X, y = blobs(n=200, d=2, classes=2)
    X, weight = X + 1e7, np.ones(200)
    X[0], weight[0] = 0, 1e-11
    model, twin = (GaussianNB().fit(rows, y, weight) for rows in (sparse.csr_array(X), X))
    np.testing.assert_allclose(model.var_, twin.var_, rtol=1e-10)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 5])
def test_a_float32_value_does_not_pass_the_threshold_that_it_stands_for(form, classes):
    X, y = np.random.default_rng(0).integers(0, 3, (60, 4)) / 10, np.arange(60) % classes
    rows, twin = form(X.astype(np.float32)), BernoulliNB(binarize=0.1).fit(X, y)
    model = BernoulliNB(binarize=0.1).fit(rows, y)
    np.testing.assert_array_equal(model.feature_count_, twin.feature_count_)
    np.testing.assert_allclose(model.predict_proba(rows), twin.predict_proba(X))
