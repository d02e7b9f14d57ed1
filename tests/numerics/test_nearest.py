import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from tightfit.neighbors.exact.searches import sorted_pairs
from tightfit.numerics.search.exact import ExactSearch
from tightfit.numerics.search.keys import POWERS

ORACLES = {
    "euclidean": cdist,
    "manhattan": lambda Q, X: cdist(Q, X, "cityblock"),
    "chebyshev": lambda Q, X: cdist(Q, X, "chebyshev"),
    "cosine": lambda Q, X: cdist(Q, X, "cosine"),
    "inner_product": lambda Q, X: 1 - Q @ X.T,
}


def nearest_rows(Q, X, k, metric="euclidean", n_jobs=None):
    return ExactSearch(X, POWERS[metric]).nearest(None if Q is X else Q, k, n_jobs)


def assert_exact(Q, X, k, metric="euclidean", **options):
    distances, indices = nearest_rows(Q, X, k, metric=metric, **options)
    every = ORACLES[metric](Q.astype(float), X.astype(float))
    np.testing.assert_array_equal(indices, np.argsort(every, axis=1, kind="stable")[:, :k])
    np.testing.assert_allclose(distances, np.take_along_axis(every, indices, 1), 1e-12, 1e-14)


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize("width", [2, 9, 40])
def test_agrees_with_all_pairs(metric, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, width))
    assert_exact(rng.normal(size=(70, width)), X, 7, metric)
    assert_exact(X, X, 4, metric, n_jobs=3)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("width", [1, 3, 6, 20])
def test_ties_go_to_the_lower_index(metric, width):
    X = np.random.default_rng(0).integers(2, size=(600, width)).astype(float)
    assert_exact(X, X, 9, metric)
    assert_exact(X[:5] + 0.5, X, 600, metric)


@pytest.mark.parametrize("width", [2, 20])
def test_offsets_units_and_outliers_change_nothing(width):
    rng = np.random.default_rng(0)
    X = rng.random((600, width))
    X[:300] += 1e8
    X[7], X[8] = 1e60, X[9] + 1e-13
    assert_exact(X, X, 1)
    assert_exact(X[10:], X, 3)
    expected = nearest_rows(X[300:], X[300:], 3)
    for unit in (2.0**-700, 2.0**700):
        distances, indices = nearest_rows(X[300:] * unit, X[300:] * unit, 3)
        np.testing.assert_array_equal(indices, expected[1])
        np.testing.assert_array_equal(distances / unit, expected[0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_projection_loses_no_neighbour(metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2100, 8)) @ rng.normal(size=(8, 128)) + 0.1 * rng.normal(size=(2100, 128))
    X = (X + 3).astype(np.float32)
    assert_exact(X, X, 5, metric)


def test_cosine_is_exact_for_tiny_angles_and_one_for_zero_rows():
    X = np.array([[1, 3e-10], [0, 0], [1e-200, 1e-210], [0.3, 0.7]])
    distances, indices = nearest_rows(np.array([[5.0, 0], [0.3, 0.7]]), X, 4, metric="cosine")
    assert indices[0].tolist() == [2, 0, 3, 1]
    np.testing.assert_allclose(distances[0, [0, 1, 3]], [0.5e-20, 4.5e-20, 1])
    assert distances[1, 0] == 0


@pytest.mark.parametrize("width", [2, 8])
def test_a_radius_includes_its_boundary(width):
    X = np.random.default_rng(0).integers(4, size=(600, width)).astype(float)
    queries, indices, distances = sorted_pairs(
        ExactSearch(X, 2.0), None, np.full(600, 3**0.5), None
    )
    every = cdist(X, X)
    assert len(indices) == np.count_nonzero(every <= np.sqrt(3))
    np.testing.assert_array_equal(distances, every[queries, indices])


@pytest.mark.parametrize(
    ("width", "form"), [(2, np.asarray), (8, np.asarray), (8, sparse.csr_array)]
)
def test_radii_may_hold_no_row_or_every_row(width, form):
    X = np.random.default_rng(0).integers(9, size=(2100, width)).astype(float)
    Q, radii = X[:40] + 0.5, np.r_[np.linspace(0, 20, 39), np.inf]
    found = sorted_pairs(ExactSearch(form(X), 2.0), form(Q), radii, 2)
    every = cdist(Q, X)
    queries, rows = np.nonzero(every <= radii[:, None])
    order = np.lexsort((rows, every[queries, rows], queries))
    np.testing.assert_array_equal(found, np.array([queries, rows, every[queries, rows]])[:, order])


def test_impossible_searches_are_refused():
    X = np.eye(5)
    with pytest.raises(ValueError, match="between 1 and the 5 rows"):
        nearest_rows(X, X, 6)
    with pytest.raises(ValueError, match="do not fit"):
        nearest_rows(X[:, :2], X, 1)
    with pytest.raises(ValueError, match="too large"):
        nearest_rows(X * 1e200, X, 1)
