import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import decomposition
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import PCA, ClassicalMDS, KernelPCA, RobustPCA, load, save, verify
from tightfit.core.threads import Workers
from tightfit.numerics.moments import block_moments
from tightfit.reduction.pca import problem
from tightfit.reduction.pca.problem import block_root


def normal(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def mixed(n, d):
    return normal(n, d) * 0.8 ** np.arange(d).clip(max=15) @ np.linalg.qr(normal(d, d, 1))[0]


@parametrize_with_checks([PCA(), KernelPCA(), ClassicalMDS(), RobustPCA()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "wanted", "solver"),
    [
        ((200, 8), None, "covariance"),
        ((200, 8), 0.8, "covariance"),
        ((200, 20), "mle", "covariance"),
        ((12, 30), 5, "svd"),
        ((100, 300), 3, "randomized"),
    ],
)
def test_agrees_with_scikit_learn(shape, wanted, solver, whiten):
    X, new = mixed(*shape) + 5, normal(7, shape[1], 2)
    ours = PCA(wanted, whiten=whiten).fit(X)
    theirs = decomposition.PCA(wanted, whiten=whiten, svd_solver="full").fit(X)
    assert (ours.solver_, ours.certificate_.ok) == (solver, True)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    placed = ours.transform(new)
    np.testing.assert_allclose(placed, theirs.transform(new), atol=1e-8)
    np.testing.assert_allclose(ours.inverse_transform(placed), theirs.inverse_transform(placed))
    assert verify(theirs, X[::-1]).ok
    covariance = theirs.set_params(whiten=False).get_covariance()
    np.testing.assert_allclose(ours.get_covariance(), covariance, atol=1e-9)
    np.testing.assert_allclose(ours.get_precision() @ covariance, np.eye(shape[1]), atol=1e-8)
    density = stats.multivariate_normal(ours.mean_, covariance)
    np.testing.assert_allclose(ours.score_samples(new), density.logpdf(new))


@given(st.integers(0, 1000))
def test_most_variance_is_least_reconstruction_error(seed):
    X = mixed(50, 5) - mixed(50, 5).mean(axis=0)
    best = PCA(2).fit(X).components_.T
    other = np.linalg.qr(best + normal(5, 2, seed) * 10.0 ** -(seed % 4))[0]
    kept, lost = (
        [np.sum(f(A) ** 2) for A in (best, other)] for f in (X.dot, lambda A: X - X @ A @ A.T)
    )
    assert kept[0] > kept[1]
    assert lost[0] < lost[1]
    np.testing.assert_allclose(np.add(kept, lost), np.sum(X**2))


def test_float32_rows_with_an_offset():
    X = (normal(1000, 2) * [3, 1] + 1e4).astype("f")
    model = PCA().fit(X)
    np.testing.assert_allclose(model.explained_variance_, [9.36, 0.96], atol=0.005)
    np.testing.assert_allclose(model.transform(X).var(0, ddof=1), model.explained_variance_, 1e-4)
    audit = verify(decomposition.PCA().fit(X), X)
    assert audit.status == "refuted"
    np.testing.assert_allclose(audit.details["variances"], [9.36, 0.96], atol=0.005)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(300, 5), (10, 40), (100, 200)])
def test_a_huge_column_hides_nothing(shape, form):
    X = normal(*shape) * np.r_[1e8, 3, np.ones(shape[1] - 2)] + 1e6
    model = PCA(3).fit(form(X))
    singular = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    np.testing.assert_allclose(model.singular_values_, singular[:3], rtol=1e-6)
    assert verify(model, form(X)).ok
    assert verify(keeping(PCA(4).fit(X), [0, 1, 3], X), form(X)).status == "refuted"


def keeping(model, kept, X):
    for name in ("components", "explained_variance", "explained_variance_ratio", "singular_values"):
        setattr(model, f"{name}_", getattr(model, f"{name}_")[kept])
    left = X.var(axis=0, ddof=1).sum() - model.explained_variance_.sum()
    model.noise_variance_ = left / (min(X.shape) - len(kept))
    return model


