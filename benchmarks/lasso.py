"""The lasso path beside celer, and the memory of a very wide sparse lasso."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

import tightfit
from benchmarks import datasets
from benchmarks.budget import memory_budget
from benchmarks.race import Attempt, Entrant, Quality, Race
from tightfit.core.types import Array

_TOL = 1e-6


@dataclass(frozen=True)
class Path:
    X: Array
    y: Array
    alphas: Array


def image_from_images(scale: float) -> Path:
    """The last image as a mix of the first 20,000, which are the columns."""
    images, _ = datasets.fashion()
    X, y = images[: math.ceil(20_000 * scale)].T, images[-1]
    X, y = X - X.mean(axis=0), y - y.mean()
    largest = np.abs(y @ X).max() / len(y)
    return Path(X, y, np.geomspace(largest, largest / 100, 30))


def tracing(trace: Callable[[Path], Any], proven: bool = False) -> Entrant:
    """The score is the share of the objective at zero that the path removes, on average."""

    def judge(data: Path, coefs: Array, gaps: Array) -> Quality:
        losses = ((data.y[:, None] - data.X @ coefs) ** 2).mean(axis=0) / 2
        objectives = losses + data.alphas * np.abs(coefs).sum(axis=0)
        status = "certified" if (gaps <= _TOL * objectives).all() else "undecided"
        score = 1 - objectives.mean() / ((data.y**2).mean() / 2)
        return Quality(float(score), _TOL, status if proven else None)

    return lambda data: Attempt(lambda: trace(data), lambda path: judge(data, *path[1:3]))


def celer_path(data: Path) -> Any:
    celer = datasets.bench_module("celer")
    return celer.celer_path(data.X, data.y, "lasso", alphas=data.alphas, tol=_TOL)


def wide_sparse_lasso(scale: float) -> str:
    rng = np.random.default_rng(0)
    n, d, entries = (math.ceil(size * scale) for size in (100_000, 1_000_000, 5_000_000))
    places = rng.integers(n, size=entries), rng.integers(d, size=entries)
    X = sparse.csr_array((rng.normal(size=entries), places), shape=(n, d))
    y = X @ (rng.normal(size=d) * (rng.random(d) < 0.002)) + 0.1 * rng.normal(size=n)
    largest = np.abs((y - y.mean()) @ X).max() / n
    return str(tightfit.Lasso(largest / 100).fit(X, y).certificate_.status)


BENCHMARKS = [
    Race(
        "lasso-path-fashion",
        "784 × 20,000, 30 alphas down to 1% of the largest",
        image_from_images,
        ours=tracing(lambda data: tightfit.lasso_path(data.X, data.y, alphas=data.alphas), True),
        peers={"celer": tracing(celer_path)},
        target=1.5,
    ),
    memory_budget(
        "lasso-sparse-memory",
        "100,000 × 1,000,000 with 5 million entries, alpha at 1% of the largest",
        wide_sparse_lasso,
        2,
    ),
]
