"""What Isomap, LLE, eigenmaps and LPP have in common."""

import copy

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn import manifold
from sklearn.datasets import make_swiss_roll
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import (
    Isomap,
    LocalityPreservingProjection,
    LocallyLinearEmbedding,
    SpectralEmbedding,
    load,
    save,
    verify,
)
from tightfit.core.deadline import OutOfTimeError, time_limit

CURVED = [Isomap, LocallyLinearEmbedding, SpectralEmbedding]
ALL = [*CURVED, LocalityPreservingProjection]
X, NEW = np.split(np.random.default_rng(0).normal(size=(90, 3)) * [3, 2, 1], [80])
ROLL, ALONG = make_swiss_roll(1000, random_state=0)


def assert_same_axes(found, expected, tol=1e-7):
    signs = np.sign(np.sum(found * expected, axis=0))
    np.testing.assert_allclose(found * signs, expected, atol=tol * abs(expected).max())


@pytest.mark.filterwarnings("ignore:The graph falls", "ignore:.*groups of rows")
@parametrize_with_checks([kind() for kind in ALL])
def test_scikit_learns_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", CURVED)
@pytest.mark.parametrize(
    "rows", [X, ROLL[:600], np.random.default_rng(1).normal(size=(700, 12))], ids=len
)
def test_agrees_with_scikit_learn(kind, rows):
    ours, theirs = kind(n_neighbors=12), getattr(manifold, kind.__name__)(n_neighbors=12)
    assert_same_axes(ours.fit_transform(rows), theirs.fit_transform(rows), 1e-5)
    assert ours.certificate_.ok
    np.testing.assert_allclose(ours.transform(rows), ours.embedding_, atol=1e-10)
    if hasattr(theirs, "transform"):
        new = rows[:20] + 0.1
        assert_same_axes(ours.transform(new), theirs.transform(new), 1e-5)


@pytest.mark.parametrize(
    "model",
    [
        Isomap(n_neighbors=10),
        Isomap(n_neighbors=10, n_landmarks=40),
        LocallyLinearEmbedding(n_neighbors=12),
        SpectralEmbedding(n_neighbors=10),
    ],
)
def test_unrolls_a_swiss_roll_and_places_new_points_on_it(model):
    new, along = make_swiss_roll(100, random_state=1)
    assert abs(stats.spearmanr(model.fit_transform(ROLL)[:, 0], ALONG).statistic) > 0.99
    assert abs(stats.spearmanr(model.transform(new)[:, 0], along).statistic) > 0.99


@pytest.mark.parametrize("kind", ALL)
def test_order_shifts_threads_and_batches_change_nothing(kind):
    expected = kind(n_neighbors=10, n_jobs=1).fit(X).transform(NEW)
    moved = kind(n_neighbors=10, n_jobs=3).fit(X[::-1] + 1e8)
    singly = np.vstack([moved.transform(row[None] + 1e8) for row in NEW])
    np.testing.assert_allclose(singly, expected, atol=1e-5 * abs(expected).max())
    assert verify(moved, X + 1e8).ok


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_unit_changes_at_most_the_scale(kind, unit):
    found = kind(n_neighbors=10).fit_transform(X * unit) / (unit if kind is Isomap else 1)
    np.testing.assert_allclose(found, kind(n_neighbors=10).fit_transform(X), atol=1e-7)


@pytest.mark.parametrize("kind", ALL)
def test_copies_share_coordinates(kind):
    rows = np.random.default_rng(0).normal(size=(80, 3))
    model = kind()
    found = model.fit_transform(rows.repeat(3, 0))
    np.testing.assert_allclose(
        found,
        kind(n_neighbors=24 if kind is SpectralEmbedding else 5).fit_transform(rows).repeat(3, 0),
        atol=1e-12,
    )
    assert verify(model, np.tile(rows, (3, 1))).ok


@pytest.mark.parametrize("kind", CURVED)
def test_identical_rows_lie_at_the_origin(kind):
    model = kind().fit(np.ones((9, 3)))
    assert model.certificate_.ok
    assert not model.transform(NEW).any()


@pytest.mark.parametrize("kind", CURVED)
def test_each_part_keeps_its_shape(kind, tmp_path):
    rows = np.random.default_rng(0).normal(size=(60, 3))
    rows[30:] += 100
    with pytest.warns(UserWarning, match="falls into 2 parts"):
        model = kind(n_neighbors=5).fit(rows)
    assert model.parts_.tolist() == [0] * 30 + [1] * 30
    assert model.embedding_[:30, 0].max() < model.embedding_[30:, 0].min()
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    assert verify(model, rows).ok
    for part in (rows[:30], rows[30:]):
        both = np.vstack([part, part[:5] + 0.05])
        found, alone = model.transform(both), kind(n_neighbors=5).fit(part).transform(both)
        np.testing.assert_allclose(stats.zscore(found), stats.zscore(alone), atol=1e-6)
        assert found.std(axis=0).min() > 0.1 * model.embedding_.std(axis=0).max()


