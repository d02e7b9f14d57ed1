import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.collections import PathCollection
from matplotlib.contour import ContourSet
from matplotlib.quiver import Quiver
from sklearn.datasets import load_diabetes, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tightfit
from tightfit import SVC, Lasso, Ridge, duality, plot

MOONS = make_moons(60, noise=0.2, random_state=0)


def drawn(ax, kind):
    return [artist for artist in ax.collections if isinstance(artist, kind)]


def support_rows(model):
    return model.support_vectors_[np.argsort(model.support_)]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_margins_lie_where_the_decision_function_is_one(ax):
    X, y = MOONS
    model = SVC(C=5).fit(X, y)
    assert plot.decision_boundary(model, X, y, ax=ax) is ax
    for contours in drawn(ax, ContourSet):
        for level, pieces in zip(contours.levels, contours.allsegs, strict=True):
            assert model.decision_function(np.vstack(pieces)) == pytest.approx(level, abs=0.01)
    assert len(drawn(ax, ContourSet)) == 2
    assert ax.get_aspect() == 1
    assert np.array_equal(drawn(ax, PathCollection)[-1].get_offsets(), support_rows(model))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_boundary_matches_columns_by_name(ax, frame):
    X, y = frame({"a": MOONS[0][:, 0], "b": MOONS[0][:, 1]}), MOONS[1]
    model = SVC().fit(X, y)
    plot.decision_boundary(model, X[["b", "a"]], y, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    assert np.array_equal(drawn(ax, PathCollection)[-1].get_offsets(), support_rows(model))
    with pytest.raises(ValueError, match="Expected the columns"):
        plot.decision_boundary(model, frame({"a": X["a"], "c": X["b"]}), y, ax=ax)


@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_only_support_vectors_are_ringed_among_other_rows(ax, steps):
    X, y = MOONS
    model = make_pipeline(*steps, SVC()).fit(X[20:], y[20:])
    plot.decision_boundary(model, X[:20], y[:20], ax=ax)
    assert "support vector" not in legend_of(ax)
    plot.decision_boundary(model, X, y, ax=ax)
    rings = drawn(ax, PathCollection)[-1].get_offsets()
    assert np.array_equal(rings, X[20 + np.sort(model[-1].support_)])


def test_unlike_units_are_not_flattened_by_equal_axes(ax):
    X, y = MOONS[0] * [1, 100], MOONS[1]
    assert plot.decision_boundary(SVC().fit(X, y), X, y, ax=ax).get_aspect() == "auto"


def test_names_and_labels_stay_text(ax):
    X = pl.DataFrame(MOONS[0], schema=["$\\bad{$", "cost in $ or $"])
    y = np.array(["_hidden", "$x^$"])[MOONS[1]]
    plot.decision_boundary(SVC().fit(X, y), X, y, ax=ax)
    ax.figure.savefig(io.BytesIO(), format="png", dpi=20)
    assert ax.get_xlabel() == "$\\bad{$"
    assert legend_of(ax)[:2] == ["$x^$", "_hidden"]


def test_the_optimum_lies_between_primal_and_dual_all_along(ax):
    optimum = SVC(C=5, tol=1e-9).fit(*MOONS).certificate_.primal
    primal, dual = (line.get_ydata() for line in plot.convergence(SVC(C=5), *MOONS, ax=ax).lines)
    assert dual.max() <= optimum <= primal.min() * (1 + 1e-9)
    assert primal[0] - dual[0] > optimum
    assert primal[-1] - dual[-1] < 1e-4 * optimum


def test_a_path_ends_at_zero_and_names_its_columns(ax):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    plot.regularization_path(Lasso(), X, y, values=[10, 0.5], ax=ax)
    paths = dict(zip(legend_of(ax), (line.get_ydata() for line in ax.lines), strict=False))
    assert list(paths["bmi"]) == pytest.approx([Lasso(0.5).fit(X, y).coef_[2], 0])


def test_a_pipelines_last_step_is_the_one_that_is_varied(ax):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    model = make_pipeline(StandardScaler(), Lasso(5))
    plot.regularization_path(model, X, y, values=[5, 100], ax=ax)
    paths = dict(zip(legend_of(ax), (line.get_ydata() for line in ax.lines), strict=False))
    assert list(paths["bmi"]) == pytest.approx([model.fit(X, y)[-1].coef_[2], 0])
    primal = plot.convergence(model, X, y, ax=ax).lines[-2].get_ydata()
    assert primal[-1] == pytest.approx(model[-1].certificate_.primal, rel=1e-4)


@pytest.mark.parametrize("name", ["C", "alpha"])
def test_a_logistic_path_follows_the_parameter_that_was_set(ax, name):
    model = tightfit.LogisticRegression(**{name: 0.1})
    plot.regularization_path(model, *MOONS, values=[0.1, 10], ax=ax)
    assert ax.get_xlabel() == name
    first = [line.get_ydata()[0] for line in ax.lines[:2]]
    assert sorted(first) == pytest.approx(sorted(model.fit(*MOONS).coef_[0]))


def test_every_loss_bounds_the_zero_one_loss_and_meets_it_at_zero(ax):
    _, *surrogates = plot.losses(ax).lines
    assert len(surrogates) == 3
    for margin, loss in (line.get_data() for line in surrogates):
        assert (loss >= (margin < 0)).all()
        assert np.interp(0, margin, loss) == pytest.approx(1)


def test_bias_and_variance_add_up_to_the_error(ax):
    sweep = tightfit.bias_variance(
        Ridge(), *MOONS, param_name="alpha", param_range=[1.0, 99.0], n_rounds=5, random_state=0
    )
    error, *parts = (line.get_ydata() for line in plot.bias_variance(sweep, ax).lines)
    assert sum(parts) == pytest.approx(error)


def test_a_learning_curve_closes_in_on_the_training_score(ax):
    plot.learning_curve(Ridge(0.1), *load_diabetes(return_X_y=True), ax=ax, train_sizes=[15, 350])
    training, held_out = (line.get_ydata() for line in ax.lines)
    assert training[0] - held_out[0] > 3 * abs(training[1] - held_out[1])


@pytest.mark.parametrize("series", [pl.Series, lambda values: pd.Series(values, dtype="string")])
def test_an_embedding_keeps_rows_without_a_class(ax, series):
    plot.embedding(np.eye(4), series(["b", None, "a", "b"]), ax=ax)
    assert legend_of(ax) == ["(missing)", "a", "b"]
    assert [len(each.get_offsets()) for each in ax.collections] == [1, 1, 2]


def test_an_embedding_shades_a_quantity(ax):
    plot.embedding(np.eye(3), [0.5, np.nan, 2.0], ax=ax)
    assert list(ax.collections[-1].get_array()) == [0.5, 2.0]


def test_the_constraints_arrows_add_up_to_the_objectives(ax):
    problem = duality.Problem("(x - 2)^2 + (y - 1)^2", ["x^2 <= y", "x + y <= b"], parameters=["b"])
    plot.kkt(problem, {"y": 1, "x": 1}, {"b": 2}, ax=ax)
    descent, *pulls = (np.array([arrow.U[0], arrow.V[0]]) for arrow in drawn(ax, Quiver))
    assert list(descent) == [2, 0]
    assert len(pulls) == 2
    assert sum(pulls) == pytest.approx(descent)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plot.decision_boundary(Ridge().fit(*MOONS), *MOONS), "no classifier"),
        (lambda: plot.decision_boundary(SVC().fit(*MOONS), np.eye(3), [0, 1, 1]), "two features"),
        (lambda: plot.convergence(SVC(kernel="sigmoid"), *MOONS), "no duality gap"),
        (lambda: plot.regularization_path(SVC(), *MOONS), "linear model"),
        (lambda: plot.learning_curve(Ridge().fit(*MOONS)), "no record"),
        (lambda: plot.embedding(np.eye(3), [1, 2]), "each of the 3"),
        (lambda: plot.kkt(duality.Problem("x + y + z")), "two variables"),
    ],
)
def test_what_cannot_be_drawn_is_refused(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()
