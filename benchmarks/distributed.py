"""Certified fits on Parquet files that are four times as large as the workers' memory."""

import math
import os
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import tightfit
from benchmarks.budget import Budget, Measurement, broken
from benchmarks.datasets import bench_module
from benchmarks.process import peak_bytes
from benchmarks.report import say

_WORKERS = 2
_MEMORY_LIMIT = 640_000_000
_TIMES_MEMORY = 4
_COLUMNS = [f"x{j}" for j in range(40)]
_ROWS_PER_FILE = 50_000
_FILES = math.ceil(_TIMES_MEMORY * _WORKERS * _MEMORY_LIMIT / (8 * len(_COLUMNS) * _ROWS_PER_FILE))
_UNITS = np.geomspace(1e-2, 1e4, len(_COLUMNS))
_COEF = np.random.default_rng(0).normal(size=len(_COLUMNS)) / 4


def write_file(folder: Path, number: int) -> None:
    """Normal columns in units from 0.01 to 10,000, each offset by 100 of them."""
    rng = np.random.default_rng([1, number])
    Z = rng.normal(size=(_ROWS_PER_FILE, len(_COLUMNS)))
    frame = bench_module("pandas").DataFrame((Z + 100) * _UNITS, columns=_COLUMNS)
    frame["amount"] = Z @ _COEF + rng.normal(size=len(Z))
    frame["label"] = Z @ _COEF + rng.logistic(size=len(Z)) > 0
    frame.to_parquet(folder / f"{number:04}.parquet", compression=None, use_dictionary=False)


def timed_fit(model: Any, X: Any, y: Any) -> str:
    started = time.perf_counter()
    found = tightfit.distributed.fit(model, X, y).certificate_
    error = np.abs(np.ravel(model.coef_) * _UNITS - _COEF).max()
    words = (
        f"{type(model).__name__} {found.status} (gap {found.value:.0e}) in "
        f"{found.details['passes']} passes and {time.perf_counter() - started:.0f} s, within "
        f"{error:.0e} of the planted coefficients"
    )
    say(words)
    return words


def beyond_memory(scale: float) -> Measurement:
    dask, dd = bench_module("dask.distributed"), bench_module("dask.dataframe")
    n_files = math.ceil(_FILES * scale)
    models = {"amount": tightfit.Ridge(), "label": tightfit.LogisticRegression()}
    with (
        # Starting workers sets OMP_NUM_THREADS=1 here too, which would slow later benchmarks.
        mock.patch.dict(os.environ),
        tempfile.TemporaryDirectory() as scratch,
        dask.LocalCluster(
            n_workers=_WORKERS,
            threads_per_worker=1,
            memory_limit=_MEMORY_LIMIT,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=scratch,
        ) as cluster,
        dask.Client(cluster) as client,
    ):
        folder = Path(scratch) / "rows"
        folder.mkdir()
        client.gather(client.map(write_file, [folder] * n_files, range(n_files)))
        workers, frame = set(client.nthreads()), dd.read_parquet(folder)
        fits = [timed_fit(model, frame[_COLUMNS], frame[y]) for y, model in models.items()]
        peaks = client.run(peak_bytes)
    n_rows = n_files * _ROWS_PER_FILE
    size = 8 * len(_COLUMNS) * n_rows
    faults = {
        "not certified": not all(model.certificate_.ok for model in models.values()),
        "rows missed": any(one.certificate_.details["rows"] != n_rows for one in models.values()),
        "a worker was restarted": set(peaks) != workers,
        "too little data": size < _TIMES_MEMORY * _WORKERS * _MEMORY_LIMIT * scale,
    }
    memory = f"{size / 1e9:.1f} GB of rows; a worker's peak is {max(peaks.values()) / 1e9:.2f} GB"
    return "; ".join([*fits, memory]), broken(faults)


BENCHMARKS = [
    Budget(
        "distributed-beyond-memory",
        f"Ridge and logistic on {_FILES * _ROWS_PER_FILE:,} × {len(_COLUMNS)} in Parquet",
        f"{_WORKERS} workers of {_MEMORY_LIMIT / 1e9:g} GB",
        beyond_memory,
    )
]