@pytest.mark.parametrize("shape", [(60, 6), (100, 200)])
def test_the_wrong_eigenvectors_are_refuted(shape):
    X = mixed(*shape)
    assert verify(keeping(PCA(3).fit(X), [0, 1], X), X).ok
    assert "left out" in str(verify(keeping(PCA(3).fit(X), [0, 2], X), X))


@pytest.mark.parametrize(
    "name",
    [
        "mean_",
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "noise_variance_",
    ],
)
@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_edits_are_refuted(name, factor):
    X = mixed(60, 6) + 1
    model = PCA(2).fit(X)
    edited = copy.deepcopy(model)
    setattr(edited, name, getattr(model, name) * factor)
    assert verify(edited, X).status == "refuted"
    assert verify(model, X[:50]).status == "refuted"


@pytest.mark.parametrize(
    "X",
    [
        np.full((5, 3), 0.1),
        normal(1, 3),
        np.c_[normal(30, 2), np.full(30, 7.7)],
        np.c_[normal(30, 2), normal(30, 2).sum(axis=1)] + 1e3,
        normal(6, 20),
        normal(20, 3) * 1e120,
        normal(20, 3) * 1e-120,
        load_breast_cancer().data,
        load_digits().data,
    ],
)
def test_degenerate_data_is_certified_and_whitens_to_finite_values(X):
    model = PCA(whiten=True).fit(X)
    assert verify(model, X).ok
    placed = model.transform(X)
    assert np.abs(placed).max() < np.sqrt(len(X)) + 1e-6
    np.testing.assert_allclose(model.inverse_transform(placed), X, atol=1e-9 * np.abs(X).max())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_dependent_columns_are_told_from_nearly_dependent_ones(form):
    X = np.c_[normal(300, 2), np.eye(3)[np.arange(300) % 3], np.full(300, 4.0)]
    exact = PCA().fit(form(X))
    assert (exact.solver_, exact.explained_variance_[-2:].tolist()) == ("covariance", [0, 0])
    assert verify(exact, X[::-1]).ok
    X[:, 2] += 1e-10 * normal(300, 1, 1)[:, 0]
    expected = np.linalg.svdvals(X - X.mean(axis=0))[:-1]
    np.testing.assert_allclose(PCA().fit(form(X)).singular_values_[:-1], expected, rtol=1e-4)
    assert not verify(exact, X).ok


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [3.0, 1e12])
def test_an_offset_costs_the_scores_no_digits(form, offset):
    X = normal(1200, 80) + np.r_[offset, np.zeros(79)]
    model = PCA(2).fit(X)
    expected = (X - model.mean_) @ model.components_.T
    for rows in (slice(None), slice(1)):
        np.testing.assert_allclose(model.transform(form(X[rows])), expected[rows], atol=1e-13)


def test_a_tie_at_the_cut_is_certified_and_named():
    X = np.r_[np.eye(4), -np.eye(4)]
    assert "tie" in str(PCA(2).fit(X).certificate_)


@pytest.mark.parametrize("shape", [(200, 10), (120, 900), (14000, 400)])
def test_sparse_rows_give_the_dense_answer(shape):
    X = sparse.random_array(shape, density=0.05, rng=0, format="csr") * 0.99 ** np.arange(shape[1])
    model, twin = PCA(3).fit(X), PCA(3).fit(X.toarray())
    np.testing.assert_allclose(model.transform(X), twin.transform(X.toarray()), atol=1e-8)


@pytest.mark.parametrize("unit", [1e-120, 1, 1e120])
def test_heavy_columns_prove_no_ceiling_that_is_false(unit):
    rng, n, d = np.random.default_rng(0), 400, 1500
    cells = np.arange(n).repeat(12), (d ** rng.random(12 * n)).astype(int) - 1
    X = sparse.csr_array((unit * rng.normal(1, 1, 12 * n), cells), (n, d))
    rows = problem.CentredRows(X, problem.row_moments(X, Workers(), full=False), Workers())
    _, singular, axes = np.linalg.svd(X.toarray() - X.mean(axis=0), full_matrices=False)
    values = singular**2 / (n - 1)
    for k in (1, 3, 6):
        assert rows._is_ceiling(axes[:k].T, 1.02 * values[k], 128)
        assert not rows._is_ceiling(axes[:k].T, (1 - 1e-9) * values[k], 128)
        assert not rows._is_ceiling(axes[1 : k + 1].T, 1.001 * values[k], 128)


