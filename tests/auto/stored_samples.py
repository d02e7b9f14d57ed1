import numpy as np
import polars as pl

import tightfit

_RANDOM = np.random.default_rng(0)
TABLE = {
    "x": _RANDOM.normal(size=120).round(2).tolist(),
    "z": _RANDOM.normal(size=120).round(2).tolist(),
    "shop": _RANDOM.choice(list("abcdefgh"), 120).tolist(),
}
_SIGNAL = np.array(TABLE["x"]) * TABLE["z"] + TABLE["x"] + np.isin(TABLE["shop"], ["a", "b"])
_ROWS = {name: cells[:8] for name, cells in TABLE.items()}


def _blended(auto, y, blend, linear, trees):
    """With a small blend of one member of each kind, as a search would make the file large."""
    auto.fit(pl.DataFrame(TABLE), y)
    log = None if linear == "LogisticRegression" else (0.0, 9.0)
    members = [
        {"name": name, "estimator": model, "columns": columns, "log": log}
        | {"factor": 1.0, "weight": 0.3}
        for name, model, columns in [
            ("additive", getattr(tightfit, linear)(), "splines"),
            ("trees", getattr(tightfit, trees)(max_iter=3, random_state=0), "stacked"),
            ("kernel", tightfit.KernelRidge(kernel="laplacian", fit_intercept=True), "relevance"),
        ]
    ]
    encoder, model = auto[0].set_params(output="coded"), blend(members=members)
    kept = encoder.target_, encoder.record_
    model = tightfit.ThresholdClassifier(model, [1.0, 3.0]) if log is None else model
    auto.pipeline_.set_params(model=model).fit(pl.DataFrame(TABLE), y)
    encoder.target_, encoder.record_ = kept
    return type(auto).from_pipeline(auto.pipeline_), _ROWS


SAMPLES = {
    "auto-classifier": lambda: _blended(
        tightfit.AutoClassifier(model="LogisticRegression"),
        _SIGNAL > 0.5,
        tightfit.BlendClassifier,
        "LogisticRegression",
        "HistGradientBoostingClassifier",
    ),
    "auto-regressor": lambda: _blended(
        tightfit.AutoRegressor(model="Ridge"),
        np.exp(_SIGNAL / 3),
        tightfit.BlendRegressor,
        "Ridge",
        "HistGradientBoostingRegressor",
    ),
}
