"""Kernel ridge regression beside scikit-learn, and past the size at which K can be held."""

from sklearn import kernel_ridge

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, memory_budget
from benchmarks.race import Race, first_and_last, fitting


def _fit_large(scale: float) -> str:
    data = first_and_last(datasets.diamonds, 50_000, 1)(scale)
    return str(tightfit.KernelRidge(0.1, kernel="rbf").fit(data.X, data.y).certificate_.status)


BENCHMARKS: list[Race | Budget] = [
    Race(
        "kernel-ridge-diamonds",
        "fit 15,000 rows, RBF, α=0.1",
        first_and_last(datasets.diamonds, 15_000, 5_000),
        fitting(lambda: tightfit.KernelRidge(0.1, kernel="rbf")),
        {"scikit-learn": fitting(lambda: kernel_ridge.KernelRidge(0.1, kernel="rbf"))},
        4,
    ),
    memory_budget(
        "kernel-ridge-memory", "fit 50,000 diamonds rows, RBF, α=0.1", _fit_large, gigabytes=4
    ),
]
