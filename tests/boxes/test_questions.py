"""Bounds and verdicts over boxes equal those of trying every cell."""

import re
from itertools import product

import numpy as np
import polars as pl
import pytest
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestRegressor

import tightfit as tf

RANDOM = np.random.default_rng(0)
# Whole numbers, so that every cell of any tree holds a point of the grid of halves.
X = RANDOM.integers(0, 5, (150, 3)).astype(float)
VALUES = X[:, 0] - (X[:, 1] - 2) ** 2 + X[:, 2] % 2 + RANDOM.normal(size=150)
X[RANDOM.random(X.shape) < 0.1] = np.nan
TWO, THREE = VALUES > 0, np.array(list("abc"))[np.digitize(VALUES, [-1, 1.5])]
SMALL = {"categorical_features": [2], "random_state": 0}
BOOSTED = {"max_iter": 6, "min_samples_leaf": 4, "max_leaf_nodes": 6, **SMALL}
TREE = tf.DecisionTreeClassifier(max_depth=2, **SMALL)
MODELS = [
    (tf.DecisionTreeRegressor(**SMALL), np.c_[-VALUES, VALUES]),
    (tf.RandomForestRegressor(5, **SMALL), VALUES + 1e6),
    (tf.RandomForestClassifier(5, **SMALL), TWO),
    (tf.RandomForestClassifier(5, **SMALL), THREE),
    (tf.BaggingClassifier(TREE, 4, max_features=2, random_state=0), THREE),
    (tf.AdaBoostClassifier(TREE, n_estimators=5), TWO),
    (tf.HistGradientBoostingRegressor("poisson", **BOOSTED), np.exp(VALUES / 3)),
    (tf.HistGradientBoostingClassifier(**BOOSTED), TWO),
    (tf.HistGradientBoostingClassifier(**BOOSTED), THREE),
]
pytestmark = pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")


def outputs(model, rows, k):
    found = model.predict_proba(rows) if is_classifier(model) else model.predict(rows)
    return found.reshape(len(rows), -1)[:, k]


def margins(model, rows, k):
    boosted = hasattr(model, "decision_function") and not isinstance(model, tf.BaggingClassifier)
    scores = np.log(model.predict_proba(rows)) if boosted else model.predict_proba(rows)
    return scores[:, k] - np.delete(scores, k, axis=1).max(axis=1)


def boxes():
    """The arguments of a box, and the values that each column takes in it."""
    random = np.random.default_rng(1)
    for trial in range(8):
        low, high = np.sort(random.integers(-1, 10, (2, 3)), axis=0) / 2
        gaps, kinds = np.flatnonzero(random.random(3) < 0.4), random.choice(5, 3).astype(float)
        low, high = (low * 0 - 1, high * 0 + 5) if trial == 0 else (low, high)
        grids = [np.arange(low[j], high[j] + 0.1, 0.25).tolist() for j in (0, 1)] + [list(kinds)]
        box = {"low": low, "high": high, "missing": gaps, "categories": {2: kinds}}
        yield box, [grid + [np.nan] * (j in gaps) for j, grid in enumerate(grids)]


def target_of(model, y):
    """The last class or target, by name and by position."""
    return (model.classes_[-1], -1) if is_classifier(model) else (y[0].size - 1, -1)


