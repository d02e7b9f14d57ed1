"""Slow, independent answers for the linear models' tests."""

import cvxpy as cp
import mpmath
import numpy as np


def regression(seed, n=60, d=5):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, d))
    return X, X @ r.normal(size=d) + r.normal(size=n) + 2, r.uniform(0.2, 3, n)


def classification(seed, n=90, d=4, classes=2):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, d))
    scores = X @ r.normal(size=(d, classes)) / np.sqrt(d) + r.gumbel(size=(n, classes))
    return X, scores.argmax(axis=1), r.uniform(0.2, 3, n)


def ridge_optimum(X, y, weight, alpha, fit_intercept, positive):
    w, b = cp.Variable(X.shape[1], nonneg=positive), cp.Variable() if fit_intercept else 0
    loss = cp.sum_squares(cp.multiply(np.sqrt(weight), y - X @ w - b))
    return cp.Problem(cp.Minimize(loss + alpha * cp.sum_squares(w))).solve(solver=cp.CLARABEL)


def exact_ridge(X, y, alpha, model):
    """The optimum and the model's objective, with an intercept, in 120 digits."""
    with mpmath.workdps(120):
        A, target = mpmath.matrix(np.c_[X, np.ones(len(X))].tolist()), mpmath.matrix(y.tolist())
        penalty = mpmath.diag([alpha] * X.shape[1] + [0])

        def objective(theta):
            return float(mpmath.norm(target - A * theta) ** 2 + (theta.T * penalty * theta)[0])

        best = mpmath.lu_solve(A.T * A + penalty, A.T * target)
        return objective(best), objective(mpmath.matrix([*model.coef_.tolist(), model.intercept_]))


def logistic_optimum(X, y, weight, C, fit_intercept):
    classes = y.max() + 1
    outputs = 1 if classes == 2 else classes
    W = cp.Variable((X.shape[1], outputs))
    scores = X @ W
    if fit_intercept:
        scores = scores + np.ones((len(X), 1)) @ cp.Variable((1, outputs))
    if classes == 2:
        losses = cp.logistic(cp.multiply(1 - 2 * y, scores[:, 0]))
    else:
        own = cp.sum(cp.multiply(np.eye(classes)[y], scores), axis=1)
        losses = cp.log_sum_exp(scores, axis=1) - own
    total = weight @ losses
    objective = total if np.inf == C else C * total + cp.sum_squares(W) / 2
    problem = cp.Problem(cp.Minimize(objective))
    return problem.solve(solver=cp.CLARABEL, canon_backend=cp.SCIPY_CANON_BACKEND)


def brackets(certificate, optimum, slack=1e-7):
    return certificate.dual <= optimum * (1 + slack) and optimum <= certificate.primal * (1 + slack)
