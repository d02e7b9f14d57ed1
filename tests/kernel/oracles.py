"""Slow, obvious versions of what the kernel family computes."""

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

GAMMA = 0.4
FORMULAS = {
    "linear": lambda A, B: A @ B.T,
    "poly": lambda A, B: (GAMMA * A @ B.T + 1) ** 3,
    "rbf": lambda A, B: np.exp(-GAMMA * cdist(A, B, "sqeuclidean")),
    "laplacian": lambda A, B: np.exp(-GAMMA * cdist(A, B, "cityblock")),
}


def noisy_classes(seed, n=60, d=3, n_classes=2, noise=0.6):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, d))
    score = X[:, 0] + X[:, -1] ** 2 / 2 + noise * r.normal(size=n)
    return X, np.argsort(np.argsort(score)) * n_classes // n


def explicit_features(K):
    values, vectors = np.linalg.eigh(K)
    keep = values > 1e-13 * values.max()
    return vectors[:, keep] * np.sqrt(values[keep])


def minimum(features, loss, intercept=True):
    """The least ‖w‖²/2 + loss(f), by CVXPY."""
    w = cp.Variable(features.shape[1])
    f = features @ w + (cp.Variable() if intercept else 0)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss(f)))
    return problem.solve(solver=cp.CLARABEL)


def svm_optimum(K, y, cost):
    sign = np.where(y == y.max(), 1, -1)
    cost = cost * np.ones(len(y))
    return minimum(explicit_features(K), lambda f: cost @ cp.pos(1 - cp.multiply(sign, f)))


def assert_brackets(certificate, optimum, accuracy=1e-7):
    """`accuracy` is the oracle's own."""
    assert certificate.dual <= optimum * (1 + accuracy)
    assert optimum <= certificate.primal * (1 + accuracy)