@pytest.mark.parametrize(("model", "y"), MODELS, ids=lambda m: type(m).__name__)
def test_ranges_equal_exhaustive_search(model, y):
    target, k = target_of(model.fit(X, y), y)
    for box, grids in boxes():
        rows = np.array(list(product(*grids)))
        whole, hurried = (
            tf.output_range(model, **box, target=target, time_limit=t) for t in (99, 0)
        )
        pairs = [(whole, hurried, outputs), (whole.margin, hurried.margin, margins)]
        for found, loose, measure in pairs[: 1 + is_classifier(model)]:
            every = measure(model, rows, k)
            assert found.finished
            assert (
                loose.lower
                <= found.lower
                <= every.min()
                <= every.max()
                <= found.upper
                <= loose.upper
            )
            ends = pytest.approx([every.min(), every.max()], rel=1e-12, abs=1e-12)
            witnesses = np.vstack([found.lower_row, found.upper_row])
            assert [found.lower, found.upper] == ends
            assert measure(model, witnesses, k) == ends
            assert found.attained == ends
            for column, grid in zip(witnesses.T, grids, strict=True):
                assert np.isnan(grid).any() or not np.isnan(column).any()
                assert not ((column < np.nanmin(grid)) | (column > np.nanmax(grid))).any()


@pytest.mark.parametrize(("model", "y"), MODELS, ids=lambda m: type(m).__name__)
def test_monotonic_verdicts_equal_exhaustive_search(model, y):
    (target, k), seen = target_of(model.fit(X, y), y), set()
    for (box, grids), (direction, sign) in product(
        boxes(), [("increasing", 1), ("decreasing", -1)]
    ):
        grids = [[value for value in grids[0] if value == value], *grids[1:]]
        table = outputs(model, np.array(list(product(*grids))), k).reshape(len(grids[0]), -1)
        holds = (sign * np.diff(table, axis=0) >= -1e-9).all()
        found = tf.check_monotonic(model, 0, direction, **box, target=target, time_limit=99)
        seen.add(found.status)
        if found.status == "undecided":
            assert len(model.baseline_) > 2
            continue
        assert found.ok == holds
        if not holds:
            first, second = rows = found.details["rows"]
            assert first[0] < second[0]
            assert np.array_equal(first[1:], second[1:], equal_nan=True)
            assert sign * np.diff(outputs(model, rows, k)) < 0
    assert seen >= {"certified", "refuted"}


def test_a_constraint_is_proven_and_its_direction_found():
    rows = np.random.default_rng(0).normal(size=(600, 5))
    y = rows[:, 0] - rows[:, 1] + np.sin(3 * rows[:, 2]) * rows[:, 0] > 0
    model = tf.HistGradientBoostingClassifier(max_iter=30, monotonic_cst=[1, -1, 0, 0, 0])
    found = [tf.check_monotonic(model.fit(rows, y), j, missing=True) for j in range(3)]
    assert [one.details.get("direction") for one in found] == ["increasing", "decreasing", None]
    assert np.diff(outputs(model, found[2].details["rising_rows"], 1)) > 0
    assert tf.check_monotonic(model, 2, time_limit=0).status == "undecided"
    assert tf.check_monotonic(model, 0, target=False).details["direction"] == "decreasing"


def test_a_wild_leaf_does_not_pass_a_drop_off_as_rounding():
    rows, y = np.repeat([[0.0], [1], [2]], 20, axis=0), np.repeat([1, 0.5, 1e15], 20)
    model = tf.RandomForestRegressor(30, random_state=0).fit(rows, y)
    found = tf.check_monotonic(model, 0, "increasing")
    assert (found.status, found.details["outputs"]) == ("refuted", (1, 0.5))
    assert tf.check_monotonic(model, 0, "increasing", low=1).ok


def test_a_probability_that_underflows_is_bounded():
    model = tf.AdaBoostClassifier(n_estimators=1).fit([[0], [1]], [0, 1])
    model.estimator_weights_[0] = 720
    found = tf.output_range(model, 0, 0)
    assert found.lower <= model.predict_proba([[0]])[0, 1] <= found.upper < 1e-300


@pytest.mark.parametrize("name", [n for n in tf.__all__ if re.search("Tree|Forest|Boosting", n)])
def test_every_model_of_trees_is_bounded_on_a_box(name):
    random, model = np.random.default_rng(0), getattr(tf, name)(random_state=0)
    rows = random.normal(size=(60, 2))
    model.fit(rows, rows.sum(axis=1) > 0 if is_classifier(model) else rows.sum(axis=1))
    found = tf.output_range(model, -0.2, 0.2, time_limit=99)
    inside = outputs(model, random.uniform(-0.2, 0.2, (500, 2)), -1)
    assert found.lower <= inside.min() <= inside.max() <= found.upper
    assert outputs(model, found.upper_row, -1) == pytest.approx(found.upper)