def test_the_proof_makes_no_columns_of_tall_sparse_rows_dense():
    rng, n, d = np.random.default_rng(0), 30_000, 400
    cells = np.arange(n), rng.integers(0, d, n)
    X = sparse.csr_array((rng.normal(size=n), cells), (n, d))
    model = PCA(2).fit(X)
    tracemalloc.start()
    assert verify(model, X).ok
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * d / 6


def test_a_direction_of_no_variance_does_not_stand_in_for_one_that_was_missed():
    X, V = np.zeros((20, 30)), np.eye(30)[:, [0, 2]]
    X[:, :2], V[1, 1] = np.tile([[2, 1], [2, -1], [-2, 1], [-2, -1]], (5, 1)), 1e-17
    rows = problem.CentredRows(X, problem.row_moments(X, Workers(), full=False), Workers())
    assert rows.prove_ceiling(V, 0.5, 0.0) == np.inf


def test_a_mean_of_the_wrong_length_is_refused():
    model = PCA(2).fit(X := normal(20, 4))
    for length in (3, 5):
        model.mean_ = np.zeros(length)
        with pytest.raises(ValueError, match="broadcast"):
            model.transform(X)


@pytest.mark.parametrize("copies", [0, 10])
def test_wide_rows_of_graded_sizes_agree_with_lapack(copies):
    X = normal(30, 200) * np.logspace(0, -7, 30)[:, None]
    X = np.r_[X, X[:copies]]
    singular = np.linalg.svdvals(X - X.mean(axis=0))
    np.testing.assert_allclose(PCA().fit(X).singular_values_, singular, atol=1e-13)


def test_past_the_size_of_a_proof_only_the_trace_certifies(monkeypatch):
    monkeypatch.setattr(problem, "_LARGEST_GRAM", 10)
    X = normal(100, 150)
    assert PCA(2).fit(X).certificate_.status == "estimate"
    assert PCA(2).fit(X + 9 * normal(100, 2, 1) @ normal(2, 150, 2)).certificate_.ok


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_partial_fit_equals_one_fit(first, tmp_path):
    X = mixed(90, 6) + 1e7
    model = getattr(PCA(3), first)(X[: 1 if first == "partial_fit" else 20])
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    for rows in np.array_split(X[model.n_samples_ :], 4):
        model.partial_fit(rows)
    np.testing.assert_allclose(model.components_, PCA(3).fit(X).components_, atol=1e-9)
    assert verify(model, X).ok
    assert model.certificate_.details["fingerprint"] == verify(model, X).details["fingerprint"]


def test_merged_summaries_are_enough_to_fit_and_certify():
    X = mixed(90, 6) + 1e7
    blocks = np.array_split(X, 5)
    moments = [block_moments(rows, np.ones(len(rows)), full=True) for rows in blocks]
    for first, *others in (moments, map(block_root, blocks)):
        model = PCA(2)
        assert model._fit_summary(sum(others, first)).ok
        assert verify(model, X).ok


def test_an_unconverged_randomised_fit_is_refuted():
    X = normal(300, 80)
    audit = verify(decomposition.PCA(3, svd_solver="randomized", random_state=0).fit(X), X)
    assert audit.status == "refuted"
    assert audit.details["degrees"] > 0.1


@pytest.mark.parametrize("wanted", [-1, 7, 1.0, "all", True])
def test_bad_counts_are_refused(wanted):
    with pytest.raises(ValueError, match="n_components"):
        PCA(wanted).fit(normal(10, 6))


@pytest.mark.parametrize("model", [PCA(2), KernelPCA(2, fit_inverse_transform=True), RobustPCA(1)])
def test_named_coordinates_in_another_order_are_refused(model):
    placed = model.set_output(transform="pandas").fit_transform(mixed(20, 3))
    expected = model.inverse_transform(placed)
    with pytest.raises(ValueError, match="feature names"):
        model.inverse_transform(placed[placed.columns[::-1]])
    renamed = pd.DataFrame(placed.to_numpy()).add_prefix("mine")
    model.set_params(**dict.fromkeys(model.get_params().keys() - {"n_jobs"}, "never read"))
    np.testing.assert_allclose(model.inverse_transform(renamed), expected)
