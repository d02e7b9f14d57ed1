"""Linear models beside scikit-learn."""

from sklearn import linear_model

import tightfit
from benchmarks import datasets
from benchmarks.race import Race, first_and_last, fitting

BENCHMARKS = [
    Race(
        "logistic-fashion",
        "fit 10,000 rows, C=1",
        first_and_last(datasets.fashion, 10_000, 10_000),
        ours=fitting(lambda: tightfit.LogisticRegression()),
        # Its default solver stops well short of the optimum, which is not the same work.
        peers={
            "scikit-learn newton-cg": fitting(
                lambda: linear_model.LogisticRegression(solver="newton-cg", tol=1e-5)
            )
        },
        target=2,
    ),
]
