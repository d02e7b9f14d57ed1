"""A gridworld's values as colours, and its policy as arrows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tightfit.core.types import Array
from tightfit.plot.canvas import axes, write

# Across and down.
_HEADINGS = {"↑": (0, -1), "→": (1, 0), "↓": (0, 1), "←": (-1, 0)}
_LONGEST_SIDE_WITH_TEXT = 12
_LONGEST_SIDE_WITH_ARROWS = 60


def gridworld(mdp: Any, solution: Any, ax: Axes | None = None) -> Axes:
    """Draw the values and the policy of a solution, or of a fitted agent, on the MDP's map."""
    if getattr(mdp, "grid", None) is None:
        raise ValueError("This MDP has no map. Use rl.gridworld, or give MDP a grid and arrows.")
    values, policy = _values_and_policy(solution)
    if len(values) != mdp.n_states:
        raise ValueError(f"The solution has {len(values):,} states, and the MDP {mdp.n_states:,}.")
    cells, shape = np.array(list("".join(mdp.grid))), (len(mdp.grid), len(mdp.grid[0]))
    row, column = np.indices(shape).reshape(2, -1)
    # Gymnasium's cliff is not terminal, but nobody ever stands on it.
    blank = mdp.terminal | (cells == "C")

    ax = axes(ax)
    image = ax.imshow(np.ma.array(values, mask=blank).reshape(shape))
    ax.imshow(np.ma.array(cells != "#", mask=~blank).reshape(shape), "gray", vmin=-0.3, vmax=1.2)
    ax.figure.colorbar(image, ax=ax, label="value")
    ax.set(xticks=[], yticks=[])
    ink = np.where(blank | (np.ma.filled(image.norm(values), 0) > 0.5), "black", "white")

    if policy is not None and max(shape) <= _LONGEST_SIDE_WITH_ARROWS:
        headings = np.array([_HEADINGS.get(mark, (0, 0)) for mark in mdp.arrows])
        arrows = column[~blank], row[~blank], *headings[policy[~blank]].T
        style: dict[str, Any] = dict.fromkeys(("angles", "scale_units", "units"), "xy")
        ax.quiver(*arrows, color=ink[~blank], scale=2.5, width=0.04, pivot="middle", **style)
    if max(shape) <= _LONGEST_SIDE_WITH_TEXT:
        for state, mark in enumerate(cells):
            x, y = column[state], row[state]
            if mark not in ".F#":
                write(ax.text(x - 0.42, y - 0.42, "", va="top", color=ink[state]), mark)
            if not blank[state]:
                figure = f"{values[state]:.3g}"
                ax.text(x, y + 0.46, figure, ha="center", va="bottom", color=ink[state], size=7)
    return ax


def _values_and_policy(solution: Any) -> tuple[Array, Array | None]:
    if hasattr(solution, "q_"):
        return solution.q_.max(axis=1), solution.policy_
    if hasattr(solution, "values_"):
        return solution.values_, None
    if hasattr(solution, "policy"):
        return solution.values, solution.policy
    raise TypeError(f"Expected a Solution or a fitted agent; got {solution!r:.60}.")
