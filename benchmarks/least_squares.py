"""Least squares and its relatives beside scikit-learn."""

import numpy as np
from sklearn import linear_model

import tightfit
from benchmarks import datasets
from benchmarks.limits import Work
from benchmarks.race import Race, first_and_last, fitting

_FASHION = first_and_last(datasets.fashion, 60_000, 10_000)


def _race(name: str, work: str, model: str, target: float, **settings: object) -> Race:
    return Race(
        name,
        work,
        _FASHION,
        ours=fitting(lambda: getattr(tightfit, model)(**settings)),
        peers={"scikit-learn": fitting(lambda: getattr(linear_model, model)(**settings))},
        target=target,
        # One triangle of XᵀX.
        least_work=lambda data, _: Work(data.X.size * data.X.shape[1], "float64"),
    )


BENCHMARKS = [
    _race("least-squares-fashion", "fit 60,000 rows, label as target", "LinearRegression", 2),
    _race("ridge-cv-fashion", "the same, 20 alphas", "RidgeCV", 1, alphas=np.logspace(-2, 4, 20)),
    _race("bayesian-ridge-fashion", "the same rows", "BayesianRidge", 1),
]
