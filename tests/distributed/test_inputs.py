"""What is refused, what is lazy, and what travels, on Dask's local threads."""

import itertools
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge as TheirRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tightfit as tf
from tests.distributed.tables import CUTS, N, cut, raw_table
from tightfit import distributed
from tightfit.distributed import blocks

X, y, labels = raw_table()
FRAME = pd.DataFrame(X, columns=list("abcde"))


class Ridge(tf.Ridge):
    """It has a known name, and might have another objective."""


@pytest.mark.parametrize(
    "model", [tf.SVR(), TheirRidge(), Ridge(), make_pipeline(tf.Ridge()), None]
)
def test_other_estimators_are_refused_with_the_list(model):
    with pytest.raises(TypeError, match=r"It takes tightfit's LinearRegression, .*CategoricalNB"):
        distributed.fit(model, cut(X), cut(y))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tf.LogisticRegression(solver="sgd"), "solver must be"),
        (tf.LogisticRegression(solver="liblinear"), "Only binary"),
        (tf.LogisticRegression(class_weight="even"), "class_weight must be"),
        (tf.LinearSVC(loss="hinge"), "loss must be 'squared_hinge'"),
        (tf.SVC(probability=True), "probability must be False"),
        (tf.SVC(kernel="sigmoid"), "positive semidefinite"),
        (tf.SVC(kernel="precomputed"), "positive semidefinite"),
        (tf.SVC(C=np.inf), "finite number"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        distributed.fit(model, cut(X), cut(labels))


def spoilt(values, value):
    values = values.copy()
    values[333] = value
    return cut(values)


@pytest.mark.parametrize(
    ("X", "y", "weight", "message"),
    [
        (X, y, None, "must be a Dask array or frame"),
        (cut(y), cut(y), None, "two dimensions"),
        (cut(X), None, None, "needs y"),
        (cut(X), y[1:], None, "400 rows, and y has 399"),
        (spoilt(X, np.nan), cut(y), None, "X contains NaN"),
        (cut(X), spoilt(y, np.inf), None, "y contains infinity"),
        (cut(X), cut(y), spoilt(np.ones(N), -1), "Negative values"),
        (cut(X), cut(y), np.zeros(N), "no rows"),
        (da.zeros((10, 6000)), da.zeros(10), None, "at most 5,000 unknowns"),
        (dd.from_pandas(FRAME, 4), y, None, "y must be a Dask"),
        (dd.from_pandas(FRAME, 4), dd.from_pandas(FRAME.a, 3), None, "4 blocks of rows"),
        (dd.from_pandas(FRAME, 2), cut(y, (100, 300)), None, "200 rows of X and"),
        (dd.from_pandas(FRAME, 1), dd.from_pandas(FRAME.a[::-1], 1, sort=False), None, "indexes"),
    ],
)
def test_bad_data_is_named_and_leaves_the_model_as_it_was(X, y, weight, message):
    model = tf.Ridge().fit(np.eye(2), [0, 1])
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        distributed.fit(model, X, y, sample_weight=weight)
    assert pickle.dumps(model) == before


def test_a_model_of_one_target_takes_a_table_of_one_column_and_no_more():
    model = distributed.fit(tf.PoissonRegressor(), cut(X), cut(y[:, None]))
    assert tf.verify(model, X, y).ok
    with pytest.raises(ValueError, match="y should be a 1d array"):
        distributed.fit(model, cut(X), cut(np.column_stack([y, y])))


def test_bad_labels_are_named():
    with pytest.raises(ValueError, match="only one class"):
        distributed.fit(tf.LogisticRegression(), cut(X), np.ones(N))
    with pytest.raises(ValueError, match="continuous"):
        distributed.fit(tf.GaussianNB(), cut(X), y)
    frame = dd.from_pandas(FRAME.assign(level=[None, *labels[1:]]), 2)
    with pytest.raises(ValueError, match="y has a missing value"):
        distributed.fit(tf.GaussianNB(), frame[list("abcde")], frame["level"])
    model = tf.GaussianNB().fit(X[:200], labels[:200])
    with pytest.raises(ValueError, match="the label 'high'"):
        distributed.verify(model, cut(X), labels)


def test_rows_that_change_between_passes_are_never_certified():
    reads = itertools.count()
    shrinking = cut(X, (N,)).map_blocks(lambda block: block[next(reads) :], meta=X[:0])
    with pytest.raises(ValueError, match="changed size"):
        distributed.fit(tf.GaussianNB(), shrinking, shrinking[:, 0] > 0)
    turning = cut(X, (N,)).map_blocks(lambda block: np.roll(block, next(reads), 0), meta=X[:0])
    with pytest.raises(ValueError, match="changed places"):
        distributed.fit(tf.SVC(), turning, turning[:, 0] > 0)


@pytest.mark.parametrize("noisy", ["X", "y", "sample_weight"])
def test_values_that_change_between_passes_are_never_certified(noisy):
    rng, data = np.random.default_rng(0), {"X": X, "y": y, "sample_weight": np.ones(N)}
    data = {name: cut(values, (N,)) for name, values in data.items()}
    data[noisy] = data[noisy].map_blocks(lambda block: block + 1e-3 * rng.random(block.shape))
    with pytest.raises(ValueError, match="changed their values"):
        distributed.fit(tf.Ridge(), **data)


def test_rows_may_change_their_order_between_passes():
    reads = itertools.count()
    table = cut(np.column_stack([X, y]), (N,)).map_blocks(lambda b: np.roll(b, next(reads), 0))
    assert tf.verify(distributed.fit(tf.Ridge(), table[:, :5], table[:, 5]), X, y).ok


def test_files_whose_columns_differ_in_order_are_refused(tmp_path):
    frame = FRAME.assign(y=y)
    frame[:200].to_csv(tmp_path / "0.csv", index=False)
    frame[200:][list("bacdey")].to_csv(tmp_path / "1.csv", index=False)
    table = dd.read_csv(tmp_path / "*.csv")
    with pytest.raises(ValueError, match=r"(?s)has the columns \['b', 'a'.*in block 1"):
        distributed.fit(tf.Ridge(), table.drop(columns="y"), table["y"])
    model = distributed.fit(tf.Ridge(), table[list("abcde")], table["y"])
    assert tf.verify(model, FRAME, y).ok


def test_svc_takes_labels_that_look_like_numbers():
    table, digits = X[::4, :1], np.array(["1", "2", "10"])[np.arange(N // 4) % 3]
    model = distributed.fit(tf.SVC(), cut(table, (40, 60)), digits)
    assert model.classes_.tolist() == ["1", "10", "2"]
    assert tf.verify(model, table, digits).ok
    assert distributed.verify(model, cut(table, (40, 60)), digits).ok


@pytest.mark.parametrize("value", ["Oslo", pd.Timestamp("2020")])
def test_a_column_that_holds_no_numbers_is_named(value):
    frame = dd.from_pandas(FRAME.assign(digits="1", other=value), 2)
    with pytest.raises(ValueError, match="column 'other' does not hold numbers"):
        distributed.fit(tf.PCA(), frame)


def test_a_pipeline_that_takes_text_predicts():
    text = pd.DataFrame({"level": labels})
    model = make_pipeline(OneHotEncoder(sparse_output=False), tf.Ridge()).fit(text, y)
    predicted = distributed.predict(model, dd.from_pandas(text, 2))
    np.testing.assert_allclose(predicted.compute(), model.predict(text))


def test_chunks_may_split_columns_differ_or_be_unknown():
    wanted = tf.Ridge().fit(X[X[:, 0] > 0], y[X[:, 0] > 0])
    table = da.from_array(X, chunks=(150, 2))
    model = distributed.fit(tf.Ridge(), table, cut(y), sample_weight=X[:, 0] > 0)
    np.testing.assert_allclose(model.coef_, wanted.coef_)
    kept = table[:, 0] > 0
    model = distributed.fit(tf.Ridge(), table[kept], da.from_array(y, chunks=150)[kept])
    np.testing.assert_allclose(model.coef_, wanted.coef_)


@pytest.mark.parametrize(
    "model",
    [tf.LinearRegression(), tf.Lasso(), tf.LogisticRegression(), tf.LinearSVC(), tf.PCA()],
    ids=repr,
)
def test_what_leaves_a_block_is_far_smaller_than_one_number_a_row(model, monkeypatch):
    sizes, run_on_block = [], blocks._run_on_block

    def measured(*arguments):
        result = run_on_block(*arguments)
        sizes.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(blocks, "_run_on_block", measured)
    table = np.random.default_rng(0).normal(size=(10_000, 3))
    distributed.fit(model, cut(table[:, :2], (5000, 5000)), 1.0 * (table.sum(axis=1) > 0))
    assert len(sizes) == 2 * model.certificate_.details["passes"]
    assert max(sizes) < 2000


def test_predictions_are_lazy_and_from_the_model_as_it_was():
    model, reads = tf.LogisticRegression().fit(X, labels), []
    watched = cut(X).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    wanted = model.predict(X), model.predict_proba(X)
    lazy = [distributed.predict(model, watched, method=m) for m in ("predict", "predict_proba")]
    model.coef_[:] = 0
    assert not reads
    assert [part.chunks for part in lazy] == [(CUTS,), (CUTS, (3,))]
    assert np.array_equal(lazy[0].compute(), wanted[0])
    np.testing.assert_allclose(lazy[1].compute(), wanted[1], rtol=1e-6)


def test_text_columns_that_a_transformer_hands_on_stay_text():
    table = FRAME.assign(town=np.where(y > np.median(y), "007", "Oslo"))
    scaler = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough").fit(table)
    found = distributed.transform(scaler, dd.from_pandas(table, npartitions=3)).compute()
    assert found["remainder__town"].tolist() == table["town"].tolist()


def test_a_frame_is_transformed_into_a_frame_that_can_be_fitted():
    frame = dd.from_pandas(FRAME.assign(y=y), npartitions=3)
    columns = frame[list("abcde")]
    reducer = make_pipeline(StandardScaler(), tf.PCA(2)).fit(FRAME)
    scores = distributed.transform(reducer, columns)
    assert list(scores.columns) == ["pca0", "pca1"]
    np.testing.assert_allclose(scores.compute(), reducer.transform(FRAME))
    for model in (tf.Lasso(0.1), tf.SVC()):
        target = frame["y"] if isinstance(model, tf.Lasso) else frame["y"] > 100
        fitted = distributed.fit(clone(model), scores, target)
        assert tf.verify(fitted, scores.compute(), target.compute()).ok
        assert distributed.verify(fitted, scores, target).ok
    with pytest.raises(ValueError, match="feature names"):
        distributed.transform(reducer, frame[list("edcba")])
    with pytest.raises(TypeError, match="no method transform"):
        distributed.transform(fitted, scores)
