"""The dual function under the primal, and the duality gap between them."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from tightfit.duality.interface import Problem
from tightfit.plot import canvas
from tightfit.plot.kkt_point import GRID, Legend, values_of, violation


def dual_function(
    problem: Problem,
    parameters: Any = None,
    ax: Axes | None = None,
    *,
    multiplier: str | None = None,
) -> Axes:
    """Draw the dual function under the primal optimum, with the duality gap between them.

    The curve follows one multiplier, and the others keep their best values. Where equations tie
    them together, as in a linear program, the others move with it. A problem in one variable
    also shows its objective at the feasible points, along the upper axis. For a problem
    that maximises, the picture is upside down: −q lies above the maximum.

    Parameters
    ----------
    problem : duality.Problem
        A problem with constraints, whose dual function has a closed form.
    parameters : mapping, optional
        A value for each of the problem's parameters.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.
    multiplier : str, optional
        The multiplier to follow, such as "λ2". By default it is the largest at the optimum.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tightfit import duality, plot
    >>> problem = duality.Problem("x^2", ["x >= 1"])
    >>> plot.dual_function(problem, ax=Figure().add_subplot()).get_title()
    'No duality gap'
    """
    program, names = problem._at(parameters), [m.name for m in problem.multipliers]
    if not names or multiplier not in (None, *names):
        raise ValueError(f"The picture needs one of the problem's multipliers, which are {names}.")
    solution, q = problem.solve(parameters), problem.dual_function(parameters)
    if not solution.certificate.ok or solution.status == "unbounded":
        raise ValueError(f"The picture needs an optimum, and the problem is {solution.status}.")
    if not q.pieces:
        raise ValueError("The dual function is −∞ everywhere, so there is no curve to draw.")
    best = _best_multipliers(problem, parameters, solution, q)
    k = names.index(multiplier) if multiplier else int(np.argmax(np.abs(np.array(best, float))))
    centre = float(best[k])
    reach = 1.5 * (abs(centre) or 1.0)
    low = centre - reach if program.constraints[k].equality else max(0.0, centre - reach)
    along = np.linspace(low, centre + reach, GRID // 4).round(12).tolist()
    heights = np.array([q([*best[:k], m, *best[k + 1 :]]) for m in (*along, best[k])], dtype=float)
    *curve, top = program.sense * np.where(np.isfinite(heights), heights, np.nan)
    others = ", with the other multipliers fixed" * bool(names[1:])
    if others and np.isfinite(curve).sum() < 2:
        with suppress(ValueError, TimeoutError):
            curve = _envelope(problem, parameters, k, along)
            others = ", with the others at their best"

    ax, name = canvas.axes(ax, (8, 4.2)), f"{'−' * program.maximize}q({names[k]})"
    entries: Legend = []
    if len(problem.variables) == 1 and not program.equalities:
        (x,) = solution.x.values()
        # The two optima stand one above the other, unless the dual's is at the edge.
        before = max(0.3, (centre - along[0]) / (along[-1] - along[0]))
        steps = np.linspace(-before, 1 - before, GRID)
        grid = [np.sort(np.append(x + 2.5 * (abs(x) or 1.0) * steps, x))]
        objective = values_of(program, program.sense * program.objective, grid)
        objective[(violation(program, grid) > 0) & (grid[0] != x)] = np.nan
        upper = ax.twiny()
        upper.plot(x, solution.value, "o", color="C1", fillstyle="none", markersize=10)
        entries.append((upper.plot(*grid, objective, color="C1")[0], "objective, where feasible"))
        canvas.write(upper.xaxis.label, problem.variables[0])
        upper.set_xlim(grid[0][0], grid[0][-1])
    optimum = ax.axhline(solution.value, color="black", linestyle="--", linewidth=1)
    kind = "primal optimum" if solution.status == "global minimum" else "primal local optimum"
    entries.append((optimum, f"{kind}, {solution.value:.4g}"))
    entries.append((ax.plot(along, curve, color="C0")[0], f"dual function {name}, where finite"))
    if np.isfinite(top):
        entries.append((ax.plot(centre, top, "o", color="C0")[0], f"its best value, {top + 0:.4g}"))
    report = problem.duality_gap(parameters)
    title = "No duality gap" if report.strong else f"Duality gap {report.gap:.4g}"
    if report.strong is False and np.isfinite(top):
        ax.axhspan(top, solution.value, color="0.9", zorder=0)
        entries.append((Patch(color="0.9"), "duality gap"))
    ax.set_title("The duality gap is not decided" if report.strong is None else title)
    ax.set(xlim=(along[0], along[-1]), ylabel="value")
    canvas.write(ax.xaxis.label, names[k] + others)
    canvas.legend(ax, entries)
    return ax


def _envelope(problem: Problem, parameters: Any, k: int, along: list[float]) -> list[float]:
    """The dual's optimum for each value of one multiplier, where equations tie it to the rest."""
    dual, fixed = problem.dual_problem(parameters), [problem.multipliers[k]]
    options: Any = {"parameters": fixed, "maximize": dual._program.maximize}
    cases = type(dual)(dual.objective, dual.constraints, **options).cases()
    found = ([case.value for case in cases.at([m]) if case.value.is_number] for m in along)
    return [float(values[0]) if values else np.nan for values in found]


def _best_multipliers(problem: Problem, parameters: Any, solution: Any, q: Any) -> list[Any]:
    """The primal's own, unless the dual has better ones, as it has where there is a gap."""
    own = (solution.exact and solution.exact.multipliers) or np.nan_to_num(solution.multipliers)
    found = [[*own]]
    with suppress(ValueError):  # a dual function of several formulas makes no one problem
        dual = problem.dual_problem(parameters).solve()
        found += [[*(dual.exact or dual).x.values()]] if dual.x else []
    return max(found, key=lambda point: float(q(point)))
