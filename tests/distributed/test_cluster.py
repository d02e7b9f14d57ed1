"""On a real cluster of two worker processes, on loopback."""

import json
import os
import signal
import socket
from functools import partial

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster, get_task_stream
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import tightfit as tf
from tests.distributed.tables import N, cut, raw_table
from tightfit import distributed
from tightfit.app.main import run

X, y, labels = raw_table()
SCALED = (X - X.mean(axis=0)) / X.std(axis=0)
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
}
# A busy machine must not fail these tests, which need none of Dask's monitoring.
UNHURRIED = {
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "10s",
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("workers"))
    with (
        dask.config.set(UNHURRIED),
        LocalCluster(n_workers=2, local_directory=folder, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr("tightfit.auto.cluster.ANSWER_WITHIN", 300.0)
    monkeypatch.setattr("tightfit.auto.cluster.PATIENCE", 300.0)
    path = tmp_path / "table.csv"
    pd.DataFrame(X, columns=list("abcde")).assign(level=labels).sample(
        frac=1, random_state=0
    ).to_csv(path, index=False)
    return ["fit", str(path), "--target", "level", "--json"]


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (tf.LinearRegression(), X, y),
        (tf.Ridge(), X, y),
        (tf.ElasticNet(0.1), X, y),
        (tf.LogisticRegression(), X, labels),
        (tf.LinearSVC(), X, labels),
        (tf.SVC(), SCALED, labels),
        (tf.PCA(3), X, None),
        (tf.LinearDiscriminantAnalysis(shrinkage="auto"), X, labels),
        (tf.QuadraticDiscriminantAnalysis(), X, labels),
        (tf.GaussianNB(), X, labels),
    ],
    ids=lambda part: type(part).__name__,
)
def test_the_workers_reach_the_objective_of_one_machine(client, model, X, y, monkeypatch):
    monkeypatch.setattr("tightfit.distributed.svc._BATCH", 150)
    with get_task_stream(client) as stream:
        fitted = distributed.fit(clone(model), cut(X), cut(y))
    assert stream.data
    found = fitted.certificate_
    assert found.ok
    assert tf.verify(fitted, X, y).ok
    if found.kind == "gap":
        assert found.primal == pytest.approx(model.fit(X, y).certificate_.primal, rel=found.tol)


def test_parquet_is_fitted_verified_and_predicted(client, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=y, level=labels, count=np.arange(N) % 3)
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path / "rows")
    rows = dd.read_parquet(tmp_path / "rows")
    # The filter empties the first partition.
    rows, frame = rows[rows["y"] >= y[80]], frame[80:]
    data = rows[list("abcde")], rows["level"]
    model = distributed.fit(tf.LogisticRegression(), *data, sample_weight=rows["count"])
    assert tf.verify(model, frame[list("abcde")], frame["level"], sample_weight=frame["count"]).ok
    assert distributed.verify(model, *data, sample_weight=rows["count"]).ok
    predicted = distributed.predict(model, data[0]).compute()
    assert predicted.index.equals(frame.index)
    assert predicted.tolist() == model.predict(frame[list("abcde")]).tolist()


def test_searches_run_under_joblibs_dask_backend(client):
    search = GridSearchCV(tf.Ridge(), {"alpha": [0.1, 1e3]}, cv=3, n_jobs=2)
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        search.fit(X, y)
    assert stream.data
    local = clone(search).set_params(n_jobs=None).fit(X, y)
    np.testing.assert_allclose(
        search.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"]
    )
    assert search.best_estimator_.certificate_.ok


def test_the_command_line_compares_models_on_the_cluster(client, table, capsys):
    table += ["--model", "LogisticRegression", "--model", "GaussianNB", "--model", "MultinomialNB"]
    table += ["--time-budget", "3600"]
    assert run(table) == 0
    local = capsys.readouterr()
    with get_task_stream(client) as stream:
        assert run([*table, "--scheduler", client.scheduler.address]) == 0
    spread = capsys.readouterr()
    assert json.loads(spread.out) == json.loads(local.out)
    assert sum("run_fold" in str(task["key"]) for task in stream.data) >= 10


def test_the_time_budget_holds_on_the_cluster(client, table, capsys):
    models = ["--model", "LogisticRegression", "--model", "GaussianNB", "--time-budget", "1e-6"]
    assert run([*table, *models, "--scheduler", client.scheduler.address]) == 0
    output = capsys.readouterr()
    assert len(json.loads(output.out)["models"]) == 1
    assert "Skipped for want of time" in output.err


def die_on_the_fourth_read(folder, block, block_id=None):
    if block_id[0] == 3:
        with (folder / "reads").open("a") as reads:
            print(os.getpid(), file=reads)
        if len((folder / "reads").read_text().split()) == 4:
            os._exit(1)
    return block


# The last to use the cluster, so that the new worker has nothing to load.
def test_a_worker_that_dies_mid_fit_costs_only_time(client, tmp_path):
    calm = distributed.fit(tf.Ridge(), cut(X), cut(y))
    before = set(client.run(os.getpid).values())
    fatal = cut(X).map_blocks(partial(die_on_the_fourth_read, tmp_path), meta=X[:0])
    model = distributed.fit(tf.Ridge(), fatal, cut(y))
    client.wait_for_workers(2, timeout=300)
    victim = int((tmp_path / "reads").read_text().split()[3])
    assert before - set(client.run(os.getpid).values()) == {victim}
    assert model.certificate_ == calm.certificate_
    assert np.array_equal(model.coef_, calm.coef_)


def test_boosting_outlives_the_codes_and_scores_that_a_worker_kept(client, monkeypatch):
    model = tf.HistGradientBoostingRegressor(max_iter=3, max_depth=2, subsample=0.8, random_state=0)
    blocks = cut(X, (100,) * 4), cut(y, (100,) * 4)
    with dask.config.set(scheduler="synchronous"):
        calm = distributed.fit(clone(model), *blocks)
    lost, pids = [], client.run(os.getpid)

    def kill_after_two_rounds(_, state):
        if state.startswith("round 2"):
            held = client.has_what()
            lost.extend(held[fullest := max(held, key=lambda worker: len(held[worker]))])
            # `restart_workers` would wait for the new worker, which Dask sometimes fails to start.
            os.kill(pids[fullest], signal.SIGTERM)

    monkeypatch.setattr("tightfit.core.progress.Progress.update", kill_after_two_rounds)
    assert np.array_equal(distributed.fit(model, *blocks).predict(X), calm.predict(X))
    assert lost
    assert len(pids.keys() - client.nthreads().keys()) == 1


def test_a_scheduler_that_cannot_work_is_named(table, capsys, monkeypatch):
    monkeypatch.setattr("tightfit.auto.cluster.PATIENCE", 0.2)
    with LocalCluster(n_workers=0, **LOOPBACK) as idle:
        assert run([*table, "--scheduler", idle.scheduler_address]) == 2
    assert "no workers" in capsys.readouterr().err
    monkeypatch.setattr("tightfit.auto.cluster.ANSWER_WITHIN", 0.2)
    # The port stays bound, so that nothing else can come to listen on it.
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        for address, message in [(port, "No Dask scheduler answered"), ("", "an address such as")]:
            assert run([*table, "--scheduler", address]) == 2
            assert message in capsys.readouterr().err
