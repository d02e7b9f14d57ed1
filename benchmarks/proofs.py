"""Exported proofs, bounds on the optimum, and questions about trees. Times are of the processor."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, Measurement, broken
from tightfit.optimum import check

_MOST_TEST_ROWS = 2000


def _recheck(name: str, n_rows: int, limit: float, scale: float) -> Measurement:
    random = np.random.default_rng(0)
    X = random.normal(size=(max(round(n_rows * scale), 50), 30))
    y = X @ random.normal(size=30) + 2 * random.normal(size=len(X))
    y = y if name == "Lasso" else y > 0
    model = getattr(tightfit, name)().fit(X, y)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        _, export = _timed(lambda: tightfit.export_proof(model, X, y, folder))
        status, seconds = _timed(lambda: check.main([folder]))
    faults = broken({"not accepted": status != 0, "too slow": seconds > limit})
    return f"{seconds:.1f} s, after {export:.1f} s to export", faults


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def _labels(load: Callable[[], Any], scale: float) -> Measurement:
    X, y = load()
    n_test = min(len(y) // 5, _MOST_TEST_ROWS)
    train, test = slice(max(round(0.8 * len(y) * scale), 400)), X[-n_test:]
    reports, shares = [], []
    for name in ("LogisticRegression", "LinearSVC", "SVC"):
        model = getattr(tightfit, name)().fit(X[train], y[train])
        bounds, seconds = _timed(partial(tightfit.optimum_bounds, model, X[train], y[train]))
        labels = bounds.labels(test)
        shares.append(labels.count() / n_test)
        differ = np.count_nonzero((labels != model.predict(test)).filled(False))
        reports.append(f"{name} {shares[-1]:.2%} in {seconds:.2f} s ({differ} not the model's)")
    return "; ".join(reports), broken({"under 99%": min(shares) < 0.99})


def _tree_questions(scale: float) -> Measurement:
    X, y = datasets.flights()
    train, rows = slice(round(300_000 * scale)), X[-max(round(200 * scale), 10) :]
    model = tightfit.HistGradientBoostingClassifier(early_stopping=False).fit(X[train], y[train])
    tightfit.output_range(model, rows[0], rows[0])  # compiles
    ask = partial(tightfit.output_range, model, time_limit=1)
    answers = [_timed(partial(ask, row - 0.1, row + 0.1)) for row in rows]
    seconds = [spent for _, spent in answers]
    stable = sum(found.margin.lower > 0 or found.margin.upper < 0 for found, _ in answers)
    changed = sum(found.margin.attained[0] <= 0 < found.margin.attained[1] for found, _ in answers)
    measured = (
        f"of {len(rows)} labels, {stable} proven stable and {changed} refuted; "
        f"median {np.median(seconds):.3f} s, longest {max(seconds):.2f} s"
    )
    return measured, broken({"under 95%": stable + changed < 0.95 * len(rows)})


_RECHECKS = [
    ("Lasso", 50_000, 30),
    ("LinearSVC", 50_000, 30),
    ("LogisticRegression", 50_000, 30),
    ("SVC", 2000, 120),
]
_TABLES = {
    "cancer": partial(load_breast_cancer, return_X_y=True),
    "spam": datasets.spam,
    "letter": datasets.letter,
}

BENCHMARKS = [
    *(
        Budget(
            f"proof-{name.lower()}",
            f"check.py on {name}, {n_rows:,} × 30",
            f"{limit} s",
            partial(_recheck, name, n_rows, limit),
        )
        for name, n_rows, limit in _RECHECKS
    ),
    *(
        Budget(f"bounds-{name}", f"test labels settled, {name}", "99%", partial(_labels, load))
        for name, load in _TABLES.items()
    ),
    Budget(
        "bounds-trees",
        "±0.1σ around a row, 100 boosted trees, flights",
        "95% settled in 1 s each",
        _tree_questions,
    ),
]
