"""Pictures of trees, regression fits and principal components."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_digits, load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tightfit import (
    PCA,
    BayesianRidge,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    LinearRegression,
    Ridge,
    plot,
)

X, y = load_iris(return_X_y=True)


def words(ax):
    return [text.get_text() for text in ax.texts]


def test_a_tree_shows_its_questions_rows_and_answers(ax):
    model = DecisionTreeClassifier().fit(np.arange(5.0)[:, None], [0, 0, 0, 1, 1])
    plot.tree(model, ax, feature_names=["$\\bad{$"], class_names=["low", "high"])
    ax.figure.draw_without_rendering()
    assert words(ax) == [
        "yes",
        "no",
        "3 rows\n→ low (100%)",
        "2 rows\n→ high (100%)",
        "$\\bad{$ ≤ 2.5\n5 rows\n→ low (60%)",
    ]


@pytest.mark.parametrize("towns", ["aaab", "abbb"])
def test_a_question_on_categories_leads_to_the_right_box(ax, towns):
    rows = pl.DataFrame({"town": list(towns * 5)})
    plot.tree(DecisionTreeRegressor().fit(rows, 7.0 * (np.array(rows["town"]) == "a")), ax)
    *labels, left, right, root = words(ax)
    inside = dict(zip(labels, (left, right), strict=True))["yes"]
    assert (root.splitlines()[0], inside[-1]) in [("town in {'a'}", "7"), ("town in {'b'}", "0")]


def test_a_branch_says_when_missing_values_go_against_the_crowd(ax):
    model = DecisionTreeClassifier().fit(np.c_[[0, 1, 2, 3, 4, np.nan]], [0, 0, 0, 0, 1, 1])
    assert words(plot.tree(model, ax))[:2] == ["yes", "no, or missing"]


def test_a_deep_tree_is_cut_and_no_boxes_overlap(ax):
    model = DecisionTreeClassifier().fit(*load_digits(return_X_y=True))
    plot.tree(model, ax).figure.draw_without_rendering()
    boxes = [text.get_bbox_patch() for text in ax.texts if "row" in text.get_text()]
    assert len(boxes) == 15
    assert "--" in {box.get_linestyle() for box in boxes}
    extents = [box.get_window_extent() for box in boxes]
    assert not any(one.overlaps(other) for one, other in combinations(extents, 2))
    with pytest.raises(ValueError, match="Lower max_depth"):
        plot.tree(model, ax, max_depth=None)
    with pytest.raises(TypeError, match="estimators_"):
        plot.tree(Ridge(), ax)


def test_the_band_is_the_textbooks_prediction_interval(ax):
    x, target = X[:20, 0], X[:20, 1]
    plot.regression(LinearRegression().fit(x[:, None], target), x[:, None], target, ax, level=0.9)
    line = np.poly1d(np.polyfit(x, target, 1))
    across, up = ax.collections[-1].get_paths()[0].vertices.T
    noise = np.sum((target - line(x)) ** 2) / 18
    spread = np.sqrt(noise * (1 + 1 / 20 + (across - x.mean()) ** 2 / (20 * x.var())))
    assert_allclose(abs(up - line(across)), stats.t.ppf(0.95, 18) * spread)
    assert_allclose(ax.lines[0].get_ydata(), line(ax.lines[0].get_xdata()))


def test_several_columns_are_drawn_against_their_predictions(ax):
    model = make_pipeline(StandardScaler(), BayesianRidge()).fit(X[:, :3], X[:, 3])
    rows, intervals = plot.regression(model, X[:, :3], pl.Series("$", X[:, 3]), ax).collections
    mean, spread = model.predict(X[:, :3], return_std=True)
    assert_allclose(rows.get_offsets(), np.c_[mean, X[:, 3]])
    assert_allclose(
        np.array(intervals.get_segments())[:, 1, 1], stats.norm.ppf(0.975, mean, spread)
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("predicted $", "$")


def test_a_model_without_an_interval_gets_no_band(ax):
    assert len(plot.regression(Ridge().fit(X[:, :1], y), X[:, :1], y, ax).collections) == 1
    with pytest.raises(ValueError, match="one target a row"):
        plot.regression(Ridge().fit(X, X[:, :2]), X, X[:, :2], ax)


def test_the_arrows_are_the_covariances_eigenvectors(ax):
    plot.principal_axes(PCA().fit(X[:, 1:3]), X[:, 1:3], ax)
    arrows = np.array([np.diff(line.get_xydata(), axis=0)[0] for line in ax.lines])
    assert_allclose(arrows.T @ arrows / 4, np.cov(X[:, 1:3].T))
    assert_allclose(ax.lines[0].get_xydata()[0], X[:, 1:3].mean(axis=0))
    assert ax.get_aspect() == 1


def test_a_biplot_names_the_columns_that_reach_pca(ax):
    table = pl.DataFrame(X, schema=["a", "$b", "c", "d"])
    model = make_pipeline(StandardScaler(), PCA()).fit(table)
    plot.principal_axes(model, table[:, ::-1], ax)
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    tips = np.array([ax.lines[names.index(name)].get_xydata()[1] for name in table.columns])
    assert_allclose(tips / np.linalg.norm(tips), model[-1].components_[:2].T / np.sqrt(2))
    assert_allclose(ax.collections[0].get_offsets(), model.transform(table)[:, :2])


def test_the_scree_has_the_eigenvalues_shares(ax):
    eigenvalues = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    plot.scree(PCA().fit(X), ax)
    assert_allclose([bar.get_height() for bar in ax.patches], eigenvalues / eigenvalues.sum())
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(1)
    with pytest.raises(ValueError, match="no principal components"):
        plot.scree(Ridge().fit(X, y), ax)
