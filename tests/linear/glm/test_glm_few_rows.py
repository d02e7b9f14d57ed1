"""Classifiers on data with so many columns that they can fit every row."""

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.metrics import log_loss

from tightfit import LinearSVC, LogisticRegression, NotCertifiedWarning


def raw_counts(n_classes=2, n=60, d=400):
    r = np.random.default_rng(0)
    X = np.exp(r.normal(size=(n, d)) + 2 * r.normal(size=d) + 4).round()
    return X, np.arange(n) % n_classes


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_separation_is_found_in_a_few_steps(n_classes, form):
    X, y = raw_counts(n_classes)
    with pytest.warns(NotCertifiedWarning, match="separable"):
        model = LogisticRegression(C=np.inf).fit(form(X), y)
    assert model.certificate_.details["separation"] == "complete"
    assert model.n_iter_[0] < 15
    assert model.predict_proba(X)[np.arange(len(y)), y].min() > 0.98


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_separated_word_counts_predict_new_rows_as_well_as_scikit_learn(form):
    r = np.random.default_rng(0)
    X = r.poisson(8 / np.arange(1, 501) ** 0.9, size=(2200, 500)).astype(float)
    scores = X @ r.normal(size=500)
    y = scores > np.median(scores)
    with pytest.warns(NotCertifiedWarning, match="separable"):
        model = LogisticRegression(C=np.inf).fit(form(X[:200]), y[:200])
    peer = linear_model.LogisticRegression(C=np.inf).fit(X[:200], y[:200])
    X, y = X[200:], y[200:]
    assert model.score(X, y) > peer.score(X, y) - 0.03
    assert log_loss(y, model.predict_proba(X)) < log_loss(y, peer.predict_proba(X))


def test_one_row_with_both_labels_is_not_separable():
    X, y = raw_counts(n=30, d=210)
    X[1] = X[0]
    with pytest.warns(NotCertifiedWarning, match="no optimum"):
        found = LogisticRegression(C=np.inf).fit(X, y).certificate_
    assert found.details["separation"] == "quasi-complete"
    assert found.primal == pytest.approx(2 * np.log(2))


def test_overlapping_classes_still_reach_their_optimum():
    r = np.random.default_rng(0)
    X, y = r.normal(size=(700, 160)), r.integers(2, size=700)
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert model.certificate_.status == "certified"
    assert np.abs((model.predict_proba(X)[:, 1] - y) @ X).max() < 1e-4


def test_a_light_l1_penalty_gives_the_hard_margin_machine():
    X, y = raw_counts()
    model = LinearSVC(penalty="l1", fit_intercept=False).fit(X, y)
    assert model.certificate_.status == "certified"
    signed = (2 * y - 1)[:, None] * np.hstack([X, -X])
    least = optimize.linprog(np.ones(signed.shape[1]), -signed, -np.ones(len(y))).fun
    assert np.abs(model.coef_).sum() == pytest.approx(least, rel=1e-3)
    assert np.count_nonzero(model.coef_) <= len(y)
