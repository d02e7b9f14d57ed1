from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn import decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import PCA, TruncatedSVD, verify


def counts(n, d, seed=0):
    """Sparse rows whose first columns are the commonest, as words are."""
    rng = np.random.default_rng(seed)
    columns = (d ** rng.random(8 * n)).astype(int) - 1
    return sparse.csr_array((rng.random(8 * n), (np.arange(n).repeat(8), columns)), (n, d))


@parametrize_with_checks([TruncatedSVD()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csr_array.toarray])
@pytest.mark.parametrize("shape", [(200, 10), (20, 150), (120, 900)])
def test_agrees_with_scikit_learn(shape, form):
    X, new = form(counts(*shape)), form(counts(5, shape[1], 1))
    ours = TruncatedSVD(3).fit(X)
    theirs = decomposition.TruncatedSVD(3, algorithm="arpack", random_state=0).fit(X)
    for name in (
        "components_",
        "singular_values_",
        "explained_variance_",
        "explained_variance_ratio_",
    ):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    placed = ours.transform(new)
    np.testing.assert_allclose(placed, theirs.transform(new), atol=1e-9)
    np.testing.assert_allclose(
        ours.inverse_transform(placed), theirs.inverse_transform(placed), atol=1e-9
    )
    assert verify(ours, X[::-1]).ok
    assert verify(ours, X[1:]).status == "refuted"


def test_an_offset_hides_no_later_singular_value():
    X = np.random.default_rng(0).normal(size=(100, 4)) + 1e7
    model = TruncatedSVD(3).fit(X)
    np.testing.assert_allclose(model.singular_values_, np.linalg.svdvals(X)[:3], rtol=1e-7)
    np.testing.assert_allclose(model.explained_variance_, model.transform(X).var(axis=0), rtol=1e-7)


def test_the_variance_along_a_nearly_constant_column_keeps_its_digits():
    Z = np.random.default_rng(0).normal(size=(40, 3))
    X = Z * [1, 1, 1e-12]
    X = X - X.mean(axis=0) + [0, 0, 30]
    model, exact = TruncatedSVD(1).fit(X), np.vectorize(Fraction, otypes=[object])
    wanted = (exact(X) @ exact(model.components_[0])).var()
    assert model.explained_variance_[0] == pytest.approx(float(wanted), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    "name", ["singular_values_", "explained_variance_", "explained_variance_ratio_"]
)
def test_an_edited_figure_is_refuted(name):
    X = counts(50, 10)
    model = TruncatedSVD().fit(X)
    getattr(model, name)[-1] *= -1
    assert verify(model, X).status == "refuted"


@pytest.mark.parametrize("kind", [PCA, TruncatedSVD])
def test_weight_on_an_empty_column_is_refuted(kind):
    X = counts(120, 900)
    model = kind(2).fit(X)
    model.components_[0, np.flatnonzero(X.sum(axis=0) == 0)[0]] = 0.1
    assert verify(model, X).status == "refuted"


@pytest.mark.parametrize("kind", [PCA, TruncatedSVD])
@pytest.mark.parametrize(("shape", "copies", "k"), [((60, 300), 3, 6), ((30, 90), 30, 8)])
def test_copies_of_a_repeated_singular_value_are_all_found(kind, shape, copies, k):
    X = sparse.block_diag([counts(*shape)] * copies, format="csr")
    rows = X.toarray() - (kind is PCA) * X.mean(axis=0)
    expected = np.sqrt(np.linalg.eigvalsh(rows @ rows.T)[::-1][:k])
    np.testing.assert_allclose(kind(k).fit(X).singular_values_, expected, rtol=1e-9)


def test_close_and_repeated_singular_values_of_a_sparse_ring():
    """They are 2·|cos(πk/n)|, so all but the first come in pairs, and the gaps are tiny."""
    n = 900
    ring = sparse.diags_array([1.0] * 3, offsets=[1 - n, 0, 1], shape=(n, n))
    model = TruncatedSVD(2).fit(sparse.hstack([ring, sparse.csr_array((n, 5))], "csr"))
    assert model.certificate_.ok
    assert model.singular_values_ == pytest.approx([2, 2 * np.cos(np.pi / n)], rel=1e-9)
