import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import svm
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.kernel.oracles import FORMULAS, GAMMA, assert_brackets, explicit_features, minimum
from tightfit import SVR, verify


def wave(seed, n=50):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, 2))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * r.normal(size=n)


def optimum(kernel, X, y, cost, epsilon):
    features = explicit_features(FORMULAS[kernel](X, X))
    return minimum(features, lambda f: (cost * np.ones(len(y))) @ cp.pos(cp.abs(y - f) - epsilon))


@parametrize_with_checks([SVR()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize(("C", "epsilon"), [(0.1, 0.1), (3, 0.0), (1e4, 0.2)])
def test_bounds_bracket_the_optimum(kernel, C, epsilon):
    X, y = wave(0)
    X, y = np.vstack([X, X[:10]]), np.r_[y, y[:5], y[5:10] + 1]  # copies, and rival targets
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = SVR(kernel=kernel, gamma=GAMMA, coef0=1, C=C, epsilon=epsilon).fit(X, y, weight)
    assert model.certificate_.ok
    assert_brackets(model.certificate_, optimum(kernel, X, y, C * weight, epsilon))
    found = verify(model, X[::-1], y[::-1], sample_weight=weight[::-1])
    assert found.ok
    assert found.primal == pytest.approx(model.certificate_.primal, rel=1e-7)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_attributes_match_libsvm(kernel):
    X, y = wave(1)
    ours, theirs = (kind(kernel=kernel, tol=1e-9).fit(X, y) for kind in (SVR, svm.SVR))
    for name in ("support_", "n_support_", "dual_coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("shift", [0, 1e8])
def test_edits_and_other_targets_are_refuted_at_any_level_of_y(kernel, shift):
    X, y = wave(2)
    model = SVR(kernel=kernel, gamma=GAMMA).fit(X, y + shift)
    assert model.certificate_.ok
    other = verify(model, X, y[::-1] + shift)
    assert other.status == "refuted"
    assert_brackets(other, optimum(kernel, X, y[::-1], 1, 0.1), accuracy=1e-6)
    model.intercept_ += 0.1
    assert verify(model, X, y + shift).status == "refuted"


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("y", "epsilon"), [(np.full(50, 0.3), 0.0), (wave(3)[1], 10.0)])
def test_a_flat_fit_has_no_support_vectors(kernel, y, epsilon):
    X, _ = wave(3)
    model = SVR(kernel=kernel, epsilon=epsilon).fit(X, y)
    assert len(model.support_) == 0
    assert abs(model.predict(X) - y).max() <= epsilon
    assert verify(model, X, y).ok


def test_linear_kernel_on_raw_columns_and_large_targets():
    X, y = wave(4)
    assert SVR(kernel="linear", C=100).fit(X * [1e7, 1] + 1e3, 1e5 * y).certificate_.ok


@given(st.integers(0, 10_000))
def test_weights_are_repeats(seed):
    X, y = wave(seed, 30)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)[::-1]
    np.testing.assert_allclose(
        SVR().fit(X, y, counts).predict(X), SVR().fit(X[rows], y[rows]).predict(X), atol=1e-9
    )


def test_margin_table_follows_the_kkt_conditions():
    X, y = wave(5)
    table = SVR(C=2).fit(X, y).margin_table(X, y)
    alpha, role = table["multiplier"].to_numpy(), table["role"].to_numpy()
    assert set(alpha[role == "inside the tube"]) == {0}
    assert set(alpha[role == "outside the tube"]) == {2}
    assert set(role[(alpha > 0) & (alpha < 2)]) == {"on the tube"}


@pytest.mark.parametrize("damage", [np.nan, np.inf, 1e200])
def test_damaged_coefficients_get_a_verdict(damage):
    X, y = wave(2)
    model = SVR().fit(X, y)
    model.dual_coef_[0, 0] = damage
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_scale_gives_the_fit_of_a_standardised_target(unit):
    X, y = wave(4)
    weight = np.arange(len(y)) % 3
    y = y / np.repeat(y, weight).std()
    model = SVR(C="scale", epsilon="scale").fit(X, unit * (y + 50), weight)
    np.testing.assert_allclose([model.C_, model.epsilon_], [unit, unit / 10])
    expected = SVR().fit(X, y, weight).predict(X)
    np.testing.assert_allclose(model.predict(X) / unit - 50, expected, atol=1e-2)
    assert verify(model, X, unit * (y + 50), sample_weight=weight).ok
    assert verify(model, X, unit * (2 * y + 50), sample_weight=weight).status == "refuted"


def test_scale_takes_a_constant_target_and_no_other_word():
    X, y = wave(4)
    assert SVR(C="scale", epsilon="scale").fit(X, 0 * y + 0.3).certificate_.ok
    with pytest.raises(ValueError, match="epsilon"):
        SVR(epsilon="auto").fit(X, y)


LINE = np.linspace(-2, 2, 20)


def r2_on_the_others(model, y):
    others = y == LINE
    return model.score(LINE[others, None], LINE[others])


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "laplacian"])
@pytest.mark.parametrize("size", [1e3, 999999999, -1e15, 1e150, -1e300])
@pytest.mark.parametrize("signs", [{10: 1}, {4: 1, 10: -1, 14: 1}])
def test_wild_targets_leave_the_fit_of_the_other_rows_alone(kernel, size, signs):
    X, y, mild = LINE[:, None], LINE.copy(), LINE.copy()
    y[list(signs)] = size * np.array([*signs.values()])
    mild[list(signs)] = 30 * np.sign(y[list(signs)])
    model = SVR(kernel=kernel, coef0=1).fit(X, y)
    expected = SVR(kernel=kernel, coef0=1, tol=1e-9).fit(X, mild).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, atol=0.02)
    assert verify(model, X, y).ok
    assert model.certificate_.primal == pytest.approx(len(signs) * abs(size), rel=1e-2)
    assert "no better than a constant" not in str(model.certificate_)
    model.intercept_ += 0.1
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("options", [{}, {"C": "scale", "epsilon": "scale"}])
def test_a_fill_value_among_the_targets(options):
    y = np.where(np.arange(20) == 10, 999999999, LINE)
    assert r2_on_the_others(SVR(**options).fit(LINE[:, None], y), y) > 0.98


