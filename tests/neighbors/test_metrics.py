import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances, nan_euclidean_distances
from sklearn.neighbors import KDTree

from tightfit import (
    Isomap,
    KNeighborsRegressor,
    NearestNeighbors,
    SpectralEmbedding,
    load,
    save,
    verify,
)

rng = np.random.default_rng(0)
PLACES = rng.uniform(-1, 1, (150, 2)) * [np.pi / 2, np.pi]
SETS = 1.0 * (rng.random((150, 9)) < 0.3)
REALS = rng.normal(size=(150, 4))


def stretched(a, b, by):
    return by * abs(a - b).sum()


@pytest.mark.parametrize(
    ("X", "settings", "oracle"),
    [
        (PLACES, {"metric": "haversine"}, haversine_distances),
        (SETS * 3, {"metric": "jaccard"}, lambda a, b: cdist(a != 0, b != 0, "jaccard")),
        (SETS, {"metric": "hamming"}, lambda a, b: (a[:, None] != b).mean(axis=2)),
        (
            REALS,
            {"metric_params": {"w": [1, 4, 0, 9]}},
            lambda a, b: cdist(a * [1, 2, 0, 3], b * [1, 2, 0, 3]),
        ),
        (
            SETS[:60],
            {"metric": stretched, "metric_params": {"by": 2}},
            lambda a, b: 2 * cdist(a, b, "cityblock"),
        ),
    ],
)
def test_neighbours_radii_and_shared_ties_follow_the_metric(X, settings, oracle, tmp_path):
    queries, X = X[:20], X[20:]
    every, y = oracle(queries, X), np.arange(len(X))
    search = NearestNeighbors(4, **settings).fit(X)
    distances, indices = search.kneighbors(queries)
    np.testing.assert_array_equal(indices, np.argsort(every, kind="stable")[:, :4])
    np.testing.assert_allclose(distances, np.sort(every)[:, :4], rtol=1e-12)
    radius = np.median(every) * 1.0001
    graph = search.radius_neighbors_graph(queries, radius).toarray()
    np.testing.assert_array_equal(graph, every <= radius)

    last = np.sort(every)[:, 3:4]
    inside, tied = every < last, every == last
    weights = inside + tied * ((4 - inside.sum(axis=1)) / tied.sum(axis=1))[:, None]
    model = KNeighborsRegressor(4, **settings).fit(X, y)
    if not callable(model.metric):
        save(model, tmp_path / "model")
        model = load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(queries), weights @ y / 4)
    assert verify(model, X[::-1], y[::-1]).ok
    assert not verify(model, X[1:], y[1:]).ok


@pytest.mark.parametrize("metric", ["jaccard", lambda a, b: abs(a - b).sum()])
def test_sparse_rows_give_the_dense_answer(metric):
    X = SETS[:12]
    found = NearestNeighbors(3, metric=metric).fit(sparse.csr_array(X)).kneighbors()
    np.testing.assert_array_equal(found, NearestNeighbors(3, metric=metric).fit(X).kneighbors())


def test_haversine_crosses_the_date_line_and_sees_a_metre():
    metre = 1 / 6_371_000
    search = NearestNeighbors(1, metric="haversine").fit([[0, np.pi - metre], [0, -3.0]])
    distances, indices = search.kneighbors([[0, metre - np.pi]])
    assert (indices[0, 0], distances[0, 0]) == (0, pytest.approx(2 * metre, rel=1e-7))


@pytest.mark.parametrize(
    ("X", "metric", "message"),
    [
        (REALS, "haversine", "2 columns"),
        (sparse.csr_array(SETS), "hamming", "no sparse rows"),
        (REALS, "seuclidean", "variances"),
        (REALS, lambda a, b: np.nan, "not finite"),
    ],
)
def test_what_a_metric_cannot_measure_is_refused(X, metric, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(metric=metric).fit(X)


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_wide_rows_are_certified(p):
    X = rng.normal(size=(20, 515))
    assert NearestNeighbors(p=p).fit(X).certificate_.ok


def test_each_query_may_have_its_own_radius():
    search, radii = NearestNeighbors().fit(REALS), np.array([0, 1, 2.5])
    graph = search.radius_neighbors_graph(REALS[:3], radii).toarray()
    np.testing.assert_array_equal(graph, cdist(REALS[:3], REALS) <= radii[:, None])
    with pytest.raises(ValueError, match="one for each of the 2 rows"):
        search.radius_neighbors(REALS[:2], radii)


def test_a_fitted_search_stands_for_its_rows():
    for given in (NearestNeighbors().fit(REALS), KDTree(REALS)):
        np.testing.assert_array_equal(NearestNeighbors().fit(given).rows_, REALS)


@pytest.mark.parametrize("metric", ["jaccard", "dice", "sokalsneath", "braycurtis"])
def test_two_rows_of_zeros_are_at_no_distance(metric):
    model = NearestNeighbors(3, metric=metric).fit([[1.0, 0], [0, 0], [0, 0]])
    distances, indices = model.kneighbors([[0.0, 0]])
    assert (distances.tolist(), indices.tolist()) == ([[0, 0, 1]], [[1, 2, 0]])


def test_missing_values_are_measured_on_the_other_columns(tmp_path):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((60, 4)) < 0.3, np.nan, rng.normal(size=(60, 4)))
    rows[0] = np.nan
    model = NearestNeighbors(3, metric="nan_euclidean").fit(rows + 1e6)
    expected = np.sort(nan_euclidean_distances(rows[1:], rows))[:, :3]
    known = np.isfinite(expected)
    save(model, tmp_path / "model")
    found = load(tmp_path / "model").kneighbors(rows[1:] + 1e6)[0]
    np.testing.assert_allclose(found[known], expected[known], atol=1e-7)
    assert verify(model, rows[::-1] + 1e6).ok
    assert not verify(model, np.nan_to_num(rows + 1e6)).ok
    with pytest.raises(ValueError, match="NaN"):
        NearestNeighbors().fit(np.eye(4)).set_params(metric="nan_euclidean").kneighbors(rows, 1)


def test_a_second_power_is_named():
    with pytest.warns(SyntaxWarning, match="replaces p=2"):
        model = NearestNeighbors(metric_params={"p": 1}).fit(np.eye(6))
    assert model.effective_metric_ == "manhattan"


@pytest.mark.parametrize("form", [sparse.dok_array, sparse.bsr_array, sparse.dia_array])
@pytest.mark.parametrize(
    ("model", "query"),
    [
        (NearestNeighbors(metric="precomputed"), "kneighbors"),
        (KNeighborsRegressor(metric="precomputed"), "predict"),
        (Isomap(metric="precomputed"), "transform"),
        (SpectralEmbedding(affinity="precomputed_nearest_neighbors", n_neighbors=6), "transform"),
    ],
)
def test_sparse_formats_that_drop_or_add_distances_of_zero_are_refused(model, query, form):
    distances, y = cdist(REALS[:20], REALS[:20]), REALS[:20, 0]
    with pytest.raises(TypeError, match="distances of zero"):
        model.fit(form(distances), y)
    with pytest.raises(TypeError, match="distances of zero"):
        getattr(model.fit(distances, y), query)(form(distances))
