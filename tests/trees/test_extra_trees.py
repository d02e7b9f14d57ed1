import numpy as np
import pytest
from scipy import sparse, stats
from sklearn import ensemble
from sklearn.datasets import make_friedman1

from tightfit import DecisionTreeRegressor, ExtraTreesClassifier, ExtraTreesRegressor, verify

X, Y = make_friedman1(1500, noise=1, random_state=0)


@pytest.mark.parametrize(
    ("kind", "y"),
    [(ExtraTreesRegressor, Y), (ExtraTreesClassifier, np.digitize(Y, [12, 17]))],
    ids=["numbers", "classes"],
)
def test_the_score_is_scikit_learns(kind, y):
    ours, theirs = (
        one(60, random_state=0).fit(X[:500], y[:500]).score(X[500:], y[500:])
        for one in (kind, getattr(ensemble, kind.__name__))
    )
    assert ours == pytest.approx(theirs, abs=0.025)


@pytest.mark.parametrize("empty_columns", [0, 20])
def test_thresholds_are_uniform_between_the_extremes_whatever_lies_between(empty_columns):
    rows = np.c_[[-2, 0, 0.1, 0.2, 0.3, 8], np.zeros((6, empty_columns))]
    trees = ExtraTreesRegressor(300, max_depth=1, random_state=0).fit(rows, np.arange(6))._trees()
    assert stats.kstest(trees.threshold[trees.start[:-1]], stats.uniform(-2, 10).cdf).pvalue > 0.01


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("case", ["dense", "sparse", "bins"])
def test_rows_reach_the_leaves_that_were_grown_on_them(case, criterion):
    rows = np.where(X[:200] > 0.97, np.nan, X[:200] - 0.95)
    rows = sparse.csr_array(np.where(rows < -0.06, 0, rows)) if case == "sparse" else rows
    model = DecisionTreeRegressor(splitter="random", criterion=criterion, min_samples_leaf=2)
    model.set_params(max_bins=5 if case == "bins" else None, random_state=0).fit(rows, Y[:200])
    counts = np.ravel(model.decision_path(rows).sum(axis=0))
    assert (counts == model.tree_.n_node_samples).all()
    assert counts.min() == 2


@pytest.mark.parametrize("empty_columns", [0, 40])
def test_the_column_whose_cut_gains_most_is_taken(empty_columns):
    rows = np.c_[X[:200, :4] > 0.5, np.zeros((200, empty_columns))]
    y = np.c_[Y[:200], X[:200, 2] * 20]
    random, best = (DecisionTreeRegressor(splitter=how, max_depth=2) for how in ("random", "best"))
    np.testing.assert_allclose(random.fit(rows, y).predict(rows), best.fit(rows, y).predict(rows))


def test_sets_of_categories_are_drawn_and_gaps_are_learnt():
    rows = np.c_[np.arange(90) % 9, np.where(X[:90, 0] > 0.5, np.nan, 1)]
    rows[::10, 0] = np.nan
    y = np.isin(rows[:, 0], [1, 4, 6]) + 2 * np.isnan(rows[:, 1])
    model = ExtraTreesClassifier(20, categorical_features=[0], random_state=0).fit(rows, y)
    assert (model.predict_proba(rows) == np.eye(4)[y]).all()
    assert len({tree.export_text(max_depth=0) for tree in model}) > 5


def test_the_score_is_in_sample_unless_there_are_samples():
    model = ExtraTreesRegressor(30, random_state=0).fit(X[:300], Y[:300])
    assert verify(model, X[:300], Y[:300]).details["source"] == "in-sample"
    assert model[0].splitter == "random"
    low, high = (
        model.set_params(bootstrap=True).fit(X[:300], Y[:300]).certificate_.details["interval"]
    )
    assert low < model.score(X[300:], Y[300:]) < high + 0.05
