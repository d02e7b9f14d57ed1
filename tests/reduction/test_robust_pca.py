import copy
from fractions import Fraction

import cvxpy as cp
import mpmath
import numpy as np
import pytest
from sklearn.datasets import load_iris

from tightfit import NotCertifiedWarning, RobustPCA, verify
from tightfit.reduction.robust.problem import feasible, lower_bound


def corrupted(n, d, errors=10.0):
    rng = np.random.default_rng(0)
    L = rng.normal(size=(n, 3)) @ rng.normal(size=(3, d))
    return L + (rng.random((n, d)) < 0.05) * rng.normal(size=(n, d)) * errors, L


@pytest.mark.parametrize("shape", [(140, 100), (100, 140)])
@pytest.mark.parametrize(("unit", "errors"), [(1, 0.1), (1e-150, 10), (1e150, 10), (1, 1e8)])
def test_recovers_a_planted_matrix_at_any_scale(shape, unit, errors):
    X, L = corrupted(*shape, errors)
    model = RobustPCA().fit(X * unit)
    assert model.n_components_ == 3
    assert np.linalg.norm(model.low_rank_ / unit - L) < 1e-5 * np.linalg.norm(L)
    assert verify(model, X[::-1] * unit).ok


@pytest.mark.parametrize("errors", [10, 1e8])
def test_new_rows_lose_their_errors(errors):
    X, L = corrupted(160, 100, errors)
    model = RobustPCA().fit(X[:140])
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(X[140:])), L[140:], atol=1e-4
    )


def test_the_bounds_hold_the_optimum_of_cvxpy():
    X = np.random.default_rng(0).normal(size=(9, 6))
    model, L = RobustPCA(0.4).fit(X), cp.Variable(X.shape)
    best = cp.Problem(cp.Minimize(cp.normNuc(L) + 0.4 * cp.sum(cp.abs(X - L)))).solve(cp.CLARABEL)
    assert model.certificate_.dual - 1e-7 <= best <= model.certificate_.primal + 1e-7
    for hint in (X, 1.01 * model.multipliers_, np.full(X.shape, np.nan), np.sign(X)):
        assert lower_bound(X, feasible(hint, 0.4)) <= best + 1e-7


def test_transform_puts_training_rows_where_the_fit_did():
    X, model = load_iris().data, RobustPCA(tol=1e-8)
    np.testing.assert_allclose(model.fit_transform(X), model.transform(X), atol=1e-3)


def test_adding_up_to_x_proves_nothing():
    X = corrupted(40, 30)[0]
    with pytest.warns(NotCertifiedWarning, match="max_iter=3"):
        model = RobustPCA(max_iter=3).fit(X)
    np.testing.assert_allclose(model.low_rank_ + model.sparse_, X, atol=1e-12)
    found = verify(model, X)
    assert found.status == "refuted"
    assert found.details["better"] < found.primal


def test_edits_and_other_rows_are_refuted_but_hints_are_not_trusted():
    X = corrupted(40, 30)[0]
    model = RobustPCA().fit(X)
    for name in ("low_rank_", "sparse_", "components_", "singular_values_", "multipliers_"):
        edited = copy.deepcopy(model)
        getattr(edited, name)[0] += 0.1
        assert verify(edited, X).status == ("certified" if name == "multipliers_" else "refuted")
    assert verify(model, X[:20]).status == verify(model, X + 0.01).status == "refuted"


@pytest.mark.parametrize("X", [np.zeros((4, 3)), np.eye(6), np.ones((5, 4)), np.ones((1, 1))])
def test_degenerate_matrices(X):
    model = RobustPCA().fit(X)
    assert verify(model, X).ok
    assert model.transform(X).shape == (len(X), model.n_components_)


def test_an_offset_does_not_end_the_fit_before_the_errors_are_found():
    X, L = corrupted(140, 100)
    np.testing.assert_allclose(RobustPCA().fit(X + 1e7).low_rank_ - 1e7, L, atol=1e-3)


@pytest.mark.parametrize("swell", ["entry", "offset", "row"])
def test_a_swollen_objective_lets_no_poor_fit_pass(swell):
    X, alpha = corrupted(40, 30)[0], 0.25
    X[{"entry": (0, 0), "offset": slice(None), "row": 0}[swell]] += 1e9
    model = RobustPCA(alpha).fit(X)
    assert verify(model, X).ok
    # Take a tenth of the errors into L, except for a huge one.
    replace_low_rank(model, X, model.low_rank_ + model.sparse_.clip(-20, 20) / 10)
    found = verify(model, X)
    assert found.primal < model.certificate_.primal * (1 + 1e-6)
    assert not found.ok


def test_a_tolerance_below_rounding_does_not_prolong_the_fit():
    with pytest.warns(NotCertifiedWarning):
        assert RobustPCA(tol=1e-18).fit(corrupted(60, 50)[0]).n_iter_ < 1000


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_allows_for_rounding(seed):
    X = np.random.default_rng(seed).normal(size=(6, 4))
    Y = feasible(X, 9.0)
    with mpmath.workdps(50):
        assert max(mpmath.svd_r(mpmath.matrix(Y.tolist()), compute_uv=False)) <= 1
    exact = sum(Fraction(x) * Fraction(y) for x, y in zip(X.flat, Y.flat, strict=True))
    assert lower_bound(X, Y) <= exact


def replace_low_rank(model, X, L):
    _, model.singular_values_, model.components_ = np.linalg.svd(L, full_matrices=False)
    model.low_rank_, model.sparse_ = L, X - L


@pytest.mark.parametrize("huge", [1e15, 1e30])
def test_the_rounding_of_a_huge_row_does_not_excuse_the_other_rows(huge):
    X = corrupted(20, 40)[0]
    X[0] *= huge
    with pytest.warns(NotCertifiedWarning):
        model = RobustPCA(0.3).fit(X)
    assert model.n_iter_ < model.max_iter
    replace_low_rank(model, X, X * (np.arange(20) == 0)[:, None])
    assert not verify(model, X).ok


def test_a_share_of_a_fill_value_in_the_low_rank_part_excuses_nothing():
    X, L = corrupted(40, 30)
    X[0, 0] = 1e37
    model = RobustPCA().fit(X)
    assert model.certificate_.ok
    np.testing.assert_allclose(model.low_rank_, L, atol=1e-3)
    replace_low_rank(model, X, np.where(X == 1e37, 1e29, 0.0))
    assert not verify(model, X).ok


def test_an_offset_does_not_hide_the_entries_of_a_mostly_constant_matrix():
    X = np.full((30, 20), 1e9)
    X[:12, :8] += 1
    model = RobustPCA(0.4).fit(X)
    assert verify(model, X).ok
    replace_low_rank(model, X, np.full(X.shape, 1e9))
    assert not verify(model, X).ok


def test_an_offset_does_not_hide_faults_in_the_later_components():
    X = corrupted(40, 30)[0] + 1e8
    model = RobustPCA().fit(X)
    assert verify(model, X).ok
    for kept in ([0], [0, 2, 1, *range(3, model.n_components_)]):
        edited = copy.deepcopy(model)
        edited.components_ = model.components_[kept]
        edited.singular_values_ = model.singular_values_[: len(kept)]
        assert verify(edited, X).status == "refuted"


def test_rows_that_share_a_fill_value_are_recognised_in_any_order():
    X = corrupted(40, 30)[0]
    X[:3, 0] = 1e30
    assert verify(RobustPCA().fit(X), X[::-1]).ok
