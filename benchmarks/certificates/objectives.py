"""Each model's objective as the manual states it, from its public attributes alone."""

from decimal import Decimal
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from benchmarks.certificates import judge
from benchmarks.certificates.judge import ONE, ZERO, Exact, Hinges, Objective, exact

_EPS = Decimal(np.finfo(float).eps)
# A sign constraint is a hinge that costs more than any gain from crossing it.
_FORBIDDEN = Decimal("1e70")


class Part(NamedTuple):
    """One target, class or pair of classes. `floor` is the manual's allowance for a perfect fit."""

    objective: Objective
    theta: Exact
    floor: Decimal = ZERO


def parts_of(model: Any, X: Any, y: Any, weight: Any) -> list[Part]:
    """The independent problems that the model should have solved, with its answer to each."""
    name = type(model).__name__
    if name in ("SVC", "SVR", "KernelRidge"):
        return _kernel_parts(model, exact(X), y, exact(weight))
    X, y, weight = exact(X[weight > 0]), y[weight > 0], exact(weight[weight > 0])
    A, theta = _linear(model, X, weight, model.fit_intercept)
    penalised = np.array([ONE] * X.shape[1] + [ZERO] * model.fit_intercept)
    if name == "LogisticRegression":
        return [_logistic(model, A, theta, penalised, y, weight)]
    if name == "LinearSVC":
        if model.fit_intercept:
            shift = np.append(_centre_of_the_bulk(A[:, :-1], weight), ZERO)
            A, theta[-1] = A - shift, theta[-1] + shift @ theta
        l2 = np.where(penalised, penalised, ONE / Decimal(model.intercept_scaling) ** 2)
        positives = model.classes_[-theta.shape[1] :]
        return [
            Part(_svm(A, l2, y == label, Decimal(model.C) * weight, model.loss), theta[:, [k]])
            for k, label in enumerate(positives)
        ]
    if name.endswith("Regressor"):
        power = {"PoissonRegressor": 1, "GammaRegressor": 2}.get(name) or model.power
        y, share = exact(y), weight / weight.sum()
        loss = judge.tweedie_loss(y, share, power)
        floor = Decimal("1e-12") * loss(np.full((len(y), 1), (share @ y).ln()))[0]
        return [Part(Objective(A, loss, Decimal(model.alpha) * penalised), theta, floor)]
    targets = exact(y).reshape(len(y), -1).T
    return [
        _least_squares(model, A, theta[:, [k]], penalised, target, weight)
        for k, target in enumerate(targets)
    ]


def _linear(model: Any, X: Exact, weight: Exact, intercept: bool) -> tuple[Exact, Exact]:
    """The centred columns with one of ones, and the model in those terms."""
    coef = exact(np.atleast_2d(model.coef_).T)
    if not intercept:
        return X, coef
    mean = weight @ X / weight.sum()
    level = exact(np.broadcast_to(model.intercept_, coef.shape[1])) + mean @ coef
    return np.column_stack([X - mean, np.full(len(X), ONE)]), np.vstack([coef, level])


def _centre_of_the_bulk(X: Exact, weight: Exact) -> Exact:
    """Each column's mean, with wild values replaced by it for as long as the manual says."""
    share, centres = weight / weight.sum(), []
    for column in X.T:
        centre = mean = share @ column
        spread, before = (share @ (column - mean) ** 2).sqrt(), Decimal("inf")
        while 3 < spread < before / 2:
            cleaned = np.where(abs(column - centre) > 3 * spread, centre, column)
            centre = share @ cleaned
            spread, before = (share @ (cleaned - centre) ** 2).sqrt(), spread
        centres.append(centre if abs(centre - mean) > max(spread, ONE) else mean)
    return np.array(centres)


def _l1(cost: Exact, positive: bool = False) -> Hinges | None:
    """cost·|θ|, for each entry of θ; with `positive`, θ ≥ 0 too wherever `cost` is not None."""
    identity = exact(np.eye(len(cost)))
    sides = [(identity[j], c) for j, c in enumerate(cost) if c]
    sides += [
        (-identity[j], _FORBIDDEN if positive else c)
        for j, c in enumerate(cost)
        if c or (positive and c is not None)
    ]
    if not sides:
        return None
    slope, costs = (np.array(column) for column in zip(*sides, strict=True))
    return Hinges(slope, costs * 0, costs)


def _perfect_fit_floor(y: Exact, weight: Exact, intercept: bool) -> Decimal:
    spread = weight @ (y - weight @ y / weight.sum()) ** 2
    return Decimal("1e-12") * spread + (ZERO if intercept else 4 * _EPS**2 * (weight @ y**2))


