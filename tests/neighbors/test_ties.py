"""Rows tied at the k-th distance share the places left."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from tightfit import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, load
from tightfit.numerics.search.exact import ExactSearch

rng = np.random.default_rng(0)
WEIGHTS = {
    "uniform": np.ones_like,
    "distance": lambda d: 1.0 * (d == 0) if d[0] == 0 else 1 / d,
    (by_rank := lambda d: np.exp(-d) / np.arange(1, d.shape[-1] + 1)): by_rank,
}


def shares(distances, k, weigh):
    """Each fitted row's share of one query's vote, by the definition."""
    places = np.sort(distances)[:k]
    same = np.isclose(distances[:, None], places, rtol=1e-11, atol=1e-14)
    weights = same / same.sum(axis=0) @ weigh(places)
    return weights / weights.sum()


@pytest.mark.parametrize("seed", range(3))
def test_equal_rows_vote_alike_in_any_order(seed):
    X, y = np.ones((20, 2)), np.random.default_rng(seed).permutation(np.arange(20) >= 5)
    model = KNeighborsClassifier().fit(X, y)
    assert model.predict_proba(X[:1]).tolist() == [[0.25, 0.75]]
    assert model.kneighbors(X[:1])[1].tolist() == [[0, 1, 2, 3, 4]]
    assert KNeighborsRegressor().fit(X, y).predict(X[:1]) == 0.75
    assert KNeighborsRegressor().fit(X, np.full(20, 0.1)).predict(X[:1]) == 0.1


@pytest.mark.parametrize("weights", WEIGHTS, ids=["uniform", "distance", "function"])
@pytest.mark.parametrize(
    ("metric", "width", "form"),
    [
        ("euclidean", 2, np.asarray),
        ("euclidean", 6, np.float32),
        ("euclidean", 6, sparse.csr_array),
        ("cityblock", 20, np.asarray),
        ("chebyshev", 3, sparse.csr_array),
        ("minkowski", 4, np.asarray),
        ("cosine", 3, np.asarray),
        ("cosine", 3, sparse.csr_array),
        ("mahalanobis", 2, np.asarray),
        ("precomputed", 3, np.asarray),
    ],
)
def test_votes_follow_the_definition(metric, width, form, weights):
    rng = np.random.default_rng(1)
    X = np.vstack([np.ones((40, width)), rng.integers(1, 4, (80, width))])
    Q, y = rng.integers(1, 6, (25, width)).astype(float), rng.integers(3, size=(120, 2))
    options = {"minkowski": {"p": 3}, "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))}}
    scipys = "euclidean" if metric == "precomputed" else metric
    own, new = (cdist(A, X, scipys, **options.get(metric, {})) for A in (X, Q))
    X, Q = (own.copy(), new) if metric == "precomputed" else (form(X), form(Q))
    settings = {"weights": weights, "metric": metric, "p": 3}
    classifier = KNeighborsClassifier(7, **settings).fit(X, y)
    regressor = KNeighborsRegressor(7, **settings).fit(X, y)
    np.fill_diagonal(own, np.inf)
    for queries, every in ((Q, new), (None, own)):
        every = np.where(every < 1e-14, 0, every)
        expected = np.array([shares(row, 7, WEIGHTS[weights]) for row in every])
        np.testing.assert_allclose(regressor.predict(queries), expected @ y, atol=1e-12)
        for found, labels in zip(classifier.predict_proba(queries), y.T, strict=True):
            np.testing.assert_allclose(found, expected @ np.eye(3)[labels], atol=1e-12)


def test_a_graph_with_no_neighbour_to_spare_shares_what_it_holds():
    graph = sparse.csr_array([[1.0, 1, 1, 0], [0, 1, 2, 0]])
    model = KNeighborsRegressor(2, metric="precomputed").fit(np.ones((4, 4)), [0, 3, 9, 100])
    assert model.predict(graph).tolist() == [4, 6]


def test_rows_without_ties_are_searched_once(monkeypatch):
    X = rng.normal(size=(200, 3))
    monkeypatch.delattr(ExactSearch, "within")
    assert KNeighborsRegressor(1).fit(X, X[:, 0]).predict(X).tolist() == X[:, 0].tolist()


def test_a_billion_tied_pairs_are_never_listed():
    X, y = rng.integers(2, size=(50_000, 1)).astype(float), rng.random(50_000)
    model = KNeighborsRegressor().fit(X, y)
    model.predict(X[:1])
    tracemalloc.start()
    found, peak = model.predict(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(
        found, np.where(X[:, 0], y[X[:, 0] > 0].mean(), y[X[:, 0] < 1].mean())
    )
    assert peak < 50e6


def test_a_format_1_model_keeps_its_rule_until_it_is_fitted_again():
    model = load(next(Path(__file__).parents[1].glob("storage/formats/v1-knn_regressor.tightfit")))
    model.rows_[:], model.weights = 0, "uniform"
    assert model.predict(model.rows_[:1]) == pytest.approx(model.targets_[:5].mean())
    model.fit(model.rows_, model.targets_)
    assert model.predict(model.rows_[:1]) == pytest.approx(model.targets_.mean())


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis", "haversine"])
def test_a_radius_search_lists_equal_distances_by_row(metric):
    X = np.random.default_rng(0).integers(-9, 10, (200, 2)) / 10
    found = NearestNeighbors(metric=metric).fit(X).radius_neighbors(X[:50], np.inf)
    for distances, rows in zip(*found, strict=True):
        assert sorted(rows) == list(range(200))
        np.testing.assert_array_equal(np.lexsort((rows, distances)), np.arange(200))
