"""A constrained problem in one or two variables, and the balance of gradients at a point."""

from typing import Any

import numpy as np
import sympy
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tightfit.core.parameters import check_number
from tightfit.core.types import Array
from tightfit.duality.formulas.program import Program, values_for
from tightfit.duality.interface import Problem
from tightfit.plot import canvas

GRID = 400
_FEASIBLE = "#dcebd9"
Legend = list[tuple[Any, object]]


def kkt(
    problem: Problem,
    point: Any = None,
    parameters: Any = None,
    ax: Axes | None = None,
    *,
    radius: float | None = None,
) -> Axes:
    """Draw a problem in one or two variables, with its feasible region and gradients at a point.

    Two variables give the objective's contours, with the one through the point in black. One
    variable gives the objective's graph, and the Lagrangian at the point's multipliers. The arrows
    are −∇f and each active constraint's gradient times its multiplier, all to one scale. At a KKT
    point the constraints' arrows add up to the objective's.

    Parameters
    ----------
    problem : duality.Problem
        A problem in one or two variables.
    point : mapping or sequence, optional
        The point to draw. By default it is the solution, if there is one.
    parameters : mapping, optional
        A value for each of the problem's parameters.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.
    radius : float, optional
        How far the picture reaches from the point.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tightfit import duality, plot
    >>> problem = duality.Problem("x^2 + y^2", ["x + y >= 2"])
    >>> plot.kkt(problem, ax=Figure().add_subplot()).get_title()
    '(1, 1): global minimum'
    """
    program, names = problem._at(parameters), problem.variables
    if len(names) > 2:
        raise ValueError(f"The picture needs one or two variables; got {len(names)}.")
    if point is None:
        solution = problem.solve(parameters)
        point, title = solution.x or None, f"No point to show: {solution.status}"
    facts = {} if point is None else problem.check(point, parameters).details
    given = values_for(names, point, "variable", complete=False)
    centre = np.array([given.get(x, 0) for x in names], dtype=float)
    radius = 1.5 * max(1.0, *np.abs(centre)) if radius is None else radius
    radius = check_number("radius", radius, above=0)
    grid = np.meshgrid(*(np.linspace(c - radius, c + radius, GRID) for c in centre))
    height = values_of(program, program.sense * program.objective, centre) if facts else np.nan

    ax = canvas.axes(ax)
    if len(names) == 1:
        entries = _graph(ax, program, grid, facts.get("multipliers", ()))
    else:
        entries = _contours(ax, program, grid, float(height))
    if facts:
        place = np.append(centre, height)[:2]
        entries += _arrows(ax, program, facts, place, 0.5 * radius)
        ax.plot(*place, "o", color="black")
        verdict = facts["verdict"].replace("minimum", "maximum" if program.maximize else "minimum")
        figures = ", ".join(f"{c:.4g}" for c in centre)
        title = f"({figures}): {verdict}" if names[1:] else f"{names[0]} = {figures}: {verdict}"
    ax.set_title(title)
    canvas.write(ax.xaxis.label, names[0])
    canvas.write(ax.yaxis.label, names[1] if names[1:] else "objective")
    canvas.legend(ax, entries)
    return ax


def values_of(program: Program, formula: Any, at: Any) -> Array:
    """A formula of the program's variables at these coordinates. NaN where it has no real value."""
    function = sympy.lambdify(program.variables, formula, "numpy", dummify=True)
    with np.errstate(all="ignore"):
        values = np.broadcast_to(np.asarray(function(*at), dtype=float), np.shape(at[0]))
    return np.where(np.isfinite(values), values, np.nan)


def violation(program: Program, grid: Any) -> Array:
    """At most 0 where the inequalities hold, and NaN outside the domain."""
    worst = 0 * values_of(program, program.objective, grid) - 1
    for item in program.inequalities:
        worst = np.maximum(worst, values_of(program, item.function, grid))
    return np.asarray(worst)


def _region(program: Program) -> Legend:
    name = "inequalities hold" if program.equalities else "feasible"
    return [(Patch(color=_FEASIBLE), name)] if program.inequalities else []


