"""What both linear estimators promise, and what they must not notice."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.linear.oracles import classification
from tightfit import LogisticRegression, Ridge, load, save, verify

PENALISED = [Ridge(), Ridge(positive=True), LogisticRegression(class_weight="balanced")]
UNPENALISED = [Ridge(0), LogisticRegression(C=np.inf)]
seeds = st.integers(0, 10_000)


def scores(model, X, y, weight=None, at=None):
    model = clone(model).fit(X, y, weight)
    return getattr(model, "decision_function", model.predict)(X if at is None else at)


@parametrize_with_checks([Ridge(), LogisticRegression()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@given(seeds, st.sampled_from(PENALISED + UNPENALISED))
def test_row_order_and_offsets(seed, model):
    X, y, weight = classification(seed, classes=3)
    r = np.random.default_rng(seed)
    order, offsets = r.permutation(len(y)), 10 ** r.uniform(0, 8, 4)
    moved = scores(model, X[order] + offsets, y[order], weight[order], X + offsets)
    np.testing.assert_allclose(moved, scores(model, X, y, weight), atol=1e-5)


@given(seeds, st.sampled_from(UNPENALISED))
def test_column_units(seed, model):
    X, y, _ = classification(seed, classes=3)
    units = 10 ** np.random.default_rng(seed).uniform(-30, 30, 4)
    np.testing.assert_allclose(scores(model, X * units, y), scores(model, X, y), atol=1e-7)


@given(seeds, st.sampled_from(PENALISED + UNPENALISED))
def test_weights_are_repeats_and_zero_is_absent(seed, model):
    X, y, _ = classification(seed, n=150, classes=3)
    counts = np.random.default_rng(seed).integers(4, size=len(y))
    repeated = scores(model, X.repeat(counts, axis=0), y.repeat(counts), at=X)
    wild = np.where(counts[:, None] > 0, X, 1e300)
    np.testing.assert_allclose(scores(model, wild, y, counts, X), repeated, atol=1e-7)


@pytest.mark.parametrize("kind", [Ridge, LogisticRegression])
def test_thread_count(kind):
    X, y, _ = classification(0, n=20_000, d=80, classes=3)
    one, three = (kind(n_jobs=count).fit(X, y) for count in (1, 3))
    np.testing.assert_array_equal(one.coef_, three.coef_)


@pytest.mark.parametrize("kind", [Ridge, LogisticRegression])
def test_float32_is_not_copied_to_float64(kind):
    X, y, _ = classification(0, n=60_000, d=100)
    X = X.astype(np.float32)
    kind().fit(X[:100], y[:100])
    tracemalloc.start()
    try:
        kind(n_jobs=1).fit(X, y).predict(X)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * X.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", PENALISED + UNPENALISED)
@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, sparse.coo_array])
def test_other_containers_round_trip(model, form, tmp_path):
    X, y, _ = classification(0, classes=3)
    fitted = clone(model).fit(form(X), y)
    save(fitted, tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(form(X)), fitted.predict(form(X)))
    np.testing.assert_allclose(loaded.coef_, clone(model).fit(X, y).coef_, atol=1e-8)
    assert verify(loaded, form(X), y).ok


@pytest.mark.parametrize("kind", [Ridge, LogisticRegression])
def test_parameters_of_the_wrong_shape_never_reach_compiled_code(kind):
    X, y, _ = classification(0)
    model = kind().fit(X, y)
    model.coef_ = model.coef_[..., :2]
    with pytest.raises(ValueError, match="coef_ has shape"):
        model._check_state()
    with pytest.raises(ValueError, match="coef_ has shape"):
        verify(model, X, y)


@pytest.mark.parametrize("kind", [Ridge, LogisticRegression])
def test_verbose_shows_progress_and_the_verdict(kind, capsys):
    kind().fit(*classification(0))
    assert not capsys.readouterr().err
    kind(verbose=True).fit(*classification(0))
    first, *_, last = capsys.readouterr().err.splitlines()
    assert "objective" in first
    assert "Certified" in last
