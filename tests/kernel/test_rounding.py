"""The checkers' allowances for rounding, against exact fractions.

Each case makes one source of rounding outweigh the others, so that it fails without the allowance.
"""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from tightfit import LaplacianKernel, LinearKernel, PolynomialKernel, RBFKernel
from tightfit.core.threads import Workers
from tightfit.kernel.ridge.problem import Expansion, RidgeTargets, check_expansion
from tightfit.kernel.svm.problem.check import HeldKernel, Machine, check_machine, check_machines
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.numerics.kernels.gram import kernel_dot

SQUARE = PolynomialKernel(degree=2)
N = 8
ROWS, SIGN = np.arange(N), np.tile([1.0, -1.0], N // 2)
exact = np.vectorize(Fraction, otypes=[object])


def draws():
    return map(np.random.default_rng, range(8))


def exact_gram(X, linear=False):
    products = exact(X) @ exact(X).T
    return products if linear else (products + 1) ** 2


def check_svm(X, hinges, coef, b=0.0, w=None):
    """The checker's findings, and the exact objective."""
    machine = Machine(X, np.arange(len(X)), coef, b, w)
    found = check_machine(SQUARE if w is None else LinearKernel(), machine, X, hinges, Workers())
    scores = exact_gram(X) @ exact(coef) if w is None else exact(X) @ exact(w)
    norm = exact(coef) @ scores if w is None else exact(w) @ exact(w)
    slack = np.maximum(exact(hinges.sign) * (exact(hinges.target) - scores - Fraction(b)), 0)
    return found, norm / 2 + exact(hinges.cost) @ slack


def exact_dual(K, hinges, coef):
    """Of the multipliers that are clipped to the box and balanced without any rounding."""
    alpha, up = exact(abs(coef).clip(max=hinges.cost)), hinges.sign > 0
    if hinges.intercept:
        lighter = min(alpha[up].sum(), alpha[~up].sum())
        alpha = alpha * np.where(up, lighter / alpha[up].sum(), lighter / alpha[~up].sum())
    beta = exact(hinges.sign) * alpha
    return exact(hinges.target) @ beta - beta @ K @ beta / 2


def balanced(r):
    """Coefficients of opposite signs, in pairs of one size."""
    return SIGN * r.uniform(0.5, 1, N // 2).repeat(2)


def close_pairs(r, offset):
    """Points whose terms in w all but cancel under `balanced` coefficients."""
    return (offset * r.uniform(1, 2, (N // 2, 2))).repeat(2, axis=0) + r.normal(
        size=(N, 2)
    ) / offset


def test_svm_objective_allows_for_kernel_sums_in_the_scores():
    for r in draws():
        hinges = Hinges(ROWS, SIGN, SIGN, np.full(N, 1e6))
        found, primal = check_svm(close_pairs(r, 1e3), hinges, balanced(r))
        assert abs(primal - Fraction(found.primal)) <= found.allowance


def test_svm_objective_allows_for_kernel_sums_in_the_norm():
    for r in draws():
        hinges = Hinges(ROWS, SIGN, SIGN, np.full(N, 1e-9))
        found, primal = check_svm(close_pairs(r, 1e3), hinges, balanced(r))
        assert abs(primal - Fraction(found.primal)) <= found.allowance


def test_svm_objective_allows_for_products_that_cancel():
    for r in draws():
        X, hinges = 1e9 + r.normal(size=(N, 2)), Hinges(ROWS, SIGN, SIGN, np.ones(N))
        found, primal = check_svm(X, hinges, balanced(r), w=np.array([0.1, -0.1]))
        assert abs(primal - Fraction(found.primal)) <= found.allowance


def test_svm_objective_allows_for_a_large_intercept():
    for r in draws():
        X, hinges = r.normal(size=(N, 2)), Hinges(ROWS, SIGN, 1e12 + SIGN, np.ones(N))
        found, primal = check_svm(X, hinges, balanced(r), 1e12, r.normal(size=2))
        assert abs(primal - Fraction(found.primal)) <= found.allowance


def test_svm_allows_for_the_sums_over_the_hinges():
    for r in draws():
        X, coef = np.zeros((N, 1)), SIGN * r.uniform(0.5, 1, N)
        hinges = Hinges(ROWS, SIGN, SIGN * r.uniform(1, 1e6, N), r.uniform(1, 2, N))
        found, primal = check_svm(X, hinges, coef, w=np.zeros(1))
        assert abs(primal - Fraction(found.primal)) <= found.allowance
        assert found.dual <= exact_dual(exact_gram(X, linear=True), hinges, coef)


@pytest.mark.parametrize("excess", [0, 1e-11, 1e-3])
def test_svm_bound_allows_for_kernel_sums_and_for_clipping(excess):
    for r in draws():
        X, coef = close_pairs(r, 1e3), balanced(r)
        hinges = Hinges(ROWS, SIGN, SIGN, abs(coef) * (1 - excess))
        assert check_svm(X, hinges, coef)[0].dual <= exact_dual(exact_gram(X), hinges, coef)


def test_svm_bound_allows_for_clipping_that_lengthens_w():
    for r in draws():
        X, coef = r.normal(size=(N, 2)), balanced(r)
        cost = abs(coef)
        cost[(coef * (SQUARE(X) @ coef)).argmin()] *= 1 - 5e-11
        hinges = Hinges(ROWS, SIGN, SIGN, cost, intercept=False)
        assert check_svm(X, hinges, coef)[0].dual <= exact_dual(exact_gram(X), hinges, coef)


@pytest.mark.parametrize(("cost", "excess"), [(1e6, 0), (1e-9, 0), (None, 1e-11), (None, 1e-3)])
def test_machines_that_are_checked_together_keep_both_allowances(cost, excess):
    for r in draws():
        X, coefs = close_pairs(r, 1e3), [balanced(r), balanced(r)]
        each = [Hinges(ROWS, SIGN, SIGN, abs(c) * (cost or 1 - excess)) for c in coefs]
        parts = [np.concatenate([one.arrays[k] for one in each]) for k in range(4)]
        both = Hinges(*parts, edges=[0, N, 2 * N])
        table, _ = check_machines(X, both, np.ravel(coefs), np.zeros(2), HeldKernel(SQUARE, X))
        for found, hinges, coef in zip(table, each, coefs, strict=True):
            primal = check_svm(X, hinges, coef)[1]
            assert abs(primal - Fraction(found["primal"])) <= found["allowance"]
            assert found["dual"] <= exact_dual(exact_gram(X), hinges, coef)


@pytest.mark.parametrize("offset", [1e6, 1e15])
def test_svm_bound_allows_for_column_sums_that_cancel(offset):
    """Every multiplier is at its cap, so none can be refined, and their dual is the best bound."""
    for r in draws():
        X, coef = offset * r.uniform(1, 2, (N // 2, 2)).repeat(2, axis=0), balanced(r)
        X += r.normal(size=X.shape)
        hinges = Hinges(ROWS, SIGN, SIGN, abs(coef), intercept=False)
        found, _ = check_svm(X, hinges, coef, w=coef @ X)
        assert found.dual <= exact_dual(exact_gram(X, linear=True), hinges, coef)


def test_svm_verdict_takes_the_allowance_off_the_bound_and_adds_it_to_a_better_model():
    for r in draws():
        X, hinges = 1e9 + r.normal(size=(N, 2)), Hinges(ROWS, SIGN, SIGN, np.ones(N))
        rough, primal = check_svm(X, hinges, 0.01 * SIGN, w=np.array([0.1, -0.1]))
        flat, reached = check_svm(X, hinges, 0.01 * SIGN, w=np.zeros(2))
        for own, other, lead in ((rough, flat, primal - reached), (flat, rough, reached - primal)):
            bounds = own.helped_by(other).bounds()
            assert bounds.primal - bounds.better <= lead
        assert rough.primal - rough.bounds().dual >= primal - Fraction(rough.dual)


def solve_exactly(A, b):
    rows = np.c_[A, b]
    for k in range(len(b)):
        rows[k] /= rows[k, k]
        rows -= np.outer(np.where(np.arange(len(b)) == k, 0, rows[:, k]), rows[k])
    return rows[:, -1]


RIDGE_CASES = {
    "scores": lambda r: (close_pairs(r, 30), r.normal(size=N), 1e-6, False, 0.0),
    "norm": lambda r: (close_pairs(r, 1e3), r.normal(size=N), 1e6, False, 1.0),
    "sums": lambda r: (r.normal(size=(N, 2)), r.normal(size=N), 1e30, False, 0.0),
    "offset": lambda r: (r.normal(size=(N, 2)), 1e9 + r.normal(size=N), 1.0, True, 0.0),
    "imbalance": lambda r: (30 + r.normal(size=(N, 2)), r.normal(size=N), 1e3, True, 1e-9),
}


@pytest.mark.parametrize("case", RIDGE_CASES)
def test_kernel_ridge_bounds_hold_in_exact_arithmetic(case):
    for r in draws():
        X, y, alpha, intercept, push = RIDGE_CASES[case](r)
        K, weight = exact_gram(X), r.uniform(0.5, 2, N)
        A = K + np.diag(Fraction(alpha) / exact(weight))
        best, by_level = solve_exactly(A, exact(y)), solve_exactly(A, exact(np.ones(N)))
        level = best.sum() / by_level.sum() * intercept
        best -= level * by_level
        coef = best.astype(float) + push * (np.ones(N) if intercept else balanced(r))

        def objective(a, b, K=K, y=y, weight=weight, alpha=alpha):
            return exact(weight) @ (exact(y) - K @ a - b) ** 2 + Fraction(alpha) * (a @ K @ a)

        model = Expansion(X, ROWS, coef[:, None], np.array([float(level)]))
        targets = RidgeTargets(y[:, None], weight, ROWS, np.array([alpha]), intercept)
        (found,) = check_expansion(SQUARE, model, X, targets, Workers())
        primal, optimum = objective(exact(coef), Fraction(float(level))), objective(best, level)
        assert abs(primal - Fraction(found.primal)) <= found.allowance
        assert primal - optimum <= found.excess
        assert found.dual <= optimum


@pytest.mark.parametrize("alpha", [0, 1e12])
def test_kernel_ridge_does_not_trust_residuals_that_round_to_zero(alpha):
    for r in draws():
        X, coef = np.c_[close_pairs(r, 1e3), close_pairs(r, 1e3)], balanced(r)[:, None]
        K, y = exact_gram(X), kernel_dot(X, SQUARE._embed(X), coef, Workers())
        targets = RidgeTargets(y, np.ones(N), ROWS, np.array([alpha]), False)
        model = Expansion(X, ROWS, coef, np.zeros(1))
        (found,) = check_expansion(SQUARE, model, X, targets, Workers())
        scores = K @ exact(coef)
        primal = ((exact(y) - scores) ** 2 + Fraction(alpha) * exact(coef) * scores).sum()
        assert abs(primal - Fraction(found.primal)) <= found.allowance
        # K has full rank, so without a penalty the optimum is zero.
        assert alpha or primal <= found.excess


def test_scores_allow_for_long_sums():
    """The terms between the two large ones are each too small to move a plain running sum."""
    X, coef, rows = np.ones((512, 1)), np.full(512, 2.0**-54), np.arange(512)
    coef[0], coef[-1], score = 1.0, -1.0, 510 * 2.0**-54
    sign = np.tile([1.0, -1.0], 256)
    hinges, machine = Hinges(rows, sign, sign, np.ones(512)), Machine(X, rows, coef, 0.0)
    found = check_machine(LinearKernel(), machine, X, hinges, Workers())
    assert (abs(found.scores - score) <= found.score_error).all()

    targets = RidgeTargets(np.zeros((512, 1)), np.ones(512), rows, np.zeros(1), False)
    model = Expansion(X, rows, coef[:, None], np.zeros(1))
    (found,) = check_expansion(LinearKernel(), model, X, targets, Workers())
    np.testing.assert_allclose(found.residual, -score, rtol=1e-15)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", [LinearKernel(), RBFKernel(5e-3), LaplacianKernel(5e-4)])
def test_kernel_values_allow_for_wide_rows(kernel, form):
    """Equal terms round the same way, so their errors add up."""
    width, a, b = 20_000, Fraction(0.1), Fraction(0.2)
    X = form(np.repeat([[0.1], [0.2]], width, axis=1))
    if isinstance(kernel, LinearKernel):
        expected = float(width * a * b)
    else:
        distance = width * (b - a) ** (1 + isinstance(kernel, RBFKernel))
        expected = np.exp(-float(Fraction(kernel.gamma) * distance))
    K, rounding = kernel._own_matrix(X)
    assert abs(K[0, 1] - expected) <= rounding * kernel._lengths(X).prod()
