"""Random forests beside oneDAL and scikit-learn."""

from collections.abc import Callable

import numpy as np
from sklearn import ensemble

import tightfit
from benchmarks import datasets
from benchmarks.race import Race, Split, first_and_last, fitting

_SETTINGS = {"n_estimators": 100, "n_jobs": -1, "random_state": 0}


def _race(name: str, work: str, data: Callable[[float], Split], target: float) -> Race:
    def one_dal() -> object:
        return datasets.bench_module("sklearnex.ensemble").RandomForestClassifier(**_SETTINGS)

    peers = {
        "oneDAL": fitting(one_dal),
        "scikit-learn": fitting(lambda: ensemble.RandomForestClassifier(**_SETTINGS)),
    }
    ours = fitting(lambda: tightfit.RandomForestClassifier(**_SETTINGS))
    return Race(name, f"{work}, 100 trees", data, ours, peers, target)


def _flights() -> datasets.Dataset:
    X, y = datasets.flights()
    return X.astype(np.float32), y


BENCHMARKS = [
    _race("forest-flights", "260,000 rows", first_and_last(_flights, 260_000, 60_000), 2.5),
    _race(
        "forest-fashion",
        "20,000 rows",
        first_and_last(lambda: datasets.fashion(np.float32), 20_000, 10_000),
        1.7,
    ),
]
