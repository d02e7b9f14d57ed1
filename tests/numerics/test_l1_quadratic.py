"""The one L1 quadratic solver, in each form of its Hessian, against CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from tightfit.numerics.l1_quadratic import ColumnHessian, minimise_l1_quadratic


@pytest.mark.parametrize("form", [None, np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_rows", [8, 60])
def test_reaches_the_optimum_on_correlated_columns(form, n_rows):
    r = np.random.default_rng(0)
    At = (r.normal(size=(20, n_rows)) + 5 * r.normal(size=n_rows)) * (r.random(n_rows) < 0.9)
    # A last row of negative weight centres the columns.
    At, weight = np.c_[At, At.mean(axis=1)], np.r_[np.ones(n_rows), -n_rows]
    ridge, l1, start = (
        0.01 * (np.arange(20) % 2),
        n_rows / 4 * (np.arange(20) % 5),
        r.normal(size=20),
    )
    H = At * weight @ At.T + np.diag(ridge)
    g = H @ r.normal(size=20)
    x = cp.Variable(20)
    objective = cp.quad_form(x - start, cp.psd_wrap(H)) / 2 - g @ (x - start) + l1 @ cp.abs(x)
    optimum = cp.Problem(cp.Minimize(objective)).solve(solver=cp.CLARABEL)
    hessian = H if form is None else ColumnHessian(form(At), weight, ridge)
    x.value = start
    # As in a proximal Newton method, each call goes on from the last.
    for _ in range(1 if form is None else 10):
        x.value = minimise_l1_quadratic(hessian, g - H @ (x.value - start), x.value, l1, 1e-10)
    assert objective.value == pytest.approx(optimum, rel=1e-6)
    assert (x.value == 0).any()