def test_a_wild_target_does_not_excuse_an_audited_model():
    X, y = LINE[:, None], np.where(np.arange(20) == 10, 999999999, LINE)
    assert verify(svm.SVR(tol=1e-6).fit(X, y), X, y).ok
    flat = svm.SVR().fit(X, np.where(y == LINE, 0, y))
    assert verify(flat, X, y).status == "refuted"


@pytest.mark.parametrize("shift", [0, 3e4])
def test_on_prices_it_says_first_that_it_has_learnt_nothing(shift):
    X, y = wave(6)
    y = 1e5 * np.exp(y / 2)
    model = SVR(gamma=GAMMA).fit(X, y)
    assert str(model.certificate_).startswith("The model does no better than a constant")
    # Most of these targets are beyond any optimal model's reach, though not beyond this one's.
    model.intercept_ += shift
    found, coef = verify(model, X, y), model.dual_coef_[0]
    norm = coef @ FORMULAS["rbf"](model.support_vectors_, model.support_vectors_) @ coef
    loss = (abs(y - model.predict(X)) - 0.1).clip(min=0).sum()
    assert found.primal == pytest.approx(norm / 2 + loss, rel=1e-12)
    assert found.ok == (shift == 0)
    assert 1 - 1e-4 < found.dual / model.certificate_.primal <= 1


def mostly_zeros_and_a_fill_value(threshold, unit=1.0):
    X, _ = wave(0, 200)
    return X, np.r_[999999999, unit * (X[1:, 0] - threshold).clip(min=0)]


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_a_fill_value_among_mostly_zeros_excuses_no_edit_in_any_unit(unit):
    X, y = mostly_zeros_and_a_fill_value(0.2, unit)
    model = SVR(kernel="linear", epsilon=0).fit(X, y)
    assert verify(model, X, y).ok
    model.coef_ *= 0.8
    model.dual_coef_ *= 0.8
    assert verify(model, X, y).status == "refuted"


def test_scale_ignores_a_fill_value_among_mostly_zeros():
    X, y = mostly_zeros_and_a_fill_value(1.0)
    model = SVR(C="scale", epsilon="scale").fit(X, y)
    np.testing.assert_allclose(model.C_, y[1:].std())
    assert model.score(X[1:], y[1:]) > 0.5


def test_many_targets_on_few_points_need_no_matrix_of_all_the_rows():
    r = np.random.default_rng(0)
    X = r.integers(5, size=(10_000, 2)).astype(float)
    y = X[:, 0] + r.normal(size=len(X))
    SVR().fit(X[:1000], y[:1000])  # compiling takes memory too
    tracemalloc.start()
    try:
        assert SVR().fit(X, y).certificate_.ok
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()
