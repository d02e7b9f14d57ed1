"""The trees themselves, against a slow twin and against scikit-learn."""

from itertools import combinations

import numpy as np
import pytest
from sklearn import ensemble

from tightfit import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tightfit.core.deadline import OutOfTimeError, time_limit
from tightfit.numerics import losses
from tightfit.trees.boosting import predictor, problem
from tightfit.trees.boosting.growth import grower
from tightfit.trees.boosting.growth import table as codes
from tightfit.trees.boosting.growth.derivatives import differentiate, row_losses, softmax
from tightfit.trees.nodes import Trees


def table(n=400, d=5, gaps=0.1):
    """Few enough values for each to have a bin of its own."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)).round(1)
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n) / 2
    X[rng.random(X.shape) < gaps] = np.nan
    return X, y


def slow_tree(X, gradient, hessian, n_leaves, fewest, l2):
    """Each row's Newton step, with every cut of every leaf tried at each turn."""

    def worth(rows):
        return gradient[rows].sum() ** 2 / (hessian[rows].sum() + l2)

    def splits(rows):
        for x in X[rows].T:
            for cut in np.unique(x[~np.isnan(x)]):
                for left in (x <= cut, ~(x > cut)):
                    if fewest <= left.sum() <= len(rows) - fewest:
                        parts = rows[left], rows[~left]
                        yield sum(map(worth, parts)) - worth(rows), parts

    leaves = [np.arange(len(X))]
    while len(leaves) < n_leaves:
        offers = [(*split, k) for k, rows in enumerate(leaves) for split in splits(rows)]
        _, parts, k = max(offers, key=lambda offer: offer[0])
        leaves[k : k + 1] = parts
    step = np.empty(len(X))
    for rows in leaves:
        step[rows] = -gradient[rows].sum() / (hessian[rows].sum() + l2)
    return step


@pytest.mark.parametrize(("fewest", "l2"), [(1, 0.0), (7, 3.0)])
def test_rounds_match_a_slow_twin(fewest, l2):
    X, y = table(151, 3)
    y, weight = y > 0, np.random.default_rng(1).random(151) + 0.5
    model = HistGradientBoostingClassifier(
        max_iter=3, max_leaf_nodes=5, min_samples_leaf=fewest, l2_regularization=l2
    ).fit(X, y, weight)
    score = np.full(151, np.log(weight[y].sum() / weight[~y].sum()))
    for stage in model.staged_decision_function(X):
        p = 1 / (1 + np.exp(-score))
        score += 0.1 * slow_tree(X, weight * (p - y), weight * p * (1 - p), 5, fewest, l2)
        np.testing.assert_allclose(stage, score, atol=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"max_depth": 3, "max_leaf_nodes": None, "l2_regularization": 2.0},
        {"interaction_cst": "pairwise"},
        {"interaction_cst": [[0, 3], [1, 2, 3]]},
    ],
    ids=str,
)
def test_regression_matches_scikit_learn(settings):
    X, y = table()
    y = np.exp(y / 3)
    ours = HistGradientBoostingRegressor(max_iter=8, **settings).fit(X, y)
    theirs = ensemble.HistGradientBoostingRegressor(max_iter=8, **settings).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)


