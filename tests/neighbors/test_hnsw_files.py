"""What HNSWIndex refuses, and how it is stored."""

import copy
import pickle

import joblib
import numpy as np
import pytest

from tightfit import HNSWIndex, load, save

X = np.random.default_rng(0).normal(size=(700, 4))


def small_index(metric="euclidean"):
    index = HNSWIndex(4, metric, M=4, ef_construction=30, random_state=0)
    return index.add(X[:400]).add(X[:3]).remove(range(10, 60))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda i: i.add(X[:, :3]), r"shape \(700, 3\).* dimension 4"),
        (lambda i: i.add(np.r_[X, [[0, np.nan, 0, 0]]]), "NaN, in row 700"),
        (lambda i: i.add([[0, -np.inf, 0, 0]]), "infinity"),
        (lambda i: i.add(X * 1e200), "value over"),
        (lambda i: i.add(X + 1j), "Complex"),
        (lambda i: i.add(X[:2], [900, 900]), "repeated: 900"),
        (lambda i: i.add(X[:2], [900, 5]), "already in the index: 5"),
        (lambda i: i.add(X[:2], [900]), "1 ids for 2 rows"),
        (lambda i: i.add(X[:2], [900, 1.5]), "integers"),
        (lambda i: i.add(X[:1], [2**63]), "int64"),
        (lambda i: i.add(X[:1], ["a"]), "integers"),
        (lambda i: i.remove([1, 10]), "unknown to the index: 10"),
        (lambda i: i.remove([1, 1]), "repeated: 1"),
        (lambda i: i.search(X[:, :3], 1), "dimension 4"),
        (lambda i: i.search(X * np.nan, 1), "NaN"),
        (lambda i: i.search(X, 0), "k must be"),
        (lambda i: i.search(X, 354), "only 353 vectors"),
        (lambda i: i.search(X, 1, ef=0), "ef must be"),
        (lambda i: i.search(X, 2, allowed=[1, 10]), "only 1 of the allowed"),
        (lambda i: i.search(X, 1, allowed=X[:, 0] > 0), "flatnonzero"),
        (lambda i: i.certify(X[:0], 1), "no rows"),
        (lambda i: i.tune(X, 1, recall=99), "recall must be"),
    ],
)
def test_a_refusal_leaves_the_index_unchanged(call, message):
    index = small_index()
    before = pickle.dumps(index)
    with pytest.raises(ValueError, match=message):
        call(index)
    assert pickle.dumps(index) == before


@pytest.mark.parametrize(
    "bad", [{"dim": 0}, {"dim": 10**6}, {"metric": "l1"}, {"M": 1}, {"ef_construction": 0}]
)
def test_bad_parameters(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        HNSWIndex(**{"dim": 4, **bad})


def through_file(index, path):
    save(index, path)
    return load(path)


def through_memory_map(index, path):
    joblib.dump(index, path)
    return joblib.load(path, mmap_mode="r")


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("trip", [through_file, through_memory_map, lambda i, _: copy.copy(i)])
def test_a_stored_index_goes_on_as_the_original_does(trip, metric, tmp_path):
    index = small_index(metric)
    index.tune(X[400:450], 3, recall=0.9)
    twin = trip(index, tmp_path / "index")
    assert (twin.ef, twin.certificate_) == (index.ef, index.certificate_)
    np.testing.assert_array_equal(twin.search(X, 3), index.search(X, 3))
    for one in (index, twin):
        one.add(X[300:]).remove(range(100, 200))
    np.testing.assert_array_equal(twin.search(X, 3), index.search(X, 3))


def test_an_empty_index_is_stored(tmp_path):
    index = through_file(HNSWIndex(4), tmp_path / "index")
    assert index.add(X[:5]).search(X[3], 1)[1].item() == 3


def test_a_removed_vector_is_not_in_the_file(tmp_path):
    save(small_index(), tmp_path / "index")
    content = (tmp_path / "index").read_bytes()
    assert [row.tobytes() in content for row in X[9:12]] == [True, False, False]


def with_value(place, value):
    def edit(array):
        array[place] = value
        return array

    return edit


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("links", with_value((0, 0), 400)),
        ("links", with_value((0, 0), -2)),
        ("links", with_value((0, 0), -1)),
        ("links", with_value((0, 0), 20)),
        ("links", with_value((20, 0), 0)),
        ("links", with_value(0, 1)),
        ("links", lambda links: links[:-1]),
        ("links", lambda links: links.astype(np.int64)),
        ("anchors", with_value(0, 400)),
        ("owners", with_value(0, -1)),
        ("owners", with_value(0, 400)),
        ("owners", lambda owners: owners[1:]),
        ("ids", with_value(0, 1)),
        ("vectors", with_value((0, 0), np.nan)),
        ("vectors", lambda vectors: vectors[:, :3]),
        ("centre", lambda centre: centre[:3]),
        ("centre", lambda _: None),
        ("entry", lambda _: 400),
        ("entry", lambda _: -1),
        ("entry", lambda _: 20),
        ("seed", lambda seed: seed + 1),
        ("next_id", lambda _: 5),
    ],
)
def test_an_altered_graph_is_refused(name, edit, tmp_path, monkeypatch):
    index = small_index()
    state = index._export_state()
    state["graph"][name] = edit(state["graph"][name])
    monkeypatch.setattr(HNSWIndex, "_export_state", lambda _: state)
    with pytest.raises(ValueError, match="damaged or was altered"):
        through_file(index, tmp_path / "index")
    with pytest.raises(ValueError, match=r"\w+"):
        pickle.loads(pickle.dumps(index))
