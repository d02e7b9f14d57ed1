"""Isomap, LLE and eigenmaps beside scikit-learn, and their memory on all of Fashion-MNIST."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn import manifold

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, memory_budget
from benchmarks.race import Attempt, Entrant, Quality, Race, first_and_last

_SETTINGS = {"n_neighbors": 10, "n_components": 2}
_VOTERS = 10
_LANDMARKS = 500


def _embed(model: Any, X: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(graph|Graph|groups of rows)")
        return model.fit_transform(X)


def _embedding(kind: Any) -> Entrant:
    """`fit_transform` is timed. The score is how often a row's neighbours there share its class."""

    def set_up(data: Any) -> Attempt:
        model = kind(**_SETTINGS, n_jobs=-1)

        def judge(placed: Any) -> Quality:
            near = tightfit.NearestNeighbors(_VOTERS).fit(placed).kneighbors()[1]
            alike = (data.y[near] == data.y[:, None]).mean(axis=1)
            status = model.certificate_.status if hasattr(model, "certificate_") else None
            return Quality(float(alike.mean()), float(alike.std() / np.sqrt(len(alike))), status)

        return Attempt(lambda: _embed(model, data.X), judge)

    return set_up


def _race(name: str, peer: Any, rows: int, target: float) -> Race:
    return Race(
        name,
        f"{rows:,} fashion rows, 10 neighbours, 2 components",
        first_and_last(datasets.fashion, rows, 1),
        _embedding(getattr(tightfit, peer.__name__)),
        {"scikit-learn": _embedding(peer)},
        target,
    )


def _on_all_images(model: Any, scale: float) -> str:
    X = datasets.fashion()[0]
    _embed(model, X[: math.ceil(len(X) * scale)])
    return str(model.certificate_.status)


def _landmark_isomap(scale: float) -> str:
    return _on_all_images(tightfit.Isomap(n_neighbors=10, n_landmarks=_LANDMARKS), scale)


def _eigenmaps(scale: float) -> str:
    return _on_all_images(tightfit.SpectralEmbedding(n_neighbors=10), scale)


BENCHMARKS: list[Race | Budget] = [
    _race("isomap-fashion", manifold.Isomap, 5_000, 2),
    _race("lle-fashion", manifold.LocallyLinearEmbedding, 10_000, 1.5),
    _race("eigenmaps-fashion", manifold.SpectralEmbedding, 10_000, 1.5),
    memory_budget(
        "isomap-memory",
        f"70,000 fashion rows, 10 neighbours, {_LANDMARKS} landmarks",
        _landmark_isomap,
        4,
    ),
    memory_budget("eigenmaps-memory", "70,000 fashion rows, 10 neighbours", _eigenmaps, 4),
]
