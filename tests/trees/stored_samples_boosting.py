import polars as pl

import tightfit
from tests.storage.sample_data import LABELS, TABLE, X


def _sample(name, y, **settings):
    model = getattr(tightfit, name)(max_iter=3, min_samples_leaf=2, random_state=0, **settings)
    return model.fit(pl.DataFrame(TABLE), y), TABLE


SAMPLES = {
    "hist_gradient_boosting_classifier": lambda: _sample(
        "HistGradientBoostingClassifier", LABELS, early_stopping=True
    ),
    "hist_gradient_boosting_regressor": lambda: _sample(
        "HistGradientBoostingRegressor", X[:, 1], loss="quantile", quantile=0.8
    ),
}
