"""HNSW beside faiss and hnswlib; its recall under churn; its memory at a million vectors."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import psutil

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, Measurement, broken
from benchmarks.process import in_fresh_process, peak_bytes
from benchmarks.race import Attempt, Entrant, Quality, Race
from tightfit.core.threads import spans, thread_count
from tightfit.core.types import Array
from tightfit.numerics.search.exact import ExactSearch

_K, _M, _EF_CONSTRUCTION, _RECALL = 10, 16, 200, 0.99
# Builds are scored by their recall at this ef.
_SCORING_EF = 32

# The ids that an index finds for some queries at some ef.
Searcher = Callable[[Array, int], Array]
Builder = Callable[[Array], Searcher]


@dataclass(frozen=True)
class Task:
    X: Array
    Q: Array
    truth: Array
    # The search race uses the indexes of the build race, if that has run.
    built: dict[Builder, Searcher] = field(default_factory=dict)

    def quality(self, found: Array) -> Quality:
        recalls = (found[:, :, None] == self.truth[:, None]).any(axis=2).mean(axis=1)
        return Quality(float(recalls.mean()), float(recalls.std() / math.sqrt(len(recalls))))


@lru_cache(maxsize=2)
def fashion_task(scale: float) -> Task:
    images, _ = datasets.fashion(np.float32)
    X, Q = images[: math.ceil(60_000 * scale)].copy(), images[-math.ceil(5_000 * scale) :].copy()
    return Task(X, Q, ExactSearch(X, 2.0).nearest(Q, _K, None)[1])


def our_index(X: Array) -> Any:
    return tightfit.HNSWIndex(X.shape[1], "euclidean", _M, _EF_CONSTRUCTION, 0).add(X)


def with_tightfit(X: Array) -> Searcher:
    index = our_index(X)
    return lambda Q, ef: index.search(Q, _K, ef)[1]


def with_faiss(X: Array) -> Searcher:
    faiss = datasets.bench_module("faiss")
    faiss.omp_set_num_threads(thread_count(None))
    index = faiss.IndexHNSWFlat(X.shape[1], _M)
    index.hnsw.efConstruction = _EF_CONSTRUCTION
    index.add(X)
    return lambda Q, ef: index.search(Q, _K, params=faiss.SearchParametersHNSW(efSearch=ef))[1]


def with_hnswlib(X: Array) -> Searcher:
    index = datasets.bench_module("hnswlib").Index("l2", X.shape[1])
    index.init_index(len(X), M=_M, ef_construction=_EF_CONSTRUCTION)
    index.set_num_threads(thread_count(None))
    index.add_items(X)

    def search(Q: Array, ef: int) -> Array:
        index.set_ef(ef)
        return np.asarray(index.knn_query(Q, _K)[0], np.int64)

    return search


def building(build: Builder) -> Entrant:
    def set_up(task: Task) -> Attempt:
        def judge(search: Searcher) -> Quality:
            task.built[build] = search
            return task.quality(search(task.Q, _SCORING_EF))

        return Attempt(lambda: build(task.X), judge)

    return set_up


def searching(build: Builder) -> Entrant:
    """Each entrant is timed at the smallest ef at which it reaches the recall."""

    def set_up(task: Task) -> Attempt:
        search = task.built.pop(build, None) or build(task.X)
        low, high = _K - 1, 4 * _K
        while task.quality(search(task.Q, high)).score < _RECALL and high < len(task.X):
            low, high = high, 2 * high
        while high - low > 1:
            middle = (low + high) // 2
            reached = task.quality(search(task.Q, middle)).score >= _RECALL
            low, high = (low, middle) if reached else (middle, high)
        return Attempt(lambda: search(task.Q, high), task.quality)

    return set_up


def churn(scale: float) -> Measurement:
    """Each round removes 30% of the points, and adds as many of the images that are not in."""
    images, _ = datasets.fashion(np.float32)
    rng, n = np.random.default_rng(0), math.ceil(50_000 * scale)
    Q, spare = images[-math.ceil(5_000 * scale) :], np.arange(n, n + int(0.3 * n))
    index, ids, rows, returned = our_index(images[:n]), np.arange(n), np.arange(n), 0
    for turn in range(1, 6):
        out = rng.choice(n, len(spare), replace=False)
        index.remove(ids[out])
        ids[out] = turn * n + np.arange(len(out))
        rows[out], spare = spare, rows[out]
        index.add(images[rows[out]], ids[out])
        returned += np.count_nonzero(~np.isin(index.search(Q, _K, 60)[1], ids))
    ef = index.tune(Q, _K, _RECALL)
    measured = f"recall {index.certificate_.value:.4f} at ef={ef}; {returned} removed ids returned"
    return measured, broken({"ef too large": ef > 60, "a removed id came back": returned > 0})


def build_a_million(scale: float) -> tuple[float, float, int]:
    """The peak memory that `add` adds, over that of X; its seconds; the ef for the recall."""
    rng = np.random.default_rng(0)
    X, mixing = np.empty((math.ceil(1_001_000 * scale), 64), np.float32), rng.normal(size=(16, 64))
    for rows in spans(len(X), 1000):
        n = len(X[rows])
        X[rows] = rng.normal(size=(n, 16)) @ mixing + 0.1 * rng.normal(size=(n, 64))
    Q, X = np.split(X, [math.ceil(1000 * scale)])
    # Loads the compiled code, which is no part of the index.
    our_index(X[:300])
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    index = our_index(X)
    seconds, growth = time.perf_counter() - start, peak_bytes() - before
    return growth / X.nbytes, seconds, index.tune(Q, min(_K, len(X)), _RECALL)


def million(scale: float) -> Measurement:
    ratio, seconds, ef = in_fresh_process(build_a_million, scale).result
    measured = f"{ratio:.2f}× ({seconds:.0f} s; recall {_RECALL} at ef={ef})"
    return measured, broken({"too large": ratio > 2})


def race(name: str, work: str, entrant: Callable[[Builder], Entrant], target: float) -> Race:
    peers = {"faiss": entrant(with_faiss), "hnswlib": entrant(with_hnswlib)}
    return Race(name, work, fashion_task, entrant(with_tightfit), peers, target)


BENCHMARKS = [
    race("hnsw-build-fashion", "60,000 rows, M=16, ef_construction=200", building, 2),
    race("hnsw-search-fashion", "5,000 queries, k=10, at recall 0.99", searching, 2.5),
    Budget(
        "hnsw-churn",
        "fashion, 50,000 rows, five rounds of replacing 30%",
        "recall 0.99 at ef ≤ 60",
        churn,
    ),
    Budget(
        "hnsw-million-memory",
        "peak memory of adding 1,000,000 × 64 float32 vectors",
        "2× the vectors",
        million,
    ),
]
