"""Robust PCA beside the same iteration with full SVDs, and the others beside scikit-learn."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import decomposition, manifold

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, Measurement, broken
from benchmarks.race import Attempt, Entrant, Quality, Race, first_and_last
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.reduction.robust.estimator import MAX_ITER
from tightfit.reduction.robust.solver import SVDFactors, pursue

_RECOVERED = 1e-5


def _corrupted(scale: float, errors: float = 10.0) -> tuple[Array, Array]:
    """X, and its part of rank 25. 5% of the entries are off by up to `errors` typical entries."""
    rng, n = np.random.default_rng(0), round(1000 * scale)
    rank = max(n // 40, 1)
    L = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, n))
    return L + (rng.random((n, n)) < 0.05) * rng.uniform(-errors, errors, (n, n)) * L.std(), L


def _error(found: Array, L: Array) -> float:
    return float(np.linalg.norm(found - L) / np.linalg.norm(L))


def _partial_svds(data: tuple[Array, Array]) -> Attempt:
    return Attempt(
        lambda: tightfit.RobustPCA().fit(data[0]),
        lambda fit: Quality(1 - _error(fit.low_rank_, data[1]), status=fit.certificate_.status),
    )


def _full_shrinkage(M: Array, threshold: float) -> SVDFactors:
    return SVDFactors(*np.linalg.svd(M, full_matrices=False)).shrunk(threshold)


def _full_svds(data: tuple[Array, Array]) -> Attempt:
    X, L = data
    return Attempt(
        lambda: pursue(X, len(X) ** -0.5, 1e-6, MAX_ITER, Progress(), _full_shrinkage),
        lambda found: Quality(1 - _error(found.L, L), _RECOVERED / 2),
    )


def _recovery(scale: float) -> Measurement:
    errors, certified = [], True
    for unit, size in ((1e-9, 10.0), (1.0, 0.1), (1.0, 1e6), (1e9, 10.0)):
        X, L = _corrupted(scale, size)
        model = tightfit.RobustPCA().fit(X * unit)
        errors.append(_error(model.low_rank_ / unit, L))
        certified &= model.certificate_.ok
    faults = broken({"not recovered": max(errors) > _RECOVERED, "not certified": not certified})
    return f"relative error at most {max(errors):.1e}", faults


def _reducing(make_model: Callable[[], Any]) -> Entrant:
    """`fit_transform` is timed, and the score is the variance that it keeps."""

    def set_up(data: Any) -> Attempt:
        model = make_model()

        def judge(placed: Array) -> Quality:
            status = model.certificate_.status if hasattr(model, "certificate_") else None
            return Quality(float(placed.var(axis=0).sum()), 1e-9, status)

        return Attempt(lambda: model.fit_transform(data.X), judge)

    return set_up


def _race(name: str, work: str, rows: int, peer: Any, target: float, **options: Any) -> Race:
    ours = getattr(tightfit, peer.__name__)
    return Race(
        name,
        work,
        first_and_last(datasets.fashion, rows, 1),
        _reducing(lambda: ours(**options)),
        {"scikit-learn": _reducing(lambda: peer(**options))},
        target,
    )


BENCHMARKS: list[Race | Budget] = [
    Race(
        "robust-pca",
        "1,000 × 1,000, rank 25, 5% gross errors",
        _corrupted,
        _partial_svds,
        {"the same iteration with full SVDs": _full_svds},
        3,
    ),
    Budget(
        "robust-pca-recovery",
        "that matrix times 1e-9 and 1e9, and with errors of 0.1 and 1e6 typical entries",
        f"{_RECOVERED:g}",
        _recovery,
    ),
    _race(
        "pca-fashion", "60,000 rows, 50 components", 60_000, decomposition.PCA, 1.3, n_components=50
    ),
    *(
        _race(
            f"kernel-pca-{k}",
            f"5,000 fashion rows, RBF, {k} components",
            5_000,
            decomposition.KernelPCA,
            1.3,
            n_components=k,
            kernel="rbf",
        )
        for k in (2, 10)
    ),
    _race("mds-fashion", "3,000 rows, 2 components", 3_000, manifold.ClassicalMDS, 1),
]
