"""Kernel machines beside scikit-learn (LIBSVM) and oneDAL."""

from collections.abc import Callable
from typing import Any

from sklearn import svm

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, memory_budget
from benchmarks.race import Entrant, Race, first_and_last, fitting, predicting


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
    return Race(name, f"{work}, C={C:g}", data, timed(lambda: tightfit.SVC(C=C)), peers, target)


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
    memory_budget("svc-memory", "fit 100,000 flights rows, C=1", _fit_large_svc, gigabytes=2),
]
