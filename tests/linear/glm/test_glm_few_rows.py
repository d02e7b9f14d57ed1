"""Classifiers on data with so many columns that they can fit every row."""

import numpy as np
import pytest
from scipy import optimize, sparse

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