@pytest.mark.parametrize("cuts", [[0], [-0.5, 0.5]])
def test_classification_matches_scikit_learn(cuts):
    X, y = table()
    # Uneven weights leave no ties between splits, which the two would break differently.
    y, weight = np.digitize(y, cuts), np.random.default_rng(1).random(len(y)) + 0.5
    ours, theirs = (
        kind(max_iter=5, max_leaf_nodes=4).fit(X, y, weight).predict_proba(X)
        for kind in (HistGradientBoostingClassifier, ensemble.HistGradientBoostingClassifier)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(("loss", "level"), [("absolute_error", 0.5), ("quantile", 0.9)])
def test_each_leaf_minimises_the_pinball_loss(loss, level):
    X, y = table()
    weight = np.random.default_rng(1).random(len(y))
    model = HistGradientBoostingRegressor(loss, quantile=level, max_iter=1, learning_rate=1.0)
    predicted = model.fit(X, y, weight).predict(X)
    assert len(np.unique(predicted)) > 3
    for value in np.unique(predicted):
        rows = predicted == value
        best = np.quantile(y[rows], level, weights=weight[rows], method="inverted_cdf")
        assert value == pytest.approx(best)


def test_a_stump_finds_the_best_set_of_categories():
    rng = np.random.default_rng(0)
    codes = np.arange(280) % 7
    y = rng.normal(size=7)[codes] + rng.normal(size=280)
    sets = [np.isin(codes, some) for k in (1, 2, 3) for some in combinations(range(7), k)]
    least = min(y[left].var() * left.mean() + y[~left].var() * (~left).mean() for left in sets)
    model = HistGradientBoostingRegressor(
        max_iter=1, max_leaf_nodes=2, learning_rate=1.0, categorical_features=[0]
    )
    assert model.fit(codes[:, None], y).certificate_.value == pytest.approx(least)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_monotonic_columns_stay_so_against_the_data(loss):
    X, y = table()
    y = np.exp(y / 4) + 1 + np.nan_to_num(np.sin(4 * X[:, 0]))
    model = HistGradientBoostingRegressor(
        loss, max_iter=15, min_samples_leaf=3, monotonic_cst=[1, -1, 0, 0, 0]
    ).fit(X, y)
    for column, sign in ((0, 1), (1, -1)):
        grid = X[:50].repeat(60, axis=0)
        grid[:, column] = np.tile(np.linspace(-3, 3, 60), 50)
        rises = sign * np.diff(model.predict(grid).reshape(50, 60))
        assert rises.min() >= 0 < rises.max()


def test_column_sampling_gives_each_column_a_turn():
    X, _ = table(gaps=0)
    y = X[:, 0] + np.random.default_rng(1).normal(size=len(X))
    model = HistGradientBoostingRegressor(max_iter=200, max_leaf_nodes=2, learning_rate=0.001)
    for share, turns in ((1.0, 200), (0.4, 80), (0.01, 40)):
        nodes = model.set_params(max_features=share, random_state=0).fit(X, y).nodes_
        assert (nodes["feature"][nodes["start"][:-1]] == 0).sum() == pytest.approx(turns, abs=20)


def test_random_cuts_fall_evenly_among_the_rows_that_the_limits_allow():
    x = np.arange(100.0)
    model = HistGradientBoostingRegressor(
        max_iter=900, max_leaf_nodes=2, learning_rate=1e-4, splitter="random", random_state=0
    )
    nodes = model.fit(np.exp(x)[:, None], x).nodes_
    n_left = np.searchsorted(np.exp(x), nodes["threshold"][nodes["start"][:-1]])
    assert np.unique(n_left).tolist() == list(range(20, 81))
    assert n_left.mean() == pytest.approx(50, abs=2)


def test_a_round_learns_from_its_sample_and_moves_every_row():
    # Each y is a power of two, so the sum in the only leaf names the rows that were drawn.
    X, y = np.zeros((30, 1)), 2.0 ** np.arange(30)
    model = HistGradientBoostingRegressor(max_iter=200, learning_rate=1.0, subsample=0.3)
    means = np.ravel(list(model.set_params(random_state=0).fit(X, y).staged_predict(X[:1])))
    drawn = np.rint(means * model.node_counts_).astype(int)[:, None] >> np.arange(30) & 1
    assert (model.node_counts_ == drawn.sum(axis=1)).all()
    assert drawn.mean() == pytest.approx(0.3, abs=0.03)
    assert 0.15 < drawn.mean(axis=0).min() < drawn.mean(axis=0).max() < 0.45


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_the_scores_that_stop_a_fit_are_those_of_its_predictions(loss):
    X, y = table(2500)
    X[:, 0] = np.random.default_rng(1).normal(size=2500)
    X[:, 4] = np.arange(2500) % 300
    model = HistGradientBoostingRegressor(
        loss, learning_rate=0.4, subsample=0.5, categorical_features=[4], random_state=0
    ).fit(X[:1500], y[:1500], X_val=X[1500:], y_val=y[1500:])
    errors = np.array(list(model.staged_predict(X))) - y
    scores = -(errors**2) / 2 if loss == "squared_error" else -np.abs(errors)
    np.testing.assert_allclose(model.train_score_[1:], scores[:, :1500].mean(axis=1))
    np.testing.assert_allclose(model.validation_score_[1:], scores[:, 1500:].mean(axis=1))
    found = model.validation_score_
    stalls = [t for t in range(10, len(found)) if found[t - 9 : t + 1].max() <= found[t - 10]]
    assert stalls == [model.n_iter_]


@pytest.mark.parametrize(
    "limits",
    [
        {"_ENTRIES_PER_SHARE": 1},
        {"_ENTRIES_PER_SHARE": 1, "_PARTIAL_WORDS": 0},
        {"_MOST_HISTOGRAMS": 2},
        {"_CACHED_BYTES": 0, "_KEPT_NODES": 1},
    ],
    ids=["shares of rows", "shares of columns", "few histograms", "few kept"],
)
def test_how_the_work_is_shared_goes_unnoticed(limits, monkeypatch):
    X, y = table(5003, 19)
    y = np.digitize(y, [-0.5, 0.5])
    model = HistGradientBoostingClassifier(max_iter=3, categorical_features=[4], n_jobs=1)
    model.set_params(subsample=0.8, early_stopping=True, random_state=0)
    expected = model.fit(X, y).decision_function(X)
    for name, value in limits.items():
        monkeypatch.setattr(grower, name, value)
    assert (model.set_params(n_jobs=2).fit(X, y).decision_function(X) == expected).all()


@pytest.mark.parametrize("layout", ["shared fields", "sparse"])
def test_how_the_codes_are_stored_goes_unnoticed(layout, monkeypatch):
    X, y = table(3000, 30, gaps=0.02)
    X[:, 3:20] = np.clip(X[:, 3:20].round(), 0, np.arange(17) % 3)
    X = np.column_stack([X[:, 4], X * (np.abs(X) > 0.7), np.zeros((3000, 200))])
    y = y + X[:, 5].clip(0, 1).round() > 0
    model = HistGradientBoostingClassifier(max_iter=4, monotonic_cst=[0, 1] + [0] * 229)
    monkeypatch.setattr(grower, "_ENTRIES_PER_SHARE", 1)

    def fit(narrow, rows_per_code):
        monkeypatch.setattr(codes, "_NARROW", narrow)
        monkeypatch.setattr(codes, "_ROWS_PER_CODE", rows_per_code)
        model.fit(X[:2500], y[:2500], X_val=X[2500:] * 1.03, y_val=y[2500:])
        return [*model.nodes_.values(), model.validation_score_]

    found = fit(0, 10**6) if layout == "sparse" else fit(1000, 1)
    np.testing.assert_equal(found, fit(1000, 10**6))


def test_a_block_of_rows_gets_the_answers_of_a_walk(monkeypatch):
    X, y = table(2500)
    X[:40, 0], X[40:80, 1] = np.inf, -np.inf
    model = HistGradientBoostingClassifier(max_iter=6).fit(X, np.digitize(y, [-0.5, 0.5]))
    trees = Trees(**model.nodes_)
    # Rows that lie exactly on thresholds, and gaps in every column.
    X[100:200] = np.random.default_rng(1).choice(trees.threshold, (100, 5))
    walked = np.vstack([model.decision_function(part) for part in np.split(X, 10)])
    monkeypatch.delattr(predictor, "add_values")
    np.testing.assert_allclose(model.decision_function(X), walked, atol=1e-14)


def test_a_long_fit_honours_the_deadline():
    with pytest.raises(OutOfTimeError), time_limit(0.05):
        HistGradientBoostingRegressor(max_iter=10**7).fit(*table())


@pytest.mark.parametrize(
    ("kind", "shared"),
    [
        (problem.SQUARED, losses.SquaredError()),
        (problem.POISSON, losses.TweedieDeviance(1)),
        (problem.GAMMA, losses.TweedieDeviance(2)),
        (problem.BINARY, losses.LogLoss(2)),
        (problem.MULTICLASS, losses.LogLoss(3)),
    ],
)
def test_the_compiled_losses_are_the_shared_ones(kind, shared):
    rng = np.random.default_rng(0)
    y = rng.integers(shared.n_classes or 4, size=50) + (kind == problem.GAMMA)
    scores, weight = 4 * rng.normal(size=(shared.n_outputs, 50)), rng.random(50)
    expected = shared.at(y, scores.T)
    y, found = 1.0 * y, np.empty(100)
    if kind == problem.MULTICLASS:
        softmax(y, scores.copy(), 0, scores, found)
    else:
        row_losses(kind, 0.5, 1.0, y, scores[0], found, np.zeros((0, 0), bool))
    np.testing.assert_allclose(found[:50], expected.value, rtol=1e-11, atol=1e-14)
    for k, score in enumerate(scores):
        differentiate(kind, float(k), y, score, weight, found, np.zeros((0, 0), bool))
        np.testing.assert_allclose(found[::2], weight * expected.gradient[:, k], rtol=1e-9)
        np.testing.assert_allclose(found[1::2], weight * expected.curvature[:, k], rtol=1e-9)
