"""A constrained problem in two variables, and the balance of gradients at a point."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tightfit.core.types import Array
from tightfit.plot import canvas

if TYPE_CHECKING:
    from tightfit.duality.interface import Problem

_GRID = 400
_FEASIBLE = "#dcebd9"


def kkt(
    problem: "Problem",
    point: Any = None,
    parameters: Any = None,
    ax: Axes | None = None,
    *,
    radius: float | None = None,
) -> Axes:
    """The objective's contours, the feasible region, and the gradients at `point`.

    The arrows are −∇f and each active constraint's gradient times its multiplier, to one scale:
    at a KKT point the latter add up to the former. `point` is the problem's solution by default,
    and the picture reaches `radius` from it.
    """
    if len(problem.variables) != 2:
        raise ValueError(f"The picture needs two variables; got {len(problem.variables)}.")
    if point is None:
        solution = problem.solve(parameters)
        if not solution.x:
            raise ValueError(f"The problem is {solution.status}. Give a point to draw around.")
        point = solution.x
    facts = problem.check(point, parameters).details
    if isinstance(point, Mapping):
        by_name = {str(name): value for name, value in point.items()}
        point = [by_name[str(variable)] for variable in problem.variables]
    centre, program = np.array(point, dtype=float), problem._at(parameters)
    radius = radius or 1.5 * max(1.0, *np.abs(centre))
    grid = np.meshgrid(*(np.linspace(c - radius, c + radius, _GRID) for c in centre))

    ax = canvas.axes(ax)
    entries = _contours(ax, program, grid)
    arrows = [(-_gradient(program, program.objective, centre), "black", "−∇f")]
    for i in facts.get("active", ()):
        constraint = program.constraints[i]
        weighted = facts["multipliers"][i] * _gradient(program, constraint.function, centre)
        letter = "h" if constraint.equality else "g"
        arrows.append((weighted, f"C{i}", f"{constraint.multiplier}·∇{letter}"))
    entries += _arrows(ax, centre, arrows, 0.5 * radius)
    ax.plot(*centre, "o", color="black")
    verdict = facts["verdict"].replace("minimum", "maximum" if program.maximize else "minimum")
    ax.set(aspect="equal", title=f"({centre[0]:.4g}, {centre[1]:.4g}): {verdict}")
    canvas.write(ax.xaxis.label, problem.variables[0])
    canvas.write(ax.yaxis.label, problem.variables[1])
    canvas.legend(ax, entries)
    return ax


def _contours(ax: Axes, program: Any, grid: Any) -> list[tuple[Any, object]]:
    """Draw the region, the contours and each constraint's edge, and return their legend."""
    objective = _values(program, program.objective, *grid)
    edges = [_values(program, each.function, *grid) for each in program.constraints]
    worst = np.where(np.isfinite(objective), -1.0, np.nan)
    for constraint, values in zip(program.constraints, edges, strict=True):
        worst = worst if constraint.equality else np.maximum(worst, values)
    entries: list[tuple[Any, object]] = []
    if program.inequalities:
        ax.contourf(*grid, worst, levels=[-2, 0], colors=[_FEASIBLE])
        region = "inequalities hold" if program.equalities else "feasible"
        entries.append((Patch(color=_FEASIBLE), region))
    lines = ax.contour(*grid, program.sense * objective, 12, colors="0.6", linewidths=0.6)
    ax.clabel(lines, fontsize="x-small")
    for i, (constraint, values) in enumerate(zip(program.constraints, edges, strict=True)):
        ax.contour(*grid, values, levels=[0], colors=f"C{i}")
        entries.append((Line2D([], [], color=f"C{i}"), str(constraint)))
    return entries


def _arrows(
    ax: Axes, centre: Array, arrows: list[tuple[Array, str, str]], longest: float
) -> list[tuple[Any, object]]:
    """Kinks have no gradient, and a failed qualification no multiplier; those get no arrow."""
    arrows = [arrow for arrow in arrows if np.isfinite(arrow[0]).all() and arrow[0].any()]
    entries: list[tuple[Any, object]] = []
    for i, (vector, colour, name) in enumerate(arrows):
        scale = max(np.hypot(*arrow[0]) for arrow in arrows) / longest
        # One constraint's arrow lies on the objective's, which is wider so that both show.
        width = 0.006 if i else 0.012
        ax.quiver(
            *centre, *vector, color=colour, angles="xy", scale_units="xy", scale=scale, width=width
        ).set_zorder(3)
        entries.append((Line2D([], [], color=colour, marker=">"), name))
    return entries


def _values(program: Any, formula: Any, x: Array, y: Array) -> Array:
    """NaN where the formula has no real value."""
    import sympy

    function = sympy.lambdify(program.variables, formula, "numpy", dummify=True)
    with np.errstate(all="ignore"):
        values = np.broadcast_to(np.asarray(function(x, y), dtype=float), x.shape)
    return np.where(np.isfinite(values), values, np.nan)


def _gradient(program: Any, formula: Any, at: Array) -> Array:
    slopes = [formula.diff(variable) for variable in program.variables]
    return np.array([_values(program, slope, at[:1], at[1:])[0] for slope in slopes])
