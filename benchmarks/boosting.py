"""Histogram boosting beside XGBoost, LightGBM and scikit-learn, and how it grows with the rows."""

import math
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, Measurement, broken
from benchmarks.limits import Work
from benchmarks.race import Entrant, Race, Split, first_and_last, fitting, predicting
from tightfit.core.types import Array

_LEAVES, _RATE = 31, 0.1
_ROWS, _COLUMNS = 1_000_000, 50
_MOST_GROWTH = 13


def ours(rounds: int) -> Any:
    return tightfit.HistGradientBoostingClassifier(max_iter=rounds, early_stopping=False)


def xgboost(rounds: int) -> Any:
    return datasets.bench_module("xgboost").XGBClassifier(
        n_estimators=rounds,
        learning_rate=_RATE,
        max_leaves=_LEAVES,
        max_depth=0,
        grow_policy="lossguide",
        tree_method="hist",
    )


def lightgbm(rounds: int) -> Any:
    return datasets.bench_module("lightgbm").LGBMClassifier(
        n_estimators=rounds, learning_rate=_RATE, num_leaves=_LEAVES, verbose=-1
    )


def scikit_learn(rounds: int) -> Any:
    return ensemble.HistGradientBoostingClassifier(max_iter=rounds, early_stopping=False)


def race(
    name: str, work: str, data: Any, timing: Callable[..., Entrant], rounds: int, target: float
) -> Race:
    peers = {"XGBoost": xgboost, "LightGBM": lightgbm, "scikit-learn": scikit_learn}
    entrants = {peer: timing(partial(make, rounds)) for peer, make in peers.items()}
    least = histogram_bytes if timing is fitting else None
    return Race(name, work, data, timing(partial(ours, rounds)), entrants, target, least)


def histogram_bytes(data: Split, model: Any) -> Work:
    """A byte a column and 8 of gradients, for the rows of each root and each smaller child."""
    start, left, counts = model.nodes_["start"], model.nodes_["left"], model.node_counts_
    children = (np.repeat(start[:-1], np.diff(start)) + left)[left > 0]
    rows = counts[start[:-1]].sum() + np.minimum(counts[children], counts[children + 1]).sum()
    return Work(rows * (data.X.shape[1] + 8), "memory")


def synthetic(n_rows: int) -> tuple[Array, Array]:
    """Normal float32 columns, and a noisy label that depends on ten of them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, _COLUMNS), np.float32)
    signal = X[:, :5].sum(axis=1) + X[:, 5] * X[:, 6] + np.sin(3 * X[:, 7:10]).sum(axis=1)
    return X, (signal + rng.logistic(size=n_rows) > 0).astype(np.int64)


def growth(scale: float) -> Measurement:
    X, y = synthetic(math.ceil(_ROWS * scale))

    def seconds(n_rows: int) -> float:
        start = time.perf_counter()
        ours(100).fit(X[:n_rows], y[:n_rows])
        return time.perf_counter() - start

    tenth, whole = (min(seconds(n) for _ in range(3)) for n in (len(y) // 10, len(y)))
    measured = f"{whole / tenth:.1f}× ({tenth:.2f} s, then {whole:.2f} s)"
    return measured, broken({"too slow": whole > _MOST_GROWTH * tenth})


def extra_memory(scale: float) -> Measurement:
    """The kernels allocate nothing, so tracing NumPy's arrays sees all that a fit takes."""
    X, y = synthetic(math.ceil(_ROWS * scale))
    tightfit.HistGradientBoostingClassifier().fit(X[:20_000], y[:20_000])
    tracemalloc.start()
    tightfit.HistGradientBoostingClassifier().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    measured = f"{peak / 1e6:.0f} MB beside an input of {X.nbytes / 1e6:.0f} MB"
    return measured, broken({"too large": peak >= X.nbytes})


_FLIGHTS = first_and_last(datasets.flights, 260_000, 60_000)
_FASHION = first_and_last(partial(datasets.fashion, np.float32), 20_000, 10_000)

BENCHMARKS = [
    race("boosting-flights", "260,000 rows, 300 rounds of 31 leaves", _FLIGHTS, fitting, 300, 2.5),
    race("boosting-fashion", "20,000 rows, 10 rounds of 10 trees", _FASHION, fitting, 10, 2),
    race("boosting-predict", "the flights model, 60,000 rows", _FLIGHTS, predicting, 300, 1),
    Budget(
        "boosting-scaling",
        "100 rounds on 100,000 and on 1,000,000 rows of 50 columns",
        f"{_MOST_GROWTH}× the time",
        growth,
    ),
    Budget(
        "boosting-memory",
        "a default fit on 1,000,000 × 50 in float32",
        "less than the input",
        extra_memory,
    ),
]
