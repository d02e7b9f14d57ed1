"""Kernel machines beside scikit-learn (LIBSVM) and oneDAL."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import svm

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, Measurement, memory_budget
from benchmarks.limits import Work
from benchmarks.race import Entrant, Race, Split, first_and_last, fitting, predicting


def _svc_race(
    name: str,
    work: str,
    data: Any,
    C: float,
    target: float,
    timed: Callable[..., Entrant] = fitting,
) -> Race:
    peers = {
        "oneDAL": timed(lambda: datasets.bench_module("sklearnex.svm").SVC(C=C)),
        "scikit-learn": timed(lambda: svm.SVC(C=C)),
    }
    ours, least = timed(lambda: tightfit.SVC(C=C)), _kernel_products if timed is fitting else None
    return Race(name, f"{work}, C={C:g}", data, ours, peers, target, least)


def _kernel_products(data: Split, model: Any) -> Work:
    """Each support vector with the rows of its own class, and of those that it is used against."""
    sizes = np.bincount(data.y)
    own = np.repeat(np.arange(len(sizes)), model.n_support_)
    slots = np.arange(len(sizes) - 1)[:, None]
    others = sizes[slots + (slots >= own)]
    pairs = sizes[own].sum() + others[model.dual_coef_ != 0].sum()
    return Work(2.0 * pairs * data.X.shape[1], "float64")


def _fit_linear_svc(scale: float) -> Measurement:
    """All of flights beside a tenth of it, and spam in its own units."""
    sizes = ((datasets.flights, 32_735), (datasets.flights, 327_346), (datasets.spam, 4_601))
    figures, faults = [], []
    for loss in ("squared_hinge", "hinge"):
        tightfit.LinearSVC(loss=loss).fit(*(part[:100] for part in datasets.spam()))
        for load, n_rows in sizes:
            X, y = (part[: int(scale * n_rows)] for part in load())
            start = time.perf_counter()
            found = tightfit.LinearSVC(loss=loss).fit(X, y).certificate_
            figures.append(f"{loss} on {len(y):,} {time.perf_counter() - start:.2f} s")
            faults += [] if found.ok else [f"{loss} on {len(y):,} rows is {found.status}"]
    return ", ".join(figures), faults


def _fit_large_svc(scale: float) -> str:
    data = first_and_last(datasets.flights, 100_000, 1)(scale)
    return str(tightfit.SVC().fit(data.X, data.y).certificate_.status)


_FLIGHTS = first_and_last(datasets.flights, 30_000, 5_000)
_LETTER = first_and_last(datasets.letter, 16_000, 4_000)
_FASHION = first_and_last(datasets.fashion, 10_000, 2_000)

BENCHMARKS: list[Race | Budget] = [
    _svc_race("svc-flights", "fit 30,000 rows", _FLIGHTS, C=1, target=5),
    _svc_race("svc-letter", "fit 16,000 rows", _LETTER, C=10, target=2),
    _svc_race("svc-fashion", "fit 10,000 rows", _FASHION, C=10, target=1.3),
    _svc_race("svc-predict", "2,000 fashion rows", _FASHION, C=10, target=1.5, timed=predicting),
    Race(
        "svr-diamonds",
        "fit 20,000 rows, C=1, ε=0.05",
        first_and_last(datasets.diamonds, 20_000, 5_000),
        fitting(lambda: tightfit.SVR(epsilon=0.05)),
        {
            "oneDAL": fitting(lambda: datasets.bench_module("sklearnex.svm").SVR(epsilon=0.05)),
            "scikit-learn": fitting(lambda: svm.SVR(epsilon=0.05)),
        },
        1.5,
    ),
    Budget(
        "linear-svc", "`LinearSVC` on flights and on unscaled spam", "certified", _fit_linear_svc
    ),
    memory_budget("svc-memory", "fit 100,000 flights rows, C=1", _fit_large_svc, gigabytes=2),
]
