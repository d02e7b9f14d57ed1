"""Polars' threads do not survive a fork, and pre-forking servers predict in forked children."""

import os
import signal
import subprocess
import sys
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

import tightfit


def columns(n_rows):
    """Every kind of column, each with gaps."""
    r = np.random.default_rng(0)
    x, k = r.normal(size=n_rows).round(4).tolist(), r.integers(900, size=n_rows).tolist()
    days = [date(2020, 1, 1) + timedelta(i) for i in k]
    table = {
        "number": x,
        "whole": k,
        "plain text": list(map(str, x)),
        "money": [f" {1000 + value:,.2f} EUR" for value in x],
        "category": [("Oslo", "OSLO", "Lima", "NA", "unknown")[i % 5] for i in k],
        "flag": [i > 400 for i in k],
        "day": days,
        "day as text": [f"{day:%d/%m/%Y} 6:05 PM" for day in days],
        "moment": [datetime(2020, 1, 1) + timedelta(hours=i) for i in k],
        "clock": [time(i % 24) for i in k],
        "wait": [timedelta(minutes=i % 7) for i in k],
    }
    return {name: [*cells[1:], None] for name, cells in table.items()}


def predict_in_a_child(folder):
    n_rows, path = 3000, f"{folder}/rows.csv"
    polars, pandas = pl.DataFrame(columns(n_rows)), pd.DataFrame(columns(n_rows))
    polars.drop("wait").with_columns(wait=1).write_csv(path)
    typed = polars.with_columns(
        pl.col("category").cast(pl.Categorical), pl.col("moment").dt.replace_time_zone("UTC")
    )
    long = pl.concat([typed] * 50, rechunk=False)
    tables = [
        lambda: polars,
        lambda: long,
        lambda: pl.DataFrame(columns(n_rows)),
        lambda: pl.DataFrame(columns(2))[:1],
        lambda: pandas,
        lambda: pandas.convert_dtypes().astype({"category": "category"}),
        lambda: list(zip(*columns(9).values(), strict=True)),
        lambda: tightfit.read_table(path),
    ]
    models = [
        make_pipeline(tightfit.TableEncoder(missing="unknown"), tightfit.Ridge()),
        make_pipeline(tightfit.TableEncoder(output="raw"), tightfit.DecisionTreeRegressor()),
        make_pipeline(tightfit.TableEncoder().set_output(transform="polars"), tightfit.Ridge()),
    ]
    for model in models:
        tightfit.save(model.fit(polars, np.arange(n_rows) % 7), f"{folder}/model")
        loaded = tightfit.load(f"{folder}/model")
        expected = [loaded.predict(make()) for make in tables]
        if os.fork() == 0:
            signal.alarm(60)
            for make, answers in zip(tables, expected, strict=True):
                assert_array_equal(loaded.predict(make()), answers)
            os._exit(0)
        assert os.wait()[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_predicts_as_its_parent_does(tmp_path):
    environment = {**os.environ, "POLARS_MAX_THREADS": "6"}
    subprocess.run([sys.executable, __file__, tmp_path], env=environment, check=True)


if __name__ == "__main__":
    predict_in_a_child(sys.argv[1])
