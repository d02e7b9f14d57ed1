import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from tightfit.core.threads import thread_pool
from tightfit.numerics.definiteness import is_positive_semidefinite
from tightfit.numerics.distinct_rows import distinct_rows, locate_rows
from tightfit.numerics.kernels import formulas as kernels
from tightfit.numerics.kernels.gram import full_gram, kernel_dot
from tightfit.numerics.kernels.tiles import products_to_gaussian

TWINS = [
    (kernels.LinearKernel(), lambda A, B: A @ B.T),
    (kernels.PolynomialKernel(5, 0.3, 2.0), lambda A, B: (0.3 * A @ B.T + 2) ** 5),
    (kernels.PolynomialKernel(0), lambda A, B: np.ones((len(A), len(B)))),
    (kernels.SigmoidKernel(0.3, -1.0), lambda A, B: np.tanh(0.3 * A @ B.T - 1)),
    (kernels.RBFKernel(0.3), lambda A, B: np.exp(-0.3 * cdist(A, B, "sqeuclidean"))),
    (kernels.RBFKernel(900.0), lambda A, B: np.exp(-900 * cdist(A, B, "sqeuclidean"))),
    (
        np.float64(2) * kernels.RBFKernel(0.3) * kernels.LinearKernel() + 3,
        lambda A, B: 2 * np.exp(-0.3 * cdist(A, B, "sqeuclidean")) * (A @ B.T) + 3,
    ),
    (kernels.LaplacianKernel(0.3), lambda A, B: np.exp(-0.3 * cdist(A, B, "cityblock"))),
]


@pytest.mark.parametrize(("kernel", "twin"), TWINS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_tiles_match_the_formula(kernel, twin, form):
    r = np.random.default_rng(0)
    A, B = (r.normal(size=(n, 4)) * (r.random((n, 4)) > 0.4) for n in (700, 600))
    coef = r.normal(size=600)
    np.testing.assert_allclose(kernel(form(A), B), twin(A, B), rtol=1e-12, atol=1e-13)
    basis = kernel._embed(form(B))
    with thread_pool(2) as workers:
        product, gram = kernel_dot(form(A), basis, coef, workers), full_gram(basis, workers)
    np.testing.assert_allclose(product, twin(A, B) @ coef, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(gram, twin(B, B), rtol=1e-12, atol=1e-13)
    lengths = kernel._lengths(form(B))
    assert (abs(gram) <= np.outer(lengths, lengths) * (1 + 1e-12)).all()


@pytest.mark.parametrize(("kernel", "twin"), TWINS)
def test_few_rows_and_hashed_columns_match_the_formula(kernel, twin):
    r = np.random.default_rng(0)
    A, B = (r.normal(size=(n, 300)) * (r.random((n, 300)) > 0.9) / 4 for n in (3, 40))
    spread = sparse.csr_array((np.ones(300), r.permutation(300) * 4096, np.arange(301)))
    hashed = [(sparse.csr_array(M) @ spread).sorted_indices() for M in (A, B)]
    for pair in ((A, B), hashed):
        np.testing.assert_allclose(kernel._between(*pair), twin(A, B), rtol=1e-12, atol=1e-13)


def test_the_gaussian_matrix_of_wide_rows_is_within_its_rounding():
    X = np.random.default_rng(0).normal(size=(12, 200_000)) + 1e3
    K, rounding = kernels.RBFKernel(1e-6)._own_matrix(X)
    exact = np.exp(-1e-6 * ((X[:, None] - X[:3]) ** 2).sum(axis=2))
    assert abs(K[:, :3] - exact).max() <= rounding < 1e-12


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float64, -590), (np.float32, -59)])
def test_vectorised_exp_is_right_to_the_last_bits(dtype, lowest):
    x = np.linspace(lowest, 0.01, 100_000, dtype=dtype)
    tile, zeros = x[None].copy(), np.zeros_like(x)
    products_to_gaussian(tile, zeros, zeros)
    np.testing.assert_allclose(tile[0], np.exp(x.astype(float)), rtol=3 * np.finfo(dtype).eps)
    tile = np.array([[-np.inf, -1e30, np.nan]], dtype)
    products_to_gaussian(tile, zeros, zeros)
    np.testing.assert_array_equal(tile, [[0, 0, np.nan]])


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_distinct_rows_depend_on_contents_alone(form):
    r = np.random.default_rng(0)
    X = r.integers(-1, 2, (200, 4)) * r.choice([1.0, -1.0], (200, 4))  # with both zeros
    first, group = distinct_rows(form(X))
    assert len(first) == len(np.unique(X + 0.0, axis=0))
    np.testing.assert_array_equal(X[first][group], X)
    shuffled = r.permutation(X)
    np.testing.assert_array_equal(shuffled[distinct_rows(shuffled)[0]], X[first])
    found = locate_rows(np.vstack([X[:3], np.full(4, 7.0)]), form(X[first]))
    assert found.tolist() == [*group[:3], -1]


def test_definiteness_forgives_rounding_and_nothing_more():
    X = np.random.default_rng(0).normal(size=(80, 3))
    K = X @ X.T
    assert is_positive_semidefinite(K)
    assert not is_positive_semidefinite(K - 1e-9 * np.eye(80))
    assert not is_positive_semidefinite(K + np.triu(np.full((80, 80), 1e-6)) + np.eye(80))
    assert not is_positive_semidefinite(np.array([[0.0, 1], [1, 5]]))


def test_a_combination_is_as_definite_as_its_parts_and_checks_them():
    good, doubtful = kernels.RBFKernel(), kernels.SigmoidKernel()
    assert (good * good + 2 * good).positive_semidefinite
    assert not (good + doubtful).positive_semidefinite
    assert good + good == kernels.SumKernel(kernels.RBFKernel(1.0), good) != good * good
    with pytest.raises(ValueError, match="factor must be"):
        (-1 * good)([[0.0]])
    with pytest.raises(ValueError, match="second must be"):
        kernels.SumKernel(good, "rbf")([[0.0]])