def test_the_exponential_loss_has_its_own_probabilities():
    rows, model = np.nan_to_num(X), tf.GradientBoostingClassifier(loss="exponential")
    model.set_params(n_estimators=4).fit(rows, TWO)
    every = model.predict_proba(list(product(np.arange(0, 4.1, 0.25), repeat=3)))[:, 0]
    found = tf.output_range(model, target=False)
    assert [found.lower, found.upper] == pytest.approx([every.min(), every.max()], rel=1e-12)


def test_a_threshold_belongs_to_the_left_side():
    model = tf.DecisionTreeRegressor().fit([[0], [1]], [5, 7])
    cut = model.nodes_["threshold"][0]
    ranges = [tf.output_range(model, cut, end) for end in (cut, np.nextafter(cut, 1))]
    assert [(found.lower, found.upper) for found in ranges] == [(5, 5), (5, 7)]


@pytest.fixture(scope="module")
def loans():
    frame = pl.DataFrame({"age": [20.0, 30, 40, None] * 5, "job": list("aabbc") * 4})
    risk = np.nan_to_num(frame["age"].to_numpy(), nan=90) + (frame["job"] == "c").to_numpy()
    return tf.DecisionTreeRegressor().fit(frame, risk), frame


@pytest.mark.parametrize(
    ("box", "ends"),
    [
        ({}, (20, 41)),
        ({"low": {"age": 28}, "categories": {"job": ["a", "b"]}}, (30, 40)),
        ({"high": {"age": 22}, "categories": {"job": "c"}, "missing": "age"}, (21, 91)),
        ({"low": [np.nan, "c"], "high": [np.nan, "c"]}, (91, 91)),
    ],
)
def test_columns_by_name(loans, box, ends):
    found = tf.output_range(loans[0], **box)
    assert (found.lower, found.upper) == ends
    assert tuple(loans[0].predict(pl.concat([found.lower_row, found.upper_row]))) == ends


def test_a_frame_of_one_row_is_a_corner(loans):
    model, frame = loans
    for row in (frame[3], frame[4], frame[3].to_pandas(), frame.to_pandas().iloc[3]):
        found = tf.output_range(model, row, row)
        assert found.lower == found.upper in (90, 21)


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ({"low": {"age": 3}, "high": {"age": 2}}, "low ≤ high"),
        ({"low": {"age": np.nan}}, "low ≤ high"),
        ({"low": {"height": 3}}, "no column"),
        ({"low": [1, 2, 3]}, "one row of 2"),
        ({"low": 0, "high": 1}, "no range"),
        ({"categories": {"job": ["z"]}}, "no category 'z'"),
        ({"categories": {"job": []}}, "no category of"),
        ({"categories": {"age": [1]}}, "not categorical"),
        ({"target": 1}, "target"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_a_bad_box_is_refused(loans, box, words):
    with pytest.raises(ValueError, match=words):
        tf.output_range(loans[0], **box)


def test_other_models_and_unordered_columns_are_refused(loans):
    others = tf.Ridge(), RandomForestRegressor(2), tf.BaggingRegressor(tf.Ridge(), 2)
    started = tf.GradientBoostingRegressor(init=tf.Ridge(), n_estimators=2)
    for model in (*others, started, tf.AdaBoostRegressor(n_estimators=2)):
        with pytest.raises(TypeError, match=type(model).__name__):
            tf.output_range(model.fit(np.nan_to_num(X), VALUES))
    with pytest.raises(ValueError, match="categorical"):
        tf.check_monotonic(loans[0], "job")
