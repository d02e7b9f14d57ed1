import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as peer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
    load,
    save,
    verify,
)
from tightfit.numerics.search.exact import ExactSearch

rng = np.random.default_rng(0)
X, Q = rng.normal(size=(150, 5)), rng.normal(size=(20, 5))
Y = X[:, :2] + rng.normal(size=(150, 2))
LABELS = np.array(["a", "b", "c"])[np.digitize(Y, [-0.5, 0.5])]
METRICS = [
    {},
    {"metric": "cosine"},
    {"p": 1},
    {"p": 3},
    {"metric": "chebyshev"},
    {"metric": "mahalanobis", "metric_params": {"VI": np.cov(Q.T)}},
]


@parametrize_with_checks(
    [NearestNeighbors(), KNeighborsClassifier(), KNeighborsRegressor(), KNeighborsTransformer()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", METRICS)
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "own"])
def test_searches_agree_with_scikit_learn(options, queries):
    ours = NearestNeighbors(**options).fit(X)
    theirs = peer.NearestNeighbors(algorithm="brute", **options).fit(X)
    assert ours.certificate_.ok
    found, expected = ours.kneighbors(queries), theirs.kneighbors(queries)
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0])
    radius = 1.01 * np.median(found[0])
    for method, argument in (("kneighbors_graph", 3), ("radius_neighbors_graph", radius)):
        a, b = (getattr(one, method)(queries, argument, "distance") for one in (ours, theirs))
        assert type(a) is type(b)
        np.testing.assert_allclose(a.toarray(), b.toarray())
    lists = theirs.radius_neighbors(queries, radius, sort_results=True)[1]
    assert all(map(np.array_equal, ours.radius_neighbors(queries, radius)[1], lists))


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize("columns", [0, slice(None)], ids=["one", "two"])
def test_predictions_agree_with_scikit_learn(weights, columns):
    labels, y, queries = LABELS[:, columns], Y[:, columns], np.vstack([Q, X[:5]])
    ours = KNeighborsClassifier(4, weights=weights).fit(X, labels)
    theirs = peer.KNeighborsClassifier(4, weights=weights).fit(X, labels)
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))
    np.testing.assert_allclose(ours.predict_proba(None), theirs.predict_proba(None))
    np.testing.assert_allclose(
        KNeighborsRegressor(weights=weights).fit(X, y).predict(queries),
        peer.KNeighborsRegressor(weights=weights).fit(X, y).predict(queries),
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "mahalanobis"])
@pytest.mark.parametrize("batch", [1, 7, 100])
def test_an_offset_row_is_its_own_nearest_in_any_batch(metric, batch):
    rows = np.random.default_rng(0).random((100, 20)) + 1e8
    model = NearestNeighbors(1, metric=metric).fit(rows)
    for start in range(0, 100, batch):
        distances, indices = model.kneighbors(rows[start : start + batch])
        assert indices.ravel().tolist() == list(range(100))[start : start + batch]
        assert not distances.any()


def test_copies_come_in_order_and_a_row_is_not_its_own_neighbour():
    indices = NearestNeighbors(2).fit(np.zeros((5, 2))).kneighbors(return_distance=False)
    assert indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


def test_mahalanobis_ignores_units_and_dependent_columns():
    def messy(rows):
        return np.c_[rows * [1e9, 1, 1e-9, 1, 1], rows[:, 1] + rows[:, 3], np.full(len(rows), 0.1)]

    expected = np.sort(cdist(Q, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T))))[:, :5]
    model = NearestNeighbors(metric="mahalanobis").fit(messy(X))
    np.testing.assert_allclose(model.kneighbors(messy(Q))[0], expected)
    given = NearestNeighbors(metric="mahalanobis", metric_params={"V": np.cov(X.T)}).fit(X)
    np.testing.assert_allclose(given.kneighbors(Q)[0], expected)