def _least_squares(
    model: Any, A: Exact, theta: Exact, penalised: Exact, y: Exact, weight: Exact
) -> Part:
    alpha = Decimal(getattr(model, "alpha", 0))
    l1, l2 = ZERO, 2 * alpha
    if hasattr(model, "l1_ratio"):
        l1 = alpha * Decimal(model.l1_ratio)
        l2, weight = alpha - l1, weight / (2 * weight.sum())
    hinges = _l1(np.where(penalised, l1, None), model.positive)
    objective = Objective(A, judge.squared_loss(y, weight), l2 * penalised, hinges)
    return Part(objective, theta, _perfect_fit_floor(y, weight, model.fit_intercept))


def _logistic(model: Any, A: Exact, theta: Exact, penalised: Exact, y: Any, weight: Exact) -> Part:
    codes, ratio = np.searchsorted(model.classes_, y), Decimal(model.l1_ratio)
    if np.isinf(model.C):
        return Part(Objective(A, judge.log_loss(codes, weight), 0 * penalised), theta)
    loss = judge.log_loss(codes, Decimal(model.C) * weight)
    hinges = _l1((ratio * penalised).repeat(theta.shape[1]))
    return Part(Objective(A, loss, (1 - ratio) * penalised, hinges), theta)


def _svm(A: Exact, l2: Exact, is_positive: Any, cost: Exact, loss: str = "hinge") -> Objective:
    sign = np.where(is_positive, ONE, -ONE)
    if loss == "squared_hinge":
        return Objective(A, judge.squared_loss(sign, cost, one_sided=sign), l2)
    return Objective(A, judge.no_loss, l2, Hinges(-sign[:, None] * A, sign * sign, cost))


def _features(model: Any, X: Exact) -> Exact:
    """Rows whose inner products are the kernel."""
    gamma = Decimal(model.gamma)
    if model.kernel == "linear":
        return X
    if model.kernel == "poly":
        return judge.cholesky((gamma * X @ X.T + Decimal(model.coef0)) ** model.degree)
    distances = ((X[:, None] - X[None]) ** 2).sum(axis=2)
    return judge.cholesky(np.exp(-gamma * distances))


def _kernel_parts(model: Any, X: Exact, y: Any, weight: Exact) -> list[Part]:
    features, present = _features(model, X), weight > 0
    if model.kernel == "linear":
        w = exact(np.atleast_2d(model.coef_).T)
    else:
        w = features.T @ exact(_dual_coefficients(model, y))
    if type(model).__name__ == "KernelRidge":
        l2 = np.full(len(w), 2 * Decimal(model.alpha))
        return [
            Part(
                Objective(features, judge.squared_loss(target, weight), l2),
                w[:, [k]],
                _perfect_fit_floor(target, weight, intercept=False),
            )
            for k, target in enumerate(exact(y).reshape(len(y), -1).T)
        ]
    A, theta = np.column_stack([features, weight * 0 + 1]), np.vstack([w, exact(model.intercept_)])
    l2, cost = np.array([ONE] * len(w) + [ZERO]), Decimal(model.C) * weight
    if type(model).__name__ == "SVR":
        A, y, cost = A[present], exact(y)[present], cost[present]
        offset = np.concatenate([-y, y]) - Decimal(model.epsilon)
        hinges = Hinges(np.vstack([A, -A]), offset, np.tile(cost, 2))
        return [Part(Objective(A, judge.no_loss, l2, hinges), theta)]
    parts = []
    for k, pair in enumerate(combinations(model.classes_, 2)):
        rows = present & np.isin(y, pair)
        # As in LIBSVM, the first class is the positive one, unless there are only two.
        positive = y[rows] == pair[len(model.classes_) == 2]
        parts.append(Part(_svm(A[rows], l2, positive, cost[rows]), theta[:, [k]]))
    return parts


def _dual_coefficients(model: Any, y: Any) -> Any:
    """A row for each training row, and a column for each target or pair of classes."""
    if not hasattr(model, "support_"):
        return model.dual_coef_.reshape(len(y), -1)
    packed = np.zeros((len(y), len(model.dual_coef_)))
    packed[model.support_] = model.dual_coef_.T
    if not hasattr(model, "classes_"):
        return packed
    is_in = [y == label for label in model.classes_]
    pairs = combinations(range(len(is_in)), 2)
    return np.column_stack(
        [is_in[i] * packed[:, j - 1] + is_in[j] * packed[:, i] for i, j in pairs]
    )
