"""Exact nearest-neighbour search beside faiss, scikit-learn and SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn import neighbors

import tightfit
from benchmarks import datasets
from benchmarks.limits import Work
from benchmarks.race import Attempt, Entrant, Quality, Race, Split, first_and_last
from tightfit.core.types import Array

_K = 10
_JUDGED_QUERIES = 30


def searching(search: Callable[[Split], tuple[Array, Any]]) -> Entrant:
    """Building and searching are both timed. The score is recall against a plain float64 scan."""

    def judge(data: Split, indices: Array, model: Any) -> Quality:
        every = cdist(data.X_test[:_JUDGED_QUERIES], data.X)
        reach = np.sort(every)[:, _K - 1, None] * (1 + 1e-12)
        recall = (np.take_along_axis(every, indices[:_JUDGED_QUERIES], axis=1) <= reach).mean()
        return Quality(float(recall), status=model and model.certificate_.status)

    return lambda data: Attempt(lambda: search(data), lambda result: judge(data, *result))


def with_tightfit(data: Split) -> tuple[Array, Any]:
    model = tightfit.NearestNeighbors(_K).fit(data.X)
    return model.kneighbors(data.X_test)[1], model


def with_faiss(data: Split) -> tuple[Array, None]:
    index = datasets.bench_module("faiss").IndexFlatL2(data.X.shape[1])
    index.add(data.X)
    return index.search(data.X_test, _K)[1], None


def with_scikit_learn(data: Split) -> tuple[Array, None]:
    model = neighbors.NearestNeighbors(n_neighbors=_K, n_jobs=-1).fit(data.X)
    return model.kneighbors(data.X_test)[1], None


def with_scipy(data: Split) -> tuple[Array, None]:
    return KDTree(data.X).query(data.X_test, _K, workers=-1)[1], None


def noise() -> datasets.Dataset:
    """No direction stands out here, so projection cannot help."""
    return np.random.default_rng(0).standard_normal((65_000, 256), np.float32), np.zeros(65_000)


def _every_product(data: Split, _result: Any) -> Work:
    """A search that rules rows out without their products can pass 100% of the limit."""
    return Work(2.0 * data.X.size * len(data.X_test), "float32")


_FLAT = {"faiss": searching(with_faiss), "scikit-learn": searching(with_scikit_learn)}

BENCHMARKS = [
    Race(
        "exact-search-fashion",
        "60,000 rows, 5,000 queries, k=10",
        first_and_last(lambda: datasets.fashion(np.float32), 60_000, 5_000),
        ours=searching(with_tightfit),
        peers=_FLAT,
        target=0.9,
        least_work=_every_product,
    ),
    Race(
        "exact-search-noise",
        "60,000 rows of 256 normal columns, 5,000 queries, k=10",
        first_and_last(noise, 60_000, 5_000),
        ours=searching(with_tightfit),
        peers=_FLAT,
        target=0.9,
        least_work=_every_product,
    ),
    Race(
        "exact-search-flights",
        "260,000 rows of 9 columns, 20,000 queries, k=10",
        first_and_last(datasets.flights, 260_000, 20_000),
        ours=searching(with_tightfit),
        peers={"SciPy": searching(with_scipy), "scikit-learn": searching(with_scikit_learn)},
        target=0.9,
    ),
]
