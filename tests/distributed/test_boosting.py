"""Boosting on blocks of rows, against boosting on one machine."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import tightfit as tf
from tests.distributed.tables import N, cut, raw_table, weights
from tightfit import HistGradientBoostingClassifier as Classifier
from tightfit import HistGradientBoostingRegressor as Regressor
from tightfit import distributed

X, y, labels = raw_table()
X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
FEW = {"max_iter": 3, "max_leaf_nodes": 7, "min_samples_leaf": 5, "random_state": 0}


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (Regressor(**FEW, monotonic_cst=[1, 0, 0, 0, 0], l2_regularization=2.0), y),
        (Regressor("gamma", **FEW, max_features=0.5, splitter="random", max_bins=40), y),
        (Classifier(**FEW, max_depth=3, interaction_cst="pairwise"), labels == "low"),
        (Classifier(**FEW, class_weight="balanced"), labels),
    ],
    ids=["squared", "gamma", "two", "three"],
)
def test_the_trees_and_the_estimate_are_those_of_one_machine(model, y):
    weight = weights() * np.random.default_rng(2).random(N)
    found = distributed.fit(clone(model), cut(X), cut(y), sample_weight=cut(weight))
    model.fit(X, y, weight)
    np.testing.assert_allclose(scores(found, X * 1.001), scores(model, X * 1.001), atol=1e-9)
    assert sorted(found.node_counts_) == sorted(model.node_counts_)
    again = distributed.verify(model, cut(X), cut(y), sample_weight=cut(weight))
    for certificate in (found.certificate_, again, tf.verify(found, X, y, sample_weight=weight)):
        assert certificate.details["source"] == "in-sample"
        assert certificate.details["interval"] == pytest.approx(
            model.certificate_.details["interval"]
        )


def test_a_frame_with_text_gives_an_ordinary_model(tmp_path):
    frame = pd.DataFrame({"x": X[:, 0], "town": np.where(np.arange(N) % 9, labels, None)})
    rows = dd.from_pandas(frame.assign(y=y), npartitions=4)
    model = distributed.fit(Regressor(**FEW), rows[["x", "town"]], rows["y"])
    tf.save(model, tmp_path / "model")
    expected = Regressor(**FEW).fit(frame, y).predict(frame)
    np.testing.assert_allclose(tf.load(tmp_path / "model").predict(frame), expected)
    np.testing.assert_allclose(distributed.predict(model, rows[["x", "town"]]).compute(), expected)


def test_sketches_sampling_and_early_stopping_score_as_one_machine_does():
    rng = np.random.default_rng(0)
    rows = np.sort(rng.lognormal(size=(24_000, 2)), axis=0)
    rng.shuffle(rows[:, 1])
    mean = np.sin(2 * np.log(rows[:, 0])) + (rows[:, 1] > 1)
    target = mean + rng.normal(size=len(mean))
    model = Regressor(learning_rate=0.7, max_leaf_nodes=6, subsample=0.5, n_iter_no_change=2)
    blocks = da.from_array(rows, (6000, 2)), da.from_array(target, 6000)
    found = distributed.fit(clone(model.set_params(random_state=0)), *blocks)
    errors = [np.mean((one.predict(rows) - mean) ** 2) for one in (found, model.fit(rows, target))]
    assert errors == pytest.approx([0.015, 0.015], abs=0.01)
    history, details = found.validation_score_, found.certificate_.details
    assert len(history) == found.n_iter_ + 1 < 30
    assert history[-2:].max() <= history[-3]
    assert found.certificate_.value == pytest.approx(-2 * history[-1])
    assert (details["source"], details["rows"]) == ("validation", pytest.approx(2400, abs=150))
    assert found.node_counts_[0] == pytest.approx(10_800, abs=300)


@pytest.mark.parametrize(
    ("model", "rows", "cause"),
    [
        (Regressor("absolute_error"), X, "absolute_error"),
        (Regressor(warm_start=True), X, "warm_start"),
        (Regressor(scoring="r2"), X, "scoring"),
        (Regressor("poisson"), X, "non-negative"),
        (Regressor(categorical_features=[0]), X, "at most 255 categories"),
        (Regressor(), None, "dense rows"),
    ],
)
def test_what_cannot_run_on_blocks_is_refused_by_name(model, rows, cause):
    blocks = cut(X).map_blocks(sparse.csr_array) if rows is None else cut(rows)
    with pytest.raises((ValueError, TypeError), match=cause):
        distributed.fit(model, blocks, cut(y - 100))
    assert not hasattr(model, "n_iter_")
