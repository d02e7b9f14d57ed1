import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble

import tightfit as tf

R = np.random.default_rng(0)
X, NEW = R.normal(size=(2, 250, 3)).round(2)
Y, NEW_Y = (
    x[:, 0] + np.sin(4 * x[:, 0]) - x[:, 1] + x[:, 2] ** 2 + R.normal(size=250) for x in (X, NEW)
)
GAPS = np.where(R.random(X.shape) < 0.1, np.nan, X)
MOSTLY_ZERO = sparse.csr_array(X * (R.random(X.shape) < 0.1))


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (tf.DecisionTreeRegressor(), GAPS, Y),
        (tf.DecisionTreeRegressor(), MOSTLY_ZERO, Y),
        (tf.DecisionTreeRegressor(criterion="absolute_error", max_leaf_nodes=30), X, Y),
        (tf.DecisionTreeRegressor(criterion="poisson", ccp_alpha=1e-3), X, np.exp(Y / 3)),
        (tf.DecisionTreeClassifier(criterion="entropy"), GAPS, Y > 1),
        (tf.RandomForestClassifier(3), X, Y > 1),
        (tf.ExtraTreesRegressor(3), X, Y),
    ],
)
def test_predictions_keep_their_direction_against_the_data(model, rows, y):
    model.set_params(monotonic_cst=[1, -1, 0], random_state=0).fit(rows, y)
    for j, sign in ((0, 1), (1, -1)):
        grid = NEW[:20, None].repeat(61, axis=1)
        grid[:, :, j] = np.linspace(-3, 3, 61)
        found = getattr(model, "predict_proba", model.predict)(grid.reshape(-1, 3))
        steps = sign * np.diff(found.reshape(20, 61, -1)[:, :, -1])
        assert steps.min() >= 0 < steps.max()
    assert found.ndim == 1 or np.allclose(found.sum(axis=1), 1)


def test_a_column_that_only_goes_the_other_way_is_not_split():
    frame = pd.DataFrame({"age": X[:, 0]})
    for kind, y in ((tf.DecisionTreeRegressor, X[:, 0]), (tf.DecisionTreeClassifier, X[:, 0] > 0)):
        assert kind(monotonic_cst={"age": -1}).fit(frame, y).get_n_leaves() == 1


def test_a_constrained_forest_is_as_accurate_as_scikit_learns():
    ours, theirs = (
        kind(30, monotonic_cst=[1, -1, 0], random_state=0).fit(X, Y).score(NEW, NEW_Y)
        for kind in (tf.RandomForestRegressor, ensemble.RandomForestRegressor)
    )
    assert ours > theirs - 0.01


def test_bagged_trees_take_the_constraints_of_their_columns():
    tree = tf.DecisionTreeRegressor(monotonic_cst=[1, -1, 0])
    model = tf.BaggingRegressor(tree, 4, max_features=2, random_state=0).fit(X, Y)
    for member, columns in zip(model, model.estimators_features_, strict=True):
        assert member.monotonic_cst.tolist() == [[1, -1, 0][j] for j in columns]


@pytest.mark.parametrize(
    ("y", "message"), [(np.arange(250) % 3, "multiclass"), (np.c_[Y > 0, Y > 1], "outputs")]
)
def test_constraints_need_one_number_to_order(y, message):
    with pytest.raises(ValueError, match=message):
        tf.DecisionTreeClassifier(monotonic_cst=[1, 0, 0]).fit(X, y)
