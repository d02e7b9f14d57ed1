"""What is particular to each embedding, against dense references."""

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist, pdist
from sklearn import manifold
from sklearn.datasets import make_s_curve
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph

from tightfit import (
    Isomap,
    LocalityPreservingProjection,
    LocallyLinearEmbedding,
    SpectralEmbedding,
    verify,
)
from tightfit.core import memory
from tightfit.core.threads import Workers
from tightfit.reduction.manifold import problem
from tightfit.reduction.manifold.problem import path_residual

X, NEW = np.split(np.random.default_rng(0).normal(size=(160, 4)) * [3, 2, 1, 0.5], [150])


@pytest.mark.parametrize("method", ["D", "FW"])
def test_shortest_paths_agree_with_scipy(method):
    model = Isomap(path_method=method).fit(X)
    expected = shortest_path(kneighbors_graph(X, 5, mode="distance"), directed=False)
    np.testing.assert_allclose(model.dist_matrix_, expected, rtol=1e-13)


@pytest.mark.parametrize(
    "options", [{}, {"p": 1}, {"metric": "cosine"}, {"n_neighbors": None, "radius": 4.5}]
)
def test_isomaps_options_agree_with_scikit_learn(options):
    ours, theirs = Isomap(**options).fit(X), manifold.Isomap(**options).fit(X)
    np.testing.assert_allclose(abs(ours.transform(NEW)), abs(theirs.transform(NEW)), atol=1e-8)
    assert ours.reconstruction_error() == pytest.approx(theirs.reconstruction_error())


@pytest.mark.parametrize("kind", [Isomap, SpectralEmbedding])
def test_distances_and_sparse_rows_give_what_rows_do(kind):
    expected = kind(n_neighbors=8).fit(X).transform(NEW)
    name = {"metric": "precomputed"}
    given = kind(
        n_neighbors=8, **(name if kind is Isomap else {"affinity": "precomputed_nearest_neighbors"})
    )
    np.testing.assert_allclose(given.fit(cdist(X, X)).transform(cdist(NEW, X)), expected)
    assert verify(given, cdist(X, X)).ok
    thin = kind(n_neighbors=8).fit(sparse.csr_array(X))
    np.testing.assert_allclose(thin.transform(NEW), expected)
    assert verify(thin, X).ok


def test_landmarks_recover_a_flat_sheet_exactly():
    flat = X[:, :2]
    model = Isomap(n_neighbors=len(X) - 1, n_landmarks=5).fit(flat)
    assert model.dist_matrix_.shape == (150, 5)
    np.testing.assert_allclose(pdist(model.embedding_), pdist(flat), atol=1e-9)
    assert "5 landmarks" in str(model.certificate_)


def test_coinciding_nodes_cannot_vouch_for_a_short_path():
    graph = sparse.csr_array([[0, 5, 0], [5, 0, 1e-300], [0, 1e-300, 0]])
    for far, status in ((5.0, "certified"), (2.0, "refuted")):
        found = path_residual(graph, np.array([0]), np.array([[0], [far], [far]]), Workers())
        assert found.status(1e-6) == status


