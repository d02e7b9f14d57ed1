import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.quiver import Quiver

from tightfit import plot
from tightfit.duality import Problem


def test_the_contour_through_the_point_touches_the_constraint(ax):
    plot.kkt(Problem("x^2 + y^2", ["x + y >= 2"]), ax=ax)
    contour = [item for item in ax.collections if isinstance(item, ContourSet)][-1]
    points = np.vstack(contour.allsegs[0])
    assert (points**2).sum(axis=1) == pytest.approx(2, abs=1e-3)
    assert points.sum(axis=1).max() == pytest.approx(2, abs=1e-3)


def test_in_one_variable_the_lagrangian_is_least_at_the_solution(ax):
    plot.kkt(Problem("x^2", ["x >= 1"]), ax=ax)
    (x, f), (_, lagrangian), (edge, _) = (line.get_data() for line in ax.lines[:3])
    assert f == pytest.approx(x**2)
    assert lagrangian == pytest.approx((x - 1) ** 2 + 1)
    assert edge[0] == pytest.approx(1)


def test_a_kink_gets_no_gradient(ax):
    plot.kkt(Problem("|x| + |y|", ["x + 2y == 2"]), ax=ax)
    assert [(q.U[0], q.V[0]) for q in ax.collections if isinstance(q, Quiver)] == [(-0.5, -1)]


def test_a_problem_without_a_solution_is_drawn(ax):
    assert "infeasible" in plot.kkt(Problem("x", ["1 <= x <= 0"]), ax=ax).get_title()


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (Problem("x^2", ["x >= 1"]), lambda m: m - m**2 / 4),
        (Problem("-x^2 - y^2", ["x + y == 2"], maximize=True), lambda m: m**2 / 2 + 2 * m),
        (Problem("x", ["x >= 1", "0 <= x <= 3"]), lambda m: np.minimum(m, 3 - 2 * m)),
    ],
    ids=["quadratic", "maximum", "linear"],
)
def test_the_dual_function(ax, problem, expected):
    plot.dual_function(problem, ax=ax)
    along, heights = map(np.array, ax.lines[1].get_data())
    assert heights == pytest.approx(expected(along))
    assert ax.get_title() == "No duality gap"


def test_a_duality_gap_is_shaded(ax):
    plot.dual_function(Problem("x", ["x^2 >= 1", "x >= 0"]), ax=ax)
    (band,) = ax.patches
    assert (ax.get_title(), band.get_y(), band.get_height()) == ("Duality gap 1", 0, 1)


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (["x^2"], "multipliers"),
        (["x", ["1 <= x <= 0"]], "infeasible"),
        (["-x^2", ["0 <= x <= 1"]], "−∞ everywhere"),
    ],
)
def test_a_dual_that_cannot_be_drawn(ax, problem, cause):
    with pytest.raises(ValueError, match=cause):
        plot.dual_function(Problem(*problem), ax=ax)


def test_a_point_may_be_given_in_exact_numbers(ax):
    problem = Problem("x^2 + y^2", ["x + y >= 1"])
    title = plot.kkt(problem, {"y": "1/2", "x": "1/2"}, ax=ax).get_title()
    assert title == "(0.5, 0.5): global minimum"
