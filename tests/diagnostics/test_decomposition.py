"""`bias_variance` against closed forms."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeRegressor

from tightfit import LogisticRegression, bias_variance

_r = np.random.default_rng(0)
X = _r.normal(size=(60, 5))
F = X @ [1, -1, 0.5, 0, 2]
Y = F + _r.normal(size=60)


def assert_near(result, **expected):
    for name, value in expected.items():
        assert np.all(abs(getattr(result, name) - value) <= 3.5 * result.stderr[name] + 1e-12), name


@pytest.mark.parametrize("noise_variance", [1.0, None])
def test_a_sweep_matches_ridges_closed_form(noise_variance):
    alphas = [0.1, 10, 100]
    result = bias_variance(
        Ridge(fit_intercept=False),
        X,
        Y,
        truth=F,
        noise_variance=noise_variance,
        param_name="alpha",
        param_range=alphas,
        n_rounds=300,
        random_state=0,
    )
    noise = np.ones(60) if noise_variance else (Y - F) ** 2
    hats = np.array([X @ np.linalg.solve(X.T @ X + a * np.eye(5), X.T) for a in alphas])
    bias, variance = ((hats @ F - F) ** 2).mean(axis=1), (hats**2 @ noise).mean(axis=1)
    assert_near(result, bias_squared=bias, variance=variance, noise=noise.mean())
    assert (result.stderr["variance"] < 0.06 * variance).all()
    np.testing.assert_allclose(result.error, result.bias_squared + result.variance + result.noise)
    assert result.best == 0.1


def test_standard_errors_match_the_spread_between_runs():
    options = {"truth": F, "noise_variance": 4.0, "n_rounds": 30}
    runs = [bias_variance(DummyRegressor(), X, Y, random_state=s, **options) for s in range(50)]
    spread = np.std([run.variance for run in runs])
    assert np.mean([run.stderr["variance"] for run in runs]) == pytest.approx(spread, rel=0.3)
    assert np.mean([run.variance for run in runs]) == pytest.approx(4 / 60, abs=spread / 2)


def test_without_the_truth_bias_and_noise_are_one_figure():
    test = {"X_test": X[40:], "y_test": Y[40:], "random_state": 0}
    result = bias_variance(DummyRegressor(), X[:40], Y[:40], **test)
    assert result.bias_squared is result.noise is None
    assert "cannot be told from bias" in str(result)
    assert_near(result, variance=Y[:40].var() / 40)
    assert result.bias_plus_noise == pytest.approx(((Y[40:] - Y[:40].mean()) ** 2).mean(), rel=0.02)


@pytest.mark.parametrize("resample", ["rows", "targets"])
def test_repeated_targets_reveal_the_noise(resample):
    r = np.random.default_rng(1)
    f = r.normal(size=(8000, 1))
    zero = DummyRegressor(strategy="constant", constant=0)
    options = {"repeated": True, "resample": resample, "n_rounds": 5, "random_state": 0}
    result = bias_variance(zero, f, f + 2 * r.normal(size=(8000, 3)), **options)
    assert_near(result, noise=4, bias_squared=1, variance=0)
    assert result.stderr["bias_squared"] < 0.1


def test_one_neighbour_has_no_bias_and_the_error_of_two_coin_tosses():
    chances = np.where(F[:, None] > 0, [0.2, 0.8], [0.8, 0.2])
    y = np.where(F > 0, "up", "down")
    result = bias_variance(KNeighborsClassifier(1), X, y, truth=chances, random_state=0)
    assert_near(result, error=2 * 0.8 * 0.2, noise=0.2, bias_squared=0, variance=0.2)
    assert result.error == pytest.approx(result.bias_squared + result.net_variance + result.noise)


def test_zero_one_bias_from_true_labels_or_repeats():
    y, guess = (F > -1).astype(int), DummyClassifier(strategy="constant", constant=1)
    options = {"X_test": X, "n_rounds": 5, "random_state": 0}
    known = bias_variance(guess, X, y, y_test=y, truth=lambda _: y, **options)
    assert (known.bias_squared, known.noise) == pytest.approx((1 - y.mean(), 0))
    repeats = np.c_[y, y, y, 1 - y]
    seen = bias_variance(guess, X, repeats, y_test=repeats, repeated=True, **options)
    assert (seen.bias_squared, seen.noise) == pytest.approx(((1 - y.mean()) / 2, 0.25))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, sparse.coo_array, np.ndarray.tolist])
def test_containers_and_seeds(form):
    first, second = (
        bias_variance(ExtraTreeRegressor(), rows, Y, n_rounds=4, random_state=0)
        for rows in (form(X), form(X))
    )
    assert first.error == second.error
    assert first.variance > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.c_[Y, Y]}, "repeated=True"),
        ({"X_test": X}, "together"),
        ({"noise_variance": 1}, "needs truth"),
        ({"resample": "targets"}, "needs true values"),
        ({"param_name": "alpha"}, "param_range"),
        ({"test_size": 1}, "test_size"),
        ({"truth": F[:9]}, "inconsistent"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        bias_variance(Ridge(), X, **{"y": Y, **options})


@pytest.mark.parametrize("truth", [None, F])
def test_a_precomputed_kernel_gives_the_figures_of_its_rows(truth):
    options = {"truth": truth, "n_rounds": 5, "random_state": 0}
    found = bias_variance(KernelRidge(kernel="precomputed"), X @ X.T, Y, **options)
    expected = bias_variance(KernelRidge(), X, Y, **options)
    np.testing.assert_allclose([found.error, found.variance], [expected.error, expected.variance])
    with pytest.raises(ValueError, match="must be square"):
        bias_variance(KernelRidge(kernel="precomputed"), X, Y, **options)


def test_a_classifier_that_never_errs_has_an_error_of_exactly_zero():
    y = np.arange(60) % 2
    result = bias_variance(KNeighborsClassifier(1), y[:, None], y, n_rounds=20, random_state=0)
    assert result.error == result.variance == result.stderr["error"] == 0


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_test_rows_columns_are_matched_by_name(frame):
    table = frame(dict(zip("abcde", X.T, strict=True)))

    def error(X_test):
        options = {"truth": lambda rows: np.asarray(rows)[:, 0], "n_rounds": 3, "random_state": 0}
        return bias_variance(Ridge(), table, Y, X_test=X_test, y_test=Y, **options).error

    assert error(table[list("edcba")]) == error(table)
    with pytest.raises(ValueError, match="Expected the columns"):
        error(table[list("abcd")])


@pytest.mark.parametrize("source", [np.random.default_rng, np.random.RandomState])
def test_a_generator_seeds_the_draws_and_is_advanced(source):
    used = source(0)
    first, second, again = (
        bias_variance(Ridge(), X, Y, n_rounds=3, random_state=random).error
        for random in (used, used, source(0))
    )
    assert first == again != second


def test_a_sparse_matrix_with_an_index_out_of_range_is_refused():
    broken = sparse.csc_array(X)
    broken.indices[0] = 10**6
    with pytest.raises(ValueError, match="out of range"):
        bias_variance(Ridge(), broken, Y)


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_copies_of_a_row_do_not_leak_between_an_estimators_own_folds(wrap):
    seen = []

    class Validating(DummyRegressor):
        def __init__(self, cv=5):
            super().__init__()
            self.cv = cv

        def fit(self, X, y, sample_weight=None):
            seen.append((len(X) - len(np.unique(X, axis=0)), sample_weight.sum()))
            return super().fit(X, y, sample_weight)

    found = bias_variance(wrap(Validating()), X, Y, n_rounds=9, random_state=0)
    assert seen == [(0, 45)] * 9
    expected = bias_variance(DummyRegressor(), X, Y, n_rounds=9, random_state=0)
    assert found.variance == pytest.approx(expected.variance)


def test_a_rare_class_does_not_end_the_experiment():
    rare = np.arange(60) < 3
    found = bias_variance(LogisticRegression(C=1e-3), X, rare, n_rounds=60, random_state=0)
    assert found.variance == 0


def test_boosting_that_stops_early_finds_no_copies_among_its_validation_rows():
    class Watchful(GradientBoostingRegressor):
        def fit(self, X, y, sample_weight=None):
            assert len(np.unique(X, axis=0)) == len(X) < sample_weight.sum()
            return super().fit(X, y, sample_weight)

    assert bias_variance(Watchful(n_estimators=2, n_iter_no_change=1), X, Y, n_rounds=2).error > 0