def test_precomputed_distances_give_the_same_model():
    expected = KNeighborsRegressor(weights="distance").fit(X, Y).predict(Q)
    model = KNeighborsRegressor(weights="distance", metric="precomputed")
    np.testing.assert_allclose(model.fit(cdist(X, X), Y).predict(cdist(Q, X)), expected)
    pipeline = make_pipeline(KNeighborsTransformer(), model).fit(X, Y)
    np.testing.assert_allclose(pipeline.predict(Q), expected)
    assert verify(pipeline, X, Y).ok
    with pytest.raises(ValueError, match="graph holds only 6"):
        pipeline.set_params(kneighborsregressor__n_neighbors=7).predict(Q)


def test_precomputed_rows_that_changed_places_with_their_targets_are_refuted():
    model = KNeighborsRegressor(metric="precomputed").fit(cdist(X, X), Y)
    model.rows_, model.targets_ = model.rows_[::-1], model.targets_[::-1]
    assert verify(model, cdist(X, X), Y).status == "refuted"


def test_a_radius_graph_with_empty_rows_can_be_searched():
    graph = NearestNeighbors(radius=1).fit(X).radius_neighbors_graph(mode="distance")
    model = NearestNeighbors(metric="precomputed").fit(graph)
    assert model.certificate_.ok
    assert model.radius_neighbors_graph(radius=0.8).nnz == np.sum(cdist(X, X) <= 0.8) - len(X)


@pytest.mark.parametrize("options", METRICS[:5])
def test_sparse_rows_answer_as_dense_ones_do(options):
    rows, queries = (A * (A > 0) for A in (X, Q))
    rows[:, 0] *= 1 + 1e3 * (rows[:, 1] > 1)
    full = NearestNeighbors(**options).fit(rows)
    thin = NearestNeighbors(**options).fit(sparse.csc_matrix(rows))
    assert verify(thin, rows[::-1]).ok
    for asked in (None, queries, sparse.csr_array(queries)):
        np.testing.assert_allclose(
            thin.kneighbors(asked)[0], full.kneighbors(asked)[0], 1e-12, 1e-15
        )
        assert (
            thin.radius_neighbors_graph(asked, 0.4) != full.radius_neighbors_graph(asked, 0.4)
        ).nnz == 0


def test_the_graph_search_reports_its_recall(tmp_path):
    rows = np.random.default_rng(0).normal(size=(600, 20))
    exact = NearestNeighbors().fit(rows).kneighbors()[1]
    for options in (None, {"M": 2, "ef_construction": 4, "ef": 1}):
        model = NearestNeighbors(algorithm="hnsw", hnsw_params=options).fit(rows)
        found = model.kneighbors()[1]
        recall = (found[:, :, None] == exact[:, None]).any(axis=2).mean()
        low, high = model.certificate_.details["interval"]
        assert model.certificate_.status == "estimate"
        assert low <= recall <= high
        assert recall > 0.98 if options is None else recall < 0.9
    save(model, tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.kneighbors()[1], found)


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_verify_takes_any_row_order_and_no_other_data(kind):
    y = (LABELS if kind is KNeighborsClassifier else Y)[:, 0]
    model = kind().fit(X, y)
    assert verify(model, X[::-1], y[::-1]).ok
    for rows, targets in ((X[1:], y[1:]), (X, y[::-1]), (X + 1e-9, y)):
        assert verify(model, rows, targets).status == "refuted"
    model.rows_[3] += 1
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda d, i: (d * 1.001, i),
        lambda d, i: (d, i[::-1]),
        lambda d, i: (d[:, 1:], i[:, 1:]),
    ],
)
def test_a_wrong_search_is_refuted(spoil, monkeypatch):
    model, honest = NearestNeighbors().fit(X), ExactSearch.nearest
    monkeypatch.setattr(ExactSearch, "nearest", lambda *arguments: spoil(*honest(*arguments)))
    assert verify(model, X).status == "refuted"


