"""Fits on Parquet files that are four times as large as the workers' memory."""

import math
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil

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
_BOOSTING: dict[str, Any] = {"max_depth": 4, "learning_rate": 0.8}
_ROUNDS, _KILLED_AFTER = 3, 1
_WORKER_SETTINGS = {
    # The libraries alone fill half the memory, and a paused worker with nothing to spill stays so.
    "distributed.worker.memory.pause": False,
    # Nobody reads the dashboard, whose profile samples each worker a hundred times a second.
    "distributed.worker.profile.enabled": False,
    # Dask's default hands each small array back to the system, which doubles the time of a task.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 16 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 1 << 20,
    # Arrow's own allocator would hold on to what it has freed.
    "distributed.nanny.pre-spawn-environ.ARROW_DEFAULT_MEMORY_POOL": "system",
}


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


@contextmanager
def cluster_client(scratch: str, memory_limit: int) -> Iterator[Any]:
    """A client of workers on this machine, each with this many bytes, or any number if it is 0."""
    dask = bench_module("dask.distributed")
    with (
        # Starting workers sets OMP_NUM_THREADS=1 here too, which would slow later benchmarks.
        mock.patch.dict(os.environ),
        bench_module("dask").config.set(_WORKER_SETTINGS),
        dask.LocalCluster(
            n_workers=_WORKERS,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=scratch,
        ) as cluster,
        dask.Client(cluster) as client,
    ):
        yield client


def write_table(client: Any, scratch: str, n_files: int) -> Any:
    folder = Path(scratch) / "rows"
    folder.mkdir()
    client.gather(client.map(write_file, [folder] * n_files, range(n_files)))
    return bench_module("dask.dataframe").read_parquet(folder)


def beyond_memory(scale: float) -> Measurement:
    n_files = math.ceil(_FILES * scale)
    models = {"amount": tightfit.Ridge(), "label": tightfit.LogisticRegression()}
    with tempfile.TemporaryDirectory() as scratch, cluster_client(scratch, _MEMORY_LIMIT) as client:
        workers, frame = set(client.nthreads()), write_table(client, scratch, n_files)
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


def boosted_classifier() -> Any:
    return tightfit.HistGradientBoostingClassifier(
        max_iter=_ROUNDS, early_stopping=False, **_BOOSTING
    )


def fit_and_kill_a_worker(client: Any, frame: Any) -> tuple[Any, bool]:
    """The model, and whether a worker was killed after the first rounds and before the last."""
    model, victim = boosted_classifier(), min(client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as thread:
        fit = thread.submit(tightfit.distributed.fit, model, frame[_COLUMNS], frame["label"])
        while not fit.done() and getattr(model, "n_iter_", 0) < _KILLED_AFTER:
            time.sleep(0.02)
        psutil.Process(victim).kill()
        in_time = getattr(model, "n_iter_", _ROUNDS) < _ROUNDS
        return fit.result(), in_time


def xgboost_on_dask(client: Any, frame: Any) -> Any:
    xgboost, interface = bench_module("xgboost"), bench_module("xgboost.dask")
    # Read apart, X and y would be cut into different partitions.
    frame = frame.astype("f4").persist()
    rows = interface.DaskQuantileDMatrix(client, frame[_COLUMNS], frame["label"])
    settings = {"objective": "binary:logistic", "tree_method": "hist", **_BOOSTING}
    loopback = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    return interface.train(client, settings, rows, _ROUNDS, coll_cfg=loopback)["booster"]


def on_one_machine(folder: Path) -> Any:
    """The same fit on all the files in one array, which float32 keeps to half their size."""
    files = sorted(folder.iterdir())
    X = np.empty((len(files), _ROWS_PER_FILE, len(_COLUMNS)), np.float32)
    y = np.empty(X.shape[:2], bool)
    for number, file in enumerate(files):
        frame = bench_module("pandas").read_parquet(file)
        X[number], y[number] = frame[_COLUMNS], frame["label"]
    return boosted_classifier().fit(X.reshape(y.size, -1), y.ravel())


def boosting_beyond_memory(scale: float) -> Measurement:
    """XGBoost holds all rows in memory, so its workers get no limit, and none is killed."""
    n_files, pandas = math.ceil(_FILES * scale), bench_module("pandas")
    with tempfile.TemporaryDirectory() as scratch:
        write_file(Path(scratch), n_files)
        test = pandas.read_parquet(Path(scratch) / f"{n_files:04}.parquet")
        # The workers then find the kernels compiled.
        few = bench_module("dask.dataframe").from_pandas(test[:2000], npartitions=2)
        tightfit.distributed.fit(boosted_classifier(), few[_COLUMNS], few["label"])
        with cluster_client(scratch, _MEMORY_LIMIT) as client:
            frame, started = write_table(client, scratch, n_files), time.perf_counter()
            model, killed = fit_and_kill_a_worker(client, frame)
            seconds, peak = time.perf_counter() - started, max(client.run(peak_bytes).values())
        say(f"tightfit took {seconds:.0f} s")
        with cluster_client(scratch, 0) as client:
            started = time.perf_counter()
            peer = xgboost_on_dask(client, frame)
            peer_seconds = time.perf_counter() - started
            peer_peak = max(client.run(peak_bytes).values())
        say(f"XGBoost took {peer_seconds:.0f} s")
        alone = on_one_machine(Path(scratch) / "rows")
    rows = test[_COLUMNS]
    chances = [model.predict_proba(rows)[:, 1], alone.predict_proba(rows.to_numpy())[:, 1]]
    chances.append(peer.inplace_predict(rows))
    ours, single, theirs = (-np.log(np.where(test["label"], p, 1 - p)) for p in chances)
    size = 8 * len(_COLUMNS) * model.certificate_.details["rows"]
    faults = {
        "rows missed": model.certificate_.details["rows"] != n_files * _ROWS_PER_FILE,
        "no worker was killed in time": not killed,
        "worse than one machine": (ours - single).mean() > 2 * single.std() / math.sqrt(len(test)),
        "too little data": size < _TIMES_MEMORY * _WORKERS * _MEMORY_LIMIT * scale,
    }
    words = (
        f"{size / 1e9:.1f} GB of rows in {seconds:.0f} s with one worker killed, at a worker's "
        f"peak of {peak / 1e9:.2f} GB; test log loss {ours.mean():.4f}, and {single.mean():.4f} on "
        f"one machine; XGBoost on Dask with no memory limit took {peer_seconds:.0f} s, at a peak "
        f"of {peer_peak / 1e9:.2f} GB, for {theirs.mean():.4f}"
    )
    return words, broken(faults)


BENCHMARKS = [
    Budget(
        "distributed-beyond-memory",
        f"Ridge and logistic on {_FILES * _ROWS_PER_FILE:,} × {len(_COLUMNS)} in Parquet",
        f"{_WORKERS} workers of {_MEMORY_LIMIT / 1e9:g} GB",
        beyond_memory,
    ),
    Budget(
        "distributed-boosting",
        f"{_ROUNDS} rounds of depth {_BOOSTING['max_depth']} on the same rows",
        f"{_WORKERS} workers of {_MEMORY_LIMIT / 1e9:g} GB, and the score of one machine",
        boosting_beyond_memory,
    ),
]