@pytest.mark.filterwarnings("ignore:The graph falls", "ignore:.*groups of rows")
@pytest.mark.parametrize("kind", CURVED)
def test_far_apart_blobs_stay_apart(kind):
    blob = np.arange(90) % 3
    rows = np.random.default_rng(0).normal(size=(90, 2)) + 100 * np.eye(3, 2)[blob]
    model = kind(n_components=2, n_neighbors=5).fit(rows)
    distances, same = cdist(model.embedding_, model.embedding_), blob[:, None] == blob
    assert distances[same].max() < distances[~same].min()
    assert verify(model, rows).ok
    assert "Not covered: the distances between parts" in str(model.certificate_)


def test_the_pieces_of_one_blob_stand_next_to_each_other():
    piece = np.random.default_rng(0).random((40, 2))
    rows = np.vstack([piece, piece[:30] + 100, piece[:20] + 300, piece[:10] / 9 + [1.3, 0.5]])
    with pytest.warns(UserWarning, match="falls into 4 parts"):
        model = SpectralEmbedding(n_neighbors=8).fit(rows)
    place = np.argsort(np.argsort(model.offsets_[:, 0]))
    assert abs(place[0] - place[3]) == 1


@pytest.mark.parametrize(
    "model",
    [
        Isomap(n_neighbors=None, radius=1.0),
        Isomap(n_neighbors=1, n_landmarks=10),
        SpectralEmbedding(n_neighbors=2),
        LocallyLinearEmbedding(n_neighbors=1),
    ],
)
def test_parts_too_small_for_the_components(model):
    with pytest.warns(UserWarning, match="parts"):
        model.fit(X)
    assert verify(model, X).ok
    assert np.isfinite(model.transform(NEW)).all()


@pytest.mark.parametrize("kind", ALL)
def test_an_approximate_graph_is_never_certified(kind):
    model = kind(n_neighbors=10, neighbors_algorithm="hnsw").fit(X)
    assert model.certificate_.status == verify(model, X).status == "estimate"
    assert model.certificate_.details["recall"] == 1
    assert_same_axes(model.transform(NEW), kind(n_neighbors=10).fit(X).transform(NEW), 1e-4)


@pytest.mark.parametrize("kind", ALL)
def test_edits_and_other_rows_are_refuted(kind):
    model = kind(n_neighbors=10).fit(X)
    names = {"embedding_", "eigenvectors_", "part_eigenvalues_", "offsets_", "dist_matrix_"}
    names |= {"gram_means_", "components_", "eigenvalues_", "mean_"}
    for name in names & vars(model).keys():
        for change in (1e-3, np.nan):
            edited = copy.deepcopy(model)
            getattr(edited, name).flat[1] += change
            assert verify(edited, X).status == "refuted", name
    for other in (X[:-5], X + 0.01 * X**2):
        assert verify(model, other).status == "refuted"


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("rows", [X, ROLL[:500]], ids=len)
def test_the_wrong_eigenvectors_are_refuted(kind, rows):
    model = kind(n_neighbors=12, n_components=3).fit(rows)
    if kind is LocalityPreservingProjection:
        model.components_, model.eigenvalues_ = model.components_[::2], model.eigenvalues_[::2]
    else:
        for name in ("embedding_", "eigenvectors_", "part_eigenvalues_", "offsets_"):
            setattr(model, name, getattr(model, name)[:, ::2])
    found = verify(model, rows)
    assert found.status == "refuted"
    assert "left out" in str(found)


@pytest.mark.parametrize("kind", ALL)
def test_bad_settings_and_deadlines(kind):
    for name, value in [("n_neighbors", 99), ("n_components", 0), ("neighbors_algorithm", "x")]:
        with pytest.raises(ValueError, match=name):
            kind(**{name: value}).fit(X)
    with time_limit(0), pytest.raises(OutOfTimeError):
        kind().fit(X)


@pytest.mark.parametrize("name", ["nodes_", "node_parts_", "landmarks_"])
def test_indices_out_of_range_are_not_stored(name, tmp_path):
    model = Isomap(n_neighbors=10).fit(X)
    getattr(model, name)[-1] = 1000
    with pytest.raises(ValueError, match=name):
        save(model, tmp_path / "model")
