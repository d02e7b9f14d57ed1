import numpy as np
import pytest

from tightfit import DecisionTreeClassifier, RandomForestClassifier
from tightfit.trees.cart import grower


def table(seed, n_rows):
    random = np.random.default_rng(seed)
    X = random.integers([1, 2, 3, 9, 40, 255], size=(n_rows, 6)).astype(float)
    return X, X[:, 4] + 20 * X[:, 1] + random.normal(size=n_rows) * 15 > 30


def fit_both_ways(monkeypatch, model, *data):
    """The nodes of the two-class grower, and those of the general grower."""
    with monkeypatch.context() as patch:
        patch.delattr(grower.depth_first, "advance")
        fast = model.fit(*data).nodes_
    monkeypatch.setattr(grower.CartGrower, "_suits_two_class_grower", lambda *_: False)
    return fast, model.fit(*data).nodes_


@pytest.mark.parametrize(
    ("n_rows", "limits"),
    [
        (7, {}),
        (65, {"max_features": None}),
        (3000, {}),
        (3000, {"max_bins": 16, "max_depth": 7}),
        (500, {"min_samples_split": 9, "min_impurity_decrease": 1e-3}),
        (500, {"max_leaf_nodes": 20, "ccp_alpha": 1e-3}),
        (500, {"max_samples": 2**21 - 1}),
    ],
)
def test_the_two_class_grower_grows_the_trees_of_the_general_grower(monkeypatch, n_rows, limits):
    forest = RandomForestClassifier(4, random_state=0, **limits)
    fast, general = fit_both_ways(monkeypatch, forest, *table(n_rows, n_rows))
    assert len(fast["left"]) > 4
    for name, array in general.items():
        np.testing.assert_allclose(fast[name], array, rtol=1e-9, err_msg=name)


def test_a_count_too_great_to_pack_is_not_cut_short():
    forest = RandomForestClassifier(1, max_samples=2**21, random_state=0).fit(*table(0, 50))
    assert forest.nodes_["weight"][0] == 2**21


def test_missing_values_are_left_to_the_general_grower():
    X, y = np.array([[0.0], [np.nan], [1.0], [np.nan], [2.0]]), [0, 0, 1, 0, 1]
    assert DecisionTreeClassifier(max_depth=1).fit(X, y).score(X, y) == 1
