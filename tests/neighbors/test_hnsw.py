"""HNSWIndex against brute force."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest

from tightfit import HNSWIndex, load, save
from tightfit.neighbors.hnsw import solver as hnsw_solver
from tightfit.neighbors.hnsw.problem import ExactAnswers, recall_interval
from tightfit.neighbors.hnsw.store import check_graph

METRICS = ["euclidean", "cosine", "inner_product"]


def normal(n, dim=16, seed=0):
    return np.random.default_rng(seed).normal(size=(n, dim))


def built(X, metric="euclidean", **options):
    return HNSWIndex(X.shape[1], metric, ef_construction=80, random_state=0, **options).add(X)


def distances(Q, X, metric="euclidean"):
    return 1 - Q @ X.T if metric == "inner_product" else cdist(Q, X, metric)


def recall(found, D):
    kth = np.sort(D, axis=1)[:, [found.shape[1] - 1]]
    return (np.take_along_axis(D, found, axis=1) <= kth).mean()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_search_finds_neighbours_and_gives_exact_distances(metric, dtype):
    X, Q = (normal(1500, 35) @ np.diag(0.9 ** np.arange(35))).astype(dtype), normal(100, 35, 1) / 3
    index, D = built(X, metric), distances(Q, X.astype(float), metric)
    found, ids = index.search(Q, 10)
    assert recall(ids, D) > 0.97
    np.testing.assert_allclose(found, np.take_along_axis(D, ids, axis=1), rtol=1e-12, atol=1e-14)
    assert (np.diff(found) >= 0).all()
    assert (index.search(Q, 10, ef=3000)[1] == D.argsort()[:, :10]).all()


def scaled(rows, factor, shift=0):
    X = normal(1600)
    X[rows] = X[rows] * factor + shift
    return X


HARD = {
    "offset": lambda: np.random.default_rng(0).random((1600, 20)) + 1e8,
    "mixed units": lambda: normal(1600) * np.r_[1e7, np.ones(15)],
    "a flag in a large unit": lambda: np.c_[1e7 * (np.arange(1600) % 2), normal(1600)],
    "outliers": lambda: scaled(slice(None, None, 50), 1e6),
    "a later range": lambda: scaled(slice(900, None), 1, 1e4),
    "near-copies": lambda: scaled(slice(1000, None), 1e-6, 0.3),
    "sorted clusters": lambda: 100 * normal(32).repeat(50, axis=0) + normal(1600, seed=1),
    "ties": lambda: (normal(1600, 24) > 0).astype(float),
    "tiny": lambda: normal(1600) * 1e-60,
    "huge": lambda: normal(1600) * 1e60,
    "a line": lambda: np.arange(1600.0)[:, None],
}


@pytest.mark.parametrize("kind", HARD)
def test_raw_data_added_in_parts(kind):
    X = HARD[kind]()
    Q, X = X[3::16], np.delete(X, slice(3, None, 16), axis=0)
    index = built(X[:1]).add(X[1:800]).add(X[800:])
    assert recall(index.search(Q, 10)[1], distances(Q, X)) > 0.98
    assert (index.search(X, 1)[0] == 0).mean() > 0.998


def test_a_dense_cluster_added_late_traps_few_walks():
    X = normal(3000)
    X[-800:] = 0.02 * X[-800:] + 0.3
    assert (HNSWIndex(16, random_state=0).add(X).search(X, 1)[0] == 0).mean() > 0.997


def test_offset_rows_find_themselves_in_any_batch_size():
    X = np.random.default_rng(0).random((100, 20)) + 1e8
    index = built(X)
    assert index.search(X, 1, ef=8)[1].ravel().tolist() == list(range(100))
    assert [index.search(x, 1)[1].item() for x in X] == list(range(100))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_copies_share_a_node_and_hide_no_other_row(metric):
    X = normal(2000)
    X[:500] = 0
    index = HNSWIndex(16, metric, random_state=0).add(X)
    assert index._store.n_nodes == 1501
    assert (index.search(X[500:], 1)[1].ravel() == np.arange(500, 2000)).all()


def test_copies_keep_their_own_ids():
    X = normal(800)
    index = built(X).add(X[[7, 7, 7]], ids=[900, -1, 2**62]).remove([7])
    found, ids = index.search(X[7], 4)
    assert ids[0, :3].tolist() == [900, -1, 2**62]
    assert found[0, 2] == 0 < found[0, 3]
    assert index.search(X[7], 1, allowed=[-1, 3])[1].item() == -1


def test_cosines_of_multiples_and_of_zero():
    index = built(np.array([[0.1, 0.7], [0.3, 2.1], [0, 0], [-1, -7]]), "cosine")
    np.testing.assert_allclose(index.search([1, 7], 4)[0], [[0, 0, 1, 2]], atol=1e-15)
    assert (index.search([0, 0], 4)[0] == 1).all()


def test_float64_rows_are_not_rounded_by_a_float32_index():
    X = normal(50)
    index = built(X[:30].astype(np.float32)).add(X[30:])
    assert (index.search(X[30:], 1)[0] == 0).all()
    assert index.search(X[:30], 1)[1].ravel().tolist() == list(range(30))


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.DataFrame, np.asfortranarray, np.ndarray.tolist])
def test_frames_and_lists(wrap):
    X = normal(20, 3)
    index = HNSWIndex(3).add(wrap(X), ids=pl.Series(range(5, 25))).add(np.ones(3, int))
    assert index.search(wrap(X), 1)[1].ravel().tolist() == list(range(5, 25))
    assert index.search([1, 1, 1], 1)[1].item() == 25
    assert index.search(X[:0], 2)[1].shape == (0, 2)


@pytest.mark.parametrize(
    "choose",
    [lambda X: X[:, 0] > -9, lambda X: X[:, 0] > 0, lambda X: X[:, 0] > 2.3],
    ids=["all", "one side", "a few"],
)
def test_only_allowed_ids_are_returned(choose):
    X, Q = normal(3000, 4), normal(100, 4, 1)
    allowed, D = choose(X), distances(Q, X)
    _, ids = built(X).search(Q, 5, ef=20, allowed={*np.flatnonzero(allowed), 10**6})
    assert allowed[ids].all()
    assert recall(ids, np.where(allowed, D, np.inf)) > 0.98


@pytest.mark.parametrize("metric", METRICS)
def test_churn_keeps_recall_and_reuses_space(metric):
    X, Q, rng = normal(3750), normal(100, seed=1), np.random.default_rng(0)
    index, ids = built(X[:1500], metric), np.arange(1500)
    for new in np.arange(1500, 3750).reshape(5, -1):
        out = rng.choice(1500, len(new), replace=False)
        index.remove(ids[out]).add(X[new])
        ids[out] = new
    D = np.where(np.isin(np.arange(3750), ids), distances(Q, X, metric), np.inf)
    found = index.search(Q, 10)[1]
    assert np.isin(found, ids).all()
    assert recall(found, D) > 0.98
    assert len(index) == index._store.capacity == 1500
    check_graph(index._store)


@pytest.mark.parametrize("edge", [0.1, 0.6, 1.5])
def test_removing_a_whole_region_leaves_the_rest_reachable(edge):
    X = normal(3000, 3)
    stay = np.abs(X[:, 0]) > edge
    index = built(X).remove(np.flatnonzero(~stay))
    assert (index.search(X[stay], 1, ef=16)[1].ravel() == np.flatnonzero(stay)).all()
    check_graph(index._store)


def test_an_emptied_index_keeps_nothing_and_counts_on():
    index = built(normal(300)).remove(range(300))
    assert len(index) == 0
    assert not index._store.space.vectors.any()
    assert not index._store.space.centre.any()
    assert index.add(normal(1)).search(normal(1), 1)[1].item() == 300


def test_threads_and_the_order_of_queries_do_not_change_results(monkeypatch):
    monkeypatch.setattr(hnsw_solver, "_CACHE_BYTES", 0)
    X, Q = normal(2000), normal(300, seed=1)
    one, three = (built(X, n_jobs=n).remove(range(0, 2000, 4)) for n in (1, 3))
    assert (one._store.layers.links == three._store.layers.links).all()
    singly = np.concatenate([one.search(q, 5, ef=5)[1] for q in Q])
    assert (three.search(Q, 5, ef=5)[1] == singly).all()


def test_searches_beside_adds_and_removals_see_whole_states():
    X = normal(1500)
    index, done = built(X[:600]), threading.Event()

    def read():
        while True:
            found, ids = index.search(X[:8], 5)
            assert (ids[:, 0] == np.arange(8)).all()
            np.testing.assert_allclose(found, np.linalg.norm(X[ids] - X[:8, None], axis=2))
            if done.is_set():
                return

    def write(start):
        index.add(X[start : start + 150], range(start, start + 150)).remove(
            range(start, start + 50)
        )

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            list(pool.map(write, range(600, 1500, 150)))
        finally:
            done.set()
    for reader in readers:
        reader.result()
    assert len(index) == 1200
    check_graph(index._store)


@pytest.mark.parametrize("step", ["plan_links", "make_links", "bypass", "_erase"])
def test_the_next_call_finishes_an_interrupted_one(monkeypatch, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    X = normal(1400)
    index = built(X[:1000], n_jobs=1)
    with monkeypatch.context() as patch:
        patch.setattr(hnsw_solver, step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            index.remove(range(900, 1000)) if step in ("bypass", "_erase") else index.add(X[1000:])
    assert len(index) != 1000
    assert index.search(X[: len(index)], 1)[1].ravel().tolist() == list(range(len(index)))
    check_graph(index._store)


@pytest.mark.parametrize("metric", METRICS)
def test_certify_and_tune_agree_with_brute_force(metric):
    X, Q = normal(1500, 24), normal(100, 24, 1)
    index, D = built(X, metric, M=6).remove([0]), distances(Q, X, metric)
    D[:, 0] = np.inf
    certificate = index.certify(Q, 10, ef=10)
    low, high = certificate.details["interval"]
    assert certificate.value == pytest.approx(recall(index.search(Q, 10, ef=10)[1], D))
    assert low < certificate.value < high < 0.9
    assert (certificate.kind, certificate.ok) == ("estimate", False)

    ef = index.tune(Q, 10, recall=0.95)
    assert recall(index.search(Q, 10, ef=ef - 1)[1], D) < 0.95 <= recall(index.search(Q, 10)[1], D)
    assert repr(index.certificate_).startswith(f"{index.certify(Q, 10)} These queries chose ef")
    assert index.add(Q[0]).certificate_ is None


def test_ties_are_not_misses():
    X = (normal(300, 6) > 0).astype(float)
    assert built(X).certify(X, 20).value == 1


def test_the_interval_is_exact_for_one_neighbour_and_covers_bunched_misses():
    expected = binomtest(93, 100).proportion_ci()
    assert recall_interval(1.0 * (np.arange(100) < 93), 1) == pytest.approx(expected)
    rng = np.random.default_rng(0)
    samples = rng.choice([0, 0.9, 1], p=[0.01, 0.1, 0.89], size=(500, 100))
    intervals = np.array([recall_interval(sample, 10) for sample in samples])
    assert ((intervals[:, 0] <= 0.98) & (intervals[:, 1] >= 0.98)).mean() >= 0.95


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_tiny_repeated_and_missing_answers_are_not_hits(metric):
    X = normal(50) * 1e-170
    truth = ExactAnswers(X[:1], X, 2, metric, 1)
    furthest = distances(normal(50)[:1], normal(50), metric).argmax()
    for other in (furthest, 0, -1):
        assert truth.recalls(np.array([[0, other]])) == 0.5
    with pytest.raises(ValueError, match="no value above 1e-150"):
        built(X, metric)


def test_frames_must_keep_the_order_of_their_columns(tmp_path):
    frame = pd.DataFrame(normal(30, 3), columns=list("abc"))
    save(HNSWIndex(3).add(frame), tmp_path / "index")
    index, swapped = load(tmp_path / "index"), frame[list("cba")]
    for rows in (frame[4:5], frame.iloc[4], frame.to_numpy()[4]):
        assert index.search(rows, 1)[1].item() == 4
    for rows in (swapped, swapped.iloc[4], pl.DataFrame(swapped.to_dict("list"))):
        for method in (index.add, index.search, index.certify, index.tune):
            with pytest.raises(ValueError, match="feature names"):
                method(rows, None if method == index.add else 1)
    assert len(index) == 30