def test_the_model_keeps_its_own_rows_and_column_names():
    frame = pd.DataFrame(X.copy(), columns=list("abcde"))
    model = KNeighborsRegressor(1).fit(frame, Y[:, 0])
    frame.iloc[:] = 0
    np.testing.assert_array_equal(model.predict(pd.DataFrame(X, columns=frame.columns)), Y[:, 0])
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("edcba")])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "nearby"}, "metric must be"),
        ({"metric_params": {"V": np.ones(5)}}, "metric_params must be"),
        ({"metric": "mahalanobis", "metric_params": {"VI": -np.eye(5)}}, "semidefinite"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.eye(4)}}, "5 columns"),
        ({"metric": "precomputed"}, "Negative"),
        ({"algorithm": "hnsw", "p": 1}, "with algorithm='hnsw'"),
        ({"algorithm": "hnsw", "hnsw_params": {"m": 3}}, "hnsw_params must be"),
        ({"n_neighbors": 151}, "n_samples_fit = 150"),
        ({"weights": "near"}, "weights must be"),
        ({"weights": np.zeros_like}, "no weight"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        KNeighborsRegressor(**options).fit(X, Y).predict(Q)


def test_labels_out_of_range_are_not_saved(tmp_path):
    model = KNeighborsClassifier().fit(X, LABELS[:, 0])
    model.targets_[0] = 3
    with pytest.raises(ValueError, match="outside classes_"):
        save(model, tmp_path / "model")


def test_one_far_row_does_not_flatten_the_mahalanobis_metric():
    near, far = (
        NearestNeighbors(metric="mahalanobis").fit(np.vstack([X, np.full(5, value)])).kneighbors(Q)
        for value in (1e5, 1e9)
    )
    np.testing.assert_allclose(far[0], near[0], 1e-5)


@pytest.mark.parametrize("algorithm", ["auto", "hnsw"])
def test_an_edited_whitening_is_refuted_and_a_rotated_one_is_not(algorithm):
    model = NearestNeighbors(metric="mahalanobis", algorithm=algorithm).fit(X)
    centre, whitening = model.centre_, model.whitening_
    for model.centre_, model.whitening_ in ((centre + 1e20, whitening), (centre, 0 * whitening)):
        assert verify(model, X).status == "refuted"
    model.centre_, model.whitening_ = centre, whitening[:, ::-1]
    assert verify(model, X).status != "refuted"


def test_verify_leaves_no_search_of_rows_that_were_edited():
    model = NearestNeighbors(1).fit(X[:, :2])
    model.rows_[3] = 50
    assert "spot check" in repr(verify(model, model.rows_))
    assert model.kneighbors([[50, 50]])[1].item() == 3


def test_recall_is_measured_on_the_models_rows_and_not_the_indexs():
    model = NearestNeighbors(algorithm="hnsw").fit(X)
    model.index_ = NearestNeighbors(algorithm="hnsw").fit(X[::-1]).index_
    assert verify(model, X).value < 0.2
    model.index_.remove([0]).add(X[0], ids=-1)
    with pytest.raises(ValueError, match="not an index of rows_"):
        verify(model, X)


def test_wrong_cosine_neighbours_of_offset_rows_are_refuted(monkeypatch):
    model, honest = NearestNeighbors(metric="cosine").fit(X + 1e9), ExactSearch.nearest
    assert model.certificate_.ok
    monkeypatch.setattr(ExactSearch, "nearest", lambda *given: [a[::-1] for a in honest(*given)])
    assert verify(model, X + 1e9).status == "refuted"


def test_a_graph_is_rechecked_where_it_has_distances():
    graph = sparse.lil_array((5000, 5000))
    with pytest.raises(ValueError, match="holds no distances"):
        NearestNeighbors(metric="precomputed").fit(graph)
    graph[1, 2] = 1
    assert NearestNeighbors(metric="precomputed").fit(graph).certificate_.details["queries"] == 1


def test_a_covariance_with_its_columns_in_another_order_is_refused():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = NearestNeighbors(metric="mahalanobis", metric_params={"V": frame.cov()})
    assert model.fit(frame).certificate_.ok
    with pytest.raises(ValueError, match="feature names"):
        model.fit(frame[list("edcba")])


def test_verify_uses_the_metric_of_the_fit():
    model = NearestNeighbors(metric="mahalanobis").fit(X)
    assert verify(model.set_params(metric="cosine", metric_params={"V": np.eye(5)}), X).ok


def test_rows_that_changed_places_are_not_saved_as_certified(tmp_path):
    model = KNeighborsRegressor().fit(X, Y)
    model.rows_[[0, 1]] = model.rows_[[1, 0]]
    save(model, tmp_path / "model")
    assert "edited" in str(load(tmp_path / "model").certificate_)
