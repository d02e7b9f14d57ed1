"""Small data sets that are hard on purpose, and a model with extreme settings for each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import tightfit

# Each class with the kind of its target.
MODELS = {
    "LinearRegression": "numbers",
    "Ridge": "numbers",
    "Lasso": "numbers",
    "ElasticNet": "numbers",
    "KernelRidge": "numbers",
    "SVR": "number",
    "LogisticRegression": "classes",
    "LinearSVC": "classes",
    "SVC": "classes",
    "PoissonRegressor": "counts",
    "GammaRegressor": "amounts",
    "TweedieRegressor": "counts",
}


@dataclass(frozen=True)
class Problem:
    """`rounded_sum` says that the last column is the sum of two others, but for rounding."""

    model: Any
    X: Any
    y: Any
    weight: Any
    rounded_sum: bool


def draw_problem(seed: int) -> Problem:
    """The problem with this number. The models take turns."""
    random = np.random.default_rng([seed, 2027])
    name = list(MODELS)[seed % len(MODELS)]
    n, d = random.integers(6, 15), random.integers(1, 5)
    Z = random.normal(size=(n, d))
    y = _target(random, Z, MODELS[name])
    X, rounded_sum = _columns(random, Z)
    model = getattr(tightfit, name)(**_parameters(random, name, X), n_jobs=1)
    return Problem(model, X, y, _weights(random, n), rounded_sum)


def _sometimes(random: Any, chance: float = 0.3) -> bool:
    return bool(random.random() < chance)


def _magnitude(random: Any, low: float, high: float, size: Any = None) -> Any:
    return 10.0 ** random.uniform(low, high, size)


def _columns(random: Any, Z: Any) -> tuple[Any, bool]:
    X, (n, d) = Z.copy(), Z.shape
    if _sometimes(random, 0.2):
        X[random.integers(n), random.integers(d)] *= _magnitude(random, 2, 10)
    if _sometimes(random, 0.2):
        X[1] = X[0]
    if _sometimes(random):
        X += _magnitude(random, 1, 12, d) * random.integers(-1, 2, d)
    if _sometimes(random, 0.4):
        X *= _magnitude(random, -8, 8, d if _sometimes(random, 0.7) else None)
    start = np.rint(random.random(n) * _magnitude(random, 3, 15))
    extra = {
        "none": [],
        "copy": [2 * X[:, 0]],
        "constant": [np.full(n, 0.1)],
        "sum": [X[:, 0] + X[:, -1]],
        "near copy": [X[:, 0] * (1 + _magnitude(random, -13, -4) * random.normal(size=n))],
        "whole numbers": [start, start + np.rint(Z[:, 0])],
        "indicators": [Z[:, 0] > 0, Z[:, 0] <= 0],
    }
    kind = random.choice(list(extra), p=[0.58] + [0.07] * 6)
    return np.column_stack([X, *extra[kind]]), kind == "sum"


def _target(random: Any, Z: Any, kind: str) -> Any:
    n, d = Z.shape
    width = random.integers(2, 4) if kind == "classes" else 1 + _sometimes(random, 0.25)
    noise = random.choice([0, 1e-9, 1e-3, 0.3, 3], p=[0.1, 0.1, 0.2, 0.4, 0.2])
    scores = Z @ random.normal(size=(d, width)) + noise * random.normal(size=(n, width))
    if kind == "classes":
        labels = scores.argmax(axis=1)
        labels[-width:] = np.arange(width)
        return labels
    if kind in ("counts", "amounts"):
        y = np.exp(scores[:, 0].clip(-8, 8))
        y = random.poisson(y) + (np.arange(n) == n - 1) * 1.0 if kind == "counts" else y
    else:
        y = scores if kind == "numbers" and width > 1 else scores[:, 0]
        y += _magnitude(random, 1, 12) * _sometimes(random)
    if _sometimes(random, 0.25):
        y[random.integers(n)] *= _magnitude(random, 2, 10)
    return y * (_magnitude(random, -8, 8) if _sometimes(random) else 1)


def _weights(random: Any, n: int) -> Any:
    weight = np.ones(n)
    if _sometimes(random):
        weight = random.integers(0, 4, n) * 1.0
        weight[-3:] += 1
    elif _sometimes(random):
        weight = _magnitude(random, -5, 5, n)
    if _sometimes(random, 0.15):
        weight[random.integers(n)] *= _magnitude(random, 3, 12)
    return weight * (_magnitude(random, -8, 8) if _sometimes(random, 0.15) else 1)


def _parameters(random: Any, name: str, X: Any) -> dict[str, Any]:
    strength = float(_magnitude(random, *((-10, 10) if _sometimes(random, 0.4) else (-2, 1))))
    alpha = 0.0 if _sometimes(random, 0.15) else strength
    linear = {"fit_intercept": not _sometimes(random, 0.2)}
    signs = {**linear, "positive": _sometimes(random, 0.15)}
    kernel = {
        "kernel": str(random.choice(["linear", "rbf", "poly"])),
        "gamma": float(_magnitude(random, -3, 2) / (X.var(axis=0).sum() or 1)),
        "degree": 2,
        "coef0": 1.0,
    }
    return {
        "LinearRegression": signs,
        "Ridge": {**signs, "alpha": alpha},
        "Lasso": {**signs, "alpha": alpha},
        "ElasticNet": {**signs, "alpha": alpha, "l1_ratio": float(random.choice([0, 0.1, 0.9]))},
        "KernelRidge": {**kernel, "alpha": strength},
        "SVR": {**kernel, "C": 1 / strength, "epsilon": float(random.choice([0, 0.1]))},
        "LogisticRegression": {
            **linear,
            "C": 1 / alpha if alpha else np.inf,
            "l1_ratio": float(random.choice([0, 0, 0.5, 1])),
        },
        "LinearSVC": {
            **linear,
            "C": 1 / strength,
            "loss": str(random.choice(["hinge", "squared_hinge"])),
        },
        "SVC": {**kernel, "C": 1 / strength},
        "PoissonRegressor": {**linear, "alpha": alpha},
        "GammaRegressor": {**linear, "alpha": alpha},
        "TweedieRegressor": {**linear, "alpha": alpha, "power": 1.5},
    }[name]
