"""The design matrix and its compensated products, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from tightfit.core.threads import Workers
from tightfit.numerics import row_blocks
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import whiten

exact = np.vectorize(Fraction, otypes=[object])


@pytest.fixture(params=[np.asarray, sparse.csr_array])
def data(request, monkeypatch):
    monkeypatch.setattr(row_blocks, "_ENTRIES_PER_BLOCK", 16)
    monkeypatch.setattr(row_blocks, "_FEWEST_ROWS", 4)
    r = np.random.default_rng(0)
    X = r.normal(size=(30, 3)) * [1, 1e-8, 1] + [1e12, 0, 0]
    X[5:, 2] = 0
    return X, Design(request.param(X), r.uniform(1, 2, 30), Workers(), intercept=True)


def test_scores_survive_cancellation(data):
    X, design = data
    coef, intercept = np.array([[0.1, 1e8, 3.0]]), np.array([-1e11])
    high, low = design.precise_scores(coef, intercept)
    error = exact(high) + exact(low) - (exact(X) @ exact(coef.T) + exact(intercept))
    assert np.abs(error).max() <= design.score_sizes(coef, intercept)[0][0] < 1e-18


def test_transposed_products_survive_cancellation(data):
    X, design = data
    u = np.random.default_rng(1).normal(size=(30, 2))
    A = np.c_[(exact(X) - exact(design.shift)) / exact(design.scale), exact(np.ones(30))]
    wanted = (A.T @ (exact(u) + exact(u * 1e-17))).astype(float)
    assert len(design.blocks.spans) > 2
    np.testing.assert_allclose(
        design.rounded(design.precise_sums((u, u * 1e-17))), wanted, rtol=1e-15
    )
    np.testing.assert_allclose(design.transposed_times(u), wanted, rtol=1e-12)


def test_whitening_gives_orthonormal_columns(data):
    _, design = data
    Z = design.times(whiten(design, np.zeros(4)).basis)
    np.testing.assert_allclose(Z.T @ (design.weight[:, None] * Z), np.eye(4), atol=1e-13)
