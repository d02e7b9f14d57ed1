import polars as pl
from sklearn.pipeline import make_pipeline

import tightfit
from tests.storage.sample_data import LABELS, TABLE


def _fit_table(model, y):
    return make_pipeline(tightfit.TableEncoder(), model).fit(pl.DataFrame(TABLE), y), TABLE


SAMPLES = {"table": lambda: _fit_table(tightfit.LogisticRegression(), LABELS)}
