from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import compute_class_weight

from tightfit.core import data as inputs


class Model(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.data_ = inputs.read_training_data(
            self, X, y, sample_weight, reset=True, fewest_classes=1
        )
        self.X_, self.classes_ = self.data_.X, self.data_.classes
        return self

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def test_float32_is_not_copied_and_integers_become_float64():
    X = np.ones((2, 2), np.float32)
    assert Model().fit(X, [0, 1]).X_ is X
    assert Model().fit([[1], [2]], [0, 1]).X_.dtype == np.float64


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frames_columns_are_checked_by_name(frame):
    model = Model().fit(frame({"a": [1, 2], "b": [3, 4]}), [0, 1])
    assert inputs.check_rows(model, frame({"a": [5], "b": [6]})).tolist() == [[5, 6]]
    with pytest.raises(ValueError, match="same order"):
        inputs.check_rows(model, frame({"b": [6], "a": [5]}))


def test_rows_need_a_fitted_model_the_same_width_and_finite_values():
    with pytest.raises(NotFittedError):
        inputs.check_rows(Model(), [[1]])
    model = Model().fit([[1], [2]], [0, 1])
    for X, message in (([[1, 2]], "expecting 1 features"), ([[np.nan]], "NaN")):
        with pytest.raises(ValueError, match=message):
            inputs.check_rows(model, X)


def test_sparse_input_is_made_canonical_and_the_callers_is_unchanged():
    X = sparse.csr_matrix(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    checked = Model().fit(X, [0]).X_
    assert (checked.indices.tolist(), checked.data.tolist()) == ([0, 1], [2, 4])
    assert (X.indices.tolist(), X.data.tolist()) == ([1, 0, 1], [1, 2, 3])


def test_weights_are_a_fresh_array():
    given = np.array([1.0, 0.0])
    assert not np.shares_memory(inputs.check_weights(given, 2), given)
    assert inputs.check_weights(None, 2).tolist() == [1, 1]
    assert inputs.check_weights(3, 2).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ([1], "there are 2 rows"),
        ([[1], [1]], "has shape"),
        ([1, -2], "row 1 has -2"),
        ([0, 0], "leaves no rows"),
        ([1, np.nan], "NaN"),
    ],
)
def test_bad_weights(weight, message):
    with pytest.raises(ValueError, match=message):
        inputs.check_weights(weight, 2)


def test_a_class_with_no_weight_is_absent():
    X, y = np.eye(3), np.array(["c", "a", "b"])
    model = Model().fit(X, y, [1, 0, 2])
    assert model.classes_.tolist() == ["b", "c"]
    assert model.data_.present().y.tolist() == [1, 0]
    with pytest.raises(ValueError, match="label 'a', which the model was not fitted on"):
        inputs.read_training_data(model, X, y, reset=False)
    with pytest.raises(ValueError, match=r"weight above zero have only one class \('c'\)"):
        inputs.read_training_data(model, X, y, [1, 0, 0], reset=True)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("index", [-1, 10**9])
def test_sparse_indices_out_of_range_are_refused(layout, index):
    X = sparse.csr_array(np.eye(4, 6)).asformat(layout)
    assert inputs.check_matrix(X).nnz >= 4
    (X.col if layout == "coo" else X.indices)[0] = index
    with pytest.raises(ValueError, match="indices out of range"):
        inputs.check_matrix(X)


def test_sparse_offsets_out_of_order_are_refused():
    X = sparse.csr_array(np.eye(4))
    X.indptr[1] = 10**9
    with pytest.raises(ValueError, match="offsets"):
        inputs.check_matrix(X)


def test_whole_rows_are_held_out_by_class():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(101, 2)), np.repeat([0, 1, 2], [80, 20, 1])
    data = Model().fit(X, y, random.integers(1, 2000, 101)).data_
    assert np.bincount(y[data.held_out(0.25, seed=1)], minlength=3).tolist() == [20, 5, 0]


@pytest.mark.parametrize("n_rows", [4, 11, 14])
def test_a_few_rows_give_two_to_validate_on(n_rows):
    X, y = np.zeros((n_rows, 1)), np.arange(n_rows) % 2
    assert sorted(y[Model().fit(X, y).data_.held_out(0.1, seed=0)]) == [0, 1]
    with pytest.raises(ValueError, match="3 rows are too few"):
        Model().fit(X[:3], y[:3]).data_.held_out(0.1, seed=0)


def test_balanced_weights_count_a_weight_as_repeated_rows():
    classes, codes, repeats = np.arange(3), np.array([0, 1, 2, 2]), np.array([5, 1, 2, 1])
    expected = compute_class_weight("balanced", classes=classes, y=codes.repeat(repeats))
    found = inputs.class_multipliers("balanced", classes, codes, repeats.astype(float))
    np.testing.assert_allclose(found, expected)


def test_class_weights_by_label():
    labelled = np.array(["a", "b"]), np.array([0, 1]), np.ones(2)
    assert inputs.class_multipliers({"b": 3}, *labelled).tolist() == [1, 3]
    digits = np.array(["0", "1"]), *labelled[1:]
    assert inputs.class_multipliers({"1": 3}, *digits).tolist() == [1, 3]
    for bad in ({"b": -1}, {"b": np.nan}, "even"):
        with pytest.raises(ValueError, match="class_weight"):
            inputs.class_multipliers(bad, *labelled)


def test_a_large_table_hashed_in_pieces_has_the_keys_of_its_rows():
    X, y = np.random.default_rng(0).random((3000, 1000), np.float32), np.arange(3000) % 2
    data = replace(Model().fit(X, y).data_, n_jobs=2)
    assert (data.keys[-3:] == Model().fit(X[-3:], y[-3:]).data_.keys).all()