def test_work_beyond_the_memory_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 200_000)
    for model, remedy in [
        (Isomap(), "n_landmarks"),
        (SpectralEmbedding(), "n_neighbors"),
        (SpectralEmbedding(affinity="rbf"), "nearest_neighbors"),
    ]:
        with pytest.raises(MemoryError, match=remedy):
            model.fit(X)
    assert Isomap(n_landmarks=20).fit(X).certificate_.ok


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Isomap(radius=1), "one of n_neighbors and radius"),
        (Isomap(n_landmarks=2), "n_landmarks"),
        (LocallyLinearEmbedding(method="flat"), "method"),
        (LocallyLinearEmbedding(method="ltsa", n_neighbors=3), "4 distinct neighbours"),
        (SpectralEmbedding(affinity="near"), "affinity"),
        (SpectralEmbedding(affinity="precomputed"), "square"),
        (SpectralEmbedding(affinity=lambda rows: rows @ rows.T), "Negative"),
        (LocalityPreservingProjection(weight="heat", gamma=1e9), "every weight zero"),
        (LocalityPreservingProjection(5), "n_features"),
    ],
)
def test_settings_that_cannot_work(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


def test_lles_error_is_scikit_learns():
    ours, theirs = (
        kind(n_neighbors=10).fit(X)
        for kind in (LocallyLinearEmbedding, manifold.LocallyLinearEmbedding)
    )
    assert ours.reconstruction_error_ == pytest.approx(theirs.reconstruction_error_)


@pytest.mark.parametrize("n", [30, 300])
def test_lle_warns_of_groups_that_only_a_stray_row_joins(n):
    blob = np.random.default_rng(0).random((n, 3))
    rows = np.vstack([blob + 5, -blob - 5, [[0, 0, 0]]])
    with pytest.warns(UserWarning, match="2 groups of rows"):
        model = LocallyLinearEmbedding(n_neighbors=10).fit(rows)
    assert model.certificate_.ok
    np.testing.assert_allclose(model.embedding_.sum(axis=0), 0, atol=1e-9)


def test_dense_affinities_follow_the_generalised_problem_and_nystroms_formula():
    W, towards = rbf_kernel(X, gamma=0.1) - np.eye(len(X)), rbf_kernel(NEW, X, gamma=0.1)
    kept, Y = (part[..., -2:-4:-1] for part in linalg.eigh(W, np.diag(W.sum(axis=1))))
    expected = towards @ Y / towards.sum(axis=1, keepdims=True) / kept
    for options, rows, new in [
        ({"affinity": "rbf", "gamma": 0.1}, X + 1e6, NEW + 1e6),
        ({"affinity": lambda rows: rbf_kernel(rows, gamma=0.1)}, X, NEW),
        ({"affinity": "precomputed"}, sparse.csr_array(W), towards),
    ]:
        model = SpectralEmbedding(**options).fit(rows)
        np.testing.assert_allclose(abs(model.transform(rows)), abs(Y), atol=1e-9)
        np.testing.assert_allclose(abs(model.transform(new)), abs(expected), atol=1e-9)
        np.testing.assert_allclose(model.eigenvalues_, 1 - kept)
        assert verify(model, rows).ok


def test_a_ring_has_both_of_its_tied_eigenvectors():
    angles = np.linspace(0, 2 * np.pi, 500, endpoint=False)
    model = SpectralEmbedding(n_neighbors=5).fit(np.c_[np.cos(angles), np.sin(angles)])
    radii = np.linalg.norm(model.embedding_, axis=1)
    np.testing.assert_allclose(radii, radii[0])


def test_the_sparse_proof_of_a_clear_gap_assumes_nothing():
    rows = np.random.default_rng(0).normal(size=(500, 4)) * [4, 3, 2, 1]
    found = SpectralEmbedding(n_neighbors=10).fit(rows).certificate_
    assert found.ok
    assert "assuming" not in str(found)


def test_a_proof_that_costs_too_much_leaves_an_estimate(monkeypatch):
    monkeypatch.setattr(problem, "_AFFORDABLE_STEPS", 0)
    rows = np.random.default_rng(0).normal(size=(500, 5))
    assert SpectralEmbedding(n_neighbors=8).fit(rows).certificate_.status == "estimate"


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (4, {}),
        (4, {"ridge": 300.0, "weight": "heat", "gamma": 0.2}),
        (4, {"weight": "heat"}),
        (90, {"ridge": 50.0}),
    ],
)
def test_lpp_solves_the_generalised_problem(width, options):
    rows = np.random.default_rng(0).normal(size=(60, width)) + 3
    lengths = kneighbors_graph(rows, 5, mode="distance").toarray()
    lengths, Z = np.maximum(lengths, lengths.T), rows - rows.mean(axis=0)
    gamma = options.get("gamma", 1 / np.mean(lengths[lengths > 0] ** 2)) * ("weight" in options)
    W = (lengths > 0) * np.exp(-gamma * lengths**2)
    below = Z.T * W.sum(axis=1) @ Z + options.get("ridge", 0) * np.eye(width)
    values, A = (part[..., :-3:-1] for part in linalg.eigh(Z.T @ W @ Z, below))
    model = LocalityPreservingProjection(**options).fit(rows)
    np.testing.assert_allclose(model.eigenvalues_, values)
    np.testing.assert_allclose(abs(model.transform(rows)), abs(Z @ A), atol=1e-10)
    assert verify(model, rows[::-1]).ok


