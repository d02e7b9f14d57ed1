import polars as pl

import tightfit
from tests.storage.sample_data import LABELS, TABLE, X


def _sample(name, y, rounds="max_iter", **settings):
    model = getattr(tightfit, name)(min_samples_leaf=2, random_state=0, **{rounds: 3}, **settings)
    return model.fit(pl.DataFrame(TABLE), y), TABLE


SAMPLES = {
    "hist_gradient_boosting_classifier": lambda: _sample(
        "HistGradientBoostingClassifier", LABELS, early_stopping=True
    ),
    "hist_gradient_boosting_regressor": lambda: _sample(
        "HistGradientBoostingRegressor", X[:, 1], loss="quantile", quantile=0.8
    ),
    "gradient_boosting_classifier": lambda: _sample(
        "GradientBoostingClassifier", LABELS, "n_estimators", subsample=0.8
    ),
    "gradient_boosting_regressor": lambda: _sample(
        "GradientBoostingRegressor", X[:, 1], "n_estimators", loss="huber", n_iter_no_change=2
    ),
}
