"""What LinearRegression, RidgeCV and BayesianRidge all promise."""

import tracemalloc
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.linear.oracles import regression
from tightfit import BayesianRidge, LinearRegression, RidgeCV, load, save, verify

each_model = pytest.mark.parametrize("kind", [LinearRegression, RidgeCV, BayesianRidge])


@parametrize_with_checks([LinearRegression(), RidgeCV(), BayesianRidge()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_model
def test_weights_are_repeats_and_zero_is_absent(kind):
    X, y, _ = regression(0)
    counts = np.random.default_rng(0).integers(4, size=len(y))
    wild = np.where(counts[:, None] > 0, X, 1e300)
    make = partial(RidgeCV, [3.0]) if kind is RidgeCV else kind
    repeated = make().fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(make().fit(wild, y, counts).coef_, repeated.coef_, rtol=1e-10)


@each_model
def test_threads_change_nothing_and_float32_is_not_copied(kind):
    X, y, _ = regression(0, 60_000, 100)
    X = X.astype(np.float32)
    threaded = kind(n_jobs=3).fit(X, y)
    tracemalloc.start()
    try:
        serial = kind(n_jobs=1).fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(serial.coef_, threaded.coef_)


@each_model
def test_a_loaded_model_verifies_and_a_damaged_one_is_refused(kind, tmp_path):
    X, y, _ = regression(0)
    save(kind().fit(pl.DataFrame(X), y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert verify(loaded, pl.DataFrame(X), y).ok
    loaded.coef_ = loaded.coef_[:2]
    with pytest.raises(ValueError, match="coef_ has shape"):
        loaded._check_state()


@each_model
def test_verbose_shows_the_verdict(kind, capsys):
    kind(verbose=True).fit(*regression(0))
    assert "Certified" in capsys.readouterr().err
