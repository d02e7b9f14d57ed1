import numpy as np
import pandas as pd
import polars as pl
import pytest

from tightfit import DecisionTreeClassifier
from tightfit.core.threads import Workers
from tightfit.trees.binning import bin_columns, thresholds_after

COLOURS = ["red", "blue", "green", None, "red", "青", "blue", "red"]
Y = [0, 1, 0, 1, 0, 1, 1, 0]
FRAMES = {
    "pandas category": lambda values: pd.DataFrame({"c": pd.Categorical(values)}),
    "pandas text": lambda values: pd.DataFrame({"c": values}),
    "pandas objects": lambda values: pd.DataFrame({"c": values}, dtype=object),
    "Polars text": lambda values: pl.DataFrame({"c": values}),
    "Polars category": lambda values: pl.DataFrame({"c": values}, {"c": pl.Categorical}),
    "Polars enum": lambda values: pl.DataFrame(
        {"c": values}, {"c": pl.Enum(sorted(set(values) - {None}, reverse=True))}
    ),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_categories_go_by_value_and_unseen_ones_follow_the_gaps(frame):
    model = DecisionTreeClassifier(max_depth=1).fit(frame(COLOURS), Y)
    for other in FRAMES.values():
        assert model.predict(other(["green", "amber", "青", None])).tolist() == [0, 1, 1, 1]


def test_a_column_that_changes_its_kind_is_named():
    numbers, text = pl.DataFrame({"c": range(8)}), pl.DataFrame({"c": COLOURS})
    with pytest.raises(ValueError, match="'c' is not categorical"):
        DecisionTreeClassifier().fit(numbers, Y).predict(text)
    with pytest.raises(ValueError, match="'c' holds numbers"):
        DecisionTreeClassifier().fit(text, Y).predict(numbers)
    with pytest.raises(ValueError, match=r"'c'.*datetime"):
        DecisionTreeClassifier().fit(pd.DataFrame({"c": pd.date_range("2020", periods=8)}), Y)


def test_float32_stays_float32():
    X = np.arange(16, dtype=np.float32).reshape(8, 2)
    assert DecisionTreeClassifier().fit(X, Y)._rows(X) is X
    frame = pd.DataFrame({"x": X[:, 0], "c": COLOURS})
    assert DecisionTreeClassifier().fit(frame, Y)._rows(frame).dtype == np.float32


def test_bins_are_even_and_a_common_value_wastes_none():
    column = np.r_[np.zeros(5000), np.arange(1.0, 901), np.nan]
    bins = bin_columns(column[:, None], np.ones(len(column)), np.array([-1]), 10, Workers())
    assert np.bincount(bins.codes[0]).tolist() == [5000, *[100] * 9, 1]
    below = np.array([0, 1, 9])
    assert thresholds_after(bins, 0 * below, below).tolist() == [0.5, 100.5, np.inf]
