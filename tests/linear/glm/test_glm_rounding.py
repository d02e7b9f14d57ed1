"""The checker's allowances for rounding, against arithmetic in 60 digits."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from mpmath import exp, log

from tests.linear.glm.problems import problem_of
from tightfit import LogisticRegression, PoissonRegressor, TweedieRegressor
from tightfit.linear.glm.problem import bounds


def logistic_terms(y, score):
    p = 1 / (1 + exp(-score))
    return -log(p if y else 1 - p), p - y, p * (1 - p)


def poisson_terms(y, score):
    return (exp(score) - y - y * (score - log(y))) / 12, (exp(score) - y) / 12, exp(score) / 12


def exact_optimum(terms, x, y, ridge, model):
    """Newton's method for one column and an intercept, from the model."""
    with mpmath.workdps(60):
        theta = mpmath.matrix([model.coef_.item(), np.ravel(model.intercept_).item()])
        rows, penalty = [mpmath.matrix([v, 1]) for v in x.tolist()], mpmath.diag([ridge, 0])
        for _ in range(5):
            total, gradient, H = ridge * theta[0] ** 2 / 2, penalty * theta, penalty
            for row, target in zip(rows, y.tolist(), strict=True):
                value, slope, curvature = terms(mpmath.mpf(target), (row.T * theta)[0])
                total, gradient = total + value, gradient + slope * row
                H += curvature * row * row.T
            theta -= mpmath.lu_solve(H, gradient)
        return total


@pytest.mark.parametrize("C", [1, np.inf])
def test_the_bound_allows_for_the_rounding_of_the_losses(C):
    for seed in range(8):
        x, y = np.random.default_rng(seed).normal(size=12), np.arange(12) % 2
        model = LogisticRegression(C=C, tol=1e-12).fit(x[:, None], y)
        assert model.certificate_.dual <= exact_optimum(logistic_terms, x, y, 1 / C, model)


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_the_bound_allows_for_the_rounding_of_the_scores(alpha):
    """The deviance of huge counts is a small difference of logarithms."""
    for seed in range(8):
        r = np.random.default_rng(seed)
        x = r.normal(size=12)
        y = 1.0 * r.poisson(1e12 * np.exp(x))
        model = PoissonRegressor(alpha=alpha).fit(x[:, None], y)
        assert model.certificate_.dual <= exact_optimum(poisson_terms, x, y, alpha, model)


def test_the_products_with_the_dual_point_lie_within_their_error():
    r = np.random.default_rng(0)
    X, y, weight = r.normal(size=(30, 3)), r.normal(size=30), r.random(30)
    model = TweedieRegressor(alpha=1e-20, fit_intercept=False).fit(X, y, weight)
    problem, exact = problem_of(model, X, y, weight), np.vectorize(Fraction)
    dual = bounds._dual_sums(problem, problem.evaluate(model._parameters(1)), np.zeros((3, 1)))
    u = exact(problem.design.weight) * (exact(y) - exact(X) @ exact(model.coef_))
    V = u @ exact(X / problem.design.scale)
    assert (abs(V - exact(dual.V[:, 0])) <= dual.error[:, 0]).all()


def test_a_dual_point_outside_the_conjugates_domain_gives_no_bound():
    """Far out on a flat tail, Newton's step promises little, and the optimum is far off."""
    X, y = np.array([[1.0], [1.0], [-1e-6]]), np.array([0.0, 0.0, 3.0])
    model = PoissonRegressor(alpha=0, fit_intercept=False).fit(X, y)
    problem = problem_of(model, X, y)
    for coef in (-8.0, -5.0, 0.0):
        found = problem.check((np.array([[coef]]), np.zeros(1)), 1e-6)
        assert found.bounds.dual <= model.certificate_.primal
