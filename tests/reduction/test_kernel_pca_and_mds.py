import copy

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import decomposition, manifold

from tightfit import PCA, ClassicalMDS, KernelPCA, LinearKernel, RBFKernel, verify
from tightfit.core import memory

X, NEW = np.split(np.random.default_rng(0).normal(size=(50, 4)) * [3, 2, 1, 0.5], [40])


def bell(a, b, width):
    return np.exp(-np.sum((a - b) ** 2) / width)


@pytest.mark.parametrize(
    "options",
    [
        *({"kernel": name} for name in ("linear", "poly", "rbf", "sigmoid", "cosine")),
        {"kernel": "poly", "degree": 1.5, "coef0": 50},
        {"kernel": bell, "kernel_params": {"width": 9}},
    ],
)
def test_kernel_pca_agrees_with_scikit_learn(options):
    ours = KernelPCA(3, fit_inverse_transform=True, alpha=30, **options)
    theirs = decomposition.KernelPCA(3, fit_inverse_transform=True, alpha=30, **options)
    np.testing.assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-8)
    placed = ours.transform(NEW)
    np.testing.assert_allclose(placed, theirs.transform(NEW), atol=1e-8)
    np.testing.assert_allclose(ours.inverse_transform(placed), theirs.inverse_transform(placed))
    assert verify(ours, X[::-1]).ok


def test_kernel_objects_matrices_and_sparse_rows_agree():
    kernel = RBFKernel(0.1) + 0.5 * LinearKernel()
    expected = KernelPCA(3, kernel=kernel).fit(X).transform(NEW)
    given = KernelPCA(3, kernel="precomputed").fit(kernel(X))
    np.testing.assert_allclose(given.transform(kernel(NEW, X)), expected)
    assert verify(given, kernel(X)).ok
    assert not verify(given, RBFKernel(0.1)(X)).ok
    thin = KernelPCA(3, kernel=kernel).fit(sparse.csr_array(X))
    np.testing.assert_allclose(thin.transform(NEW), expected)


@pytest.mark.parametrize("model", [KernelPCA(2), ClassicalMDS()])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_the_linear_kernel_and_euclidean_distances_are_pca(model, offset):
    placed = model.fit(X + offset).transform(NEW + offset)
    np.testing.assert_allclose(abs(placed), abs(PCA(2).fit(X).transform(NEW)), atol=1e-6)


def test_zero_eigenvalues_are_dropped_or_give_zeros():
    assert KernelPCA().fit_transform(X).shape == (40, 4)
    assert KernelPCA(6, remove_zero_eig=True).fit_transform(X).shape == (40, 4)
    assert not KernelPCA(6).fit(X).transform(NEW)[:, 4:].any()
    assert not KernelPCA(2, kernel="rbf").fit_transform(np.ones((5, 2))).any()


@pytest.mark.parametrize("gamma", [1e-4, 0.1, 1e4])
def test_every_component_is_certified(gamma):
    assert KernelPCA(kernel="rbf", gamma=gamma).fit(X.repeat(2, axis=0)).certificate_.ok


@pytest.mark.parametrize("model", [KernelPCA(2, kernel="rbf"), ClassicalMDS(metric="cityblock")])
def test_edits_and_other_rows_are_refuted(model):
    model.fit(X)
    for name in ("eigenvalues_", "eigenvectors_", "gram_means_", "X_fit_"):
        edited = copy.deepcopy(model)
        getattr(edited, name)[0] *= 1.01
        assert verify(edited, X).status == "refuted"
    assert verify(model, X[:30]).status == "refuted"
    assert verify(model, np.r_[X[1:], X[1:2]]).status == "refuted"


@pytest.mark.parametrize(
    "metric", ["euclidean", "cityblock", "cosine", "seuclidean", "mahalanobis"]
)
def test_mds_agrees_with_scikit_learn_and_places_its_own_rows(metric):
    model, theirs = ClassicalMDS(metric=metric).fit(X), manifold.ClassicalMDS(metric=metric).fit(X)
    np.testing.assert_allclose(model.eigenvalues_, theirs.eigenvalues_)
    np.testing.assert_allclose(model.dissimilarity_matrix_, theirs.dissimilarity_matrix_, atol=1e-7)
    np.testing.assert_allclose(model.transform(X[:3]), model.embedding_[:3], atol=1e-9)
    if not model.certificate_.details["tied"]:
        np.testing.assert_allclose(model.embedding_, theirs.embedding_, atol=1e-9)


def test_euclidean_distances_are_reproduced_for_new_points_too():
    model = ClassicalMDS(4, metric="precomputed").fit(cdist(X, X))
    placed = model.transform(cdist(NEW, X))
    np.testing.assert_allclose(cdist(placed, model.embedding_), cdist(NEW, X))
    assert model.negative_eigenvalue_ == 0
    assert "Euclidean" not in str(model.certificate_)


def test_distances_that_are_not_euclidean_are_reported():
    star = np.array([[0, 1, 1, 1], [1, 0, 2, 2], [1, 2, 0, 2], [1, 2, 2, 0]])
    model = ClassicalMDS(metric="precomputed").fit(star)
    assert model.negative_eigenvalue_ == pytest.approx(-0.25)
    assert "These distances are not Euclidean" in str(model.certificate_)
    with pytest.warns(UserWarning, match="fill only 2 of the 4"):
        assert not ClassicalMDS(4, metric="precomputed").fit_transform(star)[:, 2:].any()


@pytest.mark.parametrize(
    ("D", "cause"),
    [
        ([[0, 1], [2, 0]], "symmetric"),
        ([[0, 1, 1], [1, 0, 1]], "square"),
        ([[0, -1], [-1, 0]], "Negative"),
        ([[1, 0.2], [0.2, 1]], "similarities"),
        ([[0, 1e200], [1e200, 0]], "Rescale"),
    ],
)
def test_bad_distances_are_refused(D, cause):
    with pytest.raises(ValueError, match=cause):
        ClassicalMDS(metric="precomputed").fit(D)


@pytest.mark.parametrize("model", [KernelPCA(), ClassicalMDS()])
def test_too_many_rows_are_refused_at_once(model, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="Fit a sample"):
        model.fit(X)