def test_lpp_on_wide_collinear_and_constant_columns():
    wide = np.random.default_rng(0).normal(size=(20, 50))
    assert LocalityPreservingProjection().fit(wide).certificate_.details["span"] < 1e-10
    expected = LocalityPreservingProjection().fit_transform(X)
    model = LocalityPreservingProjection().fit(padded := np.c_[X, X, np.full(len(X), 0.1)])
    np.testing.assert_allclose(model.transform(padded), expected, atol=1e-12)
    model.components_[0, -1] = 1
    assert verify(model, padded).status == "refuted"
    for rank in (0, 1):
        with pytest.warns(UserWarning, match=f"only {rank} of the 2"):
            assert LocalityPreservingProjection().fit(rank * X[:, [0, 0]]).certificate_.ok


@pytest.mark.parametrize("method", ["modified", "ltsa", "hessian"])
def test_the_variants_of_lle_agree_with_scikit_learn(method):
    rows = make_s_curve(150, noise=0.02, random_state=0)[0]
    options = {"method": method, "n_neighbors": 12, "eigen_solver": "dense"}
    ours = LocallyLinearEmbedding(**options).fit(rows)
    theirs = manifold.LocallyLinearEmbedding(**options).fit(rows)
    np.testing.assert_allclose(abs(ours.embedding_), abs(theirs.embedding_), atol=1e-6)
    assert ours.reconstruction_error_ == pytest.approx(theirs.reconstruction_error_)
    assert verify(ours.set_params(method="standard"), rows[::-1]).ok


def test_ltsa_places_a_row_that_is_no_ones_neighbour():
    flat = np.r_[np.random.default_rng(0).random((80, 2)), [[2, 2]]]
    rows = np.c_[flat, 0.01 * flat[:, 0] ** 2]
    places = LocallyLinearEmbedding(method="ltsa", n_neighbors=8).fit_transform(rows)
    places = np.c_[places, np.ones(81)]
    mapped = places @ np.linalg.lstsq(places[:80], flat[:80])[0]
    np.testing.assert_allclose(mapped[:80], flat[:80], atol=0.01)
    assert (mapped[80] > 1).all()


def test_a_tie_at_zero_is_certified_and_named():
    rng = np.random.default_rng(0)
    # Each clump of six finds its five neighbours within itself, which costs nothing to shrink.
    clumps = rng.normal(size=(12, 3)).repeat(6, axis=0) + 0.01 * rng.normal(size=(72, 3))
    rows = np.r_[rng.normal(size=(400, 3)), clumps]
    with pytest.warns(UserWarning, match="groups of rows|falls into"):
        found = LocallyLinearEmbedding().fit(rows).certificate_
    assert found.ok
    assert found.details["tied"]


def test_a_choice_among_costless_coordinates_gets_a_warning():
    # Without a ridge each of the three columns is rebuilt exactly.
    rows = np.random.default_rng(0).random((60, 3))
    assert LocallyLinearEmbedding(n_neighbors=10, n_components=3, reg=0).fit(rows).certificate_.ok
    model = LocallyLinearEmbedding(n_neighbors=10, n_components=2, reg=0)
    with pytest.warns(UserWarning, match="may be arbitrary"):
        model.fit(rows)
    with pytest.warns(UserWarning, match="may be arbitrary|falls into"):
        model.fit(np.r_[rows, rows + 9])
    assert "inside a tie in 2 of the 2 parts" in str(model.certificate_)
