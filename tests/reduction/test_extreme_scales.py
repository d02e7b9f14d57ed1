"""Parts of an answer that a far larger part could hide from the solver or the checker."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag
from scipy.spatial.distance import pdist, squareform
from sklearn.pipeline import Pipeline

from tightfit import (
    PCA,
    ClassicalMDS,
    Isomap,
    KernelPCA,
    LocalityPreservingProjection,
    LocallyLinearEmbedding,
    NotCertifiedWarning,
    RobustPCA,
    SpectralEmbedding,
    verify,
)
from tightfit.core import memory
from tightfit.numerics.eigen.solver import factor_entries
from tightfit.numerics.eigen.symmetric import SparseSymmetric
from tightfit.reduction.manifold import solver as smooth_solver

Z = np.random.default_rng(0).normal(size=(120, 3))


@pytest.mark.parametrize("far", [20, 35])
def test_an_outlier_of_eigenmaps_lies_by_its_neighbours(far):
    X = np.vstack([[far, 0, 0], Z])
    model = SpectralEmbedding(affinity="rbf").fit(X)
    weights = np.exp(-np.sum((Z - X[0]) ** 2, axis=1) / 3)
    mean = np.average(model.embedding_[1:], axis=0, weights=weights)
    np.testing.assert_allclose(model.embedding_[0], mean / (1 - model.eigenvalues_), rtol=1e-8)
    assert verify(model, X).ok
    model.eigenvectors_[0] *= 2
    model.embedding_[0] *= 2
    assert "outliers" in str(verify(model, X))


def test_groups_joined_only_by_rounding_are_parts_and_weak_joins_are_named():
    X = Z.copy()
    X[60:] += 12
    with pytest.warns(UserWarning, match="falls into 2 parts"):
        model = SpectralEmbedding(affinity="rbf").fit(X)
    assert model.embedding_[:60].std(axis=0).min() > 1e-3
    W = np.kron(np.eye(2), np.ones((10, 10))) + 1e-14
    with pytest.warns(UserWarning, match="almost no affinity"):
        SpectralEmbedding(1, affinity="precomputed").fit(W)


@pytest.mark.parametrize("model", [ClassicalMDS(2), KernelPCA(2)])
def test_a_component_lost_to_units_is_not_certified(model):
    with pytest.warns(NotCertifiedWarning, match="use PCA"):
        model.fit(Z * [1e9, 2, 1])
    assert verify(model, Z * [1e9, 2, 1]).status == "undecided"
    found = model.fit(Z[:, :1] * [1e9, 2, 1]).certificate_
    assert found.ok
    assert "tie at zero" in str(found)


def test_the_noise_variance_survives_a_huge_column():
    expected = PCA(1).fit(Z * [1e4, 2, 1]).noise_variance_
    assert PCA(1).fit(Z * [1e9, 2, 1]).noise_variance_ == pytest.approx(expected, rel=1e-6)


def test_the_mean_is_judged_along_narrow_components():
    X = np.c_[Z[:, 0], Z[:, 0] + 1e-7 * Z[:, 1]]
    model = PCA(whiten=True).fit(X)
    assert verify(model, X).ok
    model.mean_[0] += 1e-7
    assert verify(model, X).status == "refuted"


def test_a_collinear_column_with_an_offset_adds_no_dimension():
    X = Z + 1e5
    model = LocalityPreservingProjection().fit(np.c_[X, X.sum(axis=1)])
    assert model.certificate_.ok
    np.testing.assert_array_less(abs(model.components_), 1)


def test_a_long_path_hides_no_fault_in_a_short_one():
    X = np.vstack([Z, [1e9, 0, 0]])
    model = Isomap(n_neighbors=8, n_components=1).fit(X)
    model.dist_matrix_[0, 1] = model.dist_matrix_[1, 0] = model.dist_matrix_[0, 1] + 0.01
    assert "shortest paths) are off" in str(verify(model, X))


def test_a_shifted_embedding_is_refuted():
    model = Isomap(n_neighbors=8).fit(Z)
    model.offsets_ += 1
    model.embedding_ += 1
    assert verify(model, Z).status == "refuted"


def test_huge_errors_do_not_let_a_poor_low_rank_part_pass():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 50)) + 1e9 * (rng.random((60, 50)) < 0.03)
    with pytest.warns(NotCertifiedWarning):
        poor = RobustPCA(max_iter=2).fit(X)
    assert not verify(poor, X).ok
    sound = RobustPCA().fit(X)
    assert verify(sound, X).ok
    sound.singular_values_ *= -1
    assert verify(sound, X).status == "refuted"


def test_the_factors_are_counted_exactly():
    A = sparse.random_array((300, 300), density=0.01, rng=0)
    matrix = SparseSymmetric(A + A.T)
    assert factor_entries(matrix.A) == matrix.factorise(2 * matrix.size).L.nnz


def test_lle_refuses_factors_that_do_not_fit(monkeypatch):
    X = np.random.default_rng(0).normal(size=(900, 3))
    for module in (memory, smooth_solver):
        monkeypatch.setattr(module, "machine_memory", lambda: 300_000)
    with pytest.raises(MemoryError, match="Factorising the graph of 900 rows"):
        LocallyLinearEmbedding().fit(X)


def test_a_projection_says_when_it_takes_columns_to_be_dependent():
    rng = np.random.default_rng(0)
    start = rng.integers(10**15, size=120).astype(float)
    X = np.c_[start, start + rng.integers(3, size=120)]
    found = LocalityPreservingProjection(1).fit(X).certificate_
    assert found.details["assumes_dependence"]
    assert "Certified: if the rows have rank 1" in str(found)
    plain = LocalityPreservingProjection(1).fit(np.c_[Z, np.ones(120)]).certificate_
    assert "rank" not in str(plain)


def test_eigenvalues_lost_in_rounding_are_named_though_all_are_kept():
    assert "tie at zero" in str(PCA().fit(Z * [1e15, 2, 1]).certificate_)
    assert "tie at zero" not in str(PCA().fit(Z * [1e6, 2, 1]).certificate_)


def test_a_huge_offset_cannot_shrink_a_part_to_a_point():
    X = np.vstack([Z, Z[:40] + 100])
    with pytest.warns(UserWarning, match="falls into 2 parts"):
        model = Isomap(n_neighbors=8).fit(X)
    model.offsets_[1, 0] = model.embedding_[120:, 0] = 1e30
    assert verify(model, X).status == "refuted"


def test_what_one_part_assumes_or_leaves_open_is_not_lost_among_the_others():
    # Each end of the weak join is a complete graph, all of whose eigenvalues but one are tied.
    weak = np.kron(np.eye(2), np.ones((5, 5))) + 1e-11
    others = [np.exp(-squareform(pdist(rows))) for rows in np.split(Z, 4)]
    with pytest.warns(UserWarning, match="falls into 5 parts"):
        model = SpectralEmbedding(affinity="precomputed").fit(W := block_diag(*others, weak))
    # A slight error makes a part that assumes nothing the weakest.
    model.part_eigenvalues_[0] *= 1 + 9e-7
    found = verify(model, W)
    assert found.ok
    assert "assuming that rounding" in found.details["claim"]
    assert "a tie in 1 of the 5 parts" in str(found)
    assert found.details["angle"] == 1


def test_a_pipeline_names_a_step_whose_certificate_assumes_something():
    for X, assumes in ((Z, False), (np.c_[Z, Z.sum(axis=1)], True)):
        steps = [("first", LocalityPreservingProjection()), ("last", PCA())]
        found = verify(Pipeline(steps).fit(X), X)
        assert found.ok
        assert ("what the certificate of 'first' assumes" in str(found)) == assumes
