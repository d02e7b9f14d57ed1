from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from tightfit.numerics.eigen.problem import certify_eigenpairs
from tightfit.numerics.eigen.solver import fix_signs, lanczos_eigenpairs, leading_eigenpairs
from tightfit.numerics.eigen.symmetric import (
    DenseSymmetric,
    RootSymmetric,
    SparseSymmetric,
    factor_error,
)


def planted(values):
    Q = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values),) * 2))[0]
    A = (Q * values) @ Q.T
    return (A + A.T) / 2, Q


def path_laplacian(n):
    steps = sparse.diags_array([-np.ones(n - 1), np.ones(n - 1)], offsets=[0, 1], shape=(n - 1, n))
    return steps.T @ steps


SPECTRA = {
    "decaying": lambda n: 0.7 ** np.arange(n),
    "flat": lambda n: np.linspace(2, 1, n),
    "indefinite": lambda n: np.linspace(1, -5, n),
    "tied": lambda n: np.r_[5, [3] * 4, np.linspace(1, 0, n - 5)],
    "low rank": lambda n: np.r_[5, np.zeros(n - 1)],
    "identity": np.ones,
    "zero": np.zeros,
    "huge": lambda n: 1e200 * np.linspace(2, 1, n),
    "tiny": lambda n: 1e-200 * np.linspace(2, 1, n),
}


@pytest.mark.parametrize("n", [12, 420])
@pytest.mark.parametrize("name", SPECTRA)
def test_planted_spectra_are_found_and_certified(name, n):
    spectrum = SPECTRA[name](n)
    matrix = DenseSymmetric(planted(spectrum)[0])
    values, V = leading_eigenpairs(matrix, 3)
    np.testing.assert_allclose(values, spectrum[:3], atol=1e-12 * spectrum[0])
    found = certify_eigenpairs(matrix, values, V)
    assert found.ok, found
    assert bool(found.details["tied"]) == (spectrum[2] == spectrum[3])


@pytest.mark.parametrize("kind", [DenseSymmetric, SparseSymmetric])
@pytest.mark.parametrize("kept", [[0, 2], [1, 2], [1, 0]])
def test_the_wrong_eigenvectors_are_refuted(kind, kept):
    spectrum = np.r_[1e9, np.linspace(2, 1, 19)]
    A, Q = planted(spectrum)
    assert certify_eigenpairs(kind(A), spectrum[:2], Q[:, :2]).ok
    assert certify_eigenpairs(kind(A), spectrum[kept], Q[:, kept]).status == "refuted"


@pytest.mark.parametrize("kind", [DenseSymmetric, SparseSymmetric])
def test_an_eigenvalue_that_the_search_misses_is_still_not_certified(kind):
    spectrum = np.r_[1.0001, np.linspace(1, -1, 299)]
    A, Q = planted(spectrum)
    assert not certify_eigenpairs(kind(A), spectrum[1:2], Q[:, 1:2]).ok


@pytest.mark.parametrize("kind", [DenseSymmetric, SparseSymmetric])
def test_a_kept_eigenvalue_below_the_level_excuses_none_above_it(kind):
    A, Q = planted(np.array([2.0, 1.0, 0.5, 0.0]))
    assert kind(A).prove_ceiling(Q[:, 1:2], 1.1, 0.01) == np.inf
    assert kind(A).prove_ceiling(Q[:, :2], 1.1, 0.01) == pytest.approx(1.1)


def test_a_small_residual_is_not_enough_beside_a_narrow_gap():
    spectrum = np.r_[1.0001, 1.0, np.zeros(8)]
    A, Q = planted(spectrum)
    v = Q[:, :2] @ [[np.cos(1e-3)], [np.sin(1e-3)]]
    found = certify_eigenpairs(DenseSymmetric(A), spectrum[:1], v)
    assert found.status == "undecided"
    assert found.details["angle"] >= np.sin(1e-3)


def test_a_root_tells_apart_what_its_square_cannot():
    Q = planted(np.ones(4))[1]
    singular = np.array([1e9, 2, 1, 0.5])
    matrix = RootSymmetric(singular[:, None] * Q.T)
    assert certify_eigenpairs(matrix, singular[:2] ** 2, Q[:, :2]).ok
    assert certify_eigenpairs(matrix, singular[[0, 2]] ** 2, Q[:, [0, 2]]).status == "refuted"


@pytest.mark.parametrize("above", [None, 1e-9])
def test_the_smallest_eigenpairs_of_a_path(above):
    n = 450
    matrix = SparseSymmetric(-path_laplacian(n))
    values, V = lanczos_eigenpairs(matrix, 4, above)
    np.testing.assert_allclose(-values, 2 - 2 * np.cos(np.pi * np.arange(4) / n), atol=1e-13)
    assert certify_eigenpairs(matrix, values[:3], V[:, :3], hint=V[:, 3]).ok
    matrix.provable = False
    assert certify_eigenpairs(matrix, values[:3], V[:, :3], hint=V[:, 3]).status == "estimate"


def test_nan_is_refuted():
    A, Q = planted(np.arange(4.0, 0, -1))
    assert certify_eigenpairs(DenseSymmetric(A), [np.nan], Q[:, :1]).status == "refuted"
    assert certify_eigenpairs(DenseSymmetric(A), [4], Q[:, :1] * np.nan).status == "refuted"


def test_signs_ignore_rounding_between_equal_entries():
    V = np.array([[-1.0, 1.0], [1 + 1e-15, -3.0]])
    assert np.array_equal(np.sign(fix_signs(V)), [[1, -1], [-1, 1]])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("first_pivot", [1.0, 1e-9])
def test_the_error_of_sparse_factors_is_bounded(seed, first_pivot):
    A = np.random.default_rng(seed).normal(size=(6, 6))
    M = A + A.T - np.diag(2 * A.diagonal() - first_pivot)
    factors = SparseSymmetric(-M).factorise(0.0)
    exact, order = np.vectorize(Fraction), np.argsort(factors.perm_c)
    L, D = exact(factors.L.toarray()), exact(factors.U.diagonal())
    error = (L * D @ L.T - exact(M[order][:, order])).astype(float)
    assert 0 < np.linalg.norm(error, 2) <= factor_error(factors.L, factors.U)


@pytest.mark.parametrize("kind", [DenseSymmetric, SparseSymmetric])
def test_the_claim_says_when_it_rests_on_the_usual_size_of_rounding(kind):
    for gap, assumed in ((0.1, False), (1e-13, True)):
        spectrum = np.r_[3 * gap, 2 * gap, gap, -np.ones(9)]
        A, Q = planted(spectrum)
        found = certify_eigenpairs(kind(A), spectrum[:2], Q[:, :2])
        assert found.ok
        assert ("assuming" in found.details["claim"]) == assumed
