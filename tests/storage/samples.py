"""The small fitted models of the storage tests, and what is compared of them."""

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.pipeline import make_pipeline

import tightfit

_rng = np.random.default_rng(0)
X = _rng.normal(size=(24, 3)).round(2)
CODES = (X[:, 0] + _rng.normal(size=24) / 2).argsort().argsort() // 8
LABELS = np.array(["low", "mid", "high"])[CODES]
TABLE = {
    "size": [None, *X[1:, 0].tolist()],
    "colour": _rng.choice(["red", "grün", "青"], 24).tolist(),
}


def _fit_table(model, y):
    return make_pipeline(tightfit.TableEncoder(), model).fit(pl.DataFrame(TABLE), y), TABLE


# Each gives a fitted model and rows for it, as JSON: a list of rows, or a table by its columns.
SAMPLES = {
    "logistic": lambda: (
        tightfit.LogisticRegression(class_weight={0: 2.0}).fit(X, CODES),
        X.tolist(),
    ),
    "ridge": lambda: (tightfit.Ridge().fit(X, X[:, :2] ** 2), X.tolist()),
    "svc": lambda: (tightfit.SVC(probability=True, random_state=0).fit(X, LABELS), X.tolist()),
    "svc-sparse": lambda: (
        tightfit.SVC(kernel="linear").fit(sparse.csr_array(X.clip(0)), CODES > 0),
        X.clip(0).tolist(),
    ),
    "table": lambda: _fit_table(tightfit.LogisticRegression(), LABELS),
}


def outputs(model, rows):
    """What each of the model's methods makes of the rows, as plain lists."""
    rows = pl.DataFrame(rows) if isinstance(rows, dict) else np.array(rows)
    methods = ("predict", "predict_proba", "decision_function", "transform")
    return {name: getattr(model, name)(rows).tolist() for name in methods if hasattr(model, name)}


def last_step(model):
    return model[-1] if hasattr(model, "steps") else model
