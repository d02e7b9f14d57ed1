"""Polars' threads do not survive a fork, and pre-forking servers predict in forked children."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

import tightfit
from tightfit.tables.formats import bulk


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


@contextmanager
def in_a_child():
    if os.fork():
        yield False
        assert os.wait()[1] == 0
        return
    signal.alarm(60)
    yield True
    os._exit(0)


def predict_in_a_child(folder):
    for name in ("rows.jsonl", "rows.parquet", "rows.xlsx"):
        Path(folder, name).write_text('{"a": 1}')
    # The parent has not started the threads yet, so the child has its own.
    with in_a_child() as is_child:
        assert not is_child or tightfit.read_table(f"{folder}/rows.jsonl").item() == 1
    n_rows, path = 3000, f"{folder}/rows.csv"
    polars, pandas = pl.DataFrame(columns(n_rows)), pd.DataFrame(columns(n_rows))
    polars.drop("wait").with_columns(wait=1).write_csv(path)
    typed = polars.with_columns(
        pl.col("category").cast(pl.Categorical), pl.col("moment").dt.replace_time_zone("UTC")
    )
    long = pl.concat([typed] * 35, rechunk=False)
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
        # The outputs differ only once the cells are read, so one model meets every kind of table.
        own = tables if model is models[0] else [tables[1], tables[3]]
        expected = [loaded.predict(make()) for make in own]
        with in_a_child() as is_child:
            for make, answers in zip(own, expected, strict=True) if is_child else ():
                assert_array_equal(loaded.predict(make()), answers)
    bulk._SECONDS_TO_ANSWER = 0.1
    with in_a_child() as is_child:
        for name in ("rows.jsonl", "rows.parquet", "rows.xlsx") if is_child else ():
            with pytest.raises(RuntimeError, match="before forking"):
                tightfit.read_table(f"{folder}/{name}")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_predicts_as_its_parent_does(tmp_path):
    environment = {**os.environ, "POLARS_MAX_THREADS": "6"}
    subprocess.run([sys.executable, __file__, tmp_path], env=environment, check=True)


if __name__ == "__main__":
    predict_in_a_child(sys.argv[1])