def _graph(ax: Axes, program: Program, grid: Any, multipliers: tuple[float, ...]) -> Legend:
    (x,), entries = grid, _region(program)
    if entries:
        style: Any = {"color": _FEASIBLE, "transform": ax.get_xaxis_transform()}
        ax.fill_between(x, 0, 1, where=violation(program, grid) <= 0, **style)
    objective = values_of(program, program.sense * program.objective, grid)
    entries.append((ax.plot(x, objective, color="black")[0], "objective"))
    if any(multipliers) and np.isfinite(multipliers).all():
        lagrangian = program.lagrangian.subs(zip(program.multipliers, multipliers, strict=True))
        curve = values_of(program, program.sense * lagrangian, grid)
        entries.append((ax.plot(x, curve, "--", color="0.45")[0], "Lagrangian"))
    for i, constraint in enumerate(program.constraints):
        g = values_of(program, constraint.function, grid)
        for k in np.flatnonzero((g[:-1] * g[1:] <= 0) & (g[:-1] != g[1:])):
            ax.axvline(x[k] + (x[k + 1] - x[k]) * g[k] / (g[k] - g[k + 1]), color=f"C{i}")
        entries.append((Line2D([], [], color=f"C{i}"), str(constraint)))
    ax.set_xlim(x[0], x[-1])
    return entries


def _contours(ax: Axes, program: Program, grid: Any, height: float) -> Legend:
    objective = values_of(program, program.sense * program.objective, grid)
    if entries := _region(program):
        ax.contourf(*grid, violation(program, grid), levels=[-2, 0], colors=[_FEASIBLE])
    lines = ax.contour(*grid, objective, 12, colors="0.6", linewidths=0.6, linestyles="solid")
    ax.clabel(lines, fontsize="x-small")
    for i, constraint in enumerate(program.constraints):
        ax.contour(*grid, values_of(program, constraint.function, grid), levels=[0], colors=f"C{i}")
        entries.append((Line2D([], [], color=f"C{i}"), str(constraint)))
    if (objective < height).any() and (objective > height).any():
        ax.contour(*grid, objective, levels=[height], colors="black", linestyles="dashed")
        entries.append((Line2D([], [], color="black", ls="--"), f"objective = {height:.4g}"))
    ax.set_aspect("equal")
    return entries


def _arrows(ax: Axes, program: Program, facts: Any, place: Array, longest: float) -> Legend:
    """Kinks have no gradient, and a failed qualification no multiplier; those get no arrow."""

    def gradient(formula: Any) -> Array:
        # Slopes on two sides differ at a kink, and where only rounding keeps them from zero.
        near = place[:, None] + longest * np.outer([1e-9, 7e-10], [0, 1, -1])
        at = near[: len(program.variables)]
        slopes = np.array([values_of(program, formula.diff(x), at) for x in program.variables])
        smooth = np.ptp(slopes, axis=1).max() <= 1e-3 * np.abs(slopes).max()
        return np.append(slopes[:, 0], 0)[:2] if smooth else np.full(2, np.nan)

    better = "∇(objective)" if program.maximize else "−∇f"
    arrows = [(-gradient(program.objective), "black", better)]
    for i in facts["active"]:
        constraint = program.constraints[i]
        name = f"{constraint.multiplier}·∇{'h' if constraint.equality else 'g'}"
        arrows.append((facts["multipliers"][i] * gradient(constraint.function), f"C{i}", name))
    arrows = [item for item in arrows if np.isfinite(item[0]).all() and item[0].any()]
    entries: Legend = []
    for i, (vector, colour, name) in enumerate(arrows):
        scale = max(np.hypot(*arrow[0]) for arrow in arrows) / longest
        # One constraint's arrow lies on the objective's, which is wider so that both show.
        width = 0.006 if i else 0.012
        ax.quiver(
            *place, *vector, color=colour, angles="xy", scale_units="xy", scale=scale, width=width
        ).set_zorder(3)
        entries.append((Line2D([], [], color=colour, marker=">"), name))
    return entries
