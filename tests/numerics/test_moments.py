from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tightfit.numerics.moments import block_moments


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("full", [False, True])
@given(seed=st.integers(0, 10_000))
def test_any_cut_gives_the_exact_moments_whatever_the_offset(form, full, seed):
    r = np.random.default_rng(seed)
    X = r.normal(size=(20, 4)) * [1, 1, 0, 1] + [1e13, 0, 0.1, 5]
    X[r.random(20) < 0.5, 3] = 0
    weight = r.integers(1, 5, 20)
    pieces = np.split(np.arange(20), np.sort(r.integers(0, 21, 5)))
    parts = [block_moments(form(X[rows]), 1.0 * weight[rows], full=full) for rows in pieces]
    found = sum(parts[1:], parts[0])

    exact = np.vectorize(Fraction)(X.repeat(weight, axis=0))
    mean = exact.sum(axis=0) / len(exact)
    covariance = ((exact - mean).T @ (exact - mean) / len(exact)).astype(float)
    left_over = (mean - np.vectorize(Fraction)(found.mean)).astype(float)
    np.testing.assert_allclose(found.remainder, left_over, atol=1e-14)
    np.testing.assert_allclose(
        found.covariance, covariance if full else covariance.diagonal(), atol=1e-13
    )
    assert found.weight == weight.sum()
    assert found.varies.tolist() == [True, True, False, True]
    assert (found.mean[2], found.variance[2]) == (0.1, 0)
